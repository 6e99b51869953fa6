"""What an operator does, worked out from torch's own schemas, tags and kernels."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from graphlift.adapters.torch import private
from graphlift.arrays.operations import Operation

_Tag = torch.Tag
# Operators whose shapes depend on data, and whose tags don't say so: most are made of other
# operators. "name.overload" is one overload, and "name." the one that has no name.
_UNTAGGED = frozenset(
    "where. nonzero_numpy repeat_interleave.self_Tensor tensor_split.tensor_indices_or_sections "
    "lstm.data gru.data rnn_tanh.data rnn_relu.data unique_dim_consecutive index.Tensor".split()
)
# Private operators are trusted only if they have a shape rule, or belong to these families.
_STATIC_FAMILIES = ("_foreach_", "_fused_", "_weight_norm", "_shape_as_tensor", "_assert")
# They reach beyond their arguments' elements: autograd's state, addresses, or an input's metadata.
_REFUSED = frozenset(
    "backward _backward retain_grad requires_grad_ set_data record_stream pin_memory _pin_memory "
    "is_pinned is_set_to storage_offset is_leaf output_nr _version retains_grad data is_inference "
    "_make_dual _unpack_dual _fw_primal _lazy_clone _resize_output_ from_file addbmm_".split()
)
# What these make isn't a dense tensor, so a graph can't go on with it.
_OTHER_LAYOUTS = ("sparse", "nested", "quantize", "mkldnn", "jagged", "zerotensor")
_SIZED_BY_SCALARS = frozenset({"arange", "range"})
_RANKED_BY_DATA = frozenset({"aten::linalg_lstsq"})  # Its residuals may be an empty vector.
_RUNNING = ("running_mean", "running_var")  # written, though no schema says so
_SWITCHES = ("train", "training", "use_input_stats", "dropout_p", "dropout")

Place = int | str


class _Switch(NamedTuple):
    """An argument that, if false, turns off an operator's randomness or its running statistics."""

    position: int
    name: str
    default: Any


class _Overload(NamedTuple):
    name: str
    tags: frozenset[Any]
    positional: int
    required: int
    types: dict[Place, str]  # of each argument, by position and by name
    written: tuple[Place, ...]
    buffers: tuple[Place, ...]
    running: tuple[Place, ...]
    switches: tuple[_Switch, ...]
    fixed_count: bool


class _Verdict(NamedTuple):
    static: bool
    data: frozenset[Place]
    written: frozenset[Place]
    buffers: frozenset[Place]  # those of the written that take a result, and its shape
    running: frozenset[Place]
    random: bool
    switches: tuple[_Switch, ...]
    fixed_count: bool
    overloads: tuple[str, ...]


@functools.cache
def overloads(qualified: str) -> tuple[_Overload, ...]:
    """Those that the dispatcher knows. The others belong to TorchScript."""
    return tuple(
        _read(schema)
        for schema in (private.schemas_of(qualified) if private.HAS_SCHEMAS else ())
        if private.has_kernel(full_name(qualified, schema.overload_name))
        and any("Tensor" in str(part.type) for part in (*schema.arguments, *schema.returns))
    )


def full_name(qualified: str, overload: str) -> str:
    return f"{qualified}.{overload}" if overload else qualified


def _read(schema: Any) -> _Overload:
    types: dict[Place, str] = {}
    written: list[Place] = []
    running: list[Place] = []
    switches = []
    for at, part in enumerate(schema.arguments):
        places: list[Place] = [part.name] if part.kwarg_only else [at, part.name]
        places += ["input"] * (part.name == "self")
        types |= dict.fromkeys(places, str(part.type))
        if part.alias_info is not None and part.alias_info.is_write:
            written += places
        elif part.name in _RUNNING:
            running += places
        if part.name in _SWITCHES:
            default = part.default_value if part.has_default_value() else True
            switches.append(_Switch(at, part.name, default))
    positional = [part for part in schema.arguments if not part.kwarg_only]
    return _Overload(
        schema.overload_name,
        frozenset(private.operation_of(schema.name, schema.overload_name)[2]),
        len(positional),
        sum(not part.has_default_value() for part in positional),
        types,
        tuple(written),
        tuple(part.name for part in schema.arguments if part.kwarg_only and part.name in written),
        tuple(running),
        tuple(switches),
        not any("List" in str(part.type) for part in schema.returns),
    )


def has_shape_rule(qualified: str, overload: str) -> bool:
    name = full_name(qualified, overload)
    return bool(private.has_kernel_for(name, "Meta"))


def is_composite(qualified: str, overload: str) -> bool:
    """Whether it is written with other operators, and has no kernel of its own."""
    has_kernel = functools.partial(private.has_kernel_for, full_name(qualified, overload))
    return has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, ("CPU", "CUDA")))


def _is_static(qualified: str, overload: _Overload) -> bool:
    name = qualified.partition("::")[2]
    if _Tag.dynamic_output_shape in overload.tags:
        return False
    if name in _UNTAGGED or f"{name}.{overload.name}" in _UNTAGGED:
        return False
    is_private = name.startswith("_") and not name.startswith(("__", *_STATIC_FAMILIES))
    return not is_private or has_shape_rule(qualified, overload.name)


