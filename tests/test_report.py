"""What `explain` says: the user's lines and names, old and new values, and remedies that work."""

import dataclasses
import gc
import inspect
import itertools
import json
import linecache
import logging
import os
import pickle
import posixpath
import re
import runpy
import weakref
from pathlib import Path

import numpy as np
import pytest

import graphlift
from graphlift import limits

X = np.arange(3.0)
EXAMPLE = Path(__file__).parent.parent / "examples" / "diagnose.py"


def report_after(program, *calls, **options):
    """Each call is made twice, so that cached segments have run too."""
    compiled = graphlift.compile(program, **options)
    for args in calls:
        for _ in range(2):
            np.testing.assert_equal(compiled(*args), program(*args))
    assert graphlift.stats(compiled).hits
    return graphlift.explain(compiled)


def marks_of(report, function):
    (listing,) = [one for one in report.listings if one.function == function.__qualname__]
    return {line.strip(): mark for line, mark in zip(listing.lines, listing.marks)}


def expression(place):
    return place.source[slice(*place.columns)]


def test_the_report_alone_leads_to_both_lines_and_both_fixes(tmp_path):
    report = graphlift.explain(runpy.run_path(str(EXAMPLE))["model"])
    (stop,), (recapture,) = report.breaks, report.recaptures
    (change,) = recapture.changes
    assert expression(stop.place) == "max(scale, 1e-6)" and "maximum()" in stop.remedy
    assert (change.name, change.old, change.new) == ("gain", "1.0", "0.9")
    assert change.place.source.endswith("* gain") and recapture.call.source.startswith("model(")
    lines = EXAMPLE.read_text().split("\n")
    lines[stop.place.line - 1] = lines[stop.place.line - 1].replace("max(", "np.maximum(")
    option = re.search(r"dynamic=\[.*\]", change.remedy)[0]
    (fixed := tmp_path / "fixed.py").write_text("\n".join(lines).replace("r(4)", f"r(4), {option}"))
    stats = graphlift.stats(runpy.run_path(str(fixed))["model"])
    assert (stats.captures, stats.breaks, stats.hits) == (1, 0, 3)


# ---- Breaks ------------------------------------------------------------------------------------


def test_a_break_in_a_library_is_laid_at_each_line_that_called_it():
    logger = logging.Logger("quiet")
    logger.addHandler(logging.NullHandler())

    def program(x):
        logger.warning("first")
        logger.warning("second")
        return x + 1

    report = report_after(program, (X,))
    assert [stop.place.source for stop in report.breaks] == [
        'logger.warning("first")',
        'logger.warning("second")',
    ]
    assert {stop.place.inside.file for stop in report.breaks} == {logging.__file__}
    with pytest.raises(graphlift.GraphCaptureError, match="inside logging") as caught:
        graphlift.compile(program, fullgraph=True)(X)
    assert caught.value.place.startswith(f"{__file__}:{report.breaks[0].place.line} ")


def test_columns_count_characters():
    def program(x):
        return len("größe") + min(x[0], x[1]) + 1

    assert expression(report_after(program, (X,)).breaks[0].place) == "min(x[0], x[1])"


class Sorter:
    def __call__(self, rows, factor):
        total = 0
        for row in rows:
            total = total + sorted(row, key=lambda item: -item)[0] * factor
        return total


@pytest.mark.parametrize(
    "program, calls",
    [(Sorter(), [([X, X[:2]], 2), ([X[::-1]], 3)]), (np.sort, [(X,), (X[:2],)]), (id, [(X,)])],
    ids=["object", "operation", "builtin"],
)
def test_it_names_no_file_and_no_variable_of_ours(program, calls):
    report = report_after(program, *calls)
    text = report.to_text(full=True)
    ours = Path(graphlift.__file__).parent
    assert str(ours) not in report.to_json()
    assert not re.search(r"call_target|compiled\.py|<stack|_stack_|__reduce__", text)


# ---- Recaptures --------------------------------------------------------------------------------

SHARED = [1]
CHANGES = {
    "SIZE": (lambda x: x + 1, (X,), (X[:2],), "x", "ndarray float64[3]", "ndarray float64[2]"),
    "NUMBER": (lambda n: X * n, (2.0,), (0.5,), "n", "2.0", "0.5"),
    "NUMBER_TYPE": (lambda n: X * n, (1,), (0.5,), "n", "1", "0.5"),
    "EXACT_VALUE": (lambda n: [X + at for at in range(n)], (1,), (2,), "n", "1", "2"),
    "ARRAY_KIND": (
        lambda x: x + 1,
        (X,),
        (X.astype("f4"),),
        "x",
        "ndarray float64[3]",
        "ndarray float32[3]",
    ),
    "TYPE": (lambda xs: xs[0] + 1, ([X],), ((X,),), "xs", "list", "tuple"),
    "SETTING": (lambda mode: X * (mode == "a"), ("a",), ("b",), "mode", "'a'", "'b'"),
    "IDENTITY": (lambda f: f(X), (np.sin,), (np.cos,), "f", None, None),
    "STRUCTURE": (lambda xs: sum(xs), ([X],), ([X, X],), "xs", "length 1", "length 2"),
    "ALIASING": (lambda a, b: X * (a is b), ([1], [1]), (SHARED, SHARED), "a and b", None, None),
    "BRANCH": (lambda x: 1 if x.sum() > 0 else 2, (X,), (-X,), None, "True", "False"),
}


