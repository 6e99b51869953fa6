"""Builtins and statements that take values of any type."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

from graphlift.bytecode import primitives
from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import I1, Word
from graphlift.loops.containers import Items, Reference, share
from graphlift.loops.nest import Refused
from graphlift.loops.numbers import BOOL, Number, new_bool, new_int, truth
from graphlift.loops.rules import Inline, judge, rule
from graphlift.loops.state import Lift
from graphlift.loops.values import (
    DISPLAY,
    METHOD,
    NONE,
    SLICE,
    TUPLE,
    Constant,
    Invariant,
    Record,
    Type,
    Unsupported,
    Value,
    is_record,
    record,
)
from graphlift.loops.variables import UNBOUND
from graphlift.trace.values import ATOMS


@judge
def _type_of_singleton(real: Any) -> Type | None:
    return next((one.type for one in (NONE, UNBOUND) if one.type.real is real), None)


def _known(truth: object) -> Value:
    return new_bool(asm.literal(bool(truth), I1))


@rule(bool)
def _truth_of_constant(lift: Lift, value: Value, /) -> Value | None:
    return (
        _known(value.type.real)
        if type(value.type) is Constant and value.type.cls in ATOMS
        else None
    )


@rule(operator.not_)
def _negate(lift: Lift, value: Value, /) -> Value:
    return new_bool(~truth(lift, value))


@rule(primitives.compare_to_bool, fuses=True)
def _compare_to_bool(lift: Lift, compare: Value, a: Value, b: Value, /) -> Value:
    return new_bool(truth(lift, lift.apply(compare, [a, b], {})))


@rule(primitives.lacks)
def _lacks(lift: Lift, container: Value, item: Value, /) -> Value:
    return new_bool(~lift.call(operator.contains, container, item).word)


def _address(value: Value) -> Word | None:
    if type(value.type) is Constant:
        return cpython.constant(value.type.real)
    if type(value.type) is Invariant:
        return cpython.given(value.type.position)
    if type(value.type) is Record and value.type.is_real:
        return value.words[-1]
    return value.word if isinstance(value.type, Reference) or value.type == BOOL else None


@rule(operator.is_, operator.is_not, takes_function=True)
def _is(function: Any, lift: Lift, a: Value, b: Value, /) -> Value | None:
    if is_record(a, METHOD) or is_record(b, METHOD):
        raise Refused("it tests the identity of a bound method, which a kernel doesn't keep")
    if a.type.cls is not b.type.cls or type(a.type) is type(b.type) is Constant:
        return _known((a.type == b.type) == (function is operator.is_))
    x, y = _address(a), _address(b)
    if x is None or y is None:
        if a.type.is_sequence:
            return None
        raise Refused(
            f"it tests the identity of a {a.type.cls.__name__}, which a kernel doesn't keep"
        )
    return new_bool(x.eq(y) if function is operator.is_ else x.ne(y))


@rule(operator.eq, operator.ne, takes_function=True)
def _equals_none(function: Any, lift: Lift, a: Value, b: Value, /) -> Value | None:
    is_plain = all(type(one.type) is Number or one.type.cls in ATOMS for one in (a, b))
    return _known((a == b) == (function is operator.eq)) if is_plain and NONE in (a, b) else None


@rule(isinstance)
def _is_instance(lift: Lift, value: Value, classes: Value, /) -> Value | None:
    wanted = lift.known(classes)
    are_plain = all(type(cls) is type for cls in (wanted if type(wanted) is tuple else [wanted]))
    are_plain &= not is_record(value, METHOD)
    is_builtin = type(value.type) is not Invariant and not hasattr(value.type.cls, "__next__")
    return _known(issubclass(value.type.cls, wanted)) if are_plain and is_builtin else None


@rule(slice)
def _slice(lift: Lift, first: Value, /, *rest: Value) -> Value | None:
    parts = [first, *rest, NONE][:3] if rest else [NONE, first, NONE]
    return record(SLICE, parts) if len(rest) <= 2 else None


@rule(primitives.get_slice)
def _get_slice(lift: Lift, container: Value, start: Value, stop: Value, /) -> Value:
    return lift.call(operator.getitem, container, record(SLICE, [start, stop, NONE]))


@rule(primitives.set_slice, fuses=True)
def _set_slice(lift: Lift, value: Value, container: Value, start: Value, stop: Value, /) -> Value:
    return lift.call(operator.setitem, container, record(SLICE, [start, stop, NONE]), value)


@rule(setattr)
def _set_attribute(lift: Lift, owner: Value, name: Value, value: Value, /) -> Value | None:
    if type(owner.type) is not Invariant:
        return None
    lift.write(lift.heap.attribute_place(owner.type.traced, lift.known(name)), share(lift, value))
    return NONE


def _key(lift: Lift, holder: Value, key: Value) -> Any:
    """A dict is read like an object's attributes, so by constant keys alone."""
    if type(holder.type) is not Invariant or holder.type.cls is not dict:
        return None
    if key.type.cls is not str and key.type.cls is not int:
        raise Unsupported("a dict with such keys")
    return lift.known(key)


@rule(operator.getitem)
def _get_entry(lift: Lift, holder: Value, key: Value, /) -> Value | None:
    real = _key(lift, holder, key)
    found = None if real is None else lift.heap.item(holder.type.traced, real)
    return None if found is None else lift.read(found)


@rule(operator.setitem)
def _set_entry(lift: Lift, holder: Value, key: Value, value: Value, /) -> Value | None:
    if (real := _key(lift, holder, key)) is None:
        return None
    lift.write(lift.heap.item_place(holder.type.traced, real), share(lift, value))
    return NONE


@rule(min, max, takes_function=True)
def _extreme(function: Any, lift: Lift, first: Value, /, *rest: Value) -> Value | Inline | None:
    if not rest and not is_record(first, TUPLE, DISPLAY):
        return Inline(_EXTREME_ITEMS[function], [first]) if _is_indexed(first) else None
    values = [first, *rest] if rest else first.parts
    if not values or not all(value.type.is_number for value in values):
        return None
    beats = lift.heap.constant(operator.lt if function is min else operator.gt)
    if any(value.type != values[0].type for value in values):
        return Inline(_best_of, [beats, *values])

    def better(best: Value, other: Value) -> Value:
        wins = truth(lift, lift.apply(beats, [other, best], {}))
        pairs = zip(other.words, best.words, strict=True)
        return Value(best.type, tuple([asm.select(wins, *pair) for pair in pairs]))

    return functools.reduce(better, values)


def _is_indexed(value: Value) -> bool:
    return value.type.is_sequence or type(value.type) is Items


def _best_of(beats: Any, best: Any, *others: Any) -> Any:
    if not others:
        return best
    return _best_of(beats, others[0] if beats(others[0], best) else best, *others[1:])


def _least_item(items: Any) -> Any:
    best = items[0]
    for item in items:
        best = item if item < best else best
    return best


def _greatest_item(items: Any) -> Any:
    best = items[0]
    for item in items:
        best = item if item > best else best
    return best


_EXTREME_ITEMS = {min: _least_item, max: _greatest_item}


@rule(sum)
def _sum(lift: Lift, items: Value, /, start: Value | None = None) -> Inline | None:
    """Since Python 3.12 a sum of its own floats is compensated, which no loop of `+` matches."""
    if not items.type.is_sequence:
        return None
    return Inline(_total, [items, start or new_int(0)])


def _total(items: Iterable[Any], total: Any) -> Any:
    for item in items:
        total = total + item
    return total
