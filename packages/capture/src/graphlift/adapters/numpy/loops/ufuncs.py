"""Operators, ufuncs and other elementwise functions, on arrays and on scalars alike."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphlift.adapters.numpy.loops import deferred, elements
from graphlift.adapters.numpy.loops.deferred import Expression, converted, expression_of, is_numpy
from graphlift.adapters.numpy.loops.objects import (
    BOOL,
    DTYPES,
    FLOAT64,
    INT64,
    Dtype,
    Scalar,
    is_array,
    own,
    require_quiet,
    view_of,
)
from graphlift.arrays.operations import operator_name
from graphlift.bytecode.operators import FUNCTIONS, IN_PLACE
from graphlift.loops import assembly as asm
from graphlift.loops import numbers
from graphlift.loops.assembly import F32, Words
from graphlift.loops.numbers import COMPLEX, FLOAT, INT, Number
from graphlift.loops.rules import rule
from graphlift.loops.state import Lift
from graphlift.loops.values import NONE, TUPLE, Value, record

_UFUNCS = {name: own(name)[0] for name in elements.NAMES}
_UNARY = operator.neg, operator.pos, operator.invert, operator.abs, abs
_IN_PLACE = frozenset(IN_PLACE.values())
_OPERATORS = [f for f in (*FUNCTIONS.values(), *_IN_PLACE, *_UNARY) if operator_name(f) in _UFUNCS]
_MULTIPLIED = 4  # An array's powers up to this are products.


def _resolve(name: str, operands: Sequence[Value]) -> tuple[Dtype, ...] | None:
    """The dtypes of the ufunc's inner loop. A Python number takes on that of an array."""
    given: list[Any] = []
    for one in operands:
        if (found := expression_of(one)) is None:
            return None
        is_weak = one.type in (INT, FLOAT, COMPLEX) and any(map(is_numpy, operands))
        given.append(one.type.cls if is_weak else found.dtype)
    if name in elements.RELATIONS and all(one.type == INT or _is_integer(one) for one in operands):
        given = [INT64 if one is int else one for one in given]  # Any int can be compared.
    try:
        dtypes: tuple[Dtype, ...] = _UFUNCS[name].resolve_dtypes((*given, None))
    except TypeError:
        return None
    return dtypes if all(dtype.type in DTYPES for dtype in dtypes) else None


def _is_integer(value: Value) -> bool:
    return is_numpy(value) and value.type.dtype.kind in "iub"


def _power(dtype: Dtype, exponent: Expression, is_scalar: bool) -> Callable[..., Words] | None:
    """Of those that need no `pow`."""
    multiply = elements.operation("multiply", dtype)
    times = None if exponent.shape else exponent.element(())[0].literal
    if times is None or multiply is None or dtype.kind == "c":
        return None
    if dtype.kind == "f" and not is_scalar and times in (0.5, -1):
        found = elements.operation("sqrt" if times == 0.5 else "reciprocal", dtype)
        return found and (lambda x, _: found(x))
    most = 64 if dtype.kind != "f" else 2 if is_scalar else _MULTIPLIED
    if times in range(1, most + 1):
        return lambda x, _: functools.reduce(multiply, [x] * int(times))
    return None


def _operation(
    lift: Lift, name: str, operands: Sequence[Expression]
) -> Callable[..., Words] | None:
    dtype, is_scalar = operands[0].dtype, not any(one.shape for one in operands)
    found = elements.operation(name, *[one.dtype for one in operands])
    if name == "power":
        found = _power(dtype, operands[1], is_scalar)
    if found is not None or dtype.kind != "f" or name not in elements.LIBM:
        return found
    if is_scalar or (name in ("sin", "cos") and dtype == FLOAT64):  # NumPy does no better.
        return lambda *parts: (asm.libm(elements.LIBM[name], *[one[0] for one in parts]),)
    if name not in lift.functions:
        return None  # NumPy's own loop is faster than one that calls the C library.

    def vectorised(x: Words) -> Words:
        suffix = "f32" if x[0].type == F32 else "f64"
        return (asm.extern(f"graphlift.{name}.{suffix}", x[0].type, x[0]),)

    return vectorised


def apply(lift: Lift, name: str, operands: Sequence[Value], out: Value = NONE) -> Value | None:
    dtypes = _resolve(name, operands)
    if dtypes is None or not (out == NONE or (is_array(out) and out.type.is_writable)):
        return None
    if out != NONE and not np.can_cast(dtypes[-1], out.type.dtype, "same_kind"):
        return None
    require_quiet(lift)
    parts: Any = [converted(lift, one, dtype) for one, dtype in zip(operands, dtypes, strict=False)]
    if None in parts or (operation := _operation(lift, name, parts)) is None:
        return None
    if out == NONE:
        return deferred.mapped(lift, dtypes[-1], operation, *parts)
    target = view_of(out)
    if any(len(one.shape) > len(target.shape) for one in parts):
        return None
    parts = [deferred.stretched(lift, one, target.shape) for one in parts]
    result = deferred.combined(dtypes[-1], target.shape, operation, *parts)
    deferred.write(lift, target, result.cast(target.dtype))
    return out


@rule(*_UFUNCS.values(), fuses=True, takes_function=True)
def _call_ufunc(ufunc: Any, lift: Lift, /, *args: Value, out: Value = NONE) -> Value | None:
    if len(args) == ufunc.nin + 1 and out == NONE:
        args, out = args[:-1], args[-1]
    return apply(lift, ufunc.__name__, args, out) if len(args) == ufunc.nin else None


