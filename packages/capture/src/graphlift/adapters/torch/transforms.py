"""`torch.func`: `vmap`, `grad`, `vjp`, `jvp`, and the transforms that are made of those.

Their Python is interpreted, as is the function that they transform. Their calls into C are nodes:
a level is entered, tensors are wrapped for it and unwrapped again, and the level is left. The
operations in between are recorded on the real wrappers, so a graph makes the calls that plain torch
makes. After a break inside a level, a mode is active, and those frames finish as plain Python.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from graphlift.adapters.torch import private, wrappers
from graphlift.adapters.torch.state import declare_change, follow, record_change, write_followed
from graphlift.adapters.torch.tensors import DESCRIBED, TORCH
from graphlift.arrays.operations import EVERYWHERE, Operation
from graphlift.interp.functions import inline
from graphlift.interp.iteration import listed
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.ir import AmbientChange, Effects, Node
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operands import array_adapter, needs_of, node_of
from graphlift.recorder.operations import record
from graphlift.recorder.sizes import expression_of, shape_of
from graphlift.recorder.typed import guard_typed
from graphlift.trace.concrete import concrete
from graphlift.trace.lifetimes import Replaced
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Constant, Output, Value


def _binding(name: str) -> Any:
    found = (
        private.find(f"{home}.{name}") for home in ("_C._functorch", "_C._VariableFunctions", "_C")
    )
    return next(filter(None, found), None) if wrappers.ARE_KNOWN else None


def _rule_for(name: str, operation: Operation) -> Callable[[Any], Any]:
    """The rule for a binding, and for the Python that only lets `torch.export` see calls of it."""

    def register(apply: Any) -> Any:
        if (binding := _binding(name)) is not None:
            DESCRIBED[id(binding)] = operation
            spellings = binding, private.find(f"_functorch.predispatch.{name}")
            rule(*spellings, keywords=True)(functools.partial(apply, binding))
        return apply

    return register


def _is_transforming(trace: Trace) -> bool:
    """If so, this trace has entered the level: none is active at the start of a graph."""
    guard_ambient(trace, TORCH)
    return wrappers.is_transforming()


# Levels


class _Level(NamedTuple):
    node: Node
    enter: Callable[[], object]
    leaver: Any
    allowed: int  # the bytes of replaced arrays that the segment may keep outside it


class _Levels(list[_Level]):
    """Those that the trace has entered and not left, innermost last."""


def _enter(leaver: Any, binding: Any, trace: Trace, *args: Value) -> Value | None:
    """Until it is left this can't be taken back, since that would kill the program's wrappers."""
    is_dual = binding is _binding("_enter_dual_level")
    if not _is_transforming(trace) and is_dual:  # Its tensors would look like any others.
        return None
    level = record_change(trace, binding, list(args)).real
    trace.graph.last.facts.declared = Effects(opaque=True)
    again = functools.partial(binding, *[value.real for value in args])
    replaced = trace.state(Replaced)
    trace.state(_Levels).append(_Level(trace.graph.last, again, leaver, replaced.allowed))
    replaced.allowed = sys.maxsize  # `functional_call` replaces weights. A cut would end capture.
    trace.undo.append(functools.partial(leaver, **({"level": level} if is_dual else {})))
    return Constant(level)


def _leave(binding: Any, trace: Trace, /, **kwargs: Value) -> Value | None:
    levels = trace.state(_Levels)
    if not _is_transforming(trace) or not levels or levels[-1].leaver is not binding:
        return None
    named = {name: concrete(trace, value) for name, value in kwargs.items()}
    leave = functools.partial(binding, **named)
    result = record_change(trace, binding, [], {key: Constant(named[key]) for key in named})
    node, enter, _, trace.state(Replaced).allowed = levels.pop()
    declare_change(trace, AmbientChange(lambda _: enter(), leave))
    node.facts.declared = Effects(ambient=AmbientChange(lambda _: leave(), enter), may_raise=False)
    trace.undo.append(enter)
    return Constant(result.real)


for _entering, _leaving in (
    *[(f"_{x}_increment_nesting", f"_{x}_decrement_nesting") for x in ("vmap", "grad", "jvp")],
    ("_enter_dual_level", "_exit_dual_level"),
):
    if _binding(_leaving) is not None:
        _rule_for(_entering, Operation(stateful=True))(
            functools.partial(_enter, _binding(_leaving))
        )
        _rule_for(_leaving, Operation(stateful=True))(_leave)


# Wrapping and unwrapping


def _shape(trace: Trace, tensor: Value) -> tuple[Any, ...] | None:
    """None unless it is a tensor whose shape doesn't depend on data."""
    if array_adapter(tensor) is not TORCH or (needs := needs_of(trace, tensor, TORCH)) is None:
        return None
    guard_typed(trace, tensor)
    return tuple(shape_of(trace, node_of(trace, tensor)) if needs else tensor.real.shape)


