"""Guards on one value: its type, identity, value, length, keys and presence."""

from __future__ import annotations

import collections
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from graphlift_native import program_format as op
from graphlift_sources import Source, attribute, computed, dict_keys, is_index, label, local

from .guard import Difference, Guard, Speller
from .lowering import Lowering
from .values import show, value_identity

_SIZED: tuple[Any, ...] = (list, tuple, dict, set, frozenset, collections.deque, str, bytes)
_KEYED = (dict, set, frozenset)
_KEYS_OF_SLOT = dict_keys(local("mapping", 0))


def referent(reference: weakref.ref[Any]) -> Any:
    value = reference()
    if value is None:
        raise ReferenceError("the object it refers to is dead")
    return value


def show_referent(reference: weakref.ref[Any]) -> str:
    value = reference()
    return "<dead object>" if value is None else show(value)


def _show_type(value: object) -> str:
    return f"a value of type {label(type(value))}"


class TypeIs(Guard):
    """The value's type is exactly `cls`, which is held weakly."""

    __slots__ = ("_reference",)

    def __init__(self, source: Source, cls: type) -> None:
        if not issubclass(type(cls), type):
            raise TypeError(f"TypeIs needs a class, not {_show_type(cls)}")
        self.source = source
        self._reference = reference = weakref.ref(cls)
        self.key = (TypeIs, source, id(reference))  # An object has one plain weak reference.

    @property
    def cls(self) -> type | None:
        """None once the class is dead."""
        return self._reference()

    def arguments(self) -> tuple[Any, ...]:
        return self.source, referent(self._reference)

    def emit(self, program: Lowering) -> None:
        program.check(op.TYPE_IS, self.source, program.watch(self._reference))

    def expected(self) -> str:
        return show_referent(self._reference)

    def found(self, values: Sequence[Any]) -> str:
        return label(type(values[0]))

    def difference(self, values: Sequence[Any]) -> Difference:
        return super().difference(values)._replace(aspect="type")

    def text(self, spell: Speller = str) -> str:
        return f"type({spell(self.source)}) is {self.expected()}"


class Is(Guard):
    """The value is this very object, which is held weakly if it can be."""

    __slots__ = ("_held", "_weak")

    def __init__(self, source: Source, obj: object) -> None:
        self.source = source
        self._weak = weak = type(obj).__weakrefoffset__ != 0
        self._held: Any = weakref.ref(obj) if weak else obj
        self.key = (Is, source, weak, id(self._held))

    def arguments(self) -> tuple[Any, ...]:
        return self.source, referent(self._held) if self._weak else self._held

    def emit(self, program: Lowering) -> None:
        if self._weak:
            program.check(op.IS_WEAK, self.source, program.watch(self._held))
        else:
            program.check(op.IS, self.source, self._held)

    def expected(self) -> str:
        return show_referent(self._held) if self._weak else show(self._held)

    def found(self, values: Sequence[Any]) -> str:
        text = show(values[0])
        return f"another {text}" if text == self.expected() else text


class Equals(Guard):
    """The value equals this immutable one, with the same types throughout and floats by bits."""

    __slots__ = ("value",)

    def __init__(self, source: Source, value: object) -> None:
        self.source = source
        self.value = value
        self.key = (Equals, source, value_identity(value))

    def arguments(self) -> tuple[Any, ...]:
        return self.source, self.value

    def emit(self, program: Lowering) -> None:
        program.check(op.EQUALS, self.source, self.value)

    def expected(self) -> str:
        return show(self.value)

    def text(self, spell: Speller = str) -> str:
        return f"{spell(self.source)} == {self.expected()}"


class Length(Guard):
    """A built-in container, str or bytes has this length, whatever a subclass's `__len__` says."""

    __slots__ = ("length",)

    def __init__(self, source: Source, length: int) -> None:
        if type(length) is not int or not 0 <= length <= sys.maxsize:
            raise ValueError(f"a length must be an int from 0, not {show(length)}")
        self.source = source
        self.length = length
        self.key = (Length, source, length)

    def arguments(self) -> tuple[Any, ...]:
        return self.source, self.length

    def emit(self, program: Lowering) -> None:
        program.check(op.LENGTH, self.source, self.length)

    def expected(self) -> str:
        return f"length {self.length}"

    def found(self, values: Sequence[Any]) -> str:
        for base in _SIZED:
            if issubclass(type(values[0]), base):
                return f"length {base.__len__(values[0])}"
        return _show_type(values[0])

    def text(self, spell: Speller = str) -> str:
        return f"len({spell(self.source)}) == {self.length}"


def _is_nested(key: Any) -> bool:
    """A key of the program's can be too deep, or have too many paths, to be gone through."""
    return type(key) is slice or (
        type(key) is tuple and any(type(p) in (tuple, slice) for p in key)
    )


