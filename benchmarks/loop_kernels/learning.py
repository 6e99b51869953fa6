"""Clustering, regression and running statistics."""

import numpy as np

from .registry import kernel


@kernel(lambda rng, seed: (rng.normal(size=(600 + seed, 3)), 6, 8))
def k_means(points, k, rounds):
    centres = points[:k].copy()
    labels = np.zeros(len(points), dtype=np.int64)
    for _ in range(rounds):
        for i, point in enumerate(points):
            labels[i] = np.argmin(((centres - point) ** 2).sum(axis=1))
        for c in range(k):
            members = points[labels == c]
            if len(members) > 0:
                centres[c] = members.mean(axis=0)
    return centres, labels


def labelled_points(rng, count, features):
    x = rng.normal(size=(count, features))
    return x, (x @ rng.normal(size=features) + rng.normal(size=count) > 0).astype(float)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


@kernel(lambda rng, seed: (*labelled_points(rng, 1_000 + seed, 10), 10))
def logistic_sgd(x, y, epochs, rate=0.05):
    w, bias = np.zeros(x.shape[1]), 0.0
    for _ in range(epochs):
        for i in range(len(y)):
            error = sigmoid(np.dot(w, x[i]) + bias) - y[i]
            w -= rate * error * x[i]
            bias -= rate * error
    return w, bias


@kernel(lambda rng, seed: (*labelled_points(rng, 120 + seed, 40), 2.0, 150))
def lasso_descent(x, y, penalty, sweeps):
    w = np.zeros(x.shape[1])
    residual = y.copy()
    norms = (x**2).sum(axis=0)
    for _ in range(sweeps):
        for j in range(len(w)):
            residual += w[j] * x[:, j]
            rho = x[:, j] @ residual
            w[j] = np.sign(rho) * max(abs(rho) - penalty, 0.0) / norms[j]
            residual -= w[j] * x[:, j]
    return w


class RunningStatistics:
    """Welford's mean and variance, with a histogram."""

    def __init__(self, low, high, bins):
        self.count, self.mean, self.squares = 0, 0.0, 0.0
        self.low, self.width = low, (high - low) / bins
        self.histogram = np.zeros(bins, dtype=np.int64)

    def add(self, value):
        self.count += 1
        delta = value - self.mean
        self.mean += delta / self.count
        self.squares += delta * (value - self.mean)
        slot = int((value - self.low) // self.width)
        if 0 <= slot < len(self.histogram):
            self.histogram[slot] += 1


@kernel(lambda rng, seed: (RunningStatistics(-3.0, 3.0, 40), rng.normal(size=35_000 + seed)))
def running_statistics(statistics, values):
    for value in values:
        statistics.add(value)
    return statistics.mean, statistics.squares / (statistics.count - 1)
