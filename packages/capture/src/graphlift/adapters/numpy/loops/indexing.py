"""Reading and assigning by an index: elements, views, and arrays of positions or of truths."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphlift.adapters.numpy.loops import deferred, memory, objects
from graphlift.adapters.numpy.loops.deferred import Expression, Index, converted, expression_of
from graphlift.adapters.numpy.loops.objects import BOOL, INT64, Scalar, View, is_array, own, view_of
from graphlift.loops import assembly as asm
from graphlift.loops.assembly import I64, Word, Words
from graphlift.loops.containers import position
from graphlift.loops.iterators import count_of
from graphlift.loops.numbers import INT, SMALLEST, as_index
from graphlift.loops.rules import rule
from graphlift.loops.state import Lift
from graphlift.loops.values import DISPLAY, NONE, SLICE, TUPLE, Value, constant, is_record, record

_ELLIPSIS, _WHOLE = constant(...), record(SLICE, [NONE] * 3)


class _Selection(NamedTuple):
    """The basic parts of an index give a view. `arrays` then index its first axes."""

    view: View
    arrays: list[Value]


def _is_position(value: Value) -> bool:
    return value.type == INT or (type(value.type) is Scalar and value.type.dtype.kind in "iu")


def _is_advanced(value: Value) -> bool:
    if is_record(value, DISPLAY):
        return bool(value.parts) and all(map(_is_position, value.parts))
    found = expression_of(value)
    if found is None or not found.shape:
        return False
    return len(found.shape) == 1 and (found.dtype == BOOL or np.can_cast(found.dtype, INT64))


def _is_basic(value: Value) -> bool:
    if is_record(value, SLICE):
        return all(part == NONE or _is_position(part) for part in value.parts)
    return value == NONE or _is_position(value)


def _sliced(lift: Lift, parts: Sequence[Value], size: Word) -> Words:
    """The first position, the count and the step."""
    step = asm.ONE if parts[2] == NONE else as_index(lift, parts[2])
    lift.guard(step.ne(0) & step.ne(SMALLEST))
    is_forward = step > 0
    low, high = asm.select(is_forward, 0, -1), asm.select(is_forward, size, size - 1)

    def bound(part: Value, default: Word) -> Word:
        if part == NONE:
            return default
        at = as_index(lift, part)
        if (at < 0).literal is False:
            return asm.select(at > high, high, at)
        return asm.select(
            at < 0, asm.select(at + size < 0, low, at + size), asm.select(at > high, high, at)
        )

    start = bound(parts[0], asm.select(is_forward, low, high))
    stop = bound(parts[1], asm.select(is_forward, high, low))
    if parts[0] == NONE and parts[1] == NONE and step.literal == 1:
        return start, size, step
    count = count_of(start, stop, step)
    return asm.select(count.eq(0), 0, start), count, asm.select(count.eq(0), 1, step)


def _select(lift: Lift, array: Value, index: Value) -> _Selection | None:
    view, parts = view_of(array), index.parts if is_record(index, TUPLE) else [index]
    missing = len(view.shape) - sum(part not in (NONE, _ELLIPSIS) for part in parts)
    if missing < 0 or parts.count(_ELLIPSIS) > 1:
        return None
    if _ELLIPSIS in parts and not missing and not any(is_record(one, SLICE) for one in parts):
        return None  # It may give an array with no axes.
    at = parts.index(_ELLIPSIS) if _ELLIPSIS in parts else len(parts)
    parts[at : at + 1] = [_WHOLE] * missing
    arrays = [part for part in parts if not _is_basic(part)]
    if not all(map(_is_advanced, arrays)):
        return None
    leading = len([part for part in parts if _is_position(part)]) + len(arrays)
    if arrays and any(part == NONE or is_record(part, SLICE) for part in parts[:leading]):
        return None  # The result's axes or its strides would be in another order.
    data, shape, strides = view.data, list[Word](), list[Word]()
    axes = zip(view.shape, view.strides, strict=True)
    for part in parts:
        size, stride = (asm.ONE, asm.ZERO) if part == NONE else next(axes)
        row = dataclasses.replace(view, data=data, strides=(stride,))
        if _is_position(part):
            data = row.address([position(lift, as_index(lift, part), size)])
            continue
        if is_record(part, SLICE):
            start, size, step = _sliced(lift, part.parts, size)
            data, stride = row.address([start]), stride * step
        shape.append(size)
        strides.append(stride)
    lift.path.cost += 8 if shape else 3
    if not shape:
        return _Selection(dataclasses.replace(view, data=data, shape=(), strides=()), [])
    return _Selection(view.over(lift, data, shape, strides), arrays)


def _true_positions(lift: Lift, mask: Expression) -> View:
    found = memory.allocate(lift, INT64, [mask.shape[0] + 1])
    asm.store(asm.ZERO, count := asm.local(I64))
    deferred.spend_on(lift, mask)
    with memory.each(mask.shape, memory.SERIAL) as index:
        asm.store(index[0], found.address([at := asm.load(I64, count)]))
        asm.store(at + mask.element(index)[0].resize(I64), count)
    return dataclasses.replace(found, shape=(asm.load(I64, count),))


def _positions(lift: Lift, array: Value, size: Word) -> Expression:
    """Checked, and counted from the start."""
    if is_record(array, DISPLAY):
        array = lift.call(own("array")[0], array)
    found = expression_of(array)
    assert found is not None
    if found.dtype == BOOL:
        lift.guard(found.shape[0].eq(size))
        return deferred.reading(_true_positions(lift, found))
    given = deferred.reading(view_of(lift.force(array))).cast(INT64)
    result = deferred.combined(
        INT64, given.shape, lambda x: (x[0] + asm.select(x[0] < 0, size, 0),), given
    )
    asm.store(asm.TRUE, are_inside := asm.local(asm.I1))
    with memory.each(result.shape, memory.REDUCING) as index:
        asm.store(asm.load(asm.I1, are_inside) & result.element(index)[0].below(size), are_inside)
    lift.guard(asm.load(asm.I1, are_inside))
    return result


def _places(lift: Lift, selection: _Selection) -> Expression:
    """Its elements are addresses."""
    view, arrays = selection
    found = [_positions(lift, one, size) for one, size in zip(arrays, view.shape, strict=False)]
    shape, parts = deferred.broadcast(lift, found)

    def address(index: Index) -> Words:
        return (view.address([*[one.element(index[:1])[0] for one in parts], *index[1:]]),)

    used = tuple([one for part in parts for one in part.reads])
    return Expression(view.dtype, shape + view.shape[len(arrays) :], address, (), used, 1)


@rule(operator.getitem, fuses=True)
def _get_item(lift: Lift, array: Value, index: Value, /) -> Value | None:
    if array.type.cls is not np.ndarray or not is_array(array := lift.force(array)):
        return None
    if (selection := _select(lift, array, index)) is None:
        return None
    view, arrays = selection
    if not arrays:
        return view.value() if view.shape else objects.new_scalar(view.dtype, view.load(()))
    rest = dataclasses.replace(
        view, shape=view.shape[len(arrays) :], strides=view.strides[len(arrays) :]
    )
    if len(rest.shape) > 1 and not deferred.gives_c_order(lift, [deferred.reading(rest)]):
        return None
    places = _places(lift, selection)

    def element(index: Index) -> Words:
        return objects.load(view.dtype, places.element(index)[0])

    return Value(dataclasses.replace(places, element=element, gathers=(*places.gathers, view)))


def _assign_where(lift: Lift, target: View, mask: Expression, source: Expression) -> Value:
    """Only the selected elements are written, as another thread may own the rest."""
    lift.guard(asm.every(a.eq(b) for a, b in zip(target.shape, mask.shape, strict=True)))
    is_apart = [memory.are_same(target, one) | memory.are_apart(target, one) for one in mask.reads]
    lift.guard(asm.every([*is_apart, *[memory.are_apart(target, one) for one in mask.gathers]]))
    lift.effect()
    deferred.spend_on(lift, mask)
    with memory.each(target.shape) as index, asm.when(mask.element(index)[0]):
        objects.store(source.element(index), target.address(index))
    return NONE


@rule(operator.setitem, fuses=True)
def _set_item(lift: Lift, array: Value, index: Value, value: Value, /) -> Value | None:
    if not is_array(array) or not array.type.is_writable:
        return None
    if is_record(value, TUPLE, DISPLAY):
        value = lift.call(own("array")[0], value, dtype=constant(array.type.dtype))
    source, mask = converted(lift, value, array.type.dtype), expression_of(index)
    if source is None:
        return None
    if mask and mask.dtype == BOOL and len(mask.shape) == len(array.type.ones) and not source.shape:
        return _assign_where(lift, view_of(array), mask, source)
    if (selection := _select(lift, array, index)) is None:
        return None
    view, arrays = selection
    if len(source.shape) > len(view.shape) - max(len(arrays) - 1, 0):
        return None
    if not view.shape:
        lift.effect()
        objects.store(source.element(()), view.data)
    elif not arrays:
        _assign(lift, view, value, deferred.stretched(lift, source, view.shape))
    else:
        _scatter(lift, view, _places(lift, selection), source)
    return NONE


def _assign(lift: Lift, target: View, value: Value, source: Expression) -> None:
    """`a[i] += x` ends by assigning a view to itself."""
    if not is_array(value) or value.type.dtype != target.dtype:
        deferred.write(lift, target, source)
        return
    lift.effect()
    with asm.when(~memory.are_same(target, view_of(value))):
        deferred.write(lift, target, source)


def _scatter(lift: Lift, target: View, places: Expression, source: Expression) -> None:
    if source.shape and (source.operations or source.gathers):
        source = deferred.reading(view_of(source.force(lift)))
    source = deferred.stretched(lift, source, places.shape)
    lift.guard(asm.every(memory.are_apart(target, one) for one in source.reads + places.gathers))
    lift.effect()
    deferred.spend_on(lift, places)
    with memory.each(
        places.shape, memory.SERIAL if len(places.shape) == 1 else memory.ELEMENTWISE
    ) as index:
        objects.store(source.element(index), places.element(index)[0])
