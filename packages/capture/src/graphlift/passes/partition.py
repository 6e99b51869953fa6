"""Partitioning by a predicate: a compiler gets the operations that it supports, as pure graphs.

All that makes this exact is decided here, so that a compiler only computes values. The library
keeps effects, autograd, results of unknown type, and each view that is seen outside its part.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import graphlift_sources as sources
from graphlift.ir import ArraySpec, Graph, Node, ScalarSpec
from graphlift.ir.node import Derived
from graphlift.passes.extraction import extract, free_inputs
from graphlift.passes.functional import functionalise
from graphlift.passes.grouping import Group, find_groups
from graphlift.passes.liveness import Liveness
from graphlift.passes.side_exits import Runner
from graphlift.passes.splicing import Piece, splice

_VIEW = "its result may be a view, and is used outside the compiled code"
PartCompiler = Callable[[Graph, Sequence[Any]], Runner]


def partition(graph: Graph, supports: Callable[[Node], object], backend: PartCompiler) -> Runner:
    """The graph's callable, in which `backend` has compiled each part that it `supports`.

    A part is a graph of pure nodes. Its function must return new arrays, with the class, dtype and
    order of axes of the nodes' examples. If it raises, the library runs that part.
    """

    @functools.cache
    def takes(node: Node) -> bool:
        return _only_computes(node) and bool(supports(node)) and _guard_sizes(graph, node)

    for node in graph.parts()[0]:
        _guard_axis_order(graph, node)
    form = None if all(node.is_pure for node in graph.parts()[1]) else functionalise(graph)
    # A write that the library had to make on a copy would cost more than it does in place.
    if form is None or not all(takes(n) for n in form.graph.nodes if type(n.target) is Derived):
        return _compile(graph, takes, backend)
    run = _compile(form.graph, takes, backend)
    graph.uncompiled = form.graph.uncompiled
    return form.wrap(run)


def _only_computes(node: Node) -> bool:
    if not node.is_pure or node.effects.traps or _needs_gradient(node.example):
        return False
    return all(one.facts.is_typed for one in (node, *node.inputs))


def _needs_gradient(example: Any) -> bool:
    if type(example) is tuple:
        return any(map(_needs_gradient, example))
    return type(example) is ArraySpec and example.requires_grad


def _guard_sizes(graph: Graph, node: Node) -> bool:
    """Guard that no array becomes empty, and that the examples show the order of all axes.

    An axis of size one has no place in that order, so such a size is fixed unless it is the only
    one. False if a size isn't known.
    """
    for one in (node, *node.inputs):
        spec = one.type
        if type(spec) is ScalarSpec and spec.type is object:
            return False
        if type(spec) is not ArraySpec:
            continue
        for size, now in zip(spec.shape, spec.example_shape, strict=True):
            if size is None:
                return False
            if type(size) is int:
                continue
            if now == 0 or (now == 1 and len(spec.shape) > 1):
                graph.shape_env.specialise(size)
            else:
                graph.shape_env.decide(operator.gt, size, 0)
    return True


def _guard_axis_order(graph: Graph, node: Node) -> None:
    """Results follow an input's strides, which have no guard if it has gaps and dynamic sizes."""
    spec, source = node.example, node.facts.source
    if type(spec) is not ArraySpec or source is None or node.is_static or not spec.strides:
        return
    if len(spec.shape) > 1 and (hasattr(spec.type, "strides") or hasattr(spec.type, "stride")):
        env, lengths = graph.shape_env, []
        for axis, stride in enumerate(spec.strides):
            symbol = env.symbol(sources.array_stride(source, axis), stride)
            is_backwards = env.decide(operator.lt, symbol, 0)
            lengths.append(env.apply(operator.sub, 0, symbol) if is_backwards else symbol)
        for pair in itertools.permutations([0, *lengths], 2):
            env.decide(operator.lt, *pair)


def _compile(graph: Graph, takes: Callable[[Node], bool], backend: PartCompiler) -> Runner:
    def place(node: Node, groups: Sequence[Group]) -> Group | None:
        return (groups[-1] if groups else Group()) if takes(node) else None

    liveness = Liveness(graph)
    groups = [list(group.members) for group in find_groups(liveness, place)]
    pieces = [piece for members in groups if (piece := _piece(liveness, members, backend))]
    run = splice(graph, pieces)
    graph.uncompiled |= {node: _VIEW for piece in pieces for node in piece.kept}
    return run


def _piece(liveness: Liveness, members: list[Node], backend: PartCompiler) -> Piece | None:
    """None if the library would have to run all of the members."""
    needed = set(liveness.live_after(members))
    reached = set(needed)
    for node in reversed(members):
        if node not in reached and node.effects.may_raise:  # Nothing uses it, but its error counts.
            needed.add(node)
        if node in reached or node in needed:
            reached.update(node.inputs)
    kept: list[Node] = []
    for node in reversed(members):
        if node in needed and node.effects.aliases:
            kept.insert(0, node)
            needed.update(node.inputs)
    results = [node for node in members if node in needed and node not in kept]
    if not results:
        return None
    used = set(results)
    for node in reversed(members):
        if node in used:
            used.update(node.inputs)
    computed = [node for node in members if node in used]
    inputs, args = free_inputs(computed), free_inputs(members)
    part = extract(inputs, computed, results)
    part.shape_env, part.ambient = liveness.graph.shape_env, liveness.graph.ambient
    function = backend(part, [node.type for node in inputs])
    liveness.graph.guards += part.guards
    places = list(map(args.index, inputs))

    def run(*values: Any) -> Sequence[Any]:
        return function(*[values[at] for at in places])

    return Piece(members, run, args, results, kept, is_atomic=True)
