"""Generators. One is a mutable object whose state is a frame, so it crosses a break as itself.

Its shadow, a `Body`, holds its status and its suspended frame. Resuming pushes that frame like an
inlined call, and `yield` pops it. Each change of status is an effect that holds the position and
the slots, which native code writes into the real generator. In the other direction, the frame of a
real generator is read through sources when it is first resumed.

CPython closes a generator as soon as its last reference goes, which may run a `finally` block. If
the trace drops one that is suspended under a handler, the segment ends there, and the real one is
dropped.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from types import GeneratorType
from typing import Any

import graphlift_guards as guards
import graphlift_native as native
import graphlift_sources as sources
from graphlift.bytecode.code import ITERATOR_SLOTS, code_of
from graphlift.bytecode.ops import STOP
from graphlift.interp.registry import Result
from graphlift.reasons import Break, Reason
from graphlift.trace.exceptions import Unchained, thrown
from graphlift.trace.frames import Frame, Resumer
from graphlift.trace.identity import is_none
from graphlift.trace.recipes import KeyedJournal, Recipe, pack
from graphlift.trace.sequences import tuple_items
from graphlift.trace.shadows import HeapShadow, shared
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import (
    FALSE,
    NONE,
    TRUE,
    UNBOUND,
    Constant,
    Sourced,
    Value,
    Virtual,
    new_tuple,
    refs,
)
from graphlift_native import CREATED, FINISHED, NULL, RUNNING, SUSPENDED

STOPPED = Constant(STOP)
_SEQUENCE_ITERATION = Sequence.__iter__.__code__  # It only catches IndexError.


def _chains_returned() -> bool:
    """Whether a StopIteration that carries a value gets a context. Patch releases differ."""

    def returns() -> Generator[None, None, int]:
        yield from ()
        return 1

    try:
        raise KeyError
    except KeyError:
        try:
            next(returns())
        except StopIteration as stop:
            return stop.__context__ is not None
    raise AssertionError


CHAINS_RETURNED = _chains_returned()


def _store_state(generator: Any, _: None, state: tuple[Any, ...]) -> None:
    native.set_generator_state(generator, *state)


class Body(HeapShadow):
    """`frame` is the generator's while it is created or suspended."""

    __slots__ = ("frame", "journal", "status")

    def __init__(self, owner: Sourced | None) -> None:
        super().__init__(owner)
        self.status: int | None = None  # None until it has been read
        self.frame: Frame | None = None
        self.journal: KeyedJournal | None = None

    def move(self, trace: Trace, status: int, frame: Frame | None = None) -> None:
        self.status, self.frame = status, frame
        state: tuple[Any, ...] = (status,)
        if frame is not None:
            handled = frame.handled and frame.handled.ref
            state += (2 * frame.pc, Recipe(pack, refs(frame.slots)), handled)
        if self.journal is None:
            self.journal = self.open(trace, KeyedJournal(_store_state, None))
        self.journal.log.append((trace.time, None, Recipe(pack, state)))


class _VirtualBody(Body):
    """It lives exactly as long as the program holds the generator, so it sees that dropped."""

    __slots__ = ("recipe", "trace")

    def __init__(self, trace: Trace, recipe: Recipe) -> None:
        super().__init__(None)
        self.journal = KeyedJournal(_store_state, None)
        recipe.keep(self.journal)
        self.trace, self.recipe = trace, recipe

    def __del__(self) -> None:
        """A generator that is dropped inside `try` gets closed. That is left to a real one."""
        if not hasattr(self, "recipe"):  # An interrupt came before `__init__` had run.
            return
        frame, trace = self.frame, self.trace
        if frame is None or self.status != SUSPENDED:
            return
        if has_cleanup(frame):
            trace.act(self.recipe)
            trace.held.append(frame)
            trace.alert = Reason.FINALIZER
        else:
            close_receivers(trace, frame)


def has_cleanup(frame: Frame) -> bool:
    """Whether closing it here could run code. A receiver of `yield from` is closed with it."""
    while _has_no_handler(frame) or _only_delegates(frame):
        if frame.code.delegation(frame.pc) is None:
            return False
        receiver = frame.slots[-ITERATOR_SLOTS]
        if type(receiver) is not Virtual:
            return True
        body = receiver.shadow
        if type(body) is not _VirtualBody:
            return not is_frozen(receiver.cls) or hasattr(receiver.cls, "close")
        if body.status != SUSPENDED or body.frame is None:
            return body.status != FINISHED
        frame = body.frame
    return True


def _has_no_handler(frame: Frame) -> bool:
    return frame.real is _SEQUENCE_ITERATION or frame.code.handler(frame.pc - 1) is None


def _only_delegates(frame: Frame) -> bool:
    """Since 3.12 `yield from` has a handler of its own, which matters only to StopIteration."""
    sending = frame.code.delegation(frame.pc)
    return sending is not None and frame.code.handler(sending) is None


