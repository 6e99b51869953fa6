"""The constants and the polynomials of the elementary functions, derived in exact arithmetic.

A polynomial starts as 32 terms of a Taylor series. Chebyshev economisation then lowers its degree:
the leading term is cancelled with a multiple of the interval's Chebyshev polynomial, which adds the
least error that any polynomial could, until the next step would add more than is allowed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from fractions import Fraction
from math import comb, factorial

_TERMS = 32
_BITS = 1400  # of pi: enough to reduce the largest double


def _arctangent_of_inverse(n: int, sign: int) -> Fraction:
    """atan(1 / n) if `sign` is -1, and atanh(1 / n) if it is 1."""
    total, power, k = 0, (1 << _BITS) // n, 0
    while power:
        total += sign**k * (power // (2 * k + 1))
        power, k = power // (n * n), k + 1
    return Fraction(total, 1 << _BITS)


PI = 16 * _arctangent_of_inverse(5, -1) - 4 * _arctangent_of_inverse(239, -1)  # Machin's formula
LN2 = 2 * _arctangent_of_inverse(3, 1)


@functools.cache
def _tanh(k: int) -> Fraction:
    """The coefficient of x ** (2k + 1), from tanh' = 1 - tanh ** 2."""
    square = sum((_tanh(j) * _tanh(k - 1 - j) for j in range(k)), Fraction(0))
    return -square / (2 * k + 1) if k else Fraction(1)


# For each function: the kth coefficient of P, and the interval of P's argument. z is x * x.
_SERIES: dict[str, tuple[Callable[[int], Fraction], str, str]] = {
    # exp(x) = 1 + x + x * x * P(x)
    "exp": (lambda k: Fraction(1, factorial(k + 2)), "-0.347", "0.347"),
    # cos(x) = 1 - z / 2 + z * z * P(z)
    "cos": (lambda k: Fraction((-1) ** k, factorial(2 * k + 4)), "0", "0.617"),
    # The others are odd: f(x) = x + x * z * P(z)
    "sin": (lambda k: Fraction(-((-1) ** k), factorial(2 * k + 3)), "0", "0.617"),
    "sinh": (lambda k: Fraction(1, factorial(2 * k + 3)), "0", "1"),
    "tanh": (lambda k: _tanh(k + 1), "0", "0.391"),
    "arctanh": (lambda k: Fraction(1, 2 * k + 3), "0", "0.0295"),
    "arctan": (lambda k: Fraction(-((-1) ** k), 2 * k + 3), "0", "0.25"),
    "arcsin": (lambda k: Fraction(comb(2 * k + 2, k + 1), 4 ** (k + 1) * (2 * k + 3)), "0", "0.25"),
}


@functools.cache
def coefficients(name: str, precision: int) -> list[float]:
    """Those of P, lowest first, for a function that is to be right to `precision` bits."""
    term, *ends = _SERIES[name]
    low, high = map(Fraction, ends)
    terms = [term(k) for k in range(_TERMS)]
    weight = high * high if name in ("exp", "cos") else high  # of P in the function's value
    allowed = Fraction(1, 2**precision) / weight
    for chebyshev in reversed(_chebyshev(low, high)):
        multiple = terms[-1] / chebyshev[-1]
        allowed -= abs(multiple)
        if allowed < 0:
            break
        terms = [a - multiple * b for a, b in zip(terms[:-1], chebyshev, strict=False)]
    return [float(each) for each in terms]


def _chebyshev(low: Fraction, high: Fraction) -> list[list[Fraction]]:
    """The coefficients of the polynomials that swing between -1 and 1 on the interval."""
    slope, offset = 2 / (high - low), (low + high) / (low - high)
    found = [[Fraction(1)], [offset, slope]]
    while len(found) < _TERMS:
        before, last = found[-2:]
        zero = Fraction(0)
        columns = zip([*last, zero], [zero, *last], [*before, zero, zero], strict=True)
        found.append([2 * (offset * a + slope * b) - c for a, b, c in columns])
    return found


def split(value: Fraction, *widths: int) -> list[float]:
    """Floats with these numbers of significant bits, whose sum is nearest to the value."""
    parts = []
    for width in widths:
        exponent = value.numerator.bit_length() - value.denominator.bit_length()
        exponent += abs(value) >= Fraction(2) ** exponent
        unit = Fraction(2) ** (exponent - width)
        parts.append(round(value / unit) * unit)
        value -= parts[-1]
    return [float(part) for part in parts]
