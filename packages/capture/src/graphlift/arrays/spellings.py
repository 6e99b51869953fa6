"""Binding a library's call to a prim, and the spellings that most libraries share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphlift.arrays.operations import operator_name
from graphlift.ir import Node, Prim, ScalarSpec
from graphlift.ir.prims import PRIMS, REQUIRED, Trait, parse_operands


class Spellings:
    """One library's names for prims.

    `synonyms` gives the operands that its keywords stand for, as "keyword:operand". `neutral` lists
    its keywords that change no shape.
    """

    def __init__(self, synonyms: str, neutral: str, base: Spellings | None = None) -> None:
        self._synonyms = dict(pair.split(":") for pair in synonyms.split())
        self._neutral = set(neutral.split())
        self._table: dict[str, tuple[str, list[str], dict[str, Any]]] = {}
        if base is not None:
            self._synonyms = base._synonyms | self._synonyms
            self._neutral |= base._neutral
            self._table |= base._table

    def __contains__(self, name: str) -> bool:
        return name in self._table

    def spells(self, name: str) -> bool:
        """Whether the name has a prim that tells more than a type."""
        return name in self._table and self._table[name][0] != "typed"

    def add(self, names: str, prim: str | None = None, parameters: str | None = None) -> None:
        """Each name spells `prim`, or the prim of its own name.

        `parameters` lists the positional ones, if they aren't just the prim's operands. "*shape"
        takes the remaining arguments, and "rank=2" presets an operand that the call doesn't give.
        """
        for name in names.split():
            given = parse_operands(parameters or " ".join(PRIMS[prim or name].defaults))
            preset = {key: value for key, value in given.items() if value is not REQUIRED}
            self._table[name] = prim or name, [key for key in given if key not in preset], preset

    def add_typed(self, names: str, parameters: str | None = None) -> None:
        """Vouch for just the class, dtype and rank, under those names that spell nothing else."""
        self.add(" ".join(name for name in names.split() if name not in self), "typed", parameters)

    def bind(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Prim | None:
        """None if the name has no prim, or the arguments don't fit it."""
        if name == "[]":
            name, args = _indexing(*args)
        if name not in self._table:
            return None
        prim, positional, preset = self._table[name]
        defaults, sequences, traits = PRIMS[prim]
        given: dict[Any, Any] = dict(zip(positional, args, strict=False))
        if positional and positional[-1][0] == "*" and len(rest := args[len(positional) - 1 :]):
            del given[positional[-1]]
            given[positional[-1][1:]] = rest[0] if len(rest) == 1 else rest
        else:
            given.update(list(enumerate(args))[len(positional) :])
        for key, value in kwargs.items():
            key = key if key in defaults else self._synonyms.get(key, key)
            if given.setdefault(key, value) is not value:
                return None
        operands = {key: given.pop(key, preset.get(key, value)) for key, value in defaults.items()}
        for key in sequences:
            if (value := operands[key]) is not None and value is not REQUIRED:
                operands[key] = tuple(value) if type(value) in (tuple, list) else (value,)
                if any(type(item) not in (int, Node) for item in operands[key]):
                    return None
        if any(value is REQUIRED for value in operands.values()):
            return None
        if self._neutral.issuperset(given):
            traits |= Trait.OPEN
        return Prim(prim, operands, given, traits)


def spelling_of(node: Node) -> tuple[str, Sequence[Any]]:
    """The name of the operator, attribute, method or function; and its arguments."""
    target, args = node.target, node.args
    if target is getattr:
        return args[1], args[:1]
    name = target if type(target) is str else operator_name(target)
    return name or getattr(target, "__name__", ""), args


def _indexing(array: Any, index: Any, *value: Any) -> tuple[str, Sequence[Any]]:
    parts = index if type(index) is tuple else (index,)
    is_basic = all(
        type(part) in (int, slice, type(None), type(...))
        or (type(part) is Node and part.facts.is_typed and _is_int(part.example))
        for part in parts
    )
    prim = "assign_" * len(value) + ("slice" if is_basic else "index")
    return f"[{prim}]", (array, parts, *value)


