"""One compiled function's entries, and its answers to the native dispatcher."""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, cast

import graphlift_native as native
from graphlift import limits
from graphlift.adapters.discovery import activate
from graphlift.arrays.adapter import ADAPTERS
from graphlift.backends import eager
from graphlift.backends.contract import Compiler
from graphlift.bytecode.code import code_of
from graphlift.deopt.entries import Arrival, Entry, NextStep, Place, Transfer, call_entry
from graphlift.deopt.recovery import rest_of_runner
from graphlift.deopt.resume import Outcome, finish, interrupted, run_plainly, without_our_frames
from graphlift.diagnostics.accounting import break_of
from graphlift.diagnostics.blame import blame_or_caller
from graphlift.diagnostics.history import BreakRecord, History, is_fatal
from graphlift.diagnostics.logs import logger
from graphlift.interp.loop import Ending
from graphlift.interp.machine import Machine
from graphlift.interp.payoff import Ledger, is_callee
from graphlift.interp.unrolling import has_room
from graphlift.interruptions import is_interruption
from graphlift.ir import Node
from graphlift.pristine import are_builtins_replaced, shield
from graphlift.reasons import Fallback, GraphCaptureError, Reason, Retreat
from graphlift.runtime.automatic_dynamic import policy_for
from graphlift.runtime.background import QUEUE
from graphlift.runtime.capture import Capture
from graphlift.runtime.exits import Next
from graphlift.runtime.forbidding import OPEN_BLOCKS, refuse_capture
from graphlift.runtime.options import Options as Options
from graphlift.runtime.options import Shared
from graphlift.runtime.runner import GRAPH_LINE
from graphlift.runtime.segments import Segment, retire, segments_of
from graphlift.runtime.trials import Trials, Verdict
from graphlift.summaries.calls import Summaries
from graphlift.trace.frames import has_handler
from graphlift_sources import Source

if TYPE_CHECKING:
    from graphlift.runtime.loops import Loops

shield(globals())


def forward_method(target: object) -> str | None:
    """If `target` is a library's module, the name of the method that its call leads to."""
    activate()
    return next(filter(None, [one.forward_method(target.__class__) for one in ADAPTERS]), None)


def signature_of(target: Callable[..., Any]) -> inspect.Signature:
    method = forward_method(target)
    try:
        return inspect.signature(target if method is None else getattr(target, method))
    except (AttributeError, TypeError, ValueError):
        return inspect.signature(lambda *args, **kwargs: None)


def _positional(target: Callable[..., Any]) -> list[str]:
    parameters = signature_of(target).parameters.values()
    return [one.name for one in parameters if one.kind < one.VAR_POSITIONAL]


def _key(place: Any) -> object:
    """Equal code objects can differ in file and lines, and globals can't be hashed."""
    return place._replace(real=id(place.real), globals=id(place.globals))


