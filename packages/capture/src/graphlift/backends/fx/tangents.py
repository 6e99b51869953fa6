"""Gradients that pass through a piece unchanged, or only as views.

A *tangent* is the gradient of a piece's result. For `x + 1`, torch gives `x` the tangent itself,
and for `x.T + 1` a view of it. Compiled code takes a tangent in one layout only, and gets a copy of
any other. So a gradient that shares the memory of that copy is made again from the tangent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.runtime_wrappers import coerce_to_expected_memory_format

from graphlift.backends.fx.layouts import storage_of


def keeping_aliases(
    run: Callable[[list[Any]], Any], step: Any, grads: list[Any], places: Sequence[int | None]
) -> Any:
    """`run(grads)`, where the tangents are at `places`."""
    wanted = step._forward_cls.metadata.subclass_tangent_meta
    tracked = sorted({at for at in places if at is not None})
    laid_out, copies = list(grads), {}
    for at, meta in zip(tracked, wanted, strict=True) if len(tracked) == len(wanted) else ():
        tangent = grads[at]
        if type(tangent) is torch.Tensor and tangent.layout is torch.strided and tangent.numel():
            copy = laid_out[at] = coerce_to_expected_memory_format(tangent, meta.memory_format)
            if copy is not tangent:
                copies[storage_of(copy)] = copy, tangent
    found = run(laid_out)
    if not copies:
        return found
    remade = {
        id(one): _like(one, *copies[storage_of(one)])
        for one in found
        if one is not None and one.layout is torch.strided and storage_of(one) in copies
    }
    return tuple([remade.get(id(one), one) for one in found])


def _like(view: Any, copy: Any, tangent: Any) -> Any:
    """What is to the tangent as `view` is to its copy. If no strides can say that, `view` stays."""
    if view is copy:
        return tangent
    axes = _merged_axes(copy, tangent)

    def index(offset: int) -> list[int]:
        """Of the copy's element at this offset. The slowest axis has no end."""
        places = []
        for _, own, _ in axes:
            place, offset = divmod(offset, own)
            places.append(place)
        return places

    def distance(places: list[int]) -> int:
        return sum(place * theirs for place, (_, _, theirs) in zip(places, axes, strict=True))

    first, steps = index(view.storage_offset()), list(map(index, view.stride()))
    for at, (size, _, _) in enumerate(axes):
        reach = sum((count - 1) * step[at] for count, step in zip(view.shape, steps, strict=True))
        if view.dtype != copy.dtype or not view.numel() or first[at] + reach >= size:
            return view
    start = tangent.storage_offset() + distance(first)
    return tangent.as_strided(view.shape, list(map(distance, steps)), start)


def _merged_axes(copy: Any, tangent: Any) -> list[tuple[int, int, int]]:
    """Each one's size and two strides, slowest first. Neighbours are one if both tensors allow."""
    axes: list[tuple[int, int, int]] = []
    layout = zip(copy.shape, copy.stride(), tangent.stride(), strict=True)
    for size, own, theirs in sorted(layout, key=lambda axis: -axis[1]):
        if axes and size > 1 and axes[-1][1:] == (size * own, size * theirs):
            size *= axes.pop()[0]
        if size > 1:
            axes.append((size, own, theirs))
    return axes
