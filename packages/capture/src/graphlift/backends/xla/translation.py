"""One NumPy operation in JAX. Every operand is cast as NumPy would, so JAX promotes nothing.

XLA folds float constants, and fuses a product into the next sum, which can turn a zero into a NaN.
So those values are *hidden* from it. It also flushes subnormal numbers to zero, so an operation
that would make an infinity of a zero leaves that call to NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlift.extend import Node, Prim, element_type, map_nodes, nodes_in


class Read:
    """The values of one program, as it is traced."""

    def __init__(self, value_of: Callable[[Node], Any], zero: Any) -> None:
        self._value_of, self._zero = value_of, zero  # The zero is an input, so XLA can't know it.
        self.doubts: list[Any] = []  # If one of these is true, NumPy must run the call.

    def __call__(self, node: Node) -> Any:
        return self._value_of(node)

    def hidden(self, value: Any) -> Any:
        if value.dtype.kind == "c":
            return lax.complex(self.hidden(value.real), self.hidden(value.imag))
        if value.dtype.kind != "f":
            return value
        bits = lax.bitcast_convert_type(value, f"int{8 * value.dtype.itemsize}")
        return lax.bitcast_convert_type(bits ^ self._zero.astype(bits.dtype), value.dtype)


Compute = Callable[[Read], Any]

_ANY = "add subtract multiply negative positive square conjugate equal not_equal where cast"
_ORDERED = (
    f"{_ANY} less less_equal greater greater_equal maximum minimum clip absolute logical_and "
    "logical_or logical_xor logical_not"
)
_BITS = f"{_ORDERED} bitwise_and bitwise_or bitwise_xor invert"
_FLOAT = (
    f"{_ORDERED} divide reciprocal power sqrt exp expm1 log log1p sin cos tan tanh "
    "arcsin arccos arctan arctan2 floor ceil fabs isnan isinf isfinite"
)
_BY_KIND = {"b": _BITS, "i": _BITS, "u": _BITS, "f": _FLOAT, "c": _ANY}
_ELEMENTWISE = {kind: frozenset(names.split()) for kind, names in _BY_KIND.items()}
_PRODUCTS = ("multiply", "square", "power")
_POLES = {"divide": 1, "reciprocal": 0, "log": 0, "power": 0}  # the operand that mustn't be zero
_REDUCTIONS = frozenset("sum mean max min any all norm".split())
# JAX's function of the same name means the same. The number is that of its leading array operands.
_ALIKE = {
    **dict.fromkeys(
        "concatenate stack copy cumsum roll ones_like zeros_like argmax argmin".split(), 1
    ),
    **dict.fromkeys(("dot", "matmul", "outer"), 2),
}
_VIEWS = {
    "transpose": False,
    "swapaxes": False,
    "expand_dims": False,
    "reshape": True,
    "flatten": True,
}


class Write(NamedTuple):
    array: Node
    update: Callable[[Read, Any], Any]  # from the array's old value to its new one


class View(NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any] | None = None  # the source, once the view holds a new value
    may_copy: bool = False


def translate(node: Node) -> View | Write | Compute | None:
    prim, effects = node.prim, node.effects
    is_numpy = any(map(_is_numpy, (node, *node.inputs)))
    if prim is None or prim.dtypes is None or effects.traps or not is_numpy:
        return None
    if not node.is_pure:
        return _write(prim, effects.writes[0]) if effects.writes and not node.users else None
    if prim.name == "slice" or prim.name in _VIEWS:
        return _view(node, prim)
    return _elementwise(prim) or _whole_arrays(prim)


def _is_numpy(operand: Any) -> bool:
    return type(operand) is Node and getattr(operand.example, "library", None) == "numpy"


def _view(node: Node, prim: Prim) -> View | Compute | None:
    x, *rest = prim.operands.values()
    if nodes_in(rest) or not node.args or node.args[0] is not x or not _is_numpy(x):
        return None
    is_array = getattr(node.example, "type", None) is np.ndarray
    if prim.name == "slice" and not is_array:  # One element is a copy.
        return lambda read: _item(read(x), *rest)
    if not is_array or x.example.type is not np.ndarray:
        return None
    if prim.name == "slice":
        return View(
            lambda array: _item(array, *rest), lambda array, new: array.at[rest[0]].set(new)
        )
    if prim.name == "transpose" and rest == [None]:
        return View(jnp.transpose, lambda array, new: new.T)
    name, rest = ("ravel", []) if prim.name == "flatten" else (prim.name, rest)
    return View(lambda array: getattr(jnp, name)(array, *rest), may_copy=_VIEWS[prim.name])


def _item(array: Any, index: Any) -> Any:
    np.broadcast_to(0, array.shape)[index]  # JAX would clamp an index that is out of range.
    return array[index]


def _operand(read: Read, operand: Any, dtype: Any) -> Any:
    if type(operand) is Node:
        value = jnp.asarray(read(operand))
        if value.dtype == bool and dtype.kind in "fc":
            value = value.astype(np.uint8)  # XLA would make False * NaN zero.
        return value.astype(dtype)
    with np.errstate(all="ignore"):
        return read.hidden(np.asarray(operand).astype(dtype))


def _fits(operand: Any, dtype: Any) -> bool:
    """NumPy checks a Python int against the range of the dtype that it meets."""
    if element_type(operand) is not int:
        return True
    if type(operand) is Node:
        return bool(dtype.kind in "fc")
    limits = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
    return bool(limits.min <= operand <= limits.max)


def _elementwise(prim: Prim) -> Compute | None:
    (*dtypes, dtype), operands = prim.dtypes or (), list(prim.operands.values())
    function, exponent = getattr(jnp, prim.name, jnp.asarray), operands[-1]
    if not all(map(_fits, operands, dtypes)):
        return None
    if prim.name == "power" and type(exponent) in (int, float) and exponent in range(1, 13):
        function, operands = functools.partial(lax.integer_pow, y=int(exponent)), operands[:1]
    elif prim.name not in _ELEMENTWISE[dtypes[-1].kind]:
        return None
    elif prim.name == "power" and type(exponent) is float and exponent == 0.5:
        function, operands = jnp.sqrt, operands[:1]
    is_float = dtype.kind == "f"
    function = _CHOICES.get(prim.name, function) if is_float else function
    pole = _POLES.get(prim.name) if function is getattr(jnp, prim.name, None) else None

    def compute(read: Read) -> Any:
        values = list(map(functools.partial(_operand, read), operands, dtypes))
        if pole is not None and type(operands[pole]) is Node:
            read.doubts.append(jnp.any(values[pole] == 0))
        result = function(*values).astype(dtype)
        return read.hidden(result) if prim.name in _PRODUCTS else result

    return compute


def _maximum(left: Any, right: Any) -> Any:
    """As NumPy's, which gives the second of two zeros."""
    return jnp.where((left > right) | (left != left), left, right)


