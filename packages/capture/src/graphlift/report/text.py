"""A report for a terminal. What needs attention comes last, where it stays in sight."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from graphlift.report import parts, wording
from graphlift.report.wording import counted, duration

_GRAPH_LINES = 40
_GUARDS = 12
_PLACES = 12
_SEGMENTS = 12


def text_of(report: parts.Findings, full: bool) -> str:
    """Unless it is `full`, long lists are cut short and routine guards only counted."""
    blocks = [f"{report.name}, compiled with the back end {report.backend}"]
    segments = ["\n".join(_segment(segment, full)) for segment in report.segments]
    blocks += _cut(segments, None if full else _SEGMENTS, "segment")
    for title, places, advice in wording.questions(report):
        lines = _cut([f"at {_spelled(one)}" for one in places], None if full else _PLACES, "place")
        blocks.append("\n  ".join(filter(None, [title, *lines, advice])))
    blocks += filter(
        None, map("\n  ".join, [wording.compiled_share(report), wording.loops(report)])
    )
    blocks += ["\n".join(_note(note)) for note in wording.notes(report)]
    blocks.append("\n".join(filter(None, _totals(report))))
    # A name or a line may hold half of a surrogate pair, which no stream would take.
    return "\n\n".join(blocks).encode(errors="backslashreplace").decode()


def _cut(items: Sequence[str], most: int | None, noun: str) -> list[str]:
    if most is None or len(items) <= most + 1:
        return list(items)
    return [*items[:most], f"... and {counted(len(items) - most, 'more ' + noun)}"]


def _segment(segment: parts.Segment, full: bool) -> Iterator[str]:
    seconds = duration(segment.seconds.total)
    yield f"Segment {segment.number}, from {wording.start_of(segment)}, captured in {seconds}"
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


def _spelled(place: parts.Place) -> str:
    return str(place) + (f", inside {place.inside}" if place.inside else "")


def _note(note: wording.Note) -> Iterator[str]:
    yield note.title
    for place, fact, reason, remedy in note.points:
        if fact:
            yield f"  {fact}"
        if place is not None:
            yield f"  at {_spelled(place)}"
            yield from [f"      {place.source}"] if place.source else []
            if place.columns is not None:
                yield " " * (6 + place.columns[0]) + "^" * (place.columns[1] - place.columns[0])
        yield f"  Why: {reason}"
        yield f"  Fix: {remedy}"


def _totals(report: parts.Findings) -> Iterator[str]:
    yield wording.summary(report)
    yield f"{report.name}: " + ", ".join(counted(*pair) for pair in wording.counts(report))
    spent = [
        f"{name} {duration(getattr(report.seconds, key))}" for key, name in wording.PHASES.items()
    ]
    yield f"Capture took {duration(report.seconds.total)}: {', '.join(spent)}"
