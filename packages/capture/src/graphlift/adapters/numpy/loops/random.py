"""Draws by the C functions behind `Generator`, so the stream is NumPy's own.

The runtime holds the generator's lock while the kernel runs.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import _generator

from graphlift.adapters.numpy.loops import deferred, memory, objects
from graphlift.adapters.numpy.loops.creation import shape_of
from graphlift.adapters.numpy.loops.objects import FLOAT64, INT64
from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.arithmetic import is_finite
from graphlift.loops.assembly import F64, I64, PTR, VOID, Word
from graphlift.loops.numbers import as_float, as_index, literal_of, new_float
from graphlift.loops.rules import rule
from graphlift.loops.state import Lift
from graphlift.loops.values import NONE, TUPLE, Invariant, Value, record

Generator, RandomState = np.random.Generator, np.random.RandomState
_CAPSULE, _LOCK = (operator.attrgetter(f"_bit_generator.{name}") for name in ("capsule", "lock"))
_ZERO, _ONE = literal_of(0.0), literal_of(1.0)
_STANDARD = {
    Generator.random: "standard_uniform",
    Generator.standard_normal: "standard_normal",
    Generator.standard_exponential: "standard_exponential",
    RandomState.random: "standard_uniform",
    RandomState.random_sample: "standard_uniform",
}


@functools.cache
def _address(name: str) -> int | None:
    function = getattr(ctypes.CDLL(_generator.__file__), name, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


def _drawer(lift: Lift, generator: Value, name: str) -> Callable[..., Word] | None:
    """`draw(result, *args)` calls `random_NAME` with the generator's state."""
    heap, address = lift.heap, _address(name := f"random_{name}")
    if type(generator.type) is not Invariant or generator.type.cls not in (Generator, RandomState):
        return None
    lock, capsule = (heap.trace.computed(one, generator.type.traced) for one in (_LOCK, _CAPSULE))
    # A real call of another method would wait for a lock that can't be taken twice.
    if address is None or heap.trace.guard_type(lock) is not type(threading.RLock()):
        return None
    heap.locks.add(heap.position(lock))
    with asm.within(heap.prologue):
        real = cpython.given(heap.position(capsule))
        state = cpython.api(
            "PyCapsule_GetPointer", PTR, real, cpython.api("PyCapsule_GetName", PTR, real)
        )
    lift.path.cost += deferred.CALL_WORK
    return lambda result, *args: asm.extern(name, result, state, *args, address=address)


def _floats(lift: Lift, generator: Value, name: str, size: Value, *args: Word) -> Value | None:
    shape = () if size == NONE else shape_of(lift, size)
    if shape is None or (draw := _drawer(lift, generator, name)) is None:
        return None
    if not shape:
        lift.effect()
        return new_float(draw(F64, *args))
    result = memory.allocate(lift, FLOAT64, shape)
    lift.effect()
    lift.spend(memory.size_of(shape).binary("lshr", 2))
    with memory.each(shape, memory.SERIAL) as index:
        objects.store((draw(F64, *args),), result.address(index))
    return result.value()


def _are_real(*values: Value) -> bool:
    return all(issubclass(one.type.cls, int | float | np.integer | np.floating) for one in values)


def _scale(lift: Lift, scale: Value) -> Word:
    word = as_float(lift, scale)
    lift.guard(word.cast("bitcast", I64) >= 0)
    return word


@rule(*_STANDARD, takes_function=True)
def _standard(method: Any, lift: Lift, generator: Value, /, size: Value = NONE) -> Value | None:
    return _floats(lift, generator, _STANDARD[method], size)


@rule(RandomState.rand)
def _rand(lift: Lift, generator: Value, /, *sizes: Value) -> Value | None:
    return _floats(lift, generator, "standard_uniform", record(TUPLE, sizes) if sizes else NONE)


@rule(Generator.normal)
def _normal(
    lift: Lift, generator: Value, /, loc: Any = _ZERO, scale: Any = _ONE, size: Value = NONE
) -> Value | None:
    if not _are_real(loc, scale):
        return None
    return _floats(lift, generator, "normal", size, as_float(lift, loc), _scale(lift, scale))


@rule(Generator.exponential)
def _exponential(
    lift: Lift, generator: Value, /, scale: Any = _ONE, size: Value = NONE
) -> Value | None:
    if not _are_real(scale):
        return None
    return _floats(lift, generator, "exponential", size, _scale(lift, scale))


@rule(Generator.uniform, RandomState.uniform)
def _uniform(
    lift: Lift, generator: Value, /, low: Any = _ZERO, high: Any = _ONE, size: Value = NONE
) -> Value | None:
    if not _are_real(low, high):
        return None
    start = as_float(lift, low)
    width = _scale(lift, new_float(as_float(lift, high) - start))
    lift.guard(is_finite(width))
    return _floats(lift, generator, "uniform", size, start, width)


@rule(Generator.integers)
def _integers(
    lift: Lift, generator: Value, /, low: Value, high: Value = NONE, size: Value = NONE
) -> Value | None:
    bounds = [low] if high == NONE else [low, high]
    if not all(issubclass(one.type.cls, int | np.integer) for one in bounds):
        return None
    shape = () if size == NONE else shape_of(lift, size)
    if shape is None or (draw := _drawer(lift, generator, "bounded_uint64_fill")) is None:
        return None
    *_, start, stop = asm.ZERO, *[as_index(lift, one) for one in bounds]
    lift.guard(start < stop)
    result = memory.allocate(lift, INT64, shape) if shape else None
    data, count = result.data if result else asm.local(I64), memory.size_of(shape)
    lift.effect()
    lift.spend(count.binary("lshr", 2) + 3 * deferred.CALL_WORK)
    draw(VOID, start, stop - start - 1, count, asm.literal(0, asm.I32), data)
    return result.value() if result else objects.new_scalar(INT64, [asm.load(I64, data)])
