import warnings

import numpy as np
import pytest
from harness import copies, like_plain, without_traceback

import graphlift
from graphlift import GraphCaptureError, cond, while_loop

ROWS = [np.array(row) for row in ([1.0, 2, 3], [-1.0, -2, -3], [4.0, -1, 0], [-9.0, 1, 1])]


def one_graph(program, rows=ROWS, **options):
    calls = copies((x,) for x in rows)
    ran = like_plain(program, calls, fullgraph=True, **options)
    assert (ran.stats.graphs, ran.stats.hits) == (1, len(rows) - 1)
    return ran.compiled


def test_branches_read_enclosing_values():
    weight = np.array([1.0, 0, 2])

    def program(x):
        doubled = x * 2
        a, [b] = cond(
            x.sum() > 0, lambda y: (y + doubled, [y.max()]), lambda y: (y * weight, [y[0]]), (x,)
        )
        return a + b, a.shape

    text = graphlift.explain(one_graph(program)).to_text(details=True)
    assert "def true_fn(" in text and "def false_fn(" in text


def test_branches_of_different_lengths():
    one_graph(lambda x: len(cond(x[0].item() > 0, lambda: x[1:] * 2, lambda: x * 3)) + x)


def test_nested_with_dynamic_sizes():
    def program(x):
        inner = lambda: cond(x[0] > 2, lambda: x - 1, lambda: x + len(x))
        return cond(x.sum() > 0, inner, lambda: -x).shape[0] * x

    one_graph(program, [*ROWS, np.ones(5), -np.ones(7), np.full(2, 3.0)], dynamic=True)


def test_a_python_condition_is_a_guard():
    compiled = graphlift.compile(
        lambda x, up: cond(up, lambda: x + 1, lambda: x - 1), fullgraph=True
    )
    assert [compiled(np.ones(1), up)[0] for up in (True, False, True)] == [2, 0, 2]
    assert graphlift.stats(compiled).hits == 1


def test_the_branch_not_taken_raises_in_an_operation():
    def program(x):
        at = x[0].astype(int) + 5
        return cond(at < 3, lambda: x[at] * 2, lambda: x.sum())

    one_graph(
        program, [ROWS[0], np.array([-4.0, 7, 8]), np.array([-20.0, 0, 0])], drive=without_traceback
    )


def test_the_branch_not_taken_ends_in_raise():
    def refuse():
        raise ValueError("negative", 3)

    one_graph(lambda x: cond(x.sum() > 0, lambda: x * 2, refuse), drive=without_traceback)


@pytest.mark.xfail(reason="on a warm call, the frames of a branch are missing or named _graph")
def test_an_error_in_a_branch_has_the_frames_of_the_branch():
    def refuse():
        raise ValueError("negative")

    one_graph(lambda x: cond(x.sum() > 0, lambda: x * 2, refuse), may_raise=True)


def test_the_branch_not_taken_does_not_warn():
    program = lambda x: cond(x.min() > 0, lambda: np.log(x), lambda: x * 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        filters = warnings.filters[:]
        one_graph(program, ROWS[1:] + ROWS[:1])
        assert warnings.filters == filters
    assert caught == []


def test_the_branch_not_taken_draws_nothing():
    program = lambda x: cond(x.sum() > 0, lambda: x + np.random.rand(3), lambda: x * 2)
    compiled = graphlift.compile(program, fullgraph=True)
    streams = []
    for function in (program, compiled):
        np.random.seed(0)
        streams.append([(function(x), np.random.rand()) for x in ROWS[1:] + ROWS[:1]])
    np.testing.assert_equal(*streams)
    assert graphlift.stats(compiled).hits == 3


def halving(x):
    limit = np.abs(x).min() + 1
    test = lambda y, steps: y.max() > limit
    return while_loop(test, lambda y, steps: (y / 2, steps + 1), (x, np.int64(0)))


@pytest.mark.parametrize("first", [0, 1], ids=["some trips", "zero trips"])
def test_while_loop(first):
    one_graph(halving, ROWS[first:] + [np.array([1e6, 1, 1])])


def test_a_loop_of_zero_trips_returns_its_arguments():
    compiled = graphlift.compile(lambda x: halving(x)[0] is x)
    assert [compiled(x) for x in ROWS[:2] * 2] == [False, True] * 2
    assert graphlift.stats(compiled).hits


def test_a_loop_whose_array_grows():
    def program(x):
        (y,) = while_loop(
            lambda y: len(y) * abs(y[0]) < 20, lambda y: (np.concatenate([y, x]),), (x * 1,)
        )
        return y * len(y)

    one_graph(program)


def writes_input(x, log):
    def branch():
        x[0] = 7
        return x * 2

    return cond(x.sum() > 0, branch, lambda: x * 3)


def writes_list(x, log):
    own = [1]
    result = cond(x.sum() > 0, lambda: (own.append(2), log.append(3), x * 2)[2], lambda: x * 3)
    return result, own


REFUSED = {
    "writes to an input": writes_input,
    "changes a Python object": writes_list,
    "shares memory": lambda x, log: cond(x.sum() > 0, lambda: x[::-1], lambda: x * 3),
    "on one path": lambda x, log: cond(x.sum() > 0, lambda: x > 0, lambda: x * 3),
    "different structures": lambda x, log: cond(x.sum() > 0, lambda: (x * 2,), lambda: x * 3),
    "can't be recorded": lambda x, log: cond(x.sum() > 0, lambda: x + (print() or 1), lambda: -x),
}


@pytest.mark.parametrize("text", REFUSED)
def test_what_is_refused_runs_plainly_or_names_the_remedy(text):
    program = REFUSED[text]
    like_plain(program, copies((row, []) for row in ROWS[1:] + ROWS))
    with pytest.raises(GraphCaptureError, match=f"{text}.*copy an input"):
        graphlift.compile(program, fullgraph=True)(np.copy(ROWS[1]), [])


def test_export_keeps_both_branches():
    program = graphlift.export(
        lambda x: cond(x.sum() > 0, lambda: x + 1, lambda: x - 1), (ROWS[0],)
    )
    np.testing.assert_equal(program(ROWS[1]), ROWS[1] - 1)


@pytest.mark.parametrize("first", [0, 9])
def test_a_handler_in_a_body_runs(first):
    def picked(x, index):
        try:
            return x[index] + 1
        except IndexError:
            return x[:1] - 1

    def program(x, index, log):
        log.append("before")
        y = x * 2
        return y + cond(x.sum() > 0, picked, lambda x, index: x[:1] * 2, (y - 1, index)), log

    compiled = graphlift.compile(program)
    for at in (first, 1, 9, 2):
        results = [f(ROWS[0], np.array([at]), []) for f in (compiled, program)]
        assert repr(results[0]) == repr(results[1])
    assert graphlift.stats(compiled).breaks == (first > 2)
    assert graphlift.stats(compiled).hits >= 2


def test_a_nested_branch_that_is_not_taken_draws_nothing():
    def inner(x):
        return cond(x.max() > -100, lambda: x + np.random.rand(3), lambda: x * 3)

    one_graph(lambda x: cond(x.sum() > 0, lambda: x * 2, lambda: inner(x)))
