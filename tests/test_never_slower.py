"""Code that capture can't speed up goes back to CPython, and code that it can stays captured."""

import functools
import math
import operator
from unittest.mock import ANY

import pytest
from harness import Fresh, like_plain

import graphlift
from graphlift import limits
from graphlift.runtime.trials import Trials

np = pytest.importorskip("numpy")

X = np.ones(3)


def codes(findings):
    return {found.code for found in findings}


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def chatter():
    say = functools.partial(print, end="")
    return len([say(), say(), say(), say(), say(), say(), say(), say(), say(), say()])


def logged(function):
    return lambda *args: function(*args)


@logged
def call(function, *args):
    return function(*args)


def test_a_callee_with_no_array_work_becomes_one_break():
    ran = like_plain(lambda x: (x + 1) * fibonacci(20) + 2, [(X,)] * 5, plain_calls=ANY)
    report = graphlift.explain(ran.compiled)
    assert codes(report.breaks) == {"NO_GAIN"}
    assert ran.history[3].captures == ran.stats.captures
    assert ran.stats.hits - ran.history[-2].hits == 2
    assert sum(segment.operations for segment in report.segments) == 3


def test_a_callee_with_many_breaks_becomes_one_break():
    ran = like_plain(lambda x: (x + 1, chatter(), x * 2), [(X,)] * 4)
    assert ran.stats.hits - ran.history[-2].hits == 2


def test_a_wrapper_is_left_to_python_only_where_it_does_nothing_with_arrays():
    def program(x):
        call(chatter)
        return call(np.sin, x)

    ran = like_plain(program, [(X,)] * 4)
    assert ran.stats.hits - ran.history[-2].hits == 2
    assert graphlift.explain(ran.compiled).segments[-1].operations == 1


def test_a_function_with_no_array_work_stops_being_captured():
    space = {}
    names = [f"f{at}" for at in range(400)]
    source = "".join(
        f"def {name}(n): return sum(abs(n - k) for k in range(40))\n" for name in names
    )
    exec(f"{source}def program(n): return [{', '.join(f'{name}(n)' for name in names)}]", space)
    ran = like_plain(space["program"], [(1,)] * 5, compiled_calls=0, plain_calls=5)
    assert codes(graphlift.explain(ran.compiled).fallbacks) == {"NO_GAIN"}
    assert ran.history[1].captures == ran.stats.captures == 1


def test_array_work_repays_a_long_capture():
    weights = [np.full(3, at) for at in range(1500)]

    def program(x):
        for weight in weights:
            x = x + weight * fibonacci(4)
        return x

    assert like_plain(program, [(X,)] * 3).stats.breaks == 0


def test_fullgraph_captures_whatever_it_costs():
    ran = like_plain(lambda x: x * fibonacci(20), [(X,)] * 3, fullgraph=True)
    assert (ran.compiled_calls, ran.stats.graphs) == (2, 1)


def test_a_trial_runs_each_call_once(monkeypatch):
    monkeypatch.setattr(limits, "FIRST_TRIAL", 40)

    def make():
        log = []
        return lambda x: (log.append(x.sum()), len(log), x + 1 if log[0] else x)

    ran = like_plain(Fresh(make), [(X,)] * 60, plain_calls=ANY)
    assert 2 <= ran.plain_calls < 60
    assert codes(graphlift.explain(ran.compiled).fallbacks) <= {"TRIAL", "SLOWER"}


def trial(trials, compiled, plain, hits=50):
    """How many calls it ran plainly, and its verdict, if the calls take these seconds."""
    verdict, plain_calls = trials.review(0, hits, 100), 0
    while not verdict.work:
        plain_calls += verdict.is_plain
        verdict = trials.review(plain if verdict.is_plain else compiled, hits, 100)
    return plain_calls, verdict.is_plain


@pytest.mark.needs_no_capture("it gives the trials their times")
@pytest.mark.parametrize(
    ("compiled", "plain", "hits", "outcome"),
    [
        (5e-4, 1e-4, 50, (8, True)),
        (1.2e-4, 1e-4, 50, (8, True)),
        (1e-4, 1e-4, 50, (8, False)),
        (1e-4, 5e-4, 50, (2, False)),
        (1.0, 1e-4, 50, (0, False)),
        (1.0, 1e-4, math.inf, (8, True)),
    ],
)
def test_a_trial_keeps_the_faster_way(compiled, plain, hits, outcome):
    assert trial(Trials(), compiled, plain, hits) == outcome


@pytest.mark.needs_no_capture("it gives the trials their times")
def test_a_later_trial_can_go_back_to_compiled_code():
    trials = Trials()
    verdicts = [trial(trials, *seconds) for seconds in ((5e-4, 1e-4), (0.1, 0.5))]
    assert list(map(operator.itemgetter(1), verdicts)) == [True, False]
