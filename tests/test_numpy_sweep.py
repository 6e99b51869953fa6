"""The metadata of every recorded NumPy operation, as sizes and numbers change."""

import contextlib
import functools
import itertools
import operator
import re

import pytest
import sweeps

np = pytest.importorskip("numpy")

from test_numpy_tables import ARGUMENTS, NAMES  # noqa: E402

from graphlift.adapters.numpy import tables  # noqa: E402

# By their shapes. B is a mask, I has indices, O is for `out`; N and K are ints, and F is a float.
ARRAYS = {"V": "a", "W": "b", "M": "ca", "P": "db", "Q": "aa", "T": "dca", "S": "", "O": "e"}
ARRAYS |= {"B": "f", "I": "b"}
CALLS = """
V | M | Q | T | S | V, W | M, W | V, P | M, P | Q, V | T, M | T, Q | M, 0 | V, 1 | [V, W] | [M, P]
N | F | [N, 1] | N, K | V, N | Q, N | N, V | V, F | V, [N] | (2,), N | M, P, N | V, N, K | V, 0, N
B, N, K | B, V, N | N, V, W | M, axis=N | M, axis=0, keepdims=N | V, out=O | V, W, out=O
M, 0, out=O | V, where=B | V, W, where=B, out=None | V, W, where=B, out=O | V, V, size=N
""".replace("\n", "|")
OTHERS = {
    "einsum": "'i,i', V, W, optimize=True | '...i,...i', M, P | 'ij,kj,j', M, P, V, optimize=True",
    "array": "V, ndmin=N | [N, K]",
    "cross": "M, P, axis=0",
    "diff": "V, N, prepend=0.5",
    "linspace": "0, 1, N, retstep=True",
    "unique": "V, N | M, axis=0",
    "average": "V, returned=True | M, 0, returned=True",
    "linalg.norm": "M, N, 0",
}
USUAL = dict.fromkeys("abcdef", 3) | {"N": 2, "K": 3, "F": 0.5}
DTYPES = ("float32", "float64", "complex64", "int16", "int64", "uint8", "bool")
BINARY = "+ - * / // % ** @ << >> & | ^ < <= == != > >=".split()
INDICES = "N | N: | ::N | :N, K | None, ..., N | I | B | I, N | [N, K] | ..., B | I, I | :, I | ()"


def operations():
    """By name, the expressions to try."""
    calls = [text.strip() for text in CALLS.split("|") if text.strip()]

    def called(function, name="", first=""):
        texts = [*calls, *ARGUMENTS.get(name, ()), *filter(None, OTHERS.get(name, "").split(" | "))]
        return [f"{function}({text})" for text in texts if text.startswith(tuple(first) or "")]

    found = {name: called(f"np.{name}", name) for name in NAMES}
    for name in {*NAMES, *tables.STATIC, *tables.WRITING_METHODS} - {"resize"}:
        if callable(member := getattr(np.ndarray, name, None)):
            found[f"ndarray.{name}"] = [
                *called(f"np.ndarray.{name}", name, "VMQT"),
                f"S[()].{name}()",
            ]
        elif member is not None:
            found[f"ndarray.{name}"] = [f"{array}.{name}" for array in "SVMT"]
    for name in {one.__name__ for one in vars(np).values() if type(one) is np.ufunc}:
        found[name] = called(f"np.{name}")
        if getattr(np, name).nin == 2:
            for method in ("reduce", "accumulate", "outer", "reduceat", "at"):
                extra = [f"np.{name}.{method}({text})" for text in ("V, I", "M, I, N", "V, I, W")]
                found[f"{name}.{method}"] = called(f"np.{name}.{method}")[::3] + extra
    for name in ("bool_", "int8", "int64", "uint64", "float32", "complex128"):
        found[name] = [f"np.{name}({text})" for text in ("V", "S", "N", "F", "[N, K]")]
    for sign in BINARY:
        pairs = ("V W", "M P", "V N", "N V", "V F", "S[()] N", "V [N]", "B N", "B F", "B[0] N")
        found[sign] = [f" {sign} ".join(pair.split()) for pair in pairs]
    for name in "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split():
        found[f"i{name}"] = [
            f"operator.i{name}({text})" for text in ("V, W", "M, Q", "V, N", "V[0], N")
        ]
    found["unary"] = [f"{sign}({array})" for sign in ("-", "+", "~", "abs") for array in "SVM"]
    found["[]"] = [f"{array}[{index}]" for array in "VMT" for index in INDICES.split("|")]
    for grid in ("r_", "c_", "mgrid", "ogrid"):
        found[grid] = [
            f"np.{grid}[{text}]" for text in ("V, W", "V, N", ":N", "0:N, 0:K", "N, K", "0:1:F")
        ]
    for owner, generator in (("Generator", "rng"), ("RandomState", "np.random")):
        for name in (*tables.DRAWS, "permutation"):
            if hasattr(getattr(np.random, owner), name):
                count = tables.DRAWS.get(name, 1)
                rows = [["0.5"] * count, ["3"] * count, ["V"] * count, ["N", "K", "1"][:count]]
                rows += [["3", "0.5"], ["N", "V"], ["V", "Q"], ["1", "2", "3"], ["M"]]
                ends = ([], ["N"], ["size=(N, K)"], ["out=O"])
                texts = {", ".join([*row, *end]) for row in rows for end in ends}
                found[f"{owner}.{name}"] = [f"{generator}.{name}({text})" for text in sorted(texts)]
    return found


