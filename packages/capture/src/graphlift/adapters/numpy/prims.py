"""NumPy's calls as prims, with the dtypes in which they compute."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from graphlift.adapters.numpy import tables
from graphlift.arrays.operations import is_operator
from graphlift.arrays.spellings import COMMON, STANDARD, Spellings, spelling_of
from graphlift.ir import Node, Prim, Trait, element_type, nodes_in

_MACHINE_TYPES = "?bBhHiIlLqQfdFD"
_DATA = ("condition", "x", "y", "min", "max", "value")  # the operands that are converted
_BOOL = np.dtype(bool)
_CHOICES = ("maximum", "minimum", "clip")


# A function is spelled by its path in the tables, so `emath.sqrt` isn't `sqrt`.
_TABLE = Spellings("size:shape", "", STANDARD)
_TABLE.add("cross", None, "x y")
_typed = _TABLE.add_typed
_typed(
    "allclose angle append argwhere array_equal array_equiv ascontiguousarray asfortranarray "
    "atleast_1d atleast_2d atleast_3d block choose column_stack compress convolve correlate "
    "digitize dstack ediff1d extract fft.fft2 fft.ifft2 fft.irfft2 fft.rfft2 fix flatnonzero "
    "gradient i0 inner interp intersect1d iscomplex isin isneginf isposinf isreal ix_ kron lexsort "
    "linalg.cross linalg.multi_dot packbits ravel_multi_index select setdiff1d setxor1d trapezoid "
    "union1d unique unpackbits unwrap vdot view number where.mask ufunc.gufunc"
)
_typed("average nanargmax nanargmin nancumprod nancumsum nanmedian", "x axis")
_typed("ufunc.reduce ufunc.accumulate", "x axis")
_typed("ufunc.reduceat", "x indices axis")
_typed("percentile quantile", "x q axis")
_typed("diag diagflat rot90", "x k")
_typed("partition argpartition", "x k axis")
_typed("delete", "x index axis")
_typed("insert", "x index value axis")
_typed("hsplit vsplit dsplit", "x sections")
_typed("resize", "x shape")
_typed("unravel_index", "indices shape")
_typed("lib.stride_tricks.sliding_window_view", "x shape axis")
_typed("bartlett blackman hamming hanning kaiser", "value")  # It is converted to an array.
_typed("diag_indices", "length")
_typed("tril_indices triu_indices", "rows k columns")
_typed("tri", "rows columns k")
_typed("vander", "x columns")
_typed("indices", "shape")
_typed("logspace geomspace", "start stop num")
_typed("grid", "arguments")
_typed("random.rand random.randn", "_ *shape")
_typed("random.permutation", "_ stop")
for _name, _count in tables.DRAWS.items():
    _typed(f"random.{_name}", " ".join(["_", *[f"_{at}" for at in range(_count)], "shape"]))
# Those functions of `linalg` and `fft` that mean what the standard's names do.
_ALIKE = {
    f"{module}.{name}": name
    for module, names in {
        "linalg": "norm matmul outer matrix_transpose cholesky det diagonal eigh eigvalsh inv "
        "matrix_norm qr slogdet solve svd svdvals tensordot trace vecdot vector_norm",
        "fft": "fft ifft rfft irfft hfft ihfft fftn ifftn rfftn irfftn fftshift ifftshift fftfreq "
        "rfftfreq",
    }.items()
    for name in names.split()
}


def prim_of(node: Node, function: str | None) -> Prim | None:
    """`function` is the name in NumPy's tables, if the target has one."""
    (name, args), kwargs = spelling_of(node), node.kwargs
    target, ufunc = node.target, None
    if type(target) is np.ufunc:
        ufunc, is_known = target, vars(np).get(name) is target and name in COMMON
        if ufunc.signature is None and (not is_known or "where" in kwargs):
            name, args = "map", ((*args[: ufunc.nin], kwargs.get("where")), *args[ufunc.nin :])
        elif not is_known:
            name, ufunc = "ufunc.gufunc", None
    elif function == "isclose":
        name, args, kwargs = "map", [(*args, *kwargs.values())], {}
    elif function == "where" and len(args) == 1:
        name = "where.mask"
    elif type(getattr(target, "__self__", None)) is np.ufunc:
        name = "map_pairs" if name == "outer" else f"ufunc.{name}"
    elif function is not None:
        name = _ALIKE.get(function, function)
    elif is_operator(target):
        ufunc = vars(np).get(name)
    elif type(target) is type:
        name = "number"
    elif node.op != "call_method" and target is not getattr:
        return None
    prim = _TABLE.bind(name, args, kwargs)
    if prim is None or prim.name in ("typed", "cross"):
        return prim
    is_masked = Trait.ELEMENTWISE in prim.traits and "where" in prim.options
    if (is_masked and prim.name != "map") or prim.options.get("optimize", False) is not False:
        return None  # The mask broadcasts too; and the path of an einsum decides a result's class.
    prim = prim._replace(dtypes=_dtypes(node, prim, ufunc))
    if ufunc is not None and not _is_checked_power(node, prim):
        return prim._replace(traits=prim.traits | Trait.TOTAL)
    if prim.name == "assign_slice" and _is_checked_store(**prim.operands):
        return prim._replace(traits=prim.traits & ~Trait.TOTAL)
    return prim


