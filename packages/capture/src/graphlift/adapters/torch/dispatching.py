"""Operations on wrapper subclasses, whose `__torch_dispatch__` runs inside the node on each call.

A graph runs before its segment's effects and after all of its reads. So the program's own dispatch
code must neither miss a write that is still to be made, nor make one that the segment would miss.
Either is a break. For the second, each call of that code is rehearsed just before torch makes it.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any

import graphlift_guards as guards
from graphlift.adapters.torch import private, subclasses
from graphlift.adapters.torch.function_state import DISPATCH, function_state
from graphlift.adapters.torch.new_tensors import settle_attributes
from graphlift.adapters.torch.rehearsal import Rehearsal
from graphlift.adapters.torch.tensors import TORCH
from graphlift.arrays.operations import Operation
from graphlift.interruptions import failures
from graphlift.introspection import peek_member
from graphlift.reasons import Break, Reason, Stop
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.operations import OperationFailed
from graphlift.trace.members import name_of
from graphlift.trace.recipes import Action
from graphlift.trace.trace import Trace
from graphlift.trace.values import Value

_SCOPES = (private.NoOverrides, private.NoSubclassOverrides)


def _wrappers(arrays: Sequence[Value]) -> list[type]:
    return [cls for array in arrays for cls in subclasses.wrapper_classes(array.real)]


def _is_foreign(cls: type) -> bool:
    return not cls.__module__.startswith("torch.")


def foreign_wrapper(arrays: Sequence[Value]) -> type | None:
    """The class of a wrapper among them or inside them that isn't torch's own."""
    return next(filter(_is_foreign, _wrappers(arrays)), None)


def through_dispatch(
    trace: Trace, operation: Operation, arrays: Sequence[Value], operands: Sequence[Value]
) -> Operation:
    is_dispatched = any(subclasses.is_wrapper(type(array.real)) for array in arrays)
    if not is_dispatched or operation is subclasses.READS_ATTRIBUTE:
        return operation
    if operation.resizes:
        raise Break(Reason.RESIZED)
    for array in arrays:
        settle_attributes(trace, array)
    if (cls := foreign_wrapper(arrays)) is not None:
        if operation.writes:
            raise Break(Reason.UNKNOWN_ARRAY, f"a write may change attributes of {name_of(cls)}")
        if trace.journals or any(map(_is_visible, trace.actions)):
            raise Break(Reason.UNKNOWN_ARRAY, f"{name_of(cls)} could read an earlier write")
        if operation.opaque or not all(map(_is_foreign, _wrappers(arrays))):  # It can't start over.
            raise Break(Reason.UNKNOWN_ARRAY, f"other Python would run around {name_of(cls)}'s")
        for value in operands:  # The handler may decide by any number.
            if array_adapter(value) is None:
                trace.guard_value(value)
    return operation._replace(stateful=True, opaque=True, specialises=True)


def _is_visible(action: Action) -> bool:
    """Whether it is a pending effect on more than the trace's own tensors and torch's scopes."""
    make = action.recipe.make
    is_own = make is subclasses.set_attribute or getattr(make, "__objclass__", None) in _SCOPES
    return action.until is None and not is_own


class _Unproven(BaseException):
    """Stops an operation before a handler runs. Those that have run have only computed."""


class _Prompter:
    """A profile function, which sees each call that torch makes of these handlers."""

    def __init__(self, trace: Trace, handlers: set[CodeType]) -> None:
        self.trace, self.handlers = trace, handlers
        self.guards: list[Any] = []
        self.readings: list[Any] = []  # the ambient state that was asked for, as calls
        self.running: FrameType | None = None

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        if event == "return" and frame is self.running:
            self.running = None
        elif event == "call" and self.running is None and frame.f_code in self.handlers:
            self.running = frame
            rehearsal = Rehearsal(self.trace)
            try:
                self.keep(rehearsal, rehearsal.prove(_arguments(frame)))
            except Stop as stop:
                raise _Unproven(stop.detail or stop.reason.text) from None
            except failures() as error:  # It must not pass for an error of the operation.
                raise _Unproven(f"interpreting it raised {type(error).__name__}") from None
            finally:
                rehearsal.close()

    def keep(self, rehearsal: Rehearsal, needed: Sequence[Any]) -> None:
        """Torch's state differs inside a handler, and follows from that on entry."""
        ambient = {one.source for one in rehearsal.readings if one is not rehearsal.outer_exception}
        for guard in needed:
            if type(guard) is guards.Equals and guard.source in ambient:
                self.readings.append(guard.source.constants)
            else:
                self.guards.append(guard)


def _arguments(frame: FrameType) -> list[Any]:
    """Torch passes the class, the operator, the types, `args` and `kwargs`, all by position."""
    names, rest, _, values = inspect.getargvalues(frame)
    named = [values[name] for name in names[: frame.f_code.co_argcount]]
    return [*named, *(values[rest] if rest else ())][:5]


def _handler(cls: type) -> CodeType:
    member = peek_member(cls, DISPATCH)
    if type(member) is not classmethod or type(member.__func__) is not FunctionType:
        raise Break(Reason.UNKNOWN_ARRAY, f"{name_of(cls)}.{DISPATCH} is no plain class method")
    return member.__func__.__code__


def rehearsed(trace: Trace, run: Callable[[], Any], arrays: Sequence[Value]) -> Any:
    """Run an operation on foreign wrappers, or break if their code might do more than compute."""
    classes = _wrappers(arrays)
    name = f"{name_of(classes[0])}.{DISPATCH}"
    if sys.getprofile() is not None:  # A profiler can't always be put back.
        raise Break(Reason.UNKNOWN_ARRAY, f"{name}, while a profiler runs")
    function_state(trace).switch(trace)
    prompter, rewind = _Prompter(trace, set(map(_handler, classes))), TORCH.saved_state(())
    sys.setprofile(prompter)
    try:
        result = run()
    except OperationFailed as failed:
        if type(failed.args[0]) is not _Unproven:
            raise
        assert rewind is not None
        rewind()
        raise Break(Reason.UNKNOWN_ARRAY, f"{name}: {failed.args[0]}") from None
    finally:
        sys.setprofile(None)
        prompter.running = None
    for reading in prompter.readings:
        trace.guard_value(trace.ambient(*reading))
    for guard in prompter.guards:
        trace.require(guard)
    return result
