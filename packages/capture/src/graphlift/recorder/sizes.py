"""Sizes that may change: as values of the program."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import graphlift_guards as guards
from graphlift.bytecode.operators import COMPARISONS
from graphlift.ir import Node
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Sourced, Value, boolean, new_tuple

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)


class _SizeValues(dict[Any, Sourced]):
    """The one value of each expression."""


def size_value(trace: Trace, expression: Any) -> Value:
    """The int that an expression stands for. The guard pass computes it."""
    if type(expression) is not int:
        expression = trace.shape_env().simplify(expression)
    if type(expression) is int:
        return Constant(expression)
    values = trace.state(_SizeValues)
    if expression not in values:
        env = trace.shape_env()
        value = values[expression] = trace.known(env.source_of(expression), env.hint(expression))
        value.cls, value.dynamic = int, not value.specialised
        trace.sizes[value.source] = expression
    return values[expression]


def expression_of(trace: Trace, value: Value) -> Any:
    """For an int that guards can compute. One that changes gets a symbol."""
    if type(value) is not Sourced or not value.dynamic:
        return int(trace.guard_value(value))
    if value.source not in trace.sizes:
        trace.guard_type(value)
        trace.sizes[value.source] = trace.shape_env().symbol(value.source, value.real)
    return trace.sizes[value.source]


def on_sizes(trace: Trace, function: Callable[..., Any], args: Sequence[Value]) -> Value | None:
    """Integer arithmetic on a size goes through the shape environment, which simplifies it."""
    if not any(type(value) is Sourced and value.source in trace.sizes for value in args):
        return None
    if any(type(value.real) is not int for value in args):
        return None
    env = trace.shape_env()
    if len(args) == 1 and function in (int, operator.index, operator.pos):
        return args[0]
    if len(args) == 1 and function in (bool, operator.neg):
        function, args = operator.ne if function is bool else operator.sub, (Constant(0), args[0])
    if len(args) != 2:
        return None
    if function is divmod and args[1].real:
        parts = [on_sizes(trace, part, args) for part in (operator.floordiv, operator.mod)]
        return new_tuple(parts)  # type: ignore[arg-type]
    if function in COMPARISONS:
        sides = [expression_of(trace, value) for value in args]
        if trace.is_at_restless_line() and env.known(function, *sides) is None:
            raise trace.restless_decision()
        return boolean(env.decide(function, *sides))
    if function in _ARITHMETIC and (args[1].real or function in _ARITHMETIC[:3]):
        return size_value(trace, env.apply(function, *[expression_of(trace, v) for v in args]))
    return None


def shape_of(trace: Trace, node: Node) -> Any:
    """The shape of a node whose sizes don't depend on data. With no rule, it specialises."""

    def specialise(scalar: Node) -> None:
        """Unlike `guard_value`, it never breaks: the operation that needs it has run."""
        value = trace.inputs[scalar]
        if type(value.real) is int:
            trace.shape_env().specialise(expression_of(trace, value))
        else:
            trace.require(guards.Equals(value.source, value.real))

    trace.shape_env()  # From here on, its guards are the trace's.
    return trace.inference(node, specialise)