@pytest.mark.parametrize("code", CHANGES)
def test_a_recapture_gives_the_cause_and_the_old_and_new_value(code):
    program, first, second, *expected = CHANGES[code]
    (recapture,) = report_after(program, first, second).recaptures
    change = recapture.changes[0]
    assert change.code == code and change.old != change.new and "NAME" not in change.remedy
    for wanted, found in zip(expected, (change.name, change.old, change.new)):
        assert wanted in (None, found)
    assert change.place.line == program.__code__.co_firstlineno
    assert "compiled(*args)" in recapture.call.source


@pytest.mark.parametrize("program", [lambda x: x * x.strides[0], lambda x: [*range(len(x))]])
def test_a_size_that_is_fixed_again_is_not_called_a_run_time_value(program):
    (recapture,) = report_after(program, (X,), (X[:2],)).recaptures
    assert recapture.changes[0].code == "EXACT_VALUE"


@pytest.mark.parametrize("code", ["SIZE", "NUMBER"])
def test_the_remedy_for_a_change_removes_the_recapture(code):
    program, first, second, *_ = CHANGES[code]
    remedy = report_after(program, first, second).recaptures[0].changes[0].remedy
    names = json.loads(re.search(r"dynamic=(\[.*\])", remedy)[1])
    assert report_after(program, first, second, dynamic=names).recaptures == []
    (fixed,) = report_after(program, first, second, dynamic=False).recaptures
    assert fixed.changes[0].code == "STATIC"


def test_the_remedy_holds_for_a_callers_variable_after_a_break():
    def pause():
        graphlift.graph_break()

    def program(x, rate):
        pause()
        return x * rate

    calls = (X, 2.0), (X, 3.0)
    (change,) = report_after(program, *calls).recaptures[0].changes
    assert change.name == "rate" and change.remedy.endswith('dynamic=["rate"].')
    assert report_after(program, *calls, dynamic=["rate"]).recaptures == []


def test_a_key_is_named():
    report = report_after(lambda table: X * ("gain" in table), ({},), ({"gain": 1},))
    assert "table changed from lacking 'gain' to having 'gain'" in str(report)


@pytest.mark.parametrize("walk", [iter, lambda rows: itertools.chain(rows)], ids=["list", "opaque"])
def test_the_end_of_a_loop_with_a_break_is_told_in_words(walk):
    def program(rows):
        for row in walk(rows):
            graphlift.graph_break()
        return row

    report = report_after(program, ([X, X, X],))
    text = str(report).partition("\nRecapture")[2]
    assert re.search(r"<whether the loop .* goes on> changed from True|a value to nothing", text)


def test_a_decision_is_told_apart_from_a_value():
    report = report_after(lambda n: X if n > 2 else -X, (1,), (3,), dynamic=True)
    assert [change.code for change in report.recaptures[0].changes] == ["CONDITION"]


def test_a_guard_that_a_library_asked_for_is_laid_at_the_users_line():
    def program(x, first, second):
        x = x * posixpath.isabs(first)
        return x * posixpath.isabs(second)

    (recapture,) = report_after(program, (X, "/a", "/b"), (X, "/a", "b")).recaptures
    place = recapture.changes[0].place
    assert (expression(place), place.inside.function) == ("posixpath.isabs(second)", "isabs")


def test_a_segment_that_was_evicted_still_explains_the_next_capture():
    compiled = graphlift.compile(lambda options: X * options.gain)
    for _ in range(2):
        assert compiled(type("Options", (), {"gain": 2})())[1] == 2
        gc.collect()
    (change,) = graphlift.explain(compiled).recaptures[0].changes
    assert (change.code, change.name) == ("IDENTITY", "type(options)") and "freed" in change.old


def test_history_is_bounded_and_like_recaptures_are_told_once(monkeypatch):
    monkeypatch.setattr(limits, "KEPT_RECORDS", 4)
    report = report_after(lambda n: X * n, *[(n,) for n in range(10)], dynamic=False)
    assert (len(report.recaptures), report.recaptures_left_out) == (4, 5)
    assert str(report).count("n changed from") == 1
    assert "Recapture, 4 times" in str(report) and "5 earlier recaptures left out" in str(report)


