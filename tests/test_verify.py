"""`verify=True`, and what is told of a back end whose code is at fault."""

import pytest
from harness import Fresh, like_plain

import graphlift

np = pytest.importorskip("numpy")


def rewriting(change):
    """A back end that computes `change(x)` for `np.sin(x)`."""

    def backend(graph, specs):
        for node in graph.nodes:
            node.target = change if node.target is np.sin else node.target
        return graph.to_callable()

    return backend


def program(x):
    y = x * 2
    z = np.sin(y)
    return (z + 1).sum(), y


def ones(call):
    return (np.arange(4.0) + call,)


@pytest.mark.parametrize("change", [np.cos, lambda x: np.sin(x) + np.where(x > 3, np.nan, 0)])
def test_it_names_the_first_operation_and_line_that_differ(change, lenient):
    with pytest.warns(RuntimeWarning) as caught:
        ran = like_plain(program, ones, 4, backend=rewriting(change), verify=True)
    (warning,) = caught
    place = f"sin at {__file__}:{program.__code__.co_firstlineno + 2} in program differs"
    assert place in str(warning.message) and place in str(graphlift.explain(ran.compiled))
    assert ran.stats.compiled_operations == 0


def test_rounding_is_no_difference():
    fast = graphlift.compile(program, rewriting(lambda x: np.sin(x) * (1 + 1e-14)), verify=True)
    totals = [fast(*ones(0))[0] for _ in range(3)]
    assert totals[0] != totals[1] == totals[2] == pytest.approx(totals[0])
    assert graphlift.stats(fast).compiled_operations == 4


def test_no_effect_is_repeated():
    def make():
        rng, state = np.random.default_rng(0), np.zeros(4)

        def step(x):
            x += np.sin(x)
            np.add(state, rng.random(4) + np.random.rand(), out=state)
            with np.errstate(all="ignore"):
                return x / 0, state * 2

        return step

    like_plain(Fresh(make), ones, 4, backend=rewriting(np.sin), verify=True)


def test_a_wrong_write_is_found(lenient):
    def update(x):
        x[1:] = np.sin(x[1:])

    fast = graphlift.compile(update, rewriting(np.cos), verify=True)
    fast(*ones(0))
    with pytest.warns(RuntimeWarning, match="sin at .* differs in 3 of 3 elements"):
        fast(*ones(0))


def doubled(x):
    x *= 2
    return x + 1


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (lambda x: x * 2, lambda x: x * 2),
        (lambda x: x * 2, lambda x: (x * 2, x)),
        (doubled, doubled),
    ],
)
def test_code_that_returns_the_wrong_structure_is_reported_and_replaced(function, code, lenient):
    with pytest.warns(RuntimeWarning, match="must return a tuple of 1") as caught:
        like_plain(function, lambda call: (np.ones((1, 2)),), 4, backend=lambda *_: code)
    assert len(caught) == 1


def test_code_that_raises_is_replaced_if_it_writes_only_its_own_arrays(lenient):
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        fast = graphlift.compile(lambda x: doubled(x + 1), lambda *_: lambda x: 1 / 0)
        assert [fast(np.ones(1)).item() for _ in range(3)] == [5] * 3
