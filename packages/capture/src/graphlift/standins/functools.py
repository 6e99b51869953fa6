"""`cached_property`, `reduce` and `cmp_to_key`."""

import functools
from typing import Any

from graphlift.bytecode.ops import STOP
from graphlift.standins.iterators import Started, iterator_or


def cached_value(member: Any, instance: Any) -> Any:
    attributes = instance.__dict__
    if member.attrname not in attributes:
        attributes[member.attrname] = member.func(instance)
    return attributes[member.attrname]


def reduce(function: Any, items: Any, result: Any) -> Any:
    return combine(function, Started(iterator_or(items, _reduce)), result)


def _reduce(items: Any) -> Any:
    return functools.reduce(max, items)


def combine(function: Any, items: Any, result: Any) -> Any:
    for item in items:
        result = item if result is STOP else function(result, item)
    if result is STOP:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def compare_by(relation: Any, compare: Any, left: Any, right: Any) -> Any:
    return relation(compare(left, right), 0)
