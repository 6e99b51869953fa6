"""Reading, comparing and making lists, tuples and deques."""

from __future__ import annotations

import operator
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import graphlift_sources as sources
from graphlift.interp.functions import run
from graphlift.interp.iteration import measured_items, over
from graphlift.interp.registry import RICH_COMPARISONS, Result, methods, rule, rule_for_each
from graphlift.reasons import Break, Reason
from graphlift.recorder.scalars import integer, pure
from graphlift.rules.numbers import has_own_index
from graphlift.standins import sequences as standins
from graphlift.standins.special_methods import found_in
from graphlift.trace.concrete import base_value, peek_type, slice_parts
from graphlift.trace.exceptions import thrown
from graphlift.trace.identity import is_none, same
from graphlift.trace.keys import is_value_type
from graphlift.trace.members import has_member, lookup
from graphlift.trace.sequences import Items, check_size, items_of, new_list, tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    ATOMS,
    EMPTY,
    NONE,
    NOT_IMPLEMENTED,
    Constant,
    Output,
    Sourced,
    Value,
    Virtual,
    boolean,
    new_tuple,
)

# Reading lists, tuples and deques

_SEQUENCES = (list, tuple, deque)


def _base(value: Value) -> Any:
    cls = value.cls
    return tuple if issubclass(cls, tuple) else list if issubclass(cls, list) else deque


def items(trace: Trace, value: Value) -> Sequence[Value]:
    if issubclass(trace.guard_type(value), tuple):
        return tuple_items(trace, value)
    found = items_of(trace, value).whole(trace)
    return found if type(found) is list else list(found)


def _like(model: Value, values: Sequence[Value]) -> Value:
    return new_tuple(values) if _base(model) is tuple else new_list(values)


def index_of(trace: Trace, value: Value) -> int:
    index = integer(trace, base_value(trace, value))
    if abs(index) > sys.maxsize:
        raise Break(Reason.ERROR, "an index is too large")
    return index


def bounds_of(trace: Trace, key: Value) -> slice:
    parts = [base_value(trace, part) for part in slice_parts(trace, key)]
    bounds = [
        None if part.real is None and is_plain(trace, part) else integer(trace, part)
        for part in parts
    ]
    if bounds[2] == 0:
        raise Break(Reason.ERROR, "a slice's step is zero")
    return slice(*bounds)


def is_plain(trace: Trace, value: Value) -> bool:
    """Whether it is a number, a string or the like, whose comparisons run no Python code."""
    if type(value) is Virtual or type(value) is Output:
        return False
    return is_value_type(trace.guard_type(value))


@rule(*methods(_SEQUENCES, "__len__"))
def sequence_length(trace: Trace, value: Value) -> Value:
    if _base(value) is tuple:
        return Constant(len(tuple_items(trace, value)))
    return items_of(trace, value).length(trace)


@rule(*methods(_SEQUENCES, "__getitem__"))
def sequence_item(trace: Trace, value: Value, key: Value) -> Result | None:
    base = _base(value)
    if type(key) is Constant and key.cls is int and abs(key.real) <= sys.maxsize:
        return _item_at(trace, value, base, key.real)
    if has_own_index(trace, key):
        return run(trace, standins.call_with_index, Constant(base.__getitem__), value, key)
    if peek_type(key) is slice and trace.guard_type(key):
        if base is deque:
            return None
        bounds, whole = bounds_of(trace, key), items(trace, value)
        chosen = whole[bounds]
        if value.cls is tuple and len(chosen) == len(whole) and bounds.step in (None, 1):
            return value
        return _like(value, chosen)
    if (found := _by_changing_index(trace, value, key)) is not None:
        return found
    return _item_at(trace, value, base, index_of(trace, key))


def refuse_own_length(trace: Trace, value: Value, index: int) -> None:
    """CPython asks a subclass of deque for the length that it adds to a negative index."""
    is_asked = index < 0 and issubclass(value.cls, deque)
    if is_asked and not has_member(trace, value.cls, "__len__", deque.__len__):
        raise Break(Reason.UNKNOWN_OPERAND, "a deque with its own length")


