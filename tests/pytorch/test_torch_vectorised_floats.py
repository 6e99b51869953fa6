"""Python's arithmetic on the results of `.item()` reaches the back end, and stays exact."""

import math
import os

import pytest
from harness import ANY, Fresh, like_plain, without_traceback

torch = pytest.importorskip("torch")

from torch import nn, optim  # noqa: E402
from torch_samples import ROUNDING, matrix  # noqa: E402

import graphlift  # noqa: E402

pytestmark = pytest.mark.parametrize(
    "backend", os.getenv("GRAPHLIFT_BACKENDS", "aot_eager").split()
)
COUNT = 24


def check(backend, program, arguments, calls=4, **options):
    return like_plain(program, arguments, calls, backend=backend, tolerance=ROUNDING, **options)


def left(ran):
    return ran.stats.operations - ran.stats.compiled_operations


def state(first, dtypes=(torch.float32,)):
    counts = [torch.tensor(first + at, dtype=dtypes[at % len(dtypes)]) for at in range(COUNT)]
    return counts, [torch.full((3,), at + 1.0) for at in range(COUNT)]


def updating(formula):
    def update(counts, weights):
        for count, weight in zip(counts, weights):
            count += 1
            weight.mul_(0.5)
            weight.add_(weight.sin(), alpha=formula(count.item()))

    return update


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("cls", [optim.Adam, optim.AdamW, optim.Adamax, optim.Adagrad])
def test_a_training_step_is_compiled_but_for_its_changes_of_mode(cls, dynamic, backend):
    def make():
        model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(COUNT // 2)])
        optimizer = cls(model.parameters(), lr=0.01, eps=1e-3)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        def step(x):
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            return [(weight, optimizer.state[weight]) for weight in model.parameters()]

        return step

    ran = check(backend, Fresh(make), matrix, 8, dynamic=dynamic)
    assert ran.stats.compiled_operations > 0.95 * ran.stats.operations


FORMULAS = {
    "bias correction": lambda t: -(0.01 / (1 - 0.9**t)) * (1 - 0.999**t) ** 0.5,
    "functions": lambda t: math.sqrt(t) + math.log(t) * math.exp(-abs(t - 5)),
    "one operand twice": lambda t: t * t / (t + t),
    "the count itself": lambda t: t,
}


@pytest.mark.parametrize("dtypes", [[torch.float32], [torch.float32, torch.float64]], ids=len)
@pytest.mark.parametrize("name", FORMULAS)
def test_the_whole_update_is_compiled(name, dtypes, backend):
    ran = check(backend, updating(FORMULAS[name]), lambda call: state(call + 0.1, dtypes))
    assert (left(ran), ran.backend.regions, ran.backend.runs) == (0, 2, 6)


def test_a_count_is_read_as_it_was_rounded_at_that_time(backend):
    def update(counts, weights):
        for count, weight in zip(counts, weights):
            before = count.item()
            count += 1
            weight.mul_(count.item() - before)
            count += 2
            weight.add_(1)

    assert left(check(backend, update, lambda call: state(2.0**24 - 8 - call))) == 0


FAILING = {
    "division by zero": (lambda t: 1 / (t - 40), 30.0),
    "hidden division by zero": (lambda t: 1 / (1 + 1 / (t - 40)), 30.0),
    "overflow": (lambda t: 1 / 2.0**t, 1010.0),
    "domain": (lambda t: math.sqrt(50 - t), 40.0),
    "logarithm of zero": (lambda t: math.exp(math.log(50 - t)), 40.0),
    "complex power": (lambda t: (50 - t) ** 0.5, 40.0),
    "too large for torch": (lambda t: 2.0**t, 120.0),
    "not a number": (lambda t: t * 2, math.nan),
}


@pytest.mark.parametrize("name", FAILING)
def test_an_error_finds_the_writes_before_it_and_none_after(name, backend):
    formula, first = FAILING[name]
    options = {"drive": without_traceback, "plain_calls": ANY}
    ran = check(backend, updating(formula), state, (0.0, 1.0, first, 2.0), **options)
    assert left(ran) == 0


def test_counts_that_the_graph_makes(backend):
    def update(_, weights):
        counts = [torch.tensor(float(at)) for at in range(COUNT)]
        updating(FORMULAS["bias correction"])(counts, weights)
        return counts

    assert left(check(backend, update, lambda call: state(0.0))) == 0


def test_counts_that_are_views_of_a_tensor_which_the_update_reads(backend):
    def update(counts, weights):
        whole = torch.stack(counts)
        for count, weight in zip(whole.unbind(), weights):
            count += 1
            weight.mul_(1 - 0.9 ** count.item()).add_(whole.sum())

    check(backend, update, lambda call: state(float(call)))


def test_an_int_that_changes_is_an_operand(backend):
    def update(counts, weights, n):
        updating(lambda t: 1 / (1 + t * n))(counts, weights)

    options = {"drive": without_traceback, "plain_calls": ANY, "dynamic": True}
    values = (2, 3, 0, 2**70 + 1, -1, 10**400, 4)
    assert left(check(backend, update, lambda n: (*state(0.0), n), values, **options)) == 0


def test_a_handler_of_a_later_error_reads_a_float_of_the_piece(backend):
    def update(counts, weights, divisor):
        for count, weight in zip(counts, weights):
            count += 1
            rate = 1 / (1 + count.item())
            weight.mul_(rate)
        try:
            return 1 / divisor.item()
        except ZeroDivisionError:
            return rate

    ran = check(backend, update, lambda call: (*state(float(call)), torch.tensor(call - 2.0)))
    assert left(ran) == 2


def test_a_float_that_the_program_keeps_is_python_s_own(backend):
    def update(counts, weights):
        rates = []
        for count, weight in zip(counts, weights):
            count += 1
            rates.append(0.9 ** count.item())
            weight.mul_(1 - rates[-1])
        return list(map(float.hex, rates))

    check(backend, update, lambda call: state(call + 0.1), plain_calls=ANY)


def test_a_count_that_another_operation_uses(backend):
    def update(counts, weights):
        before = counts[5] * 1
        updating(FORMULAS["bias correction"])(counts, weights)
        return before, counts[3] * 1

    check(backend, update, lambda call: state(float(call)))


def test_two_weights_that_come_to_share_a_count(backend):
    def arguments(call):
        counts, weights = state(float(call))
        counts[7] = counts[2] if call > 1 else counts[7]
        return counts, weights

    check(backend, updating(FORMULAS["bias correction"]), arguments, 5)


def test_a_few_floats_stay_in_python(backend):
    def arguments(call):
        return [part[:2] for part in state(float(call))]

    ran = check(backend, updating(FORMULAS["bias correction"]), arguments)
    assert ran.backend.regions == 1
    assert "Python number" in str(graphlift.explain(ran.compiled))
