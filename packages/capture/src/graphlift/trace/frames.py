"""Interpreted frames, and snapshots of them."""

from __future__ import annotations

import enum
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, Generic, NamedTuple, TypeVar

from graphlift.bytecode.code import Code, code_of
from graphlift.bytecode.ops import Then
from graphlift.pristine import shield
from graphlift.trace.recipes import Ref
from graphlift.trace.values import Value, ref_of

shield(globals())


class Resumer(enum.IntEnum):
    """How the frame's caller wants to learn what a generator did."""

    NONE = 0  # not a generator
    NEXT = 1  # the yielded value; StopIteration at the end
    LOOP = 2  # the yielded value; STOP at the end
    SEND = 3  # (False, the yielded value), or (True, the returned value)


_NO_GENERATOR = Resumer.NONE
T = TypeVar("T")


class FrameState(NamedTuple, Generic[T]):
    """A frame at some moment. `T` is what stands for each thing that it holds."""

    real: CodeType
    globals: dict[str, Any]
    at: int  # the position of its current instruction
    pc: int  # and of the next
    then: Then | None  # what to do with the result that it waits for, if it waits
    resumer: Resumer
    slots: Sequence[T]  # its locals, and then its stack without the current operands
    handled: T | None = None  # the exception that it is handling
    generator: T | None = None  # the generator whose body it is
    parent: FrameState[T] | None = None

    def location(self) -> tuple[CodeType, dict[str, Any], int]:
        """As the native package takes it, with the position in bytes."""
        return self.real, self.globals, 2 * self.at


Snapshot = FrameState[Ref]


class Frame:
    """A frame that the interpreter runs. `FrameState` explains the fields that they share."""

    __slots__ = (
        *FrameState._fields,
        *("builtins", "code", "depth", "names", "path", "scope", "snapshot", "time"),
    )

    def __init__(
        self, code: Code, real: CodeType, globals: dict[str, Any], slots: list[Value]
    ) -> None:
        self.code, self.real, self.globals, self.slots = code, real, globals, slots
        self.at = self.pc = code.start
        self.then: Then | None = None
        self.parent: Frame | None = None
        self.depth = 0
        self.path: int | None = None  # see `interp/payoff.py`
        self.time = sys.maxsize  # the trace's, when the frame was called in it
        self.handled: Value | None = None
        self.generator: Value | None = None
        self.resumer = _NO_GENERATOR
        self.scope = ""  # the path of the library's module that is running
        self.names: Any = None  # the shadow of its globals, once looked up
        self.builtins: Any = None  # likewise
        self.snapshot: Snapshot | None = None  # kept for as long as it waits

    @staticmethod
    def thaw(state: FrameState[Value], parent: Frame | None) -> Frame:
        frame = Frame(code_of(state.real), state.real, state.globals, list(state.slots))
        frame.at, frame.pc, frame.then = state.at, state.pc, state.then
        frame.handled, frame.generator = state.handled, state.generator
        frame.resumer = state.resumer
        frame.parent, frame.depth = parent, 0 if parent is None else parent.depth + 1
        return frame

    def freeze(self) -> Snapshot:
        """A snapshot. A waiting caller can't change, so all its callees share one copy of it."""
        waiting, frame = [], self.parent
        if frame is None or frame.snapshot is not None:
            return self._copy(None if frame is None else frame.snapshot)
        while frame is not None and frame.snapshot is None:
            waiting.append(frame)
            frame = frame.parent
        parent = None if frame is None else frame.snapshot
        for frame in reversed(waiting):
            parent = frame.snapshot = frame._copy(parent)
        return self._copy(parent)

    def stack(self) -> list[Frame]:
        """This frame and its callers, innermost first."""
        return list(outwards(self))

    def visible(self) -> Frame:
        """This frame, or the nearest caller that runs the user's code."""
        frame = self
        while frame.code.hidden and frame.parent is not None:
            frame = frame.parent
        return frame

    def _copy(self, parent: Snapshot | None) -> Snapshot:
        handled, generator = self.handled, self.generator
        place = self.real, self.globals, self.at, self.pc, self.then, self.resumer
        held = list(map(ref_of, self.slots)), handled and handled.ref, generator and generator.ref
        return tuple.__new__(FrameState, (*place, *held, parent))  # The constructor is slower.


AnyFrame = TypeVar("AnyFrame", Frame, Snapshot)


def outwards(frame: AnyFrame | None) -> Iterator[AnyFrame]:
    """A frame, or a snapshot of one, and then its callers."""
    while frame is not None:
        yield frame
        frame = frame.parent


def has_handler(frames: Iterable[Snapshot]) -> bool:
    return any(code_of(frame.real).handler(frame.at) is not None for frame in frames)
