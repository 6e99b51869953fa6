"""Calling a class: `__new__`, then `__init__`."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable
from typing import Any

from graphlift.interp.calls import bind, call, call_member
from graphlift.interp.functions import run
from graphlift.interp.iteration import measured_items
from graphlift.interp.registry import C_METHODS, Result, methods, rule, rule_for_each
from graphlift.reasons import Break, Handover, Reason
from graphlift.standins import classes as standins
from graphlift.trace.frames import Frame
from graphlift.trace.mappings import attributes_of, give_entries, new_dict
from graphlift.trace.members import has_member, lookup, name_of, own_member
from graphlift.trace.recipes import Recipe
from graphlift.trace.sequences import give_items
from graphlift.trace.sets import give_members, members_of
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import EMPTY, NONE, Constant, Value, Virtual, new_tuple

# The C base of a class, and how its new instances get their empty state.
_BASES: dict[type, Callable[[Virtual], Virtual]] = {
    object: lambda virtual: virtual,
    types.SimpleNamespace: lambda virtual: virtual,
    dict: give_entries,
    collections.OrderedDict: lambda virtual: give_entries(virtual, collections.OrderedDict),
    collections.defaultdict: give_entries,
    list: lambda virtual: give_items(virtual, list, []),
    set: give_members,
    collections.deque: lambda virtual: give_items(_as_deque(virtual), collections.deque, []),
}


def _as_deque(virtual: Virtual) -> Virtual:
    virtual.ref = Recipe(_new_deque, (virtual.ref.args[0], None))
    virtual.fields = {vars(collections.deque)["maxlen"]: NONE}
    return virtual


def _new_deque(cls: Any, limit: int | None) -> Any:
    items = collections.deque.__new__(cls)
    collections.deque.__init__(items, (), limit)
    return items


@rule(type.__call__, keywords=True)
def construct(trace: Trace, cls: Value, /, *args: Value, **kwargs: Value) -> Result:
    real = trace.guard_identity(cls)
    member = lookup(trace, real, "__new__")
    assert member is not None
    new = bind(trace, member, None, real)
    if isinstance(new, Value) and trace.guard_type(new) is types.BuiltinFunctionType:
        instance = call(trace, new, [cls, *args], kwargs)
        if type(instance) is Virtual and instance.cls is real:
            init = lookup(trace, real, "__init__")
            assert init is not None
            if trace.guard_type(init) is types.FunctionType:
                packed = new_tuple(args), new_dict(trace, kwargs)
                return run(trace, standins.initialise, init, instance, *packed)
            if not isinstance(call_member(trace, init, instance, args, kwargs), Frame):
                return instance
    return run(trace, standins.construct, cls, new_tuple(args), new_dict(trace, kwargs))


def guard_layout(trace: Trace, cls: Value, new: Any) -> type:
    """The C class that gives the instances their layout, if `new` is the way to allocate them."""
    if not issubclass(trace.guard_type(cls), type):
        raise Break(Reason.ERROR, "__new__ needs a class")
    real = trace.guard_identity(cls)
    if lookup(trace, real, "__del__") is not None:
        raise Handover(Reason.FINALIZER, name_of(real))
    base = layout_of(real)
    if base.__new__ is not new:
        raise Break(Reason.UNKNOWN_CALL, f"a new {name_of(real)}")
    abstract = own_member(trace, real, "__abstractmethods__")
    if abstract is not None and members_of(trace, abstract).whole(trace) and base is object:
        raise Break(Reason.ERROR, f"{name_of(real)} is abstract")
    return base


def layout_of(cls: type) -> type:
    """The nearest C class among the bases. An assignment to `__bases__` can't change it."""
    while not is_frozen(cls) and _is_from_class_statement(cls) and cls.__base__ is not None:
        cls = cls.__base__
    return cls


def _is_from_class_statement(cls: type) -> bool:
    """A C extension's class can be mutable too, but it brings C methods of its own."""
    has_own_new = getattr(vars(cls).get("__new__"), "__self__", None) is cls
    c_methods = [member for member in vars(cls).values() if type(member) in C_METHODS]
    return not has_own_new and not any(method.__objclass__ is cls for method in c_methods)


def _overrides_only(trace: Trace, cls: type, name: str, other: str) -> bool:
    """`object` ignores arguments if the class overrides the one method and not the other."""
    overrides = not has_member(trace, cls, name, getattr(object, name))
    return overrides and has_member(trace, cls, other, getattr(object, other))


@rule_for_each(*{base.__new__ for base in _BASES}, keywords=True)
def allocate(new: Any, trace: Trace, cls: Value, /, *args: Value, **kwargs: Value) -> Value | None:
    base = guard_layout(trace, cls, new)
    must_ignore = base is object and (args or kwargs)
    if must_ignore and not _overrides_only(trace, cls.real, "__init__", "__new__"):
        return None
    if base not in _BASES:
        return None
    return _BASES[base](Virtual(cls.real, Recipe(new, (cls.ref,))))


@rule(tuple.__new__)
def new_tuple_instance(trace: Trace, cls: Value, items: Value = EMPTY) -> Result | None:
    if guard_layout(trace, cls, tuple.__new__) is not tuple:
        return None
    values = measured_items(trace, items)
    if values is None:
        return run(trace, standins.tuple_from_iterable, cls, items)
    if cls.real is tuple:
        return items if items.cls is tuple else new_tuple(values)
    return Virtual(cls.real, Recipe(tuple.__new__, (cls.ref, new_tuple(values).ref)), values)


@rule_for_each(*methods((int, float, str, bytes, frozenset), "__new__"), keywords=True)
def allocate_immutable(
    new: Any, trace: Trace, cls: Value, /, *args: Value, **kwargs: Value
) -> Result | None:
    """An instance of a subclass keeps the plain value that it was made of."""
    base = new.__self__
    if guard_layout(trace, cls, new) is not base or cls.real is base:
        return None
    if base is frozenset and (len(args) > 1 or kwargs):
        return None
    if len(args) != 1 or kwargs or trace.guard_type(args[0]) is not base:
        return run(trace, standins.of_plain_value, Constant(base), cls, *args, **kwargs)
    recipe = Recipe(new, (cls.ref, args[0].ref))
    if base is not frozenset:
        return Virtual(cls.real, recipe, args)
    tokens = frozenset(members_of(trace, args[0]).whole(trace))
    virtual = give_members(Virtual(cls.real, recipe), tokens)
    members_of(trace, virtual).origin = args[0].ref
    return virtual


@rule(object.__init__, keywords=True)
def object_init(trace: Trace, instance: Value, /, *args: Value, **kwargs: Value) -> Value | None:
    if not args and not kwargs:
        return NONE
    cls = trace.guard_type(instance)
    return NONE if _overrides_only(trace, cls, "__new__", "__init__") else None


@rule(types.SimpleNamespace.__init__, keywords=True)
def namespace_init(trace: Trace, instance: Value, /, **kwargs: Value) -> Value:
    attributes = attributes_of(trace, instance)
    for name, value in kwargs.items():
        attributes.set(trace, name, value)
    return NONE
