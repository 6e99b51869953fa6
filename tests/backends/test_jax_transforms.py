"""`grad`, `vmap`, `scan`, jitted functions and their like."""

import dataclasses
import functools
import gc
import types
import weakref
from unittest.mock import ANY

import pytest
from harness import Fresh, Tolerance, Watch, assert_same, like_plain

import graphlift

jax = pytest.importorskip("jax")
jnp, lax, np = jax.numpy, jax.lax, pytest.importorskip("numpy")
pytestmark = pytest.mark.filterwarnings("error:.*back end failed")
ROUNDING = Tolerance(rtol=1e-4, atol=1e-6)


def vector(call):
    return (jnp.asarray(np.arange(3, dtype="f4") + call),)


def one_program(program, arguments=vector, calls=3, **options):
    ran = like_plain(
        program, arguments, calls, backend="xla", fullgraph=True, tolerance=ROUNDING, **options
    )
    assert (ran.backend.runs, ran.backend.declined) == (ran.compiled_calls, 0)
    assert ran.stats.compiled_operations == ran.stats.operations
    return ran


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Model:
    weight: object
    power: int = dataclasses.field(metadata={"static": True})

    def __call__(self, x):
        return (self.weight * x) ** self.power


def total(x):
    return (x * x).sum()


def with_aux(w, x, how, *, scale):
    y = w["a"] * x * scale
    return getattr(y, how)(), {"y": y, "n": 3, "none": None}


def accumulate(carry, x):
    return carry + x, carry * x


@functools.partial(jax.jit, static_argnames="power")
def jitted(tree, scale, power=2):
    return {key: (x * scale) ** power for key, x in tree.items()}


older_grad = jax.grad(with_aux, argnums=(0, 1), has_aux=True)
older_vmap = jax.vmap(jax.value_and_grad(total), out_axes=(0, 0))
older_checkpoint = jax.checkpoint(total)


def derivatives(x):
    return (
        jax.grad(total)(x),
        jax.value_and_grad(with_aux, has_aux=True)({"a": x}, x, "sum", scale=2.0),
        older_grad({"a": x}, x, "mean", scale=x),
        jax.grad(jax.grad(lambda y: y**3 * x[0]))(2.0),
        jax.grad(lambda model: model(x).sum())(Model(x, 2)),
        jax.jacfwd(jnp.sin)(x) + jax.jacrev(jnp.sin)(x) + jax.hessian(total)(x),
        jax.jvp(total, (x,), (x,)),
        jax.grad(older_checkpoint)(x) + jax.grad(jax.checkpoint(lambda y: total(y * x)))(x),
    )


def maps(x):
    key, _ = jax.random.split(jax.random.key(0))
    keys = jax.random.split(key, 3)
    return (
        jax.vmap(lambda a, b, n: a * b[:n], in_axes=(0, None, None), out_axes=1)(x, x, 2),
        jax.vmap(lambda d: d["a"] + d["b"].sum(), in_axes=[{"a": 0, "b": None}])({"a": x, "b": x}),
        jax.vmap(lambda key, y: jax.random.uniform(key) * y)(keys, y=x),
        older_vmap(x[:, None]),
        lax.map(lambda y: y * sum(x), x),
        lax.associative_scan(jnp.add, x),
    )


def control_flow(x):
    return (
        lax.scan(lambda carry, y: ({"s": carry["s"] + y * x[0]}, None), {"s": 0}, x, reverse=True),
        lax.scan(accumulate, 0.0, x),
        jax.grad(lambda y: lax.scan(accumulate, 1.0, y)[1].sum())(x),
        lax.cond(x[0] > 0, total, lambda y: y[0] - x[1], x),
        lax.switch(x[0].astype(int), [lambda: x, lambda: -x, lambda: x * x]),
        lax.while_loop(lambda y: y.sum() < 50, lambda y: y * 2 + x, x),
        lax.fori_loop(0, 3, lambda at, y: y.at[at].add(at), x),
    )


def jitted_functions(x):
    @jax.jit
    def inner(y):
        return y + x

    return (
        jitted({"a": x, "b": x}, 0.5),
        jitted({"a": x}, scale=x, power=3),
        jax.grad(lambda y: jitted({"a": y}, 2.0)["a"].sum())(x),
        inner(x) * jax.jit(total)(x),
        jax.jit(lambda y, n: y[:n], static_argnums=1)(x, 2),
    )


