"""Every name in torch that is private, or that differs between its versions.

A name is needed, or it is optional. Without a needed one no graph could be exact, so importing
this raises, before anything is registered. An optional one that is missing is None. It then gets no
rule, and the feature that it serves runs as plain Python.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import re
from types import BuiltinFunctionType
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint

from graphlift.arrays.provenance import is_defined_in, original

OLDEST = (2, 11)

find = functools.partial(original, torch)
with contextlib.suppress(ImportError):  # Torch loads it only for the first default device.
    importlib.import_module("torch.utils._device")


def find_all(paths: str, within: str = "") -> list[Any]:
    return [find(within + path) for path in paths.split()]


def _need(path: str) -> Any:
    if (found := find(path)) is None:
        raise ImportError(f"torch {torch.__version__} has no torch.{path}")
    return found


def _names_in(function: Any) -> tuple[str, ...]:
    """The globals and attributes that a Python function's code mentions."""
    return getattr(getattr(function, "__code__", None), "co_names", ())


if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST:
    raise ImportError(f"it needs torch {OLDEST[0]}.{OLDEST[1]} or newer, not {torch.__version__}")

# Tensors and operators

TensorBase = _need("_C.TensorBase")
has_storage = _need("_C._has_storage")
TENSOR_CLASSES = find("_tensor_classes") or ()
FUNCTIONS = _need("_C._VariableFunctions")
FUNCTION_PREFIX = f"{type(FUNCTIONS).__name__}."  # of their qualified names
BINDINGS_BY_NAMESPACE = {name: find(f"_C._{name}") for name in ("nn", "linalg", "fft", "special")}
NAMESPACES = frozenset(f"torch._C._{name}" for name in BINDINGS_BY_NAMESPACE)
base_of = _need("_C.TensorBase._base").__get__
group_tensors = find("_C._group_tensors_by_device_and_dtype")
has_torch_function = find("_C._has_torch_function")
HAS_TORCH_FUNCTION = find_all("unary variadic", "_C._has_torch_function_")
log_usage = find("_C._log_api_usage_once")

schemas_of = find("_C._jit_get_schemas_for_operator")
operation_of = find("_C._get_operation_overload")
has_kernel = find("_C._dispatch_has_kernel")
has_kernel_for = find("_C._dispatch_has_kernel_for_dispatch_key")
HAS_SCHEMAS = None not in (schemas_of, operation_of, has_kernel, has_kernel_for)

_HAS_OPS = all(find_all("_qualified_op_name default._schema", "ops.aten.relu."))
OpOverload = find("_ops.OpOverload") if _HAS_OPS else None
OpOverloadPacket = find("_ops.OpOverloadPacket") if _HAS_OPS else None


def overload_name(overload: Any) -> str:
    return str(overload._schema.overload_name)


def qualified_name(packet: Any) -> str:
    return str(packet._qualified_op_name)


def meta_kernel(overload: Any) -> Any:
    """It raises if a name is missing, as a kernel that needs data does."""
    return functools.partial(overload._op_dk, torch._C.DispatchKey.Meta)


# Subclasses and function modes

