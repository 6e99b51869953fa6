"""Operators that other libraries register. A fake function is such an operator's shape rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from graphlift.adapters.torch import private, schemas
from graphlift.adapters.torch.witness import Witness
from graphlift.arrays.operations import Operation
from graphlift.interruptions import failures

# They talk to other processes or to the profiler, or make tensors that aren't dense.
_REFUSED_LIBRARIES = ("c10d", "_c10d", "_dtensor", "profiler", "prim::", "quantized", "_quantized")


def describe(
    packet: Any, args: Sequence[Any], kwargs: dict[str, Any], only: str | None
) -> Operation | None:
    """A call through `torch.ops`. `only` names the overload, if the caller chose one."""
    qualified = private.qualified_name(packet)
    if qualified.startswith(_REFUSED_LIBRARIES):
        return None
    operation = schemas.describe(qualified, args, kwargs, only)
    if operation is None or qualified.startswith("aten::"):
        return operation
    verdict, tensors = schemas.verdict_on(qualified, args, kwargs, only)
    assert verdict is not None
    static = operation.static and all(
        _has_static_shapes(_shape_rule(packet, qualified, name), args, kwargs)
        for name in verdict.overloads
    )
    # Its code is unknown: it may draw random numbers, and take a size from any scalar.
    return operation._replace(static=static, data=frozenset(tensors), stateful=True, opaque=True)


def _without_data(part: Any) -> Any:
    if isinstance(part, torch.Tensor):
        layout = part.shape, private.TensorBase.stride(part)
        return private.FUNCTIONS.empty_strided(*layout, dtype=part.dtype, device="meta")
    return type(part)(map(_without_data, part)) if type(part) in (tuple, list) else part


def _shape_rule(packet: Any, qualified: str, name: str) -> Any:
    """An operator that is made of others is its own rule, unless running it could be noticed."""
    overload = getattr(packet, name or "default")
    if schemas.has_shape_rule(qualified, name):
        return private.meta_kernel(overload)
    if not schemas.is_composite(qualified, name):
        return None
    return lambda *args, **kwargs: Witness(is_trial=True).run(lambda: overload(*args, **kwargs))


def _has_static_shapes(rule: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether the shape rule gets by on metadata. One that asks for a new size raises here."""
    if rule is None:
        return False
    try:
        with torch.device("meta"):
            named = {name: _without_data(part) for name, part in kwargs.items()}
            rule(*_without_data(tuple(args)), **named)
    except failures():
        return False
    return True
