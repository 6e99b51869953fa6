"""Calling a value in a kernel: by a rule, by inlining, or through the library itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType, MemberDescriptorType

from graphlift.arrays.adapter import ADAPTERS, adapter_of
from graphlift.bytecode import primitives
from graphlift.bytecode.code import is_ours
from graphlift.interp.attributes import get_attribute
from graphlift.interp.calls import callable_name
from graphlift.interp.functions import inline
from graphlift.loops.containers import share
from graphlift.loops.rules import ATTRIBUTES, FALLBACKS, RULES, Inline
from graphlift.loops.state import Lift
from graphlift.loops.values import METHOD, Constant, Invariant, Unsupported, Value, is_record
from graphlift.trace import values as traced
from graphlift.trace.frames import Frame
from graphlift.trace.members import immutable_field, lookup
from graphlift_native import Dispatcher

Keywords = dict[str, Value]
Enter = Callable[[Frame], Value]  # lifts the body of a call whose arguments are bound
_PRIMITIVES: dict[object, str] = {
    primitives.enter_context: "a with statement",
    primitives.unpack: "this unpacking",
    primitives.build_set: "a new set",
    **dict.fromkeys((primitives.build_dict, primitives.build_keyed_dict), "a new dict"),
    **dict.fromkeys((primitives.build_string, primitives.format_converted), "a formatted string"),
}


def call(
    lift: Lift, enter: Enter, function: Value, args: Sequence[Value], kwargs: Keywords
) -> Value:
    if is_record(function, METHOD):
        function, receiver = function.parts
        return call(lift, enter, function, [receiver, *args], kwargs)
    callee = lift.heap.as_traced(function)
    if callee is None:
        raise Unsupported(f"a call of a {function.type.cls.__name__}")
    real = callee.real
    if id(real) not in RULES and not any(adapter.claims(real) for adapter in ADAPTERS):
        if (bound := lift.heap.unbind(callee)) is not None:
            return call(lift, enter, bound[0], [bound[1], *args], kwargs)
        if type(real) is FunctionType:
            if is_ours(real.__code__) and not lift.activation.code.hidden:
                raise Unsupported(_PRIMITIVES.get(real, real.__qualname__))
            return _inline(lift, enter, callee, args, kwargs)
        if (inner := _stands_for(lift, function, callee)) is not None:
            return call(lift, enter, inner[0], [*inner[1:], *args], kwargs)
    real = lift.known(function)
    for rule in RULES.get(id(real), ()):
        try:
            rule.signature.bind(lift, *args, **kwargs)
        except TypeError:
            continue
        if not rule.fuses:
            args, kwargs = _each(lift.force, args, kwargs)
        result = rule.apply(lift, *args, **kwargs)
        if type(result) is Inline:
            if result.writes:
                lift.effect()
            return _inline(lift, enter, traced.Constant(result.function), result.args, {})
        if type(result) is Value:
            return result
    args, kwargs = _each(lift.force, args, kwargs)
    for fallback in FALLBACKS:
        if (found := fallback(lift, real, args, kwargs)) is not None:
            return found
    operands = ", ".join(value.type.cls.__name__ for value in args)
    raise Unsupported(f"{callable_name(real)}({operands})")


def _stands_for(lift: Lift, function: Value, callee: traced.Value) -> list[Value] | None:
    """The Python function that a callable object leads to, and its first arguments."""
    if type(function.type) is not Invariant:
        return None
    trace = lift.heap.trace
    special = lookup(trace, function.type.cls, "__call__")
    if special is not None and trace.guard_identity(special) is Dispatcher.__call__:
        slot = lookup(trace, function.type.cls, "__wrapped__")
        if slot is None or type(trace.guard_identity(slot)) is not MemberDescriptorType:
            return None
        return [lift.heap.admit(immutable_field(trace, callee, slot.real))]
    is_python = special is not None and type(special.real) is FunctionType
    return [lift.heap.admit(special), function] if special is not None and is_python else None


def _each(
    change: Callable[[Value], Value], args: Sequence[Value], kwargs: Keywords
) -> tuple[list[Value], Keywords]:
    return list(map(change, args)), {name: change(value) for name, value in kwargs.items()}


def _inline(
    lift: Lift, enter: Enter, callee: traced.Value, args: Sequence[Value], kwargs: Keywords
) -> Value:
    args, kwargs = _each(lift.force, args, kwargs)
    if not is_ours(callee.real.__code__):
        args, kwargs = _each(lambda value: share(lift, value), args, kwargs)
    named: dict[str, traced.Value] = {name: traced.Constant(one) for name, one in kwargs.items()}
    frame = inline(lift.heap.trace, callee, [traced.Constant(one) for one in args], named)
    if type(frame) is not Frame:
        raise Unsupported("a generator")
    return enter(frame)


def attribute(lift: Lift, enter: Enter, owner: Value, name: str) -> Value:
    if (find := ATTRIBUTES.get(type(owner.type))) is not None:
        if (found := find(lift, owner, name)) is not None:
            return found
    elif type(owner.type) is Constant and lift.activation.code.hidden:
        return lift.heap.constant(getattr(owner.type.real, name))
    elif (holder := lift.heap.as_traced(owner)) is not None and not adapter_of(owner.type.cls):
        result = get_attribute(lift.heap.trace, holder, name)
        if type(result) is not Frame:
            return lift.read(result)
        if not result.code.hidden:  # It is a property.
            return enter(result)
    raise Unsupported(f"the attribute {name} of a {owner.type.cls.__name__}")
