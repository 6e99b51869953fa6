"""Numbers: conversions, and the methods of int and float."""

from __future__ import annotations

import operator
import struct
from types import WrapperDescriptorType
from typing import Any

from graphlift.interp.calls import call_member
from graphlift.interp.functions import run
from graphlift.interp.operators import binary_protocol
from graphlift.interp.registry import Result, methods, rule, rule_for_each
from graphlift.reasons import Break, Reason
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.scalars import pure
from graphlift.rules.folding import fold, fold_methods, folded, on_plain_values
from graphlift.standins import numbers as standins
from graphlift.trace.concrete import base_value, peek_type
from graphlift.trace.identity import is_none
from graphlift.trace.keys import is_value_type
from graphlift.trace.members import lookup
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Output, Value, Virtual

_CONVERSIONS: dict[Any, tuple[str, ...]] = {
    int: ("__int__", "__index__"),
    float: ("__float__", "__index__"),
    operator.index: ("__index__",),
}


def _is_object(value: Value) -> bool:
    """Whether it has methods that may be the user's."""
    if type(value) is Output or array_adapter(value):
        return False
    return type(value) is Virtual or not is_value_type(peek_type(value))


@rule_for_each(*_CONVERSIONS, keywords=True)
def convert(function: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Result:
    if len(args) == 1 and not kwargs and _is_object(value := args[0]):
        if function is operator.index and issubclass(trace.guard_type(value), int):
            return pure(trace, function, [base_value(trace, value)])
        for hook in _CONVERSIONS[function]:
            if (method := lookup(trace, trace.guard_type(value), hook)) is None:
                continue
            if type(method.real) is WrapperDescriptorType:
                return call_member(trace, method, value)
            return run(trace, standins.converted, Constant(function), value, Constant(hook))
        return on_plain_values(base_value, trace, function, args)
    return folded(function, trace, *args, **kwargs)


@rule(standins.answering)
def misconverted(trace: Trace, *args: Value) -> Value:
    raise Break(Reason.ERROR, "a conversion returns the wrong type")


@rule_for_each(round, keywords=True)
def rounded(function: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Result:
    hook, most = f"__{function.__name__}__", 2 if function is round else 1
    if args and _is_object(args[0]):
        if kwargs or len(args) > most:
            raise Break(Reason.UNKNOWN_OPERAND, f"{function.__name__} of such an object")
        if (method := lookup(trace, trace.guard_type(args[0]), hook)) is not None:
            rest = [value for value in args[1:] if not is_none(trace, value)]
            return call_member(trace, method, args[0], rest)
    return folded(function, trace, *args, **kwargs)


@rule_for_each(divmod, pow, keywords=True)
def binary(function: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Result:
    name, symbol = ("pow", "** or pow()") if function is pow else ("divmod", "divmod()")
    if len(args) == 2 and not kwargs and any(map(_is_object, args)):
        return binary_protocol(trace, name, symbol, *args)
    if any(map(_is_object, args)):
        raise Break(Reason.UNKNOWN_OPERAND, f"{name} of such objects")
    return folded(function, trace, *args, **kwargs)


@rule_for_each(range, chr, bin, hex, oct)
def of_indices(function: Any, trace: Trace, *args: Value) -> Result:
    fits = len(args) <= (3 if function is range else 1)
    if fits and any(has_own_index(trace, value) for value in args):
        return run(trace, standins.with_indices, Constant(function), *args)
    return folded(function, trace, *args)


def has_own_index(trace: Trace, value: Value) -> bool:
    if not _is_object(value) or issubclass(trace.guard_type(value), int):
        return False
    return lookup(trace, value.cls, "__index__") is not None


@rule_for_each(*methods((int, float, bytes), "from_bytes fromhex"), keywords=True)
def construct_from(
    method: Any, trace: Trace, cls: Value, /, *args: Value, **kwargs: Value
) -> Result | None:
    owner, name = method.__objclass__, method.__name__
    if trace.guard_identity(cls) is not owner:
        return None
    return pure(trace, getattr(owner, name), args, kwargs)


fold(complex, ord, bytes, slice.indices, struct.pack, struct.unpack, struct.calcsize)
fold_methods(int, but="__format__")
fold_methods(float, but="__format__ __hash__")
fold_methods(bool, but="__invert__")  # It warns.
for _cls in (complex, range, type(None)):
    fold_methods(_cls)
