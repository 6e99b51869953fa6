"""Real architectures, built from small configs with random weights."""

import threading
from unittest.mock import ANY

import pytest
from harness import Fresh, assert_same, like_plain, without_traceback

import graphlift

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

from torch.utils._pytree import tree_leaves  # noqa: E402

TOKENS = dict(vocab_size=99, pad_token_id=0, bos_token_id=1, eos_token_id=2)
WIDTH = dict(hidden_size=32, intermediate_size=32, num_attention_heads=4, num_hidden_layers=2)
DECODER = dict(num_key_value_heads=2, **WIDTH, **TOKENS)


def text(call):
    """The padding changes, so a shortcut for a batch with none must not stick."""
    ids, mask = torch.randint(3, 99, (2, 8)), torch.ones(2, 8, dtype=torch.long)
    mask[1, 8 - call :] = 0
    return (dict(input_ids=ids, attention_mask=mask),)


def pair(call):
    return (dict(text(call)[0], decoder_input_ids=torch.randint(3, 99, (2, 5))),)


def images(call):
    return (dict(pixel_values=torch.randn(2, 3, 16, 16)),)


def audio(call):
    return (dict(input_values=torch.randn(2, 200)),)


ARCHITECTURES = {
    "roberta": (text, dict(**WIDTH, **TOKENS)),
    "modernbert": (text, dict(cls_token_id=1, sep_token_id=2, **WIDTH, **TOKENS)),
    "gptj": (text, dict(n_embd=32, n_layer=2, n_head=4, rotary_dim=4, **TOKENS)),
    "mistral": (text, dict(sliding_window=4, **DECODER)),
    "mixtral": (text, dict(num_local_experts=4, **DECODER)),
    "t5": (pair, dict(num_layers=1, d_model=32, d_kv=8, d_ff=32, num_heads=4, **TOKENS)),
    "bart": (pair, dict(d_model=32, encoder_layers=1, decoder_layers=1, **TOKENS)),
    "swin": (images, dict(image_size=16, embed_dim=6, depths=[2], num_heads=[2], window_size=2)),
    "convnext": (images, dict(hidden_sizes=[8, 8], depths=[1, 1], num_stages=2)),
    "wav2vec2": (audio, dict(conv_dim=(8, 8), conv_stride=(4, 4), conv_kernel=(4, 4), **WIDTH)),
}


def build(name, auto=hf.AutoModel, **changes):
    torch.manual_seed(0)
    options = DECODER if name == "llama" else ARCHITECTURES[name][1]
    return auto.from_config(hf.AutoConfig.for_model(name, **{**options, **changes})).eval()


def tensors_from(model):
    return lambda inputs: model(**inputs).last_hidden_state


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_is_one_graph(name):
    stats = like_plain(
        Fresh(lambda: tensors_from(build(name))), ARCHITECTURES[name][0], fullgraph=True
    ).stats
    assert stats.hits >= 1


def test_a_print_in_every_layer(capsys, monkeypatch):
    model = build("llama", num_hidden_layers=16)
    attention = type(model.layers[0].self_attn)
    forward = attention.forward

    def noisy(self, *args, **kwargs):
        print("layer", self.layer_idx)
        return forward(self, *args, **kwargs)

    monkeypatch.setattr(attention, "forward", noisy)
    stats = like_plain(Fresh(lambda: tensors_from(model)), text).stats
    assert capsys.readouterr().out == "".join(f"layer {at}\n" for at in range(16)) * 6
    assert stats.fallbacks == 0 and stats.graphs <= 8


@pytest.mark.parametrize("do_sample", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_generate(whole, do_sample):
    plain, model = (build("llama", hf.AutoModelForCausalLM) for _ in range(2))
    if whole:
        generate = compiled = graphlift.compile(model.generate)
    else:
        generate, model.forward = model.generate, graphlift.compile(model.forward)
        compiled = model.forward
    captures = []
    for call in range(3):
        prompt, results = torch.randint(3, 99, (2, 5)), []
        for function in (generate, plain.generate):
            torch.manual_seed(call)
            options = dict(attention_mask=torch.ones_like(prompt), do_sample=do_sample)
            tokens = function(prompt, max_new_tokens=12, **options)
            results.append(tree_leaves((tokens, torch.get_rng_state())))
        assert_same(*results)
        captures.append(graphlift.stats(compiled).captures)
    assert graphlift.stats(compiled).hits >= 24
    assert whole or captures == [3, 3, 3]


def test_without_is_compiling_a_check_of_the_input_raises_its_own_error():
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**WIDTH, image_size=8, patch_size=4),
        text_config=hf.LlamaConfig(**DECODER),
        image_token_index=98,
        image_seq_length=4,
    )
    model, errors = hf.LlavaForConditionalGeneration(config).eval(), []

    def logits(image_tokens):
        ids = torch.ones(1, 6, dtype=torch.long)
        ids[0, :image_tokens] = 98
        return model(input_ids=ids, pixel_values=torch.ones(1, 3, 8, 8)).logits

    def drive(function, count):
        found = without_traceback(function, count)
        errors.extend(found[:1] if type(found) is tuple else ())
        return found

    like_plain(logits, [(4,), (4,), (3,)], drive=drive, is_compiling=False, plain_calls=ANY)
    assert errors == [ValueError, ValueError]


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_without_is_compiling_a_second_model_leaves_the_hidden_states_alone(in_a_thread):
    model, other, lengths = build("llama"), build("roberta"), []

    def run_other():
        output = other(torch.full((1, 7), 3), output_hidden_states=in_a_thread)
        lengths.append(len(output.hidden_states or ()))

    def hook(module, args, output):
        if in_a_thread:
            thread = threading.Thread(target=run_other)
            thread.start()
            thread.join()
        else:
            run_other()

    def hidden_states(inputs):
        return model(**inputs, output_hidden_states=True).hidden_states, lengths.pop()

    model.layers[0].register_forward_hook(hook)
    like_plain(hidden_states, lambda call: text(0), is_compiling=False, plain_calls=ANY)
