"""`torch.func`: the transforms and `functional_call` are captured whole."""

import pytest
from harness import ANY, like_plain

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.func import (  # noqa: E402
    functional_call,
    grad,
    grad_and_value,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    stack_module_state,
    vjp,
    vmap,
)
from torch.nn import functional as F  # noqa: E402
from torch_samples import ROUNDING  # noqa: E402

import graphlift  # noqa: E402
from graphlift import limits  # noqa: E402

# Forward mode loads some of its formulas through TorchScript.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")

torch.manual_seed(0)
NET = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 2))
WEIGHTS = {name: weight.detach() for name, weight in NET.named_parameters()}
ENSEMBLE = stack_module_state([nn.Linear(3, 4) for _ in range(2)])
TABLE = torch.arange(5.0)


@pytest.fixture(autouse=True)
def no_state_is_left_behind():
    yield
    assert torch._C._functorch.maybe_current_level() is None
    assert torch.autograd.forward_ad._current_level == -1
    assert torch._C._autograd._saved_tensors_hooks_is_enabled()
    assert not torch._C._functorch.get_inplace_requires_grad_allowed()
    assert torch.is_grad_enabled()


def batch(call, rows=4):
    return (torch.arange(rows * 3.0).view(rows, 3).sin() + call,)


def growing(call):
    return batch(call, rows=4 + call)


def energy(x):
    return (x.sin() * x).sum()


def loss(weights, x, label):
    return F.cross_entropy(functional_call(NET, weights, (x[None],)), label[None])


def per_sample_gradients(x):
    return vmap(grad(loss), in_dims=(None, 0, 0))(WEIGHTS, x, (x[:, 0] > 0).long())


def pulled_back(x):
    y, pull = vjp(lambda a, b: {"y": a.tanh() * b}, x, x + 1)
    return pull(y), pull({"y": x})


def without_gradients(x):
    with torch.no_grad():
        return grad(energy)(x), NET(x).requires_grad


def in_inference(x):
    with torch.inference_mode():
        return vmap(energy)(x)


def with_aux(x):
    gradient, (value, aux) = grad_and_value(lambda a: (energy(a), (a, a)), has_aux=True)(x)
    return gradient, value, aux, aux[0] is x, aux[0] is aux[1]


def asks(x):
    return x * (1 + x.requires_grad + 2 * x.is_contiguous() + 4 * x.dim() + 8 * x.stride(0))


