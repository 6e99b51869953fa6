"""`verify=True`: running a graph with its library beside the compiled code, and comparing.

The library runs first, on copies of the inputs that the graph writes, and without the operations
that draw random numbers or have other effects, or depend on those. So nothing happens twice. To
find where a difference starts, the graph is compiled again with every result as an output.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from graphlift.arrays.adapter import adapter_of
from graphlift.interruptions import failures
from graphlift.ir import Graph, Node
from graphlift.ir.codegen import progress_at
from graphlift.passes.aliasing import Aliases
from graphlift.passes.extraction import extract
from graphlift.passes.side_exits import Runner

_TOLERANCES = {1: 0.5, 2: 5e-2, 4: 1e-3}  # by the bytes of a real number
_DOUBLE = 1e-8


class Mismatch(Exception):
    """Compiled code has given another result than the library, by more than rounding."""


class Verifier:
    """It is called in the place of `function`. `compile` is what made that of `graph`."""

    def __init__(
        self,
        graph: Graph,
        function: Runner,
        compile: Callable[[Graph], Runner],
        report: Callable[[BaseException], object],
    ) -> None:
        self._function, self._compile, self._report = function, compile, report
        self._inputs, operations, self._outputs = graph.parts()
        self._is_pure = all(node.is_pure for node in operations)
        self._aliases = Aliases(graph)
        self._nodes, unknown = _repeatable(graph, self._aliases)
        self._written = [node for node in self._inputs if node.facts.is_written]
        self._checked = [node for node in (*self._outputs, *self._written) if node not in unknown]
        self._library = extract(self._inputs, self._nodes, self._checked).to_callable()

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        saved = self._copies(inputs)
        try:
            wanted = self._library(*self._copies(saved))
            self._rewind(self._nodes)
        except failures() as error:
            wanted, progress = None, next(progress_at(error), None)
            failed = (
                [node.facts for node in self._nodes].index(progress.node.facts) if progress else 0
            )
            self._rewind(self._nodes[:failed], progress.values if progress else {})
        results = self._function(*inputs)
        if wanted is None:
            return results
        found = dict(zip((*self._inputs, *self._outputs), (*inputs, *results), strict=False))
        if (first := _first(self._checked, map(found.get, self._checked), wanted)) is None:
            return results
        node, how = self._locate(saved) or first
        place = f" at {node.origin.line}" if node.origin else ""
        self._report(Mismatch(f"{node}{place} {how}"))
        return wanted if self._is_pure else results

    def _copies(self, inputs: Sequence[Any]) -> list[Any]:
        pairs = zip(self._inputs, inputs, strict=True)
        return [_copy(value) if node.facts.is_written else value for node, value in pairs]

    def _rewind(self, done: list[Node], live: Mapping[Node, Any] = MappingProxyType({})) -> None:
        """Take back the changes of state. `live` has results, by the copies of their nodes."""
        results = {node.facts: value for node, value in live.items()}
        for node in reversed(done):
            if (change := node.facts.declared.ambient) is not None:
                change.undo(results.get(node.facts))

    def _locate(self, inputs: list[Any]) -> tuple[Node, str] | None:
        """What is written can be compared only at the end, so its last writer stands for it."""
        aliases, writers = self._aliases, dict[Node, Node]()
        for node in self._nodes:
            writers |= dict.fromkeys(aliases.classes(node.effects.writes), node)
        shown: dict[Node, Node] = {}  # by operation, the value that it is judged by
        for node in self._nodes:
            if node in writers.values():
                shown[node] = node.effects.writes[0]
            elif hasattr(node.example, "dtype") and not aliases.classes([node]) & writers.keys():
                shown[node] = node
        graph = extract(self._inputs, self._nodes, list(shown.values()))
        runs = []
        try:
            for function in (graph.to_callable(), self._compile(graph)):
                self._rewind(self._nodes)
                runs.append(function(*self._copies(inputs)))
            return _first(list(shown), runs[1], runs[0])
        except failures():
            return None


def _repeatable(graph: Graph, aliases: Aliases) -> tuple[list[Node], set[Node]]:
    """The operations that may run twice; and the others, with the values that they decide."""
    nodes = []
    unknown: set[Node] = set()
    memory: set[Node] = set()
    for node in graph.parts()[1]:
        effects = node.effects
        is_known = unknown.isdisjoint(node.inputs) and memory.isdisjoint(
            aliases.classes(node.inputs)
        )
        if is_known and not (effects.random or effects.opaque):
            nodes.append(node)
        else:
            unknown.add(node)
            memory |= aliases.classes(effects.writes)
    return nodes, unknown | {node for node in graph.nodes if aliases.classes([node]) & memory}


def _copy(array: Any) -> Any:
    adapter = adapter_of(type(array))
    return array if adapter is None else adapter.copy(array)


def _first(nodes: Sequence[Node], found: Any, wanted: Any) -> tuple[Node, str] | None:
    with warnings.catch_warnings(action="ignore"):
        hows = zip(nodes, map(_difference, found, wanted), strict=False)
        return next(((node, how) for node, how in hows if how), None)


def _difference(found: Any, wanted: Any) -> str:
    if not (isinstance(found, type(wanted)) or isinstance(wanted, type(found))):
        return f"is a {type(found).__name__}, not a {type(wanted).__name__}"
    if type(wanted) is float:
        is_close = math.isclose(found, wanted, rel_tol=_TOLERANCES[4]) or repr(found) == repr(
            wanted
        )
        return "" if is_close else f"is {found}, not {wanted}"
    if adapter_of(type(wanted)) is None:
        return (
            f"is {found}, not {wanted}" if type(wanted) in (int, bool) and found != wanted else ""
        )
    kinds = [f"{one.dtype}{list(one.shape)}" for one in (found, wanted)]
    if kinds[0] != kinds[1]:
        return f"is {kinds[0]}, not {kinds[1]}"
    found, wanted = found.reshape(-1), wanted.reshape(-1)
    differs = (found != wanted) & ((found == found) | (wanted == wanted))
    is_complex = "complex" in str(wanted.dtype)
    if (is_complex or "float" in str(wanted.dtype)) and differs.any():
        size = abs(wanted)
        is_finite = size < math.inf
        usual = size[is_finite].mean() if is_finite.any() else 0
        tolerance = _TOLERANCES.get(wanted.dtype.itemsize >> is_complex, _DOUBLE)
        differs &= ~(is_finite & (abs(found - wanted) <= tolerance * (size + usual)))
    if not differs.any():
        return ""
    example = f"{found[differs][0].item()} in the place of {wanted[differs][0].item()}"
    return f"differs in {int(differs.sum())} of {len(wanted)} elements, such as {example}"
