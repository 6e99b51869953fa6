"""Any other call that the adapter vouches for is really made.

The type of its result is learned from a call on small samples, and checked each time.
"""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlift.adapters.numpy.arrays import NUMPY
from graphlift.adapters.numpy.loops import deferred
from graphlift.adapters.numpy.loops.objects import Array, is_array, require_quiet
from graphlift.arrays.operations import Operation, is_operator
from graphlift.loops.callbacks import call_back
from graphlift.loops.containers import Reference
from graphlift.loops.numbers import INT
from graphlift.loops.rules import FALLBACKS, rule, type_of
from graphlift.loops.state import Lift
from graphlift.loops.values import NONE, Constant, Invariant, Record, Type, Unsupported, Value
from graphlift.trace.values import ATOMS

_GENERATORS = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
}
_SAMPLES = (
    (3, 1),
    (3, 3),
    (4, 2),
    (1, 1),
    (3, 0),
)  # the size of each axis, and the value of each int
_LARGEST = 256  # of a literal in a sample


def _sample(lift: Lift, value: Value, size: int, number: int) -> Any:
    type = value.type
    if isinstance(type, Record):
        return type.kind.make(*[_sample(lift, part, size, number) for part in value.parts])
    if isinstance(type, Invariant) and type.cls in _GENERATORS:
        return _GENERATORS[type.cls](0)
    if isinstance(type, Constant | Invariant) or type.cls in (str, bool):
        if not (type.cls in ATOMS or issubclass(type.cls, np.dtype) or _is_scalar_class(value)):
            raise Unsupported(f"an argument of type {type.cls.__name__}")
        return lift.known(value)
    if type == INT and abs(value.word.literal or 0) > _LARGEST:
        return number
    return value.sample(number if type.is_number else size)


def _is_scalar_class(value: Value) -> bool:
    real = value.type.real if type(value.type) is Constant else value.type.traced.real
    return type(real) is type and (real in ATOMS or issubclass(real, np.generic))


def _literals(values: Sequence[Value]) -> list[int]:
    return [
        w.literal for one in values for w in one.words if type(w.literal) is int and w.literal > 1
    ]


def _try_out(
    lift: Lift, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> tuple[Operation, list[Any], Any] | None:
    """The adapter's verdict, the samples, and what the call gives for them."""
    given = [*args, *kwargs.values()]
    literals = _literals([one for one in given if type(one.type) is not Array])
    sizes = [size for size in (math.prod(literals), max(literals, default=1) + 1) if size <= 16]
    for size, number in (*_SAMPLES, *[(size, 1) for size in sizes]):
        samples = [_sample(lift, one, size, number) for one in given]
        named = dict(zip(kwargs, samples[len(args) :], strict=True))
        if (operation := NUMPY.describe(function, samples[: len(args)], named)) is None:
            return None
        if operation.stateful and not (samples and type(samples[0]) in _GENERATORS):
            return None
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return operation, samples, function(*samples[: len(args)], **named)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            continue
    return None


def _loosened(type: Type, is_unit: bool) -> Type:
    if isinstance(type, Record):
        return dataclasses.replace(
            type, parts=tuple([_loosened(one, is_unit) for one in type.parts])
        )
    if not isinstance(type, Array):
        return type
    return dataclasses.replace(
        type, ones=(False,) * len(type.ones), is_unit=type.is_unit and is_unit
    )


def _call(
    lift: Lift, function: Any, args: Sequence[Value], kwargs: dict[str, Value]
) -> Value | None:
    given = [*args, *kwargs.values()]
    if not (
        NUMPY.claims(function) or (is_operator(function) and any(map(deferred.is_numpy, args)))
    ):
        return None
    require_quiet(lift)
    if (found := _try_out(lift, function, args, kwargs)) is None:
        return None
    operation, samples, result = found
    written = [
        one
        for one, sample in zip(given, samples, strict=True)
        if sample is result and is_array(one)
    ]
    if operation.writes and written:
        call_back(lift, function, args, kwargs, Reference(np.ndarray), has_effect=True)
        return written[0]
    type = type_of(tuple(result) if isinstance(result, tuple) else result)
    if isinstance(type, Record):  # Those of `linalg` have names.
        type = dataclasses.replace(type, real=result.__class__)
    if type is None or (operation.writes and type != NONE.type):
        return None
    has_effect = bool(operation.writes or operation.stateful)
    # A result may keep the order of an operand's axes, which the samples don't show.
    arrays = [one.type for one in given if isinstance(one.type, Array)]
    is_unit = all(one.is_unit or len(one.ones) == 1 for one in arrays)
    is_unit &= not arrays or not (operation.stateful or getattr(result, "base", None) is not None)
    return call_back(lift, function, args, kwargs, _loosened(type, is_unit), has_effect)


def in_library(function: Any, *args: Any) -> Any:
    """For a stand-in: call the function itself, which gives a new array in C order."""
    return function(*args)


@rule(in_library)
def _in_library(lift: Lift, function: Value, /, *args: Value) -> Value:
    like = dataclasses.replace(_loosened(args[-1].type, True), is_unit=True, is_writable=True)  # type: ignore[call-arg]
    return call_back(lift, lift.known(function), args, {}, like)


FALLBACKS.append(_call)
