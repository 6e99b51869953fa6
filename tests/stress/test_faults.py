"""Faults and interruptions: at each stage, at each call that graphlift makes, and by a timer."""

import builtins
import contextlib
import gc
import inspect
import itertools
import os
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
from effort import report, sized

import graphlift
import graphlift_guards
import graphlift_sources
from graphlift.deopt.resume import run_plainly
from graphlift.interp.machine import Probe
from graphlift.interp.registry import RULES
from graphlift.recorder.operations import _run
from graphlift.trace.deopt_point import DeoptPoint

OURS = tuple(
    f"{Path(package.__file__).parent}{os.sep}"
    for package in (graphlift, graphlift_guards, graphlift_sources)
)


@pytest.fixture
def lenient(monkeypatch):
    monkeypatch.delenv("GRAPHLIFT_STRICT")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught


def failing_once(function, error):
    pending = [error]

    def fail(*args, **kwargs):
        if pending:
            raise pending.pop()
        return function(*args, **kwargs)

    return fail


PLACES = {
    "learning": ("graphlift.runtime.capture", "learn"),
    "ending": ("graphlift.runtime.capture", "next_step"),
    "planning": ("graphlift.runtime.capture", "Plan"),
    "effects": ("graphlift.deopt.materialise", "_value"),
    "lowering": ("graphlift_guards", "GuardSet.lower"),
    "runner": ("graphlift.runtime.publishing", "generate"),
    "graph": ("graphlift.runtime.compilation", "emit"),
}
STAGES = [*PLACES, "rule", "back end"]


def with_effects(x, log):
    try:
        x += 1
        log.append("before")
        x *= len(log)
        print(end="")
        log.append("after")
        return x.sum()
    finally:
        log.append("finally")


def injected(monkeypatch, stage, error):
    if stage == "back end":
        backend = failing_once(lambda graph, specs: graph.to_callable(), error)
        return graphlift.compile(with_effects, backend=backend)
    compiled = graphlift.compile(with_effects)
    if stage == "rule":
        known = RULES[id(len)]
        monkeypatch.setitem(RULES, id(len), known._replace(apply=failing_once(known.apply, error)))
        return compiled
    module, name = PLACES[stage]
    owner = sys.modules[module]
    if "." in name:
        owner, name = getattr(owner, name.split(".")[0]), name.split(".")[1]
    monkeypatch.setattr(owner, name, failing_once(getattr(owner, name), error))
    return compiled


@pytest.mark.parametrize("stage", STAGES)
def test_a_fault_gives_the_plain_result_and_one_warning(stage, monkeypatch, lenient):
    compiled = injected(monkeypatch, stage, ZeroDivisionError("injected"))
    for _ in range(3):
        ours, theirs = [(np.ones(2), [0]) for _ in range(2)]
        np.testing.assert_equal((compiled(*ours), ours), (with_effects(*theirs), theirs))
    assert len(lenient) == 1 and "injected" in str(lenient[0].message)


@pytest.mark.parametrize("stage", STAGES[:-1])
def test_strict_mode_raises_a_fault(stage, monkeypatch):
    compiled = injected(monkeypatch, stage, ZeroDivisionError("injected"))
    with pytest.raises(ZeroDivisionError, match="injected"):
        compiled(np.ones(2), [])


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, SystemExit])
@pytest.mark.parametrize("stage", STAGES)
def test_an_interruption_reaches_the_caller_and_the_next_call_works(stage, error, monkeypatch):
    compiled, log = injected(monkeypatch, stage, error()), []
    with pytest.raises(error):
        compiled(np.ones(2), log)
    assert log == ([] if stage == "learning" else ["before", "finally"])
    assert [compiled(np.ones(2), []) for _ in range(2)] == [4, 4]
    assert graphlift.stats(compiled).hits == 2


# ---- At each of our own calls --------------------------------------------------------------------


class Scope:
    def __init__(self, log):
        self.log = log

    def scaled(self, x):
        return x * len(self.log)


def doubled(items):
    for item in items:
        yield item * 2


def reading(x, log):
    try:
        log.append("open")
        y = Scope(log).scaled(x) + sum(doubled([1, 2]))
        print(end="")
        log.append("late")
        return (y - 1).sum()
    finally:
        log.append("closed")


def writing(x, log):
    try:
        log.append("open")
        x += 1
        y = Scope(log).scaled(x) + sum(doubled([1, 2]))
        print(end="")
        log.append("late")
        x[0] += 1
        return (y - 1).sum()
    finally:
        log.append("closed")


def dropping(x, log):
    """After each write it drops a value that only the array from before the write could give."""
    for step in doubled([1, 2]):
        log.append(x * step)
        with np.errstate(divide="raise"):
            x += log[-1]
        log.append(np.geterr()["divide"] + str(step))
        log[-2] = log[-2] + 1
    return x.sum()


