"""Operations that broadcast, those that keep a shape, and factories."""

from __future__ import annotations

from typing import Any

from graphlift.arrays.shapes.table import Shape, Size, Sizes, prims_with, shape_of, shape_rule
from graphlift.ir import Trait


@shape_rule(prims_with(Trait.ELEMENTWISE))
def broadcast(sizes: Sizes, arguments: Any = (), **operands: Any) -> Shape:
    return sizes.broadcast(map(shape_of, (*arguments, *operands.values())))


@shape_rule("copy softmax log_softmax layer_norm rms_norm group_norm batch_norm instance_norm")
@shape_rule("relu silu gelu")
@shape_rule("activation contiguous detach data dropout real imag flip same_shape roll")
def same_shape(sizes: Sizes, x: Any, **_: Any) -> Shape:
    return shape_of(x)


@shape_rule("zeros ones empty rand randn full")
@shape_rule("zeros_like ones_like empty_like full_like rand_like randn_like")
def filled(sizes: Sizes, shape: Shape | None, x: Any = None, **_: Any) -> Shape:
    return shape_of(x) if shape is None else shape


@shape_rule("array")
def conversion(sizes: Sizes, x: Any, ndmin: Size) -> Shape:
    return (1,) * (sizes.fix(ndmin) - len(shape_of(x))) + shape_of(x)


@shape_rule("arange")
def arange(sizes: Sizes, start: Size, stop: Size, step: Size) -> Shape:
    start, stop = (0, start) if stop is None else (start, stop)
    if any(type(bound) is float for bound in (start, stop, step)):
        raise NotImplementedError
    if sizes.less(step, 0):
        start, stop, step = stop, start, sizes.sub(0, step)
    return (sizes.ceil(sizes.positive_part(sizes.sub(stop, start)), step),)


@shape_rule("linspace")
def linspace(sizes: Sizes, start: Any, stop: Any, num: Size) -> Shape:
    return (num, *broadcast(sizes, (start, stop)))


@shape_rule("eye")
def eye(sizes: Sizes, rows: Size, columns: Size) -> Shape:
    return rows, rows if columns is None else columns
