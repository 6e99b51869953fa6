"""`errstate` and `seterr`. Their Python code is interpreted, and what it sets becomes nodes."""

from __future__ import annotations

import functools
from contextvars import Token
from typing import Any

from numpy._core import umath

from graphlift.adapters.numpy import modes
from graphlift.adapters.numpy.arrays import NUMPY
from graphlift.interp.registry import rule
from graphlift.ir import Effects
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operations import record
from graphlift.rules.contextvars import claim_variable
from graphlift.trace.concrete import concrete, lift
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Output, Sourced, Value

_CALLS_BACK = "floating-point errors call a function, or print"


@rule(umath._get_extobj_dict)
def read_state(trace: Trace) -> Value:
    guard_ambient(trace, NUMPY)
    return lift(trace, umath._get_extobj_dict())


@rule(umath._make_extobj, keywords=True)
def new_state(trace: Trace, /, **changes: Value) -> Value | None:
    """The state is immutable, and follows from the guarded one."""
    guard_ambient(trace, NUMPY)
    reals = {name: concrete(trace, value) for name, value in changes.items()}
    try:
        return Constant(umath._make_extobj(**reals))
    except (TypeError, ValueError):
        return None


def _change(trace: Trace, function: Any, args: list[Value]) -> Value:
    state = modes.VARIABLE.get()
    result = record(trace, NUMPY, function, args)
    trace.graph.last.facts.declared = Effects(opaque=True, may_raise=False)  # A token resets once.
    trace.undo.append(functools.partial(modes.VARIABLE.set, state))
    return result


def set_state(trace: Trace, state: Value) -> Value:
    wanted = modes.modes_of(state.real) if type(state) is Constant else None
    if wanted is None:
        raise Break(Reason.UNKNOWN_ARRAY, _CALLS_BACK)
    return _change(trace, modes.set_errors, [Constant(mode) for mode in wanted])


def reset_state(trace: Trace, token: Value) -> Value:
    if trace.guard_type(token) is not Token or type(token) not in (Sourced, Output):
        raise Break(Reason.ERROR, "errstate was not entered")
    if (
        type(token) is Sourced
        and trace.guard_value(trace.computed(modes.modes_before, token)) is None
    ):
        raise Break(Reason.UNKNOWN_ARRAY, _CALLS_BACK)
    return _change(trace, modes.reset_errors, [token])


claim_variable(modes.VARIABLE, set_state, reset_state)
