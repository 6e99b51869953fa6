"""Members of classes, and the fields that C descriptors keep in their instances."""

from __future__ import annotations

from types import CellType
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.introspection import c_title, dict_of, mro_of, peek_member
from graphlift.reasons import Break, Reason
from graphlift.trace.lifetimes import note_replaced
from graphlift.trace.recipes import DELETED, KeyedJournal, Recipe
from graphlift.trace.shadows import HeapShadow, shared
from graphlift.trace.threads import is_update, log_update, read_back
from graphlift.trace.trace import Trace, is_frozen, source_of
from graphlift.trace.values import Constant, Sourced, Value, Virtual

name_of = type.__dict__["__name__"].__get__
CONTENTS = CellType.__dict__["cell_contents"]
_MISSING: Any = object()


def lookup(trace: Trace, cls: type, name: str) -> Value | None:
    """The first binding of `name` in the MRO, unbound. Its absence is guarded too."""
    if name in trace.class_writes:
        return lookup_from(trace, cls, 0, name)
    try:
        return trace.members[id(cls), name]
    except KeyError:
        pass
    real = peek_member(cls, name, _MISSING)
    found = trace.members[id(cls), name] = _member(trace, cls, name, real, sources.type_lookup)
    return found


def _member(trace: Trace, cls: type, name: str, real: object, step: Any) -> Value | None:
    """`real` is what the source `step(cls, name)` finds, if anything."""
    if is_frozen(cls):
        return None if real is _MISSING else _frozen_member(trace, real)
    source = step(source_of(trace.class_value(cls)), name)
    if real is _MISSING:
        trace.require(guards.Absent(source))
        return None
    return trace.sourced(source, real)


def has_member(trace: Trace, cls: type, name: str, wanted: object) -> bool:
    """Whether `lookup` finds exactly this object. What it finds is guarded by identity."""
    member = lookup(trace, cls, name)
    return member is not None and trace.guard_identity(member) is wanted


def _frozen_member(trace: Trace, real: Any) -> Value:
    return trace.embed(real) if type(real) in (dict, list, set) else Constant(real)


def own_member(trace: Trace, cls: type, name: str) -> Value | None:
    """The binding in the class's own dict."""
    writes = trace.class_writes.get(name)
    if writes and id(cls) in writes:
        if writes[id(cls)] is trace.updated:
            read_back(trace)
        return writes[id(cls)]
    return _member(trace, cls, name, dict_of(cls).get(name, _MISSING), sources.class_item)


def guarded_mro(trace: Trace, cls: type) -> tuple[type, ...]:
    """The MRO, which an assignment to `__bases__` can change."""
    mro: tuple[type, ...] = mro_of(cls)
    if (id(cls), "<mro>") not in trace.members and not is_frozen(cls):
        trace.members[id(cls), "<mro>"] = None
        source = sources.field(source_of(trace.class_value(cls)), type.__dict__["__mro__"])
        trace.require(guards.Length(source, len(mro)))
        for at, base in enumerate(mro[1:-1], start=1):
            trace.require(guards.Is(sources.tuple_item(source, at), base))
    return mro


def lookup_from(trace: Trace, cls: type, start: int, name: str) -> Value | None:
    """`lookup`, skipping the first `start` classes of the MRO."""
    key, is_unwritten = (id(cls), start, name), name not in trace.class_writes
    if is_unwritten and key in trace.members:
        return trace.members[key]
    owned = (own_member(trace, base, name) for base in guarded_mro(trace, cls)[start:])
    found = next(filter(None, owned), None)
    if is_unwritten:
        trace.members[key] = found
    return found


def is_subclass(trace: Trace, cls: type, base: type) -> bool:
    """Real inheritance, with no hooks."""
    if cls is base or base is object:
        return True
    if is_frozen(base) and base.__basicsize__ > object.__basicsize__ and base.__base__ is object:
        return type.__subclasscheck__(base, cls)  # No new bases can change an instance's layout.
    return id(base) in map(id, guarded_mro(trace, cls))


def _class_text(trace: Trace, cls: type, name: str) -> Any:
    return trace.guard_value(immutable_field(trace, trace.class_value(cls), dict_of(type)[name]))


def title_of(trace: Trace, cls: type) -> str:
    """The name that most of CPython's messages give the class."""
    _class_text(trace, cls, "__name__")
    return c_title(cls)


def qualified_title(trace: Trace, cls: type) -> str:
    module, name = _class_text(trace, cls, "__module__"), _class_text(trace, cls, "__qualname__")
    return name if module in ("builtins", "__main__") else f"{module}.{name}"


class _ClassJournals(dict[int, KeyedJournal]):
    """The writes to each class, by its id."""


