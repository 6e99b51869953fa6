"""The results of a function that has become a region, as values of the graph around it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from graphlift.arrays.adapter import Adapter, adapter_of
from graphlift.interp.machine import Call, Machine
from graphlift.interruptions import is_interruption
from graphlift.ir import ArraySpec, Effects, Node
from graphlift.recorder.operands import Needs, array_adapter, needs_of, node_of
from graphlift.recorder.operations import OperationFailed, real_of, record_lowered
from graphlift.recorder.results import declare_type, new_output, new_part, sequence_like
from graphlift.recorder.sizes import shape_of
from graphlift.recorder.typed import guard_typed
from graphlift.regions.speculation import Traced, refusal
from graphlift.trace.frames import has_handler, outwards
from graphlift.trace.values import Output, Value, refs


class Leaf(NamedTuple):
    """What is known of one result, kept after its value has left the graph."""

    adapter: Adapter
    example: ArraySpec
    shape: Any  # None if it depends on data
    needs: Needs


def leaf_of(trace: Machine, value: Value) -> Leaf:
    adapter = array_adapter(value)
    if adapter is None or not guard_typed(trace, value):
        raise refusal("a result isn't an array of a fixed dtype and rank")
    needs, example = needs_of(trace, value, adapter), adapter.spec(value.real)
    if example is None:
        raise refusal("a result isn't a dense array")
    if needs is None:
        return Leaf(adapter, example, None, None)
    shape = shape_of(trace, node_of(trace, value)) if needs else example.shape
    return Leaf(adapter, example, shape, needs)


def output_like(trace: Machine, node: Node, real: Any, leaf: Leaf) -> Output:
    declare_type(trace, node, leaf.adapter.spec(real), leaf.needs, True)
    node.facts.shape = leaf.shape
    return new_output(trace, node, real, type(real), leaf.adapter, leaf.needs)


def has_handlers(bodies: Sequence[Traced]) -> bool:
    origins = [node.origin for body in bodies for node in body.nodes]
    return any(has_handler(outwards(origin.frame)) for origin in origins if origin)


def record_regions(
    trace: Machine,
    call: tuple[Any, ...],
    bodies: Sequence[Traced],
    leaves: Sequence[Leaf],
    adapter: Adapter | None = None,
    *,
    rewinds: bool = False,
) -> list[Output]:
    """Run and record `call`, a function and its arguments, which runs these bodies.

    A region holds no `try` or `with`. If a body has one and raises, the program's own call is made
    again as plain Python, which is safe as the body has changed nothing. `rewinds` asks for that
    in any case, and promises that `call` takes back its random draws when it raises.
    """
    inner = [node for body in bodies for node in body.nodes]
    repeats = rewinds or has_handlers(bodies)
    draws = any(node.facts.declared.random for node in inner)
    pending = trace.pending if trace.speculating is None and (rewinds or not draws) else None
    if repeats and pending is None:
        raise refusal("it has an operation inside try or with")
    try:
        node, reals = record_lowered(trace, call[0], call[1:], adapter)
    except OperationFailed as failed:
        if not repeats or is_interruption(failed.args[0]):
            raise
        raise refusal("it raises") from None
    given, made = _memories([real_of(trace, part) for part in node.inputs]), _memories(reals)
    shares = len({*given, *made}) < len(set(given)) + len(made)
    opaque = any(one.facts.declared.opaque for one in inner)
    node.facts.declared = Effects((), tuple(node.inputs) if shares else (), draws, opaque=opaque)
    trace.impure |= not node.is_pure
    if repeats and pending is not None and node.origin is not None:
        waiting = node.origin.frame
        slots = [*waiting.slots, *refs(Call(*pending).popped)]
        trace.retries[node] = waiting._replace(pc=waiting.at, then=None, slots=slots)
    pairs = enumerate(zip(reals, leaves, strict=True))
    outputs = [output_like(trace, new_part(trace, node, at), *pair) for at, pair in pairs]
    declare_type(trace, node, tuple([output.ref.example for output in outputs]), None, True)
    node.facts.shape = [leaf.shape for leaf in leaves]
    return outputs


def _memories(reals: Sequence[Any]) -> list[Hashable]:
    return [adapter.memory(real) for real in reals if (adapter := adapter_of(type(real)))]


def unflatten(structure: Any, leaves: Sequence[Value]) -> Value:
    """A structure is a leaf's position, a value as it is, or a sequence's class and its parts."""
    if type(structure) is tuple:
        return sequence_like(structure[0], [unflatten(part, leaves) for part in structure[1]])
    return leaves[structure] if type(structure) is int else structure


def unknown_identity(trace: Machine, value: Output) -> Output:
    """An alias by which `is` can't be decided, for a result that may be one of the inputs."""
    detached = Node("call_function", None, (), {}, "unknown")
    return Output(trace.graph, detached, value.real, value.cls, value.adapter, None)
