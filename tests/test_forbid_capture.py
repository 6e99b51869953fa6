"""`forbid_capture`: cached segments run, and a new capture is an error that says what changed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphlift

X = np.ones(3)


def warm(program, *args):
    compiled = graphlift.compile(program)
    compiled(*args)
    return compiled


def test_a_miss_raises_before_anything_runs_and_leaves_no_trace():
    def program(x, log):
        log.append(1)
        return x * 2

    compiled, log = warm(program, X, []), []
    with graphlift.forbid_capture():
        assert compiled(X, log)[0] == 2
        with pytest.raises(graphlift.GraphCaptureError) as caught:
            compiled(X[:2], log)
    assert "x changed from ndarray float64[3] to ndarray float64[2]" in caught.value.reason
    assert caught.value.place.startswith(f"{__file__}:{program.__code__.co_firstlineno + 2} ")
    stats = graphlift.stats(compiled)
    assert (log, stats.captures, stats.hits, stats.fallbacks) == ([1], 1, 1, 0)
    assert compiled(X[:2], log).shape == (2,)


def test_a_first_call_and_an_export_are_captures_too():
    with graphlift.forbid_capture():
        for call in (lambda: graphlift.compile(np.sort)(X), lambda: graphlift.export(abs, (X,))):
            with pytest.raises(graphlift.GraphCaptureError, match="no segment is cached") as caught:
                call()
            assert caught.value.place.startswith(__file__)


def test_after_a_break_it_is_raised_in_the_programs_frames():
    def program(x, log):
        try:
            return 1 if x.sum() > 0 else 2
        finally:
            log.append("cleaned up")

    compiled, log = warm(program, X, []), []
    with graphlift.forbid_capture(), pytest.raises(graphlift.GraphCaptureError) as caught:
        compiled(-X, log)
    assert "from True to False" in str(caught.value) and log == ["cleaned up"]
    assert "program" in [entry.name for entry in caught.traceback]


def test_an_error_on_its_way_to_an_uncaptured_handler_is_kept_as_the_context():
    def program(read):
        try:
            return read()
        except KeyError:
            return 0

    table = {"key": 1}
    read = graphlift.disable(lambda: table["key"])
    compiled = warm(program, read)
    table.clear()
    with graphlift.forbid_capture(), pytest.raises(graphlift.GraphCaptureError) as caught:
        compiled(read)
    assert type(caught.value.__context__) is KeyError


def test_it_nests_covers_other_threads_and_ends_with_an_error():
    compiled = warm(lambda x: x + 1, X)

    @graphlift.forbid_capture()
    def serve():
        with graphlift.forbid_capture():
            pass
        with ThreadPoolExecutor(1) as pool:
            pool.submit(compiled, X[:2]).result()

    with pytest.raises(graphlift.GraphCaptureError):
        serve()
    assert compiled(X[:2])[0] == 2


def test_what_already_runs_as_plain_python_goes_on():
    compiled = warm(lambda x: eval("x + 1"), X)
    with graphlift.forbid_capture():
        assert compiled(X)[0] == 2
    stats = graphlift.stats(compiled)
    assert (stats.captures, stats.fallbacks) == (1, 2)
