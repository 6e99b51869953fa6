"""Which calls of one trace are summarised, and which are replayed."""

from __future__ import annotations

import collections
from collections.abc import Hashable

from graphlift import limits
from graphlift.bytecode.code import Code
from graphlift.interp.functions import depth_in_miss
from graphlift.interp.machine import Machine
from graphlift.summaries.arguments import Arguments, Unfit, copied
from graphlift.summaries.isolation import Isolated
from graphlift.summaries.replay import Replay
from graphlift.summaries.summary import Summary
from graphlift.trace.deopt_point import DeoptPoint
from graphlift.trace.exceptions import handled_exception
from graphlift.trace.recipes import Replacement
from graphlift.trace.values import Value


class _Callee:
    def __init__(self) -> None:
        self.summaries: dict[Hashable, list[Summary]] = {}  # by the key of the arguments
        self.misses: dict[Hashable, int] = {}  # by their outline
        self.credit = 2 * limits.SUMMARY_COST  # in replays; it may be summarised while above zero


class Summaries:
    """The trace calls it with a frame on top that has yet to start."""

    def __init__(self) -> None:
        self.callees = collections.defaultdict[Code, _Callee](_Callee)

    def __call__(self, trace: Machine, operations: int) -> Value | None:
        """The call's result, or None to interpret it. Its code's last call had `operations`."""
        callee = self.callees[trace.frame.code]
        if not (callee.credit > 0 or callee.summaries) or not _is_static(trace):
            return None
        try:
            arguments = Arguments(trace.frame)
        except Unfit:
            return None
        key = id(trace.frame.globals), arguments.key
        for summary in callee.summaries.get(key, ()):
            if (replay := Replay(trace, summary, arguments.values)).fits() and _is_calm(trace):
                callee.credit += 1
                return replay.run()
        outline = arguments.outline()
        misses = callee.misses[outline] = callee.misses.get(outline, 0) + 1
        is_due = misses > (1 if operations >= limits.SUMMARY_NODES else limits.SUMMARY_MISSES)
        if not (is_due and operations and callee.credit > 0 and _is_calm(trace)):
            return None
        callee.credit -= limits.SUMMARY_COST
        callee.misses[outline] = 1
        return self._summarise(trace, arguments.values, callee.summaries, key)

    def _summarise(
        self,
        trace: Machine,
        values: list[Value],
        known: dict[Hashable, list[Summary]],
        key: Hashable,
    ) -> Value | None:
        isolated, replay = Isolated(trace), None
        try:
            frame, given = copied(isolated, trace.frame, values)
            summary = Summary(isolated, frame, given)
            del given  # The live ranges of its arrays end when the call drops them.
            computed = summary.finish(isolated, isolated.call(frame))
            if not (attempt := Replay(trace, summary, values)).fits():
                raise Unfit
            trace.state(DeoptPoint).rewind += isolated.speculating.restore
            trace.written_memory |= isolated.written_memory
            replay = attempt
        except Unfit:
            for code in [trace.frame.code, *isolated.culprits()]:
                self.callees[code].credit = -limits.SUMMARY_COST
            return None
        finally:
            if replay is None:
                isolated.take_back()
            isolated.close()
        known[key] = [summary, *known.get(key, ())][: limits.SUMMARY_VARIANTS]
        return replay.run(computed)


def _is_static(trace: Machine) -> bool:
    """A summary fixes every size and number that it depends on."""
    policy = trace.policy
    is_dynamic = policy.dynamic or policy.changed_axes or policy.restless_lines
    return not is_dynamic and policy.exported is None


def _is_calm(trace: Machine) -> bool:
    """Whether the callers are in the middle of nothing that a callee could have a part in."""
    if trace.speculating or trace.hook or trace.mortal or trace.alert_after_node:
        return False
    if trace.is_watched or trace.class_writes or trace.meter.on_probation:
        return False
    if handled_exception(trace) is not trace.outer_exception:
        return False
    return Replacement not in map(type, trace.actions) and depth_in_miss(trace.frame) is None
