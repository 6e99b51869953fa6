"""One rule for each prim. It gets the prim's operands by name, and gives the name of the result.

A rule refuses, by `require`, what it can never do exactly. Where ONNX Runtime differs from the
library only for some data, such as a NaN, it adds a doubt to the model.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from graphlift.extend import Node, element_type
from graphlift_onnxruntime.model import FLOATS, NUMBERS, Model, dtype_of, is_array, rank_of, require

Rule = Callable[..., str]
_RULES: dict[str, tuple[Rule, Sequence[str], set[int | str]]] = {}
_ANY = ("bool", *NUMBERS)
_PLACEMENT = ("dtype", "device", "like")  # The node's type shows all that these options do.
_END = 2**63 - 1


def translate(model: Model, node: Node) -> None:
    prim = node.prim
    require(prim is not None and prim.name in _RULES and is_array(node))
    apply, dtypes, options = _RULES[prim.name]
    require(dtype_of(node) in dtypes and options.issuperset(prim.options))
    model.define(node, apply(model, node, **prim.operands))


def rule(
    prims: Iterable[str], dtypes: Sequence[str] = _ANY, options: Iterable[int | str] = ()
) -> Callable[[Rule], Rule]:
    """It serves results of these dtypes, and calls with no other options than these."""

    def register(apply: Rule) -> Rule:
        names = prims.split() if isinstance(prims, str) else prims
        _RULES.update(dict.fromkeys(names, (apply, dtypes, set(options))))
        return apply

    return register


def converted(m: Model, node: Node, *operands: Any) -> list[str]:
    """The operands, in the dtype of the result."""
    return [m.value(operand, dtype_of(node)) for operand in operands]


def doubt_if_huge(m: Model, x: str) -> str:
    """With a NaN, an infinity or an overflow, the order of the work decides the result."""
    total = m.ReduceSumSquare(x, keepdims=0)
    m.doubt(m.Or(m.IsNaN(total), m.IsInf(total)))
    return x


def doubt_sum(m: Model, node: Node, result: str) -> str:
    """Each library's kernels give their own sign to a sum of products that comes to zero."""
    m.doubt(m.Equal(result, *converted(m, node, 0)))
    return doubt_if_huge(m, result)


# Elementwise

_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul"}
_ARITHMETIC |= {"negative": "Neg", "absolute": "Abs"}
_FUNCTIONS = {name.lower(): name for name in "Sqrt Exp Log Tanh Floor Ceil Reciprocal".split()}
_LOGIC = {f"{kind}_{op.lower()}": op for kind in ("bitwise", "logical") for op in ("And", "Or")}
_LOGIC |= {"invert": "Not", "logical_not": "Not"}
_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"}
_COMPARISONS |= {"greater": "Greater", "greater_equal": "GreaterOrEqual", "not_equal": "Equal"}


@rule(_ARITHMETIC, NUMBERS)
@rule(_FUNCTIONS, FLOATS)
@rule(_LOGIC, ["bool"])
def one_operator(m: Model, node: Node, **operands: Any) -> str:
    name = (_ARITHMETIC | _FUNCTIONS | _LOGIC)[node.prim.name]
    return getattr(m, name)(*converted(m, node, *operands.values()))


@rule("divide", FLOATS)
def divide(m: Model, node: Node, x: Any, y: Any) -> str:
    top, bottom = converted(m, node, x, y)
    if node.example.library == "torch" and not is_array(
        x
    ):  # So it is, if the reciprocal overflows.
        m.doubt(m.IsInf(m.Reciprocal(bottom)))
    return m.Div(top, bottom)


@rule("power square", NUMBERS)
def square(m: Model, node: Node, x: Any, y: Any = 2) -> str:
    require(type(y) in (int, float) and y == 2)
    return m.Mul(*converted(m, node, x, x))


@rule(_COMPARISONS, ["bool"])
def compare(m: Model, node: Node, x: Any, y: Any) -> str:
    """Libraries promote in their own ways, so it takes only operands that need no promotion."""
    dtype, *others = {dtype_of(one) for one in (x, y) if is_array(one)} or [None]
    require(dtype in NUMBERS and not others)
    result = getattr(m, _COMPARISONS[node.prim.name])(m.value(x, dtype), m.value(y, dtype))
    return m.Not(result) if node.prim.name == "not_equal" else result