count_modes = _need("_C._len_torch_function_stack")
no_function, no_dispatch = find_all("function_impl dispatch_impl", "_C._disabled_torch_")
_OVERRIDES = find_all(
    "_C._push_on_torch_function_stack _C._pop_torch_function_stack _C._get_function_stack_at "
    "_C._is_torch_function_mode_enabled _C._is_torch_function_enabled "
    "_C._is_torch_function_all_disabled _C.DisableTorchFunction _C.DisableTorchFunctionSubclass "
    "_C._EnableTorchFunction utils._device.DeviceContext"
)
push_mode, pop_mode, mode_at, is_any_mode_on, *SWITCH = _OVERRIDES[:6]
NoOverrides, NoSubclassOverrides, AllOverrides, DeviceContext = _OVERRIDES[6:]
place_on_device = find("utils._device.DeviceContext.__torch_function__")
device_constructors: Any = getattr(find("utils._device"), "_device_constructors", None)
unwrapped_getters = getattr(torch.overrides, "get_default_nowrap_functions", None)
convert = find("_tensor._convert")  # It gives a result the class of its operands.
HAS_OVERRIDES = all((*_OVERRIDES, no_function, no_dispatch, device_constructors))
make_subclass, make_wrapper = [
    find(f"_C.TensorBase._make_{kind}") if HAS_OVERRIDES else None
    for kind in ("subclass", "wrapper_subclass")
]
MARK_OF_PARAMETER = "_is_param"  # the attribute by which a subclass passes for a `Parameter`
# Calls that no override sees, besides those that get and set autocast.
UNSEEN = find_all("finfo iinfo _C.is_inference_mode_enabled")
# The special methods in C that turn a `TypeError` into `NotImplemented`.
LENIENT_OPERATORS = frozenset(
    f"__{name}__"
    for name in "add radd iadd rmul mul imul sub isub div truediv floordiv idiv ifloordiv mod imod "
    "eq ne lt le gt ge rand ror rxor and or xor iand ior ixor lshift rshift ilshift irshift "
    "matmul".split()
)
# The modules of the subclasses that are torch's own means of tracing, or aren't dense.
OTHER_TENSORS = ("torch._subclasses", "torch.nested", "torch.masked", "torch.sparse")

# Ambient state. A reading is a function and its arguments.

_need("autograd.forward_ad._current_level")
# Each reading of a mode, with what it gives when that mode isn't active.
MODES: dict[tuple[Any, tuple[Any, ...]], Any] = {
    (_need("_C._len_torch_dispatch_stack"), ()): 0,
    (_need("_C._functorch.maybe_current_level"), ()): None,
    (_need("_C._is_tracing"), ()): False,
    (_need("_C._autograd._top_saved_tensors_default_hooks"), (True,)): None,
    (vars(torch.autograd.forward_ad).get, ("_current_level",)): -1,
}
if not HAS_OVERRIDES:
    MODES[count_modes, ()] = 0
CUDA: list[tuple[Any, tuple[Any, ...]]] = []
STARTED_CUDA: list[tuple[Any, tuple[Any, ...]]] = []
if torch.backends.cuda.is_built():
    _need("cuda._initialized")
    CUDA += [(_need("_C._get_default_device"), ()), (vars(torch.cuda).get, ("_initialized",))]
    STARTED_CUDA += [(_need("_C._cuda_getDevice"), ())]
    STARTED_CUDA += [(_need("_C._cuda_getCurrentRawStream"), (-1,))]


def has_cuda_started() -> bool:
    return bool(vars(torch.cuda).get("_initialized"))


def binding(name: str) -> Any:
    """A public function that is written in C, from where a program doesn't replace it."""
    return find(f"_C.{name}") or _need(name)


is_deterministic = find("_C._get_deterministic_algorithms") or _need(
    "are_deterministic_algorithms_enabled"
)
is_any_autocast_enabled = find("_C._is_any_autocast_enabled")
is_profiling = find("_C._autograd._profiler_enabled")
set_grad_enabled = find("_C._set_grad_enabled")
INFERENCE_SCOPE = "_inference_mode_context"  # where `inference_mode` keeps its `InferenceMode`
_HAS_SCOPE = set_grad_enabled and INFERENCE_SCOPE in _names_in(find("inference_mode.__enter__"))
InferenceMode: Any = find("_C._InferenceMode") if _HAS_SCOPE else None

