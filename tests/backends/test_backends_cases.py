"""What the compiling back ends promise beyond equal values: errors, aliasing, sharing, settings."""

import pytest
from harness import ANY, Tolerance, copies, like_plain, without_traceback

import graphlift

np = pytest.importorskip("numpy")
pytestmark = pytest.mark.filterwarnings("error:.*back end failed")
ROUNDING = Tolerance(rtol=1e-12, atol=1e-12)


def run(function, backend, calls, **options):
    """Returns what the back end did."""
    ran = like_plain(function, copies(calls), backend=backend, tolerance=ROUNDING, **options)
    return ran.backend


def grid(seed, shape=(6, 7)):
    return np.random.default_rng(seed).normal(size=shape)


def heat(u, steps):
    for _ in range(steps):
        lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.2 * lap
    return u


def test_overlapping_assignment_reads_before_it_writes(backend):
    watch = run(heat, backend, [(grid(seed), 3) for seed in range(3)])
    assert not watch.declined


def test_what_must_raise_is_left_to_numpy(backend):
    def program(x, y):
        z = x * 2 + 1
        with np.errstate(divide="raise"):
            return z / y + 1

    calls = [(grid(0), y) for y in (grid(1), grid(2), grid(3) * 0)]
    assert run(program, backend, calls, may_raise=True).regions == 1
    calls = [(grid(0),), (grid(1),), (grid(2) * 0,)]
    with np.errstate(divide="raise"):
        assert not run(lambda x: 1 / x + 1, backend, calls, may_raise=True, backend_runs=0).regions


@pytest.mark.parametrize("writes", [False, True])
def test_a_handler_sees_the_values_that_were_fused(backend, writes):
    def program(x, i, log):
        doubled = x * 2
        total = (doubled + 1).sum(axis=0)
        if writes:
            x += total
        log.append("before")
        try:
            chosen = x[i]
        except IndexError:
            return doubled, total
        return chosen * 2 + 1

    run(program, backend, [(grid(n), np.array([n]), []) for n in (0, 1, 9, 2)])


def test_sizes_that_change_or_stop_fitting(backend):
    def pure(x, y):
        return ((x + y) * x).sum(axis=1)

    def writing(x, y):
        x += 1
        x[1:] = x[1:] * y[1:] + 2
        return x

    sizes = [(3, 3), (3, 3), (4, 4), (5, 5), (6, 1), (6, 2), (0, 0), (1, 1), (7, 7)]
    for function in (pure, writing):
        calls = [(grid(0, (n, 5)), grid(1, (m, 5))) for n, m in sizes]
        run(function, backend, calls, drive=without_traceback)


def test_a_python_int_out_of_range_raises(backend):
    def program(x, n):
        x += 1
        return (x + n) * x

    calls = [(np.arange(5, dtype="i1"), n) for n in (1, 2, 3, 300, 2**70, 4)]
    run(program, backend, calls, drive=without_traceback)


def test_sizes_and_types_that_depend_on_data(backend):
    def program(x):
        positive, roots = x[x > 0], np.emath.sqrt(x)
        return (positive * 2 + 1) * positive, (roots * 2 + 1) * roots

    run(program, backend, [(x,) for x in (abs(grid(0)), abs(grid(1)), grid(2), -abs(grid(3)))])


def test_views_of_one_array_inside_the_graph(backend):
    def program(x, n):
        left, right = np.split(x, [1])[1], np.flip(x)[1:]
        left += right * 2
        flat = x.T.reshape(-1)
        x *= 3
        return left, right + 1, flat

    watch = run(program, backend, [(grid(seed), 2) for seed in range(3)], backend_runs=ANY)
    assert watch.runs or watch.declined  # A region may find that its inputs overlap.


