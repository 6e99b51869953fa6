"""One capture, taken to the dispatcher's next step whatever goes wrong on the way.

1. *Record*: interpret from the entry until the segment ends. Array operations really run, but no
   Python object changes.
2. *Commit*: plan the effects and apply them, each once. That gives the dispatcher's next step.
3. *Publish*: compile the graph and add the segment to the cache. This is optional.

An exception in any stage is put aside, and the stages are entered again; each skips what it has
done. After a *fault* of ours, or a `Retreat`, the commit goes back to the trace's `DeoptPoint`, and
CPython runs the rest of the call. An *interruption* is the program's, so it is raised where the
trace stands: that unwinds the stack, which therefore needn't be whole. After any of these, nothing
is published.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import graphlift_native as native
from graphlift import limits
from graphlift.adapters.discovery import activate
from graphlift.deopt.entries import Arrival, Entry, NextStep
from graphlift.deopt.materialise import HeapEffects, Plan
from graphlift.deopt.resume import interrupted
from graphlift.diagnostics.accounting import Account
from graphlift.diagnostics.history import is_fatal
from graphlift.interp.loop import End, Ending, interpret
from graphlift.interp.machine import Machine
from graphlift.interruptions import failures, is_interruption
from graphlift.ir import Node
from graphlift.reasons import FinishFrame, GraphCaptureError, Handover, Reason, Retreat
from graphlift.recorder.interception import Bypasses
from graphlift.runtime.automatic_dynamic import learn
from graphlift.runtime.exits import Next, arrive, deopt_step, next_step
from graphlift.runtime.gc_threshold import allow_collection, delay_collection
from graphlift.runtime.publishing import publish
from graphlift.trace.deopt_point import DeoptPoint
from graphlift.trace.values import NONE
from graphlift_sources import Source

if TYPE_CHECKING:
    from graphlift.runtime.cache import Cache

_RETURNED = Ending(End.RETURN, value=NONE)  # for an interruption just as the call returns


class Capture:
    account: Account
    effects: HeapEffects
    exit: native.Exit | None
    following: Next

    def __init__(self, cache: Cache, entry: Entry, slots: list[Any]) -> None:
        self.cache, self.entry, self.slots = cache, entry, slots
        self.has_begun = self.has_reported = self.has_retreated = False
        self.trace: Machine | None = None  # set from its first instruction until it is closed
        self.ending: Ending | None = None
        self.plan: Plan | None = None
        self.step: NextStep | None = None
        self.fault: BaseException | None = None
        self.thrown: BaseException | None = None  # for the program, where the call stands
        self.refusal: BaseException | None = None  # for the caller, in place of going on

    def run(self, thrown: list[BaseException]) -> list[NextStep]:
        """The step, or none if the trace was thrown away. Then `thrown` gets any error to raise."""
        try:
            with native.recursion_scope(strict=False):
                self._run_stages()
            if self.refusal is not None:
                native.reraise(self.refusal)
            thrown += () if self.thrown is None else (self.thrown,)
            return [] if self.step is None else [self.step]
        finally:  # An error's traceback can keep this object, which mustn't keep the program's.
            self.__dict__ = {"has_begun": self.has_begun}

    def _run_stages(self) -> None:
        setback, left = None, limits.SETBACKS
        while True:
            try:
                if setback is not None:
                    self._put_aside(setback, is_last=not left)
                    setback = None
                if not self.has_begun:
                    self._record()
                if self.trace is not None and self.step is None and self.refusal is None:
                    self._commit(self.trace)
                if self.fault is self.thrown is self.refusal is None:
                    self._publish()
                self._finish()
                return allow_collection()
            except BaseException as error:
                setback, left = error, left - 1
                if left < 0:
                    allow_collection()
                    raise

    def _put_aside(self, error: BaseException, is_last: bool) -> None:
        self.has_begun = True
        if isinstance(error, GraphCaptureError):
            self.refusal = error
        elif is_interruption(error):
            self.thrown = error
        elif self.fault is None:
            self.fault = error
        if is_last and self.step is None:
            self.refusal = error

    def _record(self) -> None:
        cache, entry = self.cache, self.entry
        self.has_begun = True
        delay_collection()
        self.account = Account(cache.history, entry, cache.options.backend_name)
        activate()
        missed = learn(entry, self.slots, cache.options.dynamic is not False)
        trace = cache.new_trace(entry)
        self.account.missed(trace, missed)
        begin = arrive(trace, entry, self.slots)
        self.trace = trace
        try:
            self.ending = ending = interpret(trace, begin)
        except failures() as error:
            if trace.frame is not None:  # With `fullgraph`, a handover is refused.
                self.fault = error
                cache.note_ending(trace, Ending(End.HANDOVER, Handover(Reason.INTERNAL)))
            raise
        self.thrown = ending.error
        cache.note_ending(trace, ending)
        self.account.ended(trace, ending)
        if trace.is_metered:
            trace.meter.sample(trace, is_break=self.account.stop is not None)
        if cache.loops is not None and type(ending.stop) is FinishFrame:
            cache.loops.learn(trace.frame, ending.stop)
        if type(ending.stop) is Retreat:
            self.has_retreated = True
            cache.leave_to_python(trace, entry, ending.stop)

    def _commit(self, trace: Machine) -> None:
        trace.state(Bypasses).leave()
        point = trace.state(DeoptPoint)
        # An operation that raised may have written a part of its result, so it can't run again.
        goes_back = self.fault is not None or self.has_retreated
        goes_back &= not (self.thrown is not None and trace.impure)
        if self.plan is None and not goes_back:
            ending = self.ending or Ending(End.FAIL, error=self.thrown)
            following = next_step(trace, ending if self.ending or trace.frame else _RETURNED)
            self._plan(trace, following, trace.time, self.cache.exit_to(trace, following))
        elif self.plan is None:
            for rewind in reversed(point.rewind):
                rewind()
            if self.thrown is not None and not is_interruption(self.thrown):
                self.thrown = None  # The operation will raise it again.
            if point.snapshot is None:  # Nothing impure has run, so the trace is thrown away.
                return
            following = deopt_step(point)
            self.entry = Entry(following.places, Arrival.RESULT, is_plain=True)
            if self.has_retreated and self.ending and self.ending.stop:
                self.cache.history.runs_plainly(self.entry, self.ending.stop.reason)
            self._plan(trace, following, point.time, native.Exit(self.entry, None))
        assert self.plan is not None
        self.step = self.exit, self.plan.run(functools.partial(_recorded, trace))

    def _plan(self, trace: Machine, following: Next, time: int, exit: native.Exit | None) -> None:
        self.effects, self.exit = HeapEffects(list(trace.actions), trace.journals), exit
        self.following = following
        self.plan = Plan(self.effects, time, following.result)

    def _publish(self) -> None:
        cache, trace, plan = self.cache, self.trace, self.plan
        assert trace is not None
        cache.forget_outdated()
        if trace.lookout is not None and trace.lookout.changes != trace.lookout.loops.changes:
            return  # It has interpreted what a kernel runs from now on, or the reverse.
        if self.has_retreated or trace.meter.verdict is not None:
            return  # It has interpreted a part of what CPython runs from now on.
        assert plan is not None
        how = self.exit, self.following, cache.options, cache.shared
        try:
            with trace.state(Bypasses).again():
                publish(trace, self.account, plan, self.effects, *how)
            cache.published(trace)
        except failures() as error:
            self.entry.closed |= not isinstance(error, RecursionError)
            raise

    def _finish(self) -> None:
        if (trace := self.trace) is not None:
            trace.state(Bypasses).leave()
            while self.step is None and trace.undo:  # The program won't restore a library's state.
                trace.undo[-1]()
                trace.undo.pop()
            self.trace = None
            trace.close()
            self.account.lap("recording")
        if not self.has_reported:
            self.has_reported = True
            if self.fault is not None and is_fatal(self.fault):
                self.refusal = self.fault
            elif self.fault is not None:
                self.cache.history.fault(self.fault, self.entry)
            if self.step is None and self.refusal is None:
                self.cache.history.fell_back(self.entry)
        if self.step is not None and self.thrown is not None:
            self.step, self.thrown = interrupted(self.step, self.thrown), None


def _recorded(trace: Machine, ref: Source | Node) -> object:
    if isinstance(ref, Source):
        return trace.values[ref].real
    value = trace.outputs[ref]()
    return trace.state(DeoptPoint).reals.get(ref) if value is None else value.real
