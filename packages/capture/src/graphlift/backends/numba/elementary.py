"""exp, log, sin and their like as straight-line LLVM IR, so that loops which use them vectorise.

Each function reduces its argument to a short interval, evaluates a polynomial there, and selects
the special cases in at the end. `series.py` derives the polynomials, by Chebyshev economisation of
Taylor series. Results are within 2 units in the last place, and NaN, the infinities, signed zeros,
subnormals, overflow and underflow are NumPy's. No function reads memory or sets `errno`.

An entry of FUNCTIONS emits one call of an `alwaysinline` function, which it defines once in the
builder's module, so the builder stays in its block. Only sin and cos hold a branch, around the long
reduction of huge arguments. Scalar code skips that, and so does code that is given a vector
with no huge lane. LLVM's vectoriser turns the branch into selects.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from llvmlite import ir

from graphlift.backends.numba.numbers import DOUBLE, SINGLE, Format, Number, suffix
from graphlift.backends.numba.series import LN2, PI, coefficients, split

MODERATE = 2.0**30  # Up to this, three doubles of pi reduce an angle.


def _polynomial(name: str, x: Number, form: Format | None = None) -> Number:
    """Horner's rule over pairs of terms, which halves the chain of dependent operations."""
    terms = coefficients(name, (form or x.format).fraction + 4)
    pairs = [
        x.times_plus(terms[at + 1], terms[at]) if at + 1 < len(terms) else x.like(terms[at])
        for at in range(0, len(terms), 2)
    ]
    square = x * x
    return functools.reduce(lambda total, pair: total.times_plus(square, pair), reversed(pairs))


def _odd(name: str, x: Number, form: Format | None = None) -> Number:
    z = x * x
    return (x * z).times_plus(_polynomial(name, z, form), x)


def _nearest(x: Number, factor: float) -> tuple[Number, Number]:
    """The whole number nearest to x * factor, as a float and as an integer."""
    shifter = x.like(1.5 * 2**x.format.fraction)  # Adding this leaves no bits for a fraction.
    shifted = x.times_plus(factor, shifter)
    return shifted - shifter, shifted.bits() - shifter.bits()


def _ln2(form: Format) -> list[float]:
    """In two parts. The first has so few bits that its product with an exponent is exact."""
    return split(LN2, form.fraction - form.bias.bit_length(), form.fraction + 1)


# Exponentials


def _power_of_two(n: Number) -> Number:
    return ((n + n.format.bias) << n.format.fraction).as_float()


def _exponential(x: Number) -> tuple[Number, Number, Number]:
    """n, r and a small tail, such that exp(x) = 2 ** n * (1 + r + tail)."""
    high, low = _ln2(x.format)
    whole, n = _nearest(x, float(1 / LN2))
    r, rest = whole.times_plus(-high, x), whole * -low
    rounded = r + rest
    return n, r, (rounded * rounded).times_plus(_polynomial("exp", rounded), rest)


def _exp(x: Number, doublings: int = 0) -> Number:
    limit = (x.format.bias + x.format.fraction + 4) * math.log(2)
    vanishes = x < -limit  # A product that underflows is slow, and -inf is common in a softmax.
    n, r, tail = _exponential(x.where(x > limit, limit).where(vanishes, 0))
    n += doublings
    half = n.signed_shift(1)  # Two factors reach both the subnormals and infinity.
    return ((r + tail + 1) * _power_of_two(half) * _power_of_two(n - half)).where(vanishes, 0)


def _expm1(x: Number) -> Number:
    low, high = -(x.format.fraction + 4) * math.log(2), (x.format.bias + 1.25) * math.log(2)
    n, r, tail = _exponential(x.where(x > high, high).where(x < low, low))
    half = _power_of_two(n - 1)  # 2 ** n itself may overflow where the result does not.
    result = half.times_plus(tail, half.times_plus(r, half - 0.5)) * 2
    return result.where(abs(x) < 2.0 ** -(x.format.fraction + 2), x)


def _cosh(x: Number) -> Number:
    half = _exp(abs(x), -1)
    return half + 0.25 / half


def _sinh(x: Number) -> Number:
    size = abs(x)
    half = _exp(size, -1)
    return (half - 0.25 / half).where(size < 1, _odd("sinh", size)).call("copysign", x)


