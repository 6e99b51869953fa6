"""The stack of frames: pushing, returning, and unwinding for an exception."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any, NamedTuple

from graphlift import limits
from graphlift.bytecode.code import Code
from graphlift.bytecode.ops import PUSH, STOP, Finish, Then
from graphlift.interp import generators, routing
from graphlift.interp.calls import call
from graphlift.interp.completion import Reader, complete
from graphlift.interp.hot_loops import HotLoops, Lookout
from graphlift.interp.payoff import Ledger, Meter
from graphlift.interp.registry import Result
from graphlift.interp.unrolling import Budget, refuse_long_drain
from graphlift.reasons import Reason, Stop
from graphlift.trace.exceptions import (
    CONTEXT,
    add_traceback,
    chain,
    handled_exception,
    is_error,
    set_cause,
    thrown,
)
from graphlift.trace.frames import Frame
from graphlift.trace.identity import is_none
from graphlift.trace.members import write_field
from graphlift.trace.policy import Policy
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import UNBOUND, Constant, Keywords, Value, Virtual
from graphlift_native import InstructionIndex

_CATCH = Finish.CATCH


class Finished(BaseException):
    """The outermost frame has returned `value`, or raised it."""

    def __init__(self, value: Value, raised: bool) -> None:
        self.value, self.raised = value, raised


class Call(NamedTuple):
    """The call that an instruction is making."""

    function: Value
    args: Sequence[Value]
    kwargs: Keywords
    popped: Sequence[Value]  # the operands that it took from the stack


class Probe:
    """For tests: called before each instruction and each operation, and free to end the segment."""

    hook: Callable[[Machine], None] | None = None


class Machine(Trace):
    """A trace with what the loop needs to run it."""

    def __init__(self, policy: Policy, ledger: Ledger, loops: HotLoops | None = None) -> None:
        super().__init__(policy)
        self.lookout = None if loops is None else Lookout(loops)
        self.hook: Callable[[Machine], None] | None = Probe.hook or self.lookout
        items = functools.partial(tuple_items, self)
        self.reader = Reader(UNBOUND, self.guard_value, items, lambda value: value.real is STOP)
        self.budget = Budget()
        # The entry's slots whose objects run code when freed, each with a frame that holds it.
        self.mortal: dict[Value, Frame | None] = {}
        self.stop: Stop | None = None  # what the alert asks for, if that isn't the usual
        self.meter, self.next_sample = Meter(ledger), limits.SAMPLED_STEPS
        # Gives the result of a repeated call without interpreting it: see `summaries/`.
        self.summaries: Callable[[Machine, int], Value | None] | None = None
        self.worked: dict[Code, int] = {}  # the operations in the latest call that had any, or 0
        self.may_replay = False  # whether the top frame has yet to start, and is to be offered
        self.pending: tuple[Any, ...] | None = None  # a `Call`'s fields; most instructions set it

    def close(self) -> None:
        """Let go of the program's objects now: the trace's cycles would keep them for a while."""
        for value in self.values.values():
            value.real = value.shadow = None
        for shadow in self.shadows.values():
            shadow.real = None
        for reference in self.outputs.values():
            if (output := reference()) is not None:
                output.real = None
        parts = self.__dict__
        # Generators' finalizers still run, and what they record comes after every node.
        self.__dict__ = {"held": [], "actions": [], "time": self.time + 1}
        parts.clear()

    def perform(
        self, function: Value, args: Sequence[Value], kwargs: Keywords, pops: int, then: Then
    ) -> bool:
        """Pop the operands and call. True if another frame is on top now."""
        frame = self.frame
        stack = frame.slots
        kept = len(stack) - pops
        self.pending = function, args, kwargs, stack[kept:]
        del stack[kept:]
        frame.then = then
        if args and args[0].cls is GeneratorType and type(args[0]) is Virtual:
            refuse_long_drain(self, function, args[0])
        if self.hook is not None:
            self.hook(self)
        result = call(self, function, args, kwargs)
        if then is not PUSH or type(result) is Frame:
            return self.receive(result)
        self.pending = frame.then = frame.snapshot = None
        stack.append(result)  # type: ignore[arg-type]
        return False

    def receive(self, result: Result) -> bool:
        """The top frame's operation gave a value, or a frame that will. True for a frame."""
        frame = self.frame
        self.pending = None
        if type(result) is Frame:
            self.push(result)
            return True
        then = frame.then
        frame.then = frame.snapshot = None
        if then is PUSH:
            frame.slots.append(result)  # type: ignore[arg-type]
        else:
            assert then is not None
            target = complete(then, frame.slots, result, self.reader)
            if then.finish is _CATCH and not is_none(self, frame.slots[-1]):
                frame.handled = frame.slots[-1]
            if target is not None:
                frame.pc = target
                if target <= frame.at:
                    self.count_iteration(frame)
        return False

    def push(self, frame: Frame) -> None:
        caller, ledger = self.frame, self.meter.ledger
        frame.parent, frame.depth, frame.path = caller, caller.depth + 1, None
        frame.scope = frame.scope or caller.scope
        self.frame = frame
        self.steps += 1
        if frame.generator is None and not frame.code.hidden:
            frame.time = self.time
            self.may_replay = self.worked.get(frame.code) != 0 and self.summaries is not None
        if frame.depth > self.budget.depth and not self.budget.fits(self, frame.depth):
            self.alert = Reason.DEEP_RECURSION
        elif ledger.plain and self.is_metered and (stop := self.meter.judge_call(frame)):
            self.end_with(self.meter.judge_break(frame, stop))
        elif self.steps >= self.next_sample:
            self._sample()

    def replay(self) -> None:
        """Return from the top frame at once, if a summary stands for it."""
        self.may_replay, operations = False, self.worked.setdefault(self.frame.code, 0)
        if self.summaries is None or self.frame.code.is_class_body:
            return
        if (result := self.summaries(self, operations)) is not None:
            self.pop()
            self.receive(result)

    def count_iteration(self, frame: Frame) -> None:
        self.steps += 1
        if self.lookout is not None and self.lookout.takes_back_edge(self, frame):
            return
        stop = self.budget.back_edge(self, frame)
        if stop is None and frame in self.budget.lapping and self.is_metered:
            stop = routing.at_back_edge(self, self.meter.ledger, frame)
        if stop is not None:
            self.end_with(stop)
        elif self.steps >= self.next_sample:
            self._sample()

    def end_with(self, stop: Stop) -> None:
        """End the segment before the next instruction."""
        self.alert, self.stop = stop.reason, stop

    @property
    def is_metered(self) -> bool:
        return self.policy.may_break and self.speculating is None

    def _sample(self) -> None:
        self.next_sample = min(self.steps + limits.SAMPLED_STEPS, limits.STEPS + 1)
        if self.steps > limits.STEPS:
            self.alert = Reason.LIMIT
        elif self.is_metered and self.alert is None:
            self.meter.sample(self)
            if (stop := self.meter.judge_debt(self)) is not None:
                self.meter.verdict = stop
                self.end_with(stop)

    def pop(self, finished: bool = True) -> Frame:
        frame = self.frame
        if frame in self.budget.waiting and finished and self.is_metered:
            self.meter.judge_return(self)
        if frame in self.meter.on_probation:
            self.meter.pardon()
        self.frame = frame.parent  # type: ignore[assignment]
        if frame.generator is not None:
            generators.leave(self, frame, finished)
        if finished:
            frame.slots = []
            if self.time > frame.time:
                self.worked[frame.code] = self.time - frame.time
            self.budget.unrolled.pop(frame, None)
        return frame

    def raise_error(self, error: Value, is_thrown_in: bool = False) -> None:
        """Raise in the top frame. What is thrown into a generator ignores its callers' errors."""
        handled = self.frame.handled if is_thrown_in else handled_exception(self)
        if handled is not None:
            chain(self, error, handled)
        self.unwind(error, adds_entry=True)

    def unwind(self, error: Value, adds_entry: bool) -> None:
        """Go to the nearest handler."""
        self.pending = None
        while (frame := self.frame) is not None:
            frame.then = frame.snapshot = None
            if adds_entry:
                add_traceback(self, error, frame)
            handler = frame.code.handler(frame.at)
            if handler is not None:
                del frame.slots[frame.code.size + handler.depth :]
                if handler.keeps_position:
                    frame.slots.append(Constant(InstructionIndex(frame.at)))
                frame.slots.append(error)
                frame.pc = handler.target
                return
            converts = frame.generator is not None and frame.code.converts_stop(frame.at)
            if converts and is_error(self, error, StopIteration):
                cause, error = error, thrown(RuntimeError, "generator raised StopIteration").error
                set_cause(self, error, cause)
                write_field(self, error, CONTEXT, cause)
            self.pop()
            adds_entry = True
        raise Finished(error, raised=True)
