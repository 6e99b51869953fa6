"""The guards on a program's arguments as JSON, with only such steps as run no code of the file's.

`graphlift_guards.dumps` names any function, so what it writes must be trusted as code.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.saving.values import Decoder, Encoder, checked
from graphlift.standalone.errors import NotStandalone
from graphlift.standalone.program import ARGS, KWARGS, TypeNamed, class_name
from graphlift_sources import Source

_ROOTS = {"args": ARGS, "kwargs": KWARGS}
_STEPS: dict[str, Callable[..., Source]] = {
    "constant": sources.constant,
    "dict_item": sources.dict_item,
    "dict_keys": sources.dict_keys,
    "instance_dict": sources.instance_dict,
    **dict.fromkeys(("list_item", "list_slice"), sources.list_item),
    **dict.fromkeys(("tuple_item", "tuple_slice"), sources.tuple_item),
}
_KINDS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(guards.Absent, guards.ArrayMatches, guards.Contains, guards.Distinct, guards.Equals),
        *(guards.Holds, guards.Is, guards.Keys, guards.Length, guards.Present, guards.Same),
        *(guards.TypeIs, TypeNamed),
    )
}


class SourceTable:
    """Each source once, after its inputs. `["source", n]` refers to the n-th."""

    def __init__(self, encoder: Encoder) -> None:
        self.entries: list[Any] = []
        self._numbers: dict[Source, int] = {}
        self._encoder = encoder
        encoder.references[Source] = self._reference

    def _reference(self, source: Source) -> list[Any]:
        for part in sources.walk([source], self._numbers):
            entry = self._entry(part)
            self._numbers[part] = len(self.entries)
            self.entries.append(entry)
        return ["source", self._numbers[source]]

    def _entry(self, source: Source) -> list[Any]:
        step, encoder = source.step.name, self._encoder
        inputs = list(map(encoder, source.inputs))
        if source in _ROOTS.values():
            return [source.constants[0]]
        if step == "computed":
            return [step, encoder.function(source.constants[0]), *inputs]
        if step == "attribute":
            return [step, encoder.member(source.constants[0]), *inputs]
        if step not in _STEPS:
            raise NotStandalone("it reads more than an argument's items and plain attributes")
        return [step, *inputs, *map(encoder, source.constants)]


def decode_sources(entries: list[Any], decoder: Decoder) -> None:
    """It leaves the decoder able to refer to them."""
    found: dict[int, Source] = {}
    decoder.references["source"] = found.__getitem__
    for step, *parts in entries:
        if step in _ROOTS:
            source = _ROOTS[step]
        elif step == "computed":
            source = sources.computed(decoder.function(parts[0]), *map(decoder, parts[1:]))
        elif step == "attribute":
            source = sources.attribute(decoder(parts[1]), decoder.member(parts[0]))
        else:
            source = _STEPS[step](*map(decoder, parts))
        found[len(found)] = source


def encode_guard(guard: guards.Guard, encoder: Encoder) -> list[Any]:
    kind = type(guard).__name__
    if _KINDS.get(kind) is not type(guard):
        raise NotStandalone("it has no saved form")
    subject, *parts = guard.arguments()
    if type(guard) not in (guards.TypeIs, guards.ArrayMatches):
        if type(guard) is guards.Is and isinstance(parts[0], str | bytes | float | tuple):
            raise NotStandalone("a copy of that object would be another one")
        return [kind, encoder(subject), *map(encoder, parts)]
    cls, *parts = parts
    if (array_type := encoder.array_type(cls)) is not None:
        return [kind, encoder(subject), ["array", *array_type], *map(encoder, parts)]
    if type(guard) is guards.ArrayMatches:
        raise NotStandalone(f"a {sources.label(cls)} isn't a plain dense array")
    try:
        return [kind, encoder(subject), encoder(cls)]
    except NotStandalone:
        return [TypeNamed.__name__, encoder(subject), class_name(cls)]


def decode_guard(entry: list[Any], decoder: Decoder) -> guards.Guard:
    """Only here may a file name an array's class, whose constructor takes raw memory."""
    kind, *parts = checked(entry, list)
    values = [
        decoder.array_type(*part[1:])
        if at == 1 and kind in ("TypeIs", "ArrayMatches") and part[0] == "array"
        else decoder(part)
        for at, part in enumerate(parts)
    ]
    guard: guards.Guard = _KINDS[kind](*values)
    return guard
