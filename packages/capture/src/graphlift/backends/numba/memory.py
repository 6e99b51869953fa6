"""Loading and storing vectors: whole or in part, side by side, in records, or one by one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from graphlift.backends.numba.entry import Function
from graphlift.backends.numba.expressions import register_type
from graphlift.backends.numba.machine import Machine
from graphlift.backends.numba.numbers import BIT, BYTE, POINTER, WORD, Number, call, suffix

_VOID = ir.VoidType()


def stored_type(dtype: Any) -> ir.Type:
    return BYTE if dtype.kind == "b" else register_type(dtype)


def from_memory(value: Number, dtype: Any) -> Number:
    return value.differs(0) if dtype.kind == "b" else value


def to_memory(value: Number) -> Number:
    return value.convert("zext", BYTE) if value.element == BIT else value


class Field(NamedTuple):
    """A real number to store in each record, or in those for which `mask` is true."""

    value: Number
    mask: Number | None


class Lanes:
    """The elements of a row that one iteration takes. At the row's end, only `count` are there."""

    def __init__(self, function: Function, machine: Machine, width: int, count: Number | None):
        self.function, self.builder, self.machine = function, function.builder, machine
        self.width, self.count = width, count

    def positions(self, width: int = 0, kind: ir.Type = WORD) -> Number:
        width = width or self.width
        return Number(self.builder, ir.VectorType(kind, width)(list(range(width))))

    def mask(self, width: int = 0, count: Number | None = None) -> Number:
        """Which lanes hold an element."""
        positions, count = self.positions(width, ir.IntType(16)), count or self.count
        if count is None:
            return positions.equals(positions)
        return positions < count.convert("trunc", positions.element).spread(positions.lanes)

    def load(self, pointer: ir.Value, dtype: Any, step: int = 1, span: int = 1) -> Number:
        """Records `step` elements apart, as one vector. The last ends after `span` elements."""
        function, width = self.function, (self.width - 1) * step + span
        if self.count is None:
            return function.read(pointer, 0, ir.VectorType(stored_type(dtype), width))
        kind = ir.VectorType(stored_type(dtype), self.width * step)
        count = (self.count - 1) * step + span
        if self.machine.can_mask(dtype.itemsize):
            operands = pointer, self.mask(kind.count, count).value, kind(None)
            name = f"llvm.masked.load.{suffix(kind)}.p0"
            return Number(self.builder, call(self.builder, name, kind, *operands))
        copy = function.variable(kind)
        self.builder.store(kind(None), copy)
        self._copy(copy, pointer, count * dtype.itemsize)
        return function.read(copy, 0, kind)

    def store(self, pointer: ir.Value, dtype: Any, fields: Sequence[Field]) -> None:
        """Whole records, side by side."""
        vector = self._interleaved([field.value for field in fields])
        masks = [field.mask & self.mask() for field in fields if field.mask]
        if masks:
            mask = self._interleaved(masks)
        elif self.count is None:
            self.builder.store(vector.value, pointer, align=1)
            return
        elif self.machine.can_mask(dtype.itemsize):
            mask = self.mask(vector.lanes, self.count * len(fields))
        else:
            copy = self.function.variable(vector.value.type)
            self.builder.store(vector.value, copy)
            self._copy(pointer, copy, self.count * (len(fields) * dtype.itemsize))
            return
        name = f"llvm.masked.store.{suffix(vector.value.type)}.p0"
        call(self.builder, name, _VOID, vector.value, pointer, mask.value)

    def gather(self, pointer: ir.Value, dtype: Any, stride: Number) -> Number:
        """Lanes past the row's end repeat its last element."""
        vector = ir.VectorType(stored_type(dtype), self.width)(ir.Undefined)
        for lane in range(self.width):
            element = self.function.read(pointer, self._clamped(lane) * stride, vector.type.element)
            vector = self.builder.insert_element(vector, element.value, WORD(lane))
        return Number(self.builder, vector)

    def scatter(self, pointer: ir.Value, stride: Number, field: Field) -> None:
        vector, lanes = field.value, range(self.width)
        if field.mask:
            start = Number(self.builder, self.builder.ptrtoint(pointer, WORD)).spread(self.width)
            places = (start + self.positions() * stride.spread(self.width)).convert(
                "inttoptr", POINTER
            )
            name = f"llvm.masked.scatter.{suffix(vector.value.type)}.{suffix(places.value.type)}"
            mask = field.mask & self.mask()
            call(self.builder, name, _VOID, vector.value, places.value, mask.value)
            return
        # At the row's end it goes backwards, so that the last element overwrites the lanes past it.
        for lane in lanes if self.count is None else reversed(lanes):
            element = self.builder.extract_element(vector.value, WORD(lane))
            self.builder.store(
                element, self.function.offset(pointer, self._clamped(lane) * stride), align=1
            )

    def _clamped(self, lane: int) -> Number:
        return (
            self.function.word(lane) if self.count is None else (self.count - 1).call("umin", lane)
        )

    def _copy(self, target: ir.Value, source: ir.Value, size: Number) -> None:
        name = f"llvm.memcpy.{suffix(POINTER)}.{suffix(POINTER)}.i64"
        call(self.builder, name, _VOID, target, source, size.value, BIT(0))

    def _interleaved(self, fields: Sequence[Number]) -> Number:
        joined = list(fields)
        while len(joined) > 1:
            pairs = zip(joined[::2], [*joined[1::2], joined[-1]], strict=False)
            joined = [one.shuffle(range(2 * one.lanes), two) for one, two in pairs]
        order = [at * self.width + lane for lane in range(self.width) for at in range(len(fields))]
        return joined[0].shuffle(order) if len(fields) > 1 else joined[0]
