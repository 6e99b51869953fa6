"""The arguments and the globals of the programs of `loop_programs`.

Sizes and data change with each call. Layouts and aliasing mostly stay, so that a kernel is reused,
and may change in the last calls, so that its guards are tried.
"""

import io
import random

import numpy as np

CALLS = 6
FORCED_CALLS = (2, 4)  # These take the side exit, and so does the first call of some programs.
SHORT_CALL = 3  # This one has two iterations at most.

PARAMETERS = {
    "count": "the number of iterations",
    "late": "`i` in the iteration that takes the side exit, or -1",
    "stop": "`i` in a still later iteration, or -1",
    "data": "`count` floats",
    "rows": "`count` rows like `a`",
    "a": "8 to 12 floats",
    "b": "as many floats, never written, which may be read-only or overlap `a` or `g`",
    "g": "4 to 6 rows like `a`",
    "k": "indices of `a`, which may be negative or repeated",
    "mask": "a mask of `a`",
    "h": "like `a`, in float32",
    "cs": "like `a`, in complex128",
    "out": "like `a`, for inexact values",
    "octets": "like `a`, in uint8",
    "u": "like `a`, in the program's first dtype",
    "v": "like `a`, in the program's second dtype, and never written",
    "items": "a list of ints",
    "raw": "bytes",
    "log": "an empty list",
    "box": "a `Box`, whose `values` may be `a`",
    "other": "a `Box`, which may be `box`",
    "rng": "a `Generator`",
}


class Box:
    def __init__(self, values, gain):
        self.values, self.gain = values, gain
        self.count, self.level, self.drift, self.history = 0, 0.5, 1, []

    @property
    def doubled(self):
        return 2 * self.count

    def bump(self, by=1):
        self.count = (self.count + by) % 1009
        return self.count

    def scaled(self, value, *, offset=0.25):
        return (value * self.gain + offset) % 16


def make_globals():
    numbers = {"TOTAL": 0, "DRIFT": 1, "SCALE": 0.75}
    return {**numbers, "TABLE": np.arange(4.0), "SEEN": {}, "BUFFER": io.StringIO()}


def change_surroundings(function, call):
    """Change a global and a cell that the program only reads, once it has been compiled."""
    if call == CALLS - 2:
        function.__globals__["SCALE"] = 1.25
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if name == "stride":
                cell.cell_contents = 5


def quarters(rng, shape):
    return rng.integers(-16, 64, shape) / 4


def edge_values(rng, dtype, size):
    """Small numbers, and for a whole dtype also its extremes and numbers from all of its range."""
    if np.dtype(dtype).kind in "bf":
        return quarters(rng, size).astype(dtype) if dtype != "bool" else rng.random(size) < 0.5
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, high, high - 1, max(low, -1), 0, 1, 2, 7], dtype)
    anywhere = rng.integers(low, high, size, dtype, endpoint=True)
    return np.where(rng.random(size) < 0.5, rng.choice(edges, size), anywhere)


def float_arrays(plan, rng, size):
    """The arrays `a`, `b` and `g`, in the layouts and with the aliasing that `plan` picks."""
    height = int(rng.integers(4, 7))
    step = plan.choice([1, 1, 1, 1, 2, -1])
    memory = quarters(rng, abs(step) * (size + 1))[::step]
    a = memory[:size]
    g = quarters(rng, (height, size))
    g = plan.choice([g, g, g, np.asfortranarray(g), quarters(rng, (height, 2 * size))[:, ::2]])
    b = plan.choice([a, a[::-1], memory[1:], g[0], *[quarters(rng, size)] * 6])
    if plan.random() < 0.2:
        b = b.view()
        b.flags.writeable = False
    return a, b, g


def make_arguments(program, call):
    """The arguments of one call, by name. Asking again gives equal, but new, objects."""
    rng = np.random.default_rng([program.seed, call])
    is_unsettled = call >= CALLS - 2 and rng.random() < 0.4
    plan = random.Random(f"{program.seed} {call * is_unsettled}")
    count = int(rng.integers(0, 3) if call == SHORT_CALL else rng.integers(100, 301))
    size = int(rng.integers(8, 13))
    is_forced = call in FORCED_CALLS or (call == 0 and rng.random() < 0.4)
    late = program.loop.index(count, count - int(rng.integers(5, 30))) if is_forced else -1
    stops = call != SHORT_CALL and rng.random() < 0.5
    stop = program.loop.index(count, count - int(rng.integers(1, 4))) if stops else -1
    a, b, g = float_arrays(plan, rng, size)
    if call == CALLS - 1 and rng.random() < 0.15:
        a.flags.writeable = False
    box = Box(a if plan.random() < 0.3 else quarters(rng, size), 2 + call // 4)
    values = {"count": count, "late": late, "stop": stop, "a": a, "b": b, "g": g, "box": box}
    values |= {
        "data": quarters(rng, count),
        "rows": quarters(rng, (count, size)),
        "k": rng.integers(-8, 8, size, plan.choice([np.int64, np.int64, np.int32])),
        "mask": rng.random(size) < 0.5,
        "h": quarters(rng, size).astype(np.float32),
        "cs": quarters(rng, size) + 1j * quarters(rng, size),
        "out": np.zeros(size),
        "octets": edge_values(rng, "uint8", size),
        "u": edge_values(rng, program.dtypes[0], size),
        "v": edge_values(rng, program.dtypes[1], size),
        "items": rng.integers(0, 1009, size).tolist(),
        "raw": rng.bytes(size),
        "log": [],
        "other": box if plan.random() < 0.5 else Box(quarters(rng, size), 1),
        "rng": rng,
    }
    return {name: values[name] for name in program.parameters}