@rule("where", NUMBERS)
def where(m: Model, node: Node, condition: Any, x: Any, y: Any) -> str:
    choose, pair = functools.partial(m.Where, m.value(condition, "bool")), converted(m, node, x, y)
    chosen = choose(*pair)
    if dtype_of(node) not in FLOATS:
        return chosen
    # Where loses the sign of a zero in its second input, but keeps that of an infinity.
    zero = m.Reciprocal(choose(*map(m.Reciprocal, pair)))
    return m.Where(m.Not(m.Equal(chosen, *converted(m, node, 0))), chosen, zero)


def extreme(m: Model, node: Node, pick: Rule, x: str, bound: Any) -> str:
    (y,) = converted(m, node, bound)
    # Which of two zeros is the greater depends on the library and the processor.
    m.doubt(m.And(m.Equal(x, y), m.Not(m.Equal(m.Reciprocal(x), m.Reciprocal(y)))))
    m.doubt(m.Or(m.IsNaN(x), m.IsNaN(y)))
    return pick(x, y)


@rule("maximum minimum relu", FLOATS)
def maximum(m: Model, node: Node, x: Any, y: Any = 0) -> str:
    pick = m.Min if node.prim.name == "minimum" else m.Max
    return extreme(m, node, pick, *converted(m, node, x), y)


@rule("clip", FLOATS)
def clip(m: Model, node: Node, x: Any, min: Any, max: Any) -> str:
    (result,) = converted(m, node, x)
    for pick, bound in ((m.Max, min), (m.Min, max)):
        result = result if bound is None else extreme(m, node, pick, result, bound)
    return result


@rule("sigmoid silu", FLOATS)
def sigmoid(m: Model, node: Node, x: Node) -> str:
    """The operator Sigmoid rounds small results to zero."""
    value, one = converted(m, node, x, 1)
    return m.Div(value if node.prim.name == "silu" else one, m.Add(one, m.Exp(m.Neg(value))))


@rule("gelu", ["float32"])
def gelu(m: Model, node: Node, x: Node, approximate: str) -> str:
    return m.Gelu(doubt_if_huge(m, *converted(m, node, x)), approximate=approximate)


@rule("cast copy contiguous", options=[*_PLACEMENT, 1])
def same_values(m: Model, node: Node, x: Node) -> str:
    return m.value(x, dtype_of(node))


@rule("dropout")
def dropout(m: Model, node: Node, x: Node, p: Any, train: Any) -> str:
    require(train is False and type(p) is not Node)
    return m.value(x)


# New arrays


@rule("zeros ones full", options=_PLACEMENT)
def filled(m: Model, node: Node, shape: Sequence[Any], fill_value: Any = None) -> str:
    value = int(node.prim.name == "ones") if fill_value is None else fill_value
    require(not is_array(value))
    return m.Expand(*converted(m, node, value), m.ints(shape))


@rule("arange", ["int64"], _PLACEMENT)
def arange(m: Model, node: Node, start: Any, stop: Any, step: Any) -> str:
    require(stop is None and step == 1 and element_type(start) is int)
    return m.Range(*converted(m, node, 0, start, 1))


# Rearranging. `partition` has the library make each view that the program could tell from a copy.


def axes_of(axes: Any, rank: int) -> list[int]:
    items = range(rank) if axes is None else axes if type(axes) in (tuple, list) else [axes]
    require(rank and items and all(type(axis) is int for axis in items))
    return [axis % rank for axis in items]


def is_contiguous(x: Node) -> bool:
    """Whether a tensor is, at all sizes. A view of one may be so only at the recorded size."""
    spec, is_made_so = x.example, x.op != "placeholder" and x.prim and x.prim.name == "contiguous"
    steps = itertools.accumulate(spec.example_shape[:0:-1], operator.mul, initial=1)
    axes = zip(spec.example_shape[::-1], spec.strides[::-1], steps, strict=False)
    is_now = all(size == 1 or stride == step for size, stride, step in axes)
    return is_now and (is_made_so or not x.effects.aliases)


@rule("reshape", options=["copy"])
def reshape(m: Model, node: Node, x: Node, shape: Sequence[Any]) -> str:
    must_be_view = node.prim.options.get("copy") is False
    require(node.is_static or not must_be_view or is_contiguous(x))
    require(all(type(size) is Node or size >= -1 for size in shape))
    return m.Reshape(m.value(x), m.ints(shape))


