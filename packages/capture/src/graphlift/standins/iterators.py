"""Iteration, and the builtin iterators. A function named `*_next` gives an item or STOP.

One that has state is given a *keeper* and that state, and tells the keeper of each change with
`advance`. So the iterator can become real at any moment, even in the middle of a step.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

from graphlift.bytecode.ops import STOP
from graphlift.bytecode.primitives import unpack
from graphlift.introspection import peek_member
from graphlift.pristine import shield
from graphlift.standins.special_methods import found_in, invoke, lookalike, titles, wrong_result

shield(globals())  # Its classes also run for real, while a test may have mocked a builtin.


class Started:
    """An iterator whose `__iter__` must not run again. That may be missing, or start it over."""

    __slots__ = ("iterator",)

    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator

    def __iter__(self) -> Any:
        return self.iterator


def advance(keeper: Any, change: Any, state: tuple[Any, ...]) -> None:
    """Give a keeper its next state, by `change(keeper, *state)` unless it is a `Stepper`."""
    if change is None:
        keeper.state = state
    else:
        change(keeper, *state)


class Stepper:
    """It keeps the state for a real iterator that can't be given one, and gives it its items."""

    __slots__ = ("function", "state")
    state: tuple[Any, ...]

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __iter__(self) -> "Stepper":
        return self

    def __next__(self) -> Any:
        if (item := self.function(self, *self.state)) is STOP:
            raise StopIteration
        return item


class _Indexed:
    """A sequence on which an iterator can be moved or ended without a call of its methods."""

    __slots__ = ("feigned_length", "sequence")

    def __init__(self, sequence: Any) -> None:
        self.sequence = sequence
        self.feigned_length: int | None = None

    def __getitem__(self, at: int) -> Any:
        if self.feigned_length is not None:
            raise IndexError
        return self.sequence[at]

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.sequence,), 0)


class _Sized(_Indexed):
    __slots__ = ()

    def __len__(self) -> int:
        return len(self.sequence) if self.feigned_length is None else self.feigned_length


INDEXING_ITERATOR: type = type(iter(_Indexed(())))


def new_indexing(sequence: Any, step: int) -> Any:
    indexed = (_Indexed if peek_member(type(sequence), "__len__") is None else _Sized)(sequence)
    indexed.feigned_length = 1
    iterator = iter(indexed) if step > 0 else reversed(indexed)  # type: ignore[call-overload]
    indexed.feigned_length = None
    return iterator


def move_index(iterator: Any, _: Any, at: int, step: int) -> None:
    """An index of -1 is the end."""
    indexed = iterator.__reduce__()[1][0]
    if isinstance(indexed, _Indexed):  # Or else it has ended already.
        indexed.feigned_length = at + 1
        iterator.__setstate__(at)
        if at < 0:
            next(iterator, None)
        indexed.feigned_length = None


def next_indexed(keeper: Any, sequence: Any, at: int, step: int) -> Any:
    """Any error ends a backward iterator. A forward one tries the same index again."""
    if at < 0:
        return STOP
    try:
        item = sequence[at]
    except (IndexError, StopIteration):
        advance(keeper, move_index, (None, -1, step))
        return STOP
    except BaseException:
        if step < 0:
            advance(keeper, move_index, (None, -1, step))
        raise
    advance(keeper, move_index, (sequence, at + step, step))
    return item


def iterate_by_index(sequence: Any, at: int, step: int) -> Any:
    iterator = new_indexing(sequence, step)
    move_index(iterator, sequence, at, step)
    return iterator


_TUPLES_MEASURE = sys.version_info < (3, 14)


def collect(items: Any) -> list[Any]:
    """The items of an iterable that may run code."""
    return [item for item in items]  # noqa: C416


def measured(items: Any) -> Any:
    """Call `__iter__` and then ask for the length, as C code does that allocates room first."""
    iterator = iter(items)
    ask_length(items)
    return Started(iterator)


def ask_length(items: Any) -> None:
    operator.length_hint(items)


def try_length(items: Any) -> None:
    try:  # noqa: SIM105
        len(items)
    except TypeError:
        pass


def iterator_or(items: Any, consume: Callable[[Any], Any]) -> Any:
    """`iter`, for C code that puts a TypeError in its own words, as `consume` makes it do."""
    try:
        return iter(items)
    except TypeError:
        pass
    return refuse_iterable(consume, titles(items))


def refuse_iterable(consume: Callable[[Any], Any], names: tuple[str, str]) -> Any:
    return consume(lookalike(names))


def found_by_iterating(items: Any, wanted: Any) -> bool:
    return found_in(Started(iterator_or(items, _search)), wanted)


def _search(items: Any) -> bool:
    return None in items


def collect_as_tuple(items: Any) -> list[Any]:
    return collect(measured(items) if _TUPLES_MEASURE else items)


def checked_iter(value: Any) -> Any:
    iterator = invoke(value, "__iter__")
    if not hasattr(type(iterator), "__next__"):
        raise wrong_result(value, "__iter__", iterator)
    return iterator


def first_or(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    if default is STOP:
        raise StopIteration
    return default


def next_or(iterator: Any, default: Any) -> Any:
    try:
        return next(iterator)
    except StopIteration:
        return default


def call_with_iterable(function: Any, args: Any, /, **kwargs: Any) -> Any:
    return function(*collect_as_tuple(args), **kwargs)


def with_iterators(cls: Any, before: Any, iterables: Any, after: Any, /, **kwargs: Any) -> Any:
    return cls(*before, *[Started(iter(each)) for each in iterables], *after, **kwargs)


def numbered(number: int, inner: Any) -> Any:
    found = next(inner, STOP)
    return STOP if found is STOP else (number, found)


def zip_next(strict: bool, *iterators: Any) -> Any:
    items: list[Any] = []
    for iterator in iterators:
        item = next(iterator, STOP)
        if item is STOP:
            return _zip_end(len(items), iterators) if strict else STOP
        items.append(item)
    return tuple(items)


def _zip_end(at: int, iterators: Any) -> Any:
    problem = "shorter"
    if not at:
        problem, at = "longer", 1
        while at < len(iterators) and next(iterators[at], STOP) is STOP:
            at += 1
        if at == len(iterators):
            return STOP
    others = "argument 1" if at == 1 else f"arguments 1-{at}"
    raise ValueError(f"zip() argument {at + 1} is {problem} than {others}")


def map_next(function: Any, *iterators: Any) -> Any:
    items = zip_next(False, *iterators)
    try:
        return STOP if items is STOP else function(*items)
    except StopIteration:
        return STOP


def filter_next(test: Any, iterator: Any, keep: bool = True) -> Any:
    try:
        while True:
            item = next(iterator)
            if bool(item if test is None else test(item)) is keep:
                return item
    except StopIteration:
        return STOP


def backwards(sequence: Any) -> Any:
    return iterate_by_index(sequence, len(sequence) - 1, -1)


def unpack_lazily(items: Any, before: int, after: int | None) -> Any:
    iterator = iter(items)
    taken: list[Any] = []
    while len(taken) < before and (item := next(iterator, STOP)) is not STOP:
        taken.append(item)
    if len(taken) == before and after is not None:
        taken += iterator
    elif len(taken) == before and next(iterator, STOP) is not STOP:
        raise ValueError(f"too many values to unpack (expected {before})")
    return unpack(taken, before, after)
