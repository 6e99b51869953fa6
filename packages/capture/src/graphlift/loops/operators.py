"""Python's operators on its own numbers. A result that is an error or a big int is a side exit."""

from __future__ import annotations

import operator
import sys
from typing import Any

from graphlift.bytecode.operators import FUNCTIONS, IN_PLACE, RELATIONS
from graphlift.loops import arithmetic
from graphlift.loops import assembly as asm
from graphlift.loops.assembly import F64, I64, Word, Words
from graphlift.loops.numbers import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    INTEGERS,
    REALS,
    SMALLEST,
    Number,
    as_complex,
    as_float,
    as_index,
    is_exact_as_float,
    literal_of,
    new_bool,
    new_float,
    new_int,
    truncate,
)
from graphlift.loops.rules import Inline, rule
from graphlift.loops.state import Lift
from graphlift.loops.values import TUPLE, Value, record

STEMS = {function: stem for table in (FUNCTIONS, IN_PLACE) for stem, function in table.items()}
STEMS |= {pow: "pow", divmod: "divmod"}
_BITWISE = ("and", "or", "xor")
_MIXES_REAL_AND_COMPLEX = sys.version_info >= (3, 14)  # Before, a real operand was converted.


@rule(*STEMS, takes_function=True)
def _binary(function: Any, lift: Lift, a: Value, b: Value, /) -> Value | Inline | None:
    if type(a.type) is not Number or type(b.type) is not Number:
        return None
    stem = STEMS[function]
    if a.type == b.type == BOOL and stem in _BITWISE:
        return new_bool(a.word.binary(stem, b.word))
    if a.type in INTEGERS and b.type in INTEGERS:
        return _on_ints(lift, stem, as_index(lift, a), as_index(lift, b))
    for value in (a, b):
        if stem in RELATIONS and value.type == INT:  # Python compares it with a float exactly.
            lift.guard(is_exact_as_float(value.word))
    if a.type in REALS and b.type in REALS:
        return _on_floats(lift, stem, as_float(lift, a), as_float(lift, b))
    return _on_complex(lift, stem, a, b)


def checked(lift: Lift, stem: str, a: Word, b: Word) -> Word:
    are_literal = a.literal is not None and b.literal is not None
    if are_literal and (folded := literal_of(FUNCTIONS[stem](a.literal, b.literal))):
        return folded.word
    result, is_right = arithmetic.with_overflow(stem, a, b)
    lift.guard(is_right)
    return result


def _on_ints(lift: Lift, stem: str, a: Word, b: Word) -> Value | Inline | None:
    if stem in RELATIONS:
        return new_bool(a.compare(stem, b))
    if stem in _BITWISE:
        return new_int(a.binary(stem, b))
    if stem in ("add", "sub", "mul"):
        return new_int(checked(lift, stem, a, b))
    if stem in ("floordiv", "mod", "divmod"):
        lift.guard(b.ne(0) & (b.ne(-1) | a.ne(SMALLEST)))
        return _part_of(stem, list(map(new_int, arithmetic.int_divmod(a, b))))
    if stem == "rshift":
        lift.guard(b >= 0)
        return new_int(a.binary("ashr", asm.select(b < 63, b, 63)))
    if stem == "lshift":
        lift.guard(b.below(64))
        shifted = a.binary("shl", b)
        lift.guard(shifted.binary("ashr", b).eq(a))
        return new_int(shifted)
    if stem == "truediv":
        lift.guard(is_exact_as_float(a) & is_exact_as_float(b))
    elif stem == "pow" and b.literal == 2:
        return new_int(checked(lift, "mul", a, a))
    elif stem == "pow" and (b.literal is None or b.literal >= 0):
        if b.literal is None and not lift.assumes(_NATURAL):
            return Inline(_any_power, [new_int(a), new_int(b)])
        lift.guard(b >= 0, _NATURAL)
        return Inline(natural_power, [new_int(1), new_int(a), new_int(b)])
    return _on_floats(lift, stem, a.cast("sitofp", F64), b.cast("sitofp", F64))


_NATURAL = "no int is raised to a negative power"


def natural_power(result: Any, base: Any, exponent: int) -> Any:
    while exponent:
        if exponent & 1:
            result = result * base
        exponent >>= 1
        if exponent:
            base = base * base
    return result


def _any_power(base: int, exponent: int) -> Any:
    return float(base) ** exponent if exponent < 0 else natural_power(1, base, exponent)


def _part_of(stem: str, pair: list[Value]) -> Value:
    return record(TUPLE, pair) if stem == "divmod" else pair[stem == "mod"]


