"""The table of rules: what capture does in place of calling a known function."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from types import ClassMethodDescriptorType, MethodDescriptorType, WrapperDescriptorType
from typing import Any, NamedTuple, TypeVar

from graphlift.interruptions import failures
from graphlift.trace.frames import Frame
from graphlift.trace.values import Value

C_METHODS = (MethodDescriptorType, WrapperDescriptorType)
RICH_COMPARISONS = "__lt__ __le__ __eq__ __ne__ __gt__ __ge__"
Result = Value | Frame
R = TypeVar("R", bound=Callable[..., "Result | None"])


class Rule(NamedTuple):
    """`apply(trace, *args, **kwargs)` gets the call's values. It may decline by returning None."""

    apply: Callable[..., Result | None]
    keywords: bool  # whether it takes keyword arguments; if not, a call with any is declined
    function: Any  # held, so that its id stays its own
    owner: type | None  # of a C method, which takes only that class's instances


RULES: dict[int, Rule] = {}
_registering = threading.local()


def rule(*functions: Any, keywords: bool = False) -> Callable[[R], R]:
    """Register the rule for these functions, classes or unbound C methods. Each has only one.

    One definition may register again: many types share a C method, two threads may meet a type at
    once, and a module whose import was interrupted runs again from its start. None stands for a
    function that this version of a library lacks.
    """

    def register(apply: R) -> R:
        for function in functions:
            if function is None:
                continue
            if id(function) not in RULES:
                getattr(_registering, "added", []).append(id(function))
            owner = function.__objclass__ if type(function) in C_METHODS else object
            checked: Any = apply
            if type(function) is ClassMethodDescriptorType:
                checked = functools.partial(_if_subclass, function.__objclass__, apply)
            new = Rule(checked, keywords, function, None if owner is object else owner)
            first = RULES.setdefault(id(function), new).apply
            if _definition(first) != _definition(checked):
                raise ValueError(f"{function!r} already has the rule {first!r}")
            RULES[id(function)] = new
        return apply

    return register


def rule_for_each(*functions: Any, keywords: bool = False) -> Callable[[R], R]:
    """`rule`, for `apply(function, trace, *args)`, which is told what it stands for."""

    def register(apply: R) -> R:
        for function in functions:
            rule(function, keywords=keywords)(functools.partial(apply, function))
        return apply

    return register


def _if_subclass(
    owner: type, apply: Any, trace: Any, cls: Value, /, *args: Value, **kwargs: Value
) -> Result | None:
    """A C class method takes only its own class and those derived from it."""
    is_class = issubclass(trace.guard_type(cls), type)
    if not is_class or not type.__subclasscheck__(owner, trace.guard_identity(cls)):
        return None
    return apply_if_fits(apply, trace, cls, *args, **kwargs)


@contextlib.contextmanager
def all_or_none() -> Iterator[None]:
    """If the block fails, take back the rules that it has registered."""
    outer = getattr(_registering, "added", [])
    added: list[int] = []
    _registering.added = added
    try:
        yield
    except failures():
        for key in added:
            RULES.pop(key, None)
        raise
    finally:
        _registering.added = outer


def _definition(apply: object) -> object:
    if type(apply) is functools.partial:
        return [_definition(part) for part in (apply.func, *apply.args)]
    return getattr(apply, "__code__", apply)


def apply_if_fits(
    apply: Callable[..., Result | None], /, *args: Any, **kwargs: Any
) -> Result | None:
    """Call a rule, and decline if the program's arguments don't fit its signature."""
    try:
        return apply(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return None


def methods(owners: type | tuple[type, ...], names: str) -> list[Any]:
    """The C methods with these names that the classes themselves define in this Python version."""
    tables = map(vars, owners if isinstance(owners, tuple) else [owners])
    return [table[name] for table in tables for name in names.split() if name in table]
