"""`flex_attention` as one node, with a region for each of the two functions that it takes.

Plain torch has Dynamo trace those functions on scalar tensors, and hands the graphs to an operator.
Its path for a compiler calls that operator directly. It is told to take that path only if both
functions can be regions, since the operator must never get the functions themselves.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.attention.flex_attention

from graphlift.adapters.torch import private, wrappers
from graphlift.adapters.torch.state import ANSWERS
from graphlift.adapters.torch.tensors import TORCH
from graphlift.interp.attributes import get_attribute
from graphlift.interp.iteration import listed
from graphlift.interp.machine import Machine
from graphlift.interp.registry import rule
from graphlift.ir import ArraySpec, Node
from graphlift.ir.node import Region
from graphlift.passes.extraction import free_inputs, region_of
from graphlift.reasons import Break, FinishFrame, Reason
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operands import Lowering, array_adapter, node_of
from graphlift.recorder.operations import record
from graphlift.regions.results import leaf_of, record_regions
from graphlift.regions.speculation import Traced, refusal, scratch, speculate
from graphlift.rules.markers import answer_is_compiling
from graphlift.trace.concrete import concrete
from graphlift.trace.values import NONE, TRUE, Constant, Value, new_tuple

_FUNCTION = private.find("nn.attention.flex_attention.flex_attention")
_OPERATOR = private.find("nn.attention.flex_attention.flex_attention_hop")
_MARK_STATIC = private.find("_dynamo.mark_static")
_NEW_ZEROS = private.TensorBase.new_zeros
_LOCALS = ("query", "score_mod", "block_mask")
_INDICES = 4  # the batch, the head, the query and the key


def flex_attention(
    operands: tuple[Any, ...],
    options: dict[str, Any],
    score_mod: Region,
    score_inputs: tuple[Any, ...],
    mask_mod: Region,
    mask_inputs: tuple[Any, ...],
) -> tuple[Any, ...]:
    query, key, value, blocks, scale = operands
    score, score_tensors = _with_numbers(score_mod, score_inputs)
    mask, mask_tensors = _with_numbers(mask_mod, mask_inputs)
    args = query, key, value, score, (*blocks, mask), scale, dict(options)
    return tuple(_OPERATOR(*args, score_tensors, mask_tensors))


def _with_numbers(region: Region, inputs: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The operator passes on the tensors among a region's inputs. The numbers come after those."""
    count = sum(isinstance(one, torch.Tensor) for one in inputs)
    numbers = inputs[count:]
    return lambda *tensors: region(*tensors, *numbers)[0], inputs[:count]


def _region(
    trace: Machine, query: Value, function: Value, is_mask: bool
) -> tuple[Region, tuple[Node, ...], Traced]:
    """The function as a region, and the nodes that it reads besides its arguments."""
    with scratch(trace, [function]):
        scalar = functools.partial(record, trace, TORCH, _NEW_ZEROS, [query, new_tuple(())])
        args = [scalar({}, "new_zeros") for _ in range(not is_mask)]
        args += [scalar({"dtype": Constant(torch.int32)}, "new_zeros") for _ in range(_INDICES)]
        traced = speculate(trace, function, args)
        if traced.result is None or array_adapter(traced.result) is not TORCH:
            raise refusal("it doesn't return a tensor")
        example = leaf_of(trace, traced.result).example
        if example.shape or (is_mask and example.dtype is not torch.bool):
            raise refusal("it doesn't return one score, or one truth value")
        if not all(map(_can_be_batched, traced.nodes)):
            raise refusal("it writes, draws random numbers or reads a tensor's values")
        own, result = [arg.ref for arg in args], node_of(trace, traced.result)
        read = [node for node in free_inputs(traced.nodes, [result]) if node not in own]
        read.sort(key=lambda node: type(node.example) is not ArraySpec)
        name = "mask_mod" if is_mask else "score_mod"
        return region_of(name, [*own, *read], traced.nodes, [result]), tuple(read), traced


def _can_be_batched(node: Node) -> bool:
    return (
        node.is_pure and node.steering is not None and node.may_hold_memory() and not node.regions
    )


def _takes_compilers_path(trace: Machine) -> Value | None:
    """What `flex_attention` is told when it asks whether it is being compiled."""
    frame = trace.frame
    guard_ambient(trace, TORCH)
    if wrappers.is_transforming() or answer_is_compiling(trace) is None:
        raise FinishFrame(Reason.UNKNOWN_CALL, "flex_attention")
    query, score_mod, block_mask = [frame.slots[frame.code.names.index(name)] for name in _LOCALS]
    try:
        mask_mod = get_attribute(trace, block_mask, "mask_mod")
        if not isinstance(mask_mod, Value) or array_adapter(query) is not TORCH:
            raise refusal("its tensors or its mask are of other classes")
        _region(trace, query, score_mod, is_mask=False)
        _region(trace, query, mask_mod, is_mask=True)
    except Break as refused:  # The other path is all Dynamo's.
        raise FinishFrame(refused.reason, refused.detail) from None
    return TRUE


def _is_called_by_torch(trace: Machine) -> bool:
    return trace.frame.globals is _FUNCTION.__globals__


def mark_static(trace: Machine, *_: Value) -> Value | None:
    """Plain torch leaves no mark."""
    return NONE if _is_called_by_torch(trace) else None


def attend(trace: Machine, *args: Value) -> Value | None:
    if not _is_called_by_torch(trace) or len(args) != len(_OPERANDS):
        return None
    query, key, value, score_mod, block_mask, scale, options = args
    *blocks, mask_mod = listed(trace, block_mask) or ()
    score, score_inputs, score_traced = _region(trace, query, score_mod, is_mask=False)
    mask, mask_inputs, mask_traced = _region(trace, query, mask_mod, is_mask=True)
    _, operands = Lowering(trace, TORCH).lower_each([query, key, value, new_tuple(blocks), scale])
    call = operands, concrete(trace, options), score, score_inputs, mask, mask_inputs
    return new_tuple(_record(trace, call, [score_traced, mask_traced], [query, key, value]))


def _record(
    trace: Machine, call: tuple[Any, ...], bodies: list[Traced], operands: Sequence[Value]
) -> list[Value]:
    """It gives the attention, and for each query the log of its sum and its highest score."""
    shapes: list[Any]
    query, _, value = leaves = [leaf_of(trace, one) for one in operands]
    if any(leaf.shape is None for leaf in leaves):
        shapes, needs = [None] * 3, None
    else:
        shapes = [(*query.shape[:-1], value.shape[-1]), query.shape[:-1], query.shape[:-1]]
        needs = frozenset().union(*[leaf.needs or () for leaf in leaves]) or query.needs
    results = [query._replace(shape=shape, needs=needs) for shape in shapes]
    return list(record_regions(trace, (flex_attention, *call), bodies, results, TORCH))


_OPERANDS = ["query", "key", "value", "score_mod", "block_mask", "scale", "kernel_options"]
_BUFFERS = ["score_mod_other_buffers", "mask_mod_other_buffers"]
if (
    None not in (_FUNCTION, _OPERATOR, _MARK_STATIC)
    and list(inspect.signature(_OPERATOR.__call__).parameters) == _OPERANDS + _BUFFERS
    and {*_LOCALS} <= {*_FUNCTION.__code__.co_varnames} - {*_FUNCTION.__code__.co_cellvars}
):
    ANSWERS[id(_FUNCTION.__code__)] = _takes_compilers_path
    rule(_MARK_STATIC)(mark_static)
    rule(_OPERATOR)(attend)
