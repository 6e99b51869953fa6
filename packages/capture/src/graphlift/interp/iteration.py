"""`iter` and `next`, on virtual iterators and on real ones that were there on entry."""

from __future__ import annotations

import collections
import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, GeneratorType, WrapperDescriptorType
from typing import Any

from graphlift import limits
from graphlift.bytecode import primitives
from graphlift.bytecode.ops import PUSH, STOP, Op
from graphlift.interp.calls import call_member
from graphlift.interp.functions import run
from graphlift.interp.generators import STOPPED, body_of, resume, status_of
from graphlift.interp.real_iterators import OVER_SEQUENCES, PEEKABLE, peek_next
from graphlift.interp.registry import C_METHODS, Result, rule
from graphlift.reasons import Break, FinishFrame, Reason
from graphlift.recorder.metadata import array_length
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.recorder.operations import record
from graphlift.standins import iterators as standins
from graphlift.standins.iterators import INDEXING_ITERATOR, Started
from graphlift.trace.concrete import peek_type
from graphlift.trace.exceptions import thrown
from graphlift.trace.frames import Resumer
from graphlift.trace.identity import is_none
from graphlift.trace.keys import key_value
from graphlift.trace.mappings import entries_of
from graphlift.trace.members import lookup, name_of, read_field, title_of
from graphlift.trace.recipes import KeyedJournal, Recipe, Timeline
from graphlift.trace.sequences import check_size, items_of, tuple_items
from graphlift.trace.sets import members_of
from graphlift.trace.shadows import Cursor
from graphlift.trace.threads import refuse_shared_loop, refuse_take
from graphlift.trace.trace import Trace, is_frozen
from graphlift.trace.values import (
    NONE,
    ONE,
    UNBOUND,
    ZERO,
    Constant,
    Output,
    Shadow,
    Sourced,
    Value,
    Virtual,
    new_record,
    new_tuple,
)
from graphlift_native import RUNNING

_LIST_ITERATOR: type = type(iter([]))
_CONSUMERS = (enumerate, zip, list, tuple, set, dict, sorted, sum, min, max, any, all, next)
_STARTED = vars(Started)["iterator"]


class Stateless(Cursor):
    """An iterator with no state of its own. `function(*args)` gives the next item, or STOP."""

    __slots__ = ("args", "function")

    def __init__(self, function: Callable[..., Any], *args: Value) -> None:
        self.function, self.args = function, args

    def step(self, trace: Trace) -> Result:
        return run(trace, self.function, *self.args)


class _State(Shadow):
    """The state of a virtual keeper. Its journal has the latest change of each kind."""

    __slots__ = ("journal", "values")
    values: Sequence[Value]

    def __init__(self) -> None:
        self.journal = KeyedJournal(standins.advance, None)

    def move(self, trace: Trace, change: object, state: Value) -> None:
        self.values = tuple_items(trace, state)
        self.journal.log.append((trace.time, change, state.ref))


class Stateful(Cursor):
    """`function(keeper, *state)` gives the next item, or STOP. `make` materialises the keeper."""

    __slots__ = ("function", "is_final", "keeper", "recipes", "state", "stepped")

    def __init__(self, function: Callable[..., Any], make: Recipe, is_final: bool = False) -> None:
        self.function, self.is_final, self.state = function, is_final, _State()
        self.keeper = Virtual(object, make, shadow=self.state)
        make.keep(self.state.journal)
        self.stepped: Recipe | None = None

    def start(self, trace: Trace, change: object, *state: Value) -> Recipe:
        """Give it its first state. Returns the keeper's recipe."""
        self.state.move(trace, change, new_tuple(state))
        recipe: Recipe = self.keeper.ref
        return recipe

    def iterator(self, cls: type, untouched: Recipe, stepped: Recipe) -> Virtual:
        """Until its first step, it is materialised just as the program would have made it."""
        self.recipes, self.stepped = Timeline(untouched), stepped
        return Virtual(cls, Recipe(_itself, (self.recipes,)), shadow=self)

    def step(self, trace: Trace) -> Result:
        if self.stepped is not None:
            self.recipes.set(trace.time, self.stepped)
            self.stepped = None
        return run(trace, self.function, self.keeper, *self.state.values)


