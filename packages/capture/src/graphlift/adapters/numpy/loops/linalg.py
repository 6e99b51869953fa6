"""Small systems of doubles, and cross products. Any other case, or a doubtful one, is LAPACK's."""

from __future__ import annotations

from typing import Any

from graphlift.adapters.numpy.loops import deferred
from graphlift.adapters.numpy.loops.library import in_library
from graphlift.adapters.numpy.loops.objects import FLOAT64, is_array, own
from graphlift.loops.rules import Inline, rule
from graphlift.loops.state import Lift
from graphlift.loops.values import Value

_ARRAY, _CROSS, _EYE, _INV, _SOLVE = own("array", "cross", "eye", "linalg.inv", "linalg.solve")
_LARGEST = 12  # rows
_WELL_CONDITIONED = 1e-4  # the least ratio of a pivot to the largest element


def _are_doubles(*arrays: Value) -> bool:
    return all(is_array(one) and one.type.dtype == FLOAT64 for one in arrays)


@rule(_INV)
def _invert(lift: Lift, a: Value, /) -> Inline | None:
    lift.path.cost += 10 * deferred.CALL_WORK
    return Inline(_inverse, [a]) if _are_doubles(a) and is_array(a, 2) else None


@rule(_SOLVE)
def _solve(lift: Lift, a: Value, b: Value, /) -> Inline | None:
    lift.path.cost += 10 * deferred.CALL_WORK
    is_known = _are_doubles(a, b) and is_array(a, 2) and is_array(b, 1)
    return Inline(_solution, [a, b]) if is_known else None


@rule(_CROSS)
def _cross(lift: Lift, a: Value, b: Value, /) -> Inline | None:
    lift.path.cost += 30 * deferred.CALL_WORK
    is_known = _are_doubles(a, b) and is_array(a, 1) and is_array(b, 1)
    return Inline(_cross_product, [a, b]) if is_known else None


def _inverse(a: Any) -> Any:
    if 0 < len(a) <= _LARGEST:
        x = _EYE(len(a))
        if _eliminate(a.copy(), x):
            return x
    return in_library(_INV, a)


def _solution(a: Any, b: Any) -> Any:
    if 0 < len(a) <= _LARGEST and len(b) == len(a):
        x = b.copy()
        if _eliminate(a.copy(), x[:, None]):
            return x
    return in_library(_SOLVE, a, b)


def _eliminate(a: Any, x: Any) -> bool:
    """Gaussian elimination with partial pivoting, which leaves the solution in `x`."""
    n, m = x.shape
    if a.shape[1] != n:
        return False
    least = _WELL_CONDITIONED * abs(a).max()
    if not (1e-100 < least < 1e100 and abs(x).max() < 1e100):
        return False
    for k in range(n):
        pivot = k + int(abs(a[k:, k]).argmax())
        if not abs(a[pivot, k]) > least:
            return False
        for j in range(k, n):
            a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
        for j in range(m):
            x[k, j], x[pivot, j] = x[pivot, j], x[k, j]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]
            for j in range(m):
                x[i, j] -= factor * x[k, j]
    for i in range(n - 1, -1, -1):
        for j in range(m):
            rest = x[i, j]
            for k in range(i + 1, n):
                rest -= a[i, k] * x[k, j]
            x[i, j] = rest / a[i, i]
    return True


def _cross_product(a: Any, b: Any) -> Any:
    if len(a) != 3 or len(b) != 3:
        raise ValueError  # That is an exit, so NumPy decides.
    return _ARRAY([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])
