"""Calls, and the instructions that come down to one; making a function, and leaving one."""

from __future__ import annotations

import functools
from types import CodeType
from typing import Any

from graphlift.bytecode.code import ITERATOR_SLOTS, NULL_BELOW_CALLABLE
from graphlift.bytecode.ops import PUSH, STOP, Op, Then
from graphlift.interp import generators
from graphlift.interp.attributes import get_attribute
from graphlift.interp.functions import new_function, set_function_part
from graphlift.interp.handlers.linking import handles
from graphlift.interp.handlers.variables import global_or_builtin
from graphlift.interp.iteration import is_iterable, measured_items
from graphlift.interp.machine import Finished, Machine
from graphlift.interp.selection import convert_branch
from graphlift.reasons import Break, Handover, Reason
from graphlift.standins.iterators import call_with_iterable
from graphlift.trace.concrete import any_dynamic
from graphlift.trace.frames import Frame, Resumer
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import entries_of
from graphlift.trace.shadows import Cursor
from graphlift.trace.values import NO_KEYWORDS, UNBOUND, Constant, Output, Value

_NULL_AT = 0 if NULL_BELOW_CALLABLE else 1  # beside a callable, unless it has a receiver
_GETATTR = Constant(getattr)


@handles(Op.LOAD_ATTR)
def load_attribute(trace: Machine, frame: Frame, argument: tuple[Value, Then]) -> bool:
    name, frame.then = argument
    owner = frame.slots.pop()
    trace.pending = _GETATTR, (owner, name), NO_KEYWORDS, (owner,)
    return trace.receive(get_attribute(trace, owner, name.real))


@handles(Op.APPLY)
def apply(trace: Machine, frame: Frame, argument: Any) -> bool:
    function, count, others, pops, tested, then = argument
    stack = frame.slots
    if tested and keeps_both_arms(trace, frame, stack[-tested:]):
        return True
    args = stack[-count:] if count else []
    for at in others:
        args.append(stack[at] if type(at) is int else at)
    return trace.perform(function, args, NO_KEYWORDS, pops, then)


def keeps_both_arms(trace: Machine, frame: Frame, operands: list[Value]) -> bool:
    """Whether a test of these has been run together with all that it chooses between."""
    if not any_dynamic(operands):
        return False
    read_global = functools.partial(global_or_builtin, trace, frame)
    diamond = convert_branch(trace, frame, operands, read_global)
    if diamond is not None and diamond.join is None:
        return_value(trace, frame, None)
    return diamond is not None


@handles(Op.ITERATE)
def iterate(trace: Machine, frame: Frame, argument: Any) -> bool | None:
    """As APPLY, with a fast path for an iterator that can't break."""
    cursor = frame.slots[-ITERATOR_SLOTS].shadow
    if trace.hook is not None or not isinstance(cursor, Cursor) or not cursor.immediate:
        return apply(trace, frame, argument)
    item = cursor.take(trace)
    if item.real is STOP:
        del frame.slots[-ITERATOR_SLOTS:]
        frame.pc = argument[-1].target
    else:
        frame.slots.append(item)
    return False


@handles(Op.CALL)
def call_function(trace: Machine, frame: Frame, argument: tuple[int, Any]) -> bool:
    count, names = argument
    stack, pops = frame.slots, count + 2
    if names is None:
        names, pops = stack[-1].real, pops + 1
    start = len(stack) - pops
    args = stack[start : start + count + 2]
    if args[_NULL_AT] is UNBOUND:
        del args[_NULL_AT]
    function = args.pop(0)
    kwargs = NO_KEYWORDS
    if names:
        kwargs = dict(zip(names, args[-len(names) :], strict=True))
        del args[-len(names) :]
    return trace.perform(function, args, kwargs, pops, PUSH)


@handles(Op.CALL_UNPACKED)
def call_unpacked(trace: Machine, frame: Frame, has_keywords: int) -> bool:
    pops = 4 if has_keywords else 3
    function, packed, *rest = [value for value in frame.slots[-pops:] if value is not UNBOUND]
    kwargs = entries_of(trace, rest[0]).whole(trace) if rest else NO_KEYWORDS
    if any(type(name) is not str for name in kwargs):
        raise Handover(Reason.ERROR, "keywords must be strings")
    try:
        args = measured_items(trace, packed)
    except Break:
        args = None
    if args is not None:
        return trace.perform(function, args, dict(kwargs), pops, PUSH)
    if type(packed) is not Output and not is_iterable(trace, packed):
        raise Handover(Reason.ERROR, "the arguments aren't iterable")
    return trace.perform(Constant(call_with_iterable), [function, packed], dict(kwargs), pops, PUSH)


@handles(Op.MAKE_FUNCTION)
def make_function(trace: Machine, frame: Frame, flags: int) -> None:
    code: CodeType = frame.slots[-1].real
    function, depth = new_function(trace, frame, code), 1
    for flag in (8, 16, 4, 2, 1):
        if flags & flag:
            depth += 1
            set_function_part(trace, function, flag, frame.slots[-depth])
    frame.slots[-depth:] = [function]


@handles(Op.RETURN)
def return_value(trace: Machine, frame: Frame, _: None) -> bool:
    value, resumer = frame.slots[-1], frame.resumer
    if resumer and resumer is Resumer.NEXT and value.cls is None:
        is_none(trace, value)  # May refuse, so it is asked while the frame is still there.
    trace.pop()
    if trace.frame is None:
        raise Finished(value, raised=False)
    trace.receive(generators.returned(trace, resumer, value) if resumer else value)
    return True


@handles(Op.YIELD)
def yield_value(trace: Machine, frame: Frame, _: None) -> bool:
    value = frame.slots.pop()
    trace.pop(finished=False)
    trace.receive(generators.yielded(frame.resumer, value))
    return True
