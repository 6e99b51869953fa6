"""Finding the adapters of the libraries that are in use, and what other packages register."""

from __future__ import annotations

import functools
import importlib
import sys
import warnings
from types import ModuleType
from typing import Any

from graphlift.adapters.array_api import ArrayApi
from graphlift.arrays.adapter import ADAPTERS, Adapter, register
from graphlift.interp.registry import all_or_none
from graphlift.interruptions import failures

_BUILT_IN = {name: f"graphlift.adapters.{name}" for name in ("numpy", "torch", "jax")}
_namespace_of = vars(ModuleType)["__dict__"].__get__  # It doesn't wake a lazy module.
_seen: set[str] = set()  # the modules that have been looked at
_made: dict[str, Adapter] = {}  # by library, the adapters that no module of ours registers
_module_count = 0


@functools.cache
def entry_points(group: str) -> dict[str, Any]:
    """The entry points of the installed packages, by name. None is loaded."""
    from importlib import metadata  # It takes longer to import than graphlift does.

    return {point.name: point for point in metadata.entry_points(group=group)}


def when_imported(name: str, module: str) -> None:
    """Import `module` once the user has imported `name`, an optional part of a library."""
    _BUILT_IN[name] = module


def activate() -> None:
    """Register the adapter of each library that the user has imported.

    It takes no lock. One held around these imports would deadlock with a thread that calls a
    compiled function while it imports, and would stay held in the child of a fork.
    """
    global _module_count
    if len(sys.modules) == _module_count:
        return
    modules, complete = sys.modules.copy(), True
    for name in [one for one in modules if one.count(".") < 2 or one in _BUILT_IN]:
        if name in _seen or not issubclass(type(module := modules[name]), ModuleType):
            continue
        if "." in name and name not in _BUILT_IN and not _is_all_of_its_library(name, module):
            continue
        if getattr(_namespace_of(module).get("__spec__"), "_initializing", False):
            complete = False
        else:
            _adapt(name, module)
            _seen.add(name)
    _seen.intersection_update(modules)
    if complete:
        _module_count = len(modules)


def built_in_adapter(name: str) -> Adapter | None:
    """Import the library of this name, if an adapter for it comes with graphlift."""
    if "." in name or name not in _BUILT_IN:
        return None
    importlib.import_module(name)
    activate()
    return next((adapter for adapter in ADAPTERS if adapter.name == name), None)


def _is_all_of_its_library(name: str, module: ModuleType) -> bool:
    """Whether it follows the array API, in a package that has no code and no adapter itself."""
    if "__array_api_version__" not in _namespace_of(module):
        return False
    top = name.rpartition(".")[0]
    package = sys.modules.get(top)
    if type(package) is not ModuleType or vars(package).get("__file__"):
        return False
    return top not in entry_points("graphlift.adapters") and all(a.name != top for a in ADAPTERS)


def _register_once(name: str, adapter: Adapter) -> None:
    adapter = _made.setdefault(name, adapter)
    if adapter not in ADAPTERS:
        register(adapter)


def _adapt(name: str, library: ModuleType) -> None:
    if name in sys.stdlib_module_names:
        return
    try:
        if name in _BUILT_IN:
            with all_or_none():
                importlib.import_module(_BUILT_IN[name])
        elif (point := entry_points("graphlift.adapters").get(name)) is not None:
            adapter = point.load()(library)
            if not isinstance(adapter, Adapter):
                raise TypeError(f"{point.value} returned {type(adapter).__name__}, not an Adapter")
            _register_once(name, adapter)
        elif "__array_api_version__" in _namespace_of(library):
            _register_once(name, ArrayApi(library))
    except failures() as error:
        message = (
            f"graphlift's adapter for {name} failed to load, so {name}'s operations run as plain "
            f"Python ({type(error).__name__}: {error})"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
