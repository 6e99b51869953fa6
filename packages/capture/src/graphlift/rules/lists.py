"""Changing lists and deques."""

from __future__ import annotations

from collections import deque
from typing import Any

from graphlift.interp.functions import interpret_as, run
from graphlift.interp.iteration import is_iterable, listed, measured_items
from graphlift.interp.registry import Result, methods, rule, rule_for_each
from graphlift.rules.sequences import bounds_of, index_of, refuse_own_length
from graphlift.standins import sequences as standins
from graphlift.trace.exceptions import thrown
from graphlift.trace.sequences import check_size, items_of
from graphlift.trace.threads import refuse_take
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, ONE, Constant, Value

_LISTS = (list, deque)


@rule_for_each(*methods(_LISTS, "append appendleft"))
def add(method: Any, trace: Trace, value: Value, item: Value) -> Value:
    items_of(trace, value).change(trace, method.__name__, item)
    return NONE


@rule_for_each(*methods(_LISTS, "clear reverse"))
def change_in_place(method: Any, trace: Trace, value: Value) -> Value:
    refuse_take(trace, value)
    items_of(trace, value).change(trace, method.__name__)
    return NONE


@rule_for_each(*methods(_LISTS, "extend extendleft __iadd__"))
def extend(method: Any, trace: Trace, value: Value, more: Value) -> Result:
    name = "extendleft" if method.__name__ == "extendleft" else "extend"
    base = method.__objclass__
    returned = value if method.__name__ == "__iadd__" else NONE
    values = (measured_items if base is list and more is not value else listed)(trace, more)
    if values is None:
        add = Constant(base.appendleft if name == "extendleft" else base.append)
        return run(trace, standins.add_each, add, value, more, returned)
    items_of(trace, value).change(trace, name, list(values))
    return returned


interpret_as(list.__init__, standins.initialise_list)


@rule(*methods(_LISTS, "insert"))
def insert(trace: Trace, value: Value, index: Value, item: Value) -> Value | None:
    shadow, at = items_of(trace, value), index_of(trace, index)
    items = shadow.whole(trace) if shadow.base is deque else None
    if type(items) is deque and len(items) == items.maxlen:
        raise thrown(IndexError, "deque already at its maximum size")
    shadow.change(trace, "insert", at, item)
    return NONE


@rule(list.pop)
def pop(trace: Trace, value: Value, index: Value | None = None) -> Value:
    refuse_take(trace, value)
    shadow, at = items_of(trace, value), -1 if index is None else index_of(trace, index)
    count = len(shadow.whole(trace))
    if not -count <= at < count:
        raise thrown(IndexError, "pop index out of range" if count else "pop from empty list")
    return shadow.change(trace, "pop", at) or NONE


@rule_for_each(deque.pop, deque.popleft)
def pop_end(method: Any, trace: Trace, value: Value) -> Value:
    refuse_take(trace, value)
    shadow = items_of(trace, value)
    if not shadow.whole(trace):
        raise thrown(IndexError, "pop from an empty deque")
    return shadow.change(trace, method.__name__) or NONE


@rule(deque.rotate)
def rotate(trace: Trace, value: Value, steps: Value = ONE) -> Value:
    refuse_take(trace, value)
    items_of(trace, value).change(trace, "rotate", index_of(trace, steps))
    return NONE


@rule(list.__imul__)
def repeat_in_place(trace: Trace, value: Value, count: Value) -> Value:
    refuse_take(trace, value)
    shadow, times = items_of(trace, value), index_of(trace, count)
    check_size(len(shadow.whole(trace)) * times)
    shadow.change(trace, "__imul__", times)
    return value


def _index_in(trace: Trace, value: Value, key: Value) -> int:
    shadow = items_of(trace, value)
    index, count = index_of(trace, key), len(shadow.whole(trace))
    refuse_own_length(trace, value, index)
    if not -count <= index < count:
        place = "list assignment" if shadow.base is list else "deque"
        raise thrown(IndexError, f"{place} index out of range")
    return index


@rule(*methods(_LISTS, "__setitem__"))
def assign(trace: Trace, value: Value, key: Value, item: Value) -> Result | None:
    shadow = items_of(trace, value)
    if trace.guard_type(key) is not slice:
        shadow.assign(trace, _index_in(trace, value, key), item)
        return NONE
    if shadow.base is not list:
        return None
    refuse_take(trace, value)
    bounds, values = bounds_of(trace, key), listed(trace, item)
    if values is None:
        is_valid = is_iterable(trace, item)
        return run(trace, standins.assign_collected, value, key, item) if is_valid else None
    if bounds.step not in (None, 1) and len(values) != len(shadow.whole(trace)[bounds]):
        return None
    shadow.change(trace, "__setitem__", bounds, list(values))
    return NONE


@rule(*methods(_LISTS, "__delitem__"))
def delete(trace: Trace, value: Value, key: Value) -> Value | None:
    refuse_take(trace, value)
    shadow = items_of(trace, value)
    if trace.guard_type(key) is not slice:
        shadow.change(trace, "__delitem__", _index_in(trace, value, key))
    elif shadow.base is list:
        shadow.change(trace, "__delitem__", bounds_of(trace, key))
    else:
        return None
    return NONE


@rule(*methods(_LISTS, "remove"))
def remove(trace: Trace, value: Value, wanted: Value) -> Result:
    refuse_take(trace, value)
    return run(trace, standins.remove, Constant(items_of(trace, value).base), value, wanted)
