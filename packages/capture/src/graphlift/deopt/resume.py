"""The way back to CPython: any entry can go on as real frames.

Positions and stacks are CPython's own, so `native.resume` can start a frame in mid-function. The
innermost frame runs to its end first. Its result, or its exception, goes to its caller as if the
call had just returned, and that frame is resumed in turn. Meanwhile the waiting callers are shown
as inert frames, for tracebacks, warnings and `sys.exception()`.
"""

from __future__ import annotations

import dataclasses
import sys
from types import CellType, FrameType, TracebackType
from typing import Any, cast

from graphlift import limits
from graphlift.bytecode.code import code_of, is_ours
from graphlift.bytecode.ops import STOP, Finish
from graphlift.deopt.entries import Arrival, Entry, NextStep, State, Transfer, unflatten
from graphlift.interp.completion import Reader, complete
from graphlift.interp.generators import CHAINS_RETURNED
from graphlift.interruptions import is_interruption
from graphlift.pristine import shield
from graphlift.trace.frames import Resumer
from graphlift_native import NULL, Exit, call_under, reraise, resume

shield(globals())

_REAL = Reader(NULL, bool, tuple, lambda result: result is STOP)
_RAISE = Exit(Entry((), Arrival.RESULT), None)


@dataclasses.dataclass(slots=True)
class Outcome:
    """What the top frame is about to get. It is emptied on use, so that it keeps nothing alive."""

    result: Any = None
    error: BaseException | None = None

    def take(self) -> Any:
        """Return the result, or raise the error."""
        try:
            return self.result if self.error is None else reraise(self.error)
        finally:
            self.result = self.error = None


def run_plainly(entry: Entry, slots: list[Any], error: BaseException | None = None) -> Any:
    """Run the rest of the call, or raise `error` where the entry waits. It empties `slots`."""
    outcome = Outcome(None, error)
    del error
    if entry.arrival is Arrival.RESULT and outcome.error is None:
        outcome.result = slots.pop()
    elif entry.arrival is Arrival.ERROR and outcome.error is None:
        outcome.error = slots.pop()
    frames = unflatten(entry.places, iter(slots), NULL)
    slots.clear()
    if entry.arrival is Arrival.CALL:
        own = cast("list[Any]", frames[0].slots)
        for at in code_of(frames[0].real).cells:
            own[at] = CellType() if own[at] is NULL else CellType(own[at])
    return finish(frames, outcome)


def interrupted(step: NextStep, error: BaseException) -> NextStep:
    """In place of `step`, raise `error` where its segment ended, and go on as plain Python."""
    error.__traceback__ = without_our_frames(error.__traceback__)
    exit, out = step
    if exit is None:
        return _RAISE, Transfer(reraise, (error,))
    out = Transfer(*out)
    if out.function is resume:  # The frame that was to be finished meets it first.
        return exit, out._replace(args=(*out.args, error))
    if out.function is call_under:
        callers, function, args, _ = out.args
        if function is resume:
            return exit, out._replace(args=(callers, resume, (*args, error), None))
    raising = Entry(cast(Entry, exit.entry).places, Arrival.ERROR, is_plain=True)
    return Exit(raising, None), Transfer(slots=(*out.slots, error))


def finish(frames: list[State], outcome: Outcome) -> Any:
    """Give the top frame its outcome, and run all the frames to their end."""
    _finish_from(0, frames, outcome, None, _our_depth())
    return outcome.take()


def _finish_from(
    first: int, frames: list[State], outcome: Outcome, handled: Any, hide: int
) -> None:
    """Finish `frames[first:]`. It recurses, so waiting frames count towards the recursion limit."""
    above, handled_above = first, handled
    while above < len(frames) - 1:
        if frames[above].handled is not None:
            handled_above = frames[above].handled
        above += 1
        if not code_of(frames[above - 1].real).hidden:
            try:
                _finish_from(above, frames, outcome, handled_above, hide + 1)
            except BaseException as error:
                _divert(outcome, error)
            break
    del handled_above
    while len(frames) > first:
        left = len(frames)
        try:
            nearest = (frame.handled for frame in reversed(frames[first:-1]))
            around = next((error for error in nearest if error is not None), handled)
            _resume_top(frames, outcome, around, min(hide + 2, limits.HIDDEN_FRAMES))
        except BaseException as error:
            if isinstance(error, RecursionError) and len(frames) == left:
                raise  # An outer level, which has more of the stack left, tries again.
            _divert(outcome, error)


def _divert(outcome: Outcome, error: BaseException) -> None:
    """An interruption that comes between two frames is raised in the next of them."""
    if not isinstance(error, RecursionError) and not is_interruption(error):
        reraise(error)
    outcome.result, outcome.error = None, error.with_traceback(None)


def _resume_top(frames: list[State], outcome: Outcome, around: Any, hide: int) -> None:
    """`around` is the exception that the frame's callers handle."""
    frame = frames[-1]
    slots, handled, position = cast("list[Any]", frame.slots), frame.handled, frame.at
    if outcome.error is None:
        target = None if frame.then is None else complete(frame.then, slots, outcome.result, _REAL)
        if frame.then is not None and frame.then.finish is Finish.CATCH and slots[-1] is not None:
            handled = slots[-1]
        position = frame.pc if target is None else target
    # A class body's names are the first local of the stand-in that runs it.
    names = frames[-2].slots[0] if code_of(frame.real).is_class_body else None
    state = frame.real, frame.globals, 2 * position, slots, handled
    args = *state, outcome.error, frame.generator, names
    callers = _callers(frames[-limits.VISIBLE_FRAMES - 1 : -1], around)
    del frames[-1]
    outcome.result = outcome.error = None
    try:
        outcome.result = call_under(callers, resume, args, None, hide)
    except BaseException as error:
        error.__traceback__ = without_our_frames(error.__traceback__)
        outcome.error = error
        return
    if frame.generator is None:
        return
    (has_yielded, value), outcome.result = outcome.result, None
    if frame.resumer is Resumer.SEND:
        outcome.result = not has_yielded, value
    elif has_yielded or frame.resumer is Resumer.LOOP:
        outcome.result = value if has_yielded else STOP
    else:
        outcome.error = StopIteration() if value is None else StopIteration(value)
        if value is None or CHAINS_RETURNED:
            outcome.error.__context__ = sys.exception() if around is None else around


def _callers(frames: list[State], handled: Any) -> list[Any]:
    """The nearest callers, and in any case one frame to handle the current exception."""
    shown: list[Any] = []
    for frame in frames:
        code = code_of(frame.real)
        if not code.hidden or (handled is not None and not shown):
            shown.append((*frame.location(), frame.slots[: code.size], handled))
    return shown


def _our_depth() -> int:
    frame: FrameType | None = sys._getframe(1)
    depth = 0
    while frame is not None and is_ours(frame.f_code):
        frame, depth = frame.f_back, depth + 1
    return depth


def without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    while traceback is not None and is_ours(traceback.tb_frame.f_code):
        traceback = traceback.tb_next
    return traceback


def give_context(error: BaseException, handled: BaseException | None) -> None:
    """Chain an error to `handled`, the exception of a frame that the operation ran without."""
    outer, seen = sys.exception(), {id(handled)}
    while handled is not None and id(error) not in seen:
        seen.add(id(error))
        if error.__context__ is None or error.__context__ is outer:
            error.__context__ = handled
            return
        error = error.__context__
