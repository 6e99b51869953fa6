"""Python's bool, int, float and complex in registers, and the conversions between them."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import F64, I1, I32, I64, PTR, Block, Operand, Word, Words
from graphlift.loops.rules import attributes, judge, rule
from graphlift.loops.state import Lift
from graphlift.loops.values import METHOD, Type, Value, constant, record

SMALLEST, EXACT = -(1 << 63), 1 << 53  # the least int in a word; up to this, a float holds any


@dataclasses.dataclass(frozen=True)
class Number(Type):
    kind: type
    is_number = True

    @property
    def cls(self) -> type:
        return self.kind

    @property
    def layout(self) -> tuple[str, ...]:
        return {bool: (I1,), int: (I64,), float: (F64,), complex: (F64, F64)}[self.kind]

    def box(self, words: Words) -> Word:
        if self.kind is bool:
            chosen = asm.select(words[0], cpython.constant(True), cpython.constant(False))
            return cpython.new_reference(chosen)
        makers = {
            int: "Long_FromLongLong",
            float: "Float_FromDouble",
            complex: "Complex_FromDoubles",
        }
        return cpython.api("Py" + makers[self.kind], PTR, *words)

    def unbox(self, real: Word, otherwise: Block) -> Words:
        asm.require(cpython.is_instance(real, self.kind), otherwise)
        if self.kind is bool:
            return (real.eq(cpython.constant(True)),)
        if self.kind is int:
            overflow = asm.local(I32)
            word = cpython.api("PyLong_AsLongLongAndOverflow", I64, real, overflow)
            asm.require(asm.load(I32, overflow).eq(0), otherwise)
            return (word,)
        fields = [asm.offset(real, cpython.HEADER + 8 * at) for at in range(len(self.layout))]
        return tuple([asm.load(F64, field) for field in fields])

    def sample(self, words: Words, size: int) -> Any:
        if self.kind is complex or words[0].literal is None:
            return self.kind(size if self.kind is int else 1)
        return words[0].literal


BOOL, INT, FLOAT, COMPLEX = map(Number, (bool, int, float, complex))
INTEGERS, REALS = (BOOL, INT), (BOOL, INT, FLOAT)


def new_bool(word: Word) -> Value:
    return Value(BOOL, (word,))


def new_int(word: Operand) -> Value:
    return Value(INT, (asm.ZERO.like(word),))


def new_float(word: Word) -> Value:
    return Value(FLOAT, (word,))


@judge
def _type_of_number(real: Any) -> Number | None:
    cls = type(real)
    if cls is int:
        return INT if SMALLEST <= real < -SMALLEST else None
    return Number(cls) if cls is bool or cls is float or cls is complex else None


def literal_of(real: Any) -> Value | None:
    type = _type_of_number(real)
    if type is None:
        return None
    parts = (real.real, real.imag) if type == COMPLEX else (real,)
    return Value(type, tuple(map(asm.literal, parts, type.layout)))


def truth(lift: Lift, value: Value) -> Word:
    return value.word if value.type == BOOL else lift.call(bool, value).word


def as_index(lift: Lift, value: Value) -> Word:
    is_own = value.type in INTEGERS
    return value.word.resize(I64) if is_own else lift.call(operator.index, value).word


def as_float(lift: Lift, value: Value) -> Word:
    if value.type in INTEGERS:
        word = value.word.resize(I64)
        return word.cast("sitofp", F64) if word.literal is None else asm.literal(word.literal, F64)
    return value.word if value.type == FLOAT else lift.call(float, value).word


def as_complex(lift: Lift, value: Value) -> Words:
    if value.type.is_number and issubclass(value.type.cls, complex):
        return value.words
    return as_float(lift, value), asm.literal(0, F64)


def is_exact_as_float(word: Word) -> Word:
    return (word >= -EXACT) & (word <= EXACT)


def truncate(lift: Lift, x: Word) -> Value:
    lift.guard(asm.intrinsic("fabs", x) < 2.0**63)
    return new_int(x.cast("fptosi", I64))


@rule(bool)
def _to_bool(lift: Lift, value: Value) -> Value | None:
    if type(value.type) is not Number:
        return None
    return new_bool(asm.some(word.ne(0) for word in value.words))


@rule(operator.index)
def _to_index(lift: Lift, value: Value) -> Value | None:
    return new_int(as_index(lift, value)) if value.type in INTEGERS else None


@rule(int)
def _to_int(lift: Lift, value: Value) -> Value | None:
    return truncate(lift, value.word) if value.type == FLOAT else _to_index(lift, value)


@rule(float)
def _to_float(lift: Lift, value: Value) -> Value | None:
    return new_float(as_float(lift, value)) if value.type in REALS else None


@rule(complex)
def _to_complex(lift: Lift, real: Value, imag: Value | None = None) -> Value:
    if imag is None:
        return Value(COMPLEX, as_complex(lift, real))
    return Value(COMPLEX, (as_float(lift, real), as_float(lift, imag)))


@rule(complex.conjugate)
def _conjugate(lift: Lift, value: Value) -> Value | None:
    return Value(COMPLEX, (value.word, -value.words[1])) if value.type == COMPLEX else None


@rule(int.bit_length, int.bit_count, takes_function=True)
def _count_bits(function: Any, lift: Lift, value: Value) -> Value | None:
    if value.type != INT:
        return None
    size = asm.select(value.word < 0, -value.word, value.word)
    if function is int.bit_count:
        return new_int(asm.intrinsic("ctpop", size))
    return new_int(asm.literal(64) - asm.intrinsic("ctlz", size, asm.FALSE))


@attributes(Number)
def _attribute(lift: Lift, owner: Value, name: str) -> Value | None:
    if name in ("real", "imag") and owner.type != BOOL:
        parts = *owner.words, owner.word.like(0)
        return Value(INT if owner.type == INT else FLOAT, (parts[name == "imag"],))
    method = vars(owner.type.cls).get(name)
    is_method = type(method) is type(int.bit_length)
    return record(METHOD, [constant(method), owner]) if is_method else None