def test_neither_history_nor_a_report_keeps_an_object_or_runs_its_repr():
    class Loud:
        gain = 2

        def __repr__(self):
            raise AssertionError("asked for its repr")

    class Other(Loud):
        pass

    compiled = graphlift.compile(lambda x, options: x * options.gain)
    given = [(np.ones(2), Loud()), (np.ones(3, "f4"), Other())]
    assert [compiled(*args)[0] for args in given * 2] == [2] * 4
    report = graphlift.explain(compiled)
    references = [weakref.ref(one) for one in (*given[0], *given[1], Other)]
    del given, Other
    gc.collect()
    assert [reference() for reference in references] == [None] * 5
    assert "changed from Loud to Other" in str(report)


# ---- Fallbacks ---------------------------------------------------------------------------------


def test_a_handover_is_counted_and_the_lines_after_it_are_plain():
    def program(x, rare):
        y = x + 1
        if rare:
            y = y + 2
        z = eval("y")
        return z * 2

    report = report_after(program, (X, False))
    (fallback,) = report.fallbacks
    assert (fallback.code, fallback.count, report.stats.fallbacks) == ("FRAME_ACCESS", 2, 2)
    assert (report.breaks[0].plain, report.segments[0].ending) == ("call", "plain")
    assert marks_of(report, program) == {
        "def program(x, rare):": "captured",
        "y = x + 1": "captured",
        "if rare:": "captured",
        "y = y + 2": None,
        'z = eval("y")': "broken",
        "return z * 2": "plain",
    }


def test_a_loop_that_is_left_to_python_is_plain_and_its_caller_goes_on():
    def count(total):
        for at in range(10_000):
            total += at
        return total

    def program(x):
        total = count(0)
        return x + total

    report = report_after(program, (X,))
    assert [stop.plain for stop in report.breaks] == ["function"]
    assert list(marks_of(report, count).values()) == ["captured", "broken", "plain", "plain"]
    assert set(marks_of(report, program).values()) == {"captured"}


def test_each_other_fallback_has_its_reason_and_count(
    lenient,
):
    def reasons(compiled):
        return [(one.code, one.count) for one in graphlift.explain(compiled).fallbacks]

    @graphlift.compile
    def generator():
        yield 1

    assert [*generator(), *generator()] == [1, 1]
    assert reasons(generator) == [("RESUMABLE", 2)]
    assert graphlift.explain(generator).fallbacks[0].place.source == "def generator():"

    failing = graphlift.compile(lambda x: x + np.ones(2))
    for _ in range(2):
        with pytest.raises(ValueError):
            failing(X)
    assert reasons(failing) == [("OPERATION_RAISED", 2)]
    assert "No earlier capture" in str(graphlift.explain(failing))

    restless = graphlift.compile(lambda n: X * n, dynamic=False)
    assert [restless(n)[1] for n in range(70)] == list(range(70))
    assert reasons(restless) == [("TOO_MANY_CAPTURES", graphlift.stats(restless).fallbacks)]

    refused = graphlift.compile(lambda x: x + 1, backend=lambda graph, specs: 1 / 0)
    with pytest.warns(RuntimeWarning, match="back end failed") as caught:
        refused(X)
    assert reasons(refused) == [("BACK_END", 1)] and caught[0].filename == __file__
    assert "ZeroDivisionError" in graphlift.explain(refused).fallbacks[0].reason


# ---- Segments, time and forms ------------------------------------------------------------------


def branching(x, rate):
    y = np.tanh(x) * rate
    return y if y.sum() > 0 else -y


def test_segments_give_their_graphs_guards_and_links():
    first, up, down = report_after(branching, (X, 2.0), (-X, 2.0)).segments
    assert (first.first, first.ending, first.next) == (True, "break", [up.number, down.number])
    assert (up.graph, down.ending, down.next) == (None, "return", [])
    scope = {"numpy": np}
    exec(first.graph, scope)
    assert any(np.array_equal(out, np.tanh(X) * 2) for out in scope["graph"](X))
    telling = {guard.source: guard.text for guard in first.guards if not guard.routine}
    assert telling.keys() == {"x", "rate"} and telling["rate"] == "rate == 2.0"
    assert [(node.name, node.inputs) for node in first.nodes[1:3]] == [
        ("tanh", ["x"]),
        ("mul", ["tanh"]),
    ]


