"""Floats that change, such as a learning rate, as tensors: a compiler would bake a float in."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

from graphlift.backends.fx.conversion import Builder
from graphlift.extend import ArraySpec, Node

_BINARY = "add subtract multiply divide power less less_equal greater greater_equal equal not_equal"
# By prim, the positions at which a 0-d tensor means what a float does.
_POSITIONS = {**dict.fromkeys(_BINARY.split(), (0, 1)), "lerp": (2,)}
# By prim, a keyword that multiplies the second argument.
_FACTORS = {"add": "alpha", "subtract": "alpha", "addcmul": "value", "addcdiv": "value"}
_LARGEST = torch.finfo(torch.float32).max


def prim_name(node: Node) -> str:
    return "" if node.prim is None else node.prim.name


def carrier_dtype(node: Node, floats: Sequence[Node], values: dict[Node, Any]) -> Any:
    """The dtype in which the node can take these floats as tensors, or None if it can't."""
    name = prim_name(node)
    places = [node.args[at] for at in _POSITIONS.get(name, ()) if at < len(node.args)]
    if len(node.args) > 1 and type(getattr(node.args[1], "example", None)) is ArraySpec:
        places.append(node.kwargs.get(_FACTORS.get(name, "")))
    uses = [part for part in (*node.args, *node.kwargs.values()) if _is_among(part, floats)]
    if len(uses) != len(floats) or sum(_is_among(part, floats) for part in places) != len(uses):
        return None
    tensors = [values[part] for part in node.inputs if torch.is_tensor(values[part])]
    if not tensors or len({tensor.dtype for tensor in tensors}) > 1:
        return None
    dtype = tensors[0].dtype
    if dtype in (torch.float32, torch.float64):
        return dtype
    # In half precision, torch keeps only a factor or a divisor in float32. And a 0-d tensor decides
    # a result's dtype only among other 0-d tensors.
    is_factor = name == "multiply" or (name == "divide" and not _is_among(node.args[0], floats))
    return (
        torch.float32
        if dtype.is_floating_point and is_factor and all(t.ndim for t in tensors)
        else None
    )


def is_ordinary(number: float, in_power: bool) -> bool:
    """Whether it means the same as a tensor. Torch checks its range, and takes roots otherwise."""
    return abs(number) < _LARGEST and not (in_power and abs(number) == 0.5)


def _is_among(part: Any, floats: Sequence[Node]) -> bool:
    return type(part) is Node and part in floats


def add_with_tensors(builder: Builder, node: Node, floats: Sequence[Node]) -> None:
    """Add the node, whose floats the builder now has as tensors."""
    args, kwargs = builder.arguments(node)
    factor = _FACTORS.get(prim_name(node), "")
    if _is_among(node.kwargs.get(factor), floats):
        args[1] = builder.graph.call_function(operator.mul, (args[1], kwargs.pop(factor)))
    if node.target is operator.truediv and _is_among(node.args[0], floats):  # as `__rtruediv__`
        inverse = builder.graph.call_method("reciprocal", (args[1],))
        builder.note(node, builder.graph.call_function(operator.mul, (inverse, args[0])))
        return
    if prim_name(node) == "multiply" and node.args and _is_among(node.args[0], floats):
        args[:2] = args[1::-1]
    builder.add(node, args, kwargs)
