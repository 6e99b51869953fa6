"""Runs a program plainly and compiled, compares all that it did, and says what ran compiled.

    ran = like_plain(step, matrix, backend=backend, calls=4)
    assert ran.compiled_calls == 3

It imports no array library: it looks for those that the test has imported.
"""

import contextlib
import copy
import dataclasses
import functools
import operator
import random
import sys
import types
import warnings
from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import ANY

import internals
import pytest
from pictures import Picture
from pictures import Tolerance as Tolerance
from pictures import assert_same as assert_same

import graphlift


class _Some:
    def __eq__(self, count):
        return count > 0

    def __repr__(self):
        return "at least 1"


SOME = _Some()


class Fresh(NamedTuple):
    """A program that has state. Each side gets its own from `make()`, under the same seed."""

    make: Callable


@dataclasses.dataclass
class Watch:
    """What a compiling back end really did. A region is a kernel, a jitted run or an fx piece."""

    regions: int = 0  # regions that were compiled
    runs: int = 0  # times that a region's compiled code ran to completion
    declined: int = 0  # times that a region handed its call back to the array library

    def start(self, patch, backend):
        """Count for "numba", "xla" or a back end of torch's, until `patch` is undone."""
        internals.intercept(patch, backend, self._compile, self._decline)
        return self

    def around(self, backend):
        """Count for a `backend(graph, specs)` of the test's own. Its region is the whole graph."""
        return functools.wraps(backend)(lambda *args: self._compile(lambda: backend(*args)))

    def _decline(self):
        self.declined += 1

    def _compile(self, build):
        function = build()
        self.regions += 1

        def counted(*args):
            declined = self.declined
            result = function(*args)
            self.runs += self.declined == declined
            return result

        return counted


@dataclasses.dataclass
class Ran:
    """What ran compiled."""

    compiled: Callable  # what `graphlift.compile` returned
    backend: Watch
    history: list  # `graphlift.stats` before the first call, and after each call

    @property
    def stats(self):
        return self.history[-1]

    @property
    def compiled_calls(self):
        """The calls that were served from the cache: a segment ran, and nothing was captured."""
        pairs = zip(self.history, self.history[1:])
        return sum(new.hits > old.hits and new.captures == old.captures for old, new in pairs)

    @property
    def plain_calls(self):
        """The calls that fell back to plain Python, from the start or from some point on."""
        return sum(
            new.fallbacks > old.fallbacks for old, new in zip(self.history, self.history[1:])
        )


def like_plain(
    program,
    arguments=lambda call: (),
    calls=3,
    *,
    tolerance=None,
    may_raise=False,
    warns=False,
    drive=operator.call,
    compiled_calls=SOME,
    plain_calls=0,
    backend_runs=SOME,
    **options,
):
    """Assert that `graphlift.compile(program, **options)` does what `program` does on each call.

    It compares the result or the exception, the arguments afterwards, and the state of the global
    random generators, which it seeds before each call. `pictures` says what counts as equal.

    arguments: a function that makes the arguments for one side of one call. It is given each of
        `calls`, or of `range(calls)`. Or else an iterable with an item for each call: a tuple
        that both sides get, or a function that makes one, as from `copies`.
    tolerance: by default, arrays must be exactly equal.
    may_raise: by default, an exception fails the test, even if both sides raise it.
    warns: record warnings and compare them, with their places, instead of letting them pass.
    drive: `drive(function, *args)` makes each call, and its result is the one compared.
    compiled_calls, plain_calls: what `Ran` must count, or `ANY`. By default, at least one call is
        served from the cache and none falls back.
    backend_runs: what `Watch.runs` must count, if the back end isn't "eager".
    """
    __tracebackhide__ = True
    plain, target = (_instance(program) for _ in range(2))
    watch, backend = Watch(), options.get("backend", "eager")
    how = {"tolerance": tolerance, "may_raise": may_raise, "warns": warns, "drive": drive}
    with pytest.MonkeyPatch.context() as patch:
        if type(backend) is types.FunctionType:
            options["backend"] = watch.around(backend)
        elif backend != "eager":
            watch.start(patch, backend)
        compiled = graphlift.compile(target, **options)
        ran = Ran(compiled, watch, [graphlift.stats(compiled)])
        for call, make in enumerate(_makers(arguments, calls)):
            want, got = (outcome(side, make, call, **how) for side in (plain, compiled))
            difference = got.difference(want)
            assert difference is None, f"in call {call}: {difference}"
            ran.history.append(graphlift.stats(compiled))
    counts = [("compiled_calls", ran.compiled_calls, compiled_calls)]
    counts += [("plain_calls", ran.plain_calls, plain_calls)]
    counts += [("backend_runs", watch.runs, backend_runs)] * (backend != "eager")
    for name, found, expected in counts:
        assert expected == found, f"{name} is {found}, not {expected}: {ran.stats}, {watch}"
    return ran


