"""`background=True`: no call waits, and nothing that happens to the worker reaches the program."""

import functools
import os
import pty
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import stepping
from harness import assert_same
from stepping import Stepping, is_running, starters, until

import graphlift

X = np.arange(4.0)


def program(x):
    return np.sin(x) * 2 + x


def started(backend, function=program):
    fast = graphlift.compile(function, backend=backend, background=True)
    assert_same(fast(X), function(X))
    return fast


def test_calls_run_on_eager_until_the_code_is_there(tmp_path):
    backend = Stepping(stepping.gated, tmp_path)
    fast = started(backend)
    assert graphlift.wait(fast, timeout=0.05) is False
    assert_same(fast(X + 1), program(X + 1))
    assert "still being compiled" in graphlift.explain(fast).uncompiled[0].reason
    assert (backend.runs, graphlift.stats(fast).compiled_operations) == (0, 0)
    (tmp_path / "go").touch()
    assert graphlift.wait(fast) is True
    assert_same(fast(X + 2), program(X + 2))
    stats, report = graphlift.stats(fast), graphlift.explain(fast)
    assert (backend.runs, stats.compiled_operations, stats.captures, stats.hits) == (1, 3, 1, 2)
    assert int(backend.built[0]) != os.getpid()
    assert "1 graph compiled by the worker process" in str(report)


def test_waiting_for_one_function_is_not_waiting_for_all(tmp_path):
    quick, slow = started(Stepping(stepping.own_pid)), started(Stepping(stepping.gated, tmp_path))
    assert graphlift.wait(quick) and not graphlift.wait(timeout=0)
    (tmp_path / "go").touch()
    assert graphlift.wait() and graphlift.stats(slow).compiled_operations == 3


@pytest.mark.needs_no_capture("nothing is called")
def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="what graphlift.compile returned"):
        graphlift.wait(program)
    with pytest.raises(TypeError, match="number of seconds"):
        graphlift.wait(timeout="1")
    with pytest.raises(ValueError, match="negative"):
        graphlift.wait(timeout=-1)
    with pytest.raises(TypeError, match="background must be True or False"):
        graphlift.compile(program, background=1)


def test_a_callable_is_compiled_on_a_thread_and_its_guards_come_with_its_code():
    go, threads = threading.Event(), []

    def for_one_size(graph, specs):
        threads.append(threading.current_thread())
        go.wait()
        size, run = graph.shape_env.specialise(specs[0].shape[0]), graph.to_callable()
        return lambda x: run(x[:size])

    fast = graphlift.compile(program, backend=for_one_size, dynamic=True, background=True)
    for size in (3, 5):
        assert_same(fast(np.ones(size)), program(np.ones(size)))
    assert graphlift.stats(fast).captures == 1
    go.set()
    graphlift.wait(fast)
    for size in (3, 5):
        assert_same(fast(np.ones(size)), program(np.ones(size)))
    assert graphlift.stats(fast).captures == 2 and threading.current_thread() not in threads
    assert graphlift.explain(fast).segments[0].code_from == "compiled by a thread of this process"


def test_the_compiling_thread_adds_no_break(tmp_path):
    def take(x, queue):
        return x * queue.pop() + 1

    fast = graphlift.compile(take, backend=Stepping(stepping.gated, tmp_path), background=True)
    assert [fast(X, [2])[1] for _ in range(3)] == [3] * 3
    assert (graphlift.stats(fast).captures, graphlift.stats(fast).breaks) == (1, 0)


LOSSES = {
    "reading the request": (stepping.own_pid, stepping.DeadlyToRead()),
    "compiling": (stepping.die,),
    "crashing": (stepping.crash,),
    "writing the cache": (stepping.die_writing,),
    "replying": (stepping.die_replying,),
    "frozen": (stepping.freeze,),
    "endless": (time.sleep, 1000),
    "out of memory": (stepping.exhaust_memory,),
    "starting": (stepping.own_pid,),
    "with no Python": (stepping.own_pid,),
}


@pytest.mark.parametrize("stage", LOSSES)
def test_a_lost_worker_leaves_the_function_on_eager_with_one_warning(stage, monkeypatch):
    def two_graphs(x):
        y = program(x)
        graphlift.graph_break()
        return y - 1

    backend = Stepping(*LOSSES[stage])
    with warnings.catch_warnings(record=True) as caught, monkeypatch.context() as patch:
        warnings.simplefilter("always")
        patch.setenv("STEPPING_NEW_WORKER", stage)
        if stage in ("frozen", "endless"):
            limit = "SILENT" if stage == "frozen" else "STEP"
            patch.setattr(f"graphlift.limits.WORKER_{limit}_SECONDS", 2)
        elif stage in ("starting", "with no Python"):
            patch.setattr(sys, "executable", "/bin/false" if stage == "starting" else None)
        fast = started(backend, two_graphs)
        assert graphlift.wait(fast)
        assert_same(fast(X + 1), two_graphs(X + 1))
    (warning,) = caught
    assert "the worker process" in str(warning.message) and "eager" in str(warning.message)
    assert (backend.runs, graphlift.stats(fast).hits) == (0, 2)
    healthy = Stepping(stepping.own_pid, key=backend.key)  # No lock or draft is in its way.
    assert graphlift.wait(other := started(healthy)) and graphlift.stats(other).compiled_operations


def test_a_worker_that_died_idle_is_replaced_silently():
    first, second = Stepping(stepping.own_pid), Stepping(stepping.own_pid)
    graphlift.wait(started(first))
    os.kill(pid := int(first.built[0]), signal.SIGKILL)
    until(lambda: not is_running(pid) and len(os.listdir(f"/proc/{pid}/task")) == 1)
    with warnings.catch_warnings(action="error"):
        graphlift.wait(started(second))
    assert int(second.built[0]) != pid


