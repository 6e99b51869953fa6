"""Exceptions and exception groups: making them, their methods, `except` and `except*`."""

from __future__ import annotations

import builtins
from types import FunctionType, MemberDescriptorType
from typing import Any

from graphlift.bytecode import groups, primitives
from graphlift.interp.functions import interpret_as, run
from graphlift.interp.iteration import listed
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.reasons import Handover, Reason
from graphlift.rules.construction import guard_layout
from graphlift.standins import exceptions as standins
from graphlift.trace.exceptions import ARGS, STOP_VALUE, add_traceback, allocate_exception, is_error
from graphlift.trace.members import is_subclass, lookup, write_field
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import NONE, Value, Virtual, boolean, new_tuple

_EXCEPTIONS = [
    cls
    for cls in vars(builtins).values()
    if isinstance(cls, type)
    and issubclass(cls, BaseException)
    and not issubclass(cls, BaseExceptionGroup | UnicodeError | SyntaxError | MemoryError)
]
# A second `__init__` may clear these, or leave them.
_RESET_FIELDS = {
    field
    for cls in (AttributeError, ImportError, NameError, SystemExit)
    for field in vars(cls).values()
    if type(field) is MemberDescriptorType
}


@rule_for_each(*{cls.__new__ for cls in _EXCEPTIONS}, keywords=True)
def new_exception(
    new: Any, trace: Trace, cls: Value, /, *args: Value, **kwargs: Value
) -> Value | None:
    base = guard_layout(trace, cls, new)
    if base not in _EXCEPTIONS or (issubclass(base, OSError) and (len(args) > 1 or kwargs)):
        return None
    if issubclass(base, OSError) and not is_frozen(cls.real):
        return None  # Whether it reads its arguments depends on what the class overrides.
    return allocate_exception(new, cls, list(args))


@rule_for_each(*{cls.__init__ for cls in _EXCEPTIONS}, BaseExceptionGroup.__init__)
def initialise_exception(init: Any, trace: Trace, error: Value, *args: Value) -> Value | None:
    owner = init.__objclass__
    if type(error) is not Virtual:
        return None
    if issubclass(owner, OSError):  # Its `__new__` has done the work.
        return NONE
    if any(field in _RESET_FIELDS for field in error.fields or ()):
        return None
    write_field(trace, error, ARGS, new_tuple(args))
    first = args[0] if args else NONE
    if owner is StopIteration:
        write_field(trace, error, STOP_VALUE, first)
    elif owner is SystemExit:
        write_field(trace, error, vars(owner)["code"], new_tuple(args) if args[1:] else first)
    elif issubclass(owner, ImportError) and len(args) == 1:
        write_field(trace, error, vars(ImportError)["msg"], first)
    return NONE


interpret_as(BaseException.with_traceback, standins.with_traceback)


@rule(BaseException.add_note)
def add_note(trace: Trace, error: Value, note: Value) -> Result | None:
    return run(trace, standins.add_note, error, note) if trace.guard_type(note) is str else None


def caught_classes(trace: Trace, wanted: Value) -> list[type] | None:
    """The classes of an except clause. None if something else is among them."""
    is_tuple = issubclass(trace.guard_type(wanted), tuple)
    options = tuple_items(trace, wanted) if is_tuple else [wanted]
    if not all(issubclass(trace.guard_type(option), type) for option in options):
        return None
    classes = [trace.guard_identity(option) for option in options]
    return classes if all(type.__subclasscheck__(BaseException, cls) for cls in classes) else None


@rule(primitives.exception_matches)
def exception_matches(trace: Trace, error: Value, wanted: Value) -> Value:
    classes = caught_classes(trace, wanted)
    if classes is None:
        raise Handover(Reason.ERROR, "what is caught isn't an exception class")
    return boolean(any(is_error(trace, error, cls) for cls in classes))


# Groups

_MEMBERS = vars(BaseExceptionGroup)


@rule(BaseExceptionGroup.__new__)
def new_group(trace: Trace, cls: Value, message: Value, errors: Value) -> Value | None:
    if trace.guard_type(cls) is not type or trace.guard_type(errors) not in (list, tuple):
        return None
    real, items = trace.guard_identity(cls), listed(trace, errors)
    if not is_subclass(trace, real, BaseExceptionGroup) or lookup(trace, real, "__del__"):
        return None
    if trace.guard_type(message) is not str or not items:
        return None
    if all(is_error(trace, item, Exception) for item in items):
        cls = trace.class_value(ExceptionGroup) if real is BaseExceptionGroup else cls
    elif is_subclass(trace, real, Exception) or not all(
        is_error(trace, item, BaseException) for item in items
    ):
        return None
    members = errors if errors.cls is tuple else new_tuple(items)
    group = allocate_exception(BaseExceptionGroup.__new__, cls, [message, members])
    assert group.fields is not None
    group.fields |= {_MEMBERS["message"]: message, _MEMBERS["exceptions"]: members}
    write_field(trace, group, ARGS, new_tuple([message, errors]))
    return group


interpret_as(BaseExceptionGroup.derive, standins.derive)


@rule_for_each(BaseExceptionGroup.split, BaseExceptionGroup.subgroup)
def split_group(method: Any, trace: Trace, group: Value, test: Value) -> Result | None:
    keeps_rest = boolean(method is BaseExceptionGroup.split)
    if trace.guard_type(test) is FunctionType:
        return run(trace, standins.divide, group, test, keeps_rest)
    if caught_classes(trace, test) is None:
        return None
    return run(trace, standins.divide_by_class, group, test, keeps_rest)


@rule(groups.match_group)
def match_group(trace: Trace, error: Value, wanted: Value) -> Result:
    classes = caught_classes(trace, wanted)
    if classes is None or any(is_subclass(trace, cls, BaseExceptionGroup) for cls in classes):
        raise Handover(Reason.ERROR, "except* can't catch that")
    method = lookup(trace, trace.guard_type(error), "split")
    if method is not None and trace.guard_identity(method) is not BaseExceptionGroup.split:
        raise Handover(Reason.UNKNOWN_OPERAND, "an exception with a split method of its own")
    return run(trace, groups.match_group, error, wanted)


@rule(groups.start_traceback)
def start_traceback(trace: Trace, error: Value) -> Value:
    add_traceback(trace, error, trace.frame.visible())
    return NONE
