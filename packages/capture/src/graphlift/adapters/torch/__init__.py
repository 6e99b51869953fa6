"""PyTorch. Importing this registers its rules, and then its adapter."""

import graphlift_native
from graphlift.adapters.discovery import when_imported
from graphlift.adapters.torch import (
    autograd,
    idioms,
    modules,
    overrides,
    private,
    sizes,
    state,
    training,
)
from graphlift.adapters.torch.tensors import TORCH
from graphlift.arrays.adapter import register

__all__ = ["TORCH", "autograd", "idioms", "modules", "overrides", "sizes", "state", "training"]

register(TORCH)
when_imported(private.DYNAMO, "graphlift.adapters.torch.markers")
when_imported(private.DISTRIBUTED, "graphlift.adapters.torch.distributed")
# Dynamo's hook is also on after an error in `torch.compile`, and while another thread is in that.
_CALLBACK = private.find_all("get_eval_frame_callback set_eval_frame", "_C._dynamo.eval_frame.")
if None not in _CALLBACK:
    graphlift_native.describe_frame_hook(*_CALLBACK)
