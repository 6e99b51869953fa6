"""The one way in which compiled code fails: it hands the rest of its work to the library."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphlift.ir import Facts, Node
from graphlift.passes.extraction import extract, free_inputs

Runner = Callable[..., Sequence[Any]]


class SideExit(Exception):
    """Every operation before `node` is done, and none from `node` on has had any effect.

    The library goes on from there, so an error is its own, raised at the program's line. `values`
    has the live results of the earlier nodes. With no `node`, the library starts from the inputs.
    """

    def __init__(self, node: Node | None = None, values: Mapping[Node, Any] | None = None) -> None:
        self.node, self.values = node, values or {}


class Continuations:
    """For nodes that compiled code stands for, the library's way to finish after each side exit."""

    def __init__(
        self, inputs: Sequence[Any], nodes: Sequence[Node], outputs: Sequence[Any]
    ) -> None:
        self._inputs, self._nodes, self._outputs = inputs, nodes, outputs
        self._runners: dict[tuple[Facts | None, ...], Runner] = {}

    def after(self, exit: SideExit) -> Runner:
        """It takes the inputs, and gives the outputs."""
        key = exit.node.facts if exit.node else None, *[node.facts for node in exit.values]
        run = self._runners.get(key) or self._runners.setdefault(key, self._build(*key))
        values = tuple(exit.values.values())
        return (lambda *inputs: run(*inputs, *values)) if values else run

    def _build(self, start: Facts | None, *live: Facts | None) -> Runner:
        own: dict[Facts | None, Node] = {node.facts: node for node in self._nodes}
        if start is not None and start not in own:
            raise ValueError("a side exit must name a recorded operation of the compiled code")
        rest = self._nodes[0 if start is None else self._nodes.index(own[start]) :]
        given = [*self._inputs, *map(own.get, live)]
        if missing := [node for node in free_inputs(rest, self._outputs) if node not in given]:
            raise ValueError(f"the side exit at {rest[0]} lacks the values of {missing}")
        return extract(given, rest, self._outputs).to_callable()
