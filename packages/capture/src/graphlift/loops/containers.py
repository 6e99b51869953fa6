"""Tuples and lists.

A short tuple is a record. A list is always the real object, which the kernel reads and writes in
place while it keeps the GIL. The class of each item is checked as it is read, against those that
were in the list on entry and those that the nest stores.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from types import MethodDescriptorType
from typing import Any

from graphlift import limits
from graphlift.bytecode import primitives
from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import I32, NULL, PTR, Block, Word, Words
from graphlift.loops.numbers import FLOAT, INT, as_index, new_bool, new_int, truth
from graphlift.loops.rules import Inline, attributes, judge, rule, type_of
from graphlift.loops.state import Lift
from graphlift.loops.values import (
    DISPLAY,
    METHOD,
    NONE,
    SLICE,
    TUPLE,
    Invariant,
    Record,
    Type,
    Unsupported,
    Value,
    constant,
    either,
    is_record,
    record,
    unbox_any,
)
from graphlift.loops.variables import Types
from graphlift.trace.sequences import items_of

_SAMPLED, _DEPTH = 4, 3  # items that are looked at from each end; containers within containers


@dataclasses.dataclass(frozen=True)
class Reference(Type):
    """An object that the kernel holds by its address."""

    kind: type

    @property
    def cls(self) -> type:
        return self.kind

    @property
    def layout(self) -> tuple[str, ...]:
        return (PTR,)

    def box(self, words: Words) -> Word:
        return cpython.new_reference(words[0])

    def unbox(self, real: Word, otherwise: Block) -> Words:
        asm.require(cpython.is_instance(real, self.kind), otherwise)
        return (real,)

    def roots(self, words: Words) -> Sequence[Word]:
        return words


@dataclasses.dataclass(frozen=True)
class Items(Reference):
    """A list, or a long tuple."""

    items: Types = ()


@judge
def _type_of_container(real: Any, depth: int = _DEPTH) -> Type | None:
    cls = type(real)
    if cls is not list and cls is not tuple:
        return type_of(real) if depth < _DEPTH else None
    if not depth:
        return None
    if cls is tuple and len(real) <= limits.LIFTED_TUPLE:
        parts: Any = tuple([_type_of_container(item, depth - 1) for item in real])
        return None if None in parts else Record(TUPLE, parts, tuple)
    found = [_type_of_container(item, depth - 1) for item in real[:_SAMPLED] + real[-_SAMPLED:]]
    if None in found and len(real) <= limits.LIFTED_TUPLE:
        return None  # It is an invariant, and so is each of its objects.
    return Items(cls, tuple(dict.fromkeys(filter(None, found))))


def settle(lift: Lift, value: Value) -> Value:
    """Give it a form that may be used twice: no array in it is deferred, and no list a display."""
    value = lift.force(value)
    if type(value.type) is not Record or value.type.is_real:
        return value
    parts = [settle(lift, part) for part in value.parts]
    if value.type.kind is not DISPLAY:
        return record(value.type.kind, parts)
    return _new_list(lift, cpython.pack(lift.box_all(parts), list), [part.type for part in parts])


def share(lift: Lift, value: Value) -> Value:
    """`settle`, for a value that gets a name. An iterator is a record, so it can have none."""
    if _holds_iterator(value.type):
        raise Unsupported("an iterator that isn't used at once")
    return settle(lift, value)


def _holds_iterator(type: Type) -> bool:
    if not isinstance(type, Record):
        return False
    return hasattr(type.cls, "__next__") or any(map(_holds_iterator, type.parts))


def _new_list(lift: Lift, owned: Word, items: Sequence[Type]) -> Value:
    lift.may_free()
    return Value(Items(list, tuple(dict.fromkeys(items))), (lift.adopt(owned),))


def position(lift: Lift, index: Word, size: Word) -> Word:
    """An index that may count from the end, checked."""

    def from_end() -> list[Word]:
        lift.guard((at := index + size).below(size))
        return [at]

    if index.literal is None:
        return asm.choose(index.below(size), lambda: [index], from_end, is_likely=True)[0]
    if index.literal < 0:
        return from_end()[0]
    lift.guard(index < size)
    return index


def _size(container: Value) -> Word:
    cpython.program().holds_gil |= container.type.cls is list
    return cpython.size_of(container.word)


def _item(lift: Lift, container: Value, at: Word) -> tuple[Word, Value]:
    types = *container.type.items, *lift.facts.items.get(container.type, ())
    if not types:
        raise Unsupported(f"an item of a {container.type.cls.__name__} of objects")
    if container.type.cls is tuple:
        real = cpython.tuple_item(container.word, at)
    else:
        real = asm.load(PTR, cpython.list_item(container.word, at))
    return real, unbox_any(real, tuple(dict.fromkeys(types)), lift.exit())


def _boxed_for(lift: Lift, container: Value, item: Value) -> Word:
    item = share(lift, item)
    known = lift.facts.items.get(container.type, ())
    if item.type not in known and item.type.is_unboxable:
        lift.facts.items[container.type], lift.facts.have_grown = (*known, item.type), True
    _change(lift, container)
    point, real = lift.loaded.get(item, (None, NULL))
    if point is lift.path.checkpoint and not (lift.facts.may_free or lift.activation.code.hidden):
        return cpython.new_reference(real)
    (box,) = lift.box_all([item])
    lift.guard(box.ne(NULL))
    return box


def fixed_items(lift: Lift, value: Value) -> Value:
    """A short list of objects as a tuple of its items. No kernel changes such a list."""
    if type(value.type) is not Invariant or value.type.cls is not list:
        return value
    heap = lift.heap
    lift.facts.have_grown |= value.type.position not in heap.fixed_lists
    heap.fixed_lists.add(value.type.position)
    items = items_of(heap.trace, value.type.traced).whole(heap.trace)
    if len(items) > limits.LIFTED_TUPLE:
        raise Unsupported("a long list of objects")
    return record(TUPLE, list(map(heap.admit, items)))


def _change(lift: Lift, container: Value) -> None:
    cpython.program().holds_gil = True
    lift.guard(
        asm.every(container.word.ne(cpython.given(at)) for at in sorted(lift.heap.fixed_lists))
    )
    lift.effect()


def _is_list(value: Value) -> bool:
    return type(value.type) is Items and value.type.cls is list


def _is_index(value: Value) -> bool:
    return value.type.is_number and hasattr(value.type.cls, "__index__")


@rule(len)
def _length(lift: Lift, container: Value, /) -> Value | None:
    if is_record(container := fixed_items(lift, container), TUPLE, DISPLAY):
        return new_int(len(container.parts))
    return new_int(_size(container)) if type(container.type) is Items else None


@rule(bool)
def _is_filled(lift: Lift, container: Value, /) -> Value | None:
    size = _length(lift, container)
    return size and new_bool(size.word.ne(0))


@rule(operator.getitem)
def _get_item(lift: Lift, container: Value, index: Value, /) -> Value | None:
    if type(container.type) is Items and _is_index(index):
        real, item = _item(lift, container, position(lift, as_index(lift, index), _size(container)))
        if item.type == FLOAT and any(FLOAT in types for types in lift.facts.items.values()):
            lift.guard(item.word.eq(item.word))  # A list finds a NaN only by its identity.
        if item.words:
            lift.loaded[item] = lift.path.checkpoint, real
        return lift.own(item) if lift.facts.may_free else item
    if _is_list(container) and is_record(index, SLICE):
        (key,) = lift.box_all([index])
        lift.guard(key.ne(NULL))
        owned = cpython.api("PyObject_GetItem", PTR, container.word, key)
        cpython.release(key)
        lift.spend(_size(container))
        stored = lift.facts.items.get(container.type, ())
        return _new_list(lift, owned, [*container.type.items, *stored])
    if _is_index(index):
        container = fixed_items(lift, container)
    if not is_record(container, TUPLE, DISPLAY):
        return None
    if is_record(index, SLICE):
        bounds = list(map(lift.known, index.parts))
        if bounds[2] == 0 or not all(one is None or type(one) is int for one in bounds):
            return None
        return record(container.type.kind, container.parts[slice(*bounds)])
    if not _is_index(index) or not (parts := container.parts):
        return None
    at = position(lift, as_index(lift, index), asm.literal(len(parts)))
    if at.literal is not None and 0 <= at.literal < len(parts):
        return parts[int(at.literal)]
    blocks = [asm.new_block() for _ in parts]
    asm.switch(at, dict(enumerate(blocks[1:], 1)), blocks[0])
    return either(list(zip(blocks, parts, strict=True)))


def _outlive(lift: Lift, container: Value, at: Word) -> Value:
    """An item is about to be dropped. A variable may borrow from it, and it must run no code."""
    real, item = _item(lift, container, at)
    if item.type.roots(item.words) and not lift.facts.may_free:
        cpython.keep(real)
    return item


@rule(operator.setitem)
def _set_item(lift: Lift, container: Value, index: Value, item: Value, /) -> Value | None:
    if not _is_list(container) or not _is_index(index):
        return None
    at = position(lift, as_index(lift, index), _size(container))
    _outlive(lift, container, at)
    box = _boxed_for(lift, container, item)
    lift.guard(cpython.api("PyList_SetItem", I32, container.word, at, box).eq(0))
    return NONE


@rule(list.append)
def _append(lift: Lift, container: Value, item: Value, /) -> Value | None:
    if not _is_list(container):
        return None
    box = _boxed_for(lift, container, item)
    status = cpython.api("PyList_Append", I32, container.word, box)
    cpython.release(box)
    lift.guard(status.eq(0))
    return NONE


@rule(list.pop)
def _pop(lift: Lift, container: Value, index: Value | None = None, /) -> Value | None:
    if not _is_list(container):
        return None
    lift.may_free()
    size = _size(container)
    at = position(lift, as_index(lift, index or new_int(-1)), size)
    item = lift.own(_outlive(lift, container, at))
    _change(lift, container)
    lift.spend((size - at).binary("lshr", 5))
    lift.guard(cpython.api("PyList_SetSlice", I32, container.word, at, at + 1, NULL).eq(0))
    return item


@rule(operator.mul)
def _repeat(lift: Lift, display: Value, count: Value, /) -> Value | None:
    if not is_record(display, DISPLAY) or count.type != INT:
        return None
    one = settle(lift, display)
    lift.spend(asm.select(count.word > 0, count.word, 0))
    owned = cpython.api("PySequence_Repeat", PTR, one.word, count.word)
    return _new_list(lift, owned, one.type.items)


@rule(operator.add, operator.iadd)
def _concatenate(lift: Lift, a: Value, b: Value, /) -> Value | None:
    if not is_record(a, TUPLE, DISPLAY) or not is_record(b, a.type.kind):
        return None
    if len(parts := a.parts + b.parts) > limits.LIFTED_TUPLE:
        raise Unsupported("a tuple that keeps growing")
    return record(a.type.kind, parts)


@rule(tuple, list, takes_function=True)
def _convert(cls: type, lift: Lift, items: Value, /) -> Value | None:
    if not is_record(items, TUPLE, DISPLAY):
        return None
    if cls is tuple and items.type.cls is tuple:
        return items
    return record(TUPLE if cls is tuple else DISPLAY, items.parts)


@rule(list.copy)
def _copy(lift: Lift, container: Value, /) -> Value | None:
    return _get_item(lift, container, record(SLICE, [NONE] * 3)) if _is_list(container) else None


@rule(primitives.unpack)
def _unpack(lift: Lift, items: Value, before: Value, after: Value, /) -> Value | Inline | None:
    count = lift.known(before)
    if after != NONE:
        return None
    if is_record(items, TUPLE, DISPLAY):
        return record(TUPLE, items.parts[::-1]) if len(items.parts) == count else None
    if not items.type.is_sequence and type(items.type) is not Items:
        return None
    lift.guard(lift.call(len, items).word.eq(count))
    parts = [lift.call(operator.getitem, items, new_int(at)) for at in range(count)]
    return record(TUPLE, parts[::-1])


def _is_equal(lift: Lift, a: Value, b: Value) -> Word:
    """As a container compares its items: by identity first, which only a NaN could tell."""
    for value in (a, b):
        for word in value.words if value.type.is_number else ():
            lift.guard(word.eq(word))
    return truth(lift, lift.call(operator.eq, a, b))


@rule(operator.eq, operator.ne, takes_function=True)
def _compare(function: Any, lift: Lift, a: Value, b: Value, /) -> Value | None:
    if not is_record(a, TUPLE) or not is_record(b, TUPLE):
        return None
    is_equal = asm.literal(len(a.parts) == len(b.parts), asm.I1)
    for one, other in zip(a.parts, b.parts, strict=False):
        is_equal &= _is_equal(lift, one, other)
    return new_bool(is_equal if function is operator.eq else ~is_equal)


@rule(operator.contains)
def _contains(lift: Lift, container: Value, item: Value, /) -> Value | None:
    if not is_record(container, TUPLE, DISPLAY):
        return None
    return new_bool(asm.some([_is_equal(lift, part, item) for part in container.parts]))


@attributes(Record)
def _field(lift: Lift, owner: Value, name: str) -> Value | None:
    """Of a library's named tuple."""
    fields = getattr(owner.type.real, "_fields", ())
    return owner.parts[fields.index(name)] if name in fields else None


@attributes(Items)
def method_of(lift: Lift, owner: Value, name: str) -> Value | None:
    method = vars(owner.type.cls).get(name)
    return (
        record(METHOD, [constant(method), owner]) if type(method) is MethodDescriptorType else None
    )
