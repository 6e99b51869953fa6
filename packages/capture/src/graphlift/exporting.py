"""One whole graph, with its signature and the constraints on its inputs."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, cast

import graphlift_native as native
from graphlift import limits
from graphlift.adapters.discovery import activate
from graphlift.arrays.adapter import adapter_of
from graphlift.arrays.marks import Mark
from graphlift.backends import eager
from graphlift.bytecode.code import Line
from graphlift.compiled import Compiled, call_target
from graphlift.deopt.entries import Entry, NextStep, Transfer
from graphlift.deopt.materialise import HeapEffects, Plan
from graphlift.detaching import Captured, assemble, detach
from graphlift.diagnostics.names import Names
from graphlift.dims import Marker
from graphlift.interp.loop import End, Ending
from graphlift.interp.machine import Machine
from graphlift.ir import ArraySpec, Node
from graphlift.recorder.interception import Bypasses
from graphlift.runtime.cache import Cache, Options, signature_of
from graphlift.runtime.segments import segments_of
from graphlift.standalone.errors import ConstraintError as ConstraintError
from graphlift.standalone.errors import NotStandalone
from graphlift.standalone.program import Standalone, broken_constraints, runner
from graphlift.standalone.structures import Weight, build
from graphlift.trace.restored import guard_restored
from graphlift_sources import Source


class _Watched(list[Any]):
    """A trace's list of effects, which notes the user's line for each."""

    def __init__(self, trace: Machine) -> None:
        self.line = trace.line
        self.lines: dict[int, Line] = {}

    def append(self, effect: object) -> None:
        self.lines[len(self)] = self.line()
        super().append(effect)


class _ExportCache(Cache):
    """It captures once. After that, a miss is the caller's error."""

    marks: dict[int, dict[int, Mark]] | None = None

    def new_trace(self, entry: Entry) -> Machine:
        trace = super().new_trace(entry)
        trace.policy.exported = self.marks
        trace.journals, trace.actions = _Watched(trace), _Watched(trace)
        return trace

    def missed(self, entry: Entry, slots: list[Any]) -> NextStep:
        if self.marks is not None:
            return super().missed(entry, slots)
        self._refuse_inputs(entry, slots)

    def check(self, slots: list[Any]) -> None:
        if not any(one.guard(*slots) is not None for one in segments_of(self.root)):
            self._refuse_inputs(self.root, slots)

    def _refuse_inputs(self, entry: Entry, slots: list[Any]) -> NoReturn:
        segments = segments_of(entry)
        failures = segments[0].guards.failures(slots, limits.REPORTED_FAILURES) if segments else []
        raise broken_constraints(failures, Names(entry).spell)

    def note_ending(self, trace: Machine, ending: Ending) -> None:
        self._result = None
        if ending.end is End.RETURN and ending.value is not None:
            self._result = ending.value.ref
            journals, actions = cast(_Watched, trace.journals), cast(_Watched, trace.actions)
            lasting = [at for at, one in enumerate(journals) if not guard_restored(trace, *one)]
            lines = [journals.lines[at] for at in lasting]
            for at, action in enumerate(actions):
                if action.until is None and not action.recipe.late:  # Not undone, nor a mere count.
                    lines.append(actions.lines[at])
            if lines:
                reason = "this changes an object outside the function, which a graph can't do"
                trace.refuse(reason, "Return the new value instead.", lines[0])
            if trace.state(Bypasses).needed and (origin := trace.graph.last.origin):
                reason = "a subclass or a mode would override the graph's operations again"
                trace.refuse(reason, "Export it with plain arrays, outside any mode.", origin.line)
        super().note_ending(trace, ending)

    def published(self, trace: Machine) -> None:
        self.graph = trace.graph
        if self.graph.last.op != "output":
            self.graph.output(())
            self.graph.drop_unused_inputs()
        live = [node for node in self.graph.nodes if node.op == "placeholder"]
        self.inputs = {id(trace.inputs[node].real): node for node in live}  # by example array
        self.sources = {node: trace.inputs[node].source for node in live}
        self.adapters = set(trace.adapters)
        self.result = result = Plan(HeapEffects((), ()), trace.time, self._result)
        read = [trace.values[source] for source in result.sources]
        self.specialised = {value.source: value.real for value in read if value.specialised}
        self.output, _ = assemble(result, functools.partial(_shown, trace), _shown_shape)


def _shown_shape(cls: type, sizes: tuple[Any, ...]) -> object:
    return cls(sizes) if all(type(size) is int for size in sizes) else sizes


def _shown(trace: Machine, ref: Source | Node) -> object:
    """A node stays. An array or a changing number that is passed through is given by its name."""
    if isinstance(ref, Node):
        return ref
    real, is_dynamic = trace.values[ref].real, trace.values[ref].dynamic
    return trace.policy.readable(ref) if adapter_of(type(real)) or is_dynamic else real


