"""From a position in bytecode to a place in the source."""

from __future__ import annotations

import dataclasses
import itertools
import linecache

from graphlift.bytecode.code import Line
from graphlift.diagnostics.blame import Blame
from graphlift.report.parts import Place


def lines_of(file: str) -> list[str]:
    """Code from `eval` has no text. On some Pythons its file name gives that of `python -c`."""
    return [] if file == "<string>" else linecache.getlines(file)


def _line(file: str, number: int) -> str:
    return "".join(lines_of(file)[number - 1 : number])


def past_decorators(file: str, first: int) -> int:
    """The line with `def`, of a function whose code starts at `first`."""
    lines = lines_of(file)
    if _line(file, first).lstrip().startswith("@"):
        for at in range(first, len(lines)):
            if lines[at].lstrip().startswith(("def ", "async def ", "class ")):
                return at + 1
    return first


def place_of_line(line: Line, inside: Line | None = None) -> Place:
    number = line.number
    if number == line.code.co_firstlineno:
        number = past_decorators(line.file, number)
    source = _line(line.file, number).strip()
    within = None if inside is None else place_of_line(inside)
    return Place(line.file, number, line.code.co_qualname, source, None, within)


def place_of(where: Blame | None) -> Place | None:
    return None if where is None else place_of_line(*where)


def exact_place(where: Blame) -> Place:
    """With the columns of the expression, if it is less than the line."""
    place = place_of_line(*where)
    code, at = where.line
    first, last, start, end = next(itertools.islice(code.co_positions(), at, None))
    if first != place.line or last != first or start is None or end is None:
        return place
    text = _line(place.file, place.line).encode(errors="replace")  # Offsets are bytes.
    start, end = [len(text[:offset].decode(errors="ignore").lstrip()) for offset in (start, end)]
    is_part = 0 < end - start < len(place.source)
    return dataclasses.replace(place, columns=(start, end)) if is_part else place
