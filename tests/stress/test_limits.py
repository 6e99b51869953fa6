"""Limits: settling, recursion on a real stack of any size, and awkward arguments."""

import collections
import re
from pathlib import Path

import numpy as np
import pytest
from effort import once_unless_full, printed, report, sized

import graphlift
import graphlift_native as native
from graphlift import limits


@pytest.mark.needs_no_capture("it reads the manual")
def test_the_table_in_the_docs_has_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) \|", page, re.MULTILINE)
    declared = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert {name: int(value.replace(",", "")) for name, value in rows} == declared


# ---- A function that always misses ---------------------------------------------------------------


def at_the_start(kind, x):
    return x * kind.gain


def after_breaks(kind, x):
    graphlift.graph_break()
    x = x * kind.gain
    graphlift.graph_break()
    return x + 0 * kind.gain


KINDS = [type("Kind", (), {"gain": gain}) for gain in range(150)]


@pytest.mark.parametrize("program", [at_the_start, after_breaks])
def test_it_settles_says_so_once_and_recovers(program, caplog, untimed):
    compiled, x = graphlift.compile(program), np.ones(1)
    assert [compiled(kind, x)[0] for kind in KINDS] == list(range(150))
    assert graphlift.stats(compiled).captures <= 1 + 2 * limits.CAPTURES_PER_ENTRY
    assert caplog.text.count("too many captures") == 1

    searches, entry = [], vars(native.Dispatcher)["entry"].__get__(compiled)
    entry.set_index(lambda *slots: searches.append(None), {})
    before = graphlift.stats(compiled)
    assert {compiled(KINDS[-1], x)[0] for _ in range(5000)} == {149}
    assert len(searches) < 25 and graphlift.stats(compiled).fallbacks == before.fallbacks + 5000

    assert {compiled(KINDS[1], x)[0] for _ in range(1100)} == {1}
    before = graphlift.stats(compiled)
    compiled(KINDS[1], x)
    assert graphlift.stats(compiled).fallbacks == before.fallbacks
    assert graphlift.stats(compiled).hits > before.hits


def test_cached_cases_keep_hitting_among_misses(untimed):
    compiled, x = graphlift.compile(at_the_start), np.ones(1)
    for kind in KINDS[:65]:
        compiled(kind, x)
    for call in range(1000):
        compiled(KINDS[1 if call % 10 == 0 else -1], x)
    assert graphlift.stats(compiled).hits == 100


def test_a_miss_on_an_ordered_dict_that_was_written_as_a_plain_one():
    compiled = graphlift.compile(lambda table: table == {"a": 1})
    table = collections.OrderedDict(a=1, b=2, c=3)
    assert not compiled(table)
    dict.__delitem__(table, "b")
    assert not compiled(table) and graphlift.stats(compiled).captures > 1


def test_reset_after_the_code_has_been_swapped_and_back():
    program = lambda x: x + 1
    compiled, original = graphlift.compile(program), program.__code__
    program.__code__ = (lambda x, y=0: x * 5).__code__
    graphlift.reset()
    program.__code__ = original
    assert [compiled(1) for _ in range(3)] == [2] * 3 and graphlift.stats(compiled).hits == 2


# ---- Recursion -----------------------------------------------------------------------------------

RECURSIONS = """
import threading
closed, kept = [], []

def inlined(x, n):
    return inlined(x + 1, n - 1) if n else x

def by_name(x, n):
    return fast["by_name"](x + 1, n - 1) if n else x

def with_breaks(x, n):
    print(end="")
    return fast["with_breaks"](x + 1, n - 1) if n else x

def through_breaks(x, n):
    return hidden(x + 1, n - 1) if n else x

def through_handovers(x, n):
    locals()
    closed.append(1)
    try:
        return fast["through_handovers"](x + 1, n - 1) if n else x
    finally:
        closed.pop()

def capturing_at_each_level(x, n):
    kept.append(graphlift.compile(capturing_at_each_level))  # No callback runs at the very limit.
    again = graphlift.disable(kept[-1])
    return again(x + 1, n - 1) if n else x

programs = inlined, by_name, with_breaks, through_breaks, through_handovers, capturing_at_each_level
fast = {program.__name__: graphlift.compile(program) for program in programs}
hidden = graphlift.disable(fast["through_breaks"])

def outcome(function, depth):
    try:
        return int(function(np.zeros(1), depth)[0]) == depth
    except RecursionError:
        return "overflow"

def on_a_stack(kib, action):
    threading.stack_size(kib * 1024)
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()

def check(names, depth):
    for name in names:
        shallow, endless, after = [outcome(fast[name], n) for n in (3, depth, 3)]
        if (shallow, after, closed) != (True, True, []) or not endless:
            print(name, shallow, endless, after, len(closed))
    print("survived")
"""


@once_unless_full
@pytest.mark.own_process
def test_endless_recursion_is_an_error_under_pythons_limit():
    assert printed(
        RECURSIONS,
        f"""
        sys.setrecursionlimit({sized(200, 1000)})
        check(fast, -1)
        print(*set(outcome(function, -1) for function in fast.values()))
        """,
    ) == ["survived", "overflow"]


