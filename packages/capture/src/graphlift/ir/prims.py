"""The table of prims: one name and one list of operands for each operation that passes know.

A library spells an operation in many ways: `a + b`, `np.add(a, b)`, `b.__radd__(a)`. Its adapter
maps each *spelling* to a prim, so a shape rule or a compiler meets only `add(x, y)`. The table is
an allowlist. An operation without a prim still runs exactly, as the library's own call.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Mapping
from typing import Any, NamedTuple


class Trait(enum.Flag):
    ELEMENTWISE = enum.auto()  # it broadcasts its operands, and works on each element alone
    REDUCTION = enum.auto()  # it combines the elements along `axis`
    FRESH = enum.auto()  # its result shares no memory with an operand that it doesn't write
    TOTAL = enum.auto()  # for operands of fixed types, it fails on every call or on none
    OPEN = enum.auto()  # it has further arguments, none of which changes the result's shape
    TYPED = enum.auto()  # its result's class, dtype and rank don't depend on its operands' sizes
    TYPED_BY_RULE = enum.auto()  # they do, but only as its shape rule decides, and so guards


class Prim(NamedTuple):
    """An operation under its canonical name, with its arguments bound to the prim's operands."""

    name: str
    operands: dict[str, Any]  # all of them, in the table's order
    options: dict[int | str, Any]  # the call's other arguments, by keyword or by position
    traits: Trait
    # The dtypes to which the data operands are converted, and last the result's. The adapter gives
    # them only if they are machine types, every processor does those conversions alike, and no
    # option changes the values.
    dtypes: tuple[Any, ...] | None = None


class Definition(NamedTuple):
    defaults: Mapping[str, Any]  # by operand; REQUIRED where there is none
    sequences: frozenset[str]  # operands that are tuples, though a call may give just one item
    traits: Trait


# Under these names, a changing int leaves the class, dtype and rank of a typed prim's result alone.
# The first kind gives sizes and positions. The second becomes elements, so it must fit a dtype.
SIZING = frozenset(
    "shape axis axes axis1 axis2 source destination index position length counts repeats sections "
    "widths shift k bins num rows columns ord stride padding dilation groups output_padding "
    "kernel_size output_size".split()
)
CONVERTED = frozenset(
    "x y z condition min max value fill_value start stop step arguments arrays indices prepend "
    "append".split()
)
REQUIRED = object()
PRIMS: dict[str, Definition] = {}


def parse_operands(text: str) -> dict[str, Any]:
    """From "x axis=None", each name with its default."""
    parts = [word.partition("=") for word in text.split()]
    return {name: ast.literal_eval(value) if value else REQUIRED for name, _, value in parts}


def _define(operands: str, traits: Trait, names: str) -> None:
    starred = parse_operands(operands)
    defaults = {name.lstrip("*"): default for name, default in starred.items()}
    sequences = frozenset(name[1:] for name in starred if name[0] == "*")
    PRIMS.update(dict.fromkeys(names.split(), Definition(defaults, sequences, traits)))


_TYPED, _OPEN = Trait.TYPED, Trait.OPEN
_CHECKED, _VIEW = _TYPED | Trait.FRESH, _TYPED | Trait.TOTAL
_NEW = _CHECKED | Trait.TOTAL
_MAP, _CHECKED_MAP = _NEW | Trait.ELEMENTWISE, _CHECKED | Trait.ELEMENTWISE
_WINDOW = "stride=1 padding=0 dilation=1"

