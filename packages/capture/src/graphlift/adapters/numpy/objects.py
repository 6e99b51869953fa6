"""NumPy's objects other than arrays: dtypes, ufuncs, limits, index helpers and Cython methods."""

from __future__ import annotations

import functools
import operator
import re
import sys
from typing import Any

import numpy as np

from graphlift.adapters.numpy.arrays import GRIDS, NUMPY
from graphlift.arrays.provenance import original
from graphlift.interp.attributes import finder, instance_attribute
from graphlift.interp.calls import bound_method
from graphlift.interp.registry import RICH_COMPARISONS, methods, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.reasons import Break, FinishFrame, Reason, Retreat
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.recorder.operations import record
from graphlift.recorder.scalars import pure
from graphlift.rules.folding import fold, fold_methods
from graphlift.trace.concrete import concrete, lift, peek_type
from graphlift.trace.identity import is_none
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Value

_REFLECTED = {
    "__radd__": np.add,
    "__rsub__": np.subtract,
    "__rmul__": np.multiply,
    "__rtruediv__": np.divide,
    "__rmatmul__": np.matmul,
}

_PLAIN_NAME = re.compile(r"[<>=|]?(?!a)[\w?]+(\[\w+\])?")  # "a" is an old alias of "S".

_own = functools.partial(original, np)

fold(*map(_own, ("promote_types", "issubdtype", "broadcast_shapes", "isdtype")))
fold_methods(np.dtype, but="__setstate__")
finder(np.dtype, np.ufunc)(instance_attribute)


@rule(np.dtype)
def new_dtype(trace: Trace, spelling: Value) -> Value | None:
    """Only from a type or a plain name. Other spellings may warn, or give one with fields."""
    real = concrete(trace, spelling)
    if isinstance(real, list | tuple | dict | bytes):
        return None
    is_plain = type(real) is not str or _PLAIN_NAME.fullmatch(real)
    return pure(trace, np.dtype, [spelling]) if is_plain else None


def _dtype_like(trace: Trace, value: Value) -> Any:
    if array_adapter(value) is NUMPY:
        return guard_metadata(trace, value, NUMPY, element_only=True).dtype
    return concrete(trace, value)


@rule_for_each(_own("result_type"))
def result_type(function: Any, trace: Trace, *values: Value) -> Value | None:
    reals = [_dtype_like(trace, value) for value in values]
    try:
        return lift(trace, function(*reals))
    except failures():
        return None


@rule_for_each(_own("can_cast"), keywords=True)
def can_cast(
    function: Any, trace: Trace, source: Value, /, *args: Value, **kwargs: Value
) -> Value | None:
    if array_adapter(source) is NUMPY:
        source = Constant(_dtype_like(trace, source))
    return pure(trace, function, [source, *args], kwargs)


@rule(type(np._core.fromnumeric.sum).__call__, keywords=True)
def call_unknown(trace: Trace, function: Value, /, *args: Value, **kwargs: Value) -> None:
    """A function that is in none of the tables, by its own name."""
    raise Break(Reason.UNKNOWN_CALL, f"{function.real.__module__}.{function.real.__name__}")


@rule_for_each(*methods(np.ndarray, f"{' '.join(_REFLECTED)} {RICH_COMPARISONS}"))
def with_sequence(method: Any, trace: Trace, array: Value, other: Value) -> Value | None:
    """A list or a tuple on the left of an array leaves the operator to it."""
    if trace.guard_type(array) is not np.ndarray or trace.guard_type(other) not in (list, tuple):
        return None
    if ufunc := _REFLECTED.get(method.__name__):
        return record(trace, NUMPY, ufunc, [other, array])
    return record(trace, NUMPY, getattr(operator, method.__name__), [array, other])


@rule(np.ndarray.resize, keywords=True)
def resize_in_place(trace: Trace, /, *args: Value, **kwargs: Value) -> None:
    if sys.version_info >= (
        3,
        14,
    ):  # The stack borrows a variable's reference, unless it is resumed.
        raise Retreat(Reason.FRAME_ACCESS, trace.frame.visible())
    raise FinishFrame(Reason.FRAME_ACCESS, "resize counts the references to its array")


@rule_for_each(_own("finfo"))
def float_limits(finfo: Any, trace: Trace, dtype: Value) -> Value | None:
    """NumPy keeps one object for each dtype. Its attributes are read like any object's."""
    real = concrete(trace, dtype)
    try:
        limits = finfo(real)
        for name in ("tiny", "epsneg", "resolution"):  # NumPy computes these when first asked.
            getattr(limits, name)
    except failures():
        return None
    return trace.embed(limits)


@rule_for_each(*methods(np.ufunc, "reduce accumulate reduceat outer at"), keywords=True)
def call_method(method: Any, trace: Trace, ufunc: Value, /, *args: Value, **kwargs: Value) -> Value:
    return record(trace, NUMPY, method.__get__(trace.guard_identity(ufunc)), args, kwargs)


@rule(type(np.mgrid).__getitem__, type(np.r_).__getitem__)
def index_grid(trace: Trace, grid: Value, key: Value) -> Value | None:
    target = GRIDS.get(id(trace.guard_identity(grid)))
    if target is None or peek_type(key) is str:  # A string names the caller's variables.
        return None
    return record(trace, NUMPY, target, [key])


@rule(*methods(type(np.random.Generator.random), "__get__"))
def bind_cython_method(trace: Trace, function: Value, instance: Value, owner: Value) -> Value:
    return function if is_none(trace, instance) else bound_method(function, instance)
