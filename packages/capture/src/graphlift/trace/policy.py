"""Which scalars and sizes a trace treats as run-time values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from graphlift.arrays.marks import Mark, marks_of
from graphlift_sources import Source, array_size, walk

SCALARS = frozenset({int, float, str})  # the types that can become run-time values


@dataclasses.dataclass
class Policy:
    dynamic: bool | frozenset[str] | None
    changes: dict[Source, int]  # how many times each scalar has been seen to change
    changed_axes: dict[Source, frozenset[int]]
    may_break: bool
    readable: Callable[[Source], str]  # the name that the user knows a source by
    is_named: Callable[[Source], bool]  # whether `dynamic=[...]` lists it
    exported: dict[int, dict[int, Mark]] | None = None  # in an export, marks by an array's id
    is_compiling: bool = True  # what a library's own `is_compiling()` answers
    restless_lines: frozenset[object] = frozenset()  # they ask for a new guard for each value
    recompiled_for: Source | None = None  # a number that the back end fixes, again and again

    def is_dynamic_scalar(
        self, source: Source, cls: type, is_setting: Callable[[Source], bool]
    ) -> bool:
        if cls is int or cls is float:
            is_asked = source in self.changes or self.is_named(source)
            return is_asked or (self.dynamic is True and not is_setting(source))
        return cls is str and source in self.changes

    def has_changed(self, source: Source) -> bool:
        """Whether a miss has shown a change in this int, or in one that it is computed from."""
        return source in self._suspects or not self._changed.isdisjoint(walk([source]))

    @functools.cached_property
    def _changed(self) -> set[Source]:
        axes = self.changed_axes
        return {*self.changes, *[array_size(x, axis) for x in axes for axis in axes[x]]}

    @functools.cached_property
    def _suspects(self) -> set[Source]:
        """If `a * b` has changed, either may have."""
        return set(walk(self._changed))

    def marks(self, array: Any) -> dict[int, Mark]:
        marks = marks_of(array)
        return marks | self.exported.get(id(array), {}) if self.exported else marks

    def free_axes(self, source: Source, rank: int, is_parameter: bool) -> set[int]:
        """The axes that are dynamic unless a mark says otherwise."""
        if (self.dynamic is True and not is_parameter) or self.is_named(source):
            return set(range(rank))
        return set(range(rank)).intersection(self.changed_axes.get(source, ()))
