"""The guard on an array's metadata."""

from __future__ import annotations

import functools
import math
import sys
import types
import weakref
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from graphlift_native import program_format as op
from graphlift_sources import Source, label

from .guard import Difference, Guard
from .kinds import referent, show_referent
from .lowering import Lowering

_DLPACK_COMPLEX = 5
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", _DLPACK_COMPLEX: "complex"}
_DLPACK_BOOL = 6
_DLPACK_DEVICES = {1: "cpu", 2: "cuda", 8: "metal", 10: "rocm", 14: "oneapi"}
# DLPack has one code for all the signed ints of at most a byte, and one for the unsigned.
_SHARED_CODES = {code | 8 << 8 | 1 << 16 for code in (0, 1)}
_FLAG_NAMES = ("requires_grad", "is_conj", "is_neg")
_C_READERS = (types.GetSetDescriptorType, types.MethodDescriptorType)


class ArrayDescription(NamedTuple):
    """What `ArrayMatches` expects of an array, besides its type."""

    dtype: Any  # A NumPy dtype, or DLPack's as code | bits << 8 | lanes << 16.
    device: int  # DLPack's, as type << 32 | id.
    writeable: bool
    sizes: tuple[int, ...]  # -1 is any size.
    strides: tuple[int, ...]  # In the library's unit. Empty unless they are fixed.
    order: tuple[int, ...]  # Dimensions, innermost first, if it must be dense; or empty.
    unit: int  # The stride of one element.
    flags: tuple[tuple[str, bool], ...]  # What DLPack leaves out: see `_flag_check`.

    def __str__(self) -> str:
        sizes = ", ".join("?" if size < 0 else str(size) for size in self.sizes)
        exact = [name.rpartition(".")[2] for name, _ in self.flags if "." in name]
        parts = [f"{exact[0] if exact else _dtype_name(self.dtype)}[{sizes}]"]
        if self.strides:
            parts.append(f"strides {self.strides}")
        if self.order:
            parts.append(f"dense in order {self.order[::-1]}")
        kind, index = divmod(self.device, 1 << 32)
        if kind != 1:
            parts.append(f"on {_DLPACK_DEVICES.get(kind, f'device type {kind}')}:{index}")
        if not self.writeable:
            parts.append("read-only")
        return ", ".join(parts + [name for name, value in self.flags if value and "." not in name])


def _dtype_name(dtype: Any) -> str:
    if type(dtype) is not int:
        return str(dtype)
    code, bits = dtype & 0xFF, dtype >> 8 & 0xFF
    if code == _DLPACK_BOOL:
        return "bool"
    return f"{_DLPACK_KINDS.get(code, f'dlpack{code}_')}{bits}"


_readers: dict[int, dict[str, Any]] = {}  # By the id of a class that is alive.


def _flag_readers(cls: type) -> dict[str, Any]:
    """Each flag's C getter or method, past any override written in Python."""
    readers = _readers.get(id(cls))
    if readers is None:
        readers = {}
        for name in (*_FLAG_NAMES, "dtype"):
            for owner in cls.__mro__:
                if type(reader := vars(owner).get(name)) in _C_READERS:
                    readers.setdefault(name, reader)
        weakref.finalize(cls, _readers.pop, id(cls), None).atexit = False
        _readers[id(cls)] = readers
    return readers


def _read_flags(array: object, asked: Container[str]) -> tuple[tuple[str, bool], ...]:
    """Those that are set, and those of `asked` that aren't."""
    flags = []
    for name, reader in _flag_readers(type(array)).items():
        value = reader(array) if callable(reader) else reader.__get__(array)
        if name == "dtype":
            if name in asked and _dtype_named(str(value)) is value:
                flags.append((str(value), True))
        elif value or name in asked:
            flags.append((name, value))
    return tuple(flags)


def _dtype_named(name: str) -> object:
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(module), "__dict__", {}).get(attribute)


def _flag_check(cls: type, name: str, value: bool) -> tuple[Any, object]:
    """A flag's reader, and what it must give. It is named after its reader, or after a dtype."""
    readers = _flag_readers(cls)
    reader, wanted = (
        (readers.get("dtype"), _dtype_named(name)) if "." in name else (readers.get(name), value)
    )
    if reader is None or wanted is None:
        raise ValueError(f"{label(cls)} has no array flag {name!r}")
    return reader, wanted


@functools.lru_cache(maxsize=256)
def _dense_order(sizes: tuple[int, ...], strides: tuple[int, ...], unit: int) -> tuple[int, ...]:
    """The dimensions from innermost to outermost if the array is dense, otherwise ()."""
    row_major = tuple(reversed(range(len(sizes))))
    if 0 in sizes:
        return row_major
    for order in (row_major, row_major[::-1], tuple(sorted(row_major, key=strides.__getitem__))):
        stride = unit
        for dim in order:
            if sizes[dim] != 1 and strides[dim] != stride:
                break
            stride *= sizes[dim]
        else:
            return order
    return ()


