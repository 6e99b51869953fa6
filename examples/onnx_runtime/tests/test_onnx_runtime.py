"""The back end beside the libraries. It needs this package, pytest and torch."""

import itertools
import math

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional

import graphlift
from graphlift.testing import check_backend

ODD = [0.0, -0.0, math.nan, math.inf, -math.inf, 1e30, -200.0, 1e-42]


@pytest.fixture
def runs(monkeypatch):
    """For each run of a model, whether its results were used."""
    run, found = onnxruntime.InferenceSession.run, []

    def watched(*args):
        results = run(*args)
        found.append(not results[0])
        return results

    monkeypatch.setenv("GRAPHLIFT_STRICT", "1")
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", watched)
    return found


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_it_conforms(library, runs):
    summary = check_backend("onnxruntime", library)
    assert summary.compiled_operations > 0.7 * summary.operations and sum(runs) > 80


def outcome(function, *args):
    try:
        with np.errstate(all="ignore"):
            return np.asarray(function(*args))
    except (IndexError, RuntimeError, ValueError, OverflowError) as error:
        return repr(error)


def assert_alike(found, wanted):
    if type(wanted) is str or type(found) is str:
        assert str(found) == str(wanted)
        return
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)
    zeros = (found == 0) & (wanted == 0)
    assert (np.signbit(found) == np.signbit(wanted))[zeros].all()


BOTH = """
x + y; x - y; x * y; x / y; 2 / x; -x; abs(x); x ** 2; x + 0; x < y; x != y; ~(x >= 0) & (y == 0)
xp.sqrt(x); xp.exp(x); xp.log(x); xp.tanh(x); xp.floor(x); xp.ceil(x); xp.where(x < 1, x, y)
xp.maximum(x, y); xp.minimum(x, y); xp.clip(x, 0, 1); x.sum(); x.mean(axis=0); x.max(); x.min()
x @ y.T; x[0] @ y.T; x[1:, None, ::2] * 1; x.reshape(-1) * 1; xp.concatenate([x, y], axis=-1)
xp.broadcast_to(x[0], y.shape) * 1; xp.ones(x.shape, dtype=x.dtype) * x
"""
TORCH = """
x.relu(); x.sigmoid(); F.silu(x); F.gelu(x.float()); F.gelu(x.float(), approximate="tanh")
x.softmax(-1); F.layer_norm(x, (4,), y[0], y[1]); F.linear(x, y, y[:, 0]); x.view(-1) * 1
F.scaled_dot_product_attention(x[None], y[None], y[None]); x.clamp(min=0); x.bool() & y.bool()
F.scaled_dot_product_attention(x[None, None], y[None, None], y[None, None], (x > 0)[:, :1])
"""


def expressions(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "xp, text",
    [*itertools.product([np, torch], expressions(BOTH)), *[(torch, t) for t in expressions(TORCH)]],
    ids=lambda one: getattr(one, "__name__", one),
)
def test_each_rule_on_ordinary_and_odd_values(xp, text, dtype, runs):
    program = eval(f"lambda x, y: {text}", {"xp": xp, "F": functional})
    fast, rng = graphlift.compile(program, "onnxruntime", dynamic=True), np.random.default_rng(0)
    for odd, share in [(1.0, 0)] * 3 + list(itertools.product(ODD, [0.2, 1])):
        values = rng.normal(size=(2, rng.integers(3, 9), 4))
        x, y = xp.asarray(np.where(rng.random(values.shape) < share, odd, values).astype(dtype))
        for args in ((x, y), (x, -y), (x, xp.ones_like(y) / 2)) if share else [(x, y)]:
            assert_alike(outcome(fast, *args), outcome(program, *args))
    assert sum(runs) >= 2


def test_one_model_serves_every_batch(runs):
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 2), torch.nn.GELU())
    fast = graphlift.compile(model, "onnxruntime", dynamic=True)
    with torch.no_grad():
        for tokens in ([1, 2], [3, 4, 5], [8] * 7, [1, -1], [1, 9]):
            tokens = torch.tensor(tokens)
            assert_alike(outcome(fast, tokens), outcome(model, tokens))
            model[1].weight += 1
    assert runs == [True, True, False] and graphlift.stats(fast).graphs == 1


def test_a_view_that_only_one_size_allows_raises_at_another(runs):
    def program(x):
        return (x + 1)[:, :4].view(-1) * 2

    fast = graphlift.compile(program, "onnxruntime", dynamic=True)
    for width in (4, 4, 5):
        x = torch.ones(3, width)
        assert_alike(outcome(fast, x), outcome(program, x))
    assert runs
