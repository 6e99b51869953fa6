"""How graphlift's own costs grow, and what it adds to a small call. Each figure is a ratio.

python benchmarks/scaling.py [NAME ...]
"""

from __future__ import annotations

import gc
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import graphlift

Program = tuple[Callable[..., Any], tuple[Any, ...]]


def operations(count: int) -> Program:
    def chain(x: Any) -> Any:
        for _ in range(count):
            x = x + 1
        return x

    return chain, (np.ones(2),)


def inputs(count: int) -> Program:
    return sum, ([np.ones(2) for _ in range(count)],)


def depth(count: int) -> Program:
    def descend(x: Any, levels: int) -> Any:
        return descend(x, levels - 1) + 1 if levels else x

    return descend, (np.ones(2), count)


class Layer:
    def __init__(self) -> None:
        self.weight, self.bias, self.gain = np.eye(2), np.ones(2), 0.5

    def __call__(self, x: Any) -> Any:
        return np.tanh(x @ self.weight + self.bias) * self.gain


def layers(count: int) -> Program:
    def network(stack: list[Layer], x: Any) -> Any:
        for layer in stack:
            x = layer(x)
        return x

    return network, ([Layer() for _ in range(count)], np.ones(2))


class Block(Layer):
    """Two parameters and twenty operations."""

    def __call__(self, x: Any) -> Any:
        y = x @ self.weight + self.bias
        for _ in range(6):
            y = np.tanh(y * self.gain + x)
        return y


def blocks(count: int) -> Program:
    network, (_, x) = layers(0)
    return network, ([Block() for _ in range(count)], x)


def capture(program: Program) -> None:
    compiled = graphlift.compile(program[0])
    compiled(*program[1])
    stats = graphlift.stats(compiled)
    if (stats.graphs, stats.breaks, stats.fallbacks) != (1, 0, 0):
        raise RuntimeError(f"not one whole graph: {stats}")


def capture_seconds(program: Program) -> float:
    gc.collect()
    start = time.process_time()
    capture(program)
    return time.process_time() - start


def capture_bytes(program: Program) -> float:
    gc.collect()
    tracemalloc.start()
    capture(program)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(
    build: Callable[[int], Program], cost: Callable[[Program], float], most: int = 2000
) -> float:
    capture(build(2))
    rounds = range(1 if cost is capture_bytes else 3)
    small, large = (min(cost(build(count)) for _ in rounds) for count in (most // 10, most))
    return large / small


def best(*statements: Callable[[], object], number: int = 2000) -> list[float]:
    """The least time of each, measured in turns so that a busy spell touches them alike."""
    rounds = [[timeit.timeit(each, number=number) for each in statements] for _ in range(60)]
    return [min(times) for times in zip(*rounds, strict=True)]


def numpy_overhead() -> float:
    def plain(x: Any) -> Any:
        return x * 2 + 1

    compiled, x = graphlift.compile(plain), np.ones(4)
    ours, theirs, nothing = best(lambda: compiled(x), lambda: plain(x), lambda: None)
    return (ours - theirs) / (theirs - nothing)


def idle(graph: Any, specs: Any) -> Callable[..., Any]:
    """A back end whose code does nothing."""
    return lambda *inputs: (None,)


def structure_overhead() -> float:
    """All that is left of the compiled call is checking the layers and fetching their weights."""
    plain, args = layers(100)
    compiled = graphlift.compile(plain, backend=idle)
    ours, theirs = best(lambda: compiled(*args), lambda: plain(*args), number=50)
    return ours / theirs


def lookup(arguments: Callable[[int], tuple[Any, ...]]) -> float:
    """The segments are asked for in random order, and their graphs do nothing."""

    def caller(count: int) -> Callable[[], object]:
        compiled = graphlift.compile(lambda x, k: x * k, backend=idle, dynamic=False)
        calls = [arguments(at % count) for at in range(64)]
        for args in calls:
            compiled(*args)
        random.Random(0).shuffle(calls)
        order = itertools.cycle(calls)
        return lambda: compiled(*next(order))

    many, one = best(caller(64), caller(1))
    return many / one


def import_time(statement: str) -> float:
    def seconds(code: str) -> float:
        script = f"import time\nt = time.process_time()\n{code}\nprint(time.process_time() - t)"
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))

    with tempfile.TemporaryDirectory() as folder:  # Both import from compiled files.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        rounds = [(seconds(statement), seconds("import numpy")) for _ in range(7)]
    return min(pair[0] for pair in rounds) / min(pair[1] for pair in rounds)


class Figure(NamedTuple):
    measure: Callable[[], float]
    goal: float | None  # the most that it should be


FIGURES = {
    "warm NumPy call: added time / plain x * 2 + 1": Figure(numpy_overhead, 0.5),
    "guards of 100 unchanged NumPy layers / their plain call": Figure(structure_overhead, None),
    "lookup by value: 64 segments / 1": Figure(lambda: lookup(lambda k: (np.ones(2), k)), 2),
    "lookup by shape: 64 segments / 1": Figure(lambda: lookup(lambda k: (np.ones(k), 2)), 2),
    "import graphlift / import numpy": Figure(lambda: import_time("import graphlift"), 1),
    "import, and load the interpreter / import numpy": Figure(
        lambda: import_time("from graphlift import compile"), None
    ),
    **{
        f"capture {what}: 2,000 {build.__name__} / 200": Figure(
            lambda build=build, cost=cost: growth(build, cost), 13
        )
        for build in (operations, inputs, depth, layers)
        for what, cost in (("time", capture_seconds), ("memory", capture_bytes))
    },
    **{
        f"capture {what}: 100,000 operations on 10,000 parameters / a tenth": Figure(
            lambda cost=cost: growth(blocks, cost, 5000), 13
        )
        for what, cost in (("time", capture_seconds), ("memory", capture_bytes))
    },
}


def measure(name: str) -> float:
    graphlift.set_recursion_limit(100_000)
    return FIGURES[name].measure()


if __name__ == "__main__":
    for name, figure in FIGURES.items():
        if all(word in name for word in sys.argv[1:]):
            print(f"{name:68} {measure(name):6.2f}   goal {figure.goal or '-'}", flush=True)
