"""A decision on a changing int, whose arms differ only in the ints that they compute.

Both arms are kept, as one expression that the guard pass evaluates, so the decision needs no guard.
That evaluates the arm that the program doesn't take too. So each term must be pure and unable to
fail, or else the instruction runs as usual.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import (
    BuiltinFunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
)
from typing import Any

from graphlift.arrays.adapter import ADAPTERS
from graphlift.bytecode.diamonds import (
    ARITHMETIC,
    DIVISIONS,
    SIGNS,
    Diamond,
    Kind,
    Term,
    diamond_at,
)
from graphlift.bytecode.operators import COMPARISONS
from graphlift.interp.attributes import GENERIC_TYPES, get_attribute, instance_attribute
from graphlift.interp.calls import call
from graphlift.interp.registry import methods
from graphlift.introspection import peek_member
from graphlift.reasons import Stop
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.scalars import pure
from graphlift.recorder.sizes import expression_of, size_value
from graphlift.trace.concrete import all_constant, all_plain, any_dynamic, peek_type
from graphlift.trace.exceptions import Thrown
from graphlift.trace.frames import Frame
from graphlift.trace.identity import note_arms
from graphlift.trace.keys import is_address, is_value_type
from graphlift.trace.members import has_member, lookup
from graphlift.trace.recipes import Recipe, pack
from graphlift.trace.sequences import tuple_items
from graphlift.trace.threads import note_selection
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    UNBOUND,
    ZERO,
    Constant,
    Output,
    Sourced,
    Value,
    Virtual,
    boolean,
    new_tuple,
)

_INT, _INT_OR_BOOL = frozenset({int}), frozenset({int, bool})
_FUNCTIONS = {  # by the number of arguments
    1: (*SIGNS, abs, int, len, bool, operator.not_),
    2: (*ARITHMETIC, *COMPARISONS, min, max, operator.getitem),
}
_BUILTINS = ("abs", "int", "len", "bool", "min", "max")
_C_MEMBERS = (GetSetDescriptorType, MethodDescriptorType)
_GENERIC_READERS = set(map(id, methods((*GENERIC_TYPES, ModuleType), "__getattribute__")))


class _Declined(Exception):
    """A term is more than arithmetic on ints."""


def convert_branch(
    trace: Trace, frame: Frame, operands: Sequence[Value], read_global: Callable[[str], Value]
) -> Diamond | None:
    """The present instruction tests `operands`. If it starts a diamond, the frame goes past it."""
    if frame.code.hidden or not any_dynamic(operands) or not all_plain(operands, _INT_OR_BOOL):
        return None
    if (diamond := diamond_at(frame.code, frame.at)) is None:
        return None
    slots, evaluation = frame.slots, _Evaluation(trace, frame, read_global)
    if not all(_may_be_read(slots, diamond, term) for term in diamond.terms):
        return None
    try:
        values = evaluation.run(diamond.terms)
    except (_Declined, Stop, Thrown):
        return None
    slots[len(slots) - diamond.pops :] = [values[term] for term in diamond.pushes]
    for slot, term in diamond.stores.items():
        slots[slot] = values[term]
    if diamond.join is not None:
        frame.pc = diamond.join
    return diamond


def _may_be_read(slots: list[Value], diamond: Diamond, term: Term) -> bool:
    """A look with no guards, by which most arms that compute with arrays cost none."""
    parts = [diamond.terms[at] for at in term.operands]
    if term.kind is Kind.CALL and parts[0].kind is Kind.GLOBAL:
        return parts[0].argument in _BUILTINS
    if term.kind is Kind.CALL and parts[0].kind is Kind.ATTRIBUTE:
        return any(parts[0].argument in adapter.size_names for adapter in ADAPTERS)
    if term.kind is not Kind.CALL and term.kind is not Kind.SELECT:
        return True
    known = [slots[part.argument] for part in parts if part.kind is Kind.SLOT]
    return not any(type(value) is Output or array_adapter(value) for value in known)


def _has_known_shape(array: Value) -> bool:
    """Working a shape out could add guards, or nodes."""
    if type(array) is Output and array.needs is None:
        return False
    node = array.ref if type(array) is Output else getattr(array, "node", None)
    return node is not None and (node.is_static or node.facts.shape is not None)


class _Evaluation:
    def __init__(self, trace: Trace, frame: Frame, read_global: Callable[[str], Value]) -> None:
        self.trace, self.frame, self.read_global = trace, frame, read_global
        self.size_readers: set[Value] = set()  # such as the bound method `x.size`
        self.made: set[Value] = set()  # in the arms, so the program has nothing else that `is` one

    def run(self, terms: Sequence[Term]) -> list[Value]:
        values: list[Value] = []
        for kind, argument, operands in terms:
            values.append(self._value(kind, argument, [values[at] for at in operands]))
        return values

    def _value(self, kind: Kind, argument: Any, operands: list[Value]) -> Value:
        match kind:
            case Kind.SLOT:
                return self.frame.slots[int(argument)]
            case Kind.BOUND if operands[0] is not UNBOUND:
                return operands[0]
            case Kind.CONSTANT:
                return UNBOUND if argument is UNBOUND.real else self._made(Constant(argument))
            case Kind.GLOBAL:
                return self.read_global(argument)
            case Kind.ATTRIBUTE:
                return self._attribute(operands[0], argument)
            case Kind.TUPLE:
                return self._made(new_tuple(operands))
            case Kind.UNPACKED if len(self._items(operands[0])) == argument:
                return operands[0]
            case Kind.CALL:
                return self._call(*operands)
            case Kind.SELECT:
                return self._select(self._truth(operands[0]), *operands[1:])
        raise _Declined

    def _attribute(self, owner: Value, name: str) -> Value:
        """Only what is stored, and the sizes of an array."""
        trace, found = self.trace, None
        if (adapter := array_adapter(owner)) is not None:
            is_in_c = type(peek_member(type(owner.real), name)) in _C_MEMBERS
            if name in adapter.size_names and is_in_c and _has_known_shape(owner):
                found = get_attribute(trace, owner, name)
                if type(found) is Virtual and found.cls is BuiltinFunctionType:
                    self.size_readers.add(found)
        elif type(owner) is not Output:
            cls = peek_type(owner)
            reader, member = peek_member(cls, "__getattribute__"), peek_member(cls, name)
            is_stored = member is None or type(member) in (int, tuple, MemberDescriptorType)
            if is_stored and id(reader) in _GENERIC_READERS:
                has_member(trace, trace.guard_type(owner), "__getattribute__", reader)
                if (value := lookup(trace, cls, name)) is None or value.real is member:
                    found = instance_attribute(trace, owner, name)
        if not isinstance(found, Value):
            raise _Declined
        return found

    def _call(self, callee: Value, *args: Value) -> Value:
        trace, function = self.trace, callee.real
        if callee in self.size_readers and all_constant(args):
            return self._read_size(callee, args)
        if not any(function is one for one in _FUNCTIONS.get(len(args), ())):
            raise _Declined
        trace.guard_identity(callee)
        if function is bool or function is operator.not_:
            condition = self._truth(args[0])
            return condition if function is bool else self._compare(operator.eq, condition, ZERO)
        if function is len and array_adapter(args[0]) and _has_known_shape(args[0]):
            return self._read_size(callee, args)
        if function is len:
            return Constant(len(self._items(args[0])))
        if function is operator.getitem:
            return self._item(*args)
        if not self._are_ints(*args):
            raise _Declined
        if function in COMPARISONS:
            return self._compare(function, *args)
        if function in DIVISIONS:
            is_zero = self._compare(operator.eq, args[1], ZERO)
            if type(is_zero) is not Constant or is_zero.real:
                raise _Declined
        return pure(trace, function, args)

    def _read_size(self, callee: Value, args: Sequence[Value]) -> Value:
        if not isinstance(size := call(self.trace, callee, args), Value):
            raise _Declined
        return size

    def _are_ints(self, *values: Value) -> bool:
        return all_plain(values, _INT) and not any(is_address(self.trace, one) for one in values)

    def _items(self, value: Value) -> Sequence[Value]:
        cls = peek_type(value)
        if type(value) is Output or not issubclass(cls, tuple):
            raise _Declined
        if cls is not tuple and not is_value_type(cls):
            raise _Declined
        self.trace.guard_type(value)
        return tuple_items(self.trace, value)

    def _item(self, sequence: Value, index: Value) -> Value:
        if type(index) is not Constant or index.cls is not int:
            raise _Declined
        items = self._items(sequence)
        if not -len(items) <= index.real < len(items):
            raise _Declined
        return items[index.real]  # type: ignore[no-any-return]

    def _truth(self, value: Value) -> Value:
        if not all_plain([value], _INT_OR_BOOL):
            raise _Declined
        if type(value.real) is int:
            return self._compare(operator.ne, value, ZERO)
        return self._operand(value)

    def _operand(self, value: Value) -> Value:
        if type(value) is Sourced and value.dynamic:
            self.trace.guard_type(value)
            return value
        return Constant(self.trace.guard_value(value))

    def _compute(self, function: Callable[..., Any], *args: Value) -> Value:
        """As `pure`, but it decides nothing."""
        operands = [self._operand(value) for value in args]
        if not any_dynamic(operands):
            return Constant(function(*[value.real for value in operands]))
        result = self.trace.computed(function, *operands)
        result.dynamic = not result.specialised
        return result

    def _has_size(self, *values: Value) -> bool:
        return any(type(one) is Sourced and one.source in self.trace.sizes for one in values)

    def _compare(self, function: Callable[..., Any], *sides: Value) -> Value:
        if self._has_size(*sides) and all_plain(sides, _INT):
            expressions = [expression_of(self.trace, side) for side in sides]
            if (known := self.trace.shape_env().known(function, *expressions)) is not None:
                return boolean(known)
        return self._compute(function, *sides)

    def _select(self, condition: Value, true: Value, false: Value) -> Value:
        if type(condition) is Constant:
            return true if condition.real else false
        if true is false:
            return true
        if self._are_ints(true, false):
            return self._select_int(condition, true, false)
        if not self.made.issuperset((true, false)):
            raise _Declined
        if len(first := self._items(true)) != len(second := self._items(false)):
            raise _Declined
        parts = [self._select(condition, *pair) for pair in zip(first, second, strict=True)]
        pair = Recipe(pack, (false.ref, true.ref))
        result = Virtual(tuple, Recipe(operator.getitem, (pair, condition.ref)), parts)
        note_arms(self.trace, result, condition, true, false)
        return self._made(result)

    def _made(self, value: Value) -> Value:
        self.made.add(value)
        return value

    def _select_int(self, condition: Value, true: Value, false: Value) -> Value:
        trace = self.trace
        difference = pure(trace, operator.sub, [true, false])
        if type(difference) is Constant and not difference.real:
            return true
        result = self._compute(
            operator.add, false, self._compute(operator.mul, condition, difference)
        )
        if trace.sizes and type(result) is Sourced and result.dynamic:
            env = trace.shape_env()
            lows, highs = zip(
                *[env.bounds(expression_of(trace, arm)) for arm in (true, false)], strict=True
            )
            low, high = None if None in lows else min(lows), None if None in highs else max(highs)
            result = size_value(trace, env.symbol(result.source, result.real, low, high))
        note_selection(trace, result)
        if type(result) is Sourced and result is not true and result is not false:
            note_arms(trace, result, condition, true, false)
        return result
