"""A substitution by a function."""

from typing import Any


def substitute(pattern: Any, replace: Any, text: str) -> str:
    parts, end = [], 0
    for found in pattern.finditer(text):
        if found.start() > end:
            parts.append(text[end : found.start()])
        if (piece := replace(found)) is not None:
            parts.append(piece)
        end = found.end()
    return "".join([*parts, text[end:]])
