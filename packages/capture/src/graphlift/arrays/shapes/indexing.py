"""Indexing and selecting."""

from __future__ import annotations

from typing import Any

from graphlift.arrays.operations import leaves
from graphlift.arrays.shapes.table import (
    Operand,
    Shape,
    Size,
    Sizes,
    replaced,
    shape_of,
    shape_rule,
)


def slice_length(sizes: Sizes, size: Size, part: slice) -> Size:
    step = 1 if part.step is None else part.step
    if sizes.less(step, 0):  # The same items, counted from the other end.
        start, stop = [None if b is None else sizes.sub(-1, b) for b in (part.start, part.stop)]
        return slice_length(sizes, size, slice(start, stop, sizes.sub(0, step)))
    start = 0 if part.start is None else _clamped(sizes, size, part.start)
    stop = size if part.stop is None else _clamped(sizes, size, part.stop)
    return sizes.ceil(sizes.positive_part(sizes.sub(stop, start)), step)


def _clamped(sizes: Sizes, size: Size, bound: Size) -> Size:
    if sizes.less(bound, 0):
        return sizes.positive_part(sizes.add(size, bound))
    return sizes.least(bound, size)


@shape_rule("slice index")
def indexed(sizes: Sizes, x: Operand, index: Any, ints_broadcast: bool = False) -> Shape:
    """`ints_broadcast`: an int counts among the index arrays when their axes are placed."""
    shape, parts = x.shape, list(index)
    if any(type(part) is bool or getattr(part, "is_mask", False) for part in leaves(parts)):
        raise NotImplementedError
    used = sum(part is not None and part is not ... for part in parts)
    if not any(part is ... for part in parts):
        parts.append(...)
    result: list[Size] = []
    arrays: list[Shape] = []
    places: list[tuple[int, int]] = []  # of each index array: in `result`, and among the parts
    axes, position = iter(shape), 0
    for part in parts:
        if part is None:
            result.append(1)
        elif part is ...:
            result += [next(axes) for _ in range(len(shape) - used)]
        elif type(part) is slice:
            result.append(slice_length(sizes, next(axes), part))
        else:
            next(axes)
            if ints_broadcast or shape_of(part):
                arrays.append(shape_of(part))
                places.append((len(result), position))
            continue
        position += ints_broadcast or part is not ... or len(shape) > used
    at = places[0][0] if len(set(places)) == 1 else 0
    return (*result[:at], *sizes.broadcast(arrays), *result[at:])


@shape_rule("take")
def take(sizes: Sizes, x: Any, indices: Any, axis: Size) -> Shape:
    if axis is None:
        return shape_of(indices)
    return replaced(shape_of(x), sizes.axis(axis, len(shape_of(x))), *shape_of(indices))


@shape_rule("gather")
def gather(sizes: Sizes, indices: Operand, **_: Any) -> Shape:
    return indices.shape


@shape_rule("index_select")
def index_select(sizes: Sizes, x: Operand, indices: Operand, axis: Size) -> Shape:
    return narrow(sizes, x, axis, 0, sizes.product(indices.shape))


@shape_rule("select")
def select(sizes: Sizes, x: Operand, axis: Size, position: Any) -> Shape:
    return replaced(x.shape, sizes.axis(axis, len(x.shape)))


@shape_rule("narrow")
def narrow(sizes: Sizes, x: Operand, axis: Size, start: Any, length: Size) -> Shape:
    return replaced(x.shape, sizes.axis(axis, len(x.shape)), length)


@shape_rule("embedding")
def embedding(sizes: Sizes, weight: Operand, indices: Operand) -> Shape:
    return (*indices.shape, *weight.shape[1:])
