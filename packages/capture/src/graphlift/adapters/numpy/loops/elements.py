"""What NumPy does to one element: its casts, and the inner operations of its ufuncs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphlift.adapters.numpy.loops.objects import Dtype, layout_of
from graphlift.loops import arithmetic
from graphlift.loops import assembly as asm
from graphlift.loops.arithmetic import is_nan, magnitude
from graphlift.loops.assembly import F64, Word, Words

RELATIONS = {
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne"},
}
# The C library's functions, by the names of their ufuncs. None of them vectorises.
LIBM = {
    **{name: name for name in "cbrt cos cosh exp exp2 expm1 hypot log log10 log1p log2".split()},
    **{name: name for name in "sin sinh tan tanh fmod".split()},
    **{f"arc{name}": f"a{name}" for name in "cos cosh sin sinh tan tan2 tanh".split()},
    "power": "pow",
}


def can_cast(source: Dtype, target: Dtype) -> bool:
    if source.kind == "c":
        return target.kind in "cb"
    return source.kind != "f" or target.kind not in "iu" or (target.kind, target.itemsize) in _WIDE


_WIDE = {("i", 4), ("i", 8)}  # Floats out of the range of other ints go wherever C takes them.


@functools.cache
def _out_of_range(source: Dtype, target: Dtype) -> list[int]:
    with np.errstate(all="ignore"):
        return list(np.array([math.nan, math.inf, -math.inf], source).astype(target).tolist())


def cast(words: Words, source: Dtype, target: Dtype) -> Words:
    layout = layout_of(target)
    if source.kind == target.kind and source.itemsize == target.itemsize:
        return words
    if target.kind == "b":
        return (asm.some(word.ne(0) for word in words),)
    x, type = words[0], layout[0]
    if target.kind in "iu" and source.kind == "f":
        invalid, above, below = map(asm.literal, _out_of_range(source, target), [type] * 3)
        other = asm.select(is_nan(x), invalid, asm.select(x > 0, above, below))
        fits = magnitude(x) < 2.0 ** (8 * target.itemsize - 1)
        return (asm.select(fits, x.cast("fptosi", type), other),)
    if target.kind in "iu":
        return (x.resize(type, signed=source.kind == "i"),)
    if x.literal is not None and source.kind != "u" and abs(x.literal) < 2**24 and len(words) == 1:
        return (asm.literal(x.literal, type), asm.literal(0, type))[: len(layout)]
    how = {"i": "sitofp", "u": "uitofp", "b": "uitofp"}.get(source.kind)
    parts = [word.cast(how or ("fpext" if type == F64 else "fptrunc"), type) for word in words]
    return (*parts, asm.literal(0, type))[: len(layout)]


def compare(name: str, dtypes: tuple[Dtype, ...], x: Words, y: Words) -> Words:
    if dtypes[0].kind == "c":
        is_equal = x[0].eq(y[0]) & x[1].eq(y[1])
        return (is_equal if name == "equal" else ~is_equal,)
    a, b = x[0], y[0]
    if dtypes[0].kind != dtypes[1].kind:  # One is signed, and the other isn't.
        a, b = (w.resize("i128", d.kind == "i") for w, d in zip((a, b), dtypes, strict=True))
    return (a.compare(RELATIONS[name], b, signed="i" in (dtypes[0].kind, dtypes[1].kind)),)


def _int_divmod(is_signed: bool, a: Word, b: Word) -> Words:
    """A zero divisor gives zeros, and an overflow wraps."""
    is_zero, is_minus_one = b.eq(0), b.eq(-1) if is_signed else asm.FALSE
    safe = asm.select(is_zero | is_minus_one, 1, b)
    if is_signed:
        quotient, rest = arithmetic.int_divmod(a, safe)
    else:
        quotient, rest = a.binary("udiv", safe), a.binary("urem", safe)
    return asm.select(is_zero, 0, asm.select(is_minus_one, -a, quotient)), rest


def _shift(how: str, a: Word, b: Word) -> Word:
    beyond = a.binary("ashr", a.bits - 1) if how == "ashr" else a.like(0)
    return asm.select(b.below(a.bits), a.binary(how, b), beyond)


def _complex_quotient(x: Words, y: Words) -> Words:
    return asm.choose(
        y[0].ne(0) | y[1].ne(0),
        lambda: arithmetic.complex_quotient(x, y),
        lambda: [part / magnitude(y[0]) for part in x],
        is_likely=True,
    )


def _sign(x: Word) -> Word:
    return asm.select(x > 0, 1, asm.select(x < 0, -1, asm.select(x.eq(0), 0, x)))


Simple = Callable[..., Word]
_ANY: dict[str, Simple] = {"positive": lambda a: a, "conjugate": lambda a: a}
_BITS: dict[str, Simple] = {
    **{f"bitwise_{name}": getattr(Word, f"__{name}__") for name in ("and", "or", "xor")},
    **dict.fromkeys(("floor", "ceil", "trunc"), _ANY["positive"]),
    "invert": Word.__invert__,
    "isnan": lambda a: asm.FALSE,
    "isinf": lambda a: asm.FALSE,
    "isfinite": lambda a: asm.TRUE,
}
_RING: dict[str, Simple] = {
    **{"add": Word.__add__, "subtract": Word.__sub__, "multiply": Word.__mul__},
    **{"negative": Word.__neg__, "square": lambda a: a * a},
}


def _on_ints(is_signed: bool) -> dict[str, Simple]:
    return {
        **(_ANY | _BITS | _RING),
        "absolute": magnitude if is_signed else _ANY["positive"],
        "sign": _sign if is_signed else lambda a: a.ne(0).resize(a.type),
        "maximum": lambda a, b: asm.intrinsic("smax" if is_signed else "umax", a, b),
        "minimum": lambda a, b: asm.intrinsic("smin" if is_signed else "umin", a, b),
        "floor_divide": lambda a, b: _int_divmod(is_signed, a, b)[0],
        "remainder": lambda a, b: _int_divmod(is_signed, a, b)[1],
        "left_shift": functools.partial(_shift, "shl"),
        "right_shift": functools.partial(_shift, "ashr" if is_signed else "lshr"),
    }


_SIMPLE: dict[str, dict[str, Simple]] = {
    "b": {
        **_BITS,
        **dict.fromkeys(("add", "maximum"), Word.__or__),
        **dict.fromkeys(("multiply", "minimum"), Word.__and__),
        "absolute": _ANY["positive"],
    },
    "i": _on_ints(True),
    "u": _on_ints(False),
    "f": {
        **(_ANY | _RING),
        **{
            name: functools.partial(asm.intrinsic, name)
            for name in ("sqrt", "floor", "ceil", "trunc", "fabs", "copysign")
        },
        "rint": functools.partial(asm.intrinsic, "roundeven"),
        "divide": Word.__truediv__,
        "reciprocal": lambda a: a.like(1) / a,
        "absolute": magnitude,
        "sign": _sign,
        "maximum": lambda a, b: asm.select((a > b) | is_nan(a), a, b),
        "minimum": lambda a, b: asm.select((a < b) | is_nan(a), a, b),
        "floor_divide": lambda a, b: asm.select(b.eq(0), a / b, arithmetic.float_divmod(a, b)[0]),
        "remainder": lambda a, b: arithmetic.float_divmod(a, b)[1],
        "isnan": is_nan,
        "isfinite": arithmetic.is_finite,
        "isinf": lambda a: magnitude(a).eq(math.inf),
    },
    "c": {},
}
_COMPLEX: dict[str, Callable[..., Words]] = {
    "add": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "subtract": lambda x, y: (x[0] - y[0], x[1] - y[1]),
    "multiply": arithmetic.complex_product,
    "divide": _complex_quotient,
    "square": lambda x: arithmetic.complex_product(x, x),
    "negative": lambda x: (-x[0], -x[1]),
    "positive": lambda x: x,
    "conjugate": lambda x: (x[0], -x[1]),
    "absolute": lambda x: (asm.libm("hypot", *x),),
}
_LOGICAL: dict[str, Simple] = {
    **{f"logical_{name}": getattr(Word, f"__{name}__") for name in ("and", "or", "xor")},
    "logical_not": Word.__invert__,
}
NAMES = {*RELATIONS, *LIBM, *_COMPLEX, *_LOGICAL, *[n for one in _SIMPLE.values() for n in one]}


def operation(name: str, *dtypes: Dtype) -> Callable[..., Words] | None:
    """The ufunc's, on operands of these dtypes. It can't fail, and the C library's aren't here."""
    kind = dtypes[0].kind
    if name in RELATIONS:
        is_known = kind != "c" or name in ("equal", "not_equal")
        return functools.partial(compare, name, dtypes) if is_known else None
    if name in _LOGICAL:
        return lambda *parts: (_LOGICAL[name](*[asm.some(w.ne(0) for w in one) for one in parts]),)
    if kind == "c":
        return _COMPLEX.get(name)
    found = _SIMPLE[kind].get(name)
    return found and (lambda *parts: (found(*[one[0] for one in parts]),))
