"""Guards on how values relate: the same object, distinct objects, separate memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from graphlift_native import Program
from graphlift_native import program_format as op
from graphlift_sources import Source

from .guard import Difference, Guard, Speller, Words
from .lowering import Lowering

_LISTED_SOURCES = 6


class Same(Guard):
    """Two sources lead to one object."""

    __slots__ = ("other",)

    def __init__(self, a: Source, b: Source) -> None:
        self.source = a
        self.other = b
        self.key = (Same, a, b) if id(a) < id(b) else (Same, b, a)

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.source, self.other

    def arguments(self) -> tuple[Any, ...]:
        return self.sources

    def emit(self, program: Lowering) -> None:
        program.emit(op.SAME, program.fetch_each(self.sources))

    def expected(self) -> str:
        return "one object"

    def found(self, values: Sequence[Any]) -> str:
        return "two objects"

    def text(self, spell: Speller = str) -> str:
        return f"{spell(self.source)} is {spell(self.other)}"


def _listed(sources: Sequence[Source], spell: Speller) -> str:
    text = ", ".join(map(spell, sources[:_LISTED_SOURCES]))
    hidden = len(sources) - _LISTED_SOURCES
    return f"{text} and {hidden} more" if hidden > 0 else text


class _Apart(Guard):
    """Each of `some` is apart from the rest of `some` and from `others`, which may coincide."""

    __slots__ = ("others", "some")
    _opcode: ClassVar[int]

    def __init__(self, some: Iterable[Source], others: Iterable[Source] = ()) -> None:
        self.some = tuple(some)
        self.others = tuple(others)
        if not self.some:
            raise ValueError(f"{type(self).__name__} needs at least one source in `some`")
        self.source = self.some[0]
        self.key = (type(self), self.some, self.others)

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.some + self.others

    def arguments(self) -> tuple[Any, ...]:
        return self.some, self.others

    def emit(self, program: Lowering) -> None:
        program.emit(self._opcode, program.fetch_each(self.sources), len(self.some))

    def _clash(self, values: Sequence[Any]) -> Words | None:
        """A clause about the first sources that aren't apart."""
        raise NotImplementedError

    def found(self, values: Sequence[Any]) -> str:
        return self.difference(values).as_found(str)

    def difference(self, values: Sequence[Any]) -> Difference:
        expected, clash = (self.expected(),), self._clash(values)
        return Difference("aliasing" if clash else "value", expected, clash or expected)

    def text(self, spell: Speller = str) -> str:
        others = f"; also from {_listed(self.others, spell)}" if self.others else ""
        return f"{self.expected()}: {_listed(self.some, spell)}{others}"


class Distinct(_Apart):
    """Each of `some` is a different object from the rest of `some` and from all `others`."""

    __slots__ = ()
    _opcode = op.DISTINCT

    def expected(self) -> str:
        return "distinct objects"

    def _clash(self, values: Sequence[Any]) -> Words | None:
        seen: dict[int, Source] = {}
        for position, (source, value) in enumerate(zip(self.sources, values, strict=True)):
            if id(value) in seen:
                return seen[id(value)], " is ", source
            if position < len(self.some):
                seen[id(value)] = source
        return None


class NoOverlap(_Apart):
    """The memory extents of the arrays in `some` meet neither each other nor those of `others`."""

    __slots__ = ()
    _opcode = op.NO_OVERLAP

    def expected(self) -> str:
        return "separate memory"

    def _clash(self, values: Sequence[Any]) -> Words | None:
        sources = self.sources
        for source, value in zip(sources, values, strict=True):
            if not _separate([value], 1):
                return source, " is not an array whose memory can be seen"
        # The shortest run of the arrays that fails ends in one of a pair that overlaps.
        low, high = 1, len(values)
        while low + 1 < high:
            middle = (low + high) // 2
            if _separate(values[:middle], min(middle, len(self.some))):
                low = middle
            else:
                high = middle
        for source, value in zip(self.some[:low], values, strict=False):
            if not _separate([value, values[low]], 2):
                return source, " overlaps ", sources[low]
        return None


def _separate(arrays: Sequence[object], some: int) -> bool:
    slots = tuple(range(len(arrays)))
    listing = [*((op.SLOT, (), index) for index in slots), (op.NO_OVERLAP, slots, some)]
    return Program(listing, ())(*arrays) is not None
