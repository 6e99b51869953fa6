"""Conversions to numbers that may call the program."""

import operator
from typing import Any

from graphlift.standins.special_methods import invoke, lookalike, titles
from graphlift_native import call_under


def converted(function: Any, value: Any, hook: str) -> Any:
    result = invoke(value, hook)
    if type(result) is (float if hook == "__float__" else int):
        return function(result)
    return call_in_c(function, (answering(titles(value), hook, result),))


def answering(names: tuple[str, str], hook: str, result: Any) -> Any:
    """An object of a class of these titles, over whose result CPython raises or warns."""
    return lookalike(names, **{hook: lambda _: result})


def call_in_c(function: Any, args: tuple[Any, ...]) -> Any:
    """It is a break, with no frame of ours for a warning to name."""
    return call_under((), function, args, None)


def with_indices(function: Any, *args: Any) -> Any:
    return function(*[operator.index(value) for value in args])
