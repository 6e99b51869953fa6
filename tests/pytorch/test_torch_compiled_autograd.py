"""Autograd can't tell a compiled piece from the operations that it stands for."""

import os

import pytest
from harness import Fresh, like_plain

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch_samples import ROUNDING  # noqa: E402

import graphlift  # noqa: E402

pytestmark = pytest.mark.parametrize(
    "backend", os.getenv("GRAPHLIFT_BACKENDS", "aot_eager").split()
)


def check(backend, program, arguments, calls=3, **options):
    return like_plain(program, arguments, calls, backend=backend, tolerance=ROUNDING, **options)


def leaf(call):
    return ((torch.arange(3.0) + call).requires_grad_(),)


def gradient(function, x):
    function(x).backward()
    return x.grad


def test_two_backward_passes_share_a_forward_pass(backend):
    def make():
        generator, critic = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        optimizers = [torch.optim.SGD(part.parameters(), 0.1) for part in (critic, generator)]

        def step(noise, real):
            fake = generator(noise).tanh()
            (critic(fake.detach()).mean() - critic(real).mean()).backward()
            optimizers[0].step()
            critic(fake).mean().backward()
            optimizers[1].step()
            return generator.weight, critic[0].weight

        return step

    check(backend, Fresh(make), lambda call: torch.randn(2, 6, 4).unbind(), 4)


def test_the_graph_can_be_retained_after_a_pass_that_freed_it(backend):
    def passes(model, x, count):
        loss = model(x).sum()
        for left in reversed(range(count)):
            loss.backward(retain_graph=left > 0)
        return x.grad

    model = Fresh(
        lambda: nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.LayerNorm(4), nn.Linear(4, 1))
    )
    check(backend, model, lambda count: (*leaf(count), count), (1, 1, 2), drive=passes)


def test_a_gradient_can_be_differentiated(backend):
    def penalty(model, x):
        (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        slope.square().sum().backward()
        return slope, x.grad, [weight.grad for weight in model.parameters()], [*model.buffers()]

    model = Fresh(lambda: nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 4), nn.Tanh()))
    check(backend, model, lambda call: (torch.randn(5, 3, requires_grad=True),), drive=penalty)


