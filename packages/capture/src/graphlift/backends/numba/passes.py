"""The passes over a row. What uses a reduction of the row waits for the next pass."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphlift.backends.numba.costs import instructions
from graphlift.backends.numba.program import Kernel, Write

_WORTH_SAVING = 8  # instructions; a cheaper value is computed again in a later pass


class Work(NamedTuple):
    computed: list[int]
    reductions: list[int]
    writes: list[Write]


class Pass(NamedTuple):
    before: list[int]  # the ops that are the same along the row, and can be computed by now
    restored: list[int]  # those that an earlier pass has saved
    always: Work
    masks: list[int]
    selected: Work  # It is skipped where no mask is true, so that a sparse mask costs little.


class Passes(NamedTuple):
    """The last has all the writes of vectors, so the earlier ones find the inputs unchanged."""

    each: list[Pass]
    saved: list[int]  # floats that go to scratch memory, a row for each unrolled copy
    after: list[int]
    writes: list[Write]  # of one value for the whole row


def passes_of(kernel: Kernel) -> Passes:
    ops, schedule = kernel.ops, kernel.schedule
    vector = schedule.vector
    ready: list[int] = []  # for each op, how many passes must be over
    for op in ops:
        ready.append(max(map(ready.__getitem__, op.operands), default=0) + (op.name == "reduce"))
    along = [w for w in kernel.writes if vector in schedule.loops_of(kernel.buffers[w.buffer].axes)]
    written = [part for write in along for part in write.operands]
    count = max([1, *ready, *(ready[at] + 1 for at in written)])
    scalars = [at for at, op in enumerate(ops) if vector not in op.loops and op.name != "reduce"]
    each: list[Pass] = []
    saved: set[int] = set()
    dear: set[int] = set()  # what earlier passes computed at some cost
    for number in range(count):
        is_last = number == count - 1
        reductions = [
            at for at, op in enumerate(ops) if op.name == "reduce" and ready[at] == number + 1
        ]
        before = [at for at in scalars if ready[at] == number]
        each.append(_pass(kernel, before, reductions, along if is_last else [], dear))
        saved.update(each[-1].restored)
        cost: dict[int, float] = {}
        for at in each[-1].always.computed:
            cost[at] = instructions(ops[at]) + sum(cost.get(one, 0) for one in ops[at].operands)
            if cost[at] >= _WORTH_SAVING and ops[at].dtype.kind == "f":
                dear.add(at)
    after = [at for at in scalars if ready[at] == count]
    return Passes(each, sorted(saved), after, [w for w in kernel.writes if w not in along])


def _pass(
    kernel: Kernel, before: list[int], reductions: list[int], writes: list[Write], dear: set[int]
) -> Pass:
    ops = kernel.ops

    def needs(reductions: list[int], writes: list[Write], *others: int) -> set[int]:
        waiting = [*others, *(one for at in reductions for one in ops[at].operands)]
        waiting += [one for write in writes for one in write.operands]
        needed: set[int] = set()
        while waiting:
            if (at := waiting.pop()) not in needed and kernel.schedule.vector in ops[at].loops:
                needed.add(at)
                waiting += () if at in dear else ops[at].operands
        return needed

    masks = {one for at in reductions for one in ops[at].operands[1:]}
    masks |= {write.mask for write in writes if write.mask is not None}
    plain = [at for at in reductions if len(ops[at].operands) == 1]
    plain_writes = [write for write in writes if write.mask is None]
    needed, first = needs(reductions, writes), needs(plain, plain_writes, *masks)
    selected = Work(
        sorted(needed - first - dear),
        [at for at in reductions if at not in plain],
        [write for write in writes if write.mask is not None],
    )
    always = Work(sorted(first - dear), plain, plain_writes)
    return Pass(before, sorted(needed & dear), always, sorted(masks), selected)


def scratch_bytes(kernel: Kernel, passes: Passes) -> int:
    """For each element of a row. A row has room for `lanes` more elements than it holds."""
    unrolled = kernel.schedule.unrolled
    saved = [kernel.ops[at] for at in passes.saved]
    return sum(op.dtype.itemsize * math.prod(unrolled[k] or 1 for k in op.loops) for op in saved)
