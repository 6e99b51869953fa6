"""A failed guard in the user's terms: what changed, from what to what, and why it mattered."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from types import MethodType
from typing import NamedTuple
from weakref import ReferenceType, getweakrefs

import graphlift_guards as guards
from graphlift import limits
from graphlift.bytecode.code import Line, is_ours
from graphlift.bytecode.ops import STOP
from graphlift.diagnostics.blame import Blame, blame, is_users, users_line
from graphlift.diagnostics.names import Names, shortened
from graphlift.diagnostics.remedies import Changed, remedy_of_change
from graphlift.interp.unrolling import Laps
from graphlift.ir import ArraySpec
from graphlift.reasons import Cause, Reason
from graphlift.trace.frames import outwards
from graphlift.trace.trace import Trace
from graphlift_sources import RootKind, Source, constant

_BY_GUARD: dict[type, Cause] = {
    guards.TypeIs: Cause.TYPE,
    guards.Is: Cause.IDENTITY,
    guards.Holds: Cause.CONDITION,
    **dict.fromkeys((guards.Same, guards.Distinct, guards.NoOverlap), Cause.ALIASING),
}


_BY_ARRAY = {"type": Cause.TYPE, "sizes": Cause.SIZE, "metadata": Cause.ARRAY_KIND}


class Miss(NamedTuple):
    """The failed guards that explain a miss, and what their segment took to be dynamic."""

    failures: Sequence[guards.Failure] = ()
    scalars: Container[Source] = ()
    decisions: Container[guards.Guard] = ()  # its guards on symbolic sizes
    is_hidden: bool = False  # whether a library's mode kept the segments from being compared


class ChangeRecord(NamedTuple):
    """Only short texts, so that it keeps none of the program's objects alive."""

    cause: Cause
    changed: Changed
    old: str
    new: str
    guard: str
    where: Blame | None  # the line that depends on it
    own: Line | None = None  # the user's nearest line, if that one is in an installed package
    remedy: str = ""

    def with_remedy(self) -> ChangeRecord:
        """Ask during the call that it is a cause of."""
        own = users_line(self.where)
        remedy = remedy_of_change(self.cause, self.changed, self.where, own)
        return self._replace(own=own, remedy=remedy)

    def __str__(self) -> str:
        return f"{self.changed.name} changed from {self.old} to {self.new}"


def change_of(
    failure: guards.Failure, names: Names, cause: Cause | None = None, where: Blame | None = None
) -> ChangeRecord:
    """Without a `cause` or a `where`, they are what the guard alone suggests."""
    guard, origin, cause = failure.guard, failure.origin, cause or _cause(failure)
    if where is None and type(origin) is Line and not is_ours(origin.code):
        where = Blame(origin)
    spell = functools.partial(names.spell, within=None if where is None else where.line.code)
    name, (old, new) = spell(guard.source), failure.difference.texts(spell)
    if cause is Cause.ALIASING and guard.sources[-1] is constant(STOP):  # It stands for no value.
        cause = Cause.STRUCTURE
        old, new = ("nothing", "a value") if type(guard) is guards.Same else ("a value", "nothing")
    elif cause is Cause.LAPS:
        name = "<whether the loop is long>"
    elif cause is Cause.ALIASING:
        name = " and ".join(map(spell, guard.sources[:2]))
    elif type(guard) is guards.TypeIs and (old == new or cause is Cause.IDENTITY):
        cause, name = Cause.IDENTITY, f"type({name})"
    is_decision = cause in (Cause.SETTING, Cause.CONDITION, Cause.STRUCTURE)
    if is_decision and names.is_in_result(guard.source):
        cause = Cause.BRANCH
    new = f"another {new}" if old == new else new
    texts = name, old, new, guard.text(spell)
    name, old, new, text = [shortened(one, limits.CHANGE_CHARACTERS) for one in texts]
    changed = Changed(name, names.for_dynamic(guard.source), names.is_users(guard.source))
    return ChangeRecord(cause, changed, old, new, text, where)


def _cause(failure: guards.Failure) -> Cause:
    guard, aspect = failure.guard, failure.difference.aspect
    if guard.source.root_kind is RootKind.AMBIENT:
        reader = guard.source.constants[0] if guard.source.constants else None
        is_laps = type(reader) is MethodType and type(reader.__self__) is Laps
        return Cause.LAPS if is_laps else Cause.LIBRARY_STATE
    if type(failure.origin) is str:  # No line has asked for it.
        return Cause.BACK_END_GUARD
    if aspect == "missing" and len(guard.sources) == 1 and type(guard) is not guards.Holds:
        return Cause.STRUCTURE
    if type(guard) is guards.ArrayMatches:
        return _BY_ARRAY[aspect]
    if type(guard) is guards.Equals:
        if type(guard.value) in (int, float):
            return Cause.NUMBER
        if type(guard.value) is bool and guard.source.step.name == "computed":
            return Cause.CONDITION
        return Cause.SETTING
    return _BY_GUARD.get(type(guard), Cause.STRUCTURE)


