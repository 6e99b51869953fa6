"""A kernel's way in from Python: it reads the arguments, and checks them before it writes.

The function has CPython's METH_FASTCALL signature. It reads the first fields of `PyArrayObject`,
which are part of NumPy's stable ABI, and trusts its caller only about classes and dtypes.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

from llvmlite import binding, ir

from graphlift.backends.numba.numbers import BYTE, DOUBLE, POINTER, WORD, Number, call
from graphlift.backends.numba.program import DONE, MISMATCH, OVERLAP, Kernel

SYMBOL, _NAME = "kernel", b"kernel"
_INT = ir.IntType(32)
# Offsets in a PyArrayObject
_DATA, _RANK, _SHAPE, _STRIDES, _FLAGS = (object.__basicsize__ + at for at in (0, 8, 16, 24, 48))
_WRITEABLE, _FASTCALL = 0x400, 0x80
_WORTH_RELEASING = 4096  # elements, for the GIL
_C_API = (
    "PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble PyLong_AsUnsignedLongLongMask "
    "PyLong_FromLongLong PyObject_IsTrue"
)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def export_c_api() -> None:
    """Tell LLVM's linker where the functions are that a kernel calls."""
    for name in _C_API.split():
        binding.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)


def builtin(address: int, owner: object) -> Any:
    """The function as a Python object, which keeps `owner` alive."""
    signature = ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p
    new = ctypes.PYFUNCTYPE(*signature)(("PyCFunction_NewEx", ctypes.pythonapi))
    # As bytes, which the collector can't clear while the function still points into them.
    definition = bytes(_MethodDef(_NAME, address, _FASTCALL, None))
    return new(definition, (definition, _NAME, owner), None)


class Function:
    """A module with one function that Python can call, and a builder within that."""

    def __init__(self) -> None:
        self.module = ir.Module()
        signature = ir.FunctionType(POINTER, [POINTER, POINTER, WORD])
        self.function = ir.Function(self.module, signature, SYMBOL)
        self.function.attributes.add("nounwind")
        self._variables = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._variables.position_before(self._variables.branch(self.builder.block))

    def word(self, value: int) -> Number:
        return Number(self.builder, WORD(value))

    def variable(self, kind: ir.Type) -> ir.Value:
        pointer = self._variables.alloca(kind)
        pointer.type = POINTER
        return pointer

    def offset(self, pointer: ir.Value, count: Number | int) -> ir.Value:
        return self.builder.gep(pointer, [self.word(0).like(count).value], source_etype=BYTE)

    def read(self, pointer: ir.Value, offset: Number | int, kind: ir.Type) -> Number:
        return Number(
            self.builder, self.builder.load(self.offset(pointer, offset), typ=kind, align=1)
        )

    def argument(self, at: int) -> ir.Value:
        return self.read(self.function.args[1], 8 * at, POINTER).value

    def data(self, array: ir.Value) -> ir.Value:
        return self.read(array, _DATA, POINTER).value

    def scalar(self, at: int, kind: str) -> Number:
        """An argument as a bool, a word or a double, by its kind of dtype."""
        builder, argument = self.builder, self.argument(at)
        if kind == "b":
            return Number(builder, call(builder, "PyObject_IsTrue", _INT, argument)).differs(0)
        if kind == "f":
            return Number(builder, call(builder, "PyFloat_AsDouble", DOUBLE.real, argument))
        return Number(builder, call(builder, "PyLong_AsUnsignedLongLongMask", WORD, argument))

    def finish(self, status: int) -> None:
        self.builder.ret(call(self.builder, "PyLong_FromLongLong", POINTER, WORD(status)))

    def finish_if(self, faults: list[Number], status: int) -> None:
        if faults:
            with self.builder.if_then(functools.reduce(operator.or_, faults).value):
                self.finish(status)

    @contextlib.contextmanager
    def without_gil(self, size: Number) -> Iterator[None]:
        builder, state = self.builder, self.variable(POINTER)
        is_long = (size > _WORTH_RELEASING).value
        with builder.if_then(is_long):
            builder.store(call(builder, "PyEval_SaveThread", POINTER), state)
        yield
        with builder.if_then(is_long):
            call(builder, "PyEval_RestoreThread", ir.VoidType(), builder.load(state, typ=POINTER))

    @contextlib.contextmanager
    def loop(self, start: Number, stop: Number, step: int = 1) -> Iterator[Number]:
        builder, before = self.builder, self.builder.block
        body, end = (builder.append_basic_block() for _ in range(2))
        builder.cbranch((start < stop).value, body, end)
        builder.position_at_end(body)
        index = Number(builder, builder.phi(WORD))
        yield index
        following = index + step
        index.value.add_incoming(start.value, before)
        index.value.add_incoming(following.value, builder.block)
        builder.cbranch((following < stop).value, body, end)
        builder.position_at_end(end)


