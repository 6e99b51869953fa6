"""Padding, convolution and pooling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphlift.arrays.shapes.table import (
    Operand,
    Shape,
    Size,
    Sizes,
    is_sequence,
    shape_of,
    shape_rule,
)


def _each(option: Any, count: int) -> list[Size]:
    parts = list(option) if is_sequence(option) else [option]
    return parts * count if len(parts) == 1 else parts


@shape_rule("pad")
def pad(sizes: Sizes, x: Any, widths: Any) -> Shape:
    shape = shape_of(x)
    pairs = _each(
        widths if is_sequence(widths) and is_sequence(widths[0]) else [widths], len(shape)
    )
    return tuple(sizes.add(size, *_each(pair, 2)) for size, pair in zip(shape, pairs, strict=True))


@shape_rule("pad_from_last")
def pad_from_last(sizes: Sizes, x: Operand, widths: Any) -> Shape:
    last_first = enumerate(reversed(x.shape))
    return tuple(sizes.add(size, *widths[2 * at : 2 * at + 2]) for at, size in last_first)[::-1]


def _windows(sizes: Sizes, spatial: Shape, *options: Any, ceil: bool = False) -> Iterator[Size]:
    """How many windows fit along each axis."""
    columns = zip(spatial, *[_each(option, len(spatial)) for option in options], strict=True)
    for size, kernel, stride, padding, dilation in columns:
        reach = sizes.product((dilation, sizes.sub(kernel, 1)))
        room = sizes.sub(sizes.add(size, padding, padding, -1), reach)
        last = sizes.ceil(room, stride) if ceil else sizes.floor(room, stride)
        # A window may not start in the padding at the end.
        fits = not ceil or sizes.less(sizes.product((last, stride)), sizes.add(size, padding))
        yield sizes.add(last, int(fits))


@shape_rule("convolution")
def convolution(
    sizes: Sizes, x: Operand, weight: Operand, stride: Any, padding: Any, dilation: Any, **_: Any
) -> Shape:
    channels, _channels_in, *kernel = weight.shape
    spatial = x.shape[-len(kernel) :]
    if padding != "same":
        edge = 0 if padding == "valid" else padding
        spatial = tuple(_windows(sizes, spatial, kernel, stride, edge, dilation))
    return (*x.shape[: -len(kernel) - 1], channels, *spatial)


@shape_rule("transposed_convolution")
def transposed_convolution(
    sizes: Sizes, x: Operand, weight: Operand, groups: Any, **rest: Any
) -> Shape:
    _, channels, *kernel = weight.shape
    names = "stride", "padding", "output_padding", "dilation"
    options = [_each(rest[name], len(kernel)) for name in names]
    columns = zip(x.shape[-len(kernel) :], kernel, *options, strict=True)
    spatial = [
        sizes.add((size - 1) * step, -2 * edge, gap * (width - 1), extra, 1)
        for size, width, step, edge, extra, gap in columns
    ]
    return (*x.shape[: -len(kernel) - 1], sizes.product((channels, groups)), *spatial)


@shape_rule("max_pool avg_pool")
def pool(sizes: Sizes, x: Operand, rank: int, kernel_size: Any, stride: Any, **rest: Any) -> Shape:
    stride = kernel_size if stride in (None, (), []) else stride
    options = kernel_size, stride, rest["padding"], rest["dilation"]
    return (*x.shape[:-rank], *_windows(sizes, x.shape[-rank:], *options, ceil=rest["ceil_mode"]))


@shape_rule("adaptive_avg_pool")
def adaptive_pool(sizes: Sizes, x: Operand, rank: int, output_size: Any) -> Shape:
    return (*x.shape[:-rank], *_each(output_size, rank))
