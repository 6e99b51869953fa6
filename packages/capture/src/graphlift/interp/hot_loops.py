"""Which loops go to a kernel, for a back end that takes loops.

A loop becomes *hot*, with all those around it, when it is long, when it goes round with a break in
it, or when its trip count keeps changing. Heavy work on fixed sizes is left to graphs, which fuse
across statements and use threads. A segment ends as it reaches a hot loop's header. What makes that
loop's iterator runs for real, so that no guard fixes the trip count.

A loop that kernels don't repay is *refused*, and from then on is treated as with any back end.
If it then proves too long to unroll, later calls hand it to CPython at its header.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import TYPE_CHECKING

from graphlift import limits
from graphlift.arrays.adapter import adapter_of
from graphlift.bytecode.code import ITERATOR_SLOTS, Code, Line
from graphlift.bytecode.loops import loops_of
from graphlift.interp.unrolling import elements_handled, items_left
from graphlift.reasons import Break, EnterLoop, FinishFrame, Reason
from graphlift.trace.frames import Frame
from graphlift.trace.values import Output, Sourced, Value, Virtual

if TYPE_CHECKING:
    from graphlift.interp.machine import Machine

Loop = tuple[Code, int]  # with the position of its header
_ITERATING = (range, iter, enumerate, zip, reversed)
_GLANCING = (len, bool, operator.getitem, operator.setitem, operator.is_, operator.is_not, setattr)


class HotLoops:
    """One compiled function's."""

    def __init__(self) -> None:
        self.hot: set[Loop] = set()
        self.refused: set[Loop] = set()
        self.plain: set[Loop] = set()  # those of the refused that CPython runs
        self.deferred: set[Loop] = set()  # hot, but CPython's for this one time
        self.changes = 0  # Each outdates the cached segments.

    def meet(self, header: Line) -> None:
        """A trace has come to it."""

    def heat(self, loop: Loop) -> None:
        if loop not in self.hot and loop not in self.refused:
            self.hot.add(loop)
            self.changes += 1

    def refuse(self, loop: Loop) -> None:
        self.refused.add(loop)
        self.hot.discard(loop)
        self.changes += 1

    def defer(self, loop: Loop) -> None:
        self.deferred.add(loop)

    def learn(self, frame: Frame, stop: FinishFrame) -> None:
        """CPython is about to finish this frame."""
        if stop.reason is Reason.CHANGING_VALUE:  # It is a trip count.
            self.heat_around(frame, frame.at)
        if stop.reason in (Reason.LONG_LOOP, Reason.CHANGING_VALUE):
            new = {*_around(frame, frame.at)} & self.refused - self.plain
            self.plain |= new
            self.changes += bool(new)

    def heat_around(self, top: Frame, at: int) -> None:
        for frame in top.stack():
            for loop in _around(frame, at if frame is top else frame.at):
                self.heat(loop)


