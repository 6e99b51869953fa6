"""NumPy's scalars and arrays in registers, and the C structures and functions behind them."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy._core import _multiarray_umath

from graphlift.adapters.numpy import modes
from graphlift.arrays.provenance import original
from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import F32, F64, I1, I8, I32, I64, NULL, PTR, Block, Word, Words
from graphlift.loops.cpython import HEADER, Cell
from graphlift.loops.rules import judge
from graphlift.loops.state import Lift
from graphlift.loops.values import Type, Unsupported, Value

Dtype: TypeAlias = np.dtype[Any]
BOOL, INT64, FLOAT64 = map(np.dtype, (np.bool_, np.int64, np.float64))
DTYPES: dict[type, Dtype] = {np.dtype(code).type: np.dtype(code) for code in "?bBhHiIlLqQfdFD"}
# Offsets in an array, and in a dtype.
DATA, _RANK, DIMENSIONS, STRIDES, _DTYPE, FLAGS = (HEADER + at for at in (0, 8, 16, 24, 40, 48))
_SCALAR_TYPE, _BYTE_ORDER, _METADATA = HEADER, HEADER + 10, HEADER + 40
_ALIGNED, _WRITABLE, _WARNS_ON_WRITE = 0x100, 0x400, 1 << 31
_FUNCTIONS = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_MOST_AXES = 6


def own(*names: str) -> list[Any]:
    """NumPy's functions of these names, and its arrays' methods, whatever has been patched."""
    found = [one for name in names for one in (original(np, name), vars(np.ndarray).get(name))]
    return [one for one in found if callable(one)]


def require_quiet(lift: Lift) -> None:
    """A kernel doesn't notice floating-point errors."""
    trace = lift.heap.trace
    if "raise" in (trace.guard_value(trace.ambient(modes.current_modes)) or ("raise",)):
        raise Unsupported("NumPy's arithmetic, under errstate with raise or call")


@functools.cache
def _table() -> Any:
    signature = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    capsule = vars(_multiarray_umath)["_ARRAY_API"]
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)


def api(name: str, result: str, *args: Word) -> Word:
    return asm.extern(name, result, *args, address=_table()[_FUNCTIONS[name]])


def layout_of(dtype: Dtype) -> tuple[str, ...]:
    if dtype.kind in "fc":
        count = 2 if dtype.kind == "c" else 1
        return (F64 if dtype.itemsize == 8 * count else F32,) * count
    return (I1 if dtype.kind == "b" else f"i{8 * dtype.itemsize}",)


def load(dtype: Dtype, address: Word) -> Words:
    if dtype.kind == "b":
        return (asm.load(I8, address, asm.INDEPENDENT).ne(0),)
    parts = enumerate(layout_of(dtype))
    return tuple([asm.load(t, asm.offset(address, at, t), asm.INDEPENDENT) for at, t in parts])


def store(words: Words, address: Word) -> None:
    for at, word in enumerate(words):
        word = word.resize(I8) if word.type == I1 else word
        asm.store(word, asm.offset(address, at, word.type), asm.INDEPENDENT)


@dataclasses.dataclass(frozen=True)
class Scalar(Type):
    kind: type  # Dtypes won't do as keys: some that are equal have different scalars.
    is_number = True

    @property
    def cls(self) -> type:
        return self.kind

    @property
    def dtype(self) -> Dtype:
        return DTYPES[self.kind]

    @property
    def layout(self) -> tuple[str, ...]:
        return layout_of(self.dtype)

    def box(self, words: Words) -> Word:
        store(words, address := asm.local(I64, 2))
        return api("PyArray_Scalar", PTR, address, cpython.constant(self.dtype), NULL)

    def unbox(self, real: Word, otherwise: Block) -> Words:
        asm.require(cpython.is_instance(real, self.kind), otherwise)
        return load(self.dtype, asm.offset(real, HEADER))

    def sample(self, words: Words, size: int) -> Any:
        return self.kind(size if self.dtype.kind in "iu" else 1)


