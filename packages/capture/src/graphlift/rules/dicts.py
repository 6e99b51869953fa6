"""Dicts and their standard subclasses: their methods, displays, and `**`."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

from graphlift.bytecode import primitives
from graphlift.interp.calls import call, call_member
from graphlift.interp.functions import interpret_as, run
from graphlift.interp.generators import STOPPED
from graphlift.interp.iteration import listed
from graphlift.interp.registry import R, Result, apply_if_fits, methods, rule, rule_for_each
from graphlift.reasons import Break, Handover, Reason
from graphlift.standins import dicts as standins
from graphlift.trace.exceptions import Thrown, thrown
from graphlift.trace.identity import is_none
from graphlift.trace.keys import Token, key_value, token_of
from graphlift.trace.mappings import entries_of, new_dict
from graphlift.trace.members import lookup, read_field, write_field
from graphlift.trace.sequences import tuple_items
from graphlift.trace.threads import refuse_take
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    NONE,
    NOT_IMPLEMENTED,
    TRUE,
    Constant,
    Sourced,
    Value,
    Virtual,
    boolean,
    new_tuple,
)

DICTS = (dict, OrderedDict)
_FACTORY = vars(defaultdict)["default_factory"]


def _check_writable(trace: Trace, method: Any, value: Value) -> None:
    """Refuse a write that a journal, which uses the type's own C methods, would replay wrongly."""
    if issubclass(trace.guard_type(value), OrderedDict):
        if method.__objclass__ is dict:
            raise Break(Reason.UNKNOWN_OPERAND, "an OrderedDict is written as a plain dict")
        if method.__name__ == "setdefault" and value.cls is not OrderedDict:
            raise Break(Reason.UNKNOWN_OPERAND, "a subclass of OrderedDict")  # It asks its hooks.


def _writes(names: str, keywords: bool = False) -> Callable[[R], R]:
    """Register a rule for the methods of dict and OrderedDict that change the dict."""

    def register(apply: R) -> R:
        rule_for_each(*methods(DICTS, names), keywords=keywords)(functools.partial(_write, apply))
        return apply

    return register


def _write(
    apply: Any, method: Any, trace: Trace, /, *args: Value, **kwargs: Value
) -> Result | None:
    _check_writable(trace, method, args[0])
    return apply_if_fits(apply, trace, *args, **kwargs)


# Reading


@rule(dict.__len__)
def length(trace: Trace, value: Value) -> Value:
    return entries_of(trace, value).length(trace)


def _find(trace: Trace, value: Value, key: Value) -> Value | None:
    shadow = entries_of(trace, value)
    pristine = shadow.source is not None and not shadow.written
    if pristine and type(key) is Sourced and key.dynamic and trace.guard_type(key) in (int, str):
        return shadow.get_by_source(trace, key)
    return shadow.get(trace, token_of(trace, key))


@rule(dict.__contains__)
def contains(trace: Trace, value: Value, key: Value) -> Value:
    return boolean(_find(trace, value, key) is not None)


@rule(dict.get)
def get(trace: Trace, value: Value, key: Value, default: Value = NONE) -> Value:
    return _find(trace, value, key) or default


@rule(dict.__getitem__)
def get_item(trace: Trace, value: Value, key: Value) -> Result:
    found = _find(trace, value, key)
    if found is not None:
        return found
    hook = lookup(trace, value.cls, "__missing__")
    if hook is None:
        raise thrown(KeyError, key)
    return call_member(trace, hook, value, [key])


@rule(defaultdict.__missing__)
def missing(trace: Trace, value: Value, key: Value) -> Result:
    factory = read_field(trace, value, _FACTORY) or NONE
    if is_none(trace, factory):
        raise thrown(KeyError, key)
    refuse_take(trace, value)
    return run(trace, standins.fill_in, value, key, factory)


@rule_for_each(*methods(DICTS, "__eq__ __ne__"))
def compare(method: Any, trace: Trace, left: Value, right: Value) -> Result:
    equal = method.__name__ == "__eq__"
    if not issubclass(trace.guard_type(right), dict):
        return NOT_IMPLEMENTED
    ours, theirs = (entries_of(trace, side).whole(trace) for side in (left, right))
    if len(ours) != len(theirs):
        return boolean(not equal)
    common = list(itertools.takewhile(theirs.__contains__, ours))
    same_keys = len(common) == len(ours)
    if method.__objclass__ is OrderedDict and issubclass(right.cls, OrderedDict):
        same_keys = list(ours) == list(theirs)
    sides = [new_tuple([side[token] for token in common]) for side in (ours, theirs)]
    return run(trace, standins.same_values, *sides, boolean(same_keys), boolean(equal))


# Writing


@_writes("__setitem__")
def set_item(trace: Trace, value: Value, key: Value, item: Value) -> Value:
    entries_of(trace, value).set(trace, token_of(trace, key), item)
    return NONE


