"""From a finished trace to a segment in an entry's cache."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import graphlift_guards as guards
import graphlift_native as native
import graphlift_sources as sources
from graphlift.arrays.adapter import adapter_of
from graphlift.backends import Backend, eager
from graphlift.backends.contract import Compiler
from graphlift.backends.toolchain import Where, building, overall
from graphlift.deopt.entries import Entry
from graphlift.deopt.materialise import HeapEffects, Plan
from graphlift.deopt.recovery import Recovery
from graphlift.diagnostics.accounting import Account
from graphlift.diagnostics.history import EntryRecord
from graphlift.diagnostics.logs import logger
from graphlift.diagnostics.progress import announced
from graphlift.interruptions import failures
from graphlift.ir import ArraySpec, Graph, Node
from graphlift.recorder.interception import Bypasses
from graphlift.runtime.background import Owner, defer
from graphlift.runtime.compilation import Compilation, eager_runner, find_twin
from graphlift.runtime.exits import Next, live_part
from graphlift.runtime.gc_threshold import allow_collection
from graphlift.runtime.options import Options, Shared
from graphlift.runtime.runner import generate
from graphlift.runtime.segments import Evictor, Segment, index, lowered, retire
from graphlift.runtime.takeover import compile_later, meanwhile
from graphlift.trace.shadows import guard_distinct
from graphlift.trace.threads import starting_compilers
from graphlift.trace.trace import Trace

_FACTORIES = "zeros ones full zeros_like ones_like full_like array".split()


def publish(
    trace: Trace,
    capture: Account,
    plan: Plan,
    effects: HeapEffects,
    exit: native.Exit | None,
    following: Next,
    options: Options,
    shared: Shared,
) -> None:
    entry, reusable = capture.entry, shared.compilations
    owner = Owner(capture.history, entry, weakref.ref(shared))
    capture.lap("recording")
    _complete_guards(trace)
    compiled, inputs, recovery, compilation, pending = None, [], None, None, None
    graph = trace.graph
    if trace.time:
        graph.output(list(plan.nodes))
        inputs = graph.drop_unused_inputs()
        may_compile = _takes(options.backend, graph) and _guard_overlap(trace, inputs)
        if may_compile:
            _note_roles(trace, inputs, plan, effects, following)
        capture.lap("guards")
        graph.ambient = {
            one.source.constants: one.real for one in trace.readings if one.specialised
        }
        twin = find_twin(graph, list(reusable.values())) if may_compile and reusable else None
        recovery = Recovery(graph, trace.retries, effects, twin[1] if twin else {})
        if twin is not None:
            compilation = twin[0]
            plan.nodes = dict.fromkeys([twin[1][node] for node in compilation.outputs])
        elif may_compile:
            compilation = _compile(trace, options, shared, owner, capture)
            if compilation is not None and compilation.is_for_background:
                compilation, pending = None, compilation
            elif compilation is not None and compilation.is_reusable():
                reusable[id(compilation)] = compilation
        compiled = eager_runner(graph) if compilation is None else compilation.function
        compiled = compiled if pending is None else meanwhile(compiled)
        capture.lap("backend")
        capture.history.graphs += twin is None
    for guard in compilation.guards if compilation else ():
        trace.guards.add(guard, "the back end")
    trace.inference.may_guard = pending is not None
    if graph.shape_env is not None:
        graph.shape_env.on_guard = graph.shape_env.on_fixed = None
    runner = generate(plan, compiled, inputs, trace.state(Bypasses).needed)
    if compilation is not None:
        compilation.serves(runner.function)
    about = capture.history.about(entry)
    segment = lowered(entry, about, trace.guards, runner.parameters, runner.function, exit)
    segment.recovery, segment.text = recovery, runner.text
    segment.compilation, segment.pending = compilation, pending
    segment.operations = len(graph.parts()[1]) if trace.time else 0
    examples = ((value.source, node.facts.example) for node, value in trace.inputs.items())
    segment.shapes = {source: spec.shape for source, spec in examples if type(spec) is ArraySpec}
    segment.account = capture
    capture.published(trace)
    entry.add(segment)
    index(entry)
    capture.lap("guards")
    if pending is not None:
        compile_later(pending, owner, trace.inference)


def _takes(backend: Backend, graph: Graph) -> bool:
    return backend.takes(graph) if isinstance(backend, Compiler) else backend is not eager


def _complete_guards(trace: Trace) -> None:
    trace.guard_presence()
    guard_distinct(trace)
    trace.frame, trace.marked = None, {}  # type: ignore[assignment]


def skip_shared_guards(entry: Entry) -> None:
    """Replace the entry's segments by ones that check only what tells them apart."""
    segments: Any = entry.segments
    evictors = [Evictor(entry, EntryRecord()) for _ in segments]
    programs = guards.unsafe_distinguishing_programs(
        [(segment.guards, segment.parameters) for segment in segments], lambda at: evictors[at]()
    )
    for old, program, evict in zip(segments, programs, evictors, strict=True):
        new = Segment(program, old.runner, old.exit)
        vars(new).update(vars(old))
        evict.segment = weakref.ref(new)
        new.watcher = old.guards.lower((), evict)
        entry.add(new)
        retire(old)


