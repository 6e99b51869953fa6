"""Where a code object's loops are, and what they assign."""

from __future__ import annotations

import functools
from typing import NamedTuple

from graphlift.bytecode.code import Code, Line, code_of
from graphlift.bytecode.liveness import parts_of, successors
from graphlift.bytecode.ops import METHOD, PUSH, Op

_IN_EXPRESSIONS = frozenset(
    {Op.LOAD_CONST, Op.LOAD_FAST, Op.LOAD_CELL, Op.LOAD_GLOBAL, Op.LOAD_ATTR, Op.CALL, Op.NOP}
    | {Op.CALL_UNPACKED, Op.BUILD_TUPLE, Op.BUILD_LIST, Op.TAKE_FAST, Op.SWAP, Op.MAKE_CELL}
)


class Loops(NamedTuple):
    regions: dict[int, range]  # by header; `continue` can give a `while` a second one
    iterating: frozenset[int]  # the headers of `for` loops
    fed: dict[int, int]  # the header of a `for`, by each position in the expression after its `in`


def loops_of(code: Code) -> Loops:
    if code.nests is None:
        regions = _find(code)
        iterating = frozenset(at for at in regions if code.decode(at)[0][0] is Op.ITERATE)
        code.nests = Loops(regions, iterating, _feeding(code) if regions else {})
    return code.nests  # type: ignore[no-any-return]


def _feeding(code: Code) -> dict[int, int]:
    fed, expression, at = dict[int, int](), list[int](), code.start
    while 2 * at < len(code.units):
        instruction, following = code.decode(at)
        op, argument = parts_of(instruction)[-1]
        if op is Op.ITERATE:
            fed |= dict.fromkeys(expression, at)
        is_part = op in _IN_EXPRESSIONS or (op is Op.APPLY and argument.then in (PUSH, METHOD))
        expression, at = [*expression, at] if is_part else [], following
    return fed


def _find(code: Code) -> dict[int, range]:
    ends: dict[int, int] = {}
    seen, roots = set[int](), [code.start]
    while roots:  # A handler's jump back to a loop around it doesn't make it a part of that loop.
        earlier, waiting = set(seen), [roots.pop()]
        while waiting:
            if (at := waiting.pop()) not in seen:
                seen.add(at)
                instruction, following = code.decode(at)
                waiting += (targets := successors(instruction, following))
                for target in targets:
                    if target <= at and target not in earlier:
                        ends[target] = max(ends.get(target, 0), following)
        roots = [
            one.target
            for one in code.handlers
            if one.target not in seen and not seen.isdisjoint(range(one.start, one.end))
        ]
    for header in ends:
        (op, argument), _ = code.decode(header)
        if op is Op.ITERATE:  # What ends in `break` or `return` may follow the last jump back.
            ends[header] = max(ends[header], argument.then.target)
    loops = {header: range(header, end) for header, end in ends.items()}
    return {header: functools.reduce(_joined, loops.values(), loops[header]) for header in loops}


def _joined(loop: range, other: range) -> range:
    first, second = sorted([loop, other], key=lambda one: one.start)
    overlaps = first.start < second.start < first.stop < second.stop
    return range(first.start, second.stop) if overlaps else loop


def loop_line(header: Line) -> Line:
    """That of the `for` or the `while`, where the header may be on the first line of the body."""
    code = code_of(header.code)
    region = loops_of(code).regions[header.at]
    return Line(header.code, min(region, key=code.line))


def is_last_work(code: Code, header: int) -> bool:
    """Whether no other loop is around this one, and no loop or call comes after it."""
    regions = loops_of(code).regions
    at = regions[header].stop
    if any(region.stop > at or region.start < header < region.stop for region in regions.values()):
        return False
    while 2 * at < len(code.units):
        (op, _), at = code.decode(at)
        if op in (Op.CALL, Op.CALL_UNPACKED):
            return False
    return True


def assigned_in(code: Code, region: range) -> set[int]:
    """The slots of the variables that these instructions bind or unbind."""
    slots, at = set(), region.start
    while at < region.stop:
        instruction, at = code.decode(at)
        changes = (Op.STORE_FAST, Op.DELETE_FAST, Op.TAKE_FAST)
        slots |= {argument for op, argument in parts_of(instruction) if op in changes}
    return slots