def test_time_goes_to_the_phase_that_spent_it(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("graphlift.diagnostics.accounting.perf_counter", lambda: clock[0])

    def backend(graph, specs):
        clock[0] += 5
        return graph.to_callable()

    report = report_after(branching, (-X, 2.0), backend=backend)
    assert dataclasses.astuple(report.seconds) == (0, 10, 0) and report.backend == "backend"
    assert [segment.seconds.total for segment in report.segments] == [5, 5]
    assert "back end 10.00 s" in str(report)


def test_text_is_short_unless_all_is_asked_for():
    def program(x):
        for at in range(100):
            x = x + at
        return x

    report = report_after(program, (X,))
    details = report.to_text(details=True)
    assert "add_1 " not in str(report) and "to_text(details=True)" in str(report)
    assert "add_1 " in details and "add_99" not in details and "more lines" in details
    assert "add_99" in report.to_text(full=True) and repr(report) == str(report)


def test_a_long_chain_of_objects_is_not_spelled_out_for_each_link():
    def last(link):
        while link[1] is not None:
            link = link[1]
        return link[0] + 1

    chain = None
    for _ in range(1000):
        chain = [X, chain]
    (segment,) = report_after(last, (chain,)).segments
    assert max(len(guard.text) for guard in segment.guards) < 500
    assert segment.nodes[0].text == "<a path of 1000 steps>"


def test_json_has_a_format_and_these_keys():
    report = report_after(branching, (X, 2.0), (X, 3.0))
    stored = json.loads(report.to_json())
    (function,) = stored["functions"]
    assert function == json.loads(json.dumps(dataclasses.asdict(report)))
    assert pickle.loads(pickle.dumps(report)) == report
    segment, recapture = function["segments"][0], function["recaptures"][0]
    parts = [function, function["breaks"][0], function["breaks"][0]["place"], recapture]
    parts += [recapture["changes"][0], segment, segment["nodes"][0], segment["guards"][0]]
    assert stored["format"] == 1 and [" ".join(part) for part in parts] == [
        "name backend stats seconds breaks recaptures recaptures_left_out fallbacks segments "
        "listings questions uncompiled loops",
        "place code reason remedy own plain count",
        "file line function source columns inside",
        "segment start first call changes cause",
        "place code reason remedy own name old new guard",
        "number start first graph nodes guards runner ending stop next seconds code_from runs",
        "name op text inputs spec module place",
        "source text place routine",
    ]


def test_a_function_without_a_file_or_a_call_is_explained_too():
    compiled = graphlift.compile(eval("lambda x: 1 if x.any() else 2"))
    assert "Nothing was captured" in str(graphlift.explain(compiled))
    assert compiled(X) == 1
    report = graphlift.explain(compiled)
    assert report.listings == [] and report.breaks[0].place.source == ""


def test_a_file_that_was_edited_and_run_again_shows_its_new_lines(tmp_path):
    for line in ("program = lambda x: int(x.sum())", "program = lambda x: 2 * int(x.max())"):
        (file := tmp_path / "edited.py").write_text(line + "\n")
        report = report_after(runpy.run_path(str(file))["program"], (X,))
        assert report.listings[0].lines == [line]


def test_a_function_may_be_freed_while_the_sources_are_checked(monkeypatch, tmp_path):
    (file := tmp_path / "first.py").write_text("\n")
    kept = graphlift.compile(lambda x: x + 1)
    kept(X), kept(X)
    monkeypatch.setattr(linecache, "cache", {})
    linecache.getlines(str(file))
    doomed = [graphlift.compile(lambda x: x - 1)]
    doomed[0](X)
    stat = os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda *a, **k: (doomed.clear(), gc.collect(), stat(*a, **k))[2])
        report = graphlift.explain(kept)
    assert not doomed and report.stats.hits == 1


def test_without_the_extra_the_page_names_it_and_jupyter_gets_text(monkeypatch):
    monkeypatch.setattr("graphlift.report.whole._PAGE_NEEDS", {"not_there": "not-there"})
    report = report_after(branching, (X, 2.0))
    assert report._repr_html_() is None
    with pytest.raises(ModuleNotFoundError, match="extra `report`: pip install not-there"):
        report.to_html()


def test_a_compiled_function_keeps_its_name_docstring_and_signature():
    def scale(x: np.ndarray, /, by: float = 2.0, *, clip: bool = False) -> np.ndarray:
        """Multiply."""
        return x * by

    compiled = graphlift.compile(scale)
    for name in ("__name__", "__qualname__", "__doc__", "__module__"):
        assert getattr(compiled, name) == getattr(scale, name)
    assert inspect.signature(compiled) == inspect.signature(scale)


def test_only_the_sources_in_a_guard_are_renamed():
    class Cached:
        def __init__(self):
            self._table = {"k": 2}

        def __call__(self, text):
            return X * self._table["k"] * (text == "args[0]")

    (segment,) = report_after(Cached(), ("args[0]",)).segments
    assert {"text == 'args[0]'", "self._table['k'] == 2"} <= {one.text for one in segment.guards}
