"""Dividing a graph into groups for a compiler, and nodes that stay with their library.

It is one greedy pass in program order. A group will run as a unit in the place of its last member,
so joining a group sinks the earlier members past every node in between. The back end chooses what
is worth joining, and this pass decides what is legal: a group is *open* for as long as it can still
sink. It closes at the first node outside it that

- uses one of its values (a true dependence);
- may write memory that it reads or writes, or read memory that it writes (an anti-dependence, or
  an output dependence), by the alias analysis;
- draws random numbers as it does, or has effects that aren't known; or
- would change which error is raised first, or what an error finds done. Pure operations of one
  line may swap places, since no handler can tell.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from graphlift import limits
from graphlift.ir import Node
from graphlift.passes.aliasing import Aliases
from graphlift.passes.liveness import Liveness

_GENERATOR = "the random state"  # It counts as memory that each draw writes.


class Group:
    """A back end subclasses it, to keep what it has worked out about the members."""

    def __init__(self) -> None:
        self.members: dict[Node, None] = {}
        self._reads: set[object] = set()
        self._writes: set[object] = set()
        self._lines: set[object] = set()
        self._is_risky = self._is_opaque = False

    def absorb(self, other: Group) -> None:
        """Take over the members of another open group."""
        self.members |= other.members
        other.members = {}
        self._reads |= other._reads
        self._writes |= other._writes
        self._lines |= other._lines
        self._is_risky |= other._is_risky
        self._is_opaque |= other._is_opaque

    def _may_share_errors(self, other: Group) -> bool:
        return not (self._is_risky or other._is_risky) or self._lines == other._lines

    def _may_sink_past(self, other: Group) -> bool:
        return not any(
            one._writes & two._reads
            or (one._is_opaque and (two._reads or two._is_opaque or one is other))
            or (one._is_risky and (two._writes or two._is_opaque))
            for one, two in ((self, other), (other, self))
        )


G = TypeVar("G", bound=Group)


def find_groups(liveness: Liveness, place: Callable[[Node, Sequence[G]], G | None]) -> list[G]:
    """The groups, each with its members in order.

    `place(node, open_groups)` gives the group that the node joins: one of those, or a new one,
    which may have absorbed some of them. None leaves the node to its library.
    """
    aliases = Aliases(liveness.graph)
    groups: dict[G, None] = {}
    open_groups: list[G] = []
    for node in liveness.graph.parts()[1]:
        alone = _group_of(node, aliases, node in liveness.risky)
        open_groups = [group for group in open_groups if group._may_share_errors(alone)]
        home = place(node, open_groups)
        open_groups = [
            group
            for group in open_groups[-limits.OPEN_GROUPS :]
            if group is not home
            and group.members
            and group.members.keys().isdisjoint(node.inputs)
            and group._may_sink_past(alone)
        ]
        if home is not None:
            home.absorb(alone)
            groups[home] = None
            open_groups.append(home)
    for group in groups:
        group.members = dict.fromkeys(sorted(group.members, key=liveness.position.__getitem__))
    return [group for group in groups if group.members]


def _group_of(node: Node, aliases: Aliases, is_risky: bool) -> Group:
    group, effects, origin = Group(), node.effects, node.origin
    group.members[node] = None
    group._writes = {*aliases.classes(effects.writes), *[_GENERATOR] * effects.random}
    group._reads = group._writes | aliases.classes(filter(Node.may_hold_memory, node.inputs))
    group._lines = {origin and (id(origin.line.code), origin.line.number)}
    group._is_risky, group._is_opaque = is_risky, effects.opaque or effects.ambient is not None
    return group
