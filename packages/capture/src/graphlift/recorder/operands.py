"""The arguments of an array operation, and what its result's metadata can depend on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphlift import limits
from graphlift.arrays.adapter import Adapter, adapter_of
from graphlift.arrays.operations import EVERYWHERE, Operation
from graphlift.ir import Node
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_state, input_node
from graphlift.recorder.interception import interception
from graphlift.trace.concrete import peek_type, slice_parts
from graphlift.trace.keys import is_value_type
from graphlift.trace.members import name_of
from graphlift.trace.sequences import items_of, tuple_items
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import (
    NONE,
    NUMBERS,
    Constant,
    Output,
    Sourced,
    Value,
    Virtual,
    is_typed,
)

Needs = frozenset[Sourced] | None
STATIC: frozenset[Sourced] = frozenset()
_PLAIN = frozenset({type(None), bool, int, float, str, type(...)})
_WIDE = ("float64", "int64")


def array_adapter(value: Value) -> Adapter | None:
    """The value's adapter, if it is an array. No guard: whoever goes on to use it adds one."""
    if type(value) is Output:
        return value.adapter
    return None if type(value) is Virtual else adapter_of(type(value.real))


def is_number_for(adapter: Adapter | None, function: Any, value: Value) -> bool:
    """Whether it is another library's scalar, such as `np.sqrt(64)`, that counts as a number."""
    owner = array_adapter(value)
    if owner is adapter or owner is None or adapter is None:
        return False
    is_wide = owner.is_scalar_type(type(value.real)) and str(value.real.dtype) in _WIDE
    return is_wide and adapter.takes_numbers(function)


def _as_number(trace: Trace, scalar: Value) -> Value:
    if type(scalar) is Sourced:
        return trace.computed(trace.guard_type(scalar).item, scalar)
    if type(scalar) is Output and not scalar.ref.facts.is_constant:
        raise Break(Reason.UNKNOWN_OPERAND, "a number from another library's array")
    return Constant(scalar.real.item())


def guard_metadata(trace: Trace, array: Value, adapter: Adapter, element_only: bool = False) -> Any:
    """The real array, once guards fix its metadata."""
    needs = needs_of(trace, array, adapter)
    is_polymorphic = type(array) is Output and array.polymorphic
    if element_only and (is_typed(array) or (adapter.fixed_types and not is_polymorphic)):
        return array.real
    if needs is None:
        raise Break(Reason.DATA_DEPENDENT_METADATA)
    for value in needs:
        trace.guard_value(value)
    return array.real


def node_of(trace: Trace, value: Value) -> Node:
    """The node of an array, or of a number that changes."""
    if type(value) is Output:
        return value.ref  # type: ignore[no-any-return]
    return input_node(trace, value, array_adapter(value))


def needs_of(trace: Trace, array: Value, adapter: Adapter) -> Needs:
    """What an array's metadata depends on. It breaks if an override would see that being read."""
    guard_state(trace, adapter)
    overrides = interception(trace, adapter)
    if overrides.has_modes or adapter.is_subclass(type(array.real)):
        overrides.refuse(trace, array)
    if type(array) is Output:
        return array.needs
    node = input_node(trace, array, adapter)
    return STATIC if node.facts.is_static else frozenset((trace.inputs[node],))


