"""The sentences that the text and the page have in common."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphlift.reasons import Cause
from graphlift.report import parts

_CHANGES_SHOWN = 3
_PLAIN = {
    "operation": "",
    "function": " Python runs the rest of that function.",
    "call": " Python runs the rest of the call.",
}
_ENDINGS = {"return": "returns", "raise": "raises", "plain": "goes on as plain Python"}
_ANSWERS = {
    True: (
        "answered True",
        "The code there may take another path than in plain Python. To keep it on the ordinary "
        "one, compile with is_compiling=False.",
    ),
    False: ("answered as in plain Python", ""),
}
PHASES = {"recording": "recording", "backend": "back end", "guards": "guards and runners"}


class Point(NamedTuple):
    """One thing to look at: a line, what happened there, and what to do."""

    place: parts.Place | None
    fact: str
    reason: str
    remedy: str


class Note(NamedTuple):
    kind: str  # "break", "recapture" or "fallback"
    title: str
    points: list[Point]


def notes(report: parts.Findings) -> Iterator[Note]:
    fallbacks = {_key(plain): plain for plain in report.fallbacks}
    for stop in report.breaks:
        plain = fallbacks.pop(_key(stop), None)
        title = "Break" + ("" if plain is None else f", with {counted(plain.count, 'fallback')}")
        point = Point(stop.place, "", sentence(stop.reason) + _PLAIN[stop.plain], stop.remedy)
        yield Note("break", title, [point])
    for group in _grouped(report.recaptures):
        yield Note("recapture", _recapture_title(group), list(_recapture_points(group)))
    for plain in fallbacks.values():
        point = Point(plain.place, "", sentence(plain.reason), plain.remedy)
        yield Note("fallback", f"Fallback, {counted(plain.count, 'time')}", [point])


def questions(report: parts.Findings) -> Iterator[tuple[str, list[parts.Place], str]]:
    """For each answer that `is_compiling()` gave: a title, the lines that asked, and advice."""
    for setting, (answer, advice) in _ANSWERS.items():
        places = [one.place for one in report.questions if one.is_compiling is setting]
        if places:
            yield f"is_compiling() {answer} at {counted(len(places), 'place')}", places, advice


def compiled_share(report: parts.Findings) -> list[str]:
    """A title, and a line for each reason. Nothing for a back end that compiles nothing."""
    whole, compiled = report.stats.operations, report.stats.compiled_operations
    if not (compiled or report.uncompiled):
        return []
    title = (
        f"{compiled:,} of {counted(whole, 'operation')} run compiled ({100 * compiled // whole}%)"
    )
    origins = collections.Counter([one.code_from for one in report.segments if one.code_from])
    lines = [title, *[f"{counted(count, 'graph')} {where}" for where, count in origins.items()]]
    for one in report.uncompiled:
        first = f", first at {one.place}" if one.place else ""
        lines.append(f"{one.count:,} left to the library{first}: {one.reason}")
    return lines


def loops(report: parts.Findings) -> list[str]:
    """A title, and lines for each loop. Nothing for a back end that takes no loops."""
    compiled = sum(loop.is_compiled for loop in report.loops)
    lines = (
        [f"{compiled:,} of {counted(len(report.loops), 'loop')} compiled"] if report.loops else []
    )
    for loop in report.loops:
        own = f"compiled, {counted(loop.runs, 'run')}" if loop.runs else "compiled within another"
        lines.append(f"{loop.place}: {own if loop.is_compiled else f'not compiled: {loop.reason}'}")
        for one in loop.obstacles:
            what = f"no kernel can do {one.what}" if one.what else "a check failed"
            times = f", {counted(one.count, 'time')}" if one.count else ""
            lines.append(f"  at {one.place}: {what}{times}")
    return lines


def _key(finding: parts.Finding) -> object:
    place = finding.place
    return finding.code, finding.reason, place and (place.file, place.line, place.inside)


def _telling(recapture: parts.Recapture) -> list[parts.Change]:
    """A library's state, such as the grad mode, changes the arrays too."""
    changes = recapture.changes
    return changes[: 1 if changes and changes[0].code == "LIBRARY_STATE" else _CHANGES_SHOWN]


def _grouped(recaptures: Sequence[parts.Recapture]) -> list[list[parts.Recapture]]:
    """Those with the same causes at the same lines go together."""
    groups: dict[object, list[parts.Recapture]] = {}
    for one in recaptures:
        causes = [(c.name, c.code, c.code == "LIBRARY_STATE" or c.place) for c in _telling(one)]
        groups.setdefault(tuple(causes) or one.start, []).append(one)
    return list(groups.values())


def _recapture_title(group: Sequence[parts.Recapture]) -> str:
    first = group[0]
    title = "Recapture" if len(group) == 1 else f"{len(group)} recaptures"
    if not first.first and first.start is not None:
        title += f" after the break at {brief(first.start)}"
    if first.call is not None:
        title += f", {'' if len(group) == 1 else 'first '}in the call at {brief(first.call)}"
    return title


def _recapture_points(group: Sequence[parts.Recapture]) -> Iterator[Point]:
    first, last = group[0], group[-1]
    if not first.changes:
        yield Point(first.start, "", sentence(Cause.NOT_KEPT.text), Cause.NOT_KEPT.remedy)
    for change, latest in zip(_telling(first), last.changes, strict=False):
        fact = f"{change.name} changed from {change.old} to {change.new}"
        if latest.new not in (change.old, change.new):
            fact += f", and later to {latest.new}"
        place = change.place or first.start or first.call
        yield Point(place, fact, sentence(change.reason), change.remedy)


def summary(report: parts.Findings) -> str:
    """What to say when there are no notes, or when some are missing."""
    if report.recaptures_left_out:
        return f"{counted(report.recaptures_left_out, 'earlier recapture')} left out."
    if not report.stats.captures and not report.fallbacks:
        return (
            "Nothing was captured. It hasn't been called, or only by other compiled code, or only "
            "under a debugger or another trace function."
        )
    return "" if any(notes(report)) else "No break, recapture or fallback."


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
