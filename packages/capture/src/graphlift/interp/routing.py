"""Loops that send the rows which the data selects to one part after another, such as to experts.

Each iteration breaks, at least where it asks for those rows. If it is light, its segments cost more
than they save. Then CPython finishes that function, and from then on does so from the break at
which it first holds such a selection. All layers that call it share the segments on either side.
These choices never change a result, so they need no guard.
"""

from __future__ import annotations

from graphlift import limits
from graphlift.interp.payoff import Ledger, is_callee
from graphlift.interp.unrolling import elements_handled
from graphlift.reasons import FinishFrame, Reason, Stop
from graphlift.trace.frames import Frame
from graphlift.trace.trace import Trace
from graphlift.trace.values import NUMBERS

_DETAIL = "a loop over what the data selects"


def at_break(trace: Trace, ledger: Ledger, stop: Stop) -> Stop:
    """What to do in place of this break."""
    selecting = _selecting(trace)
    for depth, frame in enumerate(trace.frame.stack() if selecting else ()):
        code = id(frame.real)
        if code in selecting and is_callee(frame) and ledger.routers.setdefault(code, False):
            return FinishFrame(stop.reason, _DETAIL, depth)
    return stop


def at_back_edge(trace: Trace, ledger: Ledger, frame: Frame) -> Stop | None:
    """For a loop that a break has interrupted. An outer one could be that over the layers."""
    if id(frame.real) not in ledger.routers or not is_callee(frame):
        return None
    if trace.time > limits.ROUTED_NODES or frame.code.loop_depth(frame.at) > 1:
        return None
    if elements_handled(trace, trace.time) >= limits.ROUTED_ELEMENTS:
        return None
    if not ledger.routers[id(frame.real)]:
        ledger.routers[id(frame.real)] = True
        ledger.learned.append(frame.real)
    return FinishFrame(Reason.NO_GAIN, _DETAIL)


def _selecting(trace: Trace) -> set[int]:
    """The ids of the code that has made a live result whose size depends on data."""
    values = [(node, reference()) for node, reference in trace.outputs.items()]
    return {
        id(node.origin.line.code)
        for node, value in values
        if value is not None and value.needs is None and value.cls not in NUMBERS and node.origin
    }
