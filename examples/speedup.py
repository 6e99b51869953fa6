"""Find each point's nearest centre, and time that in NumPy and with backend="auto".

It needs Numba, which `pip install ".[numba]"` brings.
"""

import timeit

import numpy as np

import graphlift


def nearest(points, centres):
    distances = ((points[:, None] - centres) ** 2).sum(axis=-1)
    return distances.argmin(axis=1)


fast = graphlift.compile(nearest, backend="auto")

rng = np.random.default_rng(0)
points, centres = rng.normal(size=(100_000, 3)), rng.normal(size=(16, 3))

fast(points, centres)  # NumPy computes this answer, and compiling starts in the background.
graphlift.wait(fast)  # A program needn't wait. This one does, so that it times the compiled code.


def milliseconds(function):
    return 1e3 * min(timeit.repeat(lambda: function(points, centres), number=1, repeat=25))


plain, compiled = milliseconds(nearest), milliseconds(fast)
assert np.array_equal(fast(points, centres), nearest(points, centres))
print(f"NumPy:     {plain:6.1f} ms")
print(f"graphlift: {compiled:6.1f} ms, {plain / compiled:.1f} times as fast, with the same result")
if not graphlift.stats(fast).compiled_operations:
    print("NumPy still runs the function. Is Numba installed?")
