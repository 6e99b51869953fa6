"""The rules for `jax.jit`, and for calling what it has made."""

from __future__ import annotations

import dataclasses
import enum
import weakref
from collections.abc import Sequence
from typing import Any

import jax

from graphlift import limits
from graphlift.adapters.jax.applications import Recorder, Transform, guard_state
from graphlift.adapters.jax.operands import Operands, constant_of
from graphlift.adapters.jax.transforms import call_operands, transformed
from graphlift.arrays.provenance import original
from graphlift.interp.attributes import descriptor_getter
from graphlift.interp.calls import bound_method
from graphlift.interp.machine import Machine
from graphlift.interp.registry import Result, rule
from graphlift.interruptions import failures
from graphlift.reasons import Break
from graphlift.regions.speculation import refusal
from graphlift.trace.identity import is_none
from graphlift.trace.keys import is_value_type
from graphlift.trace.values import Keywords, Value, Virtual

_JIT = original(jax, "jit")
_PLAIN = _JIT(call_operands)._jit_info
_Jitted: Any = type(_JIT(call_operands))
# With any other option it does more than compute: it frees its arguments, or places its results.
_OPTIONS = ("static_argnums", "static_argnames", "inline", "keep_unused")
_FIXED = [name for name in _PLAIN._fields if name not in _OPTIONS and not name.startswith("fun_")]
_refusals: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


@rule(_JIT, keywords=True)
def jit(trace: Machine, function: Value, /, **options: Value) -> Value | None:
    if not set(options) <= set(_OPTIONS):
        return None
    return transformed(_Jitted, _JIT, trace, {"fun": function, **options})


@descriptor_getter(_Jitted)
def bind_jitted(trace: Machine, member: Value, instance: Value, _: Value) -> Result:
    return member if is_none(trace, instance) else bound_method(member, instance)


@rule(_Jitted.__call__, keywords=True)
def call_jitted(trace: Machine, jitted: Value, /, *args: Value, **kwargs: Value) -> Result:
    guard_state(trace)
    if type(jitted) is Virtual:
        return _call_new(trace, jitted, args, kwargs)
    info, reference, keywords = jitted.real._jit_info, weakref.ref(jitted.real), tuple(kwargs)
    if any(getattr(info, name) != getattr(_PLAIN, name) for name in _FIXED):
        raise refusal("it donates an argument, or has shardings or a compiler's options")
    options = {name: getattr(info, name) for name in _OPTIONS}

    def invoke(functions: Sequence[Any], operands: Any) -> Any:
        function = functions[0]
        own = reference() if function is reference() else _JIT(function, **options)
        return call_operands(own, keywords, operands)

    operands = _operands(trace, info, args, kwargs)
    name = getattr(jitted.real, "__name__", "jitted")
    recorder = Recorder(trace, Transform(str(name), invoke, True), [jitted], operands)
    slot = recorder.slots[0]
    slot.is_vetted = _is_traced(jitted.real, keywords, operands)
    slot.python = lambda: reference()._fun  # type: ignore[union-attr]
    try:
        return recorder.record()
    except Break:
        if recorder.has_traced and not slot.is_vetted:
            _capture_again(trace, jitted)
        raise


def _call_new(trace: Machine, jitted: Virtual, args: Sequence[Value], kwargs: Keywords) -> Result:
    function, make, keywords = jitted.parts[0], jitted.parts[1].real, tuple(kwargs)
    info = make(call_operands if type(function) is Virtual else function.real)._jit_info
    is_static = info.static_argnums or info.static_argnames
    if is_static and (kwargs or "static_argnames" in make.keywords):
        raise refusal("it is jitted here, and has static keywords")

    def invoke(functions: Sequence[Any], operands: Any) -> Any:
        return call_operands(make(functions[0]), keywords, operands)

    operands = _operands(trace, info, args, kwargs)
    return Recorder(trace, Transform("jit", invoke, True), [function], operands).record()


def _operands(trace: Machine, info: Any, args: Sequence[Value], kwargs: Keywords) -> Operands:
    values = [*args, *kwargs.values()]
    places = [at % len(args) for at in info.static_argnums if -len(args) <= at < len(args)]
    places += [at for at, name in enumerate(kwargs, len(args)) if name in info.static_argnames]
    static = {at: constant_of(trace, values[at], copies=False) for at in places}
    if not all(map(_keeps_its_hash, static.values())):
        raise refusal("a static argument can change")
    return Operands(trace, values, static=static, converts=True)


def _keeps_its_hash(real: Any) -> bool:
    cls: Any = type(real)
    if is_value_type(cls) or cls.__hash__ is object.__hash__ or isinstance(real, enum.Enum):
        return True
    if cls.__hash__ is tuple.__hash__ or cls is frozenset:
        return all(map(_keeps_its_hash, real))
    if getattr(getattr(cls, "__dataclass_params__", None), "frozen", False):
        return all(_keeps_its_hash(getattr(real, one.name)) for one in dataclasses.fields(cls))
    return False


def _is_traced(jitted: Any, keywords: Sequence[str], operands: Operands) -> bool:
    """Whether JAX has the function's trace for these arguments, and so runs none of its Python."""
    reals = operands.tree.filled([value.real for value in operands.inputs])
    try:
        with jax.no_tracing(True):
            call_operands(jitted.trace, keywords, reals)
    except failures():
        return False
    return True


def _count_refusals(jitted: Any) -> int:
    return _refusals.get(jitted, 0)


def _capture_again(trace: Machine, jitted: Value) -> None:
    """JAX traces the function at this break. So add a guard that the next call fails."""
    trace.guard_type(jitted)
    count = trace.computed(_count_refusals, jitted)
    if count.real < limits.CHANGES_BEFORE_BREAK - 1:
        trace.guard_value(count)
        _refusals[jitted.real] = count.real + 1
