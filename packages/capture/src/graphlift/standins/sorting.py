"""Sorting with a key function, or by the program's own comparisons.

To ask for exactly the comparisons that CPython's sort does, in its order, that sort is replayed on
the answers so far until it asks a new question. The question is interpreted, and it is run again.
"""

import functools
from collections.abc import Sequence
from typing import Any


def sorted_list(items: Any, key: Any, reverse: Any) -> list[Any]:
    values = list(items)
    return arrange(values, values if key is None else [key(value) for value in values], reverse)


def arrange(values: Sequence[Any], ranks: list[Any], reverse: Any) -> list[Any]:
    order = sorted(range(len(values)), key=ranks.__getitem__, reverse=reverse)
    return [values[at] for at in order]


def sort_by_comparisons(values: list[Any], ranks: list[Any], reverse: Any) -> list[Any]:
    answers = ""
    while True:
        finished, positions = sort_so_far(len(values), reverse, answers)
        if finished:
            return [values[at] for at in positions]
        answers += "y" if ranks[positions[0]] < ranks[positions[1]] else "n"


def sort_so_far(count: int, reverse: Any, answers: str) -> tuple[bool, tuple[int, ...]]:
    """Run CPython's sort on the answers so far: (True, the order) or (False, the next question)."""
    left = iter(answers)

    def compare(first: int, second: int) -> int:
        if (answer := next(left, None)) is None:
            raise LookupError(first, second)
        return -1 if answer == "y" else 0

    try:
        return True, tuple(sorted(range(count), key=functools.cmp_to_key(compare), reverse=reverse))
    except LookupError as question:
        return False, question.args


def sort_in_place(target: Any, reverse: Any) -> None:
    try:
        values = sorted_list(list.copy(target), None, reverse)
    except TypeError:
        values = None
    if values is None:  # A key makes it a break, and CPython leaves the list partly sorted.
        list.sort(target, key=lambda item: item, reverse=reverse)
    else:
        list.__setitem__(target, slice(None), values)
