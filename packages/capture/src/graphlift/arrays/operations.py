"""An adapter's verdict on a call, and the one on Python's operators, which libraries share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple


class Everywhere:
    """As `Operation.data`: no argument steers the result's metadata by its value."""

    def __contains__(self, position: object) -> bool:
        return True


EVERYWHERE = Everywhere()


class Operation(NamedTuple):
    """What one call into the library does.

    `data` holds the positions and keywords whose values only flow into the result's elements. An
    array or a changing scalar anywhere else may decide the result's metadata.
    """

    static: bool = True  # whether the result's metadata follows from the arguments' metadata
    data: Container[int | str] = ()
    writes: tuple[Any, ...] = ()  # the arrays that it changes
    stateful: bool = False  # whether it draws random numbers, or changes the library's state
    typed: bool = True  # whether data leaves its type, dtype and rank alone; a prim tells of sizes
    fixed_count: bool = False  # whether a tuple that it returns always has the same length
    opaque: bool = False  # whether it runs code whose effects are unknown
    traps: bool = False  # whether the library is set to raise at a floating-point error in it
    resizes: tuple[Any, ...] = ()  # those written arrays that it gives the shape of a result
    specialises: bool = False  # whether its result's metadata is known only for these very sizes


# By the name in `operator`, the name under which each is bound to a prim.
_BINARY = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "matmul": "matmul", "pow": "power"},
    **{"truediv": "divide", "floordiv": "floor_divide", "mod": "remainder"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
}
OPERATORS = _BINARY | {
    **{"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal", "gt": "greater"},
    **{"ge": "greater_equal", "neg": "negative", "pos": "positive", "invert": "invert"},
    **{"abs": "absolute", "getitem": "[]", "setitem": "[]"},
}
_IN_PLACE = {id(getattr(operator, f"__i{name}__")): prim for name, prim in _BINARY.items()}
_NAMES = {id(getattr(operator, f"__{name}__")): prim for name, prim in OPERATORS.items()}
_NAMES |= _IN_PLACE | {id(abs): "absolute"}
_ELEMENTWISE = Operation(data=EVERYWHERE)


def is_operator(function: Any) -> bool:
    return id(function) in _NAMES


def operator_name(function: Any) -> str | None:
    return _NAMES.get(id(function))


def leaves(parts: Iterable[Any]) -> Iterator[Any]:
    for part in parts:
        if type(part) in (tuple, list):
            yield from leaves(part)
        else:
            yield part


def describe_operator(
    function: Any,
    args: Sequence[Any],
    has_mask: Callable[[Any], bool],
    is_mutable: Callable[[Any], bool],
) -> Operation:
    """`has_mask` tells whether an index selects by the truth of an array's elements."""
    if function is operator.getitem:
        return Operation(static=not has_mask(args[1]), data=EVERYWHERE)
    if (function is operator.setitem or id(function) in _IN_PLACE) and is_mutable(args[0]):
        return Operation(data=EVERYWHERE, writes=(args[0],))
    return _ELEMENTWISE
