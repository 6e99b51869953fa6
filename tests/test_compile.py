"""The public interface, with NumPy."""

import copy
import gc
import inspect
import linecache
import operator
import pickle
import warnings

import numpy as np
import pytest

import graphlift


@graphlift.compile
def decorated(x, scale=2):
    """Scale it."""
    return x * scale


@graphlift.compile(fullgraph=True)
def with_options(x):
    return x + 1


class Model:
    hits = "its own"

    def __init__(self):
        self.weight = np.full(2, 3.0)

    def __call__(self, x):
        return x * self.weight

    def again(self):
        return self

    @graphlift.compile
    def method(self, x):
        return x + self.weight

    @graphlift.compile
    @classmethod
    def make(cls, x):
        return cls().weight * x


X = np.ones(2)


@pytest.mark.parametrize(
    ("compiled", "result"),
    [
        (decorated, 2),
        (with_options, 2),
        (Model().method, 4),
        (Model.make, 3),
        (graphlift.compile(Model().__call__), 3),
        (graphlift.compile(Model()), 3),
        (graphlift.compile(np.negative), -1),
    ],
)
def test_every_kind_of_callable(compiled, result):
    graphlift.reset()
    for _ in range(3):
        assert compiled(X).tolist() == [result] * 2
    stats = graphlift.stats(compiled)
    assert (stats.captures, stats.hits, stats.graphs, stats.breaks, stats.fallbacks) == (
        1,
        2,
        1,
        0,
        0,
    )


@pytest.mark.needs_no_capture("it calls nothing")
def test_it_looks_like_the_function():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Scale it.")
    assert str(inspect.signature(decorated)) == "(x, scale=2)"


def test_an_object_still_offers_its_attributes():
    model = Model()
    compiled = graphlift.compile(model)
    assert isinstance(compiled, Model) and compiled.weight is model.weight
    assert compiled.hits == "its own" and compiled.again() is compiled
    compiled(X)
    compiled.weight = np.full(2, 5.0)
    assert model.weight[0] == compiled(X)[0] == 5 and graphlift.stats(compiled).hits == 1


def test_pickle_and_deepcopy():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    compiled = graphlift.compile(Model())
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert twin.weight is not compiled.weight
        assert [twin(X)[0], twin(X)[0], graphlift.stats(twin).hits] == [3, 3, 1]


def test_compiled_code_inside_compiled_code_is_one_graph():
    inner = graphlift.compile(Model())
    outer = graphlift.compile(lambda x: inner(decorated(x)) + inner.weight, fullgraph=True)
    assert [outer(X)[0], outer(X)[0], graphlift.stats(outer).hits] == [9, 9, 1]


@pytest.mark.parametrize(
    ("args", "options", "error", "text"),
    [
        ((3,), {}, TypeError, "a function, a method, a module or another callable, not int"),
        ((abs,), {"backend": "nothing"}, ValueError, "'eager'"),
        ((abs,), {"backend": 3}, TypeError, "'eager'"),
        ((abs,), {"fullgraph": "yes"}, TypeError, "True or False"),
        ((abs,), {"dynamic": "x"}, TypeError, "None, True, False or a list"),
        ((), {"speed": "fast"}, TypeError, "'backend', 'fullgraph', 'dynamic'"),
    ],
)
@pytest.mark.needs_no_capture("it calls nothing")
def test_refusals_list_the_choices(args, options, error, text):
    with pytest.raises(error, match=text):
        graphlift.compile(*args, **options)


@pytest.mark.needs_no_capture("it calls nothing")
def test_stats_needs_a_compiled_function():
    with pytest.raises(TypeError, match="what graphlift.compile returned"):
        graphlift.stats(abs)


def test_markers():
    seen = []
    note = graphlift.disable(lambda: seen.append(graphlift.is_compiling()))

    def program(x):
        x = x + graphlift.is_compiling()
        note()
        x = x * 2
        graphlift.graph_break()
        return x - 1

    compiled = graphlift.compile(program)
    assert [compiled(X)[0], compiled(X)[0], program(X)[0]] == [3, 3, 1]
    assert seen == [False] * 3
    stats = graphlift.stats(compiled)
    assert (stats.graphs, stats.breaks, stats.hits) == (3, 2, 3)


