"""Lists, deques and tuples."""

from __future__ import annotations

import collections
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift import limits
from graphlift.reasons import Break, Reason
from graphlift.trace.lifetimes import note_replaced
from graphlift.trace.members import lift_part
from graphlift.trace.recipes import Recipe, SequenceJournal
from graphlift.trace.shadows import Cursor, HeapShadow, shared
from graphlift.trace.threads import is_update, log_update, read_back
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Shadow, Sourced, Value, Virtual
from graphlift.trace.warning_state import refuse_warning_log
from graphlift_sources import Source


def check_size(count: int) -> int:
    if count > limits.CONTAINER_ITEMS:
        raise Break(Reason.LIMIT, f"a container of {count} items")
    return count


class Iterated(HeapShadow):
    """A container whose iterators fail once it changes. Such a change is left to CPython."""

    __slots__ = ("iterators",)

    def __init__(self, owner: Sourced | None) -> None:
        super().__init__(owner)
        self.iterators: list[weakref.ref[Virtual]] | tuple[()] = ()

    def watch(self, iterator: Virtual) -> None:
        self.iterators = [*(ref for ref in self.iterators if ref()), weakref.ref(iterator)]

    def refuse_if_iterated(self) -> None:
        for ref in self.iterators:
            iterator = ref()
            if iterator and isinstance(iterator.shadow, Cursor) and not iterator.shadow.done:
                raise Break(Reason.ERROR, "a container changes while it is iterated")


class Items(Iterated):
    """A list or a deque. Until its items are needed whole, appends need no guard on its length."""

    __slots__ = ("base", "items", "journal", "tail")

    def __init__(self, owner: Sourced | None, base: Any = None) -> None:
        super().__init__(owner)
        self.base = base or (list if isinstance(self.real, list) else collections.deque)
        self.items: list[Value] | collections.deque[Value] | None = None
        self.tail: list[Value] = []
        self.journal: SequenceJournal | None = None

    def whole(self, trace: Trace) -> Sequence[Value]:
        """The items, for reading only."""
        if self.items is None:
            trace.refuse_at_restless_line("a length")
            reals = list(self.base.__iter__(self.real)) if check_size(self._count()) else []
            trace.require(guards.Length(self.source, len(reals)))
            items = [trace.known(self._source(at), real) for at, real in enumerate(reals)]
            journal = self._journal(trace, opened=False)
            journal.initial = [item.ref for item in items]
            if self.base is list:
                self.items = items + self.tail
            else:
                maxlen = sources.field(self.source, collections.deque.__dict__["maxlen"])
                journal.maxlen = trace.guard_value(trace.known(maxlen, self.real.maxlen))
                self.items = collections.deque(items + self.tail, journal.maxlen)
        return self.items

    def length(self, trace: Trace) -> Value:
        if self.items is not None or (self.tail and self.base is not list):
            return Constant(len(self.whole(trace)))
        length = trace.known(sources.computed(self.base.__len__, self.source), self._count())
        if not self.tail:
            return length
        total = trace.computed(operator.add, length, Constant(len(self.tail)))
        total.checked = True
        return total

    def item(self, trace: Trace, index: int) -> Value | None:
        """None if the index is out of range."""
        if self.items is None:
            if -len(self.tail) <= index < 0 and self.base is list:
                return self.tail[index]
            in_place = not self.tail or (index >= 0 and self.base is list)
            if in_place and -self._count() <= index < self._count():
                return trace.sourced(self._source(index), self.base.__getitem__(self.real, index))
        items = self.whole(trace)
        found = items[index] if -len(items) <= index < len(items) else None
        if found is trace.updated:
            read_back(trace)
        return found

    def change(self, trace: Trace, method: str, *args: Any) -> Value | None:
        """Call a method that is known not to raise. Arguments may be values or lists of them."""
        if self.iterators:
            self.refuse_if_iterated()
        if self.items is None and method in ("append", "extend"):
            result: Value | None = getattr(self.tail, method)(*args)
        else:
            result = getattr(self.whole(trace), method)(*args)
        self._journal(trace, opened=True).log.append((trace.time, method, tuple(map(_refs, args))))
        return result

    def assign(self, trace: Trace, index: int, value: Value) -> None:
        """The index must be in range."""
        items = self.whole(trace)
        if self.source is not None:
            old, journal = items[index], self._journal(trace, opened=True)
            if type(old) is Sourced:
                note_replaced(trace, old.real, value)
                old = trace.values.get(self._source(index), old)  # It may be read from the end.
            if is_update(trace, old, value) and not journal.log:
                journal.is_complete = False
                log_update(trace, self.base.__getitem__, self.base.__setitem__, self.source, index)
                items[index] = value  # type: ignore[index]
                return
        self.change(trace, "__setitem__", index, value)

    def _journal(self, trace: Trace, opened: bool) -> SequenceJournal:
        if self.journal is None:
            self.journal = SequenceJournal(self.base, None, is_new=False)
        if opened and not self.written and self.source is not None:
            self.open(trace, self.journal)
        return self.journal

    def _count(self) -> int:
        return self.base.__len__(self.real)

    def _source(self, index: int) -> Source:
        if self.base is list:
            return sources.list_item(self.source, index)
        return sources.computed(self.base.__getitem__, self.source, sources.constant(index))


def _refs(argument: Any) -> Any:
    if type(argument) is list:
        return [value.ref for value in argument]
    return argument.ref if isinstance(argument, Value) else argument


def items_of(trace: Trace, value: Value) -> Items:
    """The shadow of a list or deque, or of an instance of a subclass."""
    if type(value) is Sourced:
        refuse_warning_log(trace, value.real)
    if type(value.shadow) is Items:
        return value.shadow
    assert type(value) is Sourced
    shadow = value.shadow = shared(trace, value, "items", Items)
    return shadow


def give_items(virtual: Virtual, base: Any, values: list[Value]) -> Virtual:
    shadow = virtual.shadow = Items(None, base)
    shadow.items = values if base is list else collections.deque(values)
    shadow.journal = SequenceJournal(base, [value.ref for value in values], is_new=True)
    virtual.ref.keep(shadow.journal)
    return virtual


def new_list(values: Sequence[Value]) -> Virtual:
    return give_items(Virtual(list, Recipe(list, ())), list, list(values))


class _TupleItems(list[Value], Shadow):
    """The items of a tuple that was there on entry, whose length is guarded."""

    __slots__ = ()


def tuple_items(trace: Trace, value: Value) -> Sequence[Value]:
    """The items of a tuple, or of an instance of a subclass."""
    if type(value) is Virtual:
        return value.parts
    if type(value.shadow) is _TupleItems:
        return value.shadow
    real = value.real
    if type(value) is Constant:
        return [lift_part(trace, item) for item in tuple.__iter__(real)]
    if type(value) is not Sourced:
        raise Break(Reason.DATA_DEPENDENT_METADATA)
    trace.refuse_at_restless_line("a length")
    trace.require(guards.Length(value.source, check_size(tuple.__len__(real))))
    items = enumerate(tuple.__iter__(real))
    known = [trace.known(sources.tuple_item(value.source, at), item) for at, item in items]
    shadow = value.shadow = _TupleItems(known)
    return shadow