def test_a_second_derivative_by_inputs_that_depend_on_each_other(backend):
    def curvature(function, x):
        (slope,) = torch.autograd.grad(function(x, x.sin()), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    check(backend, lambda x, y: (x * y).square().sum(), leaf, drive=curvature)


def test_an_intermediate_has_its_own_edge(backend):
    def saliency(x):
        hidden = x * 2
        loss = (hidden * hidden).sum()
        hidden.retain_grad()
        hidden.register_hook(lambda grad: grad.clamp(-1, 1))
        (direct,) = torch.autograd.grad(loss, hidden, retain_graph=True)
        loss.backward()
        return direct, hidden.grad, x.grad

    check(backend, saliency, leaf)


@pytest.mark.parametrize("training", [False, True])
def test_a_result_that_retains_its_gradient_can_be_written(backend, training):
    def make():
        norm = nn.BatchNorm1d(3).train(training)  # Compiled code returns its statistics first.

        def forward(x):
            hidden = norm(x * 2)
            return hidden > 1, hidden.sin() + 1

        return forward

    def write(function, x):
        _, result = function(x)
        number = result.output_nr
        result.retain_grad()
        result.mul_(3).square().sum().backward()
        return number, result._base, result.grad, x.grad

    check(backend, Fresh(make), lambda call: (torch.randn(4, 3, requires_grad=True),), drive=write)


def test_a_value_that_is_only_logged_puts_no_nan_in_the_gradient(backend):
    def train(x):
        loss, size, unused = (x * x).sum(), (x * x).sqrt().mean(), (x * x).sqrt()  # noqa: F841
        norm = (x * x).sqrt().sum().item()
        loss.backward()
        return size.item(), norm, x.grad

    check(backend, train, lambda call: leaf(0))


class TwoOutputs(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, first, second):
        return first * (100 if second is None else 1)


def test_what_an_unused_result_comes_from_gets_no_gradient(backend):
    def first_only(function, x, y):
        function(x, y)[0].backward()
        return x.grad, y.grad

    def sums(x, y):
        first, second = TwoOutputs.apply(x)
        return first.sum(), (second * y).sum()

    check(backend, sums, lambda call: leaf(call) + leaf(1), drive=first_only)


def test_the_backward_pass_is_outside_the_forward_s_autocast(backend):
    def scaled(function, x):
        (function(x) * 65536).backward()
        return x.grad

    def mixed(x):
        with torch.autocast("cpu", torch.float16):
            return torch.linalg.inv(x).square().sum()

    check(backend, mixed, lambda call: (torch.eye(2, requires_grad=True),), drive=scaled)


def test_the_backward_of_a_custom_operator_runs_each_time(backend):
    strength, name = [1.0], f"compiled_autograd::reverse_{backend}"
    reverse = torch.library.custom_op(
        name, torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    reverse.register_fake(torch.empty_like)
    reverse.register_autograd(lambda ctx, grad: -strength[0] * grad)

    def arguments(call):
        strength[0] = call
        return leaf(call)

    check(backend, lambda x: reverse(x).sin().sum(), arguments, drive=gradient)


def test_an_input_that_torch_does_not_save_may_be_written_before_the_pass(backend):
    def overwritten(function, x, shift):
        loss = function(x, shift)
        shift.zero_()
        loss.backward()
        return x.grad

    def inside(x, shift):
        loss = (x - shift).pow(3).sum()
        shift += 1
        return loss

    for program in (inside, lambda x, shift: (x - shift).pow(3).sum()):
        check(backend, program, lambda call: (*leaf(call), torch.ones(3)), drive=overwritten)


def test_a_variable_that_is_never_read_again_does_not_divide_the_piece(backend):
    def step(x):
        hidden = x.sin()
        logits = hidden * 2
        for _ in range(2):
            loss = logits.square().sum()
        loss.backward()
        return x.grad

    assert check(backend, step, leaf).backend.regions == 1


def test_a_variable_that_a_handler_reads_still_escapes(backend):
    def step(x):
        hidden = x.sin()
        loss = hidden.square().sum()
        try:
            graphlift.graph_break()
            raise KeyError
        except KeyError:
            return torch.autograd.grad(loss, hidden)

    check(backend, step, leaf)


def test_a_second_derivative_drops_what_the_forward_pass_dropped(backend):
    fast = graphlift.compile(lambda x: nn.functional.dropout(x.square(), 0.5), backend)
    for _ in range(3):
        x = torch.ones(64, requires_grad=True)
        y = fast(x)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        torch.testing.assert_close([slope, *torch.autograd.grad(slope.sum(), x)], [2 * y] * 2)
    assert 0 < y.count_nonzero() < 64 and "Compiled" in type(y.grad_fn).__name__


class Centred(nn.Linear):
    def __init__(self, update):
        super().__init__(3, 3)
        self.centre, self.update = nn.Buffer(torch.ones(3)), update

    def forward(self, x):
        y = super().forward(x - self.centre).tanh()
        with torch.no_grad():
            self.update(self.centre).lerp_(x.mean(0), 0.5)
        return y


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm = nn.LSTM(3, 3), nn.BatchNorm1d(3)

    def forward(self, x):
        return self.norm(self.lstm(x)[0]).sin()


STATEFUL = {
    "batch norm": lambda: nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 3), nn.Tanh()),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)),
    "running mean": lambda: Centred(lambda centre: centre),
    "running mean by data": lambda: Centred(lambda centre: centre.data),
    "lstm": Recurrent,
}


@pytest.mark.parametrize("name", STATEFUL)
def test_a_second_forward_pass_leaves_the_first_differentiable(name, backend):
    def siamese(model, x, y):
        (model(x) - model(y)).square().sum().backward()
        return [weight.grad for weight in model.parameters()], [*model.buffers()]

    def arguments(rows):
        return torch.randn(2, rows, 3).unbind()

    check(backend, Fresh(STATEFUL[name]), arguments, (6, 6, 5, 5), drive=siamese)


def test_a_gradient_penalty_after_a_buffer_is_updated(backend):
    def penalty(model, x):
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), model.weight)

    model = Fresh(STATEFUL["running mean"])
    check(backend, model, lambda call: (torch.randn(5, 3, requires_grad=True),), drive=penalty)


