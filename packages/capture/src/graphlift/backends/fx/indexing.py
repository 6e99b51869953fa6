"""An int that changes, as an index: torch's `x[i]` fixes `i`, and `x.select(0, i)` doesn't."""

from __future__ import annotations

import operator
from typing import Any

import torch
import torch.fx

from graphlift.backends.fx.conversion import Builder
from graphlift.backends.fx.scalars import prim_name
from graphlift.extend import ArraySpec, Node, ScalarSpec, map_nodes


def selections(node: Node) -> dict[int, int]:
    """For each changing int in the node's index, its axis by its place there. The last is first."""
    if prim_name(node) not in ("slice", "index", "assign_slice", "assign_index"):
        return {}
    assert node.prim is not None
    x, index = node.prim.operands["x"], node.prim.operands["index"]
    taking = [at for at, part in enumerate(index) if part is not None and part is not ...]
    if not all(_takes_one_axis(index[at]) for at in taking):
        return {}
    skipped, axes = len(x.example.shape) - len(taking), {}
    for axis, at in reversed(list(enumerate(taking))):
        if type(index[at]) is Node and type(index[at].example) is ScalarSpec:
            axes[at] = axis + skipped * any(part is ... for part in index[:at])
    return axes


def _takes_one_axis(part: Any) -> bool:
    example = part.example if type(part) is Node else None
    if type(example) is ArraySpec:
        return example.dtype in (torch.int32, torch.int64)
    return type(part) in (int, slice) or (type(example) is ScalarSpec and example.type is int)


def _after_selecting(node: Node, values: Any) -> tuple[Any, ...]:
    """The arguments of what is left of the node. Torch too applies the ints of an index first."""
    assert node.prim is not None
    x, index, *value = map_nodes(tuple(node.prim.operands.values()), values)
    axes = selections(node)
    for at, axis in axes.items():
        x = x.select(axis, index[at])
    rest = tuple([part for at, part in enumerate(index) if at not in axes])
    return x, rest, *value[: not node.is_pure]


def evaluate(node: Node, values: dict[Node, Any]) -> Any:
    if not selections(node):
        return node.evaluate(values)
    function = operator.getitem if node.is_pure else operator.setitem
    return function(*_after_selecting(node, values.__getitem__))


def add_selecting(builder: Builder, node: Node) -> None:
    tracer = torch.fx.proxy.GraphAppendingTracer(builder.graph)

    def traced(part: Node) -> Any:
        made = builder.made[part]
        return made if type(made) is int else torch.fx.Proxy(made, tracer)

    function = operator.getitem if node.is_pure else operator.setitem
    made = tracer.create_proxy("call_function", function, _after_selecting(node, traced), {})
    builder.note(node, made.node)
