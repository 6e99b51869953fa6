"""A compiler changes no NaN, no infinity, no sign of a zero and no whole unit."""

import multiprocessing
import os

import pytest
from harness import Tolerance, like_plain

np = pytest.importorskip("numpy")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
MULTIPLES, ZEROS = np.arange(5000.0) * 49, np.array([0.0, -0.0] * 50)
WITH_NAN = np.where(np.arange(10_000) == 205, np.nan, 1).astype("f4").reshape(100, 100)
CASES = {
    "extremes": (lambda x: (x * 2).max(axis=1) + (x * 2).min(axis=0), WITH_NAN),
    "quotient": (lambda x: np.floor(x / 49), MULTIPLES),
    "logarithm": (lambda x: np.floor(np.log2(x)) + np.floor(np.log10(x)) * 9, np.array([8, 1e3])),
    "rounding constant": (lambda x: (x + 1.5 * 2**52) - 1.5 * 2**52, MULTIPLES / 10),
    "overflow": (lambda x: np.sqrt(abs(x * x)), np.full(9, 1e30, "f4")),
    "fused product": (lambda x: np.sqrt(x * x - (x + 0) * (x + 0)), MULTIPLES / 1e3),
    "clip": (lambda x: np.clip(x, 0.0, 1.0) * 2, ZEROS),
    "minimum": (lambda x: np.minimum(x, 0) * 2, ZEROS),
    "maximum": (lambda x: np.maximum(-x, x) * 2, ZEROS),
    "zero added": (lambda x: (x + 0.0) * 2, ZEROS),
}


@pytest.mark.parametrize("name", CASES)
def test_values_are_numpy_s_to_the_bit(name, backend):
    function, x = CASES[name]

    def as_bytes(run, x):
        return [np.where(part != part, 7, part).tobytes() for part in run(x)]

    like_plain(lambda x: [function(x)], [(x,)] * 3, backend=backend, drive=as_bytes)


def test_a_subnormal_number_has_a_logarithm(backend):
    calls = [(np.full(9, power, "f4"),) for power in (-1, -2, -100)]
    tolerance = Tolerance(1e-5, 0)
    like_plain(lambda x: np.log(np.exp(x * 1 - 1)), calls, backend=backend, tolerance=tolerance)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_float32_mean_of_many_short_rows(axis, backend):
    x = np.random.default_rng(0).standard_normal((500_000, 3), dtype="f4")
    tolerance = Tolerance(1e-2 if axis == 0 else 1e-5, 0)  # Down a column, NumPy is no better.
    like_plain(
        lambda x: (x[:, :2] * x[:, 1:] + 300.1).mean(axis),
        [(x,)] * 3,
        backend=backend,
        tolerance=tolerance,
    )


def bump(a, b):
    a += b * 2 + 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_gets_its_answer(backend):
    ran = like_plain(bump, lambda call: (np.zeros(10**6), np.ones(10**6)), backend=backend)

    def child():
        ran.compiled(a := np.zeros(10**6), np.ones(10**6))
        os._exit(int(a[-1]))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 3


@pytest.mark.parametrize("backend", ["xla"], indirect=True)
def test_the_program_s_own_settings_of_jax_change_nothing(backend):
    jax = pytest.importorskip("jax")
    with jax.transfer_guard("disallow"), jax.debug_nans(True), jax.disable_jit():
        like_plain(bump, lambda call: (np.full(9, np.nan), np.ones(9)), backend=backend)
