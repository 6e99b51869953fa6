"""Reading attributes: through instances, classes, modules, `super` and arrays."""

from __future__ import annotations

import collections
import contextvars
import functools
import itertools
import operator
import re
import threading
import types
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from graphlift.arrays.adapter import Adapter, adapter_of
from graphlift.arrays.bindings import is_generated_property
from graphlift.interp.calls import FUNC, bind, call, call_member
from graphlift.interp.functions import run
from graphlift.interp.registry import C_METHODS, R, Result, methods, rule
from graphlift.introspection import dict_offset, reads_attributes_in_c
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.metadata import read_metadata
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.operations import record
from graphlift.recorder.overrides import guard_member, special_attribute
from graphlift.standins import attributes as standins
from graphlift.standins.iterators import INDEXING_ITERATOR
from graphlift.trace.exceptions import Thrown, is_error, thrown
from graphlift.trace.identity import is_lazy_import, is_none
from graphlift.trace.mappings import attributes_of, entries_of
from graphlift.trace.members import (
    guarded_mro,
    has_member,
    immutable_field,
    lookup,
    lookup_from,
    name_of,
    qualified_title,
    read_field,
    title_of,
    write_field,
)
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import NO_KEYWORDS, NONE, Constant, Output, Sourced, Value, Virtual

Finder = Callable[[Trace, Value, str], Result | None]

_SAMPLES: tuple[Any, ...] = (
    *([], (), "", b"", range(0), set(), collections.deque(), collections.OrderedDict()),
    *({}.keys(), {}.values(), {}.items()),
)
ITERATOR_TYPES: tuple[Any, ...] = (
    *(enumerate, zip, map, filter, reversed, INDEXING_ITERATOR),
    *(kind for kind in vars(itertools).values() if isinstance(kind, type) and is_frozen(kind)),
    *(type(iter(sample)) for sample in _SAMPLES),
    *(type(reversed(sample)) for sample in _SAMPLES if not isinstance(sample, set)),
)
# C types whose attribute slots are the generic ones under another name.
GENERIC_TYPES: tuple[type, ...] = (
    *(object, int, float, complex, str, bytes, tuple, list, dict, set, frozenset, range, slice),
    *(BaseException, property, staticmethod, classmethod),
    *(types.SimpleNamespace, types.CodeType, types.CellType, types.GeneratorType, FunctionType),
    *(types.BuiltinFunctionType, types.MethodWrapperType, types.MappingProxyType, *C_METHODS),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, type(...), type(None)),
    *(collections.deque, collections.defaultdict, collections.OrderedDict, functools.partial),
    *(re.Pattern, re.Match, contextvars.ContextVar),
    *ITERATOR_TYPES,
    *map(type, _SAMPLES),
    *(operator.itemgetter, operator.attrgetter, operator.methodcaller, weakref.ref),
    *(types.TracebackType, types.ClassMethodDescriptorType, type(NotImplemented)),
)
_FINDERS: dict[int, Finder] = {}
_NAME, _OBJECT = AttributeError.__dict__["name"], AttributeError.__dict__["obj"]
_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
SUPER_FIELDS = [super.__dict__[name] for name in ("__thisclass__", "__self__", "__self_class__")]


def get_attribute(trace: Trace, owner: Value, name: str, default: Value | None = None) -> Result:
    cls = owner.cls
    finder = None if trace.class_writes else trace.finders.get(id(cls))
    if finder is None:
        adapter = owner.adapter if type(owner) is Output else adapter_of(type(owner.real))
        if adapter is not None and type(owner) is not Constant:
            return _array_attribute(trace, adapter, owner, name, default)
        cls = trace.guard_type(owner)
        getter = lookup(trace, cls, "__getattribute__")
        assert getter is not None
        if (finder := _FINDERS.get(id(getter.real))) is not None:
            trace.guard_identity(getter)
            if adapter_of(cls) is None and not trace.class_writes:
                trace.finders[id(cls)] = finder
    try:
        if finder is None:
            assert getter is not None
            found: Result | None = call_member(trace, getter, owner, [Constant(name)])
        else:
            found = finder(trace, owner, name)
        if isinstance(found, Value):
            return found
    except Thrown as raised:
        has_fallback = default is not None or lookup(trace, cls, "__getattr__") is not None
        if not has_fallback or not is_error(trace, raised.error, AttributeError):
            raise
        found = None
    fallback = lookup(trace, cls, "__getattr__")
    if found is None and fallback is None:
        if default is None:
            raise missing_attribute(trace, owner, name)
        return default
    if default is not None:
        return run(trace, standins.attribute_or, owner, Constant(name), default)
    if fallback is None:
        assert found is not None
        return found
    if found is None:
        return call_member(trace, fallback, owner, [Constant(name)])
    return run(trace, standins.with_fallback, owner, Constant(name))


