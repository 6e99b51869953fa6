"""Every reason for leaving a graph or capturing again, with its remedy; and the signals."""

from __future__ import annotations

import enum
from typing import Any

_SAME = "the remedy asks for no edit at that line"


class Explained(enum.Enum):
    """What happened, and what the user can do about it. docs/reasons.md lists every member.

    `remedy` may ask for an edit at the finding's line. `from_outside` stands in for it where that
    line is in an installed package. Without one, the user is told that nothing needs doing there.
    """

    def __init__(self, text: str, remedy: str, from_outside: str | None = None) -> None:
        self.text = text
        self.remedy = remedy
        self.from_outside = remedy if from_outside == _SAME else from_outside


class Reason(Explained):
    """Why capture stopped at some place."""

    REQUESTED = (
        "the program asked for a break",
        "Remove the call to graph_break().",
    )
    DISABLED = (
        "the function is excluded from capture",
        "Call it outside the compiled function, or stop disabling it.",
    )
    UNKNOWN_CALL = (
        "this call can't be recorded",
        "Move the call out of the compiled function, or accept one break for it.",
    )
    UNKNOWN_OPERAND = (
        "this operation can't be recorded for such a value",
        "Pass arrays, numbers, strings or plain containers of them.",
    )
    ARRAY_DATA = (
        "Python decides on what is in an array",
        "Keep the decision in an array operation, such as where() or maximum(), or use "
        "graphlift.cond().",
    )
    RESIZED = (
        "an operation may resize the array that it writes to",
        "Give out= an array that has the result's shape, or leave it out.",
    )
    DATA_DEPENDENT_METADATA = (
        "Python reads a shape or type that depends on what is in an array",
        "Use operations whose result has a fixed shape, such as where() in place of a mask.",
    )
    UNKNOWN_ARRAY = (
        "this kind of array, or this mode of its library, isn't captured",
        "Use the library's plain dense arrays, outside any mode that intercepts operations.",
    )
    CHANGING_VALUE = (
        "Python needs the exact value of something that keeps changing",
        "Pass the value as an array, or use it only in arithmetic and comparisons.",
    )
    CUSTOM_KEY = (
        "a key defines its own hash or equality",
        "Key the container by strings, numbers, enums, tuples or plain objects.",
    )
    ERROR = (
        "the operation raises an error",
        "Test for the condition before the operation.",
    )
    FRAME_ACCESS = (
        "the program looks at its own frames",
        "Avoid locals(), eval(), exec() and sys._getframe() in the compiled function.",
    )
    FRAME_HOOK = (
        "another tool's hook takes over Python's frames, so nothing is captured",
        "Call the function where that tool is not at work.",
        _SAME,
    )
    FINALIZER = (
        "an object runs code when it is freed",
        "Create the object outside the compiled function, or close it explicitly.",
    )
    UNKNOWN_INSTRUCTION = (
        "this construct isn't captured",
        "Move it to a function outside the compiled one.",
    )
    SUBGRAPH = (
        "this function can't be a subgraph",
        "Let the body only compute new arrays from its inputs: copy an input before you write to "
        "it or return it, keep other effects outside, and return like arrays on every path.",
    )
    LONG_LOOP = (
        "the loop is too long to unroll",
        "Compile the body of the loop, or vectorise it.",
    )
    KERNEL = (
        "a kernel runs the loop",
        "Nothing: the graph goes on after the loop.",
        _SAME,
    )
    DEEP_RECURSION = (
        "the recursion is too deep to inline",
        "Call graphlift.set_recursion_limit(), and keep breaks out of recursive functions.",
        "Call graphlift.set_recursion_limit().",
    )
    SHARED_STATE = (
        "another thread could change this object between the read and the write",
        "Take the item or the number outside the compiled function, and pass it in.",
    )
    REPLACED_ARRAYS = (
        "the arrays that the program has replaced must be freed before it goes on",
        "Nothing, if memory matters more than one graph. Otherwise write into the arrays in place.",
        "Nothing: the break saves memory.",
    )
    NO_GAIN = (
        "this code has too little array work to repay its capture",
        "Nothing, as CPython runs it best. Or compile only the functions that work on arrays.",
        _SAME,
    )
    LIMIT = (
        "a limit of capture was reached",
        "Compile smaller functions, and give them arguments that vary less.",
    )
    INTERNAL = (
        "graphlift failed",
        "Report it, with the warning's text.",
        _SAME,
    )


