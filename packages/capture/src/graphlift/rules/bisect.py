"""`bisect`."""

from __future__ import annotations

import bisect
import operator
import sys
from typing import Any

from graphlift.interp.functions import run
from graphlift.interp.registry import Result, rule_for_each
from graphlift.recorder.scalars import pure
from graphlift.standins import bisect as standins
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, ZERO, Constant, Value


@rule_for_each(
    bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right, keywords=True
)
def search(
    function: Any,
    trace: Trace,
    /,
    a: Value,
    x: Value,
    lo: Value = ZERO,
    hi: Value = NONE,
    *,
    key: Value = NONE,
) -> Result | None:
    mode = Constant("right" in function.__name__), Constant("insort" in function.__name__)
    if trace.guard_type(lo) is not int or trace.guard_type(hi) not in (int, type(None)):
        return None
    for bound in (lo, hi) if hi.cls is int else (lo,):  # CPython converts both before it starts.
        fits = pure(trace, operator.le, [pure(trace, abs, [bound]), Constant(sys.maxsize)])
        if not trace.guard_value(fits):
            return None
    if not issubclass(trace.guard_type(a), list | tuple | range | str):
        return None
    return run(trace, standins.search, a, x, lo, hi, key, *mode)
