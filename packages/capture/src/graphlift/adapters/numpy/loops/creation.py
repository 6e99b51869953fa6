"""New arrays: filled with one value, from numbers, or from the parts of other arrays."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlift.adapters.numpy.loops import deferred, memory, objects
from graphlift.adapters.numpy.loops.deferred import Expression, Index, converted, expression_of
from graphlift.adapters.numpy.loops.objects import (
    DTYPES,
    INT64,
    Dtype,
    View,
    is_array,
    own,
    view_of,
)
from graphlift.adapters.numpy.loops.ufuncs import dtype_of
from graphlift.loops import assembly as asm
from graphlift.loops.arithmetic import int_divmod
from graphlift.loops.assembly import Word, Words
from graphlift.loops.numbers import INT, as_index, new_int
from graphlift.loops.rules import Inline, rule
from graphlift.loops.state import Lift
from graphlift.loops.values import DISPLAY, NONE, TUPLE, Value, is_record

_FILLS = {"zeros": 0, "ones": 1, "empty": None}


def shape_of(lift: Lift, given: Value) -> Words | None:
    parts = given.parts if is_record(given, TUPLE, DISPLAY) else [given]
    if not parts or not all(issubclass(one.type.cls, int | np.integer) for one in parts):
        return None
    if any(one.type.cls is bool for one in parts):
        return None
    shape = tuple([as_index(lift, one) for one in parts])
    lift.guard(asm.every(size >= 0 for size in shape))
    return shape


def _filled(
    lift: Lift, shape: Words | None, dtype: Dtype | None, fill: Value | None
) -> Value | None:
    if shape is None or dtype is None:
        return None
    if fill is None:
        lift.path.cost += deferred.CALL_WORK
        return memory.allocate(lift, dtype, shape).value()
    source = converted(lift, fill, dtype)
    if source is None or source.shape:
        return None
    return Value(dataclasses.replace(source, shape=shape))


def _fill_of(function: Any) -> Value | None:
    number = _FILLS[function.__name__.removesuffix("_like")]
    return None if number is None else new_int(number)


@rule(*own(*_FILLS), takes_function=True)
def _new(function: Any, lift: Lift, /, shape: Value, dtype: Value = NONE) -> Value | None:
    return _filled(lift, shape_of(lift, shape), dtype_of(lift, dtype), _fill_of(function))


@rule(*own("full"))
def _full(lift: Lift, /, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value | None:
    found = expression_of(fill_value)
    if found is None:
        return None
    return _filled(lift, shape_of(lift, shape), dtype_of(lift, dtype, found.dtype), fill_value)


def _like(lift: Lift, array: Value, dtype: Value, fill: Value | None) -> Value | None:
    """For these functions a stride of zero has its place in the order, too."""
    if not is_array(array):
        return None
    view = view_of(array)
    if not deferred.gives_c_order(lift, [deferred.reading(view)]):
        return None
    pairs = zip(view.shape[:-1], view.strides, strict=False)
    lift.guard(asm.every((size <= 1) | stride.ne(0) for size, stride in pairs))
    return _filled(lift, view.shape, dtype_of(lift, dtype, view.dtype), fill)


@rule(*own(*[f"{name}_like" for name in _FILLS]), takes_function=True)
def _new_like(function: Any, lift: Lift, array: Value, /, dtype: Value = NONE) -> Value | None:
    return _like(lift, array, dtype, _fill_of(function))


@rule(*own("full_like"))
def _full_like(lift: Lift, array: Value, /, fill_value: Value, dtype: Value = NONE) -> Value | None:
    return _like(lift, array, dtype, fill_value)


@rule(np.ndarray.fill)
def _fill(lift: Lift, array: Value, value: Value, /) -> Value | None:
    if not is_array(array) or not array.type.is_writable or not value.type.is_number:
        return None
    if (source := converted(lift, value, array.type.dtype)) is None:
        return None
    deferred.write(lift, view_of(array), source)
    return NONE


@rule(*own("copy"), fuses=True, takes_function=True)
def _copy(function: Any, lift: Lift, array: Value, /) -> Value | None:
    found = expression_of(array)
    if (
        found is None
        or not found.shape
        or (function is not np.ndarray.copy and len(found.shape) > 1)
    ):
        return None
    return Value(dataclasses.replace(found, operations=found.operations + 1))


@rule(*own("eye", "identity"), takes_function=True)
def _eye(
    function: Any, lift: Lift, size: Value, /, *, k: Value | None = None, dtype: Value = NONE
) -> Value | None:
    element = dtype_of(lift, dtype)
    if size.type != INT or element is None or (k is not None and function.__name__ != "eye"):
        return None
    lift.guard(size.word >= 0)
    above = asm.ZERO if k is None else as_index(lift, k)
    ones = Expression(objects.BOOL, (size.word,) * 2, lambda at: ((at[1] - at[0]).eq(above),))
    lift.path.cost += 2 * deferred.CALL_WORK
    return Value(ones.cast(element))


@rule(*own("arange"))
def _count_up(lift: Lift, first: Value, stop: Value | None = None, /) -> Value | None:
    if first.type != INT or (stop or first).type != INT:
        return None
    start, end = (asm.ZERO, first.word) if stop is None else (first.word, stop.word)
    lift.guard(asm.every((word > -(2**52)) & (word < 2**52) for word in (start, end)))
    count = asm.select(end > start, end - start, 0)
    return Value(Expression(INT64, (count,), lambda index: (start + index[0],)))


def _nested(value: Value) -> tuple[tuple[int, ...], list[Value]] | None:
    """The shape of nested displays of numbers, and those numbers."""
    if not is_record(value, TUPLE, DISPLAY):
        return ((), [value]) if value.type.is_number else None
    rows: Any = list(map(_nested, value.parts))
    if not rows or None in rows or any(shape != rows[0][0] for shape, _ in rows):
        return None
    return (len(rows), *rows[0][0]), [number for _, numbers in rows for number in numbers]


@rule(*own("array", "asarray"), takes_function=True)
def _from_numbers(function: Any, lift: Lift, items: Value, /, dtype: Value = NONE) -> Value | None:
    if is_array(items, 1) and function.__name__ == "array" and dtype == NONE:
        return _copy(function, lift, items)
    if (found := _nested(items)) is None or not found[0]:
        return None
    shape, numbers = found
    element = dtype_of(lift, dtype, np.array([one.sample() for one in numbers]).dtype)
    if element is None or element.type not in DTYPES:
        return None
    parts: Any = [converted(lift, one, element) for one in numbers]
    if None in parts:
        return None
    view = memory.allocate(lift, element, list(map(asm.literal, shape)))
    for at, part in enumerate(parts):
        objects.store(part.element(()), asm.offset(view.data, at * element.itemsize))
    lift.path.cost += deferred.CALL_WORK
    return view.value()


def _joined(lift: Lift, dtype: Dtype, parts: Sequence[Expression]) -> Value:
    """Of one axis."""
    count = functools.reduce(Word.__add__, [part.shape[0] for part in parts])
    result, start = memory.allocate(lift, dtype, [count]), asm.ZERO
    for part in parts:
        slab = dataclasses.replace(result, data=result.address([start]), shape=part.shape)
        deferred.fill(lift, slab, part.cast(dtype))
        start += part.shape[0]
    return result.value()


@rule(*own("concatenate"))
def _concatenate(lift: Lift, arrays: Value, /) -> Value | None:
    parts = arrays.parts if is_record(arrays, TUPLE, DISPLAY) else []
    if not parts or not all(is_array(one, 1) for one in parts):
        return None
    dtype = np.result_type(*[one.type.dtype for one in parts])
    return _joined(lift, dtype, [deferred.reading(view_of(one)) for one in parts])


@rule(*own("roll"))
def _roll(lift: Lift, array: Value, /, shift: Value) -> Value | None:
    if not is_array(array, 1) or shift.type != INT:
        return None
    view = view_of(array)
    lift.guard(view.shape[0] > 0)
    moved = int_divmod(shift.word, view.shape[0])[1]
    kept = view.shape[0] - moved

    def part(start: Word, count: Word) -> Expression:
        piece: View = dataclasses.replace(view, data=view.address([start]), shape=(count,))
        return deferred.reading(piece)

    lift.path.cost += 8 * deferred.CALL_WORK
    return _joined(lift, view.dtype, [part(kept, moved), part(asm.ZERO, kept)])


@rule(*own("diag"))
def _diagonal_matrix(lift: Lift, array: Value, /) -> Value | None:
    if not is_array(array, 1):
        return None
    view = view_of(array)

    def element(index: Index) -> Words:
        return tuple([asm.select(index[0].eq(index[1]), one, 0) for one in view.load(index[:1])])

    return Value(Expression(view.dtype, view.shape * 2, element, (), (view,), 1))


@rule(*own("diff"))
def _differences(lift: Lift, array: Value, /) -> Inline | None:
    return Inline(_differ, [array]) if is_array(array, 1) and array.type.dtype.kind != "b" else None


def _differ(a: Any) -> Any:
    return a[1:] - a[:-1]
