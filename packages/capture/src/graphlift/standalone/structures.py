"""Templates for a program's arguments and results, and the objects that are built from them.

A template is made of tuples, lists, dicts, slices and the records below. Its leaves are constants,
nodes, sources that start at the arguments, and weights.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, ClassVar

from graphlift.ir import Node
from graphlift_sources import Source

KINDS = ("tuple", "dict", "object")
COLLECTIONS = (set, frozenset, collections.OrderedDict)


@dataclasses.dataclass(frozen=True)
class Weight:
    name: str


@dataclasses.dataclass(frozen=True)
class Omitted:
    """What only a name is kept of: an object among the arguments, or a class as an attribute."""

    name: str

    def __repr__(self) -> str:
        return f"<{self.name}>"


@dataclasses.dataclass(frozen=True)
class Collection:
    """`cls(items)`: a set, an `OrderedDict` from its pairs, or a library's kind of shape."""

    cls: type
    items: tuple[Any, ...]

    def __post_init__(self) -> None:
        _refuse_instances(self.items, are_pairs=self.cls is collections.OrderedDict)


@dataclasses.dataclass(frozen=True)
class Instance:
    """An object of a class that the loading process may lack."""

    module: str
    name: str
    kind: str  # what it is built on: one of KINDS
    fields: tuple[str, ...]  # a tuple's names for its items
    items: tuple[Any, ...]  # for a dict, its pairs
    attributes: dict[str, Any]

    def __post_init__(self) -> None:
        _refuse_instances(self.items if self.kind == "dict" else (), are_pairs=True)


def _refuse_instances(items: tuple[Any, ...], are_pairs: bool) -> None:
    """Using one as a key or as a size would run its class's code. Its template has no hash."""
    hash(tuple([key for key, _ in items]) if are_pairs else items)


class Record(collections.OrderedDict[Any, Any]):
    """Stands in for a subclass of dict. Items can also be read by position and as attributes."""

    def __missing__(self, key: object) -> Any:
        if type(key) is not int:
            raise KeyError(key)
        return self.to_tuple()[key]

    def __getitem__(self, key: Any) -> Any:
        return self.to_tuple()[key] if type(key) is slice else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no attribute {name!r}")
        return self[name]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(collections.OrderedDict.values(self))


class Fields(tuple[Any, ...]):
    """The base of the stand-ins for named tuples."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=False))

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_fields, (self._fields, tuple(self))


@functools.lru_cache(maxsize=256)
def _fields_class(fields: tuple[str, ...]) -> type[Fields]:
    public = {name: at for at, name in enumerate(fields) if not name.startswith("_")}
    members = {name: property(operator.itemgetter(at)) for name, at in public.items()}
    return type(Fields.__name__, (Fields,), {**members, "_fields": fields})


def _with_fields(fields: tuple[str, ...], items: tuple[Any, ...]) -> Fields:
    return _fields_class(fields)(items)


def imported_record_class(module: str, name: str) -> type | None:
    """The class, if it is imported already and only holds data: a named tuple or a dataclass."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):  # Not by `getattr`, which makes a lazy module import.
        is_scope = issubclass(type(found), types.ModuleType | type)
        found = object.__getattribute__(found, "__dict__").get(part) if is_scope else None
    if not issubclass(type(found), type):
        return None
    members = {member for base in found.__mro__ for member in vars(base)}
    signs = {"_fields", "n_sequence_fields"} if tuple in found.__mro__ else {"__dataclass_fields__"}
    return found if members & signs and "__del__" not in members else None


def instantiate(instance: Instance, items: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    """Its class's own if that is at hand, made without running its code; otherwise a stand-in."""
    cls: Any = imported_record_class(instance.module, instance.name)
    base = {"tuple": tuple, "dict": dict}.get(instance.kind, object)
    if cls is None or not issubclass(cls, base) or not _has_same_fields(cls, instance):
        cls = {"dict": Record, "object": types.SimpleNamespace}.get(instance.kind)
        cls = cls or _fields_class(instance.fields)
    made: Any
    if base is tuple:
        made = cls(items) if "n_sequence_fields" in vars(cls) else tuple.__new__(cls, items)
    elif base is dict:
        made = dict.__new__(cls)
        owner = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else dict
        for key, value in items:
            owner.__setitem__(made, key, value)
    else:
        made = cls() if cls is types.SimpleNamespace else object.__new__(cls)
    slots = slots_of(cls) if attributes else {}
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(made, value)
        else:
            object.__getattribute__(made, "__dict__")[name] = value
    return made


def fields_of(cls: type) -> tuple[str, ...]:
    """The names of a tuple's items."""
    return tuple(getattr(cls, "_fields", None) or getattr(cls, "__match_args__", ()))


def _has_same_fields(cls: type, instance: Instance) -> bool:
    return instance.kind != "tuple" or fields_of(cls) == instance.fields


def slots_of(cls: type) -> dict[str, Any]:
    """The descriptors that `__slots__` has made."""
    owners = [vars(base) for base in cls.__mro__[::-1] if "__slots__" in vars(base)]
    members = [pair for owner in owners for pair in owner.items()]
    return {name: one for name, one in members if type(one) is types.MemberDescriptorType}


def build(
    template: Any,
    value_of: Callable[[Any], Any],
    make: Callable[..., Any] = instantiate,
    shape: Callable[..., Any] = operator.call,
) -> Any:
    """The object, given the value of each node, source and weight."""
    cls = type(template)
    if cls is Node or cls is Source or cls is Weight:
        return value_of(template)
    built = functools.partial(build, value_of=value_of, make=make, shape=shape)
    if cls is tuple or cls is list:
        return cls(map(built, template))
    if cls is dict:
        return {built(key): built(value) for key, value in template.items()}
    if cls is slice:
        return slice(*built((template.start, template.stop, template.step)))
    if cls is Collection:
        collect = shape if issubclass(template.cls, tuple) else operator.call
        return collect(template.cls, built(template.items))
    if cls is Instance:
        return make(template, built(template.items), built(template.attributes))
    return template


def leaves(template: Any) -> list[Any]:
    """Its nodes, sources and weights."""
    found: list[Any] = []
    pending = [template]
    while pending:
        part = pending.pop()
        cls = type(part)
        if cls is Node or cls is Source or cls is Weight:
            found.append(part)
        elif cls is tuple or cls is list or cls is dict:
            pending += part.items() if cls is dict else part
        elif cls is slice:
            pending += part.start, part.stop, part.step
        elif cls is Collection or cls is Instance:
            pending += part.items, getattr(part, "attributes", None)
    return found
