"""One node as a step of a kernel: the space that it runs over, and how its operands lie in that.

A space is a shape without the axes of length one, so a column and a vector run over the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlift.backends.numba.expressions import is_known
from graphlift.extend import ArraySpec, Node, Prim, element_type, map_nodes, nodes_in

Shape = tuple[int, ...]
Axes = tuple[int | None, ...]  # for each axis of an array, the space's; None for a length of one
Shapes = Mapping[Node, Shape]  # that count in place of the recorded ones

REDUCTIONS = frozenset("sum mean max min any all norm var std argmax argmin matmul".split())
TWO_PASS = frozenset("var std argmax argmin".split())  # They need a first reduction's result.
# Ufuncs that have no prim of their own. On floats of one dtype, they compute in that dtype.
_PLAIN_UFUNCS = "sinh cosh sign rint trunc copysign hypot deg2rad radians rad2deg degrees"


class Operand(NamedTuple):
    value: Any  # a node, or a Python number
    dtype: Any  # in which the step takes it
    axes: Axes = ()


class Store(NamedTuple):
    """`array[index] = ...`, wherever `mask` is true."""

    array: Operand
    spec: ArraySpec  # of what is written
    index: Any = None  # a slice's; None for the array itself
    mask: Operand | None = None


class Step(NamedTuple):
    name: str  # an elementwise operation, one of REDUCTIONS, "view", "roll" or "pad"
    space: Shape
    operands: tuple[Operand, ...]
    dtype: Any  # in which it gives its result
    axes: Axes  # of the result
    reduced: tuple[int, ...] = ()
    detail: Any = None  # an exponent, a view's index, the shift of each axis, or the widths
    store: Store | None = None
    mask: Operand | None = None  # of the elements that a reduction counts

    def reads(self) -> list[Operand]:
        """With the array that it writes, which it may read too."""
        others = [self.mask, *((self.store.array, self.store.mask) if self.store else ())]
        return [*self.operands, *filter(None, others)]

    def within(self, space: Shape, places: Sequence[int]) -> Step:
        """The same step in a larger space, whose axes `places` are its own."""

        def moved(axes: Iterable[int | None]) -> Any:
            return tuple([None if axis is None else places[axis] for axis in axes])

        def placed(operand: Any) -> Any:
            return operand and operand._replace(axes=moved(operand.axes))

        store = self.store and self.store._replace(
            array=placed(self.store.array), mask=placed(self.store.mask)
        )
        return self._replace(
            space=space,
            operands=tuple(map(placed, self.operands)),
            axes=moved(self.axes),
            reduced=moved(self.reduced),
            store=store,
            mask=placed(self.mask),
        )


def array_of(operand: Any) -> Any:
    """Its example, if it is a NumPy array or scalar."""
    example = operand.example if type(operand) is Node else None
    return example if type(example) is ArraySpec and example.library == "numpy" else None


def long_axes(axes: Axes) -> tuple[int, ...]:
    return tuple([axis for axis in axes if axis is not None])


def space_of(shape: Shape) -> tuple[Shape, Axes]:
    long = [axis for axis, size in enumerate(shape) if size != 1]
    axes = [long.index(axis) if axis in long else None for axis in range(len(shape))]
    return tuple([shape[axis] for axis in long]), tuple(axes)


def broadcast(shape: Shape, axes: Axes) -> Axes:
    """The axes of an operand of this shape, given those of the result."""
    last = axes[len(axes) - len(shape) :]
    return tuple([axis if size != 1 else None for size, axis in zip(shape, last, strict=True)])


def prim_of(node: Node) -> Prim | None:
    """Its prim, if a kernel can compute in its dtypes and needn't raise for it."""
    prim = node.prim
    if prim is None or not any(map(array_of, node.inputs)) or node.effects.traps:
        return None
    if prim.name == "map" and not node.kwargs and node.is_pure:
        name, dtype = getattr(node.target, "__name__", ""), element_type(node)
        if name in _PLAIN_UFUNCS.split() and node.target is getattr(np, name):
            kinds = map(element_type, node.args)
            if all(kind is float or kind is dtype for kind in kinds) and dtype.char in "fd":
                operands = dict(zip("xy", node.args, strict=False))
                dtypes = (dtype,) * (len(operands) + 1)
                return prim._replace(name=name, operands=operands, dtypes=dtypes)
    return prim if prim.dtypes else None


