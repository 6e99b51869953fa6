"""Dividing a graph into pieces, and compiling each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphlift.backends.fx.ambient import following
from graphlift.backends.fx.blueprints import Advice, Blueprint, Plan
from graphlift.backends.fx.checks import is_check, is_partial_arithmetic
from graphlift.backends.fx.colours import Colouring, colours_of
from graphlift.backends.fx.interception import InterceptingPlacer, Kept
from graphlift.backends.fx.layouts import storage_of, tensors_in
from graphlift.backends.fx.modules import blueprint_of
from graphlift.backends.fx.placement import Left, Placer, Veto
from graphlift.backends.fx.runs import Run
from graphlift.backends.fx.sharing import Modules
from graphlift.backends.fx.transforms import blueprint_of_span, spans_of
from graphlift.backends.fx.vectorisation import prologue_of, with_prologue
from graphlift.extend import Aliases, Job, Liveness, Node, find_groups, limits, nodes_in

_REWRITTEN = -1  # the colour of a view whose base is written later


def plan_of(job: Job, advice: Advice, modules: Modules, must_leave: Veto) -> Plan:
    if advice.modes[-1].levels:  # The graph has ended inside one, which is still running.
        return Plan([], dict.fromkeys(job.graph.parts()[1], str(Kept.TRANSFORM)))
    late = _after_a_write(job)
    checks = set(filter(is_check, late))
    # A piece may sink past Python's arithmetic, since `splice` catches up if that raises.
    barriers = Liveness(job.graph, for_handlers=checks)
    liveness = Liveness(job.graph, for_handlers=checks | set(filter(is_partial_arithmetic, late)))
    placer, runs = _place(job, advice, barriers, {}, must_leave)
    if placer.spoils_backward:
        placer.left, runs = dict.fromkeys(job.graph.nodes, Left.SPOILT), []
    escapes = _escapes(job, placer, liveness)
    colouring, left = _colouring(placer, escapes), _saving_their_results(runs, placer, escapes)
    colours = colouring.colours
    if left or any(len({colours.get(node, 0) for node in run.members} - {0}) > 1 for run in runs):
        placer, runs = _place(
            job, advice, barriers, colours, lambda n: left.get(n) or must_leave(n)
        )
    if len(runs) > limits.FEW_PIECES:  # A call of one costs more than an operation does.
        runs = [run for run in runs if len(run.members) - len(run.views) > 1]
    by_last, pieces = {next(reversed(run.members)): run for run in runs}, []
    spans = {} if placer.spoils_backward else spans_of(job.graph, placer.modes)
    with following(job.graph, advice.modes) as advance:
        for node in job.graph.nodes:
            advance(node)
            if node in by_last:
                pieces.append(_piece(by_last[node], placer, liveness, colouring, modules))
            elif node in spans:
                pieces.append(blueprint_of_span(spans[node], placer, must_leave, modules))
    placer.fakes.bring_back()
    reasons = {node: str(placer.left.get(node, Left.ALONE)) for node in job.graph.parts()[1]}
    return Plan(list(filter(None, pieces)), reasons)


def _piece(
    run: Run, placer: Placer, liveness: Liveness, colouring: Colouring, modules: Modules
) -> Blueprint | None:
    if (prologue := prologue_of(run, placer, liveness)) is None:
        return blueprint_of(run, placer, liveness, colouring, modules)
    placer.add_increments(run, prologue.increments)
    piece = blueprint_of(run, placer, liveness, colouring, modules)
    return piece and with_prologue(piece, prologue, run, placer, modules)


def _after_a_write(job: Job) -> list[Node]:
    """Up to the first write to an input, torch can run the graph again for an error's handlers."""
    aliases, operations = Aliases(job.graph), job.graph.parts()[1]
    first = next((at for at, node in enumerate(operations) if aliases.writes_input(node)), None)
    return [] if first is None else operations[first:]


def _place(
    job: Job, advice: Advice, liveness: Liveness, colours: Mapping[Node, int], must_leave: Veto
) -> tuple[InterceptingPlacer, list[Run]]:
    with following(job.graph, advice.modes) as advance:
        placer = InterceptingPlacer(job, advice, colours, must_leave)

        def place(node: Node, open_runs: Sequence[Run]) -> Run | None:
            advance(node)
            return placer.place(node, open_runs)

        env = placer.fakes.env
        env.keeps_free = job.graph.has_changed
        try:
            return placer, find_groups(liveness, place)
        finally:
            env.keeps_free = None


def _escapes(job: Job, placer: Placer, liveness: Liveness) -> list[Any]:
    """The steps of the tensors that the program can still reach."""
    if not placer.steps:
        return []
    inputs, operations, outputs = job.graph.parts()
    escaping = [*inputs, *[node for node in nodes_in(outputs) if not node.facts.is_dead]]
    escaping += [node for node in operations if liveness.is_held_after(node, node)]
    tensors = tensors_in([placer.values.get(node) for node in escaping])
    with placer.fakes.mode:  # The step of a view is made anew after a write.
        return [x.grad_fn for x in tensors]


def _colouring(placer: Placer, escapes: list[Any]) -> Colouring:
    roots = dict.fromkeys([*placer.handed_over, *escapes])
    colours = colours_of(placer.steps, roots)
    for node, colour in colours.items():  # A write cuts off the step that a view had before.
        views = [x for x in tensors_in(placer.values.get(node)) if x._base is not None]
        if not colour and views and views[0]._version:
            colours[node] = _REWRITTEN
    return Colouring(colours, {node for node, step in placer.steps.items() if step in roots})


def _saving_their_results(runs: list[Run], placer: Placer, escapes: list[Any]) -> dict[Node, str]:
    """Such as `tanh`, if its result escapes: a second derivative passes through that tensor."""
    visible = set(filter(None, escapes))
    return {
        node: Left.OWN_RESULT
        for run in runs
        for node in run.members
        if placer.steps.get(node) in visible
        and not run.saves[node].isdisjoint(map(storage_of, tensors_in(run.results[node])))
    }
