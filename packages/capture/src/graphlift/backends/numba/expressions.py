"""The elementwise operations that a kernel computes, as LLVM IR on scalars or vectors.

A bool is one bit. A complex number is two floats, and `lowering.py` takes it apart, as it does
powers. Nothing here is regrouped or contracted, so arithmetic rounds as NumPy's does.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from graphlift.backends.numba import elementary, machine
from graphlift.backends.numba.numbers import BIT, DOUBLE, SINGLE, Number

Table = dict[str, Callable[..., Number]]
_HIGHEST_POWER = 12


def register_type(dtype: Any) -> ir.Type:
    if dtype.kind == "f":
        return SINGLE.real if dtype.itemsize == 4 else DOUBLE.real
    return BIT if dtype.kind == "b" else ir.IntType(8 * dtype.itemsize)


def cast(x: Number, source: Any, target: Any) -> Number:
    kind, is_wider = register_type(target), source.itemsize <= target.itemsize
    if target.kind == "b":
        return x.differs(0)
    if source.kind == "f":
        return x.convert("fpext" if is_wider else "fptrunc", kind)
    if target.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", kind)
    return x.convert("trunc" if not is_wider else "sext" if source.kind == "i" else "zext", kind)


def _ordered(less: Callable[[Number, Number], Number]) -> Table:
    return {
        "less": less,
        "greater": lambda x, y: less(y, x),
        "less_equal": lambda x, y: ~less(y, x),
        "greater_equal": lambda x, y: ~less(x, y),
        "maximum": lambda x, y: x.where(less(x, y), y),
        "minimum": lambda x, y: x.where(less(y, x), y),
        "clip": lambda x, low, high: (y := x.where(less(x, low), low)).where(less(high, y), high),
    }


def _at_least(x: Number, y: Number) -> Number:
    """As NumPy's `maximum`, which gives NaN if either is, and the second of two zeros."""
    return y.where(x > y, x).where(x.differs(x), x)


def _at_most(x: Number, y: Number) -> Number:
    return y.where(x < y, x).where(x.differs(x), x)


def _hypot(x: Number, y: Number) -> Number:
    """The root of the sum of squares, scaled by a power of two if that sum is out of range."""
    reach, total = 2.0 ** (x.format.bias - 30), x.times_plus(x, y * y)

    def scaled() -> list[Number]:
        factor = 2.0 ** (x.format.bias * 3 // 4)
        scale = x.like(factor).where(total > 1, 1 / factor)
        a, b = x * scale, y * scale
        is_infinite = abs(x).equals(math.inf) | abs(y).equals(math.inf)
        return [(a.times_plus(a, b * b).call("sqrt") / scale).where(is_infinite, math.inf)]

    is_tiny = (total < 1 / reach) & (x.differs(0) | y.differs(0))
    return (is_tiny | ~(total < reach)).seldom(scaled, [total.call("sqrt")])[0]


def _elementary(name: str, x: Number) -> Number:
    return Number(x.builder, elementary.FUNCTIONS[name](x.builder, x.value))


def _times_ratio(numerator: float, denominator: float, x: Number) -> Number:
    """NumPy works out the ratio in the type of `x`."""
    kind = np.float32 if x.format is SINGLE else np.float64
    return x * float(kind(numerator) / kind(denominator))


_ANY: Table = {
    "positive": lambda x: x,
    "where": lambda condition, x, y: y.where(condition, x),
    "equal": Number.equals,
    "not_equal": Number.differs,
    "logical_and": lambda x, y: x.differs(0) & y.differs(0),
    "logical_or": lambda x, y: x.differs(0) | y.differs(0),
    "logical_xor": lambda x, y: x.differs(0) ^ y.differs(0),
    "logical_not": lambda x: x.equals(0),
}
_BITS: Table = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_RING: Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "square": lambda x: x * x,
}
_INTEGER: Table = {
    **_ANY,
    **_BITS,
    **_RING,
    "left_shift": lambda x, y: x.like(0).where(y < x.element.width, x << y),
}
_FLOAT: Table = {
    **_ANY,
    **_RING,
    **{name: functools.partial(_elementary, name) for name in elementary.FUNCTIONS},
    **{
        name: operator.methodcaller("call", name)
        for name in ("sqrt", "fabs", "floor", "ceil", "rint", "trunc")
    },
    **dict.fromkeys(("deg2rad", "radians"), functools.partial(_times_ratio, math.pi, 180)),
    **dict.fromkeys(("rad2deg", "degrees"), functools.partial(_times_ratio, 180, math.pi)),
    "less": operator.lt,
    "greater": operator.gt,
    "less_equal": operator.le,
    "greater_equal": lambda x, y: y <= x,
    "maximum": _at_least,
    "minimum": _at_most,
    "clip": lambda x, low, high: _at_most(high, _at_least(low, x)),
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "absolute": abs,
    "sign": lambda x: x.where(x > 0, 1).where(x < 0, -1).where(x.equals(0), 0),
    "copysign": lambda x, y: x.call("copysign", y),
    "hypot": _hypot,
    "multiply_add": Number.times_plus,
    "isnan": lambda x: x.differs(x),
    "isinf": lambda x: abs(x).equals(math.inf),
    "isfinite": lambda x: abs(x) < math.inf,
}
_BOOLEAN: Table = {
    **_ANY,
    **_BITS,
    **_ordered(operator.lt),
    "add": operator.or_,
    "multiply": operator.and_,
}
_UNSIGNED: Table = {
    **_INTEGER,
    **_ordered(operator.lt),
    "absolute": lambda x: x,
    "right_shift": lambda x, y: x.like(0).where(y < x.element.width, x >> y),
}
_SIGNED: Table = {
    **_INTEGER,
    **_ordered(Number.signed_less),
    "absolute": lambda x: x.where(x.signed_less(0), -x),
    "right_shift": lambda x, y: x.signed_shift(y.call("umin", x.element.width - 1)),
}
# By the kind of the last operand
OPERATIONS = {"b": _BOOLEAN, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT}
_COMPLEX = frozenset(
    "positive where add subtract multiply negative square conjugate absolute".split()
)


def is_known(name: str, kind: str, exponent: Any = None) -> bool:
    if name == "power":
        return _is_small_power(exponent, kind)
    if name in ("sin", "cos") and not machine.host().fuses_products:
        return False
    return name == "cast" or name in (_COMPLEX if kind == "c" else OPERATIONS[kind])


def _is_small_power(exponent: Any, kind: str) -> bool:
    """Small whole and half powers become products."""
    if type(exponent) not in (int, float) or not 0 < abs(exponent) <= _HIGHEST_POWER:
        return False
    if kind == "f":
        return bool(exponent % 0.5 == 0 and exponent != -0.5)
    return bool(exponent == 2 or (kind in "iu" and exponent > 0 and exponent % 1 == 0))