# "map", "map_pairs", "activation", "same_shape" and "reduce" are families: they tell only a shape.
# The family "typed" tells less still: only what `Trait.TYPED` does.
_define("", _TYPED, "typed")
# Elementwise
_define("x", _MAP, "negative absolute fabs invert logical_not square reciprocal sqrt floor ceil")
_define("x", _MAP, "exp expm1 log log1p log2 log10 sin cos tan tanh arcsin arccos arctan")
_define("x", _MAP, "isnan isinf isfinite")
_define("x", _VIEW | Trait.ELEMENTWISE, "positive conjugate")
_define("x", _VIEW | Trait.ELEMENTWISE | _OPEN, "cast")
_define("x y", _MAP, "add subtract multiply divide maximum minimum arctan2")
_define("x y", _MAP, "less less_equal greater greater_equal equal not_equal")
_define("x y", _MAP, "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor")
_define("x y", _MAP, "left_shift right_shift")
_define("x y", _CHECKED_MAP, "power floor_divide remainder")
_define("x y z", _MAP, "lerp addcmul addcdiv")
_define("condition x y", _MAP, "where")
_define("x min=None max=None", _MAP, "clip")
_define("x", _CHECKED_MAP, "sigmoid rsqrt erf")
_define("arguments", _CHECKED_MAP, "map")
# The result has the shape of `x`.
_define("x", _NEW | _OPEN, "copy group_norm batch_norm instance_norm relu silu activation")
_define("x approximate='none'", _NEW | _OPEN, "gelu")
_define("x axis", _NEW | _OPEN, "softmax log_softmax")
_define("x *shape weight=None bias=None eps=1e-5", _NEW | _OPEN, "layer_norm")
_define("x *shape weight=None eps=None", _NEW | _OPEN, "rms_norm")
_define("x p train", _VIEW | _OPEN, "dropout")
_define("x", _VIEW | _OPEN, "contiguous detach data real imag flip")
_define("x", _TYPED | _OPEN, "same_shape require_grad")
_define("x shift axis=None", _NEW | _OPEN, "roll")
# Reductions and scans
_REDUCED, _REDUCING = "x axis=None keepdims=False", _CHECKED | Trait.REDUCTION
_define(_REDUCED, _REDUCING | Trait.TOTAL, "sum prod mean std var min max any all argmin argmax")
_define(_REDUCED, _REDUCING, "reduce reduce_with_indices")
_define(f"{_REDUCED} ord=None", _REDUCING | Trait.TOTAL, "norm")
_define("x axis=None", _NEW, "cumsum cumprod")
_define("x axis=-1", _CHECKED, "sort argsort sort_with_indices")
_define("x k axis=-1", _CHECKED | _OPEN, "topk")
_define("x n=1 axis=-1 prepend=None append=None", _VIEW, "diff")
_define("x bins=100", _CHECKED | _OPEN, "histogram")
_define("x", _NEW, "item")
# Factories
_define("*shape", _NEW, "zeros ones empty rand randn")
_define("*shape fill_value", _CHECKED, "full")
_define("x *shape=None", _NEW, "zeros_like ones_like empty_like rand_like randn_like")
_define("x fill_value *shape=None", _CHECKED, "full_like")
_define("x ndmin=0", _TYPED, "array")
_define("start stop=None step=1", _NEW, "arange")
_define("start stop num=50", _CHECKED, "linspace")
_define("rows columns=None", _NEW, "eye")
# Views, and copies that rearrange
_define("x *shape", _VIEW, "reshape broadcast_to")
_define("x other", _VIEW, "shape_as")
_define("x start_axis=0 end_axis=-1", _VIEW, "flatten")
_define("x axis *shape", _VIEW, "unflatten")
_define("x *axis=0", _VIEW, "expand_dims")
_define("x *axis=None", Trait.TOTAL | Trait.TYPED_BY_RULE, "squeeze")
_define("x *axes=None", _VIEW, "transpose")
_define("x axis1=-2 axis2=-1", _VIEW, "swapaxes")
_define("x *source *destination", _VIEW, "moveaxis")
_define("x *counts", _VIEW, "tile")
_define("x repeats axis=None", _CHECKED, "repeat")
_define("x axis=0", _VIEW, "unstack")
_define("x sections axis=0", _VIEW, "split_at split_by chunk")
_define("arrays axis=0", _NEW, "concatenate stack")
_define("arrays", _NEW, "vstack hstack")
_define("x widths", _CHECKED | _OPEN, "pad pad_from_last")
_define("x", _TYPED | _OPEN, "as_strided reshape_in_place")
# Indexing. `index` is a tuple. A slice is one with no array or list in it.
_define("x index", _VIEW, "slice")
_define("x index ints_broadcast=True", _TYPED, "index")
_define("x index value", _NEW, "assign_slice")
_define("x index value", _CHECKED, "assign_index")
_define("x indices axis=None", _CHECKED, "take gather index_select")
_define("x axis position", _VIEW, "select")
_define("x axis start length", _VIEW, "narrow")
_define("weight indices", _CHECKED | _OPEN, "embedding")
# Products, and the layers of networks
_define("x y", _NEW, "matmul dot outer")
_define("x y", _CHECKED, "map_pairs")
_define("x y", Trait.FRESH | Trait.TYPED_BY_RULE, "cross")
_define("z x y", _NEW, "addmm")
_define("x weight bias=None", _NEW, "linear")
_define("equation arrays", _VIEW, "einsum")
_MASKED = "mask=None p=0.0 is_causal=False scale=None"  # `p` is that of its dropout.
_define(f"query key value {_MASKED} enable_gqa=False", _NEW | _OPEN, "attention")
_define("x state weights bidirectional", _NEW | _OPEN, "recurrent")
_define(f"x weight bias=None {_WINDOW} groups=1", _NEW, "convolution")
_define(f"x weight bias=None {_WINDOW} groups=1 output_padding=0", _NEW, "transposed_convolution")
_POOLED = "x rank kernel_size stride=None padding=0 dilation=1 ceil_mode=False"
_define(_POOLED, _NEW | _OPEN, "max_pool avg_pool")
_define("x rank output_size", _NEW, "adaptive_avg_pool")
# Operations with regions, and taking one part of a sequence of results
_define("predicate true false inputs", Trait.FRESH, "cond")
_define("test body carried inputs", Trait(0), "while_loop")
_define("body inputs", Trait.FRESH | _OPEN, "checkpoint custom_gradient")
_define("x index", _VIEW, "part")
