"""`autograd.Function` and `checkpoint` as single nodes.

The function that they wrap is traced into a region, which torch's own machinery then runs. So
autograd records what it would have, and a `backward` is the user's own, run as plain Python.
"""

from __future__ import annotations

import dis
import inspect
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import Function
from torch.autograd.function import FunctionCtx

from graphlift.adapters.torch import attention, hooks, private, transforms, wrappers
from graphlift.adapters.torch.state import grad_disabled
from graphlift.adapters.torch.tensors import TORCH
from graphlift.interp.iteration import listed
from graphlift.interp.machine import Machine
from graphlift.interp.registry import rule
from graphlift.interruptions import failures
from graphlift.ir import Node
from graphlift.markers import graph_break
from graphlift.passes.extraction import free_inputs, region_of
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operands import Lowering, array_adapter, node_of
from graphlift.regions.results import (
    has_handlers,
    leaf_of,
    record_regions,
    unflatten,
    unknown_identity,
)
from graphlift.regions.speculation import Traced, nodes_after, refusal, scratch, speculate
from graphlift.trace.concrete import concrete
from graphlift.trace.keys import is_value_type
from graphlift.trace.mappings import attributes_of, new_dict
from graphlift.trace.members import lookup
from graphlift.trace.recipes import call_with
from graphlift.trace.sequences import tuple_items
from graphlift.trace.values import Constant, Output, Value, Virtual, new_tuple

__all__ = ["attention", "hooks", "transforms"]  # Importing them registers their rules.

_checkpoint = private.find("utils.checkpoint.checkpoint")
_NO_SETUP = Function.setup_context
_CLASS_FLAGS = ("clear_saved_tensors_on_access", "boxed_grads_call")
_CHECKPOINT_OPTIONS = ("determinism_check", "early_stop", "preserve_rng_state", "use_reentrant")
_waiting = threading.local()  # `apply` can't pass on more arguments than `backward` answers for.


# What the nodes call


def apply_function(replay: Any, forward: Any, inputs: Any, args: Any) -> tuple[Any, ...]:
    earlier = getattr(_waiting, "call", None)
    _waiting.call = forward, inputs
    try:
        result = replay.apply(*args)
    finally:
        _waiting.call = earlier
    return result if type(result) is tuple else (result,)


def _replay_forward(ctx: Any, *_: Any) -> Any:
    forward, inputs = _waiting.call
    result, state = forward(*inputs)
    for name, value in state.items():
        setattr(ctx, name, value)
    return result


def checkpoint(body: Any, inputs: Any, args: Any, options: dict[str, Any], rewinds: bool) -> Any:
    rewind = TORCH.saved_state(inputs) if rewinds else None
    try:
        return _checkpoint(lambda *_: body(*inputs), *args, **options)
    except failures():
        if rewind is not None:
            rewind()
        raise


def _returned(traced: Traced) -> Value:
    if traced.result is None:
        raise refusal("it raises")
    return traced.result


# autograd.Function


class _Context(FunctionCtx):  # type: ignore[misc]
    """Stands in for `ctx`. Its attributes become those of the real one."""

    def save_for_backward(self, *tensors: Any) -> None:
        self.to_save = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value

    def __getattr__(self, name: str) -> None:
        graph_break()  # The real one may have it.


def _forward(cls: Any, *args: Any) -> tuple[Any, _Context]:
    ctx: Any = _Context()
    ctx.needs_input_grad = tuple([isinstance(x, torch.Tensor) and x.requires_grad for x in args])
    if cls.setup_context is _NO_SETUP:
        return cls.forward(ctx, *args), ctx
    code = cls.forward.__code__
    if code.co_argcount != len(args) or code.co_kwonlyargcount:
        graph_break()  # Torch would fill in defaults.
    result = cls.forward(*args)
    cls.setup_context(ctx, args, result)
    return result, ctx


def _lowered(trace: Machine, value: Value) -> Any:
    """The value as a node's argument. It must be immutable, since each call makes a new one."""
    if array_adapter(value) is None:
        cls = trace.guard_type(value)
        if cls is tuple or cls is torch.Size:
            parts = tuple([_lowered(trace, part) for part in tuple_items(trace, value)])
            return parts if cls is tuple else trace.graph.call_function(cls, (parts,))
        if not is_value_type(cls):
            raise refusal("it keeps or returns an object that can change")
    return Lowering(trace, TORCH).lower(value, None)[1]


def _tensor_nodes(trace: Machine, args: Sequence[Value]) -> tuple[Node | None, ...]:
    """Torch looks only at the arguments that are tensors."""
    for value in args:
        is_plain = array_adapter(value) is TORCH and not TORCH.is_subclass(type(value.real))
        if not is_plain and issubclass(trace.guard_type(value), torch.Tensor):
            raise refusal("an argument is of a subclass of Tensor")
    return tuple([node_of(trace, v) if array_adapter(v) is TORCH else None for v in args])


