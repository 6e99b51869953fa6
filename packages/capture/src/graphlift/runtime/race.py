"""Timing compiled code against eager on the program's own calls, for `backend="auto"`.

Calls go to each in turn, so nothing runs twice. Sizes may change meanwhile, so each time is
compared only with its neighbour's. The first pair only warms up.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from graphlift import limits
from graphlift.arrays.adapter import adapter_of
from graphlift.passes.side_exits import Runner

_CLEAR, _FEW = 1.5, 3  # a ratio of times, and the pairs after which that ends the race


class Race:
    """`decide(is_faster)` is told once. Threads may disturb the count, but not the results."""

    def __init__(self, compiled: Runner, eager: Runner, decide: Callable[[bool], object]) -> None:
        self._functions, self._decide = (compiled, eager), decide
        self._times: tuple[list[float], list[float]] = [], []

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        turn = len(self._times[0]) > len(self._times[1])
        _complete(inputs)
        start = perf_counter()
        results = self._functions[turn](*inputs)
        _complete((*inputs[:1], *results))
        self._times[turn].append(perf_counter() - start)
        ratios = [ours / max(theirs, 1e-9) for ours, theirs in zip(*self._times, strict=False)][1:]
        is_clear = len(ratios) >= _FEW and (max(ratios) < 1 / _CLEAR or min(ratios) > _CLEAR)
        if is_clear or len(ratios) >= limits.RACE_CALLS:
            self._decide(statistics.median(ratios) < 1)
        return results


def _complete(values: Sequence[Any]) -> None:
    for value in values[:1] + values[-1:]:  # type: ignore[operator]
        if (adapter := adapter_of(type(value))) is not None:
            adapter.synchronise(value)
