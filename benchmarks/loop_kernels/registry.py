"""The table of kernels, which each subject's module adds to."""

import numpy as np

KERNELS = {}


def kernel(arguments):
    """Register a function, with `arguments(rng, seed)` to make the arguments of a call."""

    def register(function):
        def make(seed):
            return function, arguments(np.random.default_rng(seed), seed)

        KERNELS[function.__name__] = make
        return function

    return register
