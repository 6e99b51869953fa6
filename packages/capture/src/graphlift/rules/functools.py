"""`functools`: partial objects, `cached_property`, `reduce` and `cmp_to_key`."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

from graphlift.bytecode.ops import STOP
from graphlift.interp.calls import call
from graphlift.interp.functions import run
from graphlift.interp.generators import STOPPED
from graphlift.interp.iteration import is_iterable
from graphlift.interp.registry import RICH_COMPARISONS, Result, methods, rule, rule_for_each
from graphlift.introspection import dict_offset
from graphlift.standins import functools as standins
from graphlift.trace.concrete import peek_type
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import attributes_of, entries_of, new_dict
from graphlift.trace.members import immutable_field, lookup
from graphlift.trace.recipes import Recipe
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Constant, Value, Virtual, new_record, new_tuple

_FUNC, _ARGS, _KEYWORDS = (vars(functools.partial)[name] for name in ("func", "args", "keywords"))
_PLACEHOLDER = type(getattr(functools, "Placeholder", STOP))


def _partial(func: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    partial: Any = functools.partial(func)
    partial.__setstate__((func, args, keywords, None))
    return partial


@rule(functools.partial, keywords=True)
def new_partial(trace: Trace, function: Value, /, *args: Value, **kwargs: Value) -> Value | None:
    cls = trace.guard_type(function)
    if cls is functools.partial and type(function) is Virtual and function.attributes is None:
        stored = tuple_items(trace, immutable_field(trace, function, _ARGS))
        keywords = entries_of(trace, immutable_field(trace, function, _KEYWORDS)).whole(trace)
        inner = immutable_field(trace, function, _FUNC)
        return new_partial(trace, inner, *stored, *args, **keywords | kwargs)
    if issubclass(cls, functools.partial) or lookup(trace, cls, "__call__") is None:
        return None
    if any(peek_type(value) is _PLACEHOLDER for value in (*args, *kwargs.values())):
        return None
    parts = {"func": function, "args": new_tuple(args), "keywords": new_dict(trace, kwargs)}
    return new_record(functools.partial, _partial, **parts)


@rule(functools.partial.__call__, keywords=True)
def call_partial(trace: Trace, partial: Value, /, *args: Value, **kwargs: Value) -> Result | None:
    stored = tuple_items(trace, immutable_field(trace, partial, _ARGS))
    keywords = entries_of(trace, immutable_field(trace, partial, _KEYWORDS)).whole(trace)
    if any(peek_type(value) is _PLACEHOLDER for value in stored):
        return None
    return call(trace, immutable_field(trace, partial, _FUNC), [*stored, *args], keywords | kwargs)


if sys.version_info < (3, 12):

    @rule(functools.cached_property.__get__)
    def cached_property(
        trace: Trace, member: Value, instance: Value, _: Value = NONE
    ) -> Result | None:
        """It takes a lock, unless no other thread can know of the instance."""
        is_member = issubclass(trace.guard_type(member), functools.cached_property)
        if type(instance) is not Virtual or not is_member:
            return None
        name = attributes_of(trace, member).get(trace, "attrname")
        if name is None or is_none(trace, name) or not dict_offset(trace.guard_type(instance)):
            return None
        is_class = issubclass(instance.cls, type)
        return None if is_class else run(trace, standins.cached_value, member, instance)


@rule(functools.reduce)
def reduce(trace: Trace, function: Value, items: Value, start: Value = STOPPED) -> Result | None:
    if not is_iterable(trace, items):
        return None
    return run(trace, standins.reduce, function, items, start)


_Key: Any = type(functools.cmp_to_key(operator.sub))
_OBJECT = vars(_Key)["obj"]


@rule(functools.cmp_to_key)
def new_key(trace: Trace, compare: Value) -> Value:
    return Virtual(_Key, Recipe(functools.cmp_to_key, (compare.ref,)), (compare,))


@rule(_Key.__call__)
def wrap_in_key(trace: Trace, key: Value, item: Value) -> Value | None:
    if type(key) is not Virtual:
        return None
    return Virtual(_Key, Recipe(_Key.__call__, (key.ref, item.ref)), key.parts, {_OBJECT: item})


@rule_for_each(*methods(_Key, RICH_COMPARISONS))
def compare_keys(method: Any, trace: Trace, left: Value, right: Value) -> Result | None:
    if type(left) is not Virtual or type(right) is not Virtual or right.cls is not _Key:
        return None
    if not left.fields or not right.fields:
        return None
    items = left.fields[_OBJECT], right.fields[_OBJECT]
    relation = Constant(getattr(operator, method.__name__))
    return run(trace, standins.compare_by, relation, *left.parts, *items)
