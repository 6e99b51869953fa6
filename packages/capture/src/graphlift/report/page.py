"""Reports as one HTML page, which loads nothing and runs only its own script.

The page has a budget of bytes. Its parts are made in the order in which they matter, and each may
take a share of what the earlier ones have left.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib import resources
from xml.etree.ElementTree import Element

from pygments.formatters.html import HtmlFormatter

from graphlift import limits
from graphlift.diagnostics.blame import short_path
from graphlift.diagnostics.names import shortened
from graphlift.report import diagrams, parts, wording
from graphlift.report.budget import Budget
from graphlift.report.markup import Child, encoded, highlighted, tag
from graphlift.report.notes import Note, notes_of
from graphlift.report.wording import counted, duration

_MARKS = {
    "captured": "recorded into a segment",
    "broken": "a graph ends here",
    "plain": "left to Python",
}
_SEGMENTS = 60  # of one function
_LISTED_SEGMENTS = 6  # The rest are folded away.
_OPEN_SEGMENTS = 3
_PLACES = 20  # of one finding
_LONGEST_TEXT = 400  # a name, or a finding's line of source
_COLOURED_LINES = 200  # Colours make code three times as large.
# What a part needs for its headings, controls and notices, which aren't measured one by one.
_PAGE_FRAME, _FUNCTION_FRAME, _SEGMENT_FRAME = 20_000, 4000, 2000
_LEAST_FOR_FUNCTION = 40_000


def page_of(reports: Sequence[parts.Findings], title: str) -> str:
    title, files = shortened(title, _LONGEST_TEXT), resources.files(__package__)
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
    budget = Budget(limits.PAGE_BYTES - len(encoded(head)) - _PAGE_FRAME)
    links, articles = [], []
    for at, report in enumerate(wording.busiest_first(reports)):
        share = budget.share(1 if at == len(reports) - 1 else 1 / 2)
        name = shortened(report.name, _LONGEST_TEXT)
        link = tag("a", "", name, href=f"#f{at}", data_goto=f"f{at}")
        if share.left < _LEAST_FOR_FUNCTION or not share.admits(link):
            break
        links.append(link)
        articles.append(_Function(report, f"f{at}", share).element())
    body = tag(
        "body",
        "",
        tag("nav", "", tag("b", "", title), *links) if len(reports) > 1 else None,
        *articles,
        _left_out(len(reports) - len(articles), "function"),
        None if reports else tag("p", "", f"{title} compiled nothing."),
        tag("script", "", script),
    )
    return "<!doctype html>\n" + encoded(tag("html", "", head, body, lang="en")).decode()


def framed(page: str) -> str:
    """The page as a part of another, with which it shares no style and no script."""
    style = "width: 100%; height: 44rem; border: 0; resize: vertical"
    frame = tag(
        "iframe", srcdoc=page, sandbox="allow-scripts", style=style, title="graphlift report"
    )
    return encoded(frame).decode()


def _colours() -> Iterator[str]:
    for query, style in (("not ", "default"), ("", "github-dark")):
        rules = "\n".join(HtmlFormatter(style=style).get_token_style_defs("code"))
        yield f"@media {query}(prefers-color-scheme: dark) {{\n{rules}\n}}\n"


def _left_out(count: int, noun: str) -> Element | None:
    text = f"The page has no room for {counted(count, 'more ' + noun)}. The JSON has all."
    return tag("p", "quiet rest", text) if count else None


class _Function:
    """One report's part of the page. Ids are made of numbers, never of the user's names."""

    def __init__(self, report: parts.Findings, prefix: str, budget: Budget) -> None:
        self.report, self.prefix, self.budget = report, prefix, budget
        self._anchors: dict[tuple[str, int], str] = {}  # of the lines that are on the page

    def anchor(self, place: parts.Place | None) -> str | None:
        return None if place is None else self._anchors.get((place.file, place.line))

    def element(self) -> Element:
        self.budget.spend(_FUNCTION_FRAME)
        header, notes = self.budget.leading(self._header()), notes_of(self.report)
        source = self._source(notes, self.budget.share(1 / 5))
        findings = self._findings(notes, self.budget.share(1 / 3))
        legend = [tag("span", f"key {mark}", mark, title=text) for mark, text in _MARKS.items()]
        hint = f"{len(notes):,} in all, the most frequent first"
        order = tag("span", "hint", hint) if len(notes) > 1 else None
        sections = _section(["Findings", order], findings), _section(["Source", *legend], source)
        columns = tag("div", "columns", *sections)
        return tag("article", "", *header, columns, self._segments(), id=self.prefix)

    def _header(self) -> Iterator[Element]:
        report, seconds = self.report, self.report.seconds
        name = shortened(report.name, _LONGEST_TEXT)
        yield tag("h1", "", name, tag("small", "", f"back end {report.backend}"))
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
        if remarks := " ".join(wording.remarks(report)):
            yield tag("p", "remarks", remarks)

    # ---- Findings and source -------------------------------------------------------------------

    def _findings(self, notes: Sequence[Note], budget: Budget) -> Element:
        shown = budget.leading(map(self._note, notes))
        rest = _left_out(len(notes) - len(shown), "finding")
        if kernels := wording.kernels(self.report):
            rows = [tag("p", "", line) for line in kernels[1:]]
            shown += budget.leading([tag("div", "note loop", tag("h3", "", kernels[0]), *rows)])
        return tag("div", "findings", *shown or [tag("p", "quiet", "There are none.")], rest)

    def _note(self, note: Note) -> Element:
        rows: list[Child] = [tag("h3", "", note.title)]
        for at, (place, fact, reason, remedy, own) in enumerate(note.points):
            point: list[Child] = [tag("p", "fact", fact) if fact else None]
            if place is not None:
                point += [self._place(place), _excerpt(place) if place.source else None]
            if own is not None:
                point.append(tag("p", "quiet", "from your line ", self._link(own)))
            point.append(tag("p", "", reason) if reason else None)
            point.append(tag("p", "", tag("b", "", "Fix: "), remedy) if remedy else None)
            rows += point if at == 0 else [_folded(f"Also: {fact}", *point[1:])]
        if note.others:
            places = map(self._place, note.others[:_PLACES])
            rest = _left_out(max(len(note.others) - _PLACES, 0), "place")
            rows.append(_folded(counted(len(note.others), "more place"), *places, rest))
        return tag("div", f"note {note.kind}", *rows)

    def _place(self, place: parts.Place) -> Element:
        inside = tag("span", "quiet", f" inside {place.inside}") if place.inside else None
        return tag("p", "", self._link(place), inside)

    def _link(self, place: parts.Place | None) -> Child:
        if (anchor := self.anchor(place)) is None:
            return None if place is None else str(place)
        return tag("a", "", str(place), href=f"#{anchor}", data_goto=anchor)

    def _source(self, notes: Sequence[Note], budget: Budget) -> Element:
        """The functions that have a finding get room first. They keep the report's order."""
        listings = self.report.listings
        places = [point.place for note in notes for point in note.points]
        places += [place for note in notes for place in note.others]
        lines = list(dict.fromkeys([(place.file, place.line) for place in places if place]))
        changes = [change for one in self.report.recaptures for change in one.changes]
        recaptured = {(one.place.file, one.place.line) for one in changes if one.place}
        blocks = {}
        for number in sorted(range(len(listings)), key=lambda at: _rank(listings[at], lines)):
            listing = listings[number]
            if sum(map(len, listing.lines)) > budget.left:
                continue
            ids = [f"{self.prefix}-l{number}-{at}" for at in range(len(listing.lines))]
            if budget.admits(block := _listing(listing, ids, recaptured)):
                blocks[number] = block
                for line, id in enumerate(ids, start=listing.first_line):
                    self._anchors[listing.file, line] = id
        rest = _left_out(len(listings) - len(blocks), "function")
        empty = None if listings else tag("p", "quiet", "No source was found.")
        first = next(filter(None, map(self._anchors.get, lines)), None)
        shown = [blocks[number] for number in sorted(blocks)]
        return tag("div", "pane source", *shown, rest, empty, data_start=first)

    # ---- Segments ------------------------------------------------------------------------------

    def _segments(self) -> Element | None:
        budget, segments = self.budget, wording.most_run_first(self.report.segments)
        room = budget.left // 4 // _SEGMENT_FRAME
        shown = segments[: min(_SEGMENTS, room)]
        if not shown:
            return _left_out(len(segments), "segment")
        budget.spend(_SEGMENT_FRAME * len(shown))
        in_order = sorted(shown, key=lambda segment: segment.number)
        flow = budget.share(1 / 4).leading([diagrams.flow(in_order, self.prefix, self.anchor)])
        graphs = [segment.number for segment in shown if segment.operations]
        opened = graphs[: _OPEN_SEGMENTS if len(shown) <= _LISTED_SEGMENTS else 1]
        details = []
        for segment in shown:
            share = budget.share(1 if segment is shown[-1] else 1 / 2)
            details.append(self._segment(segment, segment.number in opened, share))
        order = tag("span", "hint", "the most run first") if len(shown) > 1 else None
        rest = _left_out(len(segments) - len(shown), "segment")
        if len(later := details[_LISTED_SEGMENTS:]) > 1:
            details[_LISTED_SEGMENTS:] = [_folded(counted(len(later), "more segment"), *later)]
        links = _section(["How the segments link"], tag("div", "pane flow", *flow))
        return tag("div", "columns", links, _section(["Segments", order], *details, rest))

    def _segment(self, segment: parts.Segment, is_open: bool, budget: Budget) -> Element:
        id = f"{self.prefix}-s{segment.number}"
        facts = (
            f" {counted(segment.runs, 'run')}; {counted(segment.operations, 'operation')}; "
            f"from {wording.start_of(segment, wording.brief)}; "
            f"{wording.end_of(segment, wording.brief)}"
        )
        summary = tag("summary", "", tag("b", "", f"Segment {segment.number}"), facts)
        budget.spend(len(encoded(summary)))
        code = None if segment.graph is None else _code(segment.graph, budget.share(1 / 2))
        views = {
            "Guards": self._guards(segment.guards, budget.share(1 / 4)),
            "Runner": _code(segment.runner, budget.share(1 / 8)),
        }
        if code is not None:
            views = {"Drawing": self._drawing(segment, id, budget), "Python": code, **views}
        tabs, panels = [], []
        for at, (name, view) in enumerate(views.items()):
            tabs.append(tag("button", "", name, aria_pressed=str(not at).lower()))
            panels.append(tag("div", "view", view, hidden="" if at else None))
        took = tag("span", "hint", f"captured in {duration(segment.seconds.total)}")
        tab_row = tag("div", "tabs", *tabs, took)
        return tag(
            "details", "segment", summary, tab_row, *panels, id=id, open="" if is_open else None
        )

    def _drawing(self, segment: parts.Segment, id: str, budget: Budget) -> Element:
        pieces, options = [], []
        for piece in diagrams.graph_parts(segment.nodes, id, self.anchor):
            option = tag("option", "", piece.get("data-title"))
            if not budget.admits(tag("i", "", option, piece)):
                break
            pieces.append(piece)
            options.append(option)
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
        drawn = sum(box.get("class") == "box operation" for one in pieces for box in one.iter("g"))
        rest = f"The page has room to draw {drawn:,} of its {segment.operations:,} operations."
        notice = tag("p", "quiet rest", rest) if drawn < segment.operations else None
        canvas, chosen = tag("div", "canvas", *pieces), tag("pre", "chosen", hidden="")
        return tag("div", "drawing", tools if pieces else None, notice, canvas, chosen)

    def _guards(self, guards: Sequence[parts.Guard], budget: Budget) -> Element:
        telling = [guard for guard in guards if not guard.routine]
        cells = ((tag("code", "", one.text), self._link(one.place)) for one in telling)
        rows = budget.leading(
            tag("tr", "", *[tag("td", "", cell) for cell in row]) for row in cells
        )
        routine = [guard.text for guard in guards if guard.routine]
        label = f"{counted(len(routine), 'guard')} on types, code and the libraries' insides"
        lines = budget.share(1 / 2).leading_lines(routine)
        listed = tag("pre", "", "\n".join(lines)), _left_out(len(routine) - len(lines), "guard")
        table = tag("table", "", *rows), _left_out(len(telling) - len(rows), "guard")
        return tag("div", "scroll", *table, _folded(label, *listed) if routine else None)