def failing(x, log):
    try:
        with np.errstate(divide="raise"):
            x += 1
            np.divide(x, np.array([2.0, 0.0]), out=x)  # It writes, and then it raises.
    except FloatingPointError:
        log.append("caught")
    return x[0]


def has_no_way_back(frame):
    """Within the way back itself, or an operation that is a function of ours, such as `cond`."""
    codes = [one.f_code for one, _ in traceback.walk_stack(frame)]
    return run_plainly.__code__ in codes or _run.__code__ in codes[2:]


@contextlib.contextmanager
def raising_at(turn, error):
    """Raise as the `turn`th of graphlift's own functions starts. The list gets that function."""
    turns, hit = itertools.count(), []

    def profile(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(OURS) and code.co_name != "__del__":
            if not code.co_flags & inspect.CO_GENERATOR and next(turns) == turn:
                hit.append("no way back" if has_no_way_back(frame) else code.co_qualname)
                if hit != ["no way back"]:
                    raise error

    def dropped(unraisable):
        if unraisable.exc_value is error:
            hit[:] = [None]

    hook, sys.unraisablehook = sys.unraisablehook, dropped
    sys.setprofile(profile)
    try:
        yield hit
    finally:
        sys.setprofile(None)
        sys.unraisablehook = hook


def sweep(program, error, warned=(), prepare=lambda: None):
    """For each place: its name, the compiled function, its outcome and its arguments."""
    graphlift.compile(program)(np.ones(2), [])
    threshold, modes = gc.get_threshold(), np.geterr()
    for turn in itertools.count(0, sized(101, 1)):
        compiled, args = graphlift.compile(program), (np.ones(2), [])
        if warned:
            warned.clear()
        prepare()
        with raising_at(turn, error()) as hit:
            try:
                outcome = compiled(*args)
            except error as raised:
                outcome = type(raised)
        if not hit:
            return
        assert gc.isenabled() and gc.get_threshold() == threshold, hit
        # Python drops what a finalizer raises. The handler's first instant is beyond its reach.
        assert hit[0] != "no way back" or program not in (reading, writing)
        if hit[0] not in (None, "Cache.missed", "no way back"):
            assert np.geterr() == modes, hit
            yield hit[0], compiled, outcome, args
        np.seterr(**modes)


def plainly(program):
    args = np.ones(2), []
    return program(*args), args


def assert_works_afterwards(compiled, program):
    for _ in range(3):
        args = np.ones(2), []
        np.testing.assert_equal((compiled(*args), args), plainly(program))


# What plain Python can leave in the log. The last is from an interrupt within `finally`.
STOPPED = [[], ["closed"], ["open", "closed"], ["open", "late", "closed"], ["open", "late"]]


@pytest.mark.parametrize("program", [reading, writing])
def test_an_interrupt_at_each_of_our_calls(program):
    places = 0
    for place, compiled, outcome, (x, log) in sweep(program, KeyboardInterrupt):
        assert outcome is KeyboardInterrupt and log in STOPPED, place
        assert x[1] == 1 or log[0] == "open", place
        assert x[0] < 3 or log[1] == "late", place
        assert_works_afterwards(compiled, program)
        assert graphlift.stats(compiled).hits, place
        places += 1
    assert places > 10
    report(f"{places} places")


@pytest.mark.parametrize("program", [reading, writing, dropping, failing])
def test_a_fault_at_each_of_our_calls(program, lenient):
    places = 0
    for place, compiled, outcome, args in sweep(program, ZeroDivisionError, lenient):
        np.testing.assert_equal((outcome, args), plainly(program), place)
        assert_works_afterwards(compiled, program)
        assert len(lenient) <= 1, (place, [str(warning.message) for warning in lenient])
        places += 1
    assert places > 10
    report(f"{places} places")


def test_a_fault_leaves_torchs_modes_and_random_state_as_plain_python_does(lenient):
    torch = pytest.importorskip("torch")

    def noisy(t):
        return t + torch.rand(2)

    def program(x, log):
        t = torch.ones(2)
        with torch.inference_mode():
            log.append(torch.is_inference_mode_enabled())
        with torch.no_grad():
            t = noisy(t)
        return graphlift.cond(t.sum() > 0, noisy, torch.neg, [t]).tolist()

    def state():
        found = torch.rand(1).item(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        torch.default_generator.manual_seed(0)
        return found

    state()
    expected, places = (*plainly(program), state()), 0
    for place, _, outcome, args in sweep(program, ZeroDivisionError, lenient, state):
        np.testing.assert_equal((outcome, args, state()), expected, place)
        places += 1
    assert places > 10
    report(f"{places} places")


def test_a_value_is_kept_for_a_fault_only_until_the_next_write(monkeypatch):
    def program(x):
        for _ in range(50):
            y = x * 2
            x += y
        return x

    kept = []
    monkeypatch.setattr(
        Probe, "hook", lambda trace: kept.append(len(trace.state(DeoptPoint).reals))
    )
    graphlift.compile(program)(np.zeros(2))
    assert max(kept) == 1


# ---- By a timer ----------------------------------------------------------------------------------


class Timeout(Exception):
    pass


def expire(number, frame):
    raise Timeout


def expire_tidily(number, frame):
    del number, frame
    raise Timeout


@pytest.fixture
def alarm():
    before = signal.signal(signal.SIGALRM, expire)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("handler", [expire, expire_tidily, lambda *args: expire(0, None)])
@pytest.mark.parametrize("stage", ["rule", "runner", "back end"])
def test_a_signal_handlers_error_is_no_fault(stage, handler, alarm, monkeypatch):
    def signalling_once(function, _):
        pending = [signal.SIGALRM]
        return lambda *args: (pending and signal.raise_signal(pending.pop())) or function(*args)

    signal.signal(signal.SIGALRM, handler)
    monkeypatch.setattr(sys.modules[__name__], "failing_once", signalling_once)
    monkeypatch.delenv("GRAPHLIFT_STRICT")
    compiled, log = injected(monkeypatch, stage, None), []
    with pytest.raises(Timeout):
        compiled(np.ones(2), log)
    assert log == ["before", "finally"]


def test_a_signal_during_a_graphs_last_operation_loses_no_effect(alarm):
    def program(x, log, state):
        state["busy"] = True
        try:
            log.append("start")
            return x @ x
        finally:
            log.append("end")
            state["busy"] = False

    compiled, x, timeouts = graphlift.compile(program), np.ones((250, 250), dtype=int), 0
    for _ in range(2):
        compiled(x, [], {"busy": None})
    for _ in range(20):
        log, state = [], {"busy": None}
        try:
            alarm(0.002)
            compiled(x, log, state)
            alarm(0)
        except Timeout:
            timeouts += log == ["start", "end"]
        assert log in ([], ["start", "end"]) and state["busy"] is (False if log else None)
    assert timeouts > 10 and graphlift.stats(compiled).captures == 1


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_timeout_is_lost_on_warm_calls(alarm):
    def program(x):
        y = x * 2
        graphlift.graph_break()
        return y + 1

    compiled, x = graphlift.compile(program), np.ones(2)
    compiled(x), compiled(x)

    def call_until_the_alarm(seconds):
        alarm(seconds)
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            compiled(x)
        time.sleep(1)

    for turn in range(sized(300, 20_000)):
        with pytest.raises(Timeout):
            call_until_the_alarm(1e-4 + turn % 50 * 1e-6)
    assert graphlift.stats(compiled).captures == 2


# ---- Mocks ---------------------------------------------------------------------------------------


@pytest.mark.parametrize("name", "len int type isinstance tuple list zip id reversed range".split())
def test_a_mocked_builtin_is_seen_by_the_program_alone(name):
    def program(x, log, at):
        log.append({"seen": [builtin_named[name]("abc")]})
        graphlift.graph_break()
        try:
            return x[at]
        except IndexError:
            return None

    def outcomes(function):
        found, original, calls = [], builtin_named[name], []
        builtin_named[name] = lambda *args: calls.append(args) or 7
        try:
            for at in places:
                found += [function(x, found, at)]
        finally:
            builtin_named[name] = original
        return found, calls

    builtin_named, x, places = vars(builtins), np.arange(3), [np.array(1), np.array(5)]
    compiled = graphlift.compile(program)
    assert outcomes(compiled) == outcomes(program)
    assert graphlift.stats(compiled).fallbacks == 2


@pytest.mark.parametrize("name", "len int type isinstance tuple list zip id reversed range".split())
def test_cached_segments_run_under_a_mock(name):
    def program(x, log, at):
        log.append({"seen": [1, (x,)]})
        graphlift.graph_break()
        try:
            return x[at]
        except IndexError:
            return log

    compiled, x, places = graphlift.compile(program), np.arange(3), [np.array(1), np.array(5)]
    compiled(x, [], places[0]), compiled(x, [], places[0])
    original, calls = vars(builtins)[name], []
    setattr(builtins, name, lambda *args: calls.append(args) or 7)
    try:
        found = [compiled(x, [], at) for at in places]
    finally:
        setattr(builtins, name, original)
    np.testing.assert_equal(found, [program(x, [], at) for at in places])
    assert calls == []
