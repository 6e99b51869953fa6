"""What a miss teaches: a scalar or a size that has changed is expected to change again."""

from __future__ import annotations

import functools
from typing import Any

import graphlift_guards as guards
from graphlift import limits
from graphlift.arrays.adapter import ADAPTERS, adapter_of
from graphlift.bytecode.code import Line
from graphlift.deopt.entries import Entry
from graphlift.diagnostics.names import Names
from graphlift.runtime.segments import Segment, segments_of
from graphlift.trace.policy import SCALARS, Policy
from graphlift_sources import Source


def nearest_miss(entry: Entry, slots: list[Any]) -> tuple[list[guards.Failure], Segment | None]:
    """The guards that fail in the segment which comes nearest to the call, and that segment."""
    segments = segments_of(entry)[::-1][: limits.COMPARED_SEGMENTS]
    if not segments or any(adapter.intercepted() for adapter in ADAPTERS):  # A mode would see us.
        return [], None
    compared = [(segment.guards.failures(slots), segment) for segment in segments]
    return min(compared, key=lambda pair: _distance(pair[0]))


def learn(entry: Entry, slots: list[Any], generalise: bool) -> list[guards.Failure]:
    """Compare the call with the nearest segment, and return the guards of it that fail."""
    failures, nearest = nearest_miss(entry, slots)
    shapes = {} if nearest is None else nearest.shapes
    for guard in [failure.guard for failure in failures if generalise]:
        if _is_scalar(guard):
            entry.changes[guard.source] = entry.changes.get(guard.source, 0) + 1
        array = guard.source
        while array not in shapes and array.inputs and array.depth > guard.source.depth - 2:
            array = array.inputs[0]  # The guard may be on `array.shape[axis]`.
        if array in shapes:
            axes = _differing_axes(guard, array, shapes[array], slots)
            entry.changed_axes[array] = entry.changed_axes.get(array, frozenset()).union(axes)
    if generalise and nearest is not None:
        *_, newest = nearest, *segments_of(entry)  # Another thread may have evicted them all.
        _note_askers(entry, failures if nearest is newest else newest.guards.failures(slots))
    return failures[: limits.REPORTED_FAILURES]


def _note_askers(entry: Entry, failures: list[guards.Failure]) -> None:
    """An instruction such as the test of `while i < n` asks for another guard for each `n`.

    A back end's guards come from no instruction, so they are counted by what they read.
    """
    first: dict[object, object] = {}
    for failure in failures:
        guard, origin = failure.guard, failure.origin
        is_int = type(guard) is guards.Equals and type(guard.value) in (int, bool)
        if is_int or type(guard) is guards.Length:
            first.setdefault(origin if type(origin) is Line else guard.source, guard.key)
    for asker, key in first.items():
        entry.failed[asker] = entry.failed.get(asker, frozenset()) | {key}


def policy_for(entry: Entry, dynamic: bool | frozenset[str] | None, may_break: bool) -> Policy:
    """It has copies, since other threads go on learning while its trace runs."""
    names, changes, axes = Names(entry), entry.changes.copy(), entry.changed_axes.copy()
    is_named = functools.partial(names.is_among, dynamic if type(dynamic) is frozenset else ())
    policy = Policy(dynamic, changes, axes, may_break, names.readable, is_named)
    for asker, failed in entry.failed.copy().items():
        if len(failed) >= limits.CHANGES_BEFORE_BREAK and type(asker) is Source:
            policy.recompiled_for = asker
        elif len(failed) >= limits.CHANGES_BEFORE_BREAK and may_break:
            policy.restless_lines |= {asker}
    return policy


def _is_scalar(guard: guards.Guard) -> bool:
    return type(guard) is guards.Equals and type(guard.value) in SCALARS


def _distance(failures: list[guards.Failure]) -> tuple[int, int]:
    """A segment that a more general one could replace is nearer than any that it couldn't."""
    general = sum(_is_scalar(f.guard) or type(f.guard) is guards.ArrayMatches for f in failures)
    return len(failures) - general, general


def _differing_axes(
    guard: guards.Guard, source: Source, before: tuple[int, ...], slots: list[Any]
) -> list[int]:
    """A view's strides follow the sizes of its base, as those of a row of `nonzero()` do."""
    try:
        array = source.fetch(slots)
    except (LookupError, AttributeError, TypeError, ValueError):
        return []
    adapter = adapter_of(type(array))
    spec = adapter and adapter.spec(array)
    if not spec or len(spec.shape) != len(before):
        return []
    if spec.shape == before and type(guard) is guards.ArrayMatches:
        is_watching = adapter is not None and adapter.is_subclass(type(array))  # It would see that.
        return [] if is_watching else guard.restrided_dims(array)
    return [axis for axis, size in enumerate(spec.shape) if size != before[axis]]
