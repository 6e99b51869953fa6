"""NumPy's arrays and scalars as operands of JAX's operations."""

from unittest.mock import ANY

import pytest
from harness import Tolerance, assert_whole, like_plain

jax = pytest.importorskip("jax")
jnp, np = jax.numpy, pytest.importorskip("numpy")
pytestmark = pytest.mark.filterwarnings("error:.*back end failed")
ROUNDING = Tolerance(rtol=1e-4, atol=1e-6)
BACKENDS = pytest.mark.parametrize("backend", ["eager", "xla"])


def batch(call):
    rows = 4 if call < 2 else 3 + call % 2
    x = np.arange(rows * 2.0).reshape(rows, 2) / 7 + call
    return jnp.full(2, 0.1 * call), x, np.arange(rows) - call


def loss(w, x, y):
    scores = jnp.tanh(x @ w / np.sqrt(w.shape[0])) + np.float32(2) * jnp.dot(x, w)
    scores = jnp.where(y, scores, jax.nn.one_hot(y, 2) @ w)
    return ((y - scores) ** 2 * (y > scores) + np.arange(len(scores)) * scores).mean()


jitted_loss = jax.jit(lambda w, x: (x @ w).sum())


@BACKENDS
def test_a_step_with_a_numpy_batch_is_one_graph(backend):
    def step(w, x, y):
        value, gradient = jax.value_and_grad(loss)(w, x, y)
        return w - np.float64(0.1) * gradient, value + jitted_loss(w, x)

    ran = like_plain(step, batch, 6, backend=backend, tolerance=ROUNDING, fullgraph=True)
    assert_whole(ran)
    assert backend == "eager" or ran.backend.runs >= ran.compiled_calls > 1


@BACKENDS
def test_a_numpy_scalar_is_not_weak(backend):
    def program(x, scale):
        half = x.astype(jnp.bfloat16)
        return half * scale, scale - half, half * 2.0, x.astype("i1") + scale

    scales = np.float64(2), np.float64(3), np.int8(2), np.int8(3), np.float16(2), 2.0, np.True_
    calls = [(jnp.ones(2), scale) for scale in scales]
    like_plain(program, calls, backend=backend, fullgraph=True)


@BACKENDS
def test_a_write_between_two_reads_is_seen(backend):
    def program(w, x, y):
        x = x.copy()
        before = w + x + 1
        x *= 2
        return before, (w + x) * before

    like_plain(program, batch, 4, backend=backend, tolerance=ROUNDING, fullgraph=True)


LEFT_ALONE = {
    "NumPy's array is written": lambda w, x, y: add_into(x, w),
    "NumPy computes in the function": lambda w, x, y: jax.grad(
        lambda w: (w * ((x + 1e10) - 1e10)).sum()
    )(w),
    "an axis": lambda w, x, y: jnp.cumsum(x + w, axis=y[-1] % 2),
    "an exponent": lambda w, x, y: w.astype("i1") ** np.int32(2),
    "a wide int": lambda w, x, y: jnp.asarray(y + 2**40, "f4"),
    "an index": lambda w, x, y: (x[jnp.arange(2)], w[y % 2]),
    "a masked array": lambda w, x, y: np.asarray(np.ma.masked_less(x, 1) + w),
}


def add_into(x, w):
    x += w
    return x


@BACKENDS
@pytest.mark.parametrize("case", LEFT_ALONE)
def test_what_a_tracer_would_change_is_left_alone(case, backend):
    def program(w, x, y):
        return LEFT_ALONE[case](w * 2 + 1, x, y), w * 2 + 1

    like_plain(program, batch, 5, backend=backend, tolerance=ROUNDING, plain_calls=ANY)
