"""Runs of NumPy operations as pure XLA programs.

Inside a run, a view is a path from its base, and a write replaces the base's value. Afterwards the
arrays that were written are copied back, and NumPy makes again the views that are still needed.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from graphlift.backends.xla import translation
from graphlift.backends.xla.executables import executable_of, like_numpy
from graphlift.backends.xla.translation import Compute, Read, View, Write
from graphlift.extend import (
    Group,
    Job,
    Liveness,
    Node,
    Piece,
    SideExit,
    element_type,
    find_groups,
    free_inputs,
    limits,
)

LEAST_GAIN = 100_000  # nanoseconds that a run must be expected to save
# Rough costs in nanoseconds: of one element in NumPy, and of copying one in or out.
_ELEMENT, _COPY = 0.5, 1.0
_ZERO = np.zeros((), np.int64)


class _Process:
    is_fork = False  # Then XLA would wait for ever for threads that only the parent has.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_Process, "is_fork", True))


class Run(Group):
    def __init__(self) -> None:
        super().__init__()
        self.steps: dict[Node, Compute | Write] = {}
        self.parents: dict[Node, Node] = {}  # of views
        self.views: dict[Node, View] = {}
        self.written: dict[Node, None] = {}  # bases
        self._frozen: set[Node] = set()  # bases of what may be a view or a copy

    def path(self, node: Node) -> list[Node]:
        """From the base to the node."""
        path = [node]
        while path[-1] in self.parents:
            path.append(self.parents[path[-1]])
        return path[::-1]

    def takes(self, node: Node, step: View | Write | Compute) -> bool:
        if isinstance(step, View):
            self.views[node], self.parents[node] = step, node.args[0]
            if step.may_copy:
                self._frozen.add(self.path(node)[0])
            return True
        if isinstance(step, Write):
            base, *views = self.path(step.array)
            if base in self._frozen or any(self.views[each].write is None for each in views):
                return False
            self.written[base] = None
        self.steps[node] = step
        return True


def numpy_pieces(job: Job, liveness: Liveness) -> Iterator[Piece]:
    def place(node: Node, runs: Sequence[Run]) -> Run | None:
        step = None if node in liveness.risky else translation.translate(node)
        if step is None:
            return None
        longest = limits.PROGRAM_NODES
        last = [run for run in runs if node.before in run.members and len(run.members) < longest]
        return next(run for run in (*last, Run()) if run.takes(node, step))

    deadline = math.inf if job.defer else time.monotonic() + limits.XLA_SECONDS
    for run in () if _Process.is_fork else find_groups(liveness, place):
        if run.steps and time.monotonic() < deadline and (piece := _piece(job, run, liveness)):
            yield piece


def _shape(operand: Any) -> tuple[int, ...]:
    return getattr(operand.example, "shape", ()) if type(operand) is Node else ()


def _size(operand: Any) -> int:
    return math.prod(_shape(operand))


def _work(node: Node) -> int:
    """The elements that NumPy visits."""
    if node.prim is not None and "index" in node.prim.operands:
        return _size(node.prim.operands.get("value"))
    return max(map(_size, [node, *node.inputs]))


def _piece(job: Job, run: Run, liveness: Liveness) -> Piece | None:
    members = list(run.members)
    needed = {step for node in liveness.live_after(members) for step in run.path(node)}
    kept = [node for node in run.parents if node in needed]
    results = [node for node in run.steps if node in needed]
    args = free_inputs(members)
    written = [node for node in run.written if node not in run.steps]
    work = _ELEMENT * sum(map(_work, run.steps))
    if work - _COPY * sum(map(_size, [*args, *results, *written])) < LEAST_GAIN:
        return None
    return Piece(members, Program(run, args, results, written, job.defer), args, results, kept)


class Program:
    """Called with NumPy arrays, and returns NumPy arrays."""

    def __init__(
        self,
        run: Run,
        args: list[Node],
        results: list[Node],
        written: list[Node],
        defer: Callable[[Callable[[], object]], None] | None,
    ) -> None:
        self._defer = defer or operator.call
        self.run, self.args, self.outputs = run, args, results + written
        self.specs = [node.example for node in results]
        self.written = [args.index(node) for node in written]
        self.dtypes = [np.dtype(element_type(node)) for node in args]
        self.doubtful_calls = 0  # in a row
        shapes = tuple(map(_shape, args))
        self.compiled: dict[Any, Any] = {shapes: self._compile(shapes)}

    def __call__(self, *args: Any) -> Sequence[Any]:
        executable = self._executable(args)
        if executable is None:
            raise SideExit
        with like_numpy():
            values = [np.asarray(arg, dtype) for arg, dtype in zip(args, self.dtypes, strict=True)]
            # JAX may hand back an input's own memory, so nothing is written until all is copied.
            is_doubtful, *outputs = map(np.asarray, executable(_ZERO, *values))
        if is_doubtful:
            self.doubtful_calls += 1
            raise SideExit
        self.doubtful_calls = 0
        results = list(map(_like, outputs, self.specs))
        targets = [args[at] for at in self.written]
        updates = [
            new.copy() if any(np.may_share_memory(new, old) for old in targets) else new
            for new in outputs[len(results) :]
        ]
        for target, new in zip(targets, updates, strict=True):
            target[...] = new
        return results

    def _executable(self, args: Sequence[Any]) -> Any:
        """None if NumPy must run this call."""
        if _Process.is_fork or self.doubtful_calls >= limits.DOUBTFUL_CALLS:
            return None
        if any(type(arg) is int and arg.bit_length() > 63 for arg in args):
            return None
        for at, other in itertools.product(self.written, range(len(args))):
            if at != other and np.may_share_memory(args[at], args[other]):
                return None
        shapes = tuple([getattr(arg, "shape", ()) for arg in args])
        if shapes not in self.compiled and len(self.compiled) < limits.PROGRAM_SHAPES:
            self.compiled[shapes] = None
            self._defer(functools.partial(self._add, shapes))
        return self.compiled.get(shapes)

    def _add(self, shapes: tuple[tuple[int, ...], ...]) -> None:
        with contextlib.suppress(TypeError, ValueError, IndexError):  # NumPy words that error.
            self.compiled[shapes] = None if _Process.is_fork else self._compile(shapes)

    def _compile(self, shapes: Sequence[tuple[int, ...]]) -> Any:
        if any(0 in shape for shape in shapes):
            return None
        specs = [_ZERO, *map(jax.ShapeDtypeStruct, shapes, self.dtypes)]
        return executable_of(self._trace, specs)

    def _trace(self, zero: Any, *args: Any) -> list[Any]:
        run, values = self.run, dict(zip(self.args, args, strict=True))

        def along(node: Node) -> list[Any]:
            base, *views = run.path(node)
            arrays = [values[base]]
            for view in views:
                arrays.append(run.views[view].read(arrays[-1]))
            return arrays

        read = Read(lambda node: along(node)[-1], zero)
        for node, step in run.steps.items():
            if not isinstance(step, Write):
                values[node] = step(read)
                continue
            (base, *views), (*sources, old) = run.path(step.array), along(step.array)
            new = step.update(read, old)
            for view, source in zip(views[::-1], sources[::-1], strict=True):
                write = run.views[view].write
                assert write is not None
                new = write(source, new)
            values[base] = new
        doubt = functools.reduce(operator.or_, read.doubts, False)
        return [doubt, *[values[node] for node in self.outputs]]


def _like(value: Any, spec: Any) -> Any:
    """A copy that is the caller's own, laid out as NumPy's result would be."""
    if spec.type is not np.ndarray:
        return spec.type(value[()])
    order = spec.axis_order
    result = np.empty([value.shape[axis] for axis in order], spec.dtype)
    if list(order) != sorted(order):
        result = result.transpose(np.argsort(order))
    result[...] = value
    return result
