"""Accounting for one capture as it goes: its time, why it was needed, and its lines in the log."""

from __future__ import annotations

from time import perf_counter

from graphlift import limits
from graphlift.deopt.entries import Arrival, Entry, Learned
from graphlift.diagnostics import logs
from graphlift.diagnostics.blame import blame_entry, blame_or_caller, caller, spelled, users_line
from graphlift.diagnostics.history import BreakRecord, History, RecaptureRecord, key_of
from graphlift.diagnostics.names import Names
from graphlift.diagnostics.recaptures import Miss, Watch
from graphlift.interp.loop import Ending
from graphlift.reasons import Cause, Reason
from graphlift.rules.markers import Questions
from graphlift.trace.frames import outwards
from graphlift.trace.trace import Trace
from graphlift_guards import Guard


def break_of(trace: Trace, ending: Ending) -> BreakRecord | None:
    if ending.stop is None or ending.stop.reason is Reason.KERNEL:
        return None
    where = blame_or_caller(trace.frame.stack())
    stop = ending.stop
    return BreakRecord(where, stop.reason, stop.detail, ending.end, users_line(where))


class Account:
    """Its methods are called in order. Once the trace has ended, it holds nothing of it."""

    def __init__(self, history: History, entry: Entry, backend_name: str) -> None:
        entry.captures += 1
        history.captures += 1
        self.history, self.entry, self.number = history, entry, history.captures
        self.backend_name = backend_name
        self.seconds = dict.fromkeys(history.seconds, 0.0)
        self.stop: BreakRecord | None = None
        self.runs = 0
        self.learned = entry.learned
        self.decisions: frozenset[Guard] = frozenset()  # its guards on symbolic sizes
        self._watch: Watch | None = None
        self._since = perf_counter()

    def lap(self, phase: str) -> None:
        """The time since the last lap belongs to this phase."""
        before, self._since = self._since, perf_counter()
        self.seconds[phase] += self._since - before
        self.history.seconds[phase] += self._since - before

    def missed(self, trace: Trace, miss: Miss) -> None:
        self.learned = Learned(trace.policy.changes, trace.policy.changed_axes)
        if self.entry.captures > 1:
            self._watch = Watch(trace, miss)
            self.lap("guards")

    def ended(self, trace: Trace, ending: Ending) -> None:
        if self._watch is not None:
            self._note_recapture(self._watch, trace, ending)
            self._watch = None
        self.history.about(self.entry).has_raised = ending.error is not None
        questions = self.history.questions
        for place, (stack, setting) in trace.state(Questions).items():
            if place not in questions and len(questions) < limits.KEPT_RECORDS:
                questions[place] = blame_or_caller(list(outwards(stack))), setting
        self.stop = stop = break_of(trace, ending)
        if stop is not None and key_of(stop.where) not in self.history.breaks:
            self.history.breaks[key_of(stop.where)] = stop
            if log := logs.wanted("breaks"):
                log.debug("break at %s: %s. %s", stop.where, stop.text, stop.remedy)
        self.count_runs(1)

    def count_runs(self, runs: int) -> None:
        """Those that no cached segment counts: the recording, and the hits of one that is gone."""
        self.runs += runs
        if self.stop is not None:
            self.history.break_runs[key_of(self.stop.where)] += runs

    def published(self, trace: Trace) -> None:
        if trace.graph.shape_env is not None:
            self.decisions = frozenset(trace.graph.shape_env.guards)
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

    def _note_recapture(self, watch: Watch, trace: Trace, ending: Ending) -> None:
        about = self.history.about(self.entry)
        stop = None if ending.stop is None else ending.stop.reason
        changes = watch.changes(trace, Names(self.entry), stop)
        if about.evicted is not None and not changes:
            changes = [about.evicted]
        about.evicted, changes = None, [change.with_remedy() for change in changes]
        start, first = blame_entry(self.entry.places), self.entry.arrival is Arrival.CALL
        cause = None
        if not changes:
            cause = Cause.NOT_KEPT if about.has_raised else Cause.DROPPED
            cause = Cause.UNDER_MODE if watch.miss.is_hidden else cause
        own = users_line(start)
        record = RecaptureRecord(self.number, start, first, caller(), changes, cause, own)
        self.history.recaptures.append(record)
        self.history.recaptured += 1
        if log := logs.wanted("recaptures"):
            lines = [f"{c}{f', at {c.where}' if c.where else ''}. {c.remedy}" for c in changes]
            why = "\n  ".join(lines) if cause is None else cause.text
            log.debug("recapture for %s:\n  %s", self.title(), why)
