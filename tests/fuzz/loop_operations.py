"""Compares each operation in a loop kernel with plain Python, over types, layouts and edge values.

python tests/fuzz/loop_operations.py COUNT [SEED]
"""

import argparse
import cmath
import faulthandler
import math
import os
import random
import sys
import tempfile
import warnings

import numpy as np
import pytest

import graphlift

ITEMS = 24
PROGRAM = """
def program(xs, ys, ks, rng):
    results = []
    for i in range(len(xs)):
        x, y, k, r = xs[i], ys[i], ks[i], None
        try:
            {}
        except Exception as error:
            r = type(error), str(error)
        results.append(r)
    return results
"""


def each(template, words):
    return [template.replace("$", word) for word in words.split()]


def lines(text):
    return [part.strip() for line in text.split("\n") for part in line.split(" | ") if part.strip()]


_BINARY = "+ - * / // % ** << >> & | ^"
OPERATORS = [
    *each("r = x $ y", _BINARY + " < <= == != > >="),
    *each("x $= y; r = x", _BINARY),
    *each("r = x $ 3", _BINARY + " < =="),
    *each("r = -2.5 $ x", "+ - * / // % ** >="),
    *each("r = x ** $", "2 3 -1 0 0.5 2.0 -2 k"),
    *each("r = $x", "- + ~"),
    *each("r = x $ 300", "+ < == // &"),
]
UFUNCS = [
    *each(
        "r = np.$(x)",
        "abs sign sqrt square reciprocal floor ceil trunc rint fabs exp expm1 log log1p log2 log10 "
        "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh cbrt exp2 isnan isinf isfinite "
        "logical_not conjugate negative round",
    ),
    *each(
        "r = np.$(x, y)",
        "maximum minimum power hypot arctan2 copysign fmod logical_and logical_or logical_xor "
        "floor_divide remainder fmax",
    ),
    *lines("r = np.clip(x, -1, 2) | r = np.clip(x, 0.0, k) | r = x.real | r = x.imag"),
]
NUMBERS = [
    *each("r = $(x)", "abs int float bool complex round np.float32 np.int64 np.uint8 np.int32"),
    *each("r = $(x, y)", "min max divmod pow complex"),
    *each(
        "r = math.$(x)",
        "sqrt exp log log2 log1p sin tan asin acosh atanh erf floor ceil trunc fabs isnan isinf "
        "isfinite radians degrees gamma cbrt",
    ),
    *each("r = math.$(x, y)", "atan2 hypot pow fmod copysign log gcd remainder"),
    *lines("""
        r = not x | r = x and y | r = cmath.exp(x) | r = cmath.sqrt(x) | r = round(x, 1)
        r = max(x, y, k) | r = pow(x, k, 7) | r = x in (1, y) | r = (x, 1) == (y, 1) | r = x.item()
        r = x.conjugate() | r = x.bit_length() | r = isinstance(x, float) | r = (1, 2.5, x)[k]
        r = len(range(k, x)) | r = np.array([x, y]) | r = np.array([[x, 1], [k, y]], dtype=float)
        r = np.full(3, x) | r = np.full((2, k), x, dtype=np.int16) | r = np.arange(k)
        r = np.zeros(2, np.uint8); r[0] = x | r = np.zeros(2, int); r[1] = x
        r = np.zeros(2, np.float32); r[:] = x | r = np.zeros(2, bool); r[0] = x
        r = np.eye(3, k=k) | r = np.ones((k, 2)) | r = rng.normal(x, k) | r = rng.uniform(k, x, 2)
        r = rng.integers(k, x) | r = rng.integers(5, size=(2, k)) | r = rng.exponential(x)
        r = rng.random(k) | r = rng.poisson(3.0) | r = rng.standard_normal((2, 2))
    """),
]
ARRAYS = [
    *each("r = x.$()", "sum prod max min mean any all argmax argmin std var copy ravel cumsum"),
    *each("r = x.$(axis=0)", "sum prod max min mean any all argmax std"),
    *each("r = np.$(x, axis=-1)", "sum max mean all argmin linalg.norm sort"),
    *each("r = x.$(1, keepdims=True)", "sum min mean"),
    *each(
        "r = np.$(x)",
        "zeros_like ones_like count_nonzero linalg.norm diag diff copy array asarray transpose "
        "linalg.inv linalg.det nonzero flip trace squeeze",
    ),
    *each("r = np.$(x, y)", "dot matmul outer cross linalg.solve allclose"),
    *each("r = x.astype($)", "float int bool np.float32 np.int8 np.int32 complex"),
    *each("r = $(x)", "len sum min max"),
    *each(
        "r = x[$]",
        "k k: :k ::k k:1:-1 ::-1 k,k :,k k,: ...,k None :,None k,... 1:k,k: y y,k k,y y,y :,y "
        "[k,0] x>0 y>0 [0,k],1: y[0]",
    ),
    *each("x[$] = y", "k k: ::-1 :,k ... x>0 y>0 [k,0] y"),
    *each("x[$] = 2", "k: x>0 y y,k"),
    *each("x[$] += 1", "k k: x>0 y"),
    *lines("""
        r = x @ y | r = x @ y.T | r = x.T @ y | r = x.shape | r = x.size | r = x.T + y
        r = np.where(x > 0, x, y) | r = np.where(x, 1, y) | r = np.roll(x, k) | r = x.reshape(-1, 1)
        r = x.reshape(k, -1) | r = np.concatenate([x, y]) | x[1:] = x[:-1] | x[:-1] += x[1:]
        x[::-1] = x | x += x[0] | x -= x.T | x[k] = (1, 2, 3) | x.fill(k) | x.sort() | r = x * y + x
        r = np.add(x, y, out=x) | np.negative(x[::-1], x) | a, b, c = x; r = c, a
        r = x[:, None] * y | r = (x + 1)[k] | r = np.full_like(x, k) | r = rng.choice(x)
        rng.shuffle(x) | r = rng.normal(x) | x[0], x[1] = x[1], x[0] | r = (x * 2).sum(0) + y
    """),
]
DTYPES = "? i1 u1 i2 i4 u4 i8 i8 i8 u8 f4 f8 f8 f8 f8 c8 c16".split()
SHAPES = [(3,), (3,), (3,), (19,), (1,), (0,), (3, 3), (3, 3), (9, 9), (3, 1), (2, 3), (3, 2, 3)]
_INTS = [0, 1, -1, 2, 3, -3, 7, 63, 64, 127, 128, 255, -128, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 1e-3, 700.0, 1e19, math.inf, -math.inf, math.nan]


