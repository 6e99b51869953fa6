"""Tracing a function that the program may never call, so that it has no effects.

Its operations run on the real arrays, but silently, with random state put back afterwards. One
that raises is tried again on blank arrays, since only its result's metadata is wanted.
"""

from __future__ import annotations

import builtins
import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from graphlift.arrays.adapter import Adapter, adapter_of
from graphlift.arrays.operations import Operation
from graphlift.interp.functions import run
from graphlift.interp.loop import End, Ending, interpret
from graphlift.interp.machine import Machine
from graphlift.interruptions import failures
from graphlift.ir import Facts, Node
from graphlift.ir.control_flow import fail
from graphlift.reasons import Break, Reason
from graphlift.regions.rollback import Checkpoint
from graphlift.trace.concrete import concrete
from graphlift.trace.deopt_point import DeoptPoint
from graphlift.trace.exceptions import ARGS, CAUSE, field_of
from graphlift.trace.frames import Frame
from graphlift.trace.trace import is_frozen
from graphlift.trace.values import NONE, Value, new_tuple, refs
from graphlift_native import call_under


class Traced(NamedTuple):
    nodes: list[Node]
    result: Value | None  # None if it always raises
    borrowed: set[Hashable]  # the memory of the older arrays that it read


def refusal(detail: str) -> Break:
    return Break(Reason.SUBGRAPH, detail)


class Speculation:
    """Stands between the recorder and the library while such a function is traced."""

    def __init__(self, trace: Machine) -> None:
        self.trace, self.outer = trace, trace.speculating
        self.start = trace.time
        self.borrowed: set[Hashable] = set()
        self.restore: list[Callable[[], object]] = []

    def is_new(self, array: Value) -> bool:
        origin = array.ref.origin if type(array.ref) is Node else None
        return origin is not None and origin.time >= self.start

    def allow(
        self, adapter: Adapter, operation: Operation, arrays: Sequence[Value], args: Sequence[Any]
    ) -> None:
        """Refuse an operation whose effects would outlive the region, or can't be undone."""
        if self.outer is not None:  # It will run the node of this region too.
            self.outer.allow(adapter, operation, arrays, args)
        for array in arrays:
            if not self.is_new(array) and not adapter.is_scalar_type(type(array.real)):
                self.borrowed.add(adapter.memory(array.real))
        if any(adapter.memory(array) in self.borrowed for array in operation.writes):
            raise refusal("it writes to an input")
        if operation.stateful:
            restore = adapter.saved_state(args)
            if restore is None:
                raise refusal("it changes the library's state")
            self.trace.state(DeoptPoint).rewind.append(restore)
            self.restore.append(restore)

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        frames = QUIET_FRAMES
        for fill in (None, 0, 1):
            try:
                attempt = args if fill is None else call_under(frames, _blank, (args, fill), None)
                return call_under(frames, function, attempt, kwargs or None)
            except failures():
                continue
        raise refusal("an operation in it raises")


def _blank(parts: Any, fill: int) -> Any:
    """The arguments with arrays of the same metadata, full of `fill`."""
    if type(parts) in (tuple, list):
        return type(parts)(_blank(part, fill) for part in parts)
    if adapter_of(type(parts)) is None or "bool" in str(parts.dtype):
        return parts
    return parts * 0 + fill


def _invoke(function: Any, args: Any) -> Any:
    return function(*args)


QUIET_FRAMES = [(_invoke.__code__, {"__name__": __name__, "__builtins__": builtins}, 0, None, None)]


class Quiet:
    """A filter's pattern for the module. A warning may name any frame, so it looks at the stack."""

    has_matched = False

    def match(self, module: str) -> bool:
        frames = traceback.walk_stack(sys._getframe())
        matches = any(frame.f_code is _invoke.__code__ for frame, _ in frames)
        self.has_matched |= matches
        return matches


@contextlib.contextmanager
def quiet_warnings() -> Iterator[Quiet]:
    """Ignore those of what runs under `QUIET_FRAMES`.

    `catch_warnings` would make warnings that were already shown once appear again.
    """
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    filters.insert(0, entry := ("ignore", None, Warning, quiet := Quiet(), 0))
    try:
        yield quiet
    finally:
        filters.remove(entry)


@contextlib.contextmanager
def scratch(trace: Machine, roots: Sequence[Value]) -> Iterator[Checkpoint]:
    """Whatever is recorded in the block is taken out of the graph again."""
    checkpoint, marker = Checkpoint(trace, refs(roots)), trace.graph.last
    saved = trace.time, trace.impure, set(trace.written_memory), dict(trace.data_sizes)
    try:
        yield checkpoint
        if checkpoint.changed():
            raise refusal("it changes a Python object")
    finally:
        checkpoint.restore()
        for node in reversed(nodes_after(trace, marker)):
            trace.graph.erase_node(node)
        trace.time, trace.impure, trace.written_memory, trace.data_sizes = saved


def nodes_after(trace: Machine, marker: Node) -> list[Node]:
    nodes, node = [], trace.graph.last
    while node is not marker and node.op.startswith("call_"):
        nodes.append(node)
        node = node.before
    return nodes[::-1]


def speculate(trace: Machine, function: Value, args: Sequence[Value]) -> Traced:
    """Trace `function(*args)`, within `scratch`."""
    speculation, marker = Speculation(trace), trace.graph.last
    saved = trace.frame, trace.pending, dict(trace.data_sizes)
    base = run(trace, _invoke, function, new_tuple(args))
    assert isinstance(base, Frame)
    base.scope = trace.frame.scope
    trace.frame, trace.pending, trace.speculating = base, None, speculation
    try:
        with quiet_warnings():
            ending = interpret(trace, lambda: None)
    finally:
        trace.frame, trace.pending, trace.data_sizes = saved
        trace.speculating = speculation.outer
        for restore in reversed(speculation.restore):
            restore()
    result = _result(trace, ending)
    return Traced(nodes_after(trace, marker), result, speculation.borrowed)


def _result(trace: Machine, ending: Ending) -> Value | None:
    if ending.error is not None:
        raise ending.error
    if ending.end is End.RETURN:
        return ending.value
    error = ending.value
    if error and is_frozen(trace.guard_type(error)) and field_of(trace, error, CAUSE) is NONE:
        args = error.cls, *concrete(trace, field_of(trace, error, ARGS))
        trace.graph.call_function(fail, args).facts = Facts(None)
        return None
    stop = ending.stop
    if stop is None:
        raise refusal("it raises an exception that isn't a builtin one")
    raise refusal(stop.detail if stop.reason is Reason.SUBGRAPH else stop.reason.text)