def _section(heading: Sequence[Child], *body: Child) -> Element:
    return tag("section", "", tag("h2", "", *heading), *body)


def _folded(label: str, *body: Child) -> Element:
    return tag("details", "", tag("summary", "", label), *body)


def _rank(listing: parts.Listing, lines: Sequence[tuple[str, int]]) -> int:
    """The position of the first of these lines that it has."""
    numbers = range(listing.first_line, listing.first_line + len(listing.lines))
    found = (
        at for at, (file, line) in enumerate(lines) if file == listing.file and line in numbers
    )
    return next(found, len(lines))


def _listing(
    listing: parts.Listing, ids: Sequence[str], recaptured: set[tuple[str, int]]
) -> Element:
    rows = []
    coloured = zip(ids, highlighted(listing.lines), listing.marks, strict=True)
    for number, (id, spans, mark) in enumerate(coloured, start=listing.first_line):
        flags = [tag("em", "broken", "break")] if mark == "broken" else []
        flags += [tag("em", "plain", "plain")] if mark == "plain" else []
        if (listing.file, number) in recaptured:
            flags.append(tag("em", "recapture", "recapture"))
        cells = tag("span", "number", str(number)), tag("code", "", *spans), *flags
        rows.append(tag("div", f"line {mark or ''}", *cells, id=id))
    path = tag("span", "quiet", f" {short_path(listing.file)}")
    return tag("div", "listing", tag("h4", "", listing.function, path), *rows)


def _excerpt(place: parts.Place) -> Element:
    source, start, end = wording.excerpt(place, _LONGEST_TEXT)
    marked = tag("mark", "", source[start:end]) if end else None
    return tag("pre", "", source[:start], marked, source[end:])


def _code(text: str, budget: Budget) -> Element:
    """In colour if it is short. If it doesn't fit, its comments and long lines are cut first."""
    lines = text.split("\n")
    if len(lines) <= _COLOURED_LINES and len(text) <= budget.left:
        spans = [part for row in highlighted(lines) for part in (*row, "\n")]
        if budget.admits(coloured := tag("pre", "scroll", tag("code", "", *spans))):
            return coloured
    if len(text) > budget.left:
        lines = [shortened(line, _LONGEST_TEXT) for line in lines if not line.startswith("    #")]
    shown = budget.leading_lines(lines)
    rest = _left_out(len(lines) - len(shown), "line")
    return tag("div", "scroll", tag("pre", "", tag("code", "", "\n".join(shown))), rest)
