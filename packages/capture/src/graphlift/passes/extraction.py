"""Copying nodes into a graph of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphlift.ir import Graph, Node, map_nodes, nodes_in
from graphlift.ir.node import Region


def free_inputs(nodes: Sequence[Node], outputs: Sequence[Any] = ()) -> list[Node]:
    """The nodes from outside that these read."""
    used = [other for node in nodes for other in node.inputs] + nodes_in(list(outputs))
    inside = set(nodes)
    return [node for node in dict.fromkeys(used) if node not in inside]


def extract(inputs: Sequence[Any], nodes: Sequence[Node], outputs: Sequence[Any]) -> Graph:
    """A graph of these nodes, with a placeholder for each of `inputs`, be it a node or not."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    for node in inputs:
        if type(node) is Node:
            graph.add_copy(node, copies, as_input=True)
        else:
            graph.placeholder("unused")
    for node in nodes:
        graph.add_copy(node, copies)
    output = graph.output(map_nodes(list(outputs), copies.__getitem__))
    for node in nodes:
        copies[node].held_until = node.held_until and copies.get(node.held_until, output)
    return graph


def region_of(
    name: str, inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Any]
) -> Region:
    return Region(name, extract(inputs, nodes, outputs))
