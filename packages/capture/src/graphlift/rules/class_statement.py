"""A class statement inside a function.

The body is interpreted. A *template* of the class answers the trace's questions about types, with
the members kept beside it as values, and each call materialises a new class wherever the template
would be. A class whose creation runs hooks is left to CPython together with the rest of the call,
since a continuation would meet another class each time.
"""

from __future__ import annotations

import builtins
import gc
from types import FunctionType
from typing import Any

from graphlift.interp.functions import callee_of, inline, run
from graphlift.interp.registry import Result, rule
from graphlift.reasons import Handover, Reason
from graphlift.standins import classes as standins
from graphlift.trace.concrete import peek_type
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import entries_of, new_dict
from graphlift.trace.members import CONTENTS, guarded_mro, has_member, lookup, write_field
from graphlift.trace.recipes import Recipe, Replacement
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import NO_KEYWORDS, Value, Virtual, new_record, new_tuple, refs

_TEXTS = ("__module__", "__qualname__", "__doc__")
_LAYOUT = ("__slots__", "__abstractmethods__", "__dict__", "__weakref__", "__class__", "__name__")
_WRAPPED: dict[str, type] = {
    "__new__": staticmethod,
    "__init_subclass__": classmethod,
    "__class_getitem__": classmethod,
}


def _declined(what: str) -> Handover:
    return Handover(Reason.UNKNOWN_INSTRUCTION, f"a class statement with {what}")


@rule(builtins.__build_class__, keywords=True)
def build_class(trace: Trace, body: Value, name: Value, /, *bases: Value, **named: Value) -> Result:
    if named or any(trace.guard_type(base) is not type for base in bases):
        raise _declined("a metaclass, keywords or a generic base")
    if trace.guard_type(body) is not FunctionType or not callee_of(trace, body).code.is_class_body:
        raise _declined("no body")
    return run(trace, standins.class_statement, new_dict(trace), body, name, new_tuple(bases))


@rule(standins.run_body)
def run_body(trace: Trace, names: Value, body: Value) -> Result:
    return inline(trace, body, (), NO_KEYWORDS)


@rule(standins.new_class)
def new_class(trace: Trace, name: Value, bases: Value, names: Value) -> Value:
    members = dict(entries_of(trace, names).whole(trace))
    class_cell = members.pop("__classcell__", None)
    names_cell = members.pop("__classdictcell__", None)
    template = _template(trace, trace.guard_value(name), bases, members)
    recipe = Recipe(_rebuilt, (name.ref, bases.ref, tuple(members), *refs([*members.values()])))
    cls = trace.classes[id(template)] = trace.embed(template)
    trace.actions.append(Replacement(cls.source, template, recipe))
    for key, member in members.items():
        if key in _WRAPPED and member.cls is FunctionType:
            member = new_record(_WRAPPED[key], _WRAPPED[key], __func__=member)
        if key not in _TEXTS:
            trace.class_writes.setdefault(key, {})[id(template)] = member
    if class_cell is not None:
        write_field(trace, class_cell, CONTENTS, cls)
    if names_cell is not None:
        own = Virtual(dict, Recipe(_own_dict, (cls.ref,)), shadow=entries_of(trace, names))
        write_field(trace, names_cell, CONTENTS, own)
    return cls


def _template(trace: Trace, name: str, bases: Value, members: dict[Any, Value]) -> type:
    parents = tuple([trace.guard_identity(base) for base in tuple_items(trace, bases)])
    for parent in parents:
        guarded_mro(trace, parent)
        if not has_member(trace, parent, "__init_subclass__", vars(object)["__init_subclass__"]):
            raise _declined("__init_subclass__")
    shown: dict[str, Any] = {}
    for key, member in members.items():
        if type(key) is not str or key in _LAYOUT:
            raise _declined(str(key))
        if key in _TEXTS:
            if peek_type(member) not in (str, type(None)):
                raise _declined(f"an unusual {key}")
            shown[key] = trace.guard_value(member)
            continue
        cls = trace.guard_type(member)
        if lookup(trace, cls, "__set_name__") is not None and not is_frozen(cls):
            raise _declined("__set_name__")
        shown[key] = None if is_none(trace, member) else _member
    try:
        return type(name, parents, shown)
    except TypeError:
        raise _declined("bases that don't go together") from None


def _member(*args: Any, **kwargs: Any) -> Any:
    raise TypeError("this class is graphlift's template of one in a compiled function")


def _rebuilt(name: str, bases: Any, keys: tuple[str, ...], *members: Any) -> type:
    return type(name, bases, dict(zip(keys, members, strict=True)))


def _own_dict(cls: type) -> Any:
    return gc.get_referents(vars(cls))[0]
