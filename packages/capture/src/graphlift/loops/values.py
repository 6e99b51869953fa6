"""What a slot holds while a nest is lifted: a type, and the registers of a value of that type."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import I64, PTR, Block, Word, Words


class Unsupported(Exception):
    """The kernel must leave this instruction to Python. The argument says what it is."""


@dataclasses.dataclass(frozen=True)
class Type:
    """A *box* is an object that holds a value: as a rule, the very one that Python would have."""

    is_number: ClassVar[bool] = False  # Python's or a library's
    is_sequence: ClassVar[bool] = False  # whether to iterate over it is to index it from zero

    @property
    def is_unboxable(self) -> bool:
        return type(self).unbox is not Type.unbox

    @property
    def cls(self) -> type:
        """The class of the Python object that it stands for."""
        raise NotImplementedError

    @property
    def layout(self) -> tuple[str, ...]:
        """The types of its words."""
        return ()

    @property
    def is_boxed_whole(self) -> bool:
        """If not, `finish` makes the Python object from the box."""
        return True

    @property
    def unboxed(self) -> Type:
        """The type that such an object has once it has been boxed, and is read again."""
        return self

    def box(self, words: Words) -> Word:
        """A new reference, or null if memory has run out. The caller has the GIL."""
        raise NotImplementedError

    def finish(self, box: Any) -> Any:
        return box

    def unbox(self, real: Word, otherwise: Block) -> Words:
        """Check that the object is of this type. The words may borrow from it."""
        raise Unsupported(f"a result of type {self.cls.__name__}")

    def roots(self, words: Words) -> Sequence[Word]:
        """The objects that must stay alive, and must not be reused, while the value does."""
        return ()

    def sample(self, words: Words, size: int) -> Any:
        """An object like it, on which the library can show the type of a result."""
        raise Unsupported(f"an argument of type {self.cls.__name__}")


class Value(NamedTuple):
    type: Any
    words: Words = ()

    @property
    def word(self) -> Word:
        return self.words[0]

    @property
    def parts(self) -> list[Value]:
        """Of a record or a union."""
        return split(self.type.parts, self.words[type(self.type) is Union :])

    def box(self) -> Word:
        """As `Type.box`, out of line."""
        if not self.words:
            return self.type.box(())  # type: ignore[no-any-return]
        return asm.outlined(("box", self.type), lambda *w: [self.type.box(w)], *self.words)[0]

    def sample(self, size: int = 2) -> Any:
        return self.type.sample(self.words, size)


def split(types: Iterable[Type], words: Words) -> list[Value]:
    values, start = [], 0
    for type in types:
        end = start + len(type.layout)
        values.append(Value(type, words[start:end]))
        start = end
    return values


def words_of(values: Iterable[Value]) -> Words:
    return tuple([word for value in values for word in value.words])


@dataclasses.dataclass(frozen=True)
class Constant(Type):
    """One particular object, such as None, a string, a dtype or a C function."""

    real: Any = dataclasses.field(compare=False)
    identity: int

    @property
    def cls(self) -> type:
        return type(self.real)

    def box(self, words: Words) -> Word:
        return cpython.new_reference(cpython.constant(self.real))

    def unbox(self, real: Word, otherwise: Block) -> Words:
        asm.require(real.eq(cpython.constant(self.real)), otherwise)
        return ()

    def sample(self, words: Words, size: int) -> Any:
        return self.real


def constant(real: Any) -> Value:
    return Value(Constant(real, id(real)))


NONE = constant(None)


@dataclasses.dataclass(frozen=True)
class Invariant(Type):
    """An object that was there on entry. The interpreter's value of it tells what is in it."""

    traced: Any
    position: int  # among the kernel's inputs

    @property
    def cls(self) -> type:
        return type(self.traced.real)

    def box(self, words: Words) -> Word:
        return cpython.new_reference(cpython.given(self.position))


