"""`range`, and iterators as records: a step gives an item and the next record.

Only a loop may hold one, so nothing can tell that the real iterator is made anew at an exit. The
iterator that a kernel is entered with is *opened*: taken apart by its `__reduce__`.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from graphlift.loops import assembly as asm
from graphlift.loops.assembly import Block, Word
from graphlift.loops.containers import Items, settle
from graphlift.loops.heap import Heap
from graphlift.loops.numbers import INT, as_index, new_int
from graphlift.loops.operators import checked
from graphlift.loops.rules import rule
from graphlift.loops.state import Lift
from graphlift.loops.strings import as_text
from graphlift.loops.values import (
    DISPLAY,
    TUPLE,
    Invariant,
    Kind,
    Unsupported,
    Value,
    is_record,
    record,
)
from graphlift.standins.iterators import INDEXING_ITERATOR
from graphlift.trace import values as traced
from graphlift.trace.sequences import tuple_items

_FAR = 1 << 62  # Below this, a range's next item can't overflow.


def _from(start: Callable[[Any], Any]) -> Callable[[Any, int], Any]:
    def make(sequence: Any, at: int) -> Any:
        # A list may have shrunk, and may grow again. Only a longer one has that position.
        missing = max(at + 1 - len(sequence), 0) if type(sequence) is list else 0
        if missing > (start is iter):
            sequence += [None] * missing
        iterator = start(sequence)
        iterator.__setstate__(at)
        if missing > (start is iter):
            del sequence[-missing:]
        return iterator

    return make


RANGE = Kind(range, range)
_COUNTING = Kind(type(iter(range(0))), lambda *bounds: iter(range(*bounds)))
_FORWARDS, _BACKWARDS = Kind(INDEXING_ITERATOR, _from(iter)), Kind(reversed, _from(reversed))
_ENUMERATE = Kind(enumerate, enumerate)
_ZIP, _STRICT_ZIP = Kind(zip, zip), Kind(zip, lambda *parts: zip(*parts, strict=True))
_ITERATORS = _COUNTING, _FORWARDS, _BACKWARDS, _ENUMERATE, _ZIP, _STRICT_ZIP
_OVER_SEQUENCES: dict[type, Kind] = {
    **{type(iter(one)): _FORWARDS for one in ([0], (0,), "", "\u0100", b"")},
    **{INDEXING_ITERATOR: _FORWARDS, reversed: _BACKWARDS, type(reversed([])): _BACKWARDS},
}


class Opened(tuple[Any, ...]):
    """A kind of iterator, and the parts of its record."""

    __slots__ = ()

    def items_left(self) -> int:
        """At most."""
        if inner := [part.items_left() for part in self if type(part) is Opened]:
            return min(inner)
        return len(range(*self[1:])) if self[0] is _COUNTING else len(self[1])


def _references(holder: list[Any], at: int) -> int:
    return sys.getrefcount(holder[at])


_ALONE = _references([object()], 0)


def open_iterator(holder: list[Any], at: int, owners: int = 0) -> Opened | None:
    """None for an unknown kind, or if anything but the holder and so many owners refers to it."""
    if _references(holder, at) > _ALONE + owners:
        return None
    cls = type(holder[at])
    if cls not in (enumerate, zip, _COUNTING.cls) and cls not in _OVER_SEQUENCES:
        return None
    _, parts, *state = holder[at].__reduce__()
    parts = list(parts)
    if cls is _COUNTING.cls:
        rest = parts[0][state[0] :]
        bounds = rest.start, rest.stop, rest.step
        return Opened((_COUNTING, *bounds)) if max(map(abs, bounds)) < _FAR else None
    if cls in _OVER_SEQUENCES:
        return Opened((_OVER_SEQUENCES[cls], parts[0], *state)) if state else None
    for inner in range(len(parts) if cls is zip else 1):
        # An iterator's owner is its enumerate, or the tuple of a zip.
        if (opened := open_iterator(parts, inner, owners=1)) is None:
            return None
        parts[inner] = opened
    kind = _ENUMERATE if cls is enumerate else _STRICT_ZIP if state else _ZIP
    return Opened((kind, *parts)) if parts else None


def admit_iterator(heap: Heap, opened: traced.Value) -> Value:
    if type(opened.real) is not Opened:
        return heap.admit(opened)
    heap.trace.guard_type(opened)
    kind, *parts = tuple_items(heap.trace, opened)
    return record(heap.trace.guard_identity(kind), [admit_iterator(heap, part) for part in parts])


@rule(range)
def _range(lift: Lift, first: Value, /, *rest: Value) -> Value | None:
    if len(rest) > 2:
        return None
    given = [as_index(lift, one) for one in (first, *rest)]
    start, stop, step = (*given, asm.ONE)[:3] if rest else (asm.ZERO, given[0], asm.ONE)
    lift.guard(step.ne(0))
    if step.literal not in (1, -1):
        lift.guard(asm.every((word > -_FAR) & (word < _FAR) for word in (start, stop, step)))
    return record(RANGE, list(map(new_int, (start, stop, step))))


def _as_range(lift: Lift, value: Value) -> Value | None:
    if type(value.type) is Invariant and value.type.cls is range:
        trace, whole = lift.heap.trace, value.type.traced
        getters = [vars(range)[name].__get__ for name in ("start", "stop", "step")]
        return _range(lift, *[lift.heap.admit(trace.computed(one, whole)) for one in getters])
    return value if is_record(value, RANGE) else None


def count_of(start: Word, stop: Word, step: Word) -> Word:
    """How many items such a range has, if the distance fits."""
    distance = asm.select(step > 0, stop - start, start - stop)
    if step.literal not in (1, -1):
        stride = asm.select(step > 0, step, -step)
        return asm.select(distance > 0, (distance - 1).binary("udiv", stride) + 1, 0)
    return asm.select(distance > 0, distance, 0)


@rule(len)
def _length(lift: Lift, value: Value, /) -> Value | None:
    if (found := _as_range(lift, value)) is None:
        return None
    lift.guard(asm.every((word > -_FAR) & (word < _FAR) for word in found.words))
    return new_int(count_of(*found.words))


def _as_sequence(lift: Lift, value: Value) -> Value | None:
    if is_record(value, TUPLE, DISPLAY):
        return settle(lift, value)
    is_list = type(value.type) is Items or value.type.cls is list
    return value if value.type.is_sequence or is_list else as_text(value)


@rule(iter)
def _iterate(lift: Lift, value: Value, /) -> Value | None:
    if is_record(value, *_ITERATORS):
        return value
    if (found := _as_range(lift, value)) is not None:
        return record(_COUNTING, found.parts)
    sequence = _as_sequence(lift, value)
    return sequence and record(_FORWARDS, [sequence, new_int(0)])


@rule(reversed)
def _reverse(lift: Lift, value: Value, /) -> Value | None:
    if (found := _as_range(lift, value)) is not None:
        (start, _, step), count = found.words, lift.call(len, found).word
        bounds = start + (count - 1) * step, start - step, -step
        return record(_COUNTING, list(map(new_int, bounds)))
    sequence = _as_sequence(lift, value)
    return sequence and record(_BACKWARDS, [sequence, new_int(lift.call(len, sequence).word - 1)])


@rule(enumerate)
def _enumerate(lift: Lift, iterable: Value, start: Value | None = None) -> Value:
    first = new_int(0 if start is None else as_index(lift, start))
    return record(_ENUMERATE, [lift.call(iter, iterable), first])


@rule(zip)
def _zip(lift: Lift, first: Value, /, *rest: Value, strict: Value | None = None) -> Value:
    kind = _STRICT_ZIP if strict is not None and lift.known(strict) else _ZIP
    return record(kind, [lift.call(iter, one) for one in (first, *rest)])


def step(lift: Lift, iterator: Value, done: Block) -> tuple[Value, Value]:
    """The next item and the iterator after it. At the end, it jumps to `done`."""
    if not is_record(iterator, *_ITERATORS):
        raise Unsupported("a loop over such an iterator")
    kind, parts = iterator.type.kind, iterator.parts
    if kind is _COUNTING:
        at, stop, stride = iterator.words
        asm.require(asm.select(stride > 0, at < stop, at > stop), done, is_likely=False)
        following = asm.emit(at.type, f"add nsw {at}, {stride.text}")
        return parts[0], record(kind, [new_int(following), *parts[1:]])
    if kind is _FORWARDS or kind is _BACKWARDS:
        sequence, index = parts
        if not _as_sequence(lift, sequence):
            raise Unsupported(f"a loop over a {sequence.type.cls.__name__}")
        asm.require(index.word.below(lift.call(len, sequence).word), done, is_likely=False)
        if is_record(sequence, TUPLE) and not sequence.parts:
            raise Unsupported("a loop over an empty tuple")
        item = lift.call(operator.getitem, sequence, index)
        return item, record(
            kind, [sequence, new_int(index.word + (1 if kind is _FORWARDS else -1))]
        )
    if kind is _ENUMERATE:
        if parts[1].type != INT:
            raise Unsupported("a count that outgrows 64 bits")
        item, inner = step(lift, parts[0], done)
        following = checked(lift, "add", parts[1].word, asm.ONE)
        return record(TUPLE, [parts[1], item]), record(kind, [inner, new_int(following)])
    ends = [done] * len(parts) if kind is _ZIP else list(_strict_ends(lift, parts, done))
    items, inners = zip(*map(step, [lift] * len(parts), parts, ends), strict=True)
    return record(TUPLE, items), record(kind, inners)


def _strict_ends(lift: Lift, parts: list[Value], done: Block) -> Iterator[Block]:
    """Where to go when each is exhausted. All must end with the first, or Python raises."""
    with asm.within(first := asm.new_block()):
        for part in parts[1:]:
            step(lift, part, ended := asm.new_block())
            asm.jump(lift.exit())
            asm.go_to(ended)
        asm.jump(done)
    yield first
    yield from [lift.exit()] * (len(parts) - 1)
