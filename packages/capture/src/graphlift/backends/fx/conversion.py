"""Our nodes as a `torch.fx` module."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
import torch.fx

from graphlift.extend import Graph, Node, map_nodes

_PLAIN = {  # by the id of each in-place operator
    id(getattr(operator, f"__i{name}__")): getattr(operator, f"__{name}__")
    for name in "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()
}


class Builder:
    """An fx graph under construction. `made` has the fx node for each of ours."""

    def __init__(self) -> None:
        self.graph = torch.fx.Graph()
        self.made: dict[Node, Any] = {}

    def placeholder(self, name: str) -> Any:
        made = self.graph.placeholder("self_" if name == "self" else name)
        made.target = made.name
        return made

    def described_placeholder(self, name: str, example: Any, is_weight: bool) -> Any:
        """With what a back end looks for on one of Dynamo's. CUDA graphs don't copy a weight."""
        made = self.placeholder(name)
        made.meta["example_value"], made._dynamo_source = example, None
        if is_weight:
            made.meta["tensor_dict"] = {"_dynamo_static_input_type": "unguarded"}
        return made

    def described_module(self, outputs: Any) -> Any:
        """AOTAutograd reads its placeholders' descriptions only if it has these too."""
        module = self.module(outputs)
        module.meta["dynamo_compile_id"], module._param_name_to_source = None, {}
        return module

    def arguments(self, node: Node) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = map_nodes((node.args, node.kwargs), self.made.__getitem__)
        return list(args), kwargs

    def add(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        target = node.target
        if node.is_pure and id(target) in _PLAIN:  # On a number. fx would assign to that.
            target = _PLAIN[id(target)]
        made = self.graph.create_node(node.op, target, tuple(args), kwargs, node.name)
        return self.note(node, made)

    def note(self, node: Node, made: Any) -> Any:
        if node.origin is not None:
            line, name = node.origin.line, node.origin.line.code.co_name
            made.meta["stack_trace"] = f'  File "{line.file}", line {line.number}, in {name}\n'
        self.made[node] = made
        return made

    def module(self, outputs: Any) -> Any:
        self.graph.output(map_nodes(outputs, self.made.__getitem__))
        return torch.fx.GraphModule(torch.nn.Module(), self.graph)


def to_fx(graph: Graph) -> Any:
    """A `torch.fx.GraphModule` that takes the graph's flat inputs and returns its outputs."""
    if not isinstance(graph, Graph):
        raise TypeError(f"to_fx() needs a graphlift graph, not {type(graph).__name__}")
    graph.lint()
    builder = Builder()
    for node in graph.nodes[:-1]:
        if node.op != "placeholder":
            builder.add(node, *builder.arguments(node))
            continue
        library = getattr(node.example, "library", "torch")
        if library != "torch":
            raise ValueError(f"torch.fx can't hold this graph: {node} is an array of {library}")
        builder.made[node] = builder.placeholder(node.name)
    return builder.module(graph.last.args[0])
