"""Statements that select by a mask, as passes over all of the elements.

`a[mask] = f(b[mask])`, `a[mask] += ...` and `f(b[mask]).mean(axis=0)` never need the selected
elements in an array of their own. The mask may cover only the leading axes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphlift.backends.numba import steps
from graphlift.backends.numba.steps import Operand, Shape, Step, Store, array_of, prim_of
from graphlift.extend import Liveness, Node, element_type, limits, nodes_in

Statement = dict[Node, Step]  # in order; the last is the store or the reduction
_REDUCTIONS = frozenset("sum mean max min any all".split())
NEED_AN_ELEMENT = frozenset("mean max min".split())  # Without one, NumPy warns or raises.
_BOOL = np.dtype(bool)


def masked_statements(liveness: Liveness) -> list[Statement]:
    found = [_store(node) or _reduction(node) for node in liveness.position]
    return [
        {node: one[node] for node in members}
        for one in filter(None, found)
        if _is_closed(members := sorted(one, key=liveness.position.__getitem__), liveness)
    ]


def without_false_risks(liveness: Liveness, statements: list[Statement]) -> Liveness:
    """Only data decides the size of `a[mask]`, yet a whole statement fits whatever that size is."""
    safe: set[Node] = set()
    for statement in statements:
        *_, (last, step) = statement.items()
        inputs = {one for node in statement for one in node.inputs} - statement.keys()
        if step.name not in ("max", "min") and all(map(_is_fixed, inputs)):
            safe |= statement.keys()
            safe |= {user for user in last.users if _only_stores(user, last)}
    if safe.isdisjoint(liveness.risky):
        return liveness
    return Liveness(liveness.graph, for_handlers=liveness.risky - safe)


def _is_fixed(node: Node) -> bool:
    return node.is_static and (array_of(node) is not None or element_type(node) is float)


def _only_stores(node: Node, value: Node) -> bool:
    """Whether it is `x[constant] = value`, for floats of a fixed shape."""
    prim = prim_of(node)
    if prim is None or prim.name != "assign_slice" or nodes_in(prim.operands["index"]):
        return False
    x = prim.operands["x"]
    return x is not value and x.is_static and element_type(x).kind == "f"


def _mask_of(node: Node, name: str) -> Any:
    """For this indexing prim, its index, if that is one mask of the array's leading axes."""
    prim = prim_of(node)
    if prim is None or prim.name != name or len(prim.operands["index"]) != 1:
        return None
    (mask,), spec = prim.operands["index"], array_of(prim.operands["x"])
    shape = mask.example.shape if array_of(mask) and mask.example.dtype == _BOOL else ()
    return mask if shape and spec and shape == spec.shape[: len(shape)] else None


def _placed(mask: Node, shape: Shape) -> Operand:
    return Operand(mask, _BOOL, steps.space_of(shape)[1][: len(steps.shape_of(mask, {}))])


def _store(node: Node) -> Statement | None:
    if (mask := _mask_of(node, "assign_index")) is None:
        return None
    array, _, value = node.args
    spec, update = array.example, node.before
    (space, axes), shape = steps.space_of(spec.shape), steps.shape_of(value, {})
    is_update = type(value) is Node and update.effects.writes == (value,)
    statement = _selected([value, *[update] * is_update], mask, spec.shape)
    if statement is None:
        return None
    is_scalar_to_int = array_of(value) and not shape and spec.dtype.kind in "iu"
    if is_scalar_to_int and not np.can_cast(value.example.dtype, spec.dtype):
        return None  # NumPy may check its range.
    operand = Operand(
        value, spec.dtype, axes if value in statement else steps.broadcast(shape, axes)
    )
    store = Store(Operand(array, spec.dtype, axes), spec, mask=_placed(mask, spec.shape))
    step = Step("cast", space, (operand,), spec.dtype, axes, store=store)
    return statement | {node: step} if steps.is_possible(step) else None


def _reduction(node: Node) -> Statement | None:
    prim = prim_of(node)
    if prim is None or prim.name not in _REDUCTIONS or not node.is_pure:
        return None
    x, axis, keepdims = prim.operands.values()
    if (selection := _first_selection(x)) is None or x.example.dtype.kind == "c":
        return None
    mask, shape = _mask_of(selection, "index"), selection.args[0].example.shape
    own, statement = steps.reduced_axes(axis, len(x.example.shape)), _selected([x], mask, shape)
    if not statement or not own or own[0] != 0 or type(keepdims) is not bool:
        return None
    (space, axes), (taken, dtype) = steps.space_of(shape), prim.dtypes or ()
    trailing = enumerate(axes[len(mask.example.shape) - 1 :])
    kept = tuple([None if at in own else a for at, a in trailing if keepdims or at not in own])
    if len(steps.long_axes(kept)) > 1 and not all(map(_reads_in_c_order, statement.values())):
        return None  # The number of selected elements would decide the result's layout.
    reduced = tuple([axis for axis in range(len(space)) if axis not in kept])
    operands = (Operand(x, taken, axes),)
    step = Step(prim.name, space, operands, dtype, kept, reduced, mask=_placed(mask, shape))
    return statement | {node: step} if steps.is_possible(step) else None


def _reads_in_c_order(step: Step) -> bool:
    specs = filter(None, (array_of(one.value) for one in step.operands))
    return all(list(spec.axis_order) == sorted(spec.axis_order) for spec in specs)


def _first_selection(node: Any) -> Node | None:
    for _ in range(limits.KERNEL_NODES):
        if array_of(node) is None or node.is_static:
            break
        if _mask_of(node, "index") is not None:
            return node  # type: ignore[no-any-return]
        node = next((one for one in node.inputs if array_of(one) and not one.is_static), None)
    return None


def _selected(waiting: list[Any], mask: Node, shape: Shape) -> Statement | None:
    """The steps that compute these values from what the mask selects of arrays of this shape."""
    statement: Statement = {}
    space, axes = steps.space_of(shape)
    trailing = shape[len(steps.shape_of(mask, {})) :]
    while waiting and len(statement) < limits.KERNEL_NODES:
        node = waiting.pop()
        if array_of(node) is None or len(node.example.shape) <= len(trailing) or node in statement:
            continue
        prim = prim_of(node)
        if prim is None or node.example.shape[1:] != trailing:
            return None
        if _mask_of(node, "index") is mask:
            whole = Operand(node.args[0], node.example.dtype, axes)
            statement[node] = Step("cast", space, (whole,), whole.dtype, axes)
            continue
        inner = [one for one in node.inputs if len(steps.shape_of(one, {})) > len(trailing)]
        step = steps.elementwise(node, prim, dict.fromkeys([node, *inner], shape))
        if step is None or not inner or not steps.is_possible(step):
            return None
        statement[node] = step
        waiting += inner
    return None if waiting else statement


def _is_closed(members: list[Node], liveness: Liveness) -> bool:
    """Whether no other node sees the selected elements, or changes an array meanwhile."""
    *selections, last = members
    node = members[0]
    while node is not last:
        is_update = node in members and node.after is last
        if not (node.is_pure or is_update) or _line(node) != _line(last):
            return False
        node = node.after
    return not selections or not liveness.live_after(members, selections)


def _line(node: Node) -> Any:
    return node.origin and (id(node.origin.line.code), node.origin.line.number)
