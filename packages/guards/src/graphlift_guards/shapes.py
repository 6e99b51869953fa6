"""A shape environment: symbols that stand for sizes, and guards for what is assumed of them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy

from graphlift_sources import Source, computed, constant

from .guard import Guard
from .integers import (
    BUILDERS,
    Expression,
    FloorDiv,
    Interval,
    Mod,
    evaluate,
    interval,
    reduce_expression,
    size_of,
    terms,
)
from .kinds import Equals

Comparison = Callable[[Any, Any], Any]
_RELATIONS: dict[str, Comparison] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_DIVISIONS = (operator.floordiv, operator.mod)
# The budgets, which bound the work of each call.
_EXPRESSION_SIZE = 24  # as `size_of` counts; a larger expression becomes a symbol
_DEPENDENTS = 8  # replacements that mention a symbol, past which only a constant replaces it
_KNOWLEDGE = (
    "sources _symbols _hints _ranges _ages _replacements _abbreviations _zeros _facts"
).split()


class ShapeEnv:
    """Expressions are ints or sympy expressions, and every method accepts both.

    Each symbol has a source and a hint: its value in the call that is being compiled. A question
    that the ranges don't settle is answered from the hints, and the answer becomes a guard. Guards
    are integer expressions over sources, so checking them needs no sympy.

    An expression that outgrows a budget is *abbreviated*: it becomes a new symbol, whose source
    computes it. That keeps its value and its range. Whatever else followed from its form then takes
    a guard.

    `on_guard(guard)` is told of each new guard, and `on_fixed(symbol)` of each symbol that is left
    with one possible value. While `keeps_free(source)` is set, `specialise` refuses whatever
    depends on a source for which it is true.
    """

    def __init__(
        self,
        on_guard: Callable[[Guard], object] | None = None,
        on_fixed: Callable[[Any], object] | None = None,
    ) -> None:
        self.on_guard, self.on_fixed = on_guard, on_fixed
        self.keeps_free: Callable[[Source], bool] | None = None
        self.guards: list[Guard] = []
        self.sources: dict[Any, Source | None] = {}  # by symbol
        self._symbols: dict[Source, Any] = {}
        self._hints: dict[Any, int] = {}
        self._ranges: dict[Any, Interval] = {}
        self._ages: dict[Any, int] = {}
        self._replacements: dict[Any, Expression] = {}  # No value mentions a replaced symbol.
        self._dependents: dict[Any, dict[Any, None]] = {}  # whose replacements mention a symbol
        self._abbreviations: dict[Any, Any] = {}  # by expression
        self._zeros: dict[Mod, None] = {}  # remainders that are known to be zero
        self._facts: dict[tuple[str, Any], bool] = {}  # ("==" or ">=", an expression against 0)
        self._decisions: dict[tuple[Comparison, Expression, Expression], bool] = {}
        self._simplest: dict[Any, Expression] = {}  # until the next equality

    def detached(self) -> ShapeEnv:
        """A copy that knows what this one does, and has no guards and no callbacks."""
        other = ShapeEnv()
        for name in _KNOWLEDGE:
            setattr(other, name, dict(getattr(self, name)))
        other._dependents = {key: dict(each) for key, each in self._dependents.items()}
        return other

    def symbol(
        self,
        source: Source | None,
        hint: int,
        low: int | None = None,
        high: int | None = None,
        name: str | None = None,
    ) -> Any:
        """The symbol for an int source. The caller guards its type, and its range with `decide`.

        So `low` and `high` are what is true anyway, as 0 is for a size. A symbol with no source is
        known only at run time: it can be in `known` and `assume`, but not in a guard.
        """
        if source in self._symbols:
            return self._symbols[source]
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        if type(hint) is not int or not bounds[0] <= hint <= bounds[1]:
            raise ValueError(f"the hint of {source} must be an int in {list(bounds)}, not {hint!r}")
        symbol = sympy.Symbol(name or f"s{len(self.sources)}", integer=True)
        if symbol in self.sources:
            raise ValueError(f"there is a symbol named {symbol} already")
        self.sources[symbol], self._hints[symbol], self._ranges[symbol] = source, hint, bounds
        self._ages[symbol] = len(self._ages)
        if source is not None:
            self._symbols[source] = symbol
        return symbol

    def hint(self, expression: Expression) -> int:
        if type(expression) is int:
            return expression
        found = self._hints.get(expression)
        if found is None:
            found = self._hints[expression] = evaluate(expression, self._hints)
        return found

    def bounds(self, expression: Expression) -> tuple[int | None, int | None]:
        """The least and the greatest value that it can have, or None where there is no bound."""
        low, high = interval(self.simplify(expression), self._ranges)
        return None if low == -math.inf else int(low), None if high == math.inf else int(high)

    def simplify(self, expression: Expression) -> Expression:
        """The same value, by every equality that is known. A constant comes back as an int."""
        if type(expression) is int:
            return expression
        found = self._simplest.get(expression)
        if found is None:
            whole = sympy.sympify(expression, strict=True)
            found = reduce_expression(whole, self._replaced, self._combine)
            self._simplest[expression] = found
        return found

    def apply(
        self, operation: Callable[[Any, Any], Any], left: Expression, right: Expression
    ) -> Any:
        """`operator.add`, `sub`, `mul`, `floordiv` or `mod`, simplified. A divisor gets a guard."""
        if type(left) is int and type(right) is int:
            return operation(left, right)
        if operation in _DIVISIONS and self.decide(operator.eq, right, 0):
            raise ZeroDivisionError("integer division or modulo by zero")
        return self._combine(operation, self.simplify(left), self.simplify(right))

    def known(self, compare: Comparison, left: Expression, right: Expression) -> bool | None:
        """The comparison's result if what is known settles it, otherwise None. It adds no guard."""
        kind, difference, negate = self._normal(compare, left, right)
        answer = self._facts.get((kind, difference))
        if answer is None:
            low, high = interval(difference, self._ranges)
            if high < 0 or (kind == "==" and low > 0):
                answer = False
            elif low >= 0 and (kind == ">=" or high == 0):
                answer = True
        return None if answer is None else answer != negate

    def decide(self, compare: Comparison, left: Expression, right: Expression) -> bool:
        """The result of `operator.eq`, `ne`, `lt`, `le`, `gt` or `ge`, guarded if need be."""
        if type(left) is int and type(right) is int:
            return compare(left, right)  # type: ignore[no-any-return]
        key = compare, left, right
        answer = self._decisions.get(key)
        if answer is None:
            answer = self.known(compare, left, right)
        if answer is None:
            answer = compare(self.hint(left), self.hint(right))
            self._guard(compare, self.simplify(left), self.simplify(right), answer)
            self.assume(compare, left, right, answer)
        self._decisions[key] = answer
        return answer

    def specialise(self, expression: Expression) -> int:
        """Its hint, guarded."""
        if not self.may_specialise(expression):
            raise ValueError(f"{expression} must stay free")
        value = self.hint(expression)
        self.decide(operator.eq, expression, value)
        return value

    def may_specialise(self, expression: Expression) -> bool:
        if self.keeps_free is None or type(simplest := self.simplify(expression)) is int:
            return True
        sources = map(self.sources.get, simplest.free_symbols)
        return not any(source is None or self.keeps_free(source) for source in sources)

    def evaluate(self, expression: Expression, values: Mapping[Any, Any]) -> Any:
        """What it is if each symbol has the value given, which may be another system's integer."""
        return evaluate(self.simplify(expression), values)

    def derive(self, formula: Any) -> Expression:
        """A symbol for an int that isn't integer arithmetic, such as a rounded quotient.

        A formula is an expression, a float, or `(function, *formulas)` with a pure C function.
        """
        return self.symbol(*self._computed(formula))

    def _computed(self, formula: Any) -> tuple[Source, Any]:
        if type(formula) is float:
            return constant(formula), formula
        if type(formula) is not tuple:
            return self.source_of(formula), self.hint(formula)
        parts, values = zip(*map(self._computed, formula[1:]), strict=True)
        return computed(formula[0], *parts), formula[0](*values)

    def require(self, relation: Any) -> None:
        """Guard a sympy relation, or a conjunction of them, that the hints satisfy."""
        if relation is True or relation is sympy.true:
            return
        if isinstance(relation, sympy.And | sympy.Or):
            parts = relation.args
            if isinstance(relation, sympy.Or):
                parts = [part for part in parts if part.xreplace(self._hints) == sympy.true][:1]
            for part in parts or [sympy.false]:
                self.require(part)
            return
        compare = _RELATIONS.get(getattr(relation, "rel_op", ""))
        if compare is None or not compare(self.hint(relation.lhs), self.hint(relation.rhs)):
            raise ValueError(f"{relation} is not a relation that holds for the present sizes")
        self.decide(compare, relation.lhs, relation.rhs)

    def assume(
        self, compare: Comparison, left: Expression, right: Expression, answer: bool = True
    ) -> None:
        """Take the comparison's result as given, with no guard: something else has checked it."""
        kind, difference, negate = self._normal(compare, left, right)
        holds = answer != negate
        if type(difference) is int:
            return
        if kind == ">=":
            difference = difference if holds else -difference - 1
            self._facts[">=", difference], self._facts[">=", -difference - 1] = True, False
            self._narrow(difference)
        else:
            self._facts["==", difference] = self._facts["==", -difference] = holds
            if holds:
                self._equate(difference)
            else:
                self._exclude(difference)

    def source_of(self, expression: Expression) -> Source:
        """A source that computes it with Python's own integers."""
        return reduce_expression(expression, self._leaf_source, computed)  # type: ignore[no-any-return]

    def _replaced(self, leaf: Any) -> Expression:
        return self._replacements.get(leaf, leaf)

    def _combine(
        self, operation: Callable[[Any, Any], Any], left: Expression, right: Expression
    ) -> Expression:
        """One operation on simplified operands. They are within the budget, as its result is."""
        if type(left) is int and type(right) is int:
            return operation(left, right)
        key = operation, left, right
        found = self._simplest.get(key)
        if found is None:
            found = self._build(operation, sympy.sympify(left), sympy.sympify(right))
            if self._zeros:
                found = sympy.Add(*map(self._cancel_division, terms(found)))
            if size_of(found) > _EXPRESSION_SIZE:
                found = self._abbreviate(found)
            found = self._simplest[key] = _plain(found)
            if type(found) is not int:
                self._simplest[found] = found
        return found

    def _build(self, operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        if operation is operator.pow and right.is_Integer and 0 <= right <= _EXPRESSION_SIZE:
            multiply = functools.partial(self._combine, operator.mul)
            return sympy.sympify(functools.reduce(multiply, [_plain(left)] * int(right), 1))
        if operation is operator.pow:
            return self._abbreviate(sympy.Pow(left, right, evaluate=False), is_bounded=False)
        if operation is operator.mul and len(terms(left)) * len(terms(right)) > _EXPRESSION_SIZE:
            return self._abbreviate(sympy.Mul(left, right, evaluate=False))
        return BUILDERS[operation](left, right)

    def _abbreviate(self, expression: Any, is_bounded: bool = True) -> Any:
        symbol = self._abbreviations.get(expression)
        if symbol is None:
            bounds = interval(expression, self._ranges) if is_bounded else (-math.inf, math.inf)
            source = self.source_of(expression) if self._is_guardable(expression) else None
            hint = 0 if source is None else self.hint(expression)
            symbol = self._abbreviations[expression] = self.symbol(source, hint)
            low, high = self._ranges[symbol]
            self._ranges[symbol] = max(low, bounds[0]), min(high, bounds[1])
        return sympy.sympify(self._replaced(symbol))

    def _is_guardable(self, expression: Any) -> bool:
        return all(self.sources[symbol] is not None for symbol in expression.free_symbols)

    def _leaf_source(self, leaf: Any) -> Source:
        source = constant(leaf) if isinstance(leaf, int) else self.sources[leaf]
        if source is None:
            raise ValueError(f"{leaf} is known only at run time, so no guard can read it")
        return source

    def _guard(
        self, compare: Comparison, left: Expression, right: Expression, answer: bool
    ) -> None:
        if compare in (operator.eq, operator.ne) and answer == (compare is operator.eq):
            left, right = (right, left) if type(left) is int else (left, right)
            compare, answer = operator.eq, True
        if compare is operator.eq and answer and type(right) is int:
            guard = Equals(self.source_of(left), right)
        else:
            guard = Equals(computed(compare, self.source_of(left), self.source_of(right)), answer)
        self.guards.append(guard)
        if self.on_guard is not None:
            self.on_guard(guard)

    def _normal(
        self, compare: Comparison, left: Expression, right: Expression
    ) -> tuple[str, Expression, bool]:
        """The comparison as `difference == 0` or `difference >= 0`, and whether it is negated."""
        if compare in (operator.le, operator.gt):
            left, right = right, left
        elif compare not in _RELATIONS.values():
            raise ValueError(f"{compare!r} is not a comparison from the operator module")
        kind = "==" if compare in (operator.eq, operator.ne) else ">="
        negate = compare in (operator.ne, operator.lt, operator.gt)
        difference = self.simplify(left) - self.simplify(right)
        return kind, _plain(difference), negate

    def _linear(self, expression: Any) -> tuple[Any, int, int] | None:
        """(symbol, a, b) if it is `a * symbol + b`."""
        offset, term = expression.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        return (symbol, int(factor), int(offset)) if symbol.is_Symbol else None

    def _narrow(self, at_least_zero: Any) -> None:
        if (linear := self._linear(at_least_zero)) is not None:
            symbol, factor, offset = linear
            low, high = self._ranges[symbol]
            if factor > 0:
                self._restrict(symbol, max(low, -(offset // factor)), high)
            else:
                self._restrict(symbol, low, min(high, offset // -factor))

    def _exclude(self, not_zero: Any) -> None:
        low, high = interval(not_zero, self._ranges)
        if low == 0 or high == 0:
            self._narrow((not_zero if low == 0 else -not_zero) - 1)

    def _restrict(self, symbol: Any, low: float, high: float) -> None:
        self._ranges[symbol] = low, high
        if low == high:
            self._replace(symbol, int(low))

    def _equate(self, zero: Any) -> None:
        if (linear := self._linear(zero)) is not None:
            symbol, factor, offset = linear
            self._restrict(symbol, -offset // factor, -offset // factor)
            return
        if type(zero) is Mod:
            self._zeros[zero] = None
            self._simplest.clear()
        # The newest goes, and the names that came first stay.
        for symbol in sorted(zero.free_symbols, key=self._ages.__getitem__, reverse=True):
            factor = zero.coeff(symbol)
            if factor not in (1, -1) or len(self._dependents.get(symbol, ())) > _DEPENDENTS:
                continue
            rest = symbol - factor * zero
            if symbol in rest.free_symbols or size_of(rest) > _EXPRESSION_SIZE:
                continue
            if self.sources[symbol] is None or self._is_guardable(rest):
                low, high = self._ranges[symbol]
                self._replace(symbol, _plain(rest))
                for compare, bound in ((operator.ge, low), (operator.le, high)):
                    if abs(bound) != math.inf:
                        self.assume(compare, rest, int(bound))
                return

    def _replace(self, symbol: Any, value: Expression) -> None:
        self._replacements[symbol] = value
        self._simplest.clear()
        for old in (symbol, *self._dependents.pop(symbol, ())):
            new = self._replacements[old] = self.simplify(self._replacements[old])
            if type(new) is not int:
                for part in new.free_symbols:
                    self._dependents.setdefault(part, {})[old] = None
            elif self.on_fixed is not None:
                self.on_fixed(old)
        self._simplest.clear()

    def _cancel_division(self, term: Any) -> Any:
        """Where `a % b` is known to be zero, so it is, and `b * (a // b)` is `a`."""
        for factor in sympy.Mul.make_args(term):
            if factor in self._zeros:
                return sympy.S.Zero
            if type(factor) is FloorDiv and Mod(*factor.args) in self._zeros:
                (numerator, divisor), rest = factor.args, term / factor
                if Mod(rest, divisor) == 0:
                    return BUILDERS[operator.mul](FloorDiv(rest, divisor), numerator)
        return term


def _plain(expression: Expression) -> Expression:
    return expression if type(expression) is int or not expression.is_Integer else int(expression)
