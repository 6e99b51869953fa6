"""The state of torch that a piece is compiled for, as data that another process can take on."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.extend import Graph, Node

_DEVICES = ("cpu", "cuda", "mps", "xpu")
_C = vars(torch._C)
_KERNEL_CHOICE = [
    _C[name]
    for name in sorted(_C)
    if re.fullmatch(r"_get_(\w+_sdp_enabled|sdp_priority_order)", name)
]


def _flags(names: str) -> dict[tuple[Any, ...], Callable[..., object]]:
    return {(_C[f"_get_{x}"],): _C[f"_set_{x}"] for x in names.split() if f"_get_{x}" in _C}


def _set_warn_only(only: bool) -> None:
    torch._C._set_deterministic_algorithms(torch._C._get_deterministic_algorithms(), warn_only=only)


def _matmul_precision() -> str | None:
    """The older of two interfaces. Torch refuses to answer once the newer has been used."""
    with contextlib.suppress(RuntimeError):
        return str(torch.get_float32_matmul_precision())
    return None


def _set_matmul_precision(precision: str | None) -> None:
    torch.set_float32_matmul_precision(precision or "highest")


# By a getter with its arguments, the setter, which takes those and then the value. A compiler
# builds these into its code, so they need guards.
BAKED_IN: dict[tuple[Any, ...], Callable[..., object]] = {
    (torch._C.get_num_threads,): torch.set_num_threads,
    (torch._C._get_deterministic_algorithms_warn_only,): _set_warn_only,
    **_flags("mkldnn_enabled cudnn_enabled cublas_allow_fp16_accumulation"),
    **_flags("cublas_allow_fp16_reduced_precision_reduction"),
    **_flags("cublas_allow_bf16_reduced_precision_reduction"),
    **{
        (torch._C._get_fp32_precision_getter, library, kind): torch._C._set_fp32_precision_setter
        for library in ("cuda", "mkldnn")
        for kind in ("matmul", "conv")
    },
}
# Capture has guarded the others wherever they decide a result.
_PROCESS: dict[tuple[Any, ...], Callable[..., object]] = {
    (torch.get_default_dtype,): torch.set_default_dtype,
    (_matmul_precision,): _set_matmul_precision,
    **_flags("deterministic_algorithms cudnn_benchmark cudnn_deterministic"),
    **BAKED_IN,
    **{
        (_C[f"_get_{kernel}_sdp_enabled"],): _C[f"_set_sdp_use_{kernel}"]
        for kernel in ("flash", "math", "mem_efficient", "cudnn")
    },
}
_CONFIGS = ("torch._inductor.config", "torch._functorch.config", "torch.fx.experimental._config")
_NO_OPTIONS = ("compile_threads",)  # Inductor sets it when it first compiles.


class Modes(NamedTuple):
    """The state of a thread, which a graph may change as it runs."""

    grad: bool
    autocast: tuple[tuple[bool, Any], ...]  # by device, whether it is on, and its dtype
    caches_casts: bool
    # No piece depends on these two, so they are never set.
    levels: int  # of the transforms of `torch.func`
    kernels: tuple[object, ...]  # those that attention may use, and their order

    @staticmethod
    def now() -> Modes:
        autocast = [(torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in _DEVICES]
        settings = torch.is_grad_enabled(), tuple(autocast), torch.is_autocast_cache_enabled()
        kernels = tuple([repr(read()) for read in _KERNEL_CHOICE])
        return Modes(*settings, torch._C._functorch.maybe_current_level() or 0, kernels)

    def set(self) -> None:
        torch._C._set_grad_enabled(self.grad)
        torch.set_autocast_cache_enabled(self.caches_casts)
        for device, (is_on, dtype) in zip(_DEVICES, self.autocast, strict=True):
            torch.set_autocast_enabled(device, is_on)
            torch.set_autocast_dtype(device, dtype)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        before = Modes.now()
        try:
            with torch.inference_mode(False):
                self.set()
                yield
        finally:
            before.set()


def modes_through(graph: Graph) -> list[Modes]:
    """On entry, and after each change. The graph must just have run on this thread."""
    changes = [one for node in graph.nodes if (one := node.facts.declared.ambient) is not None]
    found = [Modes.now()]
    try:
        for change in reversed(changes):
            change.undo(None)
            found.append(Modes.now())
    finally:
        for change in changes[len(changes) + 1 - len(found) :]:
            change.redo()
    return found[::-1]


def modes_at(graph: Graph, modes: Sequence[Modes]) -> dict[Node, Modes]:
    """Those in force once each node has run."""
    found, left = {}, iter(modes)
    current = next(left)
    for node in graph.nodes:
        found[node] = current = current if node.facts.declared.ambient is None else next(left)
    return found


@contextlib.contextmanager
def following(graph: Graph, modes: Sequence[Modes]) -> Iterator[Callable[[Node], None]]:
    """The block starts in the first modes. It gets a function to call with each node in turn."""
    wanted = modes_at(graph, modes)

    def advance(node: Node) -> None:
        if node.facts.declared.ambient is not None:
            wanted[node].set()

    with modes[0].entered():
        yield advance


class Settings(NamedTuple):
    """The state of the process, with the options that the program has given torch's compilers."""

    values: tuple[Any, ...]
    options: dict[str, dict[str, Any]]  # by module

    @staticmethod
    def now(of_inductor: Mapping[str, Any]) -> Settings:
        options: dict[str, dict[str, Any]] = {}
        for name in filter(sys.modules.__contains__, _CONFIGS):
            changed = _changed_options(sys.modules[name])
            options |= {name: changed} if changed else {}
        if of_inductor:
            options.setdefault(_CONFIGS[0], {}).update(of_inductor)
        return Settings(tuple([getter(*args) for getter, *args in _PROCESS]), options)

    @property
    def is_data(self) -> bool:
        """Otherwise an option is code, such as a pass of the program's own."""
        return _is_data(self.options)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """It changes only a process that has other settings, and leaves that with these."""
        for ((getter, *args), setter), value in zip(_PROCESS.items(), self.values, strict=True):
            if getter(*args) != value:
                setter(*args, *(value if type(value) is tuple else [value]))
        with self.patched():
            yield

    @contextlib.contextmanager
    def patched(self) -> Iterator[None]:
        """The options alone, which are local to a thread."""
        with contextlib.ExitStack() as stack:
            for name, options in self.options.items():
                __import__(name)
                stack.enter_context(sys.modules[name].patch(options))
            yield


def _changed_options(config: Any) -> dict[str, Any]:
    """Torch also counts one that has been changed and put back, as its compilers do with many."""
    changed = {}
    for name, value in config._get_dict(list(_NO_OPTIONS), skip_default=True).items():
        entry = config._config[name]
        if value != entry.default or _is_data(entry.env_value_default):
            changed[name] = value
    return changed


def _is_data(value: Any) -> bool:
    if type(value) is dict:
        return _is_data(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_data, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)
