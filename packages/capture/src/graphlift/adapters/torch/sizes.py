"""`torch.Size` with sizes that may change."""

from __future__ import annotations

from typing import Any

import torch

from graphlift.interp.calls import call
from graphlift.interp.iteration import listed
from graphlift.interp.registry import RICH_COMPARISONS, Result, methods, rule, rule_for_each
from graphlift.recorder.metadata import product
from graphlift.recorder.results import sequence_like
from graphlift.rules.folding import fold_methods
from graphlift.trace.concrete import all_constant
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import NOT_IMPLEMENTED, Constant, Value, new_tuple


@rule(torch.Size)
def new_size(trace: Trace, sizes: Value | None = None) -> Value | None:
    items = () if sizes is None else listed(trace, sizes)
    if items is None or any(trace.guard_type(item) is not int for item in items):
        return None
    if all_constant(items):
        return Constant(torch.Size([item.real for item in items]))
    return sequence_like(torch.Size, list(items))


@rule(torch.Size.numel)
def count(trace: Trace, size: Value) -> Value:
    return product(trace, tuple_items(trace, size))


@rule_for_each(*methods(torch.Size, "__getitem__ __add__ __radd__ __mul__ __rmul__"))
@rule_for_each(*methods(torch.Size, RICH_COMPARISONS))
def as_tuple(method: Any, trace: Trace, size: Value, other: Value) -> Result | None:
    """It does what a tuple does, and makes a Size of a result that is a tuple."""
    name, operands = method.__name__, [new_tuple(tuple_items(trace, size)), other]
    if name in ("__add__", "__radd__") and not issubclass(trace.guard_type(other), tuple):
        return NOT_IMPLEMENTED
    if name == "__radd__":
        name, operands = "__add__", operands[::-1]
    result = call(trace, Constant(getattr(tuple, name)), operands)
    return new_size(trace, result) if isinstance(result, Value) and result.cls is tuple else result


fold_methods(torch.Size)
