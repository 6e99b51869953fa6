import subprocess
import sys

import numpy as np
import pytest
from harness import ANY, like_plain

import graphlift
from graphlift import limits


def ramp(*shape):
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


def counts(ran):
    return ran.stats.captures, ran.stats.hits, ran.stats.breaks


def scaled(x):
    return x.reshape(-1) * x.shape[0] + x.size


@pytest.mark.parametrize(("dynamic", "captures"), [(None, 2), (True, 1), (False, 6), (["x"], 1)])
def test_how_soon_sizes_generalise(dynamic, captures):
    calls = [(ramp(n, 3),) for n in (2, 3, 7, 1, 0, 4)]
    ran = like_plain(scaled, calls, dynamic=dynamic, compiled_calls=6 - captures)
    assert counts(ran) == (captures, 6 - captures, 0)


def test_only_the_sizes_that_changed_generalise():
    seen = []

    def backend(graph, specs):
        seen.append([spec.shape for spec in specs if hasattr(spec, "shape")])
        return graph.to_callable()

    like_plain(scaled, [(ramp(n, 3),) for n in (2, 4, 5)], backend=backend)
    assert seen[0] == [(2, 3)]
    assert str(seen[1]) == "[(s0, 3)]"


@pytest.mark.parametrize("dynamic", [None, True, ["self.step", "rate"]])
def test_counters_and_rates_are_run_time_values(dynamic):
    class Trainer:
        step = 0

        def update(self, x, rate):
            self.step += 1
            return x - rate * x / self.step

    ours, theirs = Trainer(), Trainer()
    ours.step = theirs.step = 0
    compiled = graphlift.compile(ours.update, dynamic=dynamic)
    for at in range(20):
        np.testing.assert_equal(compiled(ramp(3), 0.9**at), theirs.update(ramp(3), 0.9**at))
    assert ours.step == 20
    stats = graphlift.stats(compiled)
    assert (stats.captures, stats.fallbacks) == (2 if dynamic is None else 1, 0)


def test_a_decision_on_a_size_guards_only_its_outcome():
    program = lambda x: x[1:] if len(x) % 2 == 0 and len(x) > 4 else -x
    calls = [(ramp(n),) for n in (6, 8, 20, 7, 9, 2, 4, 6)]
    assert counts(like_plain(program, calls, dynamic=True)) == (3, 5, 0)


def test_strides_that_are_read_are_guarded():
    program = lambda x: (x * 2, x.strides)
    calls = [(ramp(2, 3),), (ramp(2, 4),), (ramp(2, 8)[:, ::2],), (ramp(2, 12)[:, ::3],)] * 2
    assert counts(like_plain(program, calls, dynamic=True))[1] == 4


def test_a_changing_axis_changes_the_shape():
    program = lambda x, axis: (x.sum(axis).shape, np.expand_dims(x, axis).shape)
    assert counts(like_plain(program, [(ramp(2, 3, 4), k % 3) for k in range(9)]))[1] >= 5


def test_an_error_at_another_size_reaches_its_handler():
    def program(x, y):
        log = [len(x)]
        try:
            return x + y, log
        except ValueError:
            return x, log + [len(y)]

    calls = [(ramp(a), ramp(b)) for a, b in ((2, 2), (3, 3), (4, 5), (1, 5))]
    assert counts(like_plain(program, calls, dynamic=True)) == (1, 3, 0)


def test_marks():
    x = ramp(4, 3)
    graphlift.mark_dynamic(x, 0, min=2, max=8)
    graphlift.mark_static(x, -1)
    ran = like_plain(scaled, [(x,), (ramp(2, 3),), (ramp(8, 3),)], dynamic=True)
    assert counts(ran) == (1, 2, 0)
    for outside in (ramp(9, 3), ramp(4, 5)):
        ran = like_plain(scaled, [(x,), (outside,)], dynamic=True, compiled_calls=0)
        assert counts(ran)[0] == 2


def test_specialising_a_marked_size_is_an_error():
    def program(x):
        y = x * 2
        return [y[at] for at in range(len(y))]

    x = ramp(4)
    graphlift.mark_dynamic(x, 0)
    with pytest.raises(graphlift.GraphCaptureError) as caught:
        graphlift.compile(program)(x)
    message = str(caught.value)
    assert "x.shape[0]" in message and "min=4, max=4" in message
    assert f"{__file__}:{program.__code__.co_firstlineno + 2}" in message


@pytest.mark.parametrize(
    ("args", "error", "text"),
    [
        (([1], 0), TypeError, "only an array"),
        ((ramp(3), 1), IndexError, "out of range"),
        ((ramp(3), 0, 4), ValueError, "outside"),
        ((ramp(3), 0, 4, 2), ValueError, "not a range"),
        ((ramp(3), 0.0), TypeError, "must be an int"),
    ],
)
@pytest.mark.needs_no_capture("a mark is checked as it is made")
def test_bad_marks(args, error, text):
    with pytest.raises(error, match=text):
        graphlift.mark_dynamic(*args)


ROWS = [(np.array(row),) for row in ([1.0, -2, 3], [2.0, 5, 1], [-1.0, 4, -3], [7.0, 7, 2])]


def test_data_dependent_sizes_and_items_stay_in_the_graph():
    def program(x):
        kept = np.unique(x[x > 0])
        total = kept.sum().item()
        return np.zeros(len(kept) + 1) + total / kept.shape[0], np.nonzero(x > 2)[0].size

    assert counts(like_plain(program, ROWS, fullgraph=True)) == (1, 3, 0)


