"""Sources in the user's words.

A source is spelled step by step. Arguments and members read as they are written: `x` for `args[0]`,
and `self.w` for an item of a module's table. A slot that only the interpreter has, and the state of
an iterator that crosses a break, get a description, such as `<result at line 12>`.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from types import CodeType
from typing import NamedTuple

import graphlift_native as native
from graphlift import limits
from graphlift.arrays.adapter import ADAPTERS
from graphlift.bytecode.code import code_of
from graphlift.deopt.entries import Arrival, Entry
from graphlift.diagnostics.blame import package_of
from graphlift_guards import Guard
from graphlift_sources import RootKind, Source, label, sketch, walk

Pieces = Sequence[str | Source]


class _Slot(NamedTuple):
    text: str
    code: CodeType | None = None  # the function whose variable it is, if it is one
    line: int = 0  # of a temporary


class Names:
    """Spells the sources of one entry."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._known: dict[Source, _Slot] | None = None
        self._readable: dict[Source, str] = {}

    @property
    def _slots(self) -> dict[Source, _Slot]:
        """Most captures never ask."""
        if self._known is None:
            self._known = dict(zip(self._entry.sources, _slots(self._entry), strict=False))
        return self._known

    def spell(self, source: Source, within: CodeType | None = None) -> str:
        """A caller's variable has its function's name in front, unless that is `within`."""
        return sketch(source, functools.partial(self._described, within))

    def of(self, part: Guard | Source) -> str:
        """For lists of them. Spelling every step of a long chain of objects would be quadratic."""
        depth = part.depth if isinstance(part, Source) else max(s.depth for s in part.sources)
        if depth > limits.SPELLED_STEPS:
            return f"<a path of {depth} steps>"
        return self.spell(part) if isinstance(part, Source) else part.text(self.spell)

    def readable(self, source: Source) -> str:
        """The name of an input: a path with no descriptions in it."""
        if source.depth > limits.NAMED_STEPS:
            return "input"
        # Many inputs share an owner, whose text is kept.
        if (text := self._readable.get(source)) is None:
            pieces = self._as_written(source) or source.step.sketch(source)
            if len(pieces) > 1 and type(pieces[0]) is Source and {*map(type, pieces[1:])} == {str}:
                text = self.readable(pieces[0]) + "".join(pieces[1:])  # type: ignore[arg-type]
            else:
                text = sketch(source, self._as_written)
            self._readable[source] = text
        return text

    def for_dynamic(self, source: Source) -> str | None:
        """Its shortest name in `dynamic=[...]`, if it has one that the user can write."""
        slot = self._slots.get(walk([source])[0])
        is_writable = self.readable(source) == self.spell(source)
        return self.spell(source, slot and slot.code) if is_writable else None

    def is_users(self, source: Source) -> bool | None:
        """Whether it starts at a variable or a global of the user's. None: at an argument."""
        roots = [part for part in walk([source]) if not part.inputs]
        root = next((one for one in roots if one.root_kind is not RootKind.CONSTANT), roots[0])
        if root.root_kind is RootKind.GLOBAL:
            return package_of(str(root.constants[0].get("__file__"))) is None
        if root not in self._entry.sources:
            return False
        if self._entry.arrival is Arrival.CALL:
            return None
        slot = self._slots.get(root)
        return bool(slot and slot.code and package_of(slot.code.co_filename) is None)

    def is_among(self, names: Collection[str], source: Source) -> bool:
        is_possible = bool(names) and source.depth <= limits.NAMED_STEPS
        return is_possible and (self.readable(source) in names or self.for_dynamic(source) in names)

    def in_callee(self, source: Source) -> str | None:
        """If it starts at a member of the compiled object, its path from that member on."""
        members = {part: _member(part) for part in _path(source)}
        first = {part: m[1:] for part, m in members.items() if m and m[0] is self._entry.sources[0]}
        return sketch(source, lambda s: first.get(s) or self._as_written(s)) if first else None

    def is_in_result(self, source: Source) -> bool:
        """Whether it is what the operation at a break gave, or a part of that."""
        return self._entry.arrival is Arrival.RESULT and self._entry.sources[-1] in _path(source)

    def is_internal(self, source: Source) -> bool:
        """Whether its name would show a private member or the state of an iterator."""
        if source.depth > limits.SPELLED_STEPS or source.step.name == "instance_dict":
            return True
        parts = walk([source])
        members = [member[1] for part in parts if (member := _member(part))]
        shown = [name for name in members[:-1] if not _is_table(name)] + members[-1:]
        return any(name[0] == "_" for name in shown) or any(map(_iterator, parts))

    def _as_written(self, source: Source, within: CodeType | None = None) -> Pieces | None:
        if (member := _member(source)) is not None:
            return member[0], "." + member[1]
        if source.step.name not in ("dict_item", "tuple_item") or not source.constants:
            return None
        base, (key,) = source.inputs[0], source.constants
        base = base.inputs[0] if base.step.name == "cell_contents" else base
        name = base.constants[0] if base.step.name == "local" else None
        if within is not None and base in self._slots and self._slots[base].code is within:
            name = self._slots[base].text
        if name == "args" and type(key) is int and key >= 0:
            return self._entry.argument_names()[key : key + 1]
        return [key] if name == "kwargs" and _is_word(key) else None

    def _described(self, within: CodeType | None, source: Source) -> Pieces | None:
        slot = self._slots.get(_around_generator(source))
        if slot and (slot.line or (not source.inputs and (not slot.code or slot.code is within))):
            return [slot.text]
        if (state := _iterator(source)) is not None:
            return state[0], *self._subject(state[1]), ">"
        if _calls(source, "__len__"):
            return "len(", source.inputs[0], ")"
        if _calls(source, "__getitem__", 2):
            return source.inputs[0], "[", source.inputs[1], "]"
        length = source.inputs[1] if _calls(source, "lt", 2) else source
        if _calls(length, "__len__") and _iterator(length.inputs[0]):
            return "<whether ", *self._subject(length.inputs[0]), " goes on>"
        return self._as_written(source, within)

    def _subject(self, iterator: Source) -> Pieces:
        """One within another, as in `enumerate`, goes by the outer one. A temporary is a loop's."""
        while (state := _iterator(iterator)) is not None:
            iterator = state[1]
        slot = self._slots.get(_around_generator(iterator))
        return [f"the loop around line {slot.line}" if slot and slot.line else iterator]


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _slots(entry: Entry) -> Iterator[_Slot]:
    line = 0
    for place in entry.places if entry.arrival is not Arrival.CALL else ():
        code = code_of(place.real)
        line = line if code.hidden else code.line(place.at)
        temporary = _Slot(f"<temporary at line {line}>" if line else "<argument>", line=line)
        for at, bound in enumerate(place.slots):
            if bound:
                is_variable = not code.hidden and at < code.size and code.names[at].isidentifier()
                yield _Slot(code.names[at], place.real) if is_variable else temporary
        yield from [_Slot("<exception being handled>")] * bool(place.handled)
        yield from [_Slot("<generator>")] * bool(place.generator)
    if entry.arrival is Arrival.RESULT:
        yield _Slot(f"<result at line {line}>" if line else "<result of the call>")


