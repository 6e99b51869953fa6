"""When a loop or a recursion is too long to unroll, and what happens to it then.

A loop with heavy array work is cut at its back edge, so that its body is a segment of its own. Any
other goes to CPython, which runs it faster than segments could. These choices never change a
result, so what they read needs a guard only where a later call should choose differently.
"""

from __future__ import annotations

import collections
import math
import operator
import sys

from graphlift import limits
from graphlift.bytecode.code import ITERATOR_SLOTS, Code
from graphlift.interp.generators import body_of
from graphlift.interp.iteration import Positional
from graphlift.interp.real_iterators import PEEKABLE
from graphlift.ir import ArraySpec, Node
from graphlift.reasons import Break, FinishFrame, Handover, Reason, Stop
from graphlift.standins.iterators import INDEXING_ITERATOR
from graphlift.trace.frames import Frame
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import Sourced, Value, Virtual

_DRAINS = frozenset(map(id, (sum, min, max, sorted, list, tuple, set, dict)))
_HINTED = PEEKABLE - {INDEXING_ITERATOR}  # That one would ask the program for a length.


class Laps:
    """At run time, how many segments in a row have gone round a loop with little array work."""

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0

    def count_lap(self) -> None:
        self.count += 1

    def reset_laps(self) -> None:
        self.count = 0

    def is_light_loop(self) -> bool:
        return self.count > 0

    def is_long_loop(self) -> bool:
        return self.count >= limits.LAPS


class _Unrolled:
    """What a frame has spent on iterations that brought in no new array."""

    __slots__ = ("iterations", "mark", "nodes", "steps")

    def __init__(self, trace: Trace) -> None:
        self.iterations = self.nodes = self.steps = 0
        self.mark = trace.time, trace.steps, len(trace.inputs)

    def count(self, trace: Trace) -> None:
        time, steps, inputs = self.mark
        self.mark = now = trace.time, trace.steps, len(trace.inputs)
        if inputs == now[2] or self.iterations > limits.LAPS:
            self.iterations += 1
            self.nodes += now[0] - time
            self.steps += now[1] - steps

    def is_over(self, left: int) -> bool:
        """`left` is how many more iterations are known to come."""
        done = self.iterations
        return (
            done + left > limits.LOOP_ITERATIONS
            or (done > 1 and self.nodes * (done + left) > limits.LOOP_NODES * done)
            or (done > limits.FEW_ITERATIONS and self.steps > limits.LOOP_STEPS)
        )


