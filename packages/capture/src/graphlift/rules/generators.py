"""The methods of generators, and `yield from`."""

from __future__ import annotations

import sys
from types import GeneratorType

from graphlift.bytecode import primitives
from graphlift.bytecode.code import ITERATOR_SLOTS
from graphlift.interp import generators
from graphlift.interp.functions import run
from graphlift.interp.generators import body_of, resume, status_of
from graphlift.interp.machine import Machine
from graphlift.interp.registry import Result, rule
from graphlift.standins import generators as standins
from graphlift.trace.exceptions import Thrown, Unchained, is_error, is_error_class
from graphlift.trace.frames import Resumer
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Value
from graphlift_native import CREATED, FINISHED, SUSPENDED, reraise


@rule(GeneratorType.__next__)
def advance(trace: Trace, generator: Value) -> Result:
    return resume(trace, generator, NONE, Resumer.NEXT)


@rule(GeneratorType.send)
def send(trace: Trace, generator: Value, value: Value) -> Result:
    return resume(trace, generator, value, Resumer.NEXT)


@rule(primitives.send_to)
def send_to(trace: Trace, receiver: Value, value: Value) -> Result | None:
    if trace.guard_type(receiver) is not GeneratorType:
        return None
    return resume(trace, receiver, value, Resumer.SEND)


@rule(GeneratorType.throw)
def throw(trace: Trace, generator: Value, *args: Value) -> Result | None:
    if len(args) == 3 and sys.version_info < (3, 12) and is_error(trace, args[1], BaseException):
        if trace.guard_identity(args[0]) is args[1].cls:
            return run(trace, standins.throw_with_traceback, generator, args[1], args[2])
    if len(args) != 1:
        return None
    error = args[0]
    if is_error_class(trace, error):
        return run(trace, standins.throw_new, generator, error)
    return _throw_into(trace, generator, error) if is_error(trace, error, BaseException) else None


def _throw_into(trace: Trace, generator: Value, error: Value) -> Result | None:
    assert isinstance(trace, Machine)
    body = body_of(trace, generator)
    if status_of(trace, body) not in (CREATED, SUSPENDED):
        return None
    assert body.frame is not None
    sending = body.frame.code.delegation(body.frame.pc)
    if sending is not None and body.frame.handled is not None:
        return None  # The receiver runs without seeing what this frame handles.
    frame = generators.enter(trace, generator, Resumer.NEXT)
    trace.pending = None
    trace.push(frame)
    if sending is None:
        frame.at = frame.pc - 1
        raise Thrown(error, within=frame)
    # As if the frame were at its SEND again, and waited for the receiver.
    (_, send_instruction), after = frame.code.decode(sending)
    frame.at, frame.pc, frame.then = sending, after, send_instruction.then
    return run(trace, standins.throw_to, frame.slots[-ITERATOR_SLOTS], error)


@rule(reraise)
def raise_unchained(trace: Trace, error: Value) -> Value | None:
    if not trace.frame.code.hidden:
        return None
    raise Unchained(error)


@rule(GeneratorType.close)
def close(trace: Trace, generator: Value) -> Result | None:
    body = body_of(trace, generator)
    status = status_of(trace, body)
    if status == SUSPENDED and body.frame is not None:
        if generators.has_cleanup(body.frame):
            return run(trace, standins.close_generator, generator)
        generators.close_receivers(trace, body.frame)
    if status in (CREATED, SUSPENDED):
        body.move(trace, FINISHED)
    return NONE if body.status == FINISHED else None
