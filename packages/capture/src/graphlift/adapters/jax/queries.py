"""JAX's questions about dtypes and classes, whose answers are constants."""

from __future__ import annotations

import functools
from typing import Any

import jax

from graphlift.adapters.jax.arrays import JAX
from graphlift.arrays.adapter import adapter_of
from graphlift.arrays.provenance import original
from graphlift.interp.registry import rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.introspection import dict_offset
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.trace.concrete import concrete, lift, peek_type
from graphlift.trace.mappings import attributes_of
from graphlift.trace.members import is_subclass, lookup
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import FALSE, Value, Virtual, boolean

_ABOUT_TYPES = (
    "numpy.can_cast numpy.iscomplexobj numpy.isdtype numpy.isrealobj numpy.isscalar "
    "numpy.issubdtype numpy.promote_types numpy.result_type numpy.broadcast_shapes "
    "lax.broadcast_shapes dtypes.canonicalize_dtype dtypes.issubdtype dtypes.result_type"
)


def _own(path: str) -> Any:
    return original(jax, path, "jaxlib", "ml_dtypes")


def _example(trace: Trace, value: Value) -> Any:
    """An object that gets the same answers as the value does on every call."""
    if (adapter := array_adapter(value)) is not None:
        return guard_metadata(trace, value, adapter)
    if peek_type(value) is float:
        trace.guard_type(value)
        return value.real
    return concrete(trace, value)


def _answer(function: Any, trace: Trace, *args: Value, **kwargs: Value) -> Any:
    """None if it raises."""
    guard_ambient(trace, JAX)
    reals = [_example(trace, value) for value in args]
    named = {name: concrete(trace, value) for name, value in kwargs.items()}
    try:
        return function(*reals, **named)
    except failures():
        return None


@rule_for_each(*{id(one): one for one in map(_own, _ABOUT_TYPES.split())}.values(), keywords=True)
def about_types(function: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Value | None:
    answer = _answer(function, trace, *args, **kwargs)
    return None if answer is None else lift(trace, answer)


@rule_for_each(_own("numpy.finfo"))
def float_limits(finfo: Any, trace: Trace, dtype: Value) -> Value | None:
    """There is one object for each dtype. With its numbers fixed, a test of them is no break."""
    real = _answer(finfo, trace, dtype)
    if real is None or real is not _answer(finfo, trace, dtype):
        return None
    for name in ("tiny", "epsneg", "resolution"):  # NumPy computes these when first asked.
        getattr(real, name)
    limits = trace.embed(real)
    for name in ("eps", "max", "min", "smallest_normal", "tiny"):
        if (number := attributes_of(trace, limits).get(trace, name)) is not None:
            trace.guard_identity(number)
    return limits


@rule_for_each(_own("numpy.iinfo"))
def integer_limits(iinfo: Any, trace: Trace, dtype: Value) -> Value | None:
    real = _answer(iinfo, trace, dtype)
    if real is None:
        return None
    limits = Virtual(type(real), Recipe(iinfo, (real.dtype,)))
    for name, part in vars(real).items():
        attributes_of(trace, limits).set(trace, name, lift(trace, part))
    return limits


@rule(vars(type(jax.Array)).get("__instancecheck__"))
def is_array(trace: Trace, wanted: Value, value: Value) -> Value | None:
    """`isinstance(value, jax.Array)`, which also looks for an `aval`, as tracers have."""
    base, cls = trace.guard_identity(wanted), trace.guard_type(value)
    if adapter_of(cls) is not None:
        return boolean(isinstance(value.real, base))
    find = functools.partial(lookup, trace, cls)
    if find("aval") or find("__getattr__") or is_subclass(trace, cls, base):
        return None
    return None if dict_offset(cls) and attributes_of(trace, value).get(trace, "aval") else FALSE
