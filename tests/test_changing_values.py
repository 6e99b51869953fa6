"""No function is captured again for every value of an index or a size."""

import logging
from unittest.mock import ANY

import pytest
from harness import like_plain

import graphlift

np = pytest.importorskip("numpy")

TABLE, NUMBERS = np.arange(1200.0).reshape(40, 30), list(range(100))
VALUES = [*range(2, 26), *range(39, 25, -1)]


def count_up(n):
    at, y = 0, TABLE
    while at < n:
        at, y = at + 1, y + 1
    return y


def count_down(n):
    y = TABLE
    while n:
        n, y = n - 1, y + 1
    return y


def recurse(n):
    return recurse(n - 1) + 1 if n else TABLE


def tiles(x):
    at, total = 0, x[0]
    while at < len(x):
        at, total = at + 2, total + x[at : at + 2].sum()
    return total


OF_AN_INT = {
    "a while loop": count_up,
    "a countdown": count_down,
    "a recursion": recurse,
    "a search": lambda n: TABLE * NUMBERS.index(n),
    "a list of that length": lambda n: np.array([0] * n),
    "a shape with no rule": lambda n: np.hanning(n),
    "a count of results": lambda n: np.array_split(TABLE, n)[0],
}
OF_A_SIZE = {
    "a while loop": tiles,
    "a list of rows": lambda x: np.stack(list(x)),
    "a tuple of rows": lambda x: np.stack(tuple(np.split(x, len(x)))),
    "a shape with no rule": lambda x: np.kron(x, x),
    "the strides": lambda x: x * x.strides[0],
}


def assert_settles(program, arguments, **options):
    def measured(argument):
        y = program(argument)
        return np.ones(y.shape) + y

    ran = like_plain(measured, arguments, VALUES, plain_calls=ANY, **options)
    assert ran.history[20].captures == ran.stats.captures <= 20


@pytest.mark.parametrize("name", OF_AN_INT)
def test_code_that_needs_each_value_of_an_int_settles(name):
    assert_settles(OF_AN_INT[name], lambda n: (n,))


@pytest.mark.parametrize("name", OF_A_SIZE)
def test_code_that_needs_each_value_of_a_size_settles(name):
    assert_settles(OF_A_SIZE[name], lambda n: (np.arange(3.0 * n).reshape(n, 3),))


def test_a_few_lengths_and_many_two_way_branches_stay_whole():
    def program(n, parts):
        y = np.stack(parts)
        for bound in (3, 6):
            y = y * 2 if n > bound else y + 1
        return y - 1 if n % 2 else y

    calls = [(n, [TABLE] * (n % 3 + 1)) for n in range(10)] * 3
    ran = like_plain(program, calls)
    assert ran.stats.breaks == 0 and ran.history[20].captures == ran.stats.captures


def test_a_whole_graph_is_still_made_for_each_count_on_demand():
    ran = like_plain(count_up, [(n,) for n in range(12)] * 2, fullgraph=True)
    assert (ran.stats.graphs, ran.stats.breaks) == (11, 0)


def test_a_back_end_that_fixes_each_size_gives_way_to_eager(caplog):
    def fixing(graph, specs):
        if graph.shape_env is not None:
            graph.shape_env.specialise(specs[0].shape[0])
        return graph.to_callable()

    with caplog.at_level(logging.WARNING, "graphlift"):
        calls = [(np.arange(n),) for n in (2, 2, *VALUES)]
        ran = like_plain(lambda x: x * 2, calls, backend=fixing)
    assert ran.backend.regions == 7 and graphlift.stats(ran.compiled).graphs == 8
    (warning,) = caplog.messages
    assert "compiles again for each value of x.shape[0]" in warning
