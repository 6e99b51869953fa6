"""Fake tensors whose sizes stand for ours, and the way back for what torch assumes of them.

Importing this imports sympy and torch's symbolic shapes, which is slow.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.source import LocalSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy import functions

from graphlift.backends.fx import indexing
from graphlift.backends.fx.layouts import dense_strides
from graphlift.extend import ArraySpec, Node

_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    sympy.Mod: operator.mod,
}
_EXTREMES = {
    **dict.fromkeys((sympy.Max, functions.Max), operator.ge),
    **dict.fromkeys((sympy.Min, functions.Min), operator.le),
}
_ROUNDINGS: dict[type, Callable[..., Any]] = {
    functions.TruncToInt: math.trunc,
    functions.FloorToInt: math.floor,
    functions.CeilToInt: math.ceil,
    functions.RoundToInt: round,
}
_REAL_ARITHMETIC: dict[type, Callable[..., Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.IntTrueDiv: operator.truediv,
    functions.FloatTrueDiv: operator.truediv,
    functions.Max: max,
    functions.Min: min,
}
_LARGEST_SIZE = 2**62


class _Untranslatable(Exception):
    """Torch's expression is not arithmetic that a guard can do."""


class _Symbols(ShapeEnv):  # type: ignore[misc]
    """Torch's symbols. `on_read(expression)` comes before an operation reads a value."""

    on_read: Callable[[Any], object] | None = None

    def evaluate_expr(self, expression: Any, *args: Any, **kwargs: Any) -> Any:
        if self.on_read is not None and isinstance(expression, sympy.Expr):  # not a condition
            self.on_read(expression)
        return super().evaluate_expr(expression, *args, **kwargs)


