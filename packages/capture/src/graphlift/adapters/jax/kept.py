"""Functions whose traces JAX keeps: under `jit`, `checkpoint` and control flow.

JAX runs such a function's Python once for each signature, and never looks at what it read again.
So an older function is given to JAX as it is, and guarded only by identity. If JAX has yet to trace
it, that happens in the middle of a capture, where the program's writes are still pending and no
effect may take place. A *probe*, a trace of its own that is thrown away, first shows that the
function has no effect and reads nothing that is pending.

A function that the program has just made is new to JAX on every call, and so becomes a region,
unless it escapes.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from contextvars import ContextVar
from typing import Any

from graphlift import limits
from graphlift.adapters.jax.arrays import JAX
from graphlift.adapters.jax.bodies import trace_body
from graphlift.adapters.jax.operands import value_of
from graphlift.adapters.jax.replay import Signature
from graphlift.interp.functions import run
from graphlift.interp.machine import Machine
from graphlift.interp.payoff import Ledger
from graphlift.recorder.inputs import guard_ambient
from graphlift.regions.speculation import refusal
from graphlift.trace.frames import Frame
from graphlift.trace.mappings import Entries
from graphlift.trace.members import Fields
from graphlift.trace.trace import Trace, source_of
from graphlift.trace.values import Constant, Sourced, Value
from graphlift_sources import Source

# For each compiled function, those that it has met at each source.
_MET: weakref.WeakKeyDictionary[Ledger, dict[Source, list[Any]]] = weakref.WeakKeyDictionary()


def reference_to(trace: Machine, function: Value) -> weakref.ref[Any]:
    """Refuse a function that is new on each call, but comes from before a break."""
    try:
        reference = weakref.ref(function.real)
    except TypeError:
        raise refusal("it is no function") from None
    met = _MET.setdefault(trace.meter.ledger, {}).setdefault(source_of(function), [])
    if not any(one() is function.real for one in met):
        if len(met) >= limits.CHANGES_BEFORE_BREAK:
            raise refusal("it is another function on each call")
        met.append(reference)
    return reference


class _Callers(list[Trace]):
    """Of a probe: the traces that wait for it."""


def _nothing() -> None:
    """The frame under a probe's."""


def vet(trace: Machine, function: Any, signature: Signature) -> None:
    """Refuse unless JAX may call the function now, with such arguments."""
    policy = dataclasses.replace(trace.policy, dynamic=False, changes={}, may_break=False)
    probe = Machine(dataclasses.replace(policy, readable=str, is_named=lambda _: False), Ledger())
    callers = probe.state(_Callers)
    callers += [*trace.state(_Callers), trace]
    try:
        base = run(probe, _nothing)
        assert isinstance(base, Frame)
        probe.frame = base
        guard_ambient(probe, JAX)
        trace_body(probe, probe.embed(function), signature, functools.partial(value_of, probe), ())
        if any(_reads_pending(probe, caller) for caller in callers):
            raise refusal("JAX has yet to trace it, and it reads what has just been written")
    finally:
        probe.close()


def _reads_pending(probe: Trace, caller: Trace) -> bool:
    if caller.class_writes:
        return True
    if caller.actions and any(type(one.real) is ContextVar for one in probe.values.values()):
        return True
    for key, ours in probe.shadows.items():
        theirs = caller.shadows.get(key)
        if theirs is None or not theirs.written or key[1] == "id":
            continue
        if type(ours) is Entries and not ours.complete:
            if _has_other_keys(theirs) or _differ(ours.known, theirs.known):
                return True
        elif type(ours) is not Fields or _differ(ours.values, theirs.values):
            return True
    return False


def _has_other_keys(entries: Entries) -> bool:
    present = {key: value is not None for key, value in entries.known.items()}
    if entries.complete and len(present) != dict.__len__(entries.real):
        return True
    return any(
        type(k) is not str or dict.__contains__(entries.real, k) != v for k, v in present.items()
    )


def _differ(read: dict[Any, Value | None], known: dict[Any, Value | None]) -> bool:
    return not all(_is_same(read[key], known[key]) for key in read.keys() & known.keys())


def _is_same(read: Value | None, known: Value | None) -> bool:
    if read is None or known is None:
        return read is known
    return type(known) in (Sourced, Constant) and known.real is read.real
