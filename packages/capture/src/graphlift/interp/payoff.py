"""Whether interpreting pays, and for which callees it doesn't.

Capture is worth its time only where there is array work. The ledger is a sampling profiler that
counts work in place of time, so it decides alike on every run. Its unit is one step or one value
read, some 25 microseconds. Arrays and their operations earn credit, of which one budget's worth
is kept.

Each sample is booked to every frame on the stack, by its *call path*: a decorator's wrapper may do
nothing on one path and run a model on another. A callee is left to CPython from then on if it

- returns after many breaks, with fewer operations than those could pay for; or
- is the innermost frame that accounts for most of the debt, when that has grown by another part of
  its budget.

The breaks may have been those of a set-up that happens once. So a callee of the first kind is
interpreted one more time, and pardoned if it then returns without a break. A miss in an `lru_cache`
is such a set-up too: only its own function answers for its work.

Once the whole budget is spent, CPython runs the rest of the call. If callees were left to it on the
way, a later call gets a new budget, a few times. Otherwise nothing more is captured.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
from types import CodeType

from graphlift import limits
from graphlift.arrays.adapter import adapter_of
from graphlift.interp.functions import depth_in_miss
from graphlift.interp.unrolling import elements_handled
from graphlift.reasons import FinishFrame, Handover, Reason, Stop
from graphlift.trace.frames import Frame
from graphlift.trace.trace import Trace

_PER_CAPTURE, _PER_BREAK = 40, 60  # the fixed cost of a segment, and the more if it ends in one
_PER_ARRAY = 60  # credit for an operation, or for the first look at an array
_PARTS = 4


@dataclasses.dataclass(slots=True)
class _Account:
    debt: int = 0
    breaks: int = 0


class Ledger:
    """One compiled function's."""

    def __init__(self) -> None:
        self.debt = self.blamed = self.renewals = 0
        self.has_learned = self.has_ended_call = False  # on the present budget
        self.accounts = collections.defaultdict[int, _Account](_Account)  # by call path
        self.plain: dict[int, dict[int, Reason]] = {}  # why CPython runs a path, by its code's id
        self.probation: dict[int, bool] = {}  # by call path, whether it has yet to be tried again
        self.routers: dict[int, bool] = {}  # by a code's id, whether `routing.py` gives it up
        self.arrays: set[int] = set()  # the ids of those that have earned their credit
        self.learned: list[CodeType] = []  # plain callees that cached segments may still enter

    @property
    def is_spent(self) -> bool:
        return self.debt >= limits.IDLE_WORK

    @property
    def may_renew(self) -> bool:
        return self.has_learned and self.renewals < limits.IDLE_RENEWALS

    def allows_capture(self) -> bool:
        if self.is_spent and self.has_ended_call and self.may_renew:
            self.debt, self.blamed, self.renewals = 0, 0, self.renewals + 1
            self.has_learned = False
            self.accounts.clear()
        self.has_ended_call = self.is_spent
        return not self.is_spent

    def forgive(self) -> None:
        """A kernel has repaid all that was spent."""
        self.debt, self.blamed = min(self.debt, 0), 0
        self.accounts.clear()

    def why_plain(self, frame: Frame) -> Reason | None:
        paths = self.plain.get(id(frame.real))
        return None if paths is None else paths.get(_path_of(frame))

    def leave_to_python(self, frame: Frame, reason: Reason = Reason.NO_GAIN) -> None:
        self.plain.setdefault(id(frame.real), {})[_path_of(frame)] = reason
        self.learned.append(frame.real)
        self.has_learned = True


