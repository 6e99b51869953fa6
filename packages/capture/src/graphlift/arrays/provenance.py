"""Telling a library's own functions from those that the program has put in their place."""

from __future__ import annotations

import inspect
import operator
import types
from collections.abc import Container
from typing import Any

from graphlift.arrays.bindings import function_of, is_generated

_WRITTEN_IN_C = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType),
)


def is_defined_in(member: Any, packages: Container[str]) -> bool:
    """Whether a function, a class or a descriptor is written in C or in one of these packages.

    `functools.wraps` copies a function's `__module__`, but not its globals.
    """
    cls = type(member)
    if (inner := function_of(member)) is not member:
        return is_defined_in(inner, packages)
    if cls is types.FunctionType:
        homes = [member.__globals__.get("__name__")]
    elif hasattr(member, "__wrapped__"):
        homes = [cls.__module__]
    else:  # The second is for a class, and for what a binding generator makes.
        homes = [cls.__module__, getattr(member, "__module__", None)]
    if is_generated(member) and getattr(member, "__module__", None) is None:
        return True  # nanobind doesn't tell where the getter of a property is from.
    return cls in _WRITTEN_IN_C or any(str(home).partition(".")[0] in packages for home in homes)


def original(library: types.ModuleType, path: str, *companions: str) -> Any:
    """The library's own object at this dotted path, from under any wrappers of the program's.

    None if this version lacks it, or if it is replaced just now, as by a mock. An adapter finds
    what it vouches for in this way, since it may load at any moment. `companions` are other
    packages that are part of the library.
    """
    packages = (library.__name__.partition(".")[0], *companions)
    try:
        found = operator.attrgetter(path)(library)
        if not callable(found):
            return found
        found = inspect.unwrap(found, stop=lambda one: is_defined_in(one, packages))
    except (AttributeError, ValueError):
        return None
    return found if is_defined_in(found, packages) else None
