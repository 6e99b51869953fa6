"""Inductor: what decides its code, and where that would differ from torch's beyond rounding."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from importlib import metadata
from typing import Any

import torch

from graphlift.backends.fx.ambient import Settings
from graphlift.backends.fx.checks import is_check
from graphlift.backends.fx.scalars import prim_name
from graphlift.extend import ArraySpec, Graph, Node, OptionError, Toolchain

_CLAMPS = ("clamp", "clip", "clamp_min", "clamp_max")
_VARIABLES = (
    r"TORCHINDUCTOR_(?!CACHE_DIR|COMPILE_THREADS)\w+|ATEN_CPU_CAPABILITY|CXX|CUDA_VISIBLE_DEVICES"
)
_TABLES = {
    "torch._inductor.lowering": "lowerings",
    "torch._inductor.decomposition": "decompositions",
}
_OWN_OPERATORS = ("aten", "prims")


def compiler(module: Any, examples: list[Any], **keywords: Any) -> Any:
    from torch._dynamo.backends.registry import lookup_backend

    return lookup_backend("inductor")(module, examples, **keywords)


def options_of(mode: str = "default", options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The settings of `torch._inductor.config` that these stand for."""
    from torch._inductor import config, list_mode_options

    if mode not in (modes := list_mode_options()):
        raise OptionError(f"unknown mode {mode!r}; choose from {', '.join(map(repr, modes))}")
    chosen = {str(key).replace("-", "_"): value for key, value in (options or modes[mode]).items()}
    for name, value in chosen.items():
        if name not in config._config:
            near = "".join(f"; is it {x!r}?" for x in get_close_matches(name, config._config, 1))
            raise OptionError(f"Inductor has no option {name!r}{near}")
        if type(kind := config.get_type(name)) is type and not isinstance(value, kind):
            raise OptionError(f"the option {name!r} takes {kind.__name__}, not {value!r}")
    return chosen


def toolchain(graph: Graph) -> Toolchain:
    versions: list[object] = [torch.__version__, torch.version.git_version, torch.__file__]
    devices = {str(node.example.device) for node in graph.nodes if type(node.example) is ArraySpec}
    for device in map(torch.device, sorted(devices - {"cpu"})):
        library = torch.get_device_module(device)
        versions.append(hasattr(library, "get_device_name") and library.get_device_name(device))
        versions += [one.version for one in metadata.distributions(name="triton")]
    return Toolchain("inductor", tuple(map(str, versions)), _VARIABLES)


def may_cache() -> bool:
    """Not if the program has changed how one of torch's operators is compiled."""
    if getattr(sys.modules.get("torch.compiler.config"), "force_disable_caches", False):
        return False
    for module, table in _TABLES.items():
        for operator, rule in getattr(sys.modules.get(module), table, {}).copy().items():
            home = getattr(getattr(rule, "func", rule), "__module__", None) or "torch"
            if home.partition(".")[0] != "torch" and operator_name(operator):
                return False
    return True


def operator_name(operator: object) -> str | None:
    """How to import one of torch's own operators, which pickle can't name."""
    is_operator = isinstance(operator, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    is_own = is_operator and str(operator).partition(".")[0] in _OWN_OPERATORS
    return f"torch:ops.{operator}" if is_own else None


def is_inductor(compiler: Any) -> bool:
    module = getattr(getattr(compiler, "func", compiler), "__module__", None)
    return "inductor" in str(module)


def must_leave(node: Node) -> str | None:
    """Why torch must run the operation, if it must."""
    specs = [one.example for one in (node, *node.inputs) if type(one.example) is ArraySpec]
    is_threaded = torch.get_num_threads() > 1 and any(one.device.type == "cpu" for one in specs)
    if is_threaded and is_check(node):
        return "an error on one of Inductor's threads would end the process"
    if prim_name(node) in ("floor_divide", "remainder") and specs[0].dtype.is_floating_point:
        return "Inductor's version differs for infinities and zeros"
    return None


@contextlib.contextmanager
def edited(module: Any, settings: Settings) -> Iterator[None]:
    """Edit a piece for Inductor. The block has the options that it must be compiled with."""
    from torch._functorch import config as autograd_config
    from torch._inductor import config

    # Checkpointing runs a function twice for the same draws, and one run may be eager's.
    nodes, options = module.graph.nodes, {"fallback_random": True}
    options |= {k: v for k, v in settings.options.get(config.__name__, {}).items() if k in options}
    _keep_zeros(module)
    if any(getattr(one.meta.get("example_value"), "dtype", None) is torch.float16 for one in nodes):
        options["emulate_precision_casts"] = True  # In float32 it would miss an overflow.
    with contextlib.ExitStack() as stack:
        stack.enter_context(unprobed())
        if any(_is_custom(node.target) for node in nodes):  # Torch's keys leave out its code.
            options["fx_graph_cache"] = False
            stack.enter_context(autograd_config.patch(enable_autograd_cache=False))
        stack.enter_context(config.patch(options))
        yield


def unprobed() -> Any:
    """Inductor would try out each of the processor's kinds of vector, at seconds for each.

    Any compiler that can read torch's headers has them all.
    """
    from torch._inductor import config

    return config.patch({"cpp.vec_isa_ok": config.cpp.vec_isa_ok is not False})


def _is_custom(target: object) -> bool:
    is_operator = isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return is_operator and operator_name(target) is None


def _keep_zeros(module: Any) -> None:
    """Inductor takes `x * 0` for zero, and clamps minus zero to a bound of zero."""
    graph = module.graph
    for node in list(graph.nodes):
        name, result = getattr(node.target, "__name__", node.target), node.meta.get("example_value")
        given = [*node.args, *node.kwargs.values()]
        has_zero = any(type(one) in (int, float) and not one for one in given)
        if not (has_zero and torch.is_tensor(result) and result.is_floating_point()):
            continue
        if name in ("mul", "imul", "mul_", "multiply"):
            node.args = tuple([0.0 if type(one) is int and not one else one for one in node.args])
        elif name in _CLAMPS and node.args:
            with graph.inserting_before(node.next):
                is_zero = graph.call_function(torch.eq, (node.args[0], 0))
                is_kept = graph.call_function(torch.eq, (node, 0))
                both = graph.call_function(torch.logical_and, (is_zero, is_kept))
                kept = graph.call_function(torch.where, (both, node.args[0], node))
            node.replace_all_uses_with(kept, lambda user, own=(is_kept, kept): user not in own)
    module.recompile()
