"""Entries: the places at which segments start, each with its own cache."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import graphlift_native as native
import graphlift_sources as sources
from graphlift.bytecode.code import code_of
from graphlift.pristine import shield
from graphlift.trace.frames import FrameState, Resumer, Snapshot, outwards
from graphlift.trace.recipes import Ref
from graphlift_native import NULL
from graphlift_sources import Source

shield(globals())

NextStep = tuple[native.Exit | None, Any]  # what the dispatcher goes on with


class Arrival(enum.Enum):
    """How an entry is reached."""

    CALL = enum.auto()  # the function is called; the slots are its parameters and its closure
    NEXT = enum.auto()  # the top frame is about to run its next instruction
    RESULT = enum.auto()  # the last slot is what the top frame waited for
    ERROR = enum.auto()  # the last slot is an exception, raised where the top frame waited
    LOOP = enum.auto()  # as NEXT, at the header of a loop that a kernel runs
    PLAIN = enum.auto()  # as NEXT, but CPython runs the rest


# The part of a frame that is the same whenever an entry is reached. It says only which of the
# frame's slots are bound, and whether there is an exception or a generator.
Place = FrameState[bool]
State = FrameState[Any]  # It holds real objects, for CPython.


class Transfer(NamedTuple):
    """What goes with an exit: a call to make for real, if any, and the next entry's slots."""

    function: Any = None
    args: Any = None
    kwargs: Any = None
    slots: Any = ()


def flatten(
    snapshot: Snapshot | None, above: Snapshot | None = None
) -> tuple[list[Place], list[Ref]]:
    """The frames, or those above one, outermost first; and the entry's slots."""
    places, slots = [], []
    frames = itertools.takewhile(lambda frame: frame is not above, outwards(snapshot))
    for frame in reversed(list(frames)):
        bound = tuple([ref is not NULL for ref in frame.slots])
        handled, generator = frame.handled is not None, frame.generator is not None
        places += [frame._replace(slots=bound, handled=handled, generator=generator, parent=None)]
        slots += [ref for ref in frame.slots if ref is not NULL]
        slots += [ref for ref in (frame.handled, frame.generator) if ref is not None]
    return places, slots


def unflatten(places: Sequence[State], slots: Iterator[Any], unbound: object) -> list[State]:
    return [
        place._replace(
            slots=[next(slots) if bound else unbound for bound in place.slots],
            handled=next(slots) if place.handled else None,
            generator=next(slots) if place.generator else None,
        )
        for place in places
    ]


def _names(places: Sequence[Place], arrival: Arrival) -> Iterator[str]:
    for place in places:
        names = code_of(place.real).names
        prefix = "" if place is places[-1] else place.real.co_name + "."
        for at, bound in enumerate(place.slots):
            if bound:
                yield prefix + (names[at] if at < len(names) else f"<stack {at - len(names)}>")
        yield from ["<handled>"] * bool(place.handled) + ["<generator>"] * bool(place.generator)
    if arrival in (Arrival.RESULT, Arrival.ERROR):
        yield f"<{arrival.name.lower()}>"


class Learned(NamedTuple):
    """The scalars and the axes that had been seen to change when a capture began."""

    scalars: Container[Source]
    axes: Mapping[Source, frozenset[int]]


class Entry(native.Entry):
    def __init__(self, places: Sequence[Place], arrival: Arrival, is_plain: bool = False) -> None:
        super().__init__()
        self.places, self.arrival = places, arrival
        self.sources = [sources.local(name, at) for at, name in enumerate(_names(places, arrival))]
        self.is_plain = is_plain or arrival is Arrival.PLAIN or not places  # Nothing is captured.
        self.argument_names: Callable[[], Sequence[str]] = tuple  # of the items of a slot `args`
        self.captures = 0
        self.changes: dict[Source, int] = {}  # how often each scalar has been seen to change
        self.failed: dict[object, frozenset[object]] = {}  # guards on numbers, by what asked
        self.changed_axes: dict[Source, frozenset[int]] = {}
        self.learned = Learned((), {})  # at its latest capture
        self.on_error: native.Exit | None = None  # where an error goes in place of the result
        if arrival is Arrival.RESULT:
            self.changes[self.sources[-1]] = 1


def call_entry(function: Callable[..., Any]) -> Entry:
    real = function.__code__
    code = code_of(real)
    bound = tuple([at < code.parameters or at >= code.first_free for at in range(code.size)])
    place = Place(real, function.__globals__, code.start, code.start, None, Resumer.NONE, bound)
    return Entry([place], Arrival.CALL)
