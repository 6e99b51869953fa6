"""A graphlift back end that runs NumPy and torch graphs in ONNX Runtime, on the CPU.

`partition` finds the parts that `rules` can translate, and leaves the rest to the library. Each
part becomes one ONNX model, whose sizes are all dynamic.
"""

from collections.abc import Callable, Sequence
from typing import Any

from graphlift.extend import Graph, Node, partition
from graphlift_onnxruntime.model import Model, Unsupported
from graphlift_onnxruntime.rules import translate
from graphlift_onnxruntime.session import Session

__all__ = ["backend"]


def backend(graph: Graph, input_specs: Sequence[Any]) -> Callable[..., Sequence[Any]]:
    return partition(graph, supports, compile_part)


def supports(node: Node) -> bool:
    try:
        translate(Model(list(node.inputs)), node)
    except Unsupported:
        return False
    return True


def compile_part(part: Graph, input_specs: Sequence[Any]) -> Session:
    inputs, operations, outputs = part.parts()
    model = Model(inputs)
    for node in operations:
        translate(model, node)
    return Session(model.finish(outputs), [node.example for node in outputs])
