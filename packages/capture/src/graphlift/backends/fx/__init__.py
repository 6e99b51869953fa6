"""The back ends of torch.compile, through a `torch.fx` graph. Dynamo captures nothing here.

Compiling has two halves. *Planning* divides the graph into pieces and compiles each, and *linking*
makes functions of the plan. For Inductor the plan is plain data, made from a replica of the graph.
So it can come from the worker or the disk cache, and this process then imports no compiler.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from graphlift.backends.fx import inductor
from graphlift.backends.fx.ambient import BAKED_IN, Modes, Settings, modes_at, modes_through
from graphlift.backends.fx.artifacts import Artifact, Runner
from graphlift.backends.fx.blueprints import Advice, Code, Plan
from graphlift.backends.fx.conversion import to_fx
from graphlift.backends.fx.scalars import prim_name
from graphlift.extend import (
    ArraySpec,
    Backend,
    Compiler,
    Executable,
    Job,
    Node,
    Original,
    Piece,
    extract,
    import_module,
    outline,
    splice,
)

__all__ = ["to_fx"]


class FxBackend(Compiler):
    """A back end of ours, made from a callable `compiler(graph_module, example_inputs)`."""

    options: Mapping[str, Any] = {}  # Inductor's

    def __init__(self, compiler: Callable[..., Any]) -> None:
        self.compiler = compiler

    def configured(self, keywords: Mapping[str, Any]) -> Compiler:
        if self.compiler is not inductor.compiler:
            return FxBackend(functools.partial(self.compiler, **keywords))
        configured = FxBackend(self.compiler)
        configured.options = inductor.options_of(**keywords)
        return configured

    def __repr__(self) -> str:
        return f"fx_backend({self.compiler!r})"

    def prepare(self, job: Job) -> Callable[[Job], Executable] | None:
        """Torch's compilers patch global state, so they never run beside the program."""
        return self._with_state(job) if self._can_send(Settings.now(self.options)) else None

    def compile(self, job: Job) -> Executable:
        return self._with_state(job)(job)

    def _can_send(self, settings: Settings) -> bool:
        return self.compiler is inductor.compiler and settings.is_data and inductor.may_cache()

    def _with_state(self, job: Job) -> Callable[[Job], Executable]:
        settings, modes = Settings.now(self.options), modes_through(job.graph)
        guards = [job.guard(*reading) for reading in BAKED_IN]

        def compile(job: Job) -> Executable:
            examples = [node.example for node in job.graph.nodes if not node.facts.is_constant]
            if any(getattr(example, "library", "torch") != "torch" for example in examples):
                raise ValueError("a back end of torch.compile takes only torch's tensors")
            return Executable(splice(job.graph, self._pieces(job, settings, modes)), guards)

        return compile

    def _pieces(self, job: Job, settings: Settings, modes: list[Modes]) -> list[Piece]:
        plan, in_force = self._plan(job, settings, modes), modes_at(job.graph, modes)
        pieces: list[Piece | None] = []
        for blueprint in plan.blueprints:
            with (now := in_force[blueprint.members[-1]]).entered(), settings.patched():
                pieces.append(blueprint.link(functools.partial(load, job, now)))
        for node, reason in plan.left.items():
            job.leave(node, reason)
            if node.regions and prim_name(node) == "checkpoint":
                pieces.append(self._checkpoint(job, node, settings, in_force[node]))
        return list(filter(None, pieces))

    def _plan(self, job: Job, settings: Settings, modes: list[Modes]) -> Plan:
        position = {node: at for at, node in enumerate(job.graph.nodes)}
        advice = Advice(modes, [position[node] for node in outline(job.graph)], [])
        if job.graph.shape_env and any(node.facts.declared.opaque for node in job.graph.nodes):
            import_module("graphlift.backends.fx.fakes")  # It infers a custom operator's sizes.
        original = self._can_send(settings) and Original(job.graph, "torch", inductor.operator_name)
        if not original or (original.foreign and job.defer is None):
            from graphlift.backends.fx.planning import plan_here

            # Inductor compiles a backward pass later, when only its own patches are in force.
            patched = functools.partial(self.compiler, config_patches=dict(self.options))
            return plan_here(job, advice, settings, patched if self.options else self.compiler)
        advice = advice._replace(foreign=[position[node] for node in original.foreign])
        toolchain, message = inductor.toolchain(job.graph), original.message
        key = repr((advice, settings)).encode() + message.key
        args = message, advice, settings, toolchain, job.defer is not None
        plan, guards = original.read(toolchain.build(key, _plan_replica, *args))
        job.graph.guards += guards
        return plan  # type: ignore[no-any-return]

    def _checkpoint(self, job: Job, node: Node, settings: Settings, modes: Modes) -> Piece | None:
        """A static body is compiled. Autograd stops a recomputation by raising through it."""
        body = extract(*node.regions[0].parts())
        inputs = body.parts()[0]
        if not all(type(part.example) is ArraySpec and part.is_static for part in inputs):
            return None
        inner = Job(body, tuple(part.type for part in inputs), job.ambient, job.shared, job.defer)
        pieces = [one._replace(is_atomic=False) for one in self._pieces(inner, settings, [modes])]
        compiled, call = splice(body, pieces, restarts=False), node.target
        return Piece([node], lambda *args: (call(compiled, *args),), node.args[1:], [node])


def _plan_replica(*args: Any) -> bytes:
    from graphlift.backends.fx.replica_planning import plan_replica

    return plan_replica(*args)


def load(job: Job, modes: Modes, code: Code) -> Runner:
    if not isinstance(code, Artifact):
        return code
    key = code.pickled, modes, *[library for library, _ in code.libraries]
    if key not in job.shared:
        job.shared[key] = code.load()
    return job.shared[key]  # type: ignore[no-any-return]


def fx_backend(compiler: Callable[..., Any]) -> Backend:
    """Wrap a back end of torch.compile: `compiler(graph_module, example_inputs) -> callable`.

    The examples are fake tensors, after a SymInt for each size that may change.
    """
    if not callable(compiler):
        raise TypeError(
            "fx_backend() needs a callable compiler(graph_module, example_inputs), "
            f"not {type(compiler).__name__}; pass a back end's name straight to compile()"
        )
    return FxBackend(compiler)


def named_backend(name: str) -> Backend | None:
    """The back end that torch.compile knows by this name, if any."""
    if name == "inductor":
        return FxBackend(inductor.compiler)
    from torch._dynamo.backends.registry import list_backends, lookup_backend

    return FxBackend(lookup_backend(name)) if name in list_backends(exclude_tags=()) else None
