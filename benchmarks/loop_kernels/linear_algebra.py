"""Factorisations, triangular solves, rank updates and sparse products."""

import math

import numpy as np

from .registry import kernel


def positive_definite(rng, n):
    a = rng.normal(size=(n, n))
    return a @ a.T / n + np.eye(n)


def sparse_matrix(rng, n):
    """The three arrays of a square matrix in compressed sparse row form."""
    starts = np.concatenate(([0], np.cumsum(rng.integers(1, 16, n))))
    columns = rng.integers(0, n, starts[-1])
    return rng.random(starts[-1]), columns.astype(np.int32), starts.astype(np.int32)


@kernel(lambda rng, seed: (positive_definite(rng, 90 + seed),))
def cholesky(a):
    n = a.shape[0]
    lower = np.zeros_like(a)
    for i in range(n):
        for j in range(i + 1):
            s = a[i, j]
            for k in range(j):
                s -= lower[i, k] * lower[j, k]
            if i == j:
                if s <= 0:
                    raise ValueError("the matrix is not positive definite")
                lower[i, i] = math.sqrt(s)
            else:
                lower[i, j] = s / lower[j, j]
    return lower


@kernel(lambda rng, seed: (rng.normal(size=(170 + seed, 170 + seed)),))
def lu_pivoting(a):
    n = len(a)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[k], order[p] = order[p], order[k]
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            a[i, k + 1 :] -= a[i, k] * a[k, k + 1 :]
    return order


@kernel(lambda rng, seed: (rng.normal(size=(260 + seed, 160 + seed)),))
def householder_qr(a):
    m, n = a.shape
    q, r = np.eye(m), a.copy()
    for k in range(n):
        v = r[k:, k].copy()
        v[0] += math.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
        q[:, k:] -= 2 * np.outer(q[:, k:] @ v, v)
    return q, r


@kernel(lambda rng, seed: (rng.normal(size=(180 + seed, 140 + seed)),))
def gram_schmidt(a):
    n = a.shape[1]
    q, r = a.copy(), np.zeros((n, n))
    for j in range(n):
        r[j, j] = np.sqrt(np.dot(q[:, j], q[:, j]))
        q[:, j] /= r[j, j]
        for k in range(j + 1, n):
            r[j, k] = np.dot(q[:, j], q[:, k])
            q[:, k] -= r[j, k] * q[:, j]
    return q, r


def tridiagonal_system(rng, n):
    return rng.random(n - 1), 3 + rng.random(n), rng.random(n - 1), rng.normal(size=n)


@kernel(lambda rng, seed: tridiagonal_system(rng, 35_000 + seed))
def thomas(below, diagonal, above, rhs):
    n = len(rhs)
    b, d = diagonal.copy(), rhs.copy()
    for i in range(1, n):
        w = below[i - 1] / b[i - 1]
        b[i] -= w * above[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / b[-1]
    for i in reversed(range(n - 1)):
        x[i] = (d[i] - above[i] * x[i + 1]) / b[i]
    return x


def factor_and_rows(rng, n, count):
    return np.linalg.cholesky(positive_definite(rng, n)), rng.normal(size=(count, n))


@kernel(lambda rng, seed: factor_and_rows(rng, 120 + seed, 90))
def triangular_solves(lower, right_sides):
    n = len(lower)
    solutions = np.zeros_like(right_sides)
    for b, x in zip(right_sides, solutions):
        y = np.zeros(n)
        for i in range(n):
            y[i] = (b[i] - lower[i, :i] @ y[:i]) / lower[i, i]
        for i in range(n - 1, -1, -1):
            x[i] = (y[i] - lower[i + 1 :, i] @ x[i + 1 :]) / lower[i, i]
    return solutions


@kernel(lambda rng, seed: factor_and_rows(rng, 60 + seed, 90))
def cholesky_update(lower, vectors):
    n = len(lower)
    for vector in vectors:
        x = vector.copy()
        for k in range(n):
            r = math.hypot(lower[k, k], x[k])
            c, s = r / lower[k, k], x[k] / lower[k, k]
            lower[k, k] = r
            lower[k + 1 :, k] = (lower[k + 1 :, k] + s * x[k + 1 :]) / c
            x[k + 1 :] = c * x[k + 1 :] - s * lower[k + 1 :, k]


@kernel(lambda rng, seed: (rng.normal(size=(3_500 + seed, 8)), rng.normal(size=3_500 + seed)))
def recursive_least_squares(inputs, targets, forgetting=0.999):
    n = inputs.shape[1]
    weights, p = np.zeros(n), 100 * np.eye(n)
    for x, target in zip(inputs, targets):
        px = p @ x
        gain = px / (forgetting + x @ px)
        weights += gain * (target - weights @ x)
        p = (p - np.outer(gain, x @ p)) / forgetting
    return weights, p


@kernel(lambda rng, seed: (*sparse_matrix(rng, 12_000 + seed), rng.random(12_000 + seed)))
def csr_times_vector(values, columns, starts, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        for at in range(starts[row], starts[row + 1]):
            y[row] += values[at] * x[columns[at]]
    return y


@kernel(lambda rng, seed: (*sparse_matrix(rng, 8_000 + seed), rng.random((8_000 + seed, 6))))
def csr_times_matrix(values, columns, starts, dense):
    product = np.empty((len(starts) - 1, dense.shape[1]))
    for row in range(len(product)):
        start, end = starts[row], starts[row + 1]
        product[row] = values[start:end] @ dense[columns[start:end]]
    return product
