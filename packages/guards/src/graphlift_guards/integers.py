"""Integer expressions in sympy, with Python's floor division and modulo.

An expression is *expanded* if it is a sum of products, with no sum among their factors. What is
built here from expanded operands is expanded, so sympy's own `expand`, which is slow, isn't needed.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy

Expression = Any  # an int, or a sympy expression over integer symbols
Interval = tuple[float, float]  # ints, or infinities

_LARGEST_BOUND = 2**128  # Bounds beyond it are loosened, or squaring them would fill the memory.


def _split(numerator: Any, divisor: Any) -> tuple[Any, Any]:
    """`whole` and `rest`, such that `numerator == whole * divisor + rest`."""
    whole, rest = [], []
    for term in terms(numerator):
        if divisor.is_Integer:
            divides = int(term.as_coeff_Mul()[0]) % int(divisor) == 0
        else:
            divides = not divisor.is_Add and _is_integer(term / divisor)
        if divides:
            whole.append(term / divisor)
        elif term.is_Integer and divisor.is_Integer:
            whole.append(sympy.Integer(int(term) // int(divisor)))
            rest.append(sympy.Integer(int(term) % int(divisor)))
        else:
            rest.append(term)
    return sympy.Add(*whole), sympy.Add(*rest)


def _is_integer(product: Any) -> bool:
    return all(
        factor.is_Integer if factor.is_Number else not (factor.is_Pow and factor.exp < 0)
        for factor in sympy.Mul.make_args(product)
    )


class FloorDiv(sympy.Function):  # type: ignore[misc]
    """`a // b`. Whoever builds one has made sure that `b` is not zero."""

    is_integer = True

    @classmethod
    def eval(cls, numerator: Any, divisor: Any) -> Any:
        if divisor == 0:
            raise ZeroDivisionError("integer division by zero")
        if numerator.is_Integer and divisor.is_Integer:
            return sympy.Integer(int(numerator) // int(divisor))
        if numerator == divisor:
            return sympy.Integer(1)
        whole, rest = _split(numerator, divisor)
        if whole != 0:
            return whole + cls(rest, divisor)
        if rest == 0:
            return rest
        if divisor.is_Add and rest.is_Add and divisor.free_symbols <= rest.free_symbols:
            quotient = sympy.expand(sympy.cancel(rest / divisor))
            if all(map(_is_integer, terms(quotient))):
                return quotient
        if type(numerator) is cls and divisor.is_Integer and divisor > 0:
            return cls(numerator.args[0], numerator.args[1] * divisor)
        shared = math.gcd(*[int(part.as_coeff_Mul()[0]) for part in terms(rest, divisor)])
        return cls(rest / shared, divisor / shared) if shared > 1 else None

    def _sympystr(self, printer: Any) -> str:
        return f"({_operand(printer, self.args[0])}//{_operand(printer, self.args[1])})"


class Mod(sympy.Function):  # type: ignore[misc]
    """`a % b`, which has the sign of `b`."""

    is_integer = True

    @classmethod
    def eval(cls, numerator: Any, divisor: Any) -> Any:
        if divisor == 0:
            raise ZeroDivisionError("integer modulo by zero")
        if numerator.is_Integer and divisor.is_Integer:
            return sympy.Integer(int(numerator) % int(divisor))
        whole, rest = _split(numerator, divisor)
        if rest == 0:
            return rest
        return cls(rest, divisor) if whole != 0 else None

    def _sympystr(self, printer: Any) -> str:
        return f"({_operand(printer, self.args[0])} % {_operand(printer, self.args[1])})"


def terms(*sums: Any) -> list[Any]:
    return [term for each in sums for term in sympy.Add.make_args(each)]


def _product(left: Any, right: Any) -> Any:
    return sympy.Add(*[one * other for one in terms(left) for other in terms(right)])


BUILDERS: dict[Any, Callable[[Any, Any], Any]] = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: _product,
    operator.floordiv: FloorDiv,
    operator.mod: Mod,
    min: sympy.Min,
    max: sympy.Max,
}


def size_of(expression: Any) -> int:
    """How many symbols and divisions it has when it is written out, with powers as products."""
    if expression.is_Atom:
        return int(expression.is_Symbol)
    if expression.is_Pow:
        return size_of(expression.base) * int(expression.exp)
    return sum(map(size_of, expression.args)) + (not (expression.is_Add or expression.is_Mul))


def _operand(printer: Any, part: Any) -> str:
    text: str = printer._print(part)
    return text if part.is_Atom or part.is_Function else f"({text})"


_OPERATIONS: dict[Any, Callable[[Any, Any], Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Pow: operator.pow,
    sympy.Min: min,
    sympy.Max: max,
    FloorDiv: operator.floordiv,
    Mod: operator.mod,
}


def reduce_expression(
    expression: Expression,
    leaf: Callable[[Any], Any],
    combine: Callable[[Callable[[Any, Any], Any], Any, Any], Any],
) -> Any:
    """Fold it: `leaf` gets each int or symbol, and `combine` an operator with two results."""
    if isinstance(expression, int) or expression.is_Integer:
        return leaf(int(expression))
    if expression.is_Symbol:
        return leaf(expression)
    operation = _OPERATIONS.get(expression.func)
    if operation is None or (expression.is_Pow and not expression.exp.is_nonnegative):
        raise ValueError(f"{expression} is not an integer expression")
    parts = [reduce_expression(part, leaf, combine) for part in expression.args]
    return functools.reduce(functools.partial(combine, operation), parts)


def evaluate(expression: Expression, values: Mapping[Any, int]) -> int:
    def leaf(part: Any) -> int:
        return part if isinstance(part, int) else values[part]

    return reduce_expression(expression, leaf, operator.call)  # type: ignore[no-any-return]


def interval(expression: Expression, ranges: Mapping[Any, Interval]) -> Interval:
    """Bounds that hold for all values in the symbols' ranges. They needn't be the tightest."""

    def leaf(part: Any) -> Interval:
        return _loosened((part, part) if isinstance(part, int) else ranges[part])

    def combine(operation: Callable[[Any, Any], Any], left: Interval, right: Interval) -> Interval:
        return _loosened(_combine(operation, left, right))

    if type(expression) is int:
        return expression, expression
    return reduce_expression(expression, leaf, combine)  # type: ignore[no-any-return]


def _loosened(bounds: Interval) -> Interval:
    low, high = bounds
    if low >= -_LARGEST_BOUND and high <= _LARGEST_BOUND:
        return bounds
    return (
        -math.inf if low < -_LARGEST_BOUND else min(low, _LARGEST_BOUND),
        math.inf if high > _LARGEST_BOUND else max(high, -_LARGEST_BOUND),
    )


def _combine(operation: Callable[[Any, Any], Any], left: Interval, right: Interval) -> Interval:
    if operation in (operator.add, min, max):
        return operation(left[0], right[0]), operation(left[1], right[1])
    if operation is operator.mul:
        corners = [a * b if a and b else 0 for a in left for b in right]
        return min(corners), max(corners)
    if operation is operator.pow and left[0] >= 0 and right[0] == right[1]:
        return left[0] ** right[0], left[1] ** right[0]
    if operation is operator.mod and right[0] >= 0:
        return 0, min(right[1] - 1, left[1] if left[0] >= 0 else math.inf)
    if operation is operator.floordiv and right[0] >= 0:
        corners = [_floor(a, max(b, 1)) for a in left for b in right]
        return min(corners), max(corners)
    return -math.inf, math.inf


def _floor(numerator: float, divisor: float) -> float:
    if numerator in (math.inf, -math.inf):
        return numerator
    return -(numerator < 0) if divisor == math.inf else numerator // divisor
