"""The calls by which a program talks to capture."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphlift import markers
from graphlift.interp.calls import call
from graphlift.interp.functions import depth_in_miss, run
from graphlift.interp.payoff import is_callee
from graphlift.interp.registry import Result, rule
from graphlift.reasons import Break, Reason, Retreat
from graphlift.recorder.assertions import check
from graphlift.trace.frames import Snapshot, outwards
from graphlift.trace.trace import CallState, Trace
from graphlift.trace.values import TRUE, Keywords, Value, boolean


@rule(markers.graph_break)
def graph_break(trace: Trace) -> Value:
    raise Break(Reason.REQUESTED)


@rule(markers.is_compiling)
def is_compiling(trace: Trace) -> Value:
    return boolean(not _is_remembered(trace))


@rule(markers.is_exporting)
def is_exporting(trace: Trace) -> Value:
    return boolean(trace.policy.exported is not None and not _is_remembered(trace))


def _is_remembered(trace: Trace) -> bool:
    """Whether an `lru_cache` will give what is being computed to plain Python too."""
    return depth_in_miss(trace.frame) is not None


rule(markers.check)(check)


# What an array library's own `is_compiling()` answers. Where one compiled function is inlined into
# another with the other setting, a hidden frame holds the setting, so that it outlasts a break.


def _answering_true(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _answering_plainly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


_SETTINGS = {id(_answering_true.__code__): True, id(_answering_plainly.__code__): False}


def _setting(trace: Trace) -> bool:
    codes = (id(frame.real) for frame in outwards(trace.frame))
    return next((_SETTINGS[code] for code in codes if code in _SETTINGS), trace.policy.is_compiling)


def call_with_setting(
    trace: Trace, setting: bool, function: Value, args: Sequence[Value], kwargs: Keywords
) -> Result:
    """Call a function that was compiled with `is_compiling=setting`."""
    if setting == _setting(trace):
        return call(trace, function, args, kwargs)
    return run(trace, _answering_true if setting else _answering_plainly, function, *args, **kwargs)


class Questions(dict[tuple[int, int], tuple[Snapshot, bool]], CallState):
    """The stack and the setting at each call of a library's `is_compiling()`, by its place."""

    def agrees(self, trace: Trace) -> bool:
        is_known = self.keys() <= trace.state(Questions).keys()
        return is_known and _setting(trace) == trace.policy.is_compiling


class _Askers(set[int], CallState):
    """The ids of the code that was running when the answer was True."""

    def agrees(self, trace: Trace) -> bool:
        return self <= trace.state(_Askers)


def needs_other_compiler(trace: Trace, /, *args: Value, **kwargs: Value) -> None:
    """The rule for a call that only the library's own compiler makes fast.

    A callee that gets there after `is_compiling()` said True is left to CPython, which takes its
    ordinary path.
    """
    frame = trace.frame
    has_asked = id(frame.real) in trace.state(_Askers)
    if has_asked and is_callee(frame) and trace.policy.may_break and trace.speculating is None:
        raise Retreat(Reason.UNKNOWN_CALL, frame)


def answer_is_compiling(trace: Trace) -> Value | None:
    """The rule for a library's `is_compiling()`. If it declines, the function itself answers."""
    if _is_remembered(trace):
        return None
    setting, line, asked = _setting(trace), trace.line(), trace.state(Questions)
    if (id(line.code), line.at) not in asked:
        asked[id(line.code), line.at] = trace.frame.freeze(), setting
    if setting:
        trace.state(_Askers).update([id(frame.real) for frame in outwards(trace.frame)])
    return TRUE if setting else None