def test_a_second_derivative_after_a_write_to_a_tensor_that_gave_only_its_size(backend):
    def program(counts, x):
        y = x**3
        counts[:, 0] -= 1
        return y

    def curvature(function, counts, x):
        (slope,) = torch.autograd.grad(function(counts, x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    def arguments(rows):
        return torch.ones(rows, 2), torch.randn(rows, 2, requires_grad=True)

    check(backend, program, arguments, (3, 4, 5, 6), drive=curvature)


def attempt(function, *args, **options):
    try:
        return function(*args, **options)
    except RuntimeError as error:
        return str(error)[:40]


def two_leaves(call):
    return *leaf(call), *leaf(1), torch.arange(1.0, 7.0)


BY_A_SCALE = {
    "whole": lambda scale: scale[:3],
    "with gaps": lambda scale: scale[::2],
    "repeated": lambda scale: scale[:1].expand(3),
    "tracked": lambda scale: scale[:3].clone().requires_grad_() * 1,
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", BY_A_SCALE)
def test_only_a_pass_that_needs_an_overwritten_input_raises(name, create_graph, backend):
    def passes(function, x, y, scale):
        scale = BY_A_SCALE[name](scale)
        loss = function(x, y, scale)
        scale[0].zero_()
        options = {"retain_graph": True, "create_graph": create_graph}
        by_y, by_x = (attempt(torch.autograd.grad, loss, one, **options) for one in (y, x))
        assert "one of the variables needed" in by_x
        torch.testing.assert_close(by_y[0], x * BY_A_SCALE[name](torch.arange(1.0, 7.0)))
        return by_y, attempt(loss.backward)

    check(backend, lambda x, y, scale: (x * scale * y).sum(), two_leaves, drive=passes)


NEW_HISTORIES = {
    "assignment": lambda base, x, y: x.__setitem__(0, y[0]),
    "product": lambda base, x, y: x.mul_(y),
    "through the base": lambda base, x, y: base.add_(1),
    "without gradients": lambda base, x, y: base.detach().add_(1),
}


@pytest.mark.parametrize("is_view", [False, True])
@pytest.mark.parametrize("name", NEW_HISTORIES)
def test_a_saved_input_whose_history_a_write_has_replaced(name, is_view, backend):
    def passes(function, leaf, y, _):
        base = leaf * 1
        x = base[:] if is_view else base
        largest = function(x)
        NEW_HISTORIES[name](base, x, y)
        assert "one of the variables needed" in attempt(largest.backward)

    check(backend, lambda x: x.amax() + 1, two_leaves, drive=passes)


@pytest.mark.parametrize("index", [1, slice(1, 4)], ids=str)
def test_an_assignment_gives_an_input_a_gradient(index, backend):
    def assign(x, y, target):
        target[index] = (x * y).sin().sum()

    def passes(function, x, y, target):
        function(x, y, target)
        target.sum().backward(retain_graph=True)
        (slope,) = torch.autograd.grad(target.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), y), x.grad

    check(backend, assign, two_leaves, drive=passes)


def test_a_second_derivative_after_an_input_is_detached_in_place(backend):
    def passes(function, leaf, y, _):
        loss = function(x := leaf * 2, y)
        x.detach_()
        return torch.autograd.grad(loss, (leaf, y), create_graph=True)

    check(backend, lambda x, y: (x + y).square().sum(), two_leaves, drive=passes)


def test_an_input_with_gaps_that_torch_does_not_save_may_be_written(backend):
    def overwritten(function, x, y, shift):
        loss = function(x, shift[::2])
        shift.zero_()
        return torch.autograd.grad(loss, x)

    check(backend, lambda x, shift: (x - shift).pow(3).sum(), two_leaves, drive=overwritten)


@pytest.mark.parametrize("combine", [torch.sub, torch.mul])
def test_a_write_to_a_result_matters_only_if_torch_saves_it(combine, backend):
    def program(x, y, data):
        made = data.view(2, 3).cumsum(0).sum(0)
        return combine(x, made).pow(3).sum(), made

    def overwritten(function, x, *rest):
        loss, made = function(x, *rest)
        made.zero_()
        return attempt(torch.autograd.grad, loss, x)

    check(backend, program, two_leaves, drive=overwritten)


FAILING_MIDWAY = {
    "a leaf that is saved": lambda x, y, scale: (x * scale).sum() + y.sin().sum(),
    "a leaf that is copied": lambda x, y, scale: (x * scale).sum() + (y + 1).square().sum(),
    "no leaf before the error": lambda x, y, scale: y.sin().sum() + (x * scale).sum(),
    "a leaf on both sides": lambda x, y, scale: (y.sin().sum() + (x * scale).sum()) * y.sum(),
    "a chain": lambda x, y, scale: ((x * scale).sin() * y).sum(),
}


@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize("name", FAILING_MIDWAY)
def test_a_failing_pass_has_accumulated_what_was_complete(name, is_leaf, backend):
    def passes(function, x, y, scale):
        seen, first = [], x if is_leaf else x * 2
        for label, one in zip("xy", (first, y)):
            one.register_hook(lambda grad, label=label: seen.append((label, grad)))
        loss = function(first, y, scale[:3])
        scale.zero_()
        for _ in range(2):
            assert "one of the variables needed" in attempt(loss.backward, retain_graph=True)
        assert x.grad is None and (y.grad is None) == name.endswith(("error", "sides"))
        (first * y).sum().backward()
        return sorted(seen, key=lambda event: event[0]), x.grad, y.grad

    check(backend, FAILING_MIDWAY[name], two_leaves, drive=passes)


def test_a_failing_pass_leaves_a_leaf_that_waits_for_another_gradient(backend):
    def passes(function, x, y, scale):
        loss = y.exp().sum() + function(x, y, scale[:3])
        scale.zero_()
        assert "one of the variables needed" in attempt(loss.backward)
        assert x.grad is y.grad is None

    check(backend, FAILING_MIDWAY["a chain"], two_leaves, drive=passes)


@pytest.mark.parametrize("last", [torch.tanh, torch.exp, torch.Tensor.sigmoid_, torch.norm])
def test_a_second_derivative_passes_through_a_result_that_torch_saves(last, backend):
    def passes(function, x):
        result, seen = function(x), []
        result.register_hook(lambda grad: seen.append(grad) or grad * 3)
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        by_result = torch.autograd.grad(slope.sum(), result, retain_graph=True)
        slope.sum().backward()
        assert len(seen) == 3
        return seen, by_result, x.grad

    check(backend, lambda x: last(x.sin() + 1), leaf, drive=passes)


@pytest.mark.parametrize("order", [2, 3])
def test_gradients_that_meet_inside_a_piece_are_added_there(order, backend):
    def passes(function, x, scale):
        loss = function(x, scale)
        total = loss
        for _ in range(order - 1):
            (slope,) = torch.autograd.grad(total, x, create_graph=True)
            total = slope.sum() - loss * 1e201
        for _ in range(2):
            total.backward(retain_graph=True)
        assert order == 3 or x.grad[0] == -torch.inf
        return x.grad

    def arguments(call):
        x = torch.tensor([1e-200, 1.0 + call], dtype=torch.float64, requires_grad=True)
        return x, x.new_tensor([1e200, 2.0])

    check(backend, lambda x, scale: (x * scale).square().sum(), arguments, drive=passes)


def test_a_gradient_penalty_is_added_to_its_loss(backend):
    def penalised(model, x):
        loss = model(x).square().sum()
        (slope,) = torch.autograd.grad(loss, x, create_graph=True)
        alone = torch.autograd.grad(slope.square().sum(), x, retain_graph=True)
        total = loss + slope.square().sum()
        (second,) = torch.autograd.grad(total, x, create_graph=True)
        third = torch.autograd.grad(second.sum() + total, x, retain_graph=True)
        model[0].bias.requires_grad_(x.shape[0] == 5)
        total.backward()
        model[0].bias.requires_grad_(True)
        return alone, third, x.grad, [weight.grad for weight in model.parameters()]

    def make():
        return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.LayerNorm(4), nn.Linear(4, 1)).double()

    def arguments(rows):
        return (torch.randn(rows, 3, dtype=torch.float64, requires_grad=True),)

    check(backend, Fresh(make), arguments, (5, 5, 5, 6, 6), drive=penalised)


def test_a_partial_pass_frees_only_what_it_visits(backend):
    def passes(function, x, y, _):
        loss = function(x, y)
        (by_x,), again = (attempt(torch.autograd.grad, loss, x) for _ in range(2))
        loss.backward(inputs=[y])
        torch.testing.assert_close([by_x, y.grad], [x.cos(), y.exp()])
        assert "Trying to backward" in again
        return attempt(loss.backward, inputs=[y])

    check(backend, lambda x, y: x.sin().sum() + y.exp().sum(), two_leaves, drive=passes)


def test_what_a_partial_pass_has_finished_with_may_be_written(backend):
    def passes(function, x, y, _):
        loss = function(x, y)
        loss.backward(inputs=[x])
        x.detach().sub_(x.grad)
        loss.backward(inputs=[y])
        return x.grad, y.grad

    check(backend, lambda x, y: x.sin().sum() + y.exp().sum(), two_leaves, drive=passes)


PASSING = {
    "itself": lambda x, y: (x + 2) - y.sin(),
    "twice": lambda x, y: x + y,
    "transposed": lambda x, y: x.T + y.T.sin(),
    "joined": lambda x, y: torch.cat([y.sin(), x]),
    "split": lambda x, y: (x + y.sin()).flatten() + 1,
    "merged": lambda x, y: x.view(2, 2, 4) + 1,
    "summed": lambda x, y: x.sum(0, keepdim=True) + y.sin(),
}
TANGENTS = {
    "dense": lambda like: torch.randn(like.shape),
    "repeated": lambda like: torch.randn(()).expand(like.shape),
    "with gaps": lambda like: torch.randn(*like.shape, 2)[..., 1],
    "reversed axes": lambda like: torch.randn(like.shape[::-1]).permute(*range(like.ndim)[::-1]),
}


@pytest.mark.parametrize("name", PASSING)
def test_a_gradient_that_passes_through_shares_the_memory_of_the_one_given(name, backend):
    def passes(function, x, y):
        result, seen = function(x, y), []
        for make in TANGENTS.values():
            given = make(result)
            found = torch.autograd.grad(result, (x, y), given, True, allow_unused=True)
            shares = found[0].untyped_storage().data_ptr() == given.untyped_storage().data_ptr()
            seen.append((given, found, shares))
        return seen

    def arguments(call):
        return [torch.randn(4, 4, requires_grad=True) for _ in range(2)]

    check(backend, PASSING[name], arguments, drive=passes)
