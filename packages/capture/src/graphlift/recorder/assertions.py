"""`check`: assertions on numbers that only the graph knows, and what follows from them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphlift import limits, markers
from graphlift.bytecode.operators import COMPARISONS
from graphlift.ir import Node
from graphlift.recorder.inputs import input_node
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.operations import record_plain
from graphlift.recorder.sizes import expression_of
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Output, Sourced, Value

_RING = (operator.add, operator.sub, operator.mul)
_DIVISIONS = (operator.floordiv, operator.mod)


class _Asserted:
    def __init__(self) -> None:
        self.facts: set[object] = set()  # nodes that are true, and (comparison, left, right)
        self.expressions: dict[Node, Any] = {}  # of int nodes, in the shape environment


def check(trace: Trace, condition: Value) -> Value | None:
    """Any other condition is interpreted, and so becomes a guard."""
    adapter = array_adapter(condition)
    if adapter is None and (type(condition) is not Output or condition.cls is None):
        return None
    record_plain(trace, adapter, markers.check, [condition])
    node = condition.ref
    trace.is_self_contained &= adapter is not None  # A caller may rely on a number's truth.
    if type(node) is Node and not trace.speculating:
        facts = trace.state(_Asserted).facts
        facts.add(node)
        if adapter is None and node.target in COMPARISONS:
            facts.add((node.target, *node.args))
            operands = _expressions(trace, node.args)
            if operands is not None:
                trace.shape_env().assume(node.target, *operands)
    return NONE


def known_truth(trace: Trace, value: Value) -> bool | None:
    """The truth of a run-time value, if an assertion or constants settle it."""
    if _is_constant_scalar(trace, value):
        value.ref.facts.is_constant = True
        return bool(value.real)
    facts = trace.state(_Asserted).facts
    if value.ref in facts and array_adapter(value) is None:
        return True
    if value.cls is int and facts:
        return trace.shape_env().known(operator.ne, _expression(trace, value.ref), 0)  # type: ignore[no-any-return]
    return None


def _is_constant_scalar(trace: Trace, value: Value) -> bool:
    """Whether a few operations on single elements compute it from constants alone."""
    adapter = array_adapter(value)
    if adapter is None or not adapter.is_scalar_type(type(value.real)) or trace.written_memory:
        return False
    nodes = [value.ref]
    for node in nodes:  # It grows.
        if len(nodes) > limits.NESTING or getattr(node.example, "shape", None) != ():
            return False
        if "datetime" in str(node.example.dtype):  # It may be read from the clock.
            return False
        if (given := trace.inputs.get(node)) is not None:
            if not (given.specialised and adapter.is_scalar_type(type(given.real))):
                return False
        elif not (node.facts.library is adapter and node.is_pure and node.is_static):
            return False
        nodes += [one for one in node.inputs if one not in nodes]
    return True


def known_comparison(
    trace: Trace, compare: Callable[..., Any], args: Sequence[Value]
) -> bool | None:
    facts = trace.state(_Asserted).facts
    if not facts:
        return None
    parts = [_as_argument(trace, value) for value in args]
    if (compare, *parts) in facts:
        return True
    operands = _expressions(trace, parts)
    return None if operands is None else trace.shape_env().known(compare, *operands)


def _as_argument(trace: Trace, value: Value) -> Any:
    """What a node would have among its arguments for this number."""
    if type(value) is Output:
        return value.ref
    if type(value) is Sourced and value.dynamic:
        return input_node(trace, value, None)
    return trace.guard_value(value)


def _expressions(trace: Trace, parts: Sequence[Any]) -> list[Any] | None:
    return [_expression(trace, part) for part in parts] if all(map(_is_int, parts)) else None


def _is_int(part: Any) -> bool:
    if type(part) is not Node:
        return type(part) is int
    return part.facts.is_typed and getattr(part.example, "type", None) is int


def _expression(trace: Trace, part: Any, depth: int = 0) -> Any:
    """An int node in terms of symbols. What isn't simple arithmetic is a symbol of its own."""
    if type(part) is not Node:
        return part
    if part in trace.inputs:
        return expression_of(trace, trace.inputs[part])
    known, env = trace.state(_Asserted).expressions, trace.shape_env()
    if part not in known:
        target, args = part.target, part.args
        simple = target in _RING or (target in _DIVISIONS and type(args[1]) is int)
        if simple and depth < limits.NESTING and all(map(_is_int, args)):
            known[part] = env.apply(target, *[_expression(trace, arg, depth + 1) for arg in args])
        else:
            is_size = any(size.ref is part for size in trace.data_sizes.values())
            known[part] = env.symbol(None, 0, low=0 if is_size else None)
    return known[part]