class Meter:
    """Books one trace's work."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.verdict: Stop | None = None  # if it has ended the trace
        self.on_probation: list[Frame] = []  # outermost first
        self._steps, self._values, self._time = -_PER_CAPTURE, 0, 0

    def sample(self, trace: Trace, is_break: bool = False) -> None:
        count, operations = len(trace.values) - self._values, trace.time - self._time
        new = itertools.islice(reversed(trace.values.values()), count)
        arrays = {id(value.real) for value in new if adapter_of(type(value.real)) is not None}
        arrays -= self.ledger.arrays
        self.ledger.arrays |= arrays
        debt = trace.steps - self._steps + count + _PER_BREAK * is_break
        debt -= _PER_ARRAY * (operations + len(arrays))
        heavy = limits.HEAVY_ELEMENTS
        if elements_handled(trace, operations, enough=heavy) >= heavy:
            debt -= limits.IDLE_WORK
        self._steps, self._values, self._time = trace.steps, len(trace.values), trace.time
        paths, depth = _paths(trace.frame), depth_in_miss(trace.frame)
        if depth is None or debt < 0:
            self.ledger.debt = max(self.ledger.debt + debt, -limits.IDLE_WORK)
        for _, path in paths if depth is None or debt < 0 else paths[-1 - depth :]:
            account = self.ledger.accounts[path]
            account.debt += debt
            account.breaks += is_break

    def judge_return(self, trace: Trace) -> None:
        """The top frame, which a break has interrupted, is about to end."""
        self.sample(trace)
        account = self.ledger.accounts.get(_path_of(trace.frame)) or _Account()
        if account.breaks >= limits.IDLE_BREAKS and account.debt > 0 and is_callee(trace.frame):
            self.ledger.leave_to_python(trace.frame)
            self.ledger.probation.setdefault(_path_of(trace.frame), True)

    def judge_call(self, frame: Frame) -> Stop | None:
        """The frame has been pushed."""
        if (reason := self.ledger.why_plain(frame)) is None:
            return None
        if not self.ledger.probation.get(path := _path_of(frame)):
            return FinishFrame(reason, frame.real.co_qualname)
        self.ledger.probation[path] = False
        self.on_probation.append(frame)
        return None

    def pardon(self) -> None:
        """The latest frame on probation is about to end."""
        frame = self.on_probation.pop()
        path = _path_of(frame)
        self.ledger.plain[id(frame.real)].pop(path, None)
        self.ledger.accounts.pop(path, None)

    def judge_break(self, top: Frame, stop: Stop) -> Stop:
        """What to do in place of this break, or of leaving a callee to CPython."""
        if not self.on_probation:
            return stop
        frame = self.on_probation[0]
        return FinishFrame(Reason.NO_GAIN, frame.real.co_qualname, top.depth - frame.depth)

    def judge_debt(self, trace: Trace) -> Stop | None:
        ledger, part = self.ledger, limits.IDLE_WORK // _PARTS
        if ledger.is_spent:
            ledger.has_ended_call = True
            return Handover(Reason.NO_GAIN)
        if depth := depth_in_miss(trace.frame):
            frame = trace.frame.stack()[depth - 1]
            if is_callee(frame) and ledger.accounts.get(_path_of(frame), _Account()).debt >= part:
                ledger.leave_to_python(frame)
                return FinishFrame(Reason.NO_GAIN, frame.real.co_qualname, depth)
            return None
        if ledger.debt < part * (ledger.blamed + 1):
            return None
        paths = [(frame, path) for frame, path in _paths(trace.frame) if is_callee(frame)]
        for blamed, path in reversed(paths):
            account = ledger.accounts.get(path)
            if account and account.debt >= part // 2:
                frame = next(
                    one for one, _ in paths if one.real is blamed.real
                )  # all of a recursion
                ledger.blamed += 1
                ledger.leave_to_python(frame)
                callers = trace.frame.depth - frame.depth
                return FinishFrame(Reason.NO_GAIN, frame.real.co_qualname, callers)
        return None


def is_callee(frame: Frame) -> bool:
    """Whether CPython could run it alone, and it isn't the compiled function itself."""
    is_function = frame.generator is None and not (frame.code.is_class_body or frame.code.hidden)
    return is_function and frame.parent is not None and not frame.parent.visible().code.hidden


def _path_of(top: Frame) -> int:
    """A hash of its call path. A frame keeps that until it is pushed again."""
    unknown, frame = [], top
    while frame.path is None and frame.parent is not None:
        unknown.append(frame)
        frame = frame.parent
    path = frame.path = frame.path or hash((0, id(frame.real)))
    for callee in reversed(unknown):
        path = callee.path = hash((path, id(callee.real), frame.at))
        frame = callee
    return path


def _paths(top: Frame | None) -> list[tuple[Frame, int]]:
    """Each frame with its call path, outermost first."""
    frames = top.stack() if top else []
    return [(frame, frame.path or _path_of(frame)) for frame in reversed(frames)]