def _replay_class(trace: Machine, cls: Any) -> Any:
    """A function whose results get the `grad_fn` that those of `cls` would."""
    members = {name: lookup(trace, cls, name) for name in (private.BACKWARD_CLASS, *_CLASS_FLAGS)}
    found = {name: trace.guard_identity(member) for name, member in members.items() if member}
    replay = type(cls.__name__, (Function,), {"forward": staticmethod(_replay_forward)})
    replay.__module__ = "builtins"  # so that a printed graph shows just the name
    for name, real in found.items():
        setattr(replay, name, real)
    return replay


@rule(private.function_apply)
def apply(trace: Machine, cls: Value, *args: Value) -> Value | None:
    guard_ambient(trace, TORCH)
    if type(trace.guard_identity(cls)) is not type(Function) or wrappers.is_transforming():
        return None
    tensors = _tensor_nodes(trace, args)
    with grad_disabled(trace), scratch(trace, args):
        marker = trace.graph.last
        traced = speculate(trace, Constant(_forward), [cls, *args])
        result, ctx = tuple_items(trace, _returned(traced))
        is_tuple = array_adapter(result) is None and trace.guard_type(result) is tuple
        values = list(tuple_items(trace, result)) if is_tuple else [result]
        leaves = [leaf_of(trace, value) for value in values]
        if len({id(value.real) for value in values}) < len(values):
            raise refusal("it returns one tensor twice")
        kept = dict(attributes_of(trace, ctx).whole(trace))
        del kept["needs_input_grad"]
        outputs = [_lowered(trace, result), {key: _lowered(trace, kept[key]) for key in kept}]
        nodes = nodes_after(trace, marker)
        inputs = free_inputs(nodes, outputs)
        forward = region_of("forward", inputs, nodes, outputs)
    call = apply_function, _replay_class(trace, cls.real), forward, tuple(inputs), tensors
    results = record_regions(trace, call, [traced], leaves, TORCH)
    return new_tuple(results) if is_tuple else results[0]


# checkpoint


def _flatten(trace: Machine, value: Value, inside: set[Node], found: list[Output]) -> Any:
    """A result's structure. A tensor that the body computed is its position in `found`."""
    if type(value) is Output and value.ref in inside:
        if value not in found:
            found.append(value)
        return found.index(value)
    if type(value) is not Virtual:
        return value
    if value.cls is not tuple:
        raise refusal("it returns a new object that is no tuple")
    return tuple, [_flatten(trace, part, inside, found) for part in listed(trace, value) or ()]


def _reads_a_reassigned_variable(trace: Machine, function: Value) -> bool:
    """Whether it closes over a variable that may have another value by the time of `backward`."""
    cells = getattr(function.shadow, "cells", ()) if type(function) is Virtual else ()
    for frame in trace.frame.stack() if cells else ():
        names = {frame.code.names[at] for at in frame.code.cells if frame.slots[at] in cells}
        for one in dis.get_instructions(frame.real) if names else ():
            if one.opname == "STORE_DEREF" and one.argval in names:
                at = one.offset // 2
                if at > frame.at or (frame.code.is_in_loop(at) and frame.code.is_in_loop(frame.at)):
                    return True
    return False


@rule(_checkpoint, keywords=True)
def checkpointed(trace: Machine, function: Value, /, *args: Value, **kwargs: Value) -> Value | None:
    """The reentrant kind runs its function in two grad modes, which one trace can't stand for."""
    options = {
        key: concrete(trace, kwargs.pop(key)) for key in _CHECKPOINT_OPTIONS if key in kwargs
    }
    guard_ambient(trace, TORCH)
    has_others = not kwargs.keys().isdisjoint(inspect.signature(_checkpoint).parameters)
    if has_others or options.get("use_reentrant") is not False or wrappers.is_transforming():
        return None
    if _reads_a_reassigned_variable(trace, function):
        raise refusal("it reads a variable that is assigned again")
    tensors = tuple(filter(None, _tensor_nodes(trace, args)))
    call = [function, new_tuple(args), new_dict(trace, kwargs)]
    with scratch(trace, call) as writes:
        traced = speculate(trace, Constant(call_with), call)
        writes.forget_restored()
        rewinds = writes.has_put_back or has_handlers([traced])
        values: list[Output] = []
        structure = _flatten(trace, _returned(traced), set(traced.nodes), values)
        leaves = [leaf_of(trace, value) for value in values]
        inputs = free_inputs(traced.nodes)
        body = region_of("body", inputs, traced.nodes, [value.ref for value in values])
    draws = any(node.facts.declared.random for node in traced.nodes)
    lowered = checkpoint, body, tuple(inputs), tensors, options, rewinds and draws
    results = record_regions(trace, lowered, [traced], leaves, TORCH, rewinds=rewinds)
    for result, value in zip(results, values, strict=True):
        if value.alias is not None:
            result.alias = unknown_identity(trace, result)
    return unflatten(structure, results)
