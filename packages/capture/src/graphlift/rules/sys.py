"""What a program can ask of the interpreter and the process: frames and ambient state."""

from __future__ import annotations

import abc
import inspect
import os
import sys
import threading
from typing import Any

from graphlift.interp.registry import rule, rule_for_each
from graphlift.reasons import Handover, Reason
from graphlift.recorder.scalars import integer
from graphlift.trace.exceptions import TRACEBACK, field_of, handled_exception
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import entries_of
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Value, new_tuple


@rule(locals, eval, exec, breakpoint, sys._getframe, inspect.currentframe, keywords=True)
@rule(sys.settrace, sys.setprofile, keywords=True)
def frame_access(trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
    raise Handover(Reason.FRAME_ACCESS)


@rule(dir)
def directory(trace: Trace, value: Value | None = None) -> None:
    if value is None:
        raise Handover(Reason.FRAME_ACCESS)


@rule_for_each(sys.getrecursionlimit, sys.get_int_max_str_digits, sys.getfilesystemencoding)
@rule_for_each(abc.get_cache_token, threading.get_ident, os.getpid)
def read_ambient(function: Any, trace: Trace) -> Value:
    return trace.ambient(function)


@rule(os.fspath)
def path_text(trace: Trace, path: Value) -> Value | None:
    return path if issubclass(trace.guard_type(path), str | bytes) else None


@rule(globals)
def module_globals(trace: Trace) -> Value:
    return trace.embed(trace.frame.visible().globals)


rule(sys.exception)(handled_exception)


@rule(sys.exc_info)
def exception_info(trace: Trace) -> Value:
    error = handled_exception(trace)
    if is_none(trace, error):
        return Constant((None, None, None))
    return new_tuple([trace.class_value(error.cls), error, field_of(trace, error, TRACEBACK)])


if sys.version_info >= (3, 12):

    @rule(sys._getframemodulename)
    def calling_module(trace: Trace, depth: Value) -> Value | None:
        frame = trace.frame.visible()
        for _ in range(integer(trace, depth)):
            if frame.parent is None:
                return None
            frame = frame.parent.visible()
        return entries_of(trace, trace.embed(frame.globals)).get(trace, "__name__")
