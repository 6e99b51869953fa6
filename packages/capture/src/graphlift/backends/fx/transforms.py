"""A whole transform of `torch.func` as one piece.

Compiled code can't run inside a level, since it knows nothing of wrappers. But AOTAutograd traces
through a level that is entered and left within its module. So a *span*, the nodes from entering an
outermost level to leaving it, is a piece if nothing but plain, new tensors come out of it, and none
of those requires a gradient. Torch runs any other span.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from graphlift.backends.fx.ambient import Modes
from graphlift.backends.fx.blueprints import Blueprint, Call
from graphlift.backends.fx.checks import is_check
from graphlift.backends.fx.conversion import Builder
from graphlift.backends.fx.indexing import selections
from graphlift.backends.fx.interception import InterceptingPlacer, name_of
from graphlift.backends.fx.layouts import has_recorded_strides, is_dense, storage_of, tensors_in
from graphlift.backends.fx.placement import Veto
from graphlift.backends.fx.scalars import prim_name
from graphlift.backends.fx.sharing import Modules
from graphlift.extend import Aliases, ArraySpec, Graph, Liveness, Node, failures

_FUNCTORCH = vars(torch._C._functorch)
_NEEDED = (
    *("pop_dynamic_layer_stack_and_undo_to_depth", "is_functorch_wrapped_tensor", "get_unwrapped"),
    *("get_inplace_requires_grad_allowed", "set_inplace_requires_grad_allowed"),
)
_unwind, _is_wrapper, _unwrap, _may_require_grad, _let_require_grad = map(_FUNCTORCH.get, _NEEDED)
_WITHOUT_EFFECT = "refuse_saved_tensor_hooks"
_FORWARD_MODE = "_jvp_increment_nesting"  # Its level can't be left from outside, after an error.


def spans_of(graph: Graph, modes: Mapping[Node, Modes]) -> dict[Node, list[Node]]:
    """By its last node, each span before which the graph can still be run again from its start.

    That is what happens if its piece raises. Torch then raises inside the level, as it should.
    """
    if not any(one.levels for one in modes.values()) or not _FUNCTORCH.keys() >= {*_NEEDED}:
        return {}
    aliases, spans, span = Aliases(graph), {}, list[Node]()
    for node in graph.parts()[1]:
        if node.effects.opaque or node.effects.random or aliases.writes_input(node):
            break
        if span or modes[node].levels:
            span.append(node)
        if span and not modes[node].levels:
            spans[node], span = span, []
    return spans


def blueprint_of_span(
    span: list[Node], placer: InterceptingPlacer, must_leave: Veto, modules: Modules
) -> Blueprint | None:
    """The thread must be in the modes that come after it."""
    inside, results = set(span), Liveness(placer.graph).live_after(span)
    results = [node for node in results if node.effects.ambient is None]
    inputs = {one: placer.values.get(one) for n in span for one in n.inputs if one not in inside}
    tensors = {node: fake for node, fake in inputs.items() if isinstance(fake, FakeTensor)}
    ints = [node for node, value in inputs.items() if isinstance(value, int | torch.SymInt)]
    assumed = [(at, placer.assumed[x]) for at, x in enumerate(tensors) if x in placer.assumed]
    if (
        not results
        or len(tensors) + len(ints) < len(inputs)
        or not all(node in placer.unwrapped and _is_plain(node.example) for node in results)
        or not all(_can_compile(node, span, placer) and not must_leave(node) for node in span)
        or any(fake.is_conj() or fake.is_neg() for fake in tensors.values())
        or (assumed and any(map(is_check, span)))  # Torch would run just the span, and may raise.
    ):
        return None
    given = {node: fake.detach() for node, fake in tensors.items()}
    values = _evaluate(span, placer, inputs | given)
    if values is None or not _are_new(results, values, list(given.values())):
        return None
    module, examples = _module(span, placer, given, values, results)
    with _levels_left():
        code = modules.code_of(module, examples, placer.fakes.mode)
    readings = list(placer.readings.values())
    detached = [at for at, fake in enumerate(tensors.values()) if fake.requires_grad]
    call = Call(code, [one[2:] for one in readings], len(tensors), 0, [], assumed, detached, [])
    return Blueprint(span, [*[one.input for one in readings], *tensors], results, [], False, call)


def _is_plain(example: Any) -> bool:
    return type(example) is ArraySpec and not example.requires_grad and is_dense(example)


def _can_compile(node: Node, span: list[Node], placer: InterceptingPlacer) -> bool:
    modes, after = placer.modes[node], placer.modes[span[-1]]
    if modes._replace(grad=after.grad, levels=0) != after or after.kernels != placer.kernels:
        return False
    if node.effects.ambient is not None:
        return name_of(node) not in (_FORWARD_MODE, "enter_inference")
    if node.regions or node in placer.foreign or selections(node) or node.steering is None:
        return False
    if prim_name(node) in ("as_strided", "data") or "attention" in name_of(node):
        return False
    if node.effects.writes:  # It may reach a tensor from outside.
        return False
    return type(node.example) is ArraySpec or (type(node.example) is tuple and not is_check(node))


@contextlib.contextmanager
def _levels_left() -> Iterator[None]:
    """Put back what a span that raises has changed."""
    modes, may_require_grad = Modes.now(), _may_require_grad()
    try:
        yield
    finally:
        _unwind(0)
        _let_require_grad(may_require_grad)
        modes.set()


def _evaluate(
    span: list[Node], placer: InterceptingPlacer, values: dict[Node, Any]
) -> dict[Node, Any] | None:
    """On fake tensors. None if that fails, or would fix a size that has been seen to change."""
    env = placer.fakes.env
    env.keeps_free = placer.graph.has_changed
    try:
        with _levels_left():
            for node in span:
                if name_of(node) != _WITHOUT_EFFECT:
                    values[node] = placer.fakes.run(node, values)
    except failures():
        return None
    finally:
        env.keeps_free = None
    return values


def _are_new(results: list[Node], values: dict[Node, Any], given: list[Any]) -> bool:
    """Whether each is laid out as torch's, in memory of its own."""
    fakes = tensors_in([values[node] for node in results])
    if len(set(map(storage_of, fakes)) - set(map(storage_of, given))) < len(results):
        return False
    if any(fake.is_conj() or fake.is_neg() for fake in fakes):
        return False
    return all(has_recorded_strides(node, values[node]) for node in results)


