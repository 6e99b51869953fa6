"""What a kernel knows of CPython: the objects that it was given, the GIL, and the C API.

A kernel is called with two Python objects. The *inputs* are a tuple. The *cells* are a list, in
which it leaves its results and keeps the objects that it owns, so Python always frees them.

It starts with the GIL. At each poll it lets go of the GIL unless it has needed it since the last.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from typing import Any

from graphlift.loops import assembly as asm
from graphlift.loops.assembly import I32, I64, NULL, ONE, PTR, RUN, VOID, ZERO, Operand, Word

HEADER = object.__basicsize__  # bytes before an object's own fields
_SIZE, _ITEMS = HEADER, HEADER + 8  # in a list
_TUPLE_ITEMS = tuple.__basicsize__
_INVARIANT = ", !invariant.load !1"


class Field(enum.IntEnum):
    """The first words of the run's state. Slots come after them, and roots before."""

    INPUTS = 0
    CONSTANTS = enum.auto()
    CELLS = enum.auto()
    THREAD = enum.auto()  # the thread's state, while the GIL is released
    NEEDED = enum.auto()  # whether the GIL has been needed since the last poll
    START = enum.auto()  # the time of the first poll
    SLICE = enum.auto()  # nanoseconds after which the kernel should come back
    WORK = enum.auto()  # what it has saved, in instructions of plain Python
    EXIT = enum.auto()


class Cell(enum.IntEnum):
    """The first cells."""

    EXIT = 0
    WORK = enum.auto()
    ERROR = enum.auto()  # what a call of the library has raised
    KEPT = enum.auto()  # a list of objects that must outlive the run
    VIEWS = enum.auto()  # a dict of the objects made for views, by their serial numbers


class Program(asm.Module):
    """A kernel's module, with what it needs at run time."""

    def __init__(self) -> None:
        super().__init__()
        self.constants: list[Any] = []
        self._positions: dict[int, int] = {}
        self.words, self.cells, self.roots = len(Field), len(Cell), 0
        self.holds_gil = False  # whether it reads Python objects that other threads could change

    def position(self, real: Any) -> int:
        if id(real) not in self._positions:
            self._positions[id(real)] = len(self.constants)
            self.constants.append(real)
        return self._positions[id(real)]

    def new_words(self, count: int) -> int:
        self.words += count
        return self.words - count

    def new_cells(self, count: int) -> int:
        self.cells += count
        return self.cells - count

    def new_root(self) -> int:
        self.roots += 1
        return -self.roots


def program() -> Program:
    return asm.module()  # type: ignore[return-value]


def word_at(position: Operand) -> Word:
    return asm.offset(RUN, position, I64)


def read(field: Field, type: str = I64) -> Word:
    return asm.load(type, word_at(int(field)))


def write(field: Field, word: Word) -> None:
    asm.store(word, word_at(int(field)))


def late(name: str) -> Word:
    """A number that is known only once the whole nest is lifted."""
    return asm.load(I64, Word(PTR, f"@{name}"))


def tuple_item(real: Word, at: Operand) -> Word:
    return asm.load(PTR, asm.offset(asm.offset(real, _TUPLE_ITEMS), at, PTR), _INVARIANT)


def list_item(real: Word, at: Operand) -> Word:
    """Its address."""
    return asm.offset(asm.load(PTR, asm.offset(real, _ITEMS)), at, PTR)


def size_of(sequence: Word) -> Word:
    return asm.load(I64, asm.offset(sequence, _SIZE))


def constant(real: Any) -> Word:
    return tuple_item(read(Field.CONSTANTS, PTR), program().position(real))


def given(position: int) -> Word:
    return tuple_item(read(Field.INPUTS, PTR), position)


def cell(position: Operand) -> Word:
    return asm.load(PTR, list_item(read(Field.CELLS, PTR), position))


def set_cell(position: Operand, owned: Word) -> None:
    api("PyList_SetItem", I32, read(Field.CELLS, PTR), ZERO.like(position), owned)


def class_of(real: Word) -> Word:
    return asm.load(PTR, asm.offset(real, HEADER - 8))


