"""A kernel as plain data. It holds no constant of the user's, and no size but the unrolled ones."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphlift.backends.numba.machine import Machine
from graphlift.backends.numba.schedule import Schedule
from graphlift.backends.numba.steps import Axes

DONE, MISMATCH, OVERLAP = 0, 1, 2  # what a kernel returns


class Buffer(NamedTuple):
    """An array that the kernel is given."""

    role: str  # "input"; "target", which existed and is written; or "output", which is new
    dtype: Any
    axes: Axes
    # For each loop, the elements that one iteration moves by, or 0 if only a run can tell.
    steps: tuple[int, ...]
    shifts: tuple[tuple[int, int], ...] = ()  # the loops along which it is rolled, by which scalar


class Op(NamedTuple):
    """One real value for each iteration of `loops`. Its operands are earlier ops, by position.

    Besides the elementwise operations there are, with their details:
    - "load" (buffer, 0 or 1 for the part of a complex number), "scalar" (which), "constant" (text);
    - "cast";
    - "position" (loop) and "count" (loops), an index and a product of lengths;
    - "fold" (operation, unrolled loops) and "reduce" (operation, start), along the vector loop.
      A "reduce" may have a mask as its second operand: where that is false, the first is `start`.
    """

    name: str
    dtype: Any
    operands: tuple[int, ...] = ()
    loops: tuple[int, ...] = ()
    detail: Any = None


class Write(NamedTuple):
    buffer: int
    parts: tuple[int, ...]  # ops: one, or two for a complex number
    combine: str | None = None  # the operation that adds them to what is there
    # An op. Where it is false there is nothing to add, or else nothing may be stored: another
    # thread may be writing there.
    mask: int | None = None

    @property
    def operands(self) -> tuple[int, ...]:
        return self.parts if self.mask is None else (*self.parts, self.mask)


class Kernel(NamedTuple):
    """It is called with `(part, parts, *buffers, *scalars)`, and then any scratch memory."""

    schedule: Schedule
    buffers: tuple[Buffer, ...]
    scalars: tuple[Any, ...]  # their dtypes: bool, int64, uint64 or float64
    ops: tuple[Op, ...]
    writes: tuple[Write, ...]
    lanes: int
    machine: Machine
