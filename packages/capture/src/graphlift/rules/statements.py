"""Statements that come down to a primitive: unpacking, `with`, `match` and `import`."""

from __future__ import annotations

import builtins
import importlib.util
import sys
from types import ModuleType

from graphlift.bytecode import primitives
from graphlift.interp.calls import bind, call
from graphlift.interp.functions import run
from graphlift.interp.iteration import is_iterable, listed
from graphlift.interp.registry import Result, rule
from graphlift.reasons import Break, Reason
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.scalars import integer
from graphlift.standins.iterators import unpack_lazily
from graphlift.trace.concrete import peek_type
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import attributes_of, entries_of
from graphlift.trace.members import lookup
from graphlift.trace.sequences import new_list, tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import NUMBERS, Constant, Value, boolean, new_tuple


@rule(primitives.unpack)
def unpack(trace: Trace, value: Value, before: Value, after: Value) -> Result:
    first, last = trace.guard_value(before), trace.guard_value(after)
    items = listed(trace, value)
    if items is None:
        if not array_adapter(value) and not is_iterable(trace, value):
            raise Break(Reason.UNKNOWN_OPERAND, "what is unpacked")
        return run(trace, unpack_lazily, value, before, after)
    if len(items) != first if last is None else len(items) < first + last:
        raise Break(Reason.ERROR, "the count of values to unpack")
    if last is not None:
        end = len(items) - last
        items = [*items[:first], new_list(items[first:end]), *items[end:]]
    return new_tuple(items[::-1])


@rule(primitives.extend_display)
def extend_display(trace: Trace, target: Value, items: Value) -> Result:
    if not array_adapter(items) and not is_iterable(trace, items):
        raise Break(Reason.UNKNOWN_OPERAND, "what is unpacked")
    return call(trace, Constant(list.extend), [target, items])


@rule(primitives.special_method)
def special_method(trace: Trace, instance: Value, name: Value) -> Result:
    cls = trace.guard_type(instance)
    member = lookup(trace, cls, trace.guard_value(name))
    if member is None:
        raise Break(Reason.ERROR, f"there is no {name.real}")
    return bind(trace, member, instance, cls)


@rule(primitives.has_type_flag)
def has_type_flag(trace: Trace, subject: Value, mask: Value) -> Value:
    """Registering with an abstract class changes the answer, so the guard asks each time."""
    cls = trace.class_value(trace.guard_type(subject))
    flags = trace.computed(type.__dict__["__flags__"].__get__, cls)
    return boolean(bool(trace.guard_value(trace.computed(int.__and__, flags, mask))))


@rule(primitives.matches_itself)
def matches_itself(trace: Trace, cls: Value) -> Value:
    return boolean(primitives.matches_itself(trace.guard_identity(cls)))


def _loaded(trace: Trace, name: str) -> Value:
    module = entries_of(trace, trace.embed(sys.modules)).get(trace, name)
    if module is None or not issubclass(trace.guard_type(module), ModuleType):
        raise Break(Reason.UNKNOWN_CALL, f"the first import of {name}")
    spec = attributes_of(trace, module).get(trace, "__spec__")
    if spec is not None and getattr(spec.real, "_initializing", False):
        raise Break(Reason.UNKNOWN_CALL, f"{name} is being imported")
    return module


@rule(builtins.__import__)
def import_module(
    trace: Trace, name: Value, globals: Value, _: Value, names: Value, level: Value
) -> Result | None:
    if trace.guard_type(name) is not str or trace.guard_type(globals) is not dict:
        return None
    path, dots = trace.guard_value(name), integer(trace, level)
    if dots:
        package = entries_of(trace, globals).get(trace, "__package__")
        if package is None or trace.guard_type(package) is not str or is_none(trace, names):
            return None
        try:
            path = importlib.util.resolve_name("." * dots + path, trace.guard_value(package))
        except ImportError:
            return None
    module = _loaded(trace, path)
    if is_none(trace, names):
        return _loaded(trace, path.partition(".")[0])
    if trace.guard_type(names) is not tuple:
        return None
    if attributes_of(trace, module).get(trace, "__path__") is not None:
        for wanted in tuple_items(trace, names):  # A name that a package lacks may be a submodule.
            if attributes_of(trace, module).get(trace, trace.guard_value(wanted)) is None:
                return None
    return module


@rule(primitives.import_missing)
def import_missing(trace: Trace, module: Value, name: Value) -> Value:
    raise Break(Reason.ERROR, f"{name.real} can't be imported")


@rule(primitives.compare_to_bool)
def compare_numbers(trace: Trace, compare: Value, left: Value, right: Value) -> Result | None:
    """With no frame of its own, so a loop's test is the same instruction as before Python 3.13."""
    if peek_type(left) not in NUMBERS or peek_type(right) not in NUMBERS:
        return None
    result = call(trace, compare, [left, right])
    return call(trace, Constant(bool), [result]) if isinstance(result, Value) else None
