"""Writes that leave an object as it was, which an export and a summarised call allow.

Such are a flag that is set for the length of a call, and the store after `self.buffer += 1`.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from graphlift.trace.members import CONTENTS, store_field
from graphlift.trace.recipes import CallJournal, Journal, KeyedJournal
from graphlift.trace.shadows import HeapShadow
from graphlift.trace.trace import Trace
from graphlift.trace.values import ATOMS, UNBOUND
from graphlift_guards import Absent, Contains, Equals, Guard, GuardSet
from graphlift_sources import Source, cell_contents, dict_item, field, local

_OBJECT = local("object", 0)
# By the function that stores in an object, the step that reads the same place.
_READERS: dict[Any, Callable[[Source, Any], Source]] = {
    dict.__setitem__: dict_item,
    collections.OrderedDict.__setitem__: dict_item,
    store_field: lambda base, one: cell_contents(base) if one is CONTENTS else field(base, one),
}
_LEAVES_MEMBER: dict[Any, bool] = {set.add: True, set.discard: False}


def guard_restored(trace: Trace, owner: Source, journal: Journal) -> bool:
    """Whether the object ends as it began. If so, guard that it always begins that way."""
    now = _final_state(trace, owner, journal, _OBJECT)
    if now is None or GuardSet(now).lower()(trace.values[owner].real) is None:
        return False
    for guard in _final_state(trace, owner, journal, owner) or ():
        trace.require(guard)
    return True


def is_as_on_entry(trace: Trace, shadow: HeapShadow) -> bool:
    """`guard_restored`, down to the order of a set. An update is in no journal."""
    if not shadow.written or (journal := getattr(shadow, "journal", None)) is None:
        return True
    is_keyed = type(journal) is KeyedJournal and trace.updated is UNBOUND
    return is_keyed and guard_restored(trace, shadow.source, journal)


def _final_state(trace: Trace, owner: Source, journal: Journal, base: Source) -> list[Guard] | None:
    """What the writes leave, as guards on `base`. None if they leave a computed value."""
    if type(journal) is CallJournal:
        members = {}
        for function, args in journal.writes(trace.time):
            if function not in _LEAVES_MEMBER or type(args[0]) is not str:
                return None
            members[args[0]] = _LEAVES_MEMBER[function]
        return [Contains(base, *pair) for pair in members.items()]
    if type(journal) is not KeyedJournal or journal.store not in _READERS:
        return None
    read = _READERS[journal.store]
    found: list[Guard] = []
    for _, (key, *stored) in journal.writes(trace.time):
        if type(key) is not str and journal.store is not store_field:
            return None
        if not stored:
            found.append(Absent(read(base, key)))
        elif type(stored[0]) in ATOMS:
            found.append(Equals(read(base, key), stored[0]))
        elif stored[0] is not read(owner, key):
            return None
    return found
