"""The sentences that the text and the page have in common."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Iterable, Iterator

from graphlift.diagnostics.names import shortened
from graphlift.report import parts

_ENDINGS = {"return": "returns", "raise": "raises", "plain": "goes on as plain Python"}
PHASES = {"recording": "recording", "backend": "back end", "guards": "guards and runners"}


def remarks(report: parts.Findings) -> Iterator[str]:
    """The sentences of a summary, besides its counts and its time."""
    stats, loops = report.stats, report.loops
    if (compiled := stats.compiled_operations) or report.uncompiled:
        share = f"{compiled:,} of {counted(stats.operations, 'operation')}"
        yield f"{share} run compiled ({100 * compiled // stats.operations}%)."
    origins = collections.Counter([one.code_from for one in report.segments if one.code_from])
    yield from (f"{counted(count, 'graph')} {where}." for where, count in origins.items())
    if loops:
        compiled = sum(one.is_compiled for one in loops)
        yield f"{compiled:,} of {counted(len(loops), 'loop')} compiled."
    if report.recaptures_left_out:
        yield f"{counted(report.recaptures_left_out, 'earlier recapture')} left out."
    if not stats.captures and not report.fallbacks:
        yield (
            "Nothing was captured. It hasn't been called, or only by other compiled code, or only "
            "under a debugger or another trace function."
        )
    elif not (report.breaks or report.recaptures or report.fallbacks):
        yield "No break, recapture or fallback."


def kernels(report: parts.Findings) -> list[str]:
    """A title, and a line for each loop that is compiled. Nothing if there is none."""
    lines = [
        f"{loop.place}: {counted(loop.runs, 'run') if loop.runs else 'within another'}"
        for loop in report.loops
        if loop.is_compiled
    ]
    return ["Compiled loops", *lines] if lines else []


def busiest_first(reports: Iterable[parts.Findings]) -> list[parts.Findings]:
    return sorted(
        reports, key=lambda one: -one.stats.hits - one.stats.captures - one.stats.fallbacks
    )


def most_run_first(segments: Iterable[parts.Segment]) -> list[parts.Segment]:
    return sorted(segments, key=lambda segment: (-segment.runs, -segment.operations))


def excerpt(place: parts.Place, width: int) -> tuple[str, int, int]:
    """Its line, or of a long one the part around the expression; and the expression's columns."""
    source, (start, end) = place.source, place.columns or (0, 0)
    cut = min(start - width // 4, len(source) - width + 3)
    if end > width - 3 and cut > 3:
        source, start, end = "..." + source[cut:], start - cut + 3, end - cut + 3
    return shortened(source, width), start, min(end, width)


def brief(place: parts.Place) -> str:
    return f"{os.path.basename(place.file)}:{place.line}"


def start_of(segment: parts.Segment, spell: Callable[[parts.Place], str] = str) -> str:
    return "the call" if segment.start is None else spell(segment.start)


def end_of(segment: parts.Segment, spell: Callable[[parts.Place], str] = str) -> str:
    if segment.stop is None or segment.ending != "break":
        return _ENDINGS.get(segment.ending, "goes on")
    return f"breaks at {spell(segment.stop.place)}"


def counts(report: parts.Findings) -> list[tuple[int, str]]:
    stats, recaptures = report.stats, len(report.recaptures) + report.recaptures_left_out
    found = [stats.graphs, stats.breaks, stats.captures, recaptures, stats.hits, stats.fallbacks]
    return list(zip(found, "graph break capture recapture hit fallback".split(), strict=True))


def plural(count: int, noun: str) -> str:
    return noun + "s" * (count != 1)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {plural(count, noun)}"


def sentence(text: str) -> str:
    return (text if text.startswith("graphlift") else text[:1].upper() + text[1:]) + "."


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"
