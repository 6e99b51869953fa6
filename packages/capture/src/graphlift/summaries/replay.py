"""Adding a summarised call to its caller's trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import graphlift_sources as sources
from graphlift import limits
from graphlift.interp.machine import Machine
from graphlift.ir import Facts, Node, map_nodes
from graphlift.ir.node import map_call
from graphlift.recorder.inputs import guarded_input, has_marks, input_node
from graphlift.recorder.operands import STATIC
from graphlift.recorder.operations import OperationFailed
from graphlift.recorder.results import new_output
from graphlift.summaries.arguments import new_container
from graphlift.summaries.rebasing import Rebasing, ReplayedAction, ReplayedJournal
from graphlift.summaries.summary import Built, Made, Returned, Summary
from graphlift.trace.deopt_point import DeoptPoint
from graphlift.trace.frames import Frame, Snapshot, outwards
from graphlift.trace.mappings import entries_of, is_reserved
from graphlift.trace.recipes import Action, Journal, Ref
from graphlift.trace.restored import is_as_on_entry
from graphlift.trace.sequences import Iterated
from graphlift.trace.shadows import shared
from graphlift.trace.values import NONE, Constant, Output, Sourced, Value
from graphlift_native import call_under
from graphlift_sources import Source


class Replay:
    """The top frame is the call's, and has yet to start. `values` are its `Arguments.values`."""

    def __init__(self, trace: Machine, summary: Summary, values: list[Value]) -> None:
        self.trace, self.summary, self.values = trace, summary, values
        self.fetched: dict[Source, Any] = {}

    def fits(self) -> bool:
        """Whether the call would do what the summarised one did. It changes nothing."""
        trace, summary = self.trace, self.summary
        found = summary.check(*[value.real for value in self.values])
        if found is None or summary.was_impure != trace.impure:
            return False
        self.fetched = fetched = dict(zip(summary.fetched, found, strict=True))
        depth = trace.frame.depth + summary.height
        if depth > trace.budget.depth or trace.time + summary.time >= limits.NODES:
            return False
        if not summary.adapters <= trace.adapters:
            return False
        if trace.undo and any(source not in trace.values for source, _ in summary.readings):
            return False  # The graph has changed a library's state, so it is too late to read it.
        for read in summary.reads if trace.journals or summary.writes else ():
            shadow = trace.shadows.get((id(fetched[read.source]), read.family))
            if shadow is not None and shadow.written and not is_as_on_entry(trace, shadow):
                return False
            if read.written and isinstance(shadow, Iterated) and shadow.iterators:
                return False
        if any(is_reserved(fetched[store.owner], store.key) for store in summary.stores):
            return False
        for _, source, adapter in summary.inputs:
            if adapter is not None and has_marks(trace, adapter, fetched[source]):
                return False
        if not all(state.agrees(trace) for state in summary.states):
            return False
        self.rebasing = Rebasing(trace.frame.freeze().parent, trace.time)
        self.moved = moved = self.rebasing.moved
        for ref, value in zip(summary.refs, self.values, strict=True):
            if ref is not None:
                moved[ref] = getattr(value, "source", value.ref)
        for *run, item in summary.moving[:-1]:
            sources.rebase(run, moved)
            items, index = item.inputs
            moved[item] = sources.list_item(moved.get(items, items), fetched[index])
        sources.rebase(summary.moving[-1], moved)
        changes = trace.policy.changes
        return not changes or not any(moved.get(one, one) in changes for one in summary.values)

    def run(self, computed: dict[Node, Any] | None = None) -> Value:
        """Give the call's result. `computed` has its nodes' values, if they have run already."""
        trace, summary = self.trace, self.summary
        self._add_guards()
        self.reals: dict[Node, Any] = computed or {}
        self._add_inputs()
        trace.steps += summary.steps
        trace.impure = summary.impure
        actions, journals = self.effects = self._effects()
        self._add_operations(runs=computed is None)
        made: dict[Node, Value] = {}
        self._add_stores(summary.time, made)
        trace.actions += actions
        trace.journals += journals
        for node, end in summary.live_ranges:
            self.moved[node].held_until = self.moved[end]
        return self._value(summary.result, made)

    def _sourced(self, source: Source) -> Sourced:
        return self.trace.known(self.moved.get(source, source), self.fetched[source])

    def _add_guards(self) -> None:
        trace, summary, moved = self.trace, self.summary, self.moved
        for source, is_specialised in summary.readings:
            reading = trace.ambient(*source.constants)
            if is_specialised:  # If the graph has changed it, this is its value on entry.
                trace.guard_value(reading)
        add = trace.guards.add
        for guard, origin in summary.fixed_guards:
            add(guard, origin)
        for make, first, arguments, origin in summary.guards:
            guard = make(moved[first], *arguments) if first else make(*_moved(arguments, moved))
            add(guard, origin)
        for *_, item in summary.moving[:-1]:  # Its index, after the guards on the way to that.
            trace.guard_value(self._sourced(item.inputs[1]))
        # What is the same in every call needs adding only once.
        summary.readings, summary.fixed_guards = [], []
        # A later write can't change what it has read, so only an earlier one could alias that.
        if trace.journals or summary.writes:
            self._note_reads()

    def _note_reads(self) -> None:
        trace, summary, moved = self.trace, self.summary, self.moved
        for source, family, cls, had_items, written in summary.unnoted:
            if written:
                shadow = shared(trace, self._sourced(source), family, cls)
                shadow.written = True
                shadow.had_items = shadow.had_items if had_items is None else had_items
            else:
                found = id(self.fetched[source]), had_items
                trace.unshadowed[moved.get(source, source), family] = found
        summary.unnoted = [read for read in summary.unnoted if read.source in moved]

    def _add_stores(self, end: int, made: dict[Node, Value]) -> None:
        """Those up to this time of the call, at which the trace then stands."""
        trace, start = self.trace, self.rebasing.delay
        for time, owner, key, value in self.summary.stores:
            if time <= end:
                entries, stored = entries_of(trace, self._sourced(owner)), self._value(value, made)
                trace.time = start + time
                entries.set(trace, key, stored)
        trace.time = start + end

    def _effects(self) -> tuple[list[Action], list[tuple[Source, Journal]]]:
        """Those that the call takes back before it returns."""
        summary, rebasing = self.summary, self.rebasing
        return [ReplayedAction(rebasing, one) for one in summary.actions], [
            (self.moved.get(owner, owner), ReplayedJournal(rebasing, journal, summary.time))
            for owner, journal in summary.journals
        ]

    def _add_inputs(self) -> None:
        trace, moved, reals = self.trace, self.moved, self.reals
        for node, source, adapter in self.summary.inputs:
            value = self._sourced(source)
            reals[node] = value.real
            if adapter is None or adapter.is_scalar_type(type(value.real)):
                moved[node] = input_node(trace, value, adapter)
            else:
                moved[node] = guarded_input(trace, value, node.example)

    def _add_operations(self, runs: bool) -> None:
        """Values die where they did, so the frame gives up the arrays that it holds."""
        trace, summary, moved, reals = self.trace, self.summary, self.moved, self.reals
        places = {ref: at for at, ref in enumerate(summary.refs) if type(ref) is Node}
        reals.update({node: self.values[at].real for node, at in places.items()})
        trace.frame.slots = [NONE if type(one) is Output else one for one in trace.frame.slots]
        graph, scopes = trace.graph, self._scopes()
        for node in summary.dropped_first:
            reals[node] = self.values[places[node]] = NONE
        for operation in summary.operations:
            node = operation.node
            if runs:
                reals[node] = self._run(node)
            args, kwargs = map_call(node.args, node.kwargs, moved)
            add = graph.call_method if node.op == "call_method" else graph.call_function
            copy = moved[node] = add(node.target, args, kwargs)
            origin: Any = node.facts.origin
            facts = copy.facts = Facts(copy, self.rebasing.origin(origin, scopes[origin.module]))
            facts.__dict__.update(operation.facts)
            if facts.returned is not None:
                facts.returned = moved[facts.returned]
            if facts.declared.writes or facts.declared.aliases:
                writes, aliases = map_nodes(facts.declared[:2], moved.__getitem__)
                facts.declared = facts.declared._replace(writes=writes, aliases=aliases)
            for dead in operation.dropped:
                reals.pop(dead, None)
                if dead in places:
                    self.values[places[dead]] = NONE

    def _scopes(self) -> dict[str, str]:
        trace = self.trace
        scopes = {"-1": trace.frame.scope}
        for at, (source, path_of, outer) in enumerate(self.summary.modules):
            scopes[str(at)] = path_of(trace, self.fetched[source]) or scopes[str(outer)]
        return scopes

    def _run(self, node: Node) -> Any:
        trace, facts, function = self.trace, node.facts, node.target
        args, kwargs = map_call(node.args, node.kwargs, self.reals)
        if not node.is_pure:  # A fault goes back to before the call, which writes nothing older.
            adapter: Any = facts.library
            trace.written_memory.update([adapter.memory(self.reals[n]) for n in facts.declared[0]])
            if facts.declared.random:
                restore = adapter.saved_state([*args, *kwargs.values()])
                trace.state(DeoptPoint).rewind.append(restore)
        if node.op == "call_method":
            function, args = getattr(args[0], function), args[1:]
        origin: Any = facts.origin
        caller = [(origin.line.code, origin.globals, 2 * origin.line.at, None, None)]
        try:
            return call_under(caller, function, args, kwargs or None)
        except BaseException as error:
            self._stand_at(node)
            raise OperationFailed(error) from None

    def _stand_at(self, failed: Node) -> None:
        """Leave the trace as if it had interpreted up to here. It is only read for its refs now."""
        trace, summary, moved = self.trace, self.summary, self.moved
        original: Any = failed.origin
        origin = self.rebasing.origin(original, "")
        self._add_stores(original.time, {})
        for node, real in self.reals.items():
            if node.op != "placeholder":
                trace.held.append(new_output(trace, moved[node], real, None, None, None))
        trace.held += self.values
        sources.rebase(sources.walk(summary.values, moved), moved)
        reals = sources.fetch_all(summary.values, [value.real for value in self.values])
        for source, real in zip(summary.values, reals, strict=True):
            trace.known(moved[source], real)
        frame = trace.frame.parent
        for state in reversed(list(_inner_frames(origin.frame, self.rebasing.caller))):
            slots = list(map(_Held, state.slots))
            handled, generator = [None if ref is None else _Held(ref) for ref in state[7:9]]
            state = state._replace(slots=slots, handled=handled, generator=generator)
            frame = Frame.thaw(state, frame)
        assert frame is not None
        effects = trace.actions + self.effects[0], trace.journals + self.effects[1]
        trace.frame, (trace.actions, trace.journals) = frame, effects

    def _value(self, part: Returned, made: dict[Node, Value]) -> Value:
        if type(part) is Made:
            if part.node not in made:
                node, real = self.moved[part.node], self.reals[part.node]
                needs = None if part.needs is None else STATIC
                array = new_output(self.trace, node, real, part.cls, part.adapter, needs)
                array.alias = None if part.alias is None else self._value(part.alias, made)
                array.polymorphic, made[part.node] = part.polymorphic, array
            return made[part.node]
        if type(part) is Built:
            parts = [self._value(one, made) for one in part.parts]
            return new_container(self.trace, part.cls, part.names, parts)
        if type(part) is int:
            return self.values[part]
        return part if type(part) is Constant else self._sourced(part)  # type: ignore[arg-type]


class _Held(Value):
    """A slot of a frame that will only be unwound."""

    __slots__ = ()

    def __init__(self, ref: Ref) -> None:
        self.ref, self.real, self.cls = ref, None, None


def _inner_frames(snapshot: Snapshot, caller: Snapshot | None) -> Iterator[Snapshot]:
    for frame in outwards(snapshot):
        if frame is caller:
            return
        yield frame


def _moved(part: Any, moved: dict[Ref, Ref]) -> Any:
    """An argument of a guard on several sources."""
    if type(part) is tuple:
        return tuple([_moved(one, moved) for one in part])
    return moved.get(part, part) if type(part) is Source else part
