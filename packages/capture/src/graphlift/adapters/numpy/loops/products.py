"""`dot`, `@` and `outer`. A small product is a loop, and a large one stays with BLAS."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from graphlift.adapters.numpy.loops import deferred, elements, memory, objects
from graphlift.adapters.numpy.loops.deferred import Index, expression_of
from graphlift.adapters.numpy.loops.objects import Array, Dtype, View, is_array, own
from graphlift.adapters.numpy.loops.reductions import accumulate, add_freely
from graphlift.loops import assembly as asm
from graphlift.loops.assembly import Words
from graphlift.loops.callbacks import call_back
from graphlift.loops.rules import rule
from graphlift.loops.state import Lift
from graphlift.loops.values import NONE, SLICE, TUPLE, Value, either, record

# The multiplications up to which a loop beats a call of BLAS, by the rank of the result.
_SMALL = {1: 4096, 2: 2048}
_SHORT = 8  # A shorter axis doesn't repay vectors.


def _zero(dtype: Dtype) -> Words:
    return tuple([asm.literal(0, type) for type in objects.layout_of(dtype)])


@rule(operator.matmul, *own("matmul", "dot"), fuses=True, takes_function=True)
def _product(function: Any, lift: Lift, a: Value, b: Value, /) -> Value | None:
    x, y = expression_of(a), expression_of(b)
    if x is None or y is None or not {len(x.shape), len(y.shape)} <= {1, 2}:
        return None
    dtype = np.result_type(x.dtype, y.dtype)
    if dtype.kind == "b":
        return None
    objects.require_quiet(lift)
    lift.guard(x.shape[-1].eq(y.shape[0]))
    multiply: Any = elements.operation("multiply", dtype)
    if len(x.shape) == len(y.shape) == 1:
        terms = deferred.combined(dtype, x.shape, multiply, x.cast(dtype), y.cast(dtype))
        deferred.spend_on(lift, terms)
        start = _zero(dtype)
        if function.__name__ == "dot" and dtype.kind == "f":  # One term is only multiplied.
            start = (asm.select(x.shape[0].eq(1), -0.0, start[0]),)
        total = accumulate(
            x.shape, start, lambda t, at: add_freely(t, terms.element(at)), memory.REDUCING
        )
        return objects.new_scalar(dtype, total)
    a, b = lift.force(a), lift.force(b)
    shape = x.shape[:-1] + y.shape[1:]
    count = memory.size_of(shape) * y.shape[0]
    small, large = asm.new_block(), asm.new_block()
    asm.branch((count <= _SMALL[len(shape)]) & (count > 1), small, large, is_likely=True)
    asm.go_to(small)
    result = memory.allocate(lift, dtype, shape).value()
    _multiply(result, a, b)
    lift.path.cost += 2 * deferred.CALL_WORK
    lift.spend(count.binary("lshr", 5))
    arms = [(asm.here(), result)]
    asm.go_to(large)
    result = call_back(lift, function, [a, b], {}, result.type)
    return either([*arms, (asm.here(), result)])


def _multiply(*arrays: Value) -> None:
    """Into the first. One function serves all the products of these types."""
    types: list[Array] = [one.type for one in arrays]

    def body(*words: Any) -> Words:
        views, rest = [], list(words)
        for type in types:
            views.append(type.view(tuple(rest[: len(type.layout)])))
            del rest[: len(type.layout)]
        _write_product(*views)
        return ()

    asm.outlined(("product", *types), body, *[word for one in arrays for word in one.words])


def _write_product(result: View, a: View, b: View) -> None:
    dtype, rows = result.dtype, len(a.shape) - 1
    multiply: Any = elements.operation("multiply", dtype)

    def term(index: Index, k: Index) -> Words:
        x, y = a.load([*index[:rows], *k]), b.load([*k, *index[rows:]])
        return multiply(elements.cast(x, a.dtype, dtype), elements.cast(y, b.dtype, dtype))  # type: ignore[no-any-return]

    def by_sums(hints: tuple[str, ...]) -> Words:
        with memory.each(result.shape, memory.SERIAL) as index:
            total = accumulate(
                b.shape[:1], _zero(dtype), lambda t, k: add_freely(t, term(index, k)), hints
            )
            objects.store(total, result.address(index))
        return ()

    def by_rows() -> Words:
        with memory.each(result.shape) as index:
            objects.store(_zero(dtype), result.address(index))
        with memory.each((*result.shape[:rows], *b.shape)) as (*row, k, column):
            total = add_freely(result.load([*row, column]), term([*row, column], [k]))
            objects.store(total, result.address([*row, column]))
        return ()

    if len(b.shape) == 1:
        is_long = (b.shape[0] >= _SHORT) & (a.is_unit and b.is_unit)
        asm.choose(is_long, lambda: by_sums(memory.REDUCING), lambda: by_sums(memory.SERIAL))
    else:
        asm.choose((b.shape[1] >= _SHORT) & b.is_unit, by_rows, lambda: by_sums(memory.SERIAL))


@rule(*own("outer"))
def _outer(lift: Lift, a: Value, b: Value, /) -> Value | None:
    if not is_array(a, 1) or not is_array(b, 1):
        return None
    column = lift.call(operator.getitem, a, record(TUPLE, [record(SLICE, [NONE] * 3), NONE]))
    lift.path.cost += 2 * deferred.CALL_WORK
    return lift.call(operator.mul, column, b)
