"""What a warm call's errors, warnings and log records say about where they came from."""

import logging
import warnings

import numpy as np
import pytest
from harness import like_plain

import graphlift


def pick(x, index):
    return x[index]


def in_a_handler(x, index):
    try:
        raise KeyError("first")
    except KeyError:
        return pick(x + 1, index)


def in_a_generator(x, index):
    return sum(pick(x * k, index) for k in range(2))


def in_a_class_body(x, index):
    class Local:
        value = pick(x, index)

    return Local.value


@pytest.mark.parametrize("indices", [(0, 1, 9, 2), (9, 0, 9)], ids=["warm", "recording"])
@pytest.mark.parametrize("function", [in_a_handler, in_a_generator, in_a_class_body])
def test_an_operation_raises_with_its_frames_and_context(function, indices):
    arguments = lambda at: (np.arange(3.0), np.array([at]))
    plain_calls = int(indices[0] == 9)  # A first call that raises is finished by plain Python.
    ran = like_plain(function, arguments, indices, may_raise=True, plain_calls=plain_calls)
    assert not ran.stats.breaks


def test_warnings_and_log_records_name_the_same_lines(caplog):
    logger = logging.getLogger("user")

    def helper(x):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        logger.warning("here %s", len(x))
        logger.warning("caller", stacklevel=2)
        return x / 0

    def function(x):
        return helper(x + 1) * 2

    def emitted(call):
        caplog.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call(np.ones(2))
        records = [(r.getMessage(), r.pathname, r.lineno, r.funcName) for r in caplog.records]
        return [(str(w.message), w.filename, w.lineno) for w in caught], records

    compiled, expected = graphlift.compile(function), emitted(function)
    assert [len(part) for part in expected] == [2, 2]
    for _ in range(3):
        assert emitted(compiled) == expected
    assert graphlift.stats(compiled).hits


def test_a_graph_that_is_recorded_again_is_compiled_once_and_its_errors_stay_exact():
    graphs, settings = [], {"label": "a", "factor": 0.0}

    def backend(graph, specs):
        graphs.append(graph)
        return graph.to_callable()

    def program(x, index, log):
        log.append(settings["label"].upper())
        low, high = x * settings["factor"], x + 1
        try:
            picked = high[index]
        except IndexError:
            return log, low, high
        return (low, picked) if settings["label"] == "a" else (picked, low)

    compiled = graphlift.compile(program, backend, dynamic=False)
    for changes, count in [({}, 1), ({"label": "b"}, 1), ({"factor": -0.0}, 2)]:
        settings.update(changes)
        for at in (0, 1, 9):
            results = [f(np.arange(3.0), np.array([at]), []) for f in (compiled, program)]
            assert repr(results[0]) == repr(results[1])
        assert len(graphs) == graphlift.stats(compiled).graphs == count
    assert graphlift.stats(compiled).captures == 3
