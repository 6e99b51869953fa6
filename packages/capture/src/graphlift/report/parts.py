"""A report as plain data. The fields are the keys of its JSON, so renaming one changes FORMAT."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from graphlift.diagnostics.blame import short_path
from graphlift.runtime.stats import Stats

FORMAT = 1

Mark = Literal["captured", "broken", "plain"]
Ending = Literal["return", "raise", "break", "plain"]


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    function: str
    source: str  # the text of that line, or "" if there is no file
    columns: tuple[int, int] | None = None  # in a finding, the expression within `source`
    inside: Place | None = None  # the line of a library that this one had called

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.line} in {self.function}"


@dataclass(frozen=True)
class Finding:
    place: Place | None
    code: str  # its row in docs/reasons.md
    reason: str
    remedy: str
    # If it is in an installed package, the user's nearest line: `place`, or else a caller's.
    own: Place | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Break(Finding):
    place: Place
    plain: Literal["operation", "function", "call"]  # what CPython runs, or runs the rest of
    count: int = 0  # runs of the segments that end at it


@dataclass(frozen=True)
class Fallback(Finding):
    count: int


@dataclass(frozen=True)
class Change(Finding):
    """A guard that failed. Its place is the line that depends on it."""

    name: str
    old: str
    new: str
    guard: str


@dataclass(frozen=True)
class Recapture:
    segment: int  # the number of the segment that it made
    start: Place | None  # where that starts; None: at the call of a compiled object
    first: bool  # whether a call starts there, rather than going on after a break
    call: Place | None  # the line that called the compiled function
    changes: list[Change]  # empty if no earlier segment was there to compare with
    cause: Finding | None = None  # if there are no changes


@dataclass(frozen=True)
class Question:
    """A line that asked an array library whether it is being compiled."""

    place: Place
    is_compiling: bool  # the option there: True was the answer, or False left it to the library


@dataclass(frozen=True)
class Uncompiled:
    """Operations that the back end has left to their library, for one reason."""

    place: Place | None  # of the first
    reason: str
    count: int
    runs: int = 0  # of the segments that they are in


@dataclass(frozen=True)
class Obstacle:
    """A line at which a loop's kernel hands over to Python."""

    place: Place
    what: str  # that no kernel can do; "" if only a check has failed, as for an error or a big int
    count: int  # times that it was reached


@dataclass(frozen=True)
class Loop:
    place: Place
    is_compiled: bool  # by a kernel of its own, or by that of a loop around it
    reason: str  # why it isn't
    runs: int  # of its own kernels
    obstacles: list[Obstacle]


@dataclass(frozen=True)
class Guard:
    source: str
    text: str
    place: Place | None  # the line that asked for it
    routine: bool  # whether it is about types, code or a library's insides, which seldom change


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    text: str  # an input's source, or an operation as Python
    inputs: list[str]
    spec: str
    module: str
    place: Place | None


@dataclass(frozen=True)
class Seconds:
    """Wall time of capture. Warm calls aren't timed, as that would slow them."""

    recording: float  # interpreting, and running the array operations once
    backend: float
    guards: float  # building guards and runners, and finding out why a call missed

    @property
    def total(self) -> float:
        return self.recording + self.backend + self.guards


@dataclass(frozen=True)
class Segment:
    number: int  # captures count from 1; a number is missing if its segment wasn't kept
    start: Place | None
    first: bool  # whether a call starts with it
    graph: str | None  # as Python
    nodes: list[Node]
    guards: list[Guard]
    runner: str  # the Python that calls the graph and applies the effects
    ending: Ending
    stop: Break | None
    next: list[int]  # the segments that can follow it
    seconds: Seconds
    code_from: str = ""  # where its graph's compiled code was made, if it has any
    runs: int = 0  # the call that recorded it, and its hits

    @property
    def operations(self) -> int:
        return sum(node.op.startswith("call") for node in self.nodes)


@dataclass(frozen=True)
class Listing:
    """The source of one function."""

    file: str
    function: str
    first_line: int
    lines: list[str]
    marks: list[Mark | None]  # for each line; None: it has no code, or no call has reached it


@dataclass(frozen=True, repr=False)
class Findings:
    name: str
    backend: str
    stats: Stats
    seconds: Seconds
    breaks: list[Break]
    recaptures: list[Recapture]  # the latest ones
    recaptures_left_out: int
    fallbacks: list[Fallback]
    segments: list[Segment]
    listings: list[Listing]
    questions: list[Question] = field(default_factory=list)
    uncompiled: list[Uncompiled] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
