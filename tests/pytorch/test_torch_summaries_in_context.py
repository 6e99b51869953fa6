"""Summarised calls follow the state of torch that their callers set, and leave it as it was."""

import subprocess
import sys
from types import SimpleNamespace

import internals
import pytest
from harness import like_plain

torch = pytest.importorskip("torch")

SUMMARISED = 2  # the layer whose call is the first to be interpreted in a trace of its own


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    return internals.count_replays(monkeypatch, eagerly=True)


def matrix(call):
    return (torch.arange(6.0).reshape(2, 3) + call,)


def repeated(forward, x):
    for _ in range(5):
        x = forward(x)
    return x


class Shifting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs or {})
        return result.as_subclass(torch.Tensor) + 100 if function.__name__ == "mul" else result


def test_a_subclass_in_a_call_that_is_given_up_still_overrides():
    layers = [SimpleNamespace(weight=torch.ones(3)) for _ in range(6)]
    layers[SUMMARISED].weight = torch.ones(3).as_subclass(Shifting)

    def forward(x, layer):
        return (x + 1).mul(layer.weight)

    def model(x):
        for layer in layers:
            x = forward(x, layer)
        return x

    like_plain(model, matrix)
    assert torch.ones(1).as_subclass(Shifting).mul(1).item() == 101


def test_state_that_the_graph_has_changed_is_not_guarded_as_the_entrys():
    def forward(x):
        return x * 2 + torch.is_autocast_enabled()

    def model(x):
        torch.set_autocast_enabled("cuda", True)
        x = repeated(forward, x)
        torch.set_autocast_enabled("cuda", False)
        return x

    like_plain(model, matrix, compiled_calls=2)


@pytest.mark.parametrize(
    "block",
    [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
)
def test_a_callee_sees_its_callers_block(block, replays):
    weight = torch.eye(3) / 2

    def forward(x):
        y = x @ weight
        flags = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), y.dtype is x.dtype
        return y.float() + sum(flag << at for at, flag in enumerate(flags))

    def model(x):
        x = repeated(forward, x)
        with block():
            x = repeated(forward, x)
        return repeated(forward, x)

    like_plain(model, matrix)
    assert replays


def test_a_callee_sees_its_callers_transform(replays):
    def layers(x):
        return repeated(lambda x: x.sin() + torch._C._are_functorch_transforms_active(), x)

    like_plain(lambda x: torch.vmap(layers)(layers(x)[None]), matrix)
    assert replays


WARNS_ONCE = f"""
import warnings, torch, graphlift

def forward(x, weight):
    return sum([x] * 8) + weight.T.sum()

@graphlift.compile
def model(x, weights):
    for weight in weights:
        x = forward(x, weight)

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    model(torch.ones(1), [torch.ones([1] * (2 + (at == {SUMMARISED}))) for at in range(6)])
print(sum("x.T" in str(one.message) for one in caught), torch.is_warn_always_enabled())
"""


@pytest.mark.own_process
def test_a_warning_that_torch_gives_once_is_not_lost():
    ran = subprocess.run([sys.executable, "-c", WARNS_ONCE], capture_output=True, text=True)
    assert ran.stdout.split() == ["1", "False"], ran.stderr
