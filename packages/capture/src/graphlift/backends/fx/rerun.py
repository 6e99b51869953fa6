"""Running a piece again with torch, for a backward pass that its compiled code can't make.

A compiled backward can't be differentiated. It also reads, checks and frees all that the piece has
saved, whereas a *partial* pass, by some of the inputs, visits only the operations that lead from
those. So torch runs the piece again from its inputs, and differentiates that:

- under `create_graph=True`;
- once the program has written to a tensor that was saved. Torch then raises only if the pass needs
  that tensor. The piece runs from *snapshots*, which are copies of its inputs as they were;
- after a partial pass that didn't retain the graph, and has freed only a part of it in plain torch;
- in a pass that also comes through a gradient which was computed with `create_graph=True`.

Dropout must drop the same elements again, so a piece also returns its masks, which it saves anyway.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.graph import GradientEdge

from graphlift.backends.fx.blueprints import Roles
from graphlift.backends.fx.deferral import deferring_errors
from graphlift.backends.fx.second_order import Collector, Contribution, inner_steps
from graphlift.extend import Node, Piece, extract

Edge = tuple[Any, int]  # in autograd's graph: a step, and which of its results
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
_is_whole_pass = torch.autograd.Variable._execution_engine.is_checkpoint_valid
_saving_hooks = functools.partial(torch._C._autograd._top_saved_tensors_default_hooks, True)


def dropouts_in(members: Sequence[Node]) -> list[Node] | None:
    """None if there is any other random draw, which can't be repeated."""
    draws = [node for node in members if node.effects.random]
    is_plain = all(node.target is torch.dropout and len(node.inputs) == 1 for node in draws)
    return draws if is_plain and all(len(node.args) == 3 for node in draws) else None


def _masked(x: Any, p: float, mask: Any) -> Any:
    return x * mask * (1 / (1 - p) if p < 1 else 0)


class Rerun:
    """A piece as torch's own operations."""

    def __init__(self, piece: Piece, roles: Roles, device: str) -> None:
        graph = extract(piece.args, piece.members, piece.results)
        draws = dropouts_in(graph.parts()[1]) or []
        for node in draws:
            node.target, node.args = _masked, (*node.args[:2], graph.placeholder("mask"))
        self._function, self.masks, self.roles = graph.to_callable(), len(draws), roles
        self._autocast: Callable[[], Any] = contextlib.nullcontext
        if torch.amp.is_autocast_available(device):
            state = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
            self._autocast = functools.partial(torch.autocast, device, *state)

    def __call__(self, *inputs: Any) -> Any:
        with self._autocast():
            return self._function(*inputs)


