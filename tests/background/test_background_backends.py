"""Numba, XLA and "auto" in the background."""

import threading

import numpy as np
import pytest
from harness import Tolerance, assert_same, like_plain
from internals import compile_tiny_arrays

import graphlift
from graphlift import extend
from graphlift.backends import auto

ROUNDING = Tolerance(1e-6, 1e-6)


def then_waiting(function, *args):
    try:
        return function(*args)
    finally:
        graphlift.wait()


def origins(fast):
    return {segment.code_from for segment in graphlift.explain(fast).segments}


def forget_kernels():
    from graphlift.backends.numba import kernels

    kernels.load.cache_clear(), kernels.compile_kernel.cache_clear()


@pytest.mark.parametrize("backend", ["numba", "xla"])
def test_the_worker_compiles_and_the_cache_serves_the_next_function(backend, monkeypatch):
    pytest.importorskip({"numba": "numba", "xla": "jax"}[backend])
    compile_tiny_arrays(monkeypatch, backend)

    def program(x, y):
        return (x * y + 1) * x - y

    options = {"backend": backend, "background": True, "drive": then_waiting, "backend_runs": 2}
    for where in ("compiled by the worker process", "loaded from the disk cache"):
        if backend == "numba":
            forget_kernels()
        ran = like_plain(program, lambda n: (np.arange(9.0) + n, np.ones(9)), **options)
        assert origins(ran.compiled) == {where}


def test_xla_leaves_a_new_shape_to_numpy_until_it_has_compiled_it(monkeypatch):
    pytest.importorskip("jax")
    compile_tiny_arrays(monkeypatch, "xla")
    options = {"backend": "xla", "background": True, "dynamic": True, "drive": then_waiting}
    ran = like_plain(lambda x: x * x + 1, lambda n: (np.ones(n),), (3, 3, 5, 5), **options)
    assert (ran.backend.runs, ran.backend.declined) == (2, 1)


@pytest.mark.parametrize("is_weak", [False, True])
def test_xla_compiles_jax_s_operations_before_they_are_called(is_weak):
    jax = pytest.importorskip("jax")
    x, compiling = jax.numpy.full(3, 2.0, None if is_weak else "float32"), []
    half = jax.numpy.ones(3, "float16")

    def drive(function, *args):
        count = len(compiling)
        result = function(*args)
        waited.append(len(compiling) - count)
        graphlift.wait()
        return result

    def note(event, seconds, **details):
        is_caller = threading.current_thread().name != "graphlift"
        compiling.extend([event] * (is_caller and event.endswith("backend_compile_duration")))

    waited = []
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        options = {"backend": "xla", "background": True, "drive": drive, "tolerance": ROUNDING}
        like_plain(lambda x: (x + 1) * half, [(x,)] * 4, backend_runs=3 - is_weak, **options)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert not any(waited[1:])


def test_a_loop_runs_in_python_until_numba_has_its_kernel():
    pytest.importorskip("numba")

    def total(x, log):
        result = 0.0
        for at in range(len(x)):
            result += x[at] * at
        log.append(result)
        return result

    options = {"backend": "numba", "background": True, "drive": then_waiting}
    ran = like_plain(total, lambda n: (np.arange(999.0) + n, []), 4, plain_calls=1, **options)
    assert [one.code for one in graphlift.explain(ran.compiled).fallbacks] == ["COMPILING"]
    assert ran.stats.kernel_runs == 3
    again = graphlift.compile(total, backend="numba", background=True)
    assert again(np.ones(999), []) == total(np.ones(999), [])
    assert graphlift.stats(again).kernel_runs == 1  # The disk cache has it at once.


@pytest.mark.parametrize("hidden", [(), ("numba",), ("numba", "jax")])
def test_auto_takes_the_best_compiler_that_is_installed(hidden, monkeypatch, disk_cache):
    pytest.importorskip("numba"), pytest.importorskip("jax")
    monkeypatch.setattr(auto, "_is_installed", lambda package: package not in hidden)
    forget_kernels()

    def program(x):
        for _ in range(9):
            x = x * x * 0.5 + 0.1
        return x

    fast, x = graphlift.compile(program, backend="auto"), np.linspace(0, 1, 100_000)
    for _ in range(3):
        assert_same(then_waiting(fast, x), program(x), ROUNDING)
    used = {path.name.partition("-")[0] for path in disk_cache.glob("*/*")}
    assert used == [{"numba"}, {"xla"}, set()][len(hidden)]
    assert (graphlift.stats(fast).hits, bool(graphlift.stats(fast).compiled_operations)) == (
        2,
        bool(used),
    )


@pytest.mark.parametrize("is_faster", [False, True])
def test_code_that_must_win_is_kept_only_if_it_does(is_faster, monkeypatch):
    clock, runs = [0.0], []

    def tick():
        clock[0] += 1
        return clock[0]

    class Timed(extend.Compiler):
        must_win = True

        def compile(self, job):
            function = job.graph.to_callable()

            def timed(*inputs):
                runs.append(None)
                clock[0] += -0.1 if is_faster else 0.1
                return function(*inputs)

            return extend.Executable(timed)

    def count(x):
        x += 1

    monkeypatch.setattr("graphlift.runtime.race.perf_counter", tick)
    fast, x = graphlift.compile(count, backend=Timed(), background=True), np.zeros(2)
    for _ in range(41):
        then_waiting(fast, x)
    assert (x[0], len(runs)) == (41, 30 if is_faster else 10)
    reasons = [one.reason for one in graphlift.explain(fast).uncompiled]
    assert reasons == ["its compiled code was timed, and is no faster than eager"] * (not is_faster)