def _itself(iterator: Any) -> Any:
    return iterator


@rule(standins.advance)
def advance(trace: Trace, keeper: Value, change: Value, state: Value) -> Value:
    if type(keeper.shadow) is not _State:
        raise Break(Reason.UNKNOWN_OPERAND, "an iterator whose step a break has interrupted")
    keeper.shadow.move(trace, trace.guard_identity(change), state)
    return NONE


# By type, how to step a real iterator that only passes on what other objects give. None declines.
FOLLOWERS: dict[type, Callable[[Trace, Sourced], Stateless | None]] = {}


class Positional(Cursor):
    """Gives `item(0)`, `item(1)` and so on until None. It is rebuilt by skipping what it gave."""

    __slots__ = ("immediate", "item", "length", "position", "steps")
    is_final = True

    def __init__(
        self, item: Callable[[int], Value | None], length: int = 0, immediate: bool = True
    ) -> None:
        self.length = length  # where it is known from the start, for the budget of loops
        self.item, self.position, self.done, self.immediate = item, 0, False, immediate
        self.steps = Timeline(0)

    def take(self, trace: Trace) -> Value:
        if self.done:
            return STOPPED
        found = self.item(self.position)
        self.position += 1
        self.done = found is None
        self.steps.set(trace.time, None if self.done else self.position)
        return found or STOPPED

    step = take


def _advanced(start: Callable[..., Iterator[Any]], steps: int | None, *args: Any) -> Iterator[Any]:
    iterator = start(*args)
    if type(iterator) is _LIST_ITERATOR and steps and steps > (length := list.__len__(args[0])):
        # The list has shrunk, and may grow again. Only a longer one lets the iterator stand there.
        list.extend(args[0], [None] * (steps - length))
        collections.deque(itertools.islice(iterator, steps), maxlen=0)
        list.__delitem__(args[0], slice(length, None))
    else:
        collections.deque(itertools.islice(iterator, steps), maxlen=0)
    return iterator


def positional(
    cls: type, start: Callable[..., Any], args: Sequence[Value], cursor: Positional
) -> Virtual:
    """An iterator of type `cls` that `start(*args)` would give."""
    recipe = Recipe(_advanced, (start, cursor.steps, *[value.ref for value in args]), late=True)
    return Virtual(cls, recipe, args, None, cursor)


def over(cls: type, start: Callable[..., Any], container: Value, items: Sequence[Value]) -> Virtual:
    """An iterator over items that may grow or shrink meanwhile, as a list's do."""
    cursor = Positional(lambda at: items[at] if at < len(items) else None, len(items))
    return positional(cls, start, [container], cursor)


def over_constants(container: Value, reals: Sequence[Any], start: Any = iter) -> Virtual:
    length = len(reals[: sys.maxsize])  # A range can be longer than `len` can say.
    cursor = Positional(lambda at: Constant(reals[at]) if at < length else None, length)
    return positional(type(start(container.real)), start, [container], cursor)


def listed(trace: Trace, value: Value) -> Sequence[Value] | None:
    """The items of a builtin container, for reading only. None if iterating could do more."""
    cls = peek_type(value)
    if array_adapter(value) is not None:
        return None
    if cls in (str, bytes, range):
        real = trace.guard_value(value)
        check_size(len(real[: limits.CONTAINER_ITEMS + 1]))
        return [Constant(item) for item in real]
    method = lookup(trace, trace.guard_type(value), "__iter__")
    if method is None or type(method.real) is not WrapperDescriptorType:
        return None
    base = trace.guard_identity(method).__objclass__
    if base is tuple:
        return tuple_items(trace, value)
    if base is list or base is collections.deque:
        return list(items_of(trace, value).whole(trace))
    if base is dict or base is collections.OrderedDict:
        return [key_value(trace, token) for token in entries_of(trace, value).whole(trace)]
    if base is set or base is frozenset:
        return [key_value(trace, token) for token in members_of(trace, value).in_order(trace)]
    return None


