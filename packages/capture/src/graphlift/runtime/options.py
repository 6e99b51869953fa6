"""What `compile` was asked for, and what one function's graphs share."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from graphlift.backends import Backend

if TYPE_CHECKING:
    from graphlift.runtime.compilation import Compilation


class Options(NamedTuple):
    backend: Backend
    fullgraph: bool
    dynamic: bool | frozenset[str] | None
    backend_name: str = "eager"
    is_compiling: bool = True
    verify: bool = False
    background: bool = False
    stands_in: bool = False  # for what `torch.compile` would have returned


class Shared:
    """It lasts as long as the function's segments do, so a `reset` ends it."""

    def __init__(self) -> None:
        self.compilations = weakref.WeakValueDictionary[int, "Compilation"]()  # by their number
        self.code: dict[object, Any] = {}  # the back end's own table
