"""Sorting. The program's comparisons run in the order in which CPython asks for them."""

from __future__ import annotations

from graphlift import limits
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, rule
from graphlift.reasons import Break, Reason
from graphlift.recorder.operands import array_adapter
from graphlift.standins import sorting as standins
from graphlift.trace.concrete import concrete, is_concrete, lift
from graphlift.trace.identity import is_none
from graphlift.trace.keys import is_value_type
from graphlift.trace.members import has_member
from graphlift.trace.sequences import items_of, new_list, tuple_items
from graphlift.trace.threads import refuse_take
from graphlift.trace.trace import Trace
from graphlift.trace.values import FALSE, NONE, Output, Value

_COMPARISONS = ("__lt__", "__gt__", "__eq__")


@rule(sorted, keywords=True)
def sorted_items(
    trace: Trace, items: Value, /, *, key: Value = NONE, reverse: Value = FALSE
) -> Result | None:
    is_flag = _is_flag(trace, reverse)
    return run(trace, standins.sorted_list, items, key, reverse) if is_flag else None


def _is_flag(trace: Trace, value: Value) -> bool:
    cls = trace.guard_type(value)
    return cls is bool or (cls is int and trace.guard_value(value) in (0, 1))


def _by_plain_ranks(
    trace: Trace, values: Value, ranks: Value, reverse: Value
) -> list[Value] | None:
    items, keys = items_of(trace, values).whole(trace), items_of(trace, ranks).whole(trace)
    if len(keys) < 2:
        return list(items)
    if any(type(rank) is Output or array_adapter(rank) for rank in keys):
        raise Break(Reason.ARRAY_DATA, "sorting")
    if len(keys) <= limits.SORTED_OBJECTS and not all(is_concrete(trace, rank) for rank in keys):
        return None
    try:
        reals = [concrete(trace, rank) for rank in keys]
        return standins.arrange(items, reals, trace.guard_value(reverse))
    except TypeError:
        raise Break(Reason.ERROR, "the items can't be compared") from None


@rule(standins.arrange)
def arrange(trace: Trace, values: Value, ranks: Value, reverse: Value) -> Result:
    arranged = _by_plain_ranks(trace, values, ranks, reverse)
    if arranged is None:
        return run(trace, standins.sort_by_comparisons, values, ranks, reverse)
    return new_list(arranged)


@rule(standins.sort_so_far)
def sort_so_far(trace: Trace, *args: Value) -> Value:
    return lift(trace, standins.sort_so_far(*map(trace.guard_value, args)))


@rule(list.sort, keywords=True)
def sort_in_place(
    trace: Trace, value: Value, /, *, key: Value = NONE, reverse: Value = FALSE
) -> Result | None:
    """Only without the program's code, whose changes to the list CPython alone can notice."""
    if not _is_flag(trace, reverse) or not is_none(trace, key):
        return None
    refuse_take(trace, value)
    if not all(_compares_plainly(trace, item) for item in items_of(trace, value).whole(trace)):
        return None
    if (items := _by_plain_ranks(trace, value, value, reverse)) is None:
        return run(trace, standins.sort_in_place, value, reverse)
    items_of(trace, value).change(trace, "__setitem__", slice(None), items)
    return NONE


def _compares_plainly(trace: Trace, value: Value, depth: int = 0) -> bool:
    """Whether comparing it runs none of the program's code."""
    if type(value) is Output or depth > limits.FOLDED_NESTING:
        return False
    cls = trace.guard_type(value)
    if not issubclass(cls, tuple):
        return is_value_type(cls)
    if not all(has_member(trace, cls, name, vars(tuple)[name]) for name in _COMPARISONS):
        return False
    return all(_compares_plainly(trace, item, depth + 1) for item in tuple_items(trace, value))
