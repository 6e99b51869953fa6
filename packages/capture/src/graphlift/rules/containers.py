"""The protocols of any container: length, items and membership."""

from __future__ import annotations

import operator
import sys
from types import WrapperDescriptorType

from graphlift.bytecode import primitives
from graphlift.interp.calls import call, call_for_effect, call_member, call_special
from graphlift.interp.functions import run
from graphlift.interp.iteration import is_iterable
from graphlift.interp.operators import negation
from graphlift.interp.registry import C_METHODS, Result, rule
from graphlift.reasons import Break, Reason
from graphlift.recorder.metadata import array_length
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.operations import record
from graphlift.recorder.overrides import guard_member
from graphlift.rules.typing import subscript_class
from graphlift.standins import special_methods as standins
from graphlift.standins.iterators import found_by_iterating
from graphlift.trace.exceptions import thrown
from graphlift.trace.frames import Frame
from graphlift.trace.identity import is_none
from graphlift.trace.members import lookup, title_of
from graphlift.trace.trace import Trace
from graphlift.trace.values import FALSE, NONE, Constant, Sourced, Value, new_record

_PLAIN_GETTERS = {id(cls): Constant(cls.__getitem__) for cls in (list, tuple, dict)}
_LENGTHS = [(cls.__len__,) for cls in (list, dict, set)]


@rule(len)
def length(trace: Trace, value: Value) -> Result | None:
    if adapter := array_adapter(value):
        guard_member(trace, value, "__len__")
        return array_length(trace, adapter, value)
    method = lookup(trace, trace.guard_type(value), "__len__")
    if method is None:
        raise thrown(TypeError, f"object of type '{title_of(trace, value.cls)[:200]}' has no len()")
    if type(method.real) is WrapperDescriptorType:
        return call_member(trace, method, value)
    return run(trace, standins.checked_length, value)


@rule(standins.as_length)
def as_length(trace: Trace, count: Value) -> Value | None:
    """The length of a builtin container, which most such methods pass on, needs no checks."""
    if type(count) is Constant and count.cls is int:
        return count if 0 <= count.real <= sys.maxsize else None
    is_length = type(count) is Sourced and count.source.constants[:1] in _LENGTHS
    return count if is_length else None


@rule(operator.getitem)
def get_item(trace: Trace, container: Value, key: Value) -> Result | None:
    if adapter := array_adapter(container):
        return record(trace, adapter, operator.getitem, [container, key])
    cls = trace.guard_type(container)
    if (method := _PLAIN_GETTERS.get(id(cls))) is not None:
        return call(trace, method, [container, key])
    if issubclass(cls, type) and lookup(trace, cls, "__getitem__") is None:
        return subscript_class(trace, container, key)
    return call_special(trace, container, "__getitem__", key)


@rule(operator.setitem)
def set_item(trace: Trace, container: Value, key: Value, value: Value) -> Result:
    if adapter := array_adapter(container):
        return record(trace, adapter, operator.setitem, [container, key, value])
    return call_for_effect(trace, container, "__setitem__", key, value)


@rule(operator.delitem)
def delete_item(trace: Trace, container: Value, key: Value) -> Result:
    return call_for_effect(trace, container, "__delitem__", key)


@rule(primitives.get_slice)
def get_slice(trace: Trace, container: Value, start: Value, stop: Value) -> Result:
    """It goes through `call`, where a subclass or a mode of an array library has its say."""
    return call(trace, Constant(operator.getitem), [container, new_slice(trace, start, stop)])


@rule(primitives.set_slice)
def set_slice(trace: Trace, value: Value, container: Value, start: Value, stop: Value) -> Result:
    key = new_slice(trace, start, stop)
    return call(trace, Constant(operator.setitem), [container, key, value])


@rule(operator.contains)
def contains(trace: Trace, container: Value, item: Value) -> Result:
    if array_adapter(container):
        raise Break(Reason.ARRAY_DATA, "a test of membership")
    cls = trace.guard_type(container)
    method = lookup(trace, cls, "__contains__")
    if method is None:
        if not is_iterable(trace, container):
            raise Break(Reason.UNKNOWN_OPERAND, "a test of membership")
        return run(trace, found_by_iterating, container, item)
    if is_none(trace, method):
        raise Break(Reason.ERROR, "it isn't a container")
    if type(method.real) not in C_METHODS:
        return run(trace, standins.truth_of_contains, container, item)
    return call_member(trace, method, container, [item])


@rule(primitives.lacks)
def lacks(trace: Trace, container: Value, item: Value) -> Result:
    result = contains(trace, container, item)
    if isinstance(result, Frame):
        return run(trace, primitives.lacks, container, item)
    return negation(trace, result)


@rule(standins.is_same_item)
def same_item(trace: Trace, left: Value, right: Value) -> Value | None:
    """Containers try `is` before `==`. For ints and strings `==` suffices, and saves a guard."""
    return FALSE if trace.guard_type(left) in (int, bool, str, bytes) else None


@rule(slice)
def new_slice(trace: Trace, first: Value, second: Value | None = None, step: Value = NONE) -> Value:
    start, stop = (NONE, first) if second is None else (first, second)
    return new_record(slice, slice, start=start, stop=stop, step=step)
