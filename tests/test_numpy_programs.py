"""NumPy as scientists write it: results, warnings and errors are those of the plain function."""

import functools

import pytest
from harness import ANY, copies, like_plain

import graphlift

np = pytest.importorskip("numpy")

RECORD = np.dtype([("id", "i4"), ("mass", "f8")])
reduce_sum = np.add.reduce

WHOLE = [
    "np.add(x, y, out=x)",
    "np.multiply(x, 2, x, where=y > 0)",
    "np.divmod(x, y)",
    "np.modf(x, out=(x, y))",
    "np.cbrt(-8 * abs(x))",
    "np.add.reduce(m, axis=1), np.maximum.accumulate(x), np.subtract.outer(x, y)",
    "np.add.reduceat(x, [0, 2]), reduce_sum(x)",
    "np.add.at(x, i, 1.5)",
    "m.T @ m, m.mT, m.real, m.imag, m.dot(x), m.trace()",
    "m.sum(0, out=x), m.mean(), m.std(axis=1, ddof=1), m.argmax()",
    "x.sort(), m.fill(2), np.sort(y)",
    "np.copyto(x, y, where=y > 0), np.fill_diagonal(m, 0)",
    "np.linalg.solve(m, x), np.linalg.inv(m), np.linalg.norm(m, 2), np.linalg.det(m)",
    "np.linalg.svd(m).S, np.linalg.qr(m)[0], np.linalg.eigh(m)",
    "np.linalg.eigvals(m), np.linalg.eig(m).eigenvectors, np.linalg.lstsq(m, x)[0]",
    "np.fft.irfft(np.fft.rfft(x) * np.fft.rfftfreq(len(x))), np.fft.fft2(m)",
    "np.einsum('ij,j->i', m, x), np.einsum(m, [0, 1], x, [1]), np.einsum('ii', m, optimize=True)",
    "m[1], m[-1, ::-2], m[..., None], m[i], m[i, i], m[:, i], m[[0, 1]], m[i[0]], m[i[0] :]",
    "x[x > 0], m[x > 0].sum(0), m[np.ix_(i, i)], x[np.nonzero(y > 0)], x[np.where(y > 0)]",
    "x[0] * np.float32(2), np.float32(2) * 2.5, np.int8(3) + 4, x.astype('f4') * 2.5, i[0] / 2",
    "(x > 0) ** 2, (x > 0) ** 3, 2 ** i, 1j * x, x + [1, 2, 3, 4]",
    "r['mass'] * 2, r['id'].sum(), np.sort(r, order='mass'), r[1:], np.zeros(2, RECORD)",
    "d + np.timedelta64(1, 'D'), np.diff(d), d[0], d > d[1], (d - d[0]) / np.timedelta64(1, 'h')",
    "x + np.finfo(x.dtype).eps, np.finfo(np.float32).tiny, np.finfo('f2').bits",
    "i + np.iinfo(np.int8).max, np.iinfo(i.dtype).min",
    "x.astype(np.result_type(i, np.float32)), x.dtype == np.float64, x.dtype.kind, x.itemsize",
    "np.iscomplexobj(x), np.isscalar(2), np.ndim(m), np.shape(m), np.issubdtype(x.dtype, float)",
    "np.r_[x, 1.0, y], np.c_[x, y], np.mgrid[0:2, 0:3], np.ogrid[0:1:3j], x[np.s_[1:]]",
    "np.concatenate([x, y]), np.split(x, 2), np.meshgrid(x, y), np.pad(m, 1), np.roll(m, 1, 0)",
    "np.unique(i, return_counts=True), np.bincount(i), np.histogram(x, 3)",
    "np.array([[1, 2], [3, 4]]) * x[0], np.linspace(0, x[0], 3), np.full((2, 2), x[1])",
    "np.log(x), 1 / (x - x), np.sqrt(y)",
    "np.mean(x[x > 99]), x.astype(complex).astype(float), np.float64(1e308) * (abs(x[0]) + 9)",
    "np.random.rand(3), np.random.normal(x, 1), np.random.randint(0, 9, 2), np.random.random()",
    "np.random.seed(3), np.random.randn(2, 2), np.random.shuffle(x), np.random.permutation(4)",
    "g.normal(size=x.shape) + x, g.integers(9), g.choice(x, 2), g.random(out=y), g.shuffle(x)",
    "np.random.default_rng(7).uniform(size=3), np.geterr()",
]
BROKEN = [
    "np.linalg.eigvals(m).dtype, np.emath.sqrt(x).dtype, np.squeeze(x[x > 0.5]).ndim",
    "x[x > 0].shape, len(np.unique(i)), x[: i[0]].size, np.repeat(x, i).shape",
    "np.linalg.cholesky(m - m[0, 0] * 9 * np.eye(4))",
    "x[i * 3]",
    "i[0] * [1, 2], i[1] * 'ab'",
    "r[0]['mass'], r[0].item(), d[0].item(), d.tolist()",
    "np.frompyfunc(lambda v: v + 1, 1, 1)(i), np.vectorize(abs)(x), np.apply_along_axis(sum, 0, m)",
    "x.astype(object) * 2, np.array(['a', 'bc'])[i % 2], x.astype(str)[0]",
    "np.ma.masked_less(x, 0).sum(), np.ma.masked_less(x, 0) + y, y * np.ma.masked_less(x, 0)",
    "x.view(np.recarray) * 2, r.view(np.recarray).mass",
    "x.flags.c_contiguous, m.T.base is m, list(m.flat), x.tobytes()",
    "g.shuffle(items := [1, 2, 3, 4]), items, g.bit_generator.state, np.random.default_rng(g) is g",
    "f'{x[0]:.3f}', float(x[1]), int(i[0]), round(x[2], 2), max(x), bool(x[0] > 0)",
]


