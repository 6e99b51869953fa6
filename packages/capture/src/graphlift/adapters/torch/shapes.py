"""The shape rule of any operator: run it on fake tensors. Importing this is slow."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from graphlift.adapters.torch import private
from graphlift.backends.fx.fakes import Fakes
from graphlift.ir import ArraySpec, Node, element_type, map_nodes

_SHAPES: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def symbolic_shape(node: Node, shapes: dict[Node, Any], env: Any) -> Any:
    """Equal calls share one run."""

    def describe(part: Node) -> Any:
        return shapes.get(part), element_type(part)

    if any(part not in shapes and part.op != "placeholder" for part in node.inputs):
        return None
    if node.target == "as_subclass":
        return shapes[node.args[0]]
    if node.target is private.make_subclass:
        return shapes[node.args[1]]
    if node.target is private.make_wrapper and len(node.args) > 1:
        return tuple(map_nodes(node.args[1], shapes.__getitem__))
    known = _SHAPES.setdefault(env, {})
    key = repr((node.op, node.target, map_nodes((node.args, node.kwargs), describe)))
    if key not in known:
        known[key] = _run_alone(node, shapes, Fakes(env))
    return known[key]


def _run_alone(node: Node, shapes: dict[Node, Any], fakes: Fakes) -> Any:
    values = {}
    for part in node.inputs:
        example: Any = part.example
        if type(example) is ArraySpec:
            values[part] = fakes.tensor(example._replace(requires_grad=False), shapes[part], None)
        else:
            values[part] = fakes.integer(shapes[part]) if part in shapes else example.example
    result = fakes.run(node, values)

    def shape_of(fake: Any) -> Any:
        return None if fake is None else tuple([fakes.expression(size) for size in fake.shape])

    found = shape_of(result) if torch.is_tensor(result) else [shape_of(part) for part in result]
    fakes.bring_back()
    return found
