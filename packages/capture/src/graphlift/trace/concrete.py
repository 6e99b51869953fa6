"""Between values and plain data, so that CPython can do the work of pure C functions."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from graphlift import limits
from graphlift.arrays.adapter import is_writable_value
from graphlift.reasons import Break, Reason
from graphlift.trace.keys import is_literal, is_value_type, token_of
from graphlift.trace.mappings import entries_of, new_dict
from graphlift.trace.members import immutable_field, name_of
from graphlift.trace.sequences import check_size, items_of, new_list, tuple_items
from graphlift.trace.sets import Operand, members_of, new_set
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import ATOMS, Constant, Output, Sourced, Value, Virtual, new_tuple

SLICE_FIELDS = [slice.__dict__[name] for name in ("start", "stop", "step")]
_BASE_VALUE: dict[type, Callable[[Any], Any]] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: bytes.__bytes__,
}
_SUBCLASSED = tuple(_BASE_VALUE)


def peek_type(value: Value) -> Any:
    """The value's type with no guard: for choosing which guard to install."""
    return type(value.real) if value.cls is None else value.cls


def concrete(trace: Trace, value: Value, depth: int = 0) -> Any:
    """An equal object of builtin types, fully guarded. No C function can find user code in it."""
    if type(value) is Output:
        raise Break(Reason.ARRAY_DATA)
    cls = peek_type(value)
    if type(value) is not Virtual:
        if cls in ATOMS or is_value_type(cls):
            return trace.guard_value(value)
        if issubclass(cls, type) and is_frozen(value.real):
            return trace.guard_identity(value)
    if depth >= limits.NESTING:
        raise Break(Reason.LIMIT, "deeply nested containers")
    cls, depth = trace.guard_type(value), depth + 1
    if cls is tuple or (issubclass(cls, tuple) and is_value_type(cls)):
        return cls([concrete(trace, one, depth) for one in trace.walk(tuple_items(trace, value))])
    if cls is list:
        items = trace.walk(items_of(trace, value).whole(trace))
        return [concrete(trace, item, depth) for item in items]
    if cls is slice:
        return slice(*[concrete(trace, part, depth) for part in slice_parts(trace, value)])
    if cls is dict:
        entries = trace.walk(entries_of(trace, value).whole(trace))
        if all(map(is_literal, entries)):
            return {key: concrete(trace, item, depth) for key, item in entries.items()}
    if cls is set or cls is frozenset:
        members = members_of(trace, value)
        if all(map(is_literal, members.in_order(trace))):
            tokens = members.tokens if members.source is None else members.real
            return tokens if type(tokens) is cls else cls(tokens)
    raise Break(Reason.UNKNOWN_OPERAND, name_of(cls))


def is_concrete(trace: Trace, value: Value, depth: int = 0) -> bool:
    """Whether it is plain data that isn't expected to change, so `concrete` suits it."""
    cls = peek_type(value)
    is_dynamic = type(value) is Output or (type(value) is Sourced and value.dynamic)
    if is_dynamic or depth > limits.FOLDED_NESTING:
        return False
    if cls is tuple or cls is list:
        trace.guard_type(value)
        items = tuple_items(trace, value) if cls is tuple else items_of(trace, value).whole(trace)
        return all(is_concrete(trace, item, depth + 1) for item in trace.walk(items))
    return type(value) is not Virtual and is_value_type(cls)


def slice_parts(trace: Trace, value: Value) -> Sequence[Value]:
    return [immutable_field(trace, value, field) for field in SLICE_FIELDS]


def base_value(trace: Trace, value: Value) -> Value:
    """For an instance of a subclass of int, float, str or bytes, the value that C methods see."""
    cls = peek_type(value)
    if type(value) is Virtual and issubclass(cls, _SUBCLASSED) and value.parts:
        return value.parts[0]
    if cls not in ATOMS and type(value) is Sourced:
        for base, convert in _BASE_VALUE.items():
            if issubclass(cls, base):
                if issubclass(cls, enum.Enum):
                    return Constant(convert(trace.guard_identity(value)))
                trace.guard_type(value)
                return trace.computed(convert, value)
    return value


def lift(trace: Trace, real: Any) -> Value:
    """The value for what a pure function returned, given concrete arguments."""
    cls = type(real)
    if cls in ATOMS:
        return Constant(real)
    if cls is tuple:
        items = [lift(trace, item) for item in real]
        return Constant(real) if all_constant(items) else new_tuple(items)
    if cls is list:
        check_size(len(real))
        return new_list([lift(trace, item) for item in real])
    if cls is dict:
        entries = {token_of(trace, lift(trace, key)): lift(trace, v) for key, v in real.items()}
        return new_dict(trace, entries)
    if cls is set and all(map(is_literal, real)):
        return new_set(set, Operand(real, frozenset(real)))
    if cls in (frozenset, slice) or (is_value_type(cls) and not is_writable_value(cls)):
        return Constant(real)
    if issubclass(cls, type):
        return trace.class_value(real)
    if cls is ModuleType:
        return trace.embed(real)
    raise Break(Reason.UNKNOWN_OPERAND, f"a result of type {name_of(cls)}")


def all_constant(values: Sequence[Value]) -> bool:
    return all(type(value) is Constant for value in values)


def all_plain(values: Sequence[Value], types: frozenset[type]) -> bool:
    """Whether all are constants or inputs of these types, so that guards can compute with them."""
    return all(type(value) in (Constant, Sourced) and type(value.real) in types for value in values)


def any_dynamic(values: Sequence[Value]) -> bool:
    for value in values:  # noqa: SIM110  # Every test of a value comes here, and a loop is faster.
        if type(value) is Sourced and value.dynamic:
            return True
    return False
