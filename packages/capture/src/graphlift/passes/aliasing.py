"""Which values may share memory: a union-find over the aliases of nodes, after Steensgaard."""

from __future__ import annotations

from collections.abc import Iterable

from graphlift.ir import Graph, Node


class Aliases:
    """An input that is written overlaps no other input, since a guard says so."""

    def __init__(self, graph: Graph) -> None:
        inputs, operations, _ = graph.parts()
        self._parents: dict[Node, Node] = {}
        for node in operations:
            for root in self.classes(node.effects.aliases):
                self._parents[root] = node
        self._inputs = self.classes(inputs)
        # Data may decide what a region returns, so the recorded call doesn't show what it can.
        suspects = (n for n in graph.nodes if n.facts.is_written or n.regions)
        self._written = self._inputs & self.classes(suspects)

    def classes(self, nodes: Iterable[Node]) -> set[Node]:
        """Values that may share memory have the same representative."""
        return set(map(self._find, nodes))

    def writes_input(self, node: Node) -> bool:
        """Where metadata is static, only the inputs that the recorded call wrote can be written."""
        return any(
            self._find(one) in (self._written if one.facts.is_static else self._inputs)
            for one in node.effects.writes
        )

    def _find(self, node: Node) -> Node:
        path = []
        while node in self._parents:
            path.append(node)
            node = self._parents[node]
        self._parents.update(dict.fromkeys(path, node))
        return node
