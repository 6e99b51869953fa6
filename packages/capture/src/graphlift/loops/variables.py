"""A nest's variables, and the memory that it owns.

A variable lives in registers, with a tag that says its type. Each assignment is also *written
through* to a slot in the run's state. So an exit has nothing to save but the operand stack, and one
epilogue boxes the slots for all exits.

Objects that the kernel makes are kept in *pools*, one for each place that makes them. The *roots*
are words that point to whatever a variable or the stack still uses. An object that is no root, and
that Python doesn't refer to, may be used again or freed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from graphlift import limits
from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import I64, PTR, Word
from graphlift.loops.values import Type, Union, Value, constant
from graphlift_native import NULL as EMPTY

UNBOUND = constant(EMPTY)
UNREAD = constant(object())  # what a variable has on entry, if it is assigned before any use
Types = tuple[Type, ...]


class Slot:
    """Words of the run's state: a tag, which is zero until the first write, and a value.

    The epilogue puts the tag in the slot's cell, and the box in the next.
    """

    def __init__(self, storage: Storage) -> None:
        self.storage, program = storage, cpython.program()
        self.tag, self.cell = program.new_words(1), program.new_cells(2)
        self.areas: dict[int, int] = {}  # by the count of words

    def write(self, value: Value, has_tag: bool = False) -> None:
        """`has_tag` says that the slot is known to hold this type already."""
        count = len(value.words)
        if count not in self.areas:
            self.areas[count] = cpython.program().new_words(count)
        if not has_tag:
            tag = self.storage.tag_of(value.type) | self.areas[count] << 16
            asm.store(asm.literal(tag), cpython.word_at(self.tag), is_volatile=True)
        for at, word in enumerate(value.words, self.areas[count]):
            asm.store(word, cpython.word_at(at), is_volatile=True)


class Variable:
    def __init__(self, storage: Storage) -> None:
        self.storage, self.tag = storage, asm.local(I64)
        self.registers: dict[Type, list[Word]] = {}
        self.roots: list[int] = []
        self.slot: Slot | None = None

    def _registers(self, type: Type) -> list[Word]:
        if type not in self.registers:
            self.registers[type] = [asm.local(one) for one in type.layout]
        return self.registers[type]

    def assign(self, value: Value) -> None:
        asm.store(asm.literal(self.storage.number_of(value.type)), self.tag)
        for word, address in zip(value.words, self._registers(value.type), strict=True):
            asm.store(word, address)
        self.protect(value.type.roots(value.words))

    def protect(self, roots: Sequence[Word]) -> None:
        self.roots += [cpython.program().new_root() for _ in roots[len(self.roots) :]]
        for root, position in zip(roots, self.roots, strict=False):
            asm.store(root, cpython.word_at(position))

    def is_of(self, type: Type) -> Word:
        return asm.load(I64, self.tag).eq(self.storage.number_of(type))

    def read(self, types: Types) -> Value:
        words = [
            asm.load(one, address)
            for type in types
            for one, address in zip(type.layout, self._registers(type), strict=True)
        ]
        if len(types) == 1:
            return Value(types[0], tuple(words))
        which = asm.ZERO
        for at, type in enumerate(types[1:], 1):
            which = asm.select(self.is_of(type), at, which)
        return Value(Union(types), (which, *words))


class Storage:
    def __init__(self) -> None:
        self.numbers: dict[Type, int] = {}
        self.tagged: dict[Type, int] = {}  # the types that slots hold, by their tags
        self.variables: dict[Hashable, Variable] = {}
        self.slots: list[Slot] = []
        self.operands: list[Slot] = []  # for the stack, at an exit

    def number_of(self, type: Type) -> int:
        return self.numbers.setdefault(type, len(self.numbers))

    def tag_of(self, type: Type) -> int:
        return self.tagged.setdefault(type, len(self.tagged) + 1)

    def variable(self, key: Hashable) -> Variable:
        if key not in self.variables:
            self.variables[key] = Variable(self)
        return self.variables[key]

    def new_slot(self) -> Slot:
        self.slots.append(Slot(self))
        return self.slots[-1]

    def slot_of(self, key: Hashable) -> Slot:
        variable = self.variable(key)
        variable.slot = variable.slot or self.new_slot()
        return variable.slot

    def operand(self, at: int) -> Slot:
        self.operands += [self.new_slot() for _ in range(at + 1 - len(self.operands))]
        return self.operands[at]


def box_slot(tag: Word) -> Word:
    """A new reference to what is in a slot, given its nonzero tag. `define_box_slot` writes it."""
    return asm.emit(PTR, f'call ptr @"box_slot"({asm.RUN}, {tag})')


def define_box_slot(storage: Storage) -> None:
    tag = Word(I64, "%tag")
    with asm.defining("box_slot", [asm.RUN, tag], "noinline optsize") as result:
        result.append(PTR)
        area = cpython.word_at(tag.binary("lshr", 16))
        blocks = {number: asm.new_block() for number in storage.tagged.values()}
        asm.switch(tag & 0xFFFF, blocks, asm.new_block())
        for type, number in storage.tagged.items():
            asm.go_to(blocks[number])
            words = [asm.load(one, asm.offset(area, at, I64)) for at, one in enumerate(type.layout)]
            asm.give(Value(type, tuple(words)).box())


def _is_root(real: Word) -> Word:
    found = asm.local(asm.I1)
    asm.store(asm.FALSE, found)
    count = cpython.late("roots")
    with asm.counting(count) as at:
        root = asm.load(PTR, cpython.word_at(at - count))
        asm.store(asm.load(asm.I1, found) | root.eq(real), found)
    return asm.load(asm.I1, found)


def new_pool() -> Word:
    return asm.literal(cpython.program().new_cells(limits.POOLED_OBJECTS))


def find_cell(pool: Word, accepts: Callable[[Word], Word]) -> Word:
    """The position of the pool's first cell that is accepted and holds no root, or else -1."""
    found = asm.new_block()
    with asm.counting(asm.literal(limits.POOLED_OBJECTS), '!"llvm.loop.unroll.disable"') as at:
        position = pool + at
        with asm.when(accepts(position)):
            asm.require(_is_root(cpython.cell(position)), found, is_likely=False)
    return asm.join([(found, [position]), (asm.here(), [asm.literal(-1)])])[0]


def adopt(pool: Word, owned: Word) -> Word:
    """Have the pool own a new reference, and give its cell. The caller has the GIL."""

    def body(pool: Word, owned: Word) -> list[Word]:
        free = find_cell(pool, lambda position: asm.TRUE)
        with asm.when(free < 0, is_rare=True):
            cpython.keep(cpython.cell(pool))
        position = asm.select(free < 0, pool, free)
        cpython.set_cell(position, owned)
        return [position]

    return asm.outlined("adopt", body, pool, owned)[0]
