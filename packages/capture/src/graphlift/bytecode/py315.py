"""The decoder for Python 3.15.

An iterator has a second slot above it. CPython keeps an index there while it goes through a builtin
sequence without an iterator. It also takes an iterator with NULL, which is the form that we make.
"""

from __future__ import annotations

from graphlift.bytecode import py314
from graphlift.bytecode.ops import METHOD, Instruction, Op
from graphlift.bytecode.py311 import iterate, send
from graphlift.bytecode.reader import Decoder, Raw, always, apply

_COMMON_CONSTANTS = (*py314.COMMON_CONSTANTS, list, set, None, "", True, False, -1)


def _import(raw: Raw) -> Instruction:
    """Only a module's own statements can be lazy, which the lowest bit says."""
    return (
        (Op.UNSUPPORTED, raw.name) if raw.arg & 1 else (Op.IMPORT, raw.code.co_names[raw.arg >> 2])
    )


DECODER: Decoder = py314.DECODER | {
    "LOAD_COMMON_CONSTANT": lambda raw: (Op.LOAD_CONST, _COMMON_CONSTANTS[raw.arg]),
    "IMPORT_NAME": _import,
    "GET_ITER": always(apply(iter, -1, then=METHOD)),
    "FOR_ITER": lambda raw: iterate(raw.after(raw.after(raw.forward)), slots=2),
    "POP_ITER": always((Op.POP, 2)),
    "SEND": lambda raw: send(raw.forward, pops=0, slots=2),
    "END_SEND": always((Op.SEQUENCE, ((Op.SWAP, 3), (Op.POP, 2)))),
}
