"""Memory and reference counts stay flat, and nothing is held alive."""

import contextlib
import gc
import linecache
import resource
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from effort import report, sized

import graphlift
import graphlift_native as native
from graphlift import limits


def blocks():
    """Python's small objects. Its attribute cache holds on to a few thousand names."""
    for _ in range(2):  # Clearing comes last: an empty entry of the type cache refers to None.
        gc.collect()
        getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", None))()
    return sys.getallocatedblocks()


def files_with_text():
    return sum(len(entry) == 1 or bool(entry[2]) for entry in list(linecache.cache.values()))


def peak_kib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@contextlib.contextmanager
def staying_flat(title, *watched, slack=100):
    watched += None, True, (), native.NULL, native.Dispatcher, native.Entry, native.Program
    before, peak, lines = blocks(), peak_kib(), files_with_text()
    counts = list(map(sys.getrefcount, watched))
    yield
    grown = blocks() - before
    drift = [after - count for after, count in zip(map(sys.getrefcount, watched), counts)]
    report(f"{title}: {grown:+} blocks, peak {peak_kib() - peak:+} KiB")
    assert grown < slack and files_with_text() == lines
    assert not any(drift[:-7] + drift[-4:]) and max(map(abs, drift)) < slack, drift
    assert peak_kib() - peak < 8192  # It sees what native code allocates.


class Box:
    total = 0


def test_warm_calls(untimed):
    def program(x, at, box, *rest, **named):
        box.total += 1
        box.last = [x * named["gain"], {"rest": rest}]
        graphlift.graph_break()
        try:
            return x[at] * 2
        except IndexError:
            return x

    compiled, x, box, calls = graphlift.compile(program), np.ones(2), Box(), sized(3000, 10**6)
    places = [np.array(at) for at in (0, 1, 0, 1, 0, 1, 0, 1, 0, 2)]

    def call(times):
        for turn in range(times):
            compiled(x, places[turn % 10], box, x, gain=2)

    call(100)
    with staying_flat(f"{calls} warm calls", x, box, compiled, program, *places[-2:]):
        call(calls)
    stats = graphlift.stats(compiled)
    assert box.total == calls + 100 and stats.hits > 2 * calls and stats.captures < 8


def handing_over(x, turn):
    return locals()["x"]


def raising_at_a_break(x, turn):
    try:
        return int("no" if x.sum() else "1")
    except ValueError:
        return next(item for item in [x])


def raising_out(x, turn):
    yield_ = (item for item in [x, x])
    raise KeyError(next(yield_), yield_)


def missing(x, turn):
    return x * len(type("Kind", (), {}).__name__ * (turn % 200))


@pytest.mark.parametrize("program", [handing_over, raising_at_a_break, raising_out, missing])
def test_the_other_ways_through_a_call(program, untimed):
    compiled, x, calls = graphlift.compile(program), np.ones(2), sized(1000, 100_000)

    def call(times):
        for turn in range(times):
            with contextlib.suppress(KeyError):
                compiled(x, turn)

    call(300)
    with staying_flat(f"{calls} calls", x, compiled, program.__code__, slack=sized(100, 400)):
        call(calls)
    assert graphlift.stats(compiled).captures


ROUND = """
class Scale:
    gain = {0}

def program(x, table):
    table["key{0}"] = table["item{0}"] * Scale.gain
    print(end="")
    return [x * table["key{0}"], "text{0}"]
"""


def test_rounds_of_compile_call_and_drop(monkeypatch):
    """Each has new code, classes and keys. The words that may be interned are used up at once."""
    monkeypatch.setattr(limits, "SPELLED_WORDS", 0)
    rounds, x = sized(100, 10_000), np.ones(1)

    def play(numbers):
        for n in numbers:
            space, key = {}, f"item{n}"
            exec(ROUND.format(n % 20), space)
            compiled = graphlift.compile(space["program"])
            reader = graphlift.compile(lambda table, key: [table[key] * 2, key + "_x", key + " y"])
            for _ in range(2):
                assert compiled(x, {f"item{n % 20}": 2})[0] == 2 * (n % 20)
                assert reader({key: x}, key)[0] == 2
            assert graphlift.stats(compiled).hits == 2 and graphlift.stats(reader).hits == 1

    play(range(-sized(40, 400), 0))
    with staying_flat(f"{rounds} rounds", x):
        play(range(rounds))


