"""The writes that outlast a summarised call, such as those to its own part of a cache.

A replay makes each in the caller's trace, at the time that it had within the call. They are limited
to what needs no other part of the summary's heap: a key of a dict, which may be an attribute, is
set once, to something that can't change afterwards.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from graphlift.summaries.arguments import Unfit
from graphlift.trace.mappings import Entries
from graphlift.trace.recipes import DELETED
from graphlift.trace.restored import is_as_on_entry
from graphlift.trace.trace import Trace
from graphlift.trace.values import UNBOUND, Value, Virtual
from graphlift_sources import Source


class Store(NamedTuple):
    time: int
    owner: Source
    key: str
    value: Any  # a `Value` of the call's trace, and then what a summary keeps of that


def lasting_stores(trace: Trace) -> list[Store]:
    """In their order. The call is unfit if it leaves any other change."""
    return sorted(_stores(trace), key=lambda store: store.time)


def _stores(trace: Trace) -> Iterator[Store]:
    for shadow in trace.shadows.values():
        if is_as_on_entry(trace, shadow):
            continue
        if type(shadow) is not Entries or shadow.journal is None or trace.updated is not UNBOUND:
            raise Unfit
        log = shadow.journal.log
        if any(type(key) is not str or ref is DELETED for _, key, ref in log):
            raise Unfit
        if len({key for _, key, _ in log}) < len(log):
            raise Unfit
        for time, key, _ in log:
            if not _stays_as_it_is(shadow.known[key]):
                raise Unfit
            yield Store(time, shadow.source, key, shadow.known[key])


def _stays_as_it_is(value: Value) -> bool:
    return type(value) is not Virtual or (
        value.cls is tuple and all(map(_stays_as_it_is, value.parts))
    )
