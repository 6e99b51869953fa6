"""The state behind `__torch_function__`: the stack of modes, and the switch that turns it off.

The trace keeps a shadow of both, and their real state is bypassed. A change is an effect, so it is
made at a break or at an error. One that the segment takes back again costs nothing.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from graphlift.adapters.torch import private, subclasses
from graphlift.adapters.torch.private import DeviceContext
from graphlift.adapters.torch.tensors import TORCH
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_state
from graphlift.recorder.interception import Bypasses
from graphlift.recorder.operands import array_adapter
from graphlift.trace.mappings import attributes_of
from graphlift.trace.members import has_member, lookup
from graphlift.trace.recipes import Action, Recipe
from graphlift.trace.trace import CallState, Trace
from graphlift.trace.values import Output, Value

HOOK, DISPATCH = "__torch_function__", "__torch_dispatch__"


class Switch(enum.IntEnum):
    ON = 0
    MODES_ONLY = 1
    OFF = 2


class ModesAside:
    """A bypass, in which the stack is empty."""

    def __enter__(self) -> None:
        self.modes = [private.pop_mode() for _ in range(private.count_modes())]

    def __exit__(self, *_: object) -> None:
        while self.modes:
            private.push_mode(self.modes.pop())


class _Change(NamedTuple):
    """A push or a pop that is still among the effects."""

    mode: Value
    is_push: bool
    action: Action | None


class _Scope(NamedTuple):
    manager: Value
    before: Switch
    action: Action | None


class FunctionState(CallState):
    def __init__(self) -> None:
        self.stack: list[Value] = []
        self.is_watched_on_entry = False  # by a mode that would notice a guard
        self.is_hiding = False  # whether subclasses are bypassed
        self.is_suspended = False  # while a call is recorded that torch shows to no override
        self.changes: list[_Change] = []
        self.scopes: list[_Scope] = []
        self.position: Switch | None = None

    def agrees(self, trace: Trace) -> bool:
        state = trace.state(FunctionState)
        is_busy = state.stack or state.changes or state.scopes or state.is_suspended
        return not (is_busy or state.is_hiding or state.position)

    def begin(self, trace: Trace) -> None:
        count = trace.guard_value(trace.ambient(private.count_modes))
        if count:
            self.stack = [trace.ambient(private.mode_at, at) for at in range(count)]
            self.is_watched_on_entry = bool(self.modes(trace)) and self.is_watched(trace)
            trace.state(Bypasses).enter(ModesAside)

    def switch(self, trace: Trace) -> Switch:
        if self.position is None:
            is_on, is_off = [trace.guard_value(trace.ambient(read)) for read in private.SWITCH]
            self.position = Switch.ON if is_on else Switch.OFF if is_off else Switch.MODES_ONLY
        return self.position

    def modes(self, trace: Trace) -> list[Value]:
        """Those in force, the innermost last."""
        return self.stack if self.stack and self.switch(trace) is not Switch.OFF else []

    def is_watched(self, trace: Trace) -> bool:
        """Whether a mode is in force that may do more than choose a device."""
        return not all(_is_default_device(trace, mode) for mode in self.modes(trace))

    def has_hook(self, trace: Trace, value: Value) -> bool:
        """Whether it is a tensor whose class has a `__torch_function__`, switched on or not."""
        if array_adapter(value) is None or not issubclass(type(value.real), torch.Tensor):
            return False
        cls = type(value.real) if type(value) is Output else trace.guard_type(value)
        return self.note_class(trace, cls)

    def note_class(self, trace: Trace, cls: type) -> bool:
        """Whether a class of tensors has a `__torch_function__`, which is then bypassed."""
        if cls in subclasses.PLAIN or has_member(trace, cls, HOOK, private.no_function):
            return False
        self.switch(trace)  # The bypass is about to change it.
        self.is_hiding = True
        trace.state(Bypasses).enter(private.NoSubclassOverrides)
        return True

    def overrides(self, trace: Trace, value: Value) -> bool:
        return self.has_hook(trace, value) and self.switch(trace) is Switch.ON

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        before, self.is_suspended = self.is_suspended, True
        try:
            yield
        finally:
            self.is_suspended = before

    def push(self, trace: Trace, mode: Value) -> None:
        last = self.changes[-1] if self.changes else None
        if last is not None and not last.is_push and last.mode is mode:
            _take_back(trace, self.changes.pop().action)
        elif trace.speculating is not None:
            raise Break(Reason.SUBGRAPH, "it changes the library's state")
        else:
            action = _effect(trace, private.push_mode, mode)
            self.changes.append(_Change(mode, True, action))
            trace.state(Bypasses).after_effects.append(ModesAside)
        self.stack.append(mode)

    def pop(self, trace: Trace) -> Value:
        if not self.stack:
            raise Break(Reason.ERROR, "there is no mode to leave")
        mode = self.stack.pop()
        if self.changes and self.changes[-1].is_push and trace.speculating is None:
            _take_back(trace, self.changes.pop().action)
        else:
            self.changes.append(_Change(mode, False, _effect(trace, private.pop_mode)))
        return mode

    def enter(self, trace: Trace, manager: Value, least: Switch) -> None:
        if any(scope.manager is manager for scope in self.scopes):
            raise Break(Reason.UNKNOWN_OPERAND, "a scope that is open already")
        before = self.switch(trace)
        action = _effect(trace, manager.cls.__enter__, manager)
        self.scopes.append(_Scope(manager, before, action))
        self.position = max(before, least)

    def leave(self, trace: Trace, manager: Value) -> bool:
        """Only the segment that entered a block knows the state that comes back at its end."""
        if not self.scopes or self.scopes[-1].manager is not manager:
            return False
        _, self.position, action = self.scopes.pop()
        _take_back(trace, action)
        return True


def function_state(trace: Trace) -> FunctionState:
    guard_state(trace, TORCH)
    return trace.state(FunctionState)


def _effect(trace: Trace, function: Any, *args: Value) -> Action | None:
    """Nothing stops inside a region, which leaves its blocks before it ends."""
    if trace.speculating is not None:
        trace.is_self_contained = False
        return None
    return trace.act(Recipe(function, tuple([value.ref for value in args])), *args)


def _take_back(trace: Trace, action: Action | None) -> None:
    if action is not None:
        action.until = trace.time


def _is_default_device(trace: Trace, mode: Value) -> bool:
    if trace.guard_type(mode) is not DeviceContext or private.place_on_device is None:
        return False
    member, own = lookup(trace, DeviceContext, HOOK), attributes_of(trace, mode)
    is_stock = member is not None and trace.guard_identity(member) is private.place_on_device
    return is_stock and own.get(trace, HOOK) is None and own.get(trace, "device") is not None