class Lookout:
    """Watches one trace, before each instruction and each call."""

    def __init__(self, loops: HotLoops) -> None:
        self.loops, self.changes, self._has_moved = loops, loops.changes, False
        self._times: dict[tuple[Frame, int], int] = {}  # at which it last came to each header
        self._sizes: dict[tuple[Frame, int], list[int]] = {}  # the elements of each iteration

    def __call__(self, trace: Machine) -> None:
        frame, has_moved, self._has_moved = trace.frame, self._has_moved, True
        if not (_may_have_kernel(frame) and _suits_kernels(trace)):
            return
        if trace.pending is not None:
            if self._runs_for_real(frame, *trace.pending[:2]):
                raise Break(Reason.KERNEL)
        elif (frame.code, frame.at) in self.loops.deferred:
            self.loops.deferred.discard((frame.code, frame.at))
            self.loops.changes += 1  # So this segment isn't kept.
            raise FinishFrame(Reason.KERNEL)
        # After a side exit at a header, Python must make the next step.
        elif frame.at in loops_of(frame.code).regions and (has_moved or not trace.budget.header):
            self.loops.meet(Line(frame.real, frame.at))
            self._times[frame, frame.at] = trace.time
            if _has_inner_loop(frame) and _is_far_from_end(frame, frame.at):
                self._takes(
                    frame, frame.at
                )  # Otherwise the inner one would be compiled alone first.
            if (frame.code, frame.at) in self.loops.hot:
                raise EnterLoop(Reason.KERNEL)
            if (frame.code, frame.at) in self.loops.plain:
                raise FinishFrame(Reason.LONG_LOOP)

    def takes_back_edge(self, trace: Machine, frame: Frame) -> bool:
        """Whether a kernel is to go on from the header that the frame has jumped to."""
        if not (_may_have_kernel(frame) and _suits_kernels(trace)):
            return False
        loop = frame.code, frame.pc
        is_open = loop not in self.loops.hot and loop not in self.loops.refused
        if is_open and self._wants_kernel(trace, frame):
            self._takes(frame, frame.pc)
        return loop in self.loops.hot

    def _wants_kernel(self, trace: Machine, frame: Frame) -> bool:
        """An iteration has ended, of which the trace may have seen only the last part."""
        start = self._times.get((frame, frame.pc))
        operations = trace.time - (start or 0)
        sizes = self._sizes.setdefault((frame, frame.pc), [])
        sizes.append(elements_handled(trace, operations))
        if sizes[-1] >= limits.HEAVY_ELEMENTS:
            if elements_handled(trace, operations, of_fixed_size=True) < limits.HEAVY_ELEMENTS:
                return frame in trace.budget.lapping or _is_far_from_end(frame, frame.pc)
            if len(set(sizes[1:][-2:])) <= 1:  # The first iteration may differ from all others.
                return False
        is_long = start is not None and _is_far_from_end(frame, frame.pc)
        return is_long or trace.budget.is_busy(trace, frame)

    def _takes(self, frame: Frame, header: int) -> None:
        if (frame.code, header) not in self.loops.refused:
            self.loops.heat_around(frame, header)

    def _runs_for_real(self, frame: Frame, function: Value, args: Sequence[Value]) -> bool:
        hot, plain, real = self.loops.hot, self.loops.plain, function.real
        if any(real is one for one in _ITERATING):
            if (header := loops_of(frame.code).fed.get(frame.at)) is not None:
                return (frame.code, header) in hot or (frame.code, header) in plain
            return any(_is_long(function, arg) for arg in args)
        # Guards on each item of a list that a kernel has filled would hardly ever hold again.
        if hot and type(real) is not FunctionType and any(map(_is_long_sequence, args)):
            return not any(real is one for one in _GLANCING)
        # After a side exit an operation may well raise. If it did so in a graph, CPython would run
        # the handler and all the rest of the loop.
        return any(map(_is_array, args)) and self._is_in_hot_loop_with_handler(frame)

    def _is_in_hot_loop_with_handler(self, top: Frame) -> bool:
        frames = top.stack()
        return any(frame.code.handler(frame.at) for frame in frames) and any(
            loop in self.loops.hot for frame in frames for loop in _around(frame, frame.at)
        )


def _around(frame: Frame, at: int) -> Iterator[Loop]:
    """The loops that hold this position, or whose iterable it computes."""
    if _may_have_kernel(frame):
        loops = loops_of(frame.code)
        for header, region in loops.regions.items():
            if at in region or loops.fed.get(at) == header:
                yield frame.code, header


def _may_have_kernel(frame: Frame) -> bool:
    return not (frame.code.hidden or frame.code.is_class_body) and frame.generator is None


def _suits_kernels(trace: Machine) -> bool:
    """Not within a region, nor once it has used a library that no kernel knows."""
    return trace.speculating is None and all(one.loop_rules for one in trace.adapters)


def _has_inner_loop(frame: Frame) -> bool:
    regions = loops_of(frame.code).regions
    return any(header != frame.at and header in regions[frame.at] for header in regions)


def _is_far_from_end(frame: Frame, header: int) -> bool:
    is_for = header in loops_of(frame.code).iterating
    return is_for and _items_to_come(frame.slots[-ITERATOR_SLOTS]) >= limits.HOT_ITERATIONS


def _items_to_come(iterator: Value) -> int:
    if type(iterator) is Virtual and iterator.cls in (enumerate, zip):
        return min(map(_items_to_come, iterator.parts), default=0)
    return items_left(iterator)


def _is_long(function: Value, value: Value) -> bool:
    """A long range whose end has changed, on its way to a loop elsewhere."""
    if type(value) is not Sourced:
        return False
    if type(value.real) is range:
        return bool(value.real[limits.HOT_ITERATIONS :])
    is_bound = function.real is range and type(value.real) is int
    return is_bound and value.dynamic and value.real > limits.HOT_ITERATIONS


def _is_long_sequence(value: Value) -> bool:
    is_sequence = type(value) is Sourced and type(value.real) in (list, range)
    return is_sequence and bool(value.real[limits.HOT_ITERATIONS : limits.HOT_ITERATIONS + 1])


def _is_array(value: Value) -> bool:
    adapter = adapter_of(cls := type(value.real)) if type(value) in (Sourced, Output) else None
    return adapter is not None and not adapter.is_scalar_type(cls)
