"""The place in a module for a compiled call, which `Module.compile` fills."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.nn import Module

from graphlift.adapters.torch import private
from graphlift.adapters.torch.private import CALL_IMPL
from graphlift.arrays.adapter import OwnCall

_MODULE_CALL = private.module_call


def _call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(self, CALL_IMPL)(*args, **kwargs)


def _call_from_outside(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(self).__call__ is _MODULE_CALL:
        return getattr(self, CALL_IMPL)(*args, **kwargs)
    return self(*args, **kwargs)


def _is_interchangeable(module: Any, method: Callable[..., Any]) -> bool:
    is_torch_s = vars(Module).get(getattr(method, "__name__", "")) is method
    return type(module).__call__ is _MODULE_CALL and not is_torch_s


OWN_CALL = OwnCall(private.COMPILED_CALL, _call, _call_from_outside, _is_interchangeable)
