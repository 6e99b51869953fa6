"""Stencils with a time loop."""

import numpy as np

from .registry import kernel


@kernel(lambda rng, seed: (np.zeros((22 + seed, 22)), rng.random((22 + seed, 22))))
def over_relaxation(u, source, omega=1.7, tolerance=1e-8):
    rows, columns = u.shape
    sweeps, change = 0, 1.0
    while change > tolerance:
        change = 0.0
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                mean = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + source[i, j]) / 4
                delta = omega * (mean - u[i, j])
                u[i, j] += delta
                change = max(change, abs(delta))
        sweeps += 1
    return sweeps


@kernel(lambda rng, seed: (rng.normal(size=400 + seed), 0.9, 7_000 + seed))
def wave_leapfrog(start, courant, steps):
    previous, u, following = start.copy(), start.copy(), np.zeros_like(start)
    for _ in range(steps):
        following[1:-1] = 2 * u[1:-1] - previous[1:-1] + courant**2 * (u[2:] - 2 * u[1:-1] + u[:-2])
        following[0] = following[-1] = 0
        previous, u, following = u, following, previous
    return u


@kernel(lambda rng, seed: (1 + rng.random(200 + seed), 0.05, 0.2, 200))
def burgers_upwind(u, viscosity, dt, steps):
    n = len(u)
    for _ in range(steps):
        old = u.copy()
        for i in range(n):
            left, right = old[i - 1], old[(i + 1) % n]
            advection = old[i] * (old[i] - left)
            u[i] = old[i] + dt * (viscosity * (right - 2 * old[i] + left) - advection)
    return u


@kernel(lambda rng, seed: (rng.integers(0, 2, (40 + seed, 40), dtype=np.uint8), 8))
def game_of_life(board, generations):
    rows, columns = board.shape
    for _ in range(generations):
        new = np.zeros_like(board)
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                neighbours = board[i - 1 : i + 2, j - 1 : j + 2].sum() - board[i, j]
                if neighbours == 3 or (board[i, j] and neighbours == 2):
                    new[i, j] = 1
        board = new
    return board


class Channel:
    """The shallow water equations between two walls, by the Lax-Friedrichs scheme."""

    gravity = 9.81

    def __init__(self, depth, dx):
        self.depth = depth
        self.discharge = np.zeros_like(depth)
        self.dx = dx
        self.time = 0.0

    def stable_step(self):
        speed = np.abs(self.discharge / self.depth) + np.sqrt(self.gravity * self.depth)
        return 0.9 * self.dx / speed.max()

    def advance(self, dt):
        h, q = self.depth, self.discharge
        flux = q**2 / h + 0.5 * self.gravity * h**2
        ratio = dt / (2 * self.dx)
        h[1:-1] = 0.5 * (h[2:] + h[:-2]) - ratio * (q[2:] - q[:-2])
        q[1:-1] = 0.5 * (q[2:] + q[:-2]) - ratio * (flux[2:] - flux[:-2])
        h[0], h[-1] = h[1], h[-2]
        q[0], q[-1] = -q[1], -q[-2]
        self.time += dt


@kernel(lambda rng, seed: (Channel(1 + 0.2 * rng.random(200 + seed), 0.1), 45.0))
def shallow_water(channel, until):
    while channel.time < until:
        channel.advance(channel.stable_step())
    return channel.depth
