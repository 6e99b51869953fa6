"""`functools.lru_cache`.

A hit is a guarded read of the cache, and the call is still made, for its counts and order. A miss
interprets the function, and storing its result is an effect. A changing int in a key stays a
run-time value: the guard pass builds the key, and looks it up.

An exported program is only a graph. It leaves the cache alone, and computes what isn't a constant.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift import limits
from graphlift.bytecode.code import code_of
from graphlift.interp.attributes import descriptor_getter
from graphlift.interp.calls import bound_method
from graphlift.interp.functions import run
from graphlift.interp.registry import Result, rule
from graphlift.introspection import peek_member
from graphlift.reasons import Break, Reason
from graphlift.recorder.scalars import pure
from graphlift.rules.cached_sizes import changing_ints, free_sizes, is_plain_tuple
from graphlift.standins import lru_cache as standins
from graphlift.standins.lru_cache import Cached, Parts, parts_of
from graphlift.trace.concrete import peek_type
from graphlift.trace.identity import is_none
from graphlift.trace.keys import Token, is_address, is_new, key_index, key_value, real_key, token_of
from graphlift.trace.mappings import entries_of, new_dict
from graphlift.trace.recipes import Recipe, call_with
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    NONE,
    NUMBERS,
    Constant,
    Keywords,
    Output,
    Sourced,
    Value,
    new_tuple,
    refs,
)
from graphlift_sources import Source

_NEVER_AN_INT = [peek_member(cls, "__eq__") for cls in (object, str, bytes, tuple, type(None))]
_OWN_METHODS = frozenset({"cache_info", "cache_clear"})  # They would see a miss counted late.


@dataclasses.dataclass
class _Uses:
    """What the trace has done to one cache."""

    stored: list[tuple[Token, Value]] = dataclasses.field(default_factory=list)
    found: set[Value] = dataclasses.field(default_factory=set)  # results that were there on entry
    misses: int = 0


class _Caches(dict[int, _Uses]):
    """By the cache's id."""

    def of(self, real: Any) -> _Uses:
        return self.setdefault(id(real), _Uses())


@descriptor_getter(Cached)
def bind_cached(trace: Trace, member: Value, instance: Value, _: Value) -> Result:
    return member if is_none(trace, instance) else bound_method(member, instance)


@rule(Cached.__call__, keywords=True)
def call_cached(trace: Trace, cached: Value, /, *args: Value, **kwargs: Value) -> Result | None:
    real = trace.guard_identity(cached)
    parts = parts_of(real)
    if type(parts.table) is not dict or parts.function is not vars(real).get("__wrapped__"):
        return None
    if real.cache_parameters()["maxsize"] == 0:
        return None
    uses, key = trace.state(_Caches).of(real), _key(trace, real, parts, args, kwargs)
    if (found := _look_up(trace, cached, uses, parts.table, key)) is not None:
        if trace.policy.exported is None:
            packed = new_tuple(args), new_dict(trace, kwargs)
            trace.act(Recipe(call_with, (cached.ref, *refs(packed)), late=True), *packed)
        return found
    function = parts.function
    if type(function) is not FunctionType or not _OWN_METHODS.isdisjoint(
        function.__code__.co_names
    ):
        return None
    if (code := code_of(function.__code__)).is_generator or code.is_coroutine:
        return None
    if uses.misses >= limits.CACHE_MISSES:
        raise Break(Reason.LIMIT, "too many misses of one cache")
    uses.misses += 1
    wrapped = trace.known(sources.weak(function), function)
    return run(trace, standins.call_and_store, cached, wrapped, *args, **kwargs)


@rule(standins.finish_miss)
def finish_miss(
    trace: Trace, cached: Value, function: Value, result: Value, args: Value, kwargs: Value
) -> Value:
    real, named = trace.guard_identity(cached), entries_of(trace, kwargs).whole(trace)
    key = _key(trace, real, parts_of(real), tuple_items(trace, args), named)
    uses = trace.state(_Caches).of(real)
    if not uses.misses or _stored(trace, uses, key) is not None:
        raise Break(Reason.UNKNOWN_CALL, "a cache that has changed during a miss")
    uses.stored.append((key, result))
    given = cached, function, result, args, kwargs
    if trace.policy.exported is None:
        trace.act(Recipe(standins.store, refs(given), late=True), *given)
    return NONE


