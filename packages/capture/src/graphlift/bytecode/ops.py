"""The neutral instruction set.

Positions count code units of the real bytecode, and the value stack has CPython's own layout
before each instruction. So CPython can take over at any position.

Most instructions are an `APPLY`: a call of a plain function on operands from the stack, then a
completion (`Then`) that puts the result away. A break runs that same call for real.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple


class Op(enum.IntEnum):
    """The comment gives the argument."""

    NOP = enum.auto()
    SEQUENCE = enum.auto()  # instructions that can't break, run in turn
    UNSUPPORTED = enum.auto()  # the real instruction's name
    LOAD_CONST = enum.auto()  # the constant
    LOAD_FAST = enum.auto()  # slot
    TAKE_FAST = enum.auto()  # slot, left unbound; it may be unbound already
    STORE_FAST = enum.auto()  # slot
    DELETE_FAST = enum.auto()  # slot
    MAKE_CELL = enum.auto()  # slot
    LOAD_CELL = enum.auto()  # slot
    STORE_CELL = enum.auto()  # slot
    DELETE_CELL = enum.auto()  # slot
    LOAD_GLOBAL = enum.auto()  # (name, whether a NULL goes with it)
    STORE_GLOBAL = enum.auto()  # name
    DELETE_GLOBAL = enum.auto()  # name
    LOAD_BUILTIN = enum.auto()  # name
    LOAD_NAME = enum.auto()  # name, in a class body
    STORE_NAME = enum.auto()  # name
    DELETE_NAME = enum.auto()  # name
    LOAD_NAMES = enum.auto()  # pushes the dict of a class body
    LOAD_NAME_OR_CELL = enum.auto()  # (slot, whether the dict is on the stack)
    SETUP_ANNOTATIONS = enum.auto()
    LOAD_ATTR = enum.auto()  # (name, Then)
    IMPORT = enum.auto()  # name
    POP = enum.auto()  # count
    COPY = enum.auto()  # depth
    SWAP = enum.auto()  # depth
    JUMP = enum.auto()  # target
    LOOP = enum.auto()  # target, behind this instruction
    JUMP_IF_NONE = enum.auto()  # (target, whether to jump on None or on anything else)
    BRANCH = enum.auto()  # Then
    BUILD_TUPLE = enum.auto()  # count
    BUILD_LIST = enum.auto()  # count
    APPLY = enum.auto()  # Apply
    ITERATE = enum.auto()  # Apply, of `next` at the head of a loop
    CALL = enum.auto()  # (count, keyword names or None when they are on the stack)
    CALL_UNPACKED = enum.auto()  # whether a slot for keywords is on the stack
    MAKE_FUNCTION = enum.auto()  # flags of the parts that are on the stack
    RETURN = enum.auto()
    YIELD = enum.auto()
    RAISE = enum.auto()  # count
    RERAISE = enum.auto()
    PUSH_HANDLED = enum.auto()
    POP_HANDLED = enum.auto()
    EXIT_WITH_ERROR = enum.auto()  # whether the exit method has a slot for self after it
    CLEANUP_THROW = enum.auto()


class Finish(enum.IntEnum):
    """What a frame does with the result that it waits for."""

    PUSH = 0
    DROP = 1
    METHOD = 2  # push it with a NULL, ready for a call or a loop
    SPREAD = 3  # push each item of the tuple
    BRANCH = 4  # jump if the bool equals `when`; otherwise pop `pops` operands
    ITERATE = 5  # push it, unless it is STOP: then pop `pops` operands and jump
    SEND = 6  # (done, value): if done, pop `pops` operands and jump; push the value
    CATCH = 7  # (rest, caught): push both; the frame now handles `caught`, unless that is None


class Then(NamedTuple):
    """A completion."""

    finish: Finish
    target: int = 0
    when: bool = True
    pops: int = 0


PUSH = Then(Finish.PUSH)
DROP = Then(Finish.DROP)
METHOD = Then(Finish.METHOD)
SPREAD = Then(Finish.SPREAD)


class Fixed(NamedTuple):
    """An operand that is part of the instruction."""

    value: Any


class Apply(NamedTuple):
    """Call `function` on `operands` (negative stack indices or `Fixed`), after popping `pops`."""

    function: Callable[..., Any]
    operands: tuple[int | Fixed, ...]
    pops: int
    then: Then


Instruction = tuple[Op, Any]


class _Stop:
    def __repr__(self) -> str:
        return "STOP"


STOP = _Stop()  # what an exhausted iterator gives to a loop
