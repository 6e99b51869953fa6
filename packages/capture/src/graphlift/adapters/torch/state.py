"""Rules for torch's ambient state, and for the questions that its Python code asks about it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from graphlift.adapters.torch import ambient, private, wrappers
from graphlift.adapters.torch.tensors import DESCRIBED, TORCH
from graphlift.arrays.operations import Operation
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.ir import AmbientChange, Effects
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operations import record
from graphlift.rules.folding import folded
from graphlift.rules.markers import answer_is_compiling, needs_other_compiler
from graphlift.trace.concrete import concrete, lift
from graphlift.trace.keys import is_value_type
from graphlift.trace.mappings import attributes_of
from graphlift.trace.trace import CallState, Trace
from graphlift.trace.values import (
    FALSE,
    NO_KEYWORDS,
    NONE,
    Constant,
    Keywords,
    Output,
    Value,
    boolean,
)

_ENTER, _EXIT = [
    private.InferenceMode and private.find(f"inference_mode.__{name}__")
    for name in ("enter", "exit")
]
_ARE_TRANSFORMS_ACTIVE = private.find("_C._are_functorch_transforms_active")
PRIORITY = private.find("_C._get_sdp_priority_order")  # Graphs change it: see `attention.py`.
_AUTOCAST = (
    *ambient.AUTOCAST,
    (ambient.is_autocast_cached, ()),
    (ambient.autocast_depth, ()),
)


def guard_reading(trace: Trace, function: Any, *args: Any) -> Any:
    """What `function(*args)` gave on entry, guarded."""
    return trace.guard_value(trace.ambient(function, *args))


# State that graphs change. All of it is guarded before the first change, so from then on the real
# state is what every later call will have at that point.


class _Ambient(CallState):
    has_changed = False


def _prepare(trace: Trace, function: Any) -> None:
    """Guard the state that this setter or getter is about: the grad mode, or all of autocast."""
    guard_ambient(trace, TORCH)
    if function not in (private.set_grad_enabled, ambient.is_grad_enabled):
        for read, args in _AUTOCAST:
            guard_reading(trace, read, *args)


def _change(trace: Trace, function: Any, args: tuple[Any, ...]) -> Value:
    undo = ambient.undoing(function, args)
    result = record_change(trace, function, [Constant(real) for real in args])
    declare_change(trace, AmbientChange(lambda _: undo(), functools.partial(function, *args)))
    trace.undo.append(undo)
    return Constant(result.real)


def record_change(
    trace: Trace, function: Any, args: list[Value], kwargs: Keywords = NO_KEYWORDS
) -> Value:
    if trace.speculating is not None:
        raise Break(Reason.SUBGRAPH, "it changes the library's state")
    trace.state(_Ambient).has_changed = True
    return record(trace, TORCH, function, args, kwargs)


def declare_change(trace: Trace, change: AmbientChange) -> None:
    trace.graph.last.facts.declared = Effects(ambient=change, may_raise=False)


def _change_inference(trace: Trace, function: Any, argument: Value) -> Value:
    """To a back end it is a change of the grad mode."""
    guard_ambient(trace, TORCH)
    had_grad = ambient.is_grad_enabled()

    def undo(scope: Any) -> None:
        if scope is not None:
            ambient.leave_inference(scope)  # It does nothing the second time.
        private.set_grad_enabled(had_grad)

    result = record_change(trace, function, [argument])
    redo = functools.partial(private.set_grad_enabled, ambient.is_grad_enabled())
    declare_change(trace, AmbientChange(undo, redo))
    return result


@rule(_ENTER)
def enter_inference(trace: Trace, manager: Value) -> Result | None:
    mode = attributes_of(trace, manager).get(trace, "mode")
    if trace.guard_type(manager) is not torch.inference_mode or mode is None:
        return None
    if trace.guard_type(mode) is not bool:
        return None
    return run(trace, _enter, manager, Constant(private.INFERENCE_SCOPE), mode)


def _enter(manager: Any, name: str, mode: bool) -> None:
    """A stand-in, since a rule must do nothing after its impure operation."""
    setattr(manager, name, ambient.enter_inference(mode))


@rule(ambient.enter_inference)
def enter_scope(trace: Trace, mode: Value) -> Value:
    scope = _change_inference(trace, ambient.enter_inference, mode)
    trace.undo.append(functools.partial(ambient.leave_inference, scope.real))
    return scope


@rule(_EXIT)
def leave_inference(trace: Trace, manager: Value, *_: Value) -> Value | None:
    """Only the segment that entered a block knows the state that comes back at its end."""
    scope = attributes_of(trace, manager).get(trace, private.INFERENCE_SCOPE)
    if type(scope) is not Output:
        return None
    _change_inference(trace, ambient.leave_inference, scope)
    trace.undo.append(scope.real.__enter__)
    return NONE


@rule(ambient.is_inference_enabled)
def is_in_inference(trace: Trace) -> Value:
    guard_ambient(trace, TORCH)
    return boolean(ambient.is_inference_enabled())


@contextlib.contextmanager
def grad_disabled(trace: Trace) -> Iterator[None]:
    """For tracing what torch itself will run without gradients."""
    guard_ambient(trace, TORCH)
    trace.state(_Ambient).has_changed = True
    had_grad = ambient.is_grad_enabled()
    private.set_grad_enabled(False)
    try:
        yield
    finally:
        private.set_grad_enabled(had_grad)


@rule_for_each(*ambient.SETTERS)
def write_setting(setter: Any, trace: Trace, *args: Value) -> Value | None:
    getter, reals = ambient.SETTERS[setter], tuple([concrete(trace, value) for value in args])
    if not reals or not _is_followed(getter, reals[:-1]):
        return None
    _prepare(trace, setter)
    return NONE if getter(*reals[:-1]) is reals[-1] else _change(trace, setter, reals)


@rule_for_each(*ambient.SETTERS.values())
def read_setting(getter: Any, trace: Trace, *args: Value) -> Value | None:
    if not trace.state(_Ambient).has_changed:
        return read_flag(getter, trace, *args)
    reals = tuple([concrete(trace, value) for value in args])
    if not _is_followed(getter, reals or ("cuda",) * (getter is ambient.is_autocast_enabled)):
        return None
    _prepare(trace, getter)
    return Constant(getter(*reals))


def _is_followed(getter: Any, args: tuple[Any, ...]) -> bool:
    return (getter, args) in _AUTOCAST or (getter, args) == (ambient.is_grad_enabled, ())


@rule_for_each(*ambient.STEPS)
def step(function: Any, trace: Trace) -> Value:
    _prepare(trace, function)
    return _change(trace, function, ())


def follow(getter: Any, setter: Any) -> None:
    """Let graphs change a setting that no other guard covers: `setter(value)`, read by `getter()`.

    Its value on entry is guarded before the first change, so the real state holds on each call.
    """
    if getter is None or setter is None:
        return
    DESCRIBED[id(setter)] = Operation(stateful=True)
    rule(getter)(functools.partial(read_followed, getter))
    rule(setter)(functools.partial(write_followed, getter, setter))


def read_followed(getter: Callable[[], object], trace: Trace) -> Value:
    guard_reading(trace, getter)
    return lift(trace, getter())


def write_followed(getter: Any, setter: Any, trace: Trace, value: Value) -> Value | None:
    """The rule for such a setter."""
    guard_ambient(trace, TORCH)
    guard_reading(trace, getter)
    old, new = getter(), concrete(trace, value)
    if type(old) is bool and type(new) is not bool:
        return None
    if new != old:
        record_change(trace, setter, [Constant(new)])
        declare_change(trace, AmbientChange(lambda _: setter(old), lambda: setter(new)))
        trace.undo.append(lambda: setter(old))
    return NONE


# State that only a break can change.


@rule_for_each(*[getter for getter in private.GETTERS if getter is not PRIORITY])
@rule_for_each(*private.find_all("cuda.is_available xpu.is_available"))
@rule_for_each(*private.find_all("mps.is_available cuda.is_bf16_supported cuda.current_device"))
@rule_for_each(private.find("cuda.device_count"))
def read_flag(getter: Any, trace: Trace, *args: Value) -> Value | None:
    if getter is _ARE_TRANSFORMS_ACTIVE and not args:  # A graph may start one.
        guard_ambient(trace, TORCH)
        return boolean(wrappers.is_transforming())
    reals = [concrete(trace, value) for value in args]
    try:
        if not is_value_type(type(getter(*reals))):
            return None
    except failures():
        return None
    return lift(trace, guard_reading(trace, getter, *reals))


@rule_for_each(torch.device, torch.finfo, torch.iinfo, keywords=True)
@rule_for_each(private.FUNCTIONS.promote_types, private.FUNCTIONS.can_cast, keywords=True)
def fold_in_state(function: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
    """It is pure, but for reading the default dtype and for being seen by a mode."""
    guard_ambient(trace, TORCH)
    return folded(function, trace, *args, **kwargs)


@rule_for_each(*private.KERNEL_FLAGS, keywords=True)
def choose_kernel(function: Any, trace: Trace, /, *args: Value, **kwargs: Value) -> Value | None:
    if None in (flags := private.KERNEL_FLAGS[function]):
        return None
    for flag in flags:
        guard_reading(trace, flag)
    return record(trace, TORCH, function, args, kwargs)


def caller_is_torch(trace: Trace) -> bool:
    module = trace.frame.visible().globals.get("__name__")
    return type(module) is str and module.partition(".")[0] == "torch"


# By their code's id, torch's own functions whose path for a compiler may give the same result.
ANSWERS: dict[int, Callable[[Any], Value | None]] = {}


@rule(*private.IS_COMPILING)
def is_compiling(trace: Trace) -> Value | None:
    """True lets a library skip its checks of array data. Torch itself would compute differently."""
    if (answer := ANSWERS.get(id(trace.frame.real))) is not None:
        return answer(trace)
    return FALSE if caller_is_torch(trace) else answer_is_compiling(trace)


rule(*private.SCANS, keywords=True)(needs_other_compiler)


@rule(private.log_usage)
def log_usage(trace: Trace, name: Value) -> Value:
    return NONE
