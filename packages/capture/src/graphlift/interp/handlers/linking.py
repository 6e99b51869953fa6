"""The table of handlers, and linking: an instruction's handler and argument are found once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlift.bytecode.code import LOCAL_OPCODES, Code
from graphlift.bytecode.diamonds import TESTS
from graphlift.bytecode.ops import Apply, Fixed, Instruction, Op
from graphlift.interp.machine import Machine
from graphlift.trace.frames import Frame
from graphlift.trace.values import FALSE, NONE, TRUE, UNBOUND, Constant

Handler = Callable[[Machine, Frame, Any], bool | None]
_HANDLERS: dict[Op, Handler] = {}
_LOCAL: dict[bytes, tuple[Handler, Any, int]] = {}  # by opcode and argument, with the length
_SINGLETONS = {id(value.real): value for value in (NONE, TRUE, FALSE, UNBOUND)}


def handles(op: Op) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS[op] = handler
        return handler

    return register


def link(code: Code, at: int) -> tuple[Handler, Any, int]:
    """The handler, argument and next position of the instruction at a position."""
    unit = code.units[2 * at : 2 * at + 2]
    if known := _LOCAL.get(unit):
        handler, argument, length = known
        after = at + length
    else:
        instruction, after = code.decode(at)
        handler, argument = _link(instruction)
        if unit[0] in LOCAL_OPCODES:
            _LOCAL[unit] = handler, argument, after - at
    linked = code.linked[at] = handler, argument, after
    return linked


def _link(instruction: Instruction) -> tuple[Handler, Any]:
    op, argument = instruction
    prepare = _PREPARED.get(op)
    return _HANDLERS[op], argument if prepare is None else prepare(argument)


def _prepare_apply(argument: Apply) -> tuple[Any, ...]:
    """Operands are mostly the top of the stack and then constants, which a slice gets at once."""
    function, operands, pops, then = argument
    values = [Constant(at.value) if type(at) is Fixed else at for at in operands]
    count = sum(type(at) is int for at in values)
    if values[:count] != list(range(-count, 0)):
        count = 0
    tested = count or sum(type(at) is int for at in values)
    return Constant(function), count, values[count:], pops, tested * (function in TESTS), then


_PREPARED: dict[Op, Callable[[Any], Any]] = {
    Op.LOAD_CONST: lambda real: _SINGLETONS.get(id(real)) or Constant(real),
    Op.SEQUENCE: lambda parts: [_link(part) for part in parts],
    Op.LOAD_ATTR: lambda argument: (Constant(argument[0]), argument[1]),
    Op.APPLY: _prepare_apply,
    Op.ITERATE: _prepare_apply,
}
