"""From a compiled function's cache and history to the data of its report."""

from __future__ import annotations

import collections
import copy
import inspect
import linecache
from collections.abc import Iterator, Mapping
from typing import Any, cast

import graphlift_guards as guards
from graphlift.backends import eager
from graphlift.bytecode.code import Line, is_ours
from graphlift.bytecode.loops import loop_line
from graphlift.deopt.entries import Arrival, Entry
from graphlift.diagnostics import history as records
from graphlift.diagnostics.blame import blame, blame_entry, is_users
from graphlift.diagnostics.names import Names
from graphlift.diagnostics.recaptures import ChangeRecord
from graphlift.diagnostics.remedies import remedy_of
from graphlift.interp.loop import End
from graphlift.ir import Graph, Node, map_nodes
from graphlift.ir.namespace import Namespace
from graphlift.ir.printing import Printer, describe, readable, type_text
from graphlift.report import parts
from graphlift.report.listings import listings_of
from graphlift.report.places import exact_place, place_of, place_of_line
from graphlift.runtime.cache import Cache
from graphlift.runtime.segments import Segment, segments_of
from graphlift.runtime.stats import stats_of
from graphlift.trace.frames import outwards
from graphlift_sources import RootKind, label

_PLAIN: dict[End, Any] = {End.FINISH_FRAME: "function", End.HANDOVER: "call"}
_NOT_GIVEN = (
    "the back end failed, or has no compiler for the graph, or a written input shares its memory "
    "with another"
)
_PENDING = "it is still being compiled in the background"
_UNROLLED = "it is short or heavy, so it is unrolled or cut into graphs"
_ABOUT_VALUES = (guards.Equals, guards.Holds, guards.Length, guards.Keys, guards.Same)


def findings_of(cache: Cache) -> parts.Findings:
    linecache.checkcache()  # A module may have been edited and loaded again.
    history = cache.history
    entries = [cache.root, *list(cache.entries.values())]
    cached = [segment for entry in entries for segment in segments_of(entry)]
    cached.sort(key=lambda segment: segment.account.number)
    recaptures = [_recapture(record) for record in list(history.recaptures)]
    runs = collections.Counter(history.break_runs)
    for segment in cached:
        if (stop := segment.account.stop) is not None:
            runs[records.key_of(stop.where)] += segment.hits
    return parts.Findings(
        name=_name(cache),
        backend=cache.options.backend_name,
        stats=stats_of(cache),
        seconds=parts.Seconds(**history.seconds),
        breaks=[_break(record, runs) for record in list(history.breaks.values())],
        recaptures=recaptures,
        recaptures_left_out=history.recaptured - len(recaptures),
        fallbacks=list(_fallbacks(cache)),
        segments=[_segment(segment, runs) for segment in cached],
        listings=listings_of(entries, list(history.breaks.values())),
        questions=[
            parts.Question(exact_place(where), setting)
            for where, setting in list(history.questions.values())
        ],
        uncompiled=[] if cache.options.backend is eager else list(_uncompiled(cached)),
        loops=list(_loops(cache)),
    )


def _name(cache: Cache) -> str:
    if cache.target is None:
        return cache.function.__qualname__
    name = inspect.getattr_static(cache.target, "__name__", None)
    return name if type(name) is str else label(cache.target).strip("<>")


# ---- Findings ----------------------------------------------------------------------------------


def _own(line: Line | None) -> parts.Place | None:
    return None if line is None else place_of_line(line)


def _break(record: records.BreakRecord, runs: Mapping[object, int]) -> parts.Break:
    finding = exact_place(record.where), record.reason.name, record.text, record.remedy
    plain, count = _PLAIN.get(record.end, "operation"), runs[records.key_of(record.where)]
    return parts.Break(*finding, plain, count, own=_own(record.own))


def _recapture(record: records.RecaptureRecord) -> parts.Recapture:
    start, changes, cause = place_of(record.start), [*map(_change, record.changes)], None
    if record.cause is not None:
        remedy = remedy_of(record.cause, record.start, record.own)
        finding = start, record.cause.name, record.cause.text, remedy
        cause = parts.Finding(*finding, own=_own(record.own))
    return parts.Recapture(record.capture, start, record.first, _own(record.call), changes, cause)


def _change(one: ChangeRecord) -> parts.Change:
    finding = one.where and exact_place(one.where), one.cause.name, one.cause.text, one.remedy
    return parts.Change(*finding, one.changed.name, one.old, one.new, one.guard, own=_own(one.own))


def _fallbacks(cache: Cache) -> Iterator[parts.Fallback]:
    """The dispatcher itself counts the calls that find the root closed."""
    direct = cache.counter("fallbacks")
    at_root = cache.history.why_plain(cache.root) if direct else None
    for record in list(cache.history.plain.values()):
        if count := record.count + direct * (record is at_root):
            reason, text = record.reason, records.with_detail(record.reason, record.detail)
            remedy = remedy_of(reason, record.where, record.own)
            finding = place_of(record.where), reason.name, text, remedy
            yield parts.Fallback(*finding, count, own=_own(record.own))


