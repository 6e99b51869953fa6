"""Which line of a stack is the user's, and how to spell it for them."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from graphlift import limits
from graphlift.arrays.adapter import ADAPTERS
from graphlift.bytecode.code import Line, is_ours
from graphlift.deopt.entries import Place
from graphlift.trace.frames import Frame, Snapshot

_STANDARD_LIBRARY = os.path.dirname(functools.__file__) + os.sep
_INSTALLED = [f"{os.sep}{folder}{os.sep}" for folder in ("site-packages", "dist-packages")]
# Whose code a file is, from the likeliest to need the user's attention.
_USER, _PACKAGE, _PLATFORM = range(3)


class Blame(NamedTuple):
    """The user's line, and the line of a library that it had called, if it happened there."""

    line: Line
    inside: Line | None = None

    @property
    def innermost(self) -> Line:
        return self.inside or self.line

    def __str__(self) -> str:
        inside = f" (inside {spelled(self.inside)})" if self.inside else ""
        return spelled(self.line) + inside


def blame(frames: Iterable[Frame | Snapshot]) -> Blame | None:
    """`frames` go from the innermost out. None if every one of them is ours."""
    return _among(Line(frame.real, frame.at) for frame in frames)


def blame_entry(places: Sequence[Place]) -> Blame | None:
    return blame(reversed(places))


def blame_or_caller(frames: Sequence[Frame | Snapshot]) -> Blame:
    """Where all the frames are ours, as at the call of a compiled object, it is that call."""
    return blame(frames) or Blame(caller() or Line(frames[0].real, frames[0].at))


def caller() -> Line | None:
    """The line, among the real frames, that made the present call."""
    found = _among(_real_lines())
    return found and found.line


def is_called_by_user() -> bool:
    """Whether the user's own code made the present call, directly or through an array library."""
    files = (line.file for line in _real_lines() if not is_platform(line.file))
    return package_of(next(files, "")) is None


def users_line(where: Blame | None) -> Line | None:
    """The user's nearest line, if `where` is in an installed package. Ask during the call."""
    if where is None or package_of(where.innermost.file) is None:
        return None
    lines = itertools.chain([where.line], _real_lines())
    return next((line for line in lines if is_users(line.file)), None)


def _real_lines() -> Iterator[Line]:
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        if frame.f_lasti >= 0 and not (code.co_filename.startswith("<graphlift") or is_ours(code)):
            yield Line(code, frame.f_lasti // 2)


def _among(lines: Iterable[Line]) -> Blame | None:
    seen, shown = [], (line for line in lines if not is_ours(line.code))
    for line in itertools.islice(shown, limits.VISIBLE_FRAMES):
        seen.append(line)
        if is_users(line.file):
            break
    if not seen:
        return None
    best = min(seen, key=lambda line: _owner(line.file))
    return Blame(best, None if best is seen[0] else seen[0])


def is_users(file: str) -> bool:
    return _owner(file) == _USER


def is_platform(file: str) -> bool:
    """Whether it belongs to Python or to an array library, where nobody looks for a fix."""
    return _owner(file) == _PLATFORM


def package_of(file: str) -> str | None:
    """The name of the installed package that it belongs to, which the user can't edit."""
    if (installed := _installed_path(file)) is not None:
        return installed.partition(os.sep)[0].removesuffix(".py")
    return "the standard library" if is_platform(file) else None


def _owner(file: str) -> int:
    if (installed := _installed_path(file)) is not None:
        package = installed.partition(os.sep)[0]
        return _PLATFORM if any(one.name == package for one in ADAPTERS) else _PACKAGE
    if file.startswith((_STANDARD_LIBRARY, "<frozen ")):
        return _PLATFORM
    return _PACKAGE if file == "<string>" else _USER  # such as a dataclass's generated methods


def _installed_path(file: str) -> str | None:
    return next((file.rpartition(part)[2] for part in _INSTALLED if part in file), None)


def short_path(file: str) -> str:
    """A library's file from its package on, and any other from the working directory."""
    if (installed := _installed_path(file)) is not None:
        return installed
    try:
        return file.removeprefix(_STANDARD_LIBRARY).removeprefix(os.getcwd() + os.sep)
    except OSError:  # The working directory has been deleted.
        return file


def spelled(line: Line) -> str:
    return f"{short_path(line.file)}:{line.number} in {line.code.co_qualname}"