def _free_sizes(sizes: Sequence[int], dynamic_dims: Sequence[int]) -> tuple[int, ...]:
    freed = list(sizes)
    for dim in dynamic_dims:
        if not -len(sizes) <= dim < len(sizes):
            raise ValueError(f"dynamic dimension {dim} is out of range for rank {len(sizes)}")
        freed[dim] = -1
    return tuple(freed)


def describe_array(array: object, dynamic_dims: Iterable[int] = ()) -> ArrayDescription:
    """The description that `array` matches. TypeError if its metadata can't be read."""
    try:
        dtype, device, writeable, sizes, strides, unit = op.describe_array(array)
    except MemoryError:
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise TypeError(f"can't guard this {label(type(array))} as an array: {cause}") from error
    dynamic = tuple(dynamic_dims)
    order = _dense_order(sizes, strides, unit)
    flags: tuple[tuple[str, bool], ...] = ()
    if type(dtype) is int:
        # A lazily conjugated or negated view looks plain to DLPack, and asking releases the GIL.
        # Public operations negate only the imaginary parts of a complex array, which are never
        # dense beyond one element; so the usual real, dense array is not asked on every call.
        usual = order and not dynamic and math.prod(sizes) > 1
        asked: tuple[str, ...] = ("requires_grad",) if usual else ("requires_grad", "is_neg")
        if dtype in _SHARED_CODES:
            asked += ("dtype",)
        flags = _read_flags(array, _FLAG_NAMES if dtype & 0xFF == _DLPACK_COMPLEX else asked)
    if dynamic:
        sizes = _free_sizes(sizes, dynamic)
        return ArrayDescription(dtype, device, writeable, sizes, (), order, unit, flags)
    return ArrayDescription(dtype, device, writeable, sizes, strides, (), unit, flags)


class ArrayMatches(Guard):
    """An array has this exact type and this metadata. Its data is not looked at."""

    __slots__ = ("_reference", "description")

    def __init__(self, source: Source, cls: type, description: Sequence[Any]) -> None:
        self.source = source
        if type(description) is not ArrayDescription:
            description = ArrayDescription(*description)
        self.description = description
        for flag in description.flags:
            _flag_check(cls, *flag)
        self._reference = reference = weakref.ref(cls)
        dtype_class = type(self.description.dtype)  # NumPy's long and longlong compare equal.
        self.key = (ArrayMatches, source, id(reference), dtype_class, self.description)

    @classmethod
    def like(
        cls, source: Source, example: object, dynamic_dims: Iterable[int] = ()
    ) -> ArrayMatches:
        """The guard that `example` passes, with the sizes of `dynamic_dims` left free."""
        return cls(source, type(example), describe_array(example, dynamic_dims))

    def arguments(self) -> tuple[Any, ...]:
        return self.source, referent(self._reference), tuple(self.description)

    def emit(self, program: Lowering) -> None:
        *pattern, flags = self.description
        program.check(op.ARRAY, self.source, (program.watch(self._reference), *pattern))
        cls = self._reference()
        if cls is None:
            return
        for flag in flags:
            reader, value = _flag_check(cls, *flag)
            opcode = op.APPLY if callable(reader) else op.FIELD
            program.check_derived(self.source, opcode, reader, value)

    def restrided_dims(self, array: object) -> list[int]:
        """The dimensions whose strides alone differ, if freeing them would admit both arrays."""
        old = self.description
        try:
            new = describe_array(array)
        except TypeError:
            return []
        if not old.strides or new.sizes != old.sizes or _kind_of_array(old) != _kind_of_array(new):
            return []
        if len({_dense_order(one.sizes, one.strides, one.unit) for one in (old, new)}) > 1:
            return []
        return [dim for dim, stride in enumerate(old.strides) if stride != new.strides[dim]]

    def expected(self) -> str:
        return f"{show_referent(self._reference)} {self.description}"

    def found(self, values: Sequence[Any]) -> str:
        kind = type(values[0])
        if kind is not self._reference():
            return f"a value of type {label(kind)}"
        try:
            return f"{label(kind)} {describe_array(values[0])}"
        except TypeError:
            return f"a {label(kind)} whose metadata can't be read"

    def difference(self, values: Sequence[Any]) -> Difference:
        """The layout follows from the sizes as a rule, so it is shown only if it alone differs."""
        whole, kind = super().difference(values), type(values[0])
        if kind is not self._reference():
            return whole._replace(aspect="type")
        try:
            old, new = self.description, describe_array(values[0])
        except TypeError:
            return whole._replace(aspect="metadata")
        is_same_kind = _kind_of_array(old) == _kind_of_array(new)
        if is_same_kind and all(a in (b, -1) for a, b in zip(old.sizes, new.sizes, strict=True)):
            return whole._replace(aspect="metadata")
        texts = [f"{label(kind)} {one._replace(strides=(), order=())}" for one in (old, new)]
        return Difference("sizes" if is_same_kind else "metadata", (texts[0],), (texts[1],))


def _kind_of_array(array: ArrayDescription) -> tuple[object, ...]:
    """All but its sizes and layout."""
    flags = [name for name, value in array.flags if value]
    return array.dtype, len(array.sizes), array.device, array.writeable, flags