def step_of(node: Node, shapes: Shapes | None = None) -> Step | None:
    if (prim := prim_of(node)) is None:
        return None
    step = _MAKERS.get(prim.name, elementwise)(node, prim, shapes or {})
    return step if step is not None and is_possible(step) else None


def is_possible(step: Step) -> bool:
    if not step.space or 0 in step.space or not all(map(_fits, step.operands)):
        return False
    return step.store is None or not _overlaps_itself(step.store.spec)


def _fits(operand: Operand) -> bool:
    low, high = integer_range(operand.dtype)
    return type(operand.value) is not int or low <= operand.value <= high


def integer_range(dtype: Any) -> tuple[int, int]:
    """Of the Python ints that a kernel takes as this dtype."""
    limits = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
    return int(limits.min), int(limits.max)


def _overlaps_itself(spec: ArraySpec) -> bool:
    reach = spec.dtype.itemsize
    for step, size in sorted(zip(map(abs, spec.strides), spec.shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * (size - 1)
    return False


def shape_of(value: Any, shapes: Shapes) -> Shape:
    spec = array_of(value)
    return () if spec is None else shapes.get(value, spec.shape)


def elementwise(node: Node, prim: Prim, shapes: Shapes) -> Step | None:
    *dtypes, dtype = prim.dtypes or ()
    name, values, exponent = prim.name, list(prim.operands.values()), None
    if name == "power":
        exponent = values.pop()
    written = next(iter(node.effects.writes), None)
    if not dtypes or not is_known(name, dtypes[-1].kind, exponent) or (written and node.users):
        return None
    space, axes = space_of(shape_of(written or node, shapes))
    operands = [
        Operand(value, kind, broadcast(shape_of(value, shapes), axes))
        for value, kind in zip(values, dtypes, strict=False)
    ]
    store = None
    if written is not None:
        store = Store(Operand(written, element_type(written), axes), array_of(written))
    return Step(name, space, tuple(operands), dtype, axes, detail=exponent, store=store)


def _whole(node: Node, name: str, x: Any, detail: Any = None) -> Step | None:
    """A step that gives each element of `x` as it is."""
    if array_of(x) is None or array_of(node) is None or not node.is_pure:
        return None
    (space, axes), result = space_of(x.example.shape), array_of(node)
    operand = Operand(x, x.example.dtype, axes)
    axes = space_of(result.shape)[1] if name == "view" else axes
    return Step(name, space, (operand,), result.dtype, axes, detail=detail)


def _copy(node: Node, prim: Prim, shapes: Shapes) -> Step | None:
    return _whole(node, "cast", prim.operands["x"])


def _view(node: Node, prim: Prim, shapes: Shapes) -> Step | None:
    """`x[:, None]`, which only adds axes."""
    index = prim.operands["index"]
    adds_axes = all(part is None or part is ... or part == slice(None) for part in index)
    return _whole(node, "view", prim.operands["x"], index) if adds_axes else None


def _listed(value: Any) -> list[Any]:
    return list(value) if type(value) in (tuple, list) else [value]


def _roll(node: Node, prim: Prim, shapes: Shapes) -> Step | None:
    x, shift, axis = prim.operands.values()
    rank = len(shape_of(x, {}))
    axis = 0 if axis is None and rank == 1 else axis
    shifts, axes = _listed(shift), _listed(axis)
    if len(shifts) != len(axes) or any(type(each) is not int for each in axes):
        return None
    by_axis = {axis % rank: shift for axis, shift in zip(axes, shifts, strict=True) if rank}
    amounts = [Operand(shift, np.dtype(np.int64)) for shift in by_axis.values()]
    are_ints = all(element_type(shift) is int for shift in shifts) and all(map(_fits, amounts))
    return _whole(node, "roll", x, by_axis) if are_ints and len(by_axis) == len(axes) else None


def _pad(node: Node, prim: Prim, shapes: Shapes) -> Step | None:
    """With zeros. The kernel writes the inside of the result."""
    x, widths = prim.operands.values()
    if nodes_in(widths) or type(widths) not in (int, tuple, list) or array_of(x) is None:
        return None
    pairs = np.broadcast_to(np.array(widths), (len(x.example.shape), 2))
    return _whole(node, "pad", x, pairs.tolist()) if pairs.dtype.kind == "i" else None


def reduced_axes(axis: Any, rank: int) -> list[int] | None:
    axes = range(rank) if axis is None else axis if type(axis) is tuple else (axis,)
    if not rank or any(type(each) is not int for each in axes):
        return None
    return sorted(each % rank for each in axes)


def _reduction(node: Node, prim: Prim, shapes: Shapes) -> Step | None:
    x, axis, keepdims = (prim.operands[name] for name in ("x", "axis", "keepdims"))
    spec, (*_, taken, dtype) = array_of(x), prim.dtypes or ()
    if spec is None or spec.dtype.kind == "c" or type(keepdims) is not bool or not node.is_pure:
        return None
    own = reduced_axes(axis, len(spec.shape))
    if own is None or prim.operands.get("ord") is not None:
        return None
    space, axes = space_of(spec.shape)
    reduced = long_axes(tuple([axes[at] for at in own]))
    if prim.name in ("argmax", "argmin") and len(own) * len(reduced) != 1:
        return None
    kept = [None if at in own else a for at, a in enumerate(axes) if keepdims or at not in own]
    return Step(prim.name, space, (Operand(x, taken, axes),), dtype, tuple(kept), reduced)


def _product(node: Node, prim: Prim, shapes: Shapes) -> Step | None:
    """A product of (m, k) and (k, n) in which one of the lengths is one. BLAS keeps the others."""
    (x, y), (*_, dtype) = prim.operands.values(), prim.dtypes or ()
    left, right = shape_of(x, {}), shape_of(y, {})
    if dtype.kind != "f" or not node.is_pure or not {len(left), len(right)} <= {1, 2}:
        return None
    space, (m, k, n) = space_of((*(1, *left)[-2:], (*right, 1)[1]))
    if len(space) == 3 or (k is None and prim.name == "dot"):  # That may skip a factor of zero.
        return None
    rows, columns = (m,)[: len(left) - 1], (n,)[: len(right) - 1]
    operands = Operand(x, dtype, (*rows, k)), Operand(y, dtype, (k, *columns))
    return Step("matmul", space, operands, dtype, (*rows, *columns), long_axes((k,)))


def _slice_store(node: Node, prim: Prim, shapes: Shapes) -> Step | None:
    x, index, value = prim.operands.values()
    spec, source = array_of(x), array_of(value)
    if source is None or any(getattr(n.example, "example", None) is None for n in nodes_in(index)):
        return None
    # No element of this stand-in is read.
    shell = np.lib.stride_tricks.as_strided(np.empty(1, spec.dtype), spec.shape, spec.strides)
    parts = map_nodes(index, lambda node: getattr(node.example, "example", None))
    view = shell[parts if ... in parts else (*parts, ...)]
    if view.shape != source.shape:
        return None
    space, axes = space_of(view.shape)
    written = spec._replace(shape=view.shape, strides=view.strides)
    store = Store(Operand(x, spec.dtype, axes), written, index)
    return Step("cast", space, (Operand(value, spec.dtype, axes),), spec.dtype, axes, store=store)


_MAKERS: dict[str, Callable[[Node, Prim, Shapes], Step | None]] = {
    **dict.fromkeys(REDUCTIONS, _reduction),
    "matmul": _product,
    "dot": _product,
    "copy": _copy,
    "slice": _view,
    "roll": _roll,
    "pad": _pad,
    "assign_slice": _slice_store,
}
