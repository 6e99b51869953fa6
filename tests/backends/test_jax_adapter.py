"""Functions on JAX arrays that `jax.jit` refuses or freezes."""

from unittest import mock

import pytest
from harness import Tolerance, assert_same, like_plain

import graphlift

jax = pytest.importorskip("jax")
jnp, np = jax.numpy, pytest.importorskip("numpy")
pytestmark = pytest.mark.filterwarnings("error:.*back end failed")
ROUNDING = Tolerance(rtol=1e-5, atol=0)


@pytest.mark.parametrize("backend", ["eager", "xla"])
def test_prints_state_and_branches_on_data(backend, capsys):
    def step(state, x):
        state["calls"] += 1
        y = jnp.tanh(x @ x.T) * state["calls"] + 1
        print("call", state["calls"])
        if x.sum() > 0:
            return (y * 2).mean(axis=0)
        return jax.nn.relu(y - 1).at[0].set(5.0)

    def six_steps(function):
        state = {"calls": 0}
        results = [function(state, jnp.full((2, 3), v)) for v in (0.1, -0.2, 0.3, -0.4, 0.5, -0.6)]
        return results, state, capsys.readouterr().out

    like_plain(step, calls=2, drive=six_steps, backend=backend, tolerance=ROUNDING)


def test_the_usual_operations_are_one_graph_and_one_program():
    def program(x, key, scale):
        noise = jax.random.normal(jax.random.split(key)[0], x.shape, dtype=jnp.float32)
        y = (x * scale + noise).astype(jnp.float16).reshape(-1)[1:]
        return y.at[jnp.arange(2)].add(1).sum() / x.ndim, jnp.linalg.norm(x) ** 2, len(x)

    def arguments(seed):
        return jnp.ones((2, 3)), jax.random.key(seed), 0.5 + seed

    ran = like_plain(program, arguments, 4, backend="xla", fullgraph=True, tolerance=ROUNDING)
    assert ran.stats.hits == 2
    assert (ran.backend.regions, ran.backend.runs, ran.backend.declined) == (2, 2, 0)


@pytest.mark.needs_no_backend("XLA is given nothing whose shape depends on data")
def test_shapes_that_depend_on_data():
    def program(x):
        kept = x[x > 0] * 2
        return kept + 1, kept.shape, jnp.nonzero(x)[0].size

    calls = [(jnp.array(values),) for values in ([1.0, -1, 0], [1.0, 2, 3], [-1.0, 0, 0])]
    like_plain(program, calls * 2, backend="xla", tolerance=ROUNDING, backend_runs=0)


def test_weak_types_and_settings_are_guarded():
    def program(x):
        return (x * jnp.ones(2, jnp.float16)).dtype, (x + jnp.zeros(2)).dtype

    compiled = graphlift.compile(program)
    arrays = [jnp.asarray(1.0), jnp.float32(1)] * 2
    for x64 in (False, True):
        with jax.enable_x64(x64):
            assert [compiled(x) for x in arrays] == [program(x) for x in arrays]
    assert graphlift.stats(compiled).hits == 4


def test_under_jax_transformations_it_runs_plainly():
    def transformed(function, x):
        gradient = jax.grad(function)(x)
        assert_same(gradient, jnp.cos(x) * x + jnp.sin(x), ROUNDING)
        return jax.jit(function)(x), function(x), gradient

    program, calls = lambda x: (jnp.sin(x) * x).sum(), [(jnp.arange(3.0),)] * 2
    like_plain(program, calls, drive=transformed, backend="xla", tolerance=ROUNDING, plain_calls=2)


def test_assignment_raises_jaxs_error():
    def program(x):
        x[0] = 1

    compiled = graphlift.compile(program)
    for _ in range(2):
        with pytest.raises(TypeError, match="immutable"):
            compiled(jnp.ones(2))
    assert graphlift.stats(compiled).captures


@pytest.mark.parametrize("name", ["__add__", "sum"])
def test_a_replaced_operator_or_method_is_seen(name):
    def drive(function, x, is_replaced):
        member = (lambda self, *_: self[None]) if is_replaced else getattr(type(x), name)
        with mock.patch.object(type(x), name, member):
            return function(x)

    calls = [(jnp.ones(2), is_replaced) for is_replaced in (False, False, True, True, False)]
    like_plain(lambda x: ((x + x).shape, x.sum().shape), calls, drive=drive)
