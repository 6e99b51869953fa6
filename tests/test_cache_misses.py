"""A miss in an `lru_cache` is captured, and leaves the cache as plain Python does."""

import functools
import logging
import os
import random
import subprocess
import sys
import threading
import warnings
import weakref
from unittest.mock import ANY

import numpy as np
import pytest
from harness import Fresh, assert_whole, like_plain

import graphlift

CAPACITIES = [None, 1, 2, 5, 7, 64]


def watched(function, use, **options):
    """A program that calls `use(cached, ...)`, and a `drive` that also shows what the cache did."""

    def make():
        log = []

        @functools.lru_cache(**options)
        def cached(*args, **kwargs):
            log.append(len(args))
            return function(*args, **kwargs)

        def program(*args):
            return use(cached, *args), cached, log

        return program

    def drive(program, *args):
        result, cached, log = program(*args)
        return result, cached.cache_info(), list(log)

    return dict(program=Fresh(make), drive=drive)


def halves(shape):
    return [shape[0], 2, shape[1] // 2]


@pytest.mark.parametrize("capacity", CAPACITIES)
def test_sizes_in_a_key_stay_dynamic(capacity):
    how = watched(halves, lambda cached, x: x.reshape(cached(x.shape)) * 2, maxsize=capacity)
    calls = [(np.ones((rows, 4)),) for rows in [*range(2, 20), *range(19, 1, -1)]]
    ran = like_plain(arguments=calls, fullgraph=True, **how)
    assert_whole(ran)
    assert ran.history[18].captures == 2 and ran.stats.captures <= 4


@pytest.mark.parametrize("capacity", CAPACITIES)
@pytest.mark.parametrize("typed", [False, True])
def test_hits_misses_and_evictions_in_any_order(capacity, typed):
    def use(cached, a, b):
        found = [cached(a), cached(b), cached(2), cached(a), cached(2.0), cached(b, k=a)]
        return found, [[one is other for one in found] for other in found]

    draw = random.Random(0)
    calls = [(draw.randrange(4), draw.randrange(4)) for _ in range(25)] + [(1, 1)] * 4
    how = watched(lambda n, k=0: [n + k], use, maxsize=capacity, typed=typed)
    like_plain(arguments=calls, plain_calls=ANY, **how)


def test_a_stored_array_is_the_one_that_later_calls_write():
    def use(cached, x):
        total = cached(len(x))
        total += x
        return total * 1

    calls = [(np.ones(size),) for size in (2, 2, 3, 2, 4, 3, 5, 4, 6, 5)]
    assert_whole(like_plain(arguments=calls, fullgraph=True, **watched(np.zeros, use)))


def test_an_evicted_entry_that_comes_back_has_its_new_result():
    state = [0]
    cached = functools.lru_cache(1)(lambda key: [state[0]])

    def arguments(call):
        state[0] = call
        cached(2), cached(1)
        return ()

    like_plain(lambda: cached(1)[0], arguments, calls=5)


def test_an_error_counts_as_a_miss_and_is_not_stored():
    def inverse(n):
        if n % 2:
            raise ValueError(n)
        return np.ones(4).reshape(n, -1)

    def use(cached, n):
        try:
            return cached(n)
        except ValueError as error:
            return error

    calls = [(n,) for n in (1, 3, 2, 5, 4, 6, 1, 8, 6, 4)]
    like_plain(arguments=calls, plain_calls=ANY, **watched(inverse, use, maxsize=1))


def test_a_break_in_the_function_is_one_break_and_sees_its_callers():
    def noisy(n):
        warnings.warn("first", stacklevel=3)
        warnings.warn("second", stacklevel=1)
        return n, sys._getframe(2).f_code.co_name

    how = watched(noisy, lambda cached, x: x * cached(len(x))[0])
    calls = [(np.ones(size),) for size in (2, 3, 4, 5, 2, 3)]
    like_plain(arguments=calls, warns=True, plain_calls=ANY, **how)


@pytest.mark.parametrize("level", [logging.WARNING, logging.ERROR])
def test_a_warning_that_is_logged_once(caplog, level):
    logger = logging.getLogger("once")
    warn_once = functools.cache(lambda self, text: self.warning(text))
    fast = graphlift.compile(lambda x: warn_once(logger, "once") or x * 2)
    with caplog.at_level(level, "once"):
        assert [fast(np.ones(1))[0] for _ in range(4)] == [2] * 4
    assert len(caplog.records) == graphlift.stats(fast).breaks == (level == logging.WARNING)
    assert warn_once.cache_info()[:2] == (3, 1) and graphlift.stats(fast).hits == 2


@pytest.mark.parametrize("depth", [10, 200])
def test_recursion(depth):
    def make():
        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        return lambda x: (x * float(fibonacci(depth)), fibonacci)

    def drive(program, x):
        result, cached = program(x)
        return result, cached.cache_info()

    like_plain(Fresh(make), [(np.ones(2),)] * 4, drive=drive)


@pytest.mark.parametrize("capacity", [None, 4])
def test_a_function_that_fills_its_own_entry(capacity):
    def make():
        entered = []

        @functools.lru_cache(capacity)
        def cached():
            entered.append(1)
            return len(entered) if len(entered) > 1 else cached() + 10

        return lambda: (cached(), cached(), cached.cache_info())

    like_plain(Fresh(make), calls=4)


def test_what_is_remembered_is_what_plain_python_would_compute():
    cached = functools.cache(lambda: graphlift.is_compiling())
    like_plain(lambda: cached(), lambda call: cached.cache_clear() or (), calls=3)


def test_a_method_with_defaults_and_a_new_receiver():
    class Scale:
        @functools.lru_cache(8)  # noqa: B019
        def gain(self, base=2, *, more=1):
            return base + more + len(__class__.__name__)

    code = Scale.gain.__wrapped__.__code__
    assert_whole(like_plain(lambda x: x * Scale().gain(), [(np.ones(2),)] * 4))
    assert Scale.gain.cache_info()[:2] == (0, 8) and Scale.gain.__wrapped__.__code__ is code


def test_other_threads_get_their_own_results():
    cached = functools.lru_cache(4)(lambda n, gain=3: n * gain)
    fast, wrong = graphlift.compile(lambda x, n: x * cached(n)), []

    def work(start, function):
        wrong.extend(n for n in range(start, start + 3000) if function(n) != n * 3)

    jobs = [(0, cached), *[(at * 10_000, lambda n: fast(np.ones(1), n)[0]) for at in (1, 2)]]
    threads = [threading.Thread(target=work, args=job) for job in jobs]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert not wrong and cached.cache_info().misses == 9000 and graphlift.stats(fast).hits


def test_an_exported_program_takes_sizes_that_the_cache_has_not_seen():
    cached = functools.lru_cache(8)(halves)
    cached((3, 4))
    dims = {"x": {0: graphlift.Dim("rows", min=2)}}
    program = graphlift.export(lambda x: x.reshape(cached(x.shape)), (np.ones((3, 4)),), dims=dims)
    assert [program(np.ones((rows, 4))).shape for rows in (3, 9)] == [(3, 2, 2), (9, 2, 2)]


def test_the_work_of_many_misses_is_not_held_against_their_callers():
    def make():
        cached = functools.cache(lambda n: len([abs(at) for at in range(n)]))
        calls = "; ".join(f"x = x + cached({1500 + at})" for at in range(20))
        exec(f"def layer(x): {calls}; return x", space := {"cached": cached})
        return lambda x: space["layer"](x)

    assert_whole(like_plain(Fresh(make), [(np.ones(2),)] * 4))


def test_a_long_miss_is_left_to_python():
    def slow(n):
        return sum(sum(abs(at) for at in range(100)) for _ in range(100)) + n

    how = watched(slow, lambda cached, x: x * cached(len(x)))
    ran = like_plain(arguments=[(np.ones(size),) for size in range(2, 14)], **how)
    assert ran.stats.captures == ran.history[5].captures


def test_a_callee_that_breaks_only_while_it_sets_itself_up_is_captured_afterwards():
    def make():
        state = {}

        def gain():
            if not state:
                for _ in range(3):
                    graphlift.graph_break(), graphlift.graph_break(), graphlift.graph_break()
                    graphlift.graph_break(), graphlift.graph_break(), graphlift.graph_break()
                    graphlift.graph_break(), graphlift.graph_break(), graphlift.graph_break()
                state["gain"] = 2
            return state["gain"]

        return lambda x: (x + 1) * gain()

    ran = like_plain(Fresh(make), [(np.ones(2),)] * 4)
    assert ran.stats.hits - ran.history[-2].hits == 1


@pytest.mark.parametrize("capacity", [None, 512])
def test_a_chain_of_hits_whose_results_make_the_next_keys_is_captured_once(capacity):
    @functools.lru_cache(capacity)
    def plan(shape, step):
        return {"shape": [shape[0] * shape[1] // step, step]}, (1, 0)

    def program(x):
        for step in (2, 3, 4, 6, 12):
            sizes, axes = plan(x.shape, step)
            x = x.reshape(sizes["shape"]).transpose(axes) + 1
        return x

    ran = like_plain(program, [(np.ones((rows, 12)),) for rows in range(2, 16)])
    assert_whole(ran)
    assert ran.stats.captures == 2


def test_a_recent_entry_of_a_full_cache_is_a_hit_after_a_miss():
    how = watched(lambda n: [n], lambda cached, x: x * cached(len(x))[0] + cached(1)[0], maxsize=8)
    calls = [(np.ones(size),) for size in range(2, 30)]
    assert_whole(like_plain(arguments=calls, fullgraph=True, **how))


def evicting(finalize):
    """A compiled call that misses, and a cache whose evicted results call `finalize`."""
    armed = []

    class Result:
        def __init__(self, n):
            self.n = n

    cached = functools.lru_cache(1)(lambda *, n: Result(n))
    fast = graphlift.compile(lambda n: cached(n=n).n)
    assert [fast(n) for n in range(4)] == [0, 1, 2, 3]
    weakref.finalize(cached(n=4), lambda: armed.append(finalize(cached)))
    hits = graphlift.stats(fast).hits
    assert fast(5) == 5 and graphlift.stats(fast).hits == hits + 1
    return armed


def test_the_finalizer_of_an_evicted_result_gets_its_own_result():
    assert evicting(lambda cached: cached.__wrapped__(n=77).n) == [77]


def test_the_finalizer_of_an_evicted_result_may_wait_for_a_thread_that_misses():
    other = functools.cache(lambda n: n)
    fast = graphlift.compile(lambda n: other(n))

    def wait(_):
        thread = threading.Thread(target=fast, args=(1,))
        thread.start(), thread.join(10)
        return thread.is_alive()

    assert evicting(wait) == [False]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.own_process
def test_a_child_that_is_forked_during_a_store_can_store():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKING], check=True, timeout=60)


FORKING = """
import functools, os, signal, sys, threading, time, graphlift
cached = functools.cache(lambda n: n)
fast, storing = graphlift.compile(lambda n: cached(n)), threading.Event()
[fast(n) for n in range(4)]

def pause(event, args):
    if event == "object.__setattr__" and args[1] == "__code__" and not storing.is_set():
        storing.set(), time.sleep(0.2)

sys.addaudithook(pause)
threading.Thread(target=fast, args=(10,)).start()
assert storing.wait(30)
if not (child := os.fork()):
    signal.alarm(10)
    os._exit(fast(11) - 11)
assert os.waitpid(child, 0)[1] == 0
"""
