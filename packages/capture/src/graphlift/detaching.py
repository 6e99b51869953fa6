"""From an export's segment to a standalone program.

A source either starts at the arguments, and stays, or it doesn't, and is replaced by the value that
it has now. The guards on the second kind are checked here, once.
"""

from __future__ import annotations

import collections
import inspect
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import graphlift_guards as guards
from graphlift import limits
from graphlift.arrays.adapter import ADAPTERS, Adapter, adapter_of, is_library_value
from graphlift.deopt.materialise import Plan, Step
from graphlift.diagnostics.names import Names
from graphlift.ir import ArraySpec, Graph, Node
from graphlift.rules.construction import layout_of
from graphlift.standalone.errors import NotStandalone
from graphlift.standalone.program import ARGS, KWARGS, Input, Size, Standalone
from graphlift.standalone.serialiser import serialiser_of
from graphlift.standalone.structures import (
    COLLECTIONS,
    Collection,
    Instance,
    Omitted,
    Weight,
    fields_of,
    slots_of,
)
from graphlift_sources import RootKind, Source, label, walk

_DICTS = (dict, collections.OrderedDict)


class Captured(NamedTuple):
    """What an export keeps for the time that it is saved or converted."""

    target: Any
    names: Names
    guards: guards.GuardSet
    graph: Graph
    adapters: Iterable[Adapter]
    result: Plan
    specialised: Mapping[Source, Any]  # those of the result's sources whose values are guarded


def assemble(plan: Plan, value_of: Callable[[Source | Node], Any], shape: Any) -> tuple[Any, Any]:
    """The result with stand-ins in it, and the objects that were made for it.

    A library's kind of shape takes only ints, so `shape(cls, sizes)` is put in its place.
    """
    refs: list[Source | Node] = [*plan.sources, *plan.nodes]
    values: dict[Any, Any] = {ref: value_of(ref) for ref in refs}

    def value(operand: Any) -> Any:
        return values[operand] if type(operand) in (Source, Node, Step) else operand

    for step in plan.steps:
        make, operands = step.function, list(map(value, step.operands))
        is_shape = isinstance(make, type) and issubclass(make, tuple) and is_library_value(make)
        values[step] = shape(make, *operands) if is_shape else make(*operands)
    return value(plan.result), [values[step] for step in plan.steps]


def detach(
    captured: Captured,
    signature: inspect.Signature,
    positional: int,
    keywords: list[str],
    arguments: dict[str, Any],
    ranges: dict[str, tuple[int | None, int | None]],
) -> Standalone:
    graph, detacher = captured.graph, _Detacher(captured)
    kept = detacher.argument_guards()
    inputs = {node: detacher.input(node) for node in graph.parts()[0]}
    result = detacher.result()
    libraries = {}
    for adapter in [one for one in ADAPTERS if one in detacher.adapters]:
        serialiser = serialiser_of(adapter)
        libraries[adapter] = serialiser.state(graph.ambient) if serialiser else {}
    parts = libraries, detacher.weights, inputs, graph, result
    return Standalone(signature, positional, keywords, arguments, kept, ranges, *parts)


