"""The arguments of a call: their structure, and copies of them for another trace."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import CellType, MethodType

import graphlift_sources as sources
from graphlift import limits
from graphlift.interp.calls import bound_method
from graphlift.ir import Facts
from graphlift.recorder.operands import STATIC
from graphlift.recorder.results import declare_type, new_output
from graphlift.trace.frames import Frame
from graphlift.trace.mappings import Entries, new_dict
from graphlift.trace.members import CONTENTS, new_cell
from graphlift.trace.recipes import pack
from graphlift.trace.sequences import Items, new_list
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Output, Sourced, Value, Virtual, new_tuple
from graphlift_sources import Source

_MAKERS = {tuple: pack, list: list, dict: dict, CellType: CellType, MethodType: MethodType}


class Unfit(Exception):
    """The call can't be summarised."""


def argument(index: int) -> Source:
    return sources.local("argument", index)


class Arguments:
    """All that a new frame holds, through the virtual containers.

    `values` has each of those once, but for constants. `key` is equal for two frames if they differ
    only in their sources and in their arrays' elements.
    """

    __slots__ = ("_ints", "_places", "key", "values")

    def __init__(self, frame: Frame) -> None:
        self.values: list[Value] = []
        self._places: dict[Value, int] = {}
        self._ints: dict[int, int] = {}  # by id, since equal ones may or may not be one object
        self.key: Hashable = tuple(map(self._key, frame.slots))
        del self._places, self._ints

    def outline(self) -> Hashable:
        """A coarser key. The first layer's input is often like the others' in this alone."""
        arrays = [value.ref.example for value in self.values if type(value) is Output]
        first = next((type(value.real) for value in self.values if type(value) is Sourced), None)
        return id(first), frozenset(arrays)

    def _key(self, value: Value) -> Hashable:
        kind = type(value)
        if is_keyed_by_value(value):
            return int, value.real, self._ints.setdefault(id(value.real), len(self._ints))
        if kind is Constant:  # A summary keeps these alive.
            return (id(value.real),)
        if (place := self._places.get(value)) is not None:
            return place
        self._places[value] = len(self.values)
        self.values.append(value)
        if type(value) is Sourced and not value.dynamic:
            return id(type(value.real)), None
        if len(self.values) > limits.SUMMARY_ARGUMENTS:
            raise Unfit
        if type(value) is Output and _is_plain_array(value):
            first = _first_alias(value)
            return Output, value.cls, value.ref.example, first and self._key(first)
        if type(value) is Virtual:
            names, parts = contents(value)
            return Virtual, value.cls, names, *map(self._key, parts)
        raise Unfit


def is_keyed_by_value(value: Value) -> bool:
    """Whether it is an int, such as a size, that is likely to be another object in each call."""
    return type(value) is Constant and value.cls is int and not -5 <= value.real <= 256


def _is_plain_array(array: Output) -> bool:
    adapter, cls = array.adapter, array.cls
    if adapter is None or array.needs is not STATIC or array.polymorphic:
        return False
    return array.ref.is_static and not adapter.is_scalar_type(cls) and not adapter.is_subclass(cls)


def _first_alias(array: Output) -> Value | None:
    """The earliest value of the same object, if that is another."""
    first = array.alias
    while type(first) is Output and first.alias is not None and first.needs is STATIC:
        first = first.alias
    return first


def contents(container: Virtual) -> tuple[tuple[object, ...], Sequence[Value]]:
    """Its keys, if it is a dict, and its items."""
    cls, shadow = container.cls, container.shadow
    if type(cls) is not type or _MAKERS.get(cls) is not container.ref.make:
        raise Unfit
    if type(shadow) is Entries:
        if shadow.iterators or any(type(name) is not str for name in shadow.known):
            raise Unfit
        return tuple(shadow.known), list(shadow.known.values())
    if type(shadow) is Items and shadow.items is not None:
        return (), shadow.items
    if cls is CellType:
        return (), list(filter(None, [(container.fields or {}).get(CONTENTS)]))
    return (), container.parts


def copied(trace: Trace, frame: Frame, values: Sequence[Value]) -> tuple[Frame, list[Value]]:
    """The frame and its `Arguments.values` in another trace, where those are the entry's slots."""
    places = {value: at for at, value in enumerate(values)}
    copies: dict[Value, Value] = {}
    slots = [_copy(trace, value, places, copies) for value in frame.slots]
    return Frame(frame.code, frame.real, frame.globals, slots), [copies[one] for one in values]


def _copy(
    trace: Trace, value: Value, places: dict[Value, int], copies: dict[Value, Value]
) -> Value:
    if type(value) is Constant:
        return value
    if value in copies:
        if copies[value] is value:  # It holds itself.
            raise Unfit
        return copies[value]
    copies[value] = value
    if type(value) is Output:
        node = trace.graph.placeholder("argument")
        node.facts = Facts(node)
        declare_type(trace, node, value.ref.example, STATIC, True)
        array = new_output(trace, node, value.real, value.cls, value.adapter, STATIC)
        first = _first_alias(value)
        array.alias = first and _copy(trace, first, places, copies)
        copies[value] = array
    elif type(value) is Virtual:
        names, parts = contents(value)
        parts = [_copy(trace, part, places, copies) for part in parts]
        copies[value] = new_container(trace, value.cls, names, parts)
    else:
        copies[value] = trace.known(argument(places[value]), value.real)
    return copies[value]


def new_container(trace: Trace, cls: type, names: Sequence[object], parts: list[Value]) -> Value:
    """The inverse of `contents`."""
    if cls is tuple:
        return new_tuple(parts)
    if cls is list:
        return new_list(parts)
    if cls is dict:
        return new_dict(trace, dict(zip(names, parts, strict=True)))
    return new_cell(trace, parts[0] if parts else None) if cls is CellType else bound_method(*parts)
