"""Raising and handling exceptions."""

from __future__ import annotations

from graphlift.bytecode.code import ITERATOR_SLOTS
from graphlift.bytecode.ops import PUSH, Op
from graphlift.interp.handlers.linking import handles
from graphlift.interp.machine import Machine
from graphlift.reasons import Handover, Reason
from graphlift.standins.exceptions import instantiate_and_raise
from graphlift.trace.exceptions import (
    STOP_VALUE,
    TRACEBACK,
    field_of,
    handled_exception,
    is_error,
    is_error_class,
    set_cause,
)
from graphlift.trace.frames import Frame
from graphlift.trace.identity import is_none
from graphlift.trace.values import NO_KEYWORDS, NONE, UNBOUND, Constant


@handles(Op.RAISE)
def raise_statement(trace: Machine, frame: Frame, count: int) -> bool:
    if count == 0:
        error = handled_exception(trace)
        if is_none(trace, error):
            raise Handover(Reason.ERROR, "there is no exception to raise again")
        trace.unwind(error, adds_entry=False)
        return True
    error, *cause = operands = frame.slots[-count:]
    for value in operands:
        is_valid = is_error(trace, value, BaseException) or is_error_class(trace, value)
        if not is_valid and (value is error or not is_none(trace, value)):
            raise Handover(Reason.ERROR, "what is raised isn't an exception")
    if any(issubclass(value.cls, type) for value in operands):
        return trace.perform(Constant(instantiate_and_raise), operands, NO_KEYWORDS, count, PUSH)
    if cause:
        set_cause(trace, error, cause[0])
    trace.raise_error(error)
    return True


@handles(Op.RERAISE)
def reraise(trace: Machine, frame: Frame, _: None) -> bool:
    trace.unwind(frame.slots[-1], adds_entry=False)
    return True


@handles(Op.PUSH_HANDLED)
def push_handled(trace: Machine, frame: Frame, _: None) -> None:
    frame.slots.insert(-1, frame.handled or NONE)
    frame.handled = frame.slots[-1]


@handles(Op.POP_HANDLED)
def pop_handled(trace: Machine, frame: Frame, _: None) -> None:
    frame.handled = None if is_none(trace, frame.slots[-1]) else frame.slots[-1]
    frame.slots.pop()


@handles(Op.EXIT_WITH_ERROR)
def exit_with_error(trace: Machine, frame: Frame, has_self: bool) -> bool:
    error = frame.slots[-1]
    function, *args = [v for v in frame.slots[-4 - has_self : -3] if v is not UNBOUND]
    args += trace.class_value(trace.guard_type(error)), error, field_of(trace, error, TRACEBACK)
    return trace.perform(function, args, NO_KEYWORDS, 0, PUSH)


@handles(Op.CLEANUP_THROW)
def cleanup_throw(trace: Machine, frame: Frame, _: None) -> bool:
    error = frame.slots[-1]
    if not is_error(trace, error, StopIteration):
        trace.unwind(error, adds_entry=False)
        return True
    value = field_of(trace, error, STOP_VALUE)
    frame.slots[-2 - ITERATOR_SLOTS :] = [*(NONE, UNBOUND)[:ITERATOR_SLOTS], value]
    return False
