"""Arrays that the program has replaced, and that a segment would keep until its end.

Plain Python frees each one at once, so a decoder that replaces the cache of each layer in turn
never holds two caches. A segment is cut when what it keeps has become large, both in itself and
beside the other arrays that it reads.
"""

from __future__ import annotations

import math
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift import limits
from graphlift.arrays.adapter import adapter_of
from graphlift.ir import ArraySpec, Type
from graphlift.reasons import Reason
from graphlift.trace.trace import CallState, Trace
from graphlift.trace.values import Output, Value, Virtual

_USUAL_ITEM_BYTES = 4


class Replaced(CallState):
    def __init__(self) -> None:
        self.arrays: dict[int, int] = {}  # the bytes of each, by its id
        self.bytes = 0
        self.allowed = limits.REPLACED_BYTES  # as last worked out


def note_replaced(trace: Trace, old: object, new: Value) -> None:
    """`old` is what an older object held on entry, in the place that `new` takes."""
    if type(new) is not Output and not (type(new) is Virtual and new.cls is tuple):
        return
    replaced = trace.state(Replaced)
    for array in old if type(old) is tuple else (old,):
        adapter = adapter_of(type(array))
        if adapter is not None and id(array) not in replaced.arrays:
            replaced.arrays[id(array)] = size = _bytes(adapter.spec(array))
            replaced.bytes += size
    if _may_cut(trace, replaced) and replaced.bytes > replaced.allowed:
        replaced.allowed = _allowed(trace, replaced)
        if replaced.bytes > replaced.allowed:  # Not now: there may be nothing more to allocate.
            trace.alert_after_node = Reason.REPLACED_ARRAYS


def guard_replaced_stay_small(trace: Trace) -> None:
    """The segment ends. With dynamic sizes, a later call could have much more to keep."""
    replaced = trace.state(Replaced)
    if not _may_cut(trace, replaced) or trace.alert is Reason.REPLACED_ARRAYS:
        return
    inputs = trace.inputs.items()
    free = [one for node, one in inputs if id(one.real) in replaced.arrays and not node.is_static]
    if free:
        largest = max(free, key=lambda one: replaced.arrays[id(one.real)])
        growth = 2 * max(_allowed(trace, replaced) / max(replaced.bytes, 1), 1)
        most = sources.constant(int(growth * max(math.prod(largest.real.shape), 1)))
        trace.require(guards.predicate(has_at_most, largest.source, most))


def has_at_most(array: Any, elements: int) -> bool:
    return bool(math.prod(array.shape) <= elements)


def _may_cut(trace: Trace, replaced: Replaced) -> bool:
    return len(replaced.arrays) >= limits.REPLACED_ARRAYS and trace.policy.may_break


def _allowed(trace: Trace, replaced: Replaced) -> int:
    inputs = trace.inputs.items()
    others = sum(
        _bytes(node.example) for node, one in inputs if id(one.real) not in replaced.arrays
    )
    return max(limits.REPLACED_BYTES, others // limits.REPLACED_SHARE)


def _bytes(spec: Type | None) -> int:
    if type(spec) is not ArraySpec:
        return 0
    size: int = getattr(spec.dtype, "itemsize", _USUAL_ITEM_BYTES)
    return math.prod(spec.example_shape) * size
