"""Reports as one HTML page, which loads nothing and runs only its own script."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from pygments.formatters.html import HtmlFormatter

from graphlift import limits
from graphlift.diagnostics.blame import short_path
from graphlift.report import diagrams, parts, wording
from graphlift.report.markup import Child, highlighted, tag
from graphlift.report.wording import counted, duration

_MARKS = {
    "captured": "recorded into a segment",
    "broken": "a graph ends here",
    "plain": "left to Python",
}
_OPEN_SEGMENTS = 3


def page_of(reports: Sequence[parts.Findings], title: str) -> str:
    files = resources.files(__package__)
    script = files.joinpath("page.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        "",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "", f"graphlift: {title}"),
        tag("style", "", files.joinpath("page.css").read_text(encoding="utf-8"), *_colours()),
    )
    links = [
        tag("a", "", one.name, href=f"#f{at}", data_goto=f"f{at}") for at, one in enumerate(reports)
    ]
    body = tag(
        "body",
        "",
        tag("nav", "", tag("b", "", title), *links) if len(reports) > 1 else None,
        *[_Function(report, f"f{at}").element() for at, report in enumerate(reports)],
        None if reports else tag("p", "", f"{title} compiled nothing."),
        tag("script", "", script),
    )
    text = tostring(tag("html", "", head, body, lang="en"), encoding="unicode", method="html")
    return "<!doctype html>\n" + text.encode(errors="backslashreplace").decode()


def framed(page: str) -> str:
    """The page as a part of another, with which it shares no style and no script."""
    style = "width: 100%; height: 44rem; border: 0; resize: vertical"
    frame = tag(
        "iframe", srcdoc=page, sandbox="allow-scripts", style=style, title="graphlift report"
    )
    return tostring(frame, encoding="unicode", method="html")


def _colours() -> Iterator[str]:
    for query, style in (("not ", "default"), ("", "github-dark")):
        rules = "\n".join(HtmlFormatter(style=style).get_token_style_defs("code"))
        yield f"@media {query}(prefers-color-scheme: dark) {{\n{rules}\n}}\n"


class _Function:
    """One report's part of the page. Ids are made of numbers, never of the user's names."""

    def __init__(self, report: parts.Findings, prefix: str) -> None:
        self.report, self.prefix = report, prefix
        self._anchors = {
            (listing.file, listing.first_line + at): f"{prefix}-l{number}-{at}"
            for number, listing in enumerate(report.listings)
            for at in range(len(listing.lines))
        }

    def anchor(self, place: parts.Place | None) -> str | None:
        return None if place is None else self._anchors.get((place.file, place.line))

    def element(self) -> Element:
        report = self.report
        summary = wording.summary(report)
        notes = [self._note(note) for note in wording.notes(report)]
        findings = tag("div", "pane", *notes, tag("p", "quiet", summary) if summary else None)
        for title, places, advice in wording.questions(report):
            rows = [*map(self._place, places), tag("p", "", advice) if advice else None]
            findings.append(tag("div", "note question", tag("h3", "", title), *rows))
        for share in filter(None, [wording.compiled_share(report), wording.loops(report)]):
            rows = [tag("p", "", line) for line in share[1:]]
            findings.append(tag("div", "note question", tag("h3", "", share[0]), *rows))
        legend = [tag("span", f"key {mark}", mark, title=text) for mark, text in _MARKS.items()]
        sections = _section(["Findings"], findings), _section(["Source", *legend], self._source())
        columns = tag("div", "columns", *sections)
        return tag("article", "", *self._header(), columns, self._segments(), id=self.prefix)

    def _header(self) -> Iterator[Element]:
        report, seconds = self.report, self.report.seconds
        yield tag("h1", "", report.name, tag("small", "", f"back end {report.backend}"))
        tiles = []
        for count, noun in wording.counts(report):
            number = tag("b", "", f"{count:,}")
            tiles.append(tag("li", noun if count else "", number, wording.plural(count, noun)))
        spent = [(key, name, getattr(seconds, key)) for key, name in wording.PHASES.items()]
        bar = [tag("i", key, style=f"flex-grow: {time * 1e6:.0f}") for key, _, time in spent]
        keys = [tag("span", f"key {key}", f"{name} {duration(time)}") for key, name, time in spent]
        total = tag("b", "", f"Capture took {duration(seconds.total)}")
        time = tag("li", "time", total, tag("div", "bar", *bar), tag("div", "", *keys))
        yield tag("ul", "tiles", *tiles, time)

    # ---- Findings and source -------------------------------------------------------------------

    def _note(self, note: wording.Note) -> Element:
        rows: list[Child] = [tag("h3", "", note.title)]
        for place, fact, reason, remedy in note.points:
            rows.append(tag("p", "fact", fact) if fact else None)
            if place is not None:
                rows.append(self._place(place))
                rows.append(_excerpt(place) if place.source else None)
            rows += [tag("p", "", reason), tag("p", "", tag("b", "", "Fix: "), remedy)]
        return tag("div", f"note {note.kind}", *rows)

    def _place(self, place: parts.Place) -> Element:
        inside = tag("span", "quiet", f" inside {place.inside}") if place.inside else None
        return tag("p", "", self._link(place), inside)

    def _link(self, place: parts.Place | None) -> Child:
        if (anchor := self.anchor(place)) is None:
            return None if place is None else str(place)
        return tag("a", "", str(place), href=f"#{anchor}", data_goto=anchor)

    def _source(self) -> Element:
        changes = [change for one in self.report.recaptures for change in one.changes]
        recaptured = {self.anchor(change.place) for change in changes}
        blocks: list[Child] = []
        for listing in self.report.listings:
            rows = []
            coloured = zip(highlighted(listing.lines), listing.marks, strict=True)
            for number, (spans, mark) in enumerate(coloured, start=listing.first_line):
                id = self._anchors[listing.file, number]
                flags = [tag("em", "broken", "break")] if mark == "broken" else []
                flags += [tag("em", "plain", "plain")] if mark == "plain" else []
                flags += [tag("em", "recapture", "recapture")] if id in recaptured else []
                cells = tag("span", "number", str(number)), tag("code", "", *spans), *flags
                rows.append(tag("div", f"line {mark or ''}", *cells, id=id))
            path = tag("span", "quiet", f" {short_path(listing.file)}")
            blocks += [tag("h4", "", listing.function, path), tag("div", "listing", *rows)]
        return tag("div", "pane source", *blocks or [tag("p", "quiet", "No source was found.")])

    # ---- Segments ------------------------------------------------------------------------------

    def _segments(self) -> Element | None:
        segments = self.report.segments
        if not segments:
            return None
        flow = tag("div", "pane flow", diagrams.flow(segments, self.prefix, self.anchor))
        largest = sorted(segments, key=lambda segment: -segment.operations)[:_OPEN_SEGMENTS]
        shown = {segment.number for segment in largest}
        details = [self._segment(segment, segment.number in shown) for segment in segments]
        sections = _section(["How the segments link"], flow), _section(["Segments"], *details)
        return tag("div", "columns", *sections)

    def _segment(self, segment: parts.Segment, is_open: bool) -> Element:
        id = f"{self.prefix}-s{segment.number}"
        views = {
            "Guards": self._guards(segment.guards),
            "Runner": _code(segment.runner.split("\n")),
        }
        if segment.graph is not None:
            drawing = self._drawing(segment, id)
            views = {"Drawing": drawing, "Python": _code(segment.graph.split("\n")), **views}
        tabs, panels = [], []
        for at, (name, view) in enumerate(views.items()):
            tabs.append(tag("button", "", name, aria_pressed=str(not at).lower()))
            panels.append(tag("div", "view", view, hidden="" if at else None))
        facts = (
            f" from {wording.start_of(segment, wording.brief)}; "
            f"{wording.end_of(segment, wording.brief)}; "
            f"{counted(segment.operations, 'operation')}; {duration(segment.seconds.total)}"
        )
        summary = tag("summary", "", tag("b", "", f"Segment {segment.number}"), facts)
        tab_row = tag("div", "tabs", *tabs)
        return tag(
            "details", "segment", summary, tab_row, *panels, id=id, open="" if is_open else None
        )

    def _drawing(self, segment: parts.Segment, id: str) -> Element:
        pieces = list(diagrams.graph_parts(segment.nodes, id, self.anchor))
        options = [tag("option", "", piece.get("data-title")) for piece in pieces]
        tools = tag(
            "div",
            "tools",
            tag(
                "input", type="search", placeholder="Find a node, module or line", aria_label="Find"
            ),
            tag("output"),
            tag("select", "", *options, aria_label="Part") if len(pieces) > 1 else None,
            tag("input", type="range", min=25, max=150, value=100, aria_label="Zoom", title="Zoom"),
        )
        rest = f"Only the first {limits.DRAWN_NODES:,} nodes are drawn. The Python view has all."
        more = tag("p", "quiet", rest) if segment.operations >= limits.DRAWN_NODES else None
        canvas = tag("div", "canvas", *pieces, more)
        return tag("div", "drawing", tools, canvas, tag("pre", "chosen", hidden=""))

    def _guards(self, guards: Sequence[parts.Guard]) -> Element:
        telling = [guard for guard in guards if not guard.routine]
        cells = [(tag("code", "", one.text), self._link(one.place)) for one in telling]
        rows = [tag("tr", "", *[tag("td", "", cell) for cell in row]) for row in cells]
        routine = [guard.text for guard in guards if guard.routine]
        label = f"{counted(len(routine), 'guard')} on types, code and the libraries' insides"
        rest = tag("details", "", tag("summary", "", label), tag("pre", "", "\n".join(routine)))
        return tag("div", "scroll", tag("table", "", *rows), rest if routine else None)


def _section(heading: Sequence[Child], *body: Child) -> Element:
    return tag("section", "", tag("h2", "", *heading), *body)


def _excerpt(place: parts.Place) -> Element:
    start, end = place.columns or (0, 0)
    marked = tag("mark", "", place.source[start:end]) if end else None
    return tag("pre", "", place.source[:start], marked, place.source[end:])


def _code(lines: Sequence[str]) -> Element:
    rows = highlighted(lines) if len(lines) < 2 * limits.DRAWN_NODES else [["\n".join(lines)]]
    return tag("pre", "scroll", tag("code", "", *[part for row in rows for part in (*row, "\n")]))
