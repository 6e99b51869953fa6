"""Rough costs, which decide how wide a kernel's vectors are and whether it beats NumPy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

from graphlift.backends.numba.elementary import FUNCTIONS
from graphlift.backends.numba.program import Buffer, Kernel, Op
from graphlift.backends.numba.steps import REDUCTIONS, Shape, Step, array_of, long_axes
from graphlift.extend import Node

_INSTRUCTIONS = {
    **dict.fromkeys(FUNCTIONS, 36),
    **dict.fromkeys(("log", "log1p", "sinh", "tanh"), 48),
    **dict.fromkeys(("divide", "reciprocal"), 10),
    **dict.fromkeys(("sqrt", "hypot"), 18),
    **dict.fromkeys(("maximum", "minimum", "clip", "reduce"), 3),
    **dict.fromkeys(("scalar", "constant", "count"), 0),
}
_NUMPY_FUNCTION = 30  # instructions
# In nanoseconds
THREAD = 200_000  # the least work for which it pays to wake one
_INSTRUCTION = 0.2  # on one vector register
_BYTE = 0.02  # read or written
_LONE_ELEMENT = 0.6  # that is loaded or stored apart from its neighbours
_CALL, _ROW, _REDUCED_ROW = 450, 6, 25  # NumPy's, to start an operation and its inner loop
_PYTHON_CALLS = {"roll": 10, "pad": 30, "mean": 6, "var": 20, "std": 20, "norm": 5, "view": 0.3}
_PYTHON_CALLS |= {"argmax": 1, "argmin": 1}
_PASSES = {"var": 4, "std": 4, "norm": 1, "matmul": 0.7}
_SELECTING = 0.3, 5  # by a mask: for each of its elements, and for each that is true
# For each element: where NumPy calls the C library, raises to a power, or converts into a buffer.
_SCALAR_FUNCTION, _POWER, _CAST = 6, 1.5, 0.15


def instructions(op: Op) -> float:
    is_widened = op.name in ("sin", "cos") and op.dtype.itemsize == 4
    return _INSTRUCTIONS.get(op.name, 1) * (1 + is_widened)


def _row(kernel: Kernel, space: Shape) -> int:
    return math.prod(space[axis] for axis in kernel.schedule.nest[kernel.schedule.vector])


def lanes(kernel: Kernel, space: Shape) -> int:
    """Several registers at a time hide the latency of a long chain of operations."""
    schedule = kernel.schedule
    along = [op for op in kernel.ops if schedule.vector in op.loops]
    widest = max((op.dtype.itemsize for op in along), default=8)
    count = kernel.machine.register // widest
    is_deep = sum(map(instructions, along)) >= 16 or any(op.name == "reduce" for op in kernel.ops)
    if is_deep and schedule.copies == 1 and _row(kernel, space) >= 4 * count and count < 32:
        count *= 2
    return int(count)


def gain(steps: Mapping[Node, Step], kernel: Kernel, space: Shape) -> float:
    """The nanoseconds that the kernel saves on each call."""
    numpy = sum(_numpy_time(node, step, kernel) for node, step in steps.items())
    new = sum(buffer.role == "output" for buffer in kernel.buffers)
    launch = _CALL * (1.5 + new * 0.6 + len(kernel.buffers) * 0.05)
    return numpy - launch - _loop_time(kernel, space)


def share(kernel: Kernel, space: Shape) -> int:
    """The elements that are worth a thread. As a power of two, it is the same for similar sizes."""
    each = _loop_time(kernel, space) / math.prod(space)
    return int(2 ** max(round(math.log2(THREAD / each)), 0))


def _numpy_time(node: Node, step: Step, kernel: Kernel) -> float:
    arrays = [(one, spec) for one in step.reads() if (spec := array_of(one.value))]
    result = step.store.spec if step.store else array_of(node)
    sizes = [
        (math.prod(spec.shape), spec.dtype.itemsize) for spec in (result, *dict(arrays).values())
    ]
    size = max(count for count, _ in sizes)
    mask = step.mask or (step.store and step.store.mask)
    if (mask is not None and not step.reduced) or (node.prim and node.prim.name == "index"):
        selected = size // 8 if mask else math.prod(result.shape)
        return _CALL + size * _SELECTING[0] + selected * _SELECTING[1]
    time = _CALL * _PYTHON_CALLS.get(step.name, 3 if step.reduced else 1)
    if step.name == "view":
        return time
    time += sum(count * itemsize for count, itemsize in sizes) * _BYTE * _PASSES.get(step.name, 1)
    time += size * _element_time(step, max(itemsize for _, itemsize in sizes), kernel)
    if any(one.dtype != spec.dtype and spec.shape for one, spec in arrays) and step.name != "cast":
        time += size * _CAST
    inner = kernel.schedule.nest[-1]
    rows = size // math.prod(step.space[axis] for axis in inner)
    spans = {frozenset(long_axes(one.axes)) for one, spec in arrays if spec.shape}
    is_even = len(spans) == 1 and all(_is_dense(spec.shape, spec.strides) for _, spec in arrays)
    if step.name == "matmul":
        return time if step.reduced else time + size * _LONE_ELEMENT  # That is without BLAS.
    if step.name in ("argmax", "argmin"):  # Along any other axis, NumPy transposes first.
        return time + (rows * _ROW if inner[0] in step.reduced else size * _LONE_ELEMENT)
    if (step.name in REDUCTIONS and step.axes) or not is_even:
        time += rows * (_REDUCED_ROW if inner[0] in step.reduced else _ROW)
    return time


def _element_time(step: Step, itemsize: int, kernel: Kernel) -> float:
    """NumPy's arithmetic. Where it may have vector code for a function, it is taken to."""
    if step.name == "power" and step.detail not in (2, 0.5, -1):
        return _POWER
    if step.name == "hypot" or (step.name in ("sin", "cos") and itemsize == 8):
        return _SCALAR_FUNCTION
    if step.name == "where":
        return _LONE_ELEMENT
    count = _NUMPY_FUNCTION if step.name in FUNCTIONS else _INSTRUCTIONS.get(step.name, 1) * 0.8
    return count * _INSTRUCTION * itemsize / kernel.machine.register


