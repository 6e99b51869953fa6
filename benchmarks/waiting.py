"""How long a user waits for Inductor. Each figure is from a fresh process, on one thread.

They are wall times from the call of `compile`, so the machine must be quiet. Every result is
compared with the plain model's. It exits with status 1 if a goal is missed.

peer:   beside torch.compile: the first answer; full speed with empty caches, and on a restart; and
        the best warm call.
depth:  in the foreground, a Llama of 48 layers over one of 4.
server: the calls that are made while the worker compiles, over the same calls on eager.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, mean, quantiles
from time import perf_counter
from typing import Any

NAMES = ("gpt2", "llama", "resnet50", "train_step")
LEAST_RATIOS = {"first": 30, "ready": 2, "restart": 4, "warm": 1}  # torch.compile's over ours
MOST_FOR_DEPTH, MOST_FOR_SERVER = 1.5, 1.3
SIZE = (2, 16)
WARM_CALLS = 200
EAGER_SECONDS = 5


def call(workload: Any, function: Any, seed: int) -> tuple[float, list[Any]]:
    import torch
    from torch.utils._pytree import tree_leaves

    args, kwargs = workload.inputs(seed, *SIZE)
    start = perf_counter()
    result = function(*args, **kwargs)
    return perf_counter() - start, list(filter(torch.is_tensor, tree_leaves(result)))


def build(name: str) -> Any:
    import torch
    import workloads

    torch.set_num_threads(1)
    workload = workloads.llama(int(name)) if name.isdigit() else workloads.WORKLOADS[name]()
    torch.set_grad_enabled(workload.grad)
    return workload


def wait_for(subject: str, name: str) -> dict[str, float]:
    import torch

    import graphlift

    workload, twin = build(name), build(name)
    start = perf_counter()
    if subject == "torch":
        fast = torch.compile(workload.fn)
    else:
        fast = graphlift.compile(workload.fn, "inductor", background=subject == "background")
    results = [call(workload, fast, 0)[1]]
    first = perf_counter() - start
    results += [call(workload, fast, seed)[1] for seed in (1, 2)]
    if subject != "torch":
        graphlift.wait(fast)
    ready = perf_counter() - start
    results += [call(workload, fast, seed)[1] for seed in (3, 4)]
    for seed, found in enumerate(results):
        torch.testing.assert_close(found, call(twin, twin.fn, seed)[1], rtol=2e-2, atol=2e-3)
    warm = min(call(workload, fast, 0)[0] for _ in range(WARM_CALLS))
    return {"first": first, "ready": ready, "warm": warm}


def serve(name: str) -> dict[str, float]:
    """Eager is timed before and after, since the machine's speed drifts."""
    import graphlift

    workload = build(name)
    eager, times = graphlift.compile(workload.fn), {"eager": [], "busy": []}
    fast = graphlift.compile(workload.fn, "inductor", background=True)

    def time_eager() -> None:
        end = perf_counter() + EAGER_SECONDS
        while perf_counter() < end:
            times["eager"].append(call(workload, eager, 0)[0])

    call(workload, eager, 0)
    time_eager()
    call(workload, fast, 0)
    while not graphlift.wait(fast, timeout=0):
        times["busy"].append(call(workload, fast, 0)[0])
    time_eager()
    measures = {"mean": mean, "99th percentile": lambda some: quantiles(some, n=100)[-1]}
    return {key: f(times["busy"]) / f(times["eager"]) for key, f in measures.items()}


def in_new_processes(subject: str, name: str, count: int = 1) -> list[dict[str, float]]:
    """They share caches, which start empty."""
    with tempfile.TemporaryDirectory() as cache:
        places = dict.fromkeys(("TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "GRAPHLIFT_CACHE_DIR"), cache)
        settings, report = os.environ | places | {"GRAPHLIFT_STRICT": "1"}, Path(cache, "out.json")
        runs = []
        for _ in range(count):
            command = [sys.executable, __file__, "--child", subject, name, str(report)]
            subprocess.run(command, env=settings, check=True)
            runs.append(json.loads(report.read_text()))
    return runs


def peer(names: list[str]) -> bool:
    ratios: dict[str, list[float]] = {key: [] for key in LEAST_RATIOS}
    for name in names:
        rows = []
        for subject in ("background", "torch"):
            cold, again = in_new_processes(subject, name, 2)
            rows.append(
                cold | {"restart": again["ready"], "warm": min(cold["warm"], again["warm"])}
            )
        print(f"{name:<12}", *[f"{k} {rows[0][k]:.3g} / {rows[1][k]:.3g} s " for k in ratios])
        for key, found in ratios.items():
            found.append(rows[1][key] / rows[0][key])
    for key, goal in LEAST_RATIOS.items():
        print(f"{key}: {geometric_mean(ratios[key]):.2f} times sooner (goal {goal})")
    return all(geometric_mean(ratios[key]) >= goal for key, goal in LEAST_RATIOS.items())


def depth(names: list[str]) -> bool:
    deep, shallow = (in_new_processes("foreground", layers)[0]["ready"] for layers in ("48", "4"))
    print(f"48 layers / 4: {deep:.1f} / {shallow:.1f} s = {deep / shallow:.2f}", end=" ")
    print(f"(goal {MOST_FOR_DEPTH})")
    return deep / shallow <= MOST_FOR_DEPTH


def server(names: list[str]) -> bool:
    (ratios,) = in_new_processes("server", names[0])
    figures = ", ".join(f"{key} {ratio:.2f}" for key, ratio in ratios.items())
    print(f"{names[0]}, while compiling / eager: {figures} (goal for the mean {MOST_FOR_SERVER})")
    return ratios["mean"] <= MOST_FOR_SERVER


PARTS = {part.__name__: part for part in (peer, depth, server)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--only", nargs="+", default=NAMES, help="workloads of workloads.py")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        subject, name, report = options.child
        figures = serve(name) if subject == "server" else wait_for(subject, name)
        Path(report).write_text(json.dumps(figures))
        return 0
    met = [PARTS[part](options.only) for part in options.parts]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
