"""Saying what went wrong in a back end of torch's."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from graphlift.extend import failures

_NEIGHBOURS = 2
_BLAMED = re.compile(r"While executing %(\w+)")


@contextlib.contextmanager
def explained(module: Any = None) -> Iterator[None]:
    """An error in the block, which compiles this module, is cut down to what a user can act on."""
    lines = {node.name: node.format_node() for node in (module.graph.nodes if module else ())}
    try:
        yield
    except failures() as error:
        raise RuntimeError(_explanation(error, lines)) from error


def _explanation(error: Exception, lines: dict[str, str]) -> str:
    """The error's first line, and the node that it blames among that node's neighbours."""
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    blamed = _BLAMED.search("\n".join([str(error), *getattr(error, "__notes__", ())]))
    if blamed is None or blamed[1] not in lines:
        return text
    names = list(lines)
    at = names.index(blamed[1])
    shown = names[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1]
    return "\n".join([text, *[f"{'>' if n == blamed[1] else ' '} {lines[n]}" for n in shown]])
