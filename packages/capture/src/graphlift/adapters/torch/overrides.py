"""Subclasses and modes. `__torch_function__` is interpreted; `__torch_dispatch__` is replayed."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

import torch

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.adapters.torch import ambient, handlers, private, subclasses
from graphlift.adapters.torch.dispatching import foreign_wrapper, rehearsed, through_dispatch
from graphlift.adapters.torch.function_state import (
    DISPATCH,
    HOOK,
    FunctionState,
    Switch,
    function_state,
)
from graphlift.adapters.torch.new_tensors import assign_attribute, result_attribute
from graphlift.adapters.torch.private import TensorBase
from graphlift.adapters.torch.tensors import TORCH
from graphlift.adapters.torch.witness import Witness
from graphlift.arrays.operations import Operation
from graphlift.interp.attributes import get_attribute
from graphlift.interp.calls import bind, call_for_effect, call_special
from graphlift.interp.functions import run
from graphlift.interp.iteration import listed
from graphlift.interp.machine import Machine
from graphlift.interp.registry import RULES, Result, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.reasons import Break, Reason
from graphlift.recorder.interception import INTERCEPTIONS, Interception
from graphlift.recorder.operands import Lowering, array_adapter
from graphlift.recorder.operations import record
from graphlift.recorder.results import sequence_like
from graphlift.standins.special_methods import checked_length
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import attribute_dict, attributes_of, new_dict
from graphlift.trace.members import has_member, lookup, name_of, read_field
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    FALSE,
    NO_KEYWORDS,
    NONE,
    TRUE,
    Constant,
    Keywords,
    Output,
    Sourced,
    Value,
    Virtual,
    boolean,
    new_tuple,
)
from graphlift_guards import Guard

_GET_ITEM, _SET_ITEM = TensorBase.__getitem__, TensorBase.__setitem__
_FIELDS = [field for field in vars(TensorBase).values() if type(field) is GetSetDescriptorType]
# Besides operations, a mode sees these.
_SEEN = frozenset(map(id, (_GET_ITEM, _SET_ITEM, torch.device, private.set_grad_enabled)))
# And it sees none of these, whose rules guard the library's state all the same.
_UNSEEN = frozenset(
    map(id, (*ambient.SETTERS, *ambient.SETTERS.values(), *ambient.STEPS, *private.UNSEEN))
) - {id(private.set_grad_enabled)}


class _Overrides(Interception):
    def begin(self, trace: Trace) -> None:
        state = trace.state(FunctionState)
        state.begin(trace)
        self.has_modes = bool(state.stack)

    def refuse(self, trace: Trace, array: Value | None) -> None:
        state = trace.state(FunctionState)
        if array is not None and function_state(trace).overrides(trace, array):
            if not state.is_suspended:
                raise Break(Reason.UNKNOWN_ARRAY, f"{name_of(type(array.real))}.{HOOK}")
        elif not state.is_suspended and state.is_watched(trace):
            raise Break(Reason.UNKNOWN_ARRAY, "a mode of torch is active")

    def is_overridden(self, trace: Trace, operands: Sequence[Value]) -> bool:
        state = function_state(trace)
        if self.has_modes and state.is_watched(trace):
            return True
        return any(_is_subclass(value) and state.overrides(trace, value) for value in operands)

    def redirect(
        self, trace: Trace, function: Any, args: Sequence[Value], kwargs: Keywords
    ) -> Result | None:
        if function is object.__setattr__ and len(args) == 3:
            return assign_attribute(trace, *args)
        if TORCH not in trace.adapters or trace.state(FunctionState).is_suspended:
            return None
        if id(function) in _UNSEEN:
            with trace.state(FunctionState).suspended():
                return RULES[id(function)].apply(trace, *args, **kwargs)
        if any(function is one for one in (operator.getitem, operator.setitem, len)):
            return _by_method(trace, function, args) if self.is_overridden(trace, args) else None
        if id(function) in _SEEN or TORCH.claims(function):
            return _dispatched(trace, function, args, kwargs)
        return None

    def attribute(self, trace: Trace, array: Value, name: str) -> Result | None:
        cls = type(array.real)
        member = lookup(trace, cls, name)
        kind = None if member is None else type(member.real)
        if member is not None and kind is GetSetDescriptorType and member.real in _FIELDS:
            return self.field(trace, array, trace.guard_identity(member))
        if cls in subclasses.PLAIN or name == "__class__":
            return None
        if member is not None and kind is property:
            return bind(trace, member, array, cls)
        if type(array) is Output:
            return result_attribute(trace, array, name)  # type: ignore[arg-type]
        if name == "__dict__" and kind is GetSetDescriptorType:
            return attribute_dict(trace, array)
        if member is not None and kind is MemberDescriptorType:
            if subclasses.is_wrapper(cls) and trace.impure and foreign_wrapper([array]) is None:
                raise Break(Reason.UNKNOWN_OPERAND, f"{name}, which an operation may have set")
            return read_field(trace, array, trace.guard_identity(member))
        return None

    def field(self, trace: Trace, array: Value, field: Any) -> Result | None:
        state = function_state(trace)
        if self.is_overridden(trace, [array]):
            found = _dispatched(trace, handlers.reader(field), [array], NO_KEYWORDS)
            if found is None:
                raise Break(Reason.UNKNOWN_ARRAY, f"an override of {field.__name__}")
            return found
        is_fetched = TORCH.metadata_kind(field.__name__) in ("input", "attached")
        if is_fetched and (state.is_watched_on_entry or state.has_hook(trace, array)):
            raise Break(Reason.UNKNOWN_ARRAY, f"an override would see a guard on {field.__name__}")
        return None

    def keywords(self, trace: Trace, function: Any, kwargs: Keywords) -> Keywords:
        modes = trace.state(FunctionState).modes(trace)
        if not modes or trace.state(FunctionState).is_suspended:
            return kwargs
        if not any(function is one for one in private.device_constructors()):
            return kwargs
        if "device" in kwargs and not is_none(trace, kwargs["device"]):
            return kwargs
        return kwargs | {"device": attributes_of(trace, modes[-1]).get(trace, "device") or NONE}

    def revise(
        self, trace: Trace, operation: Operation, arrays: Sequence[Value], operands: Sequence[Value]
    ) -> Operation:
        if trace.speculating is not None:
            raise Break(Reason.SUBGRAPH, "an operand is of a subclass of Tensor")
        for array in arrays:
            self.refuse(trace, array)
        return through_dispatch(trace, operation, arrays, operands)

    def run(
        self, trace: Any, function: Any, call: Callable[[], Any], arrays: Sequence[Value]
    ) -> Any:
        if foreign_wrapper(arrays) is not None:
            return rehearsed(trace, call, arrays)
        if any(map(_is_subclass, arrays)) or not TORCH.claims(function):
            return call()
        return _run_custom_operator(trace, function, call)

    def guards(self, trace: Trace, array: Sourced) -> Sequence[Guard] | None:
        state, cls = trace.state(FunctionState), type(array.real)
        is_plain = cls in subclasses.PLAIN
        if not is_plain:
            has_hook = state.has_hook(trace, array)
            is_plain = has_member(trace, cls, DISPATCH, private.no_dispatch) and not has_hook
        if is_plain and not state.is_watched_on_entry:
            return None
        natively = None if state.is_watched_on_entry else subclasses.NATIVE_GUARDS.get(cls)
        if natively is not None and (fast := natively(array.source, array.real)) is not None:
            return fast
        try:
            found = subclasses.signature(array.real)
        except failures() as error:
            raise Break(Reason.UNKNOWN_ARRAY, f"{name_of(cls)}, as {error}") from None
        return [guards.Equals(sources.computed(subclasses.signature, array.source), found)]

    def unseen(self, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return _unseen(read)


_USES_OVERRIDES: dict[int, Any] = {}  # the custom operators whose kernels use a subclass, by id


def _run_custom_operator(trace: Machine, function: Any, call: Callable[[], Any]) -> Any:
    """Its kernel may be Python that uses a subclass, which the bypass would leave unheard."""
    state = trace.state(FunctionState)
    is_bypassed = state.is_hiding and state.switch(trace) is Switch.ON
    is_known = _USES_OVERRIDES.__contains__, id(function)
    if is_bypassed and trace.guard_value(trace.ambient(*is_known)):
        raise Break(Reason.UNKNOWN_ARRAY, "the operator's kernel uses a subclass of Tensor")
    witness = Witness()
    with private.AllOverrides() if is_bypassed else contextlib.nullcontext():
        result = witness.run(call)
    if witness.has_met_override:
        _USES_OVERRIDES[id(function)] = function  # So this segment, if bypassed, never hits.
        trace.end_with(Break(Reason.UNKNOWN_ARRAY, "the operator's kernel uses an override"))
    return result


@functools.cache
def _unseen(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return functools.partial(subclasses.unseen, read)


def _is_subclass(value: Value) -> bool:
    return array_adapter(value) is TORCH and type(value.real) not in subclasses.PLAIN


def _by_method(trace: Trace, function: Any, args: Sequence[Value]) -> Result | None:
    """Go through the special method, as CPython does. The plain tensors' rules skip it."""
    if array_adapter(args[0]) is not TORCH:
        return None
    if function is len:
        return run(trace, checked_length, *args)
    special = call_for_effect if function is operator.setitem else call_special
    return special(trace, args[0], f"__{function.__name__}__", *args[1:])


