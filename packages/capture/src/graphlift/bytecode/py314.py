"""The decoder for Python 3.14."""

from __future__ import annotations

import operator

from graphlift.bytecode import primitives, py313
from graphlift.bytecode.ops import METHOD, Fixed, Instruction, Op
from graphlift.bytecode.py311 import BINARY, NOTHING
from graphlift.bytecode.reader import Decoder, Raw, always, apply, with_arg

_BINARY = [*BINARY, operator.getitem]
COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any)
_SPECIAL_METHODS = ("__enter__", "__exit__")


def _load_special(raw: Raw) -> Instruction:
    if raw.arg >= len(_SPECIAL_METHODS):
        return Op.UNSUPPORTED, raw.name
    return apply(primitives.special_method, -1, Fixed(_SPECIAL_METHODS[raw.arg]), then=METHOD)


DECODER: Decoder = py313.DECODER | {
    "NOT_TAKEN": NOTHING,
    "POP_ITER": always((Op.POP, 1)),
    "LOAD_SMALL_INT": with_arg(Op.LOAD_CONST),
    "LOAD_COMMON_CONSTANT": lambda raw: (Op.LOAD_CONST, COMMON_CONSTANTS[raw.arg]),
    "LOAD_FAST_BORROW": with_arg(Op.LOAD_FAST),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": py313.pair(Op.LOAD_FAST, Op.LOAD_FAST),
    "BINARY_OP": lambda raw: apply(_BINARY[raw.arg], -2, -1),
    "CALL_FUNCTION_EX": always((Op.CALL_UNPACKED, True)),
    "LOAD_SPECIAL": _load_special,
    "WITH_EXCEPT_START": always((Op.EXIT_WITH_ERROR, True)),
}