def number(rng, kind, is_tame):
    if kind == "b":
        return rng.random() < 0.5
    if kind in "iu":
        return rng.randint(-2, 2) if is_tame else rng.choice(_INTS)
    if kind == "c":
        return complex(number(rng, "f", True), number(rng, "f", True))
    return rng.randint(-12, 12) / 4 + 0.125 if is_tame else rng.choice(_FLOATS)


def operand_maker(rng, is_array, shape):
    """A description, and what makes one operand of that kind from a generator."""
    dtype = np.dtype(rng.choice(DTYPES))
    is_python, layout = rng.random() < 0.5, rng.choice("CCCFSR")

    def make(rng, is_tame):
        values = [
            number(rng, dtype.kind, is_tame) for _ in range(math.prod(shape) if is_array else 1)
        ]
        if is_python and not is_array:
            return values[0]
        array = np.array(values, "i8" if dtype.kind in "iu" else None).astype(dtype)
        if not is_array:
            return array[0]
        array = array.reshape(shape).copy(order="F" if layout == "F" else "C")
        return {"S": np.repeat(array, 2, -1)[..., ::2], "R": array[::-1]}.get(layout, array)

    return f"{dtype}{shape}{layout}" if is_array else f"{'Python ' * is_python}{dtype}", make


def case(seed):
    """A statement, a description of its operands, and what makes the arguments."""
    rng = random.Random(seed)
    table = rng.choice([OPERATORS, OPERATORS, UFUNCS, NUMBERS, ARRAYS, ARRAYS, ARRAYS])
    statement, shape = rng.choice(table), rng.choice(SHAPES)
    has_arrays = table is ARRAYS or (table is not NUMBERS and rng.random() < 0.5)
    other = shape if rng.random() < 0.6 else rng.choice(SHAPES)
    kinds = [
        operand_maker(rng, has_arrays, shape),
        operand_maker(rng, has_arrays and rng.random() < 0.8, other),
    ]

    def arguments():
        values = random.Random(seed)
        # In a sum or a product, huge elements would cancel or overflow in another order.
        tame = [at % 2 or table is ARRAYS and "m" not in statement[4:9] for at in range(ITEMS)]
        tame = [one or any(word in statement for word in ("sum", "mean", "mul")) for one in tame]
        xs, ys = ([make(values, one) for one in tame] for _, make in kinds)
        if any(word in statement for word in ("**", "<<", "pow(")):  # Python would never finish.
            ys = [y % 70 if type(y) is int and abs(y) > 255 else y for y in ys]
        return xs, ys, [values.randint(-3, 4) for _ in tame], np.random.default_rng(seed)

    return statement, [name for name, _ in kinds], arguments


