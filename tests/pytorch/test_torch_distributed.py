"""Two processes over gloo, on loopback. Each runs this file as a script."""

import datetime
import faulthandler
import os
import subprocess
import sys

import pytest
from harness import assert_same

import graphlift

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
from torch import nn  # noqa: E402

RANKS = 2


def train(wrap, compile_model, compile_step):
    """Gives the weights and the losses, and whatever was compiled."""
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2)))
    optimizer, forward = torch.optim.AdamW(model.parameters(), lr=0.1), compile_model(model)

    def step(x):
        loss = forward(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    run = compile_step(step)
    torch.manual_seed(1 + dist.get_rank())
    losses = [run(x) for x in torch.randn(6, 5, 4)]
    weights = [getattr(w, "full_tensor", w.clone)().detach() for w in model.parameters()]
    return (weights, losses), forward if run is step else run


def unchanged(function):
    return function


def check_training(wrap):
    want, _ = train(wrap, unchanged, unchanged)
    for compilers in ((graphlift.compile, unchanged), (unchanged, graphlift.compile)):
        got, compiled = train(wrap, *compilers)
        assert_same(got, want)
        stats = graphlift.stats(compiled)
        assert stats.hits and "linear" in graphlift.explain(compiled).to_text(details=True), stats
    gathered = [torch.empty_like(got[0][0]) for _ in range(RANKS)]
    dist.all_gather(gathered, got[0][0])
    assert_same(*gathered)


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (RANKS,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def collectives(x):
    y = x * (dist.get_rank() + 1)
    dist.all_reduce(y)
    z = y + dist.get_rank()
    dist.broadcast(z, 1, async_op=True).wait()
    parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, z * x)
    return y, z, torch.cat(parts).sum(0)


def main(rank, store):
    faulthandler.dump_traceback_later(200, exit=True)  # It says where a rank is stuck.
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    check_training(nn.parallel.DistributedDataParallel)
    check_training(sharded)
    compiled = graphlift.compile(collectives)
    for x in torch.randn(3, 2, 4):
        assert_same(compiled(x), collectives(x))
    assert graphlift.stats(compiled).hits
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.skipif(not dist.is_available(), reason="torch was built without distributed")
@pytest.mark.own_process
def test_ddp_fsdp_and_collectives_agree_with_eager(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, __file__]
    ranks = [
        subprocess.Popen([*command, str(rank), tmp_path / "store"], env=environment)
        for rank in range(RANKS)
    ]
    try:
        assert [rank.wait(240) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
