"""Reductions, sorting and joining."""

from __future__ import annotations

from typing import Any

from graphlift.arrays.shapes.table import (
    Operand,
    Shape,
    Size,
    Sizes,
    replaced,
    shape_of,
    shape_rule,
)


@shape_rule("sum prod mean std var min max any all argmin argmax norm reduce")
def reduction(sizes: Sizes, x: Any, axis: Any, keepdims: Any, ord: Any = None) -> Shape:
    if axis is None and keepdims is False:
        return ()  # The operand's shape needn't be inferred.
    shape, keep = shape_of(x), keepdims if type(keepdims) is bool else sizes.fix(keepdims)
    gone = range(len(shape)) if axis is None else sizes.axes(axis, len(shape))
    return tuple(1 if at in gone else n for at, n in enumerate(shape) if keep or at not in gone)


@shape_rule("reduce_with_indices")
def reduction_with_indices(sizes: Sizes, **operands: Any) -> list[Shape]:
    return [reduction(sizes, **operands)] * 2


@shape_rule("cumsum cumprod sort argsort")
def along_axis(sizes: Sizes, x: Any, axis: Any) -> Shape:
    shape = shape_of(x)
    return (sizes.product(shape),) if axis is None or not shape else shape


@shape_rule("sort_with_indices topk")
def ordered(sizes: Sizes, x: Operand, axis: Size, k: Size = None) -> list[Shape]:
    shape = x.shape
    return [
        shape if k is None or not shape else replaced(shape, sizes.axis(axis, len(shape)), k)
    ] * 2


@shape_rule("histogram")
def histogram(sizes: Sizes, x: Operand, bins: Size) -> Shape:
    return (bins,)


@shape_rule("diff")
def difference(sizes: Sizes, x: Any, n: Size, axis: Size, prepend: Any, append: Any) -> Shape:
    shape = shape_of(x)
    at = sizes.axis(axis, len(shape))
    if sizes.equal(n, 0):
        return shape
    ends = [shape_of(end) for end in (prepend, append) if end is not None]
    length = sizes.add(shape[at], *[end[at] if end else 1 for end in ends])
    return replaced(shape, at, sizes.positive_part(sizes.sub(length, n)))


def _agreed(shapes: list[Shape]) -> Shape:
    """The shapes are equal if the call succeeds, so any will do. Fixed sizes say the most."""
    columns = zip(*shapes, strict=True)
    return tuple(next((s for s in each if type(s) is int), each[0]) for each in columns)


def _joined(sizes: Sizes, shapes: list[Shape], axis: Any) -> Shape:
    if axis is None:
        return (sizes.add(*map(sizes.product, shapes)),)
    rank = max(map(len, shapes))
    shapes = [shape for shape in shapes if len(shape) == rank]  # An empty vector may join any.
    at = sizes.axis(axis, rank)
    return replaced(_agreed(shapes), at, sizes.add(*[shape[at] for shape in shapes]))


@shape_rule("concatenate")
def concatenate(sizes: Sizes, arrays: Any, axis: Any) -> Shape:
    return _joined(sizes, list(map(shape_of, arrays)), axis)


@shape_rule("stack")
def stack(sizes: Sizes, arrays: Any, axis: Size) -> Shape:
    shape = _agreed(list(map(shape_of, arrays)))
    at = sizes.axis(axis, len(shape) + 1)
    return (*shape[:at], len(arrays), *shape[at:])


@shape_rule("vstack")
def vstack(sizes: Sizes, arrays: Any) -> Shape:
    return _joined(sizes, [(1,) * (2 - len(shape)) + shape for shape in map(shape_of, arrays)], 0)


@shape_rule("hstack")
def hstack(sizes: Sizes, arrays: Any) -> Shape:
    shapes = [shape_of(array) or (1,) for array in arrays]
    return _joined(sizes, shapes, int(len(shapes[0]) > 1))
