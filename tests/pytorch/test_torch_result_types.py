"""A tensor's rank, dtype and shape, where a dynamic size or a changing int can decide them."""

import pytest
from harness import like_plain

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")


def vectors(*sizes):
    return [(torch.arange(float(size)),) for size in sizes]


@pytest.mark.parametrize("sizes", [(2, 3, 4, 5, 4), (8, 2, 8, 3, 8), (2, 8, 8, 3)])
def test_a_buffer_has_the_length_that_out_gave_it(sizes):
    def normalise(x):
        scratch = torch.empty(8)
        torch.mul(x, 2, out=scratch)
        return scratch / len(scratch)

    like_plain(normalise, vectors(*sizes))


def test_an_input_has_the_length_that_out_gave_it():
    def fill(x, scratch):
        before = len(scratch)
        torch.cumsum(x, 0, out=scratch)
        return before, scratch.shape

    sizes = [(3, 3), (4, 4), (5, 5), (2, 6), (6, 2), (7, 7)]
    like_plain(fill, lambda pair: (torch.ones(pair[0]), torch.zeros(pair[1])), sizes)


def test_a_buffer_that_fits_costs_no_break_or_recapture():
    def double(x):
        scratch = torch.empty_like(x)
        return torch.mul(x, 2, out=scratch) / len(scratch)

    ran = like_plain(double, vectors(2, 3, 4, 5), fullgraph=True)
    assert ran.history[-1].captures == 2


def test_an_operator_with_no_prim_has_no_assumed_rank():
    rows = [(torch.arange(4.0 * count).reshape(count, 4),) for count in (2, 3, 1, 3, 1)]
    like_plain(lambda x: (torch.cov(x) + 1).ndim, rows)


def test_promotion_follows_a_rank_that_follows_sizes():
    rows = [(torch.arange(4.0 * count).reshape(count, 4),) for count in (2, 3, 1, 3, 1)]
    like_plain(lambda x: (torch.cov(x.double()) + x[0, :1]).dtype, rows)


def test_promotion_follows_a_rank_that_follows_data():
    def dtype(x):
        return (x[x > 0].double().squeeze() + x[:1]).dtype

    like_plain(dtype, [(torch.tensor([1.0, last]),) for last in (1, 2, -1, 3, -2)])


def test_the_dtype_of_weighted_counts_depends_on_whether_there_are_any():
    def program(bins, weights):
        return torch.bincount(bins + 1, weights, 3).dtype

    def arguments(size):
        return torch.zeros(size, dtype=torch.long), torch.ones(size, dtype=torch.float64)

    like_plain(program, arguments, (2, 3, 4, 0, 0, 2), dynamic=True)
