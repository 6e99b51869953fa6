"""Reports for a terminal: the summary, and then the findings that ran most often."""

from __future__ import annotations

import enum
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from graphlift import limits
from graphlift.diagnostics.names import shortened
from graphlift.report import parts, wording
from graphlift.report.notes import Note, Point, notes_of
from graphlift.report.wording import counted, duration

_COLUMNS = 100  # A longer line is counted as the rows that it takes at this width.
_LONGEST_LINE = 3 * _COLUMNS
_LONGEST_NAME = 60
_FUNCTIONS = 6
_GRAPH_LINES = 40
_GUARDS = 12
_PLACES = 12
_SEGMENTS = 12


class Length(enum.Enum):
    SCREEN = enum.auto()
    DETAILS = enum.auto()  # every finding; long graphs are cut short and routine guards counted
    FULL = enum.auto()

    @classmethod
    def of(cls, full: bool, details: bool) -> Length:
        return cls.FULL if full else cls.DETAILS if details else cls.SCREEN


def text_of(reports: Sequence[parts.Findings], length: Length, hint: str) -> str:
    """`hint` says how to ask for more than a screen."""
    if length is Length.SCREEN:
        text = "\n".join(_screen(reports, hint))
    else:
        texts = [_long(report, length is Length.FULL) for report in reports]
        text = f"\n\n{'=' * 80}\n\n".join(texts)
    # A name or a line may hold half of a surrogate pair, which no stream would take.
    return text.encode(errors="backslashreplace").decode()


# ---- One screen ----------------------------------------------------------------------------------


def _screen(reports: Sequence[parts.Findings], hint: str) -> list[str]:
    """The findings of several functions are ranked together."""
    reports, is_one = wording.busiest_first(reports), len(reports) == 1
    headlines = _cut([*map(_headline, reports)], _FUNCTIONS, "function")
    lines = _fitted(_summary(reports[0]) if is_one else headlines)
    notes = [(note, report) for report in reports for note in notes_of(report)]
    notes.sort(key=lambda pair: -pair[0].times)
    room = limits.SCREEN_LINES - _rows([*lines, "", _rest(len(notes)), hint])
    shown = 0
    for note, report in notes:
        title = note.title if is_one else f"{shortened(report.name, _LONGEST_NAME)}: {note.title}"
        block = _fitted(["", title, *_short_note(note)])
        if (room := room - _rows(block)) < 0:
            break
        lines += block
        shown += 1
    return [*lines, "", *[_rest(len(notes) - shown)] * (shown < len(notes)), hint]


def _rest(count: int) -> str:
    return f"... and {counted(count, 'more finding')}, which ran no more often than these."


def _fitted(lines: Iterable[str]) -> list[str]:
    return [shortened(" ".join(line.splitlines()), _LONGEST_LINE) for line in lines]


def _rows(lines: Iterable[str]) -> int:
    return sum(math.ceil(len(line) / _COLUMNS) or 1 for line in lines)


def _short_note(note: Note) -> Iterator[str]:
    others = f", and {counted(len(note.others), 'more place')}" if note.others else ""
    yield from _point(note.points[0], others)
    yield from [shortened(f"  {note.also}", _COLUMNS)] if note.also else []


# ---- Summaries and findings ----------------------------------------------------------------------


def _headline(report: parts.Findings) -> str:
    counts = ", ".join(counted(*pair) for pair in wording.counts(report))
    return f"{shortened(report.name, _LONGEST_NAME)}: {counts}"


def _summary(report: parts.Findings) -> Iterator[str]:
    yield _headline(report)
    spent = [
        f"{name} {duration(getattr(report.seconds, key))}" for key, name in wording.PHASES.items()
    ]
    yield f"  Capture took {duration(report.seconds.total)}: {', '.join(spent)}."
    yield "  " + " ".join([f"The back end is {report.backend}.", *wording.remarks(report)])


def _point(point: Point, others: str = "") -> Iterator[str]:
    place = point.place
    if point.fact:
        yield f"  {point.fact}"
    if place is not None:
        yield f"  at {_spelled(place)}{others}"
        source, start, end = wording.excerpt(place, _COLUMNS - 6)
        yield from [f"      {source}"] if source else []
        yield from [" " * (6 + start) + "^" * (end - start)] if end else []
    yield from [f"  Why: {point.reason}"] if point.reason else []
    yield from [f"  Fix: {point.remedy}"] if point.remedy else []


def _spelled(place: parts.Place) -> str:
    return str(place) + (f", inside {place.inside}" if place.inside else "")


def _cut(items: Sequence[str], most: int | None, noun: str) -> list[str]:
    if most is None or len(items) <= most + 1:
        return list(items)
    return [*items[:most], f"... and {counted(len(items) - most, 'more ' + noun)}"]


# ---- On request ----------------------------------------------------------------------------------


def _long(report: parts.Findings, full: bool) -> str:
    blocks = ["\n".join(_summary(report))]
    blocks += ["\n".join(_long_note(note, full)) for note in notes_of(report)]
    blocks += filter(None, ["\n  ".join(wording.kernels(report))])
    segments = wording.most_run_first(report.segments)
    most = None if full or len(segments) <= _SEGMENTS + 1 else _SEGMENTS
    shown = sorted(segments[:most], key=lambda segment: segment.number)
    blocks += ["\n".join(_segment(segment, full)) for segment in shown]
    if left := len(segments) - len(shown):
        blocks.append(f"... and {counted(left, 'more segment')}, which ran no more often.")
    return "\n\n".join(blocks)


def _long_note(note: Note, full: bool) -> Iterator[str]:
    yield note.title
    for point in note.points:
        yield from _point(point)
    others = [f"Also at {_spelled(place)}" for place in note.others]
    yield from (f"  {line}" for line in _cut(others, None if full else _PLACES, "place"))


def _segment(segment: parts.Segment, full: bool) -> Iterator[str]:
    facts = f"{counted(segment.runs, 'run')}, captured in {duration(segment.seconds.total)}"
    yield f"Segment {segment.number}, from {wording.start_of(segment)}, {facts}"
    lines = (segment.graph or "It has no graph.").split("\n")
    if not full and len(lines) > _GRAPH_LINES:  # The guards below give the inputs' metadata too.
        body = [line for line in lines[1:] if not line.startswith("    #")]
        lines = [textwrap.shorten(lines[0], 96, placeholder=" ...):"), *body]
    yield from (f"  {line}" for line in _cut(lines, None if full else _GRAPH_LINES, "line"))
    shown = [guard.text for guard in segment.guards if full or not guard.routine]
    shown = shown if full else shown[:_GUARDS]
    left = len(segment.guards) - len(shown)
    yield f"  {counted(len(segment.guards), 'guard')}" + (":" if shown else "")
    yield from (f"    {text}" for text in shown)
    if left and shown:
        yield f"    ... and {left:,} more"
    following = " or ".join(map(str, segment.next))
    yield f"  It {wording.end_of(segment)}" + (f", then segment {following}." if following else ".")
