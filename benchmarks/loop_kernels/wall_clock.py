"""The long loops that `--cold` and `--threads` time by the wall clock. They aren't in `KERNELS`."""

import math

import numpy as np


def pendulum(steps, dt=1e-4):
    """A damped, driven pendulum. It settles on a cycle, so rounding errors don't grow."""
    angle, speed, highest = 0.2, 0.0, 0.0
    for step in range(steps):
        torque = 0.5 * math.cos(0.6 * step * dt) - math.sin(angle) - 0.5 * speed
        speed += dt * torque
        angle += dt * speed
        if angle > highest:
            highest = angle
    return angle, speed, highest


def potentials(points, charges):
    """No iteration of the outer loop depends on another."""
    result = np.zeros(len(points))
    for i in range(len(points)):
        total = 0.0
        for j in range(len(points)):
            dx, dy = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            total += charges[j] / math.sqrt(dx * dx + dy * dy + 0.01)
        result[i] = total
    return result


def potentials_by_rows(points, charges):
    """The same numbers, fast enough without a compiler to check a long run."""
    return np.array([charges @ (((points - p) ** 2).sum(axis=1) + 0.01) ** -0.5 for p in points])
