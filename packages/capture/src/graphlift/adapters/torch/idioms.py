"""Legacy constructors, in-place changes of metadata, and questions that need no node."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from graphlift import control
from graphlift.adapters.torch import private, wrappers
from graphlift.adapters.torch.private import TensorBase
from graphlift.adapters.torch.state import declare_change
from graphlift.adapters.torch.tensors import LEGACY_CONSTRUCTORS, RESHAPING, TORCH
from graphlift.interp.calls import call
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.ir import AmbientChange
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operands import STATIC, array_adapter, guard_metadata
from graphlift.recorder.operations import record
from graphlift.recorder.results import new_output
from graphlift.rules.attributes import array_setter
from graphlift.trace.concrete import concrete
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import FALSE, NUMBERS, TRUE, Constant, Output, Value, boolean


def _record_method(trace: Trace, method: Any, /, *args: Value, **kwargs: Value) -> Value:
    return record(trace, TORCH, method, args, kwargs, method.__name__)


@rule_for_each(*LEGACY_CONSTRUCTORS, keywords=True)
def construct(constructor: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Value | None:
    """A `torch.Size` gives sizes and another tuple data, but a node can't tell them apart."""
    is_method = constructor is TensorBase.new
    if (is_method and array_adapter(args[0]) is not TORCH) or kwargs.keys() - {"device"}:
        return None
    if len(args) == 1 + is_method and trace.guard_type(args[-1]) is torch.Size:
        sizes = tuple_items(trace, args[-1])
        if not sizes:
            raise Break(Reason.UNKNOWN_OPERAND, "an empty size")
        args = (*args[:-1], *sizes)
    return record(trace, TORCH, constructor, args, kwargs, "new" if is_method else None)


@rule(private.find("autograd.Variable"), keywords=True)
def variable(trace: Trace, data: Value, *, requires_grad: Value = FALSE) -> Value | None:
    if array_adapter(data) is not TORCH or concrete(trace, requires_grad) is not False:
        return None
    return _record_method(trace, TensorBase.detach, data)


@rule(TensorBase.requires_grad_, keywords=True)
def require_grad(trace: Trace, tensor: Value, requires_grad: Value = TRUE) -> Value:
    """An input's flag is guarded, so only a call that leaves it as it is can be captured."""
    wanted = concrete(trace, requires_grad)
    if array_adapter(tensor) is TORCH and _typed(trace, tensor).requires_grad is wanted:
        return tensor
    return _turn_on(trace, tensor, wanted)


@array_setter(TensorBase.requires_grad)
def set_requires_grad(trace: Trace, tensor: Value, requires_grad: Value) -> None:
    _turn_on(trace, tensor, concrete(trace, requires_grad))


def _typed(trace: Trace, tensor: Value) -> Any:
    """The real tensor, with its dtype, device and `requires_grad` guarded."""
    return guard_metadata(trace, tensor, TORCH, element_only=True)


def _turn_on(trace: Trace, tensor: Value, wanted: object) -> Value:
    is_new = type(tensor) is Output and tensor.adapter is TORCH and tensor.alias is None
    if wanted is not True or not is_new or _typed(trace, tensor).requires_grad:
        raise Break(Reason.UNKNOWN_CALL, "Tensor.requires_grad_")
    if not (tensor.real.dtype.is_floating_point or tensor.real.dtype.is_complex):
        raise Break(Reason.ERROR, "only a tensor of floats can require a gradient")
    written = set(trace.written_memory) if wrappers.is_live(tensor.real) else None
    result = _record_method(trace, TensorBase.requires_grad_, tensor)
    if written is not None:  # The flag is part of a level's state. No tensor in it is written.
        trace.written_memory = written
        declare_change(trace, AmbientChange(lambda _: None, lambda: None))
    return result


@rule_for_each(*RESHAPING, keywords=True)
def reshape(method: Any, trace: Trace, tensor: Value, /, *args: Value, **kwargs: Value) -> Value:
    """An in-place view such as `t_`. The tensor's value is pointed at the node that changes it."""
    if type(tensor) is not Output or not _stands_alone(trace, tensor):
        raise Break(Reason.UNKNOWN_CALL, f"Tensor.{method.__name__}")
    fixed = [Constant(concrete(trace, value)) for value in args]
    kwargs = {name: Constant(concrete(trace, value)) for name, value in kwargs.items()}
    _record_method(trace, method, tensor, *fixed, **kwargs)
    before, node = tensor.ref, trace.graph.last
    # Containers still know it by the node from before, which is the same object.
    trace.held.append(new_output(trace, before, tensor.real, tensor.cls, TORCH, STATIC))
    tensor.ref, trace.outputs[node] = node, weakref.ref(tensor)
    return tensor


def _stands_alone(trace: Trace, tensor: Output) -> bool:
    """Whether its sizes are fixed, and no other value of the program is the same tensor."""
    if tensor.needs is not STATIC or tensor.alias is not None or trace.speculating is not None:
        return False
    others = (reference() for reference in trace.outputs.values())
    return not any(one and one.alias is tensor for one in others)


@rule(TensorBase.type, keywords=True)
def type_name(trace: Trace, tensor: Value, /, *args: Value, **kwargs: Value) -> Value | None:
    if array_adapter(tensor) is not TORCH:
        return None
    if args or kwargs:
        return _record_method(trace, TensorBase.type, tensor, *args, **kwargs)
    return Constant(TensorBase.type(_typed(trace, tensor)))


@rule(vars(type(torch.FloatTensor))["__instancecheck__"])
def is_of_type(trace: Trace, cls: Value, value: Value) -> Value | None:
    if array_adapter(value) is not TORCH:
        return None if issubclass(trace.guard_type(value), torch.Tensor) else FALSE
    return boolean(isinstance(_typed(trace, value), trace.guard_identity(cls)))


@rule(private.FUNCTIONS.result_type)
def result_type(trace: Trace, left: Value, right: Value) -> Value | None:
    """It looks at ranks and dtypes, at the type of a number, and at the default dtype."""
    guard_ambient(trace, TORCH)
    reals = []
    for value in (left, right):
        if array_adapter(value) is TORCH:
            reals.append(guard_metadata(trace, value, TORCH))
        elif trace.guard_type(value) in NUMBERS:
            reals.append(value.cls())
        else:
            return None
    try:
        return Constant(private.FUNCTIONS.result_type(*reals))
    except RuntimeError:
        return None


@rule(private.find("cond"), keywords=True)
def cond(trace: Trace, /, *args: Value, **kwargs: Value) -> Result | None:
    guard_ambient(trace, TORCH)
    if wrappers.is_transforming():  # Each element of a batch may take another branch.
        return None
    return call(trace, Constant(control.cond), args, kwargs)
