"""Regular expressions on known text. Patterns and matches are immutable, so they fold."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from graphlift.interp.functions import run
from graphlift.interp.iteration import over
from graphlift.interp.registry import Result, methods, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.reasons import Break, Reason
from graphlift.standins import re as standins
from graphlift.trace.concrete import base_value, concrete, lift, peek_type
from graphlift.trace.keys import token_of
from graphlift.trace.mappings import entries_of
from graphlift.trace.members import lookup
from graphlift.trace.recipes import Recipe, call_with
from graphlift.trace.trace import Trace
from graphlift.trace.values import ATOMS, NONE, Constant, Keywords, Known, Value, Virtual

_RE: Any = re
_OMITTED = type(getattr(re, "_zero_sentinel", 0))  # Since 3.13, that of a count that isn't given.


def _guarded(trace: Trace, value: Value, is_flags: bool = False) -> Any:
    if peek_type(value) is re.Pattern:
        return trace.guard_value(value)
    if peek_type(value) is re.Match:
        return value.shadow.real if type(value.shadow) is Known else trace.guard_identity(value)
    real = concrete(trace, base_value(trace, value))
    is_exact = type(real) is peek_type(value) or (
        type(real) is int and (is_flags or peek_type(value) is _OMITTED)
    )
    if type(real) not in ATOMS or not is_exact:  # It could come back, and would be a copy.
        raise Break(Reason.UNKNOWN_OPERAND, "an argument of a regular expression")
    return real


def _call(trace: Trace, method: Any, args: Sequence[Value], kwargs: Keywords) -> tuple[Any, Recipe]:
    reals = [_guarded(trace, value) for value in args]
    named = {name: _guarded(trace, value) for name, value in kwargs.items()}
    try:
        return method(*reals, **named), Recipe(call_with, (method, tuple(reals), named))
    except failures() as error:
        raise Break(Reason.ERROR, type(error).__name__) from None


@rule(_RE._compile)
def compiled(trace: Trace, pattern: Value, flags: Value) -> Value:
    """Only a pattern that `re` has cached, since compiling one may warn."""
    source, number = _guarded(trace, pattern), _guarded(trace, flags, is_flags=True)
    if type(source) is re.Pattern and not number:
        return pattern
    if type(source) not in (str, bytes) or type(number) is not int:
        raise Break(Reason.ERROR, "the arguments of a regular expression")
    if (type(source), source, number) not in _RE._cache:
        key = Constant((type(source), source, number))
        cache = entries_of(trace, trace.embed(_RE._cache))
        cache.get(trace, token_of(trace, key))  # The guard fails once the pattern is cached.
        raise Break(Reason.UNKNOWN_CALL, "a regular expression is compiled")
    return Constant(_RE._cache[type(source), source, number])


def _match(found: Any, recipe: Recipe) -> Value:
    return NONE if found is None else Virtual(re.Match, recipe, shadow=Known(found))


def _calls_back(trace: Trace, /, *args: Value, **kwargs: Value) -> bool:
    """Whether it is a substitution of every match by a function."""
    counts = [*args[3:], *kwargs.values()]
    if len(args) < 3 or len(counts) > 1 or kwargs.keys() - {"count"}:
        return False
    if trace.guard_type(args[2]) is not str:
        return False
    if lookup(trace, trace.guard_type(args[1]), "__call__") is None:
        return False
    return all(issubclass(trace.guard_type(n), int) and not _guarded(trace, n) for n in counts)


@rule_for_each(
    *methods(re.Pattern, "match prefixmatch fullmatch search findall finditer split sub subn"),
    *methods(re.Match, "group groups groupdict start end span expand __getitem__"),
    keywords=True,
)
def fold_method(method: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Result | None:
    if method is re.Pattern.sub and _calls_back(trace, *args, **kwargs):
        return run(trace, standins.substitute, *args[:3])
    result, recipe = _call(trace, method, args, kwargs)
    if method is re.Pattern.finditer:
        found = [_match(one, Recipe(_nth, (*recipe.args, at))) for at, one in enumerate(result)]
        return over(type(result), _search_again, Constant(recipe.args), found)
    return _match(result, recipe) if type(result) is re.Match else lift(trace, result)


def _search_again(call: tuple[Any, ...]) -> Any:
    return call_with(*call)


def _nth(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any], at: int) -> Any:
    return list(method(*args, **kwargs))[at]


def pattern_field(trace: Trace, value: Value, descriptor: Any) -> Value:
    real = descriptor.__get__(_guarded(trace, value))
    return Constant(real) if type(real) is re.Pattern else lift(trace, real)
