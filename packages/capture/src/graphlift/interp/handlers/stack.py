"""The stack, and jumps."""

from __future__ import annotations

import operator
from typing import Any

from graphlift.bytecode.ops import Finish, Op, Then
from graphlift.interp.handlers.calling import keeps_both_arms
from graphlift.interp.handlers.linking import Handler, handles
from graphlift.interp.machine import Machine
from graphlift.reasons import Handover, Reason
from graphlift.trace.frames import Frame
from graphlift.trace.identity import is_none
from graphlift.trace.sequences import new_list
from graphlift.trace.values import NO_KEYWORDS, NONE, Constant, Output, Sourced, Value, new_tuple

_BOOL, _IS = Constant(bool), Constant(operator.is_)


@handles(Op.NOP)
def nothing(trace: Machine, frame: Frame, _: None) -> None:
    pass


@handles(Op.SEQUENCE)
def sequence(trace: Machine, frame: Frame, parts: list[tuple[Handler, Any]]) -> bool | None:
    switched = None
    for handler, argument in parts:
        switched = handler(trace, frame, argument)
    return switched


@handles(Op.UNSUPPORTED)
def unsupported(trace: Machine, frame: Frame, name: str) -> None:
    raise Handover(Reason.UNKNOWN_INSTRUCTION, name)


@handles(Op.LOAD_CONST)
def load_const(trace: Machine, frame: Frame, value: Value) -> None:
    frame.slots.append(value)


@handles(Op.POP)
def pop(trace: Machine, frame: Frame, count: int) -> None:
    del frame.slots[-count:]


@handles(Op.COPY)
def copy(trace: Machine, frame: Frame, depth: int) -> None:
    frame.slots.append(frame.slots[-depth])


@handles(Op.SWAP)
def swap(trace: Machine, frame: Frame, depth: int) -> None:
    stack = frame.slots
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


@handles(Op.JUMP)
def jump(trace: Machine, frame: Frame, target: int) -> None:
    frame.pc = target


@handles(Op.LOOP)
def loop(trace: Machine, frame: Frame, target: int) -> None:
    frame.pc = target
    trace.count_iteration(frame)


@handles(Op.JUMP_IF_NONE)
def jump_if_none(trace: Machine, frame: Frame, argument: tuple[int, bool]) -> bool | None:
    target, when = argument
    value = frame.slots[-1]
    if type(value) is Output or target <= frame.at:
        return trace.perform(_IS, [value, NONE], NO_KEYWORDS, 1, Then(Finish.BRANCH, target, when))
    if is_none(trace, value) == when:
        frame.pc = target
    frame.slots.pop()
    return None


@handles(Op.BRANCH)
def branch(trace: Machine, frame: Frame, then: Then) -> bool | None:
    value = frame.slots[-1]
    is_flag = type(value.real) is bool and type(value) is not Output
    if not is_flag or then.target <= frame.at or (type(value) is Sourced and value.dynamic):
        is_past = keeps_both_arms(trace, frame, [value])
        return is_past or trace.perform(_BOOL, [value], NO_KEYWORDS, 1, then)
    if trace.guard_value(value) is then.when:
        frame.pc = then.target
    frame.slots.pop()
    return None


@handles(Op.BUILD_TUPLE)
def build_tuple(trace: Machine, frame: Frame, count: int) -> None:
    start = len(frame.slots) - count
    frame.slots[start:] = [new_tuple(frame.slots[start:])]


@handles(Op.BUILD_LIST)
def build_list(trace: Machine, frame: Frame, count: int) -> None:
    start = len(frame.slots) - count
    frame.slots[start:] = [new_list(frame.slots[start:])]
