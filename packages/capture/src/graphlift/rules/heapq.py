"""`heapq`."""

from __future__ import annotations

import heapq
from typing import Any

from graphlift import limits
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, rule_for_each
from graphlift.standins import heapq as standins
from graphlift.trace.sequences import items_of
from graphlift.trace.threads import refuse_take
from graphlift.trace.trace import Trace
from graphlift.trace.values import Value


@rule_for_each(heapq.heappush, heapq.heappop, heapq.heapreplace, heapq.heappushpop, heapq.heapify)
def heap_operation(function: Any, trace: Trace, heap: Value, *args: Value) -> Result | None:
    stand_in = getattr(standins, function.__name__)
    if trace.guard_type(heap) is not list or 1 + len(args) != stand_in.__code__.co_argcount:
        return None
    refuse_take(trace, heap)
    if len(items_of(trace, heap).whole(trace)) > limits.HEAP_ITEMS:
        return None
    return run(trace, stand_in, heap, *args)
