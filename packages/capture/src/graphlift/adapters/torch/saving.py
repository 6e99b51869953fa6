"""What a saved program may use of torch, and how its tensors lie in a file."""

from __future__ import annotations

import contextlib
import contextvars
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from graphlift.adapters.torch import ambient, private, schemas, tensors
from graphlift.adapters.torch.private import TensorBase
from graphlift.ir import ArraySpec
from graphlift.standalone.errors import ConstraintError
from graphlift.standalone.serialiser import Readings, Serialiser, State
from graphlift_guards import LoadError

_CONSTANTS = {
    str(one).removeprefix("torch."): one
    for one in vars(torch).values()
    if type(one) in (torch.dtype, torch.layout, torch.memory_format)
}
_STATE_CHANGES = (
    *ambient.SETTERS,
    *ambient.STEPS,
    ambient.enter_inference,
    ambient.leave_inference,
)
_WANTS_NO_GRAD = contextvars.ContextVar("a caller has turned gradients off", default=False)


def set_grad_enabled(mode: bool) -> None:
    """The end of a `no_grad` block restores the mode of the export, and the caller's must win."""
    private.set_grad_enabled(mode and not _WANTS_NO_GRAD.get())


_WITHOUT_SCHEMA: dict[str, Any] = {
    **{f"state.{one.__name__.lstrip('_')}": one for one in _STATE_CHANGES if one},
    **{one.__name__: one for one in tensors.LEGACY_CONSTRUCTORS if one is not TensorBase.new},
    "Tensor.is_inference": TensorBase.is_inference,
}
_NAMES = {id(function): name for name, function in _WITHOUT_SCHEMA.items()}
_WITHOUT_SCHEMA["state.set_grad_enabled"] = set_grad_enabled
_NAMES[id(set_grad_enabled)] = "state.set_grad_enabled"
_NAMESPACES = {"": private.FUNCTIONS, **private.BINDINGS_BY_NAMESPACE}


def _is_operation(name: str) -> bool:
    return name in tensors.UNSCHEMED or schemas.is_recordable(f"aten::{name}")


class _Members:
    def __contains__(self, name: Any) -> bool:
        return name == "shape" or (name in vars(TensorBase) and _is_operation(name))


def _operator(name: str, overload: str = "") -> Any:
    if not schemas.is_recordable(f"aten::{name}"):
        return None
    packet = getattr(torch.ops.aten, name)
    if not overload:
        return packet
    known = [one.name or "default" for one in schemas.overloads(f"aten::{name}")]
    return getattr(packet, overload) if overload in known else None


