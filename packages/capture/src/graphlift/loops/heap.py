"""What a nest reads from Python objects, and writes to them.

The ordinary interpreter finds each global, cell and attribute, and guards the way there. The value
becomes an input, which the kernel's prologue checks and unboxes.

A *place* is a dict's item or an object's field that the nest assigns. It is a variable while the
kernel runs. The kernel itself stores it back, before any Python code can run, and meanwhile keeps
the GIL. So a signal handler or another thread sees nothing stale, and no update is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from graphlift import limits
from graphlift.arrays.adapter import is_library_value
from graphlift.interp.attributes import is_data_descriptor
from graphlift.interp.calls import FUNC, SELF, unbind
from graphlift.interp.functions import builtins_of
from graphlift.introspection import dict_offset
from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import Block, Word
from graphlift.loops.rules import type_of
from graphlift.loops.values import (
    METHOD,
    SLICE,
    TUPLE,
    Constant,
    Invariant,
    Record,
    Type,
    Unsupported,
    Value,
    constant,
    is_record,
    record,
    unbox_any,
)
from graphlift.trace import values as traced
from graphlift.trace.identity import is_lazy_import
from graphlift.trace.mappings import attribute_dict, entries_of
from graphlift.trace.members import Fields, has_member, immutable_field, lookup, read_field
from graphlift.trace.sequences import tuple_items
from graphlift.trace.shadows import shared
from graphlift.trace.trace import Trace
from graphlift.trace.values import Sourced, Virtual
from graphlift_sources import Source

_SETTERS = (object.__setattr__, ModuleType.__setattr__)


class Place(NamedTuple):
    """`get(holder, *key)` reads it, and `set(holder, *key, value)` writes it. Both are in C."""

    get: Callable[..., Any]
    set: Callable[..., Any]
    holder: Sourced
    key: tuple[Any, ...]
    initial: Sourced


class Heap:
    """It lasts for all the passes over a nest."""

    def __init__(self, trace: Trace, literal: Callable[[Any], Value | None]) -> None:
        self.trace, self._literal = trace, literal
        self.inputs: dict[Source, int] = {}
        self.places: dict[Source, Place] = {}
        self.locks: set[int] = set()
        self.fixed_lists: set[int] = set()  # the inputs whose items are inputs too

    def start_pass(self, prologue: Block, mismatch: Block) -> None:
        self.prologue, self._mismatch = prologue, mismatch
        self._admitted: dict[Source, Value] = {}
        self._origins: dict[Word, Sourced] = {}

    def position(self, value: Sourced) -> int:
        return self.inputs.setdefault(value.source, len(self.inputs))

    def constant(self, real: Any) -> Value:
        if type(real) is tuple and len(real) <= limits.LIFTED_TUPLE:
            return record(TUPLE, [self.constant(item) for item in real])
        if type(real) is slice:
            return record(SLICE, list(map(self.constant, (real.start, real.stop, real.step))))
        return self._literal(real) or constant(real)

    def admit(self, value: traced.Value) -> Value:
        """One of the interpreter's values. A constant of its may wrap one of ours."""
        if type(value) is traced.Constant:
            return value.real if type(value.real) is Value else self.constant(value.real)
        if type(value) is Virtual and (value.cls is tuple or _is_method(value)):
            parts = [self.admit(part) for part in value.parts]
            return record(TUPLE if value.cls is tuple else METHOD, parts)
        if type(value) is not Sourced:
            raise Unsupported(f"a new {value.cls.__name__}")
        if value.source not in self._admitted:
            self._admitted[value.source] = self._input(value)
        return self._admitted[value.source]

    def _input(self, value: Sourced) -> Value:
        found = type_of(value.real)
        if found is not None:
            return self._unboxed(value, [found])
        if self.trace.guard_type(value) is tuple and len(value.real) <= limits.LIFTED_TUPLE:
            made = record(TUPLE, [self.admit(item) for item in tuple_items(self.trace, value)])
            with asm.within(self.prologue):
                real = cpython.given(self.position(value))
            return Value(Record(TUPLE, made.type.parts, tuple), (*made.words, real))
        return Value(Invariant(value, self.position(value)))

    def admit_any(self, value: Sourced, types: Sequence[Type]) -> Value:
        """As `admit`, but a later call may have one of these types in its place."""
        if (found := type_of(value.real)) is None:
            return self.admit(value)
        return self._unboxed(
            value, list(dict.fromkeys([found, *[t for t in types if t.is_unboxable]]))
        )

    def _unboxed(self, value: Sourced, types: Sequence[Type]) -> Value:
        with asm.within(self.prologue):
            result = unbox_any(cpython.given(self.position(value)), types, self._mismatch)
            self.prologue = asm.here()
        if len(result.words) == 1:
            self._origins[result.word] = value
        return result

    def box(self, value: Value) -> Word:
        """An input is its own box."""
        origin = self._origins.get(value.word) if len(value.words) == 1 else None
        if origin is None or type(origin.real) is not value.type.cls:
            return value.box()
        return cpython.new_reference(cpython.given(self.position(origin)))

    def known(self, value: Value) -> Any:
        """The one object that the value always is, under a guard if it is an input."""
        if type(value.type) is Constant:
            return value.type.real
        if type(value.type) is Invariant:
            is_value = value.type.cls in traced.ATOMS or is_library_value(value.type.cls)
            guard = self.trace.guard_value if is_value else self.trace.guard_identity
            return guard(value.type.traced)
        if is_record(value, TUPLE):
            return tuple(map(self.known, value.parts))
        if value.type.cls in traced.NUMBERS and value.words and value.word.literal is not None:
            return value.word.literal
        if value.type.cls in (int, bool, str) and value.word in self._origins:
            return self.trace.guard_value(self._origins[value.word])
        raise Unsupported("an argument that must be a constant")

    def as_traced(self, value: Value) -> traced.Value | None:
        """For the interpreter to look into."""
        if type(value.type) is Invariant:
            return value.type.traced  # type: ignore[no-any-return]
        return traced.Constant(value.type.real) if type(value.type) is Constant else None

    def unbind(self, method: traced.Value) -> tuple[Value, Value] | None:
        cls = self.trace.guard_type(method)
        if cls is BuiltinFunctionType and type(method.real.__self__) is list:
            function, receiver = unbind(self.trace, method)
            return self.admit(function), self.admit(receiver)
        if cls is not MethodType:
            return None
        function, receiver = (immutable_field(self.trace, method, one) for one in (FUNC, SELF))
        return self.admit(function), self.admit(receiver)

    def item(self, holder: traced.Value, key: Any) -> traced.Value | None:
        return entries_of(self.trace, holder).get(self.trace, key)

    def global_variable(self, globals: dict[str, Any], name: str) -> traced.Value:
        for space in (globals, builtins_of(globals)):
            if type(space) is not dict:
                break
            if (found := self.item(self.trace.embed(space), name)) is not None:
                if is_lazy_import(self.trace, found):
                    raise Unsupported(f"the lazy import of {name}")
                return found
        raise Unsupported(f"{name}, which isn't defined")

    def item_place(self, holder: traced.Value, key: Any) -> Source:
        is_plain = type(holder) is Sourced and self.trace.guard_type(holder) is dict
        found = self.item(holder, key) if is_plain else None
        if type(holder) is not Sourced or type(found) is not Sourced:
            raise Unsupported(f"the first assignment to {key}")
        entries_of(self.trace, holder).written = True
        self.places[found.source] = Place(dict.__getitem__, dict.__setitem__, holder, (key,), found)
        return found.source

    def field_place(self, holder: traced.Value, descriptor: Any) -> Source:
        found = read_field(self.trace, holder, descriptor)
        if type(holder) is not Sourced or type(found) is not Sourced:
            raise Unsupported("the first assignment to a variable of a closure, or to a slot")
        shared(self.trace, holder, "fields", Fields).written = True
        place = Place(descriptor.__get__, descriptor.__set__, holder, (), found)
        self.places.setdefault(found.source, place)
        return found.source

    def attribute_place(self, owner: traced.Value, name: str) -> Source:
        trace, cls = self.trace, self.trace.guard_type(owner)
        if any(has_member(trace, cls, "__setattr__", setter) for setter in _SETTERS):
            member = lookup(trace, cls, name)
            if member is not None and trace.guard_type(member) is MemberDescriptorType:
                descriptor = trace.guard_identity(member)
                if name in getattr(descriptor.__objclass__, "__slots__", ()):
                    return self.field_place(owner, descriptor)
            elif dict_offset(cls) and (member is None or not is_data_descriptor(trace, member)):
                return self.item_place(attribute_dict(trace, owner), name)
        raise Unsupported(f"an assignment to {name}, which runs code")

    def access(self, function: Callable[..., Any], place: Place, *owned: Word) -> Word:
        """Call a place's `get` or `set`. Gives a new reference, or null."""
        where = [cpython.given(self.position(place.holder)), *map(cpython.constant, place.key)]
        args = [*map(cpython.new_reference, where), *owned]
        return cpython.call(cpython.constant(function), args)


def _is_method(value: Virtual) -> bool:
    return value.cls in (MethodType, BuiltinFunctionType) and len(value.parts) == 2
