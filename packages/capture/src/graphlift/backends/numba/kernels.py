"""Compiling a kernel once: in this process, and across processes by caching object files."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import binding

from graphlift.backends.numba import emitter, entry, machine, threads
from graphlift.backends.numba.program import Kernel
from graphlift.backends.numba.source import Source
from graphlift.extend import SideExit, Toolchain, limits

TOOLCHAIN = Toolchain(
    "numba", (binding.llvm_version_info, binding.get_process_triple(), np.__version__)
)
_VOCABULARY = {
    **{f"dtype{np.dtype(code).num}": np.dtype(code) for code in "?bBhHiIqQlLfdFD"},
    **{name: getattr(np, name) for name in ("empty", "empty_like", "inf", "ndarray", "sqrt")},
    "threads": threads,
    "SideExit": SideExit,
}


@functools.lru_cache(maxsize=limits.KERNELS)
def load(source: Source) -> Any:
    """The function that runs a fusion."""
    namespace = {**_VOCABULARY, "kernel": compile_kernel(source.kernel)}
    exec(compile(source.caller, "<graphlift kernel>", "exec"), namespace)
    return namespace["fused"]


@functools.lru_cache(maxsize=limits.KERNELS)
def compile_kernel(kernel: Kernel) -> Any:
    code = TOOLCHAIN.build(repr(kernel).encode(), object_file, kernel)
    entry.export_c_api()
    return entry.builtin(*machine.link(code, kernel.machine, entry.SYMBOL))


def object_file(kernel: Kernel) -> bytes:
    return machine.assemble(emitter.emit(kernel), kernel.machine)
