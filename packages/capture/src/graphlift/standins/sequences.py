"""The methods of lists, tuples and deques that may call the program."""

import operator
import sys
from collections import deque
from typing import Any

from graphlift.standins.iterators import collect, iterator_or, measured
from graphlift.standins.numbers import answering, call_in_c
from graphlift.standins.special_methods import is_same_item, titles


def call_with_index(method: Any, sequence: Any, key: Any) -> Any:
    index = operator.index(key)
    if -sys.maxsize <= index <= sys.maxsize:
        return method(sequence, index)
    return call_in_c(method, (sequence, answering(titles(key), "__index__", index)))


def find_index(base: Any, searched: Any, start: int, stop: int, wanted: Any) -> int:
    for at, item in enumerate(searched):
        if start <= at < stop and (is_same_item(item, wanted) or item == wanted):
            return at
    name = base.__name__
    if base is tuple or sys.version_info >= (3, 14):
        raise ValueError(f"{name}.index(x): x not in {name}")
    raise ValueError(f"{wanted!r} is not in {name}")


def count_equal(iterator: Any, wanted: Any) -> int:
    return len([None for item in iterator if is_same_item(item, wanted) or item == wanted])


def compare_items(compare: Any, base: Any, left: Any, right: Any) -> Any:
    """The items' own comparisons may change the sequences."""
    pairs = zip(base.__iter__(left), base.__iter__(right), strict=False)
    for at, (ours, theirs) in enumerate(pairs):
        if not (is_same_item(ours, theirs) or ours == theirs):
            if base is list and (at >= list.__len__(left) or at >= list.__len__(right)):
                break
            return compare is _NE if compare is _EQ or compare is _NE else compare(ours, theirs)
    return compare(base.__len__(left), base.__len__(right))


_EQ, _NE = operator.eq, operator.ne


def to_list(items: Any) -> list[Any]:
    return collect(measured(items))


def extend_deque(target: Any, iterable: Any) -> None:
    deque.extend(target, iterable)


def copy_deque(original: Any) -> Any:
    return deque(original, original.maxlen)


def add_each(add: Any, target: Any, items: Any, returned: Any) -> Any:
    for item in measured(items) if add is list.append else items:
        add(target, item)
    return returned


def initialise_list(target: Any, items: Any = ()) -> None:
    list.clear(target)
    list.extend(target, items)


def assign_collected(target: Any, key: slice, items: Any) -> None:
    list.__setitem__(target, key, list(iterator_or(items, lambda other: _assign(key, other))))


def _assign(key: slice, items: Any) -> None:
    [None][key] = items


def remove(base: Any, target: Any, wanted: Any) -> None:
    at = 0
    while at < base.__len__(target):
        count = base.__len__(target)
        found = wanted in (base.__getitem__(target, at),)
        if base is deque and base.__len__(target) != count:
            raise IndexError("deque mutated during iteration")
        if found and base is list:
            list.__delitem__(target, slice(at, at + 1))  # The comparison may have shortened it.
            return
        if found:
            base.__delitem__(target, at)
            return
        at += 1
    if base is deque and sys.version_info < (3, 14):
        raise ValueError(f"{wanted!r} is not in deque")
    raise ValueError(f"{base.__name__}.remove(x): x not in {base.__name__}")
