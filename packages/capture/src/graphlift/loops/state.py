"""The state of one pass over a nest, with all that a rule may ask of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Hashable, Sequence
from typing import Any

from graphlift.bytecode.code import Line
from graphlift.loops import assembly as asm
from graphlift.loops import cpython, variables
from graphlift.loops.assembly import I64, NULL, Block, Operand, Word
from graphlift.loops.exits import Activation, Checkpoint, Exits, Standing
from graphlift.loops.heap import Heap
from graphlift.loops.nest import RETRY, Way
from graphlift.loops.values import Deferred, Record, Type, Union, Unsupported, Value, cases, record
from graphlift.loops.variables import Storage, Types, Variable

FUEL = 50_000  # between two polls, in instructions of plain Python


class DeadEnd(Exception):
    """No path goes on from here: each has taken an exit."""


@dataclasses.dataclass
class Facts:
    """What the passes have found so far. Each only grows, and the last pass adds nothing."""

    headers: dict[Hashable, dict[Hashable, Types]] = dataclasses.field(default_factory=dict)
    entered: dict[Hashable, Types] = dataclasses.field(default_factory=dict)  # at the first header
    observed: set[Hashable] = dataclasses.field(default_factory=set)
    items: dict[Type, Types] = dataclasses.field(default_factory=dict)  # stored into lists
    may_free: bool = False  # whether an item of a list could be freed while it is in use
    calls: dict[Hashable, int] = dataclasses.field(default_factory=dict)
    have_grown: bool = False

    def number_of(self, call: Hashable) -> int:
        """A key for an inlined call. The frame that holds the nest has 0."""
        return self.calls.setdefault(call, len(self.calls) + 1)


@dataclasses.dataclass
class Path:
    """One way to reach an instruction. `types` is replaced, and never changed."""

    block: Block
    pc: int
    stack: list[Value]
    types: dict[Hashable, Types]
    checkpoint: Checkpoint | None = None
    cost: int = 0  # instructions that are yet to be taken from the fuel

    def fork(self, block: Block, pc: int) -> Path:
        return dataclasses.replace(self, block=block, pc=pc, stack=list(self.stack))


class Lift:
    path: Path
    activation: Activation
    standing: Standing  # before the present instruction

    def __init__(
        self, heap: Heap, facts: Facts, refuted: Container[str], functions: Container[str]
    ) -> None:
        self.heap, self.facts, self._refuted = heap, facts, refuted
        self.functions = functions  # the back end's own, which it can vectorise
        self.storage = Storage()
        self.exits = Exits(self.storage)
        self.fuel, self.serials, self.is_due = asm.local(I64), asm.local(I64), asm.local(asm.I1)
        self.iteration_work, self.is_steady = 0, True  # the most, and whether sizes add none
        self.has_effect = False  # whether the present instruction has one
        self.headers: set[Line] = set()  # those that some path has come back to
        self.currents: dict[Hashable, int] = {}  # the cell with what each place last held
        # A list's own object for a value, which is still there while that checkpoint is valid.
        self.loaded: dict[Value, tuple[Checkpoint | None, Word]] = {}
        self._temporaries = Variable(self.storage)

    def apply(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        raise NotImplementedError

    def call(self, function: Any, *args: Value, **kwargs: Value) -> Value:
        return self.apply(self.heap.constant(function), args, kwargs)

    def known(self, value: Value) -> Any:
        return self.heap.known(value)

    def line(self) -> Line:
        user = next(one for one in self.standing.outwards() if not one.activation.code.hidden)
        return Line(user.activation.real, user.at)

    # Exits

    def exit(self, way: Way = Way.CHECK, detail: str = "", assumption: str | None = None) -> Block:
        assert self.path.checkpoint is not None
        return self.exits.to(self.path.checkpoint, way, self.line(), detail, assumption)

    def leave(self) -> None:
        """The loop is over, and Python goes on from the present instruction."""
        standing = self.standing._replace(stack=tuple(map(self.force, self.standing.stack)))
        self.path.checkpoint = Checkpoint(standing, self.path.types)
        asm.jump(self.exit(Way.END))

    def raising(self) -> Block:
        """The present instruction has had its effect, and has raised."""
        point = Checkpoint(self.standing._replace(stack=tuple(self.path.stack)), self.path.types)
        return self.exits.to(point, Way.RAISE, self.line(), "", None)

    def guard(self, condition: Word, assumption: str | None = None) -> None:
        """Python makes the operation unless the condition holds."""
        if condition.literal is not True:
            asm.require(condition, self.exit(assumption=assumption))

    def assumes(self, assumption: str) -> bool:
        """Whether a rule may take this for granted, and pass its name to `guard`."""
        return assumption not in self._refuted

    def effect(self) -> None:
        """The present instruction is about to do what can't be done twice."""
        self.path.stack = [self.force(value) for value in self.path.stack]
        self.has_effect = True

    def force(self, value: Value) -> Value:
        """Compute what is deferred in it."""
        if isinstance(value.type, Deferred):
            return value.type.force(self)
        if is_deferred(value.type):
            return record(value.type.kind, [self.force(part) for part in value.parts])
        return value

    def serial(self) -> Word:
        """An odd number that no earlier call has given in this run."""
        number = asm.load(I64, self.serials) + 2
        asm.store(number, self.serials)
        return number

    def spend(self, cost: Operand) -> None:
        """Work that only the kernel will know, such as that on an array's elements."""
        self.is_steady = False
        self.burn(cost)

    def burn(self, cost: Operand) -> None:
        asm.store(asm.load(I64, self.fuel) - cost, self.fuel)

    # Variables

    def assign(self, key: Hashable, value: Value) -> None:
        self.storage.variable(key).assign(value)
        if key in self.heap.places:
            self.storage.slot_of(key).write(value)
        elif key in self.facts.observed:
            self.storage.slot_of(key).write(value, self.path.types.get(key) == (value.type,))
        self.path.types = self.path.types | {key: (value.type,)}

    def read(self, traced: Any) -> Value:
        """What the interpreter has found in an object, as it is by now."""
        source = getattr(traced, "source", None)
        if source in self.path.types:
            return self.storage.variable(source).read(self.path.types[source])
        return self.heap.admit(traced)

    def write(self, place: Hashable, value: Value) -> None:
        if not value.type.is_boxed_whole:
            raise Unsupported(f"storing a {value.type.cls.__name__} in an object")
        self.effect()
        self.facts.have_grown |= place not in self.path.types
        self.assign(place, value)

    # Python objects

    def new_pool(self, *others: Value) -> Word:
        """A pool about to be used. What only the stack holds, and `others`, become roots."""
        values = [*self.standing.values(), *self.path.stack, *others]
        if self.path.checkpoint is not None:
            values += self.path.checkpoint.top.values()
        roots = {root.text: root for one in values for root in one.type.roots(one.words)}
        self._temporaries.protect(list(roots.values()))
        return variables.new_pool()

    def adopt(self, owned: Word) -> Word:
        """Keep a new reference for as long as it is in use. Null leaves the call to Python."""
        self.guard(owned.ne(NULL))
        variables.adopt(self.new_pool(), owned)
        return owned

    def own(self, value: Value) -> Value:
        """Keep alive what the value borrows from a container."""
        for root in value.type.roots(value.words):
            cpython.take_gil()
            with asm.when(root.ne(NULL)):
                variables.adopt(self.new_pool(value), cpython.new_reference(root))
        return value

    def may_free(self) -> None:
        self.facts.have_grown |= not self.facts.may_free
        self.facts.may_free = True

    def box_all(self, values: Sequence[Value]) -> list[Word]:
        for value in values:
            if type(value.type) is Record:  # Making a tuple may start a collection.
                self.may_free()
            if not value.type.is_boxed_whole:
                raise Unsupported(f"an argument of type {value.type.cls.__name__}")
        cpython.take_gil()
        return [self.heap.box(value) for value in values]

    def store_places(self) -> None:
        """Write back those that have been assigned since the last time."""

        def body() -> list[Word]:
            for source, cell in self.currents.items():
                place = self.heap.places[source]  # type: ignore[index]
                address = cpython.word_at(self.storage.slot_of(source).tag)
                tag = asm.load(I64, address)
                with asm.when(tag.ne(0)):
                    asm.store(asm.ZERO, address)
                    box = variables.box_slot(tag)
                    with asm.when(box.ne(NULL)):
                        cpython.set_cell(cell, cpython.new_reference(box))
                        cpython.release(self.heap.access(place.set, place, box))
            return []

        if self.currents:
            asm.outlined("store_places", body)

    def are_places_current(self) -> Word:
        """Whether nobody else has assigned one."""

        def body() -> list[Word]:
            same = []
            for source, cell in self.currents.items():
                place = self.heap.places[source]  # type: ignore[index]
                found = self.heap.access(place.get, place)
                same.append(found.eq(cpython.cell(cell)))
                cpython.release(found)
            return [asm.every(same)]

        return asm.outlined("are_places_current", body)[0] if self.currents else asm.TRUE

    def enter_variable(self, key: Hashable, initial: Any) -> None:
        """It takes any type that the loop may leave in it, so one kernel serves after a poll."""
        first, arms = self.heap.admit_any(initial, self.facts.entered.get(key, ())), []
        for block, value in cases(first) if type(first.type) is Union else [(asm.here(), first)]:
            asm.go_to(block)
            self.storage.variable(key).assign(value)
            if key not in self.heap.places:
                self.storage.slot_of(key).write(value)
            arms.append((asm.here(), ()))
        asm.join(arms)
        self.path.types[key] = first.type.parts if type(first.type) is Union else (first.type,)

    def enter_places(self) -> None:
        """In the prologue."""
        for source, place in list(self.heap.places.items()):
            self.enter_variable(source, place.initial)
            cell = self.currents[source] = cpython.program().new_cells(1)
            initial = cpython.given(self.heap.position(place.initial))
            cpython.set_cell(cell, cpython.new_reference(initial))
            cpython.program().holds_gil = True
        asm.require(self.are_places_current(), self.exits.leaving(RETRY, self.exits.last))


def is_deferred(type: Type) -> bool:
    if isinstance(type, Record):
        return any(map(is_deferred, type.parts))
    return isinstance(type, Deferred)
