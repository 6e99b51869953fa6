"""New arrays from a kernel's pools, loops over shapes, and whether two arrays overlap."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator, Sequence

from graphlift import limits
from graphlift.adapters.numpy.loops import objects
from graphlift.adapters.numpy.loops.objects import Dtype, View
from graphlift.loops import assembly as asm
from graphlift.loops import cpython, variables
from graphlift.loops.arithmetic import magnitude
from graphlift.loops.assembly import I32, I64, NULL, PTR, Word, Words
from graphlift.loops.operators import checked
from graphlift.loops.state import Lift

_SPARE = 256  # elements beyond those needed, at most, so that a growing array can be used again
_FORTRAN = 0x2
_TIDY = '!"llvm.loop.unroll.runtime.disable"'
SERIAL = _TIDY, '!"llvm.loop.vectorize.width", i32 1', '!"llvm.loop.interleave.count", i32 1'
ELEMENTWISE = _TIDY, asm.PARALLEL, '!"llvm.loop.interleave.count", i32 1'
REDUCING = _TIDY, '!"llvm.loop.interleave.count", i32 2'


def size_of(shape: Sequence[Word]) -> Word:
    return functools.reduce(operator.mul, shape, asm.ONE)


@contextlib.contextmanager
def each(shape: Sequence[Word], hints: Sequence[str] = ELEMENTWISE) -> Iterator[Words]:
    """Loops over every index, in C order. The hints are for the innermost."""
    with contextlib.ExitStack() as loops:
        kinds = [SERIAL] * (len(shape) - 1) + [hints]
        pairs = zip(shape, kinds, strict=False)
        yield tuple([loops.enter_context(asm.counting(size, *kind)) for size, kind in pairs])


def c_strides(dtype: Dtype, shape: Sequence[Word]) -> Words:
    return tuple([size_of(shape[at + 1 :]) * dtype.itemsize for at in range(len(shape))])


def allocate(lift: Lift, dtype: Dtype, shape: Sequence[Word]) -> View:
    """An array in C order, with no values yet. The sizes aren't negative."""
    count = functools.reduce(functools.partial(checked, lift, "mul"), shape)
    capacities = asm.literal(cpython.program().new_words(limits.POOLED_OBJECTS))
    given = lift.new_pool(), capacities, cpython.constant(dtype), asm.literal(dtype.itemsize), count
    (real,) = asm.outlined(("allocate", len(shape)), _pooled, *given, *shape)
    lift.guard(real.ne(NULL))
    data = asm.load(PTR, asm.offset(real, objects.DATA))
    return View(
        dtype, data, real, real.cast("ptrtoint", I64), tuple(shape), c_strides(dtype, shape)
    )


def _pooled(
    pool: Word, capacities: Word, dtype: Word, itemsize: Word, count: Word, *shape: Word
) -> Words:
    """A real array that owns its memory, so it can be handed to Python as it is."""

    def capacity(position: Word) -> Word:
        return cpython.word_at(capacities + position - pool)

    def fits(position: Word) -> Word:
        room = asm.load(I64, capacity(position))
        is_snug = (room > 0) & (room >= count) & (room - count <= count + 2 * _SPARE)
        return is_snug & cpython.is_unshared(cpython.cell(position))

    def make() -> Words:
        cpython.take_gil()
        room = count + asm.select(count < _SPARE, count.binary("lshr", 1) + 1, _SPARE)
        room = asm.select(room < 0, count, room)
        made = objects.new_array(dtype, [*[asm.ONE] * (len(shape) - 1), room])
        with asm.when(made.ne(NULL)):
            asm.store(room, capacity(variables.adopt(pool, made)))
        return (made,)

    found = variables.find_cell(pool, fits)
    (real,) = asm.choose(found >= 0, lambda: [cpython.cell(found)], make, is_likely=True)
    with asm.when(real.ne(NULL)):
        step = asm.select(count.eq(0), 0, itemsize)
        strides = [size_of(shape[at + 1 :]) * step for at in range(len(shape))]
        for field, words in ((objects.DIMENSIONS, shape), (objects.STRIDES, strides)):
            table = asm.load(PTR, asm.offset(real, field))
            for at, word in enumerate(words):
                asm.store(word, asm.offset(table, at, I64))
        if len(shape) > 1:
            flags = asm.offset(real, objects.FLAGS)
            is_both = asm.some(size.eq(count) for size in shape)
            others = asm.load(I32, flags) & ~_FORTRAN
            asm.store(asm.select(is_both, others | _FORTRAN, others), flags)
    return (real,)


def is_c_like(view: View) -> Word:
    """Whether its axes are in the order that makes NumPy give results in C order."""
    if view.is_unit and len(view.shape) <= 2:
        return asm.TRUE
    axes = [(n, magnitude(step)) for n, step in zip(view.shape, view.strides, strict=True)]
    return asm.every(
        n.eq(1) | m.eq(1) | outer.eq(0) | (outer >= inner)
        for at, (n, outer) in enumerate(axes)
        for m, inner in axes[at + 1 :]
    )


def is_contiguous(view: View) -> Word:
    """In C order."""
    pairs = zip(view.shape, view.strides, c_strides(view.dtype, view.shape), strict=True)
    return asm.every(size.eq(1) | stride.eq(wanted) for size, stride, wanted in pairs)


def _extent(view: View) -> Words:
    low = view.data.cast("ptrtoint", I64)
    high = low + view.dtype.itemsize
    for size, stride in zip(view.shape, view.strides, strict=True):
        span = (size - 1) * stride
        low, high = low + asm.select(stride < 0, span, 0), high + asm.select(stride < 0, 0, span)
    return low, high


def are_apart(a: View, b: View) -> Word:
    """If so, they share no byte. Of an empty one it may say anything."""
    (low, high), (other_low, other_high) = _extent(a), _extent(b)
    is_apart = (high <= other_low) | (other_high <= low)
    if len(a.shape) == len(b.shape) == 1 and not a.is_unit:  # They may be columns.
        gap, width = magnitude(low - other_low), max(a.dtype.itemsize, b.dtype.itemsize)
        is_between = (gap >= width) & (gap + width <= magnitude(a.strides[0]))
        is_apart |= a.strides[0].eq(b.strides[0]) & is_between
    return is_apart


def are_same(a: View, b: View) -> Word:
    if len(a.shape) != len(b.shape) or a.dtype.itemsize != b.dtype.itemsize:
        return asm.FALSE
    pairs = zip((a.data, *a.shape, *a.strides), (b.data, *b.shape, *b.strides), strict=True)
    return asm.every(one.eq(other) for one, other in pairs)