def _tanh(x: Number) -> Number:
    size = abs(x)
    n, r, tail = _exponential(size.where(size > 20, 20) * 2)
    large = 1 - 2 / (r + tail + 1).times_plus(_power_of_two(n), 1)
    return large.where(size < 0.625, _odd("tanh", size)).call("copysign", x)


# Logarithms


def _logarithm(x: Number, correction: Number | None = None) -> Number:
    """log(x) + correction. With x = 2 ** k * (1 + f), log(1 + f) is 2 atanh(f / (2 + f))."""
    form = x.format
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = x.where(is_subnormal, x * 2.0**form.fraction).bits()
    least = x.like(math.sqrt(0.5)).bits()
    biased = (bits + (x.like(1).bits() - least)) >> form.fraction
    f = (bits - ((biased - form.bias) << form.fraction)).as_float() - 1
    shifter = 2.0**form.fraction  # Converts the exponent: not every vector unit can.
    offset = x.like(shifter + form.bias).where(is_subnormal, shifter + form.bias + form.fraction)
    k = (biased | x.like(shifter).bits()).as_float() - offset
    s, half_square = f / (f + 2), f * f * 0.5
    z, (high, low) = s * s, _ln2(form)
    small = k * low if correction is None else k.times_plus(low, correction)
    small = s.times_plus((z + z).times_plus(_polynomial("arctanh", z), half_square), small)
    result = k.times_plus(high, f - (half_square - small))
    special = x.where(x < 0, math.nan).where(x.equals(0), -math.inf)
    return special.where((x > 0) & (x < math.inf), result)


def _log1p(x: Number) -> Number:
    rounded = x + 1
    result = _logarithm(rounded, (x - (rounded - 1)) / rounded)
    return result.where(abs(x) < 2.0 ** -(x.format.fraction + 2), x)


# Sine and cosine. Angles are reduced in double precision, to n * pi / 2 + r with |r| <= pi / 4.


def _reduce_moderate(x: Number) -> tuple[Number, Number]:
    whole, n = _nearest(x, float(2 / PI))
    for part in split(PI / 2, 53, 53, 53):
        x = whole.call("fma", -part, x)
    return n, x


def _high_product(a: Number, b: Number) -> Number:
    """The upper 64 bits of a * b, for a below 2 ** 53, from products that vector units have."""
    mask = 2**32 - 1
    (a1, a0), (b1, b0) = (a >> 32, a & mask), (b >> 32, b & mask)
    cross = a0 * b1
    return a1 * b1 + (cross >> 32) + ((a1 * b0 + (cross & mask) + ((a0 * b0) >> 32)) >> 32)


