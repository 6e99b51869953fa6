"""Working out the symbolic shape of a node, when somebody asks for it.

Inference walks back from the node only as far as rules read their operands' shapes. Each answer
is checked against the recorded call. Where a rule must decide something about a size, the shape
environment guards the decision.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlift.arrays.shapes.table import RULES, Operand, Sizes
from graphlift.interruptions import failures
from graphlift.ir import ArraySpec, Graph, Node, ScalarSpec, Trait, map_nodes

_UNKNOWN = object()  # a number that no rule can compute with


class _Missing(BaseException):
    """A rule has read the shape of a node that has none yet."""

    def __init__(self, node: Node) -> None:
        self.node = node


class Inference:
    """Serves one recorded graph, and its copies."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.may_guard = True  # False once the segment is published

    def __call__(self, wanted: Node, specialise: Callable[[Node], object] | None = None) -> Any:
        """Its shape; for a sequence, a list of them.

        Where no rule applies, `specialise` fixes each input that steers the operation, so that the
        recorded shape holds. Without `specialise`, the answer is then None.
        """
        waiting, env = [wanted], self._graph.shape_environment()
        if not self.may_guard:
            env.on_guard = lambda guard: _withdraw(env)
        try:
            while waiting:
                node = waiting[-1]
                try:
                    if _known(node) is None and not self._infer(node, env, specialise):
                        for dependent in waiting:
                            dependent.facts.infer = None
                        return None
                    waiting.pop()
                except _Missing as missing:
                    waiting.append(missing.node)
        finally:
            env.on_guard = env.on_guard if self.may_guard else None
        return _known(wanted)

    def _infer(self, node: Node, env: Any, specialise: Callable[[Node], object] | None) -> bool:
        facts = node.facts
        if specialise is None and facts.infer is None:
            return False
        if node.op == "placeholder" and facts.recorded is not None:  # of a region
            node = facts.recorded
        for attempt in (_by_rule, _by_adapter):
            try:
                found = attempt(node, env)
                if found is not None and _hints(env, found) == _recorded(facts.example):
                    facts.shape = found
                    facts.is_typed |= facts.keeps_dtype
                    return True
            except failures():
                continue
        if specialise is not None:
            for argument in node.inputs:
                if type(argument.example) is ArraySpec:
                    for size in _required(argument):
                        env.specialise(size)
                elif argument in (node.steering or ()):
                    specialise(argument)
            facts.shape = _recorded(facts.example)
            facts.is_typed |= facts.keeps_dtype
        return specialise is not None


def _withdraw(env: Any) -> None:
    raise ValueError(f"no segment would check {env.guards.pop()}")


def _known(node: Node) -> Any:
    return _recorded(node.example) if node.facts.is_static else node.facts.shape


def _required(node: Node) -> Any:
    if (found := _known(node)) is None:
        raise _Missing(node)
    return found


def _argument(node: Node, env: Any) -> Any:
    example, source = node.example, node.facts.source
    if type(example) is ArraySpec:
        return Operand(example, lambda: _required(node))
    if type(example) is ScalarSpec and example.type is int and source is not None:
        return env.symbol(source, example.example) if example.size is None else example.size
    return _UNKNOWN


def _by_rule(node: Node, env: Any) -> Any:
    declared = node.facts.declared
    if declared.writes and declared.aliases:  # It returns the operand that it wrote.
        return _required(node.copies_of(declared.aliases)[0])
    prim = node.prim
    if prim is not None and prim.name == "part":
        return _required(prim.operands["x"])[prim.operands["index"]]
    if prim is None or prim.name not in RULES or Trait.OPEN not in prim.traits:
        return None
    operands = map_nodes(prim.operands, lambda part: _argument(part, env))
    return RULES[prim.name](Sizes(env), **operands)


def _by_adapter(node: Node, env: Any) -> Any:
    library, shapes = node.facts.library, {}
    for part in node.inputs:
        argument = _argument(part, env)
        if argument is not _UNKNOWN:
            shapes[part] = argument.shape if type(argument) is Operand else argument
        elif part in (node.steering or ()):
            return None
    return library and library.symbolic_shape(node, shapes, env)


def _hints(env: Any, shape: Any) -> Any:
    if type(shape) is list:
        return [None if part is None else _hints(env, part) for part in shape]
    return tuple(map(env.hint, shape))


def _recorded(example: Any) -> Any:
    if type(example) is tuple:
        return list(map(_recorded, example))
    return example.shape if type(example) is ArraySpec else None
