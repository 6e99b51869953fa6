"""Questions about fake tensors, and about the layouts that were recorded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from graphlift.extend import ArraySpec, Node


def storage_of(fake: Any) -> int:
    return int(fake.untyped_storage()._cdata)


def is_tensors(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_tensors, value))
    return value is None or isinstance(value, FakeTensor)


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, FakeTensor) else []


def has_recorded_strides(node: Node, result: Any) -> bool:
    if not isinstance(result, FakeTensor) or type(node.example) is not ArraySpec:
        return True
    hints = [step if type(step) is int else step.node.hint for step in result.stride()]
    return _has_strides(node.example, hints)


def is_subclass(spec: Any) -> bool:
    return type(spec) is ArraySpec and spec.type not in (torch.Tensor, torch.nn.Parameter)


def is_row_major(spec: Any) -> bool:
    if type(spec) is not ArraySpec or len(spec.shape) < 2:
        return False
    return _has_strides(spec, [math.prod(spec.shape[at + 1 :]) for at in range(len(spec.shape))])


def dense_strides(spec: ArraySpec, sizes: Sequence[Any]) -> list[Any]:
    """The strides of a dense tensor with these sizes, and its axes in the example's order."""
    steps, step = [1] * len(sizes), 1
    for axis in sorted(range(len(sizes)), key=lambda axis: (spec.strides[axis], -axis)):
        steps[axis], step = step, step * sizes[axis]
    return steps


def is_dense(spec: ArraySpec) -> bool:
    return _has_strides(spec, dense_strides(spec, spec.example_shape))


def is_laid_out_as(tensor: Any, spec: ArraySpec) -> bool:
    """Whether a real tensor is dense in the spec's order, and has its sizes if they are fixed."""
    if tensor.is_conj() or tensor.is_neg() or (spec.example is None and tensor.shape != spec.shape):
        return False
    return _has_steps(tensor.shape, tensor.stride(), dense_strides(spec, tensor.shape))


def _has_strides(spec: ArraySpec, strides: list[int]) -> bool:
    return _has_steps(spec.example_shape, spec.strides, strides)


def _has_steps(sizes: Sequence[int], found: Sequence[int], wanted: Sequence[int]) -> bool:
    """An axis of size one can have any."""
    return all(size == 1 or a == b for size, a, b in zip(sizes, found, wanted, strict=True))


def example_of(read: Any, is_written: bool) -> Any:
    """Autograd lets nobody write a leaf."""
    if read.requires_grad and is_written and torch.is_grad_enabled():
        return torch._C._functions.DelayedError("an example has no gradient", 1)(read)
    return read
