"""The bytes that a page, or a part of one, may still take."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from graphlift.report.markup import encoded, tag


class Budget:
    def __init__(self, left: float, whole: Budget | None = None) -> None:
        self.left, self._whole = int(left), whole

    def share(self, part: float) -> Budget:
        """That part of what is left. What it doesn't spend stays here."""
        return Budget(self.left * part, self)

    def spend(self, size: int) -> None:
        self.left -= size
        if self._whole is not None:
            self._whole.spend(size)

    def admits(self, element: Element) -> bool:
        """Whether it fits. If so, it is paid for."""
        size = len(encoded(element))
        if size > self.left:
            return False
        self.spend(size)
        return True

    def leading(self, elements: Iterable[Element]) -> list[Element]:
        """Those up to the first that doesn't fit. No later one is made."""
        return list(itertools.takewhile(self.admits, elements))

    def leading_lines(self, lines: Sequence[str]) -> list[str]:
        """Likewise for lines of plain text."""
        return list(itertools.takewhile(lambda line: self.admits(tag("i", "", line)), lines))
