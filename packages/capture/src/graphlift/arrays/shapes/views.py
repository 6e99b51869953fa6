"""Reshaping, reordering, repeating and splitting."""

from __future__ import annotations

from typing import Any

from graphlift.arrays.shapes.indexing import slice_length
from graphlift.arrays.shapes.table import (
    Operand,
    Shape,
    Size,
    Sizes,
    is_sequence,
    replaced,
    shape_of,
    shape_rule,
)


def _inferred(sizes: Sizes, wanted: Shape, total: Any) -> Shape:
    """`wanted`, with its negative size filled in from `total()`."""
    free = [at for at, size in enumerate(wanted) if sizes.less(size, 0)]
    if not free:
        return wanted
    return replaced(wanted, free[0], sizes.floor(total(), sizes.product(replaced(wanted, free[0]))))


@shape_rule("reshape")
def reshape(sizes: Sizes, x: Any, shape: Shape) -> Shape:
    return _inferred(sizes, shape, lambda: sizes.product(shape_of(x)))


@shape_rule("shape_as")
def shape_as(sizes: Sizes, x: Operand, other: Operand) -> Shape:
    return other.shape


@shape_rule("flatten")
def flatten(sizes: Sizes, x: Any, start_axis: Size, end_axis: Size) -> Shape:
    shape = shape_of(x)
    first, last = sizes.axes((start_axis, end_axis), len(shape))
    return (*shape[:first], sizes.product(shape[first : last + 1]), *shape[last + 1 :])


@shape_rule("unflatten")
def unflatten(sizes: Sizes, x: Operand, axis: Size, shape: Shape) -> Shape:
    at = sizes.axis(axis, len(x.shape))
    return replaced(x.shape, at, *_inferred(sizes, shape, lambda: x.shape[at]))


@shape_rule("expand_dims")
def expand_dims(sizes: Sizes, x: Any, axis: Shape) -> Shape:
    rank = len(shape_of(x)) + len(axis)
    added, rest = sizes.axes(axis, rank), iter(shape_of(x))
    return tuple(1 if at in added else next(rest) for at in range(rank))


@shape_rule("squeeze")
def squeeze(sizes: Sizes, x: Any, axis: Shape | None) -> Shape:
    shape = shape_of(x)
    asked = range(len(shape)) if axis is None else sizes.axes(axis, len(shape))
    return tuple(s for at, s in enumerate(shape) if not (at in asked and sizes.equal(s, 1)))


@shape_rule("transpose")
def transpose(sizes: Sizes, x: Any, axes: Shape | None) -> Shape:
    shape = shape_of(x)
    return shape[::-1] if axes is None else tuple(shape[at] for at in sizes.axes(axes, len(shape)))


@shape_rule("swapaxes")
def swap(sizes: Sizes, x: Any, axis1: Size, axis2: Size) -> Shape:
    shape = list(shape_of(x))
    if shape:
        first, second = sizes.axes((axis1, axis2), len(shape))
        shape[first], shape[second] = shape[second], shape[first]
    return tuple(shape)


@shape_rule("moveaxis")
def move(sizes: Sizes, x: Any, source: Shape, destination: Shape) -> Shape:
    shape = shape_of(x)
    sources, places = sizes.axes(source, len(shape)), sizes.axes(destination, len(shape))
    moved = dict(zip(places, sources, strict=True))
    rest = (at for at in range(len(shape)) if at not in sources)
    return tuple(shape[moved[at] if at in moved else next(rest)] for at in range(len(shape)))


@shape_rule("broadcast_to")
def broadcast_to(sizes: Sizes, x: Any, shape: Shape) -> Shape:
    """A negative size keeps the operand's."""
    axes = enumerate(shape, start=-len(shape))
    return tuple(shape_of(x)[at] if sizes.less(size, 0) else size for at, size in axes)


@shape_rule("tile")
def tile(sizes: Sizes, x: Any, counts: Shape) -> Shape:
    rank = max(len(shape_of(x)), len(counts))
    padded = [(1,) * (rank - len(each)) + each for each in (shape_of(x), counts)]
    return tuple(sizes.product(pair) for pair in zip(*padded, strict=True))


@shape_rule("repeat")
def repeat(sizes: Sizes, x: Any, repeats: Size, axis: Size) -> Shape:
    shape = shape_of(x)
    if axis is None:
        return (sizes.product((*shape, repeats)),)
    at = sizes.axis(axis, len(shape))
    return replaced(shape, at, sizes.product((shape[at], repeats)))


@shape_rule("unstack")
def unstack(sizes: Sizes, x: Operand, axis: Size) -> list[Shape]:
    at = sizes.axis(axis, len(x.shape))
    return [replaced(x.shape, at)] * sizes.fix(x.shape[at])


@shape_rule("split_at")
def split_at(sizes: Sizes, x: Operand, sections: Any, axis: Size) -> list[Shape]:
    """`sections` is a number of pieces, or the positions of the cuts."""
    size = x.shape[sizes.axis(axis, len(x.shape))]
    if is_sequence(sections):
        pieces = map(slice, [0, *sections], [*sections, None])
        return split_by(sizes, x, [slice_length(sizes, size, piece) for piece in pieces], axis)
    count = sizes.fix(sections)  # The first `size % count` pieces get one more.
    lengths = [sizes.floor(sizes.add(size, count - 1 - piece), count) for piece in range(count)]
    return split_by(sizes, x, lengths, axis)


@shape_rule("split_by")
def split_by(sizes: Sizes, x: Operand, sections: Any, axis: Size) -> list[Shape]:
    """`sections` is the length of a piece, or that of each."""
    shape, at = x.shape, sizes.axis(axis, len(x.shape))
    if not is_sequence(sections):
        whole = 0 if sizes.equal(shape[at], 0) else sizes.fix(sizes.ceil(shape[at], sections)) - 1
        sections = [sections] * whole + [sizes.sub(shape[at], sizes.product((sections, whole)))]
    return [replaced(shape, at, length) for length in sections]


@shape_rule("chunk")
def chunk(sizes: Sizes, x: Operand, sections: Size, axis: Size) -> list[Shape]:
    size = x.shape[sizes.axis(axis, len(x.shape))]
    if sizes.equal(size, 0):
        return [x.shape] * sizes.fix(sections)
    return split_by(sizes, x, sizes.ceil(size, sections), axis)