@rule("broadcast_to")
def broadcast_to(m: Model, node: Node, x: Node, shape: Sequence[Any]) -> str:
    wanted = m.ints(shape)
    result = m.Expand(m.value(x), m.Abs(wanted))  # It would also stretch a size of 1 in `shape`.
    require(shape)
    m.doubt(m.And(m.Less(m.ints([0]), wanted), m.Less(wanted, m.Shape(result))))
    return result


@rule("transpose")
def transpose(m: Model, node: Node, x: Node, axes: Any) -> str:
    order = axes_of(axes, rank_of(x))
    return m.Transpose(m.value(x), perm=order[::-1] if axes is None else order)


@rule("swapaxes")
def swapaxes(m: Model, node: Node, x: Node, axis1: Any, axis2: Any) -> str:
    order, (one, other) = list(range(rank_of(x))), axes_of([axis1, axis2], rank_of(x))
    order[one], order[other] = other, one
    return m.Transpose(m.value(x), perm=order)


@rule("expand_dims")
def expand_dims(m: Model, node: Node, x: Node, axis: Any) -> str:
    return m.Unsqueeze(m.value(x), m.ints(axes_of(axis, rank_of(node))))


@rule("concatenate")
def concatenate(m: Model, node: Node, arrays: Any, axis: Any) -> str:
    require(type(arrays) in (tuple, list) and all(map(is_array, arrays)) and type(axis) is int)
    return m.Concat(*converted(m, node, *arrays), axis=axis)


def sliced(m: Model, value: str, rank: int, index: Sequence[Any]) -> str:
    axis = 0
    for part in index:
        if part is Ellipsis:
            axis += rank - sum(one is not None and one is not Ellipsis for one in index)
        elif part is None:
            value, axis = m.Unsqueeze(value, m.ints([axis])), axis + 1
        elif type(part) is slice:
            require(part.step is None or (type(part.step) is int and part.step > 0))
            bounds = part.start or 0, _END if part.stop is None else part.stop, axis, part.step or 1
            value, axis = m.Slice(value, *[m.ints([one]) for one in bounds]), axis + 1
        else:
            value = m.Gather(value, m.value(part), axis=axis)
    return value


@rule("slice")
def take_slice(m: Model, node: Node, x: Node, index: Sequence[Any]) -> str:
    return sliced(m, m.value(x), rank_of(x), index)


@rule("assign_slice")
def assign_slice(m: Model, node: Node, x: Node, index: Sequence[Any], value: Any) -> str:
    """In the functional form it gives the new array. It slices the numbers of the elements."""
    old, flat = m.value(x), m.ints([-1])
    numbers = m.Reshape(m.Range(m.value(0), m.Size(old), m.value(1)), m.Shape(old))
    places = sliced(m, numbers, rank_of(x), index)
    require(rank_of(value) <= rank_of(x) + sum(map(_added_axes, index)))
    m.doubt(m.Equal(m.Size(places), m.value(0)))
    items = m.Expand(*converted(m, node, value), m.Shape(places))
    new = m.ScatterElements(*[m.Reshape(one, flat) for one in (old, places, items)])
    return m.Reshape(new, m.Shape(old))


def _added_axes(part: Any) -> int:
    return 1 if part is None else 0 if part is Ellipsis or type(part) is slice else -1


@rule("embedding", options=["padding_idx", "scale_grad_by_freq", "sparse"])
def embedding(m: Model, node: Node, weight: Node, indices: Node) -> str:
    m.doubt(m.Less(m.value(indices), m.value(0)))  # Gather counts from the end, and torch raises.
    return m.Gather(m.value(weight), m.value(indices))


# Reductions and layers


@rule("sum mean", FLOATS)
def total(m: Model, node: Node, x: Node, axis: Any, keepdims: Any) -> str:
    require(type(keepdims) is bool)
    reduce = m.ReduceSum if node.prim.name == "sum" else m.ReduceMean
    wide = m.cast(doubt_if_huge(m, *converted(m, node, x)), "float64")
    result = reduce(wide, m.ints(axes_of(axis, rank_of(x))), keepdims=keepdims)
    return m.cast(m.Add(result, m.value(0.0)), dtype_of(node))  # The library's sums start at +0.


