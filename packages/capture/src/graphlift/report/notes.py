"""A report's findings as notes: equal ones merged, and those that ran most often first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from graphlift.diagnostics.blame import package_of
from graphlift.report import parts
from graphlift.report.wording import brief, counted, sentence

Item = TypeVar("Item")

_CHANGES_SHOWN = 3
_PLAIN = {
    "operation": "",
    "function": " Python runs the rest of that function.",
    "call": " Python runs the rest of the call.",
}
_ANSWERS = {
    True: (
        "answered True",
        "The code there may take another path than in plain Python.",
        "To keep it on the ordinary one, compile with is_compiling=False.",
    ),
    False: ("answered as in plain Python", "", ""),
}


class Point(NamedTuple):
    """One thing to look at: a line, what happened there, and what to do."""

    place: parts.Place | None
    fact: str
    reason: str
    remedy: str
    own: parts.Place | None = None  # the user's nearest line, if `place` is not theirs


class Note(NamedTuple):
    kind: str  # a noun, and its class in the style sheet
    title: str
    times: int  # that it has happened
    points: list[Point]  # the one that matters most comes first
    others: Sequence[parts.Place] = ()  # further places at which the same has happened
    also: str = ""  # the points after the first, in a few words


def notes_of(report: parts.Findings) -> list[Note]:
    """Of those with one count, the costlier kind comes first."""
    handovers = {_key(stop) for stop in report.breaks}
    fallbacks = [plain for plain in report.fallbacks if _key(plain) not in handovers]
    found = [
        *map(_fallback, _grouped(fallbacks, _key)),
        *[_break(group, report.fallbacks) for group in _grouped(report.breaks, _key)],
        *map(_recapture, _grouped(report.recaptures, _recapture_key)),
        *[_loop(loop) for loop in report.loops if loop.obstacles or not loop.is_compiled],
        *map(_uncompiled, report.uncompiled),
        *_questions(report),
    ]
    return sorted(found, key=lambda note: -note.times)


def _grouped(items: Iterable[Item], key: Callable[[Item], object]) -> Iterable[list[Item]]:
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups.values()


def _package(place: parts.Place | None) -> str | None:
    return None if place is None else package_of((place.inside or place).file)


def _line(place: parts.Place | None) -> object:
    return place and (place.file, place.line)


def _key(finding: parts.Finding) -> object:
    """All that one line of the user's leads to in a package is one finding for each code."""
    if (package := _package(finding.place)) is not None:
        return finding.code, finding.remedy, package, _line(finding.own)
    return finding.code, finding.reason, _line(finding.place)


def _point(finding: parts.Finding, fact: str = "", more: str = "") -> Point:
    own = None if _line(finding.own) == _line(finding.place) else finding.own
    return Point(finding.place, fact, sentence(finding.reason) + more, finding.remedy, own)


def _others(places: Iterable[parts.Place | None]) -> list[parts.Place]:
    """All but the first, with one for each line."""
    by_line = {(_line(one), _line(one.inside)): one for one in places if one is not None}
    return list(by_line.values())[1:]


# ---- One function for each kind ------------------------------------------------------------------


def _break(group: list[parts.Break], fallbacks: Sequence[parts.Fallback]) -> Note:
    group.sort(key=lambda stop: -stop.count)
    first, count = group[0], sum(stop.count for stop in group)
    title = f"Break, {counted(count, 'time')}"
    if plain := sum(one.count for one in fallbacks if _key(one) == _key(first)):
        title += f", with {counted(plain, 'fallback')}"
    point = _point(first, more=_PLAIN[first.plain])
    return Note("break", title, max(count, plain), [point], _others(one.place for one in group))


def _fallback(group: list[parts.Fallback]) -> Note:
    group.sort(key=lambda plain: -plain.count)
    count, others = sum(one.count for one in group), _others(one.place for one in group)
    title = f"Fallback, {counted(count, 'time')}"
    return Note("fallback", title, count, [_point(group[0])], others)


def _telling(recapture: parts.Recapture) -> list[parts.Change]:
    """A library's state, such as the grad mode, changes the arrays too."""
    changes = recapture.changes
    return changes[: 1 if changes and changes[0].code == "LIBRARY_STATE" else _CHANGES_SHOWN]


def _recapture_key(recapture: parts.Recapture) -> object:
    if not recapture.changes:
        return recapture.cause and _key(recapture.cause)
    first = recapture.changes[0]
    if first.code == "LIBRARY_STATE":
        return first.code, first.name
    if _package(first.place) is not None:
        return _key(first)
    return tuple([(one.name, _key(one)) for one in _telling(recapture)])


def _recapture(group: list[parts.Recapture]) -> Note:
    first, last = group[0], group[-1]
    title = f"Recapture, {counted(len(group), 'time')}"
    if not first.first and first.start is not None:
        title += f", after the break at {brief(first.start)}"
    if first.call is not None:
        title += f", {'first ' * (len(group) > 1)}in the call at {brief(first.call)}"
    points = [] if first.cause is None else [_point(first.cause)]
    latest = {change.name: change.new for change in last.changes}
    for change in _telling(first):
        fact = f"{change.name} changed from {change.old} to {change.new}"
        if latest.get(change.name, change.new) not in (change.old, change.new):
            fact += f", and later to {latest[change.name]}"
        place = change.place or first.start or first.call
        points.append(_point(change, fact)._replace(place=place))
    others = _others(one.changes[0].place if one.changes else one.start for one in group)
    names = ", ".join(change.name for change in _telling(first)[1:])
    return Note("recapture", title, len(group), points, others, names and f"Also changed: {names}")


def _loop(loop: parts.Loop) -> Note:
    count = sum(one.count for one in loop.obstacles)
    title = f"Loop at {brief(loop.place)}, {'compiled' if loop.is_compiled else 'not compiled'}"
    title += f", left its kernel {counted(count, 'time')}" if count else ""
    reason = sentence(loop.reason) if loop.reason else ""
    points = [
        Point(one.place, f"No kernel can do {one.what}" if one.what else "A check failed", "", "")
        for one in sorted(loop.obstacles, key=lambda one: -one.count)
    ] or [Point(loop.place, "", "", "")]
    points[0] = points[0]._replace(reason=reason)
    lines = ", ".join(brief(point.place) for point in points[1:] if point.place)
    return Note("loop", title, count, points, also=lines and f"Also at {lines}")


def _uncompiled(left: parts.Uncompiled) -> Note:
    title = f"{counted(left.count, 'operation')} left to the library, {counted(left.runs, 'time')}"
    point = Point(left.place, "", sentence(left.reason), "")
    return Note("uncompiled", title, left.runs, [point])


def _questions(report: parts.Findings) -> Iterator[Note]:
    """They are answered during capture, so they have no count."""
    for setting, (answer, reason, remedy) in _ANSWERS.items():
        places = [one.place for one in report.questions if one.is_compiling is setting]
        if places:
            title = f"is_compiling() {answer} at {counted(len(places), 'place')}"
            yield Note("question", title, 0, [Point(places[0], "", reason, remedy)], places[1:])
