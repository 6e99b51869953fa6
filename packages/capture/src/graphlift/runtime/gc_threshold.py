"""Putting garbage collection off: a trace allocates enough to set off a full collection, which can
cost more than the trace.

The collector belongs to the whole process, so it is never switched off. Its threshold is raised to
a value that nobody else would choose, and put back only if nobody else has changed it since.
"""

from __future__ import annotations

import gc
import os

from graphlift import limits

_usual = gc.get_threshold()[0]


def delay_collection() -> None:
    global _usual
    threshold = gc.get_threshold()[0]
    if 0 < threshold < limits.UNCOLLECTED_OBJECTS:
        _usual = threshold
        gc.set_threshold(limits.UNCOLLECTED_OBJECTS)


def allow_collection() -> None:
    """The first capture to end does this for all, so that overlapping ones can't starve it."""
    if gc.get_threshold()[0] == limits.UNCOLLECTED_OBJECTS:
        gc.set_threshold(_usual)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=allow_collection)  # The capturing thread may be gone.
