"""Operations that check their operands' elements, and so raise on some calls only.

A compiler computes only what is used, and makes a piece's writes in its own order. So a piece also
returns the sum of each check's result, and never has both a check and a write that outlasts it.
"""

from __future__ import annotations

import operator
import re

from graphlift.backends.fx.scalars import prim_name
from graphlift.extend import ArraySpec, Node, ScalarSpec

_BY_INTEGERS = "index assign_index take gather index_select embedding repeat typed".split()
_DIVISIONS = ("floor_divide", "remainder", "divide", "map")
_ON_FLOATS = re.compile(
    "cholesky|inv$|inverse|solve|_eig|svd|lstsq|_lu|binary_cross_entropy$|multinomial|bernoulli"
)
_TOTAL = (  # Python's arithmetic that has a result for all floats
    *(operator.add, operator.sub, operator.mul, operator.neg, operator.pos, abs, float, min, max),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
)


def is_partial_arithmetic(node: Node) -> bool:
    """Whether it is Python's arithmetic on numbers, and raises for some of them."""
    on_numbers = all(type(one.example) is ScalarSpec for one in (node, *node.inputs))
    if not (on_numbers and node.inputs and node.effects.may_raise) or node.target in _TOTAL:
        return False
    return node.target is not operator.truediv or type(node.args[1]) is Node


def is_check(node: Node) -> bool:
    if not node.effects.may_raise:
        return False
    if _ON_FLOATS.search(str(getattr(node.target, "__name__", node.target))):
        return True
    if node.is_pure and getattr(node.example, "type", None) is type(None):
        return True  # It is there for nothing else.
    dtypes = [part.example.dtype for part in node.inputs if type(part.example) is ArraySpec]
    integers = [
        not (one.is_floating_point or one.is_complex) and one.itemsize > 1 for one in dtypes
    ]
    if prim_name(node) in _DIVISIONS:
        return len(integers) > 1 and all(integers)
    return any(integers) and prim_name(node) in (*_BY_INTEGERS, "", "same_shape")