def _dispatched(
    trace: Trace, function: Any, args: Sequence[Value], kwargs: Keywords
) -> Result | None:
    """The frame in which overrides get this call of a C function, if any would."""
    state = trace.state(FunctionState)
    is_watched = state.is_watched(trace)
    if not is_watched and state.switch(trace) is not Switch.ON:
        return None
    tensors: list[Value] = []
    reals = [_real(trace, value, tensors) for value in args]
    named = {name: _real(trace, value, tensors) for name, value in kwargs.items()}
    hooked = [type(one.real) for one in tensors if state.overrides(trace, one)]
    if not (is_watched or hooked) or not _is_safe_to_probe(function, reals, named):
        return None
    seen = handlers.sight(function, reals, named, state.switch(trace) is Switch.ON)
    modes = state.modes(trace)
    if seen is None or not (modes or set(hooked) & set(seen.types)):
        return None
    is_same = len(seen.args) == len(reals) and all(map(operator.is_, seen.args, reals))
    if not is_same or [list(given or ()) for given in seen.kwargs or [None]] != [list(named)]:
        return None
    if modes and not _has_hook_of_kind(trace, trace.guard_type(modes[-1]), FunctionType):
        return None
    if not all(_has_hook_of_kind(trace, cls, classmethod) for cls in hooked):
        return None  # Torch warns of it.
    func = _function_value(trace, function, seen.function)
    if func is None:
        return None
    types = new_tuple([trace.class_value(cls) for cls in seen.types])
    given = [NONE if one is None else new_dict(trace, dict(kwargs)) for one in seen.kwargs]
    call = new_tuple([Constant(function), new_tuple(args), new_dict(trace, dict(kwargs))])
    how = boolean(bool(modes)), func, types, new_tuple(args), *given
    return run(trace, _stand_in(function), call, *how)


