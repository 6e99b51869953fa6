"""Sums, extremes and their like, of all the elements or along one axis."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphlift.adapters.numpy.loops import deferred, elements, memory, objects
from graphlift.adapters.numpy.loops.deferred import Expression, Index, expression_of
from graphlift.adapters.numpy.loops.objects import BOOL, INT64, Dtype, is_array, layout_of, own
from graphlift.loops import assembly as asm
from graphlift.loops.arithmetic import is_nan
from graphlift.loops.assembly import F64, I32, I64, Word, Words
from graphlift.loops.numbers import INT, new_int
from graphlift.loops.rules import Inline, rule
from graphlift.loops.state import Lift
from graphlift.loops.values import NONE, Value

# By a reduction's name, the ufunc that it repeats and the value that it starts from.
_FOLDS: dict[str, tuple[str, int | None]] = {
    **{"sum": ("add", 0), "prod": ("multiply", 1), "any": ("add", 0), "all": ("multiply", 1)},
    **dict.fromkeys(("max", "amax"), ("maximum", None)),
    **dict.fromkeys(("min", "amin"), ("minimum", None)),
}
Reduce = Callable[[Words, Callable[[Index], Words]], Words]  # from a shape and its elements


def accumulate(
    shape: Words, start: Words, step: Callable[[Words, Index], Words], hints: Sequence[str]
) -> Words:
    totals = [asm.local(word.type) for word in start]

    def put(words: Words) -> None:
        for word, total in zip(words, totals, strict=True):
            asm.store(word, total)

    def get() -> Words:
        return tuple(map(asm.load, [word.type for word in start], totals))

    put(start)
    with memory.each(shape, hints) as index:
        put(step(get(), index))
    return get()


def add_freely(total: Words, term: Words) -> Words:
    """In any order, which lets LLVM keep several partial sums."""
    pairs = zip(total, term, strict=True)
    return tuple([a.binary("add reassoc" if a.is_float else "add", b) for a, b in pairs])


def _ordered(bits: Word) -> Word:
    """A float's bits as an int of the same order, and back."""
    return bits ^ bits.binary("ashr", bits.bits - 1).binary("lshr", 1)


def _extreme_float(
    name: str, shape: Words, element: Callable[[Index], Words], first: Word
) -> Words:
    """Ints vectorise where floats that may be NaN don't."""
    type = I64 if first.type == F64 else I32

    def step(total: Words, index: Index) -> Words:
        (x,) = element(index)
        best = asm.intrinsic(f"s{name[:3]}", total[0], _ordered(x.cast("bitcast", type)))
        return best, total[1] | is_nan(x)

    start = _ordered(first.cast("bitcast", type)), asm.FALSE
    best, has_nan = accumulate(shape, start, step, memory.REDUCING)
    return (asm.select(has_nan, np.nan, _ordered(best).cast("bitcast", first.type)),)


def _identity(dtype: Dtype, number: int) -> Words:
    return tuple(map(asm.literal, (number, 0), layout_of(dtype)))


def _folding(name: str, identity: int | None, dtype: Dtype) -> Reduce:
    wide = np.result_type(dtype, np.float64) if name == "add" and dtype.kind in "fc" else dtype
    combine: Any = add_freely if name == "add" and dtype != BOOL else elements.operation(name, wide)

    def reduce(shape: Words, element: Callable[[Index], Words]) -> Words:
        start = element([asm.ZERO] * len(shape)) if identity is None else _identity(wide, identity)
        if identity is None and dtype.kind == "f":
            return _extreme_float(name, shape, element, start[0])

        def step(total: Words, index: Index) -> Words:
            return combine(total, elements.cast(element(index), dtype, wide))  # type: ignore[no-any-return]

        return elements.cast(accumulate(shape, start, step, memory.REDUCING), wide, dtype)

    return reduce


def _searching(relation: str, dtype: Dtype) -> Reduce:
    """The first of equal ones wins, and a NaN beats any number."""

    def reduce(shape: Words, element: Callable[[Index], Words]) -> Words:
        def step(total: Words, index: Index) -> Words:
            (best, found, at), (x,) = total, element(index)
            holds = best.compare(relation, x, signed=dtype.kind == "i")

            def beaten() -> Words:
                is_final = is_nan(best) if best.is_float else asm.FALSE
                return asm.select(is_final, best, x), asm.select(is_final, found, at)

            return *asm.choose(holds, lambda: (best, found), beaten, is_likely=True), at + 1

        start = *element([asm.ZERO] * len(shape)), asm.ZERO, asm.ZERO
        return accumulate(shape, start, step, memory.SERIAL)[1:2]

    return reduce


