"""Materialisation and the effect log: how to get a value again on a later call, at any exit.

A *ref* is a `Source` (fetch it), a `Node` (the graph computes it), a `Recipe` (materialise it), or
any other object, which is a constant. Refs hold none of the program's objects alive.

A *journal* is the effect log of one object. A recipe allocates a virtual object and leaves filling
it to its journals, so cycles and sharing survive. Each effect has a *time*: the number of nodes
recorded before it. If a node raises on a warm call, replaying the effects up to its time gives the
heap that plain Python would have had there, so no copy of the heap is kept for each node.
`deopt/materialise.py` turns all this into calls.
"""

from __future__ import annotations

import abc
import collections
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from graphlift.ir import Node

Ref = Any
Move = Callable[[Ref], Ref]  # from a ref of one trace to that of another
Write = tuple[Callable[..., Any], tuple[Ref, ...]]  # function(owner, *args)
Edit = tuple[str, tuple[Any, ...]]  # a method of a list or deque; an argument may be a list of refs

_REMOVALS = ("pop", "popleft", "clear", "__delitem__", "__setitem__", "__imul__")
DELETED: Any = type("Deleted", (), {"__slots__": ()})()


class Recipe:
    """`make(*args)`, and then the writes in `journals`."""

    __slots__ = ("args", "journals", "late", "make")

    def __init__(self, make: Callable[..., Any], args: tuple[Ref, ...], late: bool = False) -> None:
        self.make, self.args = make, args
        self.late = late  # whether `make` looks inside its arguments, so they must be filled first
        self.journals: list[Journal] | tuple[()] = ()

    def keep(self, journal: Journal) -> None:
        self.journals = [*self.journals, journal]

    def copy_from(self, other: Recipe, move: Move, delay: int) -> None:
        """In place of `__init__`. All that happened to the other happens later by `delay`."""
        self.make, self.args, self.late = other.make, tuple(map(move, other.args)), other.late
        self.journals = [journal.moved(move, delay) for journal in other.journals]


class Timeline:
    """An argument of a recipe that changes during the trace, such as an iterator's position."""

    __slots__ = ("log",)

    def __init__(self, first: Ref) -> None:
        self.log: list[tuple[int, Ref]] = [(-1, first)]

    def copy_from(self, other: Timeline, move: Move, delay: int) -> None:
        self.log = [(time + delay, move(ref)) for time, ref in other.log]

    def set(self, time: int, ref: Ref) -> None:
        if self.log[-1][0] == time:
            self.log.pop()
        self.log.append((time, ref))

    def at(self, time: int) -> Ref:
        return next(ref for when, ref in reversed(self.log) if when <= time)


class Journal(abc.ABC):
    __slots__ = ()

    @abc.abstractmethod
    def writes(self, time: int) -> Iterator[Write]:
        """The fewest writes that bring the object to its state at `time`."""

    @abc.abstractmethod
    def moved(self, move: Move, delay: int) -> Journal:
        """The journal for `Recipe.copy_from`."""


class Part(Journal):
    """Materialising the owner also fills this object that belongs to it, such as its `__dict__`."""

    __slots__ = ("recipe",)

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def writes(self, time: int) -> Iterator[Write]:
        return iter(())

    def moved(self, move: Move, delay: int) -> Journal:
        return Part(move(self.recipe))


class KeyedJournal(Journal):
    """Writes that bind or unbind a key. `store` and `remove` take (owner, key[, value])."""

    __slots__ = ("log", "remove", "store")

    def __init__(self, store: Callable[..., Any], remove: Callable[..., Any] | None) -> None:
        self.store = store
        self.remove = remove  # None if the object is new, so nothing is there to remove
        self.log: list[tuple[int, Ref, Ref]] = []

    def has(self, key: Ref) -> bool:
        return any(key == written for _, written, _ in self.log)

    def writes(self, time: int) -> Iterator[Write]:
        bound: dict[Ref, Ref] = {}
        removed: dict[Ref, None] = {}
        for when, key, value in self.log:
            if when > time:
                break
            if value is DELETED:
                bound.pop(key, None)
                removed[key] = None
            else:
                bound[key] = value
        if self.remove is not None:
            for key in removed:
                yield self.remove, (key,)
        for key, value in bound.items():
            yield self.store, (key, value)

    def moved(self, move: Move, delay: int) -> Journal:
        copy = KeyedJournal(self.store, self.remove)
        copy.log = [(time + delay, move(key), move(ref)) for time, key, ref in self.log]
        return copy