def missing_attribute(trace: Trace, owner: Value, name: str, qualified: bool = False) -> Thrown:
    kind = trace.guard_type(owner)
    is_class = issubclass(kind, type)
    cls = trace.guard_identity(owner) if is_class else kind
    if issubclass(kind, ModuleType | MethodType | threading.local):
        raise Break(Reason.ERROR, f"there is no attribute {name}")
    title = qualified_title(trace, cls) if qualified else title_of(trace, cls)
    if len(title) > 50 and not qualified:  # Python versions cut it at different lengths.
        raise Break(Reason.ERROR, f"there is no attribute {name}")
    subject = f"type object '{title}'" if is_class else f"'{title}' object"
    raised = thrown(AttributeError, f"{subject} has no attribute '{name}'")
    write_field(trace, raised.error, _NAME, Constant(name))
    write_field(trace, raised.error, _OBJECT, owner)
    return raised


def finder(*owners: type) -> Callable[[Finder], Finder]:
    """Register what `__getattribute__` of these C types does. None means that nothing is found."""

    def register(find: Finder) -> Finder:
        for method in methods(owners, "__getattribute__"):
            rule(method)(functools.partial(_find_explicitly, find))
            _FINDERS[id(method)] = find
        return find

    return register


def _find_explicitly(find: Finder, trace: Trace, owner: Value, name: Value) -> Result | None:
    if trace.guard_type(name) is not str or array_adapter(owner):
        return None
    found = find(trace, owner, trace.guard_value(name))
    if found is None:
        raise missing_attribute(trace, owner, name.real)
    return found


def descriptor_getter(*classes: type) -> Callable[[R], R]:
    """Register the rule for `__get__` of these C types. It is always given the class, or None."""

    def register(apply: R) -> R:
        rule(*methods(classes, "__get__"))(functools.partial(_get_if_valid, apply))
        return apply

    return register


def _get_if_valid(
    apply: Callable[..., Result | None],
    trace: Trace,
    member: Value,
    instance: Value,
    owner: Value = NONE,
    /,
) -> Result | None:
    is_class = owner is trace.classes.get(id(owner.real))  # As it mostly is, and needs no guard.
    if is_class or issubclass(trace.guard_type(owner), type):
        return apply(trace, member, instance, owner)
    is_valid = is_none(trace, owner) and not is_none(trace, instance)
    return apply(trace, member, instance, owner) if is_valid else None


def is_data_descriptor(trace: Trace, member: Value) -> bool:
    cls = trace.guard_type(member)
    return cls is not FunctionType and (
        lookup(trace, cls, "__set__") is not None or lookup(trace, cls, "__delete__") is not None
    )


def _overrides(trace: Trace, member: Value | None) -> bool:
    """Whether this member of the type comes before the instance's own attributes."""
    if member is None or not is_data_descriptor(trace, member):
        return False
    return lookup(trace, member.cls, "__get__") is not None


@finder(*GENERIC_TYPES)
def instance_attribute(trace: Trace, owner: Value, name: str) -> Result | None:
    cls = trace.guard_type(owner)
    if issubclass(cls, type):
        raise Break(Reason.UNKNOWN_OPERAND, "a class that is read as an instance")
    member = lookup(trace, cls, name)
    may_have = type(owner) is Sourced or (type(owner) is Virtual and owner.attributes is not None)
    if may_have and dict_offset(cls) and (member is None or not _overrides(trace, member)):
        found = attributes_of(trace, owner).get(trace, name)
        if found is not None:
            return found
    if member is None and reads_attributes_in_c(cls):
        raise Break(Reason.UNKNOWN_OPERAND, f"an attribute of {name_of(cls)}")
    return None if member is None else bind(trace, member, owner, cls)


@finder(type)
def class_attribute(trace: Trace, owner: Value, name: str) -> Result | None:
    kind = trace.guard_type(owner)
    above = lookup(trace, kind, name)
    if not _overrides(trace, above):
        cls = trace.guard_identity(owner)
        member = lookup(trace, cls, name)
        if member is not None:
            return bind(trace, member, None, cls)
    return None if above is None else bind(trace, above, owner, kind)


@finder(ModuleType)
def module_attribute(trace: Trace, owner: Value, name: str) -> Result | None:
    if type(owner) is Constant:
        owner = trace.embed(owner.real)
    found = instance_attribute(trace, owner, name)
    if found is None and (hook := attributes_of(trace, owner).get(trace, "__getattr__")):
        return call(trace, hook, [Constant(name)])
    if isinstance(found, Value) and is_lazy_import(trace, found):
        raise Break(Reason.UNKNOWN_OPERAND, f"the lazy import of {name}")
    return found


@finder(MethodType)
def method_attribute(trace: Trace, owner: Value, name: str) -> Result | None:
    member = lookup(trace, MethodType, name)
    if member is not None and name != "__doc__":
        return bind(trace, member, owner, MethodType)
    function = immutable_field(trace, owner, FUNC)
    if trace.guard_type(function) is FunctionType:
        return instance_attribute(trace, function, name)
    return get_attribute(trace, function, name)