class Entry(Function):
    """Its builder stands after the checks."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel, buffers, nest = kernel, kernel.buffers, kernel.schedule.nest
        self.part, self.parts = self.scalar(0, "i"), self.scalar(1, "i")
        first = 2 + len(buffers)
        self.scalars = [self.scalar(first + at, one.kind) for at, one in enumerate(kernel.scalars)]
        arrays = [self.argument(2 + at) for at in range(len(buffers))]
        pairs = list(zip(arrays, buffers, strict=True))
        faults = [self.read(array, _RANK, _INT).differs(len(one.axes)) for array, one in pairs]
        for array, buffer in pairs:
            if buffer.role != "input":
                faults.append((self.read(array, _FLAGS, _INT) & _WRITEABLE).equals(0))
        self.finish_if(faults, MISMATCH)
        self.starts = list(map(self.data, arrays))
        self._sizes: dict[int | None, Number] = {None: self.word(1)}
        faults = []
        # For each buffer, by each loop along which it moves, the bytes of one iteration.
        self.strides = [self._strides(at, array, faults) for at, array in enumerate(arrays)]
        self.lengths = [
            functools.reduce(operator.mul, map(self._sizes.__getitem__, axes)) for axes in nest
        ]
        for length, fixed in zip(self.lengths, kernel.schedule.unrolled, strict=True):
            faults.append(length.differs(fixed) if fixed else length.equals(0))
        self.finish_if(faults, MISMATCH)
        targets = [at for at, buffer in enumerate(buffers) if buffer.role == "target"]
        others = [at for at, buffer in enumerate(buffers) if buffer.role != "output"]
        self.finish_if([self._clash(a, b) for a in targets for b in others if a != b], OVERLAP)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self.without_gil(functools.reduce(operator.mul, self.lengths)):
            yield
        self.finish(DONE)

    def scratch(self) -> ir.Value:
        return self.data(self.argument(2 + len(self.kernel.buffers) + len(self.kernel.scalars)))

    def _strides(self, at: int, array: ir.Value, faults: list[Number]) -> dict[int, Number]:
        buffer, schedule = self.kernel.buffers[at], self.kernel.schedule
        shape, strides = (self.read(array, field, POINTER).value for field in (_SHAPE, _STRIDES))
        by_axis, by_loop = {}, {}
        for own, axis in enumerate(buffer.axes):
            size = self.read(shape, 8 * own, WORD)
            faults.append(size.differs(self._sizes.setdefault(axis, size)))
            by_axis[axis] = self.read(strides, 8 * own, WORD)
        for loop in schedule.loops_of(buffer.axes):
            axes = schedule.nest[loop]
            for outer, inner in itertools.pairwise(axes):
                faults.append(by_axis[outer].differs(by_axis[inner] * self._sizes[inner]))
            by_loop[loop] = by_axis[axes[-1]]
            if buffer.steps[loop]:
                by_loop[loop] = self.word(buffer.steps[loop] * buffer.dtype.itemsize)
                faults.append(by_axis[axes[-1]].differs(by_loop[loop]))
        return by_loop

    def _extent(self, at: int) -> tuple[Number, Number, Number]:
        """A buffer's first address, its lowest, and the one past its highest."""
        low = first = Number(self.builder, self.builder.ptrtoint(self.starts[at], WORD))
        high = first + self.kernel.buffers[at].dtype.itemsize
        for loop, stride in self.strides[at].items():
            reach = (self.lengths[loop] - 1) * stride
            low, high = low + reach.call("smin", 0), high + reach.call("smax", 0)
        return first, low, high

    def _clash(self, written: int, read: int) -> Number:
        """Whether writing one buffer may change an element of the other before it is read."""
        (first, low, high), (other, other_low, other_high) = map(self._extent, (written, read))
        meets = (low < other_high) & (other_low < high)
        one, two = self.kernel.buffers[written], self.kernel.buffers[read]
        ours, theirs = self.strides[written], self.strides[read]
        if two.shifts or one.dtype != two.dtype or ours.keys() != theirs.keys():
            return meets
        differences = [ours[loop].differs(theirs[loop]) for loop in ours]
        return meets & functools.reduce(operator.or_, differences, first.differs(other))
