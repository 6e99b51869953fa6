"""The shadow heap: what the trace has read from each mutable object, and written to it.

A shadow is a store buffer. A write goes to the shadow and to its journal, and a read looks there
first. What isn't there is read from the real object, which is still as it was on entry, under a
guard on just that part. Each type of container has its own subclass.

Forwarding a write to a later read is right only if later calls have the same aliasing. So there is
one shadow for each object and family of state (its items, its fields), and two kinds of guard:
`shared` guards that two sources of one object are still the same, and `guard_distinct` that a
written object is no other of its family. Objects that are only read may alias freely.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import graphlift_guards as guards
from graphlift import limits
from graphlift.trace.frames import Frame
from graphlift.trace.recipes import Journal
from graphlift.trace.trace import Trace
from graphlift.trace.values import Shadow, Sourced, Value
from graphlift_sources import Source

S = TypeVar("S", bound="HeapShadow")
J = TypeVar("J", bound=Journal)


class HeapShadow(Shadow):
    """What the trace has read from, and written to, one mutable object."""

    __slots__ = ("had_items", "real", "source", "written")

    def __init__(self, owner: Sourced | None) -> None:
        self.real: Any = None if owner is None else owner.real
        self.source: Any = None if owner is None else owner.source  # None for a new object
        self.written = False
        # For a dict: False if it is guarded as empty, True if it is written and had items on entry.
        self.had_items: bool | None = None

    def open(self, trace: Trace, journal: J) -> J:
        """Start to record writes to an object that was there on entry."""
        self.written = True
        trace.journals.append((self.source, journal))
        return journal


class Cursor(Shadow):
    """The state of a virtual iterator."""

    __slots__ = ("done",)
    done: bool
    immediate = False  # whether it has `take`
    is_final = False  # whether a step does nothing at all once one has raised or found the end

    def step(self, trace: Trace) -> Value | Frame:
        """The next item or STOPPED, or a frame that will return one."""
        raise NotImplementedError

    def take(self, trace: Trace) -> Value:
        """`step`, where that never needs a frame, breaks or raises."""
        raise NotImplementedError


def shared(trace: Trace, owner: Sourced, family: str, make: Callable[[Sourced], S]) -> S:
    """The object's shadow. If it was first reached by another source, the two must stay one."""
    key = id(owner.real), family
    shadow: S | None = trace.shadows.get(key)
    if shadow is None:
        shadow = trace.shadows[key] = make(owner)
    elif shadow.source is not owner.source:
        trace.require(guards.Same(shadow.source, owner.source))
    return shadow


def guard_distinct(trace: Trace) -> None:
    """A write to one object must not be a write to another that the trace has touched."""
    written: dict[str, list[HeapShadow]] = {}
    for (_, family), shadow in trace.shadows.items():
        if shadow.written:
            written.setdefault(family, []).append(shadow)
    for family, shadows in written.items():
        others = _only_read(trace, family)
        filled = [source for source, had_items in others.items() if had_items is not False]
        many_are_empty = len(others) - len(filled) > limits.EMPTY_DICTS
        spares_empty = many_are_empty and all(shadow.had_items for shadow in shadows)
        for shadow in shadows if spares_empty else ():  # A dict with items is no empty one.
            trace.require(guards.predicate(dict.__len__, shadow.source))
        rest = filled if spares_empty else others
        if len(shadows) + len(rest) > 1:
            trace.require(guards.Distinct([shadow.source for shadow in shadows], rest))


def _only_read(trace: Trace, family: str) -> dict[Source, bool | None]:
    """The sources of the family's unwritten objects, each with its `had_items`."""
    shadows = [shadow for key, shadow in trace.shadows.items() if key[1] == family]
    found = {shadow.source: shadow.had_items for shadow in shadows if not shadow.written}
    written = {id(shadow.real): shadow.source for shadow in shadows if shadow.written}
    for (source, its_family), (address, had_items) in trace.unshadowed.items():
        if its_family != family:
            continue
        if address not in written:
            found.setdefault(source, had_items)
        elif written[address] is not source:
            trace.require(guards.Same(written[address], source))
    return found