def _shape_in_level(trace: Trace, tensor: Value) -> tuple[Any, ...] | None:
    return _shape(trace, tensor) if _is_transforming(trace) else None


def _values(trace: Trace) -> Iterator[Value]:
    yield from trace.inputs.values()
    yield from filter(None, (reference() for reference in trace.outputs.values()))


def _settle(trace: Trace, result: Value, shape: Sequence[Any], may_be_old: bool = True) -> Value:
    """Give a result its shape, which no rule knows. Unwrapping may give back an older tensor."""
    if type(result) is Output:
        if result.needs:
            result.ref.facts.shape, result.ref.facts.is_typed = tuple(shape), True
        if may_be_old and result.alias is None:
            first = next(one for one in _values(trace) if one.real is result.real)
            result.alias = None if first is result else first
    return result


@_rule_for("_add_batch_dim", Operation(data=(0,)))
def add_batch_dim(
    binding: Any, trace: Trace, tensor: Value, dim: Value, level: Value
) -> Value | None:
    if (shape := _shape_in_level(trace, tensor)) is None or (axis := concrete(trace, dim)) < 0:
        return None
    result = record(trace, TORCH, binding, [tensor, Constant(axis), level])
    return _settle(trace, result, (*shape[:axis], *shape[axis + 1 :]), may_be_old=False)


@_rule_for("_remove_batch_dim", Operation(data=(0,)))
def remove_batch_dim(
    binding: Any, trace: Trace, tensor: Value, level: Value, size: Value, dim: Value
) -> Value | None:
    if (shape := _shape_in_level(trace, tensor)) is None or type(size) is Output:
        return None
    axis = concrete(trace, dim)
    at = axis % (len(shape) + 1)
    shape = (*shape[:at], expression_of(trace, size), *shape[at:])
    result = record(trace, TORCH, binding, [tensor, level, size, Constant(axis)])
    result.ref.facts.declared = Effects(aliases=(node_of(trace, tensor),))  # of another rank
    return _settle(trace, result, shape)


@_rule_for("_wrap_for_grad", Operation(data=(0,)))
@_rule_for("_unwrap_for_grad", Operation(data=(0,)))
@_rule_for("_make_dual", Operation(data=(0, 1)))
def rewrap(
    binding: Any, trace: Trace, tensor: Value, /, *args: Value, **kwargs: Value
) -> Value | None:
    if (shape := _shape_in_level(trace, tensor)) is None:
        return None
    result = record(trace, TORCH, binding, [tensor, *args], kwargs)
    return _settle(trace, result, shape, may_be_old=binding is _binding("_unwrap_for_grad"))


@_rule_for("_unpack_dual", Operation(data=(0,), fixed_count=True))
def unpack_dual(binding: Any, trace: Trace, tensor: Value, *, level: Value) -> Value | None:
    if (shape := _shape_in_level(trace, tensor)) is None:
        return None
    pair = record(trace, TORCH, binding, [tensor], {"level": level})
    for part in listed(trace, pair) or ():
        _settle(trace, part, shape)
    return pair