def write_member(trace: Trace, cls: type, name: str, value: Value | None) -> None:
    journal = trace.state(_ClassJournals).get(id(cls))
    if journal is None:
        journal = KeyedJournal(type.__setattr__, remove_class_member)
        trace.state(_ClassJournals)[id(cls)] = journal
        trace.journals.append((source_of(trace.class_value(cls)), journal))
    writes = trace.class_writes.setdefault(name, {})
    old = writes.get(id(cls)) or trace.members.get((id(cls), name))
    if value is not None and is_update(trace, old, value) and not journal.has(name):
        owner = source_of(trace.class_value(cls))
        log_update(trace, type.__getattribute__, type.__setattr__, owner, name)
    else:
        journal.log.append((trace.time, name, DELETED if value is None else value.ref))
    writes[id(cls)] = value


class Fields(HeapShadow):
    """The writable fields of an object that was there on entry: slots, or a cell's contents."""

    __slots__ = ("journal", "values")

    def __init__(self, owner: Sourced) -> None:
        super().__init__(owner)
        self.values: dict[Any, Value | None] = {}
        self.journal: KeyedJournal | None = None


def read_field(trace: Trace, owner: Value, descriptor: Any) -> Value | None:
    """What a descriptor that only loads a pointer gives; None if the field is empty."""
    if type(owner) is Virtual:
        return owner.fields.get(descriptor) if owner.fields else None
    if type(owner) is not Sourced:
        raise Break(Reason.UNKNOWN_OPERAND, f"the field {descriptor.__name__}")
    shadow = shared(trace, owner, "fields", Fields)
    found = shadow.values.get(descriptor, _MISSING)
    if found is _MISSING:
        if descriptor is CONTENTS:
            source = sources.cell_contents(shadow.source)
        else:
            source = sources.field(shadow.source, descriptor)
        try:
            found = trace.sourced(source, descriptor.__get__(shadow.real))
        except (AttributeError, ValueError):
            trace.require(guards.Absent(source))
            found = None
        shadow.values[descriptor] = found
    elif found is trace.updated:
        read_back(trace)
    return found


def immutable_field(trace: Trace, owner: Value, descriptor: Any) -> Value:
    """A field that is never empty, and that a trace writes only in virtual objects."""
    if type(owner) is Sourced:
        return trace.known(sources.field(owner.source, descriptor), descriptor.__get__(owner.real))
    if type(owner) is Constant:
        return lift_part(trace, descriptor.__get__(owner.real))
    found = read_field(trace, owner, descriptor)
    if found is None:
        raise Break(Reason.UNKNOWN_OPERAND, f"the field {descriptor.__name__} of a new object")
    return found


def lift_part(trace: Trace, real: Any) -> Value:
    """A part of a constant."""
    if isinstance(real, type):
        return trace.class_value(real)
    return _frozen_member(trace, real)


def write_field(trace: Trace, owner: Value, descriptor: Any, value: Value | None) -> None:
    values: Any
    journal: KeyedJournal
    if type(owner) is Virtual:
        if owner.fields is None:
            owner.fields = {}
        values = owner.fields
        journal = _field_journal(owner.ref)
    elif type(owner) is Sourced:
        shadow = shared(trace, owner, "fields", Fields)
        if shadow.journal is None:
            shadow.journal = shadow.open(trace, KeyedJournal(store_field, remove_field))
        values = shadow.values
        journal = shadow.journal
        old = values.get(descriptor)
        if value is not None and type(old) is Sourced:
            note_replaced(trace, old.real, value)
        if value is not None and is_update(trace, old, value) and not journal.has(descriptor):
            log_update(trace, descriptor.__get__, descriptor.__set__, shadow.source)
            values[descriptor] = value
            return
    else:
        raise Break(Reason.UNKNOWN_OPERAND, f"the field {descriptor.__name__}")
    values[descriptor] = value
    journal.log.append((trace.time, descriptor, DELETED if value is None else value.ref))


def _field_journal(recipe: Recipe) -> KeyedJournal:
    for journal in recipe.journals:
        if type(journal) is KeyedJournal and journal.store is store_field:
            return journal
    journal = KeyedJournal(store_field, None)
    recipe.keep(journal)
    return journal


def new_cell(trace: Trace, value: Value | None) -> Virtual:
    cell = Virtual(CellType, Recipe(CellType, ()))
    if value is not None:
        write_field(trace, cell, CONTENTS, value)
    return cell


def store_field(owner: Any, descriptor: Any, value: Any) -> None:
    descriptor.__set__(owner, value)


def remove_field(owner: Any, descriptor: Any) -> None:
    try:
        descriptor.__delete__(owner)
    except AttributeError:  # It was empty on entry, and the segment both set and deleted it.
        return


def remove_class_member(owner: type, name: str) -> None:
    if name in vars(owner):
        type.__delattr__(owner, name)
