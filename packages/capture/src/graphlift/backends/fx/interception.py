"""Placing the operations that torch must run because of what surrounds them or is in them."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence

from graphlift.backends.fx.ambient import modes_at
from graphlift.backends.fx.blueprints import Advice
from graphlift.backends.fx.placement import Left, Placer, Veto
from graphlift.backends.fx.runs import Run
from graphlift.extend import Job, Node

_UNWRAPPING = ("_remove_batch_dim", "_unwrap_for_grad")
_WATCHING = ("reserve_hook", "retain_grad")


class Kept(enum.StrEnum):
    TRANSFORM = "it is inside a transform of torch.func"
    KERNEL = "the program chooses its kernel"
    REGION = "it calls a function that it is given"


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", ""))


class InterceptingPlacer(Placer):
    """None of these runs on fake tensors, which know of no level.

    Their `kernels` for attention are those that the graph has left in force.
    """

    def __init__(
        self, job: Job, advice: Advice, colours: Mapping[Node, int], must_leave: Veto
    ) -> None:
        super().__init__(job, advice, colours, must_leave)
        self.modes, self.kernels = modes_at(job.graph, advice.modes), advice.modes[-1].kernels
        self.foreign = self._foreign
        self.unwrapped: set[Node] = set()  # the plain tensors that come out of a transform

    def place(self, node: Node, open_runs: Sequence[Run]) -> Run | None:
        modes, name = self.modes[node], name_of(node)
        is_known = not self._is_lost and self.values.keys() >= node.inputs.keys()
        if node.effects.ambient is not None:
            return super().place(node, open_runs)
        if modes.levels:
            self._leave_transformed(node, is_outermost=modes.levels == 1)
        elif name in _WATCHING:  # The step that its tensor has now must be one in plain torch.
            self._hand_over(node, Left.AUTOGRAD)
        elif name == "flex_attention" and node.regions:
            self._leave_unfaked(node, Kept.REGION, has_grad=False)
        elif "attention" in name and modes.kernels != self.kernels and is_known:
            self._leave_unfaked(node, Kept.KERNEL, has_grad=False)
        else:
            return super().place(node, open_runs)
        return None

    def _leave_transformed(self, node: Node, is_outermost: bool) -> None:
        """Only what the outermost level unwraps is sure to be a plain tensor."""
        self._writers.discard(node)
        if node.effects.writes or node.effects.opaque:
            self._leave_unknown(node, Kept.TRANSFORM)
        else:
            self._hand_over(node, Kept.TRANSFORM)
        if is_outermost and name_of(node) in _UNWRAPPING:
            self.unwrapped.add(node)
            self._assume(node, node)
