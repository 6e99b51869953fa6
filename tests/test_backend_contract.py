"""What a compiler is given, what it gives back, and the passes that it builds on."""

import dataclasses
import warnings

import pytest
from harness import ANY, Watch, copies, like_plain, without_traceback
from hypothesis import given, settings
from hypothesis import strategies as st

import graphlift
from graphlift import extend

np = pytest.importorskip("numpy")
X = np.arange(4.0)


def backend_of(compile):
    """A `Compiler` with this method, behind a function, which the harness can watch."""
    compiler = type("Mine", (extend.Compiler,), {"compile": staticmethod(compile)})()
    return lambda graph, specs: compiler(graph, specs)


def test_a_job_is_frozen_and_its_graph_is_the_back_end_s_own():
    jobs = []

    def compile(job):
        jobs.append(job)
        run = job.graph.to_callable()
        job.graph.parts()[1][0].args = (1, 1)
        return extend.Executable(run)

    ran = like_plain(lambda x: x * 2, [(X,)] * 3, backend=backend_of(compile))
    [job] = jobs
    assert [spec.shape for spec in job.input_types] == [(4,)]
    assert ("warn", "warn", "ignore", "warn", np.getbufsize()) in job.ambient.values()
    assert "x * 2" in graphlift.explain(ran.compiled).segments[0].graph
    with pytest.raises(dataclasses.FrozenInstanceError):
        job.graph = None
    with pytest.raises(TypeError):
        job.ambient["more"] = 1


def test_the_guards_that_it_adds_are_checked_even_for_an_equal_graph():
    state = {"factor": 2}

    def compile(job):
        factor = state["factor"]
        return extend.Executable(lambda x: (x * factor,), [job.guard(state.get, "factor")])

    compiled, results = graphlift.compile(lambda x: x * 2, backend_of(compile)), []
    for state["factor"] in (2, 2, 3, 3, 2):
        results.append(compiled(X)[1])
    assert results == [2, 2, 2, 3, 2]  # The third call only records.
    assert graphlift.stats(compiled).graphs == 2


def update_then_pick(x, index, log):
    doubled = x * 2
    x += 1
    log.append("updated")
    try:
        return x[index] + doubled
    except IndexError:
        return doubled


@pytest.mark.parametrize("steps", range(3))
def test_the_library_goes_on_from_a_side_exit_at_any_node(steps):
    exits = []

    def compile(job):
        inputs, operations, _ = job.graph.parts()

        def run(*arrays):
            values = dict(zip(inputs, arrays))
            for node in operations[:steps]:
                values[node] = node.evaluate(values)
            exits.append(steps)
            raise extend.SideExit(operations[steps], {n: values[n] for n in operations[:steps]})

        return extend.Executable(run)

    calls = copies([(X, np.array([at]), []) for at in (0, 1, 9, 2)])
    like_plain(update_then_pick, calls, backend=backend_of(compile), backend_runs=0)
    assert len(exits) == 3


def test_a_side_exit_without_a_live_value_is_a_clear_error():
    def compile(job):
        def run(x):
            raise extend.SideExit(job.graph.parts()[1][1])

        return extend.Executable(run)

    compiled = graphlift.compile(lambda x: x * 2 + 1, backend_of(compile))
    compiled(X)
    with pytest.raises(ValueError, match=r"side exit at add lacks the values of \[mul\]"):
        compiled(X)


def broken(graph, specs):
    def run(*inputs):
        broken.runs += 1
        raise RuntimeError("the kernel is broken")

    broken.runs = 0
    return run


def test_code_that_raises_where_the_library_does_not_is_reported_and_replaced(lenient):
    compiled = graphlift.compile(lambda x: x * 2, broken)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [compiled(X)[1] for _ in range(4)] == [2] * 4
    assert ["the kernel is broken" in str(one.message) for one in caught] == [True]
    assert broken.runs == 1 and "the kernel is broken" in str(graphlift.explain(compiled))


def test_strict_mode_raises_the_faults_of_a_back_end():
    with pytest.raises(ZeroDivisionError):
        graphlift.compile(lambda x: x * 2, lambda graph, specs: 1 / 0)(X)
    compiled = graphlift.compile(lambda x: x * 2, broken)
    compiled(X)
    with pytest.raises(RuntimeError, match="the kernel is broken"):
        compiled(X)


STATEMENTS = [
    "{0} = {1} + {2}",
    "{0} = {1} * 2 - {2}",
    "{0} = np.roll({1}, 1)",
    "{0} = {1}[::-1]",
    "{0} = {1}.reshape(2, 2).T.ravel()",
    "{0} = np.asarray({1})",
    "{0} += {1}",
    "np.multiply({1}, {2}, out={0})",
    "{0}[1:] = {1}[:-1]",
    "{0}.sort()",
    "{0} = {1} + np.random.rand(4)",
    "{0} = {1}[index] + {2}",
    "log.append({0} * 1)",
]
NAMES = st.sampled_from("abcd")
LINES = st.builds(str.format, st.sampled_from(STATEMENTS), NAMES, NAMES, NAMES)


@settings(max_examples=150)
@given(st.lists(LINES, min_size=3, max_size=10), st.lists(st.integers(0, 3), min_size=40))
def test_any_partition_that_is_allowed_keeps_the_program_s_meaning(lines, choices):
    """Each node goes to the library, to a new group or to any open one. Draws stay."""
    body = "\n        ".join(lines)
    text = f"""def program(a, b, index, log):
    c, d = a * 3, b * 5
    try:
        {body}
    except IndexError:
        return "handled", a, b, c, d
    return a, c"""
    space, picks, watch = {"np": np}, iter([1, *choices * 2]), Watch()
    exec(text, space)

    def place(node, groups):
        pick = next(picks)
        if not pick or node.effects.random or node in liveness.risky:
            return None
        return [extend.Group(), *groups][-pick % (len(groups) + 1)]

    def compile(job):
        nonlocal liveness
        liveness, pieces = extend.Liveness(job.graph), []
        for group in extend.find_groups(liveness, place):
            members = list(group.members)
            args, results = extend.free_inputs(members), liveness.live_after(members)
            build = watch.around(lambda: extend.extract(args, members, results).to_callable())
            pieces.append(extend.Piece(members, build(), args, results))
        return extend.Executable(extend.splice(job.graph, pieces))

    liveness = None
    calls = copies([(X + at, X * -at, np.array([at]), []) for at in (0, 1, 9, 2)])
    how = {"drive": without_traceback, "backend_runs": ANY}
    like_plain(space["program"], calls, backend=backend_of(compile), **how)
    assert watch.runs


def test_an_error_in_a_replaced_operation_of_a_pure_graph_reaches_its_handler():
    def backend(graph, specs):
        graph.nodes[-2].target = lambda x, index: x[index]
        return graph.to_callable()

    def program(x, index):
        doubled = x * 2
        try:
            return doubled[index]
        except IndexError:
            return "handled"

    like_plain(program, [(X, np.array([at])) for at in (0, 1, 9)], backend=backend)
