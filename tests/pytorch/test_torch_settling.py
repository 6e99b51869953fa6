"""Models whose captures could grow with every size or every batch of data."""

import functools

import pytest
from harness import Fresh, assert_whole, like_plain

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def padded_convolutions(x, weight):
    for _ in range(3):
        if x.size(-1) % 2 == 0:
            pad = max(3 - 2, 0)
        else:
            pad = max(3 - x.size(-1) % 2, 0)
        x = F.conv1d(F.pad(x, (pad // 2, pad - pad // 2)), weight, stride=2)
    return x


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_padding_that_each_layer_picks_by_its_size(backend):
    weight = torch.randn(2, 2, 3)
    calls = [(torch.randn(2, 2, size), weight) for size in range(20, 36)]
    ran = like_plain(padded_convolutions, calls, backend=backend)
    assert_whole(ran)
    assert ran.stats.captures == 2


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_cache_that_is_keyed_by_a_shape(backend):
    def make():
        split = functools.lru_cache(16)(lambda shape, heads: [shape[0], heads, shape[1] // heads])
        return lambda x: x.sin().reshape(split(x.shape, heads=2)).cos()

    calls = [(torch.randn(batch, 4),) for batch in [*range(2, 12)] * 2]
    ran = like_plain(Fresh(make), calls, backend=backend, fullgraph=True)
    assert ran.history[10].captures == 2 and ran.stats.captures <= 4


class Experts(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate, self.weights = nn.Linear(width, 24), nn.Parameter(torch.randn(24, width, width))

    def forward(self, x):
        chosen = F.one_hot(self.gate(x).argmax(-1), 24).T
        out = torch.zeros_like(x)
        for row in (chosen.sum(-1) > 0).nonzero():
            (tokens,) = torch.where(chosen[row[0]])
            out.index_add_(0, tokens, x[tokens] @ self.weights[row[0]])
        return F.layer_norm(x + out, x.shape[-1:])


@pytest.mark.parametrize("heavy", [False, True])
def test_layers_share_the_segments_of_a_loop_over_the_chosen_experts(heavy, monkeypatch):
    if heavy:
        monkeypatch.setattr("graphlift.limits.ROUTED_ELEMENTS", 0)
    model = nn.Sequential(*[Experts(8) for _ in range(6)]).requires_grad_(False)
    ran = like_plain(model, lambda call: (torch.randn(5 + 7 * (call % 6), 8),), calls=30)
    assert ran.stats.captures == ran.history[10].captures <= (20 if heavy else 9)
    hits = ran.stats.hits - ran.history[-2].hits
    assert hits > 30 if heavy else hits == 7


def test_rows_whose_stride_follows_the_data_share_a_capture():
    calls = [(torch.ones(count, 2).nonzero()[0],) for count in range(2, 12)]
    assert like_plain(lambda row: row[0] + row * 2, calls).stats.captures == 2


def test_a_callee_that_would_scan_only_for_torchs_compiler_takes_its_ordinary_path():
    from torch._higher_order_ops import associative_scan

    def is_traced():
        return torch.compiler.is_compiling()

    def running_total(x):
        if is_traced():
            return -associative_scan(torch.add, x, dim=0, combine_mode="generic")
        return x.cumsum(0)

    def program(x):
        is_traced()
        return running_total(x.sin()) * 2

    assert like_plain(program, [(torch.randn(5),)] * 4, plain_calls=1).stats.graphs == 2
