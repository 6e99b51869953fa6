"""Builtins that consume an iterable."""

from typing import Any

from graphlift.bytecode.ops import STOP


def any_true(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_true(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def sum_all(start: Any, *numbers: Any) -> Any:
    return sum(numbers, start)


def plain_sum(items: Any, result: Any) -> Any:
    for item in items:
        result = result + item
    return result


def compensated_sum(items: Any, result: Any) -> Any:
    """Since 3.12 a leading run of numbers is added with less rounding than `+` gives."""
    iterator, numbers = iter(items), []
    item = next(iterator, STOP)
    if type(result) in (int, float, complex):
        while item is not STOP and type(item) in (int, bool, float, complex):
            numbers.append(item)
            item = next(iterator, STOP)
        result = sum_all(result, *numbers)
    while item is not STOP:
        result = result + item
        item = next(iterator, STOP)
    return result


def find_extreme(function: Any, better: Any, items: Any, key: Any, default: Any) -> Any:
    best = best_rank = STOP
    for item in items:
        rank = item if key is None else key(item)
        if best is STOP or better(rank, best_rank):
            best, best_rank = item, rank
    if best is STOP:
        return refuse_empty(function) if default is STOP else default
    return best


def refuse_empty(function: Any) -> Any:
    return function(())
