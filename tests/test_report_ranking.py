"""The text leads with what ran most, fits a screen, and asks for no edit to a package."""

import gc
import json
import math
import re
import runpy

import numpy as np
import pytest

import graphlift
from graphlift import limits
from graphlift.reasons import Cause, Fallback, Reason

X = np.arange(1.0, 4.0)
PACKAGE = """\
import graphlift

def clip(x):
    if x.max() > 100:
        x = x / 100
    if x.min() < 0:
        x = -x
    return x

def scale(x, options):
    return x * sum(options)

def drive(step, x):
    return [step(x, options) for options in ([1], [1, 2])]

def peek(x):
    return eval("x + 1")
"""


@pytest.fixture
def shelf(tmp_path):
    """The functions of an installed package."""
    (folder := tmp_path / "site-packages" / "shelf").mkdir(parents=True)
    (folder / "core.py").write_text(PACKAGE)
    return runpy.run_path(str(folder / "core.py"))


def called(program, *calls, **options):
    compiled = graphlift.compile(program, **options)
    for args in calls:
        np.testing.assert_equal(compiled(*args), program(*args))
    assert graphlift.stats(compiled).hits
    return compiled


def titles(text):
    return re.findall(r"^(?:Break|Recapture|Fallback), [\d,]+ times?", text, re.MULTILINE)


# ---- Counts and order --------------------------------------------------------------------------


def test_findings_come_after_the_summary_in_the_order_of_their_real_counts():
    ran = {"rare": 0, "once": 0, "loop": 0}

    def program(x, rare):
        if rare:
            ran["rare"] += bool(x.any())
        ran["once"] += bool(x.all())
        for _ in range(3):
            ran["loop"] += bool(x.max())
        return x

    compiled = graphlift.compile(program)
    for call in range(10):
        compiled(X, call < 2)
    report = graphlift.explain(compiled)
    assert ran == {"rare": 2, "once": 10, "loop": 30}
    assert {stop.place.source[5:9]: stop.count for stop in report.breaks} == ran
    assert sum(one.runs for one in report.segments) == report.stats.hits + report.stats.captures
    text = str(report)
    assert "3 breaks" in text.split("\n")[0] and "def graph" not in text
    assert titles(text)[:2] == ["Break, 30 times", "Break, 10 times"]


@pytest.mark.parametrize("end", ["evicted", "replaced"])
def test_a_count_outlives_the_segments_that_made_it(end):
    compiled = graphlift.compile(lambda options: bool((X * options.gain).any()))
    options = type("Options", (), {"gain": 2})()
    assert all(compiled(options) for _ in range(5))
    if end == "evicted":
        del options
        gc.collect()
    else:
        graphlift.unsafe_skip_shared_guards(compiled)
    report = graphlift.explain(compiled)
    assert report.breaks[0].count == 5
    assert [one.runs for one in report.segments if one.first] == [5] * (end == "replaced")


def test_equal_findings_on_one_line_are_one():
    report = graphlift.explain(called(lambda x: x.any() and x.all() and 1, (X,), (X,)))
    assert len(report.breaks) == 2 and titles(str(report)) == ["Break, 4 times"]


@pytest.mark.parametrize("padding", [0, 2000], ids=["short lines", "long lines"])
def test_any_number_of_findings_fits_a_screen(tmp_path, padding):
    name = "program" + "_" * padding
    line = f"    x = [{'0, ' * padding}x if x.any() else -x][-1]\n"
    (file := tmp_path / "many.py").write_text(f"def {name}(x):\n{line * 30}    return x\n")
    program = runpy.run_path(str(file))[name]
    report = graphlift.explain(called(program, (X,), (X,)))
    text = str(report)
    assert sum(math.ceil(len(one) / 100) or 1 for one in text.split("\n")) <= limits.SCREEN_LINES
    assert titles(text) and f"{30 - len(titles(text))} more findings" in text
    source, carets = re.search(r"^(.*)\n( +\^+)$", text, re.MULTILINE).groups()
    assert "x.any()" in source[carets.index("^") : len(carets)]
    assert len(titles(report.to_text(details=True))) == 30


# ---- Installed packages ------------------------------------------------------------------------


def test_breaks_in_a_package_are_one_finding_at_the_users_call(shelf):
    clip = shelf["clip"]

    def program(x):
        return clip(x) + 1

    report = graphlift.explain(called(program, (X,), (X,)))
    line = program.__code__.co_firstlineno + 1
    assert [(stop.own.line, stop.place.inside.line) for stop in report.breaks] == [
        (line, 4),
        (line, 6),
    ]
    for stop in report.breaks:
        assert stop.remedy.startswith("Nothing needs doing, as this is inside shelf.")
        assert stop.remedy.endswith(f"ranking.py:{line} out of the compiled function.")
    assert titles(str(report)) == ["Break, 4 times"] and "and 1 more place" in str(report)
    with pytest.raises(graphlift.GraphCaptureError, match="inside shelf, so allow breaks or move"):
        graphlift.compile(program, fullgraph=True)(X)


@pytest.mark.parametrize("name", ["clip", "peek"])
def test_a_package_that_is_compiled_itself_leads_to_the_line_that_called_it(shelf, name):
    report = graphlift.explain(called(shelf[name], (X,), (X,)))
    assert report.breaks and bool(report.fallbacks) == (name == "peek")
    for one in [*report.breaks, *report.fallbacks]:
        assert one.place.file.endswith("core.py") and "compiled(*args)" in one.own.source
        assert one.remedy.endswith(f"ranking.py:{one.own.line}.")
    assert json.loads(report.to_json())["functions"][0]["breaks"][0]["own"]["file"] == __file__


def test_a_change_gets_a_remedy_only_if_the_user_provides_the_value(shelf):
    direct = called(shelf["scale"], (X, [1]), (X, [1]), (X, [1, 2]))
    (change,) = graphlift.explain(direct).recaptures[0].changes
    assert change.remedy == "Give options its final form before the first call."

    driven = graphlift.compile(shelf["scale"])
    shelf["drive"](driven, X)
    (change,) = graphlift.explain(driven).recaptures[0].changes
    assert change.code == "STRUCTURE" and change.remedy.startswith("Nothing needs doing")
    assert change.own.source == 'shelf["drive"](driven, X)'


def test_an_option_of_compile_is_a_remedy_in_a_package_too(shelf):
    calls = (X, [1]), (X, [1]), (X[:2], [1])
    (change,) = graphlift.explain(called(shelf["scale"], *calls)).recaptures[0].changes
    assert change.remedy.endswith('dynamic=["x"].')
    assert graphlift.explain(called(shelf["scale"], *calls, dynamic=["x"])).recaptures == []


@pytest.mark.needs_no_capture("it reads the table of reasons")
def test_no_remedy_for_a_package_speaks_of_rewriting_its_code():
    edits = r"\b(remov\w+|avoid|use (it|operations)|test for|move|vectorise|keep the decision)\b"
    for reason in [*Reason, *Cause, *Fallback]:
        assert not re.search(edits, (reason.from_outside or "").lower()), reason
