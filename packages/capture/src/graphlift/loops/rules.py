"""The tables that give calls, attributes and objects their meaning in a kernel.

A rule is called as `rule(lift, *args, **kwargs)`. It gives the result, or `Inline`, or None if it
isn't for such arguments. It makes all its checks, with `lift.guard`, before its first effect.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from graphlift.loops.values import Type, Value


class Inline(NamedTuple):
    """Lift one of our own functions in place of the call. It too checks before it writes."""

    function: FunctionType | Callable[..., Any]
    args: Sequence[Value]
    writes: bool = False  # whether it changes an array that the program can see


class Rule(NamedTuple):
    apply: Callable[..., Value | Inline | None]
    signature: inspect.Signature
    fuses: bool  # whether it takes deferred arrays
    function: Any  # held, as the table has only its id


R = TypeVar("R", bound=Callable[..., Any])
RULES: dict[int, list[Rule]] = {}
# `fallback(lift, function, args, kwargs)` is asked about a call that no rule has taken.
FALLBACKS: list[Callable[..., Value | None]] = []
# By the class of a `Type`: `find(lift, owner, name)` gives an attribute, or None.
ATTRIBUTES: dict[type, Callable[..., Value | None]] = {}
# `judge(real)` gives the type of a real object, or None.
JUDGES: list[Callable[[Any], Type | None]] = []


def rule(*functions: Any, fuses: bool = False, takes_function: bool = False) -> Callable[[R], R]:
    """With `takes_function`, the rule is given the function as its first argument."""

    def register(apply: R) -> R:
        for function in functions:
            bound = functools.partial(apply, function) if takes_function else apply
            found = Rule(bound, inspect.signature(bound), fuses, function)
            rules = RULES.setdefault(id(function), [])
            rules.insert(
                0 if fuses else len(rules), found
            )  # Before anything is computed for others.
        return apply

    return register


def judge(function: R) -> R:
    JUDGES.append(function)
    return function


def attributes(cls: type) -> Callable[[R], R]:
    def register(find: R) -> R:
        ATTRIBUTES[cls] = find
        return find

    return register


def type_of(real: Any) -> Type | None:
    """None if a kernel can't hold such an object in registers."""
    return next((found for one in JUDGES if (found := one(real)) is not None), None)
