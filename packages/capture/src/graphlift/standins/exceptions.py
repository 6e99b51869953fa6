"""`raise`, and the methods of exceptions and their groups."""

from typing import Any

from graphlift.bytecode import groups, primitives
from graphlift.bytecode.ops import STOP

_TRACEBACK = vars(BaseException)["__traceback__"]


def instantiate_and_raise(error: Any, *causes: Any) -> None:
    error = error() if isinstance(error, type) else error
    for cause in causes:
        raise error from (cause() if isinstance(cause, type) else cause)
    raise error


def with_traceback(error: Any, traceback: Any) -> Any:
    _TRACEBACK.__set__(error, traceback)
    return error


def add_note(error: Any, note: str) -> None:
    notes: Any = getattr(error, "__notes__", STOP)
    if notes is STOP:
        error.__notes__ = notes = []
    if not issubclass(type(notes), list):
        raise TypeError("Cannot add note: __notes__ is not a list")
    list.append(notes, note)


def derive(group: Any, errors: Any) -> Any:
    return BaseExceptionGroup(group.message, errors)


def divide(group: Any, test: Any, keeps_rest: bool) -> Any:
    parts = groups.split(group, test, keeps_rest)
    return parts if keeps_rest else parts[0]


def divide_by_class(group: Any, wanted: Any, keeps_rest: bool) -> Any:
    return divide(group, lambda error: primitives.exception_matches(error, wanted), keeps_rest)