def assert_same(got, want):
    assert type(got) is type(want), (got, want)
    if isinstance(want, list | tuple):
        assert len(got) == len(want), (got, want)
        for pair in zip(got, want):
            assert_same(*pair)
    elif isinstance(want, np.random.Generator):
        assert got.bit_generator.state == want.bit_generator.state
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        assert_same_elements(np.asarray(got), np.asarray(want))
    else:
        assert got == want, (got, want)


def assert_same_elements(got, want):
    def facts(x):
        strides = [step for step, size in zip(x.strides, x.shape) if size > 1 and x.size]
        return x.dtype.type, x.shape, strides, x.flags.writeable, x.flags.f_contiguous

    assert facts(got) == facts(want), (facts(got), facts(want))
    if want.dtype.kind not in "fc":
        assert np.array_equal(got, want), (got, want)
        return
    close = 300 * np.finfo(want.dtype).eps
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    assert np.allclose(got, want, close, close * min(scale, 1e3), equal_nan=True), (got, want)
    if want.dtype.kind == "f":
        are_zero = (want == 0) & (got == 0)
        assert np.array_equal(np.signbit(got[are_zero]), np.signbit(want[are_zero])), (got, want)


def check(seed):
    """Assert that the seed's case agrees. Returns whether a kernel did the operation."""
    statement, kinds, arguments = case(seed)
    space = {"np": np, "math": math, "cmath": cmath}
    exec(PROGRAM.format(statement), space)
    compiled = graphlift.compile(space["program"], backend="numba")
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr("graphlift.limits.HOT_ITERATIONS", 4)
        patch.setattr("graphlift.limits.COMPILING_WORK", 0)
        plain, ours = arguments(), arguments()
        try:
            want, got = space["program"](*plain), compiled(*ours)
            for at in range(ITEMS):
                operands = [column[at] for column in arguments()[:3]]
                assert_same(
                    [got[at], ours[0][at], ours[1][at]], [want[at], plain[0][at], plain[1][at]]
                )
            assert_same(ours[3], plain[3])
        except Exception as error:
            error.add_note(f"Seed {seed}: {statement}, on {kinds}: {locals().get('operands')}")
            raise
    return any(loop.is_compiled for loop in graphlift.explain(compiled).loops)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("count", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=0, help="the first seed")
    options, differing, compiled = parser.parse_args(), 0, 0
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(GRAPHLIFT_STRICT="1", GRAPHLIFT_CACHE_DIR=cache)
        for seed in range(options.seed, options.seed + options.count):
            faulthandler.dump_traceback_later(60, exit=True)
            try:
                compiled += check(seed)
            except Exception as error:
                differing += 1
                text = f"{error.__notes__[-1]}: {type(error).__name__} {error}"
                print(" ".join(text.split())[:600], flush=True)
    print(f"{options.count} cases, {compiled} compiled, {differing} differ")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
