"""Devices, streams and random state on CUDA. Without a GPU these are skipped."""

import subprocess
import sys

import pytest
from harness import ANY, Fresh, assert_same, like_plain

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("there is no CUDA device", allow_module_level=True)

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_samples import ROUNDING  # noqa: E402

import graphlift  # noqa: E402


def matrix(call):
    return (torch.randn(8 + 4 * max(call - 2, 0), 16, device="cuda"),)


def with_autocast(x):
    with torch.autocast("cuda", dtype=torch.bfloat16):
        y = x @ x.T
    return y, y.dtype, x @ x.T


WHOLE = {
    "random": lambda x: F.dropout(x) + torch.rand(16, device=x.device),
    "autocast": with_autocast,
    "moves": lambda x: (x.cpu() + 1).to("cuda").half().cuda() * torch.tensor(2.0),
    "questions": lambda x: (x + 1, x.is_cuda, x.device.index, (x + 1).get_device(), str(x.device)),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None].half()] * 3),
    "convolution": lambda x: F.conv2d(x[None, None], torch.ones(2, 1, 3, 3, device="cuda")),
    "item": lambda x: x * x.max().item(),
    "checkpoint": lambda x: checkpoint(F.dropout, x, use_reentrant=False),
}


@pytest.mark.parametrize("name", WHOLE)
def test_one_graph_at_any_size(name):
    assert like_plain(WHOLE[name], matrix, calls=6, fullgraph=True).stats.hits == 4


def test_the_device_is_guarded():
    compiled = graphlift.compile(lambda x: x + 1 if x.is_cuda else x - 1)
    for device in ["cpu", "cuda"] * 3:
        assert compiled(torch.zeros((), device=device)).item() == (1 if device == "cuda" else -1)
    assert graphlift.stats(compiled).hits >= 3


def test_the_stream_is_guarded():
    compiled, x, side = graphlift.compile(lambda x: x + 1), matrix(0)[0], torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    for stream in [torch.cuda.current_stream(), side] * 2:
        with torch.cuda.stream(stream):
            assert_same(compiled(x), x + 1)
    assert (graphlift.stats(compiled).captures, graphlift.stats(compiled).hits) == (2, 2)


def test_a_program_may_change_the_stream():
    side = torch.cuda.Stream()

    def program(x):
        y = x + 1
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            z, inside = y * 2, torch.cuda.current_stream() == side
        torch.cuda.current_stream().wait_stream(side)
        torch.cuda.synchronize()
        return z - 1, inside, torch.cuda.current_stream() == side

    assert like_plain(program, matrix, compiled_calls=ANY, plain_calls=ANY).stats.hits


def test_a_warm_call_can_be_part_of_a_cuda_graph():
    compiled, x, side = graphlift.compile(lambda x: x.sin() * 2), matrix(0)[0], torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        compiled(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = compiled(x)
    x.add_(1)
    graph.replay()
    assert_same(result, x.sin() * 2)
    assert graphlift.stats(compiled).hits == 1


def test_overlap_is_guarded():
    def program(a, b):
        a.add_(1)
        return b * 2

    def args(call):
        x = torch.randn(8, device="cuda")
        return x[:4], x[2:6] if call > 1 else x[4:]

    assert like_plain(program, args, calls=4, backend="aot_eager").stats.hits == 2


def training(scaled=False, **options):
    model = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 1)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3, **options)
    scaler = torch.amp.GradScaler("cuda", enabled=scaled)

    def step(x):
        with torch.autocast("cuda", enabled=scaled):
            loss = model(x).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return [loss.detach(), *[p.detach().clone() for p in model.parameters()]]

    return step


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"capturable": True}, {"scaled": True}])
def test_training_is_exact(options):
    stats = like_plain(Fresh(lambda: training(**options)), matrix, calls=6).stats
    assert stats.hits and not stats.fallbacks


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_inductor():
    def make():
        return nn.TransformerEncoderLayer(16, 2, 32, dropout=0).cuda()

    assert (
        like_plain(Fresh(make), matrix, calls=6, tolerance=ROUNDING, backend="inductor").stats.hits
        == 4
    )
    like_plain(
        Fresh(training), lambda _: matrix(0), calls=5, tolerance=ROUNDING, backend="inductor"
    )


@pytest.mark.own_process
def test_work_on_the_cpu_does_not_start_cuda():
    script = """
import torch, graphlift
f = graphlift.compile(lambda x: torch.dropout(x, 0.5, True) + 1)
for _ in range(3):
    f(torch.ones(2))
assert graphlift.stats(f).hits == 2 and not torch.cuda.is_initialized()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