def _is_int(example: Any) -> bool:
    return type(example) is ScalarSpec and example.type is int


# Names that NumPy, the array API standard and torch use alike, where they have them.
COMMON = Spellings(
    "a:x x1:x x2:y b:y a_min:min a_max:max newshape:shape reps:counts pad_width:widths N:rows "
    "M:columns indices_or_sections:sections",
    "out dtype device order copy casting subok like ddof correction initial kind stable descending "
    "optimize endpoint k mode where mean",
)
for _name, _definition in PRIMS.items():
    if Trait.ELEMENTWISE in _definition.traits:
        COMMON.add(_name, None, " ".join([*_definition.defaults, "out"]))
for _name in ("slice", "index", "assign_slice", "assign_index"):
    COMMON.add(f"[{_name}]", _name)
COMMON.add("abs", "absolute")
COMMON.add("conj", "conjugate")
COMMON.add("pow", "power")
COMMON.add("astype", "cast", "x dtype")
COMMON.add("copy real imag flip roll item diff linspace repeat moveaxis unstack take pad")
COMMON.add("expand_dims swapaxes concatenate stack vstack hstack matmul dot outer map_pairs")
COMMON.add("round around nan_to_num sinc", "same_shape")
COMMON.add("fliplr flipud", "flip")
COMMON.add("sum prod mean std var min max any all argmin argmax cumsum cumprod", None, "x axis")
COMMON.add("amin", "min", "x axis")
COMMON.add("amax", "max", "x axis")
COMMON.add("median ptp nansum nanprod nanmean nanstd nanvar nanmin nanmax", "reduce", "x axis")
COMMON.add("count_nonzero", "reduce", "x axis")
COMMON.add("norm", None, "x ord axis keepdims")
COMMON.add("sort argsort", None, "x axis")
COMMON.add("zeros ones empty", None, "shape dtype order")
COMMON.add("full", None, "shape fill_value dtype order")
COMMON.add("zeros_like ones_like empty_like", None, "x dtype order")
COMMON.add("full_like", None, "x fill_value dtype order")
COMMON.add("array asarray asanyarray", "array", "x dtype order")
COMMON.add("arange", None, "start stop step dtype")
COMMON.add("eye", None, "rows columns k dtype")
COMMON.add("identity", "eye", "rows dtype")
COMMON.add("reshape broadcast_to", None, "x *shape")
COMMON.add("ravel flatten", "flatten", "x order")
COMMON.add("squeeze", None, "x *axis")
COMMON.add("transpose permute_dims T", "transpose", "x *axes")
COMMON.add("mT matrix_transpose", "swapaxes", "x")
COMMON.add("tile", None, "x *counts")
COMMON.add("split array_split", "split_at")
COMMON.add("concat", "concatenate")
COMMON.add("einsum", None, "equation *arrays")

# The names of the array API standard and of NumPy, which it follows.
STANDARD = Spellings("", "", COMMON)
STANDARD.add_typed(
    "acos acosh asin asinh atan atan2 atanh bitwise_invert bitwise_left_shift bitwise_right_shift "
    "copysign cosh hypot logaddexp nextafter sign signbit sinh trunc broadcast_arrays meshgrid "
    "cumulative_prod cumulative_sum nonzero searchsorted tensordot vecdot cholesky det diagonal "
    "eigh eigvalsh inv matrix_norm qr slogdet solve svd svdvals trace vector_norm unique_all "
    "unique_counts unique_inverse unique_values"
)
STANDARD.add_typed("tril triu", "x k")
STANDARD.add_typed("take_along_axis", "x indices axis")
STANDARD.add_typed("fft ifft rfft irfft hfft ihfft", "x length axis")
STANDARD.add_typed("fftn ifftn rfftn irfftn", "x shape axes")
STANDARD.add_typed("fftshift ifftshift", "x axes")
STANDARD.add_typed("fftfreq rfftfreq", "length")
