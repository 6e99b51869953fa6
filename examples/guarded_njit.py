"""`numba.njit` freezes globals, closures and callees. With guards in front, it notices a change."""

import functools

import numba
import numpy as np

import graphlift


def guarded_njit(fn):
    cache = []

    @functools.wraps(fn)
    def call(*args, **kwargs):
        for guards, compiled in cache:
            if guards.holds(*args, **kwargs):
                return compiled(*args, **kwargs)
        cache.insert(0, (graphlift.guards_of(fn, args, kwargs, all_paths=True), numba.njit(fn)))
        del cache[8:]
        return cache[0][1](*args, **kwargs)

    call.cache = cache
    return call


LIMIT = 1.0


@guarded_njit
def clipped_sum(x):
    total = 0.0
    for value in x:
        total += LIMIT if value > LIMIT else value
    return total


if __name__ == "__main__":
    print(clipped_sum(np.arange(4.0)), clipped_sum(np.arange(5.0)))  # 3.0 4.0
    LIMIT = 2.0
    print(clipped_sum(np.arange(4.0)))  # 5.0, where numba.njit alone gives 3.0 again
    print("compilations:", len(clipped_sum.cache))
