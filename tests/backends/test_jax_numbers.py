"""Python's numbers on their way through JAX's transforms."""

import types
from unittest.mock import ANY

import pytest
from harness import Fresh, Tolerance, like_plain

jax = pytest.importorskip("jax")
jnp, lax, np = jax.numpy, jax.lax, pytest.importorskip("numpy")
ROUNDING = Tolerance(rtol=1e-4, atol=1e-6)


def vector():
    return jnp.asarray(np.arange(3, dtype="f4") + 1)


def static_beside_an_equal_number(x, n):
    return jax.jit(lambda k, m, y: y * k + m, static_argnums=0)(2, n, x)


STATE = types.SimpleNamespace(scale=1.0)
scaled = jax.custom_vjp(lambda y: y)
scaled.defvjp(lambda y: (y, STATE.scale), lambda kept, g: (g * (kept * 2),))
times = jax.custom_vjp(lambda y, n: y * n)
times.defvjp(
    lambda y, n: (y * n, (n, 2)), lambda kept, g: (g * (kept[0] + 1) + (kept[1] + 1), None)
)
gain = jax.custom_jvp(lambda y, n: y * n)
gain.defjvp(
    lambda primals, tangents: (primals[0] * (primals[1] + 0), tangents[0] * (primals[1] + 1))
)


def state_as_a_residual(x, n):
    STATE.scale = n * 1.5
    return jax.grad(lambda y: scaled(y).sum())(x)


def argument_as_a_residual(x, n):
    return jax.grad(lambda y: times(y, n).sum())(x)


def argument_of_a_rule(x, n):
    return jax.grad(lambda y: gain(y, n * 0.5).sum())(x), gain(x, n)


def only_branch(y):
    return y * STATE.scale


def switch_with_one_branch(x, n):
    STATE.scale = n
    return lax.switch(0, [only_branch], x) + 1


def element_in_arithmetic(x, n):
    count = (x.sum() * 10_000 * n).astype(int).item()
    return jax.grad(lambda y: (y * (count * count % 7 + 1 / (count - 240_000))).sum())(x) + 1


@pytest.mark.parametrize("backend", ["eager", "xla"])
@pytest.mark.parametrize(
    "program",
    [
        static_beside_an_equal_number,
        state_as_a_residual,
        argument_as_a_residual,
        argument_of_a_rule,
        switch_with_one_branch,
        element_in_arithmetic,
    ],
)
def test_a_number_that_changes_is_never_taken_for_another(program, backend):
    calls = [(vector(), n) for n in (1, 2, 3, 4, 3)]
    how = {"tolerance": ROUNDING, "may_raise": program is element_in_arithmetic}
    like_plain(lambda x, n: program(x * 1 * 1, n), calls, backend=backend, plain_calls=ANY, **how)


def test_an_int_that_outgrows_jaxs_gets_its_error():
    def program(x, n):
        return jax.jit(lambda y, count: y + count)(x, n * 10**9)

    like_plain(program, [(vector(), n) for n in (0, 1, 2, 3)], may_raise=True, plain_calls=ANY)


def test_a_rule_within_a_kept_trace_sees_what_has_just_been_written():
    def make():
        state = types.SimpleNamespace(scale=0.0)
        same = jax.custom_jvp(lambda y: y)
        same.defjvp(lambda primals, tangents: (primals[0], tangents[0] * state.scale))
        loss = jax.jit(lambda y: same(y).sum())

        def program(x):
            state.scale += 1.5
            return jax.grad(loss)(x)

        return program

    like_plain(Fresh(make), [(vector(),)] * 3)


def test_jaxs_own_rules_within_a_kept_trace_are_no_break():
    loss = jax.jit(lambda y: (jax.nn.relu(y) + jax.nn.softplus(y) + jax.nn.softmax(y)).sum())
    like_plain(lambda x: jax.grad(loss)(x), [(vector(),)] * 3, fullgraph=True)


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_method_shares_its_trace_with_an_equal_one(is_kept):
    class Cell:
        scale = 1.0

        def step(self, carry, y):
            return carry * self.scale + y, y

    def make():
        cell = Cell()
        cell.kept = cell.step if is_kept else None
        lax.scan(cell.kept or cell.step, 1.0, vector())

        def program(x):
            cell.scale += 1
            return lax.scan(cell.step, 1.0, x)

        return program

    like_plain(Fresh(make), [(vector(),)] * 4, fullgraph=not is_kept)
