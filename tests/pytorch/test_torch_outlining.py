"""Equal layers, and equal parts of different graphs, reach a back end once."""

import pytest

torch = pytest.importorskip("torch")

from harness import Fresh, Tolerance, like_plain  # noqa: E402
from torch import nn  # noqa: E402
from torch._dynamo.backends.registry import lookup_backend  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import graphlift  # noqa: E402

ROUNDING = Tolerance(1e-4, 1e-5)


class Spy:
    """aot_eager, with the operations of each module that it is given."""

    def __init__(self):
        self.modules = []

    def __call__(self, module, examples):
        nodes = [node for node in module.graph.nodes if node.op.startswith("call")]
        self.modules.append([getattr(node.target, "__name__", node.target) for node in nodes])
        return lookup_backend("aot_eager")(module, examples)

    def count(self, name):
        return sum(module.count(name) for module in self.modules)


class Block(nn.Module):
    def __init__(self, scale=0.5):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 8), nn.Linear(8, 4)
        self.scale = scale

    def forward(self, x):
        hidden = self.up(self.norm(x))
        return x + self.down(hidden.erf() * hidden.cos() + 1) * self.scale


def tower(count, block=lambda at: Block()):
    return nn.Sequential(nn.Linear(3, 4), *map(block, range(count)), nn.Linear(4, 2))


def batch(rows):
    return (torch.randn(rows, 3),)


def with_gradients(model, x):
    model.zero_grad()
    (result := model(x)).square().sum().backward()
    return result, [one.grad for one in model.parameters()]


def check(make, calls=(2, 2, 2), **options):
    backend = graphlift.fx_backend(spy := Spy())
    ran = like_plain(Fresh(make), batch, calls, backend=backend, tolerance=ROUNDING, **options)
    return spy, ran.stats


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("drive", [with_gradients, torch.no_grad()(lambda model, x: model(x))])
def test_equal_layers_are_compiled_once(drive, dynamic):
    rows = (2, 3, 5) if dynamic else (2, 2, 2)
    spy, stats = check(lambda: tower(12), rows, drive=drive, dynamic=dynamic)
    assert (spy.count("erf"), stats.captures) == (1, 1)
    assert stats.compiled_operations >= stats.operations - 2


def frozen(block):
    return block.requires_grad_(False)


@pytest.mark.parametrize(
    "odd", [lambda: Block(-0.5), lambda: Block(1), lambda: frozen(Block()), lambda: Block(0.0)]
)
def test_a_layer_that_is_almost_equal_gets_its_own_code(odd):
    def block(at):
        return odd() if at == 4 else Block()

    spy, _ = check(lambda: tower(9, block), drive=with_gradients)
    assert 2 <= spy.count("erf") <= 3


def test_layers_that_share_their_weights():
    def make():
        block = Block()
        return tower(6, lambda at: block)

    assert check(make, drive=with_gradients)[0].count("erf") == 1


def test_layers_that_alternate():
    spy, _ = check(lambda: tower(12, lambda at: Block(0.5 + at % 2)), drive=with_gradients)
    assert spy.count("erf") == 2


def test_checkpointed_layers_are_compiled_once():
    class Saving(Block):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    assert check(lambda: tower(4, lambda at: Saving()), drive=with_gradients)[0].count("erf") == 1


@pytest.mark.parametrize("layers", [1, 9])
def test_a_training_step_compiles_nothing_twice(layers):
    def make():
        model = tower(layers)
        optimizer = torch.optim.Adam(model.parameters(), eps=1e-3)

        def step(x):
            (loss := model(x).square().mean()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step

    spy, stats = check(make, (2,) * 4)
    assert stats.graphs == 3 and spy.count("erf") == spy.count("_foreach_norm") == 1
    assert spy.count("lerp_") == (10 if layers == 1 else 22)  # of 10 and of 58 parameters


def test_code_for_changing_sizes_is_shared_only_where_its_assumptions_hold():
    def for_even_or_odd(module, examples):
        is_even = bool(examples[0] % 2 == 0)
        return lambda size, x: (x.sin() + (size % 2 == is_even),)  # It is wrong for the others.

    def program(x, flag):
        return x.sin(), flag or None

    calls = [
        (torch.ones(n), flag) for n, flag in zip((4, 6, 7, 9, 8, 5, 4), (0, "", "", 0, 0, "", ""))
    ]
    backend = graphlift.fx_backend(for_even_or_odd)
    assert like_plain(program, calls, backend=backend, dynamic=True).backend.runs == 3
