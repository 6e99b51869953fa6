"""A backward pass that reaches both a piece and a gradient that was computed through it.

Under `create_graph=True` torch runs the piece again, so there are two graphs where plain torch has
one: the piece's step, and the *inner* steps of that run. Plain torch adds the gradients that meet
at an operation, and then goes on with their sum. Going on with each would give `inf - inf` in the
place of an infinity. So in a pass that visits both, the inner steps hand what they get to the
piece's step, which runs after them, and differentiates one graph from all of those gradients.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch


class Contribution(NamedTuple):
    place: int  # among the inner steps
    result: int  # which of that step's results it is the gradient of
    gradient: Any


def inner_steps(results: Sequence[Any], inputs: Iterable[Any]) -> list[Any]:
    """The steps between these tensors, in an order that is the same for each run."""
    seen = {None, *[getattr(one, "grad_fn", None) for one in inputs]}
    steps, waiting = [], [one.grad_fn for one in results]
    while waiting:
        if (step := waiting.pop()) not in seen and step.next_functions:
            seen.add(step)
            steps.append(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    return steps


class Collector:
    """Of what reaches the inner steps of one call of a piece."""

    def __init__(self, step: Any) -> None:
        self._step = weakref.ref(step)
        self._pass, self._found = -1, list[Contribution]()
        self._finished = -1  # the latest pass in which the piece's step has run

    def watch(self, steps: Sequence[Any], can_run_again: Callable[[], bool]) -> None:
        for place, inner in enumerate(steps):
            inner.register_prehook(functools.partial(self._collect, place, can_run_again))

    def _collect(self, place: int, can_run_again: Callable[[], bool], grads: Sequence[Any]) -> Any:
        step, now = self._step(), torch._C._current_graph_task_id()
        if step is None or now == self._finished or not torch._C._will_engine_execute_node(step):
            return None
        if now != self._pass:
            self._pass, self._found = now, []
        if not can_run_again():
            return None
        self._found += [Contribution(place, *one) for one in enumerate(grads) if one[1] is not None]
        return (None,) * len(grads)

    def take(self) -> list[Contribution]:
        """What the present pass has brought. From now on, it goes through the inner steps."""
        self._finished = torch._C._current_graph_task_id()
        found, self._found = self._found, []
        return found if self._pass == self._finished else []