def new_scalar(dtype: Dtype, words: Sequence[Word]) -> Value:
    return Value(Scalar(dtype.type), tuple(words))


@dataclasses.dataclass(frozen=True)
class View:
    """`identity` is the array's address, or an odd serial number if there is no such object yet."""

    dtype: Dtype
    data: Word
    owner: Word  # an array that keeps the memory alive
    identity: Word
    shape: Words
    strides: Words
    is_writable: bool = True

    @property
    def is_unit(self) -> bool:
        return bool(self.strides[-1].literal == self.dtype.itemsize)

    def value(self) -> Value:
        ones = tuple([size.literal == 1 and len(self.shape) > 1 for size in self.shape])
        type = Array(self.dtype.type, ones, self.is_unit, self.is_writable)
        strides = self.strides[: -1 if self.is_unit else None]
        return Value(type, (self.data, self.owner, self.identity, *self.shape, *strides))

    def address(self, index: Sequence[Word]) -> Word:
        address = self.data
        for at, stride in zip(index, self.strides, strict=False):
            if stride.literal == self.dtype.itemsize:
                address = asm.offset(address, at, f"[{stride.literal} x i8]")
            else:
                address = asm.offset(address, at * stride)
        return address

    def load(self, index: Sequence[Word]) -> Words:
        return load(self.dtype, self.address(index))

    def over(self, lift: Lift, data: Word, shape: Sequence[Word], strides: Sequence[Word]) -> View:
        """A new view of the same memory."""
        geometry = tuple(shape), tuple(strides)
        return View(self.dtype, data, self.owner, lift.serial(), *geometry, self.is_writable)


@dataclasses.dataclass(frozen=True)
class Array(Type):
    kind: type  # of its elements
    ones: tuple[bool, ...]  # for each axis, whether its size is known to be 1
    is_unit: bool  # whether its last stride is known to be the size of an element
    is_writable: bool
    is_sequence = True

    @property
    def cls(self) -> type:
        return np.ndarray  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Dtype:
        return DTYPES[self.kind]

    @property
    def layout(self) -> tuple[str, ...]:
        return (PTR, PTR, I64) + (I64,) * (2 * len(self.ones) - self.is_unit)

    def view(self, words: Words) -> View:
        rank = len(self.ones)
        shape = [asm.ONE if is_one else words[at] for at, is_one in enumerate(self.ones, 3)]
        strides = words[3 + rank :] + (asm.literal(self.dtype.itemsize),) * self.is_unit
        return View(
            self.dtype, words[0], words[1], words[2], tuple(shape), strides, self.is_writable
        )

    def roots(self, words: Words) -> Sequence[Word]:
        return words[1:2]

    def box(self, words: Words) -> Word:
        view = self.view(words)
        return asm.choose(
            (view.identity & 1).eq(0),
            lambda: [cpython.new_reference(view.identity.cast("inttoptr", PTR))],
            lambda: [_boxed_view(view)],
        )[0]

    def unbox(self, real: Word, otherwise: Block) -> Words:
        asm.require(cpython.is_instance(real, np.ndarray), otherwise)
        dtype, rank = asm.load(PTR, asm.offset(real, _DTYPE)), len(self.ones)
        flags = asm.load(I32, asm.offset(real, FLAGS)) & (_ALIGNED | _WRITABLE | _WARNS_ON_WRITE)
        is_alike = [
            asm.load(I32, asm.offset(real, _RANK)).eq(rank),
            flags.eq(_ALIGNED | _WRITABLE * self.is_writable),
            asm.load(PTR, asm.offset(dtype, _SCALAR_TYPE)).eq(cpython.constant(self.kind)),
            asm.load(I8, asm.offset(dtype, _BYTE_ORDER)).ne(ord(FLOAT64.newbyteorder().byteorder)),
        ]
        asm.require(asm.every(is_alike), otherwise)
        shape, strides = (
            [asm.load(I64, asm.offset(table, at, I64)) for at in range(rank)]
            for table in [asm.load(PTR, asm.offset(real, at)) for at in (DIMENSIONS, STRIDES)]
        )
        holds = asm.load(PTR, asm.offset(dtype, _METADATA)).eq(NULL)
        holds &= asm.every(size.eq(1) for size, one in zip(shape, self.ones, strict=True) if one)
        if self.is_unit:
            holds &= strides.pop().eq(self.dtype.itemsize) | asm.some(size.eq(0) for size in shape)
        asm.require(holds, otherwise)
        data = asm.load(PTR, asm.offset(real, DATA))
        return data, real, real.cast("ptrtoint", I64), *shape, *strides

    def sample(self, words: Words, size: int) -> Any:
        """A square one is positive definite."""
        shape = [1 if is_one else size for is_one in self.ones]
        ones = np.ones(shape, self.dtype)
        if len(shape) > 1 and self.dtype.kind in "fc":
            ones += np.eye(*shape[-2:], dtype=self.dtype)
        ones = ones if self.is_unit else np.repeat(ones, 2, axis=-1)[..., ::2]
        ones.flags.writeable = self.is_writable
        return ones


