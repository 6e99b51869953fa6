"""What binding generators put in a class, in place of CPython's own descriptors.

nanobind has types of its own for functions, methods and bound methods. pybind11 makes builtin
functions, and wraps those that are methods in `instancemethod`. Both make an attribute a `property`
of such a function, which has no name.
"""

from __future__ import annotations

import ctypes
from types import BuiltinFunctionType
from typing import Any

from graphlift.introspection import dict_of

INSTANCE_METHOD: type = type(
    ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(
        ("PyInstanceMethod_New", ctypes.pythonapi)
    )(len)
)
_name_of, _flags_of = (dict_of(type)[name].__get__ for name in ("__name__", "__flags__"))
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class written in Python has


def _is_nanobinds(cls: Any, name: str) -> bool:
    """Each version of its ABI has its own copy of each type, so only the name tells."""
    return isinstance(cls, type) and _name_of(cls) == name and bool(_flags_of(cls) & _IMMUTABLE)


def is_generated_method(cls: type) -> bool:
    return _is_nanobinds(cls, "nb_method")


def binds_generated(cls: type | None) -> bool:
    """Whether it is the class of such a method once it is bound to an instance."""
    return _is_nanobinds(cls, "nb_bound_method")


def is_generated(function: Any) -> bool:
    return is_generated_method(type(function)) or _is_nanobinds(type(function), "nb_func")


def is_generated_property(member: Any) -> bool:
    getter: Any = member.fget if type(member) is property else None
    return (is_generated(getter) or type(getter) is BuiltinFunctionType) and not getter.__name__


def function_of(member: Any) -> Any:
    """What a property or an `instancemethod` calls. Any other member is its own function."""
    if type(member) is property:
        return member.fget
    return member.__func__ if type(member) is INSTANCE_METHOD else member  # type: ignore[attr-defined]