WHOLE = {
    "vmap": lambda x: vmap(energy)(x),
    "axes": lambda x: vmap(lambda a, b: (a * b, b), (-1, None), (1, None))(x, x[:, 0]),
    "nested": lambda x: vmap(lambda a: vmap(lambda b: a @ b)(x))(x),
    "unbatched result": lambda x: vmap(lambda a: TABLE * 2)(x),
    "keywords": lambda x: vmap(lambda a, *, scale: a["x"] * scale)({"x": x}, scale=2),
    "different draws": lambda x: vmap(lambda a: a + torch.rand(3), randomness="different")(x),
    "same draws": lambda x: vmap(lambda a: F.dropout(a, 0.5), randomness="same")(x),
    "write": lambda x: vmap(lambda a: a.mul_(2).sum())(x),
    "identity": lambda x: vmap(lambda a: a)(x) is x,
    "metadata": lambda x: (vmap(asks, 1)(x), grad(lambda a: asks(a).sum())(x)),
    "grad": lambda x: grad(energy)(x),
    "second derivative": lambda x: grad(lambda a: grad(energy)(a).sum())(x),
    "unused argument": lambda x: grad(lambda a, b: energy(a), argnums=(0, 1))(x, x),
    "aux": with_aux,
    "no_grad": without_gradients,
    "inference": in_inference,
    "vmap of grad": lambda x: vmap(grad(energy))(x),
    "per sample": per_sample_gradients,
    "ensemble": lambda x: vmap(lambda *state: functional_call(NET[0], state, x))(*ENSEMBLE),
    "vjp": pulled_back,
    "jvp": lambda x: jvp(lambda a: (a.exp(), TABLE), (x,), (x * 2,)),
    "jacrev": lambda x: jacrev(NET)(x),
    "jacfwd": lambda x: jacfwd(torch.cumsum)(x, 0),
    "hessian": lambda x: hessian(energy)(x),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_transform_is_in_the_graph_for_any_size_of_batch(name):
    like_plain(WHOLE[name], lambda call: batch(call, 4 + call // 2), calls=4, fullgraph=True)


@pytest.mark.parametrize("name", ["vmap", "nested", "per sample", "vjp", "jvp", "hessian"])
def test_a_batch_that_changes_is_captured_twice(name):
    assert like_plain(WHOLE[name], growing, calls=5, fullgraph=True).compiled_calls == 3


def test_a_function_that_was_transformed_beforehand_is_captured():
    like_plain(vmap(grad(energy), chunk_size=3), batch, fullgraph=True)


@pytest.mark.parametrize("name", ["nested", "second derivative", "per sample", "no_grad"])
def test_a_back_end_gets_a_whole_transform(name):
    ran = like_plain(WHOLE[name], batch, backend="aot_eager", tolerance=ROUNDING)
    assert ran.stats.compiled_operations > ran.stats.operations / 2


@pytest.mark.parametrize("name", ["vmap", "per sample"])
def test_a_back_end_does_not_fix_a_batch_that_changes(name):
    ran = like_plain(WHOLE[name], growing, calls=4, backend="aot_eager", tolerance=ROUNDING)
    assert ran.compiled_calls == 2


@pytest.mark.parametrize("name", ["different draws", "write", "aux", "ensemble", "vjp", "hessian"])
def test_a_back_end_gets_what_is_around_a_transform_that_torch_runs(name):
    def program(x):
        return WHOLE[name](x.cos() + 1), x.exp() * 2

    like_plain(program, batch, backend="aot_eager", tolerance=ROUNDING)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_autograd_goes_through_a_transform(backend):
    def program(x):
        hidden = x.tanh() * 2
        return (vmap(grad(energy))(hidden).exp() + hidden).sum()

    def drive(function, x):
        return torch.autograd.grad(function(x.requires_grad_()), x)

    like_plain(program, batch, drive=drive, backend=backend, tolerance=ROUNDING)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_an_error_on_a_warm_call_leaves_every_level(backend):
    def program(x, index):
        try:
            return vmap(grad(lambda a, i: energy(a) * TABLE.gather(0, i[None])[0]))(x, index)
        except RuntimeError as error:
            return str(error), grad(energy)(x)

    def arguments(call):
        return *batch(call), torch.full((4,), 9 if call == 2 else call)

    options = {"backend": backend, "tolerance": ROUNDING, "compiled_calls": ANY, "plain_calls": ANY}
    assert like_plain(program, arguments, calls=4, **options).compiled_calls >= 2


class Doubled(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x + 1

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def hooked(x):
    x.register_hook(lambda gradient: gradient * 3)
    return x


def interrupted(x):
    y = x.sin()
    graphlift.graph_break()
    return y * x


@pytest.mark.parametrize("inner", [Doubled.apply, hooked, interrupted])
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_break_inside_a_transform_leaves_its_rest_to_python(inner, backend):
    def program(x):
        return vmap(grad(lambda a: energy(inner(a * 2))))(x + 1).cos() * 2

    counts = {"compiled_calls": ANY, "plain_calls": ANY, "backend_runs": ANY}
    assert like_plain(program, batch, backend=backend, **counts).stats.hits


def test_a_break_inside_forward_mode_keeps_the_tangents():
    def program(x):
        return jvp(interrupted, (x,), (x,))

    ran = like_plain(program, batch, compiled_calls=ANY, plain_calls=ANY)
    assert graphlift.stats(ran.compiled).hits


def test_a_transformed_function_has_its_effects_and_its_guards():
    def program(x, log, settings):
        def inner(a):
            log.append(a.shape)
            return a.sum() * settings["scale"]

        return vmap(inner)(x)

    like_plain(program, lambda call: (*batch(call), [], {"scale": "ab"[call // 2] == "a"}), calls=4)


def test_a_pullback_may_leave_the_graph_and_enter_another():
    def drive(function, x):
        y, pull = function(x)
        use = graphlift.compile(lambda pull, y: vmap(pull)(torch.stack([y, y])))
        return pull(y), use(pull, y), use(pull, y * 2)

    like_plain(lambda x: vjp(torch.sin, x), batch, drive=drive)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: vmap(torch.add)(x, x[1:]),
        lambda x: vmap(lambda a: a + torch.rand(()))(x),
        lambda x: vmap(lambda a: a.sum().item())(x),
        lambda x: grad(torch.sin)(x),
    ],
)
def test_misuse_raises_what_torch_raises(program):
    ran = like_plain(program, batch, may_raise=True, compiled_calls=ANY, plain_calls=ANY)
    assert graphlift.stats(ran.compiled).captures


def test_functional_call_puts_the_weights_back():
    def program(model, weights, x):
        return functional_call(model, weights, (x,)), model[0].weight is model[2].weight

    def arguments(call):
        torch.manual_seed(call)
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
        model[2].weight = model[0].weight
        weights = {"0.weight": torch.rand(3, 3), "1.running_mean": torch.zeros(3)}
        return model, weights, *batch(call)

    like_plain(program, arguments, fullgraph=True)


def test_large_weights_do_not_cut_the_graph_inside_a_transform(monkeypatch):
    monkeypatch.setattr(limits, "REPLACED_BYTES", 1)
    monkeypatch.setattr(limits, "REPLACED_ARRAYS", 2)
    monkeypatch.setattr(limits, "REPLACED_SHARE", 1000)
    assert like_plain(per_sample_gradients, batch).stats.graphs == 1
