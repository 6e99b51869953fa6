"""What the front end itself costs, graphlift beside Dynamo in one run.

    python benchmarks/front_end.py [--only NAME ...] [--subjects graphlift dynamo] [--json FILE]

`capture` rows are the CPU seconds of the first three calls, so work put off to a later call still
counts. `warm` rows are the microseconds of one warm call whose graphs return a stored answer: all
that is left is dispatch, guards, fetching inputs and rebuilding the result.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
import timeit
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subject import Subject

Program = tuple[Callable[..., Any], tuple[Any, ...]]
TIMEOUT_S = 300


def deep_path(n: int) -> Program:
    """n attributes, each reached through the same path of n lists."""
    import torch

    names = [f"field{i}" for i in range(n)]
    root: Any = types.SimpleNamespace(**{name: i for i, name in enumerate(names)})
    for _ in range(n):
        root = [root]

    def total(x: Any) -> Any:
        leaf = root
        for _ in range(n):
            leaf = leaf[0]
        for i in range(n):
            x = x + getattr(leaf, f"field{i}")
        return x

    return total, (torch.ones(3),)


def many_inputs(n: int) -> Program:
    import torch

    def total(arrays: list[Any]) -> Any:
        result = arrays[0]
        for array in arrays[1:]:
            result = result + array
        return result

    return total, ([torch.full((2,), float(i)) for i in range(n)],)


def recursion(n: int) -> Program:
    import torch

    def descend(x: Any, levels: int) -> Any:
        return descend(x, levels - 1) + 1 if levels else x

    return descend, (torch.ones(3), n)


def nested_break(n: int) -> Program:
    """One branch on array data, n calls down."""
    import torch

    def bottom(x: Any) -> Any:
        return x + 1 if x.sum() > 0 else x - 1

    def wrap(inner: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def level(x: Any) -> Any:
            return inner(x + 1) + 1

        return types.FunctionType(level.__code__.replace(), globals(), closure=level.__closure__)

    fn: Callable[[Any], Any] = bottom
    for _ in range(n):
        fn = wrap(fn)
    return fn, (torch.ones(3),)


def one_op(n: int) -> Program:
    import torch

    return (lambda a, b: a + b), (torch.ones(n), torch.ones(n))


def gpt2(layers: int) -> Program:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        n_layer=layers,
        n_embd=64,
        n_head=4,
        vocab_size=256,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    return GPT2LMHeadModel(config).eval(), (torch.randint(0, 256, (1, 8)),)


@dataclass(frozen=True)
class Row:
    kind: str  # "capture" or "warm"
    build: Callable[[int], Program]
    size: int
    goal: float  # Dynamo's figure over graphlift's


ROWS = {
    "capture-deep-path-1000": Row("capture", deep_path, 1000, 40),
    "capture-many-inputs-2000": Row("capture", many_inputs, 2000, 25),
    "capture-recursion-300": Row("capture", recursion, 300, 40),
    "capture-nested-break-30": Row("capture", nested_break, 30, 250),
    "capture-gpt2-12": Row("capture", gpt2, 12, 25),
    "warm-one-op": Row("warm", one_op, 4, 15),
    "warm-nested-break-30": Row("warm", nested_break, 30, 70),
    "warm-gpt2-12": Row("warm", gpt2, 12, 8),
}


class StoredAnswers(Subject):
    """Each graph runs once; after that it returns the same outputs at no cost."""

    def _counted(self, graph: Any, run: Callable[..., Any]) -> Callable[..., Any]:
        first_run = super()._counted(graph, run)
        stored = None

        def answer(*inputs: Any) -> Any:
            nonlocal stored
            if stored is None:
                stored = first_run(*inputs)
            return stored

        return answer


def measure(row: Row, name: str, size: int) -> float:
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    sys.setrecursionlimit(200_000)
    Subject(name).compile(lambda x: x * 2)(torch.ones(1))  # pays for the imports
    subject = StoredAnswers(name) if row.kind == "warm" else Subject(name)
    fn, args = row.build(size)
    expected = fn(*args)
    compiled = subject.compile(fn, dynamic=False)

    start = time.process_time()
    results = [compiled(*args) for _ in range(3)]
    seconds = time.process_time() - start

    for result in results:
        torch.testing.assert_close(result, expected)
    if not subject.counts.runs:
        raise RuntimeError("no graph ran")
    if row.kind == "capture":
        return seconds
    timer = timeit.Timer(lambda: compiled(*args))
    calls = max(timer.autorange()[0] // 20, 1)
    return min(timer.repeat(repeat=60, number=calls)) / calls * 1e6


def measure_apart(row_name: str, subject: str, size: int) -> float | None:
    """The figure from a fresh process, or None after printing why there is none."""
    command = [sys.executable, __file__, "--child", row_name, subject, str(size)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        print(f"{row_name}: {subject} gave no answer in {TIMEOUT_S} s")
        return None
    if done.returncode:
        reason = done.stderr.strip().splitlines()[-1:] or [f"exit {done.returncode}"]
        print(f"{row_name}: {subject} failed: {reason[0][:150]}")
        return None
    return float(done.stdout.split()[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--subjects", nargs="+", default=["graphlift", "dynamo"])
    parser.add_argument("--json", type=Path)
    parser.add_argument("--child", nargs=3, metavar=("ROW", "SUBJECT", "SIZE"), help="one figure")
    options = parser.parse_args()
    if options.child:
        row_name, subject, size = options.child
        print(measure(ROWS[row_name], subject, int(size)))
        return 0

    report, failed = {}, 0
    for row_name in options.only:
        row = ROWS[row_name]
        figures = {name: measure_apart(row_name, name, row.size) for name in options.subjects}
        report[row_name] = figures
        ours, theirs = figures.get("graphlift"), figures.get("dynamo")
        unit = "s" if row.kind == "capture" else "us"
        cells = [f"{name} {value:.4g} {unit}" for name, value in figures.items() if value]
        if ours and theirs:
            cells.append(f"{theirs / ours:.1f}x (goal {row.goal}x)")
        failed += not all(figures.values()) or bool(ours and theirs and theirs / ours < row.goal)
        print(f"{row_name:28}", "   ".join(cells), flush=True)
    if options.json:
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    print(f"{len(report) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
