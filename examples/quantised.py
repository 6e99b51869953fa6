"""Compile a transformer whose weights torchao has quantised to int8, and compare with plain torch.

    python examples/quantised.py [backend ...]

Needs torch, transformers and torchao. The model is small and has random weights.
"""

import sys

import torch
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from transformers import LlamaConfig, LlamaForCausalLM

import graphlift

CONFIG = LlamaConfig(
    vocab_size=256,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
)
CALLS = 4


@torch.no_grad()
def main(backends: list[str]) -> None:
    torch.manual_seed(0)
    model = LlamaForCausalLM(CONFIG).eval()
    quantize_(model, Int8WeightOnlyConfig())
    weight = model.lm_head.weight
    assert weight.qdata.dtype is torch.int8

    for backend in backends:
        fast = graphlift.compile(model, backend=backend, fullgraph=True)
        tolerance = 1e-4 if backend == "inductor" else 0
        for _ in range(CALLS):
            tokens = torch.randint(CONFIG.vocab_size, (2, 16))
            got, want = (one(tokens, use_cache=False).logits for one in (fast, model))
            torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)
            weight.scale.mul_(1.5)  # The graph reads the weight's inner tensors on each call.
        stats = graphlift.stats(fast)
        assert (stats.graphs, stats.breaks, stats.fallbacks) == (1, 0, 0), stats
        assert stats.hits == CALLS - 1, stats
        operations = graphlift.explain(fast).segments[0].operations
        print(f"{backend}: one graph of {operations} operations, with the plain model's logits")


if __name__ == "__main__":
    main(sys.argv[1:] or ["eager"])
