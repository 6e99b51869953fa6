"""The harness notices each kind of difference, and counts what ran."""

import random
import warnings

import pytest
from harness import Fresh, Tolerance, assert_same, like_plain

import graphlift

compares_only = pytest.mark.needs_no_capture("it tests the comparison")


def fail(cause=None):
    raise KeyError from cause


def fail_elsewhere():
    raise KeyError from None


DIFFERENT = {
    "result is": (lambda log: 1, lambda log: True),
    r"result\[1\] is the same object": (lambda log: [[], []], lambda log: [[]] * 2),
    r"arguments\[0\]": (lambda log: None, lambda log: log.append(1)),
    "state": (lambda log: None, lambda log: random.random() and None),
    "__cause__": (lambda log: fail(), lambda log: fail(OSError())),
    "__traceback__": (lambda log: fail(), lambda log: fail_elsewhere()),
    "warnings": (lambda log: None, lambda log: warnings.warn("new")),
}


@compares_only
@pytest.mark.parametrize("text", DIFFERENT)
def test_a_difference_is_named(text):
    sides = iter(DIFFERENT[text])
    with pytest.raises(AssertionError, match=text):
        like_plain(Fresh(sides.__next__), lambda call: ([],), may_raise=True, warns=True)


@compares_only
def test_an_exception_on_both_sides_must_be_expected():
    with pytest.raises(KeyError):
        like_plain(fail)


@compares_only
def test_numpy_arrays_differ_by_more_than_their_values():
    np = pytest.importorskip("numpy")
    x, loose = np.ones((2, 2)), Tolerance(1e-6, 0)
    assert_same(x + 1e-9, x, loose)
    for got, want, tolerance in [
        (x + 1e-9, x, None),
        (x + 1e-3, x, loose),
        (x * -0.0, x * 0.0, None),
        (x.astype("f4"), x, loose),
        (x.T, x, loose),
        ((x, x[:]), (x, x.copy()), loose),
        (np.array(10**9 + 1), np.array(10**9), loose),
    ]:
        with pytest.raises(AssertionError):
            assert_same(got, want, tolerance)


@compares_only
def test_tensors_differ_by_more_than_their_values():
    torch = pytest.importorskip("torch")
    x = torch.ones(2)
    assert_same(x + 1e-6, x, Tolerance(1e-4, 0))
    for got in (x + 1e-6, x.double(), x.clone().requires_grad_(), torch.nn.Parameter(x, False)):
        with pytest.raises(AssertionError):
            assert_same(got, x)


def test_it_counts_the_calls_that_the_cache_served():
    ran = like_plain(lambda n: n + 1, [(1,), (1,), (2.0,), (1,)])
    assert (ran.compiled_calls, ran.plain_calls, ran.stats.captures) == (2, 0, 2)


def test_plain_python_must_be_expected_exactly():
    program = lambda: sorted(locals())
    assert like_plain(program, plain_calls=3).compiled_calls == 2
    with pytest.raises(AssertionError, match="plain_calls is 3, not 0"):
        like_plain(program)
    with pytest.raises(AssertionError, match="compiled_calls is 0, not at least 1"):
        like_plain(graphlift.graph_break, calls=1)


def test_a_back_end_must_run_to_completion(lenient):
    np = pytest.importorskip("numpy")
    calls = [(np.ones(2),)] * 3
    ran = like_plain(lambda x: x + 1, calls, backend=lambda graph, specs: graph.to_callable())
    assert (ran.backend.regions, ran.backend.runs) == (1, 2)
    with warnings.catch_warnings(action="ignore"):
        for broken in (lambda graph, specs: fail(), lambda graph, specs: lambda x: fail()):
            with pytest.raises(AssertionError, match="backend_runs is 0|plain_calls"):
                like_plain(lambda x: x + 1, calls, backend=broken)
