"""The adapter: which objects are NumPy's, and what a call on them does."""

from __future__ import annotations

import contextvars
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, CodeType, MethodDescriptorType
from typing import Any

import numpy as np

from graphlift.adapters.numpy import functions, modes, prims, tables
from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import Operation, describe_operator, is_operator, leaves
from graphlift.arrays.provenance import original
from graphlift.ir import ArraySpec, Node, Prim

_DATES = (np.datetime64, np.timedelta64)  # Their type doesn't tell their unit.
_NUMBERS = frozenset(kind for kind in np.sctypeDict.values() if np.dtype(kind).kind in "biufc")
_ARRAY_TYPES = _NUMBERS | {np.ndarray, *_DATES}
_GENERATORS = (np.random.Generator, np.random.RandomState)
GLOBAL_GENERATOR = np.random.mtrand._rand
# NumPy's Python code that is interpreted like the user's. The rest runs for real, as one break.
_INTERPRETED = tuple(
    "errstate. seterr geterr getbufsize setbufsize iinfo. finfo.tiny IndexExpression. "
    "isscalar iterable ndindex.".split()
)
_StridedBase: Any = type(np.lib.stride_tricks.as_strided(np.empty(1)).base)  # It has a base too.


def _by_id(names: Sequence[str]) -> dict[int, str]:
    """Those that this version of NumPy has. A function with two names keeps the first."""
    functions = [(original(np, name), name) for name in reversed(names)]
    return {id(function): name for function, name in functions if function is not None}


OPERATIONS = [
    *tables.STATIC,
    *sorted(tables.SIZED_BY_DATA | tables.TYPED_BY_DATA | tables.WRITING_FUNCTIONS),
    *"full einsum shape ndim size iscomplexobj isrealobj".split(),
]
FUNCTIONS = _by_id(OPERATIONS)
_DRAWS = {
    id(getattr(owner, name)): name
    for owner in _GENERATORS
    for name in (*tables.DRAWS, "shuffle", "permutation")
    if hasattr(owner, name)
}
_DEFAULT_RNG = original(np, "random.default_rng")
_SEEDING = _by_id(["random.seed", "random.RandomState.seed", "random.default_rng"])
_SETTERS = {id(modes.set_errors), id(modes.reset_errors)}
GRIDS = {id(grid): grid.__getitem__ for grid in (np.mgrid, np.ogrid, np.r_, np.c_)}
_GRID_TARGETS = set(map(id, GRIDS.values()))


def _has_mask(index: Any) -> bool:
    return any(
        type(part) is bool or (type(part) in _ARRAY_TYPES and part.dtype.kind == "b")
        for part in leaves([index])
    )


def _holds_numbers(dtype: Any) -> bool:
    """Objects run the user's code, and the width of text depends on the text."""
    return not dtype.hasobject and dtype.kind not in "UST"


