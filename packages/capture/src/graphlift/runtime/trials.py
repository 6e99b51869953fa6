"""Never slower: timing a function both ways, and running it plainly if that is faster.

What a plain call costs can't be worked out from a capture, so it is measured. The dispatcher asks
for a review after a given amount of work, and times the call that follows. A trial is a few such
calls in a row. It starts with compiled ones, and goes on to plain ones only if the front end could
account for a noticeable part of their time. The quickest call of each kind counts, since noise only
ever adds. Trials get rarer, but never stop: the arguments may grow.
"""

from __future__ import annotations

from typing import NamedTuple

from graphlift import limits

_NOTICEABLE, _CLEAR = 1.08, 2.0  # ratios of times
_HIT_SECONDS, _GUARD_SECONDS = 2e-6, 50e-9  # generous
_RETRIES = 8  # looks at an unsettled function, in as much work as comes before the first


class Verdict(NamedTuple):
    is_plain: bool
    work: int = 0  # until the next review


class Trials:
    def __init__(self) -> None:
        self.is_plain = False
        self.concluded = 0
        self._times: list[float] | None = None  # two compiled calls, two plain ones, and so on

    def review(self, seconds: float, hits: float, guards: int) -> Verdict:
        """`seconds` and `hits` are the last call's; infinite hits stand for a miss."""
        if self._times is None:
            self._times = []
            return Verdict(False)
        times = self._times
        times.append(seconds)
        if len(times) == 2 and not self.is_plain:
            overhead = hits * _HIT_SECONDS + guards * _GUARD_SECONDS
            if overhead < (_NOTICEABLE - 1) * min(times):
                return self._conclude(False)
        if len(times) % 4 == 0:
            compiled, plain = min(times[0::4] + times[1::4]), min(times[2::4] + times[3::4])
            if len(times) >= limits.TRIAL_CALLS or compiled * _CLEAR < plain:
                return self._conclude(compiled > plain * _NOTICEABLE)
        return Verdict(len(times) % 4 >= 2)

    def postpone(self) -> Verdict:
        """There has been a capture since the last review, so the function hasn't settled."""
        self._times = None
        return Verdict(self.is_plain, limits.FIRST_TRIAL // _RETRIES)

    def _conclude(self, is_plain: bool) -> Verdict:
        self.is_plain, self._times = is_plain, None
        self.concluded += 1
        return Verdict(is_plain, limits.FIRST_TRIAL * limits.TRIAL_SPACING**self.concluded)
