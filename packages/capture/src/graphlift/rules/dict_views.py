"""Looking into a dict from outside: its iterators, its views and read-only proxies."""

from __future__ import annotations

import gc
import operator
from collections import OrderedDict
from types import MappingProxyType
from typing import Any

from graphlift.interp.attributes import get_attribute
from graphlift.interp.calls import call
from graphlift.interp.functions import run
from graphlift.interp.iteration import Positional, positional
from graphlift.interp.registry import Result, methods, rule, rule_for_each
from graphlift.introspection import dict_of
from graphlift.reasons import Break, Reason
from graphlift.rules.dicts import DICTS
from graphlift.standins.special_methods import call_method
from graphlift.trace.exceptions import thrown
from graphlift.trace.keys import key_value, token_of
from graphlift.trace.mappings import entries_of
from graphlift.trace.members import lookup, own_member
from graphlift.trace.recipes import Recipe
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import FALSE, NONE, Constant, Known, Value, Virtual, boolean, new_tuple

_ITEMS: Any = type({}.items())


def _viewed_class(view: Value) -> type | None:
    """The class, if this is the virtual proxy of its `__dict__`."""
    return view.shadow.real if type(view.shadow) is Known else None


def viewed(trace: Trace, view: Value) -> Value:
    """The mapping behind a view or a proxy."""
    if (cls := _viewed_class(view)) is not None:
        view = trace.computed(dict_of(type)["__dict__"].__get__, trace.class_value(cls))
    elif type(view) is Virtual:
        return view.parts[0]
    if trace.class_writes and view.real.__class__ is MappingProxyType:
        raise Break(Reason.UNKNOWN_OPERAND, "what may be the dict of a class that has just changed")
    return trace.computed(operator.getitem, trace.computed(gc.get_referents, view), Constant(0))


def _iterator(trace: Trace, value: Value, base: Any, view: str, start: Any) -> Virtual:
    """Values are read as the iterator gets to them, since they may be replaced meanwhile."""
    if base is dict and issubclass(trace.guard_type(value), OrderedDict):
        raise Break(Reason.UNKNOWN_OPERAND, "an OrderedDict is read as a plain dict")
    shadow = entries_of(trace, value)
    entries = shadow.whole(trace)
    tokens = list(entries)[:: -1 if start is reversed else 1]

    def item(at: int) -> Value | None:
        if at == len(tokens):
            return None
        if view == "values":
            return entries[tokens[at]]
        key = key_value(trace, tokens[at])
        return key if view == "keys" else new_tuple([key, entries[tokens[at]]])

    method = getattr(base, view)
    cls = type(start(method(base())))
    args = Constant(start), Constant(method), value
    iterator = positional(cls, _iterate, args, Positional(item))
    shadow.watch(iterator)
    return iterator


def _iterate(start: Any, view: Any, mapping: Any) -> Any:
    return start(view(mapping))


# By the type of a view: the class of its dict, and the method that gives it.
_VIEWS = {
    type(getattr(base(), view)()): (base, view)
    for base in DICTS
    for view in ("keys", "values", "items")
}


@rule_for_each(*methods((*DICTS, *_VIEWS), "__iter__ __reversed__"))
def iterate(method: Any, trace: Trace, value: Value) -> Value:
    owner, start = method.__objclass__, iter if method.__name__ == "__iter__" else reversed
    if owner in DICTS:
        return _iterator(trace, value, owner, "keys", start)
    return _iterator(trace, viewed(trace, value), *_VIEWS[owner], start)


@rule_for_each(*methods(DICTS, "keys values items"))
def new_view(method: Any, trace: Trace, value: Value) -> Value:
    return Virtual(type(method(method.__objclass__())), Recipe(method, (value.ref,)), (value,))


@rule(*methods(tuple(_VIEWS), "__len__"))
def view_length(trace: Trace, view: Value) -> Value:
    return entries_of(trace, viewed(trace, view)).length(trace)


@rule(type({}.keys()).__contains__)
def has_key(trace: Trace, view: Value, key: Value) -> Value:
    entries = entries_of(trace, viewed(trace, view))
    return boolean(entries.get(trace, token_of(trace, key)) is not None)


@rule(_ITEMS.__contains__)
def has_item(trace: Trace, view: Value, item: Value) -> Result:
    pair = tuple_items(trace, item) if issubclass(trace.guard_type(item), tuple) else ()
    if len(pair) != 2:
        return FALSE
    found = entries_of(trace, viewed(trace, view)).get(trace, token_of(trace, pair[0]))
    if found is None:
        return FALSE
    return call(trace, Constant(operator.contains), [new_tuple([found]), pair[1]])


@rule(MappingProxyType)
def new_proxy(trace: Trace, mapping: Value) -> Value | None:
    cls = trace.guard_type(mapping)
    if issubclass(cls, list | tuple) or lookup(trace, cls, "keys") is None:
        return None
    if lookup(trace, cls, "__getitem__") is None:
        return None
    return Virtual(MappingProxyType, Recipe(MappingProxyType, (mapping.ref,)), (mapping,))


_FORWARDED = {
    "__getitem__": operator.getitem,
    "__contains__": operator.contains,
    "__len__": len,
    "__iter__": iter,
    "__reversed__": reversed,
    "__eq__": operator.eq,
    "__ne__": operator.ne,
    "__str__": str,
}


@rule_for_each(*methods(MappingProxyType, " ".join(_FORWARDED) + " get keys values items copy"))
def forward(method: Any, trace: Trace, proxy: Value, *args: Value) -> Result | None:
    name = method.__name__
    most = 2 if name == "get" else 1
    by_key = name in ("__getitem__", "__contains__", "get") and 0 < len(args) <= most
    cls = _viewed_class(proxy)
    if by_key and cls is not None and trace.guard_type(args[0]) is str:
        return _in_class(trace, cls, name, *args)
    mapping = viewed(trace, proxy)
    if name in ("__len__", "__iter__", "__reversed__", "__str__") and args:
        return None
    if name in _FORWARDED:
        return call(trace, Constant(_FORWARDED[name]), [mapping, *args])
    if name == "get" and len(args) == 1:
        args = (*args, NONE)
    bound = get_attribute(trace, mapping, name)
    if isinstance(bound, Value):
        return call(trace, bound, args)
    return run(trace, call_method, mapping, Constant(name), *args)


def _in_class(trace: Trace, cls: type, verb: str, name: Value, default: Value = NONE) -> Value:
    found = own_member(trace, cls, trace.guard_value(name))
    if verb == "__getitem__" and found is None:
        raise thrown(KeyError, name)
    return boolean(found is not None) if verb == "__contains__" else found or default
