"""Tracing a call for its guards alone. Nothing that it does is left behind."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import graphlift_native as native
from graphlift import limits, markers
from graphlift.arrays.adapter import Adapter, adapter_of, is_library_value
from graphlift.arrays.operations import Operation
from graphlift.deopt.entries import Entry, call_entry
from graphlift.deopt.materialise import HeapEffects, Plan
from graphlift.diagnostics.accounting import break_of
from graphlift.guarding.elements import guards_of_constant
from graphlift.interp.loop import End, Ending, interpret
from graphlift.interp.machine import Machine
from graphlift.interp.payoff import Ledger
from graphlift.ir import Node
from graphlift.pristine import are_builtins_replaced
from graphlift.reasons import Break, Reason
from graphlift.recorder.interception import Bypasses
from graphlift.runtime.automatic_dynamic import policy_for
from graphlift.runtime.exits import arrive
from graphlift.trace.frames import Frame
from graphlift.trace.shadows import guard_distinct
from graphlift.trace.values import ATOMS, Sourced
from graphlift_guards import Equals, GuardSet, Is, Present
from graphlift_sources import RootKind, Source, fetch_all, walk


class _Iterations(collections.Counter[Frame]):
    pass


class _Rehearsal(Machine):
    def count_iteration(self, frame: Frame) -> None:
        counts = self.state(_Iterations)
        counts[frame] += 1
        if counts[frame] > limits.REHEARSED_ITERATIONS:
            self.end_with(Break(Reason.LIMIT, "a long loop"))
        else:
            super().count_iteration(frame)

    def before_effect(self, adapter: Adapter, operation: Operation, args: Sequence[Any]) -> None:
        if operation.opaque:
            raise Break(Reason.UNKNOWN_CALL, "an operation whose effects are unknown")
        older = (one.real for one in self.inputs.values() if adapter_of(type(one.real)) is adapter)
        written = set(map(adapter.memory, operation.writes))
        if written and not written.isdisjoint(map(adapter.memory, older)):
            raise Break(Reason.UNKNOWN_OPERAND, "a write to an array from outside the call")
        if operation.stateful:
            if (restore := adapter.saved_state(args)) is None:
                raise Break(Reason.UNKNOWN_CALL, "a change to the library's state")
            self.undo.append(restore)


def rehearse(function: Any, slots: list[Any], guards: GuardSet) -> str | None:
    """Add the guards of as much of the call as can be traced. If that isn't all, say why."""
    if are_builtins_replaced():
        return "a builtin is replaced"
    entry = call_entry(function)
    policy = policy_for(entry, False, may_break=False)
    policy.is_compiling = False
    trace = _Rehearsal(policy, Ledger())
    try:
        with native.recursion_scope(strict=False):
            ending = interpret(trace, arrive(trace, entry, slots))
        why = _why_incomplete(trace, ending)
        if why is None and not _guard_the_rest(trace, entry, slots):
            why = "it reads an array whose elements can't be seen"
        guard_distinct(trace)
        for guard in trace.guards:
            guards.add(guard, trace.guards.origin(guard))
        return why
    finally:
        trace.state(Bypasses).leave()
        for undo in reversed(trace.undo):
            undo()
        trace.close()


def _why_incomplete(trace: Machine, ending: Ending) -> str | None:
    """It raises the call's own error."""
    if trace.refusal is not None:
        raise trace.refusal
    if ending.end is End.RAISE and ending.value is not None:

        def recorded(ref: Source | Node) -> object:
            return (trace.values[ref] if isinstance(ref, Source) else trace.outputs[ref]()).real

        raise Plan(HeapEffects((), ()), trace.time, ending.value.ref).run(recorded)
    if ending.error is not None:
        if not any(frame.code.handler(frame.at) for frame in trace.frame.stack()):
            raise ending.error
        return f"an operation raises {type(ending.error).__name__} within `try` or `with`"
    if ending.end is not End.RETURN:
        stop = break_of(trace, ending)
        return "capture stops" if stop is None else f"at {stop.where}, {stop.text}"
    if any(value.real is markers.is_compiling for value in trace.values.values()):
        return "it asks whether it is being compiled"
    return None


def _guard_the_rest(trace: Machine, entry: Entry, slots: list[Any]) -> bool:
    """A segment fetches anew what it only passes along or computes with, so it guards no more."""
    from_arguments = set(entry.sources)
    for source in walk(trace.values):
        if not from_arguments.isdisjoint(source.inputs):
            from_arguments.add(source)
    trace.frame = None  # type: ignore[assignment]
    loose = [
        value
        for value in trace.values.values()
        if not value.specialised and value.source.root_kind is not RootKind.AMBIENT
    ]
    fetched = fetch_all([value.source for value in loose], slots)
    for value, again in zip(loose, fetched, strict=True):
        try:
            _guard_value(trace, value, value.source in from_arguments, again is value.real)
        except TypeError:
            return False
    return True


def _guard_value(trace: Machine, value: Sourced, is_argument: bool, is_stored: bool) -> None:
    """What isn't stored, such as the tuple of a dict's keys, is another object at each fetch."""
    source, real, cls = value.source, value.real, type(value.real)
    adapter = adapter_of(cls)
    if adapter is not None and not adapter.is_scalar_type(cls):
        found = [] if value.node is not None else list(adapter.guard(source, real, ()))
        found += [] if is_argument else guards_of_constant(source, real)
    elif is_argument:
        trace.guard_type(value)
        found = []
    elif cls in ATOMS or adapter is not None or is_library_value(cls):
        found = [Equals(source, real)]
    else:
        found = [Is(source, real) if is_stored else Present(source)]
    for guard in found:
        trace.require(guard)
