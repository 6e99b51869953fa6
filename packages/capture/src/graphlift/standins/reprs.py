"""The text of builtin containers and exceptions."""

import sys
import types
from typing import Any

from graphlift.standins.special_methods import type_title


def _listing(items: Any) -> str:
    return ", ".join([repr(item) for item in items])


def list_repr(items: Any) -> str:
    return f"[{_listing(list.__iter__(items))}]"


def tuple_repr(items: Any) -> str:
    return f"({_listing(tuple.__iter__(items))}{',' if tuple.__len__(items) == 1 else ''})"


def dict_repr(entries: Any) -> str:
    return "{" + ", ".join([f"{key!r}: {item!r}" for key, item in dict.items(entries)]) + "}"


class _Hidden(set[int]):
    def __iter__(self) -> Any:
        return iter(())


_SET_REPR_ITERATES = "7" not in repr(_Hidden({7}))  # Later releases read the table itself.


def set_repr(members: Any) -> str:
    base: Any = set if issubclass(type(members), set) else frozenset
    if not base.__len__(members):
        return f"{type_title(members)}()"
    text = "{" + _listing(list(members if _SET_REPR_ITERATES else base.__iter__(members))) + "}"
    return text if type(members) is set else f"{type_title(members)}({text})"


def _short_title(value: Any) -> str:
    return type_title(value).rpartition(".")[2]


def deque_repr(items: Any) -> str:
    limit = "" if items.maxlen is None else f", maxlen={items.maxlen}"
    return f"{_short_title(items)}({list(items)!r}{limit})"


def ordered_dict_repr(entries: Any) -> str:
    if not dict.__len__(entries):
        return f"{_short_title(entries)}()"
    shown = dict(entries) if sys.version_info >= (3, 12) else list(entries.items())
    return f"{_short_title(entries)}({shown!r})"


def defaultdict_repr(entries: Any) -> str:
    text = dict.__repr__(entries)
    return f"{_short_title(entries)}({entries.default_factory!r}, {text})"


def namespace_repr(space: Any) -> str:
    name = "namespace" if type(space) is types.SimpleNamespace else type_title(space)
    pairs = [(key, item) for key, item in space.__dict__.items() if isinstance(key, str) and key]
    return f"{name}({', '.join([f'{key}={item!r}' for key, item in pairs])})"


def view_repr(view: Any) -> str:
    return f"{type_title(view)}({list(view)!r})"


def exception_repr(error: Any, args: Any) -> str:
    return _short_title(error) + (f"({args[0]!r})" if len(args) == 1 else repr(args))
