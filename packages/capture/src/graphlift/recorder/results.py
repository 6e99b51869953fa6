"""What an array operation returned, as values."""

from __future__ import annotations

import operator
import weakref
from typing import Any

from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import Operation, is_operator
from graphlift.ir import ArraySpec, Facts, Node, ScalarSpec, Trait, Type
from graphlift.ir.types import ANYTHING, NOTHING
from graphlift.reasons import Reason
from graphlift.recorder.operands import STATIC, Lowering, Needs, array_adapter, needs_of, node_of
from graphlift.recorder.sizes import shape_of
from graphlift.recorder.typed import keeps_dtype, keeps_type
from graphlift.trace.keys import is_value_type
from graphlift.trace.recipes import Recipe
from graphlift.trace.sequences import new_list
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, NUMBERS, Output, Value, Virtual, is_typed, new_tuple


def new_output(
    trace: Trace, node: Node, real: Any, cls: type | None, adapter: Adapter | None, needs: Needs
) -> Output:
    value = Output(trace.graph, node, real, cls, adapter, needs)
    trace.outputs[node] = weakref.ref(value)
    if adapter is None:
        facts = node.facts
        facts.example = ScalarSpec(type(real), None)
        facts.is_typed = facts.is_static = cls is not None
    return value


def declare_type(trace: Trace, node: Node, example: Type | None, needs: Needs, typed: bool) -> None:
    facts = node.facts
    if example is not None:
        facts.example, facts.is_typed, facts.is_static = example, typed, needs is STATIC
        if needs:
            facts.infer, facts.steering = trace.inference, facts.steering or ()


def new_part(trace: Trace, node: Node, at: int) -> Node:
    """The node for one of a sequence of results."""
    part = trace.graph.call_function(operator.getitem, (node, at))
    part.facts = Facts(part, node.origin)
    return part


