"""The builtin descriptors: properties, static and class methods, slots and C fields."""

from __future__ import annotations

import collections
import contextvars
import functools
import gc
import re
import sys
import types
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any

from graphlift.bytecode.ops import DROP
from graphlift.interp.attributes import descriptor_getter, missing_attribute
from graphlift.interp.calls import bind, bound_method, call
from graphlift.interp.functions import ANNOTATIONS, FIELDS, GLOBALS, run
from graphlift.interp.registry import C_METHODS, Result, methods, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.reasons import Break, Reason
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.overrides import is_overridden
from graphlift.rules.re import pattern_field
from graphlift.standins.special_methods import call_and_drop
from graphlift.trace.concrete import base_value, lift, peek_type
from graphlift.trace.exceptions import (
    ARGS,
    CAUSE,
    CONTEXT,
    SUPPRESS,
    TRACEBACK,
    is_error,
    set_cause,
)
from graphlift.trace.identity import is_none
from graphlift.trace.keys import is_value_type
from graphlift.trace.mappings import attribute_dict, attributes_of, entries_of, new_dict
from graphlift.trace.members import (
    CONTENTS,
    guarded_mro,
    immutable_field,
    is_subclass,
    lookup,
    own_member,
    read_field,
    write_field,
)
from graphlift.trace.recipes import Recipe
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import (
    NONE,
    Constant,
    Known,
    Output,
    Sourced,
    Value,
    Virtual,
    new_record,
    new_tuple,
)

_TupleGetter: Any = type(vars(collections.namedtuple("_", "x"))["x"])
# C types whose getters only load or describe what is there, and whose fields no rule writes.
_READ_ONLY = frozenset(
    {
        *(type, FunctionType, MethodType, types.BuiltinFunctionType, types.MethodWrapperType),
        *(types.CodeType, slice, property, staticmethod, classmethod, functools.partial),
        *(collections.deque, contextvars.ContextVar, types.UnionType, *C_METHODS),
        *(MemberDescriptorType, GetSetDescriptorType, types.GenericAlias),
        *(type(sys.version_info), type(sys.float_info), type(sys.flags)),
    }
)
_CLASS_FIELDS = frozenset(
    "__name__ __qualname__ __module__ __bases__ __base__ __doc__ __flags__ __basicsize__ "
    "__itemsize__ __dictoffset__ __weakrefoffset__ __text_signature__".split()
)
_ACCESSORS = {"setter": "fset", "deleter": "fdel", "getter": "fget"}
_COPIED = list(vars(staticmethod(lambda: None)))
# The types that a function's setters take. Those of `_ANYTHING` take any.
_SETTABLE = {
    **dict.fromkeys(("__name__", "__qualname__"), (str,)),
    **dict.fromkeys(("__annotations__", "__kwdefaults__"), (dict,)),
    **dict.fromkeys(("__defaults__", "__type_params__"), (tuple,)),
    "__annotate__": (FunctionType, type(None)),
}
_ANYTHING = ("__doc__", "__module__")


@descriptor_getter(FunctionType, *C_METHODS)
def function_get(trace: Trace, member: Value, instance: Value, _: Value) -> Result:
    if is_none(trace, instance):
        return member
    return bind(trace, member, instance, trace.guard_type(instance))


@rule(MethodType)
def new_method(trace: Trace, function: Value, instance: Value) -> Value | None:
    if is_none(trace, instance) or lookup(trace, trace.guard_type(function), "__call__") is None:
        return None
    return bound_method(function, instance)


def _accessor(trace: Trace, member: Value, name: str) -> Value:
    function = immutable_field(trace, member, vars(property)[name])
    if is_none(trace, function):
        raise Break(Reason.ERROR, f"the property has no {name}")
    return function


@descriptor_getter(property)
def property_get(trace: Trace, member: Value, instance: Value, _: Value = NONE) -> Result:
    if type(instance) is not Output and is_none(trace, instance):
        return member
    return call(trace, _accessor(trace, member, "fget"), [instance])


@rule(property.__set__)
def property_set(trace: Trace, member: Value, instance: Value, value: Value) -> Result:
    return _for_effect(trace, _accessor(trace, member, "fset"), instance, value)


@rule(property.__delete__)
def property_delete(trace: Trace, member: Value, instance: Value) -> Result:
    return _for_effect(trace, _accessor(trace, member, "fdel"), instance)


def _for_effect(trace: Trace, function: Value, *args: Value) -> Result:
    if trace.frame.then == DROP:
        return call(trace, function, args)
    return run(trace, call_and_drop, function, *args)


