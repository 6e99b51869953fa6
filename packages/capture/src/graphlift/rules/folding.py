"""Constant folding: the rule for a pure C function is to call it, on guarded operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import WrapperDescriptorType
from typing import Any

from graphlift.interp.registry import C_METHODS, RULES, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.reasons import Break, Reason
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.scalars import pure
from graphlift.trace.concrete import base_value, concrete, peek_type
from graphlift.trace.exceptions import Thrown
from graphlift.trace.members import lookup
from graphlift.trace.trace import Trace
from graphlift.trace.values import ATOMS, NO_KEYWORDS, NOT_IMPLEMENTED, Keywords, Value

_CONVERSION_HOOKS = ("__index__", "__int__", "__float__", "__complex__", "__bytes__")
_OPERANDS = (*ATOMS, bytearray, memoryview)
TEXT_SUBCLASSES = {base: type("Subclass", (base,), {}) for base in (str, bytes)}
_ASKS_SUBCLASSES = (bytes.__mod__, bytes.hex)
_NOT_ABOUT_THE_VALUE = (
    *("__getattribute__", "__setattr__", "__delattr__", "__init__", "__iter__", "__reversed__"),
    *("__reduce__", "__reduce_ex__", "__sizeof__", "__init_subclass__", "__subclasshook__"),
)


def fold(*functions: Any) -> None:
    """Register pure C functions. Arrays, and objects with methods of their own, are refused."""
    rule_for_each(*functions, keywords=True)(folded)


def folded(function: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
    if any(map(array_adapter, args)):
        raise Break(Reason.ARRAY_DATA, function.__name__)
    return on_plain_values(unwrapped, trace, function, args, kwargs)


def on_plain_values(
    unwrap: Callable[[Trace, Value], Value],
    trace: Trace,
    function: Any,
    args: Sequence[Value],
    kwargs: Keywords = NO_KEYWORDS,
) -> Value:
    """`pure`, on instances of subclasses. An error could name their class, so it is a break."""
    plain = [unwrap(trace, value) for value in args]
    try:
        return pure(trace, function, plain, kwargs)
    except Thrown:
        if all(map(operator.is_, args, plain)):
            raise
    raise Break(Reason.ERROR, "it is given an instance of a subclass")


def unwrapped(trace: Trace, value: Value) -> Value:
    """The plain value of a subclass of int or float, unless it has conversions of its own."""
    cls = peek_type(value)
    if cls in ATOMS or not issubclass(cls, int | float):
        return value
    for name in _CONVERSION_HOOKS:
        hook = lookup(trace, trace.guard_type(value), name)
        if hook is not None and type(trace.guard_identity(hook)) not in C_METHODS:
            return value
    return base_value(trace, value)


def fold_methods(cls: type, but: str = "") -> None:
    """Register the C methods of an immutable type that have no rule yet, `but` for these names."""
    left_out = {*_NOT_ABOUT_THE_VALUE, *but.split()}
    for name, method in vars(cls).items():
        if type(method) in C_METHODS and name not in left_out and id(method) not in RULES:
            rule(method, keywords=True)(_method_folder(method))


def _declines_strangers(method: Any) -> bool:
    """Whether it is an operator that gives NotImplemented for an operand of an unknown type."""
    owner = method.__objclass__
    if type(method) is not WrapperDescriptorType or owner not in ATOMS:
        return False
    try:
        return method(range(0) if owner is range else owner(), object()) is NotImplemented
    except TypeError:
        return False


def passes_on_subclass(trace: Trace, method: Any, /, *args: Value, **kwargs: Value) -> bool:
    """Whether the result would hold an operand itself, where that is of a subclass of text."""
    texts = [base_value(trace, value) for value in args]
    if all(map(operator.is_, args, texts)):
        return False
    reals = [concrete(trace, text) for text in texts]
    for at, real in enumerate(reals):
        if texts[at] is not args[at] and type(real) in TEXT_SUBCLASSES:
            reals[at] = TEXT_SUBCLASSES[type(real)](real)
    named = {name: concrete(trace, value) for name, value in kwargs.items()}
    try:
        result = method(*reals, **named)
    except failures():
        return False
    parts = result if type(result) in (list, tuple) else [result]
    return any(type(part) in TEXT_SUBCLASSES.values() for part in parts)


def _method_folder(method: Any) -> Any:
    name, owner = method.__name__, method.__objclass__
    declines = _declines_strangers(method)

    def apply(trace: Trace, /, *args: Value, **kwargs: Value) -> Value | None:
        if any(map(array_adapter, args)):
            raise Break(Reason.ARRAY_DATA, name)
        is_text_method = owner in TEXT_SUBCLASSES and type(method) is not WrapperDescriptorType
        if is_text_method and passes_on_subclass(trace, method, *args, **kwargs):
            return None
        is_binary = declines and len(args) == 2 and not kwargs
        if is_binary and not issubclass(trace.guard_type(args[1]), _OPERANDS):
            return NOT_IMPLEMENTED
        if owner in (int, float, str, bytes) and method not in _ASKS_SUBCLASSES:
            result = on_plain_values(base_value, trace, method, args, kwargs)
        else:
            result = pure(trace, method, args, kwargs)
        return NOT_IMPLEMENTED if result.real is NotImplemented else result

    return apply
