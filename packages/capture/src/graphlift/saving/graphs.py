"""Graphs as JSON. `["node", n]` is the n-th of a graph's placeholders and operations."""

from __future__ import annotations

from typing import Any

from graphlift.ir import Graph, Node, control_flow
from graphlift.ir.node import Region
from graphlift.saving.values import Decoder, Encoder, checked
from graphlift.standalone.errors import NotStandalone

# Where the bodies are among the arguments. They are called, so nothing else may stand there.
_BODIES = {id(control_flow.cond): (1, 2), id(control_flow.while_loop): (0, 1)}


def encode_graph(graph: Graph, encoder: Encoder) -> dict[str, Any]:
    """It leaves the encoder able to refer to this graph's nodes."""
    inputs, operations, outputs = graph.parts()
    numbers = {node: ["node", at] for at, node in enumerate([*inputs, *operations])}
    encoded = []
    for node in operations:
        bodies = {
            at: ["graph", part.__name__, encode_graph(part.graph, encoder)]
            for at, part in enumerate(node.args)
            if at in _BODIES.get(id(node.target), ())
        }
        encoder.references[Node] = numbers.__getitem__
        try:
            encoded.append(_encode_operation(node, bodies, encoder))
        except NotStandalone as error:
            place = f"at {node.origin.line}, " if node.origin else ""
            raise NotStandalone(f"{place}{error}") from None
    encoder.references[Node] = numbers.__getitem__
    names = [node.name for node in inputs]
    return {"inputs": names, "operations": encoded, "outputs": list(map(encoder, outputs))}


def _encode_operation(node: Node, bodies: dict[int, Any], encoder: Encoder) -> dict[str, Any]:
    args = node.args
    if node.op == "call_method":
        entry: dict[str, Any] = {"method": encoder.member(node.target)}
    elif node.target is getattr:
        entry, args = {"attribute": encoder.member(args[1])}, args[:1]
    else:
        entry = {"function": encoder.function(node.target)}
    entry["args"] = [bodies.get(at) or encoder(part) for at, part in enumerate(args)]
    if node.kwargs:
        entry["kwargs"] = {name: encoder(part) for name, part in node.kwargs.items()}
    return entry


def decode_graph(data: dict[str, Any], decoder: Decoder) -> Graph:
    """It leaves the decoder able to refer to this graph's nodes."""
    graph = Graph()
    nodes = dict(enumerate([graph.placeholder(checked(name, str)) for name in data["inputs"]]))
    for entry in data["operations"]:
        target = decoder.function(entry["function"]) if "function" in entry else None
        bodies = {at: _region(entry["args"][at], decoder) for at in _BODIES.get(id(target), ())}
        decoder.references["node"] = nodes.__getitem__
        args: list[Any] = [bodies.get(at) or decoder(part) for at, part in enumerate(entry["args"])]
        kwargs = {decoder.keyword(k): decoder(part) for k, part in entry.get("kwargs", {}).items()}
        if target is control_flow.fail and not issubclass(args[0], Exception):
            raise ValueError("a branch raises what is no exception")
        if target is not None:
            node = graph.call_function(target, args, kwargs)
        elif "method" in entry:
            node = graph.call_method(decoder.member(entry["method"]), args, kwargs)
        else:
            node = graph.call_function(getattr, (args[0], decoder.member(entry["attribute"])))
        nodes[len(nodes)] = node
    decoder.references["node"] = nodes.__getitem__
    graph.output([checked(decoder(part), Node) for part in data["outputs"]])
    return graph


def _region(entry: list[Any], decoder: Decoder) -> Region:
    tag, name, data = entry
    if tag != "graph":
        raise ValueError(f"a body has the tag {tag!r}")
    return Region(checked(name, str), decode_graph(data, decoder))
