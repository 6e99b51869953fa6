"""Dicts, including those that hold the attributes of objects and the globals of modules."""

from __future__ import annotations

import builtins
from collections import OrderedDict
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.reasons import Break, Reason
from graphlift.trace.keys import (
    Token,
    admit_literals,
    is_literal,
    is_new,
    key_index,
    key_ref,
    real_key,
    token_of,
)
from graphlift.trace.lifetimes import note_replaced
from graphlift.trace.recipes import DELETED, KeyedJournal, Part, Recipe, Ref
from graphlift.trace.sequences import Iterated, check_size
from graphlift.trace.shadows import shared
from graphlift.trace.threads import is_update, log_update, read_back
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Sourced, Value, Virtual
from graphlift.trace.warning_state import decides_on_warnings

_MISSING: Any = object()
_BUILTINS = vars(builtins)


class Entries(Iterated):
    """`known` maps tokens to values, or to None for keys that are absent.

    Once `complete`, it holds exactly the dict's keys, in their order.
    """

    __slots__ = ("complete", "history", "journal", "key_refs", "known")

    def __init__(self, owner: Sourced | None) -> None:
        super().__init__(owner)
        self.known: dict[Token, Any] = {}
        self.complete = owner is None
        self.history: list[tuple[Token, bool]] = []  # keys set or deleted while it wasn't complete
        self.journal: KeyedJournal | None = None
        self.key_refs: dict[Token, Ref] | None = None  # None while only literals have been written

    def get(self, trace: Trace, token: Token) -> Value | None:
        found: Value | None = self.known.get(token, _MISSING)
        if found is _MISSING:
            if self.complete:
                return None
            found = self.known[token] = self._read(trace, token)
        elif found is trace.updated:
            read_back(trace)
        return found

    def get_by_source(self, trace: Trace, key: Sourced) -> Value | None:
        """For a key that changes from call to call, while nothing has been written."""
        real = dict.get(self.real, key.real, _MISSING)
        if real is _MISSING:
            trace.require(guards.Contains(self.source, key.source, False))
            return None
        return trace.sourced(sources.dict_item(self.source, key.source), real)

    def set(self, trace: Trace, token: Token, value: Value) -> None:
        if self.iterators and token not in self.known:
            self.refuse_if_iterated()
        if self.source is None or not self._overwrite(trace, token, value):
            self._log(trace, token, value.ref)
        self.known[token] = value

    def _overwrite(self, trace: Trace, token: Token, value: Value) -> bool:
        """Before a write to an older dict. True if it has been logged as an update."""
        old = self.known.get(token)
        if type(token) is str or old is not None:
            note_replaced(trace, old.real if type(old) is Sourced else self._peek(token), value)
        if not is_update(trace, old, value) or not is_literal(token):
            return False
        journal = self._open(trace)
        if journal.has(token):
            return False
        log_update(trace, dict.__getitem__, journal.store, self.source, token)
        return True

    def _peek(self, token: Token) -> object:
        return dict.get(self.real, token) if type(token) is str else None

    def delete(self, trace: Trace, token: Token) -> None:
        """The key must be there."""
        self.refuse_if_iterated()
        self._log(trace, token, DELETED)
        if self.complete:
            del self.known[token]
        else:
            self.known[token] = None

    def whole(self, trace: Trace) -> dict[Token, Value]:
        """Every entry in order, for reading only."""
        if not self.complete:
            ordered = dict.fromkeys(self._entry_keys(trace))
            for token, is_set in self.history:
                if is_set:
                    ordered.setdefault(token)
                else:
                    ordered.pop(token, None)
            for token in ordered:
                ordered[token] = self.known.get(token) or self._read(trace, token, checked=True)
            self.known, self.complete = ordered, True
        return self.known

    def length(self, trace: Trace) -> Value:
        if self.complete or self.history:
            return Constant(len(self.whole(trace)))
        return trace.known(sources.computed(dict.__len__, self.source), dict.__len__(self.real))

    def is_empty(self, trace: Trace) -> bool:
        if not self.complete and not self.history and not dict.__len__(self.real):
            trace.require(guards.Length(self.source, 0))
            trace.values[self.source].checked = True
            self.known, self.complete, self.had_items = {}, True, False
        if self.complete or self.history:
            return not self.whole(trace)
        return not trace.guard_value(trace.computed(bool, self.length(trace)))

    def _read(self, trace: Trace, token: Token, checked: bool = False) -> Value | None:
        index = token
        if type(token) is not str:
            if is_new(token):
                return None
            index, token = key_index(trace, token), real_key(token)
        real = dict.get(self.real, token, _MISSING)
        if real is _MISSING:
            trace.require(guards.Contains(self.source, index, False))
            return None
        value = trace.sourced(sources.dict_item(self.source, index), real)
        value.checked |= checked
        return value

    def _entry_keys(self, trace: Trace) -> list[Token]:
        base: Any = OrderedDict if isinstance(self.real, OrderedDict) else dict
        check_size(dict.__len__(self.real))
        try:
            keys = list(base.__iter__(self.real))
        except KeyError:
            keys = []
        if len(keys) != dict.__len__(self.real):
            raise Break(Reason.UNKNOWN_OPERAND, "an OrderedDict that was written as a plain dict")
        if all(map(is_literal, keys)):
            admit_literals(trace, keys)
            trace.require(guards.Keys(self.source, tuple(keys)))
            return keys
        trace.require(guards.Length(self.source, len(keys)))
        return [
            token_of(trace, trace.known(sources.dict_key(self.source, at), key))
            for at, key in enumerate(keys)
        ]

    def _open(self, trace: Trace) -> KeyedJournal:
        if self.journal is None:
            if self.real is _BUILTINS:  # The rest of this capture needs them as they are.
                raise Break(Reason.UNKNOWN_OPERAND, "a builtin is replaced")
            if isinstance(self.real, OrderedDict):
                journal = KeyedJournal(OrderedDict.__setitem__, remove_ordered_item)
            else:
                journal = KeyedJournal(dict.__setitem__, remove_item)
            self.journal = self.open(trace, journal)
            self.had_items = dict.__len__(self.real) > 0
        return self.journal

    def _log(self, trace: Trace, token: Token, ref: Any) -> None:
        if self.source is not None and decides_on_warnings(self.real, token):
            raise Break(Reason.UNKNOWN_OPERAND, "a setting of warnings is written")
        journal = self.journal or self._open(trace)
        if not self.complete:
            self.history.append((token, ref is not DELETED))
        key = token
        if self.key_refs is not None or (type(token) is not str and not is_literal(token)):
            key = self._key_ref(trace, journal, token, removes=ref is DELETED)
        journal.log.append((trace.time, key, ref))

    def _key_ref(self, trace: Trace, journal: KeyedJournal, token: Token, removes: bool) -> Ref:
        """Equal keys may be different objects. The journal knows each by the one that was bound."""
        if self.key_refs is None:
            self.key_refs = {}
            for _, key, ref in journal.log:
                if ref is DELETED:
                    self.key_refs.pop(key, None)
                else:
                    self.key_refs.setdefault(key, key)
        if token not in self.key_refs:
            self.key_refs[token] = key_ref(trace, token)
        return self.key_refs.pop(token) if removes else self.key_refs[token]


