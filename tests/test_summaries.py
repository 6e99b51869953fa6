"""A repeated call is replayed, and gives the graph and the answers that interpreting it would."""

import types
import weakref
from unittest.mock import ANY

import pytest

np = pytest.importorskip("numpy")

import internals  # noqa: E402
from harness import Fresh, like_plain  # noqa: E402

import graphlift  # noqa: E402

DEPTH = 6


@pytest.fixture
def replays(monkeypatch):
    return internals.count_replays(monkeypatch)


class Layer:
    def __init__(self, index):
        self.weight, self.rows, self.flag = np.eye(3) * (index + 1) / 7, np.arange(2), False

    def __call__(self, x):
        y = np.tanh(x @ self.weight)
        try:
            y = (y * 2 + 1)[self.rows]
        except IndexError:
            y = y - 1
        return np.abs(-y if self.flag else y) / 3 + x


def network(x, layers):
    x = x + 1
    for layer in layers:
        x = layer(x)
    return x


def stack(call=0):
    return np.ones((2, 3)) + call, [Layer(index) for index in range(DEPTH)]


def changed_in(wanted, at, **attributes):
    def arguments(call):
        x, layers = stack(call)
        if call >= wanted:
            vars(layers[at]).update(attributes)
        return x, layers

    return arguments


def test_all_layers_but_the_first_two_are_replayed(replays):
    assert like_plain(network, stack).compiled_calls == 2
    assert replays == ["Layer.__call__"] * (DEPTH - 2)


def test_the_graph_and_the_guards_are_those_of_interpreting(replays, monkeypatch):
    def captured():
        [segment] = graphlift.explain(like_plain(network, stack).compiled).segments
        return segment.graph, segment.runner, {guard.text for guard in segment.guards}

    replayed = captured()
    monkeypatch.setattr("graphlift.limits.SUMMARY_COST", 0)
    assert captured() == replayed and len(replays) == DEPTH - 2


@pytest.mark.parametrize("call", [0, 2])
@pytest.mark.parametrize("at", range(DEPTH))
def test_a_layer_with_another_flag_goes_its_own_way(replays, call, at):
    ran = like_plain(network, changed_in(call, at, flag=True), calls=4)
    assert replays and ran.stats.captures == 1 + bool(call)


@pytest.mark.parametrize("call", [0, 2])
@pytest.mark.parametrize("at", [1, 4])
def test_an_error_reaches_the_handler_of_its_own_layer(replays, call, at):
    arguments = changed_in(call, at, rows=np.array([0, 9]))
    like_plain(network, arguments, calls=4, compiled_calls=ANY, plain_calls=ANY)
    assert replays or (call, at) == (0, 1)
    assert like_plain(network, stack).compiled_calls == 2


def test_a_layer_that_is_also_reached_through_a_global_stays_that_layer(replays):
    def make():
        model = types.SimpleNamespace(layers=stack()[1])

        def block(layer, x):
            return layer(x) @ model.layers[1].weight * (2 if layer is model.layers[3] else 1)

        def run(x):
            for layer in model.layers:
                x = block(layer, x)
            return x

        return run

    like_plain(Fresh(make), lambda call: stack(call)[:1])
    assert "make.<locals>.block" in " ".join(replays)


def test_a_write_between_two_layers_is_seen_by_the_later_ones(replays):
    def flipping(x, layers):
        x = x + 1
        for at, layer in enumerate(layers):
            layers[-1].flag = at > 2
            x = layer(x)
        return x

    like_plain(flipping, stack)
    assert len(replays) == DEPTH - 3


@pytest.mark.parametrize("calls", [(None, None, 4, 5), (4, 4, None, 5)], ids=["apart", "same"])
def test_a_written_object_may_later_be_one_that_a_replayed_layer_reads(replays, calls):
    def marking(x, layers, marked, weight):
        marked.weight = weight
        return network(x, layers)

    def arguments(at):
        x, layers = stack()
        return x, layers, Layer(0) if at is None else layers[at], np.eye(3) * 5

    ran = like_plain(marking, arguments, calls, compiled_calls=ANY)
    assert replays and ran.compiled_calls


class Caching(Layer):
    def __init__(self, index):
        super().__init__(index)
        self.index = index

    def __call__(self, x, cache):
        own = cache[self.index]
        own.keys = np.concatenate([own.keys, x])
        own.pair = x, np.tanh(x @ self.weight)[self.rows]
        return np.abs(own.pair[1] * 2 + 1) / 3 + own.keys.sum(axis=0)


def decode(x, layers, cache):
    x = x + 1
    for layer in layers:
        x = layer(x, cache)
    return x


def cached(call=0):
    cache = [types.SimpleNamespace(keys=np.ones((4, 3)) * at) for at in range(DEPTH)]
    return np.ones((2, 3)) + call, [Caching(index) for index in range(DEPTH)], cache


def test_a_layer_that_extends_its_own_part_of_a_cache_is_replayed(replays, monkeypatch):
    def captured():
        [segment] = graphlift.explain(like_plain(decode, cached).compiled).segments
        return segment.graph, segment.runner

    replayed = captured()
    monkeypatch.setattr("graphlift.limits.SUMMARY_COST", 0)
    assert captured() == replayed and replays == ["Caching.__call__"] * (DEPTH - 2)


@pytest.mark.parametrize("call", [0, 2])
@pytest.mark.parametrize(
    "change",
    [
        lambda layers, cache: setattr(layers[4], "index", 2),
        lambda layers, cache: setattr(layers[4], "index", -1),
        lambda layers, cache: setattr(layers[4], "index", DEPTH),
        lambda layers, cache: setattr(layers[4], "rows", np.array([0, 9])),
        lambda layers, cache: cache.__setitem__(4, cache[3]),
    ],
    ids=["another's index", "from the end", "out of range", "error between stores", "shared part"],
)
def test_a_cache_ends_as_in_plain_python(replays, call, change):
    def arguments(number):
        x, layers, cache = cached(number)
        if number == call:
            change(layers, cache)
        return x, layers, cache

    ran = like_plain(decode, arguments, 5, may_raise=True, compiled_calls=ANY, plain_calls=ANY)
    assert replays and ran.compiled_calls


def test_a_warning_is_shown_once_from_its_own_line(replays):
    def block(x, floor):
        return np.tanh(np.log(floor) + x * 2 + 1) * 3 - x / 2

    def run(x, floors):
        for floor in floors:
            x = block(x, floor)
        return x

    for at in (1, 4):
        floors = [np.full(3, float(index != at)) for index in range(DEPTH)]
        like_plain(run, lambda call: (np.ones(3), floors), warns=True)
    assert replays


def test_a_replayed_call_frees_its_argument_when_it_drops_it(replays):
    def block(x):
        x = x + 1
        return np.tanh(x * 2 + 1) * 3 - x / 2 + 1

    def run(x):
        for _ in range(DEPTH):
            x = block(x * 2)
        return x

    graphs = []

    def backend(graph, specs):
        graphs.append(graph)
        return graph.to_callable()

    like_plain(run, lambda call: (np.ones(3),), backend=backend)
    arguments = graphs[0].parts()[1][::9]
    assert replays and all(node.held_until is node.after for node in arguments)


def test_a_summary_keeps_no_layer_alive(replays):
    compiled, (x, layers) = graphlift.compile(network), stack()
    compiled(x, layers), compiled(x, layers)
    watched = [weakref.ref(part) for layer in layers for part in (layer, layer.weight)]
    del layers
    assert replays and not any(reference() for reference in watched)