def _uncompiled(segments: list[Segment]) -> Iterator[parts.Uncompiled]:
    by_reason: dict[str, list[Node]] = {}
    runs = collections.Counter[str]()
    for segment in segments:
        left = {} if segment.compilation is None else segment.compilation.uncompiled
        if segment.compilation is None and segment.recovery is not None:
            why = _PENDING if segment.pending else _NOT_GIVEN
            left = dict.fromkeys(segment.recovery.graph.parts()[1], why)
        for node, reason in left.items():
            by_reason.setdefault(reason, []).append(node)
        runs.update(dict.fromkeys(left.values(), _runs(segment)))
    for reason, nodes in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        where = nodes[0].origin and blame(outwards(nodes[0].origin.frame))
        yield parts.Uncompiled(place_of(where), reason, len(nodes), runs[reason])


def _loops(cache: Cache) -> Iterator[parts.Loop]:
    found = list(cache.history.loops.values())
    covered = {line for one in found if one.refusal is None for line in one.covered}
    by_line = {}  # A `while` can have two headers.
    for record in sorted(found, key=lambda one: (one.runs, one.refusal is not None)):
        by_line[record.header.file, loop_line(record.header).number] = record
    for _, record in sorted(by_line.items(), key=lambda item: item[0]):
        lines = dict.fromkeys(record.side_exits, "") | dict(record.obstacles)
        obstacles = [
            parts.Obstacle(place_of_line(line), what, record.side_exits[line])
            for line, what in lines.items()
        ]
        is_compiled = record.header in covered
        reason = "" if is_compiled else record.refusal or _UNROLLED
        place = place_of_line(loop_line(record.header))
        yield parts.Loop(place, is_compiled, reason, record.runs, obstacles)


# ---- Segments ----------------------------------------------------------------------------------


def _runs(segment: Segment) -> int:
    return segment.account.runs + segment.hits


def _segment(segment: Segment, break_runs: Mapping[object, int]) -> parts.Segment:
    entry, recovery, account = segment.entry, segment.recovery, segment.account
    names = Names(entry)
    text, nodes = None, []
    if recovery is not None:
        shown = dict(_in_users_terms(recovery.graph, names))
        text, nodes = readable(list(shown)), list(shown.values())
    following = None if segment.exit is None else cast(Entry, segment.exit.entry)
    return parts.Segment(
        number=account.number,
        start=place_of(blame_entry(entry.places)),
        first=entry.arrival is Arrival.CALL,
        graph=text,
        nodes=nodes,
        guards=[_guard(guard, segment.guards.origin(guard), names) for guard in segment.guards],
        runner=segment.text,
        ending=_ending(following),
        stop=None if account.stop is None else _break(account.stop, break_runs),
        next=sorted(_numbers_at(following)),
        seconds=parts.Seconds(**account.seconds),
        code_from=str(segment.compilation.where) if segment.compilation else "",
        runs=_runs(segment),
    )


def _ending(following: Entry | None) -> parts.Ending:
    if following is None:
        return "return"
    if not following.places:
        return "raise"
    return "plain" if following.arrival is Arrival.PLAIN else "break"


def _numbers_at(entry: Any) -> Iterator[int]:
    if entry is not None:
        yield from (segment.account.number for segment in segments_of(entry))
        yield from _numbers_at(entry.on_error and entry.on_error.entry)


_PRINTER = Printer(lambda node: node.name, describe)


def _in_users_terms(graph: Graph, names: Names) -> Iterator[tuple[Node, parts.Node]]:
    """A copy of each node, with the user's line, and with no input named after a slot of ours."""
    taken = Namespace()
    copies: dict[Node, Node] = {}
    texts = {node: names.of(source) for node in graph.nodes if (source := node.facts.source)}
    unnamed = {node for node in texts if texts[node].startswith("<")}
    kept = {node: taken.fresh(node.name) for node in graph.nodes if node not in unnamed}
    for node in graph.nodes:
        args, kwargs = map_nodes((node.args, node.kwargs), copies.__getitem__)
        name = kept.get(node) or taken.fresh(texts[node].replace(" at line", ""))
        copies[node] = shown = Node(node.op, node.target, args, kwargs, name)
        shown.facts, origin = copy.copy(node.facts), node.origin
        where = origin and blame(outwards(origin.frame))
        shown.facts.origin = origin._replace(line=where.line) if origin and where else None
        if node.op == "output":
            text = f"return {_PRINTER.argument(args[0])}"
        else:
            text = (
                texts.get(node)
                or _PRINTER.statement(shown)
                or f"{name} = {_PRINTER.expression(shown)}"
            )
        inputs, module = [one.name for one in shown.inputs], origin.module if origin else ""
        yield (
            shown,
            parts.Node(name, node.op, text, inputs, type_text(node), module, place_of(where)),
        )


def _guard(guard: guards.Guard, origin: object, names: Names) -> parts.Guard:
    source, text = names.of(guard.source), names.of(guard)
    line = origin if type(origin) is Line and not is_ours(origin.code) else None
    is_telling = type(guard) is guards.ArrayMatches or (
        type(guard) in _ABOUT_VALUES
        and guard.source.root_kind is not RootKind.AMBIENT
        and (type(origin) is not Line or (line is not None and is_users(line.file)))
        and not names.is_internal(guard.source)
    )
    return parts.Guard(source, text, None if line is None else place_of_line(line), not is_telling)
