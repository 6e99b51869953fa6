"""Every scenario in cases/, with each installed library, against plain CPython."""

import contextlib
import gc
import importlib
import importlib.util
import inspect
import io
import random
import sys
from pathlib import Path

import numpy
import pytest
from scenario import Case, snap

import graphlift

LIBRARIES = [name for name in ("numpy", "torch") if importlib.util.find_spec(name)]


def load(path):
    """A fresh copy of the module, as cases change their globals."""
    spec = importlib.util.spec_from_file_location(f"semantics_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def marks_of(case):
    return [pytest.mark.needs_no_capture("plain Python may run it all")] if case.may_skip else []


RUNS = [
    pytest.param(path, name, library, id=f"{path.stem}.{name}-{library}", marks=marks_of(case))
    for path in sorted(Path(__file__).with_name("cases").glob("*.py"))
    for name, case in vars(load(path)).items()
    if isinstance(case, Case)
    for library in LIBRARIES
    if case.only in (None, library)
]


class Counter:
    """A back end that runs each graph unchanged, and counts those that hold an operation."""

    def __init__(self):
        self.graphs = self.runs = self.warm_runs = 0

    def backend(self, graph, specs):
        run = graph.to_callable()
        if not any(node.op.startswith("call_") for node in graph.nodes):
            return run
        self.graphs += 1

        def counted(*inputs):
            self.runs += 1
            return run(*inputs)

        return counted

    def compile(self, fn, **options):
        return Watched(graphlift.compile(fn, backend=self.backend, **options), self)


class Watched:
    """Calls `inner`, and counts the graphs that run in every call but the first."""

    def __init__(self, inner, counter):
        self.inner, self._counter, self._warm = inner, counter, False

    def __call__(self, /, *args, **kwargs):
        warm, self._warm = self._warm, True
        before = self._counter.runs
        try:
            return self.inner(*args, **kwargs)
        finally:
            self._counter.warm_runs += warm * (self._counter.runs - before)


@contextlib.contextmanager
def fresh_process_state(xp):
    with contextlib.ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        random.seed(0)
        numpy.random.seed(0)
        if xp is not numpy:
            xp.manual_seed(0)
            stack.callback(xp.set_default_dtype, xp.get_default_dtype())
            stack.callback(xp.set_grad_enabled, xp.is_grad_enabled())
        gc.freeze()  # Cases ask for full collections, which needn't walk the libraries.
        stack.callback(gc.unfreeze)
        yield


def observe(case, xp, compile):
    with fresh_process_state(xp), contextlib.redirect_stdout(io.StringIO()) as out:
        result = case.run(compile, xp)
        shots = list(map(snap, result)) if inspect.isgenerator(result) else [snap(result)]
    return [*lines_of("", shots), *out.getvalue().splitlines()]


def lines_of(path, shots):
    for at, shot in enumerate(shots):
        yield f"{path}[{at}] {shot.label}"
        yield from lines_of(f"{path}[{at}]", [part for _, part in shot.parts])


@pytest.mark.parametrize("path, name, library", RUNS)
def test_agrees_with_plain_python(path, name, library):
    xp, counter = importlib.import_module(library), Counter()
    expected = observe(getattr(load(path), name), xp, lambda fn, **_: Watched(fn, Counter()))
    case = getattr(load(path), name)
    assert observe(case, xp, counter.compile) == expected
    assert counter.warm_runs or case.may_skip, "no graph ran on a warm call"
    assert case.max_graphs is None or counter.graphs <= case.max_graphs
