"""A graph's structure as a key, by which equal graphs are found."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from graphlift.ir import Graph, Node
from graphlift.trace.keys import is_value_type


def structure_of(graph: Graph) -> Hashable:
    """Equal for graphs that do the same, at the same lines, with the same live ranges.

    The order of the outputs doesn't count. The key holds only while the graph's constants live.
    """
    nodes = graph.nodes
    position: dict[Node | None, int] = {node: at for at, node in enumerate(nodes)}

    def key(part: Any) -> Any:
        cls = type(part)
        if cls is Node:
            return Node, position[part]
        if cls is dict or cls is slice:
            return cls, key(list(part.items()) if cls is dict else part.__reduce__()[1])
        if cls is tuple or cls is list:
            return cls, *map(key, part)
        return (cls, part, repr(part)) if is_value_type(cls) else id(part)  # The text tells -0.0.

    def operation(node: Node) -> Hashable:
        call = node.op != "placeholder" and key([node.target, node.args, node.kwargs])
        facts = node.facts.is_static and node.example, node.origin and node.origin.line
        return node.op, call, facts, node.is_pure, position.get(node.held_until, len(nodes) - 1)

    return *map(operation, nodes[:-1]), frozenset(map(key, graph.last.args[0]))
