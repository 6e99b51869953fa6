"""A backward pass that raises in the middle of a piece.

Torch accumulates a leaf's gradient as soon as it is complete, so an error finds some of them done.
A step that raises delivers nothing. So the piece's step returns the complete ones, and the error is
deferred to a *gate*: a step of our own, for a copy or an alias, between the piece and an input.

The engine runs the ready step with the highest sequence number. That of a leaf is the highest of
all, and a gate was made just before the piece, so it comes ahead of every step of the program's.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

_FIRST, _LAST = 2**64 - 1, 0  # sequence numbers


def deferring_errors(
    differentiate: Callable[[], dict[int, Any]],
    inputs: Sequence[Any],
    onward: Mapping[int, Any],
    gated: Collection[int],
) -> dict[int, Any]:
    """The gradients that `differentiate()` gives, by position. If it raises, the complete ones.

    `onward` has the step that the pass goes on to from each input. At `gated`, that is a gate.
    """
    complete: dict[int, Any] = {}
    with contextlib.ExitStack() as hooks:
        for at, step in onward.items():
            if _is_leaf(step.next_functions[0][0] if at in gated else step):
                if inputs[at].grad_fn is not None:  # It stands for the leaf.
                    inputs[at].grad_fn._set_sequence_nr(_FIRST)
                note = functools.partial(complete.__setitem__, at)
                hooks.enter_context(inputs[at].register_hook(note))
        try:
            return differentiate()
        except RuntimeError as error:
            rest = {step for at, step in onward.items() if at not in complete}
            done = {onward[at] for at in complete} - rest
            gates = rest.intersection(map(onward.get, gated))
            if not (done and gates):
                raise
            _defer(error, done, set(filter(_is_leaf, rest)), gates)
            return complete


def _is_leaf(step: Any) -> bool:
    return hasattr(step, "variable")


def _defer(error: Exception, done: set[Any], incomplete: set[Any], gates: set[Any]) -> None:
    """Have the pass visit the steps `done`, and raise at a gate before the `incomplete` leaves."""
    undo, this_pass = contextlib.ExitStack(), torch._C._current_graph_task_id()

    def fail(grads: Any) -> None:
        undo.close()
        if torch._C._current_graph_task_id() == this_pass:  # Otherwise a hook has raised first.
            raise error

    for step in done | incomplete:
        undo.callback(step._set_sequence_nr, step._sequence_nr())
        step._set_sequence_nr(_FIRST if step in done else _LAST)
    for gate in gates:
        undo.enter_context(gate.register_prehook(fail))