def test_deciding_on_a_data_dependent_size_is_a_break():
    program = lambda x: x + 1 if len(x[x > 0]) > 1 else x - 1
    assert counts(like_plain(program, ROWS))[2] == 1


def test_check_settles_later_decisions():
    def program(x):
        kept = x[x > 0]
        graphlift.check(len(kept) >= 1)
        top = x.max().item()
        graphlift.check(top > 0.5)
        if len(kept) * 2 > 1 and len(kept) and top > 0.5:
            return kept / top
        return x

    ran = like_plain(program, ROWS, fullgraph=True)
    assert counts(ran) == (1, 3, 0)
    for function in (program, ran.compiled):
        with pytest.raises(RuntimeError, match="check failed"):
            function(np.array([-1.0, -2, -3]))


def test_check_settles_nothing_more():
    def program(x):
        count = len(x[x > 0])
        graphlift.check(count >= 1)
        return x + 1 if count > 1 else x - 1

    assert counts(like_plain(program, ROWS))[2] == 1


def test_a_number_that_may_turn_complex():
    program = lambda x: (x * x[1].item() ** 0.5).dtype
    assert counts(like_plain(program, ROWS))[1] > 0


@pytest.mark.own_process
def test_sympy_waits_until_a_size_changes():
    script = """
import sys, numpy, graphlift
f = graphlift.compile(lambda x, k: x * len(x) + k)
for k in range(3): f(numpy.ones(2), k)
assert "sympy" not in sys.modules
f(numpy.ones(3), 1)
assert "sympy" in sys.modules
calls = []
sys.setprofile(lambda frame, *_: calls.append(frame.f_code.co_filename))
f(numpy.ones(4), 1)
sys.setprofile(None)
assert calls and not [name for name in calls if "sympy" in name]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_list_that_an_element_repeats():
    program = lambda x: len(x.astype(int)[0] * [x])
    assert (
        counts(like_plain(program, [(np.full(2, fill),) for fill in (0.0, 0.0, 2.0, 3.0)]))[1] > 0
    )


@pytest.mark.parametrize(
    "program",
    [lambda x: [x[at] + 1 for at in range(len(x))], lambda x: [row + 1 for row in x]],
    ids=["range", "rows"],
)
def test_a_loop_whose_count_keeps_changing_stops_being_captured(program):
    calls = [(ramp(n, 2),) for n in (2, *range(2, 40))]
    assert like_plain(program, calls, plain_calls=ANY).stats.captures < 16


@pytest.mark.parametrize(
    "test",
    [
        lambda x, y: x + 1 is x,
        lambda x, y: x[None] is x[None],
        lambda x, y: np.tanh(x + y) is y,
        lambda x, y: np.ascontiguousarray(x) is np.ascontiguousarray(y),
        lambda x, y: np.split(x * 2, 2, axis=1)[0] is not x,
    ],
)
def test_an_identity_test_of_unrelated_arrays_fixes_no_size(test):
    calls = [(ramp(n, 2), ramp(n, 2)) for n in (3, 4, 5, 1, 0)]
    assert counts(like_plain(test, calls, dynamic=True)) == (1, 4, 0)


def test_an_identity_test_sees_that_two_inputs_have_become_one():
    x = ramp(4)
    calls = [(ramp(3), ramp(3)), (ramp(4), x), (x, x), (x, x), (ramp(5), x)]
    for test in (lambda a, b: np.asarray(a) is b, lambda a, b: np.asarray(a) is np.asarray(b)):
        assert counts(like_plain(test, calls, dynamic=True)) == (2, 3, 0)


def test_an_identity_that_depends_on_a_size_is_exact():
    def program(x, y):
        return np.broadcast_arrays(x, y)[0] is x

    calls = [(ramp(n), ramp(3)) for n in (1, 3, 1, 3)]
    assert [program(*args) for args in calls] == [False, True, False, True]
    assert counts(like_plain(program, calls, dynamic=True)) == (2, 2, 0)


def test_an_identity_test_over_many_inputs_guards_no_pairs():
    def program(xs, ys):
        return np.concatenate(xs) is np.concatenate(ys)

    count = 2 * limits.ORIGINS
    calls = [[[ramp(3) for _ in range(count)] for _ in range(2)] for _ in range(2)]
    ran = like_plain(program, calls, dynamic=True)
    assert counts(ran) == (1, 1, 0)
    assert len(graphlift.explain(ran.compiled).segments[0].guards) < count * count


def test_rows_that_are_joined_and_split_again_share_one_graph():
    def row_means(rows):
        joined, offset, means = np.concatenate(rows) * 2, 0, []
        for row in rows:
            part = joined[offset : offset + len(row)]
            means.append(part.sum() / len(part))
            offset += len(row)
        return means

    def rows(call):
        return ([np.arange(row + 2.0 + call * (1 + row % 3)) for row in range(60)],)

    ran = like_plain(row_means, rows, calls=5)
    assert ran.compiled_calls == 3 and ran.stats.breaks == 0


def test_slices_by_fractions_of_a_length_share_one_graph():
    def thin(x):
        for _ in range(20):
            x = np.concatenate([x[: len(x) // 2], x[len(x) // 3 : len(x) * 5 // 6]])
        return len(x), x

    ran = like_plain(thin, lambda call: (np.arange(1000 + 37 * call),), calls=6)
    assert ran.compiled_calls == 4 and ran.stats.breaks == 0
