"""What the torch tests share."""

import torch
from harness import Tolerance

# For a compiler that fuses or reorders arithmetic.
ROUNDING = Tolerance(rtol=1e-4, atol=1e-5)


def matrix(call):
    return (torch.randn(3, 4),)
