"""Putting compiled functions in the place of groups of nodes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphlift.interruptions import failures
from graphlift.ir import ArraySpec, Facts, Graph, Node, map_nodes
from graphlift.ir.codegen import Progress, progress_at
from graphlift.passes.aliasing import Aliases
from graphlift.passes.extraction import extract
from graphlift.passes.side_exits import Continuations, Runner, SideExit

_LEFT = "the back end can't compile it, or would gain nothing by that"


class Piece(NamedTuple):
    """`function(*args)` gives the tuple of `results`, in the place of the last of `members`.

    Each argument has the class, dtype and rank of its node's example. If one hasn't, or if the
    function raises `SideExit`, the library runs these members, and other pieces run as usual.
    """

    members: Sequence[Node]
    function: Runner
    args: Sequence[Any]
    results: Sequence[Node]
    kept: Sequence[Node] = ()  # members that the library runs all the same, after it
    is_atomic: bool = False  # whether it has had no effect if it raises; the library then runs it


def splice(graph: Graph, pieces: Sequence[Piece], restarts: bool = True) -> Runner:
    """The graph's callable, with the pieces in it. The graph itself stays as it is.

    An error that comes before any effect which the program could see becomes a side exit at the
    start. `restarts=False` lets it pass, as a region must if its library calls it.
    """
    inputs, operations, outputs = graph.parts()
    by_last = {piece.members[-1]: piece for piece in pieces}
    compiled = {node for piece in pieces for node in piece.members}
    graph.uncompiled = {n: graph.uncompiled.get(n, _LEFT) for n in operations if n not in compiled}
    if not pieces:
        return graph.to_callable()
    host, aliases = Graph(), Aliases(graph)
    copies: dict[Node, Node] = {}
    for node in inputs:
        host.add_copy(node, copies, as_input=True)
    ends: dict[Node | None, Node] = {}  # for each place in the graph, the same place in the host
    restartable = None  # the host's nodes before the first that commits
    for node in operations:
        members = by_last[node].members if node in by_last else [] if node in compiled else [node]
        if restartable is None and any(_commits(n, aliases, n in compiled) for n in members):
            restartable = host.nodes
        if node in by_last:
            _add_piece(host, by_last[node], copies, graph.report)
        elif members:
            host.add_copy(node, copies)
        ends[node] = host.last
    ends[graph.last] = host.output(map_nodes(outputs, copies.__getitem__))
    for node, copy in copies.items():
        copy.held_until = ends.get(node.held_until)
    run = host.to_callable()
    if not restarts:
        return run
    catch_up = functools.partial(_catch_up, operations, pieces, copies)
    return _restarting(run, host.nodes if restartable is None else restartable, catch_up)


def _commits(node: Node, aliases: Aliases, is_compiled: bool) -> bool:
    """Whether the program could tell that it ran twice. Compiled code may draw in its own way."""
    effects = node.effects
    return effects.opaque or (effects.random and not is_compiled) or aliases.writes_input(node)


def _add_piece(host: Graph, piece: Piece, copies: dict[Node, Node], report: Any) -> None:
    function, library = piece.function, Continuations(piece.args, piece.members, piece.results)

    # No guard covers these, and array data may decide their class, dtype or rank.
    computed = [
        (at, n) for at, n in enumerate(piece.args) if type(n) is Node and not n.facts.source
    ]
    unproven = [(at, node.example) for at, node in computed if not node.is_static]

    def compiled(*args: Any) -> Sequence[Any]:
        try:
            for at, example in unproven:
                if not _is_like(args[at], example):
                    raise SideExit
            return function(*args)
        except SideExit as exit:
            rest, faults = library.after(exit), []
        except failures() as error:
            if not piece.is_atomic:
                raise
            rest, faults = library.after(SideExit()), [error.with_traceback(None)]
        results = rest(*args)
        if faults and report is not None:
            report(faults.pop())
        return results

    call = host.call_function(compiled, map_nodes(list(piece.args), copies.__getitem__))
    # Deopt takes an error in it to come from its first effect, or else from its start.
    first = next((node for node in piece.members if not node.is_pure), piece.members[0])
    call.facts = Facts(first.facts.recorded, first.origin)
    for at, node in enumerate(piece.results):
        copies[node] = host.call_function(operator.getitem, (call, at))
        copies[node].facts = node.facts
    for node in piece.kept:
        host.add_copy(node, copies)


def _is_like(value: Any, example: Any) -> bool:
    if isinstance(example, ArraySpec) and type(value) is example.type:
        array: Any = value
        return bool(array.dtype == example.dtype and len(array.shape) == len(example.shape))
    return type(value) is getattr(example, "type", type(value))


def _catch_up(
    operations: list[Node], pieces: Sequence[Piece], copies: dict[Node, Node], progress: Progress
) -> Callable[[], object] | None:
    """If pieces have sunk past the operation that failed, a call that leads to the same error.

    In it the library runs the members that come earlier in the program, and then that operation.
    """
    failed = next((node for node, copy in copies.items() if copy is progress.node), None)
    if failed is None or not failed.is_pure or any(failed in piece.members for piece in pieces):
        return None
    earlier = dict.fromkeys(operations[: operations.index(failed)])
    waiting = {n for piece in pieces if piece.members[-1] not in earlier for n in piece.members}
    if not (sunk := [node for node in earlier if node in waiting]):
        return None
    live = {node: progress.values[copy] for node, copy in copies.items() if copy in progress.values}
    rest = extract(list(live), [*sunk, failed], sunk).to_callable()
    return functools.partial(rest, *live.values())


def _restarting(
    host: Runner,
    restartable: list[Node],
    catch_up: Callable[[Progress], Callable[[], object] | None],
) -> Runner:
    def run(*inputs: Any) -> Sequence[Any]:
        try:
            return host(*inputs)
        except failures() as error:
            progress = next(progress_at(error), None)
            if progress is not None and progress.node in restartable:
                for node in reversed(restartable[: restartable.index(progress.node)]):
                    if (change := node.facts.declared.ambient) is not None:
                        change.undo(progress.values.get(node))
                raise SideExit from error
            if progress is None or (fail := catch_up(progress)) is None:
                raise
            errors = [error]
        fail()  # Out here, its error doesn't have the first one as its context.
        raise errors.pop()

    return run
