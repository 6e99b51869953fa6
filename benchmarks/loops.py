"""Time loop kernels with `backend="numba"`, beside plain Python and `numba.njit`.

    python benchmarks/loops.py [--only NAME ...] [--no-njit] [--json FILE]
    python benchmarks/loops.py --cold | --threads

Each kernel is called eight times, with other data and sizes each time, and the cache starts empty.
Times are processor times on one thread. A gain is plain Python's best of the last five calls over
the subject's best. "first" and "three" are the seconds that graphlift's first call and first three
calls take beyond plain Python's, and the first kernel's include Numba's set-up. Results, and the
arguments afterwards, must match plain Python's: types exactly, and floats within 1e-7. `njit` is
let off the types of scalars, and is left out of the means where it is "refused" or "wrong".
"""

import argparse
import json
import os
import sys
import tempfile
import time
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

# The libraries read these as they are imported.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import loops_wall_clock
import numpy as np
from loop_kernels import KERNELS, SUBJECTS

import graphlift

SETTLING, TIMED = 3, 5


class Calls(NamedTuple):
    outcomes: list[tuple[Any, tuple[Any, ...]]]  # Each call's result and arguments.
    seconds: list[float]

    @property
    def warm(self) -> float:
        return min(self.seconds[SETTLING:])


class Row(NamedTuple):
    is_right: bool
    plain_ms: float
    first_extra_s: float
    settling_extra_s: float
    gain: float
    njit_gain: float | str  # Or why there is none.


def agree(want: Any, got: Any, *, exact_types: bool = True) -> bool:
    if not exact_types:
        want, got = (one.item() if isinstance(one, np.generic) else one for one in (want, got))
    if type(want) is not type(got):
        return False
    if isinstance(want, np.random.Generator):
        return bool(want.bit_generator.state == got.bit_generator.state)
    if isinstance(want, tuple | list):
        pairs = zip(want, got, strict=False)
        return len(want) == len(got) and all(agree(*p, exact_types=exact_types) for p in pairs)
    if isinstance(want, np.ndarray | np.inexact | float | complex):
        want, got = np.asarray(want), np.asarray(got)
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return False
        if want.dtype.kind in "fc":
            return bool(np.allclose(got, want, rtol=1e-7, atol=1e-9))
        return bool(np.array_equal(want, got))
    if hasattr(want, "__dict__"):
        return agree([*vars(want).items()], [*vars(got).items()], exact_types=exact_types)
    return bool(want == got)


def run(name: str, function: Callable[..., Any]) -> Calls:
    calls = Calls([], [])
    for seed in range(SETTLING + TIMED):
        _, arguments = KERNELS[name](seed)
        start = time.process_time()
        result = function(*arguments)
        calls.seconds.append(time.process_time() - start)
        calls.outcomes.append((result, arguments))
    return calls


def register_helpers() -> None:
    """Let `njit` call the kernels' helper functions, as if each had been decorated."""
    from numba.extending import register_jitable

    for module in SUBJECTS:
        for value in vars(module).values():
            if isinstance(value, types.FunctionType) and value.__module__ == module.__name__:
                register_jitable(value)


def njit_gain(name: str, function: Callable[..., Any], plain: Calls) -> float | str:
    import numba

    try:
        with warnings.catch_warnings(action="ignore"):
            calls = run(name, numba.njit(function))
    except Exception:  # Numba refuses with errors of many classes.
        return "refused"
    is_right = agree(plain.outcomes, calls.outcomes, exact_types=False)
    return plain.warm / calls.warm if is_right else "wrong"


def measure(name: str, with_njit: bool) -> Row:
    function, _ = KERNELS[name](0)
    plain = run(name, function)
    ours = run(name, graphlift.compile(function, backend="numba"))
    return Row(
        is_right=agree(plain.outcomes, ours.outcomes),
        plain_ms=plain.warm * 1e3,
        first_extra_s=ours.seconds[0] - plain.seconds[0],
        settling_extra_s=sum(ours.seconds[:SETTLING]) - sum(plain.seconds[:SETTLING]),
        gain=plain.warm / ours.warm,
        njit_gain=njit_gain(name, function, plain) if with_njit else "",
    )


def print_row(name: str, row: Row) -> None:
    peer = row.njit_gain if isinstance(row.njit_gain, str) else f"{row.njit_gain:.2f}"
    times = f"{row.plain_ms:9.1f}{row.first_extra_s:9.2f}{row.settling_extra_s:9.2f}"
    verdict = "" if row.is_right else "  WRONG"
    print(f"{name:24}{times}{row.gain:9.2f}{peer:>9}{verdict}", flush=True)


def print_summary(rows: dict[str, Row]) -> None:
    mean = geometric_mean(row.gain for row in rows.values())
    worst = min(rows, key=lambda name: rows[name].gain)
    slowest = max(rows, key=lambda name: rows[name].first_extra_s)
    print(f"{sum(row.is_right for row in rows.values())} of {len(rows)} are right")
    print(f"gain: geometric mean {mean:.2f}, worst {rows[worst].gain:.2f} ({worst})")
    print(f"first call: at most {rows[slowest].first_extra_s:.2f} s above plain ({slowest})")
    if taken := [row for row in rows.values() if not isinstance(row.njit_gain, str)]:
        ours = geometric_mean(row.gain for row in taken)
        theirs = geometric_mean(float(row.njit_gain) for row in taken)
        means = f"graphlift {ours:.2f}, njit {theirs:.2f}, ratio {ours / theirs:.2f}"
        print(f"geometric means over the {len(taken)} that njit takes: {means}")


def time_kernels(names: list[str], with_njit: bool) -> dict[str, dict[str, Any]]:
    if with_njit:
        register_helpers()
    titles = ("plain ms", "first s", "three s", "gain", "njit" if with_njit else "")
    print(f"{'':24}" + "".join(f"{title:>9}" for title in titles))
    rows = {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GRAPHLIFT_CACHE_DIR"] = cache
        for name in names:
            rows[name] = measure(name, with_njit)
            print_row(name, rows[name])
    print_summary(rows)
    return {name: row._asdict() for name, row in rows.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--only", nargs="+", choices=KERNELS, metavar="NAME", help=", ".join(KERNELS))
    mode.add_argument("--cold", action="store_true", help="one long call in a new process")
    mode.add_argument("--threads", action="store_true", help="one thread against two")
    parser.add_argument("--no-njit", action="store_true", help="skip njit, which compiles slowly")
    parser.add_argument("--scale", type=float, default=1, help="of --cold's and --threads' work")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures there too")
    options = parser.parse_args()
    if options.cold:
        rows = loops_wall_clock.time_cold(options.scale, not options.no_njit)
    elif options.threads:
        rows = loops_wall_clock.time_threads(options.scale)
    else:
        rows = time_kernels(options.only or list(KERNELS), not options.no_njit)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return int(not all(row["is_right"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