def _is_dense(shape: Shape, strides: tuple[int, ...]) -> bool:
    long = sorted((abs(step), size) for step, size in zip(strides, shape, strict=True) if size > 1)
    return all(a * size == b for (a, size), (b, _) in itertools.pairwise(long))


def _loop_time(kernel: Kernel, space: Shape) -> float:
    schedule, row = kernel.schedule, _row(kernel, space)
    rows = math.prod(space) // row // schedule.copies
    padded = -(-row // kernel.lanes) * kernel.lanes
    time = 4.0 + sum(_traffic(buffer, kernel, row) for buffer in kernel.buffers)
    for op in kernel.ops:
        copies = math.prod(schedule.unrolled[loop] or 1 for loop in op.loops)
        registers = padded * op.dtype.itemsize / kernel.machine.register
        is_vector = schedule.vector in op.loops or op.name == "reduce"
        time += copies * instructions(op) * _INSTRUCTION * (registers if is_vector else 1)
    return rows * time


def _traffic(buffer: Buffer, kernel: Kernel, row: int) -> float:
    """For one row."""
    schedule = kernel.schedule
    loops = schedule.loops_of(buffer.axes)
    if schedule.vector not in loops:
        return 0.5
    count = row * math.prod(schedule.unrolled[loop] or 1 for loop in loops)
    if not buffer.steps[schedule.vector]:
        return count * _LONE_ELEMENT
    is_cached = any(loop not in loops for loop in schedule.outer)
    return 0 if is_cached else count * int(buffer.dtype.itemsize) * _BYTE
