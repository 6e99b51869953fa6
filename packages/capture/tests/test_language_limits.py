"""Long loops, deep recursion, and objects that run code when they are freed."""

import subprocess
import sys
import textwrap

import pytest
from harness import settles

import graphlift
from graphlift import limits


def down(depth):
    return 0 if depth == 0 else down(depth - 1) + 1


@pytest.mark.own_process
def test_recursion_is_one_segment_under_a_raised_limit():
    script = """
        import graphlift

        def down(depth):
            return 0 if depth == 0 else down(depth - 1) + 1

        graphlift.set_recursion_limit(100_000)
        compiled = graphlift.compile(down, fullgraph=True)
        assert [compiled(1000) for _ in range(3)] == [1000] * 3
        stats = graphlift.stats(compiled)
        assert (stats.captures, stats.hits, stats.fallbacks) == (1, 2, 0)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


@pytest.mark.parametrize("excess", [1, 400, 10**9])
def test_recursion_that_overflows_plainly_overflows_compiled(excess):
    compiled = graphlift.compile(down)
    for function in (down, compiled, compiled, compiled):
        with pytest.raises(RecursionError):
            function(sys.getrecursionlimit() + excess)
    assert compiled(5) == 5
    assert graphlift.stats(compiled).captures


def test_a_cached_recursion_overflows_when_it_is_called_from_deeper():
    depth = sys.getrecursionlimit() // 2
    compiled = settles(down, depth).compiled

    def from_deeper(levels, function):
        return from_deeper(levels - 1, function) if levels else function(depth)

    for function in (down, compiled):
        with pytest.raises(RecursionError):
            from_deeper(depth, function)
    assert compiled(depth) == depth


def test_an_overflow_reaches_the_handlers_of_inlined_frames():
    def endless(log):
        try:
            return endless(log)
        except RecursionError:
            log.append("caught")
            return len(log)

    compiled = graphlift.compile(endless)
    assert [compiled([]) for _ in range(3)] == [1, 1, 1]
    assert graphlift.stats(compiled).captures


def test_one_break_far_down_is_one_break():
    def descend(depth):
        if depth == 0:
            graphlift.graph_break()
            return 0
        return descend(depth - 1) + depth

    assert settles(descend, 300, breaks=1).stats.captures == 2


def test_a_break_at_every_level_makes_few_segments():
    def descend(depth):
        graphlift.graph_break()
        return descend(depth - 1) + depth if depth else 0

    ran = settles(descend, 500, breaks=1, fallbacks=1)
    assert ran.stats.captures <= limits.RECURSION_AT_BREAK + 3


def summed(count):
    total = 0
    for step in range(count):
        total += step
    return total


def counted(count):
    total = step = 0
    while step < count:
        total, step = total + step, step + 1
    return total


def generated(count):
    return sum(step for step in range(count))


@pytest.mark.parametrize("loop", [summed, counted, generated])
def test_a_long_loop_costs_one_break_and_its_caller_goes_on(loop):
    settles(lambda count: loop(count) + 1, 10 * limits.LOOP_ITERATIONS, breaks=1)


@pytest.mark.parametrize("loop", [summed, counted, generated])
def test_fullgraph_unrolls_past_the_budget_of_loops(loop):
    count = limits.LOOP_ITERATIONS + 10
    compiled = graphlift.compile(loop, fullgraph=True)
    assert compiled(count) == compiled(count) == loop(count)
    assert graphlift.stats(compiled).hits == 1


def test_a_loop_with_a_break_goes_to_cpython_only_when_it_runs_long():
    def loop(count):
        total = step = 0
        while step < count:
            graphlift.graph_break()
            total, step = total + step, step + 1
        return total

    compiled = graphlift.compile(loop)
    for _ in range(5):
        assert compiled(limits.LAPS // 2) == loop(limits.LAPS // 2)
    assert graphlift.stats(compiled).fallbacks == 0
    before = graphlift.stats(compiled).hits
    assert compiled(50 * limits.LAPS) == loop(50 * limits.LAPS)
    assert graphlift.stats(compiled).hits - before < 2 * limits.LAPS
    assert compiled(3) == 3 and graphlift.stats(compiled).fallbacks == 1


@pytest.mark.parametrize("crosses_a_break", [False, True])
def test_a_dropped_generator_is_closed_at_once(crosses_a_break):
    def function(n):
        log = []

        def numbers():
            try:
                yield n
            finally:
                log.append("closed")

        stream = numbers()
        log.append(next(stream))
        if crosses_a_break:
            graphlift.graph_break()
        del stream
        log.append("dropped")
        return log

    settles(function, 1, breaks=1 + crosses_a_break)


def test_errors_of_generators_have_their_plain_context():
    def numbers(n):
        try:
            yield from iter([n])
        except GeneratorExit:
            raise ValueError
        return n

    def function(n):
        stream = numbers(n or None)
        try:
            raise KeyError
        except KeyError:
            next(stream)
            if n == 2:
                stream.close()
            if n == 3:
                stream.throw(OSError())
            next(stream)

    settles(function, 0, 1, 2, 3)


def test_short_loops_after_a_break_dont_add_up_to_a_long_one():
    def function(n):
        graphlift.graph_break()
        total = 0
        for item in (1, 2, 3, 4):
            total += item * n
            graphlift.graph_break()
        return total

    compiled = graphlift.compile(function)
    assert {compiled(1) for _ in range(limits.LAPS)} == {10}
    assert graphlift.stats(compiled).fallbacks == 0
