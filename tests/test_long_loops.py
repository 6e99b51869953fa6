"""A long loop with heavy array work is cut at its back edge, and a light one goes to CPython."""

import numpy as np
import pytest
from harness import ANY, like_plain

import graphlift
from graphlift import limits

STEPS = limits.LOOP_ITERATIONS + 100


def with_for(grid, steps):
    for step in range(steps):
        grid[1:] += step % 3
    return grid * 2


def with_while(grid, steps):
    step = 0
    while step < steps:
        grid[1:] += step % 3
        step += 1
    return grid * 2


def run_twice(loop, size, **expected):
    sizes = []

    def backend(graph, specs):
        sizes.append(len(graph.nodes))
        return graph.to_callable()

    arguments = lambda steps: (np.ones(size, "int8"), steps)
    ran = like_plain(loop, arguments, (STEPS, STEPS + 1), backend=backend, **expected)
    return ran.stats, sizes


@pytest.mark.parametrize("loop", [with_for, with_while])
def test_a_heavy_loop_gives_the_back_end_its_body(loop):
    stats, sizes = run_twice(loop, 2 * limits.HEAVY_ELEMENTS, compiled_calls=ANY)
    assert stats.fallbacks == 0 and stats.graphs < 10 and stats.hits > STEPS
    assert min(sizes[1:-1]) < 10 and max(sizes) < 2 * limits.LOOP_NODES


@pytest.mark.parametrize("loop", [with_for, with_while])
def test_a_light_loop_goes_to_cpython(loop):
    stats, sizes = run_twice(loop, 4, compiled_calls=ANY, plain_calls=2, backend_runs=ANY)
    assert stats.fallbacks == 2 and stats.hits <= 1
    assert max(sizes) < 2 * limits.LOOP_NODES


def test_a_loop_over_many_arrays_is_one_graph():
    def total(arrays):
        result = 0
        for array in arrays:
            result = result + array * 2
        return result

    arrays = [np.full(2, float(at)) for at in range(limits.LOOP_NODES // 2 + 100)]
    compiled = graphlift.compile(total)
    for _ in range(2):
        np.testing.assert_array_equal(compiled(arrays), total(arrays))
    stats = graphlift.stats(compiled)
    assert (stats.graphs, stats.hits, stats.breaks) == (1, 1, 0)