class Lowering:
    """Turns one call's arguments into real ones and into a node's, noting what could steer it."""

    def __init__(self, trace: Trace, adapter: Adapter | None, function: Any = None) -> None:
        self.trace, self.adapter, self.function = trace, adapter, function
        self.arrays: list[Value] = []
        self.needs: Needs = STATIC
        self.polymorphic = False
        self.steering: list[tuple[int | str | None, Value]] = []  # None: inside a slice
        self.steering_nodes: list[Node] = []  # the changing scalars among them

    def lower_each(self, args: Sequence[Value]) -> tuple[tuple[Any, ...], ...]:
        """The real positional arguments, and the node's."""
        reals, refs = [], []
        for at, value in enumerate(args):
            real, ref = self.lower(value, at)
            reals.append(real)
            refs.append(ref)
        return tuple(reals), tuple(refs)

    def lower(self, value: Value, where: int | str | None, depth: int = 0) -> tuple[Any, Any]:
        trace, real = self.trace, value.real
        if type(value) is Constant and value.cls in _PLAIN:
            return real, real
        if type(value) is Output and value.adapter is not None and value.adapter is self.adapter:
            return real, self._output(value, where)
        if type(value) is Sourced and not value.dynamic and type(real) in _PLAIN:
            return trace.guard_value(value), real
        if type(value) is Sourced and self.adapter and adapter_of(type(real)) is self.adapter:
            return real, self._input(value, where, self.adapter)
        if self.adapter is not None and self.adapter.is_handle_type(type(real)):
            return real, value.ref if type(value) is Output else input_node(trace, value, None)
        if self.function is not None and is_number_for(self.adapter, self.function, value):
            return real, self.lower(_as_number(trace, value), where)[1]
        owner = array_adapter(value)
        if owner is not None and owner is not self.adapter and self._takes_foreign(real):
            return guard_metadata(trace, value, owner), node_of(trace, value)
        if type(value) is Output:
            return real, self._output(value, where)
        cls = peek_type(value)
        if self.adapter is not None and owner is self.adapter:
            return real, self._input(value, where, self.adapter)
        if type(value) is Sourced and value.dynamic and (cls is int or cls is float):
            self.steering.append((where, value))
            return real, input_node(trace, value, None)
        if type(value) is not Virtual and (real := self._constant(value, cls)) is not NONE:
            return real, real
        return self._container(value, where, depth + 1)

    def _takes_foreign(self, array: Any) -> bool:
        return self.adapter is not None and self.adapter.takes_foreign(self.function, array)

    def _input(self, array: Value, where: int | str | None, adapter: Adapter) -> Node:
        self.arrays.append(array)
        self.steering.append((where, array))
        node = input_node(self.trace, array, adapter)
        if not node.facts.is_static:
            self.widen(needs_of(self.trace, array, adapter))
        return node

    def _output(self, value: Output, where: int | str | None) -> Node:
        if value.adapter is not None and value.adapter is self.adapter:
            self.arrays.append(value)
            if value.needs is not STATIC:
                self.widen(value.needs)
            self.polymorphic |= value.polymorphic
        elif value.polymorphic and value.adapter is None:
            self.polymorphic, self.needs = True, None
        elif value.adapter is not None:
            raise Break(Reason.UNKNOWN_OPERAND, f"an array of {value.adapter.name}")
        elif value.cls not in NUMBERS:
            raise Break(Reason.DATA_DEPENDENT_METADATA)
        self.steering.append((where, value))
        return value.ref  # type: ignore[no-any-return]

    def _constant(self, value: Value, cls: type) -> Any:
        if is_value_type(cls) and not issubclass(cls, tuple):
            return self.trace.guard_value(value)
        if issubclass(cls, type) and (is_frozen(value.real) or self._is_result_class(value.real)):
            return self.trace.guard_identity(value)
        return NONE

    def _is_result_class(self, cls: type) -> bool:
        adapter = self.adapter
        return adapter is not None and adapter.takes_class(self.function, cls)

    def _container(self, value: Value, where: int | str | None, depth: int) -> tuple[Any, Any]:
        trace = self.trace
        cls = trace.guard_type(value)
        if depth > limits.NESTING:
            raise Break(Reason.LIMIT, "deeply nested arguments")
        if cls is slice:
            parts, where = slice_parts(trace, value), None
        elif cls is list:
            parts = items_of(trace, value).whole(trace)
        elif cls is tuple or (issubclass(cls, tuple) and _is_plain_tuple(cls)):
            parts, cls = list(tuple_items(trace, value)), tuple
        else:
            raise Break(Reason.UNKNOWN_OPERAND, name_of(cls))
        pairs = [self.lower(part, where, depth) for part in trace.walk(parts)]
        reals, refs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return (slice(*reals), slice(*refs)) if cls is slice else (cls(reals), cls(refs))

    def widen(self, needs: Needs) -> None:
        if needs is None or self.needs is None:
            self.needs = None
        elif not needs <= self.needs:
            self.needs = self.needs | needs

    def specialise(self, operation: Operation) -> None:
        """Fix all that the result's metadata could depend on, before the operation runs."""
        if (needs := self.judge(operation)) is None:
            raise Break(Reason.DATA_DEPENDENT_METADATA)
        for value in needs:
            self.trace.guard_value(value)
        self.needs, self.steering, self.steering_nodes = STATIC, [], []

    def judge(self, operation: Operation) -> Needs:
        """What the result's metadata depends on, besides guarded metadata."""
        data = operation.data
        steering, self.steering = self.steering, []
        for where, value in steering:
            if where is not None and (data is EVERYWHERE or where in data):
                continue
            self.steering.append((where, value))
            if type(value) is Sourced and type(value.real) in NUMBERS:
                self.widen(frozenset((value,)))
                self.steering_nodes.append(input_node(self.trace, value, None))
            else:
                self.needs = None
        return self.needs if operation.static else None


def _is_plain_tuple(cls: type) -> bool:
    """A library's own tuple type, such as a shape, which its operations treat as any tuple."""
    return is_value_type(cls) or hasattr(cls, "n_sequence_fields")
