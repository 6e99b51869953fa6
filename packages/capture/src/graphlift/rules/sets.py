"""Sets and frozensets, and the keys of dicts where they act as sets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphlift.bytecode import primitives
from graphlift.interp.functions import interpret_as, run
from graphlift.interp.iteration import is_iterable, listed, over
from graphlift.interp.registry import RICH_COMPARISONS, Result, methods, rule, rule_for_each
from graphlift.reasons import Break, Reason
from graphlift.rules.dict_views import viewed
from graphlift.standins import sets as standins
from graphlift.trace.exceptions import thrown
from graphlift.trace.keys import key_value, token_of
from graphlift.trace.mappings import entries_of
from graphlift.trace.recipes import Recipe
from graphlift.trace.sets import Operand, listed_operand, members_of, new_set
from graphlift.trace.threads import refuse_take
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    EMPTY,
    FALSE,
    NONE,
    NOT_IMPLEMENTED,
    TRUE,
    Constant,
    Value,
    boolean,
)

_KEYS: Any = type({}.keys())

_SETS = (set, frozenset)
_OPERATORS = "__or__ __and__ __sub__ __xor__ __ror__ __rand__ __rsub__ __rxor__"
_UPDATES = "update difference_update intersection_update symmetric_difference_update"
_QUESTIONS = "union intersection difference symmetric_difference issubset issuperset isdisjoint"


def _is_set(trace: Trace, value: Value) -> bool:
    return issubclass(trace.guard_type(value), set | frozenset)


def operand_of(trace: Trace, value: Value) -> Operand | None:
    """A builtin container as the same type of container of tokens. None for other iterables."""
    if _is_set(trace, value):
        return members_of(trace, value).operand(trace)
    is_view = issubclass(value.cls, _KEYS)
    if is_view or value.cls is dict:
        entries = entries_of(trace, viewed(trace, value) if is_view else value).whole(trace)
        keys = Recipe(dict.fromkeys, (listed_operand(trace, list(entries)).ref,))
        if is_view:
            return Operand(entries.keys(), Recipe(dict.keys, (keys,)))
        return Operand(entries, keys)
    items = listed(trace, value)
    return None if items is None else listed_operand(trace, [token_of(trace, v) for v in items])


def _operands(trace: Trace, values: Sequence[Value]) -> list[Operand] | None:
    """One set gives one operand, however often it comes: CPython takes shortcuts for that."""
    keys = [members_of(trace, value) if _is_set(trace, value) else value for value in values]
    found = {key: operand_of(trace, value) for key, value in zip(keys, values, strict=True)}
    operands = [operand for key in keys if (operand := found[key]) is not None]
    return operands if len(operands) == len(values) else None


def _unordered(trace: Trace, value: Value) -> Any:
    """The tokens, for a question whose answer doesn't depend on their order."""
    if _is_set(trace, value):
        return members_of(trace, value).whole(trace)
    operand = operand_of(trace, value)
    return operand and operand.tokens


def _lazily(trace: Trace, method: Any, value: Value, others: Sequence[Value]) -> Result | None:
    """Iterables that run code. Some methods stop early, or keep what came before an error."""
    if not all(is_iterable(trace, other) for other in others):
        return None
    if any(_is_set(trace, other) and other.cls not in _SETS for other in others):
        return None  # CPython reads its members past any `__iter__`.
    if method.__name__ in ("isdisjoint", "issuperset"):
        wanted = boolean(method.__name__ == "issuperset")
        contains = Constant(method.__objclass__.__contains__)
        return run(trace, standins.has_each, contains, value, others[0], wanted)
    if method is set.update or method is set.difference_update:
        change = Constant(set.add if method is set.update else set.discard)
        return run(trace, standins.change_by_each, change, value, *others)
    if len(others) > 1 or method.__name__.startswith(("intersection", "issubset")):
        return None
    return run(trace, standins.of_keys, Constant(method), others[0], value)


@rule(standins.is_plain_key)
def is_plain_key(trace: Trace, item: Value) -> Value:
    try:
        token_of(trace, item)
    except Break:
        return FALSE
    return TRUE


@rule(standins.with_the_rest)
def with_the_rest(trace: Trace, *args: Value) -> Value:
    raise Break(Reason.CUSTOM_KEY, "an item of a set")


@rule(primitives.build_set)
def build(trace: Trace, *items: Value) -> Value:
    return new_set(set, listed_operand(trace, [token_of(trace, item) for item in items]))