class Cause(Explained):
    """Why a place was captured again. In a remedy, NAME stands for what changed."""

    SIZE = (
        "an array's size changed, and is a run-time value from now on",
        'To capture it so from the start, compile with dynamic=["NAME"].',
        _SAME,
    )
    NUMBER = (
        "a number changed, and is a run-time value from now on",
        'To capture it so from the start, compile with dynamic=["NAME"].',
        _SAME,
    )
    STATIC = (
        "a size or a number changed, and dynamic=False keeps each one fixed",
        "Leave out dynamic=False, or pad the inputs to a few sizes.",
        _SAME,
    )
    EXACT_VALUE = (
        "Python needs the exact value of something that changed",
        "Keep NAME the same, or use it only in arithmetic and comparisons.",
        "Keep NAME the same, or let it take only a few values.",
    )
    ARRAY_KIND = (
        "an array's dtype, rank, layout, device or flags changed",
        "Convert NAME before the call, so that every call gets the same kind of array.",
        _SAME,
    )
    TYPE = (
        "a value has another type",
        "Give NAME one type on every call, unless both are meant: each is captured once.",
        _SAME,
    )
    NUMBER_TYPE = (
        "a number has another type",
        "Give NAME one type on every call, such as 1.0 for 1. If its value varies too, compile "
        'with dynamic=["NAME"].',
        _SAME,
    )
    SETTING = (
        "a flag or an option has another value",
        "Nothing, if both cases are meant: each is captured once. Otherwise keep NAME the same.",
        _SAME,
    )
    IDENTITY = (
        "another object stands in the place of one that the code depends on",
        "Create NAME once, outside the loop, and use the same one on every call.",
        _SAME,
    )
    STRUCTURE = (
        "a container or an object has other items, keys or attributes",
        "Give NAME its final form before the first call, or read it outside the compiled function.",
        "Give NAME its final form before the first call.",
    )
    ALIASING = (
        "values that were one object are now two, or the reverse",
        "Pass separate objects on every call, or the same one on every call.",
        "Keep NAME one object on every call, or two on every call.",
    )
    CONDITION = (
        "a decision on a size or a number went the other way",
        "Nothing, if both paths are meant: each is captured once.",
        _SAME,
    )
    BRANCH = (
        "the operation at a break gave another result",
        "Nothing, if both paths are meant: each is captured once. Removing the break joins them.",
        "Nothing: each path is captured once.",
    )
    LIBRARY_STATE = (
        "the state of a library or of the interpreter changed",
        "Nothing, if both states are meant: each is captured once. Otherwise set it before the "
        "first call.",
        _SAME,
    )
    LAPS = (
        "a loop has gone round many times with little array work, so it is run in another way",
        "Nothing: that is decided once.",
        _SAME,
    )
    BACK_END_GUARD = (
        "the back end's code holds only for some sizes or numbers, and this is another",
        "Nothing, if there are few cases: each is compiled once. Otherwise keep NAME the same.",
        _SAME,
    )
    NOT_KEPT = (
        "no earlier capture of this case was kept",
        "A capture in which an operation raises isn't kept: test for the condition before it.",
    )
    DROPPED = (
        "the earlier capture was dropped, as Python or a kernel now runs a part of it",
        "Nothing: that happens once.",
        _SAME,
    )
    UNDER_MODE = (
        "a guard failed under a mode of an array library, which would see the search for it",
        "To learn what changed, make the same calls outside the mode.",
        _SAME,
    )


class Fallback(Explained):
    """Why something ran as plain Python, besides the reasons for a break."""

    TOO_MANY_CAPTURES = (
        "this place was captured too often, so new cases run as plain Python",
        "Remove the cause of its recaptures.",
        "See the remedies for its recaptures.",
    )
    SLOWER = (
        "the function was timed both ways, and is faster as plain Python",
        "Remove its breaks, or give each call more array work.",
        "Nothing, or give each call more array work.",
    )
    TRIAL = (
        "a few calls ran as plain Python, to see whether that is faster",
        "Nothing: it isn't.",
        _SAME,
    )
    RESUMABLE = (
        "the compiled function is a generator or a coroutine",
        "Compile the function that consumes it, or the work between its yields.",
        _SAME,
    )
    OPERATION_RAISED = (
        "an operation raised while it was recorded, so Python ran the rest of that call",
        "Test for the condition before the operation.",
    )
    COMPILING = (
        "a loop's kernel was still being compiled, so Python ran the rest of that call",
        "Nothing. For a function that is called only once, compile in the foreground.",
        _SAME,
    )
    BACK_END = (
        "the back end failed, so eager runs the graph",
        "Fix what the back end's error names, or choose another back end.",
        _SAME,
    )


class Stop(BaseException):
    """Base of the signals that end a segment. They never reach the user's code."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason = reason
        self.detail = detail


class Break(Stop):
    """The current operation must run for real; capture goes on after it."""


class Handover(Stop):
    """CPython must run the current instruction, and the rest of the call."""


class FinishFrame(Stop):
    """CPython must run the rest of the current frame; capture goes on in its caller."""

    def __init__(self, reason: Reason, detail: str = "", callers: int = 0) -> None:
        super().__init__(reason, detail)
        self.callers = callers  # the frames under it that CPython finishes too


class EnterLoop(Stop):
    """A kernel is to run the loop whose header is the current instruction."""


class Retreat(Stop):
    """CPython must run again what has been traced, and from now on all of `frame`."""

    def __init__(self, reason: Reason, frame: Any) -> None:
        super().__init__(reason)
        self.frame = frame


class GraphCaptureError(RuntimeError):
    """Capture can't do what `fullgraph=True`, `export`, a mark or `forbid_capture` asked for.

    The message gives the place, the reason and the remedy. Writes to Python objects that the
    segment had made up to there are dropped; writes to arrays have happened.
    """

    def __init__(self, place: str, reason: str, remedy: str) -> None:
        super().__init__(place, reason, remedy)
        self.place = place
        self.reason = reason
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}. {self.remedy}"
