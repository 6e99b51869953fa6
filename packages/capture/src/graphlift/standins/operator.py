"""Calling an `itemgetter`, an `attrgetter` or a `methodcaller`; and `countOf`."""

import functools
import operator
from typing import Any

from graphlift.standins.iterators import Started, iterator_or
from graphlift.standins.sequences import count_equal


def get_items(target: Any, keys: Any, _: Any) -> Any:
    return target[keys[0]] if len(keys) == 1 else tuple([target[key] for key in keys])


def get_attributes(target: Any, paths: Any, _: Any) -> Any:
    found = [functools.reduce(getattr, path.split("."), target) for path in paths]
    return found[0] if len(found) == 1 else tuple(found)


def call_method(target: Any, args: Any, kwargs: Any) -> Any:
    return getattr(target, args[0])(*args[1:], **kwargs)


def count_of(items: Any, wanted: Any) -> int:
    return count_equal(Started(iterator_or(items, _count)), wanted)


def _count(items: Any) -> int:
    return operator.countOf(items, None)