class Results:
    """Turns what an operation returned into values, and gives its node a type."""

    def __init__(
        self, trace: Trace, adapter: Adapter, operation: Operation, lowering: Lowering, node: Node
    ) -> None:
        self.trace, self.adapter, self.operation = trace, adapter, operation
        self.lowering, self.needs = lowering, lowering.judge(operation)
        self.typed = self.needs is STATIC or keeps_type(lowering, operation, node, Trait.TYPED)
        if self.needs:
            node.facts.steering = lowering.steering_nodes
        if adapter.fixed_types and not self.typed and not keeps_dtype(lowering, node):
            lowering.polymorphic = True

    def wrap(self, node: Node, real: Any) -> Value:
        cls, adapter = type(real), self.adapter
        if self.operation.resizes:
            self._settle_buffers(node, real)
        if real is None:
            declare_type(self.trace, node, NOTHING, STATIC, True)
            return NONE
        if adapter.is_array_type(cls):
            return self._array(node, real)
        if isinstance(real, tuple | list) and self._has_fixed_count(node, real):
            parts = [self.wrap(new_part(self.trace, node, at), one) for at, one in enumerate(real)]
            return sequence_like(cls, parts)
        typed = self.typed or (adapter.fixed_types and not self.lowering.polymorphic)
        typed = (typed and cls in NUMBERS) or adapter.is_handle_type(cls)
        return new_output(self.trace, node, real, cls if typed else None, None, None)

    def _array(self, node: Node, real: Any) -> Value:
        trace, adapter, needs, typed = self.trace, self.adapter, self.needs, self.typed
        spec, facts, alias = adapter.spec(real), node.facts, None
        for array in reversed(self.lowering.arrays):
            if array.real is real:
                alias = array
        # One of unknown type could be a scalar on another call, and that is replaced, not written.
        if alias and alias.cls and any(array is real for array in self.operation.writes):
            facts.declared = facts.declared._replace(aliases=(node_of(trace, alias),))
            declare_type(trace, node, spec, needs_of(trace, alias, adapter), is_typed(alias))
            return alias
        if alias:
            facts.returned = node_of(trace, alias)
        if spec is None and needs is not STATIC:
            needs = None
        declare_type(trace, node, spec, needs, typed)
        if needs is STATIC:
            if adapter.is_scalar_type(type(real)) and node.is_pure:
                facts.is_constant = all(part.facts.is_constant for part in node.inputs)
        elif not typed:
            facts.keeps_dtype = adapter.fixed_types and not self.lowering.polymorphic
            if needs and keeps_type(self.lowering, self.operation, node, Trait.TYPED_BY_RULE):
                trace.shape_env()  # The rule's guards fix the rank.
                typed = facts.is_typed = trace.inference(node) is not None
        cls = type(real) if adapter.fixed_types or typed else None
        value = new_output(trace, node, real, cls, adapter, needs)
        value.alias, value.polymorphic = alias, self.lowering.polymorphic
        return value

    def _settle_buffers(self, node: Node, real: Any) -> None:
        """Guard that the buffers which take the results keep their shapes, or end the segment.

        What was known of a buffer that may be resized holds no longer, wherever it is referred to.
        """
        trace, resized = self.trace, {id(array) for array in self.operation.resizes}
        self.operation = self.operation._replace(resizes=())
        buffers = {id(one.real): one for one in self.lowering.arrays if id(one.real) in resized}
        parts = list(real) if isinstance(real, tuple | list) else [real]
        if self.needs is STATIC or (self.needs and resized == set(map(id, parts))):
            nodes = {key: node_of(trace, buffer) for key, buffer in buffers.items()}
            examples = {key: self.adapter.spec(buffer.real) for key, buffer in buffers.items()}
            if all(_same_shape(examples[key], nodes[key].example) for key in buffers):
                if self.needs:
                    specs = tuple([examples[id(part)] or ANYTHING for part in parts])
                    self._guard_shapes(node, specs, [nodes[id(part)] for part in parts], real)
                return
        node.facts.declared = node.facts.declared._replace(opaque=True)
        self.operation = self.operation._replace(writes=())
        self.needs, self.typed, trace.alert = None, False, trace.alert or Reason.RESIZED

    def _guard_shapes(
        self, node: Node, examples: tuple[Type, ...], buffers: list[Node], real: Any
    ) -> None:
        trace, is_sequence = self.trace, isinstance(real, tuple | list)
        declare_type(trace, node, examples if is_sequence else examples[0], self.needs, self.typed)
        found = shape_of(trace, node)
        for shape, buffer in zip(found if is_sequence else [found], buffers, strict=True):
            for pair in zip(shape, shape_of(trace, buffer), strict=True):
                trace.shape_env().decide(operator.eq, *pair)

    def _has_fixed_count(self, node: Node, real: Any) -> bool:
        adapter = self.adapter
        if is_operator(node.target) or (type(real) is list and not real):
            return False  # A scalar can repeat a list, and an empty list may be one of numbers.
        if not all(part is None or adapter.is_array_type(type(part)) for part in real):
            return False
        examples = [NOTHING if part is None else adapter.spec(part) or ANYTHING for part in real]
        declare_type(self.trace, node, tuple(examples), self.needs, self.typed)
        if type(real) not in (tuple, list):
            return True
        has_switch = any(not array_adapter(value) for _, value in self.lowering.steering)
        is_fixed = self.operation.fixed_count and (self.typed or not has_switch)
        if is_fixed and all(map(is_typed, self.lowering.arrays)):
            return True
        if self.needs and self.trace.is_at_restless_line():
            return False
        if self.needs:
            shape_of(self.trace, node)  # Its guards fix the count.
        return self.needs is not None


def _same_shape(now: ArraySpec | None, before: Type) -> bool:
    return now is not None and type(before) is ArraySpec and now.shape == before.example_shape


def sequence_like(cls: Any, items: list[Value]) -> Value:
    """A list, a tuple, or one of a library's own kinds of tuple."""
    if cls is tuple or cls is list:
        return new_tuple(items) if cls is tuple else new_list(items)
    packed = new_tuple(items).ref
    if hasattr(cls, "n_sequence_fields"):
        names = getattr(cls, "__match_args__", ())
        fields = {vars(cls)[name]: item for name, item in zip(names, items, strict=False)}
        return Virtual(cls, Recipe(cls, (packed,)), items, fields)
    if is_value_type(cls):
        return Virtual(cls, Recipe(cls, (packed,)), items)
    return Virtual(cls, Recipe(tuple.__new__, (cls, packed)), items)
