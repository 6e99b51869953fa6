"""A failed guard in the user's terms: what changed, from what to what, and why it mattered."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple
from weakref import ReferenceType, getweakrefs

import graphlift_guards as guards
from graphlift import limits
from graphlift.bytecode.code import Line, is_ours
from graphlift.bytecode.ops import STOP
from graphlift.diagnostics.blame import Blame, blame, is_users
from graphlift.diagnostics.names import Names
from graphlift.reasons import Cause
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


class ChangeRecord(NamedTuple):
    """Only short texts, so that it keeps none of the program's objects alive."""

    cause: Cause
    remedy: str
    name: str
    old: str
    new: str
    guard: str
    where: Blame | None  # the line that depends on it

    def __str__(self) -> str:
        return f"{self.name} changed from {self.old} to {self.new}"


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
    elif cause is Cause.ALIASING:
        name = " and ".join(map(spell, guard.sources[:2]))
    elif type(guard) is guards.TypeIs and (old == new or cause is Cause.IDENTITY):
        cause, name = Cause.IDENTITY, f"type({name})"
    is_decision = cause in (Cause.SETTING, Cause.CONDITION, Cause.STRUCTURE)
    if is_decision and names.is_in_result(guard.source):
        cause = Cause.BRANCH
    new = f"another {new}" if old == new else new
    name, old, new, text = map(_shortened, (name, old, new, guard.text(spell)))
    remedy = _remedy(cause, name, names.for_dynamic(guard.source))
    return ChangeRecord(cause, remedy, name, old, new, text, where)


def _remedy(cause: Cause, name: str, option: str | None) -> str:
    """Fill in the template. `option` is the name for `dynamic=[...]`, if there is one."""
    dynamic = "True" if option is None else json.dumps([option], ensure_ascii=False)
    return dynamic.join([part.replace("NAME", name) for part in cause.remedy.split('["NAME"]')])


def _shortened(text: str) -> str:
    most = limits.CHANGE_CHARACTERS
    return text if len(text) <= most else text[: most - 3] + "..."


def _cause(failure: guards.Failure) -> Cause:
    guard, aspect = failure.guard, failure.difference.aspect
    if guard.source.root_kind is RootKind.AMBIENT:
        return Cause.LIBRARY_STATE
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

    def __init__(self, trace: Trace, failures: Sequence[guards.Failure]) -> None:
        self._failures = failures
        self._found: dict[Source, Blame | None] = {}
        origins = [(failure.guard.source, failure.origin) for failure in failures]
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

        if wanted:
            trace.require = watching  # type: ignore[method-assign]

    def changes(self, trace: Trace, names: Names) -> list[ChangeRecord]:
        """Call it once the trace has ended."""
        changes = []
        for failure in self._failures:
            where = self._found.get(failure.guard.source)
            changes.append(change := change_of(failure, names, _settled(trace, failure), where))
            if change.cause in (Cause.BRANCH, Cause.CONDITION):
                break  # The later guards belong to a path that this call didn't take.
        return changes


def _settled(trace: Trace, failure: guards.Failure) -> Cause:
    """A size or a number has become dynamic only if the new trace didn't fix it again."""
    cause, source = _cause(failure), failure.guard.source
    if cause not in (Cause.SIZE, Cause.NUMBER):
        return cause
    value = trace.values.get(source)
    if cause is Cause.NUMBER and value is not None:
        cls = type(value.real)
        if cls is not type(failure.guard.arguments()[1]):
            return Cause.NUMBER_TYPE if cls is int or cls is float else Cause.TYPE
    if trace.policy.dynamic is False:
        return Cause.STATIC
    shape = value.node.facts.shape if value and value.node else None
    if shape and all(type(trace.shape_env().simplify(size)) is int for size in shape):
        return Cause.EXACT_VALUE
    for guard in trace.guards:
        if type(guard) is guards.Equals and source in (guard.source, *guard.source.inputs):
            return Cause.EXACT_VALUE
    return cause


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
