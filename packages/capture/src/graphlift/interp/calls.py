"""Calling a value, and binding a class's member to an instance."""

from __future__ import annotations

import types
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType
from typing import Any

from graphlift.arrays.adapter import ADAPTERS, Adapter
from graphlift.arrays.bindings import (
    INSTANCE_METHOD,
    binds_generated,
    is_generated,
    is_generated_method,
)
from graphlift.bytecode.ops import DROP
from graphlift.interp.functions import inline, run
from graphlift.interp.registry import C_METHODS, RULES, Result, rule
from graphlift.introspection import dict_of, mro_of, peek_member
from graphlift.reasons import Break, Reason
from graphlift.recorder.interception import redirected
from graphlift.recorder.metadata import read_metadata
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.operations import record
from graphlift.standins import special_methods as standins
from graphlift.trace.exceptions import thrown
from graphlift.trace.frames import Frame
from graphlift.trace.mappings import new_dict
from graphlift.trace.members import immutable_field, lookup, name_of, title_of
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    NO_KEYWORDS,
    NONE,
    Constant,
    Keywords,
    Output,
    Sourced,
    Value,
    Virtual,
    new_tuple,
)

FUNC, SELF = MethodType.__dict__["__func__"], MethodType.__dict__["__self__"]
_BOUND_C_METHODS = (BuiltinFunctionType, MethodWrapperType, *BuiltinFunctionType.__subclasses__())
_BOUND_METHODS = (MethodType, *_BOUND_C_METHODS)  # Their parts: the function and the receiver.
_inherits = type.__subclasscheck__


def call(
    trace: Trace, function: Value, args: Sequence[Value], kwargs: Keywords = NO_KEYWORDS
) -> Result:
    if type(function) is Virtual:
        if function.parts and (function.cls in _BOUND_METHODS or binds_generated(function.cls)):
            method, receiver = function.parts
            return call(trace, method, [receiver, *args], kwargs)
    elif (known := RULES.get(id(function.real))) and type(function.real) is not types.CodeType:
        apply, takes_keywords, _, owner = known
        if type(function) is not Constant:
            trace.guard_identity(function)
        if (takes_keywords or not kwargs) and (
            owner is None or (args and _inherits(owner, trace.guard_type(args[0])))
        ):
            try:
                result = apply(trace, *args, **kwargs) if kwargs else apply(trace, *args)
            except TypeError as error:
                assert error.__traceback__ is not None
                if error.__traceback__.tb_next is not None:
                    raise
                result = None  # `apply_if_fits`, without the cost of its call.
            except Break:
                if (result := redirected(trace, function.real, args, kwargs)) is None:
                    raise
            if result is not None:
                return result
    elif type(function.real) is not FunctionType and type(function) is not Output:
        for adapter in ADAPTERS:
            if adapter.claims(function.real):
                return _call_library(trace, adapter, function, args, kwargs)
    cls = trace.guard_type(function)
    if cls is FunctionType:
        if type(function) is Sourced and function.shadow is None:
            for adapter in ADAPTERS:
                if adapter.claims(function.real):
                    return _call_library(trace, adapter, function, args, kwargs)
            # A rule for a code object is for every closure of it, and is given the function first.
            known = RULES.get(id(function.real.__code__))
            if known and (result := known.apply(trace, function, *args, **kwargs)) is not None:
                return result
        return inline(trace, function, args, kwargs)
    if cls is MethodType or binds_generated(cls):
        receiver = immutable_field(trace, function, dict_of(cls)["__self__"])
        method = immutable_field(trace, function, dict_of(cls)["__func__"])
        return call(trace, method, [receiver, *args], kwargs)
    if cls in _BOUND_C_METHODS or cls in C_METHODS or cls is types.ClassMethodDescriptorType:
        method, receiver = unbind(trace, function)
        return call(trace, method, [receiver, *args], kwargs)
    special = lookup(trace, cls, "__call__")
    if special is None:
        raise thrown(TypeError, f"'{title_of(trace, cls)}' object is not callable")
    if type(special.real) is types.WrapperDescriptorType and id(special.real) not in RULES:
        if is_generated(function.real) and function.real.__qualname__:
            raise Break(Reason.UNKNOWN_CALL, function.real.__qualname__)
        raise Break(Reason.UNKNOWN_CALL, f"an instance of {name_of(cls)}")
    return call_member(trace, special, function, args, kwargs)


def callable_name(real: Any) -> str:
    if type(real) in (*_BOUND_C_METHODS, *C_METHODS, FunctionType) or isinstance(real, type):
        return str(real.__qualname__)
    return f"an instance of {name_of(type(real))}"


def _call_library(
    trace: Trace, adapter: Adapter, function: Value, args: Sequence[Value], kwargs: Keywords
) -> Result:
    real = trace.guard_identity(function)
    try:
        return _operate(trace, adapter, real, args, kwargs)
    except Break:
        if (result := redirected(trace, real, args, kwargs)) is None:
            raise
    return result


def _operate(
    trace: Trace, adapter: Adapter, real: Any, args: Sequence[Value], kwargs: Keywords
) -> Value:
    name = getattr(real, "__name__", "")
    on_array = bool(args) and array_adapter(args[0]) is adapter
    kind = adapter.metadata_kind(name) if on_array else None
    if kind in ("shape", "element"):
        return read_metadata(trace, adapter, name, real, args, kwargs)
    if type(real) in C_METHODS and not on_array:
        raise Break(Reason.UNKNOWN_CALL, callable_name(real))
    return record(trace, adapter, real, args, kwargs, name if type(real) in C_METHODS else None)


