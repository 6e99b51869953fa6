"""Runs the front end's benchmarks beside Dynamo, and writes their tables and a chart.

python benchmarks/report.py [FOLDER]
"""

from __future__ import annotations

import argparse
import itertools
import json
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import front_end
import models
import scaling
from matplotlib.figure import Figure
from rich.progress import Progress

HERE = Path(__file__).parent
SUBJECTS = ("graphlift", "dynamo")
ROUNDS = 5
Key = tuple[str, str, str]  # benchmark, row and subject
Results = dict[Key, list[Any]]  # one for each round


def full_width(subject: str) -> Any:
    output = subprocess.check_output([sys.executable, HERE / "full_width.py", subject])
    return json.loads(output.splitlines()[-1])


def workload(name: str, subject: str, one_size: bool) -> Any:
    options = argparse.Namespace(
        subject=subject, module=HERE / "workloads.py", one_size=one_size, timeout=900, verbose=False
    )
    row = models.run_workload(name, options)
    if not row["passed"] and subject == "graphlift":
        raise SystemExit(f"{name} failed: {row['error']}")
    return row


def jobs() -> Iterator[tuple[Key, Callable[[], Any]]]:
    """Those that are repeated take turns, so that a busy spell touches every subject alike."""
    for name in scaling.FIGURES:
        yield ("scaling", name, "graphlift"), partial(scaling.measure, name)
    workloads = models.load_registry(HERE / "workloads.py")
    for count in range(ROUNDS):
        for (name, row), subject in itertools.product(front_end.ROWS.items(), SUBJECTS):
            job = partial(front_end.measure_apart, name, subject, row.size)
            yield ("front end", name, subject), job
        for subject in ("plain", *SUBJECTS):
            yield ("full width", "gpt2", subject), partial(full_width, subject)
        for name, subject in itertools.product(workloads, SUBJECTS):  # Further sizes take long.
            yield ("models", name, subject), partial(workload, name, subject, one_size=count > 0)


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(f"{c:.3g}" if type(c) is float else str(c) for c in cells) + " |"

    header = list(header)
    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def pairs(results: Results, benchmark: str) -> dict[str, tuple[list[Any], list[Any]]]:
    names = dict.fromkeys(name for kind, name, _ in results if kind == benchmark)
    return {
        name: (results[benchmark, name, "graphlift"], results[benchmark, name, "dynamo"])
        for name in names
    }


def ratios(ours: Iterable[float], theirs: Iterable[float]) -> list[float]:
    return [other / own for own, other in zip(ours, theirs, strict=True)]


def column(rounds: list[Any], key: str) -> list[Any]:
    return [row[key] for row in rounds if key in row]


def front_end_table(results: Results) -> str:
    rows = []
    for name, sides in pairs(results, "front end").items():
        row = front_end.ROWS[name]
        unit = "s" if row.kind == "capture" else "us"
        times = [f"{median(side):.3g} {unit}" for side in sides]
        rows.append([name, *times, spread(ratios(*sides)), row.goal])
    return table(["Row", "graphlift", "Dynamo", "Ratio", "Goal"], rows)


def model_ratios(results: Results, key: str) -> dict[str, list[float]]:
    """Over the workloads that Dynamo captures."""
    return {
        name: ratios(column(ours, key), column(theirs, key))
        for name, (ours, theirs) in pairs(results, "models").items()
        if theirs[0].get("graphs")
    }


def models_table(results: Results) -> str:
    first, sizes = (model_ratios(results, key) for key in ("first_s", "sizes_s"))
    rows: list[list[object]] = []
    for name, sides in pairs(results, "models").items():
        shown = sides if name in first else sides[:1]
        graphs, seconds, graphs_6, more = (
            " / ".join(f"{median(column(side, key)):.3g}" for side in shown)
            for key in ("graphs", "first_s", "graphs_6", "sizes_s")
        )
        warm = median(ratios(column(sides[0], "plain_ms"), column(sides[0], "warm_ms")))
        gains = (spread(first[name]), sizes[name][0]) if name in first else ("-", "-")
        rows.append([name, graphs, seconds, gains[0], graphs_6, more, gains[1], warm])
    means = [list(map(geometric_mean, zip(*one.values(), strict=True))) for one in (first, sizes)]
    rows.append(["geometric mean", "", "", spread(means[0]), "", "", means[1][0], ""])
    header = ["Workload", "Graphs", "First call, s", "Ratio", "Graphs, 6 sizes", "5 more sizes, s"]
    return table([*header, "Ratio", "Warm / plain"], rows)


def other_tables(results: Results) -> list[str]:
    width = []
    for subject in ("plain", *SUBJECTS):
        rounds = results["full width", "gpt2", subject]
        width.append([subject, *[spread(column(rounds, key)) for key in rounds[0]]])
    growth = [
        [name, results["scaling", name, "graphlift"][0], figure.goal or "-"]
        for name, figure in scaling.FIGURES.items()
    ]
    return [
        table(["Subject", "First call, s", "Warm call, s", "Peak of first call, MB"], width),
        table(["Ratio", "Measured", "Goal, at most"], growth),
    ]


def chart(results: Results, path: Path) -> None:
    rounds = {name: ratios(*sides) for name, sides in pairs(results, "front end").items()}
    rounds |= {f"first call, {name}": r for name, r in model_ratios(results, "first_s").items()}
    bars = {name: median(values) for name, values in rounds.items()}
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    axes.barh([f"{name}: {r:.1f}" for name, r in bars.items()], list(bars.values()), log=True)
    goals = [row.goal for row in front_end.ROWS.values()]
    axes.scatter(goals, range(len(goals)), marker="|", color="black", s=200, label="goal")
    axes.invert_yaxis()
    axes.set(xlabel="Dynamo's time over graphlift's", xlim=(1, 2 * max(bars.values())))
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    folder = Path(sys.argv[1] if sys.argv[1:] else "build/benchmarks")
    folder.mkdir(parents=True, exist_ok=True)
    planned, results = list(jobs()), {}
    with Progress(auto_refresh=False) as progress:  # A refreshing thread would be measured too.
        task = progress.add_task("", total=len(planned))
        for key, job in planned:
            progress.update(task, description=": ".join(key), refresh=True)
            result = job()
            if result is None:
                raise SystemExit(f"no figure for {key}")
            results.setdefault(key, []).append(result)
            progress.advance(task)
    (folder / "results.json").write_text(json.dumps(list(results.items()), indent=1))
    tables = [front_end_table(results), models_table(results), *other_tables(results)]
    text = "\n\n".join([f"{models.versions()}, {platform.machine()}", *tables]) + "\n"
    (folder / "performance.md").write_text(text)
    chart(results, folder / "performance.png")
    print(text)


if __name__ == "__main__":
    main()
