"""Reading `str` and `bytes`. One character of a string is held as its code point."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

from graphlift.bytecode.operators import COMPARISONS
from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import I8, I32, I64, PTR, Word, Words
from graphlift.loops.containers import Reference, position
from graphlift.loops.numbers import as_index, new_bool, new_int
from graphlift.loops.operators import STEMS
from graphlift.loops.rules import judge, rule
from graphlift.loops.state import Lift
from graphlift.loops.values import Constant, Type, Value

_READS = "memory(argmem: read) willreturn"  # A string never changes, so these need no GIL.
_BYTES = bytes.__basicsize__ - 1


@dataclasses.dataclass(frozen=True)
class Text(Reference):
    is_sequence = True


@dataclasses.dataclass(frozen=True)
class Character(Type):
    @property
    def cls(self) -> type:
        return str

    @property
    def layout(self) -> tuple[str, ...]:
        return (I32,)

    def box(self, words: Words) -> Word:
        return cpython.api("PyUnicode_FromOrdinal", PTR, words[0])


@judge
def _type_of_text(real: Any) -> Text | None:
    return Text(type(real)) if type(real) is str or type(real) is bytes else None


def as_text(value: Value) -> Value | None:
    if type(value.type) is Constant and (found := _type_of_text(value.type.real)) is not None:
        return Value(found, (cpython.constant(value.type.real),))
    return value if type(value.type) is Text else None


def _size(text: Value) -> Word:
    if text.type.cls is bytes:
        return cpython.size_of(text.word)
    return cpython.api("PyUnicode_GetLength", I64, text.word, traits=_READS)


def _code_point(text: Value, at: Word) -> Word:
    return cpython.api("PyUnicode_ReadChar", I32, text.word, at, traits=_READS)


@rule(len, bool, takes_function=True)
def _length(function: Any, lift: Lift, value: Value, /) -> Value | None:
    if (text := as_text(value)) is None:
        return None
    return new_int(_size(text)) if function is len else new_bool(_size(text).ne(0))


@rule(operator.getitem)
def _get_item(lift: Lift, value: Value, index: Value, /) -> Value | None:
    if (text := as_text(value)) is None or not index.type.is_number:
        return None
    at = position(lift, as_index(lift, index), _size(text))
    if text.type.cls is str:
        return Value(Character(), (_code_point(text, at),))
    return new_int(asm.load(I8, asm.offset(text.word, at + _BYTES)).resize(I64, signed=False))


def _as_character(lift: Lift, value: Value) -> Word | None:
    if type(value.type) is Character:
        return value.word
    if value.type.cls is not str or (text := as_text(value)) is None:
        return None
    if type(value.type) is Constant:
        return asm.literal(ord(value.type.real), I32) if len(value.type.real) == 1 else None
    lift.guard(_size(text).eq(1))
    return _code_point(text, asm.ZERO)


@rule(ord)
def _ordinal(lift: Lift, value: Value, /) -> Value | None:
    code = _as_character(lift, value)
    return None if code is None else new_int(code.resize(I64))


@rule(*COMPARISONS, takes_function=True)
def _compare(function: Any, lift: Lift, a: Value, b: Value, /) -> Value | None:
    if a.type.cls is not str or b.type.cls is not str:
        return None
    if (one := as_text(a)) is not None and (other := as_text(b)) is not None:
        order = cpython.api("PyUnicode_Compare", I32, one.word, other.word, traits=_READS)
        return new_bool(order.compare(STEMS[function], 0))
    x, y = _as_character(lift, a), _as_character(lift, b)
    return None if x is None or y is None else new_bool(x.compare(STEMS[function], y))


@rule(operator.contains)
def _contains(lift: Lift, text: Value, part: Value, /) -> Value | None:
    if type(text.type) is not Constant or text.type.cls is not str:
        return None
    code = _as_character(lift, part)
    return None if code is None else new_bool(asm.some(code.eq(ord(one)) for one in text.type.real))