@descriptor_getter(staticmethod)
def static_get(trace: Trace, member: Value, instance: Value, _: Value = NONE) -> Value:
    return immutable_field(trace, member, vars(staticmethod)["__func__"])


@rule(staticmethod.__call__, keywords=True)
def static_call(trace: Trace, member: Value, /, *args: Value, **kwargs: Value) -> Result:
    return call(trace, static_get(trace, member, NONE), args, kwargs)


@descriptor_getter(classmethod)
def class_get(trace: Trace, member: Value, instance: Value, owner: Value = NONE) -> Result:
    function = immutable_field(trace, member, vars(classmethod)["__func__"])
    real = trace.guard_type(instance) if is_none(trace, owner) else trace.guard_identity(owner)
    cls = trace.class_value(real)
    if sys.version_info < (3, 13):  # It passes the class on to a descriptor that it wraps.
        if lookup(trace, trace.guard_type(function), "__get__") is not None:
            return bind(trace, function, cls, cls.real)
    return bound_method(function, cls)


@descriptor_getter(_TupleGetter)
def named_item(trace: Trace, member: Value, instance: Value, _: Value = NONE) -> Value | None:
    if is_none(trace, instance):
        return member
    index = trace.guard_identity(member).__reduce__()[1][0]
    items = tuple_items(trace, instance) if issubclass(trace.guard_type(instance), tuple) else ()
    return items[index] if index < len(items) else None


def _checked(trace: Trace, member: Value, instance: Value) -> Any:
    descriptor = trace.guard_identity(member)
    if not is_subclass(trace, trace.guard_type(instance), descriptor.__objclass__):
        raise Break(Reason.ERROR, descriptor.__name__)
    return descriptor


def _is_slot(descriptor: Any) -> bool:
    """Whether it comes from `__slots__` in a class statement."""
    owner = descriptor.__objclass__
    is_member = type(descriptor) is MemberDescriptorType
    return is_member and not is_frozen(owner) and "__slots__" in vars(owner)


@descriptor_getter(MemberDescriptorType, GetSetDescriptorType)
def field_get(trace: Trace, member: Value, instance: Value, _: Value = NONE) -> Value | None:
    if is_none(trace, instance):
        return member
    descriptor = _checked(trace, member, instance)
    cls, owner, name = instance.cls, descriptor.__objclass__, descriptor.__name__
    if name == "__class__" and owner is object:
        return trace.class_value(cls)
    if array_adapter(instance):
        return None
    if name == "__dict__" and owner is not type:
        return attribute_dict(trace, instance)
    if owner is type:
        return _class_field(trace, instance, descriptor)
    if owner in (int, float):
        instance = base_value(trace, instance)
    if type(instance) is not Virtual and is_value_type(peek_type(instance)):
        try:
            return lift(trace, descriptor.__get__(trace.guard_value(instance)))
        except failures():
            return None
    if owner is re.Match or owner is re.Pattern:
        return pattern_field(trace, instance, descriptor)
    if type(instance) is Virtual and owner is FunctionType:
        return _new_function_field(trace, instance, descriptor)
    if owner in _READ_ONLY:
        return _read_only_field(trace, instance, descriptor)
    if type(descriptor) is MemberDescriptorType or descriptor in (ARGS, CAUSE, CONTEXT, TRACEBACK):
        found = read_field(trace, instance, descriptor)
        if found is None and _is_slot(descriptor):
            raise missing_attribute(trace, instance, name, qualified=sys.version_info >= (3, 13))
        return found
    return read_field(trace, instance, descriptor) if descriptor is CONTENTS else None


def _read_only_field(trace: Trace, instance: Value, descriptor: Any) -> Value | None:
    if type(instance) is not Virtual:
        if descriptor is ANNOTATIONS and getattr(instance.real, "__annotate__", None):
            function = trace.guard_identity(instance)  # The first read evaluates the annotations.
            tables = [part for part in gc.get_referents(function) if type(part) is dict]
            others = function.__globals__, function.__builtins__, function.__kwdefaults__
            if {*map(id, tables)} <= {*map(id, others), id(vars(function))}:
                return None
        try:
            descriptor.__get__(instance.real)
        except AttributeError:
            return None
    return immutable_field(trace, instance, descriptor)