def _guard_overlap(trace: Trace, inputs: Sequence[Node]) -> bool:
    """Promise a back end that a written input shares no memory with another. False if one does."""
    groups: tuple[list[Any], list[Any]] = [], []
    for node in inputs if trace.written_memory else ():
        value = trace.inputs[node]
        adapter = adapter_of(type(value.real))
        if adapter is not None and not adapter.is_scalar_type(type(value.real)):
            node.facts.is_written = adapter.memory(value.real) in trace.written_memory
            groups[not node.facts.is_written].append(value)
    written, others = groups
    if not written or len(written) + len(others) < 2:
        return True
    slots = [sources.local("array", at) for at in range(len(written) + len(others))]
    now = guards.GuardSet([guards.NoOverlap(slots[: len(written)], slots[len(written) :])])
    if now.lower()(*[value.real for value in written + others]) is None:
        return False
    trace.require(guards.NoOverlap(*[[value.source for value in group] for group in groups]))
    return True


def _note_roles(
    trace: Trace, inputs: Sequence[Node], plan: Plan, effects: HeapEffects, following: Next
) -> None:
    """What only a compiler asks about the inputs and the outputs."""
    for node in inputs:
        value = trace.inputs[node]
        if (adapter := adapter_of(type(value.real))) is not None:
            keys = value.source.inputs[0].constants if value.source.inputs else ()
            is_member = bool(keys) and type(keys[0]) is str and keys[0] in adapter.member_tables
            node.facts.is_weight = is_member or adapter.is_parameter(value.real)
            node.facts.is_lazy = adapter.is_lazy(value.real)
    if following.arrival is not None:
        for node in (
            plan.nodes.keys() - Plan(effects, trace.time, live_part(following)).nodes.keys()
        ):
            node.facts.is_dead = True
    written = {part for node in trace.graph.nodes for part in node.facts.declared.writes}
    if made := [node for node in written if node.prim and node.prim.name in _FACTORIES]:
        stored = Plan(effects, trace.time, None).nodes
        for node in made:
            node.facts.is_state = node in stored


def _compile(
    trace: Trace, options: Options, shared: Shared, owner: Owner, capture: Account
) -> Compilation | None:
    """One that is for the background has yet to be compiled."""
    if (source := trace.policy.recompiled_for) is not None:
        if "recompiled" not in capture.history.warned:
            capture.history.warned.add("recompiled")
            text = "%s: %s compiles again for each value of %s; eager takes its place"
            logger.warning(
                text, capture.title(), capture.backend_name, trace.policy.readable(source)
            )
        return None
    if any(type(trace.inputs[node].real) is int for node in trace.graph.parts()[0]):
        trace.shape_env()  # The back end and the shape rules must share their symbols.
    doing = f"{capture.backend_name} is compiling {trace.time} operations"
    on_fault = functools.partial(capture.history.backend_failed, entry=capture.entry)
    how = trace.policy.has_changed, on_fault, shared.code, functools.partial(defer, owner)
    try:
        compilation = Compilation(trace.graph, options, *how)
        if not compilation.is_for_background:
            if isinstance(options.backend, Compiler):  # It may take minutes, and make much garbage.
                allow_collection()
            notice = announced(lambda: f"{doing} for {capture.title()}")
            with starting_compilers(), notice, building(None) as log:
                compilation.compile()
            compilation.where = overall(log, Where.CALLER)
        return compilation
    except failures() as error:
        capture.history.backend_failed(error, capture.entry)
        return None