@_writes("__delitem__")
def delete_item(trace: Trace, value: Value, key: Value) -> Value:
    if pop(trace, value, key, STOPPED) is STOPPED:
        raise thrown(KeyError, key)
    return NONE


def _not_there(trace: Trace, value: Value, key: Value) -> Thrown:
    """An OrderedDict's own methods take None or a tuple for the arguments of the error."""
    if issubclass(value.cls, OrderedDict) and is_none(trace, key):
        return thrown(KeyError)
    if issubclass(value.cls, OrderedDict) and issubclass(key.cls, tuple):
        if key.cls is not tuple:
            raise Break(Reason.ERROR, "the key would be the arguments of the error")
        return thrown(KeyError, *tuple_items(trace, key))
    return thrown(KeyError, key)


@_writes("pop")
def pop(trace: Trace, value: Value, key: Value, default: Value | None = None) -> Value:
    shadow, token = entries_of(trace, value), token_of(trace, key)
    found = shadow.get(trace, token)
    if found is not None:
        refuse_take(trace, value)
        shadow.delete(trace, token)
        return found
    if default is None:
        raise _not_there(trace, value, key)
    return default


@_writes("setdefault")
def set_default(trace: Trace, value: Value, key: Value, default: Value = NONE) -> Value:
    shadow, token = entries_of(trace, value), token_of(trace, key)
    found = shadow.get(trace, token)
    if found is None:
        refuse_take(trace, value)
        shadow.set(trace, token, default)
    return found or default


@_writes("clear")
def clear(trace: Trace, value: Value) -> Value:
    refuse_take(trace, value)
    shadow = entries_of(trace, value)
    for token in list(shadow.whole(trace)):
        shadow.delete(trace, token)
    return NONE


@_writes("popitem", keywords=True)
def pop_item(trace: Trace, value: Value, /, last: Value | None = None) -> Value | None:
    shadow, is_ordered = entries_of(trace, value), issubclass(value.cls, OrderedDict)
    if last is not None and not (is_ordered and trace.guard_type(last) in (bool, int)):
        return None
    refuse_take(trace, value)
    entries = shadow.whole(trace)
    if not entries:
        raise thrown(KeyError, ("" if is_ordered else "popitem(): ") + "dictionary is empty")
    token = next(reversed(entries) if trace.guard_value(last or TRUE) else iter(entries))
    pair = new_tuple([key_value(trace, token), entries[token]])
    shadow.delete(trace, token)
    return pair


@_writes("move_to_end", keywords=True)
def move_to_end(trace: Trace, value: Value, /, key: Value, last: Value = TRUE) -> Value | None:
    if trace.guard_type(last) not in (bool, int):
        return None
    refuse_take(trace, value)
    shadow, token = entries_of(trace, value), token_of(trace, key)
    if shadow.get(trace, token) is None:
        raise _not_there(trace, value, key)
    moved = [token]
    if not trace.guard_value(last):
        moved = [other for other in shadow.whole(trace) if other not in {token}]
    elif type(token) is not str:  # An equal key may be another object, and it is the one to keep.
        moved = [other for other in shadow.whole(trace) if other in {token}]
    for each in moved:
        item = shadow.known[each]
        shadow.delete(trace, each)
        shadow.set(trace, each, item)
    return NONE


# Filling, copying and merging


def _has_c_method(trace: Trace, value: Value, name: str) -> bool:
    """Whether the dict's type has the C version of this method."""
    member = lookup(trace, trace.guard_type(value), name)
    return member is not None and trace.guard_identity(member) in methods(DICTS, name)


def _plain_entries(trace: Trace, value: Value) -> dict[Token, Value] | None:
    """The entries of a dict that C code would copy directly."""
    cls = trace.guard_type(value)
    is_subclass = issubclass(cls, dict) and not issubclass(cls, OrderedDict)
    if cls in DICTS or (is_subclass and _has_c_method(trace, value, "__iter__")):
        return entries_of(trace, value).whole(trace)
    return None


def _update_from(
    trace: Trace, value: Value, other: Value | None, kwargs: dict[str, Value], store: Any
) -> Result:
    entries = {} if other is None else _plain_entries(trace, other)
    if other is not None and store is not dict.__setitem__ and other.cls not in DICTS:
        entries = None  # An OrderedDict asks a subclass for its keys and items.
    if entries is None or store is operator.setitem:
        packed = other or Constant(()), new_dict(trace, kwargs)
        return run(trace, standins.update_slowly, Constant(store), value, *packed)
    shadow = entries_of(trace, value)
    shadow.refuse_if_iterated()
    for token, item in [*entries.items(), *kwargs.items()]:
        shadow.set(trace, token, item)
    return NONE


@rule(standins.store_pair)
def store_pair(trace: Trace, store: Value, target: Value, _: Value, pair: Value) -> Result:
    parts = listed(trace, pair)
    if parts is None or len(parts) != 2:
        raise Break(Reason.UNKNOWN_OPERAND, "an item that isn't a plain pair")
    return call(trace, store, [target, *parts])