@rule_for_each(_binding("is_batchedtensor"), _binding("is_functorch_wrapped_tensor"))
def ask_about(question: Any, trace: Trace, tensor: Value) -> Value | None:
    return None if _shape_in_level(trace, tensor) is None else Constant(question(tensor.real))


# Differentiating

_DIFFERENTIATE = private.find("_functorch.eager_transforms._autograd_grad")
DESCRIBED[id(_DIFFERENTIATE)] = Operation(data=EVERYWHERE, stateful=True, fixed_count=True)


@rule(_DIFFERENTIATE if wrappers.ARE_KNOWN else None, keywords=True)
def differentiate(
    trace: Trace, outputs: Value, inputs: Value, /, *args: Value, **kwargs: Value
) -> Value | None:
    """The pass visits only what this trace has recorded in a level, so it runs no hook."""
    tensors = listed(trace, inputs)
    if not tensors or trace.speculating is not None:
        return None
    if not all(type(one) is Output and one.adapter is TORCH for one in tensors):
        return None
    shapes = [shape for one in tensors if (shape := _shape(trace, one)) is not None]
    if len(shapes) < len(tensors) or not all(wrappers.is_wrapper(one.real) for one in tensors):
        return None
    gradients = record(trace, TORCH, _DIFFERENTIATE, [outputs, inputs, *args], kwargs)
    for gradient, shape in zip(listed(trace, gradients) or (), shapes, strict=False):
        _settle(trace, gradient, shape).ref.args[0].facts.declared = Effects()
    return gradients


# The settings that transforms change

follow(_binding("get_inplace_requires_grad_allowed"), _binding("set_inplace_requires_grad_allowed"))
follow(_binding("_is_fwd_grad_enabled"), _binding("_set_fwd_grad_enabled"))

_HOOKS = private.find_all(
    "get_disabled_error_message disable enable", "_C._autograd._saved_tensors_hooks_"
)
_hooks_refusal, _refuse_hooks, _allow_hooks = _HOOKS


def refuse_saved_tensor_hooks(message: str | None) -> None:
    """With None, they are allowed."""
    if message is None:
        _allow_hooks()
    else:
        _refuse_hooks(message)


if None not in _HOOKS:
    follow(_hooks_refusal, refuse_saved_tensor_hooks)
    _write = functools.partial(write_followed, _hooks_refusal, refuse_saved_tensor_hooks)
    rule(_refuse_hooks)(_write)
    rule(_allow_hooks)(functools.partial(_write, value=NONE))


# Python in modules that are otherwise not interpreted


@rule_for_each(private.find("autograd.graph.disable_saved_tensors_hooks.__wrapped__"))
def interpret(function: Any, trace: Trace, /, *args: Value) -> Result:
    return inline(trace, Constant(function), args, {})


@rule_for_each(
    *private.find_all(
        "enter_dual_level exit_dual_level make_dual unpack_dual dual_level.__enter__ "
        "dual_level.__exit__ _set_fwd_grad_enabled.__init__ _set_fwd_grad_enabled.__enter__ "
        "_set_fwd_grad_enabled.__exit__",
        "autograd.forward_ad.",
    ),
    keywords=True,
)
def interpret_in_level(
    function: Any, trace: Trace, /, *args: Value, **kwargs: Value
) -> Result | None:
    return inline(trace, Constant(function), args, kwargs) if _is_transforming(trace) else None


@rule_for_each(private.find("_functorch.vmap.lazy_load_decompositions"))
@rule_for_each(private.find("autograd.forward_ad._maybe_load_decompositions"))
def load_once(load: Any, trace: Trace) -> Value:
    """Torch registers some kernels at their first use. Later calls do nothing."""
    guard_ambient(trace, TORCH)
    load()
    return NONE
