"""Outlining: where to cut a graph so that its repeated parts are equal, and are compiled once.

A model's layers, or the iterations of a loop, are a *tandem repeat* in the sequence of operations:
a stretch in which each is like the one a fixed *period* before it. Two operations are alike if they
make the same call, with the same constants and the same type of result.

The usual distances between like operations are the candidates for a period. The repeats that save
the most operations are taken first. Each can be cut at several phases. The best is the one highest
in the call stack, which is between two layers, and then the one that the fewest values cross.

Cuts are only advice. A back end shares code between parts if it finds them to be equal.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from graphlift import limits
from graphlift.ir import Graph, Node, ScalarSpec, Trait, map_nodes
from graphlift.trace.frames import outwards

_CANDIDATES = 24  # periods


class _Repeat(NamedTuple):
    start: int
    end: int
    period: int
    work: int  # the operations in a period that compute arrays, and so take time to compile

    @property
    def parts(self) -> int:
        return (self.end - self.start) // self.period

    @property
    def saving(self) -> int:
        return (self.parts - 1) * self.work


def outline(graph: Graph) -> list[Node]:
    """The operations that a part starts with. State that the graph initialises is in no part."""
    nodes = [node for node in graph.parts()[1] if not node.facts.is_state]
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(_kind(node), len(numbers)) for node in nodes]
    repeats = [one for period in _periods(kinds) for one in _repeats(nodes, kinds, period)]
    cuts, crossing = set[int](), _crossing(nodes)
    for repeat in _best(repeats):
        phases = range(repeat.start, repeat.end - repeat.parts * repeat.period + 1)
        inner = {phase: phase + repeat.period for phase in phases}
        first = min(phases, key=lambda at: (_depth(nodes, inner[at]), crossing[inner[at]]))
        cuts.update(range(first, repeat.end + 1, repeat.period))
    return [nodes[at] for at in sorted(cuts) if 0 < at < len(nodes)]


def _kind(node: Node) -> Hashable:
    arguments = map_nodes((node.args, node.kwargs), lambda part: None)
    target = node.target if node.op == "call_method" else id(node.target)
    return target, repr(arguments) if not node.regions else None, node.example


def _best(waiting: list[_Repeat]) -> Iterator[_Repeat]:
    """Repeats that don't overlap."""
    while waiting := [one for one in waiting if one.saving >= limits.OUTLINED_SAVING]:
        best = max(waiting, key=lambda one: (one.saving, -one.period))
        yield best
        before = [one._replace(end=min(one.end, best.start)) for one in waiting]
        waiting = before + [one._replace(start=max(one.start, best.end)) for one in waiting]


def _periods(kinds: list[int]) -> list[int]:
    latest: dict[int, int] = {}
    distances = collections.Counter[int]()
    for at, kind in enumerate(kinds):
        if kind in latest:
            distances[at - latest[kind]] += 1
        latest[kind] = at
    return [distance for distance, _ in distances.most_common(_CANDIDATES)]


def _repeats(nodes: list[Node], kinds: list[int], period: int) -> Iterator[_Repeat]:
    start = 0
    for is_repeat, stretch in itertools.groupby(map(int.__eq__, kinds, kinds[period:])):
        length = len(list(stretch))
        if is_repeat and length >= period:
            part = nodes[start : start + period]
            times, work = _multiple(part), sum(map(_computes, part))
            yield _Repeat(start, start + length + period, period * times, work * times)
        start += length


def _multiple(period: list[Node]) -> int:
    """The periods in one part: enough to pay for its call, to fuse, and to fill a vector with the
    numbers that it reads from arrays.
    """
    working = list(filter(_computes, period))
    fuses = all(one.prim and Trait.ELEMENTWISE in one.prim.traits for one in working)
    least = limits.OUTLINED_FUSED_NODES if fuses else limits.OUTLINED_NODES
    read = {one.args[0] for one in period if one.prim and one.prim.name == "item"}
    return math.ceil(max(least / max(len(working), 1), len(read) and limits.LANES / len(read)))


def _computes(node: Node) -> bool:
    is_view = node.is_pure and node.prim is not None and Trait.FRESH not in node.prim.traits
    return not is_view and type(node.example) is not ScalarSpec


def _crossing(nodes: Sequence[Node]) -> list[int]:
    """For the cut before each node, the number of results that are used after it."""
    position = {node: at for at, node in enumerate(nodes)}
    changes = [0] * (len(nodes) + 2)
    for at, node in enumerate(nodes):
        last = max((position.get(user, len(nodes)) for user in node.users), default=at)
        changes[at + 1] += 1
        changes[last + 1] -= 1
    return list(itertools.accumulate(changes))


def _depth(nodes: Sequence[Node], cut: int) -> int:
    """The number of calls that go on across the cut."""
    before, after = (
        {id(frame) for frame in outwards(node.origin and node.origin.frame)}
        for node in nodes[cut - 1 : cut + 1]
    )
    return len(before & after)