class SequenceJournal(Journal):
    """Calls of the methods of a list or a deque.

    An older one gets each edit as that edit, which leaves the items of other threads alone. A new
    one is just filled with its final items. So is one from which the trace has taken an item that
    it had put there, since that item need never exist.
    """

    __slots__ = ("base", "initial", "is_complete", "is_new", "log", "maxlen")

    def __init__(self, base: Any, initial: list[Ref] | None, is_new: bool) -> None:
        self.base = base
        self.initial = initial  # None while the items on entry are unknown
        self.is_new = is_new
        self.is_complete = True  # whether every change is in the log
        self.maxlen: int | None = None
        self.log: list[tuple[int, str, tuple[Any, ...]]] = []

    def writes(self, time: int) -> Iterator[Write]:
        edits = [(name, args) for when, name, args in self.log if when <= time]
        if not self.is_new:
            edits = self._merged(edits)
            if not (self.is_complete and any(map(_removes, edits))) or self._keeps_all(edits):
                for name, args in edits:
                    refs = [Recipe(pack, tuple(arg)) if type(arg) is list else arg for arg in args]
                    yield getattr(self.base, name), tuple(refs)
                return
            yield self.base.clear, ()
        if items := self._after(edits):
            yield self.base.extend, (Recipe(pack, tuple(items)),)

    def moved(self, move: Move, delay: int) -> Journal:
        copy = SequenceJournal(self.base, _moved(self.initial, move), self.is_new)
        copy.is_complete, copy.maxlen = self.is_complete, self.maxlen
        for time, name, args in self.log:
            copy.log.append((time + delay, name, tuple([_moved(arg, move) for arg in args])))
        return copy

    def _merged(self, edits: list[Edit]) -> list[Edit]:
        """Without the assignments that others undo, and with appends in a row as one."""
        merged: list[Edit] = []
        for kind, run in itertools.groupby(edits, _kind):
            if kind == "assign":
                assigned = list(run)
                last = {args[0]: at for at, (_, args) in enumerate(assigned)}
                merged += [assigned[at] for at in sorted(last.values())]
            elif kind == "add":
                added = collections.deque[Ref]((), self.maxlen)
                for name, args in run:
                    getattr(added, name)(*args)
                merged += [("append", (*added,)) if len(added) == 1 else ("extend", ([*added],))]
            else:
                merged += run
        return merged

    def _after(self, edits: list[Edit]) -> Any:
        items: Any = list(self.initial or ())
        if self.base is not list:
            items = collections.deque(items, self.maxlen)
        for name, args in edits:
            getattr(items, name)(*args)
        return items

    def _keeps_all(self, edits: list[Edit]) -> bool:
        """Whether each computed item that the edits put in is still there after them."""
        kept = set(map(id, self._after(edits)))
        given = [ref for _, args in edits for arg in args for ref in _listed(arg)]
        return all(id(ref) in kept for ref in given if type(ref) in (Node, Recipe))


def _kind(edit: Edit) -> str | None:
    name, args = edit
    if name == "__setitem__" and type(args[0]) is int:
        return "assign"
    return "add" if name in ("append", "extend") else None


def _removes(edit: Edit) -> bool:
    return _kind(edit) is None and edit[0] in _REMOVALS


def _listed(argument: Any) -> list[Ref]:
    return argument if type(argument) is list else [argument]


def _moved(argument: Any, move: Move) -> Any:
    return list(map(move, argument)) if type(argument) is list else move(argument)


class CallJournal(Journal):
    """Writes that are replayed one by one, as the order of a set depends on its history."""

    __slots__ = ("log",)

    def __init__(self) -> None:
        self.log: list[tuple[int, Callable[..., Any], tuple[Ref, ...]]] = []

    def writes(self, time: int) -> Iterator[Write]:
        return ((function, args) for when, function, args in self.log if when <= time)

    def moved(self, move: Move, delay: int) -> Journal:
        copy = CallJournal()
        copy.log = [(time + delay, call, tuple(map(move, args))) for time, call, args in self.log]
        return copy


class Action:
    """An effect that is a call. It is made at an exit whose time is from `time` up to `until`."""

    __slots__ = ("recipe", "time", "until")

    def __init__(self, recipe: Recipe, time: int) -> None:
        self.recipe, self.time = recipe, time
        self.until: int | None = None


class Replacement(Action):
    """Wherever `template` or its `source` escapes, the recipe is materialised in its place."""

    __slots__ = ("source", "template")

    def __init__(self, source: Any, template: Any, recipe: Recipe) -> None:
        super().__init__(recipe, 0)
        self.until = 0  # It is never made just for its effect.
        self.source, self.template = source, template


def pack(*items: Any) -> tuple[Any, ...]:
    return items


def call_with(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)
