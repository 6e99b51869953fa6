"""Threads that call, capture, invalidate and reset the same functions; and calls that re-enter."""

import asyncio
import collections
import gc
import signal
import sys
import threading
import weakref

import numpy as np
import pytest
from effort import PATIENCE, once_unless_full, printed, report, sized

import graphlift
import graphlift_sources
from graphlift.ir import Graph


@pytest.fixture
def quick_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(sized(1e-5, 5e-5))
    yield
    sys.setswitchinterval(before)


def together(work, count=8):
    """Run `work(number)` in each thread, all from the same moment."""
    start, errors = threading.Barrier(count), []

    def run(number):
        try:
            start.wait()
            work(number)
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=[n], daemon=True) for n in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
        assert not thread.is_alive(), "deadlock"
    if errors:
        raise errors[0]


class Tally:
    """Counts that survive `reset`."""

    def __init__(self, *compiled):
        self.compiled, self.totals = compiled, collections.Counter()

    def reset(self):
        for stats in map(graphlift.stats, self.compiled):
            self.totals.update(captures=stats.captures, hits=stats.hits)
        self.totals["resets"] += 1
        graphlift.reset()


class Model:
    def __init__(self):
        self.layers = [np.full(1, 2.0), np.full(1, 3.0)]

    def activate(self, x):
        return x + 1

    def __call__(self, x):
        for weight in self.layers:
            x = self.activate(x * weight)
        return x