class Forward:
    """What one call of a piece keeps in order to run again. It is made before the call."""

    def __init__(self, rerun: Rerun, inputs: list[Any], gated: list[int]) -> None:
        self._rerun, self._inputs, self._gated = rerun, list(inputs), gated
        self._collector: Collector | None = None
        for at in rerun.roles.written:
            self._inputs[at] = inputs[at].clone()
        self._masks: Sequence[Any] = ()
        self._snapshots: dict[int, Any] = {}
        self._saved: Sequence[int] = ()
        self._history: dict[int, Edge] = {}  # A later write may give an input another.
        self._watched: list[tuple[int, Any, int]] = []  # a position, its tensor and its version
        self._freed: list[set[Edge]] = []  # what each partial pass led to, if it freed the graph

    def take_back(self, inputs: list[Any]) -> None:
        """Undo the call's writes."""
        for at in self._rerun.roles.written:
            inputs[at].data.copy_(self._inputs[at])

    def finish(self, results: Sequence[Any]) -> None:
        roles, inputs = self._rerun.roles, self._inputs
        self._masks = results[len(results) - self._rerun.masks :]
        tensors = [(at, inputs[at]) for at in roles.read if not inputs[at].is_inference()]
        self._history = {at: (x.grad_fn, x.output_nr) for at, x in tensors if x.grad_fn is not None}
        if _saving_hooks() is None:  # Torch checks no version of what a hook has packed.
            self._snapshots = {at: inputs[at].clone() for at in roles.snapshots}
            self._saved, count = roles.saved, len(inputs)
            tensors += [(at, results[at - count].detach()) for at in roles.saved if at >= count]
        self._watched = [(at, one, one._version) for at, one in tensors]

    def backward(self, step: Any, given: list[Any], compiled: Callable[[], Any]) -> Any:
        """What the step returns, from the gradients `given` for the results."""
        changed, inner = self._changed(), self._collector.take() if self._collector else []
        if torch.is_grad_enabled() or self._freed or inner or not changed.isdisjoint(self._saved):
            found = self._by_torch(step, given, inner, changed)  # Even if inexact, for its errors.
            return found if self._is_exact(changed) else compiled()
        try:
            return compiled()
        except RuntimeError as error:  # The compiler may have saved what torch doesn't.
            if not (self._is_exact(changed) and "modified by an inplace operation" in str(error)):
                raise
        return self._by_torch(step, given, inner, changed)

    def _changed(self) -> set[int]:
        return {at for at, one, version in self._watched if one._version != version}

    def _is_exact(self, changed: set[int]) -> bool:
        """Whether running again gives the values of the call."""
        return all(at in self._snapshots or at >= len(self._inputs) for at in changed)

    def outlives_pass(self, step: Any) -> bool:
        """Whether a later pass can still go through some of the piece. It notes the present one."""
        if _keeps_graph():
            return True
        if _is_whole_pass():
            return False
        self._freed.append(needed := _needed_edges(step))
        return needed != set(_edges(step))

    def _by_torch(
        self, step: Any, given: list[Any], inner: list[Contribution], changed: set[int]
    ) -> tuple[Any, ...]:
        with torch.enable_grad():
            own, edges = self._own_inputs(changed)
            results = self._rerun(*own, *self._masks)
        roots = [pair for pair in zip(results, given, strict=False) if pair[1] is not None]
        steps = inner_steps(results, own) if inner or torch.is_grad_enabled() else []

        def gradients(needed: set[Edge], **options: bool) -> dict[int, Any]:
            wanted = [at for at, edge in edges.items() if edge in needed]
            if not (roots and wanted):
                return {}
            outputs, grads = zip(*roots, strict=True)
            inputs = [own[at] for at in wanted]
            found = torch.autograd.grad(outputs, inputs, grads, allow_unused=True, **options)
            return dict(zip(wanted, found, strict=True))

        for needed in self._freed:
            gradients(needed)
        roots += [(GradientEdge(steps[one.place], one.result), one.gradient) for one in inner]
        tensors, needed = [*own, *results], _needed_edges(step)
        torch.autograd.graph.increment_version([tensors[at] for at in changed])
        whole = functools.partial(gradients, needed, create_graph=torch.is_grad_enabled())
        if self._is_exact(changed):
            onward = {at: edge[0] for at, edge in edges.items() if edge in needed}
            found = deferring_errors(whole, own, onward, self._gated)
        else:
            found = whole()
        if torch.is_grad_enabled():
            self._collector = self._collector or Collector(step)
            self._collector.watch(steps, self._repeatable())
        totals = _totals(edges, found)
        returned = (totals.pop(edge, None) for edge in _edges(step))
        return tuple([next(returned) if needs else None for needs in step.needs_input_grad])

    def _repeatable(self) -> Callable[[], bool]:
        """It tells whether running again would still build the same graph, with the same values."""
        reference, tracked = weakref.ref(self), self._tracked()

        def is_repeatable() -> bool:
            if (forward := reference()) is None:
                return False
            return forward._tracked() == tracked and forward._is_exact(forward._changed())

        return is_repeatable

    def _tracked(self) -> list[bool]:
        return [getattr(one, "requires_grad", False) for one in self._inputs]

    def _own_inputs(self, changed: set[int]) -> tuple[list[Any], dict[int, Edge]]:
        """A view or a copy of each, so that no gradient goes from one input on to another."""
        own, edges = list(self._inputs), {}
        for at, one in enumerate(self._inputs):
            snapshot = self._snapshots.get(at) if at in changed else None
            if at in changed or at in self._rerun.roles.written:
                own[at] = (one if snapshot is None else snapshot).clone()
            elif getattr(one, "requires_grad", False):
                own[at] = one.view_as(one)
            if at in self._history:
                edges[at] = self._history[at]
                if not own[at].requires_grad:  # `detach_` has cut it off.
                    own[at] = own[at].detach().requires_grad_()
            elif getattr(own[at], "requires_grad", False):
                edges[at] = (own[at] if snapshot is None else snapshot).grad_fn.next_functions[0]
        return own, edges


def _totals(edges: dict[int, Edge], gradients: dict[int, Any]) -> dict[Edge, Any]:
    totals: dict[Edge, Any] = {}
    for at, edge in edges.items():
        if (gradient := gradients.get(at)) is not None:
            totals[edge] = totals[edge] + gradient if edge in totals else gradient
    return totals


def _edges(step: Any) -> list[Edge]:
    return [edge for edge in step.next_functions if edge[0] is not None]


def _needed_edges(step: Any) -> set[Edge]:
    """Those whose gradient the present pass uses."""
    return {edge for edge in _edges(step) if _is_needed(edge[0])}


def _is_needed(step: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(step))
    except RuntimeError:  # Torch refuses to answer for a leaf that `autograd.grad` asks for.
        return True