def close_receivers(trace: Trace, frame: Frame) -> None:
    """What closing a generator without cleanup does to those that it delegates to."""
    waiting: Frame | None = frame
    while waiting is not None and waiting.code.delegation(waiting.pc) is not None:
        body = waiting.slots[-ITERATOR_SLOTS].shadow
        if type(body) is not _VirtualBody:
            return
        waiting = body.frame
        body.move(trace, FINISHED)


def may_clean_up(real: Any) -> bool:
    """Whether this is a generator whose code has a handler, or delegates to another."""
    if type(real) is not GeneratorType:
        return False
    return bool(code_of(real.gi_code).handlers) or real.gi_yieldfrom is not None


def notice_drops(trace: Trace, mortal: dict[Value, Frame | None]) -> None:
    """End the segment once no frame holds one of these real generators, so it is closed in time."""
    for value, holder in list(mortal.items()):
        if holder is not None and holder.generator is None and value in holder.slots:
            continue  # A function that has ended has no slots.
        holders = (one for one in trace.frame.stack() if value in (one.generator, *one.slots))
        mortal[value] = next(holders, None)
        if mortal[value] is None:
            del mortal[value]
            trace.guard_type(value)
            body = body_of(trace, value)
            if status_of(trace, body) == SUSPENDED and body.frame and has_cleanup(body.frame):
                trace.alert = Reason.FINALIZER


def new_generator(trace: Trace, frame: Frame, name: Value, qualname: Value) -> Virtual:
    recipe = Recipe(native.new_generator, (frame.real, frame.globals, name.ref, qualname.ref))
    body = _VirtualBody(trace, recipe)
    body.move(trace, CREATED, frame)
    return Virtual(GeneratorType, recipe, shadow=body)


def body_of(trace: Trace, generator: Value) -> Body:
    if type(generator.shadow) is _VirtualBody:
        return generator.shadow
    assert type(generator) is Sourced
    return shared(trace, generator, "body", Body)


def status_of(trace: Trace, body: Body) -> int:
    """The status. Reading that of a real generator brings its frame into the trace."""
    if body.status is None:
        source = sources.computed(native.generator_state, body.source)
        state = tuple_items(trace, trace.known(source, native.generator_state(body.real)))
        status = trace.guard_value(state[0])
        if status in (CREATED, SUSPENDED):
            body.frame = _read_frame(trace, *state[1:])
        body.status = status
    return body.status


def _read_frame(
    trace: Trace, code: Value, globals: Value, offset: Value, slots: Value, handled: Value
) -> Frame:
    if code_of(trace.guard_identity(code)).is_coroutine:
        raise Break(Reason.UNKNOWN_OPERAND, "a coroutine")
    values = list(tuple_items(trace, slots))
    null = sources.constant(NULL)
    for at, value in enumerate(values):
        pair = value.ref, null
        trace.require(guards.Same(*pair) if value.real is NULL else guards.Distinct(pair))
        values[at] = UNBOUND if value.real is NULL else value
    trace.require(guards.Equals(offset.ref, offset.real))
    frame = Frame(code_of(code.real), code.real, trace.guard_identity(globals), values)
    frame.at, frame.pc = offset.real // 2 - 1, offset.real // 2
    frame.handled = None if is_none(trace, handled) else handled
    return frame


def enter(trace: Trace, generator: Value, resumer: Resumer) -> Frame:
    """The frame of a generator that is created or suspended, ready to be pushed."""
    body = body_of(trace, generator)
    frame = body.frame
    assert frame is not None
    body.move(trace, RUNNING)
    frame.generator, frame.resumer, frame.snapshot = generator, resumer, None
    return frame


def resume(trace: Trace, generator: Value, sent: Value, resumer: Resumer) -> Result:
    status = status_of(trace, body_of(trace, generator))
    if status == FINISHED:
        return returned(trace, resumer, NONE)
    if status == RUNNING or (status == CREATED and not is_none(trace, sent)):
        raise Break(Reason.ERROR, "the generator can't be resumed")
    frame = enter(trace, generator, resumer)
    frame.slots.append(sent)
    return frame


def leave(trace: Trace, frame: Frame, finished: bool) -> None:
    """The generator's frame has been popped."""
    assert frame.generator is not None
    body = body_of(trace, frame.generator)
    body.move(trace, *((FINISHED,) if finished else (SUSPENDED, frame)))
    frame.generator = frame.parent = None


def yielded(resumer: Resumer, value: Value) -> Value:
    return new_tuple([FALSE, value]) if resumer is Resumer.SEND else value


def returned(trace: Trace, resumer: Resumer, value: Value) -> Value:
    if resumer is Resumer.LOOP:
        return STOPPED
    if resumer is Resumer.SEND:
        return new_tuple([TRUE, value])
    if is_none(trace, value):
        raise thrown(StopIteration)
    raised = thrown(StopIteration, value)
    raise raised if CHAINS_RETURNED else Unchained(raised.error)
