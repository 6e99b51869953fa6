"""A case for each usual name of a function or a method, for holding an adapter to its promises."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from graphlift.arrays.operations import leaves
from graphlift.testing.cases import Array, Case
from graphlift.testing.library import Library

_UNARY = (
    "abs abs_ argmax argsort ceil clone copy cumsum exp flatten flip floor isnan max mean negative "
    "neg_ nonzero ones_like ravel round sign sort square squeeze sum tanh transpose unique "
    "unique_values zeros_like"
)
_BINARY = "add add_ less matmul maximum mul_ multiply subtract"
_DRAWS = "rand_like randn_like"
# The sizes and the data both change, and neither follows from the other.
_DATA = [(4, [1.0, 0.0, -2.5, 3.0]), (4, [2.0]), (5, [0.0, 1.5]), (3, [-1.0, 4.0]), (3, [0.0])]


def operation_cases(library: Library) -> Iterator[Case]:
    """Also one for each other function of a small library, tried on one array."""
    namespace, cls = library.namespace, type(library.array([1.0], (1,), "float32"))
    claimed = [name for name, one in vars(namespace).items() if library.adapter.claims(one)]
    others = claimed if len(claimed) <= len(_UNARY.split()) else []
    counts = dict.fromkeys([*others, *_UNARY.split(), *_DRAWS.split()], 1)
    for name, count in (counts | dict.fromkeys(_BINARY.split(), 2)).items():
        calls = [(Array((size,), items=items),) * count for size, items in _DATA]
        if callable(function := getattr(namespace, name, None)):
            yield Case(f"the function {name}", _calling(function, name in _DRAWS.split()), calls)
        if callable(getattr(cls, name, None)):
            yield Case(f"the method {name}", _calling_method(name), calls)


def _calling(function: Callable[..., Any], is_random: bool) -> Callable[..., Any]:
    def program(xp: Any, *args: Any) -> Any:
        result = function(*args)
        return None if is_random else result, _shapes(result)

    return program


def _calling_method(name: str) -> Callable[..., Any]:
    def program(xp: Any, x: Any, *args: Any) -> Any:
        result = getattr(x, name)(*args)
        return result, _shapes(result)

    return program


def _shapes(result: Any) -> list[Any]:
    """Capture takes them for constants if the adapter says that it may."""
    return [getattr(part, "shape", None) for part in leaves([result])]
