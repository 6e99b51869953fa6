"""The loops of a fusion: their order, which axes share one, and which are unrolled."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from graphlift.backends.numba.steps import Axes, Shape
from graphlift.extend import ArraySpec

_SHORT, _SHORT_IF_REDUCED = 4, 16  # the longest loops that are unrolled
_MOST_COPIES = 32  # of the body, that unrolling may make

Layout = tuple[int | None, ...]  # an array's stride along each axis of a space; None if it has none


class Schedule(NamedTuple):
    """The innermost loop that isn't unrolled is the *vector loop*, and one run of it is a *row*."""

    nest: tuple[tuple[int, ...], ...]  # outermost first, the axes that each loop runs over together
    unrolled: tuple[int, ...]  # for each loop its fixed length, or 0 if it stays a loop

    @property
    def vector(self) -> int:
        return max(loop for loop, length in enumerate(self.unrolled) if not length)

    @property
    def outer(self) -> list[int]:
        return [loop for loop in range(self.vector) if not self.unrolled[loop]]

    @property
    def copies(self) -> int:
        return math.prod(filter(None, self.unrolled))

    def loops_of(self, axes: Axes) -> tuple[int, ...]:
        return tuple([loop for loop, group in enumerate(self.nest) if group[0] in axes])

    def ends_with_a_row(self, reduced: tuple[int, ...]) -> bool:
        """Whether a reduction over these axes is complete when a row is."""
        return not any(self.nest[loop][0] in reduced for loop in self.outer)


def layout_of(spec: ArraySpec, axes: Axes, rank: int) -> Layout:
    strides = dict(zip(axes, spec.strides, strict=True))
    return tuple(map(strides.get, range(rank)))


@functools.lru_cache(maxsize=256)
def schedule(
    space: Shape,
    layouts: tuple[Layout, ...],
    reductions: frozenset[tuple[int, ...]],
    rolled: frozenset[int],
) -> Schedule:
    """The loops follow the memory of the first array that fills the space."""
    leader = next((layout for layout in layouts if all(layout)), None)
    order = sorted(range(len(space)), key=lambda axis: -abs(leader[axis] or 0) if leader else 0)
    nest = [[order[0]]]
    for axis in order[1:]:
        outer = nest[-1][-1]
        steps_evenly = all(
            layout[outer] == (None if (step := layout[axis]) is None else step * space[axis])
            for layout in layouts
        )
        is_alike = all((outer in axes) == (axis in axes) for axes in reductions)
        if steps_evenly and is_alike and rolled.isdisjoint((outer, axis)):
            nest[-1].append(axis)
        else:
            nest.append([axis])
    lengths = [math.prod(space[axis] for axis in axes) for axes in nest]
    unrolled, copies, is_inner = [0] * len(nest), 1, True
    longest = max(reversed(range(len(nest))), key=lengths.__getitem__)
    for loop in reversed(range(len(nest))):
        is_reduced = any(nest[loop][0] in axes for axes in reductions)
        most = _SHORT_IF_REDUCED if is_reduced else _SHORT if is_inner else 0
        is_short = lengths[loop] <= min(most, _MOST_COPIES // copies)
        if is_short and loop != longest and nest[loop][0] not in rolled:
            unrolled[loop], copies = lengths[loop], copies * lengths[loop]
        else:
            is_inner = False
    return Schedule(tuple(map(tuple, nest)), tuple(unrolled))
