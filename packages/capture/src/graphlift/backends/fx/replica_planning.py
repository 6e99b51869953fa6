"""Making Inductor's plan from a replica of the graph, in any process, as bytes."""

from __future__ import annotations

import contextvars
import functools
import os
import pickle
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from graphlift.backends.fx import inductor, kernels
from graphlift.backends.fx.ambient import Settings
from graphlift.backends.fx.artifacts import Artifact
from graphlift.backends.fx.blueprints import Advice
from graphlift.backends.fx.errors import explained
from graphlift.backends.fx.pieces import plan_of
from graphlift.backends.fx.sharing import Compiled, Modules
from graphlift.extend import Job, Message, Replica, Toolchain


def plan_replica(
    message: Message, advice: Advice, settings: Settings, toolchain: Toolchain, is_worker: bool
) -> bytes:
    """The plan for Inductor, and the guards that it needs."""
    replica = Replica(message)
    graph = replica.graph
    job = Job(graph, tuple([node.type for node in graph.parts()[0]]), {})
    with settings.entered(), ThreadPoolExecutor(os.cpu_count()) as pool:
        if is_worker and any(str(getattr(one, "device", "")) == "cpu" for one in job.input_types):
            kernels.precompile_header()
        memo = functools.partial(_on_disk, toolchain, repr(settings), pool)
        modules = Modules(functools.partial(_pack, settings), memo, is_lasting=True)
        plan = plan_of(job, advice, modules, inductor.must_leave)
        return replica.write((plan, graph.shape_env.guards))


def _pack(settings: Settings, module: Any, examples: list[Any]) -> Any:
    if any(getattr(one, "is_cpu", False) for one in examples):
        kernels.precompile_header()
    from graphlift.backends.fx.packing import pack  # The header is under way during this import.

    with inductor.edited(module, settings), explained(module):
        return pack(module, examples)


def _on_disk(
    toolchain: Toolchain, settings: str, pool: Executor, key: str, make: Callable[[], Compiled]
) -> Compiled:
    """A module's Python and its kernels are entries of their own."""

    def cached(key: object, make: Callable[[], object]) -> Any:
        named = f"{settings}{key}".encode()
        return pickle.loads(toolchain.build(named, lambda: pickle.dumps(make())))

    def libraries() -> Any:
        with explained():
            return sources and cached(sources, functools.partial(kernels.libraries_of, sources))

    (pickled, sources), assumed = cached(key, lambda: make()[:2])
    future = pool.submit(contextvars.copy_context().run, libraries)
    return Compiled(_Unfinished(pickled, future), assumed, [])


class _Unfinished:
    """It is pickled as an artifact, once its kernels are compiled."""

    def __init__(self, pickled: bytes, libraries: Future[Any]) -> None:
        self._pickled, self._libraries = pickled, libraries

    def __reduce__(self) -> tuple[Any, ...]:
        return Artifact, (self._pickled, self._libraries.result())
