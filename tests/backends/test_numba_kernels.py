"""What one of the numba back end's kernels can hold, how accurate it is, and how it is cached."""

import gc
import os
import subprocess
import sys
import weakref

import pytest
from harness import Tolerance, copies, like_plain, without_traceback
from internals import compile_tiny_arrays, narrow_vectors

np = pytest.importorskip("numpy")
pytest.importorskip("numba")
binding = pytest.importorskip("llvmlite.binding")

ROUNDING = Tolerance(rtol=1e-5, atol=1e-5)
FUNCTIONS = "exp expm1 log log1p sin cos sinh cosh tanh arcsin arccos arctan".split()


@pytest.fixture
def tiny(monkeypatch):
    compile_tiny_arrays(monkeypatch, "numba")


def in_kernels(program, *args, kernels=1, tolerance=ROUNDING):
    """Every operation must be in one of so many kernels, and each must run on both warm calls."""
    calls = copies([args] * 3)
    ran = like_plain(program, calls, backend="numba", tolerance=tolerance, backend_runs=2 * kernels)
    assert (ran.backend.regions, ran.backend.declined) == (kernels, 0)
    assert ran.stats.compiled_operations == ran.stats.operations


def grid(shape, dtype="f8", order="C"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype, order)


def softmax(x, axis):
    shifted = np.exp(x - x.max(axis=axis, keepdims=True))
    return shifted / shifted.sum(axis=axis, keepdims=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_elementary_function_stays_in_its_chain(name, dtype, tiny):
    function, x = getattr(np, name), grid(101, dtype)
    x[:9] = 0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e30, 1e-42
    in_kernels(lambda x: function(x * 1) * 2, x, tolerance=Tolerance(1e-6, 0))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("register", [64, 32, 16])
@pytest.mark.parametrize("length", [3, 16, 37, 128])
def test_softmax_is_one_kernel(length, register, tiny, monkeypatch):
    narrow_vectors(monkeypatch, register)
    x = grid((5, 40, length), "f4")
    x[0, 0, 0], x[0, 1, 1], x[0, 2, 2], x[0, 3] = np.nan, np.inf, -np.inf, -np.inf
    in_kernels(lambda x: softmax(x, -1), x)


def test_softmax_down_the_columns(tiny):
    in_kernels(lambda x: softmax(x, 0), grid((40, 50)), kernels=3)


def test_softmax_is_worth_compiling():
    in_kernels(lambda x: softmax(x, -1), grid((200, 128), "f4"))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2)])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "any", "all"])
def test_a_reduction_by_axis_ends_a_chain(name, axis, order, tiny):
    in_kernels(lambda x: getattr(np.floor(x * 2), name)(axis), grid((19, 3, 21), "f4", order))


