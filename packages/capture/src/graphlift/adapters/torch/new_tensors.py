"""Instances of subclasses that a trace makes, and their attributes.

An assignment is an effect that ends with the tensor's life, so one on a temporary costs nothing.
"""

from __future__ import annotations

import weakref
from types import MemberDescriptorType
from typing import Any

import torch

from graphlift.adapters.torch import private, subclasses
from graphlift.adapters.torch.function_state import DISPATCH, FunctionState, function_state
from graphlift.adapters.torch.private import TensorBase
from graphlift.adapters.torch.rehearsal import Rehearsal
from graphlift.adapters.torch.tensors import TORCH
from graphlift.interp.machine import Machine
from graphlift.interp.registry import rule, rule_for_each
from graphlift.introspection import dict_offset
from graphlift.ir import Effects
from graphlift.reasons import Break, Reason
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.recorder.operations import record, record_plain
from graphlift.regions.results import unknown_identity
from graphlift.trace.keys import is_value_type
from graphlift.trace.mappings import attributes_of
from graphlift.trace.members import has_member, lookup, name_of
from graphlift.trace.recipes import Action, Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Constant, Output, Sourced, Value


class _Assigned:
    """The attributes that the trace has given one new tensor."""

    def __init__(self, trace: Trace, tensor: Output) -> None:
        self.values: dict[str, Value] = {}
        self.actions: dict[str, Action] = {}
        self.unsettled: set[str] = set()  # those that no node has assigned yet
        self.watcher = weakref.ref(tensor, lambda _: self.end(trace.time))

    def end(self, time: int) -> None:
        for action in self.actions.values():
            action.until = time
        self.values.clear()


class _Assignments(dict[Any, _Assigned]):
    """By the tensor's node."""


def _holder(tensor: Value) -> Value:
    """The first value of this very object."""
    while type(tensor) is Output and tensor.alias is not None:
        tensor = tensor.alias
    return tensor


def _is_in_region(trace: Trace) -> bool:
    return trace.speculating is not None and type(trace) is not Rehearsal


def _admit_class(trace: Trace, cls: Value) -> Any:
    """The class of a tensor that is about to be made, or None if no graph can hold one."""
    if _is_in_region(trace) or not issubclass(trace.guard_type(cls), type):
        return None
    if not TORCH.is_array_type(wanted := trace.guard_identity(cls)):
        return None
    if wanted not in subclasses.PLAIN:
        has_member(trace, wanted, DISPATCH, private.no_dispatch)  # It guards whichever it finds.
        function_state(trace).note_class(trace, wanted)
    return wanted


@rule(TensorBase.as_subclass if private.HAS_OVERRIDES else None)
def as_subclass(trace: Trace, tensor: Value, cls: Value) -> Value | None:
    if array_adapter(tensor) is not TORCH or _admit_class(trace, cls) is None:
        return None
    with function_state(trace).suspended():
        return record(trace, TORCH, TensorBase.as_subclass, [tensor, cls], method="as_subclass")


@rule_for_each(private.make_subclass, private.make_wrapper, keywords=True)
def make(maker: Any, trace: Trace, cls: Value, /, *args: Value, **kwargs: Value) -> Value | None:
    wanted = _admit_class(trace, cls)
    if wanted is None or subclasses.is_wrapper(wanted) != (maker is private.make_wrapper):
        return None
    if any(name.startswith(("dispatch_", "_")) for name in kwargs):
        return None  # Its `__torch_dispatch__` would answer for its metadata.
    return record(trace, TORCH, maker, [cls, *args], kwargs)


def result_attribute(trace: Machine, tensor: Output, name: str) -> Value | None:
    """An attribute of the instance itself. None if it has no such attribute, or is an input."""
    holder = _holder(tensor)
    if type(holder) is not Output:
        return None
    assigned = trace.state(_Assignments).get(holder.ref)
    if assigned is not None and name in assigned.values:
        return assigned.values[name]
    found = subclasses.attributes(tensor.real)
    if name == "__dict__":
        raise Break(Reason.UNKNOWN_OPERAND, f"the {name} of a result")
    if name not in found:
        return None
    if not TORCH.is_array_type(type(found[name])):
        raise Break(Reason.UNKNOWN_OPERAND, f"the {name} of a result")
    with trace.state(FunctionState).suspended():
        inner = record(trace, TORCH, subclasses.inner_tensor, [tensor, Constant(name)])
    assert type(inner) is Output
    inner.alias = unknown_identity(trace, inner)
    return inner


def assign_attribute(trace: Trace, tensor: Value, key: Value, value: Value) -> Value | None:
    cls, tensor = type(tensor.real), _holder(tensor)
    if array_adapter(tensor) is not TORCH or cls in subclasses.PLAIN or _is_in_region(trace):
        return None
    if trace.guard_type(key) is not str:
        return None
    member = lookup(trace, cls, name := trace.guard_value(key))
    is_slot = member is not None and trace.guard_type(member) is MemberDescriptorType
    if member is not None and not is_slot and lookup(trace, member.cls, "__set__") is not None:
        return None
    if not (is_slot or dict_offset(cls)):
        return None
    if type(tensor) is Sourced and not is_slot and not subclasses.is_wrapper(cls):
        attributes_of(trace, tensor).set(trace, name, value)
        return NONE
    if type(tensor) is not Output or not _is_made_here(tensor):
        return None
    table = trace.state(_Assignments)
    assigned = table.get(tensor.ref) or table.setdefault(tensor.ref, _Assigned(trace, tensor))
    if name in assigned.actions:
        assigned.actions[name].until = trace.time
    recipe = Recipe(subclasses.set_attribute, (tensor.ref, name, value.ref))
    assigned.values[name], assigned.actions[name] = value, trace.act(recipe)
    assigned.unsettled.add(name)
    return NONE


def _is_made_here(tensor: Output) -> bool:
    """A `__torch_dispatch__` may return a tensor that it has kept."""
    makers = ("as_subclass", private.make_subclass, private.make_wrapper)
    return any(tensor.ref.target == maker for maker in makers)


def settle_attributes(trace: Trace, tensor: Value) -> None:
    """Before its `__torch_dispatch__` reads a new wrapper, nodes give that its attributes."""
    holder = _holder(tensor)
    assigned = trace.state(_Assignments).get(holder.ref) if type(holder) is Output else None
    if assigned is None or not subclasses.is_wrapper(type(tensor.real)):
        return
    for name in sorted(assigned.unsettled):
        value = assigned.values[name]
        if array_adapter(value) is TORCH:
            guard_metadata(trace, value, TORCH)
            settle_attributes(trace, value)
        elif not is_value_type(trace.guard_type(value)):
            raise Break(Reason.UNKNOWN_OPERAND, f"the {name} of a new {name_of(tensor.cls)}")
        elif not issubclass(value.cls, torch.Size):
            trace.guard_value(value)
        args = [tensor, Constant(name), value]
        node, _ = record_plain(trace, TORCH, subclasses.set_attribute, args)
        node.facts.declared = Effects(opaque=True, may_raise=False)
        assigned.unsettled.remove(name)