def _real(trace: Trace, value: Value, tensors: list[Value]) -> Any:
    """An argument for the probe, with its types guarded. Its numbers stay free."""
    if array_adapter(value) is TORCH:
        tensors.append(value)
        return value.real
    if type(value) is Output and value.polymorphic:
        raise Break(Reason.DATA_DEPENDENT_METADATA)
    cls = trace.guard_type(value)
    if cls is tuple or cls is list:
        return cls([_real(trace, item, tensors) for item in listed(trace, value) or ()])
    if cls in (bool, int, float) or type(value) is Constant:
        return value.real
    with trace.state(FunctionState).suspended():
        return Lowering(trace, TORCH).lower(value, None)[0]


def _is_safe_to_probe(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """A call that torch doesn't hand to the probe would run, and later run again."""
    if id(function) in _SEEN or function.__name__ in ("__get__", *private.LENIENT_OPERATORS):
        return True
    if TORCH.metadata_kind(function.__name__) is not None:
        return True
    with private.NoOverrides():
        return TORCH.describe(function, args, kwargs) is not None


def _has_hook_of_kind(trace: Trace, cls: type, kind: type) -> bool:
    member = lookup(trace, cls, HOOK)
    return member is not None and trace.guard_type(member) is kind


def _function_value(trace: Trace, called: Any, seen: Any) -> Value | None:
    """Torch looks `func` up by name on each call, so it is whatever the program has put there."""
    if called.__name__ == "__get__":
        field = called.__self__
        is_own = has_member(trace, torch.Tensor, field.__name__, field)
        return Constant(called) if is_own and seen == called else None
    if getattr(called, "__objclass__", None) is TensorBase:
        name = getattr(seen, "__name__", "")
        is_own = TORCH.is_own(torch.Tensor, name, seen) or id(seen) in _SEEN
        return Constant(seen) if is_own and has_member(trace, torch.Tensor, name, seen) else None
    if seen is called and getattr(called, "__module__", None) in private.NAMESPACES:
        found = attributes_of(trace, trace.embed(called.__self__)).get(trace, called.__name__)
        return found if found and trace.guard_identity(found) is seen else None
    return trace.embed(seen) if seen is called else None


def _stand_in(function: Any) -> Callable[..., Any]:
    if function is _SET_ITEM:
        return handlers.dispatch_for_effect
    is_operator = function.__name__ in private.LENIENT_OPERATORS
    return handlers.dispatch_operator if is_operator else handlers.dispatch


if private.HAS_OVERRIDES:
    INTERCEPTIONS[TORCH] = _Overrides


def _if_supported(*functions: Any) -> list[Any]:
    return list(functions) if private.HAS_OVERRIDES else []


# The calls that an override passes on


@rule(_GET_ITEM)
def get_item(trace: Trace, tensor: Value, index: Value) -> Value | None:
    is_tensor = array_adapter(tensor) is TORCH
    return record(trace, TORCH, operator.getitem, [tensor, index]) if is_tensor else None


@rule(_SET_ITEM)
def set_item(trace: Trace, tensor: Value, index: Value, value: Value) -> Value | None:
    is_tensor = array_adapter(tensor) is TORCH
    return record(trace, TORCH, operator.setitem, [tensor, index, value]) if is_tensor else None


@rule_for_each(*map(handlers.reader, _FIELDS))
def read(reader: Any, trace: Trace, tensor: Value) -> Result | None:
    field = reader.__self__
    if array_adapter(tensor) is not TORCH:
        return None
    is_own = has_member(trace, trace.guard_type(tensor), field.__name__, field)
    return get_attribute(trace, tensor, field.__name__) if is_own else None


@rule_for_each(*_if_supported(private.device_constructors, private.unwrapped_getters))
def cached_set(function: Any, trace: Trace) -> Value:
    """Torch builds each set once. That changes nothing that a program could see."""
    return trace.embed(function())


@rule(private.convert)
def convert(trace: Trace, result: Value, cls: Value) -> Result | None:
    """Torch makes its own kinds of tuple from a generator, which has no rule. The rest is read."""
    kind = None if array_adapter(result) else trace.guard_type(result)
    if kind is torch.Size:
        return result
    if kind is None or kind.__module__ != torch.return_types.__name__:
        return None
    return run(trace, handlers.convert_fields, result, cls)


@rule(handlers.like)
def like(trace: Trace, model: Value, items: Value) -> Value | None:
    parts = listed(trace, items)
    return None if parts is None else sequence_like(trace.guard_type(model), list(parts))


# Questions about the state


@rule(*private.HAS_TORCH_FUNCTION)
def has_override(trace: Trace, *values: Value) -> Value | None:
    state = function_state(trace)
    if values and state.modes(trace):
        return TRUE
    for value in values:
        if array_adapter(value) is TORCH:
            if state.overrides(trace, value):
                return TRUE
        elif lookup(trace, trace.guard_type(value), HOOK) is not None:
            return None
    return FALSE


@rule(private.has_torch_function)
def any_has_override(trace: Trace, values: Value) -> Value | None:
    items = listed(trace, values)
    return None if items is None else has_override(trace, *items)


@rule(private.count_modes)
def count_modes(trace: Trace) -> Value:
    return Constant(len(function_state(trace).stack))


@rule(*_if_supported(private.mode_at))
def mode_at(trace: Trace, index: Value) -> Value | None:
    stack = function_state(trace).stack
    is_valid = trace.guard_type(index) is int and 0 <= trace.guard_value(index) < len(stack)
    return stack[index.real] if is_valid else None


@rule(*_if_supported(private.is_any_mode_on))
def is_any_mode_on(trace: Trace) -> Value:
    return boolean(bool(function_state(trace).modes(trace)))


@rule_for_each(*_if_supported(*private.SWITCH))
def read_switch(function: Any, trace: Trace) -> Value:
    wanted = Switch.ON if function is private.SWITCH[0] else Switch.OFF
    return boolean(function_state(trace).switch(trace) is wanted)


# Changes to it


@rule(*_if_supported(private.push_mode))
def push_mode(trace: Trace, mode: Value) -> Value | None:
    if is_none(trace, mode):
        return None
    function_state(trace).push(trace, mode)
    trace.state(_Overrides).has_modes = True
    return NONE


@rule(*_if_supported(private.pop_mode))
def pop_mode(trace: Trace) -> Value:
    return function_state(trace).pop(trace)


@rule(*_if_supported(torch.device.__enter__))
def enter_device(trace: Trace, device: Value) -> Result:
    return run(trace, handlers.enter_device, device)


@rule(*_if_supported(torch.device.__exit__))
def leave_device(trace: Trace, device: Value, *_: Value) -> Result:
    return run(trace, handlers.leave_device, device)


_SCOPES = {private.NoSubclassOverrides: Switch.MODES_ONLY, private.NoOverrides: Switch.OFF}


@rule_for_each(*_if_supported(*_SCOPES))
def new_scope(cls: Any, trace: Trace) -> Value:
    return Virtual(cls, Recipe(cls, ()))


@rule(*[cls.__enter__ for cls in _if_supported(*_SCOPES)])
def enter_scope(trace: Trace, scope: Value) -> Value | None:
    if type(scope) is not Virtual:
        return None
    function_state(trace).enter(trace, scope, _SCOPES[scope.cls])
    return NONE


@rule(*[cls.__exit__ for cls in _if_supported(*_SCOPES)])
def leave_scope(trace: Trace, scope: Value, *_: Value) -> Value | None:
    return NONE if function_state(trace).leave(trace, scope) else None
