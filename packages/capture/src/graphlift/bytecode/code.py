"""A code object as capture sees it: its slots, its handlers and its instructions, read lazily."""

from __future__ import annotations

import inspect
import opcode
import os
import sys
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from graphlift.bytecode import py311, py312, py313, py314, py315
from graphlift.bytecode.ops import Instruction, Op
from graphlift.bytecode.reader import Local, Raw
from graphlift.pristine import shield

shield(globals())

_DECODER = {11: py311, 12: py312, 13: py313, 14: py314, 15: py315}[sys.version_info.minor].DECODER
_PRELUDE = ("MAKE_CELL", "COPY_FREE_VARS", "RETURN_GENERATOR", "NOP")
_COROUTINE = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
_BACKWARD = frozenset(
    at for name, at in opcode.opmap.items() if "BACKWARD" in name and "NO_INTERRUPT" not in name
)
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

NULL_BELOW_CALLABLE = sys.version_info < (3, 13)
ITERATOR_SLOTS = 1 if sys.version_info < (3, 15) else 2  # The iterator is in the lowest of them.


LOCAL_OPCODES = frozenset(
    at for at, name in enumerate(opcode.opname) if type(_DECODER.get(name)) is Local
)


def is_ours(code: CodeType) -> bool:
    """Whether this is graphlift's code, which stands in for C code and so shows no frame."""
    return code.co_filename.startswith(_OUR_FOLDER)


class Handler(NamedTuple):
    """An entry of the exception table."""

    start: int
    end: int
    target: int
    depth: int
    keeps_position: bool


class Code:
    """What is known of one code object. It holds that object weakly, as it is cached by it."""

    def __init__(self, code: CodeType) -> None:
        self._real = weakref.ref(code)
        self.units = code.co_code
        self.hidden = is_ours(code)
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.is_coroutine = bool(code.co_flags & _COROUTINE)
        self.has_varargs = bool(code.co_flags & inspect.CO_VARARGS)
        self.has_varkeywords = bool(code.co_flags & inspect.CO_VARKEYWORDS)
        self.positional = code.co_argcount
        self.named = code.co_argcount + code.co_kwonlyargcount
        self.parameters = self.named + self.has_varargs + self.has_varkeywords
        local = code.co_varnames
        self.keywords = {local[at]: at for at in range(code.co_posonlyargcount, self.named)}
        owned = local + tuple(name for name in code.co_cellvars if name not in local)
        self.names = owned + code.co_freevars
        self.size = len(self.names)
        self.first_free = len(owned)
        self.cells: list[int] = []  # slots that are wrapped in a cell on entry
        self.start = 0  # where the body begins, with the cells in place
        while (raw := Raw(code, self.units, self.start)).name in _PRELUDE:
            if raw.name == "MAKE_CELL":
                self.cells.append(raw.arg)
            self.start = raw.next
        # Since 3.15 a generator expression gets its own iterator, before it becomes a generator.
        self.starts_with_iterator = raw.name == "RESUME" and raw.arg & 7 == 4
        while self.starts_with_iterator and raw.name != "RETURN_GENERATOR":
            raw.fuse()
            self.start = raw.next
        self._table = list(_handlers(code))
        self.handlers = [entry for entry in self._table if not self._is_implicit(entry)]
        self.is_class_body = not code.co_flags & inspect.CO_OPTIMIZED
        self.laps: Any = None  # the run-time count of its loops' iterations
        self.nests: Any = None  # what `loops.py` has found
        self.diamonds: dict[int, Any] = {}  # what `diamonds.py` has, by position
        self._loops: list[range] | None = None
        self.linked: dict[int, Any] = {}  # position -> what the interpreter made of it
        self._lines: list[int] | None = None

    @property
    def real(self) -> CodeType:
        code = self._real()
        assert code is not None
        return code

    def decode(self, at: int) -> tuple[Instruction, int]:
        """The neutral instruction at a position, and the position after it."""
        raw = Raw(self.real, self.units, at)
        decode = _DECODER.get(raw.name)
        instruction = (Op.UNSUPPORTED, raw.name) if decode is None else decode(raw)
        return instruction, raw.next

    def handler(self, at: int) -> Handler | None:
        for entry in self.handlers:
            if entry.start <= at < entry.end:
                return entry
        return None

    def depth_kept(self, at: int) -> int:
        """How much of the stack CPython needs in order to raise an error here."""
        return next((entry.depth for entry in self._table if entry.start <= at < entry.end), 0)

    def converts_stop(self, at: int) -> bool:
        """Whether a StopIteration that leaves a generator from here becomes a RuntimeError."""
        return at >= self.start or sys.version_info < (3, 12)

    def is_in_loop(self, at: int) -> bool:
        """Whether a later jump leads back over this position."""
        return self.loop_depth(at) > 0

    def loop_depth(self, at: int) -> int:
        """How many places the later jumps lead back to, over this position."""
        if self._loops is None:
            loops, position = [], 0
            end = 0 if _BACKWARD.isdisjoint(self.units[::2]) else len(self.units) // 2
            while position < end:
                raw = Raw(self.real, self.units, position)
                if opcode.opmap[raw.name] in _BACKWARD:
                    loops.append(range(raw.backward, raw.next))
                position = raw.next
            self._loops = loops
        return len({loop.start for loop in self._loops if at in loop})

    def line(self, at: int) -> int:
        if self._lines is None:
            lines, last = [], self.real.co_firstlineno
            for start, end, line in self.real.co_lines():
                last = last if line is None else line
                lines += [last] * ((end - start) // 2)
            self._lines = lines
        return self._lines[at]

    def delegation(self, resume_at: int) -> int | None:
        """Where the SEND is, if a generator that resumes at this position is in `yield from`."""
        raw = Raw(self.real, self.units, resume_at)
        if raw.name != "RESUME" or raw.arg & 3 < 2:
            return None
        at = resume_at - 2
        while not self.units[2 * at]:
            at -= 1
        return at

    def _is_implicit(self, entry: Handler) -> bool:
        """Since 3.12 a handler around a generator's body converts StopIteration, as we do."""
        raw = Raw(self.real, self.units, entry.target)
        return raw.name == "CALL_INTRINSIC_1" and raw.arg == 3


def _handlers(code: CodeType) -> Iterator[Handler]:
    numbers, number = [], 0
    for byte in code.co_exceptiontable:
        number = number << 6 | byte & 63
        if not byte & 64:
            numbers.append(number)
            number = 0
    for at in range(0, len(numbers), 4):
        start, length, target, depth = numbers[at : at + 4]
        yield Handler(start, start + length, target, depth >> 1, bool(depth & 1))


_CACHE: dict[int, Code] = {}  # by identity: equal code objects can differ in file and lines


def code_of(code: CodeType) -> Code:
    known = _CACHE.get(id(code))
    if known is None:
        fresh = Code(code)
        known = _CACHE.setdefault(id(code), fresh)
        if known is fresh:
            weakref.finalize(code, _CACHE.pop, id(code), None).atexit = False
    return known


class Line(NamedTuple):
    """A place in the user's code."""

    code: CodeType
    at: int

    @property
    def file(self) -> str:
        return self.code.co_filename

    @property
    def number(self) -> int:
        return code_of(self.code).line(self.at)

    def __str__(self) -> str:
        return f"{self.file}:{self.number} in {self.code.co_qualname}"

    def __repr__(self) -> str:
        return str(self)
