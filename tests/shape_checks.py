"""Checks shape rules against a library, at sizes that include the edges."""

import math
import warnings

from harness import ANY, like_plain
from hypothesis import strategies as st

SIZES = st.sampled_from([0, 1, 1, 2, 3, 4, 5, 7])
ASSIGNMENTS = st.lists(st.fixed_dictionaries(dict.fromkeys("abcd", SIZES)), min_size=4, max_size=6)


def shapes(result):
    if isinstance(result, tuple | list):
        return [shapes(part) for part in result]
    return tuple(result.shape), result.ndim


def build(xp, case):
    """A case is `shapes of x, y, z: expression`. Letters in the shapes are the sizes that vary."""
    signature, expression = case.split(":", 1)
    specs = signature.split()
    space = {"xp": xp, "shapes": shapes}
    exec(f"def program({', '.join('xyz'[: len(specs)])}): return shapes({expression})", space)

    def arguments(sizes):
        every = [[sizes[c] if c in sizes else int(c) for c in spec.strip("-")] for spec in specs]
        return [xp.arange(math.prod(s), dtype=xp.float64).reshape(s) for s in every]

    return space["program"], arguments


def ordinary(base):
    return {"a": base, "b": base + 12, "c": base + 6, "d": base + 18}


def check_against_library(xp, case, assignments):
    """It ends with sizes that no case refuses, twice, so that some graph is sure to run."""
    program, arguments = build(xp, case)
    sizes = [*assignments, ordinary(12), ordinary(12)]
    with warnings.catch_warnings(action="ignore"):  # Plain Python finishes a capture that raises.
        like_plain(program, arguments, sizes, may_raise=True, plain_calls=ANY, dynamic=True)


def check_one_graph(xp, case):
    """Away from the edges, the rule serves every size."""
    program, arguments = build(xp, case)
    sizes = map(ordinary, (12, 24, 36))
    stats = like_plain(program, arguments, sizes, dynamic=True, fullgraph=True).stats
    assert (stats.captures, stats.hits) == (1, 2)


SHARED = """
ab ab: x + y
ab b: x * y
a1 1b: x - y
ab: 2 * x > 1
ab a1 b: xp.where(x > 0, y, z)
ab: xp.tanh(x)
ab bc: x @ y
dab bc: x @ y
b dbc: x @ y
ab b: xp.matmul(x, y)
b b: x @ y
ab bc: xp.einsum("ij,jk->ki", x, y)
dab bc: xp.einsum("...j,jk", x, y)
a b: xp.outer(x, y)
abc: x.sum()
abc: x.sum(1)
abc: x.mean(axis=(0, -1), keepdims=True)
abc: xp.argmax(x, -1)
ab: xp.cumsum(x, 0)
abc: x.reshape(-1)
abc: x.reshape(x.shape[0], -1)
abc: x.reshape((-1, x.shape[2], 1))
ab: x.reshape(-1, 2)
ab: x.ravel()
a1b: x.squeeze()
a1b: x.squeeze(1)
abc: xp.swapaxes(x, 0, -1)
abc: xp.moveaxis(x, 0, -1)
ab: x.T
abc: x.mT
b: xp.broadcast_to(x, (3, x.shape[0]))
ab: xp.tile(x, (2, 1, 3))
ab: x[1:]
ab: x[:3, -2:]
ab: x[2:-2:2, 1::3]
ab: x[-5:5]
ab c: x[: y.shape[0] - 6]
ab: x[None, ..., 0]
abc: x[0, :, None, -1]
abc: x[:, [0, 0]]
abc: x[[0], :, [0, 0]]
abc: x[0, :, [0, 0]]
abc: x[:, [0], ..., [0, 0]]
abc: x[:, [0], None, [0, 0]]
ab c: x[(y * 0 > 1) * 1]
ab cb: xp.concatenate([x, y, x])
ab ac: xp.concatenate((x, y), axis=-1)
ab ab: xp.stack([x, y], 1)
ab: xp.diff(x)
ab: xp.zeros_like(x)
ab: xp.zeros((x.shape[1], x.shape[0] + 1))
a: xp.full((2, len(x)), 1.5)
a: xp.arange(len(x))
a b: xp.arange(len(x), len(y), 3)
a: xp.arange(len(x), 1, -2)
a: xp.eye(len(x))
a: xp.linspace(0, 1, len(x))
""".strip().splitlines()
