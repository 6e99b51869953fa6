"""The adapter: which calls are operations on tensors, and torch's value types."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import BuiltinFunctionType, CodeType, MethodDescriptorType, ModuleType
from typing import Any

import torch

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.adapters.torch import ambient, custom, prims, private, schemas, subclasses, wrappers
from graphlift.adapters.torch.own_call import OWN_CALL
from graphlift.adapters.torch.private import OpOverload, OpOverloadPacket, TensorBase
from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import (
    EVERYWHERE,
    Operation,
    describe_operator,
    is_operator,
    leaves,
)
from graphlift.arrays.provenance import is_defined_in
from graphlift.interp.attributes import finder, instance_attribute
from graphlift.ir import ArraySpec, Node, Prim
from graphlift.rules.folding import fold_methods
from graphlift_guards import Guard
from graphlift_sources import Source

_VALUE_TYPES = (
    *(torch.dtype, torch.device, torch.Size, torch.layout, torch.memory_format),
    *(torch.finfo, torch.iinfo, *filter(None, [private.find("_C._SDPBackend")])),
)
# Optional parts of torch add to these.
VALUE_TYPES: set[type] = set(_VALUE_TYPES)
HANDLE_TYPES: set[type] = {torch.Generator, private.InferenceMode}
_METADATA = {
    **dict.fromkeys(
        "shape size dim ndim ndimension numel nelement stride is_contiguous nbytes".split(), "shape"
    ),
    **dict.fromkeys(
        "dtype device layout requires_grad element_size itemsize get_device is_floating_point "
        "is_complex is_signed is_cpu is_cuda is_mps is_xpu is_xla is_meta is_sparse is_sparse_csr "
        "is_nested is_quantized is_mkldnn is_mtia is_ipu is_maia is_vulkan".split(),
        "element",
    ),
    **dict.fromkeys(("grad_fn", "is_leaf", "retains_grad"), "input"),
    "grad": "attached",
}
# Bindings that have no schema, and only convert or view their first argument.
_CONVERSIONS = frozenset(
    "T mT H mH real imag data bfloat16 bool byte cdouble cfloat char cpu cuda double float half "
    "int long short to type type_as item tolist xpu".split()
)
# Those that make a tensor from Python data, with the places where that data can be.
_FROM_DATA = {
    **dict.fromkeys(("tensor", "as_tensor", "asarray"), Operation(data=(0, "data", "obj"))),
    "new_tensor": Operation(data=(0, 1, "data")),
}
# The old constructors, which take sizes as ints, or data as a list.
LEGACY_CONSTRUCTORS = (
    *(torch.Tensor, TensorBase.new),
    *[cls for cls in private.TENSOR_CLASSES if not cls.is_sparse],
)
_LEGACY = frozenset(map(id, LEGACY_CONSTRUCTORS))
# They change a tensor's metadata. Their rules let only a new tensor get as far as a node.
RESHAPING = [vars(TensorBase)[name] for name in ("squeeze_", "unsqueeze_", "t_", "transpose_")]
_OF_NEW_TENSORS = frozenset(map(id, (*RESHAPING, TensorBase.requires_grad_)))
_OPERATOR_METHODS = frozenset(
    "__add__ __radd__ __sub__ __mul__ __rmul__ __truediv__ __div__ __mod__ __matmul__ __and__ "
    "__or__ __xor__ __rand__ __ror__ __rxor__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__ "
    "__invert__".split()
)
# The names of all the bindings above, which are operations though no schema says so.
UNSCHEMED = frozenset(
    {*_CONVERSIONS, *_FROM_DATA, *_OPERATOR_METHODS, "new", "requires_grad_"}
    | {method.__name__ for method in RESHAPING}
)
# What torch's operators that are written in Python call by name: in `torch`, or on the tensor.
_RELIES_ON: dict[str, list[tuple[ModuleType | None, str]]] = {
    "__len__": [(None, "dim"), (None, "shape")],
    "__rtruediv__": [(None, "reciprocal"), (None, "__mul__")],
    "__floordiv__": [(torch, "floor_divide")],
    "__rfloordiv__": [(torch, "floor_divide")],
    "__rmod__": [(torch, "remainder")],
    "__rpow__": [(torch, "pow")],
    "__rmatmul__": [(torch, "matmul")],
    "__rlshift__": [(torch, "bitwise_left_shift")],
    "__rrshift__": [(torch, "bitwise_right_shift")],
}
# The C methods that torch gives to `Tensor` under another name.
_ALIASES = {"__pos__": "positive", "__neg__": "neg", "__abs__": "abs", "__itruediv__": "__idiv__"}
_OPAQUE_FUNCTIONS = set(
    private.find_all(
        "autograd.backward autograd.grad Tensor.backward Tensor.register_hook Tensor.__repr__ "
        "Tensor.__format__ Tensor.__deepcopy__ Tensor.__reduce_ex__ Tensor.__array__ "
        "set_default_dtype set_default_device nn.Parameter.__new__ inference_mode.__enter__ "
        "inference_mode.__exit__"
    )
)
# By id, the functions that have no schema, and are described for the rule that records them.
DESCRIBED = {id(subclasses.inner_tensor): subclasses.READS_ATTRIBUTE}
_INTERPRETED_FUNCTIONS = set(map(inspect.unwrap, private.INTERPRETED))
# The code of functions in which Dynamo wraps others. Those round torch's own are interpreted.
WRAPPERS: set[CodeType] = set()
# What an input is guarded by, if it can't be read through DLPack.
_FIELDS = [
    vars(TensorBase)[name] for name in ("dtype", "device", "layout", "requires_grad", "shape")
]
PLAIN_DTYPES = frozenset(
    dtype
    for dtype in vars(torch).values()
    if type(dtype) is torch.dtype and not str(dtype).startswith(("torch.q", "torch.bits"))
)


def _has_mask(index: Any) -> bool:
    return any(
        type(part) is bool or getattr(part, "dtype", None) in (torch.bool, torch.uint8)
        for part in leaves([index])
    )


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def _strides(array: Any) -> tuple[int, ...] | None:
    is_dense = array.layout is torch.strided and not array.is_nested
    return TensorBase.stride(array) if is_dense and private.has_storage(array) else None


def _spec(array: Any) -> ArraySpec | None:
    if array.layout is not torch.strided or array.is_nested or array.is_meta:
        return None
    has_elements = private.has_storage(array) or wrappers.is_live(array)
    if (dtype := array.dtype) not in PLAIN_DTYPES or not has_elements:
        return None
    layout = tuple(array.shape), TensorBase.stride(array)
    fields = "torch", type(array), dtype, *layout, array.device, array.requires_grad, None
    return tuple.__new__(ArraySpec, fields)


def _address(array: Any) -> Hashable:
    array = wrappers.innermost(array)
    is_dense = array.layout is torch.strided
    return TensorBase.untyped_storage(array).data_ptr() if is_dense else id(array)


class Torch(Adapter):
    name = "torch"
    fixed_types = True
    views = ("slice", "transpose", "swapaxes", "moveaxis", "select", "narrow")
    rank_names = ("ndim", "dim", "ndimension")
    size_names = ("shape", "size", "numel", "nelement")
    has_hidden_state = ("requires_grad",)
    member_tables = private.MEMBER_TABLES
    own_call = OWN_CALL
    serialiser = "graphlift.adapters.torch.saving"

    def is_array_type(self, cls: type) -> bool:
        return cls is torch.Tensor or cls is torch.nn.Parameter or subclasses.is_supported(cls)

    def is_subclass(self, cls: type) -> bool:
        return cls is not torch.Tensor and cls is not torch.nn.Parameter

    def is_value_type(self, cls: type) -> bool:
        return any(cls is one for one in VALUE_TYPES)

    def spec(self, array: Any) -> ArraySpec | None:
        return _spec(array) if type(array) in subclasses.PLAIN else subclasses.unseen(_spec, array)

    def claims(self, function: Any) -> bool:
        cls = type(function)
        if cls is BuiltinFunctionType:
            is_variable_function = function.__qualname__.startswith(private.FUNCTION_PREFIX)
            return is_variable_function or function.__module__ in private.NAMESPACES
        if cls is MethodDescriptorType:
            return function.__objclass__ is TensorBase
        return cls is OpOverload or cls is OpOverloadPacket

    def describe(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Operation | None:
        if is_operator(function):
            return describe_operator(function, args, _has_mask, _is_tensor)
        if id(function) in ambient.CHANGES:
            return Operation(stateful=True)
        if id(function) in DESCRIBED:
            return DESCRIBED[id(function)]
        if function is private.make_wrapper:
            return Operation()
        if function is private.make_subclass:
            is_plain = len(args) > 1 and not subclasses.is_wrapper(type(args[1]))
            return Operation(data=(1,)) if is_plain and len(args) + len(kwargs) < 4 else None
        if function is TensorBase.as_subclass:
            is_wrapper = subclasses.is_wrapper(type(args[0])) or subclasses.is_wrapper(args[1])
            return None if is_wrapper else Operation(data=(0,))
        if id(function) in _OF_NEW_TENSORS:
            return Operation(data=(0,), writes=(args[0],))
        if type(function) is OpOverload:
            overload = private.overload_name(function)
            return custom.describe(function.overloadpacket, args, kwargs, overload)
        if type(function) is OpOverloadPacket:
            return custom.describe(function, args, kwargs, None)
        if id(function) in _LEGACY:
            return Operation(data=_places_of((torch.Tensor, list), args, kwargs))
        name = function.__name__
        if name in _FROM_DATA:
            return _FROM_DATA[name]
        if name in _CONVERSIONS:  # An int here is the number of a device.
            return Operation(data=_places_of(torch.Tensor, args, kwargs))
        if name in _OPERATOR_METHODS or function is TensorBase.where:
            return Operation(data=EVERYWHERE)
        return schemas.describe(f"aten::{name}", args, kwargs) if callable(function) else None

    def prim(self, node: Node) -> Prim | None:
        return prims.prim_of(node)

    def metadata_kind(self, name: str) -> str | None:
        return _METADATA.get(name)

    def memory(self, array: Any) -> Hashable:
        if type(array) in subclasses.PLAIN:
            return _address(array)
        inner = next(subclasses.inner_tensors(array), None)
        return id(array) if inner is None else subclasses.unseen(_address, inner)

    def guard(self, source: Source, array: Any, dynamic_dims: Sequence[int]) -> Sequence[Guard]:
        try:
            return [guards.ArrayMatches.like(source, array, dynamic_dims)]
        except TypeError:  # DLPack has no code for its dtype or its device.
            pass
        fields = [(sources.field(source, field), field.__get__(array)) for field in _FIELDS]
        return [
            guards.TypeIs(source, type(array)),
            guards.Equals(sources.computed(_strides, source), _strides(array)),
            *[guards.Equals(*field) for field in fields],
        ]

    def is_own(self, cls: type, name: str, member: Any) -> bool:
        if type(member) in (MethodDescriptorType, BuiltinFunctionType):
            return self.claims(member) and member.__name__ == _ALIASES.get(name, name)
        return is_defined_in(member, ("torch",))

    def relies_on(self, name: str) -> Sequence[tuple[ModuleType | None, str]]:
        return _RELIES_ON.get(name, ())

    def hidden_state(self, name: str, found: Any, array: Any) -> Callable[[Any], Any] | None:
        """A tensor from inference mode may require a gradient, and yet not pass that on."""
        is_inference = TensorBase.is_inference
        if array.requires_grad and (found or is_inference(array)):
            return is_inference  # type: ignore[no-any-return]
        return None

    def write_changes_metadata(self, written: Any, operands: Sequence[Any]) -> bool:
        is_tracked = ambient.is_grad_enabled() and any(one.requires_grad for one in operands)
        return is_tracked and not written.requires_grad

    @staticmethod
    def base(array: Any) -> object:
        return array if (base := private.base_of(array)) is None else base

    def is_handle_type(self, cls: type) -> bool:
        return type(cls).__hash__ is type.__hash__ and cls in HANDLE_TYPES

    def takes_numbers(self, function: Any) -> bool:
        return id(function) not in _LEGACY and getattr(function, "__name__", "") not in _FROM_DATA

    def takes_class(self, function: Any, cls: type) -> bool:
        makers = TensorBase.as_subclass, private.make_subclass, private.make_wrapper
        return any(function is maker for maker in makers) and self.is_array_type(cls)

    def is_parameter(self, array: Any) -> bool:
        return issubclass(type(array), torch.nn.Parameter)

    def is_lazy(self, array: Any) -> bool:
        return bool(TensorBase.is_conj(array) or TensorBase.is_neg(array))

    def synchronise(self, array: Any) -> None:
        if not array.is_cpu:
            torch.accelerator.synchronize(array.device)

    def copy(self, array: Any) -> Any:
        return TensorBase.clone(array)

    def element_bytes(self, array: Any) -> Any:
        if self.is_subclass(type(array)) or _spec(array) is None:
            raise TypeError("it isn't a plain dense tensor")
        memory = bytearray(array.nbytes)
        if memory:
            torch.frombuffer(memory, dtype=array.dtype).view(array.shape).copy_(array.detach())
        return memory

    def forward_method(self, cls: type) -> str | None:
        return "forward" if issubclass(cls, torch.nn.Module) else None

    def saved_state(self, args: Sequence[Any]) -> Callable[[], object] | None:
        generators = [torch.default_generator, *torch.cuda.default_generators]
        generators += [part for part in args if type(part) is torch.Generator]
        states = [(generator, generator.get_state()) for generator in generators]
        return lambda: [generator.set_state(state) for generator, state in states]

    @contextlib.contextmanager
    def warning_always(self) -> Iterator[None]:
        was_on = torch.is_warn_always_enabled()
        try:
            torch.set_warn_always(True)
            yield
        finally:
            if not was_on:  # Otherwise another thread's block may have set it, and reset it since.
                torch.set_warn_always(False)

    def symbolic_shape(self, node: Node, shapes: dict[Node, Any], env: Any) -> Any:
        inference = importlib.import_module("graphlift.adapters.torch.shapes")
        return inference.symbolic_shape(node, shapes, env)

    def marked_dims(self, array: Any) -> dict[int, bool]:
        marks = vars(array)
        if not marks:
            return {}
        return {dim: free for name, free in private.MARKS.items() for dim in marks.get(name, ())}

    def ambient(self) -> Sequence[tuple[Callable[..., Any], tuple[Any, ...]]]:
        return ambient.readings()

    def intercepted(self) -> bool:
        return ambient.intercepted()

    def is_capturable(self) -> bool:
        return not ambient.has_opaque_mode()

    def excludes(self, function: Any, code: CodeType) -> bool:
        if function in _OPAQUE_FUNCTIONS:
            return True
        if code in WRAPPERS:
            return not str(function.__module__).startswith("torch.")
        module = function.__globals__.get("__name__")
        is_opaque = type(module) is str and module.startswith(private.OPAQUE_MODULES)
        if not is_opaque or module in wrappers.MODULES or function in _INTERPRETED_FUNCTIONS:
            return False
        return not f"{module}.{code.co_qualname}".startswith(private.INTERPRETED_SCOPES)


def _places_of(kinds: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[int | str]:
    given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    return [at for at, part in given if isinstance(part, kinds)]


TORCH = Torch()
finder(*_VALUE_TYPES)(instance_attribute)
for _cls in _VALUE_TYPES:
    if _cls is not torch.Size:  # Its sizes may be dynamic: see sizes.py.
        fold_methods(_cls, but="__enter__ __exit__")  # A device's block is a mode.