class _Torch(Serialiser):
    members = _Members()
    unsafe_keywords = ("cdata",)
    array_types = {"Tensor": torch.Tensor, "Parameter": torch.nn.Parameter}  # noqa: RUF012

    def function(self, name: str) -> Callable[..., Any] | None:
        if name in _WITHOUT_SCHEMA:
            return _WITHOUT_SCHEMA[name]  # type: ignore[no-any-return]
        if name.startswith("ops.aten."):
            return _operator(*name.split(".", 3)[2:])  # type: ignore[no-any-return]
        namespace, _, last = name.rpartition(".")
        if namespace not in _NAMESPACES or not _is_operation(last):
            return None
        found = getattr(_NAMESPACES[namespace], last, None)
        return found if tensors.TORCH.claims(found) else None

    def function_name(self, function: Any) -> str | None:
        if id(function) in _NAMES:
            return _NAMES[id(function)]
        if not tensors.TORCH.claims(function):
            return None
        names = [f"{space}.{function.__name__}".lstrip(".") for space in _NAMESPACES]
        names += [f"ops.{function}"]
        return next((name for name in names if self.function(name) == function), None)

    def encode(self, value: Any) -> tuple[Any, ...] | None:
        cls = type(value)
        if cls in (torch.dtype, torch.layout, torch.memory_format):
            return "constant", str(value).removeprefix("torch.")
        if cls is torch.device:
            return "device", str(value)
        if cls is torch.Size:
            return "size", *value
        return ("size_class",) if value is torch.Size else None

    def decode(self, kind: str, *parts: Any) -> Any:
        makers: dict[str, Callable[..., Any]] = {
            "constant": _CONSTANTS.__getitem__,
            "device": torch.device,
            "size": lambda *sizes: torch.Size(sizes),
            "size_class": lambda: torch.Size,
        }
        return makers[kind](*parts)

    def state(self, readings: Readings) -> State:
        if (ambient.is_grad_enabled,) not in readings:
            return {}
        autocast = {
            device: readings[ambient.autocast_dtype, device]
            for device in ambient.AUTOCAST_DEVICES
            if readings.get((ambient.is_autocast_enabled, device))
        }
        default = readings[ambient.default_dtype,]
        return {"grad": readings[ambient.is_grad_enabled,], "dtype": default, "autocast": autocast}

    @contextlib.contextmanager
    def entered(self, state: State) -> Iterator[None]:
        if (default := ambient.default_dtype()) != state["dtype"]:  # All threads share it.
            wanted = state["dtype"]
            raise ConstraintError(f"torch's default dtype is {default}, and must be {wanted}")
        grad, depth = ambient.is_grad_enabled(), ambient.autocast_depth()
        was_cached = ambient.is_autocast_cached()
        casts = {
            device: (ambient.is_autocast_enabled(device), ambient.autocast_dtype(device))
            for device in ambient.AUTOCAST_DEVICES
        }
        token = _WANTS_NO_GRAD.set(state["grad"] and not grad)
        try:
            torch.set_grad_enabled(grad and state["grad"])
            for device, (_, dtype) in casts.items():
                _set_autocast(
                    device, device in state["autocast"], state["autocast"].get(device, dtype)
                )
            yield
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # An open `inference_mode` ends as it dies.
            raise
        finally:
            _WANTS_NO_GRAD.reset(token)
            torch.set_grad_enabled(grad)
            torch.set_autocast_cache_enabled(was_cached)
            for device, cast in casts.items():
                _set_autocast(device, *cast)
            for _ in range(ambient.autocast_depth() - depth):
                torch.autocast_decrement_nesting()
            if not depth:
                torch.clear_autocast_cache()

    def address(self, array: Any) -> int | None:
        return None if tensors.TORCH.is_lazy(array) else int(array.data_ptr())

    def stride_unit(self, dtype: Any) -> int:
        return int(dtype.itemsize)

    def write(self, memory: bytearray, offset: int, array: Any) -> None:
        steps, array = array.stride(), array.detach()
        for axis in [axis for axis, step in enumerate(steps) if not step]:
            array = array.narrow(axis, 0, 1)  # Torch refuses to write to an expanded view.
        block = torch.frombuffer(memory, dtype=torch.uint8)
        _within(block, offset, array.dtype, array.shape, steps).copy_(array)

    def block(self, memory: bytearray, device: Any) -> Any:
        block = torch.frombuffer(memory or bytearray(1), dtype=torch.uint8)
        try:
            return block.to(device, copy=True)  # The copy is aligned as torch's kernels like it.
        except (AssertionError, RuntimeError) as error:
            raise LoadError(f"its weights can't be put on {device} ({error})") from error

    def view(self, block: Any, offset: int, spec: ArraySpec, is_writeable: bool) -> Any:
        with torch.inference_mode(False):
            array = _within(block, offset, spec.dtype, spec.shape, spec.strides)
            if spec.type is torch.nn.Parameter:
                return torch.nn.Parameter(array, spec.requires_grad)
            return array.requires_grad_(spec.requires_grad)

    def weight_names(self, module: Any) -> Mapping[int, str]:
        if not issubclass(type(module), torch.nn.Module):
            return {}
        return {
            id(one): name for name, one in (*module.named_parameters(), *module.named_buffers())
        }


def _set_autocast(device: str, is_on: bool, dtype: Any) -> None:
    torch.set_autocast_enabled(device, is_on)
    torch.set_autocast_dtype(device, dtype)


def _within(block: Any, offset: int, dtype: Any, shape: Any, strides: Any) -> Any:
    if dtype not in tensors.PLAIN_DTYPES:
        raise ValueError(f"{dtype!r} is no dtype of a dense tensor")
    array = torch.empty(0, dtype=dtype, device=block.device)
    return array.set_(block.untyped_storage(), offset // dtype.itemsize, shape, strides)


SERIALISER = _Torch()