def arguments(seed):
    rng = np.random.default_rng(seed)
    records = np.array(list(zip(range(4), rng.random(4))), RECORD)
    dates = np.datetime64("2024-01-01") + rng.integers(0, 99, 4)
    x, y, m, i = *rng.normal(size=(2, 4)).tolist(), rng.normal(size=(4, 4)), rng.integers(0, 4, 4)
    return np.array(x), np.array(y), m + m.T * (seed % 2), i, records, dates, rng


exactly = functools.partial(like_plain, warns=True, may_raise=True)


def program(text):
    return eval(compile(f"lambda x, y, m, i, r, d, g: (\n{text})", "science.py", "eval"))


@pytest.mark.parametrize("text", WHOLE)
def test_is_one_graph(text):
    stats = exactly(program(text), arguments, 5).stats
    if ".tiny" in text and isinstance(vars(np.finfo).get("smallest_normal"), property):
        pytest.xfail("this NumPy computes finfo.tiny in Python, which is one break")
    assert (stats.captures, stats.hits, stats.breaks, stats.fallbacks) == (1, 4, 0, 0)


@pytest.mark.parametrize("text", BROKEN)
def test_is_exact_across_breaks(text):
    # Where a program makes a new ufunc, each call has to capture what follows it again.
    ran = exactly(program(text), arguments, [*range(8), 7], plain_calls=ANY, compiled_calls=ANY)
    assert ran.stats.hits


def test_every_kind_of_assignment():
    def assign(x, y, m, i, r, d, g):
        m[0] = x
        m[1:, ::2] += 1
        m[i, 1] = y
        m[m > 1] = 0
        x[1:] = x[:-1]
        view = m.T[::-1]
        view *= 2
        r["mass"][i] = 0
        d[0] = d[1]
        return view

    stats = exactly(assign, arguments, 4).stats
    assert (stats.hits, stats.breaks) == (3, 0)


def test_errstate_is_part_of_the_graph_and_is_restored():
    def ratio(x, y):
        with np.errstate(divide="ignore"):
            first = x / y
            with np.errstate(invalid="raise"):
                x += 1
                second = np.sqrt(x)
        return first, second, np.log(y)

    calls = [(np.full(2, value), np.zeros(2)) for value in (1.0, 2.0, -5.0, 3.0)]
    stats = exactly(ratio, copies(calls)).stats
    assert (stats.captures, stats.breaks) == (1, 0)


def test_errstate_as_a_decorator_and_around_a_break():
    @np.errstate(all="raise")
    def inverse(x):
        graphlift.graph_break()
        return 1 / x

    def outer(x):
        try:
            return inverse(x), np.geterr()
        except FloatingPointError:
            return 1 / x, np.geterr()

    for mode in ("warn", "ignore", "raise"):
        with np.errstate(divide=mode):
            exactly(outer, lambda fill: (np.full(2, fill),), (1.0, 2.0, 0.0, 0.0, 3.0))


def test_the_callers_errstate_is_guarded():
    compiled = graphlift.compile(lambda x: (x + 1, np.geterr()["over"]))
    for mode in ("warn", "raise", "warn", "raise"):
        with np.errstate(over=mode):
            assert compiled(np.ones(2))[1] == mode
    assert graphlift.stats(compiled).hits == 2


def test_seterr_outlives_the_call():
    def quiet(x):
        return np.seterr(divide="ignore"), 1 / x

    compiled = graphlift.compile(quiet)
    for _ in range(3):
        with np.errstate(divide="raise"):
            assert compiled(np.zeros(1))[0]["divide"] == "raise"
            assert np.geterr()["divide"] == "ignore"
    assert graphlift.stats(compiled).hits == 2


def test_an_error_callback_sees_effects_in_order():
    def noisy(x, log):
        log.append("before")
        with np.errstate(divide="call", call=lambda *_: log.append("error")):
            y = 1 / x
        log.append("after")
        return y

    compiled = graphlift.compile(noisy)
    for _ in range(3):
        compiled(np.zeros(1), log := [])
        assert log == ["before", "error", "after"]
    assert graphlift.stats(compiled).hits


def test_a_changing_int_may_change_a_dtype():
    def dtypes(n, mask):
        return np.array([n]).dtype, np.full(2, n).dtype, np.abs(n).dtype, (mask ** (n % 4)).dtype

    exactly(dtypes, lambda n: (n, np.ones(2, bool)), (1, 2, 3, 2**63, 6, 2**63 + 2, 6))


def test_a_date_scalars_unit_is_guarded():
    calls = [(np.datetime64(3, unit),) for unit in "DDsDs"]
    assert exactly(lambda day: (day + 1, (day - day).dtype), calls).stats.hits == 3


def test_a_subclass_keeps_its_own_operators():
    class Loud(np.ndarray):
        def __add__(self, other):
            return "loud"

    compiled = graphlift.compile(lambda a, b: a + b)
    plain = np.ones(2)
    for _ in range(2):
        assert compiled(plain, plain).tolist() == [2, 2]
        assert compiled(plain.view(Loud), plain) == "loud"
        assert compiled(plain, np.ma.array(plain, mask=[0, 1])).tolist() == [2, None]
    assert graphlift.stats(compiled).hits


def test_a_dtype_with_metadata_is_another_dtype():
    compiled = graphlift.compile(lambda x: (x + 1, x.dtype.metadata))
    tagged = np.dtype("l", metadata={"unit": "m"})
    for dtype in (np.dtype("l"), np.dtype("l"), tagged, tagged, np.dtype("l")):
        assert compiled(np.zeros(2, dtype))[1] == dtype.metadata
    assert graphlift.stats(compiled).hits >= 3
