"""Loads torch's adapter afresh in one child after another, each with its own obstacle.

`python loading.py SCENARIO...` prints what each child saw, as JSON. A child runs `PROGRAMS` plainly
and compiled, and reports the warnings, the programs that differed, and those that were not whole.
"""

import contextlib
import functools
import json
import os
import sys
import traceback
import warnings
from unittest import mock

import numpy as np
import torch
import torch.utils.checkpoint
from torch import nn

import graphlift.api
from graphlift.adapters import discovery
from graphlift.arrays import provenance
from graphlift.arrays.adapter import ADAPTERS
from graphlift.interp.registry import RULES

LOG = []
LAYER = nn.Sequential(nn.Linear(2, 2), nn.ReLU())


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


twice = Twice.apply


def within(block):
    def program(x):
        with block():
            return x @ x

    return program


PROGRAMS = {
    "operators": lambda x: ((x + 1).stride(), -x),
    "functions": lambda x: torch.cat([x.sin(), x]),
    "ops": lambda x: torch.ops.aten.relu.default(x),
    "convolution": lambda x: torch.conv2d(x[None, None], x[None, None]),
    "module": lambda x: LAYER(x),
    "no_grad": within(lambda: torch.no_grad()),
    "inference": within(lambda: torch.inference_mode()),
    "autocast": within(lambda: torch.autocast("cpu")),
    "profiler": within(lambda: torch.profiler.record_function("part")),
    "function": lambda x: (Twice.apply(x), twice(x)),
    "checkpoint": lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False),
    "questions": lambda x: (torch.cuda.is_available(), torch.result_type(x, 1)),
    "numpy": lambda x: (np.sum(np.ones(2)).item(), np.result_type(np.int8, np.uint8)),
}


def shown(function, x):
    LOG.clear()
    result, log = function(x), LOG.copy()
    return log, repr(result)


def observe():
    square = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    inputs = [square, square.t(), square.clone().requires_grad_(), square]
    differed, broken = [], []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name, program in PROGRAMS.items():
            fast = graphlift.compile(program)
            differed += [name] * any(shown(fast, x) != shown(program, x) for x in inputs)
            stats = graphlift.stats(fast)
            broken += [name] * bool(stats.breaks or stats.fallbacks or not stats.hits)
    modules = [getattr(rule.apply, "func", rule.apply).__module__ for rule in RULES.values()]
    return {
        "warnings": [str(one.message) for one in caught],
        "differed": differed,
        "broken": broken,
        "has_adapter": any(one.name == "torch" for one in ADAPTERS),
        "has_rules": any(name.startswith("graphlift.adapters.torch") for name in modules),
    }


def lacking(path):
    """As a version of torch that lacks this name. It also reports the names that were asked for."""
    asked, original = [], provenance.original

    def hiding(library, wanted, *companions):
        if library is torch:
            asked.append(wanted)
        is_hidden = library is torch and wanted == path
        return None if is_hidden else original(library, wanted, *companions)

    with mock.patch.object(provenance, "original", hiding):
        return observe() | {"asked": asked}


def version(number):
    with mock.patch.object(torch, "__version__", number):
        return observe()


def failing(module):
    """One of the adapter's modules fails, after others have registered their rules."""
    sys.modules[f"graphlift.adapters.torch.{module}"] = None
    return observe()


def wrapped(how):
    """The adapters load while the program has wrapped what they have rules for."""

    def logging(name, original):
        def logged(*args, **kwargs):
            LOG.append(name)
            return original(*args, **kwargs)

        return functools.wraps(original)(logged) if how == "with wraps" else logged

    places = [
        *[(nn.Module, name) for name in ("__call__", "__getattr__", "_call_impl")],
        *[(torch, name) for name in ("conv2d", "result_type", "get_default_dtype")],
        *[(torch.inference_mode, "__enter__"), (torch.profiler.record_function, "__exit__")],
        *[(torch.cuda, "is_available"), (torch.utils.checkpoint, "checkpoint")],
        *[(np, "sum"), (np, "result_type"), (torch.Tensor, "__add__")],
    ]
    with contextlib.ExitStack() as stack:
        for owner, name in places:
            stack.enter_context(mock.patch.object(owner, name, logging(name, getattr(owner, name))))
        during = observe()
    return observe() | {"during": during}


def in_child(scenario):
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            name, _, argument = scenario.partition("=")
            os.write(writer, json.dumps(globals()[name](argument)).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    os.waitpid(child, 0)
    return json.loads(text)


if __name__ == "__main__":
    for program in PROGRAMS.values():  # What these import is then imported only once.
        program(torch.ones(2, 2))
    discovery.entry_points("graphlift.adapters")
    print(json.dumps({scenario: in_child(scenario) for scenario in sys.argv[1:]}))