class Watch:
    """Follows a recapture, which shows what the failed guards alone can't.

    A guard knows only its innermost line. Where that is a library's, the user's is found when the
    new trace guards the same source. Only such a recapture pays for it.
    """

    def __init__(self, trace: Trace, miss: Miss) -> None:
        self.miss = miss
        self._found: dict[Source, Blame | None] = {}
        origins = [(failure.guard.source, failure.origin) for failure in miss.failures]
        wanted = {s: at for s, at in origins if type(at) is Line and not is_users(at.file)}
        require, found = trace.require, self._found

        def watching(guard: guards.Guard) -> None:
            require(guard)
            if guard.source in wanted and trace.frame is not None:
                is_same_line = trace.line() == wanted[guard.source]
                if is_same_line or guard.source not in found:
                    found[guard.source] = blame(outwards(trace.frame))
                if is_same_line:
                    del wanted[guard.source]
                    if not wanted:
                        del trace.require
                        trace.is_watched = False

        if wanted:
            trace.require, trace.is_watched = watching, True  # type: ignore[method-assign]

    def changes(self, trace: Trace, names: Names, stop: Reason | None) -> list[ChangeRecord]:
        """Call it once the trace has ended. `stop` is why it did, if that was early."""
        changes: list[ChangeRecord] = []
        guarded = {guard.source for guard in trace.guards}
        for failure in self.miss.failures:
            source = failure.guard.source
            if changes and source not in guarded and source not in trace.values:
                continue  # It belongs to a path that this call didn't take.
            cause = _settled(trace, failure, self.miss, stop)
            changes.append(change := change_of(failure, names, cause, self._found.get(source)))
            if change.cause in (Cause.BRANCH, Cause.CONDITION):
                break  # So do all the later guards.
        return changes


def _settled(trace: Trace, failure: guards.Failure, miss: Miss, stop: Reason | None) -> Cause:
    """A size or a number has become dynamic only if it wasn't, and the new trace leaves it free."""
    cause, guard = _cause(failure), failure.guard
    if guard in miss.decisions and failure.origin is None:  # It was asked after the trace.
        return Cause.BACK_END_GUARD
    if cause not in (Cause.SIZE, Cause.NUMBER):
        return cause
    value = trace.values.get(guard.source)
    if cause is Cause.NUMBER and value is not None:
        cls = type(value.real)
        if cls is not type(guard.arguments()[1]):
            return Cause.NUMBER_TYPE if cls is int or cls is float else Cause.TYPE
    if guard in miss.decisions:
        is_needed = stop is Reason.CHANGING_VALUE or _is_specialised(trace, guard)
        return Cause.EXACT_VALUE if is_needed else Cause.CONDITION
    if trace.policy.dynamic is False:
        return Cause.STATIC
    was_dynamic = cause is Cause.NUMBER and guard.source in miss.scalars
    return Cause.EXACT_VALUE if was_dynamic or _is_specialised(trace, guard) else cause


def _is_specialised(trace: Trace, failed: guards.Guard) -> bool:
    """Whether the trace holds only for the present value of what has changed."""
    source = failed.source
    if type(failed) is guards.ArrayMatches:
        value = trace.values.get(source)
        facts = value.node.facts if value and value.node else None
        if facts is None or facts.is_static or type(facts.example) is not ArraySpec:
            return True
        sizes = [facts.shape[axis] for axis in resized_axes(failed, facts.example.shape)]
        return any(type(trace.shape_env().simplify(size)) is int for size in sizes)
    for guard in trace.guards:
        if type(guard) is guards.Equals:
            # A number's text stands for it. The result of a comparison or of `%` doesn't.
            is_converted = source in guard.source.inputs and type(guard.value) not in (bool, int)
            if guard.source is source or is_converted:
                return True
    return False


def resized_axes(guard: guards.ArrayMatches, shape: Sequence[int]) -> list[int]:
    """The axes whose size the guard fixes, and that have another in `shape`."""
    sizes = zip(guard.description.sizes, shape, strict=False)
    return [axis for axis, (old, new) in enumerate(sizes) if old not in (new, -1)]


def first_dead(assumed: guards.GuardSet) -> guards.Failure | None:
    """The first guard that is about an object which no longer exists."""
    for guard in assumed:
        if type(guard) in (guards.Is, guards.TypeIs) and _has_lost_referent(guard):
            old = "an object that has since been freed"
            return guards.Failure(guard, old, "a new one", assumed.origin(guard))
    return None


def _has_lost_referent(guard: guards.Guard) -> bool:
    try:
        _, referent = guard.arguments()
    except ReferenceError:
        return True
    # Since Python 3.15 the collector first clears only the references that have a callback. A
    # segment has such a reference to each object that it depends on.
    left = [one for one in getweakrefs(referent) if type(one) is ReferenceType]
    return bool(left) and not any(one.__callback__ for one in left)
