"""Attributes of arrays and scalars, and the functions that only make a view."""

from __future__ import annotations

import dataclasses
from types import MethodDescriptorType
from typing import Any

import numpy as np

from graphlift.adapters.numpy.loops import memory
from graphlift.adapters.numpy.loops.deferred import Expression, expression_of
from graphlift.adapters.numpy.loops.objects import Array, Scalar, is_array, new_scalar, own, view_of
from graphlift.loops import assembly as asm
from graphlift.loops.numbers import as_index, new_int
from graphlift.loops.operators import checked
from graphlift.loops.rules import attributes, rule
from graphlift.loops.state import Lift
from graphlift.loops.values import METHOD, TUPLE, Value, constant, is_record, record

_CONTIGUOUS = "an array that is reshaped is contiguous"


@attributes(Array)
@attributes(Expression)
@attributes(Scalar)
def _attribute(lift: Lift, owner: Value, name: str) -> Value | None:
    found = expression_of(owner)
    assert found is not None
    dtype, shape = found.dtype, found.shape
    if name == "shape":
        return record(TUPLE, list(map(new_int, shape)))
    if name == "size":
        return new_int(memory.size_of(shape))
    if name in ("ndim", "itemsize", "dtype"):
        return lift.heap.constant(len(shape) if name == "ndim" else getattr(dtype, name, dtype))
    if name == "T":
        return _transpose(lift, lift.force(owner))
    if name == "real" and dtype.kind != "c":
        return owner
    if name in ("real", "imag") and dtype.kind == "c":
        part, at = np.finfo(dtype).dtype, int(name == "imag")
        if not shape:
            return new_scalar(part, [owner.words[at]])
        view = view_of(lift.force(owner))
        view = view.over(lift, asm.offset(view.data, at * part.itemsize), shape, view.strides)
        return dataclasses.replace(view, dtype=part).value()
    method = getattr(owner.type.cls, name, None)
    return (
        record(METHOD, [constant(method), owner]) if type(method) is MethodDescriptorType else None
    )


@rule(len, fuses=True)
def _length(lift: Lift, array: Value, /) -> Value | None:
    found = expression_of(array)
    return new_int(found.shape[0]) if found is not None and found.shape else None


@rule(*own("transpose"))
def _transpose(lift: Lift, array: Value, /) -> Value | None:
    if not is_array(array):
        return None
    view = view_of(array)
    return view.over(lift, view.data, view.shape[::-1], view.strides[::-1]).value()


@rule(*own("asarray", "asanyarray"))
def _as_array(lift: Lift, array: Value, /) -> Value | None:
    return array if is_array(array) else None


@rule(*own("reshape", "ravel"), takes_function=True)
def _reshape(function: Any, lift: Lift, array: Value, /, *sizes: Value) -> Value | None:
    if function.__name__ == "ravel":
        sizes = () if sizes else (new_int(-1),)
    elif len(sizes) > 1 and function is not np.ndarray.reshape:
        return None
    elif len(sizes) == 1 and is_record(sizes[0], TUPLE):
        sizes = tuple(sizes[0].parts)
    if not is_array(array) or not sizes or not all(size.type.cls is int for size in sizes):
        return None
    view, shape = view_of(array), [as_index(lift, size) for size in sizes]
    free = [at for at, size in enumerate(shape) if size.literal == -1]
    if len(free) > 1 or not lift.assumes(_CONTIGUOUS):
        return None
    count, known = memory.size_of(view.shape), asm.ONE
    for size in (size for at, size in enumerate(shape) if at not in free):
        lift.guard(size > 0)
        known = checked(lift, "mul", known, size)
    for at in free:
        shape[at] = count.binary("udiv", known)
    lift.guard(memory.size_of(shape).eq(count) & (count > 0))
    lift.guard(memory.is_contiguous(view), _CONTIGUOUS)
    return view.over(lift, view.data, shape, memory.c_strides(view.dtype, shape)).value()