class NumPy(Adapter):
    name = "numpy"
    nests = warns = True
    views = ("slice", "transpose", "swapaxes", "moveaxis")
    loop_rules = "graphlift.adapters.numpy.loops"
    serialiser = "graphlift.adapters.numpy.saving"
    writable_values = (type(np.dtype("V")),)  # The names of its fields can be set.

    def is_array_type(self, cls: type) -> bool:
        return cls in _ARRAY_TYPES

    def is_scalar_type(self, cls: type) -> bool:
        return cls in _NUMBERS

    def is_value_type(self, cls: type) -> bool:
        return issubclass(cls, np.dtype)

    def is_handle_type(self, cls: type) -> bool:
        return cls in _GENERATORS or cls is contextvars.Token

    def spec(self, array: Any) -> ArraySpec | None:
        if not _holds_numbers(array.dtype):
            return None
        return ArraySpec("numpy", type(array), array.dtype, array.shape, array.strides)

    def claims(self, function: Any) -> bool:
        cls = type(function)
        if cls is MethodDescriptorType:
            owner = function.__objclass__
            return owner is np.ndarray or issubclass(owner, np.generic)
        if cls is type:
            return function in _NUMBERS or function in _DATES
        key = id(function)
        return cls is np.ufunc or key in FUNCTIONS or key in _DRAWS or key in _SEEDING

    def describe(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Operation | None:
        operation = self._describe(function, args, kwargs)
        if operation is None or "raise" not in (modes.current_modes() or ()):
            return operation
        return operation._replace(traps=True)

    def prim(self, node: Node) -> Prim | None:
        key = id(node.target)
        draw = f"random.{_DRAWS[key]}" if key in _DRAWS else None
        return prims.prim_of(node, "grid" if key in _GRID_TARGETS else FUNCTIONS.get(key, draw))

    def _describe(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Operation | None:
        arrays = functions.arrays_in(args, list(kwargs.values()))
        if not all(_holds_numbers(array.dtype) for array in arrays):
            return None
        if is_operator(function):
            return _describe_operator(function, args)
        cls, key = type(function), id(function)
        if cls is np.ufunc:
            return functions.describe_ufunc(function, args, kwargs)
        if key in FUNCTIONS:
            return functions.describe_function(function, FUNCTIONS[key], args, kwargs)
        if cls is BuiltinFunctionType and type(function.__self__) is np.ufunc:
            return functions.describe_ufunc_method(function, args, kwargs)
        if cls is type:  # A date's unit may come from its text, or from the clock.
            is_number = function in _NUMBERS
            return Operation(static=is_number, typed=is_number, data=(0,))
        if key in _DRAWS:
            return functions.describe_draw(_DRAWS[key], args, kwargs)
        if key in _SEEDING or key in _SETTERS:
            wraps = function is _DEFAULT_RNG and any(
                type(arg) in _GENERATORS for arg in (*args, *kwargs.values())
            )
            return None if wraps else Operation(stateful=True)
        if key in _GRID_TARGETS:  # Text is a directive, and may name the caller's variables.
            parts = args[0] if type(args[0]) is tuple else args
            is_plain = not any(type(part) is str for part in parts)
            return Operation(data=() if functions.has_int(args) else (0,)) if is_plain else None
        return _describe_member(function, args, kwargs)

    def metadata_kind(self, name: str) -> str | None:
        return tables.METADATA.get(name)

    def memory(self, array: Any) -> Hashable:
        while isinstance(array.base, np.ndarray | _StridedBase):
            array = array.base
        return id(array) if array.base is None else "foreign"

    def forward_method(self, cls: type) -> str | None:
        """NumPy has no modules, but layers that are written with it follow the same convention."""
        return "forward" if callable(getattr(cls, "forward", None)) else None

    def saved_state(self, args: Sequence[Any]) -> Callable[[], object] | None:
        generator = args[0] if args and type(args[0]) in _GENERATORS else GLOBAL_GENERATOR
        if type(generator) is np.random.RandomState:
            return functools.partial(generator.set_state, generator.get_state(legacy=False))
        bits = generator.bit_generator
        return functools.partial(setattr, bits, "state", bits.state)

    def element_bytes(self, array: Any) -> Any:
        return array.tobytes()

    def ambient(self) -> Sequence[tuple[Callable[..., Any], tuple[Any, ...]]]:
        return [(modes.current_modes, ())]

    def intercepted(self) -> bool:
        return modes.current_modes() is None

    def excludes(self, function: Any, code: CodeType) -> bool:
        module = function.__globals__.get("__name__")
        package = module.partition(".")[0] if type(module) is str else ""
        return package == "scipy" or (
            package == "numpy" and not code.co_qualname.startswith(_INTERPRETED)
        )


def _describe_operator(function: Any, args: Sequence[Any]) -> Operation | None:
    if function is not operator.getitem and function is not operator.setitem:
        if any(type(arg) in (tuple, list, str) for arg in args):
            if not any(type(arg) is np.ndarray for arg in args):
                return None  # A scalar may repeat a sequence.
            if functions.has_int(args):
                operation = describe_operator(function, args, _has_mask, _is_mutable)
                return operation._replace(data=[at for at in (0, 1) if _is_mutable(args[at])])
        if function is operator.pow and _has_mask(args[0]):
            # The square of bools is int8, and other powers are int64.
            return Operation(data=(0,), typed=type(args[1]) not in (int, float))
    return describe_operator(function, args, _has_mask, _is_mutable)


def _is_mutable(array: Any) -> bool:
    return type(array) is np.ndarray


def _describe_member(member: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Operation | None:
    """A method of an array, or the descriptor of an attribute."""
    name = member.__name__
    if name in tables.WRITING_METHODS:
        return Operation(writes=(args[0],)) if _is_mutable(args[0]) else None
    if name == "resize":  # Unlike the function, it changes the array's own shape.
        return None
    return functions.describe_function(member, name, args, kwargs)


NUMPY = NumPy()