_FLAGS = (
    "_is_tracing _len_torch_dispatch_stack _is_autocast_available "
    "_get_privateuse1_backend_name _are_functorch_transforms_active "
    "get_default_dtype is_anomaly_enabled get_num_threads _accelerator_getAccelerator "
    "_cuda_isCurrentStreamCapturing _is_flash_attention_available _get_cpu_capability "
    "_get_default_device _cuda_isInBadFork"
).split()
_BINDINGS = vars(torch._C)
# A setting of a library such as cuDNN is a pair of functions, `_get_x` and `_set_x`.
_FLAGS += [name for name in _BINDINGS if name[:5] == "_get_" and "_set" + name[4:] in _BINDINGS]
# Functions that read state which only a break can change.
GETTERS = [_BINDINGS[name] for name in _FLAGS if type(_BINDINGS.get(name)) is BuiltinFunctionType]
# The settings that choose an operation's kernel, and so the strides of its result.
KERNEL_FLAGS = {
    find("_C._nn.scaled_dot_product_attention"): [
        find(f"_C._get_{name}_sdp_enabled") for name in ("flash", "math", "mem_efficient", "cudnn")
    ],
    **dict.fromkeys(
        find_all("conv2d conv3d conv_transpose2d conv_transpose3d", "_C._VariableFunctions."),
        find_all("mkldnn_enabled cudnn_enabled", "_C._get_"),
    ),
}

# Modules

MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
SUBMODULES = MEMBER_TABLES[-1]
CALL_IMPL, COMPILED_CALL = "_call_impl", "_compiled_call_impl"
HOOKS = {  # a module's own table, and the one for all modules
    name: "_global" + name
    for name in ("_backward_hooks", "_backward_pre_hooks", "_forward_hooks", "_forward_pre_hooks")
}
call_impl = find(f"nn.Module.{CALL_IMPL}")


def _if_it_reads(path: str, names: set[str], ending: str = "") -> Any:
    """A function that a rule cuts short, if its private names with this ending are just these."""
    function = find(path)
    read = {name for name in _names_in(function) if re.fullmatch(f"_[a-z].*{ending}", name)}
    return function if read == names else None


module_getattr = find("nn.Module.__getattr__")
module_call = _if_it_reads("nn.Module.__call__", {CALL_IMPL, COMPILED_CALL})
if not _if_it_reads(f"nn.Module.{CALL_IMPL}", {*HOOKS, *HOOKS.values()}, "_hooks"):
    module_call = None

# Autograd and training

BACKWARD_CLASS = "_backward_cls"
_APPLY = inspect.getattr_static(torch.autograd.Function, "apply")  # It is in C from torch 2.14 on.
function_apply = getattr(_APPLY, "__func__", _APPLY)
_HAS_BACKWARD = set_grad_enabled and find(f"autograd.Function.{BACKWARD_CLASS}")
if not (_HAS_BACKWARD and is_defined_in(function_apply, ("torch",))):
    function_apply = None
# Functions that torch wraps to hide them from Dynamo.
HIDDEN = find_all(
    "optim.Optimizer.zero_grad nn.parallel.DistributedDataParallel._inside_ddp_forward"
)

# What is interpreted, and what isn't

SCANS = find_all("associative_scan scan", "_higher_order_ops.")  # slow outside of Dynamo
# These run autograd's engine, wrap tensors, read the world, or are another compiler.
OPAQUE_MODULES = (
    *("torch.autograd.function", "torch.autograd.profiler", "torch.autograd.graph"),
    *("torch.utils.checkpoint", "torch.utils.data", "torch.utils._python_dispatch"),
    *("torch._functorch", "torch._higher_order_ops", "torch._dynamo", "torch._inductor"),
    *("torch.distributed.", "torch.profiler", "torch.random", "torch.serialization"),
    *("torch._tensor_str", "torch.cuda.random", "torch.export", "torch.hub"),
    *("torch._compile", "torch._ops", "torch.jit._script", "torch.autograd.forward_ad"),
    *("torch.nn.parallel.", "torch.nested", "torch.masked", "torch.sparse", "torch.storage"),
)
# Those of the opaque modules that only look at Python state, or lead to the user's module.
INTERPRETED = [
    *find_all(
        "forward _run_ddp_forward _inside_ddp_forward", "nn.parallel.DistributedDataParallel."
    ),
    *find_all(
        "is_initialized _WorldMeta.WORLD.fget _World.default_pg.fget",
        "distributed.distributed_c10d.",
    ),
]
# And whole modules or functions of them: the hooks that put a module's tensors on a mesh.
INTERPRETED_SCOPES = (
    "torch.distributed.tensor.parallel.style.",
    "torch.distributed.tensor._api.distribute_module.<locals>.<lambda>",
)

