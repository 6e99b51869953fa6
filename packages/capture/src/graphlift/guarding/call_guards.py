"""The guards of one call: from a trace as far as that goes, and from a scan if it ends early.

The segments after a break start from values that only running the call can give, so their guards
can't be checked beforehand. The scan covers all that they could read instead.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import graphlift_native as native
import graphlift_sources as sources
from graphlift.adapters.discovery import activate
from graphlift.guarding.reach import Reach
from graphlift.guarding.rehearsal import rehearse
from graphlift.ir.namespace import Namespace
from graphlift.runtime.cache import signature_of
from graphlift_guards import Failure, GuardSet


class CallGuards(GuardSet):
    """Its slots are the call's positional arguments, and then the values of its keywords."""

    __slots__ = ("_count", "_keywords", "_lowered")

    def __init__(self, count: int, keywords: Sequence[str]) -> None:
        super().__init__()
        self._count, self._keywords = count, tuple(keywords)
        self._lowered: tuple[int, native.Program] | None = None

    def holds(self, /, *args: Any, **kwargs: Any) -> bool:
        """Whether the guards hold for a call whose arguments are passed as the first one's were."""
        if len(args) != self._count or tuple(kwargs) != self._keywords:
            return False
        if self._lowered is None or self._lowered[0] != len(self):
            self._lowered = len(self), self.lower()
        return self._lowered[1](*args, *kwargs.values()) is not None

    def failures_of(self, /, *args: Any, **kwargs: Any) -> list[Failure]:
        """`failures`, for such a call."""
        if len(args) != self._count or tuple(kwargs) != self._keywords:
            form = f"{self._count} arguments by position and the keywords {list(self._keywords)}"
            raise TypeError(f"these guards are for a call with {form}")
        return self.failures([*args, *kwargs.values()])


def _caller(fn: Callable[..., Any], count: int, keywords: Sequence[str]) -> tuple[Any, str]:
    """A function that has one parameter for each slot and calls `fn`, and its name for `fn`."""
    names, parameters = Namespace(), signature_of(fn).parameters.values()
    known = [one.name for one in parameters if one.kind < one.VAR_POSITIONAL][:count]
    slots = [names.fresh(name) for name in (*known, *["arg"] * (count - len(known)), *keywords)]
    callee = names.fresh(getattr(fn, "__name__", "fn") if inspect.isroutine(fn) else "fn")
    named = [f"**{{{key!a}: {slot}}}" for key, slot in zip(keywords, slots[count:], strict=True)]
    text = f"lambda {', '.join(slots)}: {callee}({', '.join([*slots[:count], *named])})"
    code = compile(text, "<guards_of>", "eval").co_consts[0]
    return FunctionType(code, {callee: fn, "__builtins__": {}}), callee


def guard_call(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], all_paths: bool
) -> CallGuards:
    activate()
    if type(fn) is FunctionType:  # Arguments that don't fit are the caller's error.
        inspect.signature(fn, follow_wrapped=False).bind(*args, **kwargs)
    guards, slots = CallGuards(len(args), list(kwargs)), [*args, *kwargs.values()]
    caller, callee = _caller(fn, len(args), list(kwargs))
    why = "all_paths=True" if all_paths else rehearse(caller, slots, guards)
    if why is not None:
        reach = Reach(guards, why, frees_arguments=all_paths)
        for at, (name, value) in enumerate(zip(caller.__code__.co_varnames, slots, strict=True)):
            reach.add(sources.local(name, at), value, is_argument=True)
        reach.add(sources.global_variable(caller.__globals__, callee), fn, is_argument=False)
        reach.finish()
    return guards
