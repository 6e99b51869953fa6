"""An adapter for any library that follows the Python array API standard.

It relies on nothing but the standard. That leaves open whether a result is a view, so all of a
library's arrays count as sharing memory.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import CodeType, ModuleType
from typing import Any

from graphlift.arrays.adapter import Adapter
from graphlift.arrays.bindings import function_of
from graphlift.arrays.operations import Operation, describe_operator, is_operator, leaves
from graphlift.arrays.provenance import original
from graphlift.introspection import peek_member
from graphlift.ir import ArraySpec

# Functions whose result's metadata follows from their arguments' metadata, by how many leading
# arguments are only data.
_STATIC = {
    0: "arange empty eye ones zeros fft.fftfreq fft.rfftfreq",
    1: "abs acos acosh all any argmax argmin argsort asarray asin asinh astype atan atanh "
    "bitwise_invert broadcast_to ceil concat conj cos cosh count_nonzero cumulative_prod "
    "cumulative_sum diff empty_like exp expand_dims expm1 flip floor imag isfinite isinf isnan log "
    "log10 log1p log2 logical_not matrix_transpose max mean min moveaxis negative ones_like "
    "permute_dims positive prod real reciprocal repeat reshape roll round sign signbit sin sinh "
    "sort sqrt square squeeze stack std sum tan tanh tile tril triu trunc unstack var zeros_like "
    "fft.fft fft.ifft fft.fftn fft.ifftn fft.rfft fft.irfft fft.rfftn fft.irfftn fft.hfft "
    "fft.ihfft fft.fftshift fft.ifftshift linalg.cholesky linalg.det linalg.diagonal linalg.eigh "
    "linalg.eigvalsh linalg.inv linalg.matrix_norm linalg.matrix_power linalg.matrix_rank "
    "linalg.matrix_transpose linalg.pinv linalg.qr linalg.slogdet linalg.svd linalg.svdvals "
    "linalg.trace linalg.vector_norm",
    2: "add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor "
    "copysign divide equal floor_divide full_like greater greater_equal hypot less less_equal "
    "linspace logaddexp logical_and logical_or logical_xor matmul maximum minimum multiply "
    "nextafter not_equal pow remainder searchsorted subtract take take_along_axis tensordot "
    "vecdot linalg.cross linalg.matmul linalg.outer linalg.solve linalg.tensordot linalg.vecdot",
    3: "clip where",
    32: "broadcast_arrays meshgrid",
}
_SIZED_BY_DATA = "nonzero unique_all unique_counts unique_inverse unique_values"
_METADATA = {
    **dict.fromkeys(("shape", "ndim", "size"), "shape"),
    **dict.fromkeys(("dtype", "device", "__array_namespace__"), "element"),
}
# The standard has only functions. Where a library has these as methods too, they mean the same.
_METHODS = (
    "abs all any argmax argmin astype cos exp item log max mean min prod reshape sin sqrt square "
    "squeeze std sum transpose var"
).split()
_OF_ONE_ARRAY = Operation(data=(0,))


class ArrayApi(Adapter):
    """`library` is the namespace. Its arrays are its own classes with `__array_namespace__`."""

    warns = True

    def __init__(self, library: ModuleType) -> None:
        self.name = library.__name__.partition(".")[0]
        self._library = library
        self._bool = library.bool if hasattr(library, "bool") else library.bool_  # NumPy's old name
        dtypes = [getattr(library, name, None) for name in ("bool", "int64", "float32", "float64")]
        self._value_types = {type(dtype) for dtype in dtypes if dtype is not None} - {type}
        if hasattr(library, "__array_namespace_info__"):
            self._value_types.add(type(library.__array_namespace_info__().default_device()))
        operations = {"full": Operation(data=(1, "fill_value"))}
        for count, names in _STATIC.items():
            data = (*range(count), "min", "max")
            operations |= dict.fromkeys(names.split(), Operation(data=data))
        for name in _SIZED_BY_DATA.split():
            operations[name] = Operation(static=False, fixed_count=True)
        self._functions: dict[int, tuple[Any, Operation]] = {}  # held, so that ids stay theirs
        for name, operation in operations.items():
            if (function := original(library, name)) is not None:
                self._functions[id(function)] = function, operation
        self._types: set[type] = set()

    def is_array_type(self, cls: type) -> bool:
        if peek_member(cls, "__array_namespace__") is None:
            return False
        if str(cls.__module__).partition(".")[0] != self.name:  # The program's own subclass.
            return False
        if cls not in self._types:
            for name in ("T", "mT", *_METADATA, *_METHODS):
                member = peek_member(cls, name)
                if member is not None and self.is_own(cls, name, member):
                    for function in (member, function_of(member)):
                        self._functions[id(function)] = function, _OF_ONE_ARRAY
            self._types.add(cls)
        return True

    def is_value_type(self, cls: type) -> bool:
        return cls in self._value_types and cls.__hash__ is not None

    def spec(self, array: Any) -> ArraySpec | None:
        shape = tuple(array.shape)
        if not all(type(size) is int for size in shape):  # A lazy array may not know its sizes.
            return None
        device = getattr(array, "device", None)
        return ArraySpec(self.name, type(array), array.dtype, shape, (), device)

    def claims(self, function: Any) -> bool:
        return id(function) in self._functions

    def describe(
        self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Operation | None:
        if is_operator(function):
            return describe_operator(
                function, args, self._has_mask, lambda value: self.is_array_type(type(value))
            )
        known = self._functions.get(id(function))
        # `out` isn't in the standard, but a library may have it.
        if known is None or "out" in kwargs:
            return None
        has_out = known[1] is _OF_ONE_ARRAY and any(map(self.is_array_type, map(type, args[1:])))
        return None if has_out else known[1]

    def metadata_kind(self, name: str) -> str | None:
        return _METADATA.get(name)

    def memory(self, array: Any) -> Hashable:
        return self.name

    def copy(self, array: Any) -> Any:
        return self._library.asarray(array, copy=True)

    def excludes(self, function: Any, code: CodeType) -> bool:
        return str(function.__globals__.get("__name__")).partition(".")[0] == self.name

    def _has_mask(self, index: Any) -> bool:
        arrays = (part for part in leaves([index]) if self.is_array_type(type(part)))
        return bool in map(type, leaves([index])) or any(one.dtype == self._bool for one in arrays)
