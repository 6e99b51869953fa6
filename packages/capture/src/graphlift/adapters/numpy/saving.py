"""What a saved program may use of NumPy, and how its arrays lie in a file."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from graphlift.adapters.numpy import modes, tables
from graphlift.adapters.numpy.arrays import GLOBAL_GENERATOR, GRIDS, NUMPY, OPERATIONS
from graphlift.arrays.operations import leaves
from graphlift.arrays.provenance import original
from graphlift.ir import ArraySpec
from graphlift.standalone.serialiser import Readings, Serialiser, State

_SCALARS = {cls.__name__: cls for cls in np.sctypeDict.values() if NUMPY.is_array_type(cls)}
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")
_SPECIAL = "scipy.special"  # the one other module whose ufuncs are known


def _without_directives(name: str) -> Callable[[Any], Any]:
    grid = getattr(np, name)

    def index(key: Any) -> Any:
        if any(isinstance(part, str) for part in leaves([key])):  # It may name a frame's variable.
            raise TypeError(f"a saved program can't index numpy.{name} with text")
        return grid[key]

    index.__name__, index.__module__ = name, "numpy"
    return index


_GRIDS = ("mgrid", "ogrid", "r_", "c_")
_FUNCTIONS: dict[str, Any] = {
    **{name: one for name, one in vars(np).items() if type(one) is np.ufunc},
    **{name: one for name in OPERATIONS if (one := original(np, name)) is not None},
    **{
        f"random.{owner.__name__}.{name}": getattr(owner, name)
        for owner in (np.random.Generator, np.random.RandomState)
        for name in (*tables.DRAWS, "shuffle", "permutation", "seed")
        if hasattr(owner, name)
    },
    **{f"random.{name}": original(np, f"random.{name}") for name in ("seed", "default_rng")},
    **{name: _without_directives(name) for name in _GRIDS},
    **_SCALARS,
    "set_errors": modes.set_errors,
    "reset_errors": modes.reset_errors,
}
_NAMES = {id(function): name for name, function in reversed(_FUNCTIONS.items())}
_NAMES |= {id(GRIDS[id(getattr(np, name))]): name for name in _GRIDS}
_MEMBERS = {*OPERATIONS, *tables.WRITING_METHODS} - {"resize"}


def _dtype(description: Any) -> Any:
    dtype = descr_to_dtype(description)
    if dtype.hasobject:
        raise ValueError("an array of objects would take the file's bytes for addresses")
    return dtype


class _NumPy(Serialiser):
    members = frozenset(name for name in _MEMBERS if hasattr(np.ndarray, name))
    array_types = {"ndarray": np.ndarray, **_SCALARS}  # noqa: RUF012

    def function(self, name: str) -> Callable[..., Any] | None:
        owner, _, last = name.rpartition(".")
        if name in _FUNCTIONS:
            return _FUNCTIONS[name]  # type: ignore[no-any-return]
        if owner == _SPECIAL:
            found = vars(importlib.import_module(_SPECIAL)).get(last)
            return found if type(found) is np.ufunc else None
        ufunc = self.function(owner) if last in _UFUNC_METHODS else None
        return getattr(ufunc, last) if type(ufunc) is np.ufunc else None

    def function_name(self, function: Any) -> str | None:
        if id(function) in _NAMES:
            return _NAMES[id(function)]
        if type(function) is np.ufunc and _SPECIAL in sys.modules:
            found = (name for name, one in vars(sys.modules[_SPECIAL]).items() if one is function)
            return next((f"{_SPECIAL}.{name}" for name in found), None)
        ufunc: Any = getattr(function, "__self__", None)
        method = getattr(function, "__name__", None)
        if type(ufunc) is np.ufunc and method in _UFUNC_METHODS:
            return (owner := self.function_name(ufunc)) and f"{owner}.{method}"
        return None

    def encode(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, np.dtype) and not value.hasobject and value.metadata is None:
            is_int = value.kind in "iu"  # Only its character tells long from longlong.
            return "dtype", value.str[0] + value.char if is_int else dtype_to_descr(value)
        if type(value) in _SCALARS.values():
            return "scalar", value.dtype, value.tobytes()
        if any(value is cls for cls in _SCALARS.values()):
            return "class", value.__name__
        return ("global_generator",) if value is GLOBAL_GENERATOR else None

    def decode(self, kind: str, *parts: Any) -> Any:
        makers: dict[str, Callable[..., Any]] = {
            "dtype": _dtype,
            "scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
            "class": _SCALARS.__getitem__,
            "global_generator": lambda: GLOBAL_GENERATOR,
        }
        return makers[kind](*parts)

    def state(self, readings: Readings) -> State:
        found = readings.get((modes.current_modes,))
        return {} if found is None else {"errors": found}

    @contextlib.contextmanager
    def entered(self, state: State) -> Iterator[None]:
        token = modes.set_errors(*state["errors"])
        try:
            yield
        finally:
            modes.reset_errors(token)

    def address(self, array: Any) -> int | None:
        return int(array.ctypes.data) if type(array) is np.ndarray else None

    def stride_unit(self, dtype: Any) -> int:
        return 1

    def write(self, memory: bytearray, offset: int, array: Any) -> None:
        np.ndarray(array.shape, array.dtype, memory, offset, array.strides)[...] = array

    def view(self, block: Any, offset: int, spec: ArraySpec, is_writeable: bool) -> Any:
        if not isinstance(spec.dtype, np.dtype):
            raise ValueError(f"{spec.dtype!r} is no dtype")
        make = functools.partial(np.ndarray, spec.shape, spec.dtype)
        array = make() if 0 in spec.shape else make(block, offset, spec.strides)
        array.flags.writeable = is_writeable
        return array if spec.type is np.ndarray else array[()]

    def is_writeable(self, array: Any) -> bool:
        return bool(array.flags.writeable)


SERIALISER = _NumPy()
