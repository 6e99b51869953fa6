"""The types of nodes: a value's metadata, never the value."""

from __future__ import annotations

from typing import Any, NamedTuple


class ArraySpec(NamedTuple):
    """An array as it was first read. Strides are in the library's own unit.

    A size that may change is a sympy expression of `graph.shape_env`, and one that only a run can
    tell is None. `example_shape` and `strides` are those of the call that was recorded.
    """

    library: str
    type: type
    dtype: Any
    shape: tuple[Any, ...]
    strides: tuple[int, ...]
    device: Any = "cpu"
    requires_grad: bool = False
    example: tuple[int, ...] | None = None  # None where every size is fixed

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.shape if self.example is None else self.example

    @property
    def axis_order(self) -> tuple[int, ...]:
        """The axes in memory, outermost first. An axis of size one stays where it is."""
        long = [axis for axis, size in enumerate(self.example_shape) if size > 1]
        ordered = iter(sorted(long, key=lambda axis: -abs(self.strides[axis])))
        return tuple([next(ordered) if axis in long else axis for axis in range(len(self.shape))])

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class ScalarSpec(NamedTuple):
    """A Python number, or an opaque object such as a random generator."""

    type: type
    example: int | float | None  # an input's value in the call that was recorded
    size: Any = None  # for an int that is computed from sizes, its sympy expression

    def __str__(self) -> str:
        return self.type.__name__ + ("" if self.size is None else f" = {self.size}")


Type = ArraySpec | ScalarSpec | tuple["Type", ...]  # A plain tuple types a sequence of results.
NOTHING = ScalarSpec(type(None), None)
ANYTHING = ScalarSpec(object, None)  # Array data can decide even its class, dtype or rank.


def with_shape(example: Type, shape: Any) -> Type:
    """The example with a symbolic shape; for a sequence, with a list of them. None is unknown."""
    if isinstance(example, ScalarSpec):
        return example
    if not isinstance(example, ArraySpec):
        return tuple(map(with_shape, example, shape or [None] * len(example)))
    sizes = (None,) * len(example.shape) if shape is None else tuple(shape)
    if all(type(size) is int for size in sizes):
        return example
    return example._replace(shape=sizes, example=example.shape)
