"""Reading raw instructions, and the vocabulary in which the decoders are written."""

from __future__ import annotations

import dataclasses
import opcode
from collections.abc import Callable
from types import CodeType
from typing import Any

from graphlift.bytecode.ops import PUSH, Apply, Fixed, Instruction, Op, Then
from graphlift.pristine import shield

shield(globals())

_EXTENDED_ARG = opcode.EXTENDED_ARG
_CACHES: Any = opcode._inline_cache_entries  # type: ignore[attr-defined]
# By opcode, the units that an instruction takes with its inline caches. Since 3.13 they go by name.
_LENGTHS = [
    1 + (_CACHES[operation] if type(_CACHES) is list else _CACHES.get(name, 0))
    for operation, name in enumerate(opcode.opname[:256])
]


class Raw:
    """The real instruction at a position, with its extended argument."""

    __slots__ = ("arg", "code", "name", "next", "units")

    def __init__(self, code: CodeType, units: bytes, at: int) -> None:
        self.code, self.units = code, units
        self._read(at)

    def _read(self, at: int) -> None:
        units = self.units
        operation, arg = units[2 * at], units[2 * at + 1]
        while operation == _EXTENDED_ARG:
            at += 1
            operation, arg = units[2 * at], arg << 8 | units[2 * at + 1]
        self.name, self.arg = opcode.opname[operation], arg
        self.next: int = at + _LENGTHS[operation]

    def fuse(self) -> None:
        """Move on to the following instruction, which becomes part of this one."""
        self._read(self.next)

    def after(self, at: int) -> int:
        """The position that follows the instruction at `at`."""
        return Raw(self.code, self.units, at).next

    @property
    def forward(self) -> int:
        return self.next + self.arg

    @property
    def backward(self) -> int:
        return self.next - self.arg

    @property
    def identifier(self) -> str:
        return self.code.co_names[self.arg]

    @property
    def constant(self) -> Any:
        return self.code.co_consts[self.arg]


Decoder = dict[str, Callable[[Raw], Instruction]]


def apply(
    function: Callable[..., Any], *operands: int | Fixed, pops: int | None = None, then: Then = PUSH
) -> Instruction:
    """An APPLY. By default it pops as many slots as it has operands on the stack."""
    if pops is None:
        pops = sum(type(operand) is int for operand in operands)
    return Op.APPLY, Apply(function, operands, pops, then)


def top(count: int) -> range:
    """The stack indices of the top `count` operands, deepest first."""
    return range(-count, 0)


@dataclasses.dataclass(frozen=True, slots=True)
class Local:
    """The decoder of an instruction that means the same in any code, and at any position."""

    of_argument: Callable[[int], Instruction]

    def __call__(self, raw: Raw) -> Instruction:
        return self.of_argument(raw.arg)


def always(instruction: Instruction) -> Local:
    return Local(lambda arg: instruction)


def with_arg(op: Op) -> Local:
    return Local(lambda arg: (op, arg))


def with_name(op: Op) -> Callable[[Raw], Instruction]:
    return lambda raw: (op, raw.identifier)
