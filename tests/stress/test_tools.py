"""Debuggers, coverage tools, profilers and torch.compile, in the same process."""

import contextlib
import cProfile
import os
import pstats
import sys
from pathlib import Path

import numpy as np
import pytest
from effort import printed, sized

import graphlift

needs_monitoring = pytest.mark.skipif(sys.version_info < (3, 12), reason="no sys.monitoring")


def helper(x):
    return x * 2


def program(x, action):
    y = helper(x)
    action()
    for _ in range(2):
        y = helper(y) + 1
    return y


CODES = program.__code__, helper.__code__
NOTHING = graphlift.disable(lambda: None)


def warmed():
    compiled = graphlift.compile(program)
    for _ in range(2):
        compiled(np.ones(1), NOTHING)
    assert graphlift.stats(compiled).hits == 2
    return compiled


def assert_compiled_again(compiled):
    before = graphlift.stats(compiled)
    assert compiled(np.ones(1), NOTHING) == 11
    assert graphlift.stats(compiled).hits == before.hits + 2 and before.captures == 2


@contextlib.contextmanager
def tracing(events):
    def trace(frame, event, _):
        if frame.f_code in CODES:
            events.append((event, frame.f_lineno))
        return trace

    before = sys.gettrace()
    try:
        yield lambda: sys.settrace(trace)
    finally:
        sys.settrace(before)


@contextlib.contextmanager
def monitoring(events, local=False):
    monitor, tool = sys.monitoring, 4
    line = monitor.events.LINE

    def switch(wanted):
        for code in CODES:
            monitor.set_local_events(tool, code, wanted) if local else monitor.set_events(
                tool, wanted
            )

    monitor.use_tool_id(tool, "test")
    monitor.register_callback(
        tool, line, lambda code, n: code in CODES and events.append(("line", n))
    )
    try:
        yield lambda: switch(line)
    finally:
        switch(0)
        monitor.free_tool_id(tool)


MONITORING = pytest.param(monitoring, marks=needs_monitoring)
LOCALLY = pytest.param(lambda events: monitoring(events, local=True), marks=needs_monitoring)


@pytest.mark.parametrize("tool", [tracing, MONITORING, LOCALLY])
def test_a_line_tool_sees_what_it_would_in_plain_python(tool):
    compiled, seen = warmed(), {}
    for function in (compiled, program):
        with tool(seen.setdefault(function, [])) as start:
            start()
            assert function(np.ones(1), NOTHING) == 11
    assert seen[compiled] == seen[program] != []
    assert_compiled_again(compiled)


@pytest.mark.parametrize("tool", [tracing, MONITORING])
def test_a_line_tool_that_starts_at_a_break_sees_the_rest(tool):
    compiled, events = warmed(), []
    with tool(events) as start:
        assert compiled(np.ones(1), graphlift.disable(start)) == 11
    first = program.__code__.co_firstlineno
    assert {line - first for event, line in events if event == "line"} == {-3, 3, 4, 5}
    assert_compiled_again(compiled)


def test_under_cprofile_calls_stay_compiled():
    compiled, profile = graphlift.compile(program), cProfile.Profile()
    with profile:
        results = [compiled(np.ones(1), NOTHING)[0] for _ in range(5)]
        results += [graphlift.compile(lambda x: locals()["x"])(11)]
    calls = {name: row[0] for (_, _, name), row in pstats.Stats(profile).stats.items()}
    assert results == [11] * 6 and graphlift.stats(compiled).hits == 8 and calls["disabled"] == 5


DEBUGGED = """
import numpy as np, graphlift, pdb

def inner(x):
    doubled = x * 2
    {}
    return doubled + 1

@graphlift.compile
def outer(x):
    shifted = x + 1
    return inner(shifted) * 10
"""


@pytest.mark.parametrize("stop", ["breakpoint()", "pdb.set_trace()"])
@pytest.mark.own_process
def test_pdb_stops_in_the_programs_frame(stop, tmp_path):
    (tmp_path / "debugged.py").write_text(DEBUGGED.format(stop))
    lines = printed(
        f"""
        sys.path.append({str(tmp_path)!r})
        import debugged
        print("result", [float(debugged.outer(np.ones(1))[0]) for _ in range(2)])
        """,
        typed="p 'saw', float(doubled[0])\nup\np 'saw', float(shifted[0])\ncontinue\n" * 2,
    )
    seen = [line.rpartition("'saw', ")[2] for line in lines if "'saw'" in line]
    assert seen == ["4.0)", "2.0)"] * 2 and lines[-1].endswith("result [50.0, 50.0]")


@pytest.mark.own_process
def test_a_pdb_breakpoint_in_a_warm_function(tmp_path):
    (tmp_path / "debugged.py").write_text(DEBUGGED.format("pass"))
    lines = printed(
        f"""
        sys.path.append({str(tmp_path)!r})
        import debugged
        call = lambda: debugged.outer(np.ones(1))
        call(), call()
        breakpoint()
        result = call()
        print("result", result[0])
        """,
        typed=f"break {tmp_path / 'debugged.py'}:7\ncontinue\n!doubled = doubled * 0\ncontinue\n",
    )
    assert lines[-1].endswith("result 10.0")


@pytest.mark.parametrize("core", ["ctrace", pytest.param("sysmon", marks=needs_monitoring)])
@pytest.mark.own_process
def test_coverage_finds_the_lines_of_a_warm_function(core, tmp_path, monkeypatch):
    pytest.importorskip("coverage")
    monkeypatch.setenv("COVERAGE_CORE", core)
    (tmp_path / "debugged.py").write_text(DEBUGGED.format("pass"))
    assert printed(f"""
        sys.path.append({str(tmp_path)!r})
        import coverage, debugged
        call = lambda: debugged.outer(np.ones(1))
        call(), call()
        measure = coverage.Coverage(data_file=None, include=debugged.__file__)
        measure.start()
        call()
        measure.stop()
        call()
        print(*sorted(measure.get_data().lines(debugged.__file__)))
        print(graphlift.stats(debugged.outer).hits)
    """) == ["5 6 7 11 12", "2"]


@pytest.mark.skipif(not hasattr(sys, "activate_stack_trampoline"), reason="no perf support")
def test_under_the_perf_trampoline_calls_stay_compiled():
    compiled = warmed()
    try:
        sys.activate_stack_trampoline("perf")
    except ValueError:
        pytest.skip("this build has no trampoline")
    try:
        assert_compiled_again(compiled)
    finally:
        sys.deactivate_stack_trampoline()
        Path(f"/tmp/perf-{os.getpid()}.map").unlink(missing_ok=True)


def test_torch_compile_beside_inside_and_around():
    torch = pytest.importorskip("torch")
    backend, x = sized("eager", "inductor"), torch.arange(3.0)

    def plain(x):
        y = x.sin()
        print(end="")
        return y + 1

    ours, theirs = graphlift.compile(plain), torch.compile(plain, backend=backend)
    around = torch.compile(lambda x: ours(x * 2) - 1, backend=backend)
    inside = graphlift.compile(lambda x: theirs(x * 2) - 1)
    for _ in range(3):
        torch.testing.assert_close([ours(x), theirs(x)], [plain(x)] * 2)
        torch.testing.assert_close([around(x), inside(x)], [plain(x * 2) - 1] * 2)
    assert graphlift.stats(ours).hits >= 4 and graphlift.stats(inside).hits >= 2
    torch.compiler.reset()