@dataclasses.dataclass(frozen=True)
class Kind:
    """What a record stands for. `make` makes that from its parts."""

    cls: type
    make: Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Record(Type):
    """An immutable object with a fixed number of parts. It is boxed as a tuple of them."""

    kind: Kind
    parts: tuple[Type, ...]
    real: type | None = None  # the class of a tuple that exists, whose address is one more word

    @property
    def is_real(self) -> bool:
        return self.real is not None

    @property
    def cls(self) -> type:
        return self.real or self.kind.cls

    @functools.cached_property
    def layout(self) -> tuple[str, ...]:
        return tuple([type for part in self.parts for type in part.layout]) + (PTR,) * self.is_real

    @property
    def unboxed(self) -> Type:
        return Record(self.kind, tuple([part.unboxed for part in self.parts]), self.cls)

    @property
    def is_boxed_whole(self) -> bool:
        is_plain = self.kind.cls in (tuple, list, slice)
        return is_plain and all(one.is_boxed_whole for one in self.parts)

    @property
    def is_unboxable(self) -> bool:
        return self.kind is TUPLE and all(part.is_unboxable for part in self.parts)

    def box(self, words: Words) -> Word:
        if self.is_real:
            return cpython.new_reference(words[-1])
        boxes = [part.box() for part in split(self.parts, words)]
        if self.cls is slice and self.is_boxed_whole:
            return cpython.call(cpython.constant(slice), boxes)
        return cpython.pack(boxes, list if self.cls is list else tuple)

    def finish(self, box: Any) -> Any:
        if self.is_boxed_whole:
            return box
        return self.kind.make(*[one.finish(at) for one, at in zip(self.parts, box, strict=True)])

    def unbox(self, real: Word, otherwise: Block) -> Words:
        asm.require(cpython.is_instance(real, self.cls), otherwise)
        asm.require(cpython.size_of(real).eq(len(self.parts)), otherwise)
        items = [cpython.tuple_item(real, at) for at in range(len(self.parts))]
        pairs = zip(self.parts, items, strict=True)
        return *[word for part, item in pairs for word in part.unbox(item, otherwise)], real

    def roots(self, words: Words) -> Sequence[Word]:
        inner = [root for one in split(self.parts, words) for root in one.type.roots(one.words)]
        return [*inner, words[-1]] if self.is_real else inner

    def sample(self, words: Words, size: int) -> Any:
        return self.kind.make(*[part.sample(size) for part in split(self.parts, words)])


TUPLE = Kind(tuple, lambda *parts: parts)
DISPLAY = Kind(list, lambda *parts: list(parts))  # a list that nothing else refers to yet
SLICE = Kind(slice, slice)
METHOD = Kind(type(TUPLE.__eq__), lambda function, receiver: function.__get__(receiver))


def record(kind: Kind, parts: Sequence[Value]) -> Value:
    return Value(Record(kind, tuple([part.type for part in parts])), words_of(parts))


def is_record(value: Value, *kinds: Kind) -> bool:
    return type(value.type) is Record and value.type.kind in kinds


@dataclasses.dataclass(frozen=True)
class Union(Type):
    """Any of its parts; the first word says which. The lifter branches on that before any use."""

    parts: tuple[Type, ...]

    @property
    def cls(self) -> type:
        return object

    @property
    def layout(self) -> tuple[str, ...]:
        return (I64, *[type for part in self.parts for type in part.layout])

    def box(self, words: Words) -> Word:
        arms = []
        for block, part in cases(Value(self, words)):
            asm.go_to(block)
            box = part.box()
            arms.append((asm.here(), [box]))
        return asm.join(arms)[0]

    def roots(self, words: Words) -> Sequence[Word]:
        parts = split(self.parts, words[1:])
        return [root for one in parts for root in one.type.roots(one.words)]


def has_union(type: Type) -> bool:
    return isinstance(type, Union) or (isinstance(type, Record) and any(map(has_union, type.parts)))


def cases(union: Value) -> list[tuple[Block, Value]]:
    """End the current block with a branch on the union's type, or on that of one in a record."""
    if type(union.type) is Record:
        parts = union.parts
        at = next(at for at, part in enumerate(parts) if has_union(part.type))
        return [
            (block, record(union.type.kind, [*parts[:at], part, *parts[at + 1 :]]))
            for block, part in cases(parts[at])
        ]
    arms = [(asm.new_block(), part) for part in union.parts]
    asm.switch(union.word, {at: block for at, (block, _) in enumerate(arms[1:], 1)}, arms[0][0])
    return arms


def _alternatives(block: Block, value: Value) -> list[tuple[Block, Value]]:
    with asm.within(block):
        return cases(value) if type(value.type) is Union else [(block, value)]


def unbox_any(real: Word, types: Sequence[Type], otherwise: Block) -> Value:
    """An object of any of these types."""
    arms, types = [], list(dict.fromkeys([type.unboxed for type in types]))
    for type in types:
        following = otherwise if type is types[-1] else asm.new_block()
        value = Value(type, type.unbox(real, following))
        arms.append((asm.here(), value))
        asm.go_to(following)
    return either(arms)


def either(arms: Sequence[tuple[Block, Value]]) -> Value:
    """Go on after these blocks, with the value of whichever came before."""
    arms = [arm for block, value in arms for arm in _alternatives(block, value)]
    types = tuple(dict.fromkeys(value.type for _, value in arms))
    if len(types) == 1:
        return Value(types[0], asm.join([(block, value.words) for block, value in arms]))
    spread = []
    for block, value in arms:
        words = [asm.literal(types.index(value.type))]
        for type in types:
            words += value.words if type == value.type else [asm.literal(0, t) for t in type.layout]
        spread.append((block, words))
    return Value(Union(types), asm.join(spread))


@dataclasses.dataclass(frozen=True, eq=False)
class Deferred(Type):
    """An array that is yet to be computed, so that its consumer can fuse it. It is never stored."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def force(self, lift: Any) -> Value:
        raise NotImplementedError