class Fakes:
    """Each distinct expression of `env` becomes one of torch's symbols. `env` may be None."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.theirs = _Symbols(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        self.mode = FakeTensorMode(shape_env=self.theirs)
        self.integers: dict[Any, Any] = {}  # SymInts, by our expression
        self._meanings: dict[Any, Any] = {}  # our expressions, by torch's symbol

    def integer(self, expression: Any, is_size: bool = True) -> Any:
        """A SymInt, or an int. Torch takes a size that may change to be 2 or more."""
        if type(expression) is not int:
            expression = self.env.simplify(expression)
        if type(expression) is int or expression in self.integers:
            return self.integers.get(expression, expression)
        hint, source = self.env.hint(expression), LocalSource(f"size{len(self.integers)}")
        if is_size and hint < 2:
            self.env.decide(operator.eq, expression, hint)
            return hint
        create = self.theirs.create_symbol if is_size else self.theirs.create_unspecified_symbol
        symbol = create(hint, source, DimDynamic.DYNAMIC)
        self._meanings[symbol] = expression
        self.integers[expression] = self.theirs.create_symintnode(symbol, hint=hint, source=source)
        return self.integers[expression]

    def tensor(self, spec: ArraySpec, shape: Sequence[Any], strides: Sequence[Any] | None) -> Any:
        """With no `strides`, it is dense in the order of the example's."""
        sizes = [self.integer(size) for size in shape]
        if strides is None:
            return self._empty(spec, sizes, dense_strides(spec, sizes))
        return self._empty(spec, sizes, [self.integer(stride) for stride in strides])

    def result(self, spec: ArraySpec) -> Any:
        """A dense tensor whose sizes are computed from the SymInts so far, or else KeyError."""
        sizes = [self.env.evaluate(size, self.integers) for size in spec.shape]
        return self._empty(spec, sizes, dense_strides(spec, sizes))

    def _empty(self, spec: ArraySpec, sizes: Sequence[Any], steps: Sequence[Any]) -> Any:
        with self.mode:
            fake = torch.empty_strided(sizes, steps, dtype=spec.dtype, device=spec.device)
        return fake.requires_grad_(spec.requires_grad)

    def run(self, node: Node, values: dict[Node, Any]) -> Any:
        """It raises rather than let torch fix a number that `env` keeps free."""
        self.theirs.on_read = self._refuse_if_free
        try:
            with self.mode, torch._dispatch.python.enable_python_dispatcher():
                return indexing.evaluate(node, values)
        finally:
            self.theirs.on_read = None

    def _refuse_if_free(self, expression: Any) -> None:
        if all(self.env.may_specialise(self._meanings[one]) for one in expression.free_symbols):
            return
        ours = self._integer(expression)  # Guards may have fixed it, as they do a split's count.
        if not self.env.known(operator.eq, ours, self.env.hint(ours)):
            raise ValueError(f"{ours} must stay free")

    def expression(self, size: Any) -> Any:
        """Our expression for an int or a SymInt."""
        if type(size) is int:
            return size
        try:
            return self._integer(size.node.expr)
        except _Untranslatable:
            self._specialise(size.node.expr)
            return int(size.node.hint)

    def bring_back(self) -> None:
        """Guard whatever torch has assumed: its guards, equalities and ranges."""
        theirs = self.theirs
        assumed = [guard.expr for guard in theirs.guards]
        assumed += [one.expr for each in theirs.deferred_runtime_asserts.values() for one in each]
        assumed += [sympy.Eq(*pair, evaluate=False) for pair in theirs.replacements.items()]
        for symbol, expression in self._meanings.items():
            bounds = theirs.var_to_range[symbol]
            if bounds.lower == bounds.upper:
                self.env.specialise(expression)
            for compare, bound in ((operator.ge, bounds.lower), (operator.le, bounds.upper)):
                if bound.is_Integer and abs(bound) < _LARGEST_SIZE:
                    self.env.decide(compare, expression, int(bound))
        for condition in assumed:
            try:
                self._truth(condition)
            except _Untranslatable:
                self._specialise(condition)

    def _truth(self, condition: Any) -> bool:
        """Deciding a condition guards it."""
        if condition in (sympy.true, sympy.false):
            return bool(condition)
        if isinstance(condition, sympy.And | sympy.Or):
            combine = all if isinstance(condition, sympy.And) else any
            return combine(map(self._truth, condition.args))
        if isinstance(condition, sympy.Not):
            return not self._truth(condition.args[0])
        if not isinstance(condition, sympy.Rel):
            raise _Untranslatable
        compare = _COMPARISONS[condition.rel_op]
        if all(side.is_integer for side in condition.args):
            return bool(self.env.decide(compare, *self._parts(condition)))
        truth = self.env.derive((int, (compare, *map(self._real, condition.args))))
        return bool(self.env.decide(operator.eq, truth, 1))

    def _parts(self, expression: Any) -> list[Any]:
        return [self._integer(part) for part in expression.args]

    def _integer(self, expression: Any) -> Any:
        cls = type(expression)
        if isinstance(expression, sympy.Integer):
            return int(expression)
        if expression in self._meanings:
            return self._meanings[expression]
        if cls in _ARITHMETIC:
            combine = functools.partial(self.env.apply, _ARITHMETIC[cls])
            return functools.reduce(combine, self._parts(expression))
        if cls in _EXTREMES:
            decide = functools.partial(self.env.decide, _EXTREMES[cls])
            return functools.reduce(lambda a, b: a if decide(a, b) else b, self._parts(expression))
        if cls in (sympy.Pow, functions.PowByNatural):
            base, power = self._parts(expression)
            if type(power) is int and power >= 0:
                return base**power
        if cls in _ROUNDINGS:
            return self.env.derive((_ROUNDINGS[cls], self._real(expression.args[0])))
        raise _Untranslatable

    def _real(self, expression: Any) -> Any:
        """A formula for `ShapeEnv.derive`."""
        cls = type(expression)
        if expression.is_integer:
            return self._integer(expression)
        if cls is sympy.Float:
            return float(expression)
        if cls is functions.ToFloat:
            return float, self._real(expression.args[0])
        # With three operands, the order in which floats are rounded has been lost.
        if cls in _REAL_ARITHMETIC and len(expression.args) == 2:
            return _REAL_ARITHMETIC[cls], *map(self._real, expression.args)
        raise _Untranslatable

    def _specialise(self, expression: Any) -> None:
        for symbol in expression.free_symbols:
            self.env.specialise(self._meanings[symbol])
