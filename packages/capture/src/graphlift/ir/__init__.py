"""The graph that a back end receives, and the facts that each of its nodes carries."""

from graphlift.ir.facts import AmbientChange, Effects, Facts, Origin
from graphlift.ir.graph import Graph
from graphlift.ir.node import Node, element_type, map_nodes, nodes_in
from graphlift.ir.prims import Prim, Trait
from graphlift.ir.types import ArraySpec, ScalarSpec, Type

__all__ = ["AmbientChange", "ArraySpec", "Effects", "Facts", "Graph", "Node", "Origin", "Prim"]
__all__ += ["ScalarSpec", "Trait", "Type", "element_type", "map_nodes", "nodes_in"]
