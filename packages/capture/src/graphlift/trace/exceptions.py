"""The program's exceptions, as values."""

from __future__ import annotations

from types import TracebackType
from typing import Any

from graphlift.trace.frames import Frame, outwards
from graphlift.trace.identity import is_none, same
from graphlift.trace.members import is_subclass, read_field, write_field
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import FALSE, NONE, TRUE, Constant, Value, Virtual, new_tuple, refs
from graphlift_native import traceback_entry

ARGS, CAUSE, CONTEXT, SUPPRESS, TRACEBACK = (
    BaseException.__dict__[name]
    for name in ("args", "__cause__", "__context__", "__suppress_context__", "__traceback__")
)
STOP_VALUE = StopIteration.__dict__["value"]


class Thrown(BaseException):
    """The program raises `error`, or throws it into the generator that runs `within`."""

    def __init__(self, error: Value, within: Frame | None = None) -> None:
        self.error, self.within = error, within


class Unchained(Thrown):
    """The error is raised as it stands, whatever is being handled."""


def allocate_exception(new: Any, cls: Value, args: list[Value]) -> Virtual:
    fields = {ARGS: new_tuple(args), CAUSE: NONE, CONTEXT: NONE, SUPPRESS: FALSE, TRACEBACK: NONE}
    return Virtual(cls.real, Recipe(new, (cls.ref, *refs(args))), args, fields)


def thrown(cls: type[BaseException], *args: Value | str) -> Thrown:
    """A builtin exception, as C code would raise it."""
    values = [arg if isinstance(arg, Value) else Constant(arg) for arg in args]
    error = allocate_exception(cls.__new__, Constant(cls), values)
    error.ref = Recipe(cls, refs(values))
    if cls is StopIteration:
        assert error.fields is not None
        error.fields[STOP_VALUE] = values[0] if values else NONE
    return Thrown(error)


def is_error(trace: Trace, error: Value, cls: type) -> bool:
    return is_subclass(trace, trace.guard_type(error), cls)


def is_error_class(trace: Trace, value: Value) -> bool:
    is_class = issubclass(trace.guard_type(value), type)
    return is_class and issubclass(trace.guard_identity(value), BaseException)


def field_of(trace: Trace, error: Value, descriptor: Any) -> Value:
    return read_field(trace, error, descriptor) or NONE


def set_cause(trace: Trace, error: Value, cause: Value) -> None:
    write_field(trace, error, CAUSE, cause)
    write_field(trace, error, SUPPRESS, TRUE)


def handled_exception(trace: Trace) -> Value:
    """`sys.exception()`: what the nearest frame is handling, else what our caller is."""
    for frame in outwards(trace.frame):
        if frame.handled is not None and not is_none(trace, frame.handled):
            return frame.handled
    return trace.outer_exception


def chain(trace: Trace, error: Value, handled: Value) -> None:
    """Make `handled` the context of `error`, without closing a cycle."""
    is_new = type(error) is Virtual and field_of(trace, error, TRACEBACK) is NONE
    if is_new and field_of(trace, error, CONTEXT) is NONE and error is not handled:
        write_field(trace, error, CONTEXT, handled)  # It has never been raised, so is in no chain.
        return
    if is_none(trace, handled) or same(trace, error, handled):
        return
    link, seen = handled, set()
    while id(link) not in seen and not is_none(trace, context := field_of(trace, link, CONTEXT)):
        if same(trace, context, error):
            write_field(trace, link, CONTEXT, NONE)
            break
        seen.add(id(link))
        link = context
    write_field(trace, error, CONTEXT, handled)


def add_traceback(trace: Trace, error: Value, frame: Frame) -> None:
    if not frame.code.hidden:
        rest = field_of(trace, error, TRACEBACK)
        recipe = Recipe(traceback_entry, (rest.ref, frame.real, frame.globals, 2 * frame.at))
        write_field(trace, error, TRACEBACK, Virtual(TracebackType, recipe, (rest,)))