def _minimum(left: Any, right: Any) -> Any:
    return jnp.where((left < right) | (left != left), left, right)


_CHOICES: dict[str, Callable[..., Any]] = {
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": lambda x, low, high: _minimum(high, _maximum(low, x)),
}


def _whole_arrays(prim: Prim) -> Compute | None:
    """Reductions, products and joins."""
    name, count, dtypes = prim.name, _ALIKE.get(prim.name, 1), prim.dtypes or ()
    arrays, options = (
        list(prim.operands.values())[:count],
        dict(list(prim.operands.items())[count:]),
    )
    if name not in _REDUCTIONS and not (name in _ALIKE and dtypes[-1].kind in "iuf"):
        return None
    leaves = arrays[0] if name in ("concatenate", "stack") else arrays
    if type(leaves) is Node or not all(map(_is_numpy, leaves)) or nodes_in(options):
        return None
    if name in _REDUCTIONS and (dtypes[0].kind == "c" or not arrays[0].example.shape):
        return None
    if options.pop("ord", None) is not None:
        return None
    if any(type(option) not in (int, bool, tuple, type(None)) for option in options.values()):
        return None

    def compute(read: Read) -> Any:
        values = map_nodes(arrays, lambda node: _operand(read, node, dtypes[0]))
        if name == "norm":
            return jnp.sqrt(jnp.sum(values[0] * values[0], **options))
        result = getattr(jnp, name)(*values, **options).astype(dtypes[-1])
        if name in ("max", "min") and dtypes[0].kind == "f":  # XLA's may skip a NaN.
            return jnp.where(jnp.isnan(values[0]).any(**options), jnp.nan, result)
        return result

    return compute


def _write(prim: Prim, array: Node) -> Write | None:
    """An in-place operation, or an assignment to a slice."""
    if (compute := _elementwise(prim)) is not None:
        return Write(
            array, lambda read, old: jnp.broadcast_to(compute(read), old.shape).astype(old.dtype)
        )
    if prim.name != "assign_slice":
        return None
    _, index, value = prim.operands.values()
    if nodes_in(index) or not _fits(value, element_type(array)):
        return None

    def update(read: Read, old: Any) -> Any:
        new, shape = _operand(read, value, old.dtype), _item(old, index).shape
        extra = max(new.ndim - len(shape), 0)  # NumPy drops leading axes of size one.
        return old.at[index].set(jnp.broadcast_to(new.reshape(new.shape[extra:]), shape))

    return Write(array, update)
