"""backend="auto": the best installed compiler for each graph's library."""

from __future__ import annotations

import functools
import importlib.util
import os
import shutil
from collections.abc import Callable, Mapping
from typing import Any

from graphlift.backends.contract import Compiler, Executable, Job, Kernel, LoopJob
from graphlift.ir import ArraySpec, Graph

# By the arrays' libraries: the back ends, best first, each with the package that it needs.
_CHOICES = {
    frozenset({"numpy"}): {"numba": "numba", "xla": "jax"},
    frozenset({"jax"}): {"xla": "jax"},
    frozenset({"numpy", "jax"}): {"xla": "jax"},
    frozenset({"torch"}): {"inductor": "torch"},
}
_CPP_COMPILERS = ("g++", "clang++")


class Auto(Compiler):
    """It imports a back end only on the thread that compiles, unless that needs the caller's state.

    `load(name)` gives a built-in one.
    """

    must_win = True

    def __init__(self, load: Callable[[str], Compiler], inductor: Compiler | None = None) -> None:
        self._load_default, self._inductor = load, inductor
        self.takes_loops = _is_installed("numba")

    def _load(self, name: str) -> Compiler:
        return (name == "inductor" and self._inductor) or self._load_default(name)

    def configured(self, keywords: Mapping[str, Any]) -> Compiler | None:
        if not _is_installed("torch"):
            return None
        return Auto(self._load_default, self._load("inductor").configured(keywords))

    @property
    def loop_functions(self) -> frozenset[str]:  # type: ignore[override]
        return self._load("numba").loop_functions

    def compile_loop(self, job: LoopJob) -> Kernel:
        return self._load("numba").compile_loop(job)

    def takes(self, graph: Graph) -> bool:
        return _choice(graph) is not None

    def prepare(self, job: Job) -> Callable[[Job], Executable] | None:
        return (
            self._load("inductor").prepare(job)
            if _choice(job.graph) == "inductor"
            else self.compile
        )

    def compile(self, job: Job) -> Executable:
        name = _choice(job.graph)
        return self._load(name).compile(job) if name else Executable(job.graph.to_callable())


def _choice(graph: Graph) -> str | None:
    arrays = [node.example for node in graph.nodes if type(node.example) is ArraySpec]
    choices = _CHOICES.get(frozenset([array.library for array in arrays]), {})
    name = next((name for name, package in choices.items() if _is_installed(package)), None)
    if name == "inductor" and not _has_tools({array.device.type for array in arrays}):
        return None
    return name


def _has_tools(devices: set[str]) -> bool:
    compilers = [os.environ["CXX"]] if os.environ.get("CXX") else _CPP_COMPILERS
    return any(map(shutil.which, compilers)) and (devices == {"cpu"} or _is_installed("triton"))


@functools.cache
def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except (ImportError, ValueError):  # The program hides it, or has put a stub in its place.
        return False
