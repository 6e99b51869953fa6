"""Handing a graph to its back end, unless an equal graph has been compiled already."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import Any

from graphlift.backends.contract import Compiler, Executable, Job
from graphlift.backends.toolchain import Where
from graphlift.deopt.resume import without_our_frames
from graphlift.interruptions import is_interruption
from graphlift.ir import ArraySpec, Graph, Node
from graphlift.ir.codegen import Progress, emit, progress_at
from graphlift.passes.aliasing import Aliases
from graphlift.passes.extraction import extract
from graphlift.passes.hashing import structure_of
from graphlift.passes.side_exits import Continuations, Runner, SideExit
from graphlift.pristine import shield
from graphlift.reasons import Fallback
from graphlift.runtime.options import Options
from graphlift.runtime.race import Race
from graphlift.runtime.runner import GRAPH, run_again
from graphlift.runtime.verification import Verifier
from graphlift_guards import GuardSet
from graphlift_sources import RootKind, Source

shield(globals())

_ROLES = operator.attrgetter("facts.is_dead", "facts.is_lazy", "facts.is_weight")
_SLOWER = "its compiled code was timed, and is no faster than eager"


def eager_runner(recorded: Graph) -> Runner:
    return emit(recorded.nodes, is_guarded=True)


class Compilation:
    """A recorded graph, and what a back end makes of a copy of it.

    `on_fault(error)` is told when that code has failed where the library doesn't. The library then
    replaces it. `code` and `defer` are for the back end's job.
    """

    function: Runner  # This and the next two are set by `compile`.
    guards: GuardSet
    uncompiled: dict[Node, str]
    where = Where.CALLER

    def __init__(
        self,
        graph: Graph,
        options: Options,
        has_changed: Callable[[Source], bool],
        on_fault: Callable[[BaseException], object],
        code: dict[object, Any],
        defer: Callable[[Callable[[], object]], None],
    ) -> None:
        """The graph must just have run on this thread."""
        self.graph, self._options, self._on_fault = graph, options, on_fault
        self._has_changed, self._code = has_changed, code
        self._inputs, self._operations, self.outputs = parts = graph.parts()
        self._library = Continuations(*parts)
        # A value's live range grows when the trace ends, which is before a thread would read it.
        self._recorded = extract(*parts).parts() if options.background else parts
        self._runners = weakref.WeakSet[Any]()
        self._defer, self._prepared = defer if options.background else None, None
        if options.background and isinstance(backend := options.backend, Compiler):
            self._prepared = backend.prepare(self._job(graph))
            self._defer = self._prepared and defer

    @property
    def is_for_background(self) -> bool:
        return self._defer is not None

    def compile(self) -> None:
        graph, own = self.graph, extract(*self._recorded)
        own.has_changed, own.report = self._has_changed, self._replace
        self._compiled = self._compile(own, self._prepared)
        graph.shape_env = own.shape_env
        self.guards = GuardSet([*own.guards, *(own.shape_env.guards if own.shape_env else ())])
        recorded = ((node.facts.recorded, reason) for node, reason in own.uncompiled.items())
        self.uncompiled = {node: reason for node, reason in recorded if node is not None}
        is_any_compiled = len(self.uncompiled) < len(self._operations)
        if self._options.verify:
            self._compiled = Verifier(graph, self._compiled, self._compile, self._replace)
        elif getattr(self._options.backend, "must_win", False) and is_any_compiled:
            race = Race(self._compiled, eager_runner(graph), self._keep_if)
            self._winner, self._compiled = self._compiled, race
        self.function = self._first_run

    def _job(self, own: Graph) -> Job:
        types = tuple([node.type for node in self._inputs])
        return Job(own, types, MappingProxyType(self.graph.ambient), self._code, self._defer)

    def _compile(self, own: Graph, prepared: Callable[[Job], Executable] | None = None) -> Runner:
        backend, job = self._options.backend, self._job(own)
        own.shape_env, own.ambient = self.graph.shape_env, job.ambient
        if isinstance(backend, Compiler):
            function, guards = (prepared or backend.compile)(job)
            own.guards += guards
        else:
            function = backend(own, list(job.input_types))
        if not callable(function):
            raise TypeError(f"it returned {type(function).__name__}, not a callable")
        return function

    def _keep_if(self, is_faster: bool) -> None:
        if not is_faster:
            self._use_eager(_SLOWER)
        elif self.function is self._compiled:  # Otherwise it has been replaced.
            self._use(self._winner)

    def serves(self, runner: Callable[..., Any]) -> None:
        """The runner calls `function`, also once that has been replaced."""
        self._runners.add(runner)

    def _use(self, function: Runner) -> None:
        self.function = function
        for runner in list(self._runners):
            runner.__globals__[GRAPH] = function

    def _first_run(self, *inputs: object) -> Sequence[object]:
        """Unpacking would take a bare array for a sequence of results."""
        results: Any = self._compiled(*inputs)
        if isinstance(results, tuple | list) and len(results) == len(self.outputs):
            if self.function == self._first_run:
                self._use(self._compiled)
            return results
        error = TypeError(
            f"its code must return a tuple of {len(self.outputs)}, not {_kind(results)}"
        )
        if self._is_restartable() or len(self.outputs) != 1 or isinstance(results, tuple | list):
            raise error
        self._replace(error)
        return (results,)

    def _replace(self, error: BaseException) -> None:
        self._on_fault(error)
        self._use_eager(Fallback.BACK_END.text)

    def _use_eager(self, reason: str) -> None:
        self._use(eager_runner(self.graph))
        self.uncompiled = dict.fromkeys(self._operations, reason)

    def _is_restartable(self) -> bool:
        """Whether running the graph again could show nothing, however far it had got."""
        aliases = Aliases(self.graph)
        return not any(
            effects.random or effects.ambient or effects.opaque or aliases.writes_input(node)
            for node in self._operations
            for effects in [node.effects]
        )

    def is_reusable(self) -> bool:
        """Whatever is assumed of a size or an int is tied to one entry's sources."""
        return all(guard.source.root_kind is RootKind.AMBIENT for guard in self.guards) and all(
            type(node.example) is ArraySpec and node.facts.is_static for node in self._inputs
        )

    def finish(self, errors: list[BaseException]) -> list[object]:
        """After `errors[0]` came from the compiled code, let the library finish the runner's call.

        It gives a list of the result. An empty one means that `errors[0]` is for the program.
        """
        exit, cause = errors[0], errors[0].__cause__
        if not isinstance(exit, SideExit):
            is_located = is_interruption(exit) or any(map(_is_recorded_call, progress_at(exit)))
            if is_located or not self._is_restartable():
                return []
            exit, cause = SideExit(), exit
        rest = self._library.after(exit)

        def graph(*inputs: object) -> Sequence[object]:
            results = rest(*inputs)
            if cause is not None:
                self._replace(cause)
            return results

        try:
            return [run_again(errors[0], graph)]
        except BaseException as error:
            errors[0] = error.with_traceback(without_our_frames(error.__traceback__))
            return []


def _kind(results: object) -> str:
    is_sequence = isinstance(results, tuple | list)
    return type(results).__name__ + (f" of {len(results)}" if is_sequence else "")  # type: ignore[arg-type]


def _is_recorded_call(progress: Progress) -> bool:
    recorded = progress.node.facts.recorded
    return recorded is not None and recorded.target is progress.node.target


def find_twin(
    graph: Graph, earlier: Iterable[Compilation]
) -> tuple[Compilation, dict[Node, Node]] | None:
    """A compilation of an equal graph in the same state, and for each of its nodes, `graph`'s."""
    nodes, structure = graph.nodes, None
    for old in earlier:
        theirs, ambient = old.graph.nodes, old.graph.ambient.items()
        if len(theirs) == len(nodes) and all(graph.ambient.get(k, v) == v for k, v in ambient):
            structure = structure or structure_of(graph)
            is_alike = list(map(_ROLES, theirs)) == list(map(_ROLES, nodes))
            if is_alike and structure_of(old.graph) == structure and not old.guards.failures([]):
                return old, dict(zip(theirs, nodes, strict=True))
    return None
