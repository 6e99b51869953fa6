"""An array that the program has replaced is freed about when plain Python frees it."""

import tracemalloc
import types
from unittest.mock import ANY

import pytest
from harness import like_plain

import graphlift

np = pytest.importorskip("numpy")

MEBIBYTE = 2**17  # elements


def relax(state):
    for _ in range(60):
        state[0] = state[0] * 0.5 + 1


def decay(cache):
    for layer in range(len(cache)):
        cache[layer] = cache[layer] * 0.5


def extend_pairs(cache):
    for layer, (keys, values) in enumerate(cache):
        cache[layer] = keys + 1, values + 1


def keep_activations(layers):
    x = np.ones(MEBIBYTE)
    for layer in layers:
        layer.output = x = x + 1


def arrays(count, size=MEBIBYTE):
    return [np.ones(size) for _ in range(count)]


PROGRAMS = {
    "one item": (relax, lambda: arrays(1)),
    "list": (decay, lambda: arrays(60)),
    "dict": (decay, lambda: dict(enumerate(arrays(60)))),
    "pairs": (extend_pairs, lambda: [tuple(arrays(2)) for _ in range(30)]),
    "attributes": (keep_activations, lambda: [types.SimpleNamespace(output=x) for x in arrays(60)]),
}


def mebibytes_added(function, make):
    tracemalloc.start()
    try:
        argument = make()
        before = tracemalloc.get_traced_memory()[0]
        function(argument)
        return (tracemalloc.get_traced_memory()[1] - before) / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_warm_call_does_not_hold_all_that_it_replaces(name):
    program, make = PROGRAMS[name]
    ran = like_plain(program, lambda call: (make(),), plain_calls=ANY)
    assert mebibytes_added(ran.compiled, make) < 20  # All of them would be 60.


def test_small_arrays_leave_the_graph_whole_until_they_grow():
    ran = like_plain(decay, lambda size: (arrays(60, size),), (8, 9, 10, 1000))
    assert (ran.stats.breaks, ran.stats.captures) == (0, 2)
    ran.compiled(arrays(60))
    assert mebibytes_added(ran.compiled, lambda: arrays(60)) < 20
    assert "REPLACED_ARRAYS" in {found.code for found in graphlift.explain(ran.compiled).breaks}


def test_a_cache_that_is_small_beside_the_weights_leaves_the_graph_whole():
    weights = arrays(12, 5 * MEBIBYTE)

    def step(cache):
        for layer, weight in enumerate(weights):
            cache[layer] = cache[layer] + weight[0]

    assert like_plain(step, lambda call: (arrays(12),)).stats.breaks == 0
