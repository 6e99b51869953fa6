"""The user's functions, with each line marked as captured, broken or plain.

Nothing is recorded for this. The interpreter links an instruction when it first runs it, so the
linked positions of a code object are those that some capture has been through.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from types import CodeType

from graphlift.bytecode.code import Line, code_of, is_ours
from graphlift.deopt.entries import Arrival, Entry
from graphlift.diagnostics.blame import is_platform, is_users
from graphlift.diagnostics.history import BreakRecord
from graphlift.interp.loop import End
from graphlift.reasons import Reason
from graphlift.report.parts import Listing, Mark
from graphlift.report.places import lines_of, past_decorators
from graphlift.runtime.segments import segments_of
from graphlift.trace.frames import outwards


def listings_of(entries: Sequence[Entry], breaks: Sequence[BreakRecord]) -> list[Listing]:
    """The user's own files come first, and then those of installed packages."""
    met = {id(code): code for code in _functions(entries, breaks)}
    codes = [code for code in met.values() if not (is_ours(code) or is_platform(code.co_filename))]
    marks: dict[tuple[str, int], Mark] = {}
    for mark, line in _marked(codes, entries, breaks):
        marks[line.file, line.number] = mark
    by_file = collections.defaultdict(list)
    for code in sorted(codes, key=lambda code: not is_users(code.co_filename)):
        by_file[code.co_filename].append(code)
    return [one for file, within in by_file.items() for one in _listings(file, within, marks)]


def _functions(entries: Sequence[Entry], breaks: Sequence[BreakRecord]) -> Iterator[CodeType]:
    """Those that a segment starts in, has an operation in, or has a guard from."""
    seen: set[int] = set()  # Operations share their callers' snapshots.
    for entry in entries:
        yield from (place.real for place in entry.places)
        for segment in segments_of(entry):
            for node in segment.recovery.graph.nodes if segment.recovery else ():
                for frame in outwards(node.origin.frame if node.origin else None):
                    if id(frame) in seen:
                        break
                    seen.add(id(frame))
                    yield frame.real
            origins = map(segment.guards.origin, segment.guards)
            yield from (origin.code for origin in origins if type(origin) is Line)
    yield from (stop.where.line.code for stop in breaks if stop.where.line.code.co_name[:1] != "<")


def _marked(
    codes: Sequence[CodeType], entries: Sequence[Entry], breaks: Sequence[BreakRecord]
) -> Iterator[tuple[Mark, Line]]:
    """A later mark of a line replaces an earlier one."""
    innermost = [(stop, stop.where.inside or stop.where.line) for stop in breaks]
    left = [line for stop, line in innermost if stop.end is End.FINISH_FRAME]
    for entry in entries:
        if entry.closed or entry.arrival is Arrival.PLAIN:
            left += [Line(place.real, place.at) for place in entry.places]
    for code, at in left:
        yield from (("plain", Line(code, later)) for later in range(at, len(code.co_code) // 2))
    for code in codes:
        yield from (("captured", Line(code, at)) for at in list(code_of(code).linked))
    for stop, line in innermost:
        if stop.reason is Reason.LONG_LOOP and stop.end in (End.FINISH_FRAME, End.HANDOVER):
            yield from (("plain", within) for within in _loop_around(line))
    yield from (("broken", stop.where.line) for stop in breaks)


def _loop_around(line: Line) -> Iterator[Line]:
    code = code_of(line.code)
    for step in (-1, 1):
        at = line.at
        while at >= 0 and code.is_in_loop(at):
            yield Line(line.code, at)
            at += step


def _listings(
    file: str, codes: Sequence[CodeType], marks: dict[tuple[str, int], Mark]
) -> Iterator[Listing]:
    """A function within another that is listed, such as a comprehension, is only a part of that."""
    text, shown_to = lines_of(file), 0
    spans = [(code.co_firstlineno, _last_line(code), code.co_qualname) for code in codes]
    for first, last, name in sorted(spans, key=lambda span: (span[0], -span[1])):
        lines = [line.rstrip() for line in text[first - 1 : last]]
        if last > shown_to and lines:
            shown_to = last
            found = [marks.get((file, first + at)) for at in range(len(lines))]
            heading = past_decorators(file, first) - first
            if 0 < heading < len(found):
                found[: heading + 1] = [*[None] * heading, found[heading] or found[0]]
            yield Listing(file, name, first, lines, found)


def _last_line(code: CodeType) -> int:
    return max(code.co_firstlineno, *[position[1] or 0 for position in code.co_positions()])