def _reduce_huge(x: Number, form: Format) -> tuple[Number, Number]:
    """Payne and Hanek's reduction.

    x is m * 2 ** e for a whole m, so the bits of 1 / (2 pi) above 2 ** -e add only whole turns. The
    next 192 are picked by a tree of selects, which is cheaper in a vector than loads from a table,
    and their product with m is the fraction of a turn, in fixed point.
    """
    bits, least = x.bits(), int(math.log2(MODERATE))
    m, skipped = (bits & (2**52 - 1)) | 2**52, (bits >> 52) - (DOUBLE.bias + least)
    stages = ((form.bias - least) // 64).bit_length()
    count = 2**stages + 3
    table = int(2 ** (64 * count + least - 52) / (2 * PI))
    words = [bits.like((table >> (64 * at)) % 2**64) for at in reversed(range(count))]
    for stage in reversed(range(stages)):
        is_set = (skipped & (64 << stage)) > 0
        words = [a.where(is_set, b) for a, b in zip(words, words[2**stage :], strict=False)]
    first, second, third = (words[at].call("fshl", words[at + 1], skipped) for at in range(3))
    middle = m * second
    low = middle + _high_product(m, third)
    high = m * first + _high_product(m, second) + (low < middle).convert("zext", DOUBLE.word)
    high += low >> 63  # From here on both words are signed.
    n = (high + 2**61) >> 62
    high -= n << 62
    head = high.convert("sitofp", DOUBLE.real)
    lost = (high - head.convert("fptosi", DOUBLE.word)).convert("sitofp", DOUBLE.real)
    tail = low.convert("sitofp", DOUBLE.real).times_plus(2.0**-64, lost)
    unit, rest = split(2 * PI / 2**64, 53, 53)
    return n, head.call("fma", unit, head.times_plus(rest, tail * unit))


def _wave(x: Number, is_cosine: bool) -> Number:
    form = x.format
    wide = x.convert("fpext", DOUBLE.real) if form is SINGLE else x
    size = abs(wide)
    is_huge = (size > MODERATE) & (size < math.inf)  # The other way gives NaN for an infinity.
    n, r = is_huge.seldom(lambda: _reduce_huge(size, form), _reduce_moderate(size))
    n, z = n + int(is_cosine), r * r
    cosine = z.times_plus(z.times_plus(_polynomial("cos", z, form), -0.5), 1)
    value = _odd("sin", r, form).where((n & 1) > 0, cosine)
    sign = n << 62 if is_cosine else (n << 62) ^ wide.bits()
    value = (value.bits() ^ (sign & 2**63)).as_float()
    return value.convert("fptrunc", SINGLE.real) if form is SINGLE else value


# Their inverses


def _quarter_turn(x: Number) -> list[float]:
    return split(PI / 2, *[x.format.fraction + 1] * 2)


def _arc(x: Number) -> tuple[Number, Number, Number]:
    """Whether |x| > 1/2, and two parts of asin(|x|), or if so of asin(sqrt((1 - |x|) / 2))."""
    size = abs(x)
    is_large = size > 0.5
    z = (x * x).where(is_large, size.times_plus(-0.5, 0.5))
    head = size.where(is_large, z.call("sqrt"))
    return is_large, head, head * z * _polynomial("arcsin", z)


def _arcsin(x: Number) -> Number:
    (is_large, head, tail), (high, low) = _arc(x), _quarter_turn(x)
    large = head.times_plus(-2, high) + tail.times_plus(-2, low)
    return (head + tail).where(is_large, large).call("copysign", x)


def _arccos(x: Number) -> Number:
    (is_large, head, tail), (high, low) = _arc(x), _quarter_turn(x)
    small = high - (x + (tail.call("copysign", x) - low))
    large = (head + tail).where(x < 0, high - (head + (tail - low))) * 2
    return small.where(is_large, large)


def _arctan(x: Number) -> Number:
    """atan(x) is pi / 4 + atan((x - 1) / (x + 1)), and also pi / 2 + atan(-1 / x)."""
    size, (high, low) = abs(x), _quarter_turn(x)
    is_middle, is_large = size > 0.5, size > 2

    def by_range(small: Number, middle: Number | float, large: Number | float) -> Number:
        return small.where(is_middle, middle).where(is_large, large)

    t = by_range(size, size - 1, -1) / by_range(x.like(1), size + 1, size)
    quarters, z = by_range(x.like(0), 0.5, 1), t * t
    tail = (t * z).times_plus(_polynomial("arctan", z), quarters * low)
    return quarters.times_plus(high, t + tail).call("copysign", x)


Emitter = Callable[[ir.IRBuilder, ir.Value], ir.Value]


def _emitter(name: str, body: Callable[[Number], Number]) -> Emitter:
    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        symbol = f"graphlift.{name}.{suffix(x.type)}"
        function = builder.module.globals.get(symbol)
        if function is None:
            function = ir.Function(builder.module, ir.FunctionType(x.type, [x.type]), symbol)
            function.linkage = "internal"
            function.attributes.add("alwaysinline")
            inner = ir.IRBuilder(function.append_basic_block())
            inner.ret(body(Number(inner, function.args[0])).value)
        return builder.call(function, [x])

    return emit


_BODIES: dict[str, Callable[[Number], Number]] = {
    "exp": _exp,
    "expm1": _expm1,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "log": _logarithm,
    "log1p": _log1p,
    "sin": functools.partial(_wave, is_cosine=False),
    "cos": functools.partial(_wave, is_cosine=True),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _arctan,
}
# By the name of NumPy's ufunc. Each takes and gives a float, a double or a vector of them.
FUNCTIONS: dict[str, Emitter] = {name: _emitter(name, body) for name, body in _BODIES.items()}
