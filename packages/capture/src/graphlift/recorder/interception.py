"""Libraries that let a program override their operations, by a subclass or by a mode.

An override is the program's own Python, so it is interpreted, and only the operation that it comes
down to is a node. Until then the recorder refuses the call, and the interpreter asks the library's
`Interception` for the frame that takes its place. No node may reach an override a second time, so
recording, compiling and the graph itself all run in a *bypass*, which turns overrides off.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import Operation
from graphlift.trace.frames import Frame
from graphlift.trace.trace import CallState, Trace
from graphlift.trace.values import Keywords, Sourced, Value
from graphlift_guards import Guard

Bypass = Callable[[], contextlib.AbstractContextManager[object]]


class Interception(CallState):
    """What one trace knows of one library's overrides. This base is for a library with none."""

    has_modes = False  # whether a mode is in force where the trace stands

    def agrees(self, trace: Trace) -> bool:
        return not trace.state(type(self)).has_modes

    def begin(self, trace: Trace) -> None:
        """Guard the modes on entry. This comes before any guard on an array."""

    def refuse(self, trace: Trace, array: Value | None) -> None:
        """Break if an override would see an operation on this array, or on none."""

    def is_overridden(self, trace: Trace, operands: Sequence[Value]) -> bool:
        """Whether one would see an operation on these values."""
        return False

    def redirect(
        self, trace: Trace, function: Any, args: Sequence[Value], kwargs: Keywords
    ) -> Value | Frame | None:
        """What takes the place of a call that was refused, if anything does."""
        return None

    def attribute(self, trace: Trace, array: Value, name: str) -> Value | Frame | None:
        """An attribute that isn't read as a plain array's is."""
        return None

    def keywords(self, trace: Trace, function: Any, kwargs: Keywords) -> Keywords:
        """A call's keywords, after a mode that does nothing but fill in defaults."""
        return kwargs

    def revise(
        self, trace: Trace, operation: Operation, arrays: Sequence[Value], operands: Sequence[Value]
    ) -> Operation:
        """What an operation does, given the classes of its arrays. It may break.

        `operands` are all of its arguments that aren't fixed yet.
        """
        return operation

    def run(
        self, trace: Trace, function: Any, call: Callable[[], Any], arrays: Sequence[Value]
    ) -> Any:
        """Make the real call of an opaque operation, inside which overrides may run."""
        return call()

    def guards(self, trace: Trace, array: Sourced) -> Sequence[Guard] | None:
        """For an input that an override would see being read: guards that fix its sizes too."""
        return None

    def unseen(self, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A function for a guard to call on an input, such that no override sees that."""
        return read


INTERCEPTIONS: dict[Adapter, type[Interception]] = {}


def interception(trace: Trace, adapter: Adapter) -> Interception:
    return trace.state(INTERCEPTIONS.get(adapter, Interception))


def redirected(
    trace: Trace, function: Any, args: Sequence[Value], kwargs: Keywords
) -> Value | Frame | None:
    """For a call that has just raised `Break`."""
    for cls in INTERCEPTIONS.values():
        if (result := trace.state(cls).redirect(trace, function, args, kwargs)) is not None:
            return result
    return None


class Bypasses(CallState):
    """Those that a trace has come to need. Each is in force from then until `leave`."""

    def __init__(self) -> None:
        self.needed: list[Bypass] = []
        self.after_effects: list[Bypass] = []  # for overrides that the segment leaves switched on
        self._open = contextlib.ExitStack()

    def agrees(self, trace: Trace) -> bool:
        return not (trace.state(Bypasses).needed or trace.state(Bypasses).after_effects)

    def enter(self, bypass: Bypass) -> None:
        if bypass not in self.needed:
            self.needed.append(bypass)
            self._open.enter_context(bypass())

    def leave(self) -> None:
        self._open.close()

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """For compiling, which comes after the segment's effects."""
        with contextlib.ExitStack() as stack:
            for bypass in dict.fromkeys([*self.needed, *self.after_effects]):
                stack.enter_context(bypass())
            yield


def call_within(bypass: Bypass, function: Callable[..., Any], *args: Any) -> Any:
    with bypass():
        return function(*args)