@pytest.mark.parametrize("name", ["var", "std", "argmax", "argmin"])
def test_a_reduction_that_takes_two_passes(name, tiny):
    x = np.floor(grid((20, 37)))
    x[3, 5] = x[3, 30] = np.nan
    in_kernels(lambda x: getattr(x * 2, name)(axis=1), x)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("shape", [(300_000, 3), (20_000, 40), (20, 40_000)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_sum_is_about_as_accurate_as_numpy_s(dtype, shape, axis, order, tiny):
    x = np.full(shape, 0.1, dtype, order)
    exact = float(x[0, 0] * 3) * (x.size if axis is None else shape[axis])
    floor = exact * np.finfo(dtype).eps * (2 if dtype == "f4" else 64)
    allowed = max(abs((x * 3).sum(axis).astype(float) - exact).max(), floor)

    def is_accurate(run, x):
        return bool(abs(run(x).astype(float) - exact).max() <= allowed)

    like_plain(lambda x: (x * 3).sum(axis), [(x,)] * 2, backend="numba", drive=is_accurate)


def test_a_sum_of_doubles_over_many_rows_keeps_its_digits(tiny):
    x, row = np.full((100_000, 20), 0.1), np.full(20, 1 / 7)
    in_kernels(lambda x, row: (x * row).sum(), x, row, tolerance=Tolerance(3e-14, 0))


def test_a_negative_power_may_be_a_subnormal_number(tiny):
    x = np.array([1e160, -1e158, 1e210, 2.0, 1e-100])
    in_kernels(lambda x: (x**-2, abs(x) ** -1.5), x, tolerance=Tolerance(1e-14, 1e-323))


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_a_result_owns_its_memory_and_has_numpy_s_strides(axes, tiny):
    def described(run, x):
        return (y := run(x)), y.base, y.dtype.type

    x = np.arange(210, dtype="q").reshape(5, 6, 7).transpose(axes)
    like_plain(lambda x: x * x + x, [(x,)] * 2, backend="numba", drive=described)


def test_a_view_of_an_argument_sees_a_store_to_it(tiny):
    def program(x):
        doubled = x * 2
        view = x[...]
        x += doubled
        view *= 3
        return view, view + doubled

    like_plain(program, copies([(grid(40),)] * 3), backend="numba")


def test_an_unused_maximum_of_nothing_still_raises(tiny):
    def program(x, mask):
        doubled = x * 2
        x[mask].max()
        return doubled

    calls = [(grid(40), grid(40) > least) for least in (0, 1, 9)]
    like_plain(program, calls, backend="numba", drive=without_traceback)


@pytest.mark.parametrize("density", [0, 0.02, 1])
@pytest.mark.parametrize("rank", [1, 2])
def test_masks_that_select_few_elements_or_all(rank, density, tiny):
    def program(x, y, mask):
        x[mask] = np.exp(y[mask]) + x[mask]
        return (y[mask] * 2).sum(axis=0)

    masks = np.random.default_rng(0).random((3, 70, 50)[: 1 + rank])
    pairs = zip(masks, (0.5, density, density))
    calls = copies([(grid((70, 50)), grid((70, 50)), mask < most) for mask, most in pairs])
    assert not like_plain(program, calls, backend="numba", tolerance=ROUNDING).backend.declined


@pytest.mark.needs_no_backend("it shows that nothing is compiled")
def test_one_function_that_numpy_vectorises_stays_with_numpy():
    like_plain(lambda x: np.log(x), [(abs(grid((99, 99))),)] * 2, backend="numba", backend_runs=0)


def test_a_kernel_that_is_forgotten_is_freed(tiny):
    from graphlift.backends.numba import kernels

    in_kernels(lambda x: x * x - x / 7, grid(9))
    engines = [weakref.ref(one) for one in gc.get_objects() if type(one) is binding.ExecutionEngine]
    kernels.load.cache_clear()
    kernels.compile_kernel.cache_clear()
    gc.collect()
    assert any(engine() is None for engine in engines)


SCRIPT = """
import graphlift, numpy as np
fast, a = graphlift.compile(lambda a: a * a + a - a * 3, backend="numba"), np.ones(200_000)
assert [float(fast(a)[0]) for _ in range(3)] == [-1] * 3
assert graphlift.stats(fast).compiled_operations == 4
"""


def run_with_cache(folder):
    env = os.environ | {"GRAPHLIFT_CACHE_DIR": str(folder)}
    subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", SCRIPT], env=env, check=True
    )


@pytest.mark.own_process
def test_a_kernel_is_cached_on_disk_and_made_anew_if_damaged(tmp_path):
    run_with_cache(tmp_path)
    (file,) = tmp_path.glob("*/numba-*")
    content, inode = file.read_bytes(), file.stat().st_ino
    run_with_cache(tmp_path)
    assert file.stat().st_ino == inode
    for damaged in (b"", bytes(512) + content[512:]):
        file.write_bytes(damaged)
        run_with_cache(tmp_path)
        assert file.read_bytes() == content


@pytest.mark.own_process
def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    run_with_cache(tmp_path / "file")
