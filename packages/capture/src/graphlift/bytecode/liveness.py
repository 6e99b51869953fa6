"""Which local variables may still be read, by a search forwards from one position."""

from __future__ import annotations

from collections.abc import Iterator

from graphlift.bytecode.code import Code
from graphlift.bytecode.ops import Apply, Instruction, Op, Then

_READS = (Op.LOAD_FAST, Op.TAKE_FAST, Op.MAKE_CELL)
_ENDS = (Op.JUMP, Op.LOOP, Op.RETURN, Op.RAISE, Op.RERAISE)
_FRAME_READERS = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe"})


def dead_locals(code: Code, start: int) -> set[int]:
    """The slots of variables that no path from `start` reads before it assigns them."""
    real = code.real
    dead = {at for at, name in enumerate(real.co_varnames) if name not in real.co_cellvars}
    if not _FRAME_READERS.isdisjoint(real.co_names):
        return set()
    seen: dict[int, set[int]] = {}
    waiting = [(start, set(dead))]  # positions, with the slots that are unchanged on the way there
    while waiting:
        at, kept = waiting.pop()
        kept = (kept & dead) - seen.setdefault(at, set())
        if not kept:
            continue
        seen[at] |= kept
        if (handler := code.handler(at)) is not None:
            waiting.append((handler.target, set(kept)))
        instruction, following = code.decode(at)
        for op, argument in parts_of(instruction):
            if op is Op.UNSUPPORTED:
                return set()
            if op in _READS:
                dead -= {argument} & kept
            elif op is Op.STORE_FAST or op is Op.DELETE_FAST:
                kept = kept - {argument}
            waiting += [(target, kept) for target in _targets(op, argument)]
        if op not in _ENDS:
            waiting.append((following, kept))
    return dead


def parts_of(instruction: Instruction) -> list[Instruction]:
    return list(instruction[1]) if instruction[0] is Op.SEQUENCE else [instruction]


def successors(instruction: Instruction, following: int) -> list[int]:
    """Where it may go on, unless it raises."""
    op, argument = parts_of(instruction)[-1]
    return [*_targets(op, argument), *[following] * (op not in _ENDS)]


def _targets(op: Op, argument: object) -> Iterator[int]:
    then = argument.then if type(argument) is Apply else argument
    if type(then) is Then and op is not Op.LOAD_CONST and then.target:
        yield then.target
    elif op is Op.JUMP or op is Op.LOOP:
        yield argument  # type: ignore[misc]
    elif op is Op.JUMP_IF_NONE:
        yield argument[0]  # type: ignore[index]
