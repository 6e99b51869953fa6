"""How an array or a changing scalar becomes an input of the graph, and gets its guards."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.arrays.adapter import Adapter, adapter_of
from graphlift.arrays.marks import Mark
from graphlift.ir import ArraySpec, Facts, Node, ScalarSpec
from graphlift.reasons import Break, FinishFrame, Reason
from graphlift.recorder.interception import Bypasses, Interception, interception
from graphlift.trace.members import name_of
from graphlift.trace.shadows import HeapShadow, shared
from graphlift.trace.trace import CallState, Trace
from graphlift.trace.values import NUMBERS, Constant, Sourced, Value
from graphlift_sources import Source


def guard_ambient(trace: Trace, adapter: Adapter) -> Interception:
    """`guard_state`, before a call into the library. It breaks if a mode would see that call."""
    if adapter not in trace.adapters:
        guard_state(trace, adapter)
    if (overrides := interception(trace, adapter)).has_modes:
        overrides.refuse(trace, None)
    return overrides


def guard_state(trace: Trace, adapter: Adapter) -> None:
    """Guard the library's state on entry. Any later change to it is a node or an effect."""
    if adapter not in trace.adapters:
        for function, args in adapter.ambient():
            trace.guard_value(trace.ambient(function, *args))
        if not adapter.is_capturable():
            raise FinishFrame(Reason.UNKNOWN_ARRAY, f"a mode of {adapter.name} is active")
        interception(trace, adapter).begin(trace)
        trace.adapters.add(adapter)


class _Input(HeapShadow):
    __slots__ = ("node",)

    def __init__(self, owner: Sourced) -> None:
        super().__init__(owner)
        self.node: Any = None


def input_node(trace: Trace, value: Value, adapter: Adapter | None) -> Node:
    """The placeholder of an array, or with no adapter of a scalar or a handle."""
    if type(value) is Constant:
        value = trace.embed(value.real)
    assert type(value) is Sourced
    if value.node is None:
        cls = type(value.real)
        if adapter is None:
            example = value.real if cls in NUMBERS else None
            spec = ScalarSpec(trace.guard_type(value), example, trace.sizes.get(value.source))
            value.node = _placeholder(trace, value, spec)
        elif adapter.is_scalar_type(cls):
            trace.guard_type(value)
            value.node = _placeholder(trace, value, _spec(trace, value, adapter))
        else:
            shadow = shared(trace, value, "array", lambda owner: _admit(trace, owner, adapter))
            value.node, value.cls, value.checked = shadow.node, cls, True
    return value.node


def has_marks(trace: Trace, adapter: Adapter, array: Any) -> bool:
    return bool(trace.policy.marks(array) or adapter.marked_dims(array))


def guarded_input(trace: Trace, array: Sourced, spec: Any) -> Node:
    """`input_node`, for an array all of whose metadata is guarded already."""
    if array.node is None:
        shadow = shared(trace, array, "array", _Input)
        if shadow.node is None:
            shadow.node = _placeholder(trace, array, spec)
        array.node, array.cls = shadow.node, type(array.real)
    return array.node


def _spec(trace: Trace, array: Sourced, adapter: Adapter) -> ArraySpec:
    spec = adapter.spec(array.real)
    if spec is None:
        trace.guard_type(array)
        raise Break(Reason.UNKNOWN_ARRAY, name_of(type(array.real)))
    return spec


def _placeholder(trace: Trace, value: Sourced, spec: ArraySpec | ScalarSpec) -> Node:
    name = trace.policy.readable(value.source) if getattr(spec, "size", None) is None else "size"
    node = trace.graph.placeholder(name)
    facts = node.facts = Facts(node)
    facts.source, facts.example = value.source, spec
    facts.is_typed = facts.is_static = True
    trace.inputs[node] = value
    return node


def _admit(trace: Trace, array: Sourced, adapter: Adapter) -> _Input:
    if adapter not in trace.adapters:
        guard_state(trace, adapter)
    spec, source, policy = _spec(trace, array, adapter), array.source, trace.policy
    unseen = interception(trace, adapter).guards(trace, array)
    if trace.impure:
        for changed in trace.state(_Changed):
            _guard_other_base(trace, adapter, changed, [array])
    marks = policy.marks(array.real)
    free = policy.free_axes(source, len(spec.shape), adapter.is_parameter(array.real))
    for axis, is_dynamic in adapter.marked_dims(array.real).items():
        (free.add if is_dynamic else free.discard)(axis % len(spec.shape))
    if marks:
        free = {axis for axis in free | marks.keys() if not _is_static(marks.get(axis))}
    if unseen is not None:
        free = set()
        trace.guard_type(array)
    for guard in unseen or adapter.guard(source, array.real, sorted(free)):
        trace.require(guard)
    shadow = _Input(array)
    node = shadow.node = _placeholder(trace, array, spec)
    if free:
        shape = list(spec.shape)
        for axis in sorted(free):
            shape[axis] = _symbol(trace, source, axis, shape[axis], marks.get(axis))
        node.facts.shape, node.facts.is_static = tuple(shape), False
    return shadow


