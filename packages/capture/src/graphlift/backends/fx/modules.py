"""One run as a `torch.fx` module, and the blueprint of what calls its compiled code."""

from __future__ import annotations

import collections
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from graphlift.backends.fx.blueprints import Blueprint, Call, Code, Gradients, Roles
from graphlift.backends.fx.checks import is_check
from graphlift.backends.fx.colours import Colouring
from graphlift.backends.fx.conversion import Builder
from graphlift.backends.fx.indexing import add_selecting, selections
from graphlift.backends.fx.layouts import is_row_major, storage_of, tensors_in
from graphlift.backends.fx.placement import Placer
from graphlift.backends.fx.rerun import dropouts_in
from graphlift.backends.fx.runs import Run
from graphlift.backends.fx.scalars import add_with_tensors, prim_name
from graphlift.backends.fx.sharing import Modules
from graphlift.extend import Liveness, Node


def blueprint_of(
    run: Run, placer: Placer, liveness: Liveness, colouring: Colouring, modules: Modules
) -> Blueprint | None:
    members = list(run.members)
    results, kept = _results(run, liveness.live_after(members))
    written = [at for at in map(storage_of, run.tensors.values()) if at in run.written]
    if len(set(written)) < len(written) or all(node in run.views for node in members):
        return None
    if not all(isinstance(run.results[node], FakeTensor) for node in results):
        return None
    tracked = {node for node in members if colouring.colours.get(node, 0) > 0}
    detached = _untracked_inputs(run, tracked)
    results_tracked = [_is_tracked(run, node, tracked) for node in results]
    module, examples = _module(
        run, placer, dict(zip(results, results_tracked, strict=True)), detached
    )
    args, call = _call(run, placer, modules.code_of(module, examples, placer.fakes.mode), detached)
    gradients = None
    if any(results_tracked):
        first, sources = results_tracked.index(True), _sources(run, tracked, detached)
        visible = tracked & colouring.visible
        escaping = [at for at, node in enumerate(results) if _is_tracked(run, node, visible)]
        gradients = _gradients(run, placer, args, results, first, escaping, sources)
    is_undone = any(results_tracked) and dropouts_in(members) is not None  # by its `Rerun`
    is_atomic = is_undone or not run.writes_outside
    return Blueprint(members, args, results, kept, is_atomic, call, gradients)


def _gradients(
    run: Run,
    placer: Placer,
    args: list[Node],
    results: list[Node],
    first: int,
    escaping: list[int],
    sources: Mapping[Node, set[Node]],
) -> Gradients:
    # An input may also come earlier, for its sizes.
    fakes = {at: run.tensors[arg] for at, arg in enumerate(args) if arg in run.tensors}
    written = [at for at, fake in fakes.items() if storage_of(fake) in run.written]
    read = [at for at in fakes if at >= len(placer.readings) and at not in written]
    saved = set().union(*run.saves.values())
    unsaved = [at for at in read if storage_of(fakes[at]) not in saved]
    copied = [at for at in unsaved if _is_whole(fakes[at])]
    weights = {at for at in copied if args[at].facts.is_weight and not args[at].facts.is_written}
    optional = {at for at in weights if fakes[at].is_cpu}  # CUDA graphs need its own address.
    copied = [at for at in copied if at in optional or at not in weights]
    roles = None
    if dropouts_in(list(run.members)) is not None:
        exposed = [at for at in read if at not in copied and not args[at].facts.is_weight]
        everything = set().union(*sources.values())
        partly = {node: found for node, found in sources.items() if found != everything}
        # What an operation saves is always checked if every backward pass visits that operation.
        checked = set().union(*[run.saves[n] for n in run.members if sources.get(n) == everything])
        snapshots = [at for at in exposed if storage_of(fakes[at]) not in checked]
        tensors = {at: fakes[at] for at in read}
        tensors |= {at: run.results[node] for at, node in enumerate(results, len(args))}
        kept = [at for at, fake in tensors.items() if storage_of(fake) in saved]
        restorable = {storage_of(tensors[at]) for at in kept if at in snapshots or at >= len(args)}
        failing = [found for n, found in partly.items() if run.saves.get(n, set()) & restorable]
        gated = _gated(failing, {at: args[at] for at in read}, set(copied) - optional)
        roles = Roles(read, written, snapshots, kept, gated)
    device = run.results[results[first]].device.type
    return Gradients(first, escaping, copied, optional, roles, device)


