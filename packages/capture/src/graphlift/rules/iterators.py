"""The builtin iterators: `enumerate`, `zip`, `map`, `filter` and `reversed`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any

from graphlift.interp.attributes import ITERATOR_TYPES
from graphlift.interp.calls import call_member
from graphlift.interp.functions import run
from graphlift.interp.generators import STOPPED
from graphlift.interp.iteration import (
    FOLLOWERS,
    Stateless,
    has_own_items,
    immediate_cursor,
    is_final,
    is_iterable,
    is_used_at_once,
    listed,
    make_iterator,
    next_item,
    over,
    over_constants,
    refuse_if_running,
    started,
)
from graphlift.interp.real_iterators import PEEKABLE
from graphlift.interp.registry import Result, apply_if_fits, methods, rule
from graphlift.recorder.scalars import integer
from graphlift.rules.folding import TEXT_SUBCLASSES
from graphlift.standins import iterators as standins
from graphlift.trace.concrete import base_value
from graphlift.trace.frames import Frame
from graphlift.trace.identity import is_none
from graphlift.trace.keys import is_value_type
from graphlift.trace.members import has_member, lookup
from graphlift.trace.recipes import Recipe, Timeline
from graphlift.trace.sequences import tuple_items
from graphlift.trace.shadows import Cursor
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import (
    EMPTY,
    FALSE,
    ZERO,
    Constant,
    Value,
    Virtual,
    boolean,
    new_tuple,
    refs,
)

Maker = Callable[..., Value | None]


def over_iterators(cls: Any, skip: int = 0, count: int | None = None) -> Callable[[Maker], Maker]:
    """Register a class that calls `iter` on its arguments from `skip` on, `count` of them.

    The maker gets the iterators in their place.
    """

    def register(make: Maker) -> Maker:
        @rule(cls, keywords=True)
        def construct(trace: Trace, /, *args: Value, **kwargs: Value) -> Result | None:
            stop = len(args) if count is None else skip + count
            if len(args) < max(stop, skip + 1):
                return None
            if not all(is_iterable(trace, value) for value in args[skip:stop]):
                return None
            inner: Any = [make_iterator(trace, value) for value in args[skip:stop]]
            if any(isinstance(iterator, Frame) for iterator in inner):
                empty = [make_iterator(trace, EMPTY)] * len(inner)  # Other arguments fail first.
                if apply_if_fits(make, trace, *args[:skip], *empty, *args[stop:], **kwargs) is None:
                    return None
                parts = new_tuple(args[:skip]), new_tuple(args[skip:stop]), new_tuple(args[stop:])
                return run(trace, standins.with_iterators, Constant(cls), *parts, **kwargs)
            return apply_if_fits(make, trace, *args[:skip], *inner, *args[stop:], **kwargs)

        return make

    return register


@rule(GeneratorType.__iter__, *methods(ITERATOR_TYPES, "__iter__"))
def iterator_itself(trace: Trace, iterator: Value) -> Value:
    return iterator


@rule(*methods(ITERATOR_TYPES, "__next__"))
def explicit_next(trace: Trace, iterator: Value) -> Result | None:
    return next_item(trace, iterator) if is_frozen(iterator.cls) else None


# Those that keep their state where CPython does, so that they can be rebuilt at any step


class _Enumerate(Cursor):
    __slots__ = ("count", "counts", "cursor", "immediate", "inner", "is_final")

    def __init__(self, inner: Value, count: int) -> None:
        self.inner, self.count, self.counts = inner, count, Timeline(count)
        self.cursor = immediate_cursor(inner)
        self.immediate, self.is_final = self.cursor is not None, is_final(inner)

    def step(self, trace: Trace) -> Result:
        if self.immediate:
            return self.take(trace)
        refuse_if_running(trace, self.inner)
        return run(trace, standins.numbered, self._advance(trace), self.inner)

    def take(self, trace: Trace) -> Value:
        assert self.cursor is not None
        item = self.cursor.take(trace)
        return STOPPED if item is STOPPED else new_tuple([self._advance(trace), item])

    def _advance(self, trace: Trace) -> Value:
        self.count += 1
        self.counts.set(trace.time, self.count)
        return Constant(self.count - 1)


def may_count_ahead(trace: Trace, inner: Value) -> bool:
    """Whether an iterator over `inner` can move on before it has got its item.

    It must, since a break inside `inner` makes it real, and a real one can't be moved. That goes
    unnoticed if no item can come after a step that failed.
    """
    return bool(immediate_cursor(inner)) or is_final(inner) or is_used_at_once(trace)


@over_iterators(enumerate, count=1)
def new_enumerate(trace: Trace, inner: Value, /, start: Value = ZERO) -> Value | None:
    if not may_count_ahead(trace, inner):
        return None
    cursor = _Enumerate(inner, int(integer(trace, start)))
    recipe = Recipe(enumerate, (started(trace, inner).ref, cursor.counts))
    return Virtual(enumerate, recipe, [inner], None, cursor)


class _Zip(Cursor):
    __slots__ = ("cursors",)
    immediate = True

    def __init__(self, cursors: Sequence[Cursor]) -> None:
        self.cursors = cursors

    def take(self, trace: Trace) -> Value:
        items = []
        for cursor in self.cursors:
            if (item := cursor.take(trace)) is STOPPED:
                return STOPPED
            items.append(item)
        return new_tuple(items)

    step = take


def _zip(strict: bool, *iterators: Any) -> Any:
    return zip(*iterators, strict=strict)


@over_iterators(zip)
def new_zip(trace: Trace, /, *inner: Value, strict: Value = FALSE) -> Value | None:
    if trace.guard_type(strict) is not bool:
        return None
    is_strict = trace.guard_value(strict)
    cursor: Cursor = Stateless(standins.zip_next, boolean(is_strict), *inner)
    cursors = [one for one in map(immediate_cursor, inner) if one is not None]
    if not is_strict and len(cursors) == len(inner):
        cursor = _Zip(cursors)
    given = [started(trace, iterator) for iterator in inner]
    return Virtual(zip, Recipe(_zip, (is_strict, *refs(given))), inner, None, cursor)


def stateless_iterator(cls: Any, step: Callable[..., Any], skip: int, count: int | None) -> None:
    @over_iterators(cls, skip, count)
    def make(trace: Trace, /, *args: Value) -> Value | None:
        if count is not None and len(args) != skip + count:
            return None
        given = [*args[:skip], *[started(trace, iterator) for iterator in args[skip:]]]
        return Virtual(cls, Recipe(cls, refs(given)), shadow=Stateless(step, *args))


stateless_iterator(map, standins.map_next, 1, None)
stateless_iterator(filter, standins.filter_next, 1, 1)


def _is_unchanged(trace: Trace, cls: type) -> bool:
    """Whether a subclass of tuple has tuple's own length and items."""
    if is_value_type(cls):  # A library's shape, whose own `__getitem__` only types its slices.
        return True
    names = "__len__", "__getitem__", "__iter__"
    return all(has_member(trace, cls, name, vars(tuple)[name]) for name in names)


