"""Judging one call of a NumPy function, method or ufunc, from the tables and its arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphlift.adapters.numpy import tables
from graphlift.arrays.operations import Operation, leaves

Keywords = dict[str, Any]
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_UFUNC_METHODS = {"reduce": 1, "accumulate": 1, "outer": 2, "reduceat": 2}


def arrays_in(*parts: Any) -> tuple[Any, ...]:
    return tuple([part for part in leaves(parts) if type(part) is np.ndarray])


def has_int(parts: Iterable[Any]) -> bool:
    return any(type(part) is int for part in leaves(parts))


def _data(places: Sequence[int | str], args: Sequence[Any], kwargs: Keywords) -> set[int | str]:
    """The places, less those that hold a Python int: a huge one converts to another dtype."""
    given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    return {place for place, arg in given if place in places and not has_int([arg])}


@functools.cache
def _parameters(function: Any) -> tuple[str, ...] | None:
    """The names of the positional parameters, if NumPy gives them."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    return tuple([parameter.name for parameter in parameters if parameter.kind in _POSITIONAL])


def _written(function: Any, name: str, args: Sequence[Any], kwargs: Keywords) -> tuple[Any, ...]:
    names = _parameters(function)
    # Any array past the data may be `out`. Two methods take a dtype that their signatures omit.
    if names is None or name in ("all", "any"):
        return arrays_in(args[tables.STATIC.get(name, 1) :], kwargs.get("out"))
    named = dict(zip(names, args, strict=False)) | kwargs
    in_place = named.get("overwrite_input", False) is not False or (
        name == "nan_to_num" and named.get("copy", True) is not True
    )
    return arrays_in(named.get("out"), named.get(names[0]) if in_place else None)


def describe_function(
    function: Any, name: str, args: Sequence[Any], kwargs: Keywords
) -> Operation | None:
    """Also for a method or an attribute, with the array as the first argument."""
    if name in tables.WRITING_FUNCTIONS:
        return Operation(writes=arrays_in(args[0] if args else list(kwargs.values())))
    if name == "where" and len(args) == 3:
        is_weak = any(isinstance(arg, np.ndarray | np.generic | float) for arg in args[1:])
        return Operation(data=range(3) if is_weak else (0,))
    if name == "full":
        return Operation(data=_data((1, "fill_value"), args, kwargs))
    if name == "einsum":  # In its other form, lists of ints name the axes.
        data = range(len(args)) if args and type(args[0]) is str else range(0, len(args) - 1, 2)
        writes = arrays_in(kwargs.get("out"))
        return Operation(data=_data((*data, "out"), args, kwargs), writes=writes)
    if name in ("item", "tolist") and args[0].dtype.kind not in "biufc":
        return None  # A date gives a datetime, an int or None, by its value.
    count = tables.STATIC.get(name)
    if count is not None:
        names = _parameters(function) or ()
        places = [*range(count), *names[:count], *tables.DATA_KEYWORDS]
        places += [at for at, keyword in enumerate(names) if keyword in tables.DATA_KEYWORDS]
        writes = _written(function, name, args, kwargs)
        return Operation(data=_data(places, args, kwargs), writes=writes)
    if name in tables.SIZED_BY_DATA or name in tables.TYPED_BY_DATA:
        return Operation(
            static=False,
            writes=_written(function, name, args, kwargs),
            typed=name in tables.SIZED_BY_DATA,
            fixed_count=True,
        )
    return None


def describe_ufunc(ufunc: Any, args: Sequence[Any], kwargs: Keywords) -> Operation | None:
    if _calls_python(ufunc):
        return None
    places = (*range(ufunc.nargs), "out", "where")
    inputs = args[: ufunc.nin]
    has_array = any(isinstance(arg, np.ndarray | np.generic) for arg in inputs)
    # Beside an array a Python int is "weak": it takes the array's dtype, whatever its value.
    is_weak = has_array and not any(type(arg) in (tuple, list) for arg in inputs)
    return Operation(
        data=places if is_weak else _data(places, args, kwargs),
        writes=arrays_in(args[ufunc.nin :], kwargs.get("out")),
        fixed_count=True,
    )


def describe_ufunc_method(method: Any, args: Sequence[Any], kwargs: Keywords) -> Operation | None:
    """`method` is bound to its ufunc."""
    if _calls_python(method.__self__):
        return None
    if method.__name__ == "at":
        return Operation(writes=arrays_in(args[:1]))
    count = _UFUNC_METHODS[method.__name__]
    data = _data((*range(count), "out", "where", "initial"), args, kwargs)
    return Operation(data=data, writes=arrays_in(args[count:], kwargs.get("out")))


def _calls_python(ufunc: Any) -> bool:
    """Whether it comes from `frompyfunc`."""
    return bool(ufunc.types) and all("O" in signature for signature in ufunc.types)


def describe_draw(name: str, args: Sequence[Any], kwargs: Keywords) -> Operation | None:
    """A method of Generator or RandomState, with the generator as the first argument."""
    first = args[1] if len(args) > 1 else kwargs.get("x")
    if name == "shuffle":  # It would shuffle a copy of a list.
        return Operation(writes=(first,), stateful=True) if type(first) is np.ndarray else None
    if name == "permutation":
        return Operation(data=(1,) if getattr(first, "ndim", 0) else (), stateful=True)
    count = tables.DRAWS.get(name, 0)
    return Operation(
        data=(*range(count + 1), *tables.DRAW_KEYWORDS),
        writes=arrays_in(args[count + 3 :] if name != "choice" else (), kwargs.get("out")),
        stateful=True,
    )
