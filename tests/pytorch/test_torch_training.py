"""Training steps: the same weights as plain Python, bit for bit, from few graphs."""

import pytest
from harness import ANY, Fresh, assert_same, like_plain

import graphlift

torch = pytest.importorskip("torch")

from torch import nn, optim  # noqa: E402
from torch_samples import matrix  # noqa: E402

OPTIMIZERS = [
    cls
    for cls in vars(optim).values()
    if isinstance(cls, type) and issubclass(cls, optim.Optimizer) and cls is not optim.Optimizer
]
SCHEDULES = {
    "cosine": lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 300),
    "lambda": lambda o: optim.lr_scheduler.LambdaLR(o, lambda step: 1 - step / 300),
    "exponential": lambda o: optim.lr_scheduler.ExponentialLR(o, 0.99),
    "one cycle": lambda o: optim.lr_scheduler.OneCycleLR(o, 0.1, total_steps=1000),
}


def small_model():
    return nn.Sequential(nn.Linear(4, 5, False), nn.Tanh(), nn.Dropout(), nn.Linear(5, 2, False))


def weights_of(model, optimizer):
    state = [optimizer.state.get(weight) for weight in model.parameters()]
    return [(weight, weight.grad) for weight in model.parameters()], state


def trainer(cls, set_to_none=True, **options):
    is_sparse = cls is optim.SparseAdam
    model = nn.Embedding(2, 3, sparse=True) if is_sparse else small_model()
    optimizer = cls(model.parameters(), lr=0.01, **options)

    def step(x):
        def closure():
            optimizer.zero_grad(set_to_none)
            loss = model((x > 0).long() if is_sparse else x).square().mean()
            loss.backward()
            return loss

        return optimizer.step(closure), weights_of(model, optimizer)

    return step


@pytest.mark.parametrize("cls", OPTIMIZERS, ids=lambda cls: cls.__name__)
def test_every_optimizer_matches_bit_for_bit(cls):
    options = {"max_iter": 3} if cls is optim.LBFGS else {}
    expected = {"compiled_calls": ANY} if cls is optim.LBFGS else {}  # Its history keeps growing.
    stats = like_plain(Fresh(lambda: trainer(cls, **options)), matrix, calls=8, **expected).stats
    assert stats.graphs and stats.hits


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (optim.SGD, dict(momentum=0.9, nesterov=True, weight_decay=0.1)),
        (optim.SGD, dict(momentum=0.9, foreach=True)),
        (optim.Adam, dict(amsgrad=True, weight_decay=0.1, maximize=True)),
        (optim.Adam, dict(foreach=True)),
        (optim.AdamW, dict()),
        (optim.AdamW, dict(fused=True)),
    ],
)
def test_a_step_breaks_only_at_backward(cls, options):
    stats = like_plain(Fresh(lambda: trainer(cls, **options)), matrix, calls=5).stats
    assert (stats.breaks, stats.fallbacks) == (1, 0)


def test_gradients_that_are_zeroed_in_place():
    like_plain(Fresh(lambda: trainer(optim.Adam, set_to_none=False)), matrix, calls=5)


def test_accumulation_and_clipping():
    def make():
        model = small_model()
        optimizer, seen = optim.AdamW(model.parameters()), [0]

        def step(x):
            (model(x).sum() / 3).backward()
            seen[0] += 1
            if seen[0] % 3 == 0:
                nn.utils.clip_grad_value_(model.parameters(), 0.5)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                optimizer.step()
                optimizer.zero_grad()
            return weights_of(model, optimizer)

        return step

    stats = like_plain(Fresh(make), matrix, calls=18).stats
    assert (stats.breaks, stats.fallbacks) == (1, 0) and stats.captures <= 7


def test_clipping_gradients_of_several_dtypes():
    def program(x):
        weights = [nn.Parameter(x.to(dtype)) for dtype in (torch.float32, torch.float64) * 2]
        sum(weight.square().sum() for weight in weights).backward()
        return nn.utils.clip_grad_norm_(weights, 1.0), [weight.grad for weight in weights]

    like_plain(program, matrix)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_makes_no_capture_after_the_fifth_step(name):
    def make():
        torch.manual_seed(0)
        model = nn.Linear(4, 2)
        optimizer = optim.AdamW(model.parameters())
        schedule = SCHEDULES[name](optimizer)

        def step(x):
            model(x).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            return model.weight, schedule.get_last_lr()

        return step

    plain, compiled, captures = make(), graphlift.compile(make()), []
    for x in torch.randn(200, 3, 4):
        assert_same(compiled(x), plain(x))
        captures.append(graphlift.stats(compiled).captures)
    assert captures[4] == captures[-1]
    assert graphlift.stats(compiled).fallbacks == 0


def test_an_optimizer_s_hooks_run():
    def make():
        weight, log = nn.Parameter(torch.ones(3, 4)), []
        optimizer = optim.SGD([weight], lr=0.1)
        optimizer.register_step_post_hook(lambda *_: log.append(weight.sum()))

        def step(x):
            weight.grad = x
            optimizer.step()
            return log

        return step

    like_plain(Fresh(make), matrix)
