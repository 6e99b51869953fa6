"""The remedy for one finding. None asks for an edit to an installed package."""

from __future__ import annotations

import json
from typing import NamedTuple

from graphlift.bytecode.code import Line
from graphlift.diagnostics.blame import Blame, is_called_by_user, package_of, short_path
from graphlift.reasons import Cause, Explained

_OPTION = '["NAME"]'


class Changed(NamedTuple):
    """What NAME stands for in the remedy of a recapture."""

    name: str
    option: str | None  # its name for `dynamic=[...]`, if it has one
    is_users: bool | None  # whether the user's own code provides it; None: the caller does


def remedy_of(reason: Explained, where: Blame | None, own: Line | None) -> str:
    """For a break or a fallback. `own` is the user's nearest line."""
    if where is None or (package := package_of(where.innermost.file)) is None:
        return reason.remedy
    if reason.from_outside is not None:
        return reason.from_outside
    return f"Nothing needs doing, as this is inside {package}. To avoid it, {_way(where, own)}."


def remedy_of_refusal(reason: Explained, where: Blame, own: Line | None) -> str:
    """For a break that is an error."""
    if (package := package_of(where.innermost.file)) is None:
        return reason.remedy
    return f"This is inside {package}, so allow breaks or {_way(where, own)}."


def remedy_of_change(cause: Cause, changed: Changed, where: Blame | None, own: Line | None) -> str:
    """Ask during the call."""
    template = cause.remedy
    if where is not None and (package := package_of(where.innermost.file)) is not None:
        template = cause.from_outside or ""
        is_users = is_called_by_user() if changed.is_users is None else changed.is_users
        if not template or ("NAME" in template.replace(_OPTION, "") and not is_users):
            call = "" if own is None else f", in your call at {_brief(own)}"
            return f"Nothing needs doing, as this is inside {package}{call}."
    dynamic = "True" if changed.option is None else json.dumps([changed.option], ensure_ascii=False)
    return dynamic.join([part.replace("NAME", changed.name) for part in template.split(_OPTION)])


def _way(where: Blame, own: Line | None) -> str:
    if own is None:
        return "compile a smaller part of the program"
    if own == where.line:
        return f"move your call at {_brief(own)} out of the compiled function"
    return f"compile a smaller part of what you call at {_brief(own)}"


def _brief(line: Line) -> str:
    return f"{short_path(line.file)}:{line.number}"
