"""`Tensor.register_hook` and `retain_grad`, as nodes.

A hook belongs to the step of autograd's graph that the tensor has at that moment, and a later write
gives it another. So a node reserves the hook's place there and then. The hook itself may be a new
closure, which exists only once the graph has run, so an effect puts it in that place. No backward
pass comes in between, since that is a break.
"""

from __future__ import annotations

from typing import Any

from torch.utils.hooks import RemovableHandle

from graphlift.adapters.torch import private, wrappers
from graphlift.adapters.torch.tensors import DESCRIBED, TORCH
from graphlift.arrays.operations import Operation
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, rule
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.recorder.operations import record
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Value

_register_hook = private.find("Tensor.register_hook")
_retain_grad = private.TensorBase.retain_grad
_NEW_HANDLE = private.find("utils.hooks.RemovableHandle.__init__")
_COUNTER = "next_id"  # of `RemovableHandle`
if not {"hooks_dict_ref", "id", _COUNTER} <= set(
    (_NEW_HANDLE and _NEW_HANDLE.__code__.co_names) or ()
):
    _register_hook = None


class _Handles:
    """A node counts a handle at once, and interpreted code after the graph. They can't be mixed."""

    has_node = False


def _no_hook(gradient: Any) -> None:
    return None


def reserve_hook(tensor: Any) -> Any:
    return _register_hook(tensor, _no_hook)


def retain_grad(tensor: Any) -> None:
    _retain_grad(tensor)


def _put_hook(handle: Any, hook: Any, tensor: Any) -> None:
    """It takes the tensor so that back ends see that escape."""
    if (hooks := handle.hooks_dict_ref()) is not None:
        hooks[handle.id] = hook


def _register(tensor: Any, hook: Any) -> Any:
    """A stand-in, since a rule must do nothing after its impure operation."""
    handle = reserve_hook(tensor)
    _put_hook(handle, hook, tensor)
    return handle


for _function in (reserve_hook, retain_grad):
    DESCRIBED[id(_function)] = Operation(data=(0,), stateful=True, opaque=True)


def _can_watch(trace: Trace, tensor: Value) -> bool:
    """A transform differentiates within the graph, and a checkpoint runs its region twice."""
    guard_ambient(trace, TORCH)
    if array_adapter(tensor) is not TORCH or trace.speculating or wrappers.is_transforming():
        return False
    real = guard_metadata(trace, tensor, TORCH, element_only=True)
    return bool(real.requires_grad) and wrappers.innermost(real) is real


@rule(_register_hook, keywords=True)
def register_hook(trace: Trace, tensor: Value, /, hook: Value) -> Result | None:
    if not _can_watch(trace, tensor) or id(RemovableHandle) in trace.class_writes.get(_COUNTER, ()):
        return None
    return run(trace, _register, tensor, hook)


@rule(reserve_hook)
def reserve(trace: Trace, tensor: Value) -> Value:
    trace.state(_Handles).has_node = True
    return record(trace, TORCH, reserve_hook, [tensor])


@rule(_put_hook)
def put(trace: Trace, *values: Value) -> Value:
    trace.act(Recipe(_put_hook, tuple([value.ref for value in values])), *values)
    return NONE


@rule(_NEW_HANDLE, keywords=True)
def new_handle(trace: Trace, /, *args: Value, **kwargs: Value) -> None:
    if trace.state(_Handles).has_node:
        raise Break(Reason.UNKNOWN_CALL, "RemovableHandle, after a tensor's hook")


@rule(_retain_grad)
def retain(trace: Trace, tensor: Value) -> Value | None:
    return record(trace, TORCH, retain_grad, [tensor]) if _can_watch(trace, tensor) else None