def test_threads_call_capture_invalidate_and_reset(quick_switching):
    table, model = {"gain": 2}, Model()

    def branching(x, log, at):
        log.append(len(x))
        y = x * table["gain"]
        return (y + 1 if y.sum() > 8 else y - 1), log

    def raising(x, log, at):
        with np.errstate(divide="raise"):
            try:
                x += 1
                return x[at] / (x[0] - 1), log
            except (IndexError, FloatingPointError) as error:
                log.append(type(error))
                return x, log

    def generating(x, log, at):
        log.extend(item for item in range(2))
        return sum(x * gain for gain in log) + fast_model(x), log

    fast_model = graphlift.compile(model)
    pairs = [(graphlift.compile(plain), plain) for plain in (branching, raising, generating)]
    pairs.append((lambda x, *_: fast_model(x), lambda x, *_: model(x)))
    tally, calls = Tally(fast_model, *[pair[0] for pair in pairs[:3]]), sized(120, 12_500)
    threshold = gc.get_threshold()

    def invalidate(worker, call):
        """Guards fail or lose their caches, but no answer changes."""
        table[worker], table["gain"] = call, (2, 2.0)[call // 50 % 2]
        model.layers = [weight.copy() for weight in model.layers]
        Model.activate = (lambda self, x: x + 1, lambda self, x: 1 + x)[call // 100 % 2]

    def work(worker):
        for call in range(calls):
            compiled, plain = pairs[(call + worker) % 4]
            size, fill, at = 1 + call // 4 % 3, float(call % 5 % 3), np.array(call % 7 % 3)
            ours, theirs = [(np.full(size, fill), [], at) for _ in range(2)]
            np.testing.assert_equal(compiled(*ours), plain(*theirs))
            if call % 50 == worker:
                invalidate(worker, call)
                graphlift.compile(plain)
            if call % 1000 == 10 * worker and worker < sized(3, 8):
                tally.reset()

    together(work)
    tally.reset()
    assert tally.totals["hits"] > calls and tally.totals["captures"] > 20
    assert gc.isenabled() and gc.get_threshold() == threshold
    report(f"{8 * calls} calls: {dict(tally.totals)}")


def test_threads_share_a_torch_model(quick_switching):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.ReLU(), torch.nn.LayerNorm(3))
    compiled, calls = graphlift.compile(model), sized(30, 2500)
    tally = Tally(compiled)

    def work(worker):
        for call in range(calls):
            x = torch.full((1 + call % 3, 3), float(worker))
            with torch.set_grad_enabled(worker % 2 == 0):
                result = compiled(x)
                assert torch.equal(result, model(x)) and result.requires_grad == (worker % 2 == 0)
            if call % 100 == worker:
                model.train(call % 200 < 100)
            if call % 500 == 5 and worker == 0:
                tally.reset()

    together(work)
    tally.reset()
    assert tally.totals["hits"] > calls
    report(f"{8 * calls} calls: {dict(tally.totals)}")


def test_reset_while_other_threads_compile(quick_switching):
    kept = [graphlift.compile(lambda x: x + 1) for _ in range(200)]

    def work(worker):
        for _ in range(sized(10, 200)):
            graphlift.reset() if worker else kept.extend(map(graphlift.compile, [Model()] * 20))

    together(work, 3)
    assert kept[0](1) == kept[0](1) == 2 and graphlift.stats(kept[0]).hits == 1


def test_a_capture_is_invisible_to_another_thread():
    inside, seen, state = threading.Barrier(2, timeout=PATIENCE), [], {"step": 0}

    def program(x):
        state["step"] += 1
        with np.errstate(over="raise"):
            return x + 1, graphlift.is_compiling()

    def backend(graph, specs):
        inside.wait(), inside.wait()
        return graph.to_callable()

    def work(worker):
        if worker:
            assert graphlift.compile(program, backend=backend)(np.ones(1))[1]
            return
        inside.wait()
        seen.append((graphlift.is_compiling(), gc.isenabled(), np.geterr()["over"]))
        assert graphlift.compile(lambda x: x * 2)(np.ones(1)) == 2
        inside.wait()

    together(work, 2)
    assert seen == [(False, True, "warn")] and state["step"] == 1


@pytest.mark.parametrize("change", [gc.disable, lambda: gc.set_threshold(1234)])
def test_a_change_to_the_collector_during_a_capture_stays(change, monkeypatch):
    def observed():
        return gc.isenabled(), gc.get_threshold()

    before = gc.get_threshold()
    try:
        change()
        expected = observed()
        gc.enable(), gc.set_threshold(*before)
        monkeypatch.setattr("graphlift.runtime.capture.activate", change)
        graphlift.compile(lambda x: x + 1)(1)
        assert observed() == expected
    finally:
        gc.enable(), gc.set_threshold(*before)


@once_unless_full
@pytest.mark.own_process
def test_a_thread_that_calls_compiled_code_while_it_imports(tmp_path):
    (tmp_path / "slow_library.py").write_text(
        "import __main__, time\n__main__.importing.set()\ntime.sleep(0.2)\n"
        "import colorsys\nassert __main__.compiled(1) == 2"
    )
    (tmp_path / "its_adapter.py").write_text("import slow_library")
    assert printed(f"""
        import threading
        from graphlift.adapters.discovery import when_imported
        sys.path.append({str(tmp_path)!r})
        when_imported("wave", "its_adapter")
        importing, compiled = threading.Event(), graphlift.compile(lambda x: x + 1)
        thread = threading.Thread(target=__import__, args=["slow_library"])
        thread.start()
        importing.wait()
        import wave
        print(compiled(2))
        thread.join()
    """) == ["3"]


# ---- What belongs to one trace, in another -------------------------------------------------------


def recorded_graph():
    graphs = []
    backend = lambda graph, specs: graphs.append(graph) or graph.to_callable()
    graphlift.compile(lambda x: x * 2, backend=backend)(np.ones(1))
    return graphs[0]


def test_a_node_or_a_source_is_a_plain_value_to_another_trace():
    graph, held = recorded_graph(), []
    source = graphlift_sources.local("x", 0)

    def program(x, thing):
        held.append(thing)
        graphlift.graph_break()
        return x + 1, [thing, source], graph.nodes[1]

    compiled = graphlift.compile(program)
    for thing in (graph, *graph.nodes, source) * 2:
        result = compiled(np.ones(1), thing)
        assert result == (2, [thing, source], graph.nodes[1]) and held.pop() is thing
    assert graphlift.stats(compiled).hits > 5


def test_a_node_of_another_graph_is_refused():
    foreign, graph = recorded_graph().nodes[1], Graph()
    with pytest.raises(ValueError, match="not defined before it"):
        graph.output([graph.call_function(np.exp, (foreign,))])
        graph.to_callable()


# ---- Re-entry ------------------------------------------------------------------------------------


def test_compiled_code_calls_compiled_code_at_a_break():
    inner = graphlift.compile(lambda x: x * 2)
    hidden = graphlift.disable(inner)
    outer = graphlift.compile(lambda x: hidden(inner(x) + 1) + 1)
    assert [outer(np.full(1, n))[0] for n in range(3)] == [3, 7, 11]
    assert graphlift.stats(inner).hits == 2 and graphlift.stats(outer).hits == 4


def test_a_function_that_is_disabled_within_compiled_code_is_a_break():
    compiled = graphlift.compile(lambda: graphlift.disable(graphlift.is_compiling)())
    assert [compiled() for _ in range(3)] == [False] * 3 and graphlift.stats(compiled).hits


def test_a_back_end_that_compiles_and_calls_what_it_is_compiling():
    inner, nested = [], []

    def backend(graph, specs):
        inner.append(graphlift.compile(graph.to_callable()))
        if not nested:
            nested.append(None)
            nested.append(compiled(np.full(1, 5.0))[0])
        return inner[-1]

    compiled = graphlift.compile(lambda x: np.exp(x * 0) + x, backend=graphlift.compile(backend))
    assert [compiled(np.full(1, float(n)))[0] for n in range(4)] == [1, 2, 3, 4]
    assert nested == [None, 6] and sum(graphlift.stats(one).hits for one in inner) == 2


def test_finalizers_call_and_reset_at_every_collection():
    answers, hits, threshold = [], [], gc.get_threshold()

    class Litter:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            answers.append(compiled(np.full(1 + len(answers) % 3, 2.0), [])[0])
            if len(answers) % 10 == 0:
                graphlift.reset()
            if len(answers) < sized(40, 2000):
                Litter()

    def program(x, log):
        log.append([x])
        print(end="")
        return x * len(log) + 1

    compiled, x = graphlift.compile(program), np.ones(1)
    Litter()
    gc.set_threshold(1, 1, 10**6)
    try:
        for _ in range(sized(100, 5000)):
            assert compiled(x, [0])[0] == 3
            hits.append(graphlift.stats(compiled).hits)
            gc.collect(1)
    finally:
        gc.set_threshold(*threshold)
    assert len(answers) > 10 and set(answers) == {3}
    assert any(hits)


def test_a_weak_reference_callback_calls_in_mid_segment():
    answers, references = [], []

    def program(box):
        box["x"] = box["x"] + 1
        return box["x"] * 2

    compiled = graphlift.compile(program)
    for _ in range(4):
        box = {"x": np.ones(1)}
        callback = lambda _: answers.append(compiled({"x": np.zeros(1)})[0])
        references.append(weakref.ref(box["x"], callback))
        assert compiled(box) == 4
    assert answers == [2] * 4 and graphlift.stats(compiled).hits >= 6


def test_a_signal_handler_calls_during_captures_and_warm_calls():
    answers, wanted = [], sized(30, 3000)

    def program(x):
        y = x + 1
        return y * 2 if y.sum() else y

    def handler(number, frame):
        answers.append(compiled(np.ones(1 + len(answers) % 2))[0])
        if len(answers) < wanted:
            signal.setitimer(signal.ITIMER_REAL, 3e-4)

    compiled, before = graphlift.compile(program), signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 3e-4)
        while len(answers) < wanted:
            compiled = graphlift.compile(program)
            assert [compiled(np.full(1, 2.0))[0] for _ in range(20)] == [6] * 20
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert set(answers) == {4} and graphlift.stats(compiled).hits


def test_tasks_keep_their_own_context():
    compiled = graphlift.compile(lambda x: 1 / x)

    async def task(mode):
        outcomes = []
        with np.errstate(divide=mode):
            for _ in range(3):
                await asyncio.sleep(0)
                try:
                    outcomes.append(compiled(np.zeros(1))[0])
                except FloatingPointError:
                    outcomes.append(None)
        return outcomes

    async def both():
        return await asyncio.gather(task("ignore"), task("raise"))

    assert asyncio.run(both()) == [[np.inf] * 3, [None] * 3] and graphlift.stats(compiled).hits
