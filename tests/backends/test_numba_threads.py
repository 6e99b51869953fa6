"""The threads that share a large kernel of the numba back end, and the program's own."""

import _thread
import os
import signal
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from harness import Tolerance, copies, like_plain
from internals import compile_tiny_arrays, share_tiny_arrays

np = pytest.importorskip("numpy")
pytest.importorskip("numba")

from graphlift.backends.numba import threads  # noqa: E402

ROUNDING = Tolerance(rtol=1e-12, atol=1e-12)
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")


@pytest.fixture(autouse=True)
def shared(monkeypatch):
    """It is called for each kernel that threads share."""
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr(threads, "run", spy := mock.Mock(wraps=threads.run))
    threads._retire()
    return spy


@pytest.fixture
def tiny(monkeypatch):
    compile_tiny_arrays(monkeypatch, "numba")
    share_tiny_arrays(monkeypatch, threads=3)


def grid(shape):
    return np.random.default_rng(0).normal(size=shape)


def bump(a, b):
    a += b * 2 + 1


def bumper():
    return like_plain(
        bump, lambda call: (np.zeros(10**6), np.ones(10**6)), backend="numba"
    ).compiled


def softmax(x):
    shifted = np.exp(x - x.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def shift(x):
    x[1:] = x[:-1] * 2 + 1


@pytest.mark.parametrize("shape", [(2, 70), (31, 70)])
@pytest.mark.parametrize(
    "program", [softmax, shift, lambda x: (x * x).sum(axis=1), lambda x: np.roll(x, 5, 1) + x]
)
def test_threads_share_independent_iterations(program, shape, shared, tiny):
    like_plain(program, copies([(grid(shape),)] * 3), backend="numba", tolerance=ROUNDING)
    assert shared.called


def test_the_work_decides_whether_threads_are_used(shared):
    for size, is_shared in ((20_000, False), (1_000_000, True)):
        calls = [(grid(size),)] * 2
        like_plain(lambda x: np.exp(x * x) + x, calls, backend="numba", tolerance=ROUNDING)
        assert shared.called is is_shared


@pytest.mark.parametrize("axis", [None, 0])
def test_a_reduced_loop_has_one_thread(axis, shared, tiny):
    calls = [(grid((31, 70)),)] * 2
    like_plain(lambda x: (x * x).sum(axis), calls, backend="numba", tolerance=ROUNDING)
    assert not shared.called


def test_the_workers_are_not_counted_and_hold_no_array(shared):
    count, fast, a = threading.active_count(), bumper(), np.zeros(10**6)
    fast(a, a * 0)
    assert shared.called and threading.active_count() == count
    shared.reset_mock()
    reference = weakref.ref(a)
    del a
    assert reference() is None


def test_each_part_runs_once_if_no_thread_can_start(shared, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_thread, "start_new_thread", refusal := mock.Mock(side_effect=RuntimeError))
        fast = bumper()
        fast(a := np.zeros(10**6), a * 0)
    fast(a * 0, a * 0)
    assert refusal.called and np.unique(a).tolist() == [1]


@needs_fork
def test_a_child_has_threads_of_its_own_right_after_a_fork(shared):
    fast = bumper()
    (worker, *_) = threads._pool().workers
    with warnings.catch_warnings(action="ignore"):  # Other tests may have left threads.
        child = os.fork()
    if not child:
        try:
            signal.alarm(60)
            fast(a := np.zeros(10**6), a + 1)
            os._exit(int(a.min()) if threads._pool().workers else 0)
        finally:
            os._exit(1)
    assert not worker.locked()
    fast(a := np.zeros(10**6), a + 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == a.min() == 3


@pytest.mark.needs_no_capture("a Python function stands for the kernel")
@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it signals one thread")
def test_an_interrupt_waits_for_every_part():
    main, started, interrupted, done = threading.get_ident(), *(threading.Event() for _ in "ab"), []

    def interrupt(*_):
        interrupted.set()
        raise KeyboardInterrupt

    def kernel(part, parts):
        if threading.get_ident() == main:
            done.append("caller")
            started.wait(60)
        else:
            while not done:
                started.wait(0.001)
            started.set()
            signal.pthread_kill(main, signal.SIGUSR1)
            interrupted.wait(60)
            done.append("worker")

    old = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            threads.run(kernel, 2)
        assert done == ["caller", "worker"]
    finally:
        signal.signal(signal.SIGUSR1, old)


def test_two_threads_may_store_under_masks_that_do_not_meet():
    def count(a, mask):
        a[mask] += 1

    size = 100_000
    even = np.arange(size) % 2 == 0
    ran = like_plain(count, lambda call: (np.zeros(size), even), backend="numba")
    a = np.zeros(size)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda mask: [ran.compiled(a, mask) for _ in range(500)], (even, ~even)))
    assert ran.backend.runs > 500 and np.unique(a).tolist() == [500]
