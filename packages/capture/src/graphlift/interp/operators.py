"""Truth, and the protocols of unary, binary and comparison operators."""

from __future__ import annotations

import operator
import sys
from types import BuiltinFunctionType, FunctionType, WrapperDescriptorType
from typing import Any

from graphlift.bytecode.operators import (
    BINARY,
    COMPARISONS,
    FUNCTIONS,
    IN_PLACE,
    MIRRORS,
    RELATIONS,
)
from graphlift.interp.calls import call, call_member, call_special
from graphlift.interp.functions import run
from graphlift.interp.registry import RULES, Result, rule, rule_for_each
from graphlift.reasons import Break, Reason
from graphlift.recorder.assertions import known_truth
from graphlift.recorder.operands import array_adapter, is_number_for
from graphlift.recorder.operations import record
from graphlift.recorder.overrides import is_overridden
from graphlift.recorder.scalars import pure
from graphlift.standins import special_methods as standins
from graphlift.standins.special_methods import SEQUENCE_TYPES
from graphlift.trace.concrete import peek_type
from graphlift.trace.exceptions import thrown
from graphlift.trace.frames import Frame
from graphlift.trace.identity import is_none, same
from graphlift.trace.keys import is_address, is_value_type
from graphlift.trace.mappings import entries_of
from graphlift.trace.members import is_subclass, lookup, name_of, title_of
from graphlift.trace.threads import note_arithmetic
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import (
    ATOMS,
    FALSE,
    NUMBERS,
    TRUE,
    Constant,
    Output,
    Value,
    Virtual,
    boolean,
    new_tuple,
)

# By operator: the stem of its methods' names, and what an error message calls it.
_BINARY = {FUNCTIONS[name]: (name, BINARY[name]) for name in BINARY}
_BINARY |= {IN_PLACE[name]: (name, BINARY[name] + "=") for name in BINARY}
_BINARY[operator.pow] = "pow", "** or pow()"
Attempt = tuple[Value, Value, Value]  # a method, its receiver and the other operand


@rule(bool, operator.truth)
def truth(trace: Trace, value: Value = FALSE) -> Result:
    """A constant, or a frame that returns a bool."""
    if value.real is NotImplemented:
        raise Break(Reason.ERROR, "the truth of NotImplemented")
    if type(value) is Constant and value.cls in ATOMS:
        return boolean(bool(value.real))
    if type(value) is Output and (known := known_truth(trace, value)) is not None:
        return boolean(known)
    if type(value) is Output or array_adapter(value):
        raise Break(Reason.ARRAY_DATA)
    if type(value) is not Virtual and type(value.real) in ATOMS:
        return boolean(trace.guard_value(pure(trace, bool, [value])))
    cls = trace.guard_type(value)
    if (method := lookup(trace, cls, "__bool__")) is not None:
        if type(method.real) is WrapperDescriptorType:
            result = call_member(trace, method, value)
            return result if isinstance(result, Frame) else truth(trace, result)
        if is_none(trace, method):
            raise Break(Reason.ERROR, f"{name_of(cls)} has no truth")
        return run(trace, standins.checked_bool, value)
    if (method := lookup(trace, cls, "__len__")) is None:
        return TRUE
    if method.real is dict.__len__:
        trace.guard_identity(method)
        return boolean(not entries_of(trace, value).is_empty(trace))
    if type(method.real) is WrapperDescriptorType:
        result = call_member(trace, method, value)
        if isinstance(result, Value):
            return truth(trace, result)
    return run(trace, standins.has_items, value)


@rule(operator.not_)
def negation(trace: Trace, value: Value) -> Result:
    result = truth(trace, value)
    if isinstance(result, Frame):
        return run(trace, standins.logical_not, value)
    return boolean(not result.real)


@rule(operator.is_)
def identical(trace: Trace, left: Value, right: Value) -> Value:
    return boolean(same(trace, left, right))


@rule(operator.is_not)
def not_identical(trace: Trace, left: Value, right: Value) -> Value:
    return boolean(not same(trace, left, right))


def _without_protocol(trace: Trace, function: Any, *operands: Value) -> Value | None:
    """The result if the operands are plain values, or arrays with plain values."""
    plain, adapter = True, None
    for value in operands:
        if type(value) is Virtual:
            plain = False
        elif type(value) is Output and value.adapter is None:
            if not value.polymorphic:
                trace.guard_type(value)
        elif type(value.real) not in ATOMS:
            adapter = adapter or array_adapter(value)
            cls = type(value.real)
            plain = plain and not adapter and is_value_type(cls) and not issubclass(cls, tuple)
    if adapter is None:
        return pure(trace, function, operands) if plain else None
    first = operands[0]
    own, other = array_adapter(first), array_adapter(operands[-1])
    if other is not None and other is not adapter:
        is_scalar = adapter.is_scalar_type(type(first.real))
        is_written = not is_scalar and function in IN_PLACE.values()
        if is_scalar and is_number_for(other, function, first):
            adapter = other  # The scalar leaves the work to the array.
        elif own and not is_written and other.takes_foreign(function, first.real):
            adapter = other  # The first defers to it.
    if own is None and peek_type(first) not in (*NUMBERS, complex):
        return None  # Its own methods come first.
    if is_overridden(trace, operands):
        return None
    return record(trace, adapter, function, operands)