# Distributed tensors

DISTRIBUTED = "torch.distributed.tensor"


class DistributedNames(NamedTuple):
    tensor: type
    from_local: Any
    steps: list[Any]  # Each takes a tensor first and gives one, and may communicate.
    properties: list[Any]
    placements: list[type]
    placement_methods: list[Any]
    groups: list[type]
    mesh_methods: list[Any]
    count_handlers: Any  # of the operators that `loss_parallel` and its like have taken over


def distributed_names() -> DistributedNames | None:
    """None if `DTensor` isn't as we know it. The program must have imported it."""
    tensor = find("distributed.tensor.DTensor")
    handlers = find("distributed.tensor.DTensor._op_dispatcher._custom_op_handlers")
    fields = find("distributed.tensor._dtensor_spec.DTensorSpec.__dataclass_fields__") or ()
    has_slots = {*DTENSOR_SLOTS} <= {*getattr(tensor, "__slots__", ())}
    if not (HAS_OVERRIDES and has_slots and {*SPEC_VALUES} <= {*fields} and type(handlers) is dict):
        return None

    def found(paths: str, within: str) -> list[Any]:
        return list(filter(None, find_all(paths, f"distributed.{within}")))

    collectives = (
        "all_reduce all_gather_tensor all_gather_single reduce_scatter_tensor broadcast "
        "reduce_scatter_single all_to_all_single AsyncCollectiveTensor.wait"
    )
    placements = found("Shard Replicate Partial", "tensor.")
    members = [
        inspect.getattr_static(cls, name, None)
        for cls in placements
        for name in "dim reduce_op is_shard is_replicate is_partial".split()
    ]
    return DistributedNames(
        tensor,
        tensor.from_local,
        found("from_local to_local redistribute full_tensor", "tensor.DTensor.")
        + found(collectives, "_functional_collectives."),
        found("placements.fget device_mesh.fget", "tensor.DTensor."),
        placements,
        [getattr(one, "fget", None) or getattr(one, "__func__", None) for one in members],
        found("DeviceMesh ProcessGroup", ""),
        found("size ndim.fget shape.fget get_local_rank get_group", "DeviceMesh."),
        handlers.__len__,
    )


DTENSOR_SLOTS = ("_local_tensor", "_spec")
SPEC_VALUES = ("placements", "tensor_meta", "shard_order")  # These and its `mesh` matter.


def dtensor_state(tensor: Any) -> tuple[Any, ...]:
    """Its local tensor, its mesh, and values for all else that decides what an operation gives."""
    spec, is_marked = tensor._spec, MARK_OF_PARAMETER in vars(tensor)
    order = tuple(map(tuple, spec.shard_order or ()))
    return tensor._local_tensor, spec.mesh, spec.placements, order, is_marked


# Export

check, assert_async = find_all("_check _assert_async")


def higher_order(name: str) -> Any:
    """The operator itself. `torch.cond` and its like would have Dynamo trace their bodies."""
    return getattr(importlib.import_module(f"torch._higher_order_ops.{name}"), f"{name}_op")


def is_registered_container(cls: type) -> bool:
    return cls in importlib.import_module("torch.utils._pytree").SUPPORTED_NODES


# Dynamo

DYNAMO = "torch._dynamo"
IS_COMPILING = find_all("compiler.is_compiling compiler.is_dynamo_compiling _utils.is_compiling")
# Where its marks are kept, and whether each makes a dimension dynamic.
MARKS = {
    "_dynamo_weak_dynamic_indices": True,
    "_dynamo_dynamic_indices": True,
    "_dynamo_static_indices": False,
}


def dynamo_markers() -> list[Any]:
    """Its `is_compiling` and its `graph_break`. Asking for them imports it."""
    return find_all("external_utils.is_compiling graph_break", "_dynamo.")