def test_a_compiler_s_error_is_one_warning(lenient):
    with pytest.warns(RuntimeWarning, match="no such kernel") as caught:
        graphlift.wait(fast := started(Stepping(stepping.fail)))
    assert_same(fast(X), program(X))
    assert (len(caught), graphlift.stats(fast).hits) == (1, 1)


def test_in_strict_mode_wait_raises_it():
    with pytest.raises(Exception, match="no such kernel"):
        graphlift.wait(started(Stepping(stepping.fail)))


def test_the_worker_has_the_variables_that_the_key_was_made_for(monkeypatch):
    backend = Stepping(stepping.variable, "STEPPING_LEVEL", key=b"one")
    for level in "121":
        monkeypatch.setenv("STEPPING_LEVEL", level)
        graphlift.wait(started(backend))
    assert backend.built == [b"1", b"2", b"1"]


def test_reset_drops_what_is_being_compiled(tmp_path):
    backend = Stepping(stepping.gated, tmp_path)
    fast = started(backend)
    until(lambda: starters(tmp_path))
    graphlift.reset()
    assert graphlift.wait(timeout=0)
    until(lambda: not is_running(starters(tmp_path)[0]))
    (tmp_path / "go").touch()
    fast(X), graphlift.wait(fast), fast(X)
    assert (backend.runs, len(backend.built)) == (1, 1)


def test_without_threads_the_caller_compiles(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    graphlift.wait()
    until(lambda: "graphlift" not in [thread.name for thread in threading.enumerate()])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert graphlift.stats(started(Stepping(stepping.own_pid))).compiled_operations == 3


# Whole processes. None of the scripts has a `__main__` guard.

PRELUDE = """
import os, sys, time, numpy as np, graphlift, stepping
print("script", flush=True)
backend = stepping.Stepping(stepping.gated, ".")
fast, x = graphlift.compile(lambda x: x * 2 + 1, backend=backend, background=True), np.ones(2)
assert fast(x)[0] == 3
stepping.until(lambda: stepping.starters("."))
"""


def script(folder, text, **streams):
    (folder / "script.py").write_text(text)
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    command = [sys.executable, "-W", "error::RuntimeWarning", "script.py"]
    return subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, **streams)


@pytest.mark.own_process
@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_the_worker_ends_with_its_parent_and_does_not_hold_it_up(ending, tmp_path):
    process = script(tmp_path, PRELUDE + ending)  # The step never ends by itself.
    assert process.communicate(timeout=50) == (b"script\n", b"")
    until(lambda: not is_running(starters(tmp_path)[0]), seconds=10)


@pytest.mark.own_process
def test_a_wait_after_exit_has_begun_gives_up(tmp_path):
    late = "import atexit; atexit.register(lambda: print(graphlift.wait()))"
    text = f"{late}{PRELUDE}fast(np.ones((1, 1)))"
    assert script(tmp_path, text).communicate(timeout=50) == (b"script\nFalse\n", b"")


@pytest.mark.own_process
def test_a_forked_child_does_not_keep_the_worker_alive(tmp_path):
    text = PRELUDE + "os.fork() and os._exit(0)\nstepping.until(lambda: os.path.exists('end'))"
    process = script(tmp_path, text)
    process.wait()
    until(lambda: not is_running(starters(tmp_path)[0]), seconds=10)
    (tmp_path / "end").touch()
    assert process.communicate()[0] == b"script\n"


@pytest.mark.own_process
@pytest.mark.parametrize("then", ["graphlift.wait()", "stepping.until(is_compiled)"])
def test_both_sides_of_a_fork_get_the_code(then, tmp_path):
    text = f"""{PRELUDE}
child = os.fork()
open("go", "w").close()
is_compiled = lambda: fast(x)[0] == 3 and backend.runs
{then}
assert is_compiled()
print("compiled", flush=True)
assert not child or os.waitpid(child, 0)[1] == 0
"""
    process = script(tmp_path, text)
    out, errors = process.communicate(timeout=50)
    assert (out, process.returncode) == (b"script\ncompiled\ncompiled\n", 0), errors
    assert len(starters(tmp_path)) == 1  # The child found the parent's entry.


@pytest.mark.own_process
def test_a_spawned_process_compiles_a_function_that_it_is_sent(tmp_path):
    text = """
import multiprocessing, numpy as np, graphlift, stepping
def work(fast):
    fast(np.ones(2)), graphlift.wait(fast)
    return float(fast(np.ones(2))[0]), graphlift.explain(fast).segments[0].code_from
def double(x):
    return x * 2
if __name__ == "__main__":
    fast = graphlift.compile(double, backend=stepping.Stepping(stepping.own_pid), background=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # Its process is a daemon.
        print(*pool.apply(work, [fast]))
"""
    assert script(tmp_path, text).communicate() == (b"2.0 compiled by the worker process\n", b"")


@pytest.mark.own_process
def test_ctrl_c_ends_the_wait_and_not_the_compilation(tmp_path):
    text = f"""{PRELUDE}
try:
    graphlift.wait()
except KeyboardInterrupt:
    open("go", "w").close()
print(graphlift.wait(), graphlift.stats(fast).compiled_operations)
"""
    ours, theirs = pty.openpty()
    interruptible = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = script(tmp_path, text, stderr=theirs, process_group=0, preexec_fn=interruptible)
    assert b"graphlift: compiling, 0 of 1 done" in os.read(ours, 1000)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate()[0] == b"script\nTrue 2\n"
    os.close(ours), os.close(theirs)
