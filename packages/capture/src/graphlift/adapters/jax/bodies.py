"""Tracing a function that JAX would call with tracers, into a region.

It is interpreted on blank arrays of the tracers' types. That is the same as long as it has no
effect, every operation's shape is fixed, and it doesn't ask what class an array has.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from graphlift.adapters.jax import skeletons
from graphlift.adapters.jax.arrays import ATTRIBUTES, JAX
from graphlift.adapters.jax.operands import (
    constant_of,
    is_changing_number,
    there_and_back,
    treedef_and_leaves,
    value_of,
)
from graphlift.adapters.jax.replay import Signature, Tree, types_of
from graphlift.interp.machine import Machine
from graphlift.ir import ArraySpec, Node
from graphlift.ir.node import Region
from graphlift.passes.extraction import free_inputs, region_of
from graphlift.recorder.operands import STATIC, array_adapter, node_of
from graphlift.recorder.operations import OperationFailed, record_lowered
from graphlift.regions.results import Leaf, output_like, unknown_identity
from graphlift.regions.speculation import Traced, refusal, scratch, speculate
from graphlift.trace.concrete import peek_type
from graphlift.trace.keys import is_value_type
from graphlift.trace.values import Constant, Output, Value, Virtual, new_tuple


class Body(NamedTuple):
    signature: Signature
    region: Region  # It takes the signature's arrays and then `captured`.
    captured: list[Node]
    result: Tree  # with holes for what the region returns
    traced: Traced


def _call(function: Any, skeleton: Any, leaves: Any, keywords: Any) -> tuple[Any, ...]:
    args = skeletons.from_leaves(skeleton, leaves)
    count = len(args) - len(keywords)
    return there_and_back(function(*args[:count], **dict(zip(keywords, args[count:], strict=True))))


def trace_body(
    trace: Machine,
    function: Value,
    signature: Signature,
    passed: Callable[[Any], Value],
    reachable: Sequence[Value],
) -> Body:
    """`passed(leaf)` is the value of a leaf that is no array, and is among `reachable`."""
    tree = signature.tree
    with scratch(trace, [function, *reachable]), _as_tracers(trace):
        parameters = dict(zip(tree.places, map(_parameter(trace), signature.types), strict=True))
        leaves = [parameters.get(at) or passed(leaf) for at, leaf in enumerate(tree.leaves)]
        skeleton = value_of(trace, skeletons.skeleton_of(tree.treedef))
        args = function, skeleton, new_tuple(leaves), Constant(signature.keywords)
        traced = speculate(trace, Constant(_call), args)
        result, outputs = _result(trace, *treedef_and_leaves(trace, traced.result))
        nodes = _needed(traced.nodes, outputs)
        own = [value.ref for value in parameters.values()]
        captured = [node for node in free_inputs(nodes, outputs) if node not in own]
        _refuse_other_work(nodes)
        # An operation that reads a NumPy array has guarded its shape.
        if not all(node.is_static or _is_from("numpy", node) for node in captured):
            raise refusal("it reads an array whose shape may change")
        region = region_of("body", [*own, *captured], nodes, outputs)
    return Body(signature, region, captured, result, Traced(nodes, None, set()))


def blank(shape: tuple[int, ...], dtype: Any, weak_type: bool) -> Any:
    if weak_type:
        return jax.lax.full(shape, dtype.type(1).item())
    return jax.lax.full(shape, 1, dtype)


def _parameter(trace: Machine) -> Callable[[Any], Output]:
    def make(kind: Any) -> Output:
        try:
            node, real = record_lowered(trace, blank, kind, JAX)
        except OperationFailed:
            raise refusal("it is given a kind of array that can't be made") from None
        if not JAX.is_array_type(type(real)) or types_of([real]) != [kind]:
            raise refusal("it is given a kind of array that can't be made")
        return fixed_output(trace, output_like(trace, node, real, FIXED))

    return make


FIXED = Leaf(JAX, None, None, STATIC)  # type: ignore[arg-type]


def fixed_output(trace: Machine, output: Output) -> Output:
    """JAX may pass an array through a transform as it is, so `is` can't be decided."""
    output.ref.facts.shape = output.real.shape
    output.alias = unknown_identity(trace, output)
    return output


def _result(trace: Machine, treedef: Any, values: Sequence[Value]) -> tuple[Tree, list[Node]]:
    places = [
        at for at, one in enumerate(values) if array_adapter(one) is JAX or is_changing_number(one)
    ]
    leaves: list[Any] = [None] * len(values)
    for at in set(range(len(values))).difference(places):
        if type(values[at]) is Virtual or not is_value_type(peek_type(values[at])):
            raise refusal("it returns an object that is no array, number or string")
        leaves[at] = constant_of(trace, values[at])
    return Tree(treedef, leaves, places), [node_of(trace, values[at]) for at in places]


def _needed(nodes: list[Node], outputs: list[Node]) -> list[Node]:
    """Without another library's operations on constants, whose results nothing reads."""
    needed, read = [], set(outputs)
    for node in reversed(nodes):
        is_jax = node.facts.library is JAX
        if not (node.is_pure and node.is_static):
            raise refusal("an operation in it has an effect, or a shape that may change")
        if is_jax and type(node.example) not in (ArraySpec, tuple):
            raise refusal("it reads an array's elements")
        if is_jax or node in read or node.facts.library is None or not _is_closed(node):
            needed.append(node)
            read.update(node.inputs)
    return needed[::-1]


def _refuse_other_work(nodes: list[Node]) -> None:
    """Under `jit` all that a region is given is a tracer. So only JAX may compute with it."""
    others: set[Node] = set()
    for node in nodes:
        if not _is_from(JAX.name, node):
            if not others.issuperset(node.inputs):
                raise refusal("Python or another library computes with an array or an element")
            others.add(node)


def _is_from(library: str, node: Node) -> bool:
    parts = node.example if type(node.example) is tuple else (node.example,)
    return all(getattr(part, "library", None) == library for part in parts)


def _is_closed(node: Node) -> bool:
    """Whether it only leads to tests of constants, which capture has decided."""
    return node.facts.is_constant or (bool(node.users) and all(map(_is_closed, node.users)))


@contextlib.contextmanager
def _as_tracers(trace: Machine) -> Iterator[None]:
    """Refuse what tells an array from a tracer."""
    outer = trace.hook

    def hook(trace: Machine) -> None:
        if trace.pending is not None and _tells_a_tracer(*trace.pending[:2]):
            raise refusal("it asks about an array what a tracer answers otherwise")
        if outer is not None:
            outer(trace)

    trace.hook = hook
    try:
        yield
    finally:
        trace.hook = outer


def _tells_a_tracer(function: Value, args: Sequence[Value]) -> bool:
    if not args or array_adapter(args[0]) is not JAX:
        return False
    if function.real is isinstance and len(args) == 2:
        return _has_one_side(args[1], type(args[0].real))
    if any(function.real is one for one in (getattr, hasattr)) and len(args) > 1:
        return args[1].real not in ATTRIBUTES
    return function.real is type


def _has_one_side(wanted: Any, cls: type) -> bool:
    """Whether the second argument of `isinstance` has the class of an array or of a tracer."""
    if isinstance(wanted, Value):
        wanted = tuple(wanted.parts) if type(wanted) is Virtual else wanted.real
    if type(wanted) is types.UnionType:
        wanted = wanted.__args__
    if isinstance(wanted, tuple):
        return not wanted or any(_has_one_side(one, cls) for one in wanted)
    return not isinstance(wanted, type) or wanted is cls or jax.core.Tracer in wanted.__mro__
