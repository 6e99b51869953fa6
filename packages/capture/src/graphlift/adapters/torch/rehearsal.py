"""Proving that a call of `__torch_dispatch__` only computes, by interpreting it before it runs.

The rehearsal is a trace of its own, whose graph is thrown away. If it gets to the end with no break
and no write, then so does every call for which its guards hold, whatever the tensors' elements are.
Its guards on the arguments follow from those of the operation. The others go to the real trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import MemberDescriptorType
from typing import Any

import torch

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.adapters.torch import subclasses
from graphlift.adapters.torch.function_state import FunctionState, Switch
from graphlift.adapters.torch.private import OpOverload
from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import Operation
from graphlift.bytecode.code import code_of
from graphlift.interp.functions import run
from graphlift.interp.machine import Machine
from graphlift.interp.payoff import Ledger
from graphlift.ir import Node, ScalarSpec
from graphlift.recorder.interception import Bypasses
from graphlift.regions.speculation import Speculation, refusal, speculate
from graphlift.trace.frames import Frame, has_handler, outwards
from graphlift.trace.keys import is_value_type
from graphlift.trace.mappings import new_dict
from graphlift.trace.policy import Policy
from graphlift.trace.sequences import new_list
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Value, new_tuple
from graphlift_guards import Guard
from graphlift_sources import Source


def _dispatch(cls: Any, *given: Any) -> Any:
    return cls.__torch_dispatch__(*given)


class _Repeatable(Speculation):
    def allow(
        self, adapter: Adapter, operation: Operation, arrays: Sequence[Value], args: Sequence[Any]
    ) -> None:
        if operation.opaque:
            raise refusal("it calls an operator whose code is unknown")


class Rehearsal(Machine):
    """Unlike a region, it may make instances of subclasses, since its nodes never run again."""

    def __init__(self, trace: Trace) -> None:
        policy = Policy(False, {}, {}, False, str, lambda _: False, is_compiling=False)
        super().__init__(policy, Ledger())
        self.hook, self.speculating = None, _Repeatable(self)
        self.slots: dict[int, Source] = {}  # by the id of a tensor among the arguments
        self.outer = trace.state(FunctionState)
        self.is_switch_on = self.outer.switch(trace) is Switch.ON

    def prove(self, given: Sequence[Any]) -> list[Guard]:
        """The guards under which `cls.__torch_dispatch__(...)` only computes. It may break."""
        base = run(self, _dispatch, *(args := [self.value_of(part) for part in given]))
        assert isinstance(base, Frame)
        self.frame = base
        traced = speculate(self, Constant(_dispatch), args)
        if traced.result is None or any(map(_may_be_caught, traced.nodes)):
            raise refusal("it raises or handles an exception")
        if self.journals or self.class_writes or self.has_visible_action():
            raise refusal("it changes a Python object")
        if any(not one.is_static or type(one.example) is ScalarSpec for one in traced.nodes):
            raise refusal("it depends on a tensor's elements")
        if self.state(FunctionState).is_hiding and (self.is_switch_on or not self.outer.is_hiding):
            raise refusal("it uses a tensor that has a __torch_function__")
        return [guard for guard in self.guards if not self.is_implied(guard)]

    def has_visible_action(self) -> bool:
        actions = [one for one in self.actions if one.until is None]
        return any(one.recipe.make is not subclasses.set_attribute for one in actions)

    def close(self) -> None:
        self.state(Bypasses).leave()
        super().close()

    def value_of(self, part: Any) -> Value:
        cls = type(part)
        if issubclass(cls, torch.Tensor):
            slot = self.slots.setdefault(id(part), sources.local("operand", len(self.slots)))
            return self.known(slot, part)
        if cls is tuple or cls is list:
            return (new_tuple if cls is tuple else new_list)([self.value_of(one) for one in part])
        if cls is dict:
            return new_dict(self, {name: self.value_of(one) for name, one in part.items()})
        if issubclass(cls, type):
            return self.class_value(part)
        if cls is OpOverload:
            return self.embed(part)
        if not is_value_type(cls):
            raise refusal(f"it is given a {cls.__name__}")
        return Constant(part)

    def is_implied(self, guard: Any) -> bool:
        """Whether it is about the arguments. Then the operation's own guards must cover it."""
        steps = sources.walk(guard.sources)
        if set(self.slots.values()).isdisjoint(steps):
            return False
        if len(guard.sources) > 1:
            raise refusal("it depends on which of its tensors are the same")
        if type(guard) is guards.Contains and not guard.present and _is_method(guard.member):
            steps = sources.walk(guard.source.inputs)  # No instance hides it.
        if not all(map(self.is_in_signature, steps)):
            raise refusal("it reads more of a tensor than its metadata")
        return True

    def is_in_signature(self, source: Source) -> bool:
        if len(source.inputs) != 1:
            return source in self.slots.values()
        parent = source.inputs[0]
        cls = type(self.values[parent].real) if parent in self.values else dict
        if not issubclass(cls, torch.Tensor):
            return not issubclass(cls, type)
        if source is sources.computed(subclasses.signature, parent):
            return True
        is_slot = any(type(one) is MemberDescriptorType for one in source.constants)
        return subclasses.is_wrapper(cls) and (is_slot or source is sources.instance_dict(parent))


def _may_be_caught(node: Node) -> bool:
    """Its error would take a path that wasn't rehearsed. A stand-in passes errors on."""
    frames = outwards(node.origin.frame) if node.origin else ()
    return has_handler([frame for frame in frames if not code_of(frame.real).hidden])


def _is_method(name: object) -> bool:
    return type(name) is str and hasattr(torch.Tensor, name)
