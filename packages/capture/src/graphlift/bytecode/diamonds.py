"""If-conversion: a test and its arms as one straight line of terms, with a select for each result.

A *diamond* starts at a comparison or a branch, and ends where all its paths meet again. Its arms
may only move values about, read names and attributes, and apply functions. Whether those are really
ints and pure arithmetic depends on the values, which `interp/selection.py` looks at.

Since Python 3.12 the compiler gives each arm its own copy of a short tail that ends in a return or
in a jump back. Such copies come from the same source text, and count as one position.
"""

from __future__ import annotations

import enum
import operator
from typing import Any, NamedTuple, cast

from graphlift import limits
from graphlift.bytecode import primitives
from graphlift.bytecode.code import NULL_BELOW_CALLABLE, Code
from graphlift.bytecode.liveness import parts_of, successors
from graphlift.bytecode.operators import BINARY, COMPARISONS, FUNCTIONS, IN_PLACE
from graphlift.bytecode.ops import METHOD, Apply, Finish, Fixed, Op, Then
from graphlift_native import NULL

TESTS = (*COMPARISONS, primitives.compare_to_bool, bool, operator.not_)
DIVISIONS = (operator.floordiv, operator.mod)
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.and_, *DIVISIONS)
SIGNS = (operator.neg, operator.pos)
_APPLIED = (*TESTS, *ARITHMETIC, *SIGNS, operator.getitem)
_PLAIN_OF = {IN_PLACE[name]: FUNCTIONS[name] for name in BINARY}
_RETURNED = 1 << 62  # the position at which paths that have returned meet


class Kind(enum.Enum):
    """The comment gives a term's argument, and then its operands."""

    SLOT = enum.auto()  # an index into the frame's slots at the start, from the end for the stack
    BOUND = enum.auto()  # nothing; a term that is read as a variable, so it must be bound
    CONSTANT = enum.auto()  # the constant
    GLOBAL = enum.auto()  # the name
    ATTRIBUTE = enum.auto()  # the name; the owner
    TUPLE = enum.auto()  # nothing; the items
    UNPACKED = enum.auto()  # a count; a term that must be a tuple of that many items
    CALL = enum.auto()  # nothing; the function and its arguments
    SELECT = enum.auto()  # nothing; the condition, the term if it is true, and if it is false


class Term(NamedTuple):
    kind: Kind
    argument: Any = None
    operands: tuple[int, ...] = ()  # indices of earlier terms


class Diamond(NamedTuple):
    terms: list[Term]  # all that any path computes, whether it is used or not
    stores: dict[int, int]  # the term of each local variable that is assigned
    pops: int
    pushes: list[int]
    join: int | None  # None if the frame returns the last of `pushes`


class _Unsuitable(Exception):
    """It is no diamond."""


def diamond_at(code: Code, start: int) -> Diamond | None:
    if start not in code.diamonds:
        try:
            code.diamonds[start] = _Converter(code).convert(start)
        except _Unsuitable:
            code.diamonds[start] = None
    return code.diamonds[start]  # type: ignore[no-any-return]


class _Path:
    """What one path has done to the frame's slots."""

    def __init__(self, stores: dict[int, int], pops: int, stack: list[int]) -> None:
        self.stores, self.pops, self.stack = stores, pops, stack

    def fork(self) -> _Path:
        return _Path(dict(self.stores), self.pops, list(self.stack))