@pytest.mark.parametrize("program", [derivatives, maps, control_flow, jitted_functions])
def test_transforms_are_one_program(program):
    assert one_program(program, calls=2).stats.captures == 1


def test_eager_is_bit_for_bit():
    def program(x):
        return jax.grad(lambda y: jnp.tanh(jitted({"a": y}, 0.3)["a"] / 7).mean())(x)

    like_plain(program, vector, fullgraph=True)


def test_a_number_that_changes_is_an_input():
    def program(x, scale):
        mapped = jax.vmap(lambda y, by: y * by, in_axes=(0, None))(x, scale)
        return jax.grad(lambda y: total(y) * scale)(x), mapped, jitted({"a": x}, scale)

    assert one_program(program, lambda call: (*vector(call), call + 0.5), 5).stats.captures == 2


# What a function under a transform reads, and what it does

TRANSFORMS = {
    "grad": lambda f: jax.grad(f),
    "vmap": lambda f: jax.vmap(f),
    "map": lambda f: functools.partial(lax.map, f),
    "jit": lambda f: jax.jit(f),
    "checkpoint": lambda f: jax.checkpoint(f),
    "cond": lambda f: lambda x: lax.cond(True, f, f, x),
}


@pytest.mark.parametrize("is_new", [False, True], ids=["older", "new"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_changed_state_is_seen_just_where_jax_sees_it(transform, is_new):
    def make():
        state = types.SimpleNamespace(scale=1.0)

        def scaled(x):
            return total(x) * state.scale

        older = TRANSFORMS[transform](scaled)

        def program(x):
            y = (TRANSFORMS[transform](lambda z: scaled(z)) if is_new else older)(x) + 1
            state.scale += 1
            return y

        return program

    one_program(Fresh(make), calls=4)


@pytest.mark.parametrize("transform", ["grad", "jit", "cond"])
def test_effects_happen_as_often_as_in_jax(transform):
    def make():
        log = {"before": 0, "within": 0}

        def noisy(x):
            log["within"] += log["before"]
            return total(x)

        function = TRANSFORMS[transform](noisy)

        def program(x):
            log["before"] += 1
            return function(x) * 2 + 1, log["within"]

        return program

    like_plain(Fresh(make), vector, 4, backend="xla")


def test_a_jitted_function_that_prints_as_it_is_traced_is_captured_afterwards(capsys):
    def make():
        noisy = jax.jit(lambda x: print("tracing") or x * 2)
        return lambda x: noisy(x + 1) + 1

    def drive(function, x):
        return function(x), capsys.readouterr().out

    ran = like_plain(Fresh(make), vector, 4, drive=drive, backend="xla")
    assert ran.history[-1].hits - ran.history[-2].hits == 1


@pytest.mark.parametrize("transform", ["jit", "cond"])
def test_the_first_trace_sees_what_the_step_has_just_written(transform):
    def make():
        state = {"scale": 1.0}
        function = TRANSFORMS[transform](lambda x: x * state["scale"])

        def program(x):
            state["scale"] += 1
            return function(x) * 2 + 1

        return program

    like_plain(Fresh(make), vector, 4, backend="xla")


def test_a_function_that_is_jitted_on_first_use_keeps_its_trace():
    def make():
        state = {"scale": 1.0}

        def program(x):
            function = state.get("f") or jax.jit(lambda y: y * state["scale"])
            y = function(x) + 1
            state["f"] = function
            state["scale"] += 1
            return y

        return program

    like_plain(Fresh(make), vector, 5, backend="xla")


def test_a_new_function_that_is_used_twice_in_a_body_keeps_its_trace():
    def loss(x):
        scale = x + 1
        scaled = jax.jit(lambda y: y * scale)
        first, scale = scaled(x), x + 2
        return total(first + scaled(x) + scaled(x[0]))

    one_program(lambda x: jax.grad(loss)(x), calls=2)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_new_function_that_outlives_a_break_keeps_its_trace(is_nested):
    def program(x):
        def add(carry, y):
            return carry + y * scale, None

        def summed(y):
            return lax.scan(add, 0.0, y)[0]

        scale = 1.0
        first = jax.grad(summed)(x) if is_nested else summed(x)
        graphlift.graph_break()
        scale = 2.0
        return first, lax.scan(add, 0.0, x)[0]

    assert like_plain(program, vector, 2, compiled_calls=ANY).stats.hits


def test_a_cleared_cache_and_other_settings_are_seen():
    def make():
        state = {"scale": 1.0}
        scaled = jax.jit(lambda x: x * state["scale"])
        return lambda x, change=None: change(state, scaled) if change else scaled(x) + 1

    def clear(state, scaled):
        state["scale"] += 1
        scaled.clear_cache()

    def drive(function, x):
        before = function(x), function(x)
        function(x, clear)
        after = function(x), function(x)
        function(x, lambda state, _: state.update(scale=7.0))
        with jax.default_matmul_precision("highest"):
            return before, after, function(x), function(x)

    how = {"compiled_calls": ANY, "plain_calls": ANY, "backend": "xla"}
    like_plain(Fresh(make), vector, 1, drive=drive, **how)


def test_static_methods_of_an_object():
    class Counter:
        def __init__(self):
            self.scale = 2.0

        @functools.partial(jax.jit, static_argnums=0)
        def scaled(self, x):
            return x * self.scale

        def __call__(self, x):
            y = self.scaled(x) + lax.scan(self.add, 0.0, x)[0]
            self.scale += 1
            return y

        def add(self, carry, x):
            return carry + x * self.scale, None

    one_program(Fresh(lambda: Counter().__call__), calls=4)


@jax.custom_vjp
def reversed_gradient(x):
    return x


reversed_gradient.defvjp(lambda x: (x, None), lambda _, g: (-g,))
kept_rule = jax.jit(reversed_gradient)


def test_custom_rules_are_followed_and_see_changed_state():
    def make():
        state = {"limit": 1.0}

        @functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
        def clipped(sign, x):
            return x

        def backward(sign, _, g):
            return (sign * jnp.minimum(g, state["limit"]),)

        @jax.custom_jvp
        def double(x):
            return x * 2

        clipped.defvjp(lambda sign, x: (x, None), backward)
        double.defjvp(lambda xs, ts: (double(*xs), ts[0] * double(*xs)))

        def program(x):
            first = jax.grad(lambda y: total(clipped(-1, y)))(x)
            state["limit"] += 1
            return first, double(x), jax.grad(jax.grad(double))(x[1])

        return program

    one_program(Fresh(make), calls=4)


donating = jax.jit(lambda x: x + 1, donate_argnums=0)


def donated(x):
    y = x * 2
    return donating(y), y.is_deleted()


LEFT_TO_JAX = {
    "a test for a tracer": jax.grad(lambda x: total(x) * isinstance(x, (int, jax.core.Tracer))),
    "a class's name": jax.vmap(lambda x: x * len(type(x).__name__)),
    "a tracer's attribute": jax.vmap(lambda x: x * hasattr(x, "batch_dim")),
    "a branch on data": jax.grad(lambda x: total(x) if x[0] > 0 else x.sum()),
    "a custom rule that JAX has kept": jax.grad(lambda x: total(kept_rule(x))),
    "a named axis": jax.vmap(lambda x: x / lax.psum(x, "i"), axis_name="i"),
    "a donated array": donated,
    "an attribute": lambda x: (jax.grad(total).__name__, jax.vmap(total).__wrapped__ is total),
    "a bound that is data": lambda x: lax.fori_loop(0, x[1].astype(int), lambda i, y: y + i, x),
}


@pytest.mark.parametrize("case", LEFT_TO_JAX)
def test_what_only_jax_can_do_is_a_break(case):
    like_plain(lambda x: LEFT_TO_JAX[case](x), vector, 4)


def test_a_jitted_function_prints_on_every_call(capsys):
    noisy = jax.jit(lambda x: jax.debug.print("{}", x) or x)

    def drive(function, x):
        y = function(x)
        jax.effects_barrier()
        return y, capsys.readouterr().out

    like_plain(lambda x: (noisy(x), x + 1)[1], vector, 4, drive=drive)


MISTAKES = {
    "no scalar": lambda x: jax.grad(lambda y: y * 2)(x),
    "ints": lambda x: jax.grad(total)(x.astype(int)),
    "no function": lambda x: jax.grad(x),
    "a mask": lambda x: jax.vmap(lambda y: y[y > 0])(x[None]),
    "an element": lambda x: lax.scan(lambda c, y: (c + y.item(), y), 0.0, x),
    "another carry": lambda x: lax.scan(lambda c, y: (x, y), 0.0, x),
    "its own error": lambda x: jax.grad(lambda y: {}[0])(x),
    "a string": lambda x: jitted({"a": x}, "2"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_is_jaxs_own(mistake):
    def program(x):
        try:
            return MISTAKES[mistake](x)
        except (TypeError, KeyError, IndexError) as error:
            return type(error), str(error).partition("\n")[0][:60]

    like_plain(program, [vector(1)] * 3, plain_calls=ANY)


def test_a_jitted_function_is_not_kept_alive():
    compiled, function = graphlift.compile(lambda f, x: f(x) + 1), jax.jit(lambda x: x * 2)
    for _ in range(2):
        compiled(function, *vector(0))
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None and graphlift.stats(compiled).hits == 1


def test_a_test_of_constants_is_no_break_until_they_are_written():
    def program(x, is_written):
        limit = np.asarray(1e-8)
        if is_written:
            limit[...] = x
        return "tiny" if np.any((limit > 0) & (limit < jnp.finfo("f4").tiny)) else "normal"

    like_plain(program, [(np.float64(0), False)] * 2, fullgraph=True)
    like_plain(program, [(np.float64(x), True) for x in (1, 1e-50, 1, 1e-50)])


def test_the_clock_is_no_constant():
    def program():
        return "later" if np.asarray("now", "M8[s]") > np.asarray(0, "M8[s]") else "earlier"

    assert like_plain(program).stats.breaks


# Optax


def optax_step(optimizer, optax):
    def loss_of(weights, x):
        return jnp.mean((jnp.tanh(x @ weights["first"]) @ weights["second"]) ** 2)

    def step(log, weights, state, x):
        log["steps"] += 1
        loss, gradients = jax.value_and_grad(loss_of)(weights, x)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    weights = {"first": jnp.full((3, 3), 0.1, "f4"), "second": jnp.ones((3, 3))}
    return step, weights, optimizer.init(weights)


def train(step, weights, state, steps):
    log, losses = {"steps": 0}, []
    for _ in range(steps):
        weights, state, loss = step(log, weights, state, jnp.ones((3, 3)))
        losses.append(loss)
    return weights, state, losses, log


def test_an_optax_step_that_counts_is_one_program():
    optax = pytest.importorskip("optax")
    schedule = optax.cosine_decay_schedule(1e-2, 10)
    step, *start = optax_step(
        optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule)), optax
    )
    how = {"backend": "xla", "fullgraph": True, "tolerance": ROUNDING}
    ran = like_plain(step, calls=2, drive=lambda function: train(function, *start, 4), **how)
    assert (ran.stats.hits, ran.backend.runs, ran.backend.declined) == (6, 6, 0)


@pytest.mark.parametrize("options", [{"backend": "auto"}, {"backend": "xla", "background": True}])
def test_an_optax_step_is_compiled_in_the_background(options, monkeypatch):
    optax = pytest.importorskip("optax")
    step, *start = optax_step(optax.adam(1e-2), optax)
    watch = Watch().start(monkeypatch, "xla")
    compiled = graphlift.compile(step, fullgraph=True, **options)
    train(compiled, *start, 3)
    assert graphlift.wait(compiled, timeout=120)
    assert_same(train(compiled, *start, 12), train(step, *start, 12), ROUNDING)
    assert watch.runs >= 4  # "auto" times it against eager on some calls.


def test_the_background_traces_no_function_for_other_types(capsys, monkeypatch):
    watch = Watch().start(monkeypatch, "xla")
    noisy = jax.jit(lambda x: print("tracing") or x * 2)
    weak = jnp.asarray(1.0)
    noisy(weak)
    compiled = graphlift.compile(lambda x: noisy(x) + 1, backend="xla", background=True)
    for _ in range(3):
        assert compiled(weak) == 3 and graphlift.wait(compiled, timeout=120)
    assert capsys.readouterr().out == "tracing\n" and watch.runs