def _item_at(trace: Trace, value: Value, base: Any, index: int) -> Value:
    refuse_own_length(trace, value, index)
    found = None
    if base is not tuple:
        found = items_of(trace, value).item(trace, index)
    elif -len(whole := tuple_items(trace, value)) <= index < len(whole):
        found = whole[index]
    if found is None:
        raise thrown(IndexError, f"{base.__name__} index out of range")
    return found


def _by_changing_index(trace: Trace, value: Value, key: Value) -> Value | None:
    """An index that changes stays a source, so that every layer or step shares one segment."""
    base = _base(value)
    if type(value) is not Sourced or type(key) is not Sourced or base is deque:
        return None
    free = None if key.dynamic or key.specialised or base is not list else trace.free_indices
    if not key.dynamic and free is None:
        return None
    if trace.guard_type(key) is not int or (base is list and items_of(trace, value).written):
        return None
    if not -base.__len__(value.real) <= key.real < base.__len__(value.real):
        return None
    source = (sources.list_item if base is list else sources.tuple_item)(value.source, key.source)
    if free is not None:
        free.append(source)
    return trace.sourced(source, base.__getitem__(value.real, key.real))


@rule(*methods(_SEQUENCES, "__iter__"))
def sequence_iterator(trace: Trace, value: Value) -> Value:
    base = _base(value)
    iterator = over(type(iter(base())), base.__iter__, value, items(trace, value))
    if base is deque:
        items_of(trace, value).watch(iterator)
    return iterator


@rule(list.__reversed__, deque.__reversed__)
def reversed_iterator(trace: Trace, value: Value) -> Value:
    base = _base(value)
    iterator = over(type(reversed(base())), base.__reversed__, value, items(trace, value)[::-1])
    items_of(trace, value).watch(iterator)
    return iterator


def _compares_by_identity(trace: Trace, value: Value) -> bool:
    if type(value) is Output:
        return False
    method = lookup(trace, trace.guard_type(value), "__eq__")
    is_default = method is not None and method.real is object.__eq__
    return is_default and has_member(trace, value.cls, "__eq__", object.__eq__)


def _matches(trace: Trace, item: Value, wanted: Value) -> bool | None:
    """`item is wanted or item == wanted`. None if finding out could run Python code."""
    pair = item, wanted
    if is_plain(trace, item) and is_plain(trace, wanted):
        if trace.guard_value(pure(trace, operator.eq, pair)):
            return True
        return item.cls in (float, complex) and same(trace, *pair)  # a NaN
    if all(
        _compares_by_identity(trace, side) or (is_plain(trace, side) and side.cls in ATOMS)
        for side in pair
    ):
        return same(trace, *pair)
    return None


def _position(trace: Trace, values: Sequence[Value], wanted: Value) -> int | None:
    """Where the item is, or -1. None if finding out could run Python code."""
    for at, value in enumerate(values):
        if (found := _matches(trace, value, wanted)) is not False:
            return at if found else None
    return -1


@rule(*methods(_SEQUENCES, "__contains__"))
def sequence_contains(trace: Trace, value: Value, wanted: Value) -> Result:
    at = _position(trace, items(trace, value), wanted)
    if at is None:
        return run(trace, found_in, sequence_iterator(trace, value), wanted)
    return boolean(at >= 0)


@rule(*methods(_SEQUENCES, "index"))
def sequence_index(trace: Trace, value: Value, wanted: Value, *bounds: Value) -> Result | None:
    if len(bounds) > 2:
        return None
    values = items(trace, value)
    first = index_of(trace, bounds[0]) if bounds else 0
    last = index_of(trace, bounds[1]) if bounds[1:] else sys.maxsize
    start, stop, _ = slice(first, last).indices(len(values))
    at = _position(trace, values[start:stop], wanted)
    if at is not None and at >= 0:
        return Constant(start + at)
    if last >= len(values):
        stop = last  # A comparison may extend the sequence.
    searched = sequence_iterator(trace, value if at is None else EMPTY)
    span = Constant(start), Constant(stop)
    return run(trace, standins.find_index, Constant(_base(value)), searched, *span, wanted)


