"""Accounting for one capture as it goes: its time, why it was needed, and its lines in the log."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from graphlift import limits
from graphlift.deopt.entries import Arrival, Entry
from graphlift.diagnostics import logs
from graphlift.diagnostics.blame import blame_entry, blame_or_caller, caller, spelled
from graphlift.diagnostics.history import BreakRecord, History, RecaptureRecord, key_of
from graphlift.diagnostics.names import Names
from graphlift.diagnostics.recaptures import Watch
from graphlift.interp.loop import Ending
from graphlift.reasons import Cause, Reason
from graphlift.rules.markers import Questions
from graphlift.trace.frames import outwards
from graphlift.trace.trace import Trace
from graphlift_guards import Failure


def break_of(trace: Trace, ending: Ending) -> BreakRecord | None:
    if ending.stop is None or ending.stop.reason is Reason.KERNEL:
        return None
    where = blame_or_caller(trace.frame.stack())
    return BreakRecord(where, ending.stop.reason, ending.stop.detail, ending.end)


class Account:
    """Its methods are called in order. Once the trace has ended, it holds nothing of it."""

    def __init__(self, history: History, entry: Entry, backend_name: str) -> None:
        entry.captures += 1
        history.captures += 1
        self.history, self.entry, self.number = history, entry, history.captures
        self.backend_name = backend_name
        self.seconds = dict.fromkeys(history.seconds, 0.0)
        self.stop: BreakRecord | None = None
        self._watch: Watch | None = None
        self._since = perf_counter()

    def lap(self, phase: str) -> None:
        """The time since the last lap belongs to this phase."""
        before, self._since = self._since, perf_counter()
        self.seconds[phase] += self._since - before
        self.history.seconds[phase] += self._since - before

    def missed(self, trace: Trace, failures: Sequence[Failure]) -> None:
        """`failures` are the guards of the nearest segment that don't hold."""
        if self.entry.captures > 1:
            self._watch = Watch(trace, failures)
            self.lap("guards")

    def ended(self, trace: Trace, ending: Ending) -> None:
        if self._watch is not None:
            self._note_recapture(self._watch, trace)
            self._watch = None
        questions = self.history.questions
        for place, (stack, setting) in trace.state(Questions).items():
            if place not in questions and len(questions) < limits.KEPT_RECORDS:
                questions[place] = blame_or_caller(list(outwards(stack))), setting
        self.stop = stop = break_of(trace, ending)
        if stop is not None and key_of(stop.where) not in self.history.breaks:
            self.history.breaks[key_of(stop.where)] = stop
            if log := logs.wanted("breaks"):
                log.debug("break at %s: %s. %s", stop.where, stop.text, stop.reason.remedy)

    def published(self, trace: Trace) -> None:
        if trace.time and (log := logs.wanted("graphs")):
            log.debug("%s, graph:\n%s", self.title(), trace.graph)
        if log := logs.wanted("guards"):
            names = Names(self.entry)
            lines = [f"  {names.of(guard)}" for guard in trace.guards]
            log.debug("%s, guards:\n%s", self.title(), "\n".join(lines))

    def title(self) -> str:
        start = blame_entry(self.entry.places)
        if start is None and (call := caller()) is not None:
            return f"segment {self.number}, from the call at {spelled(call)}"
        return f"segment {self.number}, from {start}"

    def _note_recapture(self, watch: Watch, trace: Trace) -> None:
        about = self.history.about(self.entry)
        changes = watch.changes(trace, Names(self.entry))
        if about.evicted is not None and not changes:
            changes = [about.evicted]
        about.evicted = None
        start, first = blame_entry(self.entry.places), self.entry.arrival is Arrival.CALL
        record = RecaptureRecord(self.number, start, first, caller(), changes)
        self.history.recaptures.append(record)
        self.history.recaptured += 1
        if log := logs.wanted("recaptures"):
            lines = [f"{c}{f', at {c.where}' if c.where else ''}. {c.remedy}" for c in changes]
            why = "\n  ".join(lines or [Cause.NOT_KEPT.text])
            log.debug("recapture for %s:\n  %s", self.title(), why)
