"""A lifted loop nest: what a back end compiles, and what the runtime needs to leave it again."""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphlift.bytecode.code import Line
from graphlift.loops.values import Constant, Type
from graphlift.trace.frames import FrameState
from graphlift_native import NULL

MISMATCH, RETRY = -1, -2  # in place of an exit: an input has another type, or has just changed


class Refused(Exception):
    """The loop isn't for kernels. The argument says why."""


class Way(enum.Enum):
    """Why a kernel comes back."""

    END = enum.auto()  # The loop is over.
    POLL = enum.auto()  # Its time slice is, so signals and other threads get their turn.
    CHECK = enum.auto()  # Python must make an operation, which will raise or give another type.
    RAISE = enum.auto()  # A real call has raised, and can't be made again.
    UNSUPPORTED = enum.auto()


@dataclasses.dataclass(frozen=True)
class Passed(Type):
    """What the top frame had in this slot on entry. The kernel doesn't look at it."""

    at: int

    @property
    def cls(self) -> type:
        return object


Saved = int | Constant | Passed  # An int is the cell of a slot.


class Exit(NamedTuple):
    way: Way
    frames: Sequence[FrameState[Saved]]  # from the frame that holds the nest inwards
    line: Line
    detail: str
    assumption: str | None  # that has failed, so the nest should be lifted again without it


class Nest(NamedTuple):
    assembly: str | None  # None if no iteration could ever be completed
    addresses: Mapping[str, int]
    guard: Callable[..., tuple[Any, ...] | None]  # from the entry's slots to the kernel's inputs
    constants: tuple[Any, ...]
    cells: int
    types: Mapping[int, Type]  # by tag
    exits: Sequence[Exit]
    headers: set[Line]  # of the loops in which it can complete an iteration
    iteration_work: int | None  # in instructions of plain Python, if sizes don't change it
    holds_gil: bool
    locks: Sequence[int]  # the inputs that must be held while it runs

    def frames_at(self, exit: Exit, cells: list[Any], passed: list[Any]) -> list[list[Any]]:
        """The slots of each frame. `passed` has those of the first on entry."""

        def real(saved: Saved, unwritten: Any) -> Any:
            if type(saved) is int:
                tag = cells[saved]
                return unwritten if tag is None else self.types[tag].finish(cells[saved + 1])
            return passed[saved.at] if type(saved) is Passed else saved.real  # type: ignore[union-attr]

        first, *others = [frame.slots for frame in exit.frames]
        before = itertools.chain(passed, itertools.repeat(NULL))
        return [list(map(real, first, before)), *[[real(x, NULL) for x in one] for one in others]]
