"""Particles and Monte Carlo. The runs are too short for chaos to amplify rounding errors."""

import math
from dataclasses import dataclass

import numpy as np

from .registry import kernel


def cluster(rng, n):
    return rng.normal(size=(n, 3)), 0.1 * rng.normal(size=(n, 3)), rng.random(n) / n


def accelerations(positions, masses, softening=0.1):
    result = np.zeros_like(positions)
    for i in range(len(masses)):
        for j in range(i + 1, len(masses)):
            d = positions[j] - positions[i]
            pull = d / (np.sum(d**2) + softening**2) ** 1.5
            result[i] += masses[j] * pull
            result[j] -= masses[i] * pull
    return result


@kernel(lambda rng, seed: (*cluster(rng, 24 + seed % 3), 0.01, 16))
def n_body(positions, velocities, masses, dt, steps):
    a = accelerations(positions, masses)
    for _ in range(steps):
        velocities += 0.5 * dt * a
        positions += dt * velocities
        a = accelerations(positions, masses)
        velocities += 0.5 * dt * a


@kernel(lambda rng, seed: (10 * rng.random((140 + seed, 3)), 10.0, 3.0))
def lennard_jones(positions, box, cutoff):
    n = len(positions)
    energy, pairs = 0.0, 0
    for i in range(n - 1):
        for j in range(i + 1, n):
            r2 = 0.0
            for axis in range(3):
                d = positions[i, axis] - positions[j, axis]
                d -= box * round(d / box)
                r2 += d * d
            if r2 < cutoff**2:
                energy += 4 * (r2**-6 - r2**-3)
                pairs += 1
    return energy, pairs


@dataclass
class Ball:
    x: float
    y: float
    vx: float
    vy: float


@kernel(lambda rng, seed: ([Ball(*row) for row in rng.random((50 + seed, 4)).tolist()], 4_000))
def bouncing_balls(balls, steps, dt=0.002, restitution=0.9):
    bounces = 0
    for _ in range(steps):
        for ball in balls:
            ball.vy -= 9.81 * dt
            ball.x += ball.vx * dt
            ball.y += ball.vy * dt
            if ball.y < 0:
                ball.y, ball.vy = -ball.y, -restitution * ball.vy
                bounces += 1
    return bounces


@kernel(lambda rng, seed: (rng, 100.0, 100.0 + seed, 900 + seed, 50))
def asian_option(rng, spot, strike, paths, steps, rate=0.03, volatility=0.25):
    dt = 1 / steps
    drift = (rate - volatility**2 / 2) * dt
    payoff = 0.0
    for _ in range(paths):
        price, total = spot, 0.0
        for _ in range(steps):
            price *= math.exp(drift + volatility * math.sqrt(dt) * rng.standard_normal())
            total += price
        payoff += max(total / steps - strike, 0)
    return math.exp(-rate) * payoff / paths


@kernel(lambda rng, seed: (rng, 14_000 + seed, 20, 0.4, 0.1))
def gillespie_epidemic(rng, susceptible, infected, beta, gamma):
    population = susceptible + infected
    t, times, counts = 0.0, [0.0], [infected]
    while infected > 0:
        infection = beta * susceptible * infected / population
        total = infection + gamma * infected
        t += rng.exponential(1 / total)
        if rng.random() * total < infection:
            susceptible -= 1
            infected += 1
        else:
            infected -= 1
        times.append(t)
        counts.append(infected)
    return np.array(times), np.array(counts)


@kernel(lambda rng, seed: (rng, rng.normal(size=100 + seed), 2_500))
def bootstrap(rng, sample, repeats):
    means = np.empty(repeats)
    for i in range(repeats):
        means[i] = sample[rng.integers(0, len(sample), len(sample))].mean()
    return means.std()


@kernel(lambda rng, seed: (rng, 200 + seed, 12.0, 2_500))
def absorbed_walkers(rng, count, wall, steps):
    x = np.zeros(count)
    alive = np.ones(count, dtype=np.bool_)
    survivors = np.zeros(steps, dtype=np.int64)
    for t in range(steps):
        x[alive] += rng.normal(0, 0.2, alive.sum())
        alive &= np.abs(x) < wall
        survivors[t] = np.count_nonzero(alive)
    return x, survivors