@rule(reversed)
def new_reversed(trace: Trace, value: Value) -> Result | None:
    cls = trace.guard_type(value)
    method = lookup(trace, cls, "__reversed__")
    if method is not None:
        return None if is_none(trace, method) else call_member(trace, method, value)
    if cls in (str, bytes) or (issubclass(cls, tuple) and _is_unchanged(trace, cls)):
        items = listed(trace, value)
        return None if items is None else over(reversed, reversed, value, items[::-1])
    if has_own_items(trace, value) and lookup(trace, value.cls, "__len__") is not None:
        return run(trace, standins.backwards, value)
    return None


# Real ones, as a loop meets them after a break


def _parts(trace: Trace, iterator: Value) -> Sequence[Value] | None:
    """The arguments that would make it again. None if it is strict."""
    state = tuple_items(trace, trace.computed(iterator.cls.__reduce__, iterator))
    if len(state) > 2 and iterator.cls in (zip, map):
        return None
    return tuple_items(trace, state[1])


def _can_follow(trace: Trace, inner: Sequence[Value]) -> bool:
    kinds = map(trace.guard_type, inner)
    return all(cls is GeneratorType or cls in PEEKABLE or cls in FOLLOWERS for cls in kinds)


def _follow_zip(trace: Trace, iterator: Value) -> Stateless | None:
    inner = _parts(trace, iterator)
    if not inner or not _can_follow(trace, inner) or all(one.cls in PEEKABLE for one in inner):
        return None
    return Stateless(standins.zip_next, FALSE, *inner)


def _follow_call(trace: Trace, iterator: Value) -> Stateless | None:
    parts = _parts(trace, iterator)
    if parts is None or not _can_follow(trace, parts[1:]):
        return None
    return Stateless(standins.map_next if iterator.cls is map else standins.filter_next, *parts)


FOLLOWERS.update({zip: _follow_zip, map: _follow_call, filter: _follow_call})


@rule(range.__iter__, str.__iter__, bytes.__iter__)
def iterate_constants(trace: Trace, value: Value) -> Value:
    plain = base_value(trace, value)
    text = trace.guard_value(plain)
    if plain is value:
        return over_constants(value, text)
    base = type(text)  # The iterator of a subclass has another type, and holds the instance.
    return over(
        type(iter(TEXT_SUBCLASSES[base](text))), base.__iter__, value, listed(trace, plain) or ()
    )


@rule(range.__reversed__)
def reverse_range(trace: Trace, value: Value) -> Value:
    return over_constants(value, trace.guard_value(value)[::-1], reversed)