def _sources(run: Run, tracked: set[Node], detached: set[Node]) -> dict[Node, set[Node]]:
    """The inputs that get a gradient through each tracked member. Each input has itself too."""
    inputs = {n: {n} for n, x in run.tensors.items() if x.requires_grad and n not in detached}
    sources = dict(inputs)
    for node in run.members:
        if any(one.requires_grad for one in tensors_in(run.results[node])):
            sources[node] = set().union(*[sources.get(part, ()) for part in node.inputs])
    return {node: found for node, found in sources.items() if node in tracked or node in inputs}


def _gated(failing: list[set[Node]], inputs: dict[int, Node], copied: set[int]) -> list[int]:
    """The inputs that need an alias, so that each of these sets of sources has a gate."""
    gated: list[int] = []
    for sources in failing:
        places = [at for at, node in inputs.items() if node in sources]
        if copied.union(gated).isdisjoint(places):
            gated += places[:1]
    return gated


def _results(run: Run, live: list[Node]) -> tuple[list[Node], list[Node]]:
    """What the compiled code returns, and the views of that or of inputs that torch then makes."""
    fakes = [*run.tensors.values(), *[run.results[node] for node in live]]
    owners = collections.Counter(map(storage_of, tensors_in(fakes)))

    def is_alone(node: Node) -> bool:
        fake = run.results[node]
        is_plain = isinstance(fake, FakeTensor) and not (fake.is_conj() or fake.is_neg())
        return is_plain and owners[storage_of(fake)] == 1 and all(fake.shape) and _is_whole(fake)

    needed, kept = set(live), set[Node]()
    for node in reversed(run.members):
        is_view = node in run.views and (prim_name(node) != "part" or node.args[0] in run.views)
        if node in needed and is_view and not (is_alone(node) and kept.isdisjoint(node.users)):
            kept.add(node)
            needed.update(node.inputs)
    in_order = [node for node in run.members if node in needed]
    return [n for n in in_order if n not in kept], [n for n in in_order if n in kept]


def _is_whole(fake: Any) -> bool:
    """A compiler may give a copy for a view with gaps or repeats, whose strides could tell."""
    return bool(torch._prims_common.is_non_overlapping_and_dense_or_false(fake))


def _is_tracked(run: Run, node: Node, tracked: set[Node]) -> bool:
    """Whether a backward pass can reach it."""
    fake = run.results[node]
    if not fake.requires_grad:
        return False
    shares = (n for n in tracked if storage_of(fake) in map(storage_of, _touched(run, n)))
    return node in tracked or next(shares, None) is not None


def _touched(run: Run, node: Node) -> list[Any]:
    """Its results, and what it writes."""
    return tensors_in([run.results.get(part) for part in (node, *node.effects.writes)])


def _untracked_inputs(run: Run, tracked: set[Node]) -> set[Node]:
    """Those that require a gradient and get none here. A pass mustn't go on to what made them."""
    if not torch.is_grad_enabled():
        return set()
    reaching = set(tracked)
    for node in reversed(run.members):
        is_view = node in run.views and any(x.requires_grad for x in tensors_in(run.results[node]))
        if is_view and not reaching.isdisjoint(node.users):
            reaching.add(node)
    return {n for n, x in run.tensors.items() if x.requires_grad and reaching.isdisjoint(n.users)}


