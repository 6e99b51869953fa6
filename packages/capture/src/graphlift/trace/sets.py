"""Sets and frozensets.

A set's order depends on its history. So its shadow is a real set of tokens with the same history,
and a later call builds it by going through that history again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.introspection import peek_member
from graphlift.reasons import Break, Reason
from graphlift.trace.keys import (
    Token,
    Tokens,
    admit_literals,
    guard_hash,
    is_literal,
    is_new,
    is_own_token,
    key_index,
    key_ref,
    real_key,
    token_of,
)
from graphlift.trace.members import lift_part
from graphlift.trace.recipes import CallJournal, Recipe, Ref, pack
from graphlift.trace.sequences import check_size, tuple_items
from graphlift.trace.shadows import shared
from graphlift.trace.trace import Trace
from graphlift.trace.values import Constant, Sourced, Value, Virtual


class Operand(NamedTuple):
    """A collection of tokens, and a ref for that collection of keys as it is now."""

    tokens: Any
    ref: Ref


class Members(Tokens):
    """For a set that was there on entry, `tokens` is None until the members are needed whole."""

    __slots__ = ("base", "changes", "history", "journal", "lent", "ordered", "origin")

    def __init__(self, owner: Sourced | None) -> None:
        super().__init__(owner)
        self.base: Any = frozenset if isinstance(self.real, frozenset) else set
        self.tokens = None
        self.origin: Ref = None  # materialises a virtual set as it was before its writes
        self.ordered: list[Token] = []  # the order on entry
        self.lent = False  # whether a recipe reads the real set, so it must stay as it is
        self.changes: dict[Token, bool] = {}
        self.history: list[tuple[Token, bool]] = []  # the same in order, as equal keys may differ
        self.journal: CallJournal | None = None

    def has(self, trace: Trace, token: Token) -> bool:
        if self.tokens is not None:
            return token in self.tokens
        if token in self.changes:
            return self.changes[token]
        if is_new(token):
            return False
        present: bool = self.base.__contains__(self.real, real_key(token))
        trace.require(guards.Contains(self.source, key_index(trace, token), present))
        return present

    def whole(self, trace: Trace) -> Any:
        """The set of tokens, for reading only."""
        if self.tokens is None:
            check_size(self.base.__len__(self.real))
            iterator = sources.computed(self.base.__iter__, self.source)
            keys = tuple(self.base.__iter__(self.real))
            listed = trace.known(sources.computed(tuple, iterator), keys)
            if all(map(is_literal, keys)):
                admit_literals(trace, keys)
                self.ordered = list(trace.guard_value(listed))
                tokens = self.base(self.real)
            else:
                self.ordered = [token_of(trace, item) for item in tuple_items(trace, listed)]
                tokens = self.base(self.ordered)
            for token, present in self.history:
                (tokens.add if present else tokens.discard)(token)
            self.tokens = tokens
        return self.tokens

    def in_order(self, trace: Trace) -> list[Token]:
        tokens = self.whole(trace)
        if self.source is not None and not self.written:
            return self.ordered
        if len(tokens) > 1:
            if self.source is not None:
                raise Break(Reason.UNKNOWN_OPERAND, "the order of a set that has just changed")
            if not all(guard_hash(trace, token) for token in tokens):
                raise Break(Reason.UNKNOWN_OPERAND, "the order of a set of new objects")
        return list(tokens)

    def operand(self, trace: Trace) -> Operand:
        """For making another set, whose order depends on the layout of this one."""
        tokens = self.whole(trace)
        if self.source is not None:
            if self.written or not all(map(is_own_token, self.ordered)):
                raise Break(Reason.UNKNOWN_OPERAND, "the order of a set that has just changed")
            size = sources.computed(self.base.__sizeof__, self.source)
            trace.guard_value(trace.known(size, self.base.__sizeof__(self.real)))
            if peek_member(type(self.real), "__iter__") is not self.base.__iter__:
                raise Break(Reason.UNKNOWN_OPERAND, "the order of an instance of a subclass")
            self.lent = True
            return Operand(self.real, self.source)
        if self.journal is None:
            return Operand(tokens, self.origin)
        steps = [Recipe(pack, (method, *args)) for _, method, args in self.journal.log]
        start = Recipe(self.origin.make, self.origin.args)
        return Operand(tokens, Recipe(_replayed, (start, *steps)))

    def put(self, trace: Trace, token: Token, present: bool) -> None:
        self._refuse_if_lent()
        if self.iterators and self.has(trace, token) != present:
            self.refuse_if_iterated()
        method: Callable[..., None] = set.add if present else set.discard
        if self.tokens is None:
            self.changes[token] = present
            self.history.append((token, present))
        else:
            method(self.tokens, token)
        self._log(trace, method, key_ref(trace, token))

    def change(self, trace: Trace, method: Any, operands: Sequence[Operand] = ()) -> Any:
        """Call a method of `set` that is known not to raise."""
        self._refuse_if_lent()
        self.refuse_if_iterated()
        result = None
        if self.tokens is None and method is set.update:
            added = [(token, True) for operand in operands for token in operand.tokens]
            self.changes.update(added)
            self.history += added
        elif self.tokens is None and method is set.clear:
            self.tokens = set()
        else:
            result = method(self.whole(trace), *[operand.tokens for operand in operands])
        self._log(trace, method, *[operand.ref for operand in operands])
        return result

    def _refuse_if_lent(self) -> None:
        if self.lent:
            raise Break(Reason.UNKNOWN_OPERAND, "a set changes after another was made of it")

    def _log(self, trace: Trace, method: Callable[..., Any], *args: Ref) -> None:
        if self.journal is None:
            self.journal = self.open(trace, CallJournal())
        self.journal.log.append((trace.time, method, args))


def _replayed(members: set[Any], *steps: tuple[Any, ...]) -> set[Any]:
    for method, *args in steps:
        method(members, *args)
    return members


def listed_operand(trace: Trace, tokens: Sequence[Token]) -> Operand:
    if all(map(is_literal, tokens)):
        return Operand(tokens, tuple(tokens))
    return Operand(tokens, Recipe(pack, tuple([key_ref(trace, token) for token in tokens])))


def members_of(trace: Trace, value: Value) -> Members:
    """The shadow of a set or frozenset, or of an instance of a subclass."""
    if type(value.shadow) is Members:
        return value.shadow
    if type(value) is Constant:
        shadow = Members(None)
        shadow.base, shadow.tokens, shadow.origin = frozenset, value.real, value.real
        for item in value.real:
            if type(item) is not str:
                token_of(trace, lift_part(trace, item))
        return shadow
    if type(value) is not Sourced:
        raise Break(Reason.DATA_DEPENDENT_METADATA)
    shadow = value.shadow = shared(trace, value, "members", Members)
    return shadow


def give_members(virtual: Virtual, tokens: Any = None) -> Virtual:
    """`tokens` is a set or frozenset of the tokens of what the recipe makes."""
    shadow = virtual.shadow = Members(None)
    shadow.tokens, shadow.origin = set() if tokens is None else tokens, virtual.ref
    shadow.base = type(shadow.tokens)
    if shadow.base is set:
        shadow.journal = CallJournal()
        virtual.ref.keep(shadow.journal)
    return virtual


def new_set(make: Callable[..., Any] = set, *operands: Operand) -> Virtual:
    """The set or frozenset that a pure C function makes of the operands."""
    tokens = make(*[operand.tokens for operand in operands])
    recipe = Recipe(make, tuple([operand.ref for operand in operands]))
    return give_members(Virtual(type(tokens), recipe), tokens)
