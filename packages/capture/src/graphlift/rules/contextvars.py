"""`contextvars`: a `set` is an effect, which a `reset` in the same segment cancels."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any

from graphlift.interp.generators import STOPPED
from graphlift.interp.registry import rule
from graphlift.trace.identity import same
from graphlift.trace.recipes import Action, CallJournal, Recipe
from graphlift.trace.trace import CallState, Trace
from graphlift.trace.values import NONE, Value, Virtual

Change = Callable[[Trace, Value], Value]
_CLAIMED: dict[ContextVar[Any], tuple[Change, Change]] = {}


def claim_variable(variable: ContextVar[Any], on_set: Change, on_reset: Change) -> None:
    """For an adapter whose library keeps ambient state in a variable: it handles the changes."""
    _CLAIMED[variable] = on_set, on_reset


class _Settings(dict[ContextVar[object], list[tuple[Value, Virtual, Action]]], CallState):
    """For each variable that the trace has used, what it has set that to and not reset yet."""

    def agrees(self, trace: Trace) -> bool:
        return not any(map(trace.state(_Settings).get, self))


@rule(ContextVar.get)
def context_get(trace: Trace, variable: Value, default: Value | None = None) -> Value | None:
    real = trace.guard_identity(variable)
    if settings := trace.state(_Settings).setdefault(real, []):
        return settings[-1][0]
    found = trace.computed(ContextVar.get, variable, STOPPED)
    if not same(trace, found, STOPPED):
        return found
    try:
        return default or trace.computed(ContextVar.get, variable)
    except LookupError:
        return None


@rule(ContextVar.set)
def context_set(trace: Trace, variable: Value, value: Value) -> Value:
    real = trace.guard_identity(variable)
    if real in _CLAIMED:
        return _CLAIMED[real][0](trace, value)
    token = Virtual(Token, Recipe(ContextVar.set, (variable.ref, value.ref)), (value,))
    trace.state(_Settings).setdefault(real, []).append((value, token, trace.act(token.ref)))
    return token


def _reset(token: Any) -> None:
    token.var.reset(token)


@rule(ContextVar.reset)
def context_reset(trace: Trace, variable: Value, token: Value) -> Value | None:
    """Undoing the latest `set` cancels it. A token that lives on is made, and used, at the end."""
    real = trace.guard_identity(variable)
    if real in _CLAIMED:
        return _CLAIMED[real][1](trace, token)
    settings = trace.state(_Settings).get(real)
    if not settings or settings[-1][1] is not token:
        return None
    settings.pop()[2].until = trace.time
    journal = CallJournal()
    journal.log.append((trace.time, _reset, ()))
    token.ref.keep(journal)
    return NONE