@rule_for_each(operator.neg, operator.pos, operator.invert, operator.abs, abs)
def unary(function: Any, trace: Trace, value: Value) -> Result:
    name = f"__{function.__name__}__"
    if name == "__invert__" and peek_type(value) is bool and sys.version_info >= (3, 12):
        raise Break(Reason.UNKNOWN_OPERAND, "~ of a bool, which warns")
    return _without_protocol(trace, function, value) or call_special(trace, value, name)


@rule_for_each(*_BINARY)
def binary(function: Any, trace: Trace, left: Value, right: Value) -> Result:
    result = _without_protocol(trace, function, left, right)
    if result is None:
        return binary_protocol(trace, *_BINARY[function], left, right)
    note_arithmetic(trace, result, function, left, right)
    return result


def binary_protocol(trace: Trace, name: str, symbol: str, left: Value, right: Value) -> Result:
    attempts = _in_order(trace, left, right, f"__{name}__", f"__r{name}__", compares=False)
    own = lookup(trace, left.cls, f"__i{name}__") if symbol.endswith("=") else None
    if own is not None:
        attempts.insert(0, (own, left, right))
    if name in ("add", "mul"):  # CPython concatenates and repeats only when all else fails.
        kept = symbol == "+=" and own is not None and not is_frozen(left.cls)  # but for a subclass
        attempts[kept:] = sorted(attempts[kept:], key=lambda one: _is_sequence_method(one[0]))
    if symbol == "*=" and left.cls not in NUMBERS and issubclass(right.cls, SEQUENCE_TYPES):
        raise Break(Reason.UNKNOWN_OPERAND, "*= by a sequence")  # Few types let that repeat.
    return _first_result(trace, attempts, symbol, left, right)


@rule_for_each(*COMPARISONS)
def compare(function: Any, trace: Trace, left: Value, right: Value) -> Result:
    symbol, mirror = RELATIONS[function.__name__], f"__{MIRRORS[function.__name__]}__"
    if symbol in ("==", "!=") and is_address(trace, left) and is_address(trace, right):
        return boolean((left is right) == (symbol == "=="))
    result = _without_protocol(trace, function, left, right)
    if result is not None:
        return result
    attempts = _in_order(trace, left, right, f"__{function.__name__}__", mirror, compares=True)
    return _first_result(trace, attempts, symbol, left, right)


def _is_sequence_method(method: Value) -> bool:
    return type(method.real) is WrapperDescriptorType and method.real.__objclass__ in SEQUENCE_TYPES


def _in_order(
    trace: Trace, left: Value, right: Value, name: str, mirror: str, compares: bool
) -> list[Attempt]:
    left_kind, right_kind = trace.guard_type(left), trace.guard_type(right)
    attempts = []
    if (own := lookup(trace, left_kind, name)) is not None:
        attempts.append((own, left, right))
    if left_kind is right_kind and not compares:
        return attempts
    if (other := lookup(trace, right_kind, mirror)) is not None:
        first = left_kind is not right_kind and is_subclass(trace, right_kind, left_kind)
        if first and not compares:
            inherited = lookup(trace, left_kind, mirror)
            first = inherited is None or not same(trace, inherited, other)
        attempts.insert(0 if first else len(attempts), (other, right, left))
    return attempts


def _first_result(
    trace: Trace, attempts: list[Attempt], symbol: str, left: Value, right: Value
) -> Result:
    for at, (method, receiver, other) in enumerate(attempts):
        if receiver.cls in NUMBERS and array_adapter(other):
            continue  # It would give NotImplemented.
        is_plain_array = array_adapter(receiver) and not is_overridden(trace, [left, right])
        if is_plain_array and id(method.real) not in RULES:
            raise Break(Reason.UNKNOWN_OPERAND, f"{name_of(other.cls)} with an array")
        is_plain = trace.guard_type(method) in (FunctionType, WrapperDescriptorType, type(dict.get))
        if not is_plain and id(method.real) not in RULES:
            raise Break(Reason.UNKNOWN_OPERAND, f"an operator that is a {name_of(method.cls)}")
        if standins.is_repetition(method.real) and lookup(trace, other.cls, "__index__") is None:
            raise Break(Reason.ERROR, f"a sequence {symbol} {name_of(other.cls)}")
        result = call(trace, method, [receiver, other])
        if isinstance(result, Frame):
            rest = new_tuple([new_tuple(attempt) for attempt in attempts[at:]])
            return run(trace, standins.try_in_turn, rest, Constant(symbol), left, right)
        if result.real is not NotImplemented:
            return result
    if symbol in ("==", "!="):
        return boolean(same(trace, left, right) == (symbol == "=="))
    if left.cls is BuiltinFunctionType:  # CPython may add a hint about `print`.
        raise Break(Reason.ERROR, f"{name_of(left.cls)} {symbol} {name_of(right.cls)}")
    titles = title_of(trace, left.cls), title_of(trace, right.cls)
    raise thrown(TypeError, standins.unsupported_message(symbol, *titles))


@rule(standins.is_repetition)
def test_repetition(trace: Trace, method: Value) -> Value:
    is_c = trace.guard_type(method) is WrapperDescriptorType
    return boolean(is_c and standins.is_repetition(trace.guard_identity(method)))