@finder(types.GenericAlias)
def alias_attribute(trace: Trace, owner: Value, name: str) -> Result | None:
    if name in ("__class__", "__origin__", "__args__"):
        return instance_attribute(trace, owner, name)
    raise Break(Reason.UNKNOWN_OPERAND, f"the {name} of a generic alias")


@finder(types.UnionType)
def union_attribute(trace: Trace, owner: Value, name: str) -> Result | None:
    if name == "__module__":
        return class_attribute(trace, Constant(types.UnionType), name)
    return instance_attribute(trace, owner, name)


@finder(super)
def super_attribute(trace: Trace, owner: Value, name: str) -> Result | None:
    start, instance, cls = [read_field(trace, owner, field) for field in SUPER_FIELDS]
    if start is None or instance is None or cls is None or is_none(trace, cls):
        raise Break(Reason.UNKNOWN_OPERAND, "an unbound super")
    if name != "__class__":
        mro = guarded_mro(trace, trace.guard_identity(cls))
        after = list(map(id, mro)).index(id(trace.guard_identity(start))) + 1
        member = lookup_from(trace, cls.real, after, name)
        if member is not None:
            is_class = trace.guard_type(instance) is not cls.real and instance.real is cls.real
            return bind(trace, member, None if is_class else instance, cls.real)
    return instance_attribute(trace, owner, name)


def thread_dict(trace: Trace, owner: Value) -> Value:
    """This thread's attributes. With an `__init__`, asking for them could run the user's code."""
    is_plain = has_member(trace, trace.guard_type(owner), "__init__", object.__init__)
    if not is_plain or type(owner) is not Sourced:
        raise Break(Reason.UNKNOWN_OPERAND, "a thread-local object with __init__")
    found = trace.computed(threading.local.__getattribute__, owner, Constant("__dict__"))
    found.checked = True
    return found


@finder(threading.local)
def thread_attribute(trace: Trace, owner: Value, name: str) -> Result | None:
    attributes = thread_dict(trace, owner)
    if name == "__dict__":
        return attributes
    member = lookup(trace, owner.cls, name)
    if not _overrides(trace, member) and (found := entries_of(trace, attributes).get(trace, name)):
        return found
    return None if member is None else bind(trace, member, owner, owner.cls)


def _array_attribute(
    trace: Trace, adapter: Adapter, array: Value, name: str, default: Value | None
) -> Result:
    """A result whose exact type is unknown is still an array, and all arrays share C methods."""
    cls = type(array.real)
    if type(array) is Sourced:
        trace.guard_type(array)
    guard_member(trace, array, "__getattribute__")
    if (special := special_attribute(trace, adapter, array, name)) is not None:
        if default is None or isinstance(special, Value):
            return special
        return run(trace, standins.attribute_or, array, Constant(name), default)
    member = lookup(trace, cls, name)
    descriptor = None if member is None else member.real
    if member is not None and type(descriptor) in _DESCRIPTORS:
        return _array_field(trace, adapter, array, name, trace.guard_identity(member))
    if is_generated_property(descriptor):
        guard_member(trace, array, name)
        return _array_field(trace, adapter, array, name, descriptor)
    if array.cls is None and (type(descriptor) not in C_METHODS or default is not None):
        raise Break(Reason.DATA_DEPENDENT_METADATA, name)
    if dict_offset(cls):
        holder = array
        while type(holder) is Output and holder.alias is not None:
            holder = holder.alias
        if type(holder) is Sourced and (found := attributes_of(trace, holder).get(trace, name)):
            return found
    if member is None:
        if default is None or lookup(trace, cls, "__getattr__") is not None:
            raise Break(Reason.ERROR, f"there is no attribute {name}")
        return default
    if array.cls is None:
        recipe = Recipe(getattr, (array.ref, name))
        return Virtual(types.BuiltinFunctionType, recipe, (member, array))
    bound = bind(trace, member, array, cls)
    if default is None or isinstance(bound, Value):
        return bound
    return run(trace, standins.attribute_or, array, Constant(name), default)


def _array_field(trace: Trace, adapter: Adapter, array: Value, name: str, field: Any) -> Value:
    if name == "__class__":
        return trace.class_value(trace.guard_type(array))
    kind = adapter.metadata_kind(name)
    if kind in ("input", "attached"):
        if type(array) is not Sourced or (trace.impure and kind == "input"):
            raise Break(Reason.UNKNOWN_OPERAND, f"the {name} of a result")
        guard_ambient(trace, adapter)
        found = read_field(trace, array, field)
        assert found is not None
        return found
    if kind is not None:
        return read_metadata(trace, adapter, name, field.__get__, [array])
    return record(trace, adapter, field, [array], NO_KEYWORDS, name)
