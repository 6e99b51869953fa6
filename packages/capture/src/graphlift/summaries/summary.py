"""What is kept of a call that was interpreted in a trace of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.arrays.adapter import Adapter
from graphlift.ir import Node
from graphlift.recorder.operands import STATIC, Needs, array_adapter
from graphlift.summaries.arguments import Unfit, argument, contents, is_keyed_by_value
from graphlift.summaries.isolation import Isolated
from graphlift.summaries.stores import lasting_stores
from graphlift.trace.frames import Frame
from graphlift.trace.recipes import Ref
from graphlift.trace.shadows import HeapShadow, guard_distinct
from graphlift.trace.values import Constant, Output, Sourced, Value, Virtual
from graphlift_guards import Guard
from graphlift_sources import Source

_FAMILIES = frozenset({"entries", "fields", "id", "items", "members"})  # of shadows, with "array"


class Made(NamedTuple):
    """A result that a node of the call gives."""

    node: Node
    cls: type | None
    adapter: Adapter | None
    needs: Needs
    polymorphic: bool
    alias: Returned | None


class Built(NamedTuple):
    """A container that the call makes."""

    cls: type
    names: tuple[object, ...]
    parts: list[Returned]


Returned = Constant | Source | Made | Built | int  # An int is a place among the arguments.


class Operation(NamedTuple):
    node: Node
    facts: dict[str, Any]
    dropped: list[Node]  # the values that nothing holds after it


class Read(NamedTuple):
    """A mutable object that the call reads."""

    source: Source
    family: str
    shadow: type[HeapShadow]
    had_items: bool | None
    written: bool


class MovedGuard(NamedTuple):
    """`make(source, *arguments)`. With no `source`, there are several among the arguments."""

    make: Any
    source: Source | None
    arguments: tuple[Any, ...]
    origin: object


class Summary:
    """Its sources start at `argument(i)`, or are the same in every call."""

    def __init__(self, trace: Isolated, frame: Frame, given: Sequence[Value]) -> None:
        """Before the call. `given` are the trace's copies of the arguments."""
        self.constants = list(_constants(frame.slots, given))
        own = [frame.slots[at] for at in frame.code.cells]
        own += frame.slots[: frame.code.parameters][-1:] if frame.code.has_varkeywords else ()
        # What the call makes for itself it may change. Nothing else has a reference to that.
        self.refs: list[Ref] = [None if value in own else value.ref for value in given]
        self._borrowed = {one: at for at, one in enumerate(given) if type(one) is not Output}
        self._borrowed = {one: at for one, at in self._borrowed.items() if one not in own}
        self._writes = self._count_writes()
        self._array_guards = [
            guard
            for at, value in enumerate(given)
            if type(value) is Output and value.adapter is not None
            for guard in value.adapter.guard(argument(at), value.real, ())
        ]
        self.was_impure = trace.impure

    def finish(self, trace: Isolated, result: Value) -> dict[Node, Any]:
        """After the call. Gives the real values of the nodes in its result."""
        if self._count_writes() != self._writes or trace.graph.shape_env or trace.refusal:
            raise Unfit
        stores = lasting_stores(trace)
        self.states = list(trace.states.values())
        if not all(state.agrees(trace) for state in self.states):
            raise Unfit
        self.steps, self.time, self.height = trace.steps, trace.time, trace.height
        self.adapters, self.modules, self.impure = trace.adapters, trace.modules, trace.impure
        self.inputs = [(node, one.source, array_adapter(one)) for node, one in trace.inputs.items()]
        self.actions = [one for one in trace.actions if one.until != one.time]
        owners = {store.owner for store in stores}
        # Like those actions, these journals matter only if the call raises.
        self.journals = [pair for pair in trace.journals if pair[0] not in owners]
        self.reads = self.unnoted = list(_reads(trace))
        self.writes = any(read.written for read in self.reads)
        reals: dict[Node, Any] = {}
        self._returned_sources: list[Source] = []
        seen: set[Value] = set()
        self.result = self._returned(result, reals, seen)
        self.stores = [one._replace(value=self._returned(one.value, reals, seen)) for one in stores]
        self._take_operations(trace, reals)
        self._take_guards(trace)
        del self._borrowed
        return reals

    def _count_writes(self) -> int:
        virtuals = [value.ref for value in self._borrowed if type(value) is Virtual]
        return sum(len(journal.log) for recipe in virtuals for journal in recipe.journals)

    def _returned(self, value: Value, reals: dict[Node, Any], seen: set[Value]) -> Returned:
        if type(value) is Constant:
            if is_keyed_by_value(value) and any(one is value.real for one in self.constants):
                raise Unfit
            return value
        if value in self._borrowed:
            return self._borrowed[value]
        if type(value) is Sourced and not value.dynamic:
            self._returned_sources.append(value.source)
            return value.source
        if type(value) is Output:
            reals[value.ref] = value.real
            if value.ref.op == "placeholder":
                return next(at for at, ref in enumerate(self.refs) if ref is value.ref)
            if value.needs not in (STATIC, None):
                raise Unfit
            alias = None if value.alias is None else self._returned(value.alias, reals, seen)
            return Made(value.ref, value.cls, value.adapter, value.needs, value.polymorphic, alias)
        if type(value) is not Virtual or value in seen or value.cls not in (tuple, list, dict):
            raise Unfit
        seen.add(value)
        names, parts = contents(value)
        return Built(value.cls, names, [self._returned(part, reals, seen) for part in parts])

    def _take_operations(self, trace: Isolated, kept: dict[Node, Any]) -> None:
        nodes = trace.graph.nodes
        self.operations = [_operation(node) for node in nodes if node.op != "placeholder"]
        places = {one.node: at for at, one in enumerate(self.operations)}
        self.dropped_first: list[Node] = []  # arguments that nothing holds before any operation
        self.live_ranges: list[tuple[Node, Node]] = []  # each value with its `held_until`
        for node in nodes:
            if node in kept or node in trace.inputs:
                continue
            end = (node.held_until or nodes[-1]) if node in trace.outputs else None
            if end is not None and node in places:
                self.live_ranges.append((node, end))
            last = max(places.get(one, -1) for one in (node, end, *node.users))  # type: ignore[arg-type]
            (self.operations[last].dropped if last >= 0 else self.dropped_first).append(node)

    def _take_guards(self, trace: Isolated) -> None:
        trace.guard_presence()
        kept = list(trace.guards)
        guard_distinct(trace)  # The caller will ask as much of all its shadows together.
        self.readings = [(one.source, one.specialised) for one in trace.readings]
        ambient = {one.source for one in trace.readings if one.specialised}
        fetched = [source for _, source, _ in self.inputs] + [read.source for read in self.reads]
        fetched += [source for source, _, _ in self.modules] + self._returned_sources
        fetched += [source.inputs[1] for source in trace.free_indices]
        self.fetched = list(dict.fromkeys(fetched))
        self.check = guards.GuardSet([*self._array_guards, *trace.guards]).lower(self.fetched)
        self.values = list(trace.values)
        guarded = [source for guard in kept for source in guard.sources]
        moving = self._take_moving([*self.fetched, *guarded], trace.free_indices)
        self.guards: list[MovedGuard] = []
        self.fixed_guards: list[tuple[Guard, object]] = []  # each with its origin
        for guard in kept:
            origin = trace.guards.origin(guard)
            if not moving.isdisjoint(guard.sources):
                self.guards.append(_moved_guard(guard, origin))
            elif guard.source not in ambient or type(guard) is not guards.Equals:
                self.fixed_guards.append((guard, origin))

    def _take_moving(self, wanted: list[Source], indexed: list[Source]) -> set[Source]:
        """The sources that differ from call to call."""
        moving, free = {ref for ref in self.refs if type(ref) is Source}, set(indexed)
        # Each comes after its inputs. An item with a free index ends its run.
        self.moving: list[list[Source]] = [[]]
        for source in sources.walk([*wanted, *indexed], known=frozenset(moving)):
            if source in free or not moving.isdisjoint(source.inputs):
                moving.add(source)
                self.moving[-1].append(source)
                self.moving += [[]] if source in free else ()
        return moving


def _moved_guard(guard: Guard, origin: object) -> MovedGuard:
    arguments = guard.arguments()
    if len(guard.sources) == 1 and arguments[0] is guard.source:
        return MovedGuard(type(guard), guard.source, arguments[1:], origin)
    return MovedGuard(type(guard), None, arguments, origin)


def _constants(slots: Sequence[Value], given: Sequence[Value]) -> Iterator[Any]:
    for values in (slots, *[contents(one)[1] for one in given if type(one) is Virtual]):
        yield from (value.real for value in values if type(value) is Constant)


def _reads(trace: Isolated) -> Iterator[Read]:
    for (_, family), shadow in trace.shadows.items():
        if family in _FAMILIES:
            yield Read(shadow.source, family, type(shadow), shadow.had_items, shadow.written)
        elif family != "array":
            raise Unfit


def _operation(node: Node) -> Operation:
    facts, declared = node.facts, node.facts.declared
    if not facts.is_static or facts.origin is None or node.regions:
        raise Unfit
    if declared.opaque or declared.ambient:
        raise Unfit
    known = {key: fact for key, fact in vars(facts).items() if key not in ("recorded", "origin")}
    return Operation(node, known, [])