def test_fullgraph_gives_place_reason_and_remedy():
    def program(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(graphlift.GraphCaptureError) as caught:
        graphlift.compile(program, fullgraph=True)(X)
    error = caught.value
    assert error.place.startswith(f"{__file__}:{program.__code__.co_firstlineno + 1} ")
    assert "what is in an array" in error.reason and "where()" in error.remedy
    assert all(part in str(error) for part in (error.place, error.reason, error.remedy))


def test_a_back_end_sees_the_graph_and_may_edit_it():
    def backend(graph, specs):
        assert [(spec.dtype, spec.shape) for spec in specs] == [(np.float64, (2,))]
        assert [node.op for node in graph.nodes] == [
            "placeholder",
            "call_function",
            "call_method",
            "output",
        ]
        product = graph.nodes[1]
        assert product.meta["line"].number == program.__code__.co_firstlineno + 1
        with graph.inserting_after(product):
            doubled = graph.call_function(operator.add, (product.args[0], product.args[0]))
        product.replace_all_uses_with(doubled)
        graph.erase_node(product)
        seen.append(str(graph))
        return graph.to_callable()

    def program(x, unused):
        return (x * unused.shape[0]).sum()

    seen = []
    compiled = graphlift.compile(program, backend=backend)
    assert [compiled(X, X.copy()), compiled(X * 3, X)] == [4, 12]
    assert len(seen) == 1 and "add = x + x" in seen[0] and "mul" not in seen[0]


@pytest.mark.parametrize("failure", ["raises", "returns None"])
def test_a_failing_back_end_warns_once_and_eager_runs(failure, lenient):
    def backend(graph, specs):
        graph.nodes[-2].target = operator.sub
        if failure == "raises":
            raise OSError("no compiler")

    compiled = graphlift.compile(lambda x: x + 1, backend=backend)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [compiled(np.ones(n))[0] for n in (1, 1, 2, 2)] == [2] * 4
    assert len(caught) == 1 and "back end failed" in str(caught[0].message)


def test_a_compiled_graph_that_raises_is_run_again_if_it_is_pure():
    def backend(graph, specs):
        return lambda x, at: (x[at],)

    def program(x, at):
        try:
            return x[at]
        except IndexError:
            return "handled"

    compiled = graphlift.compile(program, backend=backend)
    assert [compiled(X, np.array(at)) for at in (0, 1, 5)] == [1, 1, "handled"]
    assert graphlift.stats(compiled).hits == 2


def test_a_back_end_is_promised_that_written_inputs_do_not_overlap():
    runs = []

    def backend(graph, specs):
        run = graph.to_callable()
        return lambda *inputs: runs.append(1) or run(*inputs)

    def program(a, b):
        a += 1
        return b * 2

    compiled, base = graphlift.compile(program, backend=backend), np.zeros(4)
    for start in (2, 2, 1, 1):
        twin = base.copy()
        np.testing.assert_equal(
            compiled(base[:2], base[start:][:2]), program(twin[:2], twin[start:][:2])
        )
    assert len(runs) == 1 and graphlift.stats(compiled).hits == 2


def test_the_unsafe_mode_checks_only_what_tells_segments_apart():
    settings = {"gain": 2}
    compiled = graphlift.compile(
        lambda x, up: x * settings["gain"] if up else -x * settings["gain"], dynamic=False
    )
    compiled(X, True), compiled(X, False)
    graphlift.unsafe_skip_shared_guards(compiled)
    settings["gain"] = 5
    assert [compiled(X, True)[0], compiled(X, False)[0]] == [2, -2]
    graphlift.reset()
    assert compiled(X, True)[0] == 5


def test_a_graph_is_printed_only_if_the_log_wants_it(monkeypatch, caplog):
    printed = []
    monkeypatch.setattr("graphlift.ir.Graph.__str__", lambda self: printed.append(1) or "text")
    graphlift.compile(lambda x: x + 1)(X)
    assert not printed
    with caplog.at_level("DEBUG", "graphlift"):
        graphlift.compile(lambda x: x + 1)(X)
    assert "graph:\ntext" in caplog.text


@pytest.mark.parametrize("differ", ["value", "shape"])
def test_each_of_many_segments_is_found(differ):
    program = lambda x, k: x * k + len(x)
    calls = [(X, k) if differ == "value" else (np.ones(k), 1) for k in range(12)]
    calls += [(X, 1.0), (X, True), (X.astype(int), 1), (X, X + 1)]
    compiled = graphlift.compile(program, dynamic=False)
    for args in calls + calls[::-1]:
        got, want = compiled(*args), program(*args)
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())
    assert graphlift.stats(compiled).hits == len(calls)


def test_a_written_dict_may_become_one_of_many_that_were_empty():
    def program(log, tables):
        log["calls"] = 1
        return [bool(table) for table in tables].count(True)

    compiled, tables = graphlift.compile(program), [{} for _ in range(40)]
    for _ in range(3):
        assert compiled({"calls": 0}, tables) == 0
    assert graphlift.stats(compiled).hits == 2
    assert compiled(tables[7], tables) == 1


def test_a_runner_may_be_freed_while_linecache_is_checked():
    fast = graphlift.compile(lambda unusual_name: unusual_name + 1)
    assert fast(np.ones(2))[0] == fast(np.ones(2))[0] == 2
    entries = linecache.cache.items()
    files = [file for file, entry in entries if "(unusual_name)" in str(entry) and file[0] == "<"]
    del fast
    gc.collect()
    assert files and all(file in linecache.cache for file in files)
