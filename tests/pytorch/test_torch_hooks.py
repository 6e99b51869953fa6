"""Hooks on tensors are registered by the graph."""

import itertools

import pytest
from harness import ANY, like_plain

torch = pytest.importorskip("torch")

from torch_samples import ROUNDING  # noqa: E402

pytestmark = pytest.mark.parametrize("backend", ["eager", "aot_eager"])


def leaf(call):
    return (torch.arange(3.0) - 1 + call / 4).requires_grad_(), []


def backward(function, x, log):
    function(x, log).sum().backward()
    return x.grad, [getattr(one, "grad", None) if hasattr(one, "grad_fn") else None for one in log]


def doubling(x, log):
    hidden = x.sin() * 3
    hidden.register_hook(lambda gradient: gradient * 2)
    return hidden.tanh() + x


def used_before(x, log):
    hidden = x.sin() * 3
    early = hidden.exp()
    hidden.register_hook(lambda gradient: gradient.clamp(max=1))
    return early * 2


def written_after(x, log):
    hidden = x.sin() * 3
    early = hidden + 5
    hidden.register_hook(lambda gradient: gradient + 1)
    hidden.add_(early).relu_()
    hidden.register_hook(lambda gradient: gradient * 5)
    return hidden * 2


def in_order(x, log):
    hidden = x.cos() + 1
    for step in (1, 2):
        hidden.register_hook(lambda gradient, step=step: gradient * 3 + step * late)
    late = x.detach() * 2
    return hidden * 2


def on_an_input(x, log):
    x.register_hook(torch.neg)
    return x.sin() * 2


def on_a_view(x, log):
    view = (x.sin() * 2)[1:]
    view.register_hook(lambda gradient: gradient * 2)
    return view.exp() * 2


def retained(x, log):
    hidden = x.sin() * 3
    hidden.retain_grad()
    log.append(hidden)
    return hidden.exp() * 2


@pytest.mark.parametrize(
    "program", [doubling, used_before, written_after, in_order, on_an_input, on_a_view, retained]
)
def test_a_hook_gets_the_gradient_that_it_gets_in_plain_torch(backend, program):
    options = {"backend": backend, "tolerance": ROUNDING, "fullgraph": True}
    assert like_plain(program, leaf, drive=backward, **options).compiled_calls == 2


def test_a_handle_removes_its_hook(backend):
    def program(x):
        hidden = x.sin() * 3
        handles = [hidden.register_hook(hook) for hook in (torch.neg, torch.exp, torch.square)]
        handles[0].remove()
        return hidden.cos() * 2, handles[1]

    def drive(function, x, _):
        y, handle = function(x)
        handle.remove()
        return torch.autograd.grad(y.sum(), x)

    options = {"backend": backend, "tolerance": ROUNDING, "compiled_calls": ANY}
    assert like_plain(program, leaf, drive=drive, **options).stats.hits


def test_handles_of_modules_and_of_tensors_have_ids_of_their_own(backend):
    def program(x, layer):
        hidden = x.sin() * 3
        first, second = layer.register_forward_hook(print), hidden.register_hook(torch.neg)
        third, fourth = hidden.register_hook(torch.neg), layer.register_forward_hook(print)
        return first, second, third, fourth

    def drive(function, x, _):
        handles = function(x, torch.nn.Identity())
        return [early.id < late.id for early, late in itertools.pairwise(handles)]

    options = {"compiled_calls": ANY, "plain_calls": ANY, "backend_runs": ANY}
    assert like_plain(program, leaf, 4, drive=drive, backend=backend, **options).stats.hits


def test_a_hook_stays_if_a_later_operation_raises(backend):
    def program(x, index):
        hidden = x.sin() * 3
        hidden.register_hook(lambda gradient: gradient * 2)
        try:
            return hidden[index] * 2
        except IndexError:
            return hidden

    def arguments(call):
        return leaf(call)[0], torch.tensor([7 * (call == 2)])

    def drive(function, x, index):
        return torch.autograd.grad(function(x, index).sum(), x)

    options = {"backend": backend, "tolerance": ROUNDING, "plain_calls": ANY}
    like_plain(program, arguments, 4, drive=drive, **options)


def test_a_tensor_without_a_gradient_takes_no_hook(backend):
    def arguments(call):
        return leaf(call)[0].detach().requires_grad_(call < 2), []

    options = {"backend": backend, "tolerance": ROUNDING, "plain_calls": ANY}
    like_plain(doubling, arguments, 4, may_raise=True, **options)
