"""Train a tensor-parallel model on two processes, compiled and plain, and compare the losses.

    python examples/dtensor.py [backend ...]

Needs torch. The processes meet through a temporary file, and talk over gloo on the loopback device.
"""

import datetime
import os
import sys
import tempfile
from collections.abc import Callable

import torch
from torch import distributed, multiprocessing, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import graphlift

PROCESSES, WIDTH, LAYERS, STEPS = 2, 16, 2, 6


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def sharded_model(mesh: DeviceMesh) -> nn.Module:
    """Each process holds half of each matrix, and each block ends in an all-reduce."""
    torch.manual_seed(0)
    blocks = [Block() for _ in range(LAYERS)]
    for block in blocks:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
        assert block.up.weight.to_local().shape == (4 * WIDTH // PROCESSES, WIDTH)
    return nn.Sequential(*blocks)


def train(model: nn.Module, forward: Callable[[torch.Tensor], torch.Tensor]) -> list[float]:
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False), []
    torch.manual_seed(1)
    for _ in range(STEPS):
        x = torch.randn(8, WIDTH)
        loss = nn.functional.mse_loss(forward(x), x.flip(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def work(rank: int, meeting_place: str, backends: list[str]) -> None:
    distributed.init_process_group(
        "gloo",
        store=distributed.FileStore(meeting_place, PROCESSES),
        rank=rank,
        world_size=PROCESSES,
        timeout=datetime.timedelta(minutes=5),
    )
    mesh = distributed.init_device_mesh("cpu", (PROCESSES,))
    model = sharded_model(mesh)
    wanted = train(model, model)
    for backend in backends:
        model = sharded_model(mesh)
        fast = graphlift.compile(model, backend=backend, fullgraph=True)
        losses, stats = train(model, fast), graphlift.stats(fast)
        tolerance = 0 if backend == "eager" else 1e-5
        torch.testing.assert_close(losses, wanted, rtol=tolerance, atol=tolerance)
        assert (stats.graphs, stats.breaks, stats.fallbacks) == (1, 0, 0), stats
        assert stats.hits == STEPS - 1, stats
        print(f"process {rank}, {backend}: one graph, loss {losses[0]:.4f} to {losses[-1]:.4f}")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        arguments = os.path.join(folder, "store"), sys.argv[1:] or ["eager"]
        multiprocessing.spawn(work, arguments, nprocs=PROCESSES)  # It raises if one of them fails.
