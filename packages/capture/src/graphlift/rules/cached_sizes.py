"""Which ints of a cached result follow the changing ints of its key.

The cache's other entries tell. Learning it from misses would take one capture for each link of a
chain in which one result sizes the array whose shape is the next key. What is found only chooses
between a constant and a run-time value.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphlift import limits
from graphlift.recorder.scalars import pure
from graphlift.trace.keys import Token, is_literal, is_value_type, real_key
from graphlift.trace.mappings import entries_of
from graphlift.trace.sequences import items_of, tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import Sourced, Value


class _Peer(NamedTuple):
    """An entry whose key differs only in the changing ints."""

    ints: list[int]
    result: Any  # or a part of it


def changing_ints(key: Token) -> list[Sourced]:
    if type(key) is tuple:
        return [value for part in key for value in changing_ints(part)]
    return [key] if type(key) is Sourced else []


def free_sizes(
    trace: Trace, table: dict[Any, Any], read: Callable[..., Any], key: Token, result: Value
) -> None:
    """`read(table, key)` gives a result."""
    peers: list[_Peer] = []
    for other in itertools.islice(reversed(list(table)), limits.COMPARED_ENTRIES):
        ints: list[int] = []
        if _matches(key, other, ints):
            try:
                peers.append(_Peer(ints, read(table, other)))
            except KeyError:  # Another thread has evicted it.
                continue
    _free(trace, changing_ints(key), result, peers, 0)


def _matches(token: Token, real: Any, ints: list[int]) -> bool:
    """It adds the ints that stand where the token has changing ones, and runs no user code."""
    if type(token) is Sourced:
        ints.append(real)
        return type(real) is int
    if type(token) is tuple:
        is_alike = is_plain_tuple(type(real)) and len(real) == len(token)
        return is_alike and all(_matches(*pair, ints) for pair in zip(token, real, strict=True))
    return real is real_key(token) or (is_literal(token) and is_literal(real) and real == token)


def is_plain_tuple(cls: type) -> bool:
    """Whether, as a key, it equals the tuple of its items."""
    return cls is tuple or (issubclass(cls, tuple) and is_value_type(cls))


def _free(
    trace: Trace, ints: Sequence[Sourced], value: Value, peers: Sequence[_Peer], depth: int
) -> None:
    real = value.real
    peers = [peer for peer in peers if type(peer.result) is type(real)]
    if type(value) is not Sourced or depth > limits.FOLDED_NESTING:
        return
    if type(real) is int:
        if not value.specialised and any(peer.result != real for peer in peers):
            value.dynamic = True
            _equate(trace, ints, value, peers)
        return
    own, others = _items(real), [(peer.ints, _items(peer.result)) for peer in peers]
    alike = [(key, items) for key, items in others if items.keys() == own.keys()]
    if all(items[place] is own[place] for _, items in alike for place in own):
        return
    for place, item in _values(trace, value).items():
        if place in own:
            _free(trace, ints, item, [_Peer(key, items[place]) for key, items in alike], depth + 1)


def _equate(trace: Trace, ints: Sequence[Sourced], value: Value, peers: Sequence[_Peer]) -> None:
    """An int that is a size of the key in every entry is guarded as that size: they are one."""
    for at, part in enumerate(ints):
        is_copy = part.real == value.real and all(peer.ints[at] == peer.result for peer in peers)
        if is_copy and part.source in trace.sizes:
            pure(trace, operator.eq, [value, part])
            return


def _items(real: Any) -> dict[Any, Any]:
    """Those of a small plain container, by index or by key."""
    base: Any = tuple if issubclass(type(real), tuple) else type(real)
    if base not in (tuple, list, dict) or base.__len__(real) > limits.LITERAL_PARTS:
        return {}
    if base is dict:
        return dict(real) if all(map(is_literal, real)) else {}
    return dict(enumerate(base.__iter__(real)))


def _values(trace: Trace, value: Value) -> dict[Any, Value]:
    cls = trace.guard_type(value)
    if cls is dict:
        return dict(entries_of(trace, value).whole(trace))
    items = items_of(trace, value).whole(trace) if cls is list else tuple_items(trace, value)
    return dict(enumerate(items))
