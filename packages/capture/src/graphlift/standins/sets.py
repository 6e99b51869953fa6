"""The methods of sets, on iterables that run code."""

import itertools
from typing import Any

from graphlift.standins.iterators import Started


def has_each(contains: Any, members: Any, items: Any, wanted: bool) -> bool:
    for item in items:  # noqa: SIM110
        if contains(members, item) is not wanted:
            return False
    return True


def change_by_each(change: Any, members: Any, *iterables: Any) -> None:
    for items in iterables:
        for item in items:
            change(members, item)


def of_each(items: Any) -> Any:
    return {item for item in items}  # noqa: C416


def of_keys(function: Any, items: Any, *first: Any) -> Any:
    """Items are gathered first, up to one whose hash could raise or run the program's code."""
    iterator, keys = Started(iter(items)), []
    for item in iterator:
        keys.append(item)
        if not is_plain_key(item):
            return with_the_rest(function, keys, iterator, *first)
    return function(*first, keys)


def is_plain_key(item: Any) -> bool:
    return False


def with_the_rest(function: Any, keys: Any, iterator: Any, *first: Any) -> Any:
    return function(*first, itertools.chain(keys, iterator))


def initialise_set(members: Any, items: Any = ()) -> None:
    set.clear(members)
    set.update(members, items)
