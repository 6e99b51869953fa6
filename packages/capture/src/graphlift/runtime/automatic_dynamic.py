"""What a miss teaches: a scalar or a size that has changed is expected to change again."""

from __future__ import annotations

import functools
from typing import Any

import graphlift_guards as guards
from graphlift import limits
from graphlift.arrays.adapter import adapter_of
from graphlift.bytecode.code import Line
from graphlift.deopt.entries import Entry, Learned
from graphlift.diagnostics.names import Names
from graphlift.diagnostics.recaptures import Miss
from graphlift.runtime.misses import Comparison, compare, culprit, fetched, miss_of, shape_at
from graphlift.trace.policy import SCALARS, Policy
from graphlift_sources import Source


def learn(entry: Entry, slots: list[Any], generalise: bool) -> Miss:
    """Compare the call with the entry's segments, and return what explains its miss."""
    compared = compare(entry, slots)
    found = culprit(entry, compared, slots)
    if generalise and compared:
        nearest = min(compared[: limits.COMPARED_SEGMENTS], key=lambda one: _distance(one.failures))
        for source in _note_changes(entry, nearest, slots):
            entry.changes[source] = entry.changes.get(source, 0) + 1
        if found is not None and found.segment is not nearest.segment:
            for source in _note_changes(entry, found, slots):
                entry.changes.setdefault(source, 1)
        _note_askers(entry, compared[0].failures)
    return miss_of(found) if compared else Miss(is_hidden=bool(entry.segments))


def _note_changes(entry: Entry, compared: Comparison, slots: list[Any]) -> list[Source]:
    """Note the axes that differ from the segment's, and return the scalars that do."""
    shapes, failed = compared.segment.shapes, [failure.guard for failure in compared.failures]
    for guard in failed:
        array = guard.source
        while array not in shapes and array.inputs and array.depth > guard.source.depth - 2:
            array = array.inputs[0]  # The guard may be on `array.shape[axis]`.
        if array in shapes:
            axes = _differing_axes(guard, array, shapes[array], slots)
            entry.changed_axes[array] = entry.changed_axes.get(array, frozenset()).union(axes)
    return [guard.source for guard in failed if _is_scalar(guard)]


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
    entry.learned = Learned(changes, axes)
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
    shape = shape_at(source, slots)
    if shape is None or len(shape) != len(before):
        return []
    if shape == before and type(guard) is guards.ArrayMatches:
        array = fetched(source, slots)
        adapter = adapter_of(type(array))
        is_watching = adapter is not None and adapter.is_subclass(type(array))  # It would see that.
        return [] if is_watching else guard.restrided_dims(array)
    return [axis for axis, size in enumerate(shape) if size != before[axis]]
