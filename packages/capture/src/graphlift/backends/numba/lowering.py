"""Steps as ops on real numbers: complex arithmetic, powers and reductions are taken apart here."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from graphlift.backends.numba.program import Op
from graphlift.backends.numba.schedule import Schedule

Value = tuple[int, ...]  # the position of an op; for a complex number, those of its two parts
BOOL, INDEX, DOUBLE = np.dtype(bool), np.dtype(np.int64), np.dtype(float)
COMBINERS = {
    **dict.fromkeys(("sum", "mean", "norm", "matmul", "var", "std"), "add"),
    **dict.fromkeys(("max", "any", "argmax"), "maximum"),
    **dict.fromkeys(("min", "all", "argmin"), "minimum"),
}


def real_dtype(dtype: Any) -> Any:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def identity(combiner: str, dtype: Any) -> float:
    """The value with which a reduction starts."""
    if combiner == "add" or dtype.kind == "b":
        return int(combiner == "minimum")
    if dtype.kind == "f":
        return -math.inf if combiner == "maximum" else math.inf
    return int(np.iinfo(dtype).min if combiner == "maximum" else np.iinfo(dtype).max)


class Ops:
    """A list of ops that grows. Equal ops are one."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.all: list[Op] = []
        self._positions: dict[Op, int] = {}

    def add(self, op: Op) -> int:
        at = self._positions.setdefault(op, len(self.all))
        if at == len(self.all):
            self.all.append(op)
        return at

    def apply(self, name: str, *operands: int, dtype: Any = None) -> int:
        """The result has the dtype of the last operand, unless one is given."""
        loops = {loop for at in operands for loop in self.all[at].loops}
        dtype = self.all[operands[-1]].dtype if dtype is None else dtype
        return self.add(Op(name, dtype, operands, tuple(sorted(loops))))

    def constant(self, value: float, dtype: Any) -> int:
        return self.add(Op("constant", dtype, detail=repr(value)))

    def convert(self, at: int, dtype: Any) -> int:
        return at if self.all[at].dtype == dtype else self.apply("cast", at, dtype=dtype)

    def cast(self, value: Value, dtype: Any) -> Value:
        parts = tuple([self.convert(at, real_dtype(dtype)) for at in value])
        is_short = dtype.kind == "c" and len(parts) == 1
        return (*parts, self.constant(0, real_dtype(dtype))) if is_short else parts

    # Elementwise steps

    def elementwise(self, name: str, values: list[Value], dtype: Any, exponent: Any) -> Value:
        if name == "cast":
            return self.cast(values[0], dtype)
        if len(values[-1]) == 2:
            return self._complex(name, *values)
        operands = [at for (at,) in values]
        if name == "power":
            return (self._power(operands[0], exponent),)
        return (self.apply(name, *operands, dtype=dtype),)

    def _complex(self, name: str, *values: Value) -> Value:
        apply, (a, b) = self.apply, values[-1]
        if name == "absolute":
            return (apply("hypot", a, b),)
        if name == "conjugate":
            return a, apply("negative", b)
        if name in ("multiply", "square", "power"):  # NumPy fuses the same two products.
            (a, b), (c, d) = values[0], values[-1]
            real = apply("multiply_add", a, c, apply("negative", apply("multiply", b, d)))
            return real, apply("multiply_add", a, d, apply("multiply", b, c))
        return apply(name, *(one[0] for one in values)), apply(name, *(one[-1] for one in values))

    def _power(self, x: int, exponent: float) -> int:
        apply, dtype = self.apply, self.all[x].dtype
        if dtype.kind == "f" and exponent in (2, 0.5, -1):  # NumPy has these shortcuts too.
            return apply({2: "square", 0.5: "sqrt", -1: "reciprocal"}[exponent], x)
        whole, half = divmod(abs(exponent), 1)
        x = self.convert(x, DOUBLE) if dtype.kind == "f" else x
        if half:  # A half power of -0.0 or -inf is that of its magnitude.
            is_least = apply("equal", x, self.constant(-math.inf, DOUBLE), dtype=BOOL)
            x = apply("add", x, self.constant(0, DOUBLE))
            x = apply("where", is_least, self.constant(math.inf, DOUBLE), x)
        one = self.constant(1, self.all[x].dtype)
        if exponent < 0:  # The product may overflow where its reciprocal is a subnormal number.
            is_large = apply("greater", apply("absolute", x), one, dtype=BOOL)
            x = apply("multiply", x, apply("where", is_large, self.constant(2.0**-64, DOUBLE), one))
            one = apply("where", is_large, self.constant(2.0 ** (64 * exponent), DOUBLE), one)
        factors = [x] * int(whole) + ([apply("sqrt", x)] if half else [])
        product = functools.reduce(functools.partial(apply, "multiply"), factors)
        return self.convert(product if exponent > 0 else apply("divide", one, product), dtype)

    # Reductions

    def terms(self, name: str, operands: list[int], loops: tuple[int, ...]) -> int:
        """What a reduction combines."""
        x = operands[0]
        if name in ("var", "std"):
            x = self.apply("subtract", x, self.whole("mean", x, loops))
        if name in ("var", "std", "norm"):
            return self.apply("square", x)
        return self.apply("multiply", *operands) if name == "matmul" else x

    def partial(
        self, combiner: str, x: int, loops: tuple[int, ...], mask: int | None = None
    ) -> int:
        """The reduction over those of the loops that lie within a row."""
        schedule, op = self.schedule, self.all[x]
        unrolled = tuple([loop for loop in loops if schedule.unrolled[loop]])
        kept = tuple([loop for loop in op.loops if loop not in unrolled])
        if unrolled:
            x = self.add(Op("fold", op.dtype, (x,), kept, (combiner, unrolled)))
        if schedule.vector in loops:
            # A running sum of float32 loses more than NumPy's pairwise one does.
            dtype = DOUBLE if combiner == "add" and op.dtype.kind == "f" else op.dtype
            kept = tuple([loop for loop in kept if loop != schedule.vector])
            detail = combiner, identity(combiner, dtype)
            operands = (x,) if mask is None else (x, mask)
            return self.add(Op("reduce", dtype, operands, kept, detail))
        is_sum = combiner == "add" and op.dtype.kind == "f"  # It starts from zero, so isn't -0.0.
        return self.apply("add", x, self.constant(0, op.dtype)) if is_sum else x

    def rounding_error(self, total: int, term: int) -> int:
        """Of their sum, as in Kahan's summation. It is zero if that sum isn't finite."""
        apply, new = self.apply, self.apply("add", total, term)
        error = apply("subtract", term, apply("subtract", new, total))
        is_finite = apply("isfinite", error, dtype=BOOL)
        return apply("where", is_finite, error, self.constant(0, self.all[new].dtype))

    def whole(self, name: str, x: int, loops: tuple[int, ...]) -> int:
        """A reduction that is complete when a row is."""
        apply, dtype = self.apply, self.all[x].dtype
        total = self.convert(self.partial(COMBINERS[name], x, loops), dtype)
        if name in ("argmax", "argmin"):  # The first NaN, or else the first of the extremes.
            hit = apply("equal", x, total, dtype=BOOL)
            if dtype.kind == "f":
                hit = apply("bitwise_or", hit, apply("isnan", x, dtype=BOOL))
            position = self.add(Op("position", INDEX, loops=loops, detail=loops[0]))
            nowhere = self.constant(identity("minimum", INDEX), INDEX)
            return self.partial("minimum", apply("where", hit, position, nowhere), loops)
        if name in ("mean", "var", "std"):
            count = self.convert(self.add(Op("count", INDEX, detail=loops)), DOUBLE)
            total = self.convert(apply("divide", self.convert(total, DOUBLE), count), dtype)
        return apply("sqrt", total) if name in ("std", "norm") else total
