"""Reading an array's metadata. A size is a constant, an expression, or a value of the graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphlift.arrays.adapter import Adapter
from graphlift.interruptions import failures
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_hidden_state, input_node
from graphlift.recorder.operands import STATIC, guard_metadata, needs_of
from graphlift.recorder.operations import record_size
from graphlift.recorder.results import sequence_like
from graphlift.recorder.scalars import pure
from graphlift.recorder.sizes import shape_of, size_value
from graphlift.trace.concrete import all_constant, concrete, lift
from graphlift.trace.trace import Trace
from graphlift.trace.values import NO_KEYWORDS, Constant, Keywords, Output, Value, is_typed


def read_metadata(
    trace: Trace,
    adapter: Adapter,
    name: str,
    read: Callable[..., Any],
    args: Sequence[Value],
    kwargs: Keywords = NO_KEYWORDS,
) -> Value:
    """`read(array, ...)` is the attribute or method `name`, which only looks at metadata."""
    array, is_rank = args[0], name in adapter.rank_names
    is_size = is_rank or name in adapter.size_names
    is_free = needs_of(trace, array, adapter) is not STATIC and is_size
    if not is_free:
        guard_metadata(trace, array, adapter, element_only=adapter.metadata_kind(name) == "element")
    elif is_rank and not is_typed(array):
        sizes_of(trace, adapter, array)
    rest = [concrete(trace, value) for value in args[1:]]
    named = {key: concrete(trace, value) for key, value in kwargs.items()}
    try:
        found = read(array.real, *rest, **named)
    except failures():
        raise Break(Reason.ERROR, name) from None
    if type(array) is Output and name in adapter.has_hidden_state:
        guard_hidden_state(trace, adapter, name, found)
    if not is_free or is_rank:
        return lift(trace, found)
    axes = [axis for axis in (*rest, *named.values()) if axis is not None]
    if any(type(axis) is not int for axis in axes):
        raise Break(Reason.UNKNOWN_OPERAND, f"the argument of {name}")
    if axes:
        return sizes_of(trace, adapter, array, axes[0])[0]
    sizes = sizes_of(trace, adapter, array)
    if isinstance(found, tuple):
        return Constant(found) if all_constant(sizes) else sequence_like(type(found), sizes)
    return product(trace, sizes)


def product(trace: Trace, sizes: Sequence[Value]) -> Value:
    return functools.reduce(lambda *pair: pure(trace, operator.mul, pair), sizes or [Constant(1)])


def sizes_of(trace: Trace, adapter: Adapter, array: Value, only: int | None = None) -> list[Value]:
    """The sizes of all axes, or of only one."""
    if type(array) is not Output or array.needs is not None:
        node = array.ref if type(array) is Output else input_node(trace, array, adapter)
        if not node.is_static and node.facts.shape is None:
            trace.refuse_at_restless_line("a shape")
        shape = shape_of(trace, node) if needs_of(trace, array, adapter) else array.real.shape
        return [size_value(trace, size) for size in (shape if only is None else [shape[only]])]
    if not is_typed(array):
        raise Break(Reason.DATA_DEPENDENT_METADATA)
    known, every = trace.data_sizes, range(len(array.real.shape))
    axes = every if only is None else [every[only]]
    for axis in axes:
        if (array.ref, axis) not in known:
            known[array.ref, axis] = record_size(trace, array, axis)
    return [known[array.ref, axis] for axis in axes]


def array_length(trace: Trace, adapter: Adapter, array: Value) -> Value:
    needs_of(trace, array, adapter)
    if not array.real.shape:
        raise Break(Reason.ERROR, "the length of an array with no axes")
    return sizes_of(trace, adapter, array, 0)[0]
