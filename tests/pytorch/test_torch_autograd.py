"""`autograd.Function` and `checkpoint`, each as one node with a subgraph."""

import pytest
from harness import like_plain

torch = pytest.importorskip("torch")

from torch.autograd import Function  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import graphlift  # noqa: E402

SETTINGS = {"scale": 2.0}
LOG = []


class Rounded(Function):
    """Its gradient is not that of its forward."""

    @staticmethod
    def forward(ctx, x):
        return (x * SETTINGS["scale"]).round()

    @staticmethod
    def backward(ctx, grad):
        LOG.append("backward")
        return grad * SETTINGS["scale"]


class Reversed(Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor, ctx.shape, ctx.asked = factor, x.shape, ctx.needs_input_grad
        ctx.grad_mode = torch.is_grad_enabled()
        return x

    @staticmethod
    def backward(ctx, grad):
        LOG.append((ctx.factor, type(ctx.shape), ctx.shape, ctx.asked, ctx.grad_mode))
        return -grad * ctx.factor, None


class Sorted(Function):
    @staticmethod
    def forward(x, weight):
        return (x * weight).sort(-1)[0], (x * weight).argsort(-1)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output[1])
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx, grad, unused):
        x, weight, order = ctx.saved_tensors
        LOG.append(unused)
        grad = torch.zeros_like(x).scatter(-1, order, grad)
        return grad * weight, grad * x


class Squared(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return Rounded.apply(x) * 0 + x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad


def forward_with(body):
    members = {"forward": staticmethod(body), "backward": staticmethod(lambda ctx, grad: grad * 3)}
    return type("Custom", (Function,), members).apply


def block(x, *, gain=1.0):
    return F.dropout(torch.sin(x * gain), 0.5) * SETTINGS["scale"]


def recomputed(function, *args, **kwargs):
    return checkpoint(function, *args, use_reentrant=False, **kwargs)


def sees_a_write(x):
    SETTINGS["scale"] += 1
    return Rounded.apply(x) + recomputed(torch.cos, x)


def with_parts(x):
    (first, same), nothing, again = recomputed(lambda y: ((y.exp(), y), None, x.contiguous()), x)
    assert same is x and nothing is None
    return first + again


def guarded(y):
    try:
        return y[(y[0, :1] * 0).long() + int(SETTINGS["scale"] > 2) * 9].exp()
    except IndexError:
        return y.cos()


def late_binding(x):
    for gain in (1.0, 2.0):
        x = recomputed(lambda y: (y * gain).sin(), x)
    return x


WHOLE = {
    "straight through": lambda x: Rounded.apply(x + 1) * x,
    "returns its input": lambda x: Reversed.apply(x, 0.5).sin(),
    "setup_context": lambda x: Sorted.apply(x, x.cos())[0] * torch.arange(4),
    "nested": lambda x: Squared.apply(x.sin()),
    "no gradient wanted": lambda x: Reversed.apply(x.detach(), 2) * x,
    "after a write": sees_a_write,
    "checkpoint": lambda x: recomputed(block, x, gain=3.0).tanh(),
    "closure": lambda x: recomputed(lambda y: y.exp() * x, x + 1),
    "parts": with_parts,
    "function in checkpoint": lambda x: recomputed(lambda y: Squared.apply(y).exp(), x),
}


def with_an_effect(ctx, x):
    LOG.append("forward")
    return x * 2


def with_a_list(ctx, x):
    ctx.kept = LOG
    return x * 2


def dirty(ctx, x):
    ctx.mark_dirty(x)
    return x.mul_(2)


EFFECT, LIST, DIRTY = map(forward_with, (with_an_effect, with_a_list, dirty))
BY_DATA = forward_with(lambda ctx, x: x + 1 if x.sum() > 0 else x - 1)
ASKS = forward_with(lambda ctx, x: x + hasattr(ctx, "next_functions"))
BROKEN = {
    "effect": EFFECT,
    "list": LIST,
    "dirty": lambda x: DIRTY(x + 1),
    "data": BY_DATA,
    "handler": lambda x: recomputed(guarded, x),
    "late binding": late_binding,
    "asks the real ctx": ASKS,
    "effect in checkpoint": lambda x: recomputed(lambda y: with_an_effect(None, y).exp(), x),
}


def with_backward(function, scale, rows):
    SETTINGS["scale"], LOG[:] = scale, []
    x = torch.randn(rows, 4, requires_grad=True)
    result = function(x)
    return result, torch.autograd.grad(result.sum(), x), LOG


def differentiated(program, **options):
    calls = [(2.0, 3)] * 3 + [(3.0, rows) for rows in (3, 5, 6, 7)]
    stats = like_plain(program, calls, drive=with_backward, **options).stats
    assert stats.hits >= 3
    return stats


@pytest.mark.parametrize("name", WHOLE)
def test_one_graph(name):
    differentiated(WHOLE[name], fullgraph=True)


@pytest.mark.parametrize("name", ["straight through", "checkpoint"])
def test_a_compiling_back_end_leaves_backward_to_autograd(name):
    differentiated(WHOLE[name], fullgraph=True, backend="aot_eager")


@pytest.mark.needs_no_backend("what follows a result that may be an alias stays with torch")
def test_a_compiling_back_end_and_a_function_that_returns_its_input():
    differentiated(WHOLE["returns its input"], fullgraph=True, backend="aot_eager", backend_runs=0)


@pytest.mark.parametrize("name", BROKEN)
def test_what_no_subgraph_can_hold_is_a_break(name):
    assert differentiated(BROKEN[name]).breaks == 1


def test_the_result_has_the_users_grad_fn_and_a_second_derivative():
    compiled = graphlift.compile(lambda x: Squared.apply(x), fullgraph=True)
    for _ in range(3):
        x = torch.randn(3, requires_grad=True)
        result = compiled(x)
        assert type(result.grad_fn) is type(Squared.apply(x).grad_fn)
        (grad,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        assert torch.autograd.grad(grad.sum(), x)[0].tolist() == [2, 2, 2]
    assert graphlift.stats(compiled).hits == 2


def test_a_checkpoint_keeps_no_intermediate_and_its_body_reaches_the_back_end():
    runs = []

    def backend(module, examples):
        return lambda *inputs: runs.append(len(module.graph.nodes)) or module(*inputs)

    program = lambda x: recomputed(lambda y: y.exp().sin().exp(), x)
    compiled = graphlift.compile(program, graphlift.fx_backend(backend), fullgraph=True)
    x = torch.randn(3, requires_grad=True)
    compiled(x)
    result = compiled(x)
    assert len(runs) == 1
    result.sum().backward()
    assert len(runs) == 2
