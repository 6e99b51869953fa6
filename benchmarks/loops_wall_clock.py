"""The `--cold` and `--threads` modes of `loops.py`, which go by the wall clock.

Each figure comes from a new process with an empty cache. That process runs this file with the name
of a job, and imports only what the job needs.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from loop_kernels.wall_clock import pendulum, potentials, potentials_by_rows

COLD_STEPS = 115_000_000  # About 20 s of plain Python.
THREAD_STEPS = 10_000_000
PAIRS = 100_000_000
SETTLING, TIMED = 3, 5

Figures = dict[str, Any]


def compile_with(subject: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if subject == "graphlift":
        import graphlift

        return graphlift.compile(function, backend="numba")
    if subject == "njit":
        import numba

        return numba.njit(function)
    return function


def are_close(want: Any, got: Any) -> bool:
    return bool(np.allclose(got, want, rtol=1e-7, atol=1e-9))


def best_of(call: Callable[[], Any]) -> tuple[float, Any]:
    """The best warm time, and the last result."""
    seconds = []
    for _ in range(SETTLING + TIMED):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds[SETTLING:]), result


def one_call(subject: str, steps: int) -> Figures:
    return {"result": compile_with(subject, pendulum)(steps)}


def independent_iterations(count: int) -> Figures:
    rng = np.random.default_rng(0)
    arguments = rng.random((count, 2)), rng.random(count)
    compiled = compile_with("graphlift", potentials)
    seconds, result = best_of(lambda: compiled(*arguments))
    return {"seconds": seconds, "is_right": are_close(potentials_by_rows(*arguments), result)}


def two_calls(threads: int, steps: int) -> Figures:
    compiled, lengths = compile_with("graphlift", pendulum), (steps, steps + 1)
    with ThreadPoolExecutor(threads) as pool:
        seconds, results = best_of(lambda: list(pool.map(compiled, lengths)))
    return {"seconds": seconds, "is_right": are_close(list(map(pendulum, lengths)), results)}


JOBS = {job.__name__: job for job in (one_call, independent_iterations, two_calls)}


def in_new_process(job: Callable[..., Figures], *arguments: Any, numba_threads: int = 1) -> Figures:
    """What the job returns, and the seconds from the process's start to its end."""
    command = [sys.executable, __file__, job.__name__, json.dumps(arguments)]
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"GRAPHLIFT_CACHE_DIR": cache, "NUMBA_NUM_THREADS": str(numba_threads)}
        start = time.perf_counter()
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True)
        return {"process_seconds": time.perf_counter() - start, **json.loads(done.stdout)}


def time_cold(scale: float, with_njit: bool) -> dict[str, Figures]:
    steps, rows = int(COLD_STEPS * scale), {}
    print(f"One call of {steps:,} steps, from the start of the process to its end")
    for subject in ("plain", "graphlift", "njit")[: 2 + with_njit]:
        row = rows[subject] = in_new_process(one_call, subject, steps)
        row["is_right"] = are_close(rows["plain"]["result"], row["result"])
        verdict = "" if row["is_right"] else "  WRONG"
        print(f"{subject:12}{row['process_seconds']:8.2f} s{verdict}", flush=True)
    return rows


def time_threads(scale: float) -> dict[str, Figures]:
    count, steps = math.isqrt(int(PAIRS * scale)), int(THREAD_STEPS * scale)
    runs: dict[str, Callable[[int], Figures]] = {
        "NUMBA_NUM_THREADS": lambda n: in_new_process(
            independent_iterations, count, numba_threads=n
        ),
        "Python threads": lambda n: in_new_process(two_calls, n, steps),
    }
    print(f"{'warm seconds':20}{'one':>8}{'two':>8}{'gain':>8}")
    rows = {}
    for name, run in runs.items():
        first, second = run(1), run(2)
        one, two = first["seconds"], second["seconds"]
        is_right = first["is_right"] and second["is_right"]
        rows[name] = {"one_s": one, "two_s": two, "gain": one / two, "is_right": is_right}
        verdict = "" if is_right else "  WRONG"
        print(f"{name:20}{one:8.3f}{two:8.3f}{one / two:8.2f}{verdict}", flush=True)
    return rows


if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]](*json.loads(sys.argv[2]))))
