"""Subscripted classes such as `list[int]`, which a nested function's annotations evaluate."""

from __future__ import annotations

import collections
import sys
import typing
from types import GenericAlias, UnionType
from typing import Any

from graphlift.interp.calls import call
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, methods, rule, rule_for_each
from graphlift.introspection import dict_of
from graphlift.standins.special_methods import call_method
from graphlift.trace.members import immutable_field, lookup
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Value, Virtual, new_tuple

_ORIGIN, _ARGS = (dict_of(GenericAlias)[name] for name in ("__origin__", "__args__"))
_UNITABLE = (type, UnionType, GenericAlias, type(None))
_CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque, collections.defaultdict)


def subscript_class(trace: Trace, cls: Value, key: Value) -> Result | None:
    if trace.guard_identity(cls) is type:
        return new_alias(trace, cls, key)
    if lookup(trace, cls.real, "__class_getitem__") is None:
        return None
    return run(trace, call_method, cls, Constant("__class_getitem__"), key)


@rule(GenericAlias, *[vars(cls)["__class_getitem__"] for cls in _CONTAINERS])
def new_alias(trace: Trace, cls: Value, key: Value) -> Value:
    args = key if issubclass(trace.guard_type(key), tuple) else new_tuple([key])
    fields = {_ORIGIN: cls, _ARGS: args}
    return Virtual(GenericAlias, Recipe(GenericAlias, (cls.ref, args.ref)), (), fields)


@rule(GenericAlias.__call__, keywords=True)
def call_alias(trace: Trace, alias: Value, /, *args: Value, **kwargs: Value) -> Result | None:
    """Instances of other classes are told their alias."""
    origin = immutable_field(trace, alias, _ORIGIN)
    if not any(origin.real is cls for cls in _CONTAINERS):
        return None
    return call(trace, origin, args, kwargs)


@rule(vars(typing)["_idfunc"])
def new_type_call(trace: Trace, value: Value) -> Value:
    """What calling a `NewType` does."""
    return value


@rule_for_each(*methods((type, UnionType, GenericAlias), "__or__ __ror__"))
def union(method: Any, trace: Trace, left: Value, right: Value) -> Value | None:
    kinds = trace.guard_type(left), trace.guard_type(right)
    if not all(issubclass(cls, _UNITABLE) for cls in kinds):
        return None
    if Virtual not in (type(left), type(right)):
        return trace.computed(method, left, right)
    if kinds == (GenericAlias, GenericAlias):  # If they are equal, the result is no union.
        return None
    return Virtual(UnionType, Recipe(method, (left.ref, right.ref)))


if sys.version_info >= (3, 12):

    @rule(vars(typing.Generic)["__class_getitem__"])
    def subscript_generic(trace: Trace, cls: Value, key: Value) -> Result:
        return call(trace, trace.embed(vars(typing)["_generic_class_getitem"]), [cls, key])
