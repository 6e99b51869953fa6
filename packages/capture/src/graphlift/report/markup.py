"""Building a page as a tree of elements, so that the user's text can only ever be text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

from pygments.lexers.python import PythonLexer
from pygments.token import STANDARD_TYPES

Child = Element | str | None

_LEXER = PythonLexer(stripnl=False)


def tag(name: str, classes: str = "", /, *children: Child, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-`. Whatever is None is left out."""
    given = {"class": classes or None, **attributes}
    element = Element(
        name, {k.replace("_", "-"): str(v) for k, v in given.items() if v is not None}
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def encoded(element: Element) -> bytes:
    """A name or a line may hold half of a surrogate pair, which is spelled out."""
    return tostring(element, encoding="unicode", method="html").encode(errors="backslashreplace")


def highlighted(lines: Sequence[str]) -> list[list[Child]]:
    """Each line of Python as spans with Pygments' classes."""
    rows: list[list[Child]] = [[]]
    tokens: Iterable[tuple[int, object, str]] = _LEXER.get_tokens_unprocessed(
        "\n".join(lines) + "\n"
    )
    for _, kind, text in tokens:
        style = STANDARD_TYPES.get(kind, "")
        for at, piece in enumerate(text.split("\n")):
            if at:
                rows.append([])
            if piece:
                is_plain = style in ("", "n", "p", "w", "err")
                rows[-1].append(piece if is_plain else tag("span", style, piece))
    return rows[: len(lines)]
