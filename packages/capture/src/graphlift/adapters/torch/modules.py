"""Guarded shortcuts through `torch.nn.Module`, whose wrappers are a third of a model's bytecode."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import Module

from graphlift.adapters.torch import private
from graphlift.adapters.torch.private import CALL_IMPL, COMPILED_CALL
from graphlift.adapters.torch.tensors import TORCH
from graphlift.interp.attributes import get_attribute
from graphlift.interp.calls import call
from graphlift.interp.registry import Result, rule
from graphlift.recorder.inputs import guard_state
from graphlift.trace.frames import Frame
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import Entries, attributes_of, entries_of
from graphlift.trace.members import lookup
from graphlift.trace.trace import Trace
from graphlift.trace.values import Sourced, Value


@rule(private.module_getattr)
def registered(trace: Trace, module: Value, name: Value) -> Value | None:
    attributes, key = attributes_of(trace, module), trace.guard_value(name)
    for table in TORCH.member_tables:
        found = attributes.get(trace, table)
        if found is None or trace.guard_type(found) is not dict:
            return None
        if (value := entries_of(trace, found).get(trace, key)) is not None:
            return value
    return None


def _is_empty(trace: Trace, table: Value | None) -> bool:
    if table is None or not isinstance(table.real, dict) or table.real:
        return False
    return entries_of(trace, table).is_empty(trace)


def _has_plain_call(trace: Trace, module: Value) -> bool:
    cls, own = trace.guard_type(module), attributes_of(trace, module)
    implementation = lookup(trace, cls, CALL_IMPL)
    if implementation is None or trace.guard_identity(implementation) is not private.call_impl:
        return False
    compiled = own.get(trace, COMPILED_CALL) or lookup(trace, cls, COMPILED_CALL)
    if compiled is None or not is_none(trace, compiled) or own.get(trace, CALL_IMPL):
        return False
    shared = entries_of(trace, trace.embed(vars(torch.nn.modules.module)))
    for name, shared_name in private.HOOKS.items():
        if not _is_empty(trace, own.get(trace, name)):
            return False
        table: Any = shared.get(trace, shared_name)
        seen = getattr(table, "shadow", None)
        is_known_empty = type(seen) is Entries and seen.complete and not seen.known
        if not is_known_empty and not _is_empty(trace, table):
            return False
    return True


@rule(private.module_call, keywords=True)
def call_module(trace: Trace, module: Value, /, *args: Value, **kwargs: Value) -> Result | None:
    if not _has_plain_call(trace, module):
        return None
    guard_state(trace, TORCH)
    forward = get_attribute(trace, module, "forward")
    if isinstance(forward, Frame):
        return None
    result = call(trace, forward, args, kwargs)
    if isinstance(result, Frame) and type(module) is Sourced:
        result.scope = trace.scope_of(module, _path_of)
    return result


def _path_of(trace: Trace, module: Module) -> str:
    return trace.state(_Paths).of(module)


class _Paths(dict[int, str]):
    """By id, each module's path from the outermost module that the trace has called."""

    def of(self, module: Module) -> str:
        waiting = [] if id(module) in self else [module]
        self.setdefault(id(module), "")
        while waiting:
            parent = waiting.pop()
            for name, child in vars(parent).get(private.SUBMODULES, {}).items():
                if isinstance(child, Module) and id(child) not in self:
                    self[id(child)] = f"{self[id(parent)]}.{name}".lstrip(".")
                    waiting.append(child)
        return self[id(module)]
