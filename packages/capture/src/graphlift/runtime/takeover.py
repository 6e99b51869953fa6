"""A segment whose graph is compiled in the background, and how compiled code takes its place.

The segment is published with the eager runner. Once the code is there, a twin of it is added, which
also has the guards that the back end has asked for, and the old one is removed. So a call that is
under way keeps the code that its guards allow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from graphlift.arrays.shapes.inference import Inference
from graphlift.backends.toolchain import Where
from graphlift.runtime.background import QUEUE, Owner, Task
from graphlift.runtime.compilation import Compilation
from graphlift.runtime.runner import GRAPH
from graphlift.runtime.segments import Segment, index, lowered, retire, segments_of
from graphlift_guards import GuardSet


def meanwhile(eager: Callable[..., Sequence[Any]]) -> Callable[..., Sequence[Any]]:
    def graph(*inputs: Any) -> Sequence[Any]:
        if QUEUE.imports or QUEUE.thread is None:  # The latter holds in the child of a fork.
            QUEUE.resume()
        return eager(*inputs)

    return graph


def compile_later(compilation: Compilation, owner: Owner, inference: Inference) -> None:
    """For the segment of the owner's entry that has this `pending`."""

    def waiting() -> list[Segment]:
        return [one for one in segments_of(owner.entry) if one.pending is compilation]

    def finish(where: Where | None) -> None:
        inference.may_guard = False
        for old in waiting():
            if where is not None:
                compilation.where = where
                _take_over(old, compilation, owner)
            old.pending = None

    QUEUE.submit(Task(owner, compilation.compile, finish, lambda: bool(waiting())))


def _take_over(old: Segment, compilation: Compilation, owner: Owner) -> None:
    guards = GuardSet()
    for guard in old.guards:
        guards.add(guard, old.guards.origin(guard))
    for guard in compilation.guards:
        guards.add(guard, "the back end")
    eager: Any = old.runner
    runner = FunctionType(eager.__code__, eager.__globals__ | {GRAPH: compilation.function})
    runner.__wrapped__ = eager  # type: ignore[attr-defined]  # Its source lives as long as it does.
    compilation.serves(runner)
    new = lowered(
        owner.entry, owner.history.about(owner.entry), guards, old.parameters, runner, old.exit
    )
    vars(new).update(vars(old), guards=guards, compilation=compilation, pending=None)
    if (shared := owner.shared()) is not None and compilation.is_reusable():
        shared.compilations[id(compilation)] = compilation
    owner.entry.add(new)
    retire(old)
    index(owner.entry)