@rule_for_each(*methods(DICTS, "update __init__"), keywords=True)
def update(
    method: Any, trace: Trace, value: Value, other: Value | None = None, /, **kwargs: Value
) -> Result | None:
    if method.__objclass__ is dict:
        _check_writable(trace, method, value)
        return _update_from(trace, value, other, kwargs, dict.__setitem__)
    direct = _has_c_method(trace, value, "__setitem__")
    store = OrderedDict.__setitem__ if direct else operator.setitem
    return _update_from(trace, value, other, kwargs, store)


@rule(defaultdict.__init__, keywords=True)
def defaultdict_init(
    trace: Trace,
    value: Value,
    factory: Value = NONE,
    other: Value | None = None,
    /,
    **kwargs: Value,
) -> Result | None:
    if type(value) is not Virtual:
        return None
    if not is_none(trace, factory) and lookup(trace, factory.cls, "__call__") is None:
        return None
    write_field(trace, value, _FACTORY, factory)
    return _update_from(trace, value, other, kwargs, dict.__setitem__)


@rule(dict.copy)
def copy(trace: Trace, value: Value) -> Value | None:
    entries = _plain_entries(trace, value)
    return None if entries is None or value.cls is OrderedDict else new_dict(trace, entries)


@rule(OrderedDict.copy, defaultdict.copy, defaultdict.__copy__)
def copy_subclass(trace: Trace, value: Value) -> Result | None:
    if value.cls is OrderedDict:
        return call(trace, Constant(OrderedDict), [value])
    if issubclass(value.cls, defaultdict):
        factory = read_field(trace, value, _FACTORY) or NONE
        return call(trace, trace.class_value(value.cls), [factory, value])
    return run(trace, standins.copy_ordered, value)


@rule(dict.__or__)
def merged(trace: Trace, left: Value, right: Value) -> Value | None:
    if not issubclass(trace.guard_type(right), dict):
        return NOT_IMPLEMENTED
    ours, theirs = _plain_entries(trace, left), _plain_entries(trace, right)
    return None if ours is None or theirs is None else new_dict(trace, ours | theirs)


@rule(dict.__ror__)
def merged_into(trace: Trace, right: Value, left: Value) -> Value | None:
    is_dict = issubclass(trace.guard_type(left), dict)
    return merged(trace, left, right) if is_dict else NOT_IMPLEMENTED


@rule_for_each(*methods(DICTS, "__ior__"))
def merge_in_place(method: Any, trace: Trace, value: Value, other: Value) -> Result:
    return run(trace, standins.merge_in_place, Constant(method.__objclass__.update), value, other)


@rule_for_each(*methods((OrderedDict, defaultdict), "__or__ __ror__"))
def merge_subclass(method: Any, trace: Trace, value: Value, other: Value) -> Result | None:
    owner, is_reflected = method.__objclass__, method.__name__ == "__ror__"
    if not issubclass(trace.guard_type(other), dict):
        return NOT_IMPLEMENTED
    if is_reflected and issubclass(other.cls, owner):
        return None
    first = [read_field(trace, value, _FACTORY) or NONE] if owner is defaultdict else []
    sides = (other, value) if is_reflected else (value, other)
    classes = trace.class_value(value.cls), Constant(owner)
    return run(trace, standins.merged_as, *classes, *sides, *first)


interpret_as(vars(collections)["_count_elements"], standins.count_elements)
for _method in methods(DICTS, "fromkeys"):
    interpret_as(_method, standins.from_keys)


# Displays, and `**` in displays and calls


@rule(primitives.build_dict)
def build_dict(trace: Trace, *parts: Value) -> Value:
    tokens = [token_of(trace, key) for key in parts[::2]]
    return new_dict(trace, dict(zip(tokens, parts[1::2], strict=True)))


@rule(primitives.build_keyed_dict)
def build_keyed_dict(trace: Trace, keys: Value, *values: Value) -> Value:
    tokens = [token_of(trace, key) for key in tuple_items(trace, keys)]
    return new_dict(trace, dict(zip(tokens, values, strict=True)))


def _require_mapping(trace: Trace, value: Value) -> None:
    if lookup(trace, trace.guard_type(value), "keys") is None:
        raise Handover(Reason.ERROR, "what is unpacked isn't a mapping")


@rule(primitives.update_display)
def update_display(trace: Trace, value: Value, other: Value) -> Result:
    _require_mapping(trace, other)
    return _update_from(trace, value, other, {}, dict.__setitem__)


@rule(primitives.merge_keywords)
def merge_keywords(trace: Trace, value: Value, other: Value, function: Value) -> Value | None:
    _require_mapping(trace, other)
    entries, shadow = _plain_entries(trace, other), entries_of(trace, value)
    if entries is None:
        return None
    if any(shadow.get(trace, token) is not None for token in entries):
        raise Handover(Reason.ERROR, "a keyword is given twice")
    for token, item in entries.items():
        shadow.set(trace, token, item)
    return NONE
