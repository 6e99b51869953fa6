"""What training calls besides operations: profiler scopes, and the grouping of tensors."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from torch.autograd.profiler import record_function

from graphlift.adapters.torch import private
from graphlift.adapters.torch.state import guard_reading
from graphlift.adapters.torch.tensors import TORCH
from graphlift.interp.calls import call
from graphlift.interp.iteration import listed
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.trace.concrete import concrete, lift
from graphlift.trace.identity import is_none
from graphlift.trace.keys import token_of
from graphlift.trace.mappings import attributes_of, new_dict
from graphlift.trace.sequences import new_list
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Constant, Value, new_tuple

_INIT, _ENTER, _EXIT = private.find_all("__init__ __enter__ __exit__", "profiler.record_function.")
if None in (_INIT, _ENTER, _EXIT):
    _INIT = _ENTER = _EXIT = None


@functools.cache
def _ended_scope() -> Any:
    """A profiler's scope that is over. Ending its record again does nothing.

    While no profiler runs, a scope does nothing. It gets this record all the same, because CPython
    may be the one to leave it.
    """
    scope = object.__new__(record_function)
    _INIT(scope, ""), _ENTER(scope), _EXIT(scope, None, None, None)
    return scope


@rule(_INIT, keywords=True)
def new_scope(trace: Trace, scope: Value, name: Value, args: Value = NONE) -> Value | None:
    if trace.guard_type(scope) is not record_function:
        return None
    fields = attributes_of(trace, scope)
    blank = object.__new__(record_function)
    _INIT(blank, "")
    for key, real in vars(blank).items():
        fields.set(trace, key, {"name": name, "args": args}.get(key) or Constant(real))
    return NONE


@rule(_ENTER)
def enter_scope(trace: Trace, scope: Value) -> Value | None:
    if trace.guard_type(scope) is not record_function:
        return None
    fields = attributes_of(trace, scope)
    name, args = fields.get(trace, "name"), fields.get(trace, "args")
    if name is None or args is None or trace.guard_type(name) is not str:
        return None
    if trace.guard_type(args) not in (str, type(None)):
        return None
    guard_ambient(trace, TORCH)
    if private.is_profiling is None or guard_reading(trace, private.is_profiling):
        return None
    fields.set(trace, "record", Constant(_ended_scope().record))
    return scope


@rule(_EXIT)
def leave_scope(trace: Trace, scope: Value, *_: Value) -> Value | None:
    if trace.guard_type(scope) is not record_function:
        return None
    found = attributes_of(trace, scope).get(trace, "record")
    if found is None or not _ended_scope.cache_info().currsize:
        return None
    if found.real is not _ended_scope().record:
        return None
    trace.guard_identity(found)
    return NONE


@rule_for_each(*private.HIDDEN, keywords=True)
def call_unwrapped(hidden: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Result:
    return call(trace, trace.embed(inspect.unwrap(hidden)), args, kwargs)


@rule(private.group_tensors)
def group_tensors(trace: Trace, nested: Value, with_indices: Value) -> Value | None:
    """Torch does the grouping, which looks only at devices and dtypes; its indices tell how."""
    rows = [listed(trace, row) for row in listed(trace, nested) or ()]
    lists = [row for row in rows if row is not None]
    keeps_indices = concrete(trace, with_indices)
    if len(lists) < len(rows) or type(keeps_indices) is not bool:
        return None
    if not all(array_adapter(item) is TORCH or is_none(trace, item) for r in lists for item in r):
        return None
    reals = [
        [guard_metadata(trace, item, TORCH, True) if array_adapter(item) else None for item in row]
        for row in lists
    ]
    try:
        groups = private.group_tensors(reals, True)
    except failures():
        return None
    entries = {}
    for key, (_, indices) in groups.items():
        members = [new_list([row[at] for at in indices] if row else []) for row in lists]
        group = new_list(members), lift(trace, indices if keeps_indices else [])
        entries[token_of(trace, lift(trace, key))] = new_tuple(group)
    return new_dict(trace, entries)
