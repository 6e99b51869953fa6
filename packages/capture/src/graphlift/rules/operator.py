"""`operator`, but for the operators themselves, which are in `interp/operators.py`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from graphlift.interp.calls import call, call_special
from graphlift.interp.functions import run
from graphlift.interp.iteration import is_iterable
from graphlift.interp.registry import Result, methods, rule, rule_for_each
from graphlift.standins import operator as standins
from graphlift.trace.mappings import new_dict
from graphlift.trace.recipes import Recipe, call_with
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Value, Virtual, new_tuple, refs

_GETTERS: dict[type, Callable[..., Any]] = {
    operator.itemgetter: standins.get_items,
    operator.attrgetter: standins.get_attributes,
    operator.methodcaller: standins.call_method,
}


@rule_for_each(*_GETTERS, keywords=True)
def new_getter(cls: type, trace: Trace, /, *args: Value, **kwargs: Value) -> Value | None:
    names = () if cls is operator.itemgetter else args if cls is operator.attrgetter else args[:1]
    if not args or any(trace.guard_type(name) is not str for name in names):
        return None
    if kwargs and cls is not operator.methodcaller:
        return None
    packed = new_tuple(args), new_dict(trace, kwargs)
    return Virtual(cls, Recipe(call_with, (cls, *refs(packed)), late=True), packed)


@rule(*methods(tuple(_GETTERS), "__call__"))
def call_getter(trace: Trace, getter: Value, target: Value) -> Result | None:
    cls = getter.cls
    if type(getter) is Virtual:
        return run(trace, _GETTERS[cls], target, *getter.parts)
    if cls is operator.methodcaller:
        return None
    args = tuple_items(trace, trace.computed(cls.__reduce__, getter))[1]
    return run(trace, _GETTERS[cls], target, args, NONE)


@rule(operator.call, keywords=True)
def call_it(trace: Trace, function: Value, /, *args: Value, **kwargs: Value) -> Result:
    return call(trace, function, args, kwargs)


@rule(operator.concat)
def concat(trace: Trace, left: Value, right: Value) -> Result | None:
    if trace.guard_type(left) not in (list, tuple, str, bytes):
        return None
    return call_special(trace, left, "__add__", right)


@rule(operator.countOf)
def count_of(trace: Trace, iterable: Value, wanted: Value) -> Result | None:
    return run(trace, standins.count_of, iterable, wanted) if is_iterable(trace, iterable) else None
