"""`math`, `cmath` and `random.random`. A result that isn't finite is left to Python."""

from __future__ import annotations

import cmath
import math
import random
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any

from graphlift.loops import assembly as asm
from graphlift.loops.arithmetic import is_finite, is_nan, magnitude
from graphlift.loops.assembly import Word
from graphlift.loops.callbacks import call_back
from graphlift.loops.numbers import (
    COMPLEX,
    FLOAT,
    INT,
    INTEGERS,
    as_complex,
    as_float,
    as_index,
    new_bool,
    new_float,
    new_int,
    truncate,
)
from graphlift.loops.rules import FALLBACKS, Inline, rule, type_of
from graphlift.loops.state import Lift
from graphlift.loops.values import Value

# By the count of arguments, the functions that are the C library's of that name.
_LIBM = {
    1: "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p "
    "log2 sin sinh tan tanh",
    2: "atan2 fmod hypot pow remainder",
}
_COUNTS = {getattr(math, name): count for count, names in _LIBM.items() for name in names.split()}
_TESTS: dict[Any, Callable[[Word], Word]] = {
    math.isnan: is_nan,
    math.isfinite: is_finite,
    math.isinf: lambda x: magnitude(x).eq(math.inf),
}


def _finite(lift: Lift, result: Word) -> Value:
    lift.guard(is_finite(result))
    return new_float(result)


@rule(*_COUNTS, takes_function=True)
def _from_libm(function: Any, lift: Lift, /, *args: Value) -> Value | None:
    if len(args) != _COUNTS[function]:
        return None
    return _finite(lift, asm.libm(function.__name__, *[as_float(lift, arg) for arg in args]))


@rule(math.log)
def _log_to_base(lift: Lift, x: Value, base: Value, /) -> Value:
    above, below = (lift.call(math.log, one).word for one in (x, base))
    return _finite(lift, above / below)


@rule(math.sqrt)
def _sqrt(lift: Lift, x: Value, /) -> Value:
    word = as_float(lift, x)
    lift.guard(~(word < 0))
    return new_float(asm.intrinsic("sqrt", word))


@rule(math.fabs)
def _fabs(lift: Lift, x: Value, /) -> Value:
    return new_float(magnitude(as_float(lift, x)))


@rule(math.copysign)
def _copysign(lift: Lift, x: Value, y: Value, /) -> Value:
    return new_float(asm.intrinsic("copysign", as_float(lift, x), as_float(lift, y)))


@rule(math.radians, math.degrees, takes_function=True)
def _convert_angle(function: Any, lift: Lift, x: Value, /) -> Value:
    return new_float(as_float(lift, x) * function(1.0))


@rule(*_TESTS, takes_function=True)
def _classify(function: Any, lift: Lift, x: Value, /) -> Value:
    return new_bool(_TESTS[function](as_float(lift, x)))


@rule(math.floor, math.ceil, math.trunc, takes_function=True)
def _to_whole(function: Any, lift: Lift, x: Value, /) -> Value | None:
    if x.type in INTEGERS:
        return new_int(as_index(lift, x))
    if function is math.trunc and not issubclass(x.type.cls, float):
        return None
    return truncate(lift, asm.intrinsic(function.__name__, as_float(lift, x)))


@rule(math.gcd)
def _gcd(lift: Lift, a: Value, b: Value, /) -> Inline:
    return Inline(_euclid, [new_int(as_index(lift, one)) for one in (a, b)])


def _euclid(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return abs(a)


@rule(cmath.exp)
def _complex_exp(lift: Lift, z: Value, /) -> Value:
    real, imag = as_complex(lift, z)
    lift.guard((magnitude(real) < 700) & is_finite(imag))
    scale = asm.libm("exp", real)
    return Value(COMPLEX, (scale * asm.libm("cos", imag), scale * asm.libm("sin", imag)))


def _by_module(
    lift: Lift, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    """The other functions of numbers are really called."""
    if type(function) is not BuiltinFunctionType or kwargs:
        return None
    if type(function.__self__) is random.Random and function.__name__ == "random" and not args:
        return call_back(lift, function, args, {}, FLOAT, has_effect=True, is_quick=True)
    is_pure = function.__self__ is math or function.__self__ is cmath or function is round
    if not is_pure or not all(one.type.is_number for one in args):
        return None
    try:
        result = type_of(function(*[one.type.cls(1) for one in args]))
    except (ArithmeticError, TypeError, ValueError):
        return None
    if result is None:
        return None
    return call_back(lift, function, args, {}, result, is_quick=result != INT)


FALLBACKS.append(_by_module)
