"""A result's rank, dtype and shape, where a dynamic size or a changing int can decide them."""

from unittest.mock import ANY

import pytest
from harness import like_plain

import graphlift

np = pytest.importorskip("numpy")


def captures(ran):
    return ran.history[-1].captures


@pytest.mark.parametrize("name", "sqrt exp log tanh sin cos square negative".split())
def test_a_mask_broadcasts_a_unary_ufunc(name):
    ufunc, sizes = getattr(np, name), [(3, 3), (4, 4), (1, 6), (5, 5), (1, 7)]
    like_plain(
        lambda x, mask: ufunc(x, where=mask, out=None).shape,
        [(np.ones(size), np.ones(masked, bool)) for size, masked in sizes],
    )


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@pytest.mark.parametrize("axis", [{}, {"axis": 1}])
def test_the_rank_of_a_cross_product_follows_the_width(axis):
    def area(a):
        product = np.cross(a, a**2, **axis)
        return abs(product) if product.ndim == 1 else np.linalg.norm(product, axis=-1)

    rows = [(np.arange(1.0, 1 + 4 * width).reshape(4, width),) for width in (2, 3, 2, 3)]
    # Later versions of NumPy refuse a width of two, and Python then runs the rest of that call.
    like_plain(area, rows, may_raise=True, plain_calls=ANY)


@pytest.mark.parametrize("axis", [{}, {"axis": 1}])
def test_a_cross_product_leaves_the_batch_dynamic(axis):
    rows = [(np.ones((count, 3)),) for count in (2, 4, 5, 6)]
    assert captures(like_plain(lambda a: np.cross(np.cumsum(a, 1), a, **axis).sum(), rows)) == 2


def test_the_outer_method_of_a_ufunc_keeps_every_axis():
    def scaled(x):
        y = np.multiply.outer(2.0, x)
        return y / len(y)

    like_plain(scaled, [(np.ones(shape),) for shape in ((2, 2), (1, 3), (4, 3))])


@pytest.mark.parametrize(
    "make", [lambda n: np.full(2, n), lambda n: np.array([n]), lambda n: np.arange(2) + [n, n]]
)
def test_a_dtype_follows_a_big_int(make):
    def table(key):
        keys = make(key)
        return np.zeros(2, keys.dtype), keys

    ran = like_plain(table, [(key,) for key in (1, 2, 3, 2**63 + 5, -(2**62), 2**63 + 5)])
    assert captures(ran) == 3


def test_an_operation_with_no_prim_has_no_assumed_rank():
    rows = [(np.arange(4.0 * count).reshape(count, 4),) for count in (2, 3, 1, 3, 1)]
    like_plain(lambda x: (np.cov(x) + 1).ndim, rows)


def test_a_branch_may_return_a_result_whose_rank_follows_sizes():
    def spread(x):
        return graphlift.cond(x.sum() > 0, lambda y: +np.cov(y), lambda y: -np.cov(y), (x,)).ndim

    rows = [(np.arange(4.0 * count).reshape(count, 4),) for count in (2, 3, 1, 3, 1)]
    like_plain(spread, rows, fullgraph=True)
