"""`torch.nn.attention`: choosing kernels with `sdpa_kernel`, whose Python is interpreted."""

from __future__ import annotations

from typing import Any

from graphlift.adapters.discovery import when_imported
from graphlift.adapters.torch import private
from graphlift.adapters.torch.state import PRIORITY, follow, read_followed, write_followed
from graphlift.interp.attributes import class_attribute
from graphlift.interp.calls import bound_method
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.trace.concrete import concrete, lift, peek_type
from graphlift.trace.sequences import new_list
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Value

when_imported("torch.nn.attention.flex_attention", "graphlift.adapters.torch.flex_attention")

for _kernel in ("flash", "math", "mem_efficient", "cudnn", "overrideable"):
    follow(*private.find_all(f"_get_{_kernel}_sdp_enabled _set_sdp_use_{_kernel}", "_C."))


# The order in which kernels are tried

_set_priority = private.find("_C._set_sdp_priority_order")


def _priority() -> tuple[int, ...]:
    """A guard can't compare the list that torch gives."""
    return tuple(PRIORITY())


def prefer_kernels(order: tuple[int, ...]) -> None:
    _set_priority(list(order))


def read_priority(trace: Trace) -> Value:
    return new_list([Constant(kernel) for kernel in read_followed(_priority, trace).real])


def write_priority(trace: Trace, order: Value) -> Value | None:
    if trace.guard_type(order) is not list:
        return None
    kernels = lift(trace, tuple(concrete(trace, order)))
    return write_followed(_priority, prefer_kernels, trace, kernels)


if None not in (PRIORITY, _set_priority):
    follow(_priority, prefer_kernels)
    rule(PRIORITY)(read_priority)
    rule(_set_priority)(write_priority)


# `SDPBackend` is a value type from pybind11, whose metaclass and methods are of its own kinds.

_BACKEND = private.find("_C._SDPBackend")
_METHODS = "__eq__ __ne__ __int__ __index__ __hash__".split()


def backend_member(trace: Trace, owner: Value, name: Value) -> Result | None:
    if owner.real is not _BACKEND or trace.guard_type(name) is not str:
        return None
    is_member = trace.guard_value(name) in _BACKEND.__members__
    return class_attribute(trace, owner, name.real) if is_member else None


def bind_method(trace: Trace, member: Value, instance: Value, owner: Value) -> Value | None:
    if peek_type(instance) is not _BACKEND:
        return None
    if not any(member.real is vars(_BACKEND).get(name) for name in _METHODS):
        return None
    return bound_method(Constant(trace.guard_identity(member).__func__), instance)


def fold_method(function: Any, trace: Trace, *args: Value) -> Value | None:
    if len(args) != 1 + (function.__name__ in _METHODS[:2]) or peek_type(args[0]) is not _BACKEND:
        return None
    return lift(trace, function(*[concrete(trace, value) for value in args]))


if _BACKEND is not None and all(hasattr(vars(_BACKEND).get(one), "__func__") for one in _METHODS):
    rule(vars(type(_BACKEND)).get("__getattribute__"))(backend_member)
    rule(type(vars(_BACKEND)["__eq__"]).__get__)(bind_method)
    rule_for_each(*[vars(_BACKEND)[name].__func__ for name in _METHODS])(fold_method)
