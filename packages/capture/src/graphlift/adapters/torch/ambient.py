"""The state of torch on which its operations depend, as calls that read it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from graphlift.adapters.torch import private
from graphlift.adapters.torch.private import binding

Reading = tuple[Callable[..., Any], tuple[Any, ...]]

is_grad_enabled = binding("is_grad_enabled")
is_inference_enabled = binding("is_inference_mode_enabled")
is_autocast_enabled = binding("is_autocast_enabled")
is_autocast_cached = binding("is_autocast_cache_enabled")
autocast_dtype = binding("get_autocast_dtype")
default_dtype = binding("get_default_dtype")
_increment, _decrement = (
    binding("autocast_increment_nesting"),
    binding("autocast_decrement_nesting"),
)
AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
_SETTINGS = (
    *(is_grad_enabled, is_inference_enabled, default_dtype),
    *(private.is_deterministic, private.is_any_autocast_enabled),
)
AUTOCAST: tuple[Reading, ...] = (
    *[(is_autocast_enabled, (device,)) for device in AUTOCAST_DEVICES],
    *[(autocast_dtype, (device,)) for device in AUTOCAST_DEVICES],
)
# Whether one reading tells that autocast is off. "Any" leaves Apple's GPU out.
_HAS_SUMMARY = private.is_any_autocast_enabled and not torch.backends.mps.is_built()


def has_opaque_mode() -> bool:
    """One that runs the user's code below the operations, or gives tensors its own meaning."""
    return any(read(*args) != idle for (read, args), idle in private.MODES.items())


def intercepted() -> bool:
    """Whether the program could tell that a tensor is looked at. A default device doesn't."""
    if has_opaque_mode():
        return True
    modes = [private.mode_at(at) for at in range(private.count_modes())]
    return any(type(mode) is not private.DeviceContext for mode in modes)


def readings() -> list[Reading]:
    if has_opaque_mode():
        return [(has_opaque_mode, ())]
    found = [*private.MODES, *[(read, ()) for read in _SETTINGS if read], *private.CUDA]
    if not _HAS_SUMMARY or private.is_any_autocast_enabled():
        found += AUTOCAST
    if private.has_cuda_started():  # Asking any sooner would start CUDA.
        found += private.STARTED_CUDA
    return found


def autocast_depth() -> int:
    """How many `autocast` blocks are open. Torch only tells that when it changes."""
    _increment()
    return int(_decrement())


# What can be a node: each function that sets state, with the getter of the same state. A setter
# takes the getter's arguments, and then the value.
SETTERS: dict[Any, Any] = {
    private.set_grad_enabled: is_grad_enabled,
    binding("set_autocast_enabled"): is_autocast_enabled,
    binding("set_autocast_dtype"): autocast_dtype,
    binding("set_autocast_cache_enabled"): is_autocast_cached,
}
# And each that takes no argument, with its inverse.
STEPS: dict[Any, Callable[[], Any]] = {
    _increment: _decrement,
    _decrement: _increment,
    binding("clear_autocast_cache"): lambda: None,  # Clearing a cache needs no undoing.
}


def enter_inference(mode: bool) -> Any:
    scope = private.InferenceMode(mode)
    scope.__enter__()
    return scope


def leave_inference(scope: Any) -> None:
    scope.__exit__(None, None, None)


CHANGES = frozenset(map(id, (*SETTERS, *STEPS, enter_inference, leave_inference)))


def undoing(function: Any, args: tuple[Any, ...]) -> Callable[[], Any]:
    """What will take back a setter or a step that is about to be called."""
    if function in STEPS:
        return STEPS[function]
    return functools.partial(function, *args[:-1], SETTERS[function](*args[:-1]))