@dataclasses.dataclass
class _Reduction:
    source: Expression
    axis: int | None
    keeps_axes: bool

    @property
    def count(self) -> Word:
        shape = self.source.shape
        return memory.size_of(shape) if self.axis is None else shape[self.axis]

    def run(self, lift: Lift, dtype: Dtype, reduce: Reduce, combine: Any = None) -> Value:
        """`combine` lets it go through memory in order, where the axis isn't the last."""
        source, axis = self.source, self.axis
        deferred.spend_on(lift, source)
        lift.path.cost += 3 * deferred.CALL_WORK
        if axis is None:
            return objects.new_scalar(dtype, reduce(source.shape, source.element))
        before, after = source.shape[:axis], source.shape[axis + 1 :]
        result = memory.allocate(lift, dtype, (*before, *[asm.ONE] * self.keeps_axes, *after))
        flat = dataclasses.replace(result, strides=memory.c_strides(dtype, before + after))
        is_in_order = combine is not None and bool(after)
        count = asm.select(self.count > 0, 1, 0) if is_in_order else self.count
        with memory.each(before + after, memory.SERIAL) as index:
            words = reduce((count,), lambda at: source.element([*index[:axis], *at, *index[axis:]]))
            objects.store(words, flat.address(index))
        if is_in_order:
            with memory.each((*before, self.count - 1, *after)) as index:
                term = source.element([*index[:axis], index[axis] + 1, *index[axis + 1 :]])
                address = flat.address(index[:axis] + index[axis + 1 :])
                objects.store(combine(objects.load(dtype, address), term), address)
        return result.value()


def _reduction(lift: Lift, array: Value, axis: Value, keepdims: Value | None) -> _Reduction | None:
    source = expression_of(array)
    if source is None or not source.shape or not (axis == NONE or axis.type == INT):
        return None
    objects.require_quiet(lift)
    rank, at = len(source.shape), lift.known(axis)
    keeps_axes = keepdims is not None and lift.known(keepdims)
    if type(keeps_axes) is not bool or (at is not None and not -rank <= at < rank):
        return None
    if at is None or rank == 1:
        return None if keeps_axes else _Reduction(source, None, False)
    is_c = rank + keeps_axes <= 2 or deferred.gives_c_order(lift, [source])
    return _Reduction(source, at % rank, keeps_axes) if is_c else None


def _fold(lift: Lift, found: _Reduction, name: str, dtype: Dtype) -> Value | None:
    ufunc, identity = _FOLDS[name]
    if (combine := elements.operation(ufunc, dtype)) is None:
        return None
    if identity is None:
        lift.guard(found.count > 0)
    found = dataclasses.replace(found, source=found.source.cast(dtype))
    return found.run(lift, dtype, _folding(ufunc, identity, dtype), combine)


@rule(*own(*_FOLDS, "mean"), fuses=True, takes_function=True)
def _reduce(
    function: Any, lift: Lift, array: Value, /, axis: Value = NONE, *, keepdims: Value | None = None
) -> Value | None:
    if (found := _reduction(lift, array, axis, keepdims)) is None:
        return None
    name, dtype = function.__name__, function(np.ones(1, found.source.dtype)).dtype
    if name != "mean":
        return _fold(lift, found, name, dtype)
    lift.guard(found.count > 0)
    total = _fold(lift, found, "sum", dtype)
    return total and lift.call(operator.truediv, total, new_int(found.count))


@rule(*own("count_nonzero"), fuses=True, takes_function=True)
def _count_nonzero(function: Any, lift: Lift, array: Value, /) -> Value | None:
    if (found := _reduction(lift, array, NONE, None)) is None:
        return None
    count = _fold(lift, dataclasses.replace(found, source=found.source.cast(BOOL)), "sum", INT64)
    return count and (new_int(count.word) if type(function(np.ones(1))) is int else count)


@rule(*own("argmax", "argmin"), fuses=True, takes_function=True)
def _search(function: Any, lift: Lift, array: Value, /, axis: Value = NONE) -> Value | None:
    found = _reduction(lift, array, axis, None)
    if found is None or found.source.dtype.kind == "c":
        return None
    lift.guard(found.count > 0)
    relation = "ge" if function.__name__ == "argmax" else "le"
    return found.run(lift, INT64, _searching(relation, found.source.dtype))


@rule(*own("var", "std"), takes_function=True)
def _spread(function: Any, lift: Lift, array: Value, /) -> Inline | None:
    if not is_array(array) or array.type.dtype.kind == "c":
        return None
    lift.path.cost += 20 * deferred.CALL_WORK
    return Inline(_variance if function.__name__ == "var" else _deviation, [array])


(_SQRT,) = own("sqrt")


def _variance(a: Any) -> Any:
    return ((a - a.mean()) ** 2).mean()


def _deviation(a: Any) -> Any:
    return _SQRT(_variance(a))


@rule(*own("linalg.norm"), fuses=True)
def _norm(lift: Lift, array: Value, /, *, axis: Value = NONE) -> Value | None:
    found = expression_of(array)
    if found is None or not found.shape or found.dtype.kind != "f":
        return None
    squares = lift.call(operator.pow, array, new_int(2))
    return lift.call(_SQRT, lift.call(np.ndarray.sum, squares, axis))


@rule(*own("cumsum"), fuses=True, takes_function=True)
def _running_sum(function: Any, lift: Lift, array: Value, /) -> Value | None:
    found = expression_of(array)
    if found is None or len(found.shape) != 1:
        return None
    objects.require_quiet(lift)
    dtype = function(np.ones(1, found.dtype)).dtype
    source, result = found.cast(dtype), memory.allocate(lift, dtype, found.shape)

    def step(total: Words, index: Index) -> Words:
        total = tuple(map(operator.add, total, source.element(index)))
        objects.store(total, result.address(index))
        return total

    deferred.spend_on(lift, source)
    accumulate(
        source.shape, tuple([asm.literal(-0.0, t) for t in layout_of(dtype)]), step, memory.SERIAL
    )
    return result.value()