def _call(run: Run, placer: Placer, code: Code, detached: set[Node]) -> tuple[list[Node], Call]:
    """The piece's arguments, and how they become its code's."""
    readings = list(placer.readings.values())
    ints = {p: None for node in run.members for p in node.inputs if _is_int(placer.values[p])}
    args = [*[reading.input for reading in readings], *run.tensors, *ints, *run.floats]
    places = [reading[2:] for reading in readings]
    assumed = [(at, placer.assumed[x]) for at, x in enumerate(run.tensors) if x in placer.assumed]
    cut = [at for at, node in enumerate(run.tensors) if node in detached]
    # Torch updates a norm's running statistics without counting a new version of them.
    writes = [(prim_name(node), part) for node in run.members for part in node.effects.writes]
    uncounted = {x for _, x in writes} - {x for name, x in writes if "_norm" not in name}
    unversioned = [at for at, node in enumerate(run.tensors) if node in uncounted]
    in_power = [any(prim_name(user) == "power" for user in node.users) for node in run.floats]
    return args, Call(
        code, places, len(run.tensors), len(ints), in_power, assumed, cut, unversioned
    )


def _module(
    run: Run, placer: Placer, results: dict[Node, bool], detached: set[Node]
) -> tuple[Any, list[Any]]:
    """Its inputs are every symbol, the tensors, and one tensor that holds all the floats.

    `results` tells for each whether it keeps its gradient. After them come the sums of its checks,
    and then the masks of its dropouts.
    """
    builder, examples, proofs, masks = Builder(), [], [], []
    dropouts = (any(results.values()) and dropouts_in(list(run.members))) or ()

    def add_input(name: str, example: Any, is_weight: bool = False) -> Any:
        examples.append(example)
        return builder.described_placeholder(name, example, is_weight)

    symbols = {symbol: add_input("size", read.size) for symbol, read in placer.readings.items()}
    for node, fake in run.tensors.items():
        example = fake.detach() if node in detached else fake
        builder.made[node] = add_input(node.name, example, node.facts.is_weight)
    if run.floats:
        with placer.fakes.mode:
            packed = add_input("floats", torch.empty(len(run.floats), dtype=torch.float64))
        dtypes = dict.fromkeys(filter(None, run.dtypes.values()))
        carriers = {dtype: builder.graph.call_method("to", (packed, dtype)) for dtype in dtypes}
    for node in run.members:
        floats = [part for part in node.inputs if part in run.floats]
        for part in node.inputs:
            if part in floats:
                place = carriers[run.dtypes[node]], run.floats[part]
                builder.made[part] = builder.graph.call_function(operator.getitem, place)
            elif _is_int(size := placer.values[part]):
                builder.made[part] = size if type(size) is int else symbols[size.node._expr]
        if node in run.same:
            builder.made[node] = builder.made[run.same[node]]
            continue
        if node in dropouts:
            pair = builder.graph.call_function(torch.native_dropout, (*builder.arguments(node)[0],))
            builder.note(node, builder.graph.call_function(operator.getitem, (pair, 0)))
            masks.append(builder.graph.call_function(operator.getitem, (pair, 1)))
        elif selections(node):
            add_selecting(builder, node)
        else:
            add_with_tensors(builder, node, floats)
        builder.made[node].meta["example_value"] = run.results[node]
        if is_check(node):
            checked = builder.made[(*node.effects.writes, node)[0]]
            checked = builder.graph.call_method("detach", (checked,))
            proofs.append(builder.graph.call_method("sum", (checked,)))
    for node, is_tracked in results.items():
        if is_row_major(node.example):  # A compiler's version of an operation may choose another.
            builder.made[node] = builder.graph.call_method("contiguous", (builder.made[node],))
        if run.results[node].requires_grad and not is_tracked:
            builder.made[node] = builder.graph.call_method("detach", (builder.made[node],))
    return builder.described_module((*results, *proofs, *masks)), examples


def _is_int(value: Any) -> bool:
    return isinstance(value, int | torch.SymInt)
