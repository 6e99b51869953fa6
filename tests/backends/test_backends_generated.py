"""Generated programs over dtypes, shapes, strides and aliasing, against NumPy.

GRAPHLIFT_EXAMPLES sets how many programs each back end gets.
"""

import os
import warnings

import pytest
from harness import ANY, Tolerance, like_plain
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

np = pytest.importorskip("numpy")

EXAMPLES = int(os.environ.get("GRAPHLIFT_EXAMPLES", 25))
ROUNDING = Tolerance(rtol=1e-5, atol=1e-5)
DTYPES = "float64 float64 float32 int64 int32 int8 uint8 uint64 bool complex128".split()
SHAPES = [(7,), (33,), (5, 3), (6, 6), (2, 9), (1, 6), (4, 1, 5), (3, 4, 2)]
LAYOUTS = ["C", "C", "F", "reversed", "stepped", "unaligned"]
UNARY = "-{} abs({}) {}**2 {}**3 np.square({}) np.sqrt({}) np.isnan({}) np.logical_not({})".split()
UNARY += ["{}.astype('f4')", "np.clip({}, 1, 3)", "{}[::-1]", "{}[..., :1]", "{}.T.T", "{}[0]"]
UNARY += ["np.roll({}, 1)", "np.sign({})"]
BINARY = [f"({{}} {symbol} {{}})" for symbol in "+ + - * * / < >= == & ^".split()]
BINARY += ["np.maximum({}, {})", "np.minimum({}, {})", "np.where(a > b, {}, {})"]
REDUCTIONS = "sum mean max min any all".split()
AXES = ["", "0", "-1", "axis=0, keepdims=True", "axis=-1, keepdims=True"]


def combined(inner):
    unary = st.builds(lambda form, x: form.format(f"({x})"), st.sampled_from(UNARY), inner)
    other = inner | st.sampled_from(["2", "0.5", "k", "True", "np.float32(2)"])
    binary = st.builds(str.format, st.sampled_from(BINARY), inner, other)
    return st.one_of(binary, binary, unary)


expressions = combined(st.recursive(st.sampled_from("abct"), combined, max_leaves=3))
statements = st.one_of(
    st.builds("t = {}".format, expressions),
    st.builds("r = ({}).{}({})".format, expressions, *map(st.sampled_from, (REDUCTIONS, AXES))),
    st.builds("{} {}= {}".format, st.sampled_from("at"), st.sampled_from("+-*"), expressions),
    st.builds("{}[...] = {}".format, st.sampled_from("ab"), expressions),
    st.builds("np.add({}, b, out=a)".format, expressions),
    st.sampled_from(
        [
            "a[1:] = a[:-1] * 2 + b[1:]",
            "a[:-1] += a[1:] * a[1:]",
            "a[::-1] = a + a + b",
            "r = a[1:]; r *= b[:-1] + b[1:]",
            "m = a > b; a[m] = a[m] * b[m] + 1",
            "m = b > 0; a[m] += 1",
            "b[a > 1] = 0",
        ]
    ),
)


def array(rng, dtype, shape, layout):
    """Small whole numbers and NaN, so that rounding can't flip a comparison."""
    values = rng.integers(-3, 5, shape).astype(dtype)
    if values.dtype.kind == "f" and rng.random() < 0.3:
        values.flat[rng.integers(values.size)] = np.nan
    if layout == "stepped":
        result = np.zeros((*shape[:-1], 2 * shape[-1]), dtype)[..., ::2]
    elif layout == "unaligned":
        result = np.zeros(values.nbytes + 1, "u1")[1:].view(dtype).reshape(shape)
    else:
        result = np.zeros(shape, dtype, order="F" if layout == "F" else "C")
    result = result[::-1] if layout == "reversed" else result
    result[...] = values
    return result


def arguments(seed, shape, kinds, aliasing):
    rng = np.random.default_rng(seed)
    a, b, c = [array(rng, dtype, shape, layout) for dtype, layout in kinds]
    c = {"none": c, "row": c[-1:], "same": a, "mirror": a[::-1]}[aliasing]
    return a, b, c, 1 + seed


def test_back_end_agrees_with_numpy(backend):
    watches = []
    kind = st.tuples(st.sampled_from(DTYPES), st.sampled_from(LAYOUTS))

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(
        st.lists(statements, min_size=1, max_size=3),
        st.sampled_from(SHAPES),
        st.tuples(kind, kind, kind),
        st.sampled_from(["none", "none", "row", "row", "same", "mirror"]),
    )
    def check(lines, shape, kinds, aliasing):
        body = "\n ".join(["r = t = b * c", *lines, "return t, r"])
        exec(f"def program(a, b, c, k):\n {body}", scope := {"np": np})
        program, make = scope["program"], lambda seed: arguments(seed, shape, kinds, aliasing)
        try:
            for seed in range(3):
                program(*make(seed))
        except (TypeError, ValueError, IndexError, OverflowError):
            assume(False)
        ran = like_plain(program, make, backend=backend, tolerance=ROUNDING, backend_runs=ANY)
        assert ran.backend.runs or ran.backend.declined or not ran.backend.regions
        watches.append(ran.backend)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*back end failed")
        check()
    regions = sum(watch.regions for watch in watches)
    assert regions > 10 and sum(watch.declined for watch in watches) < regions / 4
    assert sum(watch.runs for watch in watches) > regions