def _class_field(trace: Trace, cls: Value, descriptor: Any) -> Value | None:
    name = descriptor.__name__
    if name == "__mro__":
        mro = guarded_mro(trace, trace.guard_identity(cls))
        return new_tuple([trace.class_value(base) for base in mro])
    if name == "__dict__":
        recipe = Recipe(descriptor.__get__, (cls.ref,))
        return Virtual(types.MappingProxyType, recipe, shadow=Known(trace.guard_identity(cls)))
    if name == "__doc__" and not is_frozen(trace.guard_identity(cls)):
        doc = own_member(trace, cls.real, name) or NONE
        return doc if trace.guard_type(doc) in (str, type(None)) else None
    if name == "__annotations__" and sys.version_info < (3, 14):  # CPython makes missing ones.
        notes = own_member(trace, trace.guard_identity(cls), name)
        return notes if notes is not None and trace.guard_type(notes) is dict else None
    if name in _CLASS_FIELDS:
        trace.guard_identity(cls)
        return immutable_field(trace, trace.class_value(cls.real), descriptor)
    return None


def _new_function_field(trace: Trace, function: Virtual, descriptor: Any) -> Value | None:
    assert function.fields is not None
    found = function.fields.get(descriptor)
    if found is not None:
        return found
    name = descriptor.__name__
    if name == "__module__":
        return entries_of(trace, function.fields[GLOBALS]).get(trace, "__name__") or NONE
    if name == "__annotations__" and FIELDS.get("__annotate__") not in function.fields:
        write_field(trace, function, descriptor, new_dict(trace))
        return function.fields[descriptor]
    return {"__type_params__": new_tuple([]), "__annotate__": NONE}.get(name)


@rule(MemberDescriptorType.__set__, GetSetDescriptorType.__set__)
def field_set(trace: Trace, member: Value, instance: Value, value: Value) -> Value | None:
    descriptor = _checked(trace, member, instance)
    if not _is_slot(descriptor) and not _accepts(trace, descriptor, instance, value):
        return None
    if descriptor is CAUSE:
        set_cause(trace, instance, value)
    else:
        write_field(trace, instance, descriptor, value)
    return NONE


def _accepts(trace: Trace, descriptor: Any, instance: Value, value: Value) -> bool:
    """Whether this C setter would just store the value."""
    if descriptor is CONTENTS:
        return True
    if descriptor in (CAUSE, CONTEXT):
        return is_none(trace, value) or is_error(trace, value, BaseException)
    if descriptor is TRACEBACK:
        return trace.guard_type(value) in (types.TracebackType, type(None))
    if descriptor in (ARGS, SUPPRESS):
        return trace.guard_type(value) is (tuple if descriptor is ARGS else bool)
    if adapter := array_adapter(instance):
        is_attached = adapter.metadata_kind(descriptor.__name__) == "attached"
        is_attached = is_attached and not is_overridden(trace, [instance])
        return is_attached and type(instance) is Sourced and is_none(trace, value)
    if type(instance) is Virtual and instance.cls is FunctionType:
        name = descriptor.__name__
        return name in _ANYTHING or trace.guard_type(value) in _SETTABLE.get(name, ())
    return False


@rule(MemberDescriptorType.__delete__)
def field_delete(trace: Trace, member: Value, instance: Value) -> Value | None:
    descriptor = _checked(trace, member, instance)
    if not _is_slot(descriptor) or read_field(trace, instance, descriptor) is None:
        return None
    write_field(trace, instance, descriptor, None)
    return NONE


@rule(property)
def new_property(trace: Trace, fget: Value, fset: Value = NONE, fdel: Value = NONE) -> Value | None:
    if trace.guard_type(fget) is not FunctionType:
        return None
    virtual = new_record(property, property, fget=fget, fset=fset, fdel=fdel)
    virtual.ref.late = type(fget) is Virtual  # It copies the getter's doc, which `wraps` may set.
    return virtual


@rule_for_each(*methods(property, " ".join(_ACCESSORS)))
def replace_accessor(method: Any, trace: Trace, member: Value, function: Value) -> Value | None:
    if type(member) is not Virtual or trace.guard_type(function) is not FunctionType:
        return None
    fields = vars(property)
    parts = {key: immutable_field(trace, member, fields[key]) for key in _ACCESSORS.values()}
    return new_property(trace, **parts | {_ACCESSORS[method.__name__]: function})


@rule_for_each(staticmethod, classmethod)
def wrap_function(cls: Any, trace: Trace, function: Value) -> Value | None:
    if trace.guard_type(function) is not FunctionType:
        return None
    virtual = new_record(cls, cls, __func__=function)
    assert virtual.fields is not None
    virtual.fields[vars(cls)["__wrapped__"]] = function
    for name in _COPIED:
        found = field_get(trace, Constant(FIELDS[name]), function)
        if found is None:
            return None
        attributes_of(trace, virtual).set(trace, name, found)
    return virtual
