"""Making every new capture an error."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from graphlift.deopt.entries import Arrival, Entry
from graphlift.deopt.resume import run_plainly
from graphlift.diagnostics.blame import blame_entry, caller
from graphlift.diagnostics.names import Names
from graphlift.diagnostics.recaptures import change_of
from graphlift.reasons import GraphCaptureError
from graphlift.runtime.misses import compare, culprit, miss_of

OPEN_BLOCKS: list[None] = []  # one item for each; appending and popping are atomic


@contextlib.contextmanager
def forbid_capture() -> Iterator[None]:
    """Within the block, in every thread, a call that needs a capture raises `GraphCaptureError`.

    The error says what changed. Cached segments run as usual. It is also a decorator.
    """
    OPEN_BLOCKS.append(None)
    try:
        yield
    finally:
        OPEN_BLOCKS.pop()


def refuse_capture(entry: Entry, slots: list[Any]) -> Any:
    """Raise where the program stands, so that after a break its `finally` blocks run."""
    failures = miss_of(culprit(entry, compare(entry, slots), slots)).failures
    changes = [change_of(failure, Names(entry)) for failure in failures[:3]]
    where = (changes and changes[0].where) or blame_entry(entry.places)
    why = "; ".join(map(str, changes)) or "no segment is cached for this place"
    error = GraphCaptureError(
        str(where.line if where else caller()),
        f"forbid_capture() is in force, and {why}",
        "Make a call like this one before the block.",
    )
    if entry.arrival is Arrival.CALL:
        raise error
    if entry.arrival is Arrival.ERROR:
        error.__context__ = slots[-1]
    return run_plainly(entry, slots, error)
