"""Default equality, and hashes."""

from __future__ import annotations

import operator
import types
from types import FunctionType, MethodType
from typing import Any

from graphlift.interp.calls import FUNC, SELF, call, call_member
from graphlift.interp.functions import run
from graphlift.interp.registry import C_METHODS, Result, methods, rule, rule_for_each
from graphlift.reasons import Break, Reason
from graphlift.recorder.scalars import pure
from graphlift.standins import special_methods as standins
from graphlift.trace.concrete import base_value, is_concrete, peek_type
from graphlift.trace.identity import is_none, same
from graphlift.trace.keys import is_value_type
from graphlift.trace.mappings import attribute_dict
from graphlift.trace.members import has_member, immutable_field, lookup, name_of
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    FALSE,
    NOT_IMPLEMENTED,
    TRUE,
    Constant,
    Output,
    Value,
    Virtual,
    boolean,
    new_tuple,
)


@rule(object.__eq__)
def default_equal(trace: Trace, left: Value, right: Value) -> Value:
    return TRUE if same(trace, left, right) else NOT_IMPLEMENTED


@rule(object.__ne__)
def default_unequal(trace: Trace, left: Value, right: Value) -> Result:
    if has_member(trace, trace.guard_type(left), "__eq__", object.__eq__):
        return FALSE if same(trace, left, right) else NOT_IMPLEMENTED
    return run(trace, standins.unequal, left, right)


@rule(*methods(object, "__lt__ __le__ __gt__ __ge__"))
def unordered(trace: Trace, left: Value, right: Value) -> Value:
    return NOT_IMPLEMENTED


@rule(*methods(type(len), "__eq__"))
def builtin_equal(trace: Trace, left: Value, right: Value) -> Value | None:
    if trace.guard_type(right) is not type(len):
        return NOT_IMPLEMENTED
    is_virtual = Virtual in (type(left), type(right))
    return None if is_virtual else trace.computed(operator.eq, left, right)


@rule_for_each(MethodType.__eq__, MethodType.__ne__)
def methods_equal(method: Any, trace: Trace, left: Value, right: Value) -> Value | None:
    if trace.guard_type(right) is not MethodType:
        return NOT_IMPLEMENTED
    pairs = [[immutable_field(trace, v, field) for v in (left, right)] for field in (FUNC, SELF)]
    if any(trace.guard_type(function) is not FunctionType for function in pairs[0]):
        return None
    return boolean(all(same(trace, *pair) for pair in pairs) == (method is MethodType.__eq__))


@rule(hash)
def hash_of(trace: Trace, value: Value) -> Result | None:
    if peek_type(value) is float:
        return float_hash(trace, value)  # That of a NaN is its address.
    if type(value) is Output or (type(value) is not Virtual and is_value_type(peek_type(value))):
        return pure(trace, hash, [value])
    method = lookup(trace, trace.guard_type(value), "__hash__")
    if method is None or is_none(trace, method):
        raise Break(Reason.ERROR, f"{name_of(value.cls)} is unhashable")
    if type(method.real) in C_METHODS:
        return call_member(trace, method, value)
    return run(trace, standins.checked_hash, value)


@rule(object.__hash__)
def default_hash(trace: Trace, value: Value) -> Value | None:
    if type(value) is Virtual or type(value) is Output:
        return None
    number = trace.computed(object.__hash__, value)
    number.dynamic = not number.specialised
    return number


@rule(float.__hash__)
def float_hash(trace: Trace, value: Value) -> Value | None:
    number = base_value(trace, value)
    is_nan = not trace.guard_value(pure(trace, operator.eq, [number, number]))
    return None if is_nan else pure(trace, hash, [number])


@rule(tuple.__hash__)
def tuple_hash(trace: Trace, value: Value) -> Result:
    items = new_tuple(tuple_items(trace, value))
    is_plain = is_concrete(trace, items)
    return pure(trace, hash, [items]) if is_plain else run(trace, standins.tuple_hash, items)


@rule(standins.combine_hashes)
def combine_hashes(trace: Trace, *numbers: Value) -> Value:
    return pure(trace, standins.combine_hashes, numbers)


@rule(frozenset.__hash__)
def frozen_hash(trace: Trace, value: Value) -> Value:
    return pure(trace, hash, [value])


@rule(types.SimpleNamespace.__eq__)
def namespaces_equal(trace: Trace, left: Value, right: Value) -> Result:
    if not issubclass(trace.guard_type(right), types.SimpleNamespace):
        return NOT_IMPLEMENTED
    return call(trace, Constant(dict.__eq__), [attribute_dict(trace, v) for v in (left, right)])