@pytest.mark.own_process
def test_deep_recursion_on_stacks_of_every_size():
    sizes = sized([64, 320], [64, 96, 128, 192, 256, 320, 512, 1024, 8192])
    assert printed(
        RECURSIONS,
        f"""
        graphlift.set_recursion_limit(10**6)
        for kib in {sizes}:
            graphlift.reset()
            # The first two are inlined, and 20,000 frames take seconds to capture.
            names = fast if kib in {sized([64], [64, 128, 320])} else list(fast)[2:]
            on_a_stack(kib, lambda: check(names, {sized(2000, 25_000)}))
        """,
    ) == ["survived"] * len(sizes)


@pytest.mark.own_process
def test_recursion_that_stays_in_python_needs_no_stack():
    depth = sized(1000, 200_000)
    assert printed(
        RECURSIONS,
        f"""
        graphlift.set_recursion_limit(10**6)
        on_a_stack(256, lambda: print(*[outcome(fast["inlined"], {depth}) for _ in range(2)]))
        print(graphlift.stats(fast["inlined"]).hits)
        """,
    ) == ["True True", "1"]


@pytest.mark.own_process
def test_native_recursion_that_runs_no_python_frame():
    assert printed(
        RECURSIONS,
        """
        import functools
        from graphlift_native import *
        op = program_format
        graphlift.set_recursion_limit(10**6)
        nest = lambda wrap, start: functools.reduce(lambda it, _: wrap(it), range(20_000), start)
        deep = [nest(lambda it: (it,), ()) for _ in range(2)]
        equal = Program([(op.SLOT, (), 0), (op.EQUALS, (0,), deep[0])], [])
        chain = nest(lambda it: Program([(op.APPLY, (), it), (op.EQUALS, (0,), ())], []), tuple)
        under = nest(lambda it: ([], call_under, it, None), ([], int, (), None))

        def main():
            with recursion_scope(strict=False):
                print(equal(deep[1]), chain())
                try:
                    call_under(*under)
                except RecursionError:
                    print("overflow")
        on_a_stack(512, main)
        """,
    ) == ["None None", "overflow"]


@once_unless_full
@pytest.mark.own_process
def test_a_first_call_near_the_recursion_limit_works_where_plain_python_does():
    assert printed("""
        def at_depth(levels, function, x, log):
            return at_depth(levels - 1, function, x, log) if levels else function(x, log)[0]

        def program(x, log):
            x += 1
            log.append(np.exp(x * 0) + len(x))
            return log[0] + x

        graphlift.compile(program)(np.ones(1), [])
        room = sys.getrecursionlimit()
        depths = range(room - 80, room - 24)
        print(*{at_depth(depth, graphlift.compile(program), np.ones(1), []) for depth in depths})
    """) == ["4.0"]


@once_unless_full
@pytest.mark.own_process
def test_a_capture_waits_for_a_stack_with_room():
    assert printed(
        RECURSIONS,
        """
        whole = graphlift.compile(inlined, fullgraph=True)

        def cramped():
            print(outcome(fast["inlined"], 2), graphlift.stats(fast["inlined"]).hits)
            try:
                whole(np.zeros(1), 2)
            except graphlift.GraphCaptureError as error:
                print("stack" in str(error))

        on_a_stack(128, cramped)
        outcome(fast["inlined"], 2)
        on_a_stack(128, cramped)
        """,
    ) == ["True 0", "True", "True 1", "True"]


# ---- Awkward arguments ---------------------------------------------------------------------------


@once_unless_full
@pytest.mark.own_process
def test_cyclic_huge_and_deep_arguments():
    """The caps are those of the system, which ends a process that is past one."""
    lines = printed(f"""
        import awkward, os, resource, time
        graphlift.compile(lambda x: x + 1)(np.ones(1))
        graphlift.set_recursion_limit(10**6)
        makers = awkward.arguments({sized(5000, 100_000)})
        arguments = {{name: make() for name, make in makers.items()}}
        cases = [(name, use) for name in arguments for use in awkward.uses_of(name)]

        def main():
            slowest, memory = (0,), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            for name, use in cases[:: {sized(19, 1)}]:
                plain, argument = awkward.uses_of(name)[use], arguments[name]
                start = time.process_time()
                resource.setrlimit(resource.RLIMIT_CPU, (int(start) + 30, -1))
                expected, compiled = awkward.outcome(plain, argument), graphlift.compile(plain)
                middle = time.process_time()
                found = [awkward.outcome(compiled, argument)]
                extra = time.process_time() - middle - (middle - start)
                found.append(awkward.outcome(compiled, argument))
                compiled = graphlift.compile(plain)  # Now it is what a cached segment misses on.
                found += [awkward.outcome(compiled, it) for it in (*awkward.SMALL, argument)][-1:]
                assert found == [expected] * 3, (name, use, found, expected)
                assert graphlift.stats(compiled).captures
                slowest = max(slowest, (round(extra, 2), name, use))
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
            print(len(cases), "cases; most seconds added to a first call:", *slowest)
            print(memory >> 10, "MiB added to the peak", flush=True)

        main()
        os._exit(0)  # CPython itself recurses to free some of the arguments.
    """)
    assert int(lines[1].split()[0]) < 1024
    report("; ".join(lines))
