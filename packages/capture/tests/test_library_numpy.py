"""NumPy's helpers and operators where they meet plain Python objects."""

import operator

import pytest
from harness import assert_whole, like_plain

import graphlift

np = pytest.importorskip("numpy")

OPERATORS = "add sub mul truediv matmul iadd imul eq ne lt ge".split()


@pytest.mark.parametrize("name", OPERATORS)
def test_a_sequence_on_the_left_of_an_array(name):
    calls = [
        lambda: ([1, 2], np.array([2.0, 1.0], "float32")),
        lambda: ((1.5, 2), np.array([2, 2])),
        lambda: ([[1], [5]], np.array([2])),
    ]
    assert_whole(like_plain(lambda left, right: getattr(operator, name)(left, right), calls * 3))


def test_a_list_times_an_array_of_no_axes_isnt_repeated():
    assert_whole(like_plain(lambda left, right: left * right, lambda _: ([1, 2], np.array(3))))


def test_helpers_that_read_no_data():
    def function(x):
        cells = [x[index] for index in np.ndindex(x.shape)]
        return cells, np.iterable(x), np.iterable(None), np.can_cast(x, "float32")

    calls = [lambda: [np.eye(2)], lambda: [np.ones((1, 3), "int8")]]
    assert_whole(like_plain(function, calls * 3))


def test_a_break_names_the_function():
    compiled = graphlift.compile(lambda x: np.polyder(x))
    assert compiled(np.ones(3)).tolist() == [2, 1]
    assert "numpy.polyder" in graphlift.explain(compiled).breaks[0].reason


@pytest.mark.parametrize("start", [iter, enumerate, lambda x: zip(x, range(9), strict=False)])
def test_a_loop_over_rows_goes_on_after_a_break(start):
    def rows(x):
        for item in start(x):
            graphlift.graph_break()
            x += 1
            yield item

    compiled = graphlift.compile(lambda x: list(rows(x)))
    for shape in ((3, 2), (3, 2), (4, 2), (5,), (0, 2), (3, 2)):
        assert repr(compiled(np.zeros(shape))) == repr(list(rows(np.zeros(shape))))
    assert graphlift.stats(compiled).breaks == 1