@rule(standins.count_miss)
def count_miss(trace: Trace, cached: Value, function: Value) -> Value:
    if trace.policy.exported is None:
        trace.act(Recipe(standins.count_miss, (cached.ref, function.ref), late=True))
    return NONE


def _key(trace: Trace, real: Any, parts: Parts, args: Sequence[Value], kwargs: Keywords) -> Token:
    positional = [_token(trace, value) for value in args]
    named = {name: _token(trace, value) for name, value in kwargs.items()}
    mark = token_of(trace, trace.embed(parts.mark)) if kwargs else None
    given, typed = [*args, *kwargs.values()], None
    if real.cache_parameters()["typed"]:
        typed = [token_of(trace, trace.class_value(trace.guard_type(one))) for one in given]
    return standins.make_key(positional, named, mark, list(map(peek_type, given)), typed)


def _token(trace: Trace, value: Value, depth: int = 0) -> Token:
    """As `token_of`, but a changing int is its own token, as an `id()` is."""
    cls = peek_type(value)
    if cls is int and type(value) is Sourced and value.dynamic and not is_address(trace, value):
        trace.guard_type(value)
        return value
    if is_plain_tuple(cls) and type(value) is not Output and depth < limits.NESTING:
        trace.guard_type(value)
        items = trace.walk(tuple_items(trace, value))
        return tuple([_token(trace, item, depth + 1) for item in items])
    return token_of(trace, value, depth)


def _look_up(
    trace: Trace, cached: Value, uses: _Uses, table: dict[Any, Any], key: Token
) -> Value | None:
    """The result that the cache has by now. One that a miss may have evicted is a break."""
    capacity, found = cached.real.cache_parameters()["maxsize"], _stored(trace, uses, key)
    is_stored = found is not None
    if found is None and not is_new(key):
        found = _on_entry(trace, table, key, capacity)
    if found is None or capacity is None:
        return found
    used = len(uses.stored) + len(uses.found)
    if is_stored or found in uses.found:
        is_lost = used > capacity
    else:
        uses.found.add(found)
        operands = cached, found, Constant(used)
        is_lost = bool(uses.stored) and trace.guard_value(
            trace.computed(standins.may_evict, *operands)
        )
    if is_lost and uses.stored:
        raise Break(Reason.UNKNOWN_CALL, "a full cache, after a miss")
    return found


def _on_entry(
    trace: Trace, table: dict[Any, Any], key: Token, capacity: int | None
) -> Value | None:
    owner, index, real = trace.embed(table).source, key_index(trace, key), real_key(key)
    index = index if type(index) is Source else sources.constant(index)
    if trace.policy.exported is not None and (changing_ints(key) or real not in table):
        return None
    if changing_ints(key):  # Many such calls could hit and miss in ever new patterns.
        trace.refuse_at_restless_line("the key of a cache")
        trace.require(
            guards.Equals(sources.computed(operator.contains, owner, index), real in table)
        )
    elif real not in table:
        trace.require(guards.Contains(owner, index, False))
    if real not in table:
        return None
    read = operator.getitem if capacity is None else standins.linked_result
    is_known = (source := sources.computed(read, owner, index)) in trace.values
    result = trace.sourced(source, read(table, real))
    if changing_ints(key) and not is_known:
        free_sizes(trace, table, read, key, result)
    return result


def _stored(trace: Trace, uses: _Uses, key: Token) -> Value | None:
    for other, result in uses.stored:
        pairs: list[list[Value]] = []
        if _may_equal(trace, key, other, pairs) and all(
            trace.guard_value(pure(trace, operator.eq, pair)) for pair in pairs
        ):
            return result
    return None


def _may_equal(trace: Trace, left: Token, right: Token, pairs: list[list[Value]]) -> bool:
    """Whether two keys are equal if each of the pairs of numbers is, which it adds."""
    if isinstance(left, tuple) and isinstance(right, tuple):
        parts = zip(left, right, strict=True)
        return len(left) == len(right) and all(_may_equal(trace, *two, pairs) for two in parts)
    if left is right or Sourced not in (type(left), type(right)):
        return left in {right}
    if any(type(token) is not Sourced and type(token) not in NUMBERS for token in (left, right)):
        other = right if type(left) is Sourced else left
        if peek_member(type(other), "__eq__") in _NEVER_AN_INT:
            return False
        raise Break(Reason.CUSTOM_KEY, "it may equal an int")
    pairs.append([key_value(trace, left), key_value(trace, right)])
    return True
