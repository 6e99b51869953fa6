"""The HTML report, in a real browser. With GRAPHLIFT_BROWSER set, a missing one is a failure."""

import dataclasses
import itertools
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphlift
from graphlift import limits
from graphlift.report.whole import html_of

for module in ("pygments", "fast_sugiyama"):
    pytest.importorskip(module, reason="the page needs the extra `report`")
playwright = pytest.importorskip("playwright.sync_api", reason="pip install playwright")

EXAMPLE = Path(__file__).parent.parent / "examples" / "diagnose.py"
NAMES = os.environ.get("GRAPHLIFT_BROWSER", "chromium chromium-browser google-chrome").split()
X = np.ones(3)


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, NAMES)), None)
    if found is None:
        give_up = pytest.fail if "GRAPHLIFT_BROWSER" in os.environ else pytest.skip
        give_up(f"no browser is on the PATH: install one of {NAMES}")
    is_root = hasattr(os, "getuid") and os.getuid() == 0  # Chromium has no sandbox for root.
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found, chromium_sandbox=not is_root)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. It must ask for nothing else, and raise and log nothing."""
    page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []
    file = tmp_path / "report.html"
    page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)

    def open_page(html):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_page
    page.close()
    assert problems == []


def example_report():
    return graphlift.explain(runpy.run_path(str(EXAMPLE))["model"])


def rectangles(scope, selector):
    script = "found => found.map(one => one.getBoundingClientRect().toJSON())"
    return scope.locator(selector).evaluate_all(script)


def overlap(a, b):
    across = a["left"] < b["right"] and b["left"] < a["right"]
    return across and a["top"] < b["bottom"] and b["top"] < a["bottom"]


def test_findings_lead_to_marked_lines_and_the_flow_to_segments(show):
    page = show(example_report().to_html())
    assert page.locator(".note mark").all_inner_texts() == [
        "max(scale, 1e-6)",
        "np.tanh(x @ self.weight) * gain",
    ]
    page.click(".note.break a")
    assert page.inner_text(".line.target.broken code") == "    return x / max(scale, 1e-6)"
    assert "* gain" in page.inner_text(".line.captured:has(em.recapture)")
    colour = "(one, name) => getComputedStyle(one)[name]"
    edges = {
        page.eval_on_selector(f".line.{m}", colour, "borderLeftColor")
        for m in ("captured", "broken")
    }
    assert len(edges) == 2
    assert page.eval_on_selector("code .k", colour, "color") != page.eval_on_selector(
        "code", colour, "color"
    )

    assert page.locator(".flow .arrow").count() == 6
    page.click(".flow .box:has-text('segment 3')")
    segment = page.locator("details.target")
    assert "Segment 3" in segment.locator("summary").first.inner_text()
    for tab, text in [("Python", "* gain"), ("Guards", "self.weight is"), ("Runner", "def run(")]:
        assert text not in segment.inner_text()
        segment.get_by_role("button", name=tab).click()
        assert text in segment.inner_text()


def test_a_loop_a_handover_and_separate_chains_are_drawn_apart(show):
    def program(x, y):
        for _ in range(3):
            y, x = y * 2, x + 1
            x = x if x.sum() > 0 else -x
        z = eval("x + y")
        return z

    compiled = graphlift.compile(program)
    compiled(X, X), compiled(-9 * X, X)
    page = show(graphlift.explain(compiled).to_html())
    assert page.inner_text(".line.plain code").strip() == "return z"
    assert page.locator(".flow .box.plain").count() == 1
    ends = page.locator(".flow .arrow").evaluate_all("all => all.map(one => one.dataset.ends)")
    assert any(start > end for start, end in (map(int, pair.split()) for pair in ends))
    for drawing in page.locator("svg:visible").all():
        boxes = rectangles(drawing, "rect")
        assert boxes and not any(overlap(*pair) for pair in itertools.combinations(boxes, 2))


def test_a_graph_of_a_thousand_nodes_is_readable_and_searchable(show):
    def model(x, weights):
        for weight in weights:
            x = x + np.tanh(x @ weight) * 0.5
        return x

    compiled = graphlift.compile(model)
    compiled(X, [np.eye(3) for _ in range(260)])
    page = show(graphlift.explain(compiled).to_html())
    boxes, (pane,) = rectangles(page, ".canvas .operation rect"), rectangles(page, ".canvas")
    assert len(boxes) == 1040 and min(box["width"] for box in boxes) > 150
    assert all(pane["left"] <= box["left"] and box["right"] <= pane["right"] for box in boxes)
    assert not any(overlap(*pair) for pair in itertools.pairwise(boxes))

    def chosen_is_in_view():
        return overlap(*rectangles(page, ".canvas, .box.target rect"))

    page.fill("[type=search]", "tanh_25")
    assert page.inner_text("output").startswith("1 of ") and chosen_is_in_view()
    page.fill("[type=search]", "tanh_250 =")
    assert page.inner_text("output") == "1 of 1" and chosen_is_in_view()
    assert page.inner_text(".chosen").startswith("tanh_250 = numpy.tanh(matmul_250)")
    assert page.locator(".arrow.near").count() == 2
    page.fill("[type=search]", "weights[25")
    page.press("[type=search]", "Enter")
    assert page.inner_text("output") == "2 of 11" and "weights[250]" in page.inner_text(".chosen")

    page.select_option("select", index=3)
    earlier = page.locator(".part").nth(3).locator(".earlier").first
    name = earlier.locator("text").first.text_content().split()[-1]
    earlier.click()
    assert page.inner_text(".chosen").startswith(f"{name} = ") and chosen_is_in_view()
    page.click(".chosen a")
    assert "np.tanh(x @ weight)" in page.inner_text(".line.target")
    page.fill("[type=range]", "50")
    assert rectangles(page, ".canvas .operation rect")[0]["width"] < 0.6 * boxes[0]["width"]


def test_a_page_that_is_cut_short_keeps_what_ran_most_and_its_links_work(show, monkeypatch):
    def model(x, weights):
        for weight in weights:
            x = x + np.tanh(x @ weight) * 0.5
        return x if x.sum() > 0 else -x

    compiled = graphlift.compile(model)
    for layers, calls in [(150, 1), (160, 5), (170, 1)]:
        for _ in range(calls):
            compiled(X, [np.eye(3) for _ in range(layers)])
    report = graphlift.explain(compiled)
    monkeypatch.setattr(limits, "PAGE_BYTES", 400_000)
    html = report.to_html()
    assert 200_000 < len(html.encode()) <= 400_000
    page = show(html)
    assert page.locator(".note h3").first.inner_text() == "Break, 7 times"
    hottest = page.locator("details.segment:has(.drawing)").first
    assert "5 runs; 642 operations" in hottest.locator("summary").first.inner_text()
    drawn = hottest.locator(".box.operation").count()
    assert drawn and f"to draw {drawn} of its 642" in hottest.inner_text()
    lost = "all => all.filter(one => !document.getElementById(one.dataset.goto)).length"
    assert page.locator("[data-goto]:not([data-goto=''])").evaluate_all(lost) == 0


@pytest.mark.parametrize("functions, repeats", [(1, 3000), (400, 1)])
def test_the_page_is_bounded_however_much_there_is(monkeypatch, functions, repeats):
    def varied(stop, at):
        return dataclasses.replace(stop, place=dataclasses.replace(stop.place, line=at))

    one = example_report()
    first = one.segments[0]
    big = dataclasses.replace(first, guards=first.guards * repeats, runner=first.runner * repeats)
    many = dataclasses.replace(
        one,
        breaks=[varied(one.breaks[0], at) for at in range(repeats)],
        listings=one.listings * min(repeats, 100),
        segments=[dataclasses.replace(big, number=at) for at in range(min(repeats, 100))],
    )
    monkeypatch.setattr(limits, "PAGE_BYTES", 300_000)
    html = html_of([many] * functions, "many")
    assert 150_000 < len(html.encode()) <= 300_000 and "The page has no room for" in html


MARKUP = "</script></style></title></svg><b id=\"made\" onclick='x'>&amp;<!--"


@pytest.mark.parametrize("in_notebook", [False, True])
def test_the_users_text_stays_text(show, tmp_path, in_notebook):
    file = tmp_path / "<i id=made>&.py"
    line = f"    return 1 if (table[KEY] * len(mode)).any() else 2  # {MARKUP}"
    file.write_text(f"KEY = {MARKUP!r}\ndef program(table, mode):\n{line}\n")
    program = runpy.run_path(str(file))["program"]
    program.__code__ = program.__code__.replace(co_qualname=MARKUP)
    program.__qualname__ = MARKUP + "\ud800"
    compiled = graphlift.compile(program)
    compiled({MARKUP: X}, "a"), compiled({MARKUP: X}, MARKUP)
    report = graphlift.explain(compiled)
    page = show(report._repr_html_() if in_notebook else report.to_html())
    frame = page.frames[-1]
    assert len(page.frames) == 1 + in_notebook
    assert frame.inner_text("h1").startswith(MARKUP + "\\ud800")
    assert frame.inner_text(".line.broken code") == line
    assert "</script>" in frame.inner_text(".fact") and file.name in frame.inner_text("h4")
    assert (frame.locator("#made, [onclick]").count(), frame.locator("script").count()) == (0, 1)
    frame.click(".note.break a")
    assert frame.locator(".line.target").count() == 1


def test_the_command_writes_one_page_for_all_that_was_compiled(show, tmp_path):
    script = tmp_path / "two.py"
    script.write_text(EXAMPLE.read_text() + "graphlift.compile(normalise)(np.ones(2))\n")
    command = [sys.executable, "-m", "graphlift", "explain", "--html", "out.html", script]
    subprocess.run(command, cwd=tmp_path, check=True)
    page = show((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert page.locator("nav a").all_inner_texts() == ["Layer", "normalise"]
    ids = page.locator("[id]").evaluate_all("all => all.map(one => one.id)")
    assert len(ids) == len(set(ids))
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