@rule(*methods(_SEQUENCES, "count"))
def sequence_count(trace: Trace, value: Value, wanted: Value) -> Result:
    return run(trace, standins.count_equal, sequence_iterator(trace, value), wanted)


@rule_for_each(*methods(_SEQUENCES, RICH_COMPARISONS))
def compare_sequences(method: Any, trace: Trace, left: Value, right: Value) -> Result | None:
    base, name = method.__objclass__, method.__name__[2:-2]
    compare = getattr(operator, name)
    if not issubclass(trace.guard_type(right), base):
        return NOT_IMPLEMENTED
    if base is deque and not left.cls is right.cls is deque:  # A subclass is asked to iterate.
        return None
    ours, theirs = items(trace, left), items(trace, right)
    if base is not tuple and name in ("eq", "ne") and len(ours) != len(theirs):
        return boolean(name == "ne")
    if all(type(item) is Constant and item.cls in ATOMS for item in (*ours, *theirs)):
        return pure(trace, compare, [new_tuple(ours), new_tuple(theirs)])
    if name in ("eq", "ne") and (equal := _equal_atoms(trace, ours, theirs)) is not None:
        return boolean(equal == (name == "eq"))
    return run(trace, standins.compare_items, Constant(compare), Constant(base), left, right)


def _equal_atoms(trace: Trace, ours: Sequence[Value], theirs: Sequence[Value]) -> bool | None:
    """None unless all are ints or strings. Among floats, a NaN would be equal to itself."""
    if not all(is_plain(trace, item) and item.cls in (int, str) for item in (*ours, *theirs)):
        return None
    if len(ours) != len(theirs):
        return False
    pairs = zip(ours, theirs, strict=True)
    return all(trace.guard_value(pure(trace, operator.eq, pair)) for pair in pairs)


# Making them


@rule(*methods((list, tuple), "__add__"))
def concatenate(trace: Trace, left: Value, right: Value) -> Value | None:
    if not issubclass(trace.guard_type(right), _base(left)):
        return None
    ours, theirs = items(trace, left), items(trace, right)
    for side, other in ((right, ours), (left, theirs)):
        if side.cls is tuple and not other:
            return side
    return _like(left, [*ours, *theirs])


@rule(*methods((list, tuple), "__mul__ __rmul__"))
def repeat(trace: Trace, value: Value, count: Value) -> Result:
    if has_own_index(trace, count):
        return run(trace, standins.call_with_index, Constant(_base(value).__mul__), value, count)
    values, times = list(items(trace, value)), index_of(trace, count)
    check_size(len(values) * times)
    if value.cls is tuple and times == 1:
        return value
    return _like(value, values * times)


@rule(list.copy)
def copy_list(trace: Trace, value: Value) -> Value:
    return new_list(items(trace, value))


@rule(list)
def to_list(trace: Trace, value: Value = EMPTY) -> Result:
    values = measured_items(trace, value)
    return run(trace, standins.to_list, value) if values is None else new_list(values)


@rule(deque.__init__, keywords=True)
def initialise_deque(
    trace: Trace, value: Value, /, iterable: Value = EMPTY, maxlen: Value = NONE
) -> Result | None:
    limit = None if is_none(trace, maxlen) else index_of(trace, maxlen)
    shadow = value.shadow
    if type(value) is not Virtual or type(shadow) is not Items or (limit or 0) < 0:
        return None
    if shadow.journal is None or shadow.journal.log:
        return None
    value.ref.args = value.ref.args[0], limit
    shadow.journal.maxlen, shadow.items = limit, deque(maxlen=limit)
    value.fields = (value.fields or {}) | {vars(deque)["maxlen"]: Constant(limit)}
    return run(trace, standins.extend_deque, value, iterable)


@rule(deque.copy, deque.__copy__)
def copy_deque(trace: Trace, value: Value) -> Result | None:
    return run(trace, standins.copy_deque, value) if value.cls is deque else None
