"""Older objects that other threads may use at the same time.

A segment reads on entry and writes at its end, and other threads run in between. CPython switches
threads only at a call or a backward jump, so programs rely on these being atomic:

- A *take*, such as `popleft`, decides what it changes by what is there. It is a break.
- An *update*, such as `self.count += 1`, reads a number only to write it back. It is replayed as
  that operation, on the number that is there by then.
- An *exchange* keeps what it read: a ticket from a counter, or a list that it swaps for an empty
  one. It ends the segment. Outside the main thread, where calls are likely to overlap, its frame is
  left to CPython.

While the process has one thread, none of this applies, and that is guarded.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graphlift.reasons import Break, Reason, Retreat
from graphlift.trace.frames import Frame
from graphlift.trace.recipes import Recipe, Ref, pack
from graphlift.trace.trace import CallState, Trace
from graphlift.trace.values import ATOMS, Sourced, Value, Virtual

_CONTAINERS = (list, dict, set, collections.deque)


class _Arithmetic(NamedTuple):
    result: Value
    function: Callable[..., Any]
    left: Value
    right: Value
    frame: Frame


class Updates(CallState):
    def __init__(self) -> None:
        self.last: _Arithmetic | None = None
        self.results: set[Value] = set()  # of the updates so far
        self.selected: set[Value] = set()  # ints that either of two arms may have computed
        self.moment = -1, -1  # of the latest


# Those that compile, and touch none of the program's objects.
COMPILING_THREADS = weakref.WeakSet[threading.Thread]()


def is_only_thread() -> bool:
    if threading.active_count() == 1:
        return True
    return sum(thread not in COMPILING_THREADS for thread in threading.enumerate()) == 1


@contextlib.contextmanager
def starting_compilers() -> Iterator[None]:
    """If nothing else is running, a thread that appears during the block is a compiler's."""
    was_alone, own = is_only_thread(), threading.current_thread()
    yield
    if was_alone:
        COMPILING_THREADS.update(thread for thread in threading.enumerate() if thread is not own)


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _has_other_threads(trace: Trace) -> bool:
    """What is made for several threads is right for one too, so only False needs a guard."""
    if trace.policy.exported is not None:
        return False
    is_alone = trace.ambient(is_only_thread)
    return not (is_alone.real and trace.guard_value(is_alone))


def refuse_take(trace: Trace, owner: Value) -> None:
    """The present call is about to take from `owner`."""
    may_be_shared = type(owner) is Sourced and not _is_own_keywords(trace, owner)
    if may_be_shared and trace.policy.may_break and _has_other_threads(trace):
        raise Break(Reason.SHARED_STATE, trace.policy.readable(owner.ref))


def refuse_shared_loop(trace: Trace, iterator: Sourced) -> None:
    """A loop is about to take from an older iterator. After a break it would look like its own."""
    frames = [frame for frame in trace.frame.stack() if not frame.code.hidden]
    has_name = iterator.source.inputs or any(_holds(frame, iterator) for frame in frames)
    if has_name and trace.policy.may_break and _has_other_threads(trace):
        raise Retreat(Reason.SHARED_STATE, trace.frame.visible())


def _is_own_keywords(trace: Trace, value: Sourced) -> bool:
    for frame in () if value.source.inputs else trace.frame.stack():
        code = frame.real
        at = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
        if code.co_flags & inspect.CO_VARKEYWORDS and frame.slots[at] is value:
            return True
    return False


def _holds(frame: Frame, value: Value) -> bool:
    return value in frame.slots[: frame.code.size]


def note_arithmetic(
    trace: Trace, result: Value, function: Callable[..., Any], left: Value, right: Value
) -> None:
    if type(result) is not Virtual and type(result.real) in ATOMS:
        trace.state(Updates).last = _Arithmetic(result, function, left, right, trace.frame)


def note_selection(trace: Trace, result: Value) -> None:
    """It may follow from any number that was read, and can't be replayed as one operation."""
    trace.state(Updates).selected.add(result)


def is_update(trace: Trace, old: Value | None, new: Value) -> bool:
    """`new` is about to replace `old` in an older object. It deals with an exchange itself."""
    if old is None:
        return False
    if type(new) is Virtual:
        is_swap = type(old) is Sourced and new.cls is type(old.real) and new.cls in _CONTAINERS
        holders = [frame for frame in trace.frame.stack() if old in frame.slots] if is_swap else ()
        if holders and _has_other_threads(trace):
            _exchange(trace, holders[0])
        return False
    updates = trace.state(Updates)
    if new in updates.selected and type(old) is Sourced and _has_other_threads(trace):
        _exchange(trace, trace.frame)
        return False
    last = updates.last
    if last is None or new is not last.result or type(old.real) not in ATOMS:
        return False
    if not (type(old) is Sourced or old in updates.results) or not _has_other_threads(trace):
        return False
    if _holds(last.frame, old) or _holds(last.frame, new):
        _exchange(trace, last.frame)
    elif last.left is not old:
        _end_segment(trace)
    return last.left is old


def log_update(trace: Trace, load: Any, store: Any, *place: Ref) -> None:
    """For one that `is_update` has found. `load(*place)` and `store(*place, value)` are in C."""
    updates = trace.state(Updates)
    assert updates.last is not None
    result, function, _, right, _ = updates.last
    # Lazy maps make it one call, within which no bytecode runs and so no other thread.
    columns = [Recipe(pack, (ref,)) for ref in place]
    new = Recipe(map, (function, Recipe(map, (load, *columns)), Recipe(pack, (right.ref,))))
    trace.act(Recipe(next, (Recipe(map, (store, *columns, new)),)), right)
    updates.results.add(result)
    trace.updated, updates.moment = result, (trace.steps, trace.time)


def read_back(trace: Trace) -> None:
    """The result of the latest update is read. With no call in between, that is an exchange."""
    if trace.state(Updates).moment == (trace.steps, trace.time):
        _exchange(trace, trace.frame)


def _exchange(trace: Trace, frame: Frame) -> None:
    if trace.policy.may_break and not trace.guard_value(trace.ambient(is_main_thread)):
        raise Retreat(Reason.SHARED_STATE, frame)
    _end_segment(trace)


def _end_segment(trace: Trace) -> None:
    if trace.policy.may_break:
        trace.alert = trace.alert or Reason.SHARED_STATE
