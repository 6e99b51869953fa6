"""Deciding `is`, and the guards that keep the answer true."""

from __future__ import annotations

import operator
import types
import weakref
from collections.abc import MutableMapping

import graphlift_guards as guards
from graphlift import limits
from graphlift.arrays.adapter import adapter_of
from graphlift.ir import ArraySpec, Node, ScalarSpec
from graphlift.reasons import Break, Reason
from graphlift.trace.trace import CallState, Trace, is_frozen, source_of
from graphlift.trace.values import ATOMS, Output, Sourced, Value, Virtual, is_typed

_ALWAYS_NEW = (operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul)
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # Since 3.15.


class _Selections(CallState):
    """For each value that stands for both arms of a branch: the condition, and those arms."""

    def __init__(self) -> None:
        self.ints: dict[Value, tuple[Value, ...]] = {}
        self.tuples = weakref.WeakKeyDictionary[Value, tuple[Value, ...]]()

    def agrees(self, trace: Trace) -> bool:
        return not trace.state(_Selections).tuples  # Such an int is dynamic, so it is no argument.

    def table(self, value: Value) -> MutableMapping[Value, tuple[Value, ...]]:
        return self.tuples if type(value) is Virtual else self.ints


def note_arms(trace: Trace, result: Value, condition: Value, true: Value, false: Value) -> None:
    """In plain Python `result` is the very object of one arm."""
    trace.state(_Selections).table(result).setdefault(result, (condition, true, false))


def _taken_arm(trace: Trace, value: Value) -> Value:
    while (selection := trace.state(_Selections).table(value).get(value)) is not None:
        condition, true, false = selection
        value = true if trace.guard_value(condition) else false
    return value


def is_lazy_import(trace: Trace, value: Value) -> bool:
    """Whether a module's variable waits for its first use, which imports and replaces it."""
    return type(value.real) is _LAZY_IMPORT and trace.guard_type(value) is _LAZY_IMPORT


def is_none(trace: Trace, value: Value) -> bool:
    if type(value) is Sourced and value.real is None:
        trace.guard_value(value)
    elif value.cls is None and not (type(value) is Output and value.adapter):
        trace.guard_type(value)
    return value.cls is type(None)


def same(trace: Trace, left: Value, right: Value) -> bool:
    """`left is right`"""
    cls = left.cls or type(left.real)
    if (cls is int or cls is tuple) and cls is (right.cls or type(right.real)):
        left, right = _taken_arm(trace, left), _taken_arm(trace, right)
    if left is right:
        return True
    if type(left) is Virtual or type(right) is Virtual:
        return False
    if right.real is None:
        return is_none(trace, right) == is_none(trace, left)
    if left.real is None:
        return is_none(trace, left) == is_none(trace, right)
    if type(left) is Output or type(right) is Output:
        return _same_array(trace, left, right)
    return _same_source(trace, left, right)


def _same_source(trace: Trace, left: Value, right: Value) -> bool:
    identical = left.real is right.real
    for value, other in ((left, right), (right, left)):
        if type(value.real) is bool:
            trace.guard_value(value)
        elif type(value) is Sourced and type(value.real) is not type(other.real):
            trace.guard_type(value)
    if type(left.real) is bool or type(left.real) is not type(right.real):
        return identical
    if _is_identified(left) and _is_identified(right):
        return identical
    if identical and type(left.real) in ATOMS and Sourced not in (type(left), type(right)):
        return True
    pair = source_of(left), source_of(right)
    trace.require(guards.Same(*pair) if identical else guards.Distinct(pair))
    return identical


def _is_identified(value: Value) -> bool:
    if type(value) is not Sourced:
        return True
    cls = type(value.real)
    return value.specialised and (issubclass(cls, type) or not is_frozen(cls))


def _same_array(trace: Trace, left: Value, right: Value) -> bool:
    """An operation's result is a new array, unless it was seen to be one of the arguments."""
    for value, other in ((left, right), (right, left)):
        if type(value) is Output and type(other) is not Output:
            cls = trace.guard_type(other)
            if value.adapter and adapter_of(cls) is None:
                return False
    if any(getattr(value, "needs", None) for value in (left, right)) and _apart(trace, left, right):
        return False
    left, right = original(trace, left), original(trace, right)
    if type(left) is Output or type(right) is Output:
        return left is right
    return left is right or _same_source(trace, left, right)


def _apart(trace: Trace, left: Value, right: Value) -> bool:
    """Whether they are two objects at any size, which then needn't be fixed."""
    ones, others = _may_be(trace, left), _may_be(trace, right)
    if ones is None or others is None or ones.keys() & others.keys():
        return False
    for one in filter(None, ones.values()):
        for other in filter(None, others.values()):
            _same_source(trace, one, other)
    return True


def _may_be(trace: Trace, value: Value) -> dict[int, Value | None] | None:
    """Each object that the value may be on some call, by id: an input, or None for a result.

    Sizes can decide whether an operation returns its argument, but only one of the same rank.
    """
    if type(value) is not Output:
        return {id(value.real): value}
    if value.adapter is None or value.needs is None or not is_typed(value) or not value.real.shape:
        return None
    found: dict[int, Value | None] = {}
    waiting, rank = [value.ref], len(value.real.shape)
    for node in waiting:
        if len(waiting) > limits.ORIGINS:
            return None
        if node in trace.inputs:
            found[id(trace.inputs[node].real)] = trace.inputs[node]
            continue
        if node.op == "placeholder" or node.facts.declared.writes or node.facts.declared.aliases:
            return None
        found[id(node)] = None
        if not any(node.target is function for function in _ALWAYS_NEW):
            waiting += [one for one in node.inputs if one not in waiting and _may_hold(one, rank)]
    return found


def _may_hold(node: Node, rank: int) -> bool:
    """Whether it is an array of this rank, or possibly a sequence with one."""
    example = node.example
    if type(example) is ArraySpec:
        return len(example.shape) == rank
    return type(example) is not ScalarSpec or not node.facts.is_typed


def original(trace: Trace, value: Value) -> Value:
    """The value itself, or for a result that is one of its arguments, that argument."""
    while type(value) is Output:
        if value.adapter is None or value.needs is None or value.adapter.is_scalar_type(value.cls):
            raise Break(Reason.DATA_DEPENDENT_METADATA, "an identity test")
        for scalar in value.needs:
            trace.guard_value(scalar)
        if value.alias is None:
            break
        value = value.alias
    return value
