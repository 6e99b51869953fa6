"""Train a Lightning module. A trainer calls it through `self`, so it is compiled in place.

python examples/lightning_module.py [BACKEND]
"""

import sys

import lightning
import torch
from torch import nn

import graphlift


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 1))
        self.losses = []

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch, index):
        loss = nn.functional.mse_loss(self(batch), batch.sum(1, keepdim=True))
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


def fit(prepare):
    torch.manual_seed(0)
    model, batches = prepare(Regression()), torch.utils.data.DataLoader(torch.randn(64, 8), 8)
    lightning.Trainer(max_epochs=2, barebones=True, accelerator="cpu").fit(model, batches)
    return model


def main(backend="inductor"):
    wanted = fit(lambda model: model).losses
    in_place = fit(lambda model: graphlift.compile(model, backend, inplace=True))
    with graphlift.replace_torch_compile():
        unchanged = fit(lambda model: torch.compile(model, backend=backend))
    for model in (in_place, unchanged):
        print(f"loss {model.losses[-1]:.4f}, plain {wanted[-1]:.4f}", graphlift.stats(model))
        torch.testing.assert_close(model.losses, wanted, rtol=1e-4, atol=1e-4)
        assert graphlift.stats(model).hits == len(wanted) - 1


if __name__ == "__main__":
    main(*sys.argv[1:])
