"""A recapture names the guard that caused it, whichever other segments are cached."""

import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphlift
import graphlift_guards as guards
from graphlift import extend, limits

X = np.arange(3.0)
ones = np.ones


def causes_after(program, calls, **options):
    """The code and the name of each change, for each recapture."""
    compiled = graphlift.compile(program, **options)
    for args in calls:
        for _ in range(2):
            np.testing.assert_equal(compiled(*args), program(*args))
    report = graphlift.explain(compiled)
    assert report.stats.hits
    return [[(one.code, one.name) for one in again.changes] for again in report.recaptures]


def sized(*sizes):
    return [(ones(size),) for size in sizes]


def parity(x):
    return x + 1 if x.size % 2 else x - 1


# The program, its calls, and for each recapture its one code and a part of the name.
CASES = {
    "odd size first": (parity, sized(*range(3, 12)), ["SIZE x", "CONDITION % 2"]),
    "even size first": (parity, sized(*range(2, 12)), ["SIZE x", "CONDITION % 2"]),
    "parity of a number": (
        lambda n: X * n if n % 2 else -X,
        [(n,) for n in range(3, 9)],
        ["NUMBER n", "CONDITION n % 2"],
    ),
    "truth of a number": (
        lambda n: X * n if n else -X,
        [(3,), (4,), (0,)],
        ["NUMBER n", "CONDITION n"],
    ),
    "threshold on a float": (
        lambda rate: X * rate if rate > 1 else X,
        [(2.0,), (3.0,), (0.5,)],
        ["NUMBER rate", "CONDITION rate > 1"],
    ),
    "equality with a size": (
        lambda x: x + 1 if len(x) == 4 else x - 1,
        sized(3, 5, 4),
        ["SIZE x", "CONDITION 4"],
    ),
    "comparison of strings": (
        lambda mode: X + 1 if mode == "c" else X,
        [("a",), ("b",), ("c",)],
        ["SETTING mode", "CONDITION mode"],
    ),
    "a size as an index": (
        lambda x: x * (1, 2, 3)[len(x) % 3],
        sized(3, 4, 5, 6),
        ["SIZE x", "EXACT_VALUE % 3", "EXACT_VALUE % 3"],
    ),
    "one axis free and one needed": (
        lambda x: [x + at for at in range(x.shape[1])],
        sized((2, 2), (3, 2), (4, 3), (5, 4)),
        ["SIZE x", "EXACT_VALUE x", "EXACT_VALUE x.shape[1]"],
    ),
    "a flag, once the size is free": (
        lambda x, flag: x + 1 if flag else x - 1,
        [(ones(3), True), (ones(3), False), (ones(4), True), (ones(5), False)],
        ["SETTING flag", "SIZE x", "SETTING flag"],
    ),
    "a dtype, once the size is free": (
        lambda x: x + 1,
        [*sized(3, 4), (ones(5, "f4"),)],
        ["SIZE x", "ARRAY_KIND x"],
    ),
    "a size after a break": (
        lambda x: (y := x + 1, graphlift.graph_break(), y * 2)[2],
        sized(3, 4, 5),
        ["SIZE x", "SIZE y"],
    ),
    "a type, once the number is free": (
        lambda n: X * n,
        [(2,), (3,), (0.5,)],
        ["NUMBER n", "TYPE n"],
    ),
    "a flag within a branch that was seen": (
        lambda outer, inner: (X + 1 if inner else X - 1) if outer else X,
        [(True, True), (False, True), (True, False)],
        ["SETTING outer", "SETTING inner"],
    ),
    "a size on a path that the newest segment doesn't take": (
        lambda table, x: x + 1 if table["mode"].startswith("a") else X,
        [({"mode": "a"}, ones(2)), ({"mode": "b"}, ones(2)), ({"mode": "a"}, ones(3))],
        ["SETTING mode", "SIZE x"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_recapture_has_its_own_cause(case):
    program, calls, expected = CASES[case]
    found = causes_after(program, calls)
    assert len(found) == len(expected), found
    for ((code, name),), wanted in zip(found, expected):
        assert code == wanted.split()[0] and wanted.partition(" ")[2] in name, found


def test_a_size_that_was_dynamic_from_the_start_is_no_cause():
    (((code, name),),) = causes_after(parity, sized(2, 3, 4, 5), dynamic=True)
    assert code == "CONDITION" and "% 2" in name


def test_a_number_that_ends_as_a_break_is_not_called_a_run_time_value():
    found = causes_after(lambda n: [X + at for at in range(n)], [(n,) for n in range(1, 12)])
    assert len(found) > 4 and "NUMBER" not in {code for one in found for code, _ in one}


def test_the_segment_that_matters_may_be_an_old_one():
    kinds = [type(f"Kind{at}", (), {}) for at in range(limits.COMPARED_SEGMENTS + 2)]
    calls = [(kind(), True) for kind in kinds] + [(kinds[0](), False)]
    found = causes_after(lambda thing, flag: X + isinstance(thing, int) * flag, calls)
    assert found[-1] == [("SETTING", "flag")]


def fixing_sizes(graph, specs):
    for symbol in list(graph.shape_env.sources) if graph.shape_env else ():
        graph.shape_env.specialise(symbol)
    return graph.to_callable()


class FixingFloats(extend.Compiler):
    def compile(self, job):
        inputs = zip(job.graph.parts()[0], job.input_types)
        floats = [(node, spec) for node, spec in inputs if type(spec) is extend.ScalarSpec]
        fixed = [guards.Equals(node.facts.source, spec.example) for node, spec in floats]
        return extend.Executable(job.graph.to_callable(), fixed)


@pytest.mark.parametrize(
    "backend, calls",
    [
        (fixing_sizes, [(ones(size), 2.0) for size in (2, 3, 4)]),
        (FixingFloats(), [(X, rate) for rate in (2.0, 3.0, 4.0)]),
    ],
    ids=["size", "float"],
)
def test_a_guard_of_the_back_end_is_named_as_such(backend, calls):
    *_, ((code, _),) = causes_after(lambda x, rate: x * rate, calls, backend=backend)
    assert code == "BACK_END_GUARD"


def test_a_loop_that_turns_out_long_is_not_blamed_on_a_library():
    def program(x):
        for _ in range(limits.LAPS + 10):
            graphlift.graph_break()
        return x + 1

    codes = {code for one in causes_after(program, [(X,)]) for code, _ in one}
    assert "LAPS" in codes and "LIBRARY_STATE" not in codes


def test_forbid_capture_names_the_same_guard():
    compiled = graphlift.compile(parity)
    compiled(ones(3)), compiled(ones(4))
    with graphlift.forbid_capture(), pytest.raises(graphlift.GraphCaptureError, match="% 2"):
        compiled(ones(5))


def test_a_capture_that_raised_is_not_blamed_on_its_size_again():
    compiled = graphlift.compile(lambda x: x + X)
    compiled(ones(3))
    for size in (4, 5):
        with pytest.raises(ValueError):
            compiled(ones(size))
    first, second = graphlift.explain(compiled).recaptures
    assert first.changes and not second.changes and second.cause.code == "NOT_KEPT"


def test_an_evicted_segment_is_the_cause_and_an_outdated_one_is_not():
    def fresh():
        return type("Options", (), {"gain": 2})()

    compiled = graphlift.compile(lambda x, options: x * options.gain if len(x) > 2 else x)
    compiled(ones(2), None)
    for size in (3, 4):
        assert compiled(ones(size), fresh())[0] == 2
        gc.collect()
    (change,) = graphlift.explain(compiled).recaptures[-1].changes
    assert (change.code, change.name) == ("IDENTITY", "type(options)")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(2, 9), st.integers(2, 9), st.booleans()), max_size=10))
def test_nothing_becomes_a_run_time_value_twice(calls):
    def program(x, n, flag):
        y = x * n if x.size % 2 else x - n
        return -y if flag and n > 4 else y

    found = causes_after(program, [(ones(size), n, flag) for size, n, flag in [(2, 2, 0), *calls]])
    freed = [name for one in found for code, name in one if code in ("SIZE", "NUMBER")]
    assert all(found) and len(freed) == len(set(freed))
