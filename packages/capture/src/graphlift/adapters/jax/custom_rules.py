"""Calls of functions that have a `custom_jvp` or a `custom_vjp`.

JAX runs their rules only under a derivative. So they are traced only there, and as often as there
are derivatives around the call, since a rule may call its own function.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from graphlift.adapters.jax.applications import Derivatives, Recorder, Transform, guard_state
from graphlift.adapters.jax.operands import Operands, constant_of
from graphlift.adapters.jax.replay import hollowed
from graphlift.interp.machine import Machine
from graphlift.interp.registry import Result, rule_for_each
from graphlift.recorder.operands import array_adapter
from graphlift.regions.speculation import refusal
from graphlift.trace.mappings import attributes_of
from graphlift.trace.values import FALSE, Value

# For each class: the attributes that hold its functions, and the method that takes the rules.
_CLASSES = {
    jax.custom_jvp: (("fun", "jvp"), jax.custom_jvp.defjvp),
    jax.custom_vjp: (("fun", "fwd", "bwd"), jax.custom_vjp.defvjp),
}
_SWITCHES = ("symbolic_zeros", "optimize_remat")


def _call(cls: Any, trace: Machine, custom: Value, /, *args: Value) -> Result | None:
    if trace.guard_type(custom) is not cls:
        return None
    guard_state(trace)
    (names, define), attributes = _CLASSES[cls], attributes_of(trace, custom)
    *functions, fixed = [attributes.get(trace, name) for name in (*names, "nondiff_argnums")]
    present = [one for one in functions if one and trace.guard_type(one) is not type(None)]
    if fixed is None or len(present) < len(names):
        return None
    if any(constant_of(trace, attributes.get(trace, name) or FALSE) for name in _SWITCHES):
        raise refusal("its rule takes symbolic zeros, or is optimised for checkpoints")
    numbers = constant_of(trace, fixed)

    def invoke(functions: Sequence[Any], operands: Any) -> Any:
        function = cls(functions[0], nondiff_argnums=numbers)
        define(function, *functions[1:])
        return function(*operands)

    def differentiate(functions: Sequence[Any], operands: Any) -> None:
        tree, arrays = hollowed(operands)
        places = [at for at, array in enumerate(arrays) if _is_inexact(array)]

        def inexact_results(*primals: Any) -> list[Any]:
            given = dict(enumerate(arrays)) | dict(zip(places, primals, strict=True))
            results = hollowed(invoke(functions, tree.filled(list(given.values()))))[1]
            return list(filter(_is_inexact, results))

        results, pull_back = jax.vjp(inexact_results, *[arrays[at] for at in places])
        pull_back(results)

    whole = {at for at, arg in enumerate(args) if at in numbers and not array_adapter(arg)}
    explore = differentiate if trace.state(Derivatives).count else None
    how = Transform(cls.__name__, invoke, False, -1 if explore else 0, explore)
    return Recorder(trace, how, present, Operands(trace, args, whole)).record()


def _is_inexact(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.numpy.inexact))


@rule_for_each(*[cls.__call__ for cls in _CLASSES])
def call_custom(method: Any, trace: Machine, custom: Value, /, *args: Value) -> Result | None:
    return _call(next(cls for cls in _CLASSES if cls.__call__ is method), trace, custom, *args)
