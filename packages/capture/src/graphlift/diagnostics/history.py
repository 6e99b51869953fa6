"""What a compiled function remembers about its captures, for `stats` and `explain`.

All of it is bounded, and none of it holds an object of the program but its code.
"""

from __future__ import annotations

import collections
import dataclasses
import os
import traceback
import warnings
import weakref
from typing import NamedTuple

from graphlift import limits
from graphlift.bytecode.code import Line
from graphlift.deopt.entries import Arrival, Entry
from graphlift.diagnostics.blame import Blame, blame_entry, caller, spelled, users_line
from graphlift.diagnostics.logs import logger
from graphlift.diagnostics.recaptures import ChangeRecord
from graphlift.diagnostics.remedies import remedy_of, remedy_of_refusal
from graphlift.interp.loop import End
from graphlift.reasons import Cause, Explained, Fallback, GraphCaptureError, Reason


def with_detail(reason: Explained, detail: str) -> str:
    return reason.text + (f" ({detail[: limits.DETAIL_CHARACTERS]})" if detail else "")


def summary_of(error: BaseException) -> str:
    """Its type and message, even if its `__str__` raises."""
    return f"{type(error).__name__}: {traceback.TracebackException(type(error), error, None)}"


class BreakRecord(NamedTuple):
    where: Blame
    reason: Reason
    detail: str
    end: End = End.BREAK
    own: Line | None = None  # the user's nearest line, if it is in an installed package

    @property
    def remedy(self) -> str:
        return remedy_of(self.reason, self.where, self.own)

    @property
    def text(self) -> str:
        return with_detail(self.reason, self.detail)

    def as_error(self) -> GraphCaptureError:
        line, inside = self.where
        text = self.text + (f", inside {spelled(inside)}" if inside else "")
        remedy = remedy_of_refusal(self.reason, self.where, self.own or users_line(self.where))
        return GraphCaptureError(str(line), text, remedy)


class RecaptureRecord(NamedTuple):
    capture: int  # counted from 1, among all of the function's captures
    start: Blame | None  # None: the call of a compiled object
    first: bool  # whether a call starts there
    call: Line | None  # the line that called the compiled function
    changes: list[ChangeRecord]
    cause: Cause | None  # if there are no changes
    own: Line | None  # the user's nearest line, if it starts in an installed package


@dataclasses.dataclass
class FallbackRecord:
    where: Blame | None
    reason: Explained
    detail: str
    count: int = 0
    own: Line | None = None  # as in a break


@dataclasses.dataclass
class EntryRecord:
    """What explains an entry's later misses."""

    plain: FallbackRecord | None = None  # why its misses run as plain Python
    evicted: ChangeRecord | None = None  # what its last evicted segment was tied to
    has_raised: bool = False  # whether an operation did in its latest capture


@dataclasses.dataclass
class LoopRecord:
    """What became of a loop, with a back end that takes loops."""

    header: Line
    kernels: int = 0
    runs: int = 0
    refusal: str | None = None  # why it isn't a kernel's any more
    covered: set[Line] = dataclasses.field(default_factory=set)  # the headers in its kernels
    obstacles: dict[Line, str] = dataclasses.field(default_factory=dict)
    side_exits: collections.Counter[Line] = dataclasses.field(default_factory=collections.Counter)


