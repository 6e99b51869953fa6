"""`DTensor` and the functional collectives. Each step that may communicate is one node.

Every process runs its nodes in the program's order, so their collectives still pair up, whichever
of them is recording.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.adapters.torch import private, subclasses
from graphlift.adapters.torch.private import TensorBase
from graphlift.adapters.torch.tensors import DESCRIBED, HANDLE_TYPES, TORCH, VALUE_TYPES
from graphlift.arrays.operations import Operation
from graphlift.interp.iteration import listed
from graphlift.interp.machine import Machine
from graphlift.interp.registry import rule_for_each
from graphlift.interruptions import failures
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.recorder.operations import record
from graphlift.regions.results import unknown_identity
from graphlift.rules.folding import fold
from graphlift.trace.concrete import concrete, lift
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Output, Value

_FOUND = private.distributed_names()
if _FOUND is None:
    raise ImportError("this version's DTensor is laid out in another way")
_NAMES = _FOUND
_COMMUNICATES = Operation(data=(0,), stateful=True, opaque=True, specialises=True)


def _state(tensor: Any) -> tuple[Any, ...]:
    local, mesh, *layout = private.dtensor_state(tensor)
    return local, id(mesh), weakref.ref(mesh), *layout, _NAMES.count_handlers()


def _guards(source: sources.Source, tensor: Any) -> list[guards.Guard] | None:
    """A model has many of them, and its operations cost no less for being in a graph."""
    fields = [vars(_NAMES.tensor)[name] for name in private.DTENSOR_SLOTS]
    local, spec = [field.__get__(tensor) for field in fields]
    if type(local) is not torch.Tensor or tensor.dtype.is_complex or TORCH.spec(local) is None:
        return None
    of_local, of_spec = [sources.field(source, field) for field in fields]
    mark, own = private.MARK_OF_PARAMETER, sources.instance_dict(source)
    return [
        *TORCH.guard(of_local, local, ()),
        guards.Equals(sources.field(source, TensorBase.requires_grad), tensor.requires_grad),
        guards.Contains(own, mark, mark in vars(tensor)),
        guards.Equals(sources.ambient(_NAMES.count_handlers), _NAMES.count_handlers()),
        guards.TypeIs(of_spec, type(spec)),
        guards.Is(sources.attribute(of_spec, "mesh"), spec.mesh),
        *[
            guards.Equals(sources.attribute(of_spec, name), getattr(spec, name))
            for name in private.SPEC_VALUES
        ],
    ]


subclasses.NATIVE_GUARDS[_NAMES.tensor] = _guards
subclasses.STATES[_NAMES.tensor] = _state
DESCRIBED.update(dict.fromkeys(map(id, _NAMES.steps), _COMMUNICATES))
HANDLE_TYPES.update(_NAMES.groups)
VALUE_TYPES.update(_NAMES.placements)
fold(*_NAMES.placements, *_NAMES.placement_methods)


def _fixed(trace: Trace, real: Any) -> Value:
    """A mesh or a group that guards have already tied to the program's."""
    value = trace.known(sources.weak(real), real)
    value.specialised = True
    return value


def _guard_groups(trace: Trace, value: Value) -> bool:
    """Fix the meshes and groups in an argument, and tell if there is one."""
    if array_adapter(value) is not None:
        return False
    if (cls := trace.guard_type(value)) in _NAMES.groups:
        trace.guard_identity(value)
        return True
    parts = listed(trace, value) if cls is tuple else None
    return sum(_guard_groups(trace, part) for part in parts or ()) > 0


@rule_for_each(*_NAMES.steps, keywords=True)
def step(
    function: Any, trace: Machine, tensor: Value, /, *args: Value, **kwargs: Value
) -> Value | None:
    if array_adapter(tensor) is not TORCH or trace.speculating is not None:
        return None
    has_group = sum(_guard_groups(trace, value) for value in (*args, *kwargs.values())) > 0
    real = guard_metadata(trace, tensor, TORCH)
    if function.__name__ in vars(type(real)) and function is not _NAMES.from_local:
        if function.__name__ == "to_local" and private.MARK_OF_PARAMETER in vars(real):
            return None  # It would put that mark on a plain tensor.
    elif not has_group or type(real) is _NAMES.tensor:  # A default mesh is state of its own.
        return None
    if "run_check" in kwargs and concrete(trace, kwargs["run_check"]):
        return None  # It writes to the tensor.
    trace.guard_value(trace.ambient(_NAMES.count_handlers))
    result = record(trace, TORCH, function, [tensor, *args], kwargs)
    if type(result) is Output and type(result.real) is not _NAMES.tensor:  # It may be an inner one.
        result.alias = result.alias or unknown_identity(trace, result)
    return result


@rule_for_each(*_NAMES.properties)
def layout(read: Any, trace: Trace, tensor: Value) -> Value | None:
    if array_adapter(tensor) is not TORCH or type(tensor.real) is not _NAMES.tensor:
        return None
    found = read(guard_metadata(trace, tensor, TORCH))
    return Constant(found) if type(found) is tuple else _fixed(trace, found)


@rule_for_each(*_NAMES.mesh_methods, keywords=True)
def ask_mesh(
    method: Any, trace: Trace, mesh: Value, /, *args: Value, **kwargs: Value
) -> Value | None:
    """A mesh never changes."""
    if trace.guard_type(mesh) not in _NAMES.groups:
        return None
    real, named = trace.guard_identity(mesh), {key: concrete(trace, kwargs[key]) for key in kwargs}
    try:
        found = method(real, *[concrete(trace, value) for value in args], **named)
    except failures():
        return None
    return _fixed(trace, found) if type(found) in _NAMES.groups else lift(trace, found)
