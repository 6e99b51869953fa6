"""Running the conformance cases on a back end, or on an adapter."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

from graphlift import api
from graphlift.backends import Backend, resolve
from graphlift.backends.contract import Compiler, Executable, Job, Kernel, LoopJob
from graphlift.ir import Graph
from graphlift.testing.cases import CASES, LARGE_CASES, LOOP, Case
from graphlift.testing.comparison import Skipped, first_difference
from graphlift.testing.library import Library
from graphlift.testing.operations import operation_cases
from graphlift.testing.promises import Auditor, broken_answers


@dataclasses.dataclass
class Summary:
    """What a check that has passed has covered."""

    passed: list[str] = dataclasses.field(default_factory=list)
    # For each case that the library can't run as plain Python, its error.
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    operations: int = 0  # in the graphs that were recorded
    compiled_operations: int = 0  # those of them that the back end didn't leave to the library

    def __repr__(self) -> str:
        return (
            f"<{len(self.passed)} cases passed and {len(self.skipped)} skipped; "
            f"{self.compiled_operations} of {self.operations} operations compiled>"
        )


def check_backend(backend: str | Backend, library: ModuleType | str) -> Summary:
    """Raise AssertionError unless each case does with this back end what it does in plain Python.

    `backend` is anything that `compile` takes. `library` is an array library, or its name.
    """
    watched, arrays = _Watched(resolve(backend)), Library(library)
    cases = [*CASES, *LARGE_CASES, *[LOOP] * watched.takes_loops]
    summary, failures = _run(arrays, cases, watched, [])
    if watched.starts and not watched.ends and not failures:
        failures.append(
            "every case: its code never ran to the end, so the library did all the work"
        )
    name = backend if isinstance(backend, str) else getattr(backend, "__name__", repr(backend))
    return _verdict(f"the back end {name}, on {arrays.name},", summary, failures)


def check_adapter(library: ModuleType | str) -> Summary:
    """Raise AssertionError unless the library's adapter tells the truth in each case."""
    arrays = Library(library)
    auditor = Auditor(arrays)
    summary, failures = _run(
        arrays, [*CASES, *operation_cases(arrays)], auditor, auditor.complaints
    )
    try:
        failures += [f"one array: {text}" for text in dict.fromkeys(broken_answers(arrays))]
    except Exception as error:
        failures.append(f"one array: the adapter raised {error!r}")
    return _verdict(f"the adapter of {arrays.name}", summary, failures)


def _run(
    library: Library, cases: Iterable[Case], backend: Backend, complaints: list[str]
) -> tuple[Summary, list[str]]:
    """The back end adds to `complaints`."""
    summary, failures = Summary(), []
    for case in map(Case.as_a_users, cases):
        compiled = api.compile(case.program, backend=backend)
        complaints.clear()
        try:
            difference = first_difference(library, case, compiled)
        except Skipped as cause:
            summary.skipped[case.name] = str(cause)
            continue
        if problem := next(iter(complaints), difference):
            failures.append(f"{case.name}: {problem}")
        else:
            summary.passed.append(case.name)
        stats = api.stats(compiled)
        summary.operations += stats.operations
        summary.compiled_operations += stats.compiled_operations
    if not summary.operations and not failures:
        failures.append("every case: no operation was recorded, so all ran as plain Python")
    return summary, failures


def _verdict(subject: str, summary: Summary, failures: list[str]) -> Summary:
    if failures:
        lines = "".join(f"\n- {failure}" for failure in failures)
        raise AssertionError(f"{subject} fails in these cases of graphlift.testing:{lines}")
    return summary


class _Watched(Compiler):
    """It counts the runs of the back end's code, which is kept even where eager is faster."""

    def __init__(self, backend: Backend) -> None:
        self._backend: Any = backend
        if isinstance(backend, Compiler) and backend.takes_loops:
            self.takes_loops, self.loop_functions = True, backend.loop_functions
        self.starts = self.ends = 0

    def takes(self, graph: Graph) -> bool:
        return not isinstance(self._backend, Compiler) or self._backend.takes(graph)

    def compile_loop(self, job: LoopJob) -> Kernel:
        kernel: Kernel = self._backend.compile_loop(job)
        return kernel

    def compile(self, job: Job) -> Executable:
        if isinstance(self._backend, Compiler):
            function, guards = self._backend.compile(job)
        else:
            function, guards = self._backend(job.graph, list(job.input_types)), ()
        return Executable(self._counted(function) if callable(function) else function, guards)

    def _counted(self, function: Callable[..., Any]) -> Callable[..., Sequence[Any]]:
        def run(*inputs: Any) -> Any:
            self.starts += 1
            results = function(*inputs)
            self.ends += 1
            return results

        return run
