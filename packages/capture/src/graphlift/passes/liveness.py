"""Which values must outlast a group of nodes.

A value is live up to its last use, and also for as long as the program held it if an error can
come in that time: a handler may read it. A pure graph needs no such care, because the library can
run it again from the start.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence

from graphlift.ir import Graph, Node


class Liveness:
    """With `for_handlers=False` only uses count, and deopt recomputes what it can of the rest.

    It may also be the set of the operations whose errors are to count.
    """

    def __init__(self, graph: Graph, for_handlers: bool | set[Node] = True) -> None:
        self.graph, operations = graph, graph.parts()[1]
        self.position = {node: at for at, node in enumerate(graph.nodes)}
        is_exposed = for_handlers is True and not all(node.is_pure for node in operations)
        # The nodes whose errors must find the program's values in place.
        self.risky = {node for node in operations if is_exposed and node.effects.may_raise}
        if isinstance(for_handlers, set):
            self.risky = for_handlers
        self._risks = sorted(map(self.position.__getitem__, self.risky))

    def live_after(self, members: Sequence[Node], among: Iterable[Node] = ()) -> list[Node]:
        """Of the members, or of `among`, the values that are live after the last member."""
        inside = set(members)
        return [
            node
            for node in among or members
            if not inside.issuperset(node.users) or self.is_held_after(node, members[-1])
        ]

    def is_held_after(self, node: Node, last: Node) -> bool:
        """Whether the program still holds the value at the next operation that may raise."""
        following = bisect.bisect_right(self._risks, self.position[last])
        if following == len(self._risks):
            return False
        if node.held_until is None:  # An in-place operation or a sequence is no value itself.
            return node.is_pure and type(node.example) is not tuple
        return self.position[node.held_until] >= self._risks[following]
