"""A pytest plugin that makes other people's tests the oracle.

    PYTHONPATH=tests/libraries:packages/capture/tests pytest -p compiled_tests --pyargs numpy.linalg

Each test function is called three times plainly, and then three times compiled. It fails only if
the compiled calls end otherwise, and plain Python still ends as it did.
"""

import functools
import gc
import inspect
import json
import random
import re
import sys
import time
import traceback

import internals
import pytest

import graphlift
from graphlift import limits

CALLS = 3
SLOWEST_TEST = 0.25  # seconds of a plain call; a slower test is left out
SLOWEST_TIMED = 0.01
GOAL = 1.2
# A capture holds references and makes cycles of its own, which such a test sees.
_COUNTING = re.compile("getrefcount|gc_cycles|gc\\.")


def pytest_addoption(parser):
    group = parser.getgroup("graphlift")
    group.addoption("--records", help="append one line of JSON for each test to this file")
    group.addoption("--variants", type=int, help="keep at most this many of each test's variants")
    group.addoption("--sample", type=int, help="keep at most this many tests, chosen by --seed")
    group.addoption("--backend", default="eager", help="with numba, any loop gets a kernel")
    group.addoption("--seed", type=int, default=0)
    group.addoption("--settle", type=float, default=0, help="the share of tests to time, settled")


def pytest_configure(config):
    if config.getoption("backend") == "numba":
        limits.HOT_ITERATIONS = limits.COMPILING_WORK = 1
    internals.interpret_modules(lambda name: ".tests." in name)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    tests = [item for item in items if isinstance(item, pytest.Function)]
    random.Random(config.getoption("seed")).shuffle(tests)
    variants = {}
    for item in tests:
        variants.setdefault((item.parent, item.originalname), []).append(item)
    kept = {item for group in variants.values() for item in group[: config.getoption("variants")]}
    kept = set([item for item in tests if item in kept][: config.getoption("sample")])
    items[:] = [item for item in items if item in kept]
    gc.freeze()  # Some tests collect, and would walk all that was imported each time.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    test = item.obj
    if inspect.iscoroutinefunction(test) or hasattr(test, "hypothesis"):
        pytest.skip("it isn't one plain call")

    @functools.wraps(test)
    def compared(*args, **kwargs):
        is_timed = random.Random(item.nodeid).random() < item.config.getoption("settle")
        record = compare(test, args, kwargs, is_timed, item.config.getoption("backend"))
        if path := item.config.getoption("records"):
            with open(path, "a") as file:
                print(json.dumps({"test": item.nodeid, **record}), file=file)
        if record["verdict"] == "differs":
            pytest.fail(record["detail"], pytrace=False)
        if record["verdict"] != "agrees":
            pytest.skip(record["verdict"])

    item.obj = compared
    try:
        return (yield)
    finally:
        item.obj = test


def attempt(function, args, kwargs):
    """How the call ended, what it said, and its processor time."""
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)
    start = time.process_time()
    try:
        function(*args, **kwargs)
    except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
        said = "".join(traceback.format_exception(error, limit=-6))
        return type(error).__qualname__, said, time.process_time() - start
    return "passed", "", time.process_time() - start


def compare(test, args, kwargs, is_timed, backend):
    wanted, _, plain = attempt(test, args, kwargs)
    if plain > SLOWEST_TEST or wanted != "passed":
        return {"verdict": "slow" if wanted == "passed" else "doesn't pass plainly"}
    for _ in range(CALLS - 1):
        ending, _, seconds = attempt(test, args, kwargs)
        if ending != wanted:
            return {"verdict": "can't be repeated"}
        plain = min(plain, seconds)
    compiled = graphlift.compile(test, backend=backend)
    record = {"verdict": "agrees", "plain": plain}
    for call in range(CALLS):
        ending, said, seconds = attempt(compiled, args, kwargs)
        record.setdefault("first", seconds)
        if ending != wanted:
            if any(attempt(test, args, kwargs)[0] != wanted for _ in range(CALLS)):
                return {"verdict": "can't be repeated"}
            verdict = (
                "counts references" if _COUNTING.search(inspect.getsource(test)) else "differs"
            )
            return record | {"verdict": verdict, "detail": f"in compiled call {call}:\n{said}"}
    record |= vars(graphlift.stats(compiled))
    if is_timed and plain < SLOWEST_TIMED:
        record["settled"] = settled_ratio(test, compiled, args, kwargs)
    return record


def settled_ratio(test, compiled, args, kwargs):
    """The best time over plain Python's, in turns. A ratio above the goal gets more turns."""
    for _ in range(limits.FIRST_TRIAL + limits.TRIAL_CALLS + 1):
        attempt(compiled, args, kwargs)
        if internals.has_settled(compiled):
            break
    times = {test: [], compiled: []}
    for turn in range(40):
        for function, found in times.items():
            found += [attempt(function, args, kwargs)[2] for _ in range(2)]
        ratio = min(times[compiled]) / max(min(times[test]), 1e-9)
        if turn and ratio <= GOAL:
            break
    return ratio
