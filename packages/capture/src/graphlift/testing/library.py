"""Making and reading the arrays of a library of which only its adapter is known."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from graphlift.adapters.discovery import activate
from graphlift.arrays.adapter import ADAPTERS, Adapter, adapter_of

_MOST_INDEXED = 48  # of an array's elements, where each must be read by an operation of its own


class Library:
    """`namespace` is the module with its functions: the library, or a submodule of it."""

    def __init__(self, library: ModuleType | str) -> None:
        if not isinstance(library, ModuleType | str):
            raise TypeError(f"library must be a module or its name, not {type(library).__name__}")
        module = importlib.import_module(library) if isinstance(library, str) else library
        self.name = module.__name__
        activate()
        failures = []
        for self.namespace, self._constructor in _constructors(module):
            try:
                sample = self.array([1.0, 2.0], (2,), "float32")
            except Exception as error:
                failures.append(f"{error!r}")
                continue
            if (adapter := adapter_of(type(sample))) is not None:
                self.adapter: Adapter = adapter
                return
            failures.append(f"no adapter takes {type(sample).__qualname__}")
        cause = "; ".join(failures) or "it has no asarray(), and no adapter takes a class of it"
        raise AssertionError(f"graphlift can't capture the arrays of {self.name}: {cause}")

    def array(self, items: Sequence[Any], shape: tuple[int, ...], dtype: str) -> Any:
        """A library that names no dtypes has only its default one, which stands for float32."""
        nested = _nest(list(items), shape)
        if dtype == "float32" and not hasattr(self.namespace, dtype):
            return self._constructor(nested)
        return self._constructor(nested, dtype=getattr(self.namespace, dtype))

    def checks_bounds(self) -> bool:
        try:
            self.array([1.0], (1,), "float32")[1]
        except IndexError:
            return True
        except Exception:
            pass
        return False

    def is_array(self, value: object) -> bool:
        return adapter_of(type(value)) is self.adapter


def _constructors(module: ModuleType) -> Iterator[tuple[ModuleType, Any]]:
    parts = [one for one in vars(module).values() if isinstance(one, ModuleType)]
    inner = [one for one in parts if one.__name__.startswith(f"{module.__name__}.")]
    standard = [one for one in inner if "__array_api_version__" in vars(one)]
    for namespace, name in itertools.product((module, *standard), ("asarray", "array")):
        if callable(constructor := getattr(namespace, name, None)):
            yield namespace, constructor
    for cls in vars(module).values():
        if isinstance(cls, type) and any(one.is_array_type(cls) for one in ADAPTERS):
            yield module, cls


def _nest(items: list[Any], shape: tuple[int, ...]) -> Any:
    if len(shape) < 2:
        return items if shape else items[0]
    step = math.prod(shape[1:])
    return [_nest(items[at * step : (at + 1) * step], shape[1:]) for at in range(shape[0])]


def elements(array: Any) -> list[Any]:
    """A flat list of Python's numbers, in row-major order."""
    if hasattr(array, "tolist"):
        return _flat(array.tolist())
    with contextlib.suppress(TypeError):
        places = itertools.islice(itertools.product(*map(range, array.shape)), _MOST_INDEXED)
        convert = next((cls for cls in (bool, int) if cls.__name__ in str(array.dtype)), float)
        return [convert(array[place[0] if len(place) == 1 else place]) for place in places]
    return _flat(array.__getstate__())  # It can't be indexed, so its attributes must do.


def _flat(value: Any) -> list[Any]:
    if type(value) is dict:
        value = list(value.values())
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return [value]
    if all(type(part) in (float, int, bool) for part in value):
        return list(value)
    return [item for part in value for item in _flat(part)]
