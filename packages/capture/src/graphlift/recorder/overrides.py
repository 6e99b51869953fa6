"""Guarding that a node's replay reaches the library's own method, and not a replacement.

A node calls an operator or a method by name, and so goes through the array's class. Unless that
class is immutable, the program can replace or wrap the member, and the adapter's promises then say
nothing about what the node does. So each member that a trace uses is guarded, once for each class,
and one that isn't the library's own is a break.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import OPERATORS
from graphlift.bytecode.operators import BINARY, IN_PLACE, MIRRORS
from graphlift.introspection import dict_offset, mro_of
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_state
from graphlift.recorder.interception import INTERCEPTIONS, interception
from graphlift.recorder.operands import array_adapter
from graphlift.trace.frames import Frame
from graphlift.trace.mappings import attributes_of, entries_of
from graphlift.trace.members import immutable_field, lookup, name_of
from graphlift.trace.trace import CallState, Trace, is_frozen
from graphlift.trace.values import Output, Sourced, Value

_CODE = vars(FunctionType)["__code__"]
_REFLECTIONS = {name: f"__{MIRRORS.get(name, 'r' + name)}__" for name in (*MIRRORS, *BINARY)}
# By the id of an operator: the methods that it tries on its first operand, and the one on its last.
_SPECIAL: dict[int, tuple[tuple[str, ...], str | None]] = {
    id(getattr(operator, f"__{name}__")): ((f"__{name}__",), _REFLECTIONS.get(name))
    for name in OPERATORS
}
_SPECIAL |= {
    id(IN_PLACE[name]): ((f"__i{name}__", f"__{name}__"), _REFLECTIONS[name]) for name in BINARY
}
_SPECIAL[id(abs)] = ("__abs__",), None


class _Vouched(set[tuple[int, str]], CallState):
    """The members that are known to be the library's own, by the id of the class and the name."""


def is_overridden(trace: Trace, operands: Sequence[Value]) -> bool:
    """Whether a subclass or a mode would see an operation on these values."""
    for value in operands:
        if (adapter := array_adapter(value)) is not None and _may_override(trace, adapter, value):
            return interception(trace, adapter).is_overridden(trace, operands)
    return False


def special_attribute(
    trace: Trace, adapter: Adapter, array: Value, name: str
) -> Value | Frame | None:
    """An attribute that a subclass or a mode has a say in."""
    if not _may_override(trace, adapter, array):
        return None
    return interception(trace, adapter).attribute(trace, array, name)


def _may_override(trace: Trace, adapter: Adapter, array: Value) -> bool:
    if adapter not in INTERCEPTIONS:
        return False
    guard_state(trace, adapter)
    return interception(trace, adapter).has_modes or adapter.is_subclass(type(array.real))


def guard_operator(trace: Trace, function: Any, operands: Sequence[Value]) -> None:
    """Nothing, unless `function` is one of Python's operators."""
    if (special := _SPECIAL.get(id(function))) is not None:
        for name in special[0]:
            guard_member(trace, operands[0], name)
        if special[1] is not None and type(operands[0].real) is not type(operands[-1].real):
            guard_member(trace, operands[-1], special[1])


def guard_call_by_name(trace: Trace, array: Value, name: str, descriptor: Any) -> None:
    """Break unless `array.name` leads to this C method or field, which the program has used."""
    cls = type(array.real)
    if not is_frozen(cls):
        member = _guard_attribute(trace, array, name)
        # The library's own method may pass its arguments on to the one that it overrides.
        if member is not descriptor and getattr(member, "__code__", None) is not trace.frame.real:
            raise Break(Reason.UNKNOWN_CALL, descriptor.__qualname__)


def guard_member(trace: Trace, array: Value, name: str) -> Any:
    """The member of the array's class, if there is one. Break unless it is the library's own."""
    cls = type(array.real)
    if is_frozen(cls) or (adapter := array_adapter(array)) is None:
        return None
    if type(array) is Sourced:
        trace.guard_type(array)
    if name in trace.class_writes and any(
        id(one) in trace.class_writes[name] for one in mro_of(cls)
    ):
        raise _replaced(name_of(cls), name)  # The graph may run before the write is made.
    member, vouched = lookup(trace, cls, name), trace.state(_Vouched)
    if member is None:
        return None
    if (id(cls), name) not in vouched:
        _guard_own(trace, adapter, cls, name, member, name_of(cls))
        vouched.add((id(cls), name))
    for module, needed in adapter.relies_on(name):
        if module is None:
            _guard_attribute(trace, array, needed)
            continue
        found = entries_of(trace, trace.embed(vars(module))).get(trace, needed)
        if found is None or found.real is not vars(module).get(needed):
            raise _replaced(module.__name__, needed)
        _guard_own(trace, adapter, cls, needed, found, module.__name__)
    return member.real


def _guard_attribute(trace: Trace, array: Value, name: str) -> Any:
    """`guard_member`, and that nothing comes before the class's member."""
    guard_member(trace, array, "__getattribute__")
    member = guard_member(trace, array, name)
    while type(array) is Output and array.alias is not None:
        array = array.alias
    may_hide = type(array) is Sourced and dict_offset(type(array.real)) and callable(member)
    if may_hide and attributes_of(trace, array).get(trace, name) is not None:
        raise _replaced(name_of(type(array.real)), name)
    return member


def _guard_own(
    trace: Trace, adapter: Adapter, cls: type, name: str, member: Value, owner: str
) -> None:
    if not adapter.is_own(cls, name, member.real):
        if trace.guard_type(member) is FunctionType:  # A wrapper may be made anew for each call.
            trace.guard_identity(immutable_field(trace, member, _CODE))
        raise _replaced(owner, name)
    trace.guard_identity(member)


def _replaced(owner: str, name: str) -> Break:
    return Break(Reason.UNKNOWN_CALL, f"{owner}.{name}, which the program has replaced")
