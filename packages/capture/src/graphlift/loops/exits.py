"""Checkpoints, and the exits that lead back to them.

A *checkpoint* is the state of the frames before some instruction. It stays valid until the next
effect: an assignment to a variable of those frames, a write to an array, a random draw. A check
that fails meanwhile goes back to it, and Python repeats the instructions since. So a statement has
about one exit, however many checks it makes, and no exit holds an array that is yet to be computed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from graphlift.bytecode.code import Code, Line
from graphlift.bytecode.ops import Then
from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import Block
from graphlift.loops.nest import Exit, Passed, Saved, Way
from graphlift.loops.values import Constant, Value
from graphlift.loops.variables import UNBOUND, Storage, Types
from graphlift.trace.frames import FrameState, Resumer


@dataclasses.dataclass(eq=False)
class Activation:
    """A frame of the kernel: the one that holds the nest, or one inlined call."""

    key: Hashable  # the same in each pass
    code: Code
    real: CodeType
    globals: dict[str, Any]
    assigned: set[int]  # the slots that are variables
    fixed: dict[int, Value]  # and the values of the others
    caller: Standing | None = None


class Standing(NamedTuple):
    """Where an activation is. It has a completion if it waits for a callee."""

    activation: Activation
    at: int
    pc: int
    then: Then | None
    stack: tuple[Value, ...]

    def outwards(self) -> Iterator[Standing]:
        standing: Standing | None = self
        while standing is not None:
            yield standing
            standing = standing.activation.caller

    def values(self) -> Iterator[Value]:
        """Those of all its frames that are in no variable."""
        for one in self.outwards():
            yield from one.stack
            yield from one.activation.fixed.values() if one.activation.caller else ()


@dataclasses.dataclass(eq=False)
class Checkpoint:
    top: Standing
    types: dict[Hashable, Types]

    def includes(self, activation: Activation) -> bool:
        return any(one.activation is activation for one in self.top.outwards())


class Exits:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.all: list[Exit] = []
        self.observed: set[Hashable] = set()  # the variables that some exit needs
        self.last = asm.new_block()  # where they all end
        self._blocks: dict[Hashable, Block] = {}
        self._spills: dict[Hashable, Block] = {}

    def leaving(self, number: int, then: Block) -> Block:
        with asm.within(block := asm.new_block()):
            address = cpython.word_at(int(cpython.Field.EXIT))
            asm.store(asm.literal(number), address, is_volatile=True)
            asm.jump(then)
        return block

    def to(
        self, point: Checkpoint, way: Way, line: Line, detail: str, assumption: str | None
    ) -> Block:
        key = point, way, detail, assumption
        if key not in self._blocks:
            operands: list[Value] = []
            standings = reversed(list(point.top.outwards()))
            frames = [self._frame(one, point.types, operands) for one in standings]
            self._blocks[key] = self.leaving(len(self.all), self._spill(operands))
            self.all.append(Exit(way, frames, line, detail, assumption))
        return self._blocks[key]

    def _frame(
        self, standing: Standing, types: dict[Hashable, Types], operands: list[Value]
    ) -> FrameState[Saved]:
        def saved(value: Value) -> Saved:
            if type(value.type) in (Constant, Passed):
                return value.type  # type: ignore[no-any-return]
            operands.append(value)
            return self.storage.operand(len(operands) - 1).cell

        activation, slots = standing.activation, list[Saved]()
        for at in range(activation.code.size):
            key = activation.key, at
            if at not in activation.assigned:
                is_passed = activation.caller is None
                slots.append(Passed(at) if is_passed else saved(activation.fixed[at]))
            elif activation.caller is not None and types[key] == (UNBOUND.type,):
                slots.append(UNBOUND.type)
            else:
                self.observed.add(key)
                slots.append(self.storage.slot_of(key).cell)
        slots += map(saved, standing.stack)
        place = activation.real, activation.globals, standing.at, standing.pc, standing.then
        return FrameState(*place, Resumer.NONE, slots)

    def _spill(self, operands: list[Value]) -> Block:
        """Exits whose stacks start alike share the code that saves that part."""
        block = self.last
        for at, value in enumerate(operands):
            key = block, value.type, *[word.text for word in value.words]
            if key not in self._spills:
                with asm.within(self._spills.setdefault(key, asm.new_block())):
                    self.storage.operand(at).write(value)
                    asm.jump(block)
            block = self._spills[key]
        return block
