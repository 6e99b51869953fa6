"""Matrix products, einsum, attention and recurrent layers."""

from __future__ import annotations

from typing import Any

from graphlift.arrays.shapes.table import Operand, Shape, Sizes, is_sequence, shape_of, shape_rule


@shape_rule("matmul")
def matmul(sizes: Sizes, x: Any, y: Any) -> Shape:
    left, right = shape_of(x), shape_of(y)
    columns = right[-1:] if len(right) > 1 else ()
    return (*sizes.broadcast([left[:-2], right[:-2]]), *left[-2:-1], *columns)


@shape_rule("dot")
def dot(sizes: Sizes, x: Any, y: Any) -> Shape:
    left, right = shape_of(x), shape_of(y)
    if not left or not right:
        return left or right
    return (*left[:-1], *right[:-2], *(right[-1:] if len(right) > 1 else ()))


@shape_rule("outer")
def outer(sizes: Sizes, x: Any, y: Any) -> Shape:
    return sizes.product(shape_of(x)), sizes.product(shape_of(y))


@shape_rule("map_pairs")
def pairs(sizes: Sizes, x: Any, y: Any) -> Shape:
    return shape_of(x) + shape_of(y)


@shape_rule("cross")
def cross(sizes: Sizes, x: Any, y: Any) -> Shape:
    """The product of two vectors in a plane is one number."""
    left, right = shape_of(x), shape_of(y)
    is_plane = sizes.equal(left[-1], 2) and sizes.equal(right[-1], 2)
    return (*sizes.broadcast([left[:-1], right[:-1]]), *(() if is_plane else (3,)))


@shape_rule("linear")
def linear(sizes: Sizes, x: Operand, weight: Operand, bias: Any) -> Shape:
    return (*x.shape[:-1], *weight.shape[:-1])


@shape_rule("addmm")
def add_product(sizes: Sizes, z: Operand, x: Operand, y: Operand) -> Shape:
    return (*x.shape[:-1], y.shape[-1])


@shape_rule("einsum")
def einsum(sizes: Sizes, equation: str, arrays: Any) -> Shape:
    operands = arrays if is_sequence(arrays) else [arrays]
    inputs, arrow, output = equation.replace(" ", "").replace("...", ".").partition("->")
    seen: dict[str, list[Shape]] = {".": []}
    for letters, operand in zip(inputs.split(","), operands, strict=True):
        shape, at = shape_of(operand), 0
        for letter in letters:
            count = len(shape) - len(letters) + 1 if letter == "." else 1
            seen.setdefault(letter, []).append(shape[at : at + count])
            at += count
    if not arrow:
        output = "." + "".join(sorted(k for k in seen if k != "." and inputs.count(k) == 1))
    return tuple(size for letter in output for size in sizes.broadcast(seen[letter]))


@shape_rule("attention")
def attention(
    sizes: Sizes, query: Operand, key: Operand, value: Operand, enable_gqa: Any, **_: Any
) -> Shape:
    kept = 3 if enable_gqa else 2  # Grouped heads don't broadcast.
    batch = sizes.broadcast([part.shape[:-kept] for part in (query, key, value)])
    return (*batch, *query.shape[-kept:-1], value.shape[-1])


@shape_rule("recurrent")
def recurrent(
    sizes: Sizes, x: Operand, state: Any, weights: Any, bidirectional: bool
) -> list[Shape]:
    states = [part.shape for part in (state if is_sequence(state) else [state])]
    return [(*x.shape[:2], sizes.product((states[0][-1], 2 if bidirectional else 1))), *states]