@rule(*_OPERATORS, pow, fuses=True, takes_function=True)
def _operate(function: Any, lift: Lift, /, *args: Value) -> Value | None:
    name = operator_name(function) or "power"
    if not any(map(is_numpy, args)) or len(args) != _UFUNCS[name].nin:
        return None
    if args[0].type == COMPLEX and args[-1].type == Scalar(np.float64):  # That is a float too.
        return lift.call(function, args[0], Value(FLOAT, args[1].words))
    if name == "power" and is_numpy(args[0]) and args[0].type.dtype == BOOL:
        return None
    is_square = name == "power" and args[1].type == INT and args[1].word.literal == 2
    if is_square and args[0].type.cls is np.ndarray and function not in _IN_PLACE:
        return apply(lift, "square", args[:1])
    if function in _IN_PLACE and args[0].type.cls is np.ndarray:
        target = lift.force(args[0])
        return apply(lift, name, [target, args[1]], target)
    return apply(lift, name, args)


@rule(divmod)
def _divide_with_remainder(lift: Lift, a: Value, b: Value, /) -> Value | None:
    if not (is_numpy(a) or is_numpy(b)):
        return None
    parts = [lift.call(function, a, b) for function in (operator.floordiv, operator.mod)]
    return record(TUPLE, list(map(lift.force, parts)))


def _common_dtype(values: Sequence[Value]) -> Dtype | None:
    if not all(is_numpy(one) or type(one.type) is Number for one in values):
        return None
    dtype = np.result_type(*[one.type.dtype if is_numpy(one) else one.sample() for one in values])
    return dtype if dtype.type in DTYPES else None


def _select(condition: Words, yes: Words, no: Words) -> Words:
    return tuple([asm.select(condition[0], *pair) for pair in zip(yes, no, strict=True)])


@rule(*own("where"), fuses=True)
def _where(lift: Lift, condition: Value, yes: Value, no: Value, /) -> Value | None:
    dtype = _common_dtype([yes, no])
    if dtype is None or not any(one.type.cls is np.ndarray for one in (condition, yes, no)):
        return None  # Of scalars it makes an array with no axes.
    parts: Any = [
        converted(lift, condition, BOOL),
        converted(lift, yes, dtype),
        converted(lift, no, dtype),
    ]
    return None if None in parts else deferred.mapped(lift, dtype, _select, *parts)


@rule(*own("clip"), fuses=True)
def _clip(lift: Lift, x: Value, low: Value, high: Value, /) -> Value | None:
    dtype = _common_dtype([x, low, high])
    if dtype is None or dtype.kind not in "if" or not is_numpy(x):
        return None
    parts: Any = [converted(lift, one, dtype) for one in (x, low, high)]
    if None in parts or parts[1].shape or parts[2].shape:
        return None
    least, most = (one.element(())[0] for one in parts[1:])
    lift.guard(least <= most)

    def clipped(words: Words) -> Words:
        return (asm.select(words[0] < least, least, asm.select(words[0] > most, most, words[0])),)

    return deferred.mapped(lift, dtype, clipped, parts[0])


def dtype_of(lift: Lift, spelling: Value, default: Dtype = FLOAT64) -> Dtype | None:
    real = lift.known(spelling)
    if real is None:
        return default
    is_plain = isinstance(real, np.dtype | str) or (
        type(real) is type and real.__module__ in _MODULES
    )
    try:
        dtype = np.dtype(real) if is_plain else None
    except TypeError:
        return None
    is_known = dtype is not None and dtype.type in DTYPES and dtype.isnative and not dtype.metadata
    return dtype if is_known else None


_MODULES = "builtins", "numpy"


@rule(np.ndarray.astype, fuses=True)
def _as_type(lift: Lift, array: Value, /, dtype: Value) -> Value | None:
    target = dtype_of(lift, dtype)
    result = None if target is None else converted(lift, array, target)
    source = expression_of(array)
    if target is None or result is None or source is None:
        return None
    return deferred.mapped(lift, target, lambda x: elements.cast(x, source.dtype, target), source)


@rule(*DTYPES, takes_function=True)
def _new_scalar(cls: type, lift: Lift, number: Value, /) -> Value | None:
    dtype = DTYPES[cls]
    if not number.type.is_number:
        return None
    if _is_integer(number):
        return deferred.uniform(number.type.dtype, (), number.words).cast(dtype).value(lift)
    result = converted(lift, number, dtype)
    return None if result is None else result.value(lift)


@rule(bool, int, float, operator.index, np.generic.item, takes_function=True)
def _to_python(function: Any, lift: Lift, scalar: Value, /) -> Value | None:
    if type(scalar.type) is not Scalar:
        return None
    dtype = scalar.type.dtype
    if function is np.generic.item:
        function = {"b": bool, "f": float, "c": complex}.get(dtype.kind, int)
    if function is bool:
        return numbers.new_bool(elements.cast(scalar.words, dtype, BOOL)[0])
    if function is complex:
        return Value(COMPLEX, elements.cast(scalar.words, dtype, np.dtype(complex)))
    if dtype.kind == "c" or (function is operator.index and dtype.kind not in "iu"):
        return None
    if function is float or dtype.kind == "f":
        return lift.call(function, Value(FLOAT, elements.cast(scalar.words, dtype, FLOAT64)))
    if dtype.kind == "u" and dtype.itemsize == 8:
        lift.guard(scalar.word >= 0)
    return Value(INT, elements.cast(scalar.words, dtype, INT64))
