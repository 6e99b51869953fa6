"""Writing an ONNX model. A value of the model is known by its name, and a dtype by NumPy's name."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphlift.extend import ArraySpec, Node, element_type

FLOATS = ("float32", "float64")
NUMBERS = ("int64", *FLOATS)
_DTYPES = {name: name for name in ("bool", *NUMBERS)} | {int: "int64", float: "float64"}
_PLAIN_ARRAYS = ("numpy", "torch", "torch.nn.parameter")  # the modules of their classes


class Unsupported(Exception):
    """The library must run this operation."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def dtype_of(operand: Any) -> str:
    """Of a node, or of a Python number."""
    element = element_type(operand)
    is_number = element is int or element is float
    name = "bool" if element is bool else str(element).removeprefix("torch.")
    require(is_number or name in _DTYPES)
    return _DTYPES[element if is_number else name]


def is_array(operand: Any) -> bool:
    return type(operand) is Node and type(operand.example) is ArraySpec


def rank_of(operand: Any) -> int:
    return len(operand.example.shape) if is_array(operand) else 0


def overflows_float32(number: Any) -> bool:
    """For such a number, some operations raise an error and others give an infinity."""
    return 3.4e38 < abs(number) < math.inf


def onnx_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Model:
    """`model.Add(x, y)` adds that ONNX operator, and gives the name of its result."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        self._inputs = inputs
        self._operators: list[onnx.NodeProto] = []
        self._doubts: list[str] = []
        self._names: dict[Node, str] = {}
        for at, node in enumerate(inputs):
            self.define(node, f"input{at}")

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return functools.partial(self._add, operator)

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self._operators)}"
        self._operators.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def define(self, node: Node, name: str) -> None:
        dtype_of(node)
        if is_array(node):
            spec = node.example
            require(spec.type.__module__ in _PLAIN_ARRAYS and str(spec.device) == "cpu")
            require(0 not in spec.example_shape)
        self._names[node] = name

    def value(self, operand: Any, dtype: str | None = None) -> str:
        """A node or a Python number, converted to `dtype`."""
        own = dtype_of(operand)
        dtype = dtype or own
        require(not (own in FLOATS and dtype == "int64"))  # The processor decides what NaN becomes.
        if type(operand) is Node:
            return self._names[operand] if own == dtype else self.cast(self._names[operand], dtype)
        require(own != "int64" or operand.bit_length() < 64)
        require(dtype != "float32" or not overflows_float32(operand))
        return self.Constant(value=numpy_helper.from_array(np.array(operand).astype(dtype)))

    def cast(self, name: str, dtype: str) -> str:
        return self.Cast(name, to=onnx_type(dtype))

    def ints(self, items: Sequence[Any]) -> str:
        """A vector of ints, each of which is a constant or a node."""
        require(all(element_type(item) is int for item in items))
        if all(type(item) is int for item in items):
            require(all(item.bit_length() < 64 for item in items))
            return self.Constant(value=numpy_helper.from_array(np.array(items, np.int64)))
        vectors = [self.Unsqueeze(self.value(item), self.ints([0])) for item in items]
        return self.Concat(*vectors, axis=0)

    def doubt(self, condition: str) -> None:
        """In a call where any element of `condition` is true, the library runs the whole part."""
        self._doubts.append(self.ReduceMax(self.cast(condition, "uint8"), keepdims=0))

    def finish(self, outputs: Sequence[Node]) -> onnx.ModelProto:
        """The model's first output tells whether it has a doubt."""
        doubts = [self.cast(name, "bool") for name in self._doubts]
        names = [functools.reduce(self.Or, doubts, self.value(False)), *map(self.value, outputs)]
        results = [helper.make_empty_tensor_value_info(self.Identity(name)) for name in names]
        inputs = [
            helper.make_tensor_value_info(
                self.value(node), onnx_type(dtype_of(node)), [None] * rank_of(node)
            )
            for node in self._inputs
        ]
        graph = helper.make_graph(self._operators, "part", inputs, results)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