def unbind(trace: Trace, function: Value) -> tuple[Value, Value]:
    """The C method and the receiver of a bound one that was there on entry."""
    real, cls = function.real, function.cls
    owner = real.__self__ if cls in _BOUND_C_METHODS else None
    if owner is not None and type(owner) is not types.ModuleType and type(function) is Sourced:
        is_class = issubclass(type(owner), type)
        for base in (*(mro_of(owner) if is_class else ()), *mro_of(type(owner))):
            method = dict_of(base).get(real.__name__)
            if _bound(method, owner) == real:
                if id(method) not in RULES and not any(one.claims(method) for one in ADAPTERS):
                    break
                trace.guard_value(immutable_field(trace, function, peek_member(cls, "__name__")))
                receiver = immutable_field(trace, function, peek_member(cls, "__self__"))
                (trace.guard_identity if is_class else trace.guard_type)(receiver)
                return Constant(method), receiver
    raise Break(Reason.UNKNOWN_CALL, callable_name(real))


def _bound(method: Any, owner: Any) -> object:
    """The C method as it is read through `owner`, if it applies to that."""
    if type(method) in C_METHODS and _inherits(method.__objclass__, type(owner)):
        return method.__get__(owner, type(owner))
    if type(method) is types.ClassMethodDescriptorType and issubclass(type(owner), type):
        return method.__get__(None, owner) if _inherits(method.__objclass__, owner) else None
    return None


def bound_method(function: Value, receiver: Value) -> Virtual:
    recipe = Recipe(MethodType, (function.ref, receiver.ref))
    return Virtual(MethodType, recipe, (function, receiver), {FUNC: function, SELF: receiver})


def bind(trace: Trace, member: Value, instance: Value | None, owner: type) -> Result:
    """What a class's member gives when it is read through an instance, or through the class."""
    kind = trace.guard_type(member)
    if kind is FunctionType:
        return member if instance is None else bound_method(member, instance)
    if kind in C_METHODS:
        if instance is None:
            return member
        method = trace.guard_identity(member)
        if not issubclass(owner, method.__objclass__):
            raise Break(Reason.ERROR, method.__qualname__)
        bound = BuiltinFunctionType if kind is types.MethodDescriptorType else MethodWrapperType
        recipe = Recipe(method.__get__, (instance.ref, trace.class_value(owner).ref))
        members = dict_of(bound)
        fields = {members["__self__"]: instance, members["__name__"]: Constant(method.__name__)}
        return Virtual(bound, recipe, (member, instance), fields)
    if kind is types.ClassMethodDescriptorType:
        cls = trace.class_value(owner)
        recipe = Recipe(trace.guard_identity(member).__get__, (None, cls.ref))
        return Virtual(BuiltinFunctionType, recipe, (member, cls))
    if kind is INSTANCE_METHOD:
        function = trace.embed(trace.guard_identity(member).__func__)
        return function if instance is None else bound_method(function, instance)
    if is_generated_method(kind):
        if instance is None:
            return member
        method = trace.guard_identity(member)
        recipe = Recipe(method.__get__, (instance.ref, trace.class_value(owner).ref))
        return Virtual(type(method.__get__(method, owner)), recipe, (member, instance))
    getter = lookup(trace, kind, "__get__")
    if getter is None:
        return member
    if instance is not None and instance.cls is type(None):
        raise Break(Reason.UNKNOWN_OPERAND, "an attribute of None")
    return call(trace, getter, [member, instance or NONE, trace.class_value(owner)])


def call_member(
    trace: Trace,
    member: Value,
    instance: Value,
    args: Sequence[Value] = (),
    kwargs: Keywords = NO_KEYWORDS,
) -> Result:
    """Call a member of the instance's type, as CPython calls a special method."""
    if type(member.real) in C_METHODS or trace.guard_type(member) is FunctionType:
        return call(trace, member, [instance, *args], kwargs)
    owner = trace.guard_type(instance)
    bound = bind(trace, member, instance, owner)
    if isinstance(bound, Frame):
        parts = trace.class_value(owner), new_tuple(args), new_dict(trace, kwargs)
        return run(trace, standins.bind_and_call, member, instance, *parts)
    return call(trace, bound, args, kwargs)


def call_special(trace: Trace, instance: Value, name: str, *args: Value) -> Result:
    """Call a special method. If the type has none, CPython words the error."""
    cls = trace.guard_type(instance)
    member = lookup(trace, cls, name)
    if member is None:
        raise Break(Reason.ERROR, f"{name_of(cls)} has no {name}")
    return call_member(trace, member, instance, args)


def call_for_effect(trace: Trace, instance: Value, name: str, *args: Value) -> Result:
    """`call_special` for a builtin such as `setattr`, which drops the result and returns None."""
    result = call_special(trace, instance, name, *args)
    if not isinstance(result, Frame):
        return NONE
    if trace.frame.then == DROP:
        return result
    return run(trace, standins.invoke_for_effect, instance, Constant(name), *args)


@rule(standins.invoke)
def invoke_special(trace: Trace, instance: Value, name: Value, *args: Value) -> Result:
    return call_special(trace, instance, trace.guard_value(name), *args)


@rule(standins.type_title)
def title_of_type(trace: Trace, value: Value) -> Value:
    return Constant(title_of(trace, trace.guard_type(value)))
