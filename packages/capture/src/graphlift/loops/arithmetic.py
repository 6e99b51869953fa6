"""Arithmetic on words that Python's numbers and the libraries' share. It checks nothing."""

from __future__ import annotations

import math

from graphlift.loops import assembly as asm
from graphlift.loops.assembly import I1, Word, Words


def magnitude(x: Word) -> Word:
    return asm.intrinsic("fabs", x) if x.is_float else asm.select(x < 0, -x, x)


def is_nan(x: Word) -> Word:
    return x.ne(x)


def is_finite(x: Word) -> Word:
    return magnitude(x) < math.inf


def with_overflow(name: str, a: Word, b: Word) -> tuple[Word, Word]:
    """`name` is add, sub or mul. Gives the wrapped result, and whether it is right."""
    pair = asm.intrinsic(f"s{name}.with.overflow", a, b, result=f"{{{a.type}, {I1}}}")
    return asm.member(pair, 0, a.type), ~asm.member(pair, 1, I1)


def int_divmod(a: Word, b: Word) -> Words:
    """It rounds down. The divisor isn't zero, and the quotient fits."""
    if b.literal is not None and b.literal > 0 and not b.literal & b.literal - 1:
        return a.binary("ashr", b.literal.bit_length() - 1), a & b.literal - 1

    def divide() -> Words:
        quotient, rest = a / b, a.binary("srem", b)
        is_off = rest.ne(0) & ((rest ^ b) < 0)
        return quotient - is_off.resize(a.type), rest + asm.select(is_off, b, 0)

    if b.literal is not None:
        return divide()
    return asm.choose((b > 0) & a.below(b), lambda: (a.like(0), a), divide)  # as in `(i + 1) % n`


def float_divmod(a: Word, b: Word) -> Words:
    """The remainder is exact, and has the divisor's sign."""
    rest = asm.libm("fmod", a, b)
    is_off = rest.ne(0) & (b < 0).ne(rest < 0)
    ratio = (a - rest) / b - asm.select(is_off, a.like(1), 0)
    whole = asm.intrinsic("floor", ratio)
    whole = asm.select(ratio - whole > 0.5, whole + 1, whole)
    return (
        asm.select(ratio.ne(0), whole, asm.intrinsic("copysign", a.like(0), a / b)),
        asm.intrinsic("copysign", asm.select(is_off, rest + b, rest), b),
    )


def complex_product(x: Words, y: Words) -> Words:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


def complex_quotient(x: Words, y: Words) -> Words:
    """Smith's method, which scales by the divisor's larger part."""

    def by_real() -> Words:
        ratio = y[1] / y[0]
        scale = y[0] + y[1] * ratio
        return (x[0] + x[1] * ratio) / scale, (x[1] - x[0] * ratio) / scale

    def by_imaginary() -> Words:
        ratio = y[0] / y[1]
        scale = y[0] * ratio + y[1]
        return (x[0] * ratio + x[1]) / scale, (x[1] * ratio - x[0]) / scale

    return asm.choose(magnitude(y[0]) >= magnitude(y[1]), by_real, by_imaginary)