def _is_checked_power(node: Node, prim: Prim) -> bool:
    """A negative power of an int is an error."""
    is_float = getattr(_element(node), "kind", "i") in "fc"
    return prim.name == "power" and not is_float and bool(nodes_in(prim.operands["y"]))


def _is_checked_store(x: Any, index: Any, value: Any) -> bool:
    """A single number is checked against the range of an int; an array is not."""
    is_array = bool(getattr(getattr(value, "example", None), "shape", ()))
    return bool(nodes_in(value)) and not is_array and getattr(_element(x), "kind", "i") not in "fc"


def _element(operand: Any) -> Any:
    """A machine dtype; or int, float or complex for a Python number, which promotes weakly."""
    element = element_type(operand)
    if isinstance(element, np.dtype):
        return element if element.isnative and element.char in _MACHINE_TYPES else None
    if type(operand) is Node and not operand.facts.is_typed:
        return None
    return _BOOL if element is bool else element if element in (int, float, complex) else None


def _dtypes(node: Node, prim: Prim, ufunc: Any) -> tuple[Any, ...] | None:
    if prim.name == "map_pairs" or prim.options.keys() - {
        "out",
        "dtype" if prim.name == "cast" else "out",
    }:
        return None
    operands, writes = prim.operands, node.copies_of(node.facts.declared.writes)
    arrays: Any = operands.get("arrays")
    data = (
        arrays if type(arrays) in (tuple, list) else [operands[k] for k in operands if k in _DATA]
    )
    elements, stored = list(map(_element, data)), _element(writes[0] if writes else node)
    if not data or any(element is None for element in (*elements, stored)):
        return None
    if prim.name in _CHOICES and not _breaks_ties_as_usual(prim, stored):
        return None
    if ufunc is not None:
        try:
            dtypes = ufunc.resolve_dtypes((*elements, None))
        except TypeError:
            return None
        if len(set(dtypes[:-1])) > 1 or dtypes[0].char not in _MACHINE_TYPES:
            return None
    elif not isinstance(stored, np.dtype) or (writes and "value" not in operands):
        return None  # With `out`, it computes in a dtype that no result shows.
    elif prim.name == "conjugate":
        return None  # The method returns a real array itself.
    else:
        first = {"where": _BOOL, "argmax": elements[0], "argmin": elements[0]}.get(
            prim.name, stored
        )
        dtypes = (np.dtype(first), *[stored] * len(elements))
    casts = zip((*elements, dtypes[-1]), (*dtypes[:-1], stored), strict=True)
    is_as_recorded = bool(writes) or dtypes[-1] == stored
    return dtypes if is_as_recorded and all(_is_portable(*pair) for pair in casts) else None


def _breaks_ties_as_usual(prim: Prim, stored: Any) -> bool:
    """Between two zeros, `maximum` and `minimum` give the second, and `clip` its first operand."""
    if np.dtype(stored).kind != "f":
        return True
    bounds = [prim.operands[name] for name in ("min", "max") if name in prim.operands]
    has_array = any(getattr(one.example, "shape", ()) for one in nodes_in(bounds))
    return not has_array and _ties_are_usual(prim.name)


@functools.cache
def _ties_are_usual(name: str) -> bool:
    """That depends on the processor, and on NumPy's version."""
    for zero, dtype in itertools.product((0.0, -0.0), "fd"):
        x = np.full(37, zero, dtype)
        found = np.clip(x, -zero, -zero) if name == "clip" else getattr(np, name)(-x, zero)
        if found.tobytes() != x.tobytes():
            return False
    return True


def _is_portable(source: Any, target: Any) -> bool:
    """Whether compilers cast as NumPy does. From a float to an int, the processor decides."""
    kind = np.dtype(source).kind
    return kind in "biu" or target.kind in ("c" if kind == "c" else "bfc")
