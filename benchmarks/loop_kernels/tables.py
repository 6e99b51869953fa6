"""Dynamic programming."""

import numpy as np

from .registry import kernel


@kernel(lambda rng, seed: (rng.integers(1, 40, 70 + seed), rng.integers(1, 99, 70 + seed), 400))
def knapsack(weights, values, capacity):
    n = len(weights)
    best = np.zeros((n + 1, capacity + 1), dtype=int)
    for i in range(1, n + 1):
        for room in range(capacity + 1):
            best[i][room] = best[i - 1][room]
            if weights[i - 1] <= room:
                taken = best[i - 1][room - weights[i - 1]] + values[i - 1]
                best[i][room] = max(best[i][room], taken)
    chosen, room = [], capacity
    for i in range(n, 0, -1):
        if best[i][room] != best[i - 1][room]:
            chosen.append(i - 1)
            room -= weights[i - 1]
    return best[n][capacity], chosen


def bases(rng, n):
    return "".join(rng.choice(list("ACGT"), n))


@kernel(lambda rng, seed: (bases(rng, 450 + seed), bases(rng, 420 + 2 * seed)))
def common_subsequence(a, b):
    lengths = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            if x == y:
                lengths[i + 1][j + 1] = lengths[i][j] + 1
            else:
                lengths[i + 1][j + 1] = max(lengths[i + 1][j], lengths[i][j + 1])
    return lengths[-1][-1]


def hidden_markov_model(rng, steps, states=8, symbols=5):
    start = rng.dirichlet(np.ones(states))
    transition = rng.dirichlet(np.ones(states), states)
    emission = rng.dirichlet(np.ones(symbols), states)
    return rng.integers(0, symbols, steps), start, transition, emission


@kernel(lambda rng, seed: hidden_markov_model(rng, 1_500 + seed))
def viterbi(observed, start, transition, emission):
    steps, states = len(observed), len(start)
    log_transition, log_emission = np.log(transition), np.log(emission)
    score = np.empty((steps, states))
    came_from = np.zeros((steps, states), dtype=np.int64)
    score[0] = np.log(start) + log_emission[:, observed[0]]
    for t in range(1, steps):
        for state in range(states):
            candidates = score[t - 1] + log_transition[:, state]
            came_from[t, state] = np.argmax(candidates)
            score[t, state] = candidates[came_from[t, state]] + log_emission[state, observed[t]]
    path = np.empty(steps, dtype=np.int64)
    path[-1] = np.argmax(score[-1])
    for t in range(steps - 2, -1, -1):
        path[t] = came_from[t + 1, path[t + 1]]
    return path, score[-1].max()


@kernel(lambda rng, seed: hidden_markov_model(rng, 6_000 + seed))
def forward_algorithm(observed, start, transition, emission):
    alpha, log_likelihood = start, 0.0
    for symbol in observed:
        alpha = (alpha @ transition) * emission[:, symbol]
        scale = alpha.sum()
        alpha /= scale
        log_likelihood += np.log(scale)
    return log_likelihood, alpha


@kernel(lambda rng, seed: (rng.normal(size=500 + seed), rng.normal(size=490 + seed), 50))
def time_warping(s, t, window):
    n, m = len(s), len(t)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - window), min(m, i + window) + 1):
            cheapest = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(s[i - 1] - t[j - 1]) + cheapest
    return cost[n, m]


def road_lengths(rng, n):
    lengths = np.where(rng.random((n, n)) < 0.2, rng.random((n, n)), np.inf)
    np.fill_diagonal(lengths, 0)
    return lengths


@kernel(lambda rng, seed: (road_lengths(rng, 48 + seed),))
def floyd_warshall(distance):
    n = len(distance)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if distance[i, k] + distance[k, j] < distance[i, j]:
                    distance[i, j] = distance[i, k] + distance[k, j]


@kernel(lambda rng, seed: (100.0, rng.uniform(90, 110), 0.05, 0.2, 3_500 + seed))
def american_put(spot, strike, rate, volatility, steps):
    up = np.exp(volatility * np.sqrt(1 / steps))
    growth = np.exp(rate / steps)
    p = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        values = (p * values[1:] + (1 - p) * values[:-1]) / growth
        values = np.maximum(values, strike - prices)
    return values[0]