class Cache:
    """The dispatcher's handler. `missed`, `raised` and `failed` return its next step."""

    def __init__(self, function: Callable[..., Any], options: Options, target: Any = None) -> None:
        """`target` is what `function` passes its arguments to, if that is all that it does."""
        self.function, self.options, self.target = function, options, target
        self.dispatcher: Callable[[], native.Dispatcher | None] = lambda: None
        self.history = History()
        self.root = self.code_changed()

    def counter(self, name: str) -> int:
        """One of the dispatcher's counts, past any attribute of that name in a subclass."""
        return vars(native.Dispatcher)[name].__get__(self.dispatcher())  # type: ignore[no-any-return]

    def reset(self) -> None:
        dispatcher, self.history = self.dispatcher(), History()
        if dispatcher is not None:
            for name, value in (("entry", self.code_changed()), ("hits", 0), ("fallbacks", 0)):
                vars(native.Dispatcher)[name].__set__(dispatcher, value)

    def code_changed(self) -> Entry:
        self.entries: dict[object, Entry] = {}
        self.shared = Shared()
        self.ledger, self.trials, self._counts = Ledger(), Trials(), (0, 0, 0)
        self.loops, self._loop_changes, self._loop_gain = self._new_loops(), 0, 0
        self.root = call_entry(self.function)
        if self.target is not None:  # Only on demand, as it can run the object's `__getattr__`.
            self.root.argument_names = functools.cache(functools.partial(_positional, self.target))
        code = code_of(self.function.__code__)
        self.root.closed = (code.is_generator or code.is_coroutine) and not self.options.fullgraph
        return self.root

    def _new_loops(self) -> Loops | None:
        backend, options = self.options.backend, self.options
        if not isinstance(backend, Compiler) or not backend.takes_loops:
            return None
        activate()
        owners = [one for one in ADAPTERS if one.forward_method(type(self.target))]
        if options.fullgraph or options.verify or not all(one.loop_rules for one in owners):
            return None
        return importlib.import_module("graphlift.runtime.loops").Loops(self, backend)  # type: ignore[no-any-return]

    def new_trace(self, entry: Entry) -> Machine:
        policy = policy_for(entry, self.options.dynamic, not self.options.fullgraph)
        policy.is_compiling = self.options.is_compiling
        trace = Machine(policy, self.ledger, self.loops)
        trace.summaries = Summaries()
        return trace

    @property
    def first_review(self) -> int:
        return sys.maxsize if self.options.fullgraph else limits.FIRST_TRIAL

    def review(self, seconds: float) -> Verdict:
        """Whether calls run plainly from now on. `seconds` is the time of the last reviewed one."""
        entries = [self.root, *self.entries.values()]
        if self.options.verify:
            return Verdict(False, sys.maxsize)
        if QUEUE.left(self.history):
            return self.trials.postpone()
        is_chosen = not getattr(self.options.backend, "must_win", self.options.backend is eager)
        if is_chosen and len(entries) == 1 and self.history.graphs:
            return Verdict(False, limits.FIRST_TRIAL)  # One graph is what its back end makes of it.
        if self.loops is not None:
            gain, self._loop_gain = self.loops.gain - self._loop_gain, self.loops.gain
            if gain > limits.KERNEL_DEBT:  # A trial would cost many times what these calls did.
                return Verdict(False, limits.FIRST_TRIAL)
        fallbacks = self.history.fallbacks + self.counter("fallbacks")
        before, self._counts = (
            self._counts,
            (self.counter("hits"), fallbacks, self.history.captures),
        )
        if self._counts[2] != before[2]:
            return self.trials.postpone()
        hits = math.inf if fallbacks != before[1] else self._counts[0] - before[0]
        guards = sum(len(segment.guards) for entry in entries for segment in segments_of(entry))
        verdict, about = self.trials.review(seconds, hits, guards), self.history.about(self.root)
        if self.trials.is_plain or (verdict.is_plain and about.plain is None):
            reason = Fallback.SLOWER if self.trials.is_plain else Fallback.TRIAL
            self.history.runs_plainly(self.root, reason)
        return verdict

    def hooked(self) -> None:
        """A hook on frames keeps calls from being captured. Once this returns, it isn't called."""
        activate()  # An adapter may describe the hook, which later calls then get round.
        if not native.is_traced():
            return
        if self.options.fullgraph:
            self._refuse(self.root, Reason.FRAME_HOOK, "")
        self.history.fallback(None, Reason.FRAME_HOOK).count += 1
        self.history.warn_once("hook", f"{Reason.FRAME_HOOK.text}. {Reason.FRAME_HOOK.remedy}")

    def leave_to_python(self, trace: Machine, entry: Entry, retreat: Retreat) -> None:
        frame = retreat.frame
        self.history.runs_plainly(entry, retreat.reason)
        if is_callee(frame):
            self.ledger.leave_to_python(frame, retreat.reason)
        entry.closed |= frame in trace.budget.waiting or not is_callee(frame)

    def forget_outdated(self) -> None:
        """Drop the segments that lead into a callee which has been left to CPython.

        If another set of loops is hot, drop them all.
        """
        if self.loops is not None and self._loop_changes != (changes := self.loops.changes):
            for entry in [self.root, *self.entries.values()]:
                entry.captures = 0
                for segment in segments_of(entry):
                    retire(segment)
            self._loop_changes = changes
        while self.ledger.learned:
            code = self.ledger.learned.pop()
            for entry in [self.root, *self.entries.values()]:
                for segment in segments_of(entry):
                    following = cast(Entry, segment.exit.entry).places if segment.exit else ()
                    if _runs(following, code) and not _runs(entry.places, code):
                        retire(segment)

    def published(self, trace: Machine) -> None:
        """The trace has become a segment, and is about to be closed."""

    def missed(self, entry: Entry, slots: list[Any]) -> NextStep:
        # An error's traceback leads to this frame. To avoid a cycle, it is popped from a list.
        thrown: list[BaseException] = []
        capture, is_forbidden, has_looped = None, False, False
        try:
            if entry.arrival is Arrival.LOOP:
                if self.loops is not None and not (are_builtins_replaced() or native.is_traced()):
                    has_looped = True
                    return self.loops.enter(entry, slots)
            elif self._may_capture(entry) and not (is_forbidden := bool(OPEN_BLOCKS)):
                capture = Capture(self, entry, slots)
                if steps := capture.run(thrown):
                    return steps.pop()
        except BaseException as error:
            has_begun = has_looped or (capture is not None and capture.has_begun)
            if isinstance(error, GraphCaptureError) or has_begun:
                raise
            if is_interruption(error):
                thrown.append(error)
            elif is_fatal(error):
                raise
            else:
                self.history.fault(error, entry)
        if is_forbidden:
            return None, refuse_capture(entry, slots)
        return None, run_plainly(entry, slots, thrown.pop() if thrown else None)

    def raised(self, exit: native.Exit, slots: list[Any], error: BaseException) -> NextStep:
        """The call at a break raised, or a guard after it was interrupted."""
        entry = cast(Entry, exit.entry)
        error.__traceback__ = without_our_frames(error.__traceback__)
        is_result = entry.arrival is Arrival.RESULT
        if is_result and isinstance(error, Exception) and has_handler(entry.places):
            if entry.on_error is None:
                entry.on_error = native.Exit(self.entry_at(entry.places, Arrival.ERROR), None)
            return entry.on_error, Transfer(slots=(*slots, error))
        try:
            return None, run_plainly(entry, slots, error)
        finally:
            del error  # Its traceback leads to this frame: that cycle would hold the arrays.

    def failed(self, segment: Segment, slots: list[Any], error: BaseException) -> NextStep:
        """A runner raised."""
        errors = [error]
        del error  # As in `raised`.
        try:
            compilation = segment.compilation if _line_in_runner(errors[0]) == GRAPH_LINE else None
            if compilation is not None and (results := compilation.finish(errors)):
                return segment.exit, results.pop()
            line = _line_in_runner(errors[0])
            if line < GRAPH_LINE:  # It had yet to start.
                return None, run_plainly(segment.entry, slots, errors.pop())
            if segment.recovery is None or line != GRAPH_LINE:
                if not is_interruption(errors[0]):
                    native.reraise(errors.pop())
                return interrupted((segment.exit, rest_of_runner(errors[0])), errors.pop())
            outcome = Outcome()
            frames, outcome.error = segment.recovery.frames_at_error(slots, errors.pop())
            return None, finish(frames, outcome)
        finally:
            errors.clear()

    def _may_capture(self, entry: Entry) -> bool:
        """If not, it counts the fallback."""
        if are_builtins_replaced():  # Even recording the reason would call the mocks.
            self.history.fallbacks += bool(entry.places)
            return False
        if entry.is_plain or entry.closed or self._closes(entry):
            self.history.fell_back(entry)
            return False
        if native.is_traced():
            return False
        if native.stack_room() < limits.STACK_BYTES or not has_room(limits.STACK_FRAMES):
            detail = "too little of the stack is left for a capture"
            if self.options.fullgraph:
                self._refuse(entry, Reason.LIMIT, detail)
            self.history.fallbacks += 1
            self.history.fallback(None, Reason.DEEP_RECURSION, detail).count += 1
            return False
        return True

    def _closes(self, entry: Entry) -> bool:
        """Close the entry if it is past a limit."""
        code, history = code_of(entry.places[-1].real), self.history
        if entry.arrival is Arrival.CALL and (code.is_generator or code.is_coroutine):
            self._refuse(entry, Reason.UNKNOWN_INSTRUCTION, "it is resumable")
        if not self.ledger.allows_capture():
            entry.closed = not self.ledger.may_renew
            record = history.runs_plainly(entry, Reason.NO_GAIN)
            history.about(self.root).plain = history.about(self.root).plain or record
            return True
        if (
            entry.captures < limits.CAPTURES_PER_ENTRY
            and history.captures < limits.CAPTURES_PER_FUNCTION
            and len(self.entries) <= limits.ENTRIES_PER_FUNCTION
        ):
            return False
        if self.options.fullgraph:
            self._refuse(entry, Reason.LIMIT, "too many captures")
        entry.closed = True
        record = history.runs_plainly(entry, Fallback.TOO_MANY_CAPTURES)
        first = history.about(self.root)  # If misses go on, whole calls will run plainly.
        first.plain = first.plain or record
        if "limit" not in history.warned:
            history.warned.add("limit")
            where = blame_or_caller(entry.places[::-1])
            outcome = "new cases run as plain Python; graphlift.explain says why"
            logger.warning("%s: too many captures; %s", where, outcome)
        return True

    def _refuse(self, entry: Entry, reason: Reason, detail: str) -> None:
        raise BreakRecord(blame_or_caller(entry.places[::-1]), reason, detail).as_error()

    def note_ending(self, trace: Machine, ending: Ending) -> None:
        if trace.refusal is not None:
            raise trace.refusal
        if self.options.fullgraph and (stop := break_of(trace, ending)) is not None:
            raise stop.as_error()

    def exit_to(self, trace: Machine, following: Next) -> native.Exit | None:
        if following.arrival is None:
            return None
        entry = self.entry_at(following.places, following.arrival)
        for source, ref in zip(entry.sources, following.slots, strict=False):
            if type(ref) is Node or (type(ref) is Source and trace.values[ref].dynamic):
                entry.changes.setdefault(source, 1)
        return native.Exit(entry, following.site)

    def entry_at(self, places: Sequence[Place], arrival: Arrival) -> Entry:
        key = arrival, *map(_key, places)
        return self.entries.get(key) or self.entries.setdefault(key, Entry(places, arrival))


def _runs(places: Sequence[Place], code: CodeType) -> bool:
    return any(place.real is code for place in places[1:])


def _line_in_runner(error: BaseException) -> int:
    return 0 if error.__traceback__ is None else error.__traceback__.tb_lineno