def is_iterable(trace: Trace, value: Value) -> bool:
    method = lookup(trace, trace.guard_type(value), "__iter__")
    return has_own_items(trace, value) if method is None else not is_none(trace, method)


def has_own_items(trace: Trace, value: Value) -> bool:
    """Whether its `__getitem__` is written in Python, and so takes CPython's own counting."""
    method = lookup(trace, trace.guard_type(value), "__getitem__")
    return method is not None and trace.guard_type(method) is FunctionType


def is_measured_by_code(trace: Trace, items: Value) -> bool:
    """Whether asking for its length hint could run the program's code."""
    if array_adapter(items):
        return False
    cls = trace.guard_type(items)
    if cls is reversed or cls is INDEXING_ITERATOR:
        return type(items.shadow) is not Positional
    method = lookup(trace, cls, "__len__") or lookup(trace, cls, "__length_hint__")
    return method is not None and trace.guard_type(method) not in C_METHODS


def measured_items(trace: Trace, value: Value) -> Sequence[Value] | None:
    """`listed`, for C code that would first ask for the length."""
    items = listed(trace, value)
    is_plain = items is None or is_frozen(peek_type(value)) or not is_measured_by_code(trace, value)
    return items if is_plain else None


@rule(standins.measured)
def skip_measuring(trace: Trace, items: Value) -> Value | None:
    return None if is_measured_by_code(trace, items) else items


@rule(standins.ask_length)
def ask_length(trace: Trace, items: Value) -> Result:
    cursor = items.shadow
    if type(cursor) is Stateful and cursor.function is standins.next_indexed:
        return run(trace, standins.try_length, cursor.state.values[0])  # It asks its sequence.
    if lookup(trace, trace.guard_type(items), "__length_hint__") is not None:
        raise Break(Reason.UNKNOWN_CALL, f"the length hint of {name_of(items.cls)}")
    return run(trace, standins.try_length, items)


@rule(standins.refuse_iterable)
def refuse_iterable(trace: Trace, *args: Value) -> Value:
    raise Break(Reason.ERROR, "it isn't iterable")


@rule(Started)
def started(trace: Trace, iterator: Value) -> Value:
    """What to give to C code that will call `iter`, in place of an iterator."""
    if is_frozen(trace.guard_type(iterator)):
        return iterator
    return new_record(Started, Started, iterator=iterator)


@rule(iter)
def make_iterator(trace: Trace, value: Value) -> Result:
    adapter = array_adapter(value)
    if adapter is not None and type(value) is Output and value.cls is None:
        guard_metadata(trace, value, adapter)
    cls = trace.guard_type(value)
    if type(value) is Virtual and isinstance(value.shadow, Cursor):
        return value
    if cls in PEEKABLE and type(value) is Sourced:
        refuse_shared_loop(trace, value)
        return value
    if cls is GeneratorType:
        return value
    if cls is Started and (iterator := read_field(trace, value, _STARTED)) is not None:
        return iterator
    method = lookup(trace, cls, "__iter__")
    if method is None or type(method.real) is not WrapperDescriptorType:
        if method is None and lookup(trace, cls, "__getitem__") is None:
            raise thrown(TypeError, f"'{title_of(trace, cls)[:200]}' object is not iterable")
        if not is_iterable(trace, value):
            raise Break(Reason.UNKNOWN_OPERAND, f"iteration over {name_of(cls)}")
        if method is None:
            return iterate_by_index(trace, value, ZERO, ONE)
        return run(trace, standins.checked_iter, value)
    if adapter is not None:
        return _rows(trace, value)
    return call_member(trace, method, value)


@rule(standins.iterate_by_index)
def iterate_by_index(trace: Trace, sequence: Value, at: Value, step: Value) -> Value:
    is_backward = trace.guard_value(step) < 0
    make = Recipe(standins.new_indexing, (sequence.ref, step.ref))
    cursor = Stateful(standins.next_indexed, make, is_final=is_backward)
    recipe = cursor.start(trace, standins.move_index, sequence, at, step)
    if is_backward:
        return Virtual(reversed, recipe, shadow=cursor)
    return cursor.iterator(INDEXING_ITERATOR, Recipe(iter, (sequence.ref,)), recipe)


