"""Subclasses of `GenericAlias`, such as the one that `collections.abc.Callable[...]` makes."""

from __future__ import annotations

from types import GenericAlias

from graphlift.interp.registry import rule
from graphlift.rules.typing import new_alias
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import Value, Virtual


@rule(GenericAlias.__new__)
def allocate_alias(trace: Trace, cls: Value, origin: Value, key: Value) -> Value | None:
    if not issubclass(trace.guard_type(cls), type):
        return None
    if not type.__subclasscheck__(GenericAlias, trace.guard_identity(cls)):
        return None
    plain = new_alias(trace, origin, key)
    assert type(plain) is Virtual
    recipe = Recipe(GenericAlias.__new__, (cls.ref, *plain.ref.args))
    return Virtual(cls.real, recipe, (), plain.fields)
