"""The text of builtin containers and exceptions, whose parts may be the user's objects."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable
from typing import Any

from graphlift import limits
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, methods, rule, rule_for_each
from graphlift.recorder.scalars import pure
from graphlift.rules.strings import to_repr, to_str
from graphlift.standins import reprs as standins
from graphlift.trace.concrete import is_concrete
from graphlift.trace.exceptions import ARGS, field_of
from graphlift.trace.identity import same
from graphlift.trace.members import title_of
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Value, Virtual


@rule_for_each(*methods((object, type, types.FunctionType, types.BuiltinFunctionType), "__repr__"))
def describe_by_address(method: Any, trace: Trace, value: Value) -> Value | None:
    if type(value) is Virtual:
        return None  # It has no address yet.
    text = trace.computed(method, value)
    text.dynamic = not text.specialised and method is not type.__repr__
    return text


def _container(cls: type, describe: Callable[[Any], str], within_itself: str | None) -> None:
    """`within_itself` is the text of a container that is already being described."""

    @rule(cls.__repr__)
    def apply(trace: Trace, value: Value) -> Result | None:
        if value.cls is cls and is_concrete(trace, value):
            return pure(trace, repr, [value])
        depth, frame, trace.is_self_contained = 0, trace.frame, False
        while frame.parent is not None:
            if frame.real is describe.__code__:
                if within_itself and same(trace, frame.slots[0], value):
                    is_namespace = value.cls is types.SimpleNamespace
                    title = "namespace" if is_namespace else title_of(trace, value.cls)
                    return Constant(within_itself.replace("TYPE", title))
                depth += 1
            frame = frame.parent
        return run(trace, describe, value) if depth < limits.NESTING else None


_container(list, standins.list_repr, "[...]")
_container(tuple, standins.tuple_repr, "(...)")
_container(dict, standins.dict_repr, "{...}")
_container(set, standins.set_repr, "TYPE(...)")
_container(frozenset, standins.set_repr, "TYPE(...)")
_container(collections.deque, standins.deque_repr, "[...]")
_container(collections.OrderedDict, standins.ordered_dict_repr, "...")
_container(collections.defaultdict, standins.defaultdict_repr, None)
_container(types.SimpleNamespace, standins.namespace_repr, "TYPE(...)")

for _name in ("keys", "values", "items"):
    _container(type(getattr({}, _name)()), standins.view_repr, "...")


@rule(slice.__repr__)
def slice_repr(trace: Trace, value: Value) -> Value:
    return pure(trace, repr, [value])


@rule_for_each(*methods((BaseException, AttributeError, NameError, KeyError), "__str__"))
def exception_str(method: Any, trace: Trace, error: Value) -> Result:
    convert = to_repr if method is KeyError.__str__ else to_str
    args = field_of(trace, error, ARGS)
    items = tuple_items(trace, args)
    if len(items) == 1:
        return convert(trace, items[0])
    return to_str(trace, args) if items else Constant("")


@rule(BaseException.__repr__)
def exception_repr(trace: Trace, error: Value) -> Result:
    return run(trace, standins.exception_repr, error, field_of(trace, error, ARGS))
