"""The table of shape rules, and the arithmetic that they are written in."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from graphlift.ir import ArraySpec
from graphlift.ir.prims import PRIMS, Trait

Size = Any  # an int, or a sympy expression
Shape = tuple[Size, ...]
ShapeRule = Callable[..., "Shape | list[Shape]"]
R = TypeVar("R", bound=ShapeRule)

RULES: dict[str, ShapeRule] = {}  # by prim


def shape_rule(prims: str) -> Callable[[R], R]:
    def register(rule: R) -> R:
        for name in prims.split():
            assert name in PRIMS and name not in RULES, name
            RULES[name] = rule
        return rule

    return register


def prims_with(trait: Trait) -> str:
    return " ".join(name for name, definition in PRIMS.items() if trait in definition.traits)


class Operand:
    """An array among a rule's arguments. Its shape is worked out only if the rule reads it."""

    def __init__(self, example: ArraySpec, shape: Callable[[], Shape]) -> None:
        self.example, self._shape = example, shape

    @property
    def shape(self) -> Shape:
        return self._shape()

    @property
    def is_mask(self) -> bool:
        return "bool" in str(self.example.dtype)


class Sizes:
    """Integer arithmetic and decisions over a shape environment."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.hint: Callable[[Size], int] = env.hint
        self.fix: Callable[[Size], int] = env.specialise

    def add(self, *terms: Size) -> Size:
        return functools.reduce(functools.partial(self.env.apply, operator.add), terms, 0)

    def product(self, factors: Iterable[Size]) -> Size:
        return functools.reduce(functools.partial(self.env.apply, operator.mul), factors, 1)

    def sub(self, left: Size, right: Size) -> Size:
        return self.env.apply(operator.sub, left, right)

    def floor(self, numerator: Size, divisor: Size) -> Size:
        return self.env.apply(operator.floordiv, numerator, divisor)

    def ceil(self, numerator: Size, divisor: Size) -> Size:
        """For a positive divisor."""
        return self.floor(self.add(numerator, divisor, -1), divisor)

    def equal(self, left: Size, right: Size) -> bool:
        return self.env.decide(operator.eq, left, right)  # type: ignore[no-any-return]

    def less(self, left: Size, right: Size) -> bool:
        return self.env.decide(operator.lt, left, right)  # type: ignore[no-any-return]

    def least(self, left: Size, right: Size) -> Size:
        """Where they are equal now, the guard allows either to be the one that grows."""
        if self.env.known(operator.ge, left, right):
            return right
        return right if self.less(right, left) else left

    def positive_part(self, size: Size) -> Size:
        return 0 if self.less(size, 0) else size

    def axis(self, axis: Size, rank: int) -> int:
        return self.fix(axis) % max(rank, 1)

    def axes(self, axes: Any, rank: int) -> list[int]:
        return [self.axis(axis, rank) for axis in (axes if is_sequence(axes) else (axes,))]

    def broadcast(self, shapes: Iterable[Shape]) -> Shape:
        result: list[Size] = []
        for shape in shapes:
            result[:0] = [1] * (len(shape) - len(result))
            for at, size in enumerate(shape, start=len(result) - len(shape)):
                result[at] = self._broadcast(self.env.simplify(result[at]), self.env.simplify(size))
        return tuple(result)

    def _broadcast(self, left: Size, right: Size) -> Size:
        for fixed, other in ((left, right), (right, left)):
            if type(fixed) is int:
                return other if fixed == 1 else fixed
        if left == right:
            return left
        for size, other in ((left, right), (right, left)):
            if self.hint(size) == 1 != self.hint(other) and self.equal(size, 1):
                return other
        self.equal(left, right)
        return left


def is_sequence(argument: Any) -> bool:
    return isinstance(argument, tuple | list)


def shape_of(argument: Any) -> Shape:
    """The shape of an array, of a number, or of nested lists of them."""
    if isinstance(argument, Operand):
        return argument.shape
    if is_sequence(argument):
        return (len(argument), *(shape_of(argument[0]) if argument else ()))
    return ()


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
