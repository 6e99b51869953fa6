"""The backward pass through a piece: its settings, and what surrounds its compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch import config

from graphlift.backends.fx import tangents
from graphlift.backends.fx.blueprints import Gradients
from graphlift.backends.fx.layouts import storage_of
from graphlift.backends.fx.rerun import Forward, Rerun
from graphlift.extend import Piece, failures

_SETTINGS = {
    "donated_buffer": False,  # It would overwrite what a second pass needs.
    "treat_parameters_as_free_to_save": False,  # Each that torch doesn't save needs a copy.
    "backward_pass_autocast": "off",  # and not as in the forward pass
}


def backward_settings() -> Any:
    return config.patch({name: value for name, value in _SETTINGS.items() if hasattr(config, name)})


class Differentiable:
    """A piece whose result at `first` has a gradient.

    It gets copies of the inputs at `copied`. Torch wouldn't save those, so the program may write to
    them before the backward pass; but a compiler may save them, to compute other values again. One
    at `optional` is copied only if the first call shows that it is saved.
    """

    def __init__(self, piece: Piece, gradients: Gradients) -> None:
        self._first, self._escaping, self._copied, self._optional, roles, device = gradients
        self._piece, self._rerun = piece.function, roles and Rerun(piece, roles, device)

    def __call__(self, *given: Any) -> Any:
        inputs = list(given)
        for at in self._copied:
            inputs[at] = inputs[at].clone()
        forward = None
        if self._rerun:
            gated = self._rerun.roles.gated
            for at in gated:
                inputs[at] = torch.ops.aten.alias.default(inputs[at])
            forward = Forward(self._rerun, inputs, [*self._copied, *gated])
        try:
            results = self._piece(*inputs)
        except failures():
            if forward:
                forward.take_back(inputs)
            raise
        step = results[self._first].grad_fn
        cls: Any = getattr(step, "_forward_cls", None)
        if hasattr(cls, "_aot_id"):  # It is AOTAutograd's.
            cls.metadata.bw_donated_idxs = []  # It takes its None for some.
            if type(cls.backward) is not _Interception:
                cls.backward = _Interception(cls)
            step.graphlift_backward = _Backward(step, results, forward)
        if self._optional:
            self._keep_saved(getattr(step, "_raw_saved_tensors", ()), inputs)
        later = {id(x): x for at in self._escaping if (x := results[at]).output_nr}
        if not later:
            return results
        renumbered = {key: _OnlyResult.apply(x) for key, x in later.items()}
        return [renumbered.get(id(x), x) for x in results]

    def _keep_saved(self, saved: Sequence[Any], inputs: list[Any]) -> None:
        tensors = [one.data for one in saved if one.data is not None]
        if all(map(torch.is_tensor, tensors)):  # Otherwise a hook has packed them.
            held = set(map(storage_of, tensors))
            spared = {at for at in self._optional if storage_of(inputs[at]) not in held}
            self._copied, self._optional = [at for at in self._copied if at not in spared], set()


class _OnlyResult(torch.autograd.Function):  # type: ignore[misc]
    """The same memory and version, as the first result of a step, which most tensors are.

    Torch crashes on a write to a later result of a step, if that retains its gradient.
    """

    @staticmethod
    def forward(step: Any, result: Any) -> Any:
        step.set_materialize_grads(False)
        return result.detach()

    @staticmethod
    def backward(step: Any, gradient: Any) -> Any:
        return gradient


class _Interception:
    """Takes the place of `backward` in the class that AOTAutograd has made for a piece."""

    def __init__(self, cls: Any) -> None:
        self._compiled, self._is_boxed = cls.backward, getattr(cls, "boxed_grads_call", False)

    def __call__(self, step: Any, *args: Any) -> Any:
        if not hasattr(step, "graphlift_backward"):
            return self._compiled(step, *args)
        grads = args[0] if self._is_boxed else list(args)
        return step.graphlift_backward(step, grads, functools.partial(self._run, step))

    def _run(self, step: Any, grads: list[Any]) -> Any:
        return self._compiled(step, grads) if self._is_boxed else self._compiled(step, *grads)


class _Backward:
    """The backward passes through one call of a piece. Its step holds it, and not the reverse."""

    def __init__(self, step: Any, results: Sequence[Any], forward: Forward | None) -> None:
        self._places = [one.output_nr if one.grad_fn is step else None for one in results]
        self._forward = forward
        self._absent: list[int] = []
        if forward:
            forward.finish(results)
            step.register_prehook(self._note_absent)

    def _note_absent(self, grads: Sequence[Any]) -> None:
        """After this hook, torch puts zeros in the place of a gradient that is None."""
        self._absent = [at for at, grad in enumerate(grads) if grad is None]

    def __call__(self, step: Any, grads: list[Any], run: Callable[[list[Any]], Any]) -> Any:
        def compiled() -> Any:
            return tangents.keeping_aliases(run, step, grads, self._places)

        if (forward := self._forward) is None:
            return compiled()
        given = [None if at is None or at in self._absent else grads[at] for at in self._places]
        found = forward.backward(step, given, compiled)
        if not forward.outlives_pass(step):
            self._forward = None
        return found
