"""The tensors that `torch.func` wraps around others while one of its transforms runs."""

from __future__ import annotations

from typing import Any

from graphlift.adapters.torch import private

_NAMES = private.find_all(
    "maybe_current_level is_functorch_wrapped_tensor is_dead_tensor_wrapper get_unwrapped",
    "_C._functorch.",
)
_level, is_wrapper, _is_dead, _unwrap = _NAMES
ARE_KNOWN = None not in _NAMES
# The Python of the transforms. What it calls in C has rules, in `transforms.py`.
MODULES = frozenset(
    f"torch._functorch.{name}"
    for name in ("functional_call", *["apis", "vmap", "eager_transforms", "utils"] * ARE_KNOWN)
)


def is_transforming() -> bool:
    return _level() is not None


def is_live(tensor: Any) -> bool:
    """Whether it is a wrapper of a transform that is running. No input of a graph is."""
    return ARE_KNOWN and is_transforming() and is_wrapper(tensor) and not _is_dead(tensor)


def innermost(tensor: Any) -> Any:
    """The tensor that holds its elements."""
    while ARE_KNOWN and is_wrapper(tensor):
        tensor = _unwrap(tensor)
    return tensor
