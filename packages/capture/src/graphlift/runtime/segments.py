"""An entry's cached segments, and an index by the value or the shape that tells them apart."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Iterator
from typing import Any, cast

import graphlift_guards as guards
import graphlift_native as native
import graphlift_sources as sources
from graphlift import limits
from graphlift.deopt.entries import Entry
from graphlift.deopt.recovery import Recovery
from graphlift.diagnostics.accounting import Account
from graphlift.diagnostics.history import EntryRecord
from graphlift.diagnostics.names import Names
from graphlift.diagnostics.recaptures import change_of, first_dead
from graphlift.reasons import Cause
from graphlift.runtime.compilation import Compilation
from graphlift.trace.trace import is_frozen
from graphlift_sources import RootKind, Source

# The index is read before any guard, so only through steps that are safe on any object.
_SAFE_STEPS = frozenset({"local", "dict_item", "list_item", "tuple_item", "instance_dict"})
_KEYS = (int, float, str, bool)

Choice = tuple[Source, type]  # what is read, and the exact type that it must have


class Segment(native.Segment):
    entry: Entry
    guards: guards.GuardSet
    recovery: Recovery | None
    compilation: Compilation | None  # None where eager runs the graph
    pending: Compilation | None  # while that is compiled in the background
    parameters: list[Source]  # of its runner
    shapes: dict[Source, tuple[int, ...]]  # of the arrays that it read, as they were
    watcher: object  # in the unsafe mode, what still notices that a guarded object has died
    operations: int  # in its graph
    text: str  # the source of its runner
    account: Account  # of the capture that made it


def segments_of(entry: native.Entry) -> tuple[Segment, ...]:
    return cast("tuple[Segment, ...]", entry.segments)


def retire(segment: Segment) -> None:
    """Take it out of its entry, and keep the count of its runs."""
    if segment.entry.remove(segment):
        segment.account.count_runs(segment.hits)


class Evictor:
    """Drops a segment when an object that its guards hold weakly dies."""

    def __init__(self, entry: Entry, record: EntryRecord) -> None:
        self.entry, self.record = weakref.ref(entry), record
        self.segment: Callable[[], Segment | None] = lambda: None

    def __call__(self) -> None:
        entry, segment = self.entry(), self.segment()
        if entry is not None and segment is not None:
            was_cached = entry.remove(segment)  # It needs no stack, unlike `retire`.
            try:
                segment.account.count_runs(segment.hits * was_cached)
                if (dead := first_dead(segment.guards)) is not None:
                    self.record.evicted = change_of(dead, Names(entry), Cause.IDENTITY)
            except Exception:  # An object can die anywhere: with no stack left, or at shutdown.
                self.record.evicted = None


def lowered(
    entry: Entry,
    record: EntryRecord,
    checks: guards.GuardSet,
    parameters: list[Source],
    runner: Callable[..., Any],
    exit: native.Exit | None,
) -> Segment:
    """A segment for the entry, which it leaves when one of the objects that it checks dies."""
    evict = Evictor(entry, record)
    segment = Segment(checks.lower(parameters, evict), runner, exit)
    segment.entry, segment.guards, segment.parameters = entry, checks, parameters
    evict.segment = weakref.ref(segment)
    return segment


def index(entry: Entry) -> None:
    """The index only says where a search starts, so a stale one costs time and nothing else."""
    segments = segments_of(entry)
    if len(segments) <= limits.UNINDEXED_SEGMENTS:
        return
    tables: dict[Choice, dict[Any, int]] = collections.defaultdict(dict)
    for position, segment in enumerate(segments):
        for choice, key in _keys(segment):
            tables[choice][(key,)] = position
    for (source, cls), positions in sorted(tables.items(), key=lambda pair: -len(pair[1])):
        if len(positions) > limits.UNINDEXED_SEGMENTS and _is_safe(source):
            checks: list[guards.Guard] = [guards.TypeIs(source, cls)]
            if not is_frozen(cls):  # A mode of the library could see that its shape is read.
                checks[:0] = [g for g in segments[-1].guards if _is_ambient(g.source)]
            if cls not in _KEYS:
                source = sources.attribute(source, "shape")
            entry.set_index(guards.GuardSet(checks).lower([source]), positions)
            return


def _keys(segment: Segment) -> Iterator[tuple[Choice, Any]]:
    for _, guard in zip(range(limits.INDEXED_GUARDS), segment.guards, strict=False):
        if type(guard) is guards.Equals and type(guard.value) in _KEYS:
            yield (guard.source, type(guard.value)), guard.value
        elif type(guard) is guards.ArrayMatches and (cls := guard.arguments()[1]) is not None:
            yield (guard.source, cls), guard.description.sizes


def _is_safe(source: Source) -> bool:
    return all(part.step.name in _SAFE_STEPS for part in sources.walk([source]))


def _is_ambient(source: Source) -> bool:
    return source.root_kind is RootKind.AMBIENT and not source.inputs
