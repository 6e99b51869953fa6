"""Keys of dicts and sets.

A lookup must not run the program's `__hash__` or `__eq__`, and a virtual key has no real object to
hash. So shadows are indexed by *tokens*: objects that are equal just when the keys are, on every
call that passes the guards. `token_of` installs those guards, and `key_value` gives the key back.

- A key that is compared by value, such as a string, is specialised, and is its own token.
- A tuple's token is the tuple of its items' tokens.
- A key that is compared by identity is its own token too. Only which keys are the same object is
  guarded, not which object that is, so other objects can use the segment.
- For a virtual object, a node's result or the result of `id()`, the token is the `Value` itself.
- Any other key has methods of its own, and is a break.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterable
from types import BuiltinFunctionType, CodeType, MethodWrapperType, WrapperDescriptorType
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift import limits
from graphlift.arrays.adapter import adapter_of, is_library_value
from graphlift.introspection import peek_member
from graphlift.reasons import Break, Reason
from graphlift.trace.identity import original
from graphlift.trace.members import lookup, name_of
from graphlift.trace.recipes import Recipe, Ref, pack
from graphlift.trace.sequences import Iterated, tuple_items
from graphlift.trace.shadows import HeapShadow, shared
from graphlift.trace.trace import CallState, Trace, source_of
from graphlift.trace.values import ATOMS, Constant, Output, Sourced, Value, Virtual, new_tuple

Token = Any

_LITERALS = frozenset({type(None), bool, int, float, str, bytes})
_LOWEST_ADDRESS = 1 << 16


def is_value_type(cls: type) -> bool:
    """Whether instances are immutable, have no mutable parts, and are guarded by equality."""
    return cls in ATOMS or is_library_value(cls)


class Tokens(Iterated):
    """The shadow of a set, as far as it is needed to use a frozenset as a key."""

    __slots__ = ("tokens",)
    tokens: Any


# Identity


class _Identity(HeapShadow):
    """Guards which of the objects used as keys are the same, and not which objects they are."""

    __slots__ = ("value",)

    def __init__(self, owner: Sourced) -> None:
        super().__init__(owner)
        self.written = True  # so that it is guarded as distinct from the others
        self.value = owner


def _representative(trace: Trace, value: Value) -> Value:
    """The same value for every way to reach one object."""
    value = original(trace, value)
    if type(value) is Constant:
        value = trace.embed(value.real)
    return shared(trace, value, "id", _Identity).value if type(value) is Sourced else value


class _Addresses(CallState):
    """Keeps `id(x)` as a key apart from an equal int that is a key by its value."""

    def __init__(self) -> None:
        self.of: dict[Value, Value] = {}  # an object's id
        self.owners: dict[Value, Value] = {}  # the reverse
        self.as_tokens: set[int] = set()
        self.literals: set[int] = set()  # Shared with guards, so earlier ones see it grow.


def address_of(trace: Trace, value: Value) -> Value:
    """`id(value)`, which differs from call to call."""
    value, addresses = _representative(trace, value), trace.state(_Addresses)
    if value not in addresses.of:
        found: Value
        if type(value) is Sourced:
            found = trace.computed(id, value)
            found.cls, found.dynamic = int, not found.specialised
        else:
            found = Virtual(int, Recipe(id, (value.ref,)))
        addresses.of[value], addresses.owners[found] = found, value
    return addresses.of[value]


def is_address(trace: Trace, value: Value) -> bool:
    return value in trace.state(_Addresses).owners


def addressed(trace: Trace, token: Token) -> Value | None:
    """The object whose id the token is."""
    return trace.state(_Addresses).owners.get(token)


def _address_token(trace: Trace, address: Value) -> Token:
    addresses = trace.state(_Addresses)
    if type(address) is Sourced and address.real not in addresses.as_tokens:
        if address.real in addresses.literals:
            return trace.guard_value(address)
        trace.require(guards.Contains(sources.constant(addresses.literals), address.source, False))
        addresses.as_tokens.add(address.real)
    return address


def admit_literals(trace: Trace, tokens: Iterable[Token]) -> None:
    """Every literal token passes here, to check that it is no NaN and no `id()` that is a key."""
    for token in tokens:
        if type(token) is tuple:
            admit_literals(trace, token)
        elif type(token) is int and token >= _LOWEST_ADDRESS:
            addresses = trace.state(_Addresses)
            if token in addresses.as_tokens:
                raise Break(Reason.CHANGING_VALUE, "an id() that was stored earlier")
            addresses.literals.add(token)
        elif token != token:
            raise Break(Reason.CUSTOM_KEY, "NaN")


# From keys to tokens


class _Tuple(tuple[Any, ...]):
    """The token of an instance of a subclass, whose value must be remembered."""


class _Int(int):
    """The same for int."""


class _Str(str):
    """The same for str."""


def token_of(trace: Trace, key: Value, depth: int = 0) -> Token:
    if type(key) is Constant and key.cls is str:
        return key.real
    if type(key) is Output and (key.adapter is None or key.adapter.is_scalar_type(type(key.real))):
        raise Break(Reason.ARRAY_DATA, "a key")
    cls = type(key.real) if key.cls is None else key.cls
    if cls is int and is_address(trace, key):
        return _address_token(trace, key)
    if type(key) is not Virtual and is_value_type(cls):
        token = trace.guard_value(key)
        if cls is slice or cls is complex or cls in _LITERALS:
            admit_literals(trace, [token])
        return token if cls in _LITERALS else _remember(trace, token, key)
    if depth >= limits.NESTING:
        raise Break(Reason.LIMIT, "a deeply nested key")
    return _object_token(trace, key, depth + 1)


def _object_token(trace: Trace, key: Value, depth: int) -> Token:
    cls = trace.guard_type(key)
    hashing, equality = _method(trace, cls, "__hash__"), _method(trace, cls, "__eq__")
    if hashing is None:
        raise Break(Reason.ERROR, f"{name_of(cls)} is unhashable")
    if hashing is tuple.__hash__ and equality is tuple.__eq__:
        items = trace.walk(tuple_items(trace, key))
        token: Token = tuple([token_of(trace, item, depth) for item in items])
        return token if cls is tuple else _remember(trace, _Tuple(token), key)
    if type(key) is not Virtual and _is_singleton(cls, hashing, equality):
        return _remember(trace, trace.guard_identity(key), key)
    if type(key) is Constant and cls is MethodWrapperType:  # It compares by identity, in C.
        return _remember(trace, key.real, key)
    adapter = adapter_of(cls)
    is_array = adapter is not None and not adapter.is_scalar_type(cls)
    if is_array or (hashing is object.__hash__ and equality is object.__eq__):
        key = _representative(trace, key)
        return _remember(trace, key.real, key) if type(key) is Sourced else key
    if type(key) is Sourced and cls is weakref.ref:
        target = trace.computed(weakref.ref.__call__, key)
        if target.real is not None and token_of(trace, target, depth) is target.real:
            return _remember(trace, weakref.ref(target.real), key)
    if cls is frozenset:
        is_virtual = type(key) is Virtual
        members = key.shadow.tokens if is_virtual and isinstance(key.shadow, Tokens) else key.real
        if all(map(is_literal, members)):
            token = frozenset(members) if is_virtual else trace.guard_value(key)
            return _remember(trace, token, key)
    for base, convert, wrap in ((int, int.__int__, _Int), (str, str.__str__, _Str)):
        if hashing is base.__hash__ and equality is base.__eq__:
            plain = key.parts[0] if type(key) is Virtual else trace.computed(convert, key)
            return _remember(trace, wrap(token_of(trace, Constant(trace.guard_value(plain)))), key)
    raise Break(Reason.CUSTOM_KEY, name_of(cls))


def _method(trace: Trace, cls: type, name: str) -> Any:
    member = lookup(trace, cls, name)
    assert member is not None
    return trace.guard_identity(member)


def _is_singleton(cls: type, hashing: Any, equality: Any) -> bool:
    """Whether such objects are long-lived and hash in a fixed way, so identity can be guarded."""
    if issubclass(cls, enum.Enum):
        has_plain_hash = hashing is enum.Enum.__hash__ or type(hashing) is WrapperDescriptorType
        return has_plain_hash and type(equality) is WrapperDescriptorType
    if issubclass(cls, type):
        return hashing is object.__hash__ and equality is object.__eq__
    return cls is BuiltinFunctionType or cls is CodeType


def _remember(trace: Trace, token: Token, key: Value) -> Token:
    if id(token) not in trace.keys:
        trace.keys[id(token)] = key
        trace.held.append(token)
    return token


# From tokens back


def is_literal(token: Token) -> bool:
    cls = type(token)
    if cls is not tuple:
        return cls in _LITERALS
    parts = [token]
    for part in parts:  # It grows. A key of the program's can be of any depth.
        if type(part) is tuple and len(parts) + len(part) <= limits.LITERAL_PARTS:
            parts += part
        elif type(part) not in _LITERALS:
            return False
    return True


def is_new(token: Token) -> bool:
    """Whether the key holds a virtual object or a result, so no container had it on entry."""
    cls = type(token)
    return cls is Virtual or cls is Output or (cls in (tuple, _Tuple) and any(map(is_new, token)))


def is_own_token(token: Token) -> bool:
    """Whether the real key would serve as its token."""
    if type(token) is tuple:
        return all(map(is_own_token, token))
    return type(token) not in (Virtual, Output, Sourced, _Tuple, _Int, _Str, frozenset)


def real_key(token: Token) -> Any:
    """An object that is equal to the key. The token must not be new."""
    if type(token) is Sourced:
        return token.real
    return tuple(map(real_key, token)) if type(token) in (tuple, _Tuple) else token


def guard_hash(trace: Trace, token: Token) -> bool:
    """Guard the key's hash, on which a set's order depends. False if it differs on each call."""
    if type(token) in (tuple, _Tuple):
        return all(guard_hash(trace, part) for part in token)
    if type(token) in (Virtual, Output, Sourced):
        return False
    if peek_member(type(token), "__hash__") is object.__hash__ or adapter_of(type(token)):
        trace.guard_identity(trace.keys.get(id(token), Constant(token)))
    return type(token) is not weakref.ref


def key_value(trace: Trace, token: Token) -> Value:
    if is_literal(token):
        return Constant(token)
    if type(token) is tuple:
        return new_tuple([key_value(trace, part) for part in token])
    return token if type(token) in (Virtual, Output, Sourced) else trace.keys[id(token)]


def key_ref(trace: Trace, token: Token) -> Ref:
    if is_literal(token):
        return token
    if type(token) is tuple:
        return Recipe(pack, tuple([key_ref(trace, part) for part in token]))
    return key_value(trace, token).ref


def key_index(trace: Trace, token: Token) -> Any:
    """The token, which must not be new, as the index of a source."""
    return token if is_literal(token) else _key_source(trace, token)


def _key_source(trace: Trace, token: Token) -> sources.Source:
    if is_literal(token) or type(token) in (frozenset, _Int, _Str):
        return sources.constant(token)
    if type(token) in (tuple, _Tuple):
        return sources.computed(pack, *[_key_source(trace, part) for part in token])
    return source_of(key_value(trace, token))