def outcome(
    function,
    make=tuple,
    seed=0,
    *,
    tolerance=None,
    may_raise=True,
    warns=False,
    drive=operator.call,
):
    """The picture of all that `function(*make())` did."""
    _seed(seed)
    args = make()
    with warnings.catch_warnings(record=True) if warns else contextlib.nullcontext([]) as caught:
        if warns:
            warnings.simplefilter("always")
        try:
            ending = {"result": drive(function, *args)}
        except Exception if may_raise else () as error:
            ending = {"exception": error}
    said = [(str(one.message), one.category, one.filename, one.lineno) for one in caught]
    return Picture(tolerance, **ending, arguments=args, warnings=said, state=_library_state())


def settles(function, *values, breaks=0, fallbacks=0):
    """Call with each value, three times over. The last round must be served from the cache.

    `fallbacks` are those of the last round.
    """
    calls = [(value,) for value in values] * 3
    ran = like_plain(function, calls, may_raise=True, plain_calls=ANY)
    before, after = ran.history[-1 - len(values)], ran.stats
    assert after.captures == before.captures and after.hits > before.hits
    found = after.breaks, after.fallbacks - before.fallbacks
    assert found == (breaks, fallbacks), graphlift.explain(ran.compiled).breaks
    return ran


def copies(calls):
    """Arguments for a program that writes to them: each side gets a deep copy of each tuple."""
    return [functools.partial(copy.deepcopy, args) for args in calls]


def without_traceback(function, *args):
    """A `drive` for errors of which only the type and the text are promised."""
    try:
        return function(*args)
    except Exception as error:
        return type(error), str(error)


def assert_whole(compiled):
    """No break and no fallback, and at least two hits. It also takes a `Ran`."""
    compiled = compiled.compiled if type(compiled) is Ran else compiled
    stats = graphlift.stats(compiled)
    breaks = [(found.place, found.reason) for found in graphlift.explain(compiled).breaks]
    assert (breaks, stats.fallbacks) == ([], 0), breaks
    assert stats.hits >= 2, stats


def _instance(program):
    if type(program) is not Fresh:
        return program
    _seed(0)
    return program.make()


def _makers(arguments, calls):
    if callable(arguments):
        steps = range(calls) if type(calls) is int else calls
        return [functools.partial(arguments, step) for step in steps]
    return [args if callable(args) else functools.partial(tuple, args) for args in arguments]


def _seed(seed):
    random.seed(seed)
    if np := sys.modules.get("numpy"):
        np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(seed)


def _library_state():
    """Each generator is a digest, since its whole state would be of no use in a message."""
    state = {"random": hash(random.getstate()[1]), "gauss": random.getstate()[2]}
    if np := sys.modules.get("numpy"):
        _, key, *rest = np.random.get_state()
        state |= {"numpy.random": (hash(key.tobytes()), *rest), "numpy.geterr": np.geterr()}
    if torch := sys.modules.get("torch"):
        devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        generators = [torch.get_rng_state(), *devices]
        state["torch.random"] = [hash(one.numpy().tobytes()) for one in generators]
        state["torch.is_grad_enabled"] = torch.is_grad_enabled()
    return repr(state)