def _is_refused(qualified: str, every: Sequence[_Overload]) -> bool:
    if any(_Tag.inplace_view in one.tags for one in every):
        return True
    library, _, name = qualified.partition("::")
    is_dense = name.startswith("fake_") or not any(word in name for word in _OTHER_LAYOUTS)
    return library == "aten" and (name in _REFUSED or not is_dense)


def is_recordable(qualified: str) -> bool:
    """Whether some call of this operator can be a node."""
    every = overloads(qualified)
    return bool(every) and not _is_refused(qualified, every)


@functools.lru_cache(maxsize=4096)
def judge(
    qualified: str, only: str | None, count: int, keywords: bool, tensors: tuple[Place, ...]
) -> _Verdict | None:
    """The verdict on every overload that could take tensors at these places."""
    every = [one for one in overloads(qualified) if only in (None, one.name)]
    if not every or _is_refused(qualified, every):
        return None
    if only is None and "out" not in tensors:
        every = [one for one in every if not _needs_out(one, tensors)] or every
    fitting = [
        one
        for one in every
        if all("Tensor" in one.types.get(at, "") or at == "out" for at in tensors)
    ]
    chosen = [one for one in fitting if _is_exact(one, count, keywords, tensors)]
    chosen = chosen or fitting or every
    is_sized = qualified.partition("::")[2] in _SIZED_BY_SCALARS
    data = [at for at in chosen[0].types if not is_sized and all(_is_data(o, at) for o in chosen)]
    switches = {one.switches for one in chosen}
    return _Verdict(
        all(_is_static(qualified, one) for one in chosen),
        frozenset({*data, "out"}),
        frozenset({"out", *[at for one in chosen for at in one.written]}),
        frozenset({"out", *[at for one in chosen for at in one.buffers]}),
        frozenset(at for one in chosen for at in one.running),
        any(_Tag.nondeterministic_seeded in one.tags for one in chosen),
        switches.pop() if len(switches) == 1 else (),
        all(one.fixed_count for one in chosen),
        tuple(one.name for one in chosen),
    )


def _is_data(overload: _Overload, at: Place) -> bool:
    """Whether the argument's value only flows into the result's elements."""
    cls = overload.types.get(at, "")
    if cls in ("float", "Optional[float]"):  # At zero, a probability can change more than that.
        return not overload.switches
    return "Tensor" in cls or "number" in cls


def _needs_out(overload: _Overload, tensors: tuple[Place, ...]) -> bool:
    written = overload.written
    return bool(written) and all(type(at) is str and at not in tensors for at in written)


def _is_exact(overload: _Overload, count: int, keywords: bool, tensors: tuple[Place, ...]) -> bool:
    """Whether it takes this many arguments, with a tensor wherever it demands one."""
    types = overload.types
    if count > overload.positional and "List[int]" not in types.get(overload.positional - 1, ""):
        return False
    if count < overload.required and not keywords:
        return False
    demanded = sum(types[at] == "Tensor" for at in range(overload.positional))
    return demanded <= len(tensors) and all(
        types.get(at) != "Tensor" or at in tensors for at in range(count)
    )


def tensors_in(part: Any) -> list[Any]:
    if isinstance(part, torch.Tensor):
        return [part]
    if type(part) in (tuple, list):
        return [item for item in part if isinstance(item, torch.Tensor)]
    return []


def verdict_on(
    qualified: str, args: Sequence[Any], kwargs: dict[str, Any], only: str | None
) -> tuple[_Verdict | None, dict[Place, list[Any]]]:
    """The verdict, and the tensors among the arguments by their places."""
    given: list[tuple[Place, Any]] = [*enumerate(args), *kwargs.items()]
    tensors = {at: found for at, part in given if (found := tensors_in(part))}
    return judge(qualified, only, len(args), bool(kwargs), tuple(tensors)), tensors


def describe(
    qualified: str, args: Sequence[Any], kwargs: dict[str, Any], only: str | None = None
) -> Operation | None:
    verdict, tensors = verdict_on(qualified, args, kwargs, only)
    if verdict is None or kwargs.get("layout") not in (None, torch.strided):
        return None
    buffers = [one for at in verdict.buffers.intersection(tensors) for one in tensors[at]]
    if buffers and not (verdict.static and all(map(private.TensorBase.numel, buffers))):
        return None  # It would resize them.
    if qualified == "aten::bincount" and len(tensors) > 1:
        return None  # With weights, the dtype depends on whether there are any elements.
    is_on = True
    for position, name, default in verdict.switches:
        setting = args[position] if position < len(args) else kwargs.get(name, default)
        is_on = is_on and not (type(setting) in (bool, int, float) and not setting)
    written = verdict.written | verdict.running if is_on else verdict.written
    return Operation(
        static=verdict.static,
        data=verdict.data,
        writes=tuple([one for at, found in tensors.items() if at in written for one in found]),
        stateful=verdict.random and is_on,
        typed=qualified not in _RANKED_BY_DATA,
        fixed_count=verdict.fixed_count,
        resizes=tuple(buffers),
    )
