"""The interpreter's loop, and the ways in which a segment ends."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import NamedTuple

from graphlift.interp import routing
from graphlift.interp.functions import depth_in_miss
from graphlift.interp.generators import notice_drops
from graphlift.interp.handlers.linking import link
from graphlift.interp.handlers.stack import load_const
from graphlift.interp.handlers.variables import load_fast
from graphlift.interp.machine import Call, Finished, Machine
from graphlift.reasons import Break, EnterLoop, FinishFrame, Handover, Reason, Stop
from graphlift.recorder.operations import OperationFailed
from graphlift.trace.exceptions import Thrown, Unchained
from graphlift.trace.recipes import Replacement
from graphlift.trace.values import UNBOUND, Value

_FRAME_READERS = (super, locals, vars, dir)
_CUTS = (  # the alerts after which capture goes on
    *(Reason.FINALIZER, Reason.REQUESTED, Reason.RESIZED),
    *(Reason.SHARED_STATE, Reason.REPLACED_ARRAYS),
)


class End(enum.Enum):
    RETURN = enum.auto()  # the call returns `value`
    RAISE = enum.auto()  # the call raises `value`
    BREAK = enum.auto()  # the top frame waits for `call`, which runs for real
    CUT = enum.auto()  # the next segment starts at the top frame's next instruction
    LOOP = enum.auto()  # a kernel starts there
    FINISH_FRAME = enum.auto()  # CPython runs the rest of the top frame, or of a few
    HANDOVER = enum.auto()  # CPython runs the rest of every frame
    FAIL = enum.auto()  # `error` is raised in the top frame, for real


class Ending(NamedTuple):
    end: End
    stop: Stop | None = None
    value: Value | None = None
    call: Call | None = None
    error: BaseException | None = None


def interpret(trace: Machine, begin: Callable[[], object]) -> Ending:
    """Run `begin`, which delivers what the top frame waited for, and go on until the end.

    A fault or an interruption passes through, perhaps from the middle of an instruction.
    """
    step: Callable[[], object] | None = begin
    while True:
        try:
            if step is not None:
                step()
            _run(trace)
            return _alerted(trace)
        except Thrown as raised:
            step = _raiser(trace, raised)
        except Finished as finished:
            return Ending(End.RAISE if finished.raised else End.RETURN, value=finished.value)
        except OperationFailed as failed:
            return Ending(End.FAIL, error=failed.args[0])
        except Stop as stop:
            return _stopped(trace, stop.with_traceback(None))


def _raiser(trace: Machine, raised: Thrown) -> Callable[[], None]:
    errors = [raised.error]  # Emptied, so that the loop doesn't keep the exception's values alive.
    if type(raised) is Unchained:
        return lambda: trace.unwind(errors.pop(), adds_entry=True)
    is_thrown_in = raised.within is not None
    return lambda: trace.raise_error(errors.pop(), is_thrown_in)


def _run(trace: Machine) -> None:
    hook, mortal = trace.hook, trace.mortal
    while True:
        if mortal and trace.alert is None:
            notice_drops(trace, mortal)
        if trace.alert is not None:
            return
        if trace.may_replay:
            trace.replay()
            continue
        frame = trace.frame
        linked = frame.code.linked
        while True:
            frame.at = at = frame.pc
            handler, argument, frame.pc = linked.get(at) or link(frame.code, at)
            if hook is not None:
                hook(trace)
            elif handler is load_fast and frame.slots[argument] is not UNBOUND:
                frame.slots.append(frame.slots[argument])  # These are frequent, and raise no alert.
                continue
            elif handler is load_const:
                frame.slots.append(argument)
                continue
            if handler(trace, frame, argument) or trace.alert is not None or mortal:
                break


def _alerted(trace: Machine) -> Ending:
    """The top frame is between two instructions."""
    assert trace.alert is not None
    trace.frame.at = trace.frame.pc
    if trace.stop is not None and trace.stop.reason is trace.alert:
        return _ending(trace, trace.stop, End.CUT)
    return _ending(trace, (Break if trace.alert in _CUTS else Handover)(trace.alert), End.CUT)


def _stopped(trace: Machine, stop: Stop) -> Ending:
    """An instruction has refused before it acted. Its call runs for real, or CPython repeats it."""
    frame, call = trace.frame, Call(*trace.pending) if trace.pending else None
    trace.pending = None
    if call and type(stop) is Break and trace.budget.recurses_across_breaks(frame):
        stop = Handover(Reason.DEEP_RECURSION, stop.reason.text)
    if type(stop) is Break and (callers := depth_in_miss(frame)) is not None:
        stop = FinishFrame(stop.reason, stop.detail, callers)  # A miss is one break at most.
    if type(stop) is Break and trace.is_metered and trace.lookout is None:
        stop = routing.at_break(trace, trace.meter.ledger, stop)
    if type(stop) is Break:
        stop = trace.meter.judge_break(frame, stop)
    # Without arguments these read their caller's locals, which a break doesn't show.
    can_run = call and (call.args or not any(call.function.real is one for one in _FRAME_READERS))
    ending = _ending(trace, stop, End.BREAK if can_run else End.HANDOVER)
    if ending.end is End.BREAK:
        return ending._replace(call=call)
    frame.slots += call.popped if call else ()
    frame.pc, frame.then = frame.at, None
    return ending


def _ending(trace: Machine, stop: Stop, at_break: End) -> Ending:
    # A later segment would meet a new class on each call, so its guards would never hold.
    if any(type(action) is Replacement for action in trace.actions):
        return Ending(End.HANDOVER, stop)
    if type(stop) is EnterLoop:
        return Ending(End.LOOP, stop)
    is_function = trace.frame.generator is None and not trace.frame.code.is_class_body
    if type(stop) is FinishFrame and (is_function or stop.callers):
        return Ending(End.FINISH_FRAME, stop)
    return Ending(at_break if type(stop) is Break else End.HANDOVER, stop)