@rule_for_each(set, frozenset)
def construct(cls: Any, trace: Trace, items: Value = EMPTY) -> Result:
    if cls is frozenset and trace.guard_type(items) is frozenset:
        return items
    operand = operand_of(trace, items)
    if operand is not None:
        return new_set(cls, operand)
    if cls is set:
        return run(trace, standins.of_each, items)
    return run(trace, standins.of_keys, Constant(cls), items)


@rule(*methods(_SETS, "__len__"))
def length(trace: Trace, value: Value) -> Value:
    shadow = members_of(trace, value)
    if shadow.tokens is None and not shadow.written:
        return trace.computed(shadow.base.__len__, value)
    return Constant(len(shadow.whole(trace)))


@rule(*methods(_SETS, "__contains__"))
def contains(trace: Trace, value: Value, item: Value) -> Value:
    return boolean(members_of(trace, value).has(trace, token_of(trace, item)))


@rule(*methods(_SETS, "__iter__"))
def iterate(trace: Trace, value: Value) -> Value:
    shadow = members_of(trace, value)
    items = [key_value(trace, token) for token in shadow.in_order(trace)]
    iterator = over(type(iter(set())), shadow.base.__iter__, value, items)
    shadow.watch(iterator)
    return iterator


@rule_for_each(set.add, set.discard)
def put(method: Any, trace: Trace, value: Value, item: Value) -> Value:
    members_of(trace, value).put(trace, token_of(trace, item), present=method is set.add)
    return NONE


@rule(set.remove)
def remove(trace: Trace, value: Value, item: Value) -> Value:
    refuse_take(trace, value)
    if not members_of(trace, value).has(trace, token_of(trace, item)):
        raise thrown(KeyError, item)
    return put(set.discard, trace, value, item)


@rule(set.clear)
def clear(trace: Trace, value: Value) -> Value:
    refuse_take(trace, value)
    members_of(trace, value).change(trace, set.clear)
    return NONE


@rule(set.pop)
def pop(trace: Trace, value: Value) -> Value | None:
    """A real set resumes its search where the last `pop` ended, which we can't read."""
    refuse_take(trace, value)
    shadow = members_of(trace, value)
    if shadow.source is not None and len(shadow.whole(trace)) > 1:
        return None
    if not shadow.in_order(trace):
        raise thrown(KeyError, "pop from an empty set")
    return key_value(trace, shadow.change(trace, set.pop))


interpret_as(set.__init__, standins.initialise_set)


def _fits(method: Any, others: Sequence[Value]) -> bool:
    """Whether the method takes that many arguments."""
    empty: object = {}.keys() if method.__objclass__ is _KEYS else method.__objclass__()
    try:
        method(empty, *[()] * len(others))
    except TypeError:
        return False
    return True


@rule_for_each(*methods(set, f"{_UPDATES} __ior__ __iand__ __isub__ __ixor__"))
def update(method: Any, trace: Trace, value: Value, *others: Value) -> Result | None:
    is_operator = method.__name__.startswith("__")
    if not _fits(method, others):
        return None
    if is_operator and not _is_set(trace, others[0]):
        return NOT_IMPLEMENTED
    shadow = members_of(trace, value)
    if any(_is_set(trace, other) and members_of(trace, other) is shadow for other in others):
        if len(others) > 1:
            return None
        shadow.change(trace, lambda members: method(members, members))
        return value if is_operator else NONE
    if (operands := _operands(trace, others)) is None:
        return _lazily(trace, method, value, others)
    shadow.change(trace, set.update if method is set.__ior__ else method, operands)
    return value if is_operator else NONE


@rule_for_each(*methods((*_SETS, _KEYS), f"{_QUESTIONS} copy {_OPERATORS} {RICH_COMPARISONS}"))
def combine(method: Any, trace: Trace, value: Value, *others: Value) -> Result | None:
    name, is_view = method.__name__, method.__objclass__ is _KEYS
    is_question = name.startswith("is") or name in RICH_COMPARISONS.split()
    takes_sets = name.startswith("__") and not is_view
    if not _fits(method, others):
        return None
    if takes_sets and not _is_set(trace, others[0]):
        return NOT_IMPLEMENTED
    if (is_view or name == "isdisjoint") and any(
        _is_set(trace, other) and other.cls not in _SETS for other in others
    ):
        return None  # These ask a subclass for its members.
    if name == "copy" and value.cls is frozenset:
        return value
    if is_question:
        ours, theirs = _unordered(trace, value), _unordered(trace, others[0])
        if theirs is not None:
            answer = method(ours, theirs)
            return NOT_IMPLEMENTED if answer is NotImplemented else boolean(answer)
    elif (operands := _operands(trace, [value, *others])) is not None:
        return new_set(method, *operands)
    return None if is_view else _lazily(trace, method, value, others)
