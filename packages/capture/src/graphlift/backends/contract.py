"""What a back end is given, and what it gives back."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.ir import Graph, Node, Type
from graphlift.passes.side_exits import Runner

Backend = Callable[[Graph, Sequence[Any]], Runner]


class OptionError(ValueError, RuntimeError):
    """A bad `mode` or `options`. For that, `torch.compile` raises RuntimeError."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One graph to compile. It is the back end's own copy, and it holds none of the arrays."""

    graph: Graph
    input_types: tuple[Type, ...]
    ambient: Mapping[tuple[Any, ...], object]  # guarded state on entry, by (function, *args)
    # For code that the function's other graphs may use too. A `reset` empties it.
    shared: dict[object, Any] = dataclasses.field(default_factory=dict)
    # In the background: it queues a call, for what compiled code must compile later. Else None.
    defer: Callable[[Callable[[], object]], None] | None = None

    def symbol(self, node: Node, axis: int | None = None) -> Any:
        """The symbol for an int input's value, or for an array input's stride along `axis`."""
        example: Any = node.example
        env, source = self.graph.shape_environment(), node.facts.source
        if source is None:
            raise ValueError(f"only an input has a symbol, not {node}")
        if axis is not None:
            return env.symbol(sources.array_stride(source, axis), example.strides[axis])
        return env.symbol(source, example.example) if example.size is None else example.size

    def leave(self, node: Node, reason: str) -> None:
        """Say why the library must run this operation, for `explain`."""
        self.graph.uncompiled[node] = reason

    @staticmethod
    def guard(function: Callable[..., object], *args: object) -> guards.Guard:
        """A guard that `function(*args)` gives on entry what it gives now."""
        return guards.Equals(sources.ambient(function, *args), function(*args))


class Executable(NamedTuple):
    """`function` takes the flat inputs and gives the tuple of outputs, or raises `SideExit`."""

    function: Runner
    guards: Sequence[guards.Guard] = ()  # besides those that `graph.shape_env` has collected


@dataclasses.dataclass(frozen=True)
class LoopJob:
    """One loop nest to compile, as LLVM assembly for a 64-bit target.

    It defines `void @kernel(ptr, ptr, ptr, i64)`, and calls the C API of Python, the C library, the
    functions in `addresses`, and `@graphlift.NAME.f64` or `.f32` for each name that the back end
    lists in `loop_functions`. The text holds no address, so its machine code can be cached on disk.
    """

    assembly: str
    addresses: Mapping[str, int]


Kernel = Callable[[object, object, object, int], object]


class Compiler(abc.ABC):
    """A back end. Calling it is the short form, `backend(graph, input_specs)`."""

    takes_loops = False  # whether it has `compile_loop`
    loop_functions: frozenset[str] = frozenset()  # ufuncs of one float, by their names in NumPy
    must_win = False  # whether its code is kept only if it is faster than eager

    def configured(self, keywords: Mapping[str, Any]) -> Compiler | None:
        """One with the `mode` or the `options` that the user has given. None if it takes none."""
        return None

    def takes(self, graph: Graph) -> bool:
        """If not, `eager` runs the graph."""
        return True

    def prepare(self, job: Job) -> Callable[[Job], Executable] | None:
        """In the background: read the calling thread's state, just after the graph has run.

        Another thread calls the result, with an equal job. None has `compile` called now instead.
        """
        return self.compile

    def compile_loop(self, job: LoopJob) -> Kernel:
        """What calls `@kernel` with three objects and an int, and holds the GIL as it does."""
        raise NotImplementedError

    @abc.abstractmethod
    def compile(self, job: Job) -> Executable:
        """If it raises, `eager` runs the graph."""

    def __call__(self, graph: Graph, input_specs: Sequence[Any]) -> Runner:
        executable = self.compile(Job(graph, tuple(input_specs), graph.ambient))
        graph.guards += executable.guards
        return executable.function
