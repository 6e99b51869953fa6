"""Pure C functions of numbers and strings: folded, computed by the guards, or put in the graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphlift.bytecode.operators import COMPARISONS
from graphlift.interruptions import failures
from graphlift.reasons import Break, FinishFrame, Reason
from graphlift.recorder.assertions import known_comparison
from graphlift.recorder.operations import record_scalar
from graphlift.recorder.sizes import on_sizes
from graphlift.trace.concrete import concrete, lift
from graphlift.trace.exceptions import thrown
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    ATOMS,
    NO_KEYWORDS,
    NUMBERS,
    Constant,
    Keywords,
    Output,
    Sourced,
    Value,
    Virtual,
    boolean,
)

_PLAIN_ERRORS = (
    *(ValueError, TypeError, KeyError, IndexError, ZeroDivisionError, OverflowError),
    StopIteration,
)
_WIDEST = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
_SIGNS = (operator.neg, operator.pos, abs)
_TO_FLOAT = (float, math.sqrt, math.exp, math.log)
_TO_INT = (int, math.floor, math.ceil)
_PLAIN_OF = {
    getattr(operator, "i" + name): getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "truediv", "pow")
}


def pure(
    trace: Trace,
    function: Callable[..., Any],
    args: Sequence[Value],
    kwargs: Keywords = NO_KEYWORDS,
) -> Value:
    """Call a C function whose result depends only on the values of its arguments."""
    dynamic, plain, reals = False, not kwargs, []
    for value in args:
        if type(value) is Constant and value.cls in ATOMS:
            reals.append(value.real)
        elif type(value) is Output:
            return _in_graph(trace, function, args, kwargs)
        elif type(value) is Virtual or type(value.real) not in ATOMS:
            plain = False
        elif type(value) is Sourced and value.dynamic:
            dynamic = True
    if dynamic and plain and (found := _at_run_time(trace, function, args)) is not None:
        return found
    try:
        if len(reals) < len(args):
            reals = [concrete(trace, value) for value in args]
    except Break as stop:
        if function is range and stop.reason is Reason.CHANGING_VALUE:
            # Its loop would be unrolled anew for every count, wherever capture went on.
            raise FinishFrame(stop.reason, stop.detail) from None
        raise
    named = {name: concrete(trace, value) for name, value in kwargs.items()} if kwargs else {}
    try:
        result = function(*reals, **named)
    except failures() as error:
        if type(error) not in _PLAIN_ERRORS:
            raise Break(Reason.ERROR, type(error).__name__) from None
        raise thrown(type(error), *[lift(trace, part) for part in error.args]) from None
    return Constant(result) if type(result) in ATOMS else lift(trace, result)


def _at_run_time(trace: Trace, function: Callable[..., Any], args: Sequence[Value]) -> Value | None:
    """The guard pass computes the result, and misses if that raises."""
    if trace.sizes and (found := on_sizes(trace, _PLAIN_OF.get(function, function), args)):
        return found
    try:
        cls = type(function(*[value.real for value in args]))
        if cls not in ATOMS or cls is range:  # A loop over it needs the bounds themselves.
            return None
    except failures():
        return None
    operands = []
    for value in args:
        if type(value) is Sourced and value.dynamic:
            trace.guard_type(value)
            operands.append(value)
        else:
            operands.append(Constant(trace.guard_value(value)))  # type: ignore[arg-type]
    result = trace.computed(function, *operands)
    result.dynamic = not result.specialised
    return result


def _in_graph(
    trace: Trace, function: Callable[..., Any], args: Sequence[Value], kwargs: Keywords
) -> Value:
    """Arithmetic on run-time numbers becomes a node. Data may decide its type, as in `x ** 0.5`."""
    function = _PLAIN_OF.get(function, function)
    kinds = [None if _is_polymorphic(value) else trace.guard_type(value) for value in args]
    if kwargs or not NUMBERS.issuperset(cls for cls in kinds if cls is not None):
        raise Break(Reason.ARRAY_DATA)
    widest = None if None in kinds else float if float in kinds else int
    cls: type | None
    if function in COMPARISONS:
        if (known := known_comparison(trace, function, args)) is not None:
            return boolean(known)
        cls = bool
    elif function in _WIDEST or function in _SIGNS:
        cls = widest
    elif function is operator.truediv:
        cls = widest and float
    elif function in _TO_FLOAT:
        cls = float
    elif function in _TO_INT and len(args) == 1:
        cls = int
    elif function in (min, max) and len(args) > 1:
        cls = kinds[0] if len(set(kinds)) == 1 else None
    elif function is operator.pow:
        cls = float if widest is float and _is_real_power(trace, *args) else None
    else:
        raise Break(Reason.ARRAY_DATA)
    return record_scalar(trace, function, args, cls)


def _is_polymorphic(value: Value) -> bool:
    return type(value) is Output and value.polymorphic and value.adapter is None


def _is_real_power(trace: Trace, base: Value, exponent: Value) -> bool:
    """Whether the power is a float for every value: a negative base could give a complex one."""
    if exponent.cls is not float:
        return True
    return type(base) is not Output and trace.guard_value(
        pure(trace, operator.ge, [base, Constant(0)])
    )


def integer(trace: Trace, value: Value) -> int:
    """The value of an int, where Python needs an index. Anything else is left to CPython."""
    if type(value) is Output:
        raise Break(Reason.ARRAY_DATA, "an index")
    if type(value) is Virtual or type(value.real) not in (int, bool):
        raise Break(Reason.UNKNOWN_OPERAND, f"{trace.guard_type(value).__name__} as an index")
    return trace.guard_value(value)  # type: ignore[no-any-return]