def test_rounds_of_reset():
    compiled, x, rounds = graphlift.compile(raising_at_a_break), np.ones(2), sized(30, 2000)

    def play(times):
        for _ in range(times):
            graphlift.reset()
            assert compiled(x, 0) is compiled(x, 0) is x

    play(10)
    with staying_flat(f"{rounds} resets", x, compiled, slack=sized(25, 100)):
        play(rounds)
    assert graphlift.stats(compiled).hits


def test_rounds_with_torch_models():
    torch = pytest.importorskip("torch")
    rounds, x = sized(10, 1000), torch.ones(2)

    def play(times):
        for _ in range(times):
            model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
            compiled, weight = graphlift.compile(model), weakref.ref(model[0].weight)
            compiled(x).sum().backward(), compiled(x).sum().backward()
            assert graphlift.stats(compiled).hits == 1
        return weight

    play(5)
    with staying_flat(f"{rounds} models", x):
        weight = play(rounds)
    assert weight() is None


@contextlib.contextmanager
def collector_off():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def test_a_recording_call_frees_its_arrays_without_the_collector():
    compiled = graphlift.compile(lambda x: [y * 2 for y in (x, x + 1)][1])
    with collector_off():
        x = np.ones(3)
        references = weakref.ref(x), weakref.ref(compiled(x))
        del x
        assert [reference() for reference in references] == [None, None]
        assert not gc.isenabled()
    assert graphlift.stats(compiled).captures == 1


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    "program",
    [
        lambda x, at: (x + 1)[at],
        lambda x, at: graphlift.disable(np.take)(x + 1, at),
        lambda x, at: [x][at.item()],
        lambda x, at: locals()["x"][at],
    ],
    ids=["graph", "break", "after a break", "handover"],
)
def test_a_call_that_raises_frees_its_arrays_without_the_collector(program, warm):
    compiled = graphlift.compile(program)
    if warm:
        compiled(np.ones(3), np.array(0))
    with collector_off():
        x = np.ones(3)
        reference = weakref.ref(x)
        with contextlib.suppress(IndexError):
            compiled(x, np.array(5))
        del x
        assert reference() is None and bool(graphlift.stats(compiled).hits) == warm
    assert graphlift.stats(compiled).captures


def test_a_cache_holds_no_large_argument():
    compiled = graphlift.compile(
        lambda x, items, table: x.sum() + len(items) + table[0], dynamic=False
    )
    graphlift.compile(lambda x: x + 1)(np.ones(1))
    tracemalloc.start()
    try:
        for _ in range(3):
            compiled(np.ones(10**6), [None] * 10**6, [0] * 10**6)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 4 * 10**6 and graphlift.stats(compiled).hits


@pytest.mark.needs_no_capture("it calls nothing")
def test_each_native_object_is_collected_in_a_cycle():
    class Holder:
        def __call__(self):
            pass

    code = handing_over.__code__
    makers = [
        lambda holder: native.Program([(native.program_format.CONSTANT, (), holder)], []),
        lambda holder: native.Segment(holder, holder, None),
        lambda holder: (entry := native.Entry(), entry.add(native.Segment(holder, len, None)))[0],
        lambda holder: (entry := native.Entry(), entry.set_index(holder, {}))[0],
        lambda holder: native.Exit(native.Entry(), native.Site([(code, {"held": holder}, 0)])),
        lambda holder: native.Dispatcher(handing_over, (holder,), native.Entry(), holder),
        graphlift.compile,
    ]
    for make in makers:
        holder = Holder()
        holder.cycle = make(holder)
        references = [weakref.ref(holder), weakref.ref(holder.cycle)]
        del holder
        gc.collect()
        assert [reference() for reference in references] == [None, None]