class _Converter:
    def __init__(self, code: Code) -> None:
        self.code, self.steps = code, 0
        self.terms: list[Term] = []
        self.numbers: dict[object, int] = {}
        self.originals = _originals(code)

    def convert(self, start: int) -> Diamond:
        join = self._join(start)
        path = self._follow(_Path({}, 0, []), start, join)
        stack = path.stack[-1:] if join == _RETURNED else path.stack
        stores = {} if join == _RETURNED else path.stores
        return Diamond(self.terms, stores, path.pops, stack, None if join == _RETURNED else join)

    def _join(self, start: int) -> int:
        """The first position after a fork that every path reaches."""
        front, has_forked = {start}, False
        while len(front) > 1 or not has_forked:
            front.remove(at := min(front))
            instruction, following = self.code.decode(at)
            returns = parts_of(instruction)[-1][0] is Op.RETURN
            targets = [_RETURNED] if returns else successors(instruction, following)
            has_forked |= len(targets) > 1
            is_test = instruction[0] is Op.APPLY and instruction[1].function in TESTS
            if not targets or min(targets) <= at or (returns and self.code.is_generator):
                raise _Unsuitable
            if not (has_forked or is_test or instruction[0] in (Op.COPY, Op.NOP)):
                raise _Unsuitable
            self._count()
            front.update(self.originals.get(target, target) for target in targets)
        return front.pop()

    def _count(self) -> None:
        self.steps += 1
        if self.steps > limits.DIAMOND_STEPS:
            raise _Unsuitable

    def _follow(self, path: _Path, at: int, join: int) -> _Path:
        while at != join:
            self._count()
            instruction, at = self.code.decode(at)
            for op, argument in parts_of(instruction):
                then = argument.then if op is Op.APPLY else argument
                if op is Op.APPLY:
                    self._apply(path, argument)
                if op is Op.BRANCH or (op is Op.APPLY and then.finish is Finish.BRANCH):
                    return self._fork(path, then, at, join)
                if op is Op.JUMP or op is Op.RETURN:
                    at = argument if op is Op.JUMP else _RETURNED
                elif op is not Op.APPLY:
                    self._step(path, op, argument)
            at = self.originals.get(at, at)
        return path

    def _fork(self, path: _Path, then: Then, following: int, join: int) -> _Path:
        (condition,) = self._pop(path, 1)
        jumped = path.fork()
        self._pop(path, then.pops)
        arms = [
            self._follow(arm, self.originals.get(at, at), join)
            for arm, at in ((jumped, then.target), (path, following))
        ]
        true, false = arms if then.when else arms[::-1]

        def select(*pair: int) -> int:
            return (
                pair[0] if pair[0] == pair[1] else self._term(Kind.SELECT, None, condition, *pair)
            )

        if join == _RETURNED:
            return _Path({}, 0, [select(*self._pop(true, 1), *self._pop(false, 1))])
        for arm, other in ((true, false), (false, true)):
            self._reach(arm, len(arm.stack) + other.pops - arm.pops)
        if len(true.stack) != len(false.stack):
            raise _Unsuitable
        stores = {
            slot: select(self._local(true, slot), self._local(false, slot))
            for slot in true.stores | false.stores
        }
        pairs = zip(true.stack, false.stack, strict=True)
        return _Path(stores, true.pops, [select(*pair) for pair in pairs])

    def _apply(self, path: _Path, apply: Apply) -> None:
        function = _PLAIN_OF.get(apply.function, apply.function)
        if function is primitives.unpack and apply.operands[2] == Fixed(None):
            return self._unpack(path, cast(Fixed, apply.operands[1]).value)
        if function not in _APPLIED or apply.then.finish not in (Finish.PUSH, Finish.BRANCH):
            raise _Unsuitable
        self._reach(path, max([-at for at in apply.operands if isinstance(at, int)], default=0))
        parts = [
            self._constant(at.value) if isinstance(at, Fixed) else path.stack[at]
            for at in (Fixed(function), *apply.operands)
        ]
        self._pop(path, apply.pops)
        is_comparison = function is primitives.compare_to_bool  # Of ints, it gives a bool.
        path.stack.append(self._term(Kind.CALL, None, *parts[is_comparison:]))

    def _unpack(self, path: _Path, count: int) -> None:
        whole = self._term(Kind.UNPACKED, count, *self._pop(path, 1))
        for at in reversed(range(count)):
            item = self._constant(operator.getitem), whole, self._constant(at)
            path.stack.append(self._term(Kind.CALL, None, *item))

    def _step(self, path: _Path, op: Op, argument: Any) -> None:
        stack = path.stack
        if op is Op.LOAD_CONST:
            stack.append(self._constant(argument))
        elif op is Op.LOAD_FAST:
            stack.append(self._local(path, argument))
            self._term(Kind.BOUND, None, stack[-1])
        elif op is Op.STORE_FAST:
            (path.stores[argument],) = self._pop(path, 1)
        elif op is Op.LOAD_GLOBAL:
            self._push_callable(path, self._term(Kind.GLOBAL, argument[0]), argument[1])
        elif op is Op.LOAD_ATTR:
            term = self._term(Kind.ATTRIBUTE, argument[0], *self._pop(path, 1))
            self._push_callable(path, term, argument[1] == METHOD)
        elif op is Op.POP:
            self._pop(path, argument)
        elif op is Op.COPY:
            self._reach(path, argument)
            stack.append(stack[-argument])
        elif op is Op.SWAP:
            self._reach(path, argument)
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif op is Op.BUILD_TUPLE:
            stack.append(self._term(Kind.TUPLE, len(self.terms), *self._pop(path, argument)))
        elif op is Op.CALL and argument[1] == ():
            parts = self._pop(path, argument[0] + 2)
            if parts.pop(0 if NULL_BELOW_CALLABLE else 1) != self._constant(NULL):
                raise _Unsuitable
            stack.append(self._term(Kind.CALL, None, *parts))
        elif op is not Op.NOP:
            raise _Unsuitable

    def _push_callable(self, path: _Path, term: int, with_null: bool) -> None:
        pair = [self._constant(NULL), term] if with_null else [term]
        path.stack += pair if NULL_BELOW_CALLABLE else pair[::-1]

    def _local(self, path: _Path, slot: int) -> int:
        return path.stores[slot] if slot in path.stores else self._term(Kind.SLOT, slot)

    def _reach(self, path: _Path, depth: int) -> None:
        """Take as much of the stack at the start as it needs to have that many items."""
        while len(path.stack) < depth:
            path.pops += 1
            path.stack.insert(0, self._term(Kind.SLOT, -path.pops))

    def _pop(self, path: _Path, count: int) -> list[int]:
        self._reach(path, count)
        return [path.stack.pop() for _ in range(count)][::-1]

    def _constant(self, value: object) -> int:
        return self._term(Kind.CONSTANT, value)

    def _term(self, kind: Kind, argument: Any, *operands: int) -> int:
        """Equal terms are one, as no path changes what another term reads."""
        key = kind, id(argument) if kind is Kind.CONSTANT else argument, operands
        if key not in self.numbers:
            self.numbers[key] = len(self.terms)
            self.terms.append(Term(kind, argument, operands))
        return self.numbers[key]


def _originals(code: Code) -> dict[int, int]:
    """For each instruction of a copied tail, the position of that instruction in the last copy."""
    positions, at, listing = list(code.real.co_positions()), 0, []
    while 2 * at < len(code.units):
        listing.append((at, *code.decode(at)))
        at = listing[-1][2]
    last: dict[object, int] = {}
    originals: dict[int, int] = {}
    tail: int | None = None  # the original of the next instruction, if that is in a tail
    for at, instruction, following in reversed(listing):
        op, argument = parts_of(instruction)[-1]
        text = code.units[2 * at : 2 * following], positions[at]
        key: object
        if op is Op.LOOP:
            key = argument
        elif op is Op.RETURN:
            key = text, None
        elif tail is not None and successors(instruction, following) == [following]:
            key = text, tail
        else:
            tail = None
            continue
        handler = code.handler(at)
        tail = originals[at] = last.setdefault((key, handler and handler.target), at)
    return originals
