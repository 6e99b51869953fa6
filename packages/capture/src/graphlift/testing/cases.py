"""The conformance cases: small programs, and the arguments of each of their calls.

A program gets the library's namespace as `xp`. The first call only records, and a call with a new
size or number may record again, so each case makes several. A library that can't run a case's first
call as plain Python skips that case.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

Program = Callable[..., Any]
FILE = "<graphlift.testing>"


class Array(NamedTuple):
    """An argument. With no `items`, its elements differ from place to place and call to call."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    items: Sequence[Any] = ()  # repeated as often as need be

    def elements(self, seed: int) -> list[Any]:
        items = self.items or [((at + 3 * seed) * 7 % 19 - 9) / 4 + 1 / 8 for at in range(19)]
        if not self.items and self.dtype != "float32":
            items = [int(item * 8) if "int" in self.dtype else item + 1e-7 for item in items]
        size = math.prod(self.shape)
        return (list(items) * (size // len(items) + 1))[:size]


class Case(NamedTuple):
    name: str
    program: Program
    calls: Sequence[tuple[Any, ...]]
    # `drive(function, xp, *args)` makes the call, and gives what is compared.
    drive: Program = operator.call
    needs_bounds: bool = False  # whether it has an index out of range, which must be an error

    def as_a_users(self) -> Case:
        """Capture takes code in graphlift's own files to stand in for C, and hides its lines."""
        old = self.program
        code = old.__code__.replace(co_filename=FILE)
        program = FunctionType(code, old.__globals__, closure=old.__closure__)
        return self._replace(program=program)


CASES: list[Case] = []
LARGE_CASES: list[Case] = []  # for back ends, some of which leave small arrays alone
_INF, _NAN = math.inf, math.nan
_LARGE = 20_000
_V, _M = Array((6,)), Array((3, 4))
_ODD = [0.0, -0.0, _NAN, _INF, -_INF, 1.5]


def case(
    *calls: tuple[Any, ...], table: list[Case] = CASES, **fields: Any
) -> Callable[[Program], Program]:
    """With one tuple of arguments, it is called three times."""

    def register(program: Program) -> Program:
        name = program.__name__.replace("_", " ")
        table.append(Case(name, program, calls * 3 if len(calls) == 1 else calls, **fields))
        return program

    return register


large = functools.partial(case, table=LARGE_CASES)


def _sized(*trailing: int, count: int = 1) -> list[tuple[Array, ...]]:
    return [(Array((size, *trailing)),) * count for size in (3, 4, 5, 8, 2, 1, 1)]


def _odd(size: int, *others: Sequence[float]) -> list[tuple[Array, ...]]:
    """Ordinary numbers first, so that the recorded call shows nothing of the odd ones."""
    kinds = (), (), _ODD, [-0.0], [0.0, -0.0, -1.0], [1.0, _NAN, 2.0], *others
    return [(Array((size,), items=items),) for items in kinds]


# Values


@case((_V, _V))
def sums_and_products(xp: Any, x: Any, y: Any) -> Any:
    return (x + y) * x + y * 2.0


@case((_M, Array((4,))))
def broadcasting(xp: Any, x: Any, y: Any) -> Any:
    return (x - y) / (y * y + 1.0) - 2.0 / (abs(x) + 1.0), -x


@case((_M, Array((4, 2))))
def a_layer(xp: Any, x: Any, weight: Any) -> Any:
    hidden = xp.exp(xp.tanh(x @ weight))
    return hidden / xp.sum(hidden, axis=1, keepdims=True)


@case((_M,))
def reductions(xp: Any, x: Any) -> Any:
    return xp.sum(x * x), xp.mean(x + 1.0, axis=0), xp.max(x * 2.0), xp.argmax(x - 1.0)


@case((_M,))
def rearranging(xp: Any, x: Any) -> Any:
    wide = xp.concat([x * 2.0, x[:, 1:3]], axis=1)
    return xp.reshape(wide, (2, -1))[:, None, 1::2] + 1.0


@case((_V,))
def an_operation_between_others(xp: Any, x: Any) -> Any:
    return xp.argsort(x * x + x) * 2 + 1


# Types


@case((Array((6,), "float64"),))
def double_precision(xp: Any, x: Any) -> Any:
    return xp.sqrt(x * x + 0.1) / 3.0


@case((Array((6,), "int32"), _V))
def promotion(xp: Any, counts: Any, x: Any) -> Any:
    return counts * 2 + 1, x * 2 + 1, (x > 0.5) & (counts != 3)


@case((Array((6,), "int32"), _V))
def mixed_dtypes(xp: Any, counts: Any, x: Any) -> Any:
    return counts * 0.5, counts / 2, counts + x


@case((Array((3,), "int64", [2**62 + 1, 2**53 + 1, -7]),))
def big_ints(xp: Any, x: Any) -> Any:
    return x * 3 + 1, xp.sum(x - 1)


@case((Array((6,), "int32"),))
def division_of_negative_ints(xp: Any, x: Any) -> Any:
    return (x + 1) // 4, (x + 1) % 4


@case(*[(Array((4,), dtype),) for dtype in ("float32", "float32", "int32", "int32", "float32")])
def a_changing_dtype(xp: Any, x: Any) -> Any:
    return x + x, x.dtype == xp.int32


@case((Array(()),))
def no_axes(xp: Any, x: Any) -> Any:
    return x * 2.0 + 1.0


# NaN, infinities and the sign of zero


@case(*_odd(6))
def arithmetic_on_odd_values(xp: Any, x: Any) -> Any:
    return x + 0.0, x * 0.0, x - x, 0.0 - x, -x, x / x, 1.0 / x


@case(*_odd(6))
def choosing_among_odd_values(xp: Any, x: Any) -> Any:
    return xp.where(x <= 0.0, x, -x), xp.maximum(x, x * x - 0.5), x == x


@case(*_odd(6))
def reducing_odd_values(xp: Any, x: Any) -> Any:
    return xp.max(x + 1.0), xp.min(x + 1.0), xp.sum(x + 1.0)


@case(*_odd(6, [-1.0, 200.0, -200.0]))
def functions_of_odd_values(xp: Any, x: Any) -> Any:
    return xp.sqrt(x), xp.log(x), xp.exp(x), xp.tanh(x), xp.log(xp.exp(x))


@large(*_odd(_LARGE)[:4])
def a_long_chain_on_a_large_array(xp: Any, x: Any) -> Any:
    y = x
    for _ in range(12):
        y = y * 0.5 + x
    return y


# What changes between calls


@case(*[(_V, scale) for scale in (2.0, 3.0, 5.0, -0.25, 0.0, -0.0)])
def a_changing_float(xp: Any, x: Any, scale: float) -> Any:
    return (x + x) * scale


@case(*[(Array((6,), "int32"), step) for step in (2, 3, 5, -7, 2**40, 4)])
def a_changing_int(xp: Any, x: Any, step: int) -> Any:
    return x * 2 + step


@case(*_sized(count=2), (Array((0,)),) * 2)
def a_changing_length(xp: Any, x: Any, y: Any) -> Any:
    return (x + y) * float(x.shape[0]), x.shape


@case(*_sized(4))
def a_changing_batch(xp: Any, x: Any) -> Any:
    rows = xp.reshape(x * 2.0, (x.shape[0], 2, 2))
    return xp.mean(rows, axis=0), xp.reshape(rows + 1.0, (-1,)), x[1:] - x[:-1]


@case(*[(_V, stop) for stop in (2, 3, 4, 9, -1, 0)])
def a_changing_slice(xp: Any, x: Any, stop: int) -> Any:
    part = (x + 1.0)[:stop]
    return part * 2.0, part.shape


@case(*[(_M, axis) for axis in (0, 1, 0, -1, 1, -2)])
def a_changing_axis(xp: Any, x: Any, axis: int) -> Any:
    total = xp.sum(x * 2.0, axis=axis)
    return total, total.shape


@case(*[(Array((4,), items=items),) for items in ([1.0, -1.0], [1.0], [-1.0], [2.0, 3.0, -1.0])])
def a_size_that_data_decides(xp: Any, x: Any) -> Any:
    chosen = x[x > 0.0] * 2.0
    return chosen + 1.0, chosen.shape


@case(*[(Array((4,), items=[item]),) for item in (1.0, -1.0, 2.0, -2.0)])
def a_branch_on_data(xp: Any, x: Any) -> Any:
    y = x * 2.0
    return y + 1.0 if xp.sum(y) > 0.0 else y - 1.0


def _transposed_at_times(function: Program, xp: Any, x: Any, is_transposed: bool) -> Any:
    return function(xp, x.T if is_transposed else x)


@case(*[(Array((3, 3)), at) for at in (False, False, True, True)], drive=_transposed_at_times)
def a_changing_layout(xp: Any, x: Any) -> Any:
    y = x * 2.0 + 1.0
    return y, xp.reshape(y, (-1,))  # That is a view for one layout, and a copy for the other.


# Writes


@case((_V, _V))
def an_operator_in_place(xp: Any, x: Any, y: Any) -> Any:
    before = x * 2.0
    x += y * 3.0
    return before, x * 2.0


@case(*_sized(4))
def a_store_that_nothing_reads(xp: Any, x: Any) -> Any:
    x[0, 1:] = x[-1, :-1] * 2.0


@case((_M,))
def a_write_through_a_view(xp: Any, x: Any) -> Any:
    row, column = x[1, :], x[:, 2]
    row *= 2.0
    x[:, 1:3] += 1.0
    return column + 1.0, row


@case((_V,))
def a_write_to_a_temporary(xp: Any, x: Any) -> Any:
    y = x * 1.0
    y[::2] = 5.0
    y -= x
    return y


@large((Array((_LARGE,)),))
def a_write_to_a_large_array(xp: Any, x: Any) -> Any:
    y = x
    for _ in range(12):
        y = y * 0.5 + 1.0
    x += y


def _same_at_times(function: Program, xp: Any, x: Any, y: Any, kind: str) -> Any:
    first, second = {"apart": (x, y), "same": (x, x), "views": (x[:], x[:])}[kind]
    return function(xp, first, second)


@case(*[(_V, _V, at) for at in ["apart"] * 2 + ["views", "same"] * 2], drive=_same_at_times)
def inputs_that_share_memory(xp: Any, x: Any, y: Any) -> Any:
    x += 1.0
    return y * 2.0


# Aliases


@case((_M,))
def views_of_an_input(xp: Any, x: Any) -> Any:
    return x[1:, :], xp.reshape(x, (-1,)), x.T, x + 1.0


@case((_M,))
def views_of_a_result(xp: Any, x: Any) -> Any:
    y = x * 2.0 + 1.0
    return y, y[0, :], xp.reshape(y, (2, 6))


@case((_V,))
def results_that_are_equal_but_apart(xp: Any, x: Any) -> Any:
    return x * 1.0, x * 2.0, x * 2.0, xp.ones((6,), dtype=x.dtype)


# Errors


@case(
    *[(Array((one,)), Array((other,))) for one, other in ((3, 3), (4, 4), (5, 5), (5, 3), (6, 6))]
)
def sizes_that_stop_fitting(xp: Any, x: Any, y: Any) -> Any:
    return (x * 2.0 + y) * x


@case(*[(_V, at) for at in (0, 1, -2, 6, -7, 3)], needs_bounds=True)
def an_index_out_of_range(xp: Any, x: Any, at: int) -> Any:
    return (x * 2.0)[at] + 1.0


_PLACES = [(_V, Array((2,), "int64", [1, at])) for at in (0, 2, 6, -1)]


@case(*_PLACES, needs_bounds=True)
def an_error_in_a_result_that_is_not_used(xp: Any, x: Any, places: Any) -> Any:
    (x + 1.0)[places] * 2.0
    return x * 2.0


@case(*_PLACES, needs_bounds=True)
def an_error_between_writes(xp: Any, x: Any, places: Any) -> Any:
    x += 1.0
    chosen = x[places]
    x *= 2.0
    return chosen + 1.0


@case(*_PLACES, needs_bounds=True)
def an_error_that_the_program_handles(xp: Any, x: Any, places: Any) -> Any:
    y = x * 2.0
    try:
        y = y[places] + 1.0
    except IndexError:
        return y - 1.0
    return y


@case(*[(Array((size,)),) for size in (3, 4, 5, 1, 6)])
def the_greatest_of_nothing(xp: Any, x: Any) -> Any:
    return xp.max(x[1:] * 2.0)


# Gradients, for a library whose arrays record them


def _with_gradient(function: Program, xp: Any, x: Any, weight: Any) -> Any:
    result = function(xp, x, weight.requires_grad_())
    result.backward()
    return result.detach(), result.requires_grad, weight.grad


@case((_M, Array((4, 2))), drive=_with_gradient)
def a_gradient(xp: Any, x: Any, weight: Any) -> Any:
    return xp.sum(xp.tanh((x * 2.0) @ weight))


def _carried_along(xp: Any, x: Any) -> Any:
    total = 0.0
    for at in range(len(x)):
        total = total * 0.5 + x[at]
        x[at] = total
    return total


# For a back end that takes loops. Any other would be given every iteration.
LOOP = Case(
    "a loop over elements", _carried_along, [(Array((size,)),) for size in (3000, 4000)] * 2
)
