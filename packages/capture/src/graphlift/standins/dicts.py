"""The methods of dicts that may call the program."""

import collections
from collections import OrderedDict
from typing import Any

from graphlift.bytecode.ops import STOP
from graphlift.standins.iterators import Started, iterator_or
from graphlift.standins.sets import is_plain_key, with_the_rest
from graphlift.standins.special_methods import lookalike, titles

_COUNT = vars(collections)["_count_elements"]


def _keeps_first() -> bool:
    """Whether a defaultdict fills in as `dict.setdefault` does. Patch releases differ."""
    probe: Any = collections.defaultdict(lambda: probe.update(key=True) or False)
    return bool(probe["key"])


_KEEPS_FIRST = _keeps_first()


def fill_in(target: Any, key: Any, factory: Any) -> Any:
    if _KEEPS_FIRST:
        return dict.setdefault(target, key, factory())
    target[key] = result = factory()
    return result


def same_values(ours: Any, theirs: Any, same_keys: bool, equal: bool) -> bool:
    return (ours == theirs and same_keys) is equal


def update_slowly(store: Any, target: Any, other: Any, kwargs: Any) -> None:
    is_plain = store is dict.__setitem__
    keys: Any = getattr(other, "keys", STOP)
    if keys is not STOP:
        for key in _listed_keys(other) if is_plain else keys():
            store(target, key, other[key])
    else:
        items: Any = STOP if is_plain else getattr(other, "items", STOP)
        for at, pair in enumerate(other if items is STOP else items()):
            store_pair(store, target, at, pair)
    for key in kwargs:
        store(target, key, kwargs[key])


def _listed_keys(mapping: Any) -> Any:
    keys = mapping.keys()
    if type(keys) is list:
        return keys
    return list(iterator_or(keys, lambda other: _copy_by_keys(titles(mapping), other)))


def _copy_by_keys(names: tuple[str, str], keys: Any) -> Any:
    return dict(lookalike(names, keys=lambda _: keys))


def store_pair(store: Any, target: Any, at: int, pair: Any) -> None:
    """CPython takes it apart. Its errors name the pair's position, so others are put before it."""
    if store is not dict.__setitem__:
        OrderedDict.update(target, [pair])
        return
    entries = dict([(STOP, None)] * at + [pair])
    entries.pop(STOP, None)
    dict.update(target, entries)


def copy_ordered(mapping: Any) -> Any:
    result = type(mapping)()
    for key in OrderedDict.__iter__(mapping):
        result[key] = mapping[key]
    return result


def merge_in_place(update: Any, target: Any, other: Any) -> Any:
    update(target, other)
    return target


def merged_as(cls: Any, owner: Any, left: Any, right: Any, *first: Any) -> Any:
    result = cls(*first, left)
    owner.update(result, right)
    return result


def from_keys(cls: Any, keys: Any, item: Any = None) -> Any:
    result = cls()
    for key in keys:
        result[key] = item
    return result


def count_elements(counts: Any, items: Any) -> None:
    """CPython hashes each item only once."""
    iterator, get = Started(iter(items)), counts.get
    for item in iterator:
        if not is_plain_key(item):
            with_the_rest(_COUNT, [item], iterator, counts)
            return
        counts[item] = get(item, 0) + 1
