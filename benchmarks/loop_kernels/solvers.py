"""Small solvers that run until they converge, and quadrature."""

import math

import numpy as np

from .registry import kernel


def chain_matrix(rng, n, shift):
    """A discrete Laplacian with a positive diagonal added. A small shift slows convergence."""
    return np.diag(2 + shift * (1 + rng.random(n))) - np.eye(n, k=1) - np.eye(n, k=-1)


@kernel(lambda rng, seed: (chain_matrix(rng, 40 + seed, 0.002), rng.random(40 + seed)))
def jacobi(a, b, tolerance=1e-10, max_iterations=100_000):
    d = np.diag(a)
    rest = a - np.diag(d)
    x = np.zeros_like(b)
    for iteration in range(max_iterations):
        new = (b - rest @ x) / d
        if np.max(np.abs(new - x)) < tolerance:
            return new, iteration
        x = new
    raise RuntimeError("no convergence")


def conjugate_gradient(a, b, x, tolerance=1e-11):
    r = b - a @ x
    p = r.copy()
    old = r @ r
    while np.sqrt(old) > tolerance:
        ap = a @ p
        alpha = old / (p @ ap)
        x = x + alpha * p
        r = r - alpha * ap
        new = r @ r
        p = r + new / old * p
        old = new
    return x


@kernel(lambda rng, seed: (chain_matrix(rng, 60 + seed, 0.2), rng.random(60 + seed), 250))
def implicit_steps_by_cg(a, u, steps):
    for _ in range(steps):
        u = conjugate_gradient(a, 0.3 * u, u)
    return u


@kernel(lambda rng, seed: (chain_matrix(rng, 50 + seed, 1e-4), rng.random(50 + seed)))
def power_iteration(a, v, tolerance=1e-9):
    while True:
        w = a @ v
        eigenvalue = v @ w
        if np.linalg.norm(w - eigenvalue * v) < tolerance:
            return eigenvalue, v
        v = w / np.linalg.norm(w)


@kernel(lambda rng, seed: (rng.uniform(0, 2 * np.pi, 12_000 + seed), 0.6 + 0.01 * seed))
def kepler_newton(mean_anomalies, eccentricity):
    anomalies = np.empty_like(mean_anomalies)
    for i, mean in enumerate(mean_anomalies):
        e = math.pi
        for _ in range(50):
            step = (e - eccentricity * math.sin(e) - mean) / (1 - eccentricity * math.cos(e))
            e -= step
            if abs(step) < 1e-12:
                break
        else:
            raise RuntimeError("no convergence")
        anomalies[i] = e
    return anomalies


def broyden_residual(x, load):
    f = (3 - 2 * x) * x + load
    f[1:] -= x[:-1]
    f[:-1] -= 2 * x[1:]
    return f


@kernel(lambda rng, seed: (1 + rng.random(300 + seed), 6))
def newton_system(loads, n):
    roots = np.empty((len(loads), n))
    for at, load in enumerate(loads):
        x = -np.ones(n)
        f = broyden_residual(x, load)
        while np.abs(f).max() > 1e-10:
            jacobian = np.diag(3 - 4 * x) - np.eye(n, k=-1) - 2 * np.eye(n, k=1)
            x -= np.linalg.solve(jacobian, f)
            f = broyden_residual(x, load)
        roots[at] = x
    return roots


def normal_cdf(x):
    return 0.5 * (1 + math.erf(x / math.sqrt(2)))


def call_price(spot, strike, years, rate, volatility):
    spread = volatility * math.sqrt(years)
    d = (math.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    return spot * normal_cdf(d) - strike * math.exp(-rate * years) * normal_cdf(d - spread)


@kernel(lambda rng, seed: (rng.uniform(95, 110, 700 + seed), rng.uniform(10, 20, 700 + seed)))
def implied_volatility(strikes, prices, spot=100.0):
    found = []
    for strike, price in zip(strikes, prices):
        low, high = 0.01, 2.0
        while high - low > 1e-9:
            middle = (low + high) / 2
            if call_price(spot, strike, years=1.0, rate=0.02, volatility=middle) > price:
                high = middle
            else:
                low = middle
        found.append((low + high) / 2)
    return np.array(found)


def planck(x):
    return x**3 / math.expm1(x)


def simpson(f, a, b, n):
    h = (b - a) / n
    total = f(a) + f(b)
    for i in range(1, n):
        total += (4 if i % 2 else 2) * f(a + i * h)
    return total * h / 3


@kernel(lambda rng, seed: (rng.uniform(2, 20, 150 + seed).tolist(), 1_000))
def simpson_rule(limits, n):
    return [simpson(planck, 0.01, limit, n) for limit in limits]