class Budget:
    """What one trace has spent on loops and recursion, and the decisions that follow from it."""

    def __init__(self) -> None:
        self.waiting: set[Frame] = set()  # the frames that a break or a cut interrupted
        self.lapping: set[Frame] = set()  # those of them that were inside a loop
        self.header: tuple[Frame, int] | None = None  # where the segment starts, after a cut
        self.unrolled: dict[Frame, _Unrolled] = {}
        self.depth = limits.DEPTH_STRIDE  # how deep frames are known to fit

    def resume(self, frames: list[Frame]) -> None:
        """The segment starts in these. A loop that is entered later starts its count anew."""
        self.waiting, self.lapping = set(frames), set(filter(_is_looping, frames))

    def back_edge(self, trace: Trace, frame: Frame) -> Stop | None:
        """The frame has jumped back. A `Break` asks for a cut."""
        spent = self.unrolled.get(frame)
        if spent is None:
            spent = self.unrolled[frame] = _Unrolled(trace)
            is_long = _laps(frame.code).is_long_loop
            if frame in self.lapping and trace.guard_value(trace.ambient(is_long)):
                return FinishFrame(Reason.LONG_LOOP)
        else:
            spent.count(trace)
        if self.header is not None and self.header == (frame, frame.pc):
            return Break(Reason.LONG_LOOP)
        is_due = spent.iterations <= 2 * limits.FEW_ITERATIONS or not spent.iterations % 8
        if not is_due or not spent.iterations or not trace.policy.may_break:
            return None
        if frame.generator is not None:  # CPython can't finish it alone, so wait for its consumer.
            is_stuck = spent.iterations > 2 * limits.LOOP_ITERATIONS
            return Handover(Reason.LONG_LOOP) if is_stuck else None
        has_iterator = len(frame.slots) >= frame.code.size + ITERATOR_SLOTS
        left = items_left(frame.slots[-ITERATOR_SLOTS]) if has_iterator else 0
        if not spent.is_over(left):
            return None
        is_heavy = elements_handled(trace, spent.nodes) >= limits.HEAVY_ELEMENTS * spent.iterations
        return (Break if is_heavy else FinishFrame)(Reason.LONG_LOOP)

    def is_busy(self, trace: Trace, frame: Frame) -> bool:
        """Whether its loops have a break in them, or have done enough to be worth a kernel."""
        if frame in self.lapping and trace.guard_value(
            trace.ambient(_laps(frame.code).is_light_loop)
        ):
            return True
        spent = self.unrolled.get(frame)
        return spent is not None and (
            spent.iterations > limits.HOT_ITERATIONS
            or max(spent.steps, spent.nodes // 4) > limits.HOT_STEPS
        )

    def fits(self, trace: Trace, depth: int) -> bool:
        """Whether plain Python would have room for this many frames, and for some more."""
        if depth <= limits.DEPTH and has_room(depth + limits.DEPTH_STRIDE):
            self.depth = depth + limits.DEPTH_STRIDE
            return True
        trace.guard_value(trace.ambient(sys.getrecursionlimit))
        return False

    def recurses_across_breaks(self, frame: Frame) -> bool:
        """An entry holds every frame, so a break at each level would cost the depth squared."""
        return len(self.waiting) > limits.RECURSION_AT_BREAK and all(
            max(collections.Counter(each.code for each in frames).values())
            > limits.RECURSION_AT_BREAK
            for frames in (self.waiting, frame.stack())
        )

    def settle(self, trace: Trace, goes_on: bool) -> None:
        """The segment ends. `goes_on` says that another follows, with the present frames."""
        if self.depth > limits.DEPTH_STRIDE:
            trace.guard_value(trace.ambient(has_room, self.depth - limits.DEPTH_STRIDE))
        frames = trace.frame.stack() if goes_on else []
        looping = list(filter(_is_looping, frames))
        is_heavy = looping and elements_handled(trace, trace.time) >= limits.HEAVY_ELEMENTS
        for frame in looping:
            if is_heavy or frame not in self.lapping:
                trace.act(Recipe(_laps(frame.code).reset_laps, ()))
            elif frame in self.unrolled:
                trace.act(Recipe(_laps(frame.code).count_lap, ()))


def refuse_long_drain(trace: Trace, function: Value, generator: Virtual) -> None:
    """A builtin that will take every item of a long generator expression does that best in C."""
    frame = body_of(trace, generator).frame
    if frame is None or frame.code.names[:1] != (".0",) or not trace.policy.may_break:
        return
    is_drain = id(function.real) in _DRAINS
    iterator = frame.slots[frame.code.size if frame.code.starts_with_iterator else 0]
    if is_drain and items_left(iterator) > limits.LOOP_ITERATIONS:
        raise Break(Reason.LONG_LOOP)


def has_room(frames: int) -> bool:
    """Whether this many more frames stay under the recursion limit."""
    try:
        sys._getframe(max(sys.getrecursionlimit() - frames, 0))
    except ValueError:
        return True
    return False


def _is_looping(frame: Frame) -> bool:
    return not frame.code.hidden and frame.code.is_in_loop(frame.at)


def _laps(code: Code) -> Laps:
    if code.laps is None:
        code.laps = Laps()
    return code.laps  # type: ignore[no-any-return]


def items_left(iterator: Value) -> int:
    if type(iterator) is Virtual and isinstance(iterator.shadow, Positional):
        return max(iterator.shadow.length - iterator.shadow.position, 0)
    if type(iterator) is Sourced and iterator.cls in _HINTED:
        return operator.length_hint(iterator.real)
    return 0


def elements_handled(
    trace: Trace, count: int, of_fixed_size: bool = False, enough: float = math.inf
) -> int:
    """The elements that the last `count` operations handled, leaving out small operations."""
    node, total, start = trace.graph.last, 0, trace.time - count
    while total < enough and (origin := node.facts.origin) is not None and origin.time >= start:
        size = _touched(node)
        if size >= limits.SMALL_ELEMENTS and not (of_fixed_size and _is_dynamic(node)):
            total += size
        node = node.before
    return total


def _is_dynamic(node: Node) -> bool:
    return not all(one.facts.is_static for one in (node, *node.inputs))


def _touched(node: Node) -> int:
    """Indexing handles only a part of its first operand, and as a rule just makes a view of it."""
    if node.target is operator.getitem:
        return 0
    most, arrays = 0, [*node.inputs, node]
    for array in arrays[node.target is operator.setitem :]:
        if (
            type(spec := array.facts.example) is ArraySpec
            and (size := math.prod(spec.shape)) > most
        ):
            most = size
    return most
