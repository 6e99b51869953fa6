"""Compiling a module with Inductor, and packing its code so that any process can load it.

Loading torch's own format imports Inductor and probes the C++ compiler, which takes longer than
all the rest of a restart. So code for the CPU is packed as what it is: a Python function, the
objects that it names, and its C++ kernels. Anything else is in torch's format.
"""

from __future__ import annotations

import copy
import io
import marshal
import pickle
import pkgutil
import random
from pathlib import Path
from types import BuiltinFunctionType, CodeType, ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable
from torch._functorch import config as autograd_config
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor import config
from torch._inductor.codecache import CppPythonBindingsCodeCache
from torch._inductor.output_code import CompiledFxGraphConstants
from torch._inductor.select_algorithm import extern_kernels

from graphlift.backends.fx import artifacts, inductor
from graphlift.backends.fx.kernels import Deferred, Source, deferring
from graphlift.extend import failures, import_module

_BUNDLING = {
    "bundled_autograd_cache": True,
    "enable_autograd_cache": True,
    "bypass_autograd_cache_key": True,  # Otherwise a graph that it has no key for isn't bundled.
    "force_non_lazy_backward_lowering": True,
}
_TEXTS = "aot_joint_graph_str aot_forward_graph_str aot_backward_graph_str serialized_bw_module"


Packed = tuple[bytes, list[Source]]  # an artifact whose kernels have yet to be compiled


def pack(module: Any, examples: list[Any]) -> Packed:
    is_for_cpu = all(one.is_cpu for one in examples if torch.is_tensor(one))
    options = {"graph_partition": False} if is_for_cpu else {}
    own_draws = mock.patch.object(autograd_cache, "random", random.Random())  # for such a key
    with autograd_config.patch(_BUNDLING), config.patch(options), own_draws, deferring():
        compiled = inductor.compiler(module, examples)
        try:
            return _packed(compiled.serialize())
        except failures():
            bundle = BundledAOTAutogradSerializableCallable(compiled)
    return _dumps((artifacts.bundled, bundle.serialize_compile_artifacts(bundle)))


def _packed(result: Any) -> Packed:
    """It raises for what can't be packed."""
    forward = _Wrapper(result.compiled_fw.result)
    if _needs_no_wrappers(result):
        written = list(result.runtime_metadata.mutated_graph_handled_indices_seen_by_autograd)
        return _dumps((artifacts.bare, forward, written))
    rest, backward = copy.copy(result), None
    vars(rest).update(dict.fromkeys(_TEXTS.split()), compiled_fw=None)
    if result.compiled_bw is not None:
        backward, rest.compiled_bw = (
            _Wrapper(result.compiled_bw.result),
            copy.copy(rest.compiled_bw),
        )
        rest.compiled_bw.result = None
    return _dumps((artifacts.wrapped, rest, forward, backward))


def _needs_no_wrappers(result: Any) -> bool:
    meta = result.runtime_metadata
    return not (
        result.compiled_bw
        or result.maybe_subclass_meta
        or any(getattr(one, "needs_post_compile", True) for one in result.dispatch_wrappers)
        or meta.num_mutated_inp_runtime_indices
        or meta.num_outputs_aliased
        or meta.num_intermediate_bases
        or meta.is_rng_op_functionalized
        or meta.tokens
        or meta.grad_enabled_mutation is not None
        or torch._C._is_any_autocast_enabled()
    )


class _Wrapper:
    """It is unpickled as the function that Inductor has generated."""

    def __init__(self, compiled: Any) -> None:
        if set(compiled.device_types) - {"cpu"} or compiled.inputs_to_check:
            raise ValueError("its code is for another device")
        loaded = copy.copy(compiled)
        loaded.after_deserialization(CompiledFxGraphConstants())
        self._function = loaded.current_callable

    def __reduce__(self) -> tuple[Any, ...]:
        code, available = self._function.__code__, self._function.__globals__
        names = _names(code)
        used = {name: available[name] for name in names if name in available}
        for name, value in used.items():
            if value is extern_kernels:
                used[name] = SimpleNamespace(**{k: v for k, v in vars(value).items() if k in names})
        return artifacts.wrapper, (marshal.dumps(code), used)


def _names(code: CodeType) -> list[str]:
    inner = [name for one in code.co_consts if type(one) is CodeType for name in _names(one)]
    return [*code.co_names, *inner]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[Source, int] = {}

    def persistent_id(self, part: Any) -> int | None:
        is_kernel = type(part) is Deferred
        return self.sources.setdefault(part.source, len(self.sources)) if is_kernel else None

    def reducer_override(self, part: Any) -> Any:
        if (name := inductor.operator_name(part)) is not None:
            return pkgutil.resolve_name, (name,)
        if type(part) is BuiltinFunctionType and _is_kernel(part):  # Inductor had it loaded.
            library = Path(vars(part.__self__)["__file__"]).read_bytes()
            return artifacts.kernel, (library, part.__name__)
        if isinstance(part, torch._ops._OpNamespace):
            return pkgutil.resolve_name, (f"torch:ops.{part.name}",)
        if isinstance(part, ModuleType):
            return import_module, (part.__name__,)
        if str(getattr(part, "__module__", "")).startswith("torch._inductor.runtime.compile_tasks"):
            raise ValueError("it is a part of the generated module")
        return NotImplemented


def _is_kernel(function: Any) -> bool:
    module, known = function.__self__, CppPythonBindingsCodeCache._loaded_module_names
    return type(module) is ModuleType and module.__name__ in known


def _dumps(artifact: tuple[Any, ...]) -> Packed:
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(artifact)
    return file.getvalue(), list(pickler.sources)