@rule("max min", FLOATS)
def greatest(m: Model, node: Node, x: Node, axis: Any, keepdims: Any) -> str:
    require(type(keepdims) is bool)
    value, minus_infinity = converted(m, node, x, -math.inf)
    m.doubt(m.Or(m.IsNaN(value), m.Equal(m.Reciprocal(value), minus_infinity)))  # That is -0.0.
    reduce = m.ReduceMax if node.prim.name == "max" else m.ReduceMin
    return reduce(doubt_if_huge(m, value), m.ints(axes_of(axis, rank_of(x))), keepdims=keepdims)


@rule("matmul", FLOATS)
def matmul(m: Model, node: Node, x: Node, y: Node) -> str:
    # Torch's `bmm` is this prim too, but raises where this would broadcast a batch of one.
    require(node.is_static or getattr(node.target, "__name__", node.target) != "bmm")
    return doubt_sum(m, node, m.MatMul(*converted(m, node, x, y)))


@rule("linear", FLOATS)
def linear(m: Model, node: Node, x: Node, weight: Node, bias: Node | None) -> str:
    require(rank_of(weight) == 2 and (bias is None or rank_of(bias) == 1))
    value, *parameters = converted(m, node, x, weight, *[bias] * (bias is not None))
    rows = m.Gemm(m.Flatten(value, axis=-1), *parameters, transB=1)
    shape = m.Concat(m.Shape(value, end=-1), m.ints([-1]), axis=0)
    return doubt_sum(m, node, m.Reshape(rows, shape))


@rule("softmax", FLOATS)
def softmax(m: Model, node: Node, x: Node, axis: Any) -> str:
    (axis,) = axes_of([axis], rank_of(x))
    value = m.value(x)
    m.doubt(m.IsNaN(value))
    powers = m.Exp(m.Sub(value, m.ReduceMax(value, m.ints([axis]))))  # Softmax clamps them.
    return doubt_if_huge(m, m.Div(powers, m.ReduceSum(powers, m.ints([axis]))))


@rule("layer_norm", FLOATS, ["cudnn_enable"])
def layer_norm(
    m: Model, node: Node, x: Node, shape: Sequence[Any], weight: Any, bias: Any, eps: Any
) -> str:
    value, axes = doubt_if_huge(m, *converted(m, node, x)), m.ints(range(-len(shape), 0))
    for sizes in [m.Shape(m.value(one)) for one in (weight, bias) if one is not None]:
        m.doubt(m.Not(m.Equal(sizes, m.ints(shape))))
    m.doubt(m.Not(m.Equal(m.Shape(value, start=-len(shape)), m.ints(shape))))
    centred = m.Sub(value, m.ReduceMean(value, axes))
    variance = m.ReduceMean(m.Mul(centred, centred), axes)
    result = m.Div(centred, m.Sqrt(m.Add(variance, *converted(m, node, eps))))
    for apply, operand in ((m.Mul, weight), (m.Add, bias)):
        result = result if operand is None else apply(result, *converted(m, node, operand))
    return doubt_sum(m, node, result)


@rule("attention", FLOATS)
def attention(
    m: Model, node: Node, query: Node, key: Node, value: Node, mask: Any, scale: Any, **rest: Any
) -> str:
    require(rest == {"p": 0, "is_causal": False, "enable_gqa": False})
    q, k, v = [doubt_if_huge(m, one) for one in converted(m, node, query, key, value)]
    if scale is None:
        factor = m.Reciprocal(m.Sqrt(m.cast(m.Shape(q, start=-1), dtype_of(node))))
    else:
        (factor,) = converted(m, node, scale)
    *batch, rows, columns = range(rank_of(key))
    scores = m.Mul(m.MatMul(q, m.Transpose(k, perm=[*batch, columns, rows])), factor)
    if mask is not None:
        is_flags, unmasked = dtype_of(mask) == "bool", scores
        bias = m.Where(m.value(mask), *converted(m, node, 0, -math.inf)) if is_flags else None
        scores = m.Add(scores, bias or m.value(mask, dtype_of(node)))
        m.doubt(m.Less(m.Size(unmasked), m.Size(scores)))  # Torch never stretches the scores.
    # For a row that is masked out whole, this is NaN, and so a doubt.
    return doubt_sum(m, node, m.MatMul(m.Softmax(scores, axis=-1), v))
