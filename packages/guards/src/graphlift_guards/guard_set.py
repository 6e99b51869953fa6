"""An ordered set of guards: lowering it, and explaining a miss."""

from __future__ import annotations

import bisect
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphlift_native import Program
from graphlift_sources import Guarding, Source

from .guard import Difference, Guard, Speller, Words
from .kinds import Absent
from .lowering import Lowering
from .values import MISSING

_CHECKED = Guarding.CHECKED
_ONE_SOURCE = Guard.sources
_UNKNOWN = Difference("value", (), ())


@dataclass(frozen=True, slots=True)
class Failure:
    """A guard that does not hold. It keeps none of the values alive."""

    guard: Guard
    expected: str
    found: str
    origin: object
    difference: Difference = field(default=_UNKNOWN, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.difference is _UNKNOWN:
            plain = Difference("value", (self.expected,), (self.found,))
            object.__setattr__(self, "difference", plain)

    def text(self, spell: Speller = str) -> str:
        """A sentence, with each source written as `spell(source)`."""
        names_sources = self.difference.aspect in ("missing", "aliasing")
        found = self.difference.as_found(spell) if names_sources else self.found
        guard = self.guard if spell is str else self.guard.text(spell)
        asker = "" if self.origin is None else f" (asked for by {self.origin})"
        return f"expected {guard}, found {found}{asker}"

    def __str__(self) -> str:
        return self.text()


class _Diagnosis(NamedTuple):
    program: Program
    guards: list[Guard]
    ends: list[int]  # The position after each guard's last instruction.


class GuardSet:
    """Guards in the order they were added, without duplicates."""

    __slots__ = ("__weakref__", "_diagnosis", "_guards")

    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self._guards: dict[object, tuple[Guard, object]] = {}  # Each with its origin.
        self._diagnosis: _Diagnosis | None = None
        for guard in guards:
            self.add(guard)

    def add(self, guard: Guard, origin: object = None) -> None:
        """Add a guard, unless it is here already or reads an `unguarded` source.

        `str(origin)` should say which line asked for it. The first asker is the one kept.
        """
        try:
            for source in (guard.source,) if type(guard).sources is _ONE_SOURCE else guard.sources:
                if source.guarding is not _CHECKED:
                    _refuse_temporaries(guard)
                    return
        except AttributeError:
            raise TypeError(_misuse(guard)) from None
        self._guards.setdefault(guard.key, (guard, origin))

    def origin(self, guard: Guard) -> object:
        """What was given when the guard was first added."""
        return self._guards.get(guard.key, (guard, None))[1]

    def __iter__(self) -> Iterator[Guard]:
        return map(operator.itemgetter(0), self._guards.values())

    def __len__(self) -> int:
        return len(self._guards)

    def __contains__(self, guard: object) -> bool:
        return isinstance(guard, Guard) and guard.key in self._guards

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    def __repr__(self) -> str:
        return f"<GuardSet of {len(self)}>"

    def lower(
        self, outputs: Sequence[Source] = (), on_dead: Callable[[], object] | None = None
    ) -> Program:
        """A native program that checks the guards in order, then fetches `outputs`.

        While the program lives, `on_dead()` is called when an object it holds weakly dies.
        """
        lowering = Lowering(on_dead)
        for guard, _ in self._guards.values():
            guard.emit(lowering)
        return lowering.finish(outputs)

    def failures(self, slots: Sequence[object], limit: int | None = None) -> list[Failure]:
        """The guards that fail, in order, except those below a source that has already failed."""
        if limit is not None and limit < 0:
            raise ValueError(f"limit must be None or at least 0, not {limit}")
        program, guards, ends = self._prepare_diagnosis()
        failures: list[Failure] = []
        for position, values in program.diagnose(slots, sys.maxsize if limit is None else limit):
            guard = guards[bisect.bisect_right(ends, position)]
            if not failures or failures[-1].guard is not guard:
                failures.append(_failure(guard, values, self.origin(guard)))
        return failures

    def _prepare_diagnosis(self) -> _Diagnosis:
        if self._diagnosis is None or len(self._diagnosis.guards) != len(self):
            lowering, guards, ends = Lowering(), list(self), []
            for guard in guards:
                guard.emit(lowering)
                ends.append(len(lowering.instructions))
            self._diagnosis = _Diagnosis(lowering.finish(()), guards, ends)
        return self._diagnosis


def _failure(guard: Guard, values: Sequence[Any], origin: object) -> Failure:
    expected = guard.expected()
    if (missing := _missing(guard, values)) is None:
        difference, found = guard.difference(values), guard.found(values)
    else:
        difference = Difference("missing", (expected,), missing)
        found = difference.as_found(str)
    return Failure(guard, expected, found, origin, difference=difference)


def _missing(guard: Guard, values: Sequence[Any]) -> Words | None:
    if type(guard) is Absent and values[0] is MISSING:
        for base, value in zip(guard.source.inputs, values[1:], strict=True):
            if value is MISSING:
                return "no ", base
        return ("an error",)
    if len(values) > 1:
        for source, value in zip(guard.sources, values, strict=False):
            if value is MISSING:
                return "no ", source
    elif values[0] is MISSING:
        return ("nothing",)
    return None


def _refuse_temporaries(guard: Guard) -> None:
    for source in guard.sources:
        if source.guarding is Guarding.REFUSED:
            raise ValueError(f"can't guard `{guard}`: {source} comes from a temporary")


def _misuse(guard: object) -> str:
    if not isinstance(guard, Guard):
        return f"a GuardSet holds guards, not {type(guard).__name__}"
    wrong = [type(source).__name__ for source in guard.sources if type(source) is not Source]
    return f"{type(guard).__name__} needs a Source, not {', '.join(wrong)}"
