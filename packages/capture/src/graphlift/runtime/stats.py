"""What `stats` returns."""

from __future__ import annotations

import dataclasses

from graphlift.runtime.cache import Cache
from graphlift.runtime.segments import segments_of


@dataclasses.dataclass(frozen=True)
class Stats:
    """Counts since `compile`, or since the last `reset`."""

    captures: int  # times the interpreter recorded a segment
    hits: int  # times a cached segment ran
    graphs: int  # graphs that were handed to the back end
    breaks: int  # distinct places in the code at which a graph had to end
    fallbacks: int  # times that a call, or the rest of one, ran as plain Python
    operations: int = 0  # in the graphs that are cached
    compiled_operations: int = 0  # those of them that a back end's own code runs
    kernel_runs: int = 0  # times that a compiled loop was entered


def stats_of(cache: Cache) -> Stats:
    history, hits = cache.history, cache.counter("hits")
    fallbacks = history.fallbacks + cache.counter("fallbacks")
    segments = [
        one for entry in (cache.root, *cache.entries.values()) for one in segments_of(entry)
    ]
    operations = sum(one.operations for one in segments)
    compiled = sum(
        one.operations - len(one.compilation.uncompiled) for one in segments if one.compilation
    )
    counts = history.captures, hits, history.graphs, len(history.breaks), fallbacks
    runs = sum(loop.runs for loop in list(history.loops.values()))
    return Stats(*counts, operations, compiled, runs)
