"""Capture a running Python function's array operations as graphs, exactly."""

import importlib
from typing import TYPE_CHECKING, Any

from graphlift._version import __version__ as __version__  # first, to refuse mismatched packages
from graphlift.arrays.marks import mark_dynamic, mark_static
from graphlift.control import cond, while_loop
from graphlift.markers import check, disable, graph_break, is_compiling, is_exporting
from graphlift.reasons import GraphCaptureError
from graphlift_native import get_recursion_limit, set_recursion_limit

if TYPE_CHECKING:
    from graphlift.api import (
        LoadError,
        SaveError,
        compile,
        explain,
        forbid_capture,
        fx_backend,
        guards_of,
        load,
        replace_torch_compile,
        reset,
        save,
        stats,
        unsafe_skip_shared_guards,
        wait,
    )
    from graphlift.backends import Backend
    from graphlift.dims import Dim
    from graphlift.exporting import ConstraintError, Exported, export
    from graphlift.report import Report
    from graphlift.runtime.stats import Stats

__all__ = [
    "Backend",
    "ConstraintError",
    "Dim",
    "Exported",
    "GraphCaptureError",
    "LoadError",
    "Report",
    "SaveError",
    "Stats",
    "check",
    "compile",
    "cond",
    "disable",
    "explain",
    "export",
    "forbid_capture",
    "fx_backend",
    "get_recursion_limit",
    "graph_break",
    "guards_of",
    "is_compiling",
    "is_exporting",
    "load",
    "mark_dynamic",
    "mark_static",
    "replace_torch_compile",
    "reset",
    "save",
    "set_recursion_limit",
    "stats",
    "unsafe_skip_shared_guards",
    "wait",
    "while_loop",
]
_LAZY_MODULES = ("api", "dims", "exporting", "report")  # `api` first: it registers the rules.


if not TYPE_CHECKING:  # A type checker would take it to allow any name.

    def __getattr__(name: str) -> Any:
        """The interpreter loads on first use, so that a library can use the markers for free."""
        if name == "testing":
            return importlib.import_module("graphlift.testing")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (importlib.import_module(f"graphlift.{one}") for one in _LAZY_MODULES)
        home = next(module for module in modules if hasattr(module, name))
        globals()[name] = getattr(home, name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
