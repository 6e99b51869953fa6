"""Interpreting one call in a trace of its own, from which there is always a way back."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from graphlift import limits
from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import Operation
from graphlift.bytecode.code import Code
from graphlift.interp.loop import End, interpret
from graphlift.interp.machine import Machine
from graphlift.interruptions import failures
from graphlift.reasons import Reason
from graphlift.recorder.interception import Bypasses
from graphlift.regions.speculation import QUIET_FRAMES, Quiet, Speculation, quiet_warnings, refusal
from graphlift.summaries.arguments import Unfit
from graphlift.trace.frames import Frame
from graphlift.trace.restored import is_as_on_entry
from graphlift.trace.trace import CallState, PathOf
from graphlift.trace.values import Sourced, Value
from graphlift_native import call_under
from graphlift_sources import Source


class _Repeatable(Speculation):
    """An operation that raises or warns is left for the caller's trace, where that shows once."""

    quiet: Quiet
    library: Adapter | None = None  # of the latest operation

    def allow(
        self, adapter: Adapter, operation: Operation, arrays: Sequence[Value], args: Sequence[Any]
    ) -> None:
        if operation.opaque:
            raise refusal("it calls an operator whose code is unknown")
        super().allow(adapter, operation, arrays, args)
        self.library = adapter

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        warns = self.library.warning_always() if self.library else contextlib.nullcontext()
        try:
            with warns:
                result = call_under(QUIET_FRAMES, function, args, kwargs or None)
            if not self.quiet.has_matched:
                return result
        except failures():
            pass  # As the refusal's context, it would keep every caller's frame in a cycle.
        raise refusal("an operation in it raises or warns")


class Isolated(Machine):
    free_indices: list[Source]

    def __init__(self, caller: Machine) -> None:
        policy = dataclasses.replace(caller.policy, changes={}, readable=lambda _: "input")
        super().__init__(policy, caller.meter.ledger)
        self.speculating, self.impure = _Repeatable(self), caller.impure
        shadows = caller.shadows.items() if caller.journals else ()
        self.stale = {key for key, one in shadows if not is_as_on_entry(caller, one)}
        self.free_indices = []
        self._known_states = 0
        self.height = 0  # the depth of its deepest frame
        # A frame's scope is an index into this: a module, and the scope in which it was called.
        self.modules: list[tuple[Source, PathOf, int]] = []

    def call(self, frame: Frame) -> Value:
        """Run the frame to its return. It has no caller here."""
        self.frame, frame.scope = frame, "-1"
        del frame
        with quiet_warnings() as self.speculating.quiet:
            ending = interpret(self, lambda: None)
        if ending.end is not End.RETURN or ending.value is None:
            raise Unfit
        if any(action.until is None for action in self.actions):
            raise Unfit
        return ending.value

    def culprits(self) -> list[Code]:
        """After a failure, the code of the calls within this one that would fail alike."""
        if self.frame is not None:
            return [frame.code for frame in self.frame.stack()]
        return [code for code, operations in self.worked.items() if operations == self.time]

    def take_back(self) -> None:
        """Leave the libraries as they were before the call."""
        self.state(Bypasses).leave()
        for undo in reversed([*self.speculating.restore, *self.undo]):
            undo()

    def push(self, frame: Frame) -> None:
        super().push(frame)
        self.height = max(self.height, frame.depth)
        is_long = self.steps > limits.SUMMARY_STEPS or self.height >= limits.DEPTH_STRIDE
        if is_long or self._is_unfit() or id(frame.real) in self.meter.ledger.plain:
            self.alert = Reason.LIMIT

    def pop(self, finished: bool = True) -> Frame:
        if self._is_unfit():  # The frames that are to blame are still there.
            raise Unfit
        return super().pop(finished)

    def scope_of(self, module: Sourced, path_of: PathOf) -> str:
        self.modules.append((module.source, path_of, int(self.frame.scope)))
        return str(len(self.modules) - 1)

    def _is_unfit(self) -> bool:
        if self.class_writes or self.undo or not self.is_self_contained:
            return True
        if len(self.states) > self._known_states:
            if not all(issubclass(cls, CallState) for cls in self.states):
                return True
            self._known_states = len(self.states)
        return not self.shadows.keys().isdisjoint(self.stale)