def _arrays(trace: Trace, adapter: Adapter) -> list[Sourced]:
    return [one for one in trace.inputs.values() if adapter_of(type(one.real)) is adapter]


class _Revealed(set[tuple[str, Source]]):
    """The inputs whose hidden state is guarded, with the metadata that it was guarded for."""


def guard_hidden_state(trace: Trace, adapter: Adapter, name: str, found: Any) -> None:
    """After reading a result's metadata, guard what else of the inputs it follows from."""
    revealed = trace.state(_Revealed)
    for array in _arrays(trace, adapter):
        key = name, array.source
        if key not in revealed and (read := adapter.hidden_state(name, found, array.real)):
            trace.guard_value(trace.computed(_unseen(trace, adapter, read), array))
            revealed.add(key)


class _Changed(list[Sourced], CallState):
    """The inputs whose metadata a write has changed."""

    def agrees(self, trace: Trace) -> bool:
        return not trace.state(_Changed)


def guard_unshared(trace: Trace, adapter: Adapter, written: Any) -> None:
    """Before a write that changes the metadata of every array with the same base as `written`.

    An input's guards are about its metadata on entry. So if one input has that base, no other may,
    whether the trace has read it already or will later.
    """
    base, inputs = adapter.base(written), _arrays(trace, adapter)
    changed = next((one for one in inputs if adapter.base(one.real) is base), None)
    if changed is not None:
        _guard_other_base(trace, adapter, changed, [one for one in inputs if one is not changed])
        trace.state(_Changed).append(changed)


def _guard_other_base(
    trace: Trace, adapter: Adapter, changed: Sourced, others: list[Sourced]
) -> None:
    if not others or adapter_of(type(changed.real)) is not adapter:
        return
    base = adapter.base
    if any(base(one.real) is base(changed.real) for one in others):
        raise Break(Reason.UNKNOWN_OPERAND, "a view of an input whose metadata a write changes")
    read = _unseen(trace, adapter, base)
    first, *rest = [sources.computed(read, one.source) for one in (changed, *others)]
    trace.require(guards.Distinct([first], rest))


def _unseen(trace: Trace, adapter: Adapter, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return interception(trace, adapter).unseen(read) if trace.state(Bypasses).needed else read


def _is_static(mark: Mark | None) -> bool:
    return mark is not None and mark.low == mark.high and mark.named is None


def _symbol(trace: Trace, array: Source, axis: int, size: int, mark: Mark | None) -> Any:
    env, source = trace.shape_env(), sources.array_size(array, axis)
    if mark is None:
        return env.symbol(source, size, low=0)
    if mark.named is None:
        expression = symbol = env.symbol(source, size, low=0)
    else:
        symbol, expression = _named_symbol(trace, source, size, mark.named)
    trace.marked[symbol] = f"{trace.policy.readable(array)}.shape[{axis}]"
    env.decide(operator.ge, symbol, mark.low)
    if mark.high is not None:
        env.decide(operator.le, symbol, mark.high)
    return expression


class _NamedSymbols(dict[str, Any]):
    """The symbols of an export's dimensions, by name."""


def _named_symbol(trace: Trace, source: Source, size: int, dim: Any) -> tuple[Any, Any]:
    """The symbol of an export's dimension, and the size `scale * symbol + offset`."""
    env, known = trace.shape_env(), trace.state(_NamedSymbols)
    if dim.name not in known:
        root = source
        if dim.offset:
            root = sources.computed(operator.sub, root, sources.constant(dim.offset))
        if dim.scale != 1:
            root = sources.computed(operator.floordiv, root, sources.constant(dim.scale))
        known[dim.name] = env.symbol(root, (size - dim.offset) // dim.scale, name=dim.name)
    expression = dim.scale * known[dim.name] + dim.offset
    if env.source_of(expression) is not source:
        equal = sources.computed(operator.eq, source, env.source_of(expression))
        trace.require(guards.Equals(equal, True))
    return known[dim.name], expression
