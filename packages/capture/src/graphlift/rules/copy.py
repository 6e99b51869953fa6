"""`copy`, and how it takes an object apart: `__reduce_ex__` and `__getstate__` of `object`."""

from __future__ import annotations

import collections
import copy
import types

from graphlift.interp.functions import interpret_as, run
from graphlift.interp.registry import Result, rule
from graphlift.introspection import dict_offset
from graphlift.rules.construction import layout_of
from graphlift.standins import copy as standins
from graphlift.standins.special_methods import call_method
from graphlift.trace.concrete import peek_type
from graphlift.trace.identity import is_none
from graphlift.trace.keys import addressed
from graphlift.trace.mappings import attribute_dict, entries_of
from graphlift.trace.members import has_member, lookup
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Constant, Output, Value, Virtual

_OWN_COPIES = (type(None), bool, int, float, str, bytes)
_LAYOUTS = (object, list, dict, tuple, int, float, str, collections.OrderedDict)


@rule(copy.deepcopy)
def deep_copy(trace: Trace, value: Value, memo: Value = NONE) -> Value | None:
    """Most of what is copied is numbers and strings, which are their own copies."""
    if type(value) is Output or peek_type(value) not in _OWN_COPIES:
        return None
    if not is_none(trace, memo):
        if type(memo) is not Virtual or memo.cls is not dict:
            return None
        for token in entries_of(trace, memo).known:
            owner = addressed(trace, token)
            if owner is None or trace.guard_type(owner) in _OWN_COPIES:
                return None
    trace.guard_type(value)
    return value


@rule(object.__reduce_ex__)
def reduce_ex(trace: Trace, instance: Value, protocol: Value) -> Result | None:
    cls = trace.guard_type(instance)
    if trace.guard_type(protocol) is not int or not 2 <= trace.guard_value(protocol) < 2**31:
        return None
    if issubclass(cls, type):
        return None
    if not has_member(trace, cls, "__reduce__", object.__reduce__):
        return run(trace, call_method, instance, Constant("__reduce__"))
    if layout_of(cls) not in _LAYOUTS or lookup(trace, cls, "__getnewargs_ex__") is not None:
        return None
    new_arguments = lookup(trace, cls, "__getnewargs__") or NONE
    return run(trace, standins.reduce_object, instance, new_arguments)


@rule(object.__getstate__)
def get_state(trace: Trace, instance: Value) -> Result | None:
    cls = trace.guard_type(instance)
    if layout_of(cls) not in (*_LAYOUTS, set, collections.deque):
        return None
    attributes = attribute_dict(trace, instance) if dict_offset(cls) else NONE
    return run(trace, standins.get_state, instance, attributes)


interpret_as(collections.OrderedDict.__reduce__, standins.reduce_ordered)
interpret_as(collections.defaultdict.__reduce__, standins.reduce_default)
interpret_as(collections.deque.__reduce__, standins.reduce_deque)
interpret_as(set.__reduce__, standins.reduce_set)
interpret_as(types.SimpleNamespace.__reduce__, standins.reduce_namespace)
