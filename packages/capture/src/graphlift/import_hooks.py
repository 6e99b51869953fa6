"""Doing something just after the program has imported a package, without importing it sooner."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[], object]) -> None:
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder(importlib.abc.MetaPathFinder):
    """It stays until the package is loaded, since a program may first only ask if it is there."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> Any:
        others = (one for one in sys.meta_path if one is not self and name == self._name)
        spec: Any = next(filter(None, (one.find_spec(name, None) for one in others)), None)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                del spec.loader.exec_module
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    spec._initializing = False  # So that its adapter can be loaded.
                    self._action()

            spec.loader.exec_module = execute_and_act
        return spec
