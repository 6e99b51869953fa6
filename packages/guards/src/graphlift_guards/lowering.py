"""Builds a native program: one instruction for each source, and the checks that guards emit."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from graphlift_native import Program
from graphlift_native import program_format as op
from graphlift_sources import Source, find_step

# Steps whose inputs and last constant, if any, are those of an opcode.
_OPCODES = {
    find_step(name): opcode
    for name, opcode in {
        "local": op.SLOT,
        "temporary": op.SLOT,
        "constant": op.CONSTANT,
        "computed": op.APPLY,
        "attribute": op.ATTRIBUTE,
        "field": op.FIELD,
        "instance_dict": op.INSTANCE_DICT,
        "type_of": op.TYPE_OF,
        "type_lookup": op.TYPE_LOOKUP,
        "class_item": op.CLASS_ITEM,
        "dict_item": op.DICT_ITEM,
        "list_item": op.LIST_ITEM,
        "tuple_item": op.TUPLE_ITEM,
        "dict_keys": op.DICT_KEYS,
        "cell_contents": op.CELL_CONTENTS,
    }.items()
}
_INDEXED_BY_SOURCE = {
    op.DICT_ITEM: op.DICT_ITEM_AT,
    op.LIST_ITEM: op.LIST_ITEM_AT,
    op.TUPLE_ITEM: op.TUPLE_ITEM_AT,
}
_WEAK, _AMBIENT, _UNGUARDED = map(find_step, ("weak", "ambient", "unguarded"))


def _reporter(on_dead: Callable[[], object]) -> Callable[[object], object]:
    """Once Python is exiting, the modules that `on_dead` needs may have been emptied."""
    is_exiting = sys.is_finalizing
    return lambda _: is_exiting() or on_dead()


class Lowering:
    """A program under construction. A value is known by the position of its instruction."""

    def __init__(self, on_dead: Callable[[], object] | None = None) -> None:
        self.instructions: list[tuple[int, tuple[int, ...], object]] = []
        self._fetched: dict[Source, tuple[int]] = {}  # Each position, as an instruction's inputs.
        # By the id of a plain reference: the one that reports, and the plain one to keep its id.
        self._watched: dict[int, tuple[weakref.ref[Any], object]] = {}
        self._callback = None if on_dead is None else _reporter(on_dead)

    def emit(self, opcode: int, inputs: tuple[int, ...], operand: object = None) -> int:
        """Append an instruction, and return its position."""
        self.instructions.append((opcode, inputs, operand))
        return len(self.instructions) - 1

    def check(self, opcode: int, source: Source, operand: object = None) -> None:
        """Append a check on one source."""
        inputs = self._fetched.get(source) or self._fetch(source)
        self.instructions.append((opcode, inputs, operand))

    def check_derived(self, source: Source, opcode: int, operand: object, wanted: object) -> None:
        """Append a fetch from the source's value, and a check that it gives the object `wanted`."""
        position, derived = self.fetch(source), len(self.instructions)
        self.instructions.append((opcode, (position,), operand))
        self.instructions.append((op.DERIVED_IS, (position, derived), wanted))

    def fetch(self, source: Source) -> int:
        """The position of a source's value. Emits whatever it needs that isn't fetched yet."""
        return (self._fetched.get(source) or self._fetch(source))[0]

    def fetch_each(self, sources: Sequence[Source]) -> tuple[int, ...]:
        return tuple(map(self.fetch, sources))

    def watch(self, reference: weakref.ref[Any]) -> weakref.ref[Any]:
        """A reference to the same object that reports its death while the program lives."""
        if known := self._watched.get(id(reference)):
            return known[0]
        target = reference()
        if self._callback is None or target is None:
            return reference
        watched = weakref.ref(target, self._callback)
        self._watched[id(reference)] = watched, reference
        return watched

    def finish(self, outputs: Sequence[Source]) -> Program:
        for output in outputs:
            if type(output) is not Source:
                raise TypeError(f"an output must be a Source, not {type(output).__name__}")
        positions = self.fetch_each(outputs)
        return Program(self.instructions, positions)

    def _fetch(self, source: Source) -> tuple[int]:
        """For one that isn't fetched yet. A path may be too long for recursion."""
        fetched, instructions, waiting = self._fetched, self.instructions, []
        while True:
            for base in source.inputs:
                if base not in fetched:
                    waiting.append(source)
                    source = base
                    break
            else:
                if len(source.inputs) == 1 and source.step in _OPCODES:  # Most are such.
                    found = (len(instructions),)
                    operand = source.constants[-1] if source.constants else None
                    instructions.append((_OPCODES[source.step], fetched[base], operand))
                else:
                    found = (self._emit_step(source),)
                fetched[source] = found
                if not waiting:
                    return found
                source = waiting.pop()

    def _emit_step(self, source: Source) -> int:
        step, constants, bases = source.step, source.constants, source.inputs
        opcode, inputs = _OPCODES.get(step), self.fetch_each(bases)
        if len(bases) > 1 and opcode in _INDEXED_BY_SOURCE:
            opcode = _INDEXED_BY_SOURCE[opcode]
        if opcode is not None:
            return self.emit(opcode, inputs, constants[-1] if constants else None)
        if step is _WEAK:
            return self.emit(op.WEAK, (), self.watch(constants[0]))
        if step is _UNGUARDED:
            return inputs[0]
        function, arguments = (
            (constants[0], constants[1:]) if step is _AMBIENT else (step.fetch, constants)
        )
        inputs += tuple([self.emit(op.CONSTANT, (), value) for value in arguments])
        return self.emit(op.APPLY, inputs, function)