class Exported:
    """What `export` returns. Calling it checks the constraints, then runs the graph.

    graph: the one graph
    inputs: its placeholders, by the name of where each comes from
    parameters: those that are the module's parameters and buffers, by qualified name
    input_structure: the arguments by name, with a placeholder for each array that the graph reads
    output_structure: the result, with a node for each value that the graph computes
    guards: everything that it assumes, as text
    ranges: for each named or marked size, the least and the greatest value (None: no bound)
    """

    def __init__(
        self, run: Compiled, cache: _ExportCache, bound: inspect.BoundArguments, positional: int
    ) -> None:
        self._run, self.__signature__, self._keywords = run, bound.signature, list(bound.kwargs)
        self._positional = positional
        self.graph = cache.graph
        names = Names(cache.root)
        self.inputs = {names.readable(source): node for node, source in cache.sources.items()}
        self.parameters = {
            name: node
            for node, source in cache.sources.items()
            if (name := names.in_callee(source)) and type(node.example) is ArraySpec
        }
        self.input_structure = _with_nodes(dict(bound.arguments), cache.inputs)
        self.output_structure = cache.output
        segment = segments_of(cache.root)[0]
        self.guards = [guard.text(names.spell) for guard in segment.guards]
        parts = self.graph, cache.adapters, cache.result, cache.specialised
        self._captured = Captured(run.__wrapped__, names, segment.guards, *parts)
        env = self.graph.shape_env
        symbols = () if env is None else [s for s, source in env.sources.items() if source]
        self.ranges = {str(symbol): env.bounds(symbol) for symbol in symbols}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        args, kwargs, target = bound.args, bound.kwargs, self._run.__wrapped__
        if list(kwargs) == self._keywords or kwargs.keys() != set(self._keywords):
            return self._run(*args, **kwargs)
        # Nothing tells whether the function reads the order of its `**keywords`, so it runs itself.
        slots = [target, args, {name: kwargs[name] for name in self._keywords}]
        self._run._graphlift_cache.check(slots)  # type: ignore[attr-defined]
        return target(*args, **kwargs)

    def __str__(self) -> str:
        return str(self.graph)

    def to_torch(self) -> Any:
        """The program as a `torch.export.ExportedProgram`, which shares its weights."""
        from graphlift.adapters.torch.exported_program import to_torch

        try:
            return to_torch(self._standalone())
        except NotStandalone as error:
            raise ValueError(f"can't convert the program for torch: {error}") from None

    def _standalone(self) -> Standalone:
        call = self.__signature__, self._positional, self._keywords, self.input_structure
        return detach(self._captured, *call, self.ranges)


class Loaded(Exported):
    """What `load` returns. It has its own weights, and guards on its arguments alone."""

    def __init__(self, program: Standalone) -> None:
        self._program, self._call = program, runner(program)
        self.__signature__, self.graph = program.signature, program.graph
        self.inputs = {one.name: node for node, one in program.inputs.items()}
        self.parameters = {one.parameter: n for n, one in program.inputs.items() if one.parameter}
        self.input_structure = program.arguments
        self.output_structure = build(program.result, self._shown, shape=_shown_shape)
        self.guards = [guard.text(program.spell) for guard in program.guards]
        self.ranges = program.ranges
        self.weights = types.MappingProxyType(program.weights)

    def _shown(self, ref: Node | Source | Weight) -> object:
        if isinstance(ref, Source):
            return self._program.spell(ref)
        return ref if isinstance(ref, Node) else ref.name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    def _standalone(self) -> Standalone:
        return self._program


def _with_nodes(value: Any, nodes: Mapping[int, Node]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_with_nodes(part, nodes) for part in value)
    if type(value) is dict:
        return {key: _with_nodes(part, nodes) for key, part in value.items()}
    adapter = adapter_of(type(value))
    return value if adapter is None else nodes.get(id(value), adapter.spec(value))


def export(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, Any] | None = None,
) -> Exported:
    """Call `fn` once on these arguments, and return it as one graph.

    `dims` maps parameters' names to their dynamic sizes: `{"x": {0: Dim("n")}}`. For a list, tuple
    or dict of arrays it has the same structure. Every other size is fixed. A break, or a change to
    an object from outside, raises `GraphCaptureError`.
    """
    if not callable(fn):
        raise TypeError(f"export() needs a callable, not {type(fn).__name__}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of arguments, not {type(args).__name__}")
    target = fn.__wrapped__ if issubclass(type(fn), Compiled) else fn  # type: ignore[attr-defined]
    bound = signature_of(target).bind(*args, **(kwargs or {}))
    activate()
    marker = Marker()
    marker.walk(dims, bound.kwargs | bound.arguments, "the arguments")
    cache = _ExportCache(call_target, Options(eager, True, False), target)
    cache.marks = marker.marks
    exit, out = cache.missed(cache.root, [target, bound.args, bound.kwargs])
    if exit is not None:  # The function raised. The dispatcher isn't here to go on from there.
        out = Transfer(*out)
        if out.function in (None, native.reraise):
            native.reraise(out.slots[-1] if out.function is None else out.args[0])
    if not cache.root.segments:
        raise RuntimeError("export() captured nothing, as the call ran as plain Python")
    cache.marks = None
    return Exported(Compiled(target, cache, (target,)), cache, bound, len(args))