class _Detacher:
    def __init__(self, captured: Captured) -> None:
        self.captured, self.names = captured, captured.names
        self.slots: list[Any] = [captured.target, (), {}]
        self.adapters = set(captured.adapters)
        self.weights: dict[str, Any] = {}
        self._by_id: dict[int, Weight] = {}
        self._members: dict[Source, Mapping[int, str]] = {}
        self._made: set[int] = set()
        self._from_arguments = {ARGS, KWARGS}
        self._ambient: set[Source] = set()
        read = [source for guard in captured.guards for source in guard.sources]
        inputs = [node.facts.source for node in captured.graph.parts()[0] if node.facts.source]
        for source in walk([*read, *inputs, *captured.result.sources]):
            if not self._from_arguments.isdisjoint(source.inputs):
                self._from_arguments.add(source)
            elif source.root_kind is RootKind.AMBIENT or self._ambient.intersection(source.inputs):
                self._ambient.add(source)

    def argument_guards(self) -> guards.GuardSet:
        kept, settled = guards.GuardSet(), guards.GuardSet()
        for guard in self.captured.guards:
            ours = [source for source in guard.sources if source in self._from_arguments]
            if not ours:
                if self._ambient.isdisjoint(guard.sources):
                    settled.add(guard)
            elif type(guard) is guards.Distinct:  # No caller can pass the model's own objects.
                some = [source for source in guard.some if source in ours]
                if some and len(ours) > 1:
                    kept.add(guards.Distinct(some, [one for one in guard.others if one in ours]))
            else:
                self._refuse_mixed(guard.sources, self.names.of(guard))
                kept.add(guard)
        if failures := settled.failures(self.slots, 1):
            change = failures[0].text(self.names.spell)
            raise NotStandalone(f"it has changed since it was exported: {change}. Export it again")
        return kept

    def _refuse_mixed(self, sources: Iterable[Source], what: str) -> None:
        for part in walk(sources):
            if part not in self._from_arguments and part.step.name != "constant":
                raise NotStandalone(f"`{what}` ties an argument to an object outside the call")

    def input(self, node: Node) -> Input:
        source, example = node.facts.source, node.example
        assert source is not None
        name, value = self.names.readable(source), self._value(source)
        if type(example) is not ArraySpec:
            return Input(name, value, None, None)
        shape = example.shape if node.is_static or type(value) is not Source else node.facts.shape
        return Input(name, value, self.names.in_callee(source), tuple(map(self._size, shape)))

    def _size(self, size: Any) -> int | Size:
        size = size if type(size) is int else self.captured.graph.shape_env.simplify(size)
        if type(size) is int:
            return size
        offset, term = size.as_coeff_Add()
        scale, symbol = term.as_coeff_Mul()
        is_linear = symbol.is_Symbol and scale > 0
        return Size(str(symbol), int(scale), int(offset)) if is_linear else Size("")

    def _value(self, source: Source) -> Any:
        if source in self._from_arguments:
            self._refuse_mixed([source], self.names.readable(source))
            return source
        value = source.fetch(self.slots)
        return self._weight(value, source) if self._is_array(value) else value

    def _is_array(self, value: Any) -> bool:
        adapter = adapter_of(type(value))
        return adapter is not None and not adapter.is_scalar_type(type(value))

    def _weight(self, array: Any, source: Source | None) -> Weight:
        if id(array) not in self._by_id:
            adapter = adapter_of(type(array))
            assert adapter is not None
            name = base = "constant" if source is None else self._name(adapter, array, source)
            while name in self.weights:
                name = f"{base}_{len(self.weights)}" if name == base else name + "_"
            self.adapters.add(adapter)
            self.weights[name], self._by_id[id(array)] = array, Weight(name)
        return self._by_id[id(array)]

    def _name(self, adapter: Adapter, array: Any, source: Source) -> str:
        """Its qualified name in the outermost module on its path, after that module's own."""
        serialiser = serialiser_of(adapter)
        for part in walk(source.inputs[:1]) if serialiser else ():
            if part not in self._members and serialiser is not None:
                self._members[part] = serialiser.weight_names(part.fetch(self.slots))
            if name := self._members[part].get(id(array)):
                return f"{prefix}.{name}" if (prefix := self._path(part)) else name
        return self._path(source) or "self"

    def _path(self, source: Source) -> str:
        """From the exported object on, or from the last closure's variable."""
        cells = [part for part in walk([source]) if part.step.name == "cell_contents"]
        holder = cells[-1].inputs[0] if cells else source
        if cells and holder.step.name == "tuple_item" and holder.inputs[0].step.name == "field":
            function = holder.inputs[0].inputs[0].fetch(self.slots)
            rest = self.names.readable(source).removeprefix(self.names.readable(cells[-1]))
            return f"{function.__code__.co_freevars[holder.constants[0]]}{rest}"
        if source.step.name == "local":
            return ""
        path = self.names.in_callee(source) or self.names.readable(source)
        return path.removeprefix("__self__").removeprefix(".")

    def result(self) -> Any:
        specialised = self.captured.specialised

        def value_of(ref: Source | Node) -> Any:
            if isinstance(ref, Node):
                return ref
            return specialised[ref] if ref in specialised else self._value(ref)

        try:
            result, made = assemble(self.captured.result, value_of, Collection)
            self._made = {id(one) for one in made if one is not None}
            return self._template(result, 0)
        except TypeError as error:  # A step needs a real value, or a key is an instance.
            raise NotStandalone(f"its result can't be built from data alone ({error})") from error

    def _template(self, value: Any, depth: int) -> Any:
        def each(parts: Iterable[Any]) -> tuple[Any, ...]:
            return tuple([self._template(part, depth + 1) for part in parts])

        cls = type(value)
        if depth > 2 * limits.NESTING:
            raise NotStandalone("its result contains itself, or is nested too deeply")
        if cls is tuple or cls is list:
            return cls(each(value))
        if cls is dict:
            return dict(each(value.items()))
        if cls in COLLECTIONS:
            return Collection(cls, each(value.items() if cls in _DICTS else value))
        if self._is_array(value):
            return self._weight(value, None)
        base: Any = layout_of(cls)
        is_new = id(value) in self._made
        if cls in (Collection, slice, range) or is_library_value(cls):
            return value
        if issubclass(cls, tuple):
            kind, items = "tuple", each(tuple.__iter__(value))
        elif is_new and base in _DICTS:
            kind, items = "dict", each(base.items(value))
        elif is_new and base in (object, types.SimpleNamespace):
            kind, items = "object", ()
        elif is_new:
            raise NotStandalone(f"its result has a {label(cls)} in it")
        else:
            return value
        fields = fields_of(cls) if kind == "tuple" else ()
        attributes = {
            name: Omitted(label(part)) if isinstance(part, type) else each([part])[0]
            for name, part in _attributes(value).items()
        }
        return Instance(cls.__module__, cls.__qualname__, kind, fields, items, attributes)


def _attributes(value: object) -> dict[str, Any]:
    found = dict(object.__getattribute__(value, "__dict__")) if type(value).__dictoffset__ else {}
    for name, slot in slots_of(type(value)).items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:  # It is unset.
            continue
    return found
