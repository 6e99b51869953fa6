"""Joins the pieces that steps spell into one expression, in linear time and without recursion."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from .source import Source

# A shared input at least this deep is written once, with `:=`. Otherwise n doublings of an
# expression would take 2**n characters.
_SHARE_FROM_DEPTH = 6
_TEXT = frozenset({str})


class Variable(NamedTuple):
    """A name for `value`; or, if `fetched`, for what the source `value` fetches."""

    hint: str
    value: Any
    fetched: bool = False


Piece: TypeAlias = "str | Variable | Source"
Respell: TypeAlias = "Callable[[Source], Sequence[Piece] | None]"


def is_plain_identifier(text: str) -> bool:
    """Whether the parser reads `text` as exactly that name. It normalises non-ASCII names."""
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


class _Scope:
    """Gives each variable of one expression an identifier of its own."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self._identifiers: dict[tuple[int, bool], str] = {}
        self._taken = {"__builtins__", "__debug__"}
        self._clashes: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        stem = hint if is_plain_identifier(hint) else _sanitise(hint)
        identifier = stem
        while identifier in self._taken:
            self._clashes[stem] += 1
            identifier = f"{stem}_{self._clashes[stem] + 1}"
        self._taken.add(identifier)
        return identifier

    def identifier(self, variable: Variable) -> str:
        key = (id(variable.value), variable.fetched)
        if key not in self._identifiers:
            self._identifiers[key] = self.fresh(variable.hint)
            self.variables[self._identifiers[key]] = variable
        return self._identifiers[key]


def _sanitise(hint: str) -> str:
    stem = re.sub(r"\W+", "_", hint, flags=re.ASCII).strip("_")
    return stem if is_plain_identifier(stem) else f"_{stem}"


def _spell_all(
    top: Source, exact: bool, respell: Respell | None
) -> tuple[dict[Source, Sequence[Piece]], set[Source]]:
    """The pieces of every source that the expression mentions, and those it mentions twice."""
    spelled: dict[Source, Sequence[Piece]] = {}
    shared = set()
    pending = [top]
    while pending:
        source = pending.pop()
        if source not in spelled:
            usual = source.step.spell if exact else source.step.sketch
            pieces = spelled[source] = (respell and respell(source)) or usual(source)
            pending += [piece for piece in pieces if not isinstance(piece, (str, Variable))]
        elif source.depth >= _SHARE_FROM_DEPTH:
            shared.add(source)
    return spelled, shared


def sketch(top: Source, respell: Respell | None = None) -> str:
    """Short text for people, as `str(source)` gives.

    `respell(part)` is asked about each source that the text shows, outermost first. It returns the
    strings and sources to write in that part's place, or None for its usual spelling.
    """
    # Most paths are a variable and suffixes, which need none of the care that `render` takes.
    suffixes: list[Any] = []
    while True:
        first, *rest = (respell and respell(top)) or top.step.sketch(top)
        if type(first) is Variable and not rest:
            return first.hint + "".join(suffixes[::-1])
        if type(first) is str and not rest:
            return first + "".join(suffixes[::-1])
        if type(first) is not type(top) or not _TEXT.issuperset(map(type, rest)):
            return render(top, False, respell)[0] + "".join(suffixes[::-1])
        suffixes += rest[::-1]
        top = first


def render(
    top: Source, exact: bool, respell: Respell | None = None
) -> tuple[str, dict[str, Variable]]:
    """The expression for a source, and its variables. Other sources' names are left unbuilt."""
    spelled, shared = _spell_all(top, exact, respell)
    scope = _Scope()
    assigned: dict[Source, str] = {}
    text = []
    pending: list[Piece] = [top]
    while pending:
        piece = pending.pop()
        if isinstance(piece, str):
            text.append(piece)
        elif isinstance(piece, Variable):
            text.append(scope.identifier(piece) if exact else piece.hint)
        elif piece in assigned:
            text.append(assigned[piece])
        else:
            if piece in shared:
                assigned[piece] = scope.fresh("shared")
                text.append(f"({assigned[piece]} := ")
                pending.append(")")
            pending += reversed(spelled[piece])
    return "".join(text), scope.variables
