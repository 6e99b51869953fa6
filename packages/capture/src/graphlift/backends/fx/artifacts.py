"""Loading Inductor's code for a piece, as `packing.py` has packed it."""

from __future__ import annotations

import builtins
import importlib.machinery
import io
import marshal
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import torch

from graphlift.backends.fx.inductor import unprobed
from graphlift.extend import import_module

Runner = Callable[..., Sequence[Any]]
Libraries = list[tuple[bytes, list[str]]]  # each shared library, with the names of its kernels
Boxed = Callable[[list[Any]], Sequence[Any]]  # It empties the list, so that inputs can be freed.
_READER = "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"  # A kernel's module reads it as it loads.


class Artifact(NamedTuple):
    pickled: bytes  # of a function that gives the runner, and its arguments; a kernel is a number
    libraries: Libraries

    def load(self) -> Runner:
        """The thread must be in the modes that it was compiled in."""
        reader = _Reader(self.pickled, [k for one in self.libraries for k in kernels(*one)])
        function, *args = reader.load()
        return function(*args)  # type: ignore[no-any-return]


class _Reader(pickle.Unpickler):
    def __init__(self, pickled: bytes, kernels: list[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._kernels = kernels

    def persistent_load(self, at: int) -> Any:
        return self._kernels[at]

    def find_class(self, module: str, name: str) -> Any:
        import_module(module)
        return super().find_class(module, name)


def kernels(library: bytes, names: list[str]) -> list[Any]:
    """Each is a function in an extension module of its own name."""
    os.environ[_READER] = str(torch._C._dynamo.guards._torchinductor_pyobject_tensor_data_ptr)
    with tempfile.TemporaryDirectory(prefix="graphlift_") as folder:
        (path := Path(folder, "kernels.so")).write_bytes(library)
        return [getattr(_module(f"{path.parent.name}.{name}", str(path)), name) for name in names]


def kernel(library: bytes, name: str) -> Any:
    return kernels(library, [name])[0]


def _module(name: str, path: str) -> Any:
    loader = importlib.machinery.ExtensionFileLoader(name, path)
    module = loader.create_module(importlib.machinery.ModuleSpec(name, loader, origin=path))
    sys.modules.pop(name, None)
    return module


def wrapper(code: bytes, globals: dict[str, Any]) -> Boxed:
    """The Python function that allocates buffers and calls the kernels."""
    return FunctionType(marshal.loads(code), globals | {"__builtins__": builtins})


def bare(forward: Boxed, written: list[int]) -> Runner:
    """For a piece with no gradient and no alias, which needs none of AOTAutograd's wrappers."""
    count_writes = torch.autograd.graph.increment_version
    has_grad, set_grad = torch.is_grad_enabled, torch._C._set_grad_enabled

    def run(*args: Any) -> Sequence[Any]:
        if written:
            count_writes([args[at] for at in written])
        if not has_grad():
            return forward([*args])
        try:
            set_grad(False)
            return forward([*args])
        finally:
            set_grad(True)

    return run


def wrapped(result: Any, forward: Boxed, backward: Boxed | None) -> Runner:
    """`result` is AOTAutograd's, without its code."""
    config = result.sanitized_aot_config
    for function in filter(None, (forward, backward)):
        vars(function)["_boxed_call"] = True
    boxed = result._apply_runtime_wrappers(forward, backward, backward is not None, config)
    return lambda *args: boxed([*args])


def bundled(data: bytes) -> Runner:
    """Torch's own format, which takes Inductor to load."""
    import_module("torch._inductor.compile_fx")
    types = import_module("torch._dynamo.aot_compile_types")
    with unprobed():  # As when its kernels were written, or they would lack their vector flags.
        return types.BundledAOTAutogradSerializableCallable.deserialize_compile_artifacts(data)  # type: ignore[no-any-return]
