"""Builtins that consume an iterable."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any

from graphlift.interp.functions import interpret_as, run
from graphlift.interp.generators import STOPPED
from graphlift.interp.iteration import listed
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.recorder.scalars import pure
from graphlift.standins import reductions as standins
from graphlift.trace.concrete import all_plain, any_dynamic, peek_type
from graphlift.trace.identity import is_none
from graphlift.trace.trace import Trace
from graphlift.trace.values import EMPTY, NONE, NUMBERS, ZERO, Constant, Output, Value, new_tuple


def _is_number(value: Value) -> bool:
    """A number that the guards or the graph can compute with."""
    if type(value) is Output:
        return value.adapter is None and (value.polymorphic or value.cls in NUMBERS)
    return all_plain([value], NUMBERS)


interpret_as(any, standins.any_true)
interpret_as(all, standins.all_true)


@rule(sum, keywords=True)
def total(trace: Trace, items: Value, /, start: Value = ZERO) -> Result | None:
    if issubclass(trace.guard_type(start), str | bytes | bytearray):
        return None
    if peek_type(items) is range:
        return pure(trace, sum, [items, start])
    values = listed(trace, items)
    if values is not None and all_plain([start, *values], NUMBERS):
        has_floats = any(type(value.real) is float for value in (start, *values))
        if not any_dynamic(values) or (has_floats and sys.version_info >= (3, 12)):
            return _add_numbers(trace, start, values)
    add_up = standins.plain_sum if sys.version_info < (3, 12) else standins.compensated_sum
    return run(trace, add_up, items, start)


@rule(standins.sum_all)
def sum_all(trace: Trace, start: Value, *values: Value) -> Value:
    return _add_numbers(trace, start, values) if values else start


def _add_numbers(trace: Trace, start: Value, values: Sequence[Value]) -> Value:
    """An error in what is folded counts as the program's, so that must be C code."""
    if any_dynamic([start, *values]):
        return pure(trace, standins.sum_all, [start, *values])
    return pure(trace, sum, [new_tuple(values), start])


@rule_for_each(min, max, keywords=True)
def extreme(
    function: Any,
    trace: Trace,
    first: Value,
    /,
    *rest: Value,
    key: Value = NONE,
    default: Value = STOPPED,
) -> Result | None:
    if rest and default is not STOPPED:
        return None
    values = (first, *rest) if rest else listed(trace, first)
    if values and len(values) > 1 and all(map(_is_number, values)) and is_none(trace, key):
        return pure(trace, function, values)
    items = new_tuple((first, *rest)) if rest else first
    better = Constant(operator.lt if function is min else operator.gt)
    return run(trace, standins.find_extreme, Constant(function), better, items, key, default)


@rule(standins.refuse_empty)
def refuse_empty(trace: Trace, function: Value) -> Value:
    return pure(trace, trace.guard_identity(function), [EMPTY])
