"""Following a real iterator over a builtin container, as a loop does after a break.

`__reduce__` tells where the iterator stands without moving it. The trace reads the coming items
from there, and the segment's effects move the iterator on.
"""

from __future__ import annotations

import collections
import gc
import operator
from collections.abc import Sequence
from typing import Any

from graphlift import limits
from graphlift.reasons import Break, Reason
from graphlift.recorder.metadata import array_length
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.operations import record
from graphlift.recorder.scalars import pure
from graphlift.standins.iterators import INDEXING_ITERATOR
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import entries_of
from graphlift.trace.members import name_of
from graphlift.trace.recipes import Recipe
from graphlift.trace.sequences import items_of, tuple_items
from graphlift.trace.shadows import HeapShadow, shared
from graphlift.trace.trace import Trace
from graphlift.trace.values import ZERO, Constant, Sourced, Value, new_tuple

_GETTERS: dict[type, Any] = {
    type(iter([])): list,
    type(iter(())): tuple,
    type(iter(range(0))): range,
    type(iter("")): str,
}
_VIEWS: tuple[Any, ...] = ({}, {}.values(), {}.items(), collections.OrderedDict())
_OVER_DICTS = frozenset(type(iter(view)) for view in _VIEWS)
_BACKWARDS: type = type(reversed([]))
OVER_SEQUENCES = frozenset({*_GETTERS, _BACKWARDS})
PEEKABLE = frozenset({*OVER_SEQUENCES, *_OVER_DICTS, INDEXING_ITERATOR, enumerate, zip})


class _Followed(HeapShadow):
    __slots__ = ("done", "driver", "taken")

    def __init__(self, owner: Sourced) -> None:
        super().__init__(owner)
        self.written = True  # so that it is guarded as distinct from the others
        self.taken, self.done = 0, False
        self.driver: _Followed | None = None  # the outermost iterator, which moves this one


def peek_next(trace: Trace, iterator: Sourced) -> Value | None:
    """The next item, or None at the end."""
    shadow = shared(trace, iterator, "iterator", _Followed)
    item = None if shadow.done else _peek(trace, iterator, shadow, 0)
    shadow.taken, shadow.done = shadow.taken + 1, item is None
    trace.act(Recipe(next, (iterator.ref, None)))
    return item


def _peek(trace: Trace, iterator: Value, driver: _Followed, depth: int) -> Value | None:
    cls = trace.guard_type(iterator)
    if cls not in PEEKABLE or type(iterator) is not Sourced or depth > limits.NESTING:
        raise Break(Reason.UNKNOWN_OPERAND, f"the next item of {cls.__name__}")
    shadow = shared(trace, iterator, "iterator", _Followed)
    if (shadow.driver or driver) is not driver or shadow.source is not iterator.source:
        raise Break(Reason.UNKNOWN_OPERAND, "an iterator that is moved in two ways")
    shadow.driver = driver
    if cls in _OVER_DICTS:
        _refuse_stale_dict(trace, iterator)
    try:
        state = tuple_items(trace, trace.computed(cls.__reduce__, iterator))
    except RuntimeError:
        raise Break(Reason.ERROR, "a container changed while it was iterated") from None
    parts, offset = tuple_items(trace, state[1]), Constant(driver.taken)
    if cls is enumerate:
        item = _peek(trace, parts[0], driver, depth + 1)
        return item and new_tuple([pure(trace, operator.add, [_counter(parts[1]), offset]), item])
    if cls is zip:
        return _peek_zip(trace, parts, len(state) > 2, driver, depth)
    index: Value = offset
    if len(state) > 2 and not is_none(trace, state[2]):
        move = operator.sub if cls is _BACKWARDS else operator.add
        index = pure(trace, move, [_counter(state[2]), offset])
    if cls is _BACKWARDS and _is_less(trace, index, ZERO):
        return None
    if cls is INDEXING_ITERATOR and len(state) > 2:
        return _row(trace, parts[0], index)
    return _item(trace, parts[0], index)


def _peek_zip(
    trace: Trace, inner: Sequence[Value], strict: bool, driver: _Followed, depth: int
) -> Value | None:
    items = [_peek(trace, iterator, driver, depth + 1) for iterator in inner]
    found = [item for item in items if item is not None]
    if strict and 0 < len(found) < len(items):
        raise Break(Reason.ERROR, "the arguments of zip differ in length")
    return new_tuple(found) if items and len(found) == len(items) else None


def iterated_dict(iterator: Any) -> Any:
    """The dict that an iterator walks, or None once it is exhausted."""
    parts = gc.get_referents(iterator)
    return parts[0] if parts and issubclass(type(parts[0]), dict) else None


def _refuse_stale_dict(trace: Trace, iterator: Sourced) -> None:
    """Such an iterator reports a copy of its items, which pending writes would leave behind."""
    walked = trace.computed(iterated_dict, iterator)
    if not is_none(trace, walked) and entries_of(trace, walked).written:
        raise Break(Reason.UNKNOWN_OPERAND, "the next item of a dict, after a write")
    if operator.length_hint(iterator.real) > limits.PEEKED_DICT_ITEMS:
        raise Break(Reason.LIMIT, "the next item of a large dict")


def _counter(value: Value) -> Value:
    assert type(value) is Sourced
    value.dynamic = not value.specialised
    return value


def _is_less(trace: Trace, left: Value, right: Value) -> bool:
    return bool(trace.guard_value(pure(trace, operator.lt, [left, right])))


def _row(trace: Trace, array: Value, index: Value) -> Value | None:
    adapter = array_adapter(array)
    if adapter is None:
        raise Break(Reason.UNKNOWN_OPERAND, f"the next item of {name_of(trace.guard_type(array))}")
    if not _is_less(trace, index, array_length(trace, adapter, array)):
        return None
    return record(trace, adapter, operator.getitem, [array, index])


def _item(trace: Trace, container: Value, index: Value) -> Value | None:
    cls = trace.guard_type(container)
    base = next(base for base in _GETTERS.values() if issubclass(cls, base))
    if base is list and items_of(trace, container).written:
        raise Break(Reason.UNKNOWN_OPERAND, "the next item of a list, after a write")
    length = trace.computed(base.__len__, container)
    if not _is_less(trace, index, _counter(length)):
        return None
    item = trace.computed(base.__getitem__, container, index)
    item.checked = True
    return _counter(item) if base is range else item