# ---- Patterns of steps ---------------------------------------------------------------------------

_MEMBERS = ("dict_item", "field", "attribute", "generic_attribute", "type_lookup")
_STATE: dict[tuple[int, ...], str] = {(): "<state of ", (2,): "<position in "}


def _path(source: Source) -> Iterator[Source]:
    """The source, and each that its name starts with."""
    yield source
    while source.inputs and source.step.name not in ("computed", "type_of"):
        yield (source := source.inputs[0])


def _is_word(key: object) -> bool:
    return type(key) is str and key.replace("_", "a").isalnum()


def _is_table(name: object) -> bool:
    return type(name) is str and any(name in adapter.member_tables for adapter in ADAPTERS)


def _member(source: Source) -> tuple[Source, str] | None:
    """The owner and the name, if it reads as `owner.name`."""
    step, key = source.step.name, source.constants[0] if source.constants else ""
    if step == "field":
        key = getattr(key, "__name__", "")
    if step not in _MEMBERS or not _is_word(key):
        return None
    base = source.inputs[0]
    if step != "dict_item":
        return base, key
    if base.step.name == "dict_item" and base.constants and _is_table(base.constants[0]):
        base = base.inputs[0]
    return (base.inputs[0], key) if base.step.name == "instance_dict" else None


def _calls(source: Source, name: str, operands: int = 1) -> bool:
    is_call = source.step.name == "computed" and len(source.inputs) == operands
    return is_call and label(source.constants[0]) == name


def _indexed(source: Source) -> tuple[Source, tuple[int, ...]]:
    """What it is an item, or an item's item, of; and the positions."""
    path: tuple[int, ...] = ()
    while source.step.name == "tuple_item" and source.constants and len(path) < 2:
        source, path = source.inputs[0], source.constants + path
    return source, path


def _iterator(source: Source) -> tuple[str, Source] | None:
    """For a part of `iterator.__reduce__()`, the start of its description, and the iterator."""
    state, path = _indexed(source)
    part = "<items of " if len(path) == 2 and path[0] == 1 else _STATE.get(path)
    return (part, state.inputs[0]) if part and _calls(state, "__reduce__") else None


def _around_generator(source: Source) -> Source:
    """A generator within an iterator, or a variable of a generator, goes by what holds it."""
    while True:
        state, path = _indexed(source)
        is_state = state.step.name == "computed" and state.constants[0] is native.generator_state
        is_variable = is_state and len(path) == 2 and path[0] == 4  # Its slots are the fifth part.
        if not is_variable and not _calls(source, "generator_within"):
            return source
        source = state.inputs[0]
