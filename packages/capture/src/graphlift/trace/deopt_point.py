"""Where CPython takes over if graphlift itself fails during a capture.

A fault can leave the interpreter's frames in any state, so they are no place to go on from. But a
trace changes no Python object, and its pure operations can run again. Only an impure one can't, so
the trace keeps a snapshot at the last of those, with the real values that were live there.

That relies on one contract: a rule that records an impure operation does so last, and returns the
operation's result. An operation that can be taken back may add to `rewind` instead.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable

from graphlift.ir import Node
from graphlift.trace.frames import Snapshot
from graphlift.trace.trace import CallState, Trace


class DeoptPoint(CallState):
    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None  # waiting for `result`; None: the entry itself
        self.time = 0
        self.result: object = None
        self.reals: dict[Node, object] = {}  # even if the program has dropped them since
        self.rewind: list[Callable[[], object]] = []  # takes back later random draws
        self._seen = 0  # of the trace's outputs
        self._watchers: dict[Node, object] = {}
        self._dropped: dict[Node, object] = {}

    def advance(self, trace: Trace, run: Callable[[], object]) -> object:
        """Run an impure operation, and move to it. Each value is kept, and let go of, only once."""
        outputs = trace.outputs
        for node in itertools.islice(reversed(outputs), len(outputs) - self._seen):
            if (value := outputs[node]()) is not None:
                self.reals[node] = value.real
                on_drop = functools.partial(self._dropped.__setitem__, node)
                self._watchers[node] = weakref.ref(value, on_drop)
        self._seen, snapshot = len(outputs), trace.frame.freeze()
        result = run()
        # No call comes between the operation and this line, so no fault can.
        self.snapshot, self.time, self.result, self.rewind = snapshot, trace.time, result, []
        while self._dropped:
            node, _ = self._dropped.popitem()
            del self.reals[node], self._watchers[node]
        return result
