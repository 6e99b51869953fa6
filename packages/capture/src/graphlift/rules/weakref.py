"""Weak references without callbacks."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from graphlift.interp.registry import rule
from graphlift.reasons import Break, Reason
from graphlift.trace.trace import Trace
from graphlift.trace.values import Output, Value, Virtual
from graphlift_sources import RootKind


@rule(weakref.ref)
def new_reference(trace: Trace, target: Value) -> Value | None:
    """References with no callback are shared, so making one is a pure function of its target."""
    if type(target) in (Virtual, Output) or not trace.guard_type(target).__weakrefoffset__:
        return None
    return trace.computed(weakref.ref, target)


@rule(weakref.ref.__call__)
def dereference(trace: Trace, reference: Value) -> Value:
    target = trace.computed(weakref.ref.__call__, reference)
    trace.is_self_contained = False
    if target.real is not None and _was_dropped(trace, target.real):
        raise Break(Reason.FINALIZER, "a weak reference to what may just have been dropped")
    return target


def _was_dropped(trace: Trace, real: Any) -> bool:
    """Whether a variable held it on entry and none does now. It lives until the segment ends."""
    roots = itertools.takewhile(lambda value: not value.source.inputs, trace.values.values())
    entered = [one for one in roots if one.real is real and one.source.root_kind is RootKind.LOCAL]
    frames = trace.frame.stack() if entered else ()
    return any(all(value not in frame.slots for frame in frames) for value in entered)
