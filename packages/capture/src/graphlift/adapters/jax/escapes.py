"""Whether a new function may be used again after the call that is being recorded.

JAX would then reuse its first trace of the function. It never gets to see one that has become a
region, and so would trace it afresh, with whatever it reads by then.
"""

from __future__ import annotations

import dis
import gc
from collections.abc import Iterator
from types import MethodType

from graphlift.bytecode.liveness import dead_locals
from graphlift.trace.frames import Frame, outwards
from graphlift.trace.recipes import Journal, Recipe, Ref, Timeline
from graphlift.trace.trace import Trace
from graphlift.trace.values import Virtual


def may_escape(trace: Trace, function: Virtual, caller: Frame) -> bool:
    """Whether an older object leads to it, or anything that these frames may still read."""

    def written(journal: Journal) -> list[Ref]:
        return [ref for _, refs in journal.writes(trace.time) for ref in refs]

    waiting = [ref for _, journal in trace.journals for ref in written(journal)]
    waiting += [action.recipe for action in trace.actions]
    waiting += [ref for frame in outwards(caller) for ref in _live(frame)]
    seen: set[int] = set()
    for ref in waiting:  # It grows.
        if ref is function.ref:
            return True
        if type(ref) is Timeline:
            waiting.append(ref.at(trace.time))
        elif type(ref) is Recipe and id(ref) not in seen:
            seen.add(id(ref))
            waiting += [*ref.args, *[one for part in ref.journals for one in written(part)]]
    return False


def has_older_twin(function: Virtual) -> bool:
    """Whether it is a bound method that equals a living one. JAX takes the two for one."""
    if function.cls is not MethodType or any(type(part) is Virtual for part in function.parts):
        return False
    code, receiver = [part.real for part in function.parts]
    methods = [one for one in gc.get_referrers(receiver) if type(one) is MethodType]
    return any(one.__func__ is code and one.__self__ is receiver for one in methods)


def _live(frame: Frame) -> Iterator[Ref]:
    code, real = frame.code, frame.real
    dead = dead_locals(code, frame.pc)
    start = 0 if code.is_in_loop(frame.at) else 2 * frame.pc
    later = {
        name
        for one in dis.get_instructions(real)
        if one.offset >= start and (one.opcode in dis.hasfree or one.opcode in dis.haslocal)
        for name in (one.argval if type(one.argval) is tuple else [one.argval])
    }
    cells = *code.cells, *range(code.first_free, code.size)
    dead |= {at for at in cells if code.names[at] not in later}
    return (value.ref for at, value in enumerate(frame.slots) if at not in dead)
