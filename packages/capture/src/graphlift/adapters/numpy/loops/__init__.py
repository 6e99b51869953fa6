"""NumPy in loop kernels. Importing the modules registers their rules.

An array is a pointer, a shape and strides, so a view costs nothing. Elementwise operations are
deferred, and fused into whatever consumes them. What has no rule is a real call (`library.py`).
"""

from graphlift.adapters.numpy.loops import (
    creation,
    indexing,
    library,
    linalg,
    members,
    products,
    random,
    reductions,
    ufuncs,
)

__all__ = [
    "creation",
    "indexing",
    "library",
    "linalg",
    "members",
    "products",
    "random",
    "reductions",
    "ufuncs",
]
