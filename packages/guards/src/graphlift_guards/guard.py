"""What every guard is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from graphlift_sources import Source

from .lowering import Lowering
from .values import show

Speller = Callable[[Source], str]
Words = tuple[str | Source, ...]  # Text whose sources are still to be spelled.


def joined(words: Words, spell: Speller) -> str:
    return "".join([word if isinstance(word, str) else spell(word) for word in words])


class Difference(NamedTuple):
    """How a value differs from what a guard expects. `old` and `new` describe only that aspect."""

    aspect: Literal["missing", "type", "sizes", "metadata", "aliasing", "value"]
    old: Words
    new: Words

    def texts(self, spell: Speller = str) -> tuple[str, str]:
        return joined(self.old, spell), joined(self.new, spell)

    def as_found(self, spell: Speller) -> str:
        """`new`, to follow the word "found"."""
        return "that " * (self.aspect == "aliasing") + joined(self.new, spell)


class Guard:
    """An assumption about the values of one or more sources. Guards are read-only values.

    `key` is equal for guards that assume the same. It holds the guard's class and sources.
    """

    __slots__ = ("key", "source")

    key: object
    source: Source

    @property
    def sources(self) -> tuple[Source, ...]:
        """Every source it reads. The first is `source`."""
        return (self.source,)

    def arguments(self) -> tuple[Any, ...]:
        """What to call its class with to make it again."""
        raise NotImplementedError

    def emit(self, program: Lowering) -> None:
        """Append the instructions that check it."""
        raise NotImplementedError

    def expected(self) -> str:
        """What it wants, in a few words."""
        raise NotImplementedError

    def found(self, values: Sequence[Any]) -> str:
        """What it got instead, given the values of `sources`, none of them missing."""
        return show(values[0])

    def difference(self, values: Sequence[Any]) -> Difference:
        """The same as data."""
        return Difference("value", (self.expected(),), (self.found(values),))

    def text(self, spell: Speller = str) -> str:
        """What it assumes, with each source written as `spell(source)`."""
        return f"{spell(self.source)} is {self.expected()}"

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Guard) and self.key == other.key

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self}>"
