"""The decoder for Python 3.12."""

from __future__ import annotations

import operator

from graphlift.bytecode import primitives, py311
from graphlift.bytecode.operators import COMPARISONS
from graphlift.bytecode.ops import DROP, METHOD, PUSH, Fixed, Instruction, Op
from graphlift.bytecode.py311 import COMBINE_RAISED, branch, iterate, send
from graphlift.bytecode.reader import Decoder, Raw, always, apply, top, with_arg

_INTRINSICS = {5: apply(operator.pos, -1), 6: apply(tuple, -1)}


def _load_attribute(raw: Raw) -> Instruction:
    return Op.LOAD_ATTR, (raw.code.co_names[raw.arg >> 1], METHOD if raw.arg & 1 else PUSH)


def _load_super_attribute(raw: Raw) -> Instruction:
    name, explicit = Fixed(raw.code.co_names[raw.arg >> 2]), Fixed(bool(raw.arg & 2))
    then = METHOD if raw.arg & 1 else PUSH
    return apply(primitives.super_attribute, *top(3), name, explicit, then=then)


DECODER: Decoder = py311.DECODER | {
    "LOAD_FAST_CHECK": with_arg(Op.LOAD_FAST),
    "LOAD_FAST_AND_CLEAR": with_arg(Op.TAKE_FAST),
    "LOAD_ATTR": _load_attribute,
    "LOAD_SUPER_ATTR": _load_super_attribute,
    "BINARY_SLICE": always(apply(primitives.get_slice, *top(3))),
    "STORE_SLICE": always(apply(primitives.set_slice, *top(4), then=DROP)),
    "COMPARE_OP": lambda raw: apply(COMPARISONS[raw.arg >> 4], -2, -1),
    "CALL_INTRINSIC_1": lambda raw: _INTRINSICS.get(raw.arg, (Op.UNSUPPORTED, raw.name)),
    "CALL_INTRINSIC_2": lambda raw: COMBINE_RAISED if raw.arg == 1 else (Op.UNSUPPORTED, raw.name),
    "LOAD_LOCALS": always((Op.LOAD_NAMES, None)),
    "LOAD_FROM_DICT_OR_DEREF": lambda raw: (Op.LOAD_NAME_OR_CELL, (raw.arg, True)),
    "POP_JUMP_IF_TRUE": lambda raw: branch(raw.forward, True),
    "POP_JUMP_IF_FALSE": lambda raw: branch(raw.forward, False),
    "POP_JUMP_IF_NONE": lambda raw: (Op.JUMP_IF_NONE, (raw.forward, True)),
    "POP_JUMP_IF_NOT_NONE": lambda raw: (Op.JUMP_IF_NONE, (raw.forward, False)),
    "FOR_ITER": lambda raw: iterate(raw.after(raw.forward)),  # past END_FOR
    "RETURN_CONST": lambda raw: (Op.SEQUENCE, ((Op.LOAD_CONST, raw.constant), (Op.RETURN, None))),
    "SEND": lambda raw: send(raw.forward, pops=0),
    "END_SEND": always((Op.SEQUENCE, ((Op.SWAP, 2), (Op.POP, 1)))),
    "CLEANUP_THROW": always((Op.CLEANUP_THROW, None)),
}
