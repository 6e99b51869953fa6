"""Questions about classes: `type`, `isinstance`, `issubclass`, `super`, `callable` and `id`."""

from __future__ import annotations

import abc
import sys
import types
import weakref
from collections.abc import Sequence
from typing import Any

from graphlift.bytecode import primitives
from graphlift.interp.attributes import SUPER_FIELDS, get_attribute
from graphlift.interp.calls import call_member
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, rule
from graphlift.reasons import Break, Handover, Reason
from graphlift.standins import classes as standins
from graphlift.trace.frames import Frame
from graphlift.trace.keys import address_of
from graphlift.trace.members import (
    CONTENTS,
    has_member,
    immutable_field,
    is_subclass,
    lookup,
    read_field,
)
from graphlift.trace.recipes import Recipe
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    FALSE,
    TRUE,
    UNBOUND,
    Constant,
    Value,
    Virtual,
    boolean,
    new_tuple,
)

_abc: Any = sys.modules["_abc"]
_CLASS = object.__dict__["__class__"]


@rule(type)
def type_of(trace: Trace, value: Value) -> Value:
    return trace.class_value(trace.guard_type(value))


@rule(callable)
def is_callable(trace: Trace, value: Value) -> Value:
    return boolean(lookup(trace, trace.guard_type(value), "__call__") is not None)


def _alternatives(trace: Trace, wanted: Value) -> Sequence[Value] | None:
    cls = trace.guard_type(wanted)
    if cls is types.UnionType:
        wanted = immutable_field(trace, wanted, vars(cls)["__args__"])
    elif not issubclass(cls, tuple):
        return None
    return tuple_items(trace, wanted)


def _any_of(trace: Trace, test: Any, rule: Any, value: Value, options: Sequence[Value]) -> Result:
    for at, option in enumerate(options):
        result: Result = rule(trace, value, option)
        if isinstance(result, Frame):
            return run(trace, standins.any_passes, Constant(test), value, new_tuple(options[at:]))
        if result is TRUE:
            return TRUE
    return FALSE


def _ask(trace: Trace, wanted: Value, hook: str, value: Value) -> Result:
    method = lookup(trace, trace.guard_type(wanted), hook)
    if method is None:
        raise Break(Reason.ERROR, "the second argument isn't a class")
    of_class = hook == "__subclasscheck__"
    if method.real is getattr(abc.ABCMeta, hook) and _is_plain_abc(trace, wanted, value, of_class):
        trace.guard_identity(method)
        return _abstract_check(trace, wanted, value if of_class else type_of(trace, value))
    result = call_member(trace, method, wanted, [value])
    if result is TRUE or result is FALSE:
        return result
    return run(trace, standins.truth_of_hook, method, wanted, value)


def _is_plain_abc(trace: Trace, wanted: Value, value: Value, of_class: bool) -> bool:
    if not has_member(trace, wanted.cls, "__subclasscheck__", abc.ABCMeta.__subclasscheck__):
        return False
    return issubclass(trace.guard_type(value), type) if of_class else _has_true_class(trace, value)


def _abstract_check(trace: Trace, wanted: Value, cls: Value) -> Value:
    """The guard asks the ABC on each call, since a `register` may change the answer."""
    trace.guard_identity(wanted)
    return boolean(trace.guard_value(trace.computed(_abc._abc_subclasscheck, wanted, cls)))


def _has_true_class(trace: Trace, value: Value) -> bool:
    """Whether `value.__class__` is `type(value)`."""
    cls = trace.guard_type(value)
    member, getter = lookup(trace, cls, "__class__"), lookup(trace, cls, "__getattribute__")
    assert member is not None and getter is not None
    is_c = trace.guard_type(getter) is types.WrapperDescriptorType
    return trace.guard_identity(member) is _CLASS and is_c and cls not in weakref.ProxyTypes


@rule(isinstance)
def is_instance(trace: Trace, value: Value, wanted: Value) -> Result:
    cls = trace.guard_type(value)
    if wanted.real is cls:
        trace.guard_identity(wanted)
        return TRUE
    options = _alternatives(trace, wanted)
    if options is not None:
        return _any_of(trace, isinstance, is_instance, value, options)
    return _ask(trace, wanted, "__instancecheck__", value)


@rule(issubclass)
def subclass_of(trace: Trace, value: Value, wanted: Value) -> Result:
    options = _alternatives(trace, wanted)
    if options is not None:
        return _any_of(trace, issubclass, subclass_of, value, options)
    return _ask(trace, wanted, "__subclasscheck__", value)


@rule(type.__instancecheck__)
def plain_instance_check(trace: Trace, wanted: Value, value: Value) -> Result:
    if is_subclass(trace, trace.guard_type(value), trace.guard_identity(wanted)):
        return TRUE
    if _has_true_class(trace, value):
        return FALSE
    return run(trace, standins.claims_class, value, wanted)


@rule(type.__subclasscheck__)
def plain_subclass_check(trace: Trace, wanted: Value, value: Value) -> Value | None:
    if not issubclass(trace.guard_type(value), type):
        return None
    return boolean(is_subclass(trace, trace.guard_identity(value), trace.guard_identity(wanted)))


@rule(_abc._abc_subclasscheck)
def abstract_subclass_check(trace: Trace, wanted: Value, cls: Value) -> Value | None:
    fits = issubclass(trace.guard_type(cls), type) and _is_abstract(trace, wanted)
    return _abstract_check(trace, wanted, cls) if fits else None


@rule(_abc._abc_instancecheck)
def abstract_instance_check(trace: Trace, wanted: Value, value: Value) -> Result | None:
    fits = _is_abstract(trace, wanted)
    return run(trace, standins.abstract_instance, wanted, value) if fits else None


def _is_abstract(trace: Trace, cls: Value) -> bool:
    return type.__subclasscheck__(abc.ABCMeta, trace.guard_type(cls))


def _zero_arguments(trace: Trace) -> tuple[Value, Value]:
    frame = trace.frame
    code, names = frame.code, frame.code.names
    if code.positional and "__class__" in names[code.first_free :]:
        first: Value | None = frame.slots[0]
        if 0 in code.cells and first is not None:
            first = read_field(trace, first, CONTENTS)
        start = read_field(trace, frame.slots[names.index("__class__", code.first_free)], CONTENTS)
        if start is not None and first is not None and first is not UNBOUND:
            return start, first
    raise Handover(Reason.ERROR, "super() has no arguments to find")


@rule(super)
def new_super(trace: Trace, start: Value | None = None, instance: Value | None = None) -> Value:
    implicit = start is None
    if start is None:
        start, instance = _zero_arguments(trace)
    if instance and type(start) is not Virtual and issubclass(trace.guard_type(start), type):
        cls, base = trace.guard_type(instance), trace.guard_identity(start)
        if issubclass(cls, type) and is_subclass(trace, trace.guard_identity(instance), base):
            cls = instance.real
        if is_subclass(trace, cls, base):
            parts = start, instance, trace.class_value(cls)
            recipe = Recipe(super, (start.ref, instance.ref))
            return Virtual(super, recipe, (), dict(zip(SUPER_FIELDS, parts, strict=True)))
    raise (Handover if implicit else Break)(Reason.UNKNOWN_OPERAND, "the arguments of super")


@rule(primitives.super_attribute)
def super_attribute(
    trace: Trace, make: Value, start: Value, instance: Value, name: Value, explicit: Value
) -> Result:
    if make.real is not super:
        raise Handover(Reason.UNKNOWN_CALL, "something else by the name of super")
    trace.guard_identity(make)
    return get_attribute(trace, new_super(trace, start, instance), name.real)


rule(id)(address_of)
