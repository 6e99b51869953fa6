"""The warm time of an Optax training step that counts its calls, beside `jax.jit`'s.

    python benchmarks/optax_step.py [--width 16] [--layers 2]

`jax.jit` gets the step without the count, which it would freeze. The contenders take turns, and
each figure is the best of the rounds, so that a busy machine weighs on all alike.
"""

import argparse
import itertools
import time

import jax
import numpy as np
import optax
from jax import numpy as jnp

import graphlift

optimizer = optax.adam(1e-2)


def loss_of(weights, x):
    for layer in weights[:-1]:
        x = jnp.tanh(x @ layer)
    return jnp.mean((x @ weights[-1]) ** 2)


def step(weights, state, x):
    updates, state = optimizer.update(jax.grad(loss_of)(weights, x), state)
    return optax.apply_updates(weights, updates), state


def counting(log):
    def counted_step(weights, state, x):
        log["steps"] += 1
        return step(weights, state, x)

    return counted_step


def train(function, weights, state, x, steps):
    start = time.perf_counter()
    for _ in range(steps):
        weights, state = function(weights, state, x)
    jax.block_until_ready(weights)
    return (time.perf_counter() - start) / steps, weights


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    sizes = [8, *[options.width] * (options.layers - 1), 1]
    weights = [jnp.asarray(random.normal(0, 0.3, pair), "f4") for pair in itertools.pairwise(sizes)]
    start = weights, optimizer.init(weights), jnp.asarray(random.normal(size=(32, 8)), "f4")
    logs = {name: {"steps": 0} for name in ("plain", "eager", "xla", "auto")}
    contenders = {"jax.jit": jax.jit(step), "plain": counting(logs["plain"])}
    for name in ("eager", "xla", "auto"):
        contenders[name] = graphlift.compile(counting(logs[name]), backend=name, fullgraph=True)

    expected = train(step, *start, 5)[1]
    for name, function in contenders.items():
        for _ in range(3):
            train(function, *start, 12)
            graphlift.wait()
        for got, want in zip(train(function, *start, 5)[1], expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-6)
        assert name not in logs or logs[name]["steps"] == 41

    best = dict.fromkeys(contenders, float("inf"))
    for _, name in itertools.product(range(options.rounds), contenders):
        steps = 1 if name in ("plain", "eager") else 20
        best[name] = min(best[name], train(contenders[name], *start, steps)[0])
    for name, seconds in best.items():
        print(f"{name:8} {seconds * 1e6:9.1f} us {seconds / best['jax.jit']:7.2f} x jax.jit")


if __name__ == "__main__":
    main()
