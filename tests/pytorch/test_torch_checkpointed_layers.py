"""Checkpoints around layers as libraries write them: with state that is set and put back."""

import functools
import types
import warnings

import pytest
from harness import ANY, like_plain

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import graphlift  # noqa: E402

run = functools.partial(checkpoint, use_reentrant=False)


def scaled(state, x, index):
    return F.dropout(x * state.scale, 0.5)[index].sin()


def careful(state, x, index):
    assert not state.is_inside
    earlier, state.scale, state.is_inside = state.scale, 3, True
    try:
        return scaled(state, x, index)
    finally:
        state.scale, state.is_inside = earlier, False


def careless(state, x, index):
    earlier, state.scale = state.scale, 3
    y = scaled(state, x, index)
    state.scale = earlier
    return y


def arguments(call):
    state = types.SimpleNamespace(scale=2, is_inside=False)
    return state, torch.arange(8.0).requires_grad_(), torch.tensor([1, 2, 99 if call == 2 else 3])


def gradient(function, state, x, index):
    try:
        return torch.autograd.grad(function(state, x, index).sum(), x)
    except IndexError:
        return "out of range"


@pytest.mark.parametrize("layer", [careful, careless])
def test_a_layer_may_put_back_what_it_writes_and_an_error_finds_it_as_in_plain_python(layer):
    def program(state, x, index):
        y = run(layer, state, x, index) * state.scale
        state.is_done = True
        return y

    def drive(function, state, *args):
        if layer is careless:  # Plain torch stops its second run of the layer before the end.
            with torch.utils.checkpoint.set_checkpoint_early_stop(False):
                return gradient(function, state, *args)
        return gradient(function, state, *args)

    like_plain(program, arguments, 4, drive=drive, fullgraph=True, plain_calls=ANY)


def test_a_write_that_only_sometimes_changes_nothing_is_made():
    def layer(state, x):
        was_inside, state.is_inside = state.is_inside, False
        return x.sin(), was_inside

    def changing(call):
        return types.SimpleNamespace(is_inside=call > 1), torch.ones(2)

    like_plain(lambda state, x: run(layer, state, x), changing, 4)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_layers_of_a_model_of_transformers_are_in_one_graph(is_frozen):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        attention_dropout=0.1,
    )
    model = transformers.LlamaForCausalLM(config).train().requires_grad_(not is_frozen)
    weight = model.model.layers[0].self_attn.q_proj.weight.requires_grad_()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        model.gradient_checkpointing_enable()
    model.enable_input_require_grads()

    def drive(function, ids):
        return torch.autograd.grad(function(ids), weight)

    def program(ids):
        return model(ids, labels=ids, use_cache=False).loss

    ran = like_plain(program, lambda n: (torch.arange(8)[None] + n,), drive=drive, fullgraph=True)
    (segment,) = graphlift.explain(ran.compiled).segments
    layers = sum(isinstance(module, torch.nn.Linear) for module in model.modules())
    assert segment.graph.count(".linear(") == layers