def _on_floats(lift: Lift, stem: str, a: Word, b: Word) -> Value | None:
    if stem in RELATIONS:
        return new_bool(a.compare(stem, b))
    if stem in ("add", "sub", "mul"):
        return new_float(a.binary(stem, b))
    if stem == "pow":
        result = asm.libm("pow", a, b)
        are_finite = arithmetic.is_finite(a) & arithmetic.is_finite(b)
        lift.guard(arithmetic.is_finite(result) | ~are_finite)
        return new_float(result)
    if stem not in ("truediv", "floordiv", "mod", "divmod"):
        return None
    lift.guard(b.ne(0))
    if stem == "truediv":
        return new_float(a / b)
    return _part_of(stem, list(map(new_float, arithmetic.float_divmod(a, b))))


def _on_complex(lift: Lift, stem: str, a: Value, b: Value) -> Value | Inline | None:
    x, y = as_complex(lift, a), as_complex(lift, b)
    if stem in ("eq", "ne"):
        is_equal = x[0].eq(y[0]) & x[1].eq(y[1])
        return new_bool(is_equal if stem == "eq" else ~is_equal)
    if stem == "pow" and b.type == INT:
        lift.guard(b.word.below(101))  # Past that, CPython goes by the polar form.
        return Inline(_complex_power, [a, b])
    if stem not in ("add", "sub", "mul", "truediv"):
        return None
    if stem == "truediv":
        lift.guard(y[0].ne(0) | y[1].ne(0))
    if _MIXES_REAL_AND_COMPLEX and a.type != b.type:
        words = _mixed(stem, x, y, is_first_real=b.type == COMPLEX)
    elif stem == "mul":
        words = arithmetic.complex_product(x, y)
    elif stem == "truediv":
        words = arithmetic.complex_quotient(x, y)
    else:
        words = x[0].binary(stem, y[0]), x[1].binary(stem, y[1])
    if _MIXES_REAL_AND_COMPLEX and stem in ("mul", "truediv"):  # It recovers infinities.
        lift.guard(words[0].eq(words[0]) | words[1].eq(words[1]))
    return Value(COMPLEX, words)


def _mixed(stem: str, x: Words, y: Words, is_first_real: bool) -> Words:
    if not is_first_real:
        return x[0].binary(stem, y[0]), x[1] if stem in ("add", "sub") else x[1].binary(stem, y[0])
    if stem == "truediv":
        is_wide = arithmetic.magnitude(y[0]) >= arithmetic.magnitude(y[1])
        large, small = asm.select(is_wide, y[0], y[1]), asm.select(is_wide, y[1], y[0])
        ratio = small / large
        whole, part = (one / (large + small * ratio) for one in (x[0], x[0] * ratio))
        return asm.select(is_wide, whole, part), -asm.select(is_wide, part, whole)
    return x[0].binary(stem, y[0]), y[1] if stem == "add" else -y[1] if stem == "sub" else x[0] * y[
        1
    ]


def _complex_power(base: complex, exponent: int) -> complex:
    result: complex = natural_power(1 + 0j, base, exponent)
    if not abs(result.real) + abs(result.imag) < 1e308:
        raise OverflowError  # That is an exit, so Python decides.
    return result


@rule(pow)
def _modular_power(lift: Lift, base: Value, exponent: Value, modulus: Value, /) -> Inline | None:
    if not base.type == exponent.type == modulus.type == INT:
        return None
    lift.guard(exponent.word >= 0)
    return Inline(_power_modulo, [base, exponent, modulus])


def _power_modulo(base: int, exponent: int, modulus: int) -> int:
    result, base = 1 % modulus, base % modulus
    while exponent:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result


@rule(operator.neg, operator.pos, operator.invert, abs, operator.abs, takes_function=True)
def _unary(function: Any, lift: Lift, a: Value, /) -> Value | None:
    if type(a.type) is not Number:
        return None
    if function is operator.invert:
        return new_int(~a.word) if a.type == INT else None
    if a.type in INTEGERS:
        a = new_int(a.word.resize(I64))
        lift.guard(a.word.ne(SMALLEST))
    if function is operator.pos:
        return a
    if function is operator.neg:
        return Value(a.type, tuple([-word for word in a.words]))
    if a.type != COMPLEX:
        return Value(a.type, (arithmetic.magnitude(a.word),))
    length = asm.libm("hypot", *a.words)
    lift.guard(arithmetic.is_finite(length))
    return new_float(length)


@rule(round)
def _round(lift: Lift, number: Value, /) -> Value | None:
    if number.type.is_number and issubclass(number.type.cls, float):
        return truncate(lift, asm.intrinsic("roundeven", number.word))
    return new_int(as_index(lift, number)) if number.type in INTEGERS else None


@rule(float.is_integer)
def _is_integer(lift: Lift, x: Value, /) -> Value | None:
    if x.type != FLOAT:
        return None
    return new_bool(arithmetic.is_finite(x.word) & asm.intrinsic("floor", x.word).eq(x.word))
