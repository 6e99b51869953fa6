"""Unique identifiers made from any text."""

from __future__ import annotations

import keyword
import re
import sys
from collections.abc import Iterable

from graphlift import limits

_NOT_ALLOWED = re.compile(r"[^0-9A-Za-z]+")
_LONGEST = 48
_CLEAN = rf"(?!(?:{'|'.join(keyword.kwlist)})\b)[A-Za-z][0-9A-Za-z_]{{0,{2 * _LONGEST}}}"
_is_clean = re.compile(_CLEAN).fullmatch
_IMMORTAL = sys.version_info >= (3, 12)  # CPython never frees a name that has been in code.
_spelled: set[str] = set()


def may_spell(word: str) -> bool:
    """Whether generated code may have this word, of which the user's data can supply any number."""
    if _IMMORTAL and word not in _spelled:
        if len(_spelled) >= limits.SPELLED_WORDS:
            return False
        _spelled.add(word)
    return True


class Namespace:
    """Hands out ASCII identifiers, each once, in constant time. None starts with an underscore."""

    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        taken = self._next_suffix
        name = base = hint if hint in taken or _is_clean(hint) else _sanitise(hint)
        if name not in taken and not may_spell(name):
            name = base = "value"
        while name in taken:
            name = f"{base}_{taken[base]}"
            taken[base] += 1
        taken[name] = 1
        return name

    def keep(self, name: str) -> str:
        """A name from another namespace, if it is still free here."""
        if name in self._next_suffix:
            return self.fresh(name)
        self._next_suffix[name] = 1
        return name


def are_clean(names: Iterable[str]) -> bool:
    """Whether a namespace could have handed out each of these."""
    return all(map(_is_clean, names))


def _sanitise(hint: str) -> str:
    name = _NOT_ALLOWED.sub("_", hint[-_LONGEST:]).strip("_") or "value"
    if name[0].isdigit():
        return "v" + name
    return name + "_" if keyword.iskeyword(name) else name
