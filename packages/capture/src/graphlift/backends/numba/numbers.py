"""Numbers in LLVM IR with Python's operators, so that emitted arithmetic reads as arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir


class Format(NamedTuple):
    """An IEEE binary format."""

    real: ir.Type
    word: ir.IntType  # the integer of the same width
    fraction: int  # bits
    bias: int


SINGLE = Format(ir.FloatType(), ir.IntType(32), 23, 127)
DOUBLE = Format(ir.DoubleType(), ir.IntType(64), 52, 1023)


BIT, BYTE, WORD, POINTER = ir.IntType(1), ir.IntType(8), ir.IntType(64), ir.PointerType()


def suffix(kind: ir.Type) -> str:
    """The type as the name of an intrinsic spells it."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{suffix(kind.element)}"
    return str(kind.intrinsic_name)


def constant(kind: ir.Type, value: float) -> ir.Value:
    if isinstance(kind, ir.VectorType):
        return kind(constant(kind.element, value))
    return kind(int(value) if isinstance(kind, ir.IntType) else float(value))


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    """Call an intrinsic or an outside function, which is declared on its first use."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, operands)


def _operator(on_floats: str, on_ints: str, *relation: str) -> Callable[[Number, Any], Number]:
    def emit(self: Number, other: Any) -> Number:
        method = getattr(self.builder, on_ints if self.is_int else on_floats)
        return Number(self.builder, method(*relation, self.value, self.like(other).value))

    return emit


class Number:
    """A float, an integer, or a vector of either.

    Integers wrap and are unsigned. A comparison with NaN is false, except for `differs`.
    """

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.lanes = value.type.count if isinstance(value.type, ir.VectorType) else 0
        self.element = value.type.element if self.lanes else value.type
        self.is_int = isinstance(self.element, ir.IntType)

    @property
    def format(self) -> Format:
        return SINGLE if self.element in (SINGLE.real, SINGLE.word) else DOUBLE

    def like(self, other: Any) -> Number:
        """A Python number as a constant of this type. A Number is returned as it is."""
        if isinstance(other, Number):
            return other
        return Number(self.builder, constant(self.value.type, other))

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "udiv")
    __and__ = _operator("", "and_")
    __or__ = _operator("", "or_")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "lshr")
    signed_shift = _operator("", "ashr")
    __lt__ = _operator("fcmp_ordered", "icmp_unsigned", "<")
    __gt__ = _operator("fcmp_ordered", "icmp_unsigned", ">")
    __le__ = _operator("fcmp_ordered", "icmp_unsigned", "<=")
    equals = _operator("fcmp_ordered", "icmp_unsigned", "==")
    differs = _operator("fcmp_unordered", "icmp_unsigned", "!=")
    signed_less = _operator("", "icmp_signed", "<")
    signed_remainder = _operator("", "srem")

    def __rsub__(self, other: Any) -> Number:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Number:
        return self.like(other) / self

    def __neg__(self) -> Number:
        return 0 - self if self.is_int else Number(self.builder, self.builder.fneg(self.value))

    def __invert__(self) -> Number:
        return self ^ -1

    def __abs__(self) -> Number:
        return self.call("fabs")

    def call(self, name: str, *others: Any) -> Number:
        """One of LLVM's intrinsics, whose operands and result all have this type."""
        kind, operands = self.value.type, [self.like(each).value for each in (self, *others)]
        value = call(self.builder, f"llvm.{name}.{suffix(kind)}", kind, *operands)
        return Number(self.builder, value)

    def convert(self, instruction: str, element: ir.Type) -> Number:
        kind = ir.VectorType(element, self.lanes) if self.lanes else element
        return Number(self.builder, getattr(self.builder, instruction)(self.value, kind))

    def bits(self) -> Number:
        return self.convert("bitcast", self.format.word)

    def as_float(self) -> Number:
        return self.convert("bitcast", self.format.real)

    def times_plus(self, factor: Any, term: Any) -> Number:
        """Rounded once where the processor can, and otherwise twice."""
        return self.call("fmuladd", factor, term)

    def where(self, condition: Number, other: Any) -> Number:
        """`other` if the condition holds, and otherwise this number."""
        chosen = self.builder.select(condition.value, self.like(other).value, self.value)
        return Number(self.builder, chosen)

    def spread(self, lanes: int) -> Number:
        """A scalar in every lane. A vector stays as it is, and so does anything if `lanes` is 0."""
        if self.lanes or not lanes:
            return self
        empty = ir.VectorType(self.element, 1)(ir.Undefined)
        one = self.builder.insert_element(empty, self.value, WORD(0))
        return Number(self.builder, one).shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int], other: Number | None = None) -> Number:
        """These lanes of this vector, followed by the other."""
        order = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        value = self.builder.shuffle_vector(self.value, (other or self).value, order)
        return Number(self.builder, value)

    def any(self) -> Number:
        """Whether this condition holds in some lane."""
        if not self.lanes:
            return self
        name = f"llvm.vector.reduce.or.{suffix(self.value.type)}"
        return Number(self.builder, call(self.builder, name, BIT, self.value))

    def seldom(self, rare: Callable[[], Sequence[Number]], usual: Sequence[Number]) -> list[Number]:
        """`rare()` where this condition holds, else `usual`. It runs only if some lane needs it."""
        builder, start = self.builder, self.builder.block
        with builder.if_then(self.any().value):
            mixed = [one.where(self, other) for one, other in zip(usual, rare(), strict=True)]
            detour = builder.block
        merged = [builder.phi(one.value.type) for one in usual]
        for phi, one, other in zip(merged, usual, mixed, strict=True):
            phi.add_incoming(one.value, start)
            phi.add_incoming(other.value, detour)
        return [Number(builder, phi) for phi in merged]
