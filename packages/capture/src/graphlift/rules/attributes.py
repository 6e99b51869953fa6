"""`getattr` and its family, and writing attributes."""

from __future__ import annotations

import threading
import types
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from graphlift.interp.attributes import (
    GENERIC_TYPES,
    get_attribute,
    is_data_descriptor,
    thread_dict,
)
from graphlift.interp.calls import call_for_effect
from graphlift.interp.functions import run
from graphlift.interp.generators import STOPPED
from graphlift.interp.registry import Result, methods, rule
from graphlift.introspection import dict_offset
from graphlift.reasons import Break, Handover, Reason
from graphlift.recorder.operands import array_adapter
from graphlift.standins import attributes as standins
from graphlift.trace.exceptions import thrown
from graphlift.trace.frames import Frame
from graphlift.trace.mappings import attribute_dict, entries_of
from graphlift.trace.members import lookup, name_of, own_member, title_of, write_member
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import NONE, Constant, Output, Value, boolean


def _name(trace: Trace, name: Value) -> str:
    if trace.guard_type(name) is not str:
        raise Break(Reason.UNKNOWN_OPERAND, "the name of an attribute")
    text: str = trace.guard_value(name)
    return text


@rule(getattr)
def get(trace: Trace, owner: Value, name: Value, default: Value | None = None) -> Result:
    return get_attribute(trace, owner, _name(trace, name), default)


@rule(hasattr)
def has(trace: Trace, owner: Value, name: Value) -> Result:
    found = get_attribute(trace, owner, _name(trace, name), STOPPED)
    if isinstance(found, Frame):
        return run(trace, standins.has_attribute, owner, name)
    return boolean(found is not STOPPED)


@rule(vars)
def variables(trace: Trace, owner: Value | None = None) -> Result:
    if owner is None:
        raise Handover(Reason.FRAME_ACCESS, "vars()")
    if lookup(trace, trace.guard_type(owner), "__dict__") is None:
        raise Break(Reason.ERROR, "there is no __dict__")
    return get_attribute(trace, owner, "__dict__")


@rule(setattr)
def assign(trace: Trace, owner: Value, name: Value, value: Value) -> Result:
    return call_for_effect(trace, owner, "__setattr__", Constant(_name(trace, name)), value)


@rule(delattr)
def delete(trace: Trace, owner: Value, name: Value) -> Result:
    return call_for_effect(trace, owner, "__delattr__", Constant(_name(trace, name)))


def _through_descriptor(
    trace: Trace, owner: Value, name: str, value: Value | None
) -> Result | None:
    member = lookup(trace, trace.guard_type(owner), name)
    if member is None or not is_data_descriptor(trace, member):
        return None
    if value is None:
        return call_for_effect(trace, member, "__delete__", owner)
    return call_for_effect(trace, member, "__set__", owner, value)


_WRITABLE = (*GENERIC_TYPES, ModuleType, threading.local)
Setter = Callable[[Trace, Value, Value], None]
_ARRAY_SETTERS: dict[int, Setter] = {}


def array_setter(descriptor: Any) -> Callable[[Setter], Setter]:
    """Register what an assignment through this C descriptor does to an operation's result."""
    return lambda setter: _ARRAY_SETTERS.setdefault(id(descriptor), setter)


@rule(*methods(_WRITABLE, "__setattr__"))
def generic_assign(trace: Trace, owner: Value, key: Value, value: Value | None) -> Result:
    name, cls = _name(trace, key), trace.guard_type(owner)
    member = lookup(trace, cls, name) if type(owner) is Output else None
    if member is not None and value is not None and id(member.real) in _ARRAY_SETTERS:
        _ARRAY_SETTERS[id(trace.guard_identity(member))](trace, owner, value)
        return NONE
    if type(owner) is Output or type(owner) is Constant or issubclass(cls, type):
        raise Break(Reason.UNKNOWN_OPERAND, f"an attribute of {name_of(cls)} is written")
    if (result := _through_descriptor(trace, owner, name, value)) is not None:
        return result
    if issubclass(cls, threading.local) and name != "__dict__":
        entries = entries_of(trace, thread_dict(trace, owner))
    elif dict_offset(cls) and not array_adapter(owner):
        entries = entries_of(trace, attribute_dict(trace, owner))
    else:
        raise Break(Reason.UNKNOWN_OPERAND, f"an attribute of {name_of(cls)} is written")
    if value is not None:
        entries.set(trace, name, value)
    elif entries.get(trace, name) is None:
        raise Break(Reason.ERROR, f"there is no attribute {name}")
    else:
        entries.delete(trace, name)
    return NONE


@rule(*methods(_WRITABLE, "__delattr__"))
def generic_delete(trace: Trace, owner: Value, name: Value) -> Result:
    return generic_assign(trace, owner, name, None)


_OTHER_TYPES = (type, weakref.ProxyType, types.CoroutineType, types.AsyncGeneratorType)
# C code, guards included, reads these from the real class, so a write to one can't be deferred.
_SLOTS = {"__new__", "__getattr__", "__del__", "__subclasshook__"} | {
    name
    for cls in (*GENERIC_TYPES, *_OTHER_TYPES)
    for name, member in vars(cls).items()
    if type(member) is types.WrapperDescriptorType
}


@rule(type.__setattr__)
def class_assign(trace: Trace, owner: Value, key: Value, value: Value | None) -> Result:
    name, cls = _name(trace, key), trace.guard_identity(owner)
    if is_frozen(cls):
        message = f"cannot set {name!r} attribute of immutable type '{title_of(trace, cls)}'"
        raise thrown(TypeError, message)
    if name in _SLOTS:
        raise Break(Reason.UNKNOWN_OPERAND, f"{name_of(cls)}.{name} is written")
    if (result := _through_descriptor(trace, owner, name, value)) is not None:
        return result
    if value is None and own_member(trace, cls, name) is None:
        raise Break(Reason.ERROR, f"there is no attribute {name}")
    write_member(trace, cls, name, value)
    return NONE


@rule(type.__delattr__)
def class_delete(trace: Trace, owner: Value, name: Value) -> Result:
    return class_assign(trace, owner, name, None)
