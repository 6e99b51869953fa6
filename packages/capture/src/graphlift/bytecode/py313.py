"""The decoder for Python 3.13."""

from __future__ import annotations

from collections.abc import Callable

from graphlift.bytecode import primitives, py312
from graphlift.bytecode.operators import COMPARISONS
from graphlift.bytecode.ops import Fixed, Instruction, Op
from graphlift.bytecode.py311 import CONVERSIONS, iterate, merge_keywords
from graphlift.bytecode.reader import Decoder, Raw, always, apply


def pair(first: Op, second: Op) -> Callable[[Raw], Instruction]:
    return lambda raw: (Op.SEQUENCE, ((first, raw.arg >> 4), (second, raw.arg & 15)))


def _compare(raw: Raw) -> Instruction:
    compare = COMPARISONS[raw.arg >> 5]
    if raw.arg & 16:
        return apply(primitives.compare_to_bool, Fixed(compare), -2, -1)
    return apply(compare, -2, -1)


def _make_function(raw: Raw) -> Instruction:
    """It is one instruction with those that set its parts: no function lacks its closure."""
    flags = 0
    while Raw(raw.code, raw.units, raw.next).name == "SET_FUNCTION_ATTRIBUTE":
        raw.fuse()
        flags |= raw.arg
    return Op.MAKE_FUNCTION, flags


DECODER: Decoder = py312.DECODER | {
    "LOAD_FAST_LOAD_FAST": pair(Op.LOAD_FAST, Op.LOAD_FAST),
    "STORE_FAST_LOAD_FAST": pair(Op.STORE_FAST, Op.LOAD_FAST),
    "STORE_FAST_STORE_FAST": pair(Op.STORE_FAST, Op.STORE_FAST),
    "TO_BOOL": always(apply(bool, -1)),
    "COMPARE_OP": _compare,
    "CONVERT_VALUE": lambda raw: apply(CONVERSIONS[raw.arg], -1),
    "FORMAT_SIMPLE": always(apply(format, -1)),
    "FORMAT_WITH_SPEC": always(apply(format, -2, -1)),
    "DICT_MERGE": lambda raw: merge_keywords(raw, 3),
    "FOR_ITER": lambda raw: iterate(raw.after(raw.after(raw.forward))),  # past END_FOR and its pop
    "CALL_KW": lambda raw: (Op.CALL, (raw.arg, None)),
    "MAKE_FUNCTION": _make_function,
}