def _rows(trace: Trace, array: Value) -> Virtual:
    adapter = array_adapter(array)
    assert adapter is not None
    try:
        count = trace.guard_value(array_length(trace, adapter, array))
    except Break as stop:
        if stop.reason is Reason.CHANGING_VALUE:  # As for a range: each count is a new unrolling.
            raise FinishFrame(stop.reason, stop.detail) from None
        raise

    def row(at: int) -> Value | None:
        if at == count:
            return None
        return record(trace, adapter, operator.getitem, [array, Constant(at)])

    cursor = Positional(row, count, immediate=False)
    return positional(type(iter(array.real)), iter, [array], cursor)


def immediate_cursor(iterator: Value) -> Cursor | None:
    cursor = iterator.shadow
    return cursor if isinstance(cursor, Cursor) and cursor.immediate else None


def is_final(iterator: Value) -> bool:
    """Whether a step does nothing at all once one has raised or found the end."""
    if isinstance(iterator.shadow, Cursor):
        return iterator.shadow.is_final
    return iterator.cls is GeneratorType or iterator.cls in OVER_SEQUENCES


def refuse_if_running(trace: Trace, iterator: Value) -> None:
    """Stepping a running generator is the one error that doesn't end it."""
    if iterator.cls is GeneratorType and status_of(trace, body_of(trace, iterator)) == RUNNING:
        raise Break(Reason.ERROR, "the generator can't be resumed")


def is_used_at_once(trace: Trace) -> bool:
    """Whether the present call's result goes straight to a loop, or to a builtin such as `list`.

    Then the program never holds it, and nothing steps it again once it has raised or ended.
    """
    frame = trace.frame
    if frame.real is standins.with_iterators.__code__ and frame.parent is not None:
        frame = frame.parent
    at, height = frame.pc, len(frame.slots)
    while frame.then == PUSH:
        (op, argument), at = frame.code.decode(at)
        if op is Op.APPLY:
            return argument.function in (iter, primitives.unpack, primitives.extend_display)
        if op is not Op.CALL or argument[1] != () or not argument[0]:
            break
        height -= argument[0] + 1
        callee = [one for one in frame.slots[height : height + 2] if one is not UNBOUND]
        if len(callee) != 1 or not any(callee[0].real is one for one in _CONSUMERS):
            break
        if trace.guard_identity(callee[0]) not in (enumerate, zip):
            return bool(argument[0] == 1)
    return False


@rule(next)
def next_item(trace: Trace, iterator: Value, default: Value | None = None) -> Result:
    to_stop = default is not None and default.real is STOP
    cursor = iterator.shadow if isinstance(iterator.shadow, Cursor) else None
    if cursor is None:
        follow = FOLLOWERS.get(trace.guard_type(iterator))
        cursor = follow(trace, iterator) if follow and type(iterator) is Sourced else None
    cls = iterator.cls
    if cursor is not None and to_stop:
        return cursor.step(trace)
    if cursor is not None and cursor.immediate:
        return _or_default(cursor.take(trace), default)
    if cls is GeneratorType and (default is None or to_stop):
        return resume(trace, iterator, NONE, Resumer.LOOP if to_stop else Resumer.NEXT)
    if cls is GeneratorType or cursor is not None:
        return run(trace, standins.first_or, iterator, default or STOPPED)
    if cls in PEEKABLE and type(iterator) is Sourced:
        if not to_stop:
            refuse_take(trace, iterator)
        return _or_default(peek_next(trace, iterator) or STOPPED, default)
    method = lookup(trace, cls, "__next__")
    if method is None or type(method.real) is WrapperDescriptorType:
        raise Break(Reason.UNKNOWN_OPERAND, f"the next item of {name_of(cls)}")
    if default is None:
        return call_member(trace, method, iterator)
    return run(trace, standins.next_or, iterator, default)


def _or_default(item: Result, default: Value | None) -> Result:
    if item is not STOPPED:
        return item
    if default is None:
        raise thrown(StopIteration)
    return default