def innermost(tensor: Any) -> Any:
    while _is_wrapper(tensor):
        tensor = _unwrap(tensor)
    return tensor


def _module(
    span: list[Node],
    placer: InterceptingPlacer,
    given: dict[Node, Any],
    values: dict[Node, Any],
    results: list[Node],
) -> tuple[Any, list[Any]]:
    """Its inputs are every symbol, and the tensors. The sums of its checks follow its results."""
    builder, sizes = Builder(), {symbol: one.size for symbol, one in placer.readings.items()}
    symbols = {key: builder.described_placeholder("size", sizes[key], False) for key in sizes}
    for node, fake in given.items():
        builder.made[node] = builder.described_placeholder(node.name, fake, node.facts.is_weight)
    for node in span:
        for part in node.inputs:
            if isinstance(size := values[part], torch.SymInt):
                builder.made[part] = symbols[size.node._expr]
            elif type(size) is int:
                builder.made[part] = size
        if name_of(node) != _WITHOUT_EFFECT:
            made = builder.add(node, *builder.arguments(node))
            if torch.is_tensor(values[node]):
                made.meta["example_value"] = innermost(values[node])
    graph = builder.graph
    checked = [graph.call_function(innermost, (builder.made[n],)) for n in span if is_check(n)]
    proofs = [graph.call_method("sum", (one,)) for one in checked]
    return builder.described_module((*results, *proofs)), [*sizes.values(), *given.values()]
