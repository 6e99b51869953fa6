"""From the refs of a summary to those of one replay."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import graphlift_sources as sources
from graphlift.ir import Node, Origin
from graphlift.trace.frames import FrameState, Snapshot, outwards
from graphlift.trace.recipes import Action, Journal, Move, Recipe, Ref, Timeline, Write
from graphlift_sources import Source


class Rebasing:
    """It holds only refs. Snapshots are wanted after an error or for a report, so they wait."""

    __slots__ = ("_copies", "caller", "delay", "effects", "moved", "originals")

    def __init__(self, caller: Snapshot | None, delay: int) -> None:
        self.caller, self.delay = caller, delay
        self.moved: dict[Ref, Ref] = {}  # the sources, the nodes, and the arguments' recipes
        self.originals: list[Snapshot] = []
        self.effects: list[Recipe | Journal] = []
        self._copies: list[dict[int, Any]] = []

    def origin(self, original: Origin, module: str) -> Origin:
        self.originals.append(original.frame)
        later = self, original.frame
        fields = original.line, original.globals, module, later, original.time + self.delay
        return tuple.__new__(_ReplayedOrigin, fields)

    def copy(self, original: Snapshot | Recipe | Journal) -> Any:
        """They are made together, since they share recipes. Of two threads, the first wins."""
        if not self._copies:
            self._copies.append(_Copier(self).copies())
        return self._copies[0][id(original)]


class ReplayedAction(Action):
    """One that the call takes back before it returns, and that is only made if it raises."""

    __slots__ = ("_original", "_rebasing")

    def __init__(self, rebasing: Rebasing, original: Action) -> None:
        rebasing.effects.append(original.recipe)
        self._rebasing, self._original = rebasing, original.recipe
        assert original.until is not None
        self.time, self.until = original.time + rebasing.delay, original.until + rebasing.delay

    @property
    def recipe(self) -> Recipe:  # type: ignore[override]
        return self._rebasing.copy(self._original)  # type: ignore[no-any-return]


class ReplayedJournal(Journal):
    """Likewise, for the writes to an older object."""

    __slots__ = ("_original", "_rebasing", "_times")

    def __init__(self, rebasing: Rebasing, original: Journal, duration: int) -> None:
        rebasing.effects.append(original)
        self._rebasing, self._original = rebasing, original
        self._times = range(rebasing.delay, rebasing.delay + duration)

    def writes(self, time: int) -> Iterator[Write]:
        if time in self._times:
            yield from self._rebasing.copy(self._original).writes(time)

    def moved(self, move: Move, delay: int) -> Journal:
        raise NotImplementedError("a summarised call replays no other")


class _ReplayedOrigin(Origin):
    __slots__ = ()

    @property
    def frame(self) -> Snapshot:
        rebasing, original = self[3]
        return rebasing.copy(original)  # type: ignore[no-any-return]


class _Copier:
    def __init__(self, rebasing: Rebasing) -> None:
        self.rebasing, self.moved = rebasing, dict(rebasing.moved)
        self.unfilled: list[Callable[[], None]] = []  # so that a long chain needs no recursion

    def copies(self) -> dict[int, Any]:
        copies: dict[int, Any] = {id(None): self.rebasing.caller}
        for effect in self.rebasing.effects:
            if isinstance(effect, Journal):
                copies[id(effect)] = effect.moved(self.ref, self.rebasing.delay)
            else:
                copies[id(effect)] = self.ref(effect)
        for innermost in self.rebasing.originals:
            for frame in reversed([one for one in outwards(innermost) if id(one) not in copies]):
                held = list(map(self.ref, frame.slots)), *map(self.ref, frame[7:9])
                copies[id(frame)] = FrameState(*frame[:6], *held, copies[id(frame.parent)])  # type: ignore[call-arg]
        while self.unfilled:
            self.unfilled.pop()()
        return copies

    def ref(self, ref: Ref) -> Ref:
        kind = type(ref)
        if kind not in (Source, Node, Recipe, Timeline):
            return ref
        if ref not in self.moved:
            if kind is Source:
                sources.rebase(sources.walk([ref], self.moved), self.moved)
            elif kind is not Node:  # A later node is only in the journals, past the time in hand.
                copy = self.moved[ref] = object.__new__(kind)
                self.unfilled.append(lambda: copy.copy_from(ref, self.ref, self.rebasing.delay))
        return self.moved.get(ref, ref)
