"""Running a model on the library's arrays."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from graphlift.extend import ArraySpec, SideExit
from graphlift_onnxruntime.model import overflows_float32


class Session:
    def __init__(self, model: onnx.ModelProto, results: Sequence[ArraySpec]) -> None:
        options = onnxruntime.SessionOptions()
        # Its rewrites aren't exact: it drops `+ 0.0`, which changes the sign of a zero.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4  # If it fails, the library raises its own error.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self._names, self._results = [one.name for one in model.graph.input], results

    def __call__(self, *args: Any) -> list[Any]:
        feed = dict(zip(self._names, map(to_numpy, args), strict=True))
        has_doubt, *values = self._session.run(None, feed)
        if has_doubt:
            raise SideExit
        return list(map(from_numpy, values, self._results))


def to_numpy(arg: Any) -> np.ndarray:
    if (type(arg) is int and arg.bit_length() > 63) or (
        type(arg) is float and overflows_float32(arg)
    ):
        raise SideExit
    return arg.numpy(force=True) if hasattr(arg, "numpy") else np.asarray(arg)


def from_numpy(value: np.ndarray, spec: ArraySpec) -> Any:
    """An array that owns its memory, and is laid out as the library's result would be."""
    order = spec.axis_order
    if spec.library == "torch":
        torch = sys.modules["torch"]
        result = torch.empty_permuted(value.shape, order, dtype=spec.dtype, device="cpu")
        return result.copy_(torch.from_numpy(value))
    if spec.type is not np.ndarray:
        return spec.type(value[()])
    like = np.empty([2] * len(order), bool).transpose(np.argsort(order))
    result = np.empty_like(like, spec.dtype, shape=value.shape)
    result[...] = value
    return result