def new_array(dtype: Dtype | Word, shape: Sequence[Word], view: View | None = None) -> Word:
    """A new reference, or null."""
    tables = [asm.local(I64, len(shape)) for _ in range(2)]
    for table, words in zip(tables, (shape, view.strides if view else ()), strict=True):
        for at, word in enumerate(words):
            asm.store(word, asm.offset(table, at, I64))
    descriptor = cpython.new_reference(
        dtype if isinstance(dtype, Word) else cpython.constant(dtype)
    )
    kind = cpython.constant(np.ndarray), descriptor, asm.literal(len(shape), I32), tables[0]
    memory = (tables[1], view.data) if view else (NULL, NULL)
    flags = asm.literal(_WRITABLE if view and view.is_writable else 0, I32)
    return api("PyArray_NewFromDescr", PTR, *kind, *memory, flags, NULL)


def _boxed_view(view: View) -> Word:
    """All that hold one view get one object."""
    views = cpython.cell(int(Cell.VIEWS))
    key = cpython.api("PyLong_FromLongLong", PTR, view.identity)

    def make() -> list[Word]:
        made = new_array(view.dtype, view.shape, view)
        with asm.when(made.ne(NULL)):
            api("PyArray_SetBaseObject", I32, made, cpython.new_reference(view.owner))
            cpython.api("PyDict_SetItem", I32, views, key, made)
        return [made]

    def find() -> Words:
        found = cpython.api("PyDict_GetItem", PTR, views, key)
        return asm.choose(found.eq(NULL), make, lambda: [cpython.new_reference(found)])

    (real,) = asm.choose(key.ne(NULL), find, lambda: [NULL], is_likely=True)
    cpython.release(key)
    return real


def view_of(value: Value) -> View:
    return value.type.view(value.words)  # type: ignore[no-any-return]


def is_array(value: Value, *ranks: int) -> bool:
    return type(value.type) is Array and (not ranks or len(value.type.ones) in ranks)


@judge
def type_of(real: Any) -> Scalar | Array | None:
    if type(real) is not np.ndarray:
        return Scalar(type(real)) if type(type(real)) is type and type(real) in DTYPES else None
    dtype, flags = real.dtype, real.flags.num
    if dtype.type not in DTYPES or not dtype.isnative or dtype.metadata is not None:
        return None
    if not 0 < real.ndim <= _MOST_AXES or not flags & _ALIGNED or flags & _WARNS_ON_WRITE:
        return None
    ones = tuple([size == 1 and real.ndim > 1 for size in real.shape])
    is_unit = real.strides[-1] == dtype.itemsize or not real.size
    return Array(dtype.type, ones, is_unit, bool(flags & _WRITABLE))
