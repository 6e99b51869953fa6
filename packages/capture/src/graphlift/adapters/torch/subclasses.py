"""Subclasses of `Tensor`: which of them can be in a graph, and reading one without its knowledge.

A *wrapper* has a `__torch_dispatch__`, and keeps its data in inner tensors. By defining
`__tensor_flatten__` it vouches that its attributes are all there is to it, much as a custom
operator's fake function vouches for shapes. So guards on those attributes fix its results' types.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable, Iterator
from types import MemberDescriptorType
from typing import Any

import torch

from graphlift import limits
from graphlift.adapters.torch import private
from graphlift.adapters.torch.private import TensorBase
from graphlift.arrays.adapter import is_library_value
from graphlift.arrays.operations import Operation
from graphlift.introspection import dict_of, mro_of, peek_member
from graphlift_guards import Guard
from graphlift_sources import Source

PLAIN = (torch.Tensor, torch.nn.Parameter)
READS_ATTRIBUTE = Operation(data=(0,))
# What capture itself reads of a tensor. A subclass that redefines one of them is no array.
_READ = "__getattribute__ shape ndim dtype device layout requires_grad is_nested is_meta".split()
_ATOMS = frozenset({type(None), bool, int, str, bytes})
# For torch's own wrappers, the inner tensor and values for the rest. Others are only caches.
STATES: dict[type, Callable[[Any], tuple[Any, ...]]] = {}
# And, given a source, guards that say as much as its `signature` and run no Python; or None.
NATIVE_GUARDS: dict[type, Callable[[Source, Any], list[Guard] | None]] = {}


def is_wrapper(cls: type) -> bool:
    return peek_member(cls, "__torch_dispatch__") is not private.no_dispatch


def is_supported(cls: type) -> bool:
    if not private.HAS_OVERRIDES or not type.__subclasscheck__(torch.Tensor, cls):
        return False
    if any(str(base.__module__).startswith(private.OTHER_TENSORS) for base in mro_of(cls)):
        return False
    if any(peek_member(cls, name) is not peek_member(torch.Tensor, name) for name in _READ):
        return False
    if type.__subclasscheck__(torch.nn.parameter.UninitializedTensorMixin, cls):
        return False
    return not is_wrapper(cls) or peek_member(cls, "__tensor_flatten__") is not None


def unseen(read: Callable[..., Any], *args: Any) -> Any:
    """Make a call that neither a subclass's nor a mode's `__torch_function__` sees."""
    with private.NoOverrides():
        return read(*args)


class _Slots(weakref.WeakKeyDictionary[type, list[Any]]):
    def of(self, cls: type) -> list[Any]:
        if (found := self.get(cls)) is None:
            members = [member for base in mro_of(cls) for member in dict_of(base).items()]
            found = self[cls] = [name for name, x in members if type(x) is MemberDescriptorType]
        return found


_SLOTS = _Slots()


def attributes(owner: Any) -> dict[str, Any]:
    """What is in its slots and its `__dict__`."""
    found = {}
    for name in (*_SLOTS.of(type(owner)), "__dict__"):
        try:
            found[name] = object.__getattribute__(owner, name)
        except AttributeError:
            continue
    return {**found.pop("__dict__", {}), **found}


def inner_tensors(tensor: Any) -> Iterator[Any]:
    """The tensors that hold its data: itself, unless it is a wrapper."""
    if not is_wrapper(type(tensor)):
        yield tensor
        return
    for part in attributes(tensor).values():
        if issubclass(type(part), torch.Tensor):
            yield from inner_tensors(part)


def wrapper_classes(tensor: Any) -> Iterator[type]:
    """Its class and those inside it, as far as they are wrappers."""
    if is_wrapper(type(tensor)):
        yield type(tensor)
        for part in attributes(tensor).values():
            if issubclass(type(part), torch.Tensor):
                yield from wrapper_classes(part)


def signature(tensor: Any) -> tuple[Any, ...]:
    """All of a tensor but its elements, as a value. It raises if there is no such value."""
    with private.NoOverrides():
        return _of_tensor(tensor, limits.NESTING)


def _of_tensor(x: Any, depth: int) -> tuple[Any, ...]:
    flags = x.requires_grad, TensorBase.is_conj(x), TensorBase.is_neg(x)
    layout = x.dtype, x.device, x.layout, tuple(x.shape), TensorBase.stride(x), *flags
    if (cls := type(x)) in STATES:
        inner, *state = STATES[cls](x)
        is_plain = type(inner) is torch.Tensor
        return *layout, *state, _of_tensor(inner, depth) if is_plain else _of_part(inner, depth)
    if cls in PLAIN or not is_wrapper(cls):
        return layout
    return *layout, _of_part(attributes(x), depth)


def _of_part(part: Any, depth: int) -> Any:
    cls = type(part)
    if cls in _ATOMS or cls is float or is_library_value(cls) or issubclass(cls, enum.Enum):
        return part
    if not depth:
        raise ValueError("its attributes are nested too deeply")
    if issubclass(cls, torch.Tensor):
        if cls not in PLAIN and peek_member(cls, "__torch_function__") is not private.no_function:
            raise ValueError("an inner tensor has a __torch_function__")
        return weakref.ref(cls), _of_tensor(part, depth - 1)
    if cls is tuple or cls is list:
        return cls, *[_of_part(item, depth - 1) for item in part]
    if cls is dict:
        return cls, *[_of_part(item, depth - 1) for item in part.items()]
    if "__dataclass_fields__" in dict_of(cls):
        return weakref.ref(cls), _of_part(attributes(part), depth - 1)
    raise ValueError(f"an attribute is a {cls.__name__}")


def inner_tensor(wrapper: Any, name: str) -> Any:
    """What a node calls to read one."""
    return object.__getattribute__(wrapper, name)


def set_attribute(tensor: Any, name: str, value: Any) -> None:
    """What a node calls to give a new tensor an attribute."""
    object.__setattr__(tensor, name, value)