def test_special_values_of_powers_and_magnitudes(backend):
    def program(x):
        z = x[:, None] + np.array([0, 1j, complex(0, np.inf), complex(0, np.nan), 1e300j])
        return (x + 0) ** 1.5, (x * 1) ** -1.5, x**-2, x**0.5, abs(z) + 1, np.maximum(x, 0).max()

    values = np.array([0.0, -0.0, 2.0, -2.0, np.inf, -np.inf, np.nan, 1e100])
    with np.errstate(all="ignore"):
        run(program, backend, [(values,), (values[::-1].copy(),)])


def test_a_temporarys_memory_is_reused_only_when_it_is_spent(backend):
    def program(x, i):
        spent, returned, viewed, held = np.exp(x), np.exp(x), np.exp(x), np.exp(x)
        row = viewed[0]
        results = [each * 2 + x for each in (spent, returned, viewed, held)]
        del spent
        x += 1
        try:
            return results, returned, row, x[i]
        except IndexError:
            return held

    run(program, backend, [(grid(n), np.array([n])) for n in (0, 1, 9)])


def test_false_times_nan_is_nan(backend):
    run(lambda x: x * (x > 0) + 1, backend, [(np.array([np.nan, 1]),)] * 2)


def test_a_long_float32_sum_stays_accurate(backend):
    calls = [(np.full(3_000_000, 1.1, np.float32),)] * 2
    like_plain(lambda x: (x * x).sum(), calls, backend=backend, tolerance=Tolerance(1e-5, 0))


def test_an_unrolled_loop_compiles_its_body_once():
    pytest.importorskip("numba")
    from graphlift.backends.numba import kernels

    kernels.load.cache_clear()
    watch = run(heat, "numba", [(grid(seed, (60, 70)), 25) for seed in range(2)])
    assert watch.regions == 25 and not watch.declined
    assert kernels.load.cache_info().currsize == 1


def test_xla_keeps_float64_and_leaves_jax_settings_alone():
    jax = pytest.importorskip("jax")
    with jax.numpy_rank_promotion("raise"):
        before = dict(jax.config.values)
        watch = run(heat, "xla", [(grid(seed, (200, 200)), 3) for seed in range(2)])
        assert jax.config.values == before and not jax.config.jax_enable_x64
    assert watch.regions == 1 and not watch.declined


def test_scipy_ufuncs_are_nodes(backend):
    special = pytest.importorskip("scipy.special")

    def program(x):
        return special.erf(x * 2 + 1) * special.gammaln(abs(x)) + 1

    run(program, backend, [(grid(seed),) for seed in range(3)], fullgraph=True, compiled_calls=2)


def test_clipping_into_a_narrower_array_clips_first(backend):
    def program(x, out):
        np.clip(x * 2 + 1, -32768, 32767, out=out)
        return out * 1 + 1

    run(program, backend, [(np.arange(5, dtype="i4") * n, np.zeros(5, "i2")) for n in (1, 30001)])


def test_the_conjugate_of_a_real_array_is_that_array(backend):
    def program(x):
        same = x.conj()
        same += same * 2 + 1
        return x

    run(program, backend, [(grid(seed),) for seed in range(2)])


@pytest.mark.parametrize(
    "view",
    [
        lambda x, limit: np.lib.stride_tricks.sliding_window_view(x, 4, writeable=True),
        lambda x, limit: graphlift.while_loop(lambda a: a[0] < limit[0], lambda a: (a + 1,), (x,))[
            0
        ],
    ],
)
def test_an_error_never_repeats_a_write_through_an_indirect_view(backend, view):
    def program(x, limit, index):
        written = view(x, limit)
        written += 1
        try:
            return (limit * 2 + 1)[index]
        except IndexError:
            return -1

    cases = [(1.0, 0), (1.0, 1), (-1.0, 9), (-1.0, 1)]
    run(program, backend, [(np.zeros(4), np.full(4, a), np.array([at])) for a, at in cases])


def test_a_changing_float_can_make_a_factory_raise(backend):
    def program(x, step):
        doubled = x * 2
        x += doubled + 1
        try:
            return np.arange(0.0, 1.0, step)
        except ZeroDivisionError:
            return doubled

    run(program, backend, [(grid(0), step) for step in (0.5, 0.25, 0.125, 0.0)])