class History:
    def __init__(self) -> None:
        self.captures = self.graphs = 0
        self.fallbacks = 0  # besides those that the dispatcher counts itself
        self.seconds: dict[str, float] = dict.fromkeys(("recording", "backend", "guards"), 0.0)
        self.breaks: dict[object, BreakRecord] = {}
        self.break_runs = collections.Counter[object]()  # besides the hits of cached segments
        self.recaptures = collections.deque[RecaptureRecord](maxlen=limits.KEPT_RECORDS)
        self.recaptured = 0
        self.plain: dict[object, FallbackRecord] = {}
        self.questions: dict[object, tuple[Blame, bool]] = {}  # calls of `is_compiling()`
        self.loops: dict[object, LoopRecord] = {}
        self.warned: set[str] = set()
        self.has_lost_worker = False  # Then nothing more is compiled in the background.
        self.unraised: list[BaseException] = []  # in strict mode, for `wait` to raise
        self._entries: weakref.WeakKeyDictionary[Entry, EntryRecord] = weakref.WeakKeyDictionary()

    def about(self, entry: Entry) -> EntryRecord:
        return self._entries.get(entry) or self._entries.setdefault(entry, EntryRecord())

    def loop(self, header: Line) -> LoopRecord:
        return self.loops.setdefault((id(header.code), header.at), LoopRecord(header))

    def fallback(self, where: Blame | None, reason: Explained, detail: str = "") -> FallbackRecord:
        """The one record of this place and reason."""
        key = key_of(where), reason
        if (known := self.plain.get(key)) is not None:
            return known
        record = FallbackRecord(where, reason, detail[: limits.DETAIL_CHARACTERS])
        record.own = users_line(where)
        if len(self.plain) < limits.KEPT_RECORDS:
            return self.plain.setdefault(key, record)
        return record

    def runs_plainly(self, entry: Entry, reason: Explained, detail: str = "") -> FallbackRecord:
        """Say why the entry's misses run as plain Python from now on."""
        record = self.about(entry).plain = self.fallback(blame_entry(entry.places), reason, detail)
        return record

    def fell_back(self, entry: Entry) -> None:
        """The rest of a call is about to run as plain Python."""
        if entry.places:
            self.fallbacks += 1
            self.why_plain(entry).count += 1

    def why_plain(self, entry: Entry) -> FallbackRecord:
        if (known := self.about(entry).plain) is not None:
            return known
        stop = self.breaks.get(key_of(blame_entry(entry.places)))
        if entry.arrival is Arrival.PLAIN and stop is not None:
            return self.runs_plainly(entry, stop.reason, stop.detail)
        is_resumable = entry.closed and not entry.captures and entry.arrival is Arrival.CALL
        reason = Fallback.RESUMABLE if is_resumable else Fallback.OPERATION_RAISED
        return self.runs_plainly(entry, reason)

    def warn_once(self, topic: str, message: str) -> None:
        """Through `warnings`, but never as an error: the call itself has gone well."""
        if topic not in self.warned:
            self.warned.add(topic)
            call = caller()
            place = (call.file, call.number) if call else ("<unknown>", 0)
            try:
                warnings.warn_explicit(f"graphlift: {message}", RuntimeWarning, *place)
            except RuntimeWarning:
                logger.warning("%s", message)

    def backend_failed(self, error: BaseException, entry: Entry) -> None:
        if _is_strict():
            raise error
        cause = summary_of(error)
        self.fallback(blame_entry(entry.places), Fallback.BACK_END, cause).count += 1
        self.warn_once("backend", f"the back end failed, so eager runs instead ({cause})")

    def backend_failed_aside(self, error: BaseException, entry: Entry) -> None:
        """In the background, where there is no call to raise it in."""
        if _is_strict():
            self.unraised.append(error)
        else:
            self.backend_failed(error, entry)

    def worker_lost(self, error: BaseException, entry: Entry) -> None:
        self.fallback(blame_entry(entry.places), Fallback.BACK_END, str(error)).count += 1
        self.warn_once("backend", f"{error}, so eager runs instead")
        self.has_lost_worker = True

    def fault(self, error: BaseException, entry: Entry) -> None:
        """Report an error of ours, because of which `entry` runs as plain Python."""
        if isinstance(error, RecursionError):
            self.about(entry).plain = self.fallback(None, Reason.DEEP_RECURSION)
            return
        where = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(where.filename)}:{where.lineno}"
        cause = f"{summary_of(error)}, at {place}"
        self.runs_plainly(entry, Reason.INTERNAL, cause)
        self.warn_once("fault", f"capture failed, so the call went on as plain Python ({cause})")


def _is_strict() -> bool:
    return os.environ.get("GRAPHLIFT_STRICT") == "1"


def is_fatal(fault: BaseException) -> bool:
    """In strict mode an error of ours is raised. Running out of stack is no error of ours."""
    return _is_strict() and not isinstance(fault, RecursionError)


def key_of(where: Blame | None) -> object:
    """By identity, since equal code objects can differ in file and lines."""
    return tuple([line and (id(line.code), line.at) for line in where or ()])
