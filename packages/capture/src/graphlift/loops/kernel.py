"""From the frames at a loop's header to a whole kernel: the passes, the prologue, the epilogue."""

from __future__ import annotations

from collections.abc import Container

import graphlift_guards as guards
from graphlift import limits
from graphlift.bytecode.code import ITERATOR_SLOTS
from graphlift.bytecode.liveness import dead_locals
from graphlift.bytecode.loops import assigned_in, loops_of
from graphlift.interp.generators import may_clean_up
from graphlift.loops import assembly as asm
from graphlift.loops import builtins, cpython, math, variables
from graphlift.loops.assembly import I8, I64, NULL, PTR, RUN, VOID, Word
from graphlift.loops.cpython import Cell, Field, Program
from graphlift.loops.exits import Activation
from graphlift.loops.heap import Heap
from graphlift.loops.iterators import Opened, admit_iterator
from graphlift.loops.lifter import Lifter
from graphlift.loops.nest import MISMATCH, Nest, Passed, Refused
from graphlift.loops.numbers import literal_of
from graphlift.loops.state import FUEL, Facts, Path
from graphlift.loops.values import Value
from graphlift.loops.variables import UNREAD
from graphlift.trace.shadows import guard_distinct
from graphlift.trace.trace import Trace

__all__ = ["builtins", "lift_nest", "math"]  # Importing the modules registers their rules.


def lift_nest(trace: Trace, refuted: Container[str], functions: Container[str]) -> Nest:
    """The trace's top frame is at a header. It may raise `Refused`."""
    heap, facts = Heap(trace, literal_of), Facts()
    for _ in range(limits.NEST_PASSES):
        token = asm.ACTIVE.set(program := Program())
        try:
            facts.have_grown = False
            with asm.defining("body", [Word(PTR, "noalias %run")], "noinline") as result:
                result.append(VOID)
                lift = Lifter(heap, facts, refuted, functions)
                _lift_body(lift)
            if not facts.have_grown and lift.exits.observed <= facts.observed:
                _define_kernel(lift, program)
                break
            facts.observed |= lift.exits.observed
        finally:
            asm.ACTIVE.reset(token)
    else:
        raise Refused("the types of its variables don't settle")
    for value in trace.values.values():
        if not value.checked:
            trace.require(guards.Present(value.source))
    guard_distinct(trace)
    return Nest(
        program.text() if lift.headers else None,
        program.addresses,
        trace.guards.lower(list(heap.inputs)),
        tuple(program.constants),
        program.cells,
        {tag: type for type, tag in lift.storage.tagged.items()},
        lift.exits.all,
        lift.headers,
        lift.iteration_work if len(lift.headers) == 1 and lift.is_steady else None,
        program.holds_gil,
        sorted(heap.locks),
    )


def _lift_body(lift: Lifter) -> None:
    heap, frame = lift.heap, lift.heap.trace.frame
    code, start = frame.code, asm.new_block()
    asm.store(asm.literal(FUEL), lift.fuel)
    asm.store(asm.ONE, lift.serials)
    asm.store(asm.FALSE, lift.is_due)
    heap.start_pass(asm.here(), lift.exits.leaving(MISMATCH, lift.exits.last))
    asm.go_to(start)
    lift.originals, lift.first_header = frame.slots, frame.pc
    region = loops_of(code).regions[frame.pc]
    stack = [Value(Passed(at)) for at in range(code.size, len(frame.slots))]
    if len(stack) >= ITERATOR_SLOTS and type(frame.slots[-ITERATOR_SLOTS].real) is Opened:
        stack[-ITERATOR_SLOTS] = admit_iterator(heap, frame.slots[-ITERATOR_SLOTS])
    lift.path = path = Path(start, frame.pc, stack, {})
    lift.enter_places()
    assigned = assigned_in(code, region)
    lift.facts.observed |= {(0, at) for at in assigned}
    dead = dead_locals(code, frame.pc)
    for at in sorted(assigned):
        if may_clean_up(frame.slots[at].real):
            raise Refused("it replaces a generator, which must be closed just then")
        if at in dead:
            lift.storage.variable((0, at)).assign(UNREAD)
            path.types[0, at] = (UNREAD.type,)
        else:
            lift.enter_variable((0, at), frame.slots[at])
    path.block = asm.here()
    lift.walk(Activation(0, code, frame.real, frame.globals, assigned, {}), region, path)
    with asm.within(heap.prologue):
        asm.jump(start)
    asm.go_to(lift.exits.last)
    cpython.write(Field.WORK, cpython.read(Field.WORK) + FUEL - asm.load(I64, lift.fuel))
    asm.give()


def _define_kernel(lift: Lifter, program: Program) -> None:
    fields = {Field.INPUTS: PTR, Field.CONSTANTS: PTR, Field.CELLS: PTR, Field.SLICE: I64}
    given = {field: Word(type, f"%{field.name.lower()}") for field, type in fields.items()}
    slots = list(lift.storage.slots)
    places = {lift.storage.slot_of(source) for source in lift.currents}
    with asm.defining("kernel", list(given.values()), "") as result:
        result.append(VOID)
        count = program.roots + program.words
        memory = asm.local(I64, count)
        asm.extern("memset", PTR, memory, asm.literal(0, asm.I32), asm.literal(8 * count))
        asm.here().lines.append(
            f"{RUN.text} = getelementptr {I8}, {memory}, i64 {8 * program.roots}"
        )
        for field, word in given.items():
            cpython.write(field, word)
        asm.emit(VOID, f'call void @"body"({RUN})')
        cpython.take_gil()
        cpython.put_error_aside()
        lift.store_places()
        for slot in slots:
            if slot not in places:
                asm.outlined("save_slot", _save_slot, asm.literal(slot.tag), asm.literal(slot.cell))
        for cell, field in ((Cell.WORK, Field.WORK), (Cell.EXIT, Field.EXIT)):
            cpython.set_cell(
                int(cell), cpython.api("PyLong_FromLongLong", PTR, cpython.read(field))
            )
        asm.give()
    variables.define_box_slot(lift.storage)
    for name, number in (("roots", program.roots), ("holds_gil", int(program.holds_gil))):
        program.definitions.append(f"@{name} = private constant i64 {number}")


def _save_slot(position: Word, cell: Word) -> list[Word]:
    tag = asm.load(I64, cpython.word_at(position))
    with asm.when(tag.ne(0)):
        box = variables.box_slot(tag)
        with asm.when(box.ne(NULL)):  # If not, the call of the kernel raises MemoryError.
            cpython.set_cell(cell + 1, box)
            cpython.set_cell(cell, cpython.api("PyLong_FromLongLong", PTR, tag & 0xFFFF))
    return []