def is_reserved(real: Any, key: Token) -> bool:
    """Whether a write to this entry of an older dict is a break."""
    return real is _BUILTINS or decides_on_warnings(real, key)


def entries_of(trace: Trace, value: Value) -> Entries:
    """The shadow of a dict, or of an instance of a subclass."""
    if type(value.shadow) is Entries:
        return value.shadow
    if type(value) is not Sourced:
        raise Break(Reason.DATA_DEPENDENT_METADATA)
    shadow = value.shadow = shared(trace, value, "entries", Entries)
    return shadow


def give_entries(virtual: Virtual, base: Any = dict) -> Virtual:
    shadow = virtual.shadow = Entries(None)
    shadow.journal = KeyedJournal(base.__setitem__, None)
    virtual.ref.keep(shadow.journal)
    return virtual


def new_dict(trace: Trace, entries: dict[Token, Value] | None = None) -> Virtual:
    virtual = give_entries(Virtual(dict, Recipe(dict, ())))
    if entries:
        shadow = virtual.shadow
        assert type(shadow) is Entries
        for token, value in entries.items():
            shadow.set(trace, token, value)
    return virtual


def attribute_dict(trace: Trace, instance: Value) -> Value:
    """The `__dict__` of an object whose class gives it one."""
    if type(instance) is Virtual:
        if instance.attributes is None:
            recipe = Recipe(instance_dict, (instance.ref,))
            instance.attributes = give_entries(Virtual(dict, recipe))
            instance.ref.keep(Part(recipe))
        return instance.attributes
    if type(instance) is not Sourced:
        raise Break(Reason.UNKNOWN_OPERAND, "the attributes of a constant")
    source = sources.instance_dict(instance.source)
    found = trace.values.get(source)
    if found is None:
        found = trace.known(source, source.step.fetch(instance.real))
        if type(found.real) is not dict:
            trace.guard_type(found)
    return found


def attributes_of(trace: Trace, instance: Value) -> Entries:
    if type(instance) is not Sourced:
        return entries_of(trace, attribute_dict(trace, instance))
    if instance.attributes is None:
        instance.attributes = attribute_dict(trace, instance)
    shadow = instance.attributes.shadow
    return shadow if type(shadow) is Entries else entries_of(trace, instance.attributes)


def instance_dict(instance: Any) -> dict[Any, Any]:
    """The `__dict__` of an object whose class doesn't redefine that name."""
    attributes: dict[Any, Any] = object.__getattribute__(instance, "__dict__")
    return attributes


def remove_item(owner: dict[Any, Any], key: Any) -> None:
    dict.pop(owner, key, None)


def remove_ordered_item(owner: OrderedDict[Any, Any], key: Any) -> None:
    if dict.__contains__(owner, key):
        OrderedDict.__delitem__(owner, key)
