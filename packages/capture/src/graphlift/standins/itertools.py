"""The steps of the iterators of `itertools`."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from graphlift.bytecode.ops import STOP
from graphlift.pristine import shield
from graphlift.standins.iterators import advance, collect_as_tuple, filter_next, zip_next

shield(globals())  # Its classes also run for real, while a test may have mocked a builtin.
_ENDED: Any = iter(())


def chain_next(keeper: Any, source: Any, active: Any) -> Any:
    """An error from `source`, or from starting one of its iterables, ends the chain."""
    while source is not None:
        if active is None:
            try:
                iterable: Any = next(source, STOP)
                active = None if iterable is STOP else iter(iterable)
            except StopIteration:
                pass
            except BaseException:
                advance(keeper, move_chain, (None, None))
                raise
            source = None if active is None else source
        elif (item := next(active, STOP)) is not STOP:
            return item
        else:
            active = None
        advance(keeper, move_chain, (source, active))
    return STOP


class _Relay:
    """It gives the items in `first`, and then those of `iterator`."""

    __slots__ = ("first", "iterator")

    def __init__(self, iterator: Any, *first: Any) -> None:
        self.iterator, self.first = iterator, [*first]

    def __iter__(self) -> _Relay:
        return self

    def __next__(self) -> Any:
        return self.first.pop() if self.first else next(self.iterator)

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.iterator,), 0)


class Chained:
    """A real chain that can be moved. Its `__setstate__` warns since 3.12, and is gone in 3.14."""

    __slots__ = ("active", "chain", "source")

    def __init__(self) -> None:
        self.source, self.active = _Relay(_ENDED), _Relay(_ENDED)
        self.chain = itertools.chain.from_iterable(self.source)


def move_chain(keeper: Chained, source: Any, active: Any) -> None:
    keeper.source.iterator = _ENDED if source is None else source
    keeper.active.iterator = _ENDED
    if active is not None:  # It is given a spare item, so that the chain can be stepped onto it.
        keeper.active = _Relay(active, None)
        keeper.source.first = [keeper.active]
        next(keeper.chain, None)


def accumulate_next(keeper: Any, iterator: Any, function: Any, initial: Any, total: Any) -> Any:
    if initial is not None:
        advance(keeper, None, (iterator, function, None, initial))
        return initial
    if (item := next(iterator, STOP)) is STOP:
        return STOP
    if total is not STOP:
        try:
            item = total + item if function is None else function(total, item)
        except StopIteration:
            return STOP
    advance(keeper, None, (iterator, function, None, item))
    return item


def as_accumulate(totals: Any) -> Any:
    return itertools.accumulate(totals, lambda _, total: total)


def pairwise_next(keeper: Any, iterator: Any, last: Any) -> Any:
    """The end of `iterator`, or any error, ends it for good."""
    if iterator is None:
        return STOP
    item = STOP
    try:
        if last is STOP:
            last = next(iterator, STOP)
        if last is not STOP:
            item = next(iterator, STOP)
    finally:
        advance(keeper, None, (None if item is STOP else iterator, item))
    return STOP if item is STOP else (last, item)


def pairwise_items(keeper: Any, iterator: Any, last: Any) -> Any:
    """What a real one reads: the item that it should remember, and then the rest."""
    keeper.state = iterator, STOP
    return last if last is not STOP or iterator is None else next(iterator, STOP)


def islice_next(iterator: Any, skipped: int, has_item: bool) -> Any:
    for _ in range(skipped):
        if next(iterator, STOP) is STOP:
            return STOP
    return next(iterator, STOP) if has_item else STOP


def zip_longest_next(fill: Any, *iterators: Any) -> Any:
    row, has_item = [], False
    for iterator in iterators:
        item = next(iterator, STOP)
        has_item = has_item or item is not STOP
        row.append(fill if item is STOP else item)
    return tuple(row) if has_item else STOP


def new_zip_longest(fill: Any, *iterators: Any) -> Any:
    return itertools.zip_longest(*iterators, fillvalue=fill)


def batched_next(iterator: Any, size: int) -> Any:
    return tuple(itertools.islice(iterator, size)) or STOP


def starmap_next(function: Any, iterator: Any) -> Any:
    item: Any = next(iterator, STOP)
    try:
        return STOP if item is STOP else function(*item)
    except StopIteration:
        return STOP


def takewhile_next(test: Any, iterator: Any) -> Any:
    try:
        item = next(iterator)
        return item if test(item) else STOP
    except StopIteration:
        return STOP


def filterfalse_next(test: Any, iterator: Any) -> Any:
    return filter_next(test, iterator, False)


def compress_next(data: Any, selectors: Any) -> Any:
    try:
        while (pair := zip_next(False, data, selectors)) is not STOP:
            if pair[1]:
                return pair[0]
    except StopIteration:
        pass
    return STOP


def with_pools(cls: Any, iterables: Any, /, *rest: Any, **kwargs: Any) -> Any:
    return cls(*[collect_as_tuple(each) for each in iterables], *rest, **kwargs)