@functools.cache
def array(name, shape, dtype):
    elements = np.array(np.random.default_rng(0).random(shape) * 3 + 1)
    if name in "BI":
        return np.array(elements < 3) if name == "B" else np.zeros(shape, int)
    return (elements + 9 * np.eye(shape[0]) if name == "Q" else elements).astype(dtype)


def arguments(names, dtype, values):
    def made(name):
        if name in ARRAYS:
            return array(name, tuple(values[letter] for letter in ARRAYS[name]), dtype).copy()
        return np.random.default_rng(0) if name == "rng" else values[name]

    return list(map(made, names))


def series(names, rng):
    """Sizes that are all alike, of which some are then 1 or anything; and numbers that change."""
    if "N" in names or "F" in names:
        floats = sweeps.FLOATS * 2
        yield [
            USUAL | {"N": n, "K": rng.choice((n, 3)), "F": f}
            for n, f in zip(sweeps.ints(rng), floats)
        ]
    if any(ARRAYS.get(name) for name in names) and "K" not in names:
        calls = [USUAL | dict.fromkeys("abcdef", size) for size in (4, 3, 5, 2, 1, 0)]
        for _ in range(10):
            size, odd = rng.choice(sweeps.SIZES), rng.sample("abcdef", 2)
            calls.append(USUAL | dict.fromkeys("abcdef", size))
            calls[-1] |= {letter: rng.choice((1, rng.choice(sweeps.SIZES))) for letter in odd}
        yield calls


def runs(program, names, dtype):
    for number in (2, 0):
        with contextlib.suppress(Exception):
            return bool(program(type, *arguments(names, dtype, USUAL | {"N": number})))
    return False


def cases_of(name, texts, rng):
    """Each expression gets one of the dtypes that it takes; an operator gets three."""
    for text in texts:
        names = sorted(set(re.findall(r"(?<![.\w])(?:[VWMPQTSOBINKF]|rng)\b", text)))
        buffer = ", read(O)" * ("O" in names)
        space = {"np": np, "operator": operator}
        program = eval(f"lambda read, {', '.join(names)}: (read({text}){buffer},)", space)
        dtypes = (one for one in rng.sample(DTYPES, len(DTYPES)) if runs(program, names, one))
        for dtype in itertools.islice(dtypes, 3 if name in BINARY else 1):
            for calls in series(names, rng):
                makers = [functools.partial(arguments, names, dtype, values) for values in calls]
                yield sweeps.Case(f"{text} in {dtype}", program, makers)


@pytest.mark.own_process
@sweeps.on_linux
def test_metadata_is_numpy_s_own_at_all_sizes():
    sweeps.run_script(__file__)


if __name__ == "__main__":
    sweeps.sweep(operations(), cases_of, ["unary", "sqrt", "unique"], 6)
