"""`sdpa_kernel` and `flex_attention`."""

import pytest
from harness import ANY, like_plain

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.nn.attention import flex_attention as flex  # noqa: E402
from torch_samples import ROUNDING  # noqa: E402

import graphlift  # noqa: E402


def heads(call, length=8):
    return ((torch.arange(32.0 * length).view(2, length, 2, 8).transpose(1, 2) + call).sin(),)


def kernels():
    cuda = torch.backends.cuda
    return cuda.flash_sdp_enabled(), cuda.math_sdp_enabled(), torch._C._get_sdp_priority_order()


def attend(x):
    y = F.scaled_dot_product_attention(x * 2, x + 1, x)
    return y.tanh() * 3, y.stride(), kernels()


def chooses(x, choice):
    with sdpa_kernel(choice, set_priority=type(choice) is list):
        inside = attend(x)
    return inside, attend(x)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_attention_uses_the_kernel_that_is_chosen(backend):
    choices = SDPBackend.MATH, SDPBackend.FLASH_ATTENTION, [SDPBackend.MATH, SDPBackend.MATH]

    def drive(function, x, choice):
        y = function(x.requires_grad_(), choices[choice])
        return y, torch.autograd.grad(y[0][0].sum(), x), kernels()

    def arguments(call):
        return *heads(call), call % 3

    options = {"tolerance": ROUNDING} if backend != "eager" else {}
    ran = like_plain(chooses, arguments, 6, drive=drive, backend=backend, fullgraph=True, **options)
    assert ran.compiled_calls == 3


def test_the_choice_around_a_call_is_guarded_and_comes_back():
    def drive(function, x, call):
        with sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION][: 1 + call % 2]):
            return function(x), kernels()

    decorated = sdpa_kernel(SDPBackend.FLASH_ATTENTION)(attend)
    like_plain(lambda x: decorated(x), lambda call: (*heads(call), call), 4, drive=drive)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_choice_is_taken_back_after_a_break_and_after_an_error(backend):
    def program(x, index):
        with sdpa_kernel(SDPBackend.MATH):
            y = attend(x)
            graphlift.graph_break()
            return y, attend(x[index])

    def drive(function, *args):
        try:
            return function(*args), kernels()
        except IndexError:
            return kernels()

    def arguments(call):
        return *heads(call), torch.tensor([0, 7 * (call == 2)])

    options = {"backend": backend, "tolerance": ROUNDING, "plain_calls": ANY}
    like_plain(program, arguments, 4, drive=drive, **options)


@pytest.fixture
def unfused(monkeypatch):
    """Plain torch then does without Dynamo, which would patch `nn.Module` for good."""
    monkeypatch.setattr(flex, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)


def test_flex_attention_itself_can_be_compiled(unfused):
    like_plain(flex.flex_attention, lambda call: heads(call) * 3, fullgraph=True)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_functions_of_flex_attention_read_what_they_close_over(unfused, backend):
    def program(x, mask, slopes, cap):
        def score_mod(score, batch, head, query, key):
            return torch.tanh(score / cap) + slopes[head] * (query - key)

        return flex.flex_attention(x * 2, x, x, score_mod, mask).exp() + 1

    def arguments(call):
        documents = torch.arange(8) // (2 + call)

        def mask_mod(batch, head, query, key):
            return documents[query] == documents[key]

        mask = flex.create_block_mask(mask_mod, None, None, 8, 8, device="cpu")
        return *heads(call), mask, torch.tensor([0.5, call]), 1.0 + call

    def drive(function, make):
        return function(*arguments(make))

    options = {"tolerance": ROUNDING} if backend != "eager" else {}
    like_plain(
        program, lambda call: (call,), 4, drive=drive, backend=backend, fullgraph=True, **options
    )


def test_flex_attention_takes_lengths_that_change(unfused):
    def program(x):
        y = flex.flex_attention(x, x[:, :1], x[:, :1, :, :4], enable_gqa=True)
        return y.reshape(y.shape[2], -1)

    ran = like_plain(program, lambda call: heads(call, 8 + call), 4, fullgraph=True)
    assert ran.compiled_calls == 2


def test_flex_attention_takes_its_ordinary_path_if_it_is_not_told_of_compiling(unfused):
    def program(x):
        return flex.flex_attention(x, x, x) * 2

    ran = like_plain(program, heads, is_compiling=False, compiled_calls=ANY, plain_calls=ANY)
    graphs = [segment.graph or "" for segment in graphlift.explain(ran.compiled).segments]
    assert graphs and not any("score_mod" in graph for graph in graphs)
