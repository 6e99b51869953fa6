"""What instructions mean, as plain functions, where no builtin says it already.

A break calls these for real. Capture has a rule for some and interprets the others.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from graphlift.bytecode.ops import STOP

_MATCH_SELF_FLAG = 1 << 22


def build_set(*items: Any) -> set[Any]:
    return {item for item in items}  # noqa: C416 (the name `set` could be rebound)


def build_dict(*parts: Any) -> dict[Any, Any]:
    return {parts[at]: parts[at + 1] for at in range(0, len(parts), 2)}


def build_keyed_dict(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def build_string(*parts: str) -> str:
    return "".join(parts)


def extend_display(target: list[Any], items: Any) -> None:
    """`[*items]`"""
    target.extend([*items])


def update_display(target: dict[Any, Any], mapping: Any) -> None:
    """`{**mapping}`"""
    target.update({**mapping})


def merge_keywords(target: dict[Any, Any], mapping: Any, function: Any) -> None:
    """`function(**mapping)`, for a mapping that isn't a plain dict."""
    keys = mapping.keys()
    try:
        iterator = iter(keys)
    except TypeError:
        iterator = None
    if iterator is None:  # CPython words this error, given classes of the same names.
        listing = _named_as(type(keys))()
        iterator = iter(dict(_named_as(type(mapping), keys=lambda _: listing)()))
    for key in list(iterator):
        if key in target:
            function(**{key: None}, **{key: None})  # Raises, before any call is made.
        target[key] = mapping[key]


def _named_as(cls: type, **members: Any) -> Any:
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls.__name__, (), names | members)


def lacks(container: Any, item: Any) -> bool:
    return not operator.contains(container, item)  # `not in` would be decoded as this function.


def compare_to_bool(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    return bool(compare(left, right))


def get_slice(container: Any, start: Any, stop: Any) -> Any:
    return container[start:stop]


def set_slice(value: Any, container: Any, start: Any, stop: Any) -> None:
    container[start:stop] = value


def format_converted(value: Any, convert: Callable[[Any], str], spec: str) -> str:
    return format(convert(value), spec)


@functools.lru_cache(maxsize=256)
def _unpacker(before: int, after: int | None) -> Callable[[Any], tuple[Any, ...]]:
    names = [f"a{at}" for at in range(before + (0 if after is None else after + 1))]
    targets = [("*" + name if at == before else name) for at, name in enumerate(names)]
    space: dict[str, Any] = {"__name__": __name__}
    result = "".join(name + ", " for name in reversed(names))
    source = f"def unpack(items):\n [{', '.join(targets)}] = items\n return ({result})"
    exec(compile(source, __file__, "exec"), space)
    unpacker: Callable[[Any], tuple[Any, ...]] = space["unpack"]
    return unpacker


def unpack(items: Any, before: int, after: int | None) -> tuple[Any, ...]:
    """The targets of an assignment, last first. `after` counts those behind a starred one."""
    return _unpacker(before, after)(items)


def special_method(instance: Any, name: str) -> Any:
    """The bound method that the type defines. Capture checks first that there is one."""
    for base in type(instance).__mro__:
        if name in vars(base):
            member = vars(base)[name]
            bind = getattr(type(member), "__get__", None)
            return member if bind is None else bind(member, instance, type(instance))
    with instance:  # Raises what CPython raises for something that is no context manager.
        raise AssertionError


def enter_context(manager: Any) -> tuple[Any, Any]:
    enter = special_method(manager, "__enter__")
    leave = special_method(manager, "__exit__")
    return leave, enter()


def super_attribute(make: Any, owner: type, instance: Any, name: str, explicit: bool) -> Any:
    """`super().name`. Capture hands over unless `make` is the builtin."""
    return getattr(make(owner, instance), name)


def import_from(module: Any, name: str) -> Any:
    found = getattr(module, name, STOP)
    return import_missing(module, name) if found is STOP else found


def import_missing(module: Any, name: str) -> Any:
    """Let CPython try the submodule, or word the error. A name from bytecode is an identifier."""
    if not name.isidentifier():
        raise ImportError(f"cannot import name {name!r}")
    space: dict[str, Any] = {"__builtins__": {"__import__": lambda *_: module}}
    exec(compile(f"from _ import {name} as found", __file__, "exec"), space)
    return space["found"]


def send_to(receiver: Any, value: Any) -> tuple[bool, Any]:
    """One step of `yield from`: whether the receiver is done, and what it gave."""
    try:
        return False, (next(receiver) if value is None else receiver.send(value))
    except StopIteration as stop:
        return True, stop.value


def exception_matches(error: BaseException, wanted: Any) -> bool:
    """Capture checks first that only exception classes are wanted."""
    classes = wanted if issubclass(type(wanted), tuple) else (wanted,)
    return any(type.__subclasscheck__(cls, type(error)) for cls in classes)


def has_type_flag(subject: Any, flag: int) -> bool:
    return bool(type(subject).__flags__ & flag)


def matches_itself(cls: type) -> bool:
    return bool(cls.__flags__ & _MATCH_SELF_FLAG)


def match_keys(subject: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    seen, values = set(), []
    for key in keys:
        if key in seen:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        seen.add(key)
        value = subject.get(key, STOP)
        if value is STOP:
            return None
        values.append(value)
    return tuple(values)


def match_class(subject: Any, cls: Any, names: tuple[str, ...], count: int) -> Any:
    if not isinstance(cls, type):
        if sys.version_info >= (3, 15):
            raise TypeError("class pattern must refer to a class")
        noun = "class" if sys.version_info >= (3, 12) else "type"
        raise TypeError(f"called match pattern must be a {noun}")
    if not isinstance(subject, cls):
        return None
    values, seen = [], []
    if count:
        positional = getattr(cls, "__match_args__", STOP)
        itself = positional is STOP and matches_itself(cls)
        positional = () if positional is STOP else positional
        if type(positional) is not tuple:
            found = type(positional).__name__
            raise TypeError(f"{cls.__name__}.__match_args__ must be a tuple (got {found})")
        allowed = 1 if itself else len(positional)
        if allowed < count:
            patterns = "sub-pattern" if allowed == 1 else "sub-patterns"
            raise TypeError(
                f"{cls.__name__}() accepts {allowed} positional {patterns} ({count} given)"
            )
        if itself:
            values.append(subject)
        names = positional[:count] + names
    for name in names:
        if type(name) is not str:
            raise TypeError(f"__match_args__ elements must be strings (got {type(name).__name__})")
        if name in seen:
            raise TypeError(f"{cls.__name__}() got multiple sub-patterns for attribute {name!r}")
        seen.append(name)
        value = getattr(subject, name, STOP)
        if value is STOP:
            return None
        values.append(value)
    return tuple(values)