def is_instance(real: Word, cls: type) -> Word:
    """Exactly, and not of a subclass."""
    return class_of(real).eq(constant(cls))


def is_unshared(real: Word) -> Word:
    return asm.load(I32, real).eq(1)


def api(name: str, result: str, *args: Word, traits: str = "") -> Word:
    address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    return asm.extern(name, result, *args, traits=traits, address=address or 0)


def new_reference(real: Word) -> Word:
    api("Py_IncRef", VOID, real)
    return real


def release(*owned: Word) -> None:
    for real in owned:
        api("Py_DecRef", VOID, real)


def keep(real: Word) -> None:
    api("PyList_Append", I32, cell(int(Cell.KEPT)), real)


def has_error() -> Word:
    return api("PyErr_Occurred", PTR).ne(NULL)


def pack(owned: Sequence[Word], cls: type = tuple) -> Word:
    """A new tuple or list. Null, as any of the items may be, if memory has run out."""
    prefix = "PyTuple" if cls is tuple else "PyList"
    packed = api(f"{prefix}_New", PTR, asm.literal(len(owned)))
    is_whole = asm.every(real.ne(NULL) for real in (packed, *owned))

    def fill() -> list[Word]:
        for at, real in enumerate(owned):
            api(f"{prefix}_SetItem", I32, packed, asm.literal(at), real)
        return [packed]

    def abandon() -> list[Word]:
        release(packed, *owned)
        return [NULL]

    return asm.choose(is_whole, fill, abandon, is_likely=True)[0]


def call(function: Word, owned: Sequence[Word], names: tuple[str, ...] = ()) -> Word:
    """Call with new references, which are released. `names` are those of the last arguments."""
    array = asm.local(PTR, len(owned) or 1)
    for at, real in enumerate(owned):
        asm.store(real, asm.offset(array, at, PTR))
    count, keywords = asm.literal(len(owned) - len(names)), constant(names) if names else NULL
    (result,) = asm.choose(
        asm.every(real.ne(NULL) for real in owned),
        lambda: [api("PyObject_Vectorcall", PTR, function, array, count, keywords)],
        lambda: [NULL],
        is_likely=True,
    )
    release(*owned)
    return result


def put_error_aside() -> None:
    """Move the pending exception, if there is one, to its cell."""

    def body() -> list[Word]:
        with asm.when(has_error()):
            parts = [asm.local(PTR) for _ in range(3)]
            api("PyErr_Fetch", VOID, *parts)
            api("PyErr_NormalizeException", VOID, *parts)
            cls, error, traceback = (asm.load(PTR, part) for part in parts)
            with asm.when(traceback.ne(NULL)):
                api("PyException_SetTraceback", I32, error, traceback)
            release(cls, traceback)
            set_cell(int(Cell.ERROR), error)
        return []

    asm.outlined("put_error_aside", body)


def take_gil() -> None:
    def body() -> list[Word]:
        thread = read(Field.THREAD, PTR)
        with asm.when(thread.ne(NULL), is_rare=True):
            api("PyEval_RestoreThread", VOID, thread)
            write(Field.THREAD, NULL)
        write(Field.NEEDED, ONE)
        return []

    asm.outlined("take_gil", body)


def poll(spent: Word) -> Word:
    """Book the work, and offer the GIL. Gives how many time slices have passed."""

    def body(spent: Word) -> list[Word]:
        write(Field.WORK, read(Field.WORK) + spent)
        is_needed = (read(Field.NEEDED) | late("holds_gil")).ne(0)
        with asm.when(~is_needed & read(Field.THREAD, PTR).eq(NULL)):
            write(Field.THREAD, api("PyEval_SaveThread", PTR))
        write(Field.NEEDED, ZERO)
        time = asm.local(I64, 2)
        asm.extern("timespec_get", I32, time, asm.literal(1, I32))
        now = asm.load(I64, time) * 10**9 + asm.load(I64, asm.offset(time, 8))
        start = read(Field.START)
        start = asm.select(start.eq(0), now, start)
        write(Field.START, start)
        return [(now - start).binary("udiv", read(Field.SLICE))]  # Huge, if the clock was set back.

    return asm.outlined("poll", body, spent)[0]
