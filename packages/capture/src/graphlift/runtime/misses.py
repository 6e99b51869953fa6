"""Which of an entry's segments explains a miss.

Guards are kept in the order in which the program asked for them, so an entry's segments are the
paths of a decision tree. The cause of a miss is the guard at which the call leaves that tree: the
first failure in the segment that it follows furthest. A segment is passed over if it fails on a
size or a scalar that a later capture has made dynamic, as that failure was dealt with then.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import graphlift_guards as guards
from graphlift import limits
from graphlift.arrays.adapter import ADAPTERS, adapter_of
from graphlift.deopt.entries import Entry
from graphlift.diagnostics.recaptures import Miss, resized_axes
from graphlift.runtime.segments import Segment, segments_of
from graphlift_sources import Source


class Comparison(NamedTuple):
    segment: Segment
    failures: list[guards.Failure]


def compare(entry: Entry, slots: list[Any]) -> list[Comparison]:
    """The newest segment comes first. Of those past the limit, only the first failures are read."""
    if not entry.segments or any(adapter.intercepted() for adapter in ADAPTERS):
        return []  # A mode would see us.
    found = []
    for age, segment in enumerate(segments_of(entry)[::-1]):
        most = None if age < limits.COMPARED_SEGMENTS else limits.REPORTED_FAILURES
        found.append(Comparison(segment, segment.guards.failures(slots, most)))
    return found


def culprit(entry: Entry, compared: Sequence[Comparison], slots: list[Any]) -> Comparison | None:
    """The segment that explains the miss, with those of its failures that do."""
    ranked, most = [], limits.REPORTED_FAILURES
    for segment, failures in compared:
        telling = [one for one in failures if not _is_outdated(entry, segment, one, slots)]
        if telling:
            followed = operator.indexOf(segment.guards, telling[0].guard)
            rank = len(telling) < len(failures), -followed, min(len(telling), most)
            ranked.append((rank, Comparison(segment, telling[:most])))
    return min(ranked, key=operator.itemgetter(0))[1] if ranked else None


def miss_of(found: Comparison | None) -> Miss:
    if found is None:
        return Miss()
    account = found.segment.account
    return Miss(found.failures, account.learned.scalars, account.decisions)


def _is_outdated(entry: Entry, segment: Segment, failure: guards.Failure, slots: list[Any]) -> bool:
    guard, then, now = failure.guard, segment.account.learned, entry.learned
    if failure.difference.aspect == "sizes" and type(guard) is guards.ArrayMatches:
        freed = now.axes.get(guard.source, frozenset()) - then.axes.get(guard.source, frozenset())
        shape = shape_at(guard.source, slots) if freed else None
        return shape is not None and freed.issuperset(resized_axes(guard, shape))
    is_value = type(guard) is guards.Equals and failure.difference.aspect == "value"
    if not is_value or guard in segment.account.decisions:
        return False
    is_freed = guard.source in now.scalars and guard.source not in then.scalars
    return is_freed and type(fetched(guard.source, slots)) is type(guard.arguments()[1])


def shape_at(source: Source, slots: list[Any]) -> tuple[int, ...] | None:
    """None if there is no array."""
    array = fetched(source, slots)
    adapter = adapter_of(type(array))
    spec = adapter and adapter.spec(array)
    return spec.shape if spec else None


def fetched(source: Source, slots: list[Any]) -> object:
    try:
        return source.fetch(slots)
    except (LookupError, AttributeError, TypeError, ValueError):
        return None