class Keys(Guard):
    """A dict's keys are exactly these, compared as by `Equals`, in this order."""

    __slots__ = ("keys",)

    def __init__(self, source: Source, keys: Iterable[object]) -> None:
        self.source = source
        self.keys = tuple(keys)
        self.key = (Keys, source, *map(value_identity, self.keys))

    def arguments(self) -> tuple[Any, ...]:
        return self.source, self.keys

    def emit(self, program: Lowering) -> None:
        program.check(op.KEYS, self.source, self.keys)

    def expected(self) -> str:
        return f"keys {show(self.keys)}"

    def found(self, values: Sequence[Any]) -> str:
        if not issubclass(type(values[0]), dict):
            return _show_type(values[0])
        # Iterating in an OrderedDict's own order hashes the keys, which may run their code.
        keys = tuple(dict.__iter__(values[0]))
        if any(map(_is_nested, keys)) or not is_index(keys):
            return f"keys {show(keys)}"
        try:
            keys = _KEYS_OF_SLOT.fetch(values)
        except KeyError:
            return "an OrderedDict that was written as a plain dict"
        if show(keys) != show(self.keys):
            return f"keys {show(keys)}"
        for position, (key, wanted) in enumerate(zip(keys, self.keys, strict=False)):
            if value_identity(key) != value_identity(wanted):
                return f"key {show(key)} at position {position} instead of {show(wanted)}"
        return f"{len(keys)} keys instead of {len(self.keys)}"

    def text(self, spell: Speller = str) -> str:
        return f"{spell(self.source)} has {self.expected()}"


def _key_identity(key: object) -> object:
    if type(key) is slice or not is_index(key):
        raise ValueError(
            f"a key must be a literal, an enum member or a Source, not {_show_type(key)}; "
            "wrap an object in constant() or weak()"
        )
    return value_identity(key)


class Contains(Guard):
    """A dict, set or frozenset has, or lacks, a key. The key is a literal, an enum or a Source."""

    __slots__ = ("member", "present")

    def __init__(self, source: Source, key: object, present: bool = True) -> None:
        identity = key
        if type(key) is not str and type(key) is not Source:
            identity = _key_identity(key)
        self.source = source
        self.member = key
        self.present = bool(present)
        self.key = (Contains, source, identity, self.present)

    @property
    def sources(self) -> tuple[Source, ...]:
        return (self.source, self.member) if type(self.member) is Source else (self.source,)

    def arguments(self) -> tuple[Any, ...]:
        return self.source, self.member, self.present

    def emit(self, program: Lowering) -> None:
        if type(self.member) is Source:
            program.emit(op.CONTAINS, program.fetch_each(self.sources), self.present)
        else:
            program.check(op.HAS_KEY if self.present else op.LACKS_KEY, self.source, self.member)

    def expected(self) -> str:
        return "the key" if self.present else "no such key"

    def found(self, values: Sequence[Any]) -> str:
        if not issubclass(type(values[0]), _KEYED):
            return _show_type(values[0])
        return "no such key" if self.present else "the key"

    def difference(self, values: Sequence[Any]) -> Difference:
        if not issubclass(type(values[0]), _KEYED):
            return super().difference(values)._replace(aspect="type")
        member = self.member if type(self.member) is Source else show(self.member)
        states = ("lacking ", member), ("having ", member)
        return Difference("value", states[self.present], states[not self.present])

    def text(self, spell: Speller = str) -> str:
        member = spell(self.member) if type(self.member) is Source else show(self.member)
        return f"{member} {'in' if self.present else 'not in'} {spell(self.source)}"


class Present(Guard):
    """The source's path leads to a value."""

    __slots__ = ()

    def __init__(self, source: Source) -> None:
        self.source = source
        self.key = (Present, source)

    def arguments(self) -> tuple[Any, ...]:
        return (self.source,)

    def emit(self, program: Lowering) -> None:
        program.check(op.PRESENT, self.source)

    def expected(self) -> str:
        return "a value"

    def text(self, spell: Speller = str) -> str:
        return f"{spell(self.source)} exists"


class Absent(Guard):
    """The source's last step finds nothing, and its earlier steps all find something."""

    __slots__ = ()

    def __init__(self, source: Source) -> None:
        self.source = source
        self.key = (Absent, source)

    def arguments(self) -> tuple[Any, ...]:
        return (self.source,)

    def emit(self, program: Lowering) -> None:
        program.emit(op.ABSENT, program.fetch_each((self.source, *self.source.inputs)))

    def expected(self) -> str:
        return "nothing"

    def text(self, spell: Speller = str) -> str:
        return f"{spell(self.source)} does not exist"


def has_attribute(source: Source, name: str, present: bool = True) -> Guard:
    """The guard that `hasattr(value, name) == present`. It may run the object's code."""
    return (Present if present else Absent)(attribute(source, name))


class Holds(Guard):
    """The value is true. With a `computed` source, this is a size expression or a predicate."""

    __slots__ = ()

    def __init__(self, source: Source) -> None:
        self.source = source
        self.key = (Holds, source)

    def arguments(self) -> tuple[Any, ...]:
        return (self.source,)

    def emit(self, program: Lowering) -> None:
        program.check_derived(self.source, op.APPLY, operator.truth, True)

    def expected(self) -> str:
        return "True"

    def text(self, spell: Speller = str) -> str:
        return spell(self.source)


def predicate(function: Callable[..., object], *sources: Source) -> Guard:
    """The guard that `function(*values)` is true. If the function raises, that is a miss."""
    return Holds(computed(function, *sources))
