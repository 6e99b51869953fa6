"""Finding out whether a stretch of a trace wrote to older objects, and taking that back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import graphlift_sources as sources
from graphlift.trace.recipes import DELETED, Journal, KeyedJournal, Recipe, Ref, Timeline
from graphlift.trace.threads import Updates
from graphlift.trace.trace import Trace

_LINKS = ("args", "journals", "log", "initial", "recipe")  # attributes that lead to other refs


class Checkpoint:
    """The logs of every object that can be reached from `roots` or from what is already written.

    Taking writes back leaves the shadows wrong, so the segment must end right after it.
    """

    def __init__(self, trace: Trace, roots: Iterable[Ref]) -> None:
        self._trace = trace
        self._actions = len(trace.actions)
        self._opened = len(trace.journals)
        self._logs: dict[Any, list[Any]] = {}  # by journal or timeline, a copy of its log
        self.has_put_back = False  # whether `forget_restored` has found any write
        self._recipes: list[tuple[Recipe, Any]] = []
        waiting = [*roots, trace.journals, [action.recipe for action in trace.actions]]
        seen: set[int] = set()
        while waiting:
            part = waiting.pop()
            if isinstance(part, tuple | list):
                waiting += part
            elif isinstance(part, Recipe | Journal | Timeline) and id(part) not in seen:
                seen.add(id(part))
                if isinstance(part, Recipe):
                    self._recipes.append((part, part.journals))
                elif (log := getattr(part, "log", None)) is not None:
                    self._logs[part] = log[:]
                waiting += [getattr(part, name, None) for name in _LINKS]

    def forget_restored(self) -> None:
        """Drop the writes to each dict whose items have all been put back as they were.

        Its shadow is right as it stands, so the segment can go on.
        """
        trace = self._trace
        owners = {journal: source for source, journal in trace.journals}
        opened = [journal for _, journal in trace.journals[self._opened :]]
        if not all(map(_is_of_dict, opened)) or trace.state(Updates).results:
            return
        self._opened = len(trace.journals)
        self._logs.update({journal: [] for journal in opened if journal not in self._logs})
        for journal, saved in self._logs.items():
            if not _is_of_dict(journal) or not (added := journal.log[len(saved) :]):
                continue
            if any(type(key) is not str or ref is DELETED for _, key, ref in added):
                continue
            before, after = ({key: ref for _, key, ref in log} for log in (saved, added))
            if all(
                before[key] is ref if key in before else self._had(owners.get(journal), key, ref)
                for key, ref in after.items()
            ):
                journal.log[:], self.has_put_back = saved, True

    def _had(self, owner: sources.Source | None, key: str, ref: Ref) -> bool:
        """Whether the trace has read this very item from an older dict, as it will on each call."""
        found = None if owner is None else self._trace.values.get(sources.dict_item(owner, key))
        if found is None:
            return False
        if found.real is ref and (ref is None or type(ref) is bool):
            self._trace.guard_value(found)
        return found.ref is ref or found.source is ref

    def changed(self) -> bool:
        """An action that was cancelled again, as a context variable's is, is no change."""
        added = self._trace.actions[self._actions :]
        return (
            any(action.until is None for action in added)
            or len(self._trace.journals) > self._opened
            or any(_differs(owner.log, saved) for owner, saved in self._logs.items())
            or any(recipe.journals is not saved for recipe, saved in self._recipes)
        )

    def restore(self) -> None:
        del self._trace.actions[self._actions :], self._trace.journals[self._opened :]
        for owner, saved in self._logs.items():
            owner.log[:] = saved
        for recipe, journals in self._recipes:
            recipe.journals = journals


def _is_of_dict(journal: object) -> bool:
    return type(journal) is KeyedJournal and journal.store is dict.__setitem__


def _differs(log: list[Any], saved: list[Any]) -> bool:
    return len(log) != len(saved) or (bool(log) and log[-1] is not saved[-1])
