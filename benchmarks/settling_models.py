"""Whether captures stop on real architectures: `python benchmarks/settling_models.py [NAME ...]`.

Each model gets new data on every call, at six sizes in turn. The goals are that it makes no capture
after the twentieth call, that every output equals the plain one, and that a warm call is no slower
than a plain one. Times are CPU times: the median ratio of pairs of calls on the same input.

Weights are random and seeded, so nothing is downloaded. Written for transformers 5.27.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf
from torch.utils._pytree import tree_leaves
from workloads import TOKENS, WIDTH, Call, Inputs, Workload, bare_tokens, floats, images, seeded

import graphlift

SETTLED_BY, CALLS, ROUNDS = 20, 62, 8
SIZES = ((2, 9), (3, 14), (2, 23), (1, 12), (4, 17), (2, 30))  # batch and length

DEPTH = dict(num_hidden_layers=4)
DECODER = dict(num_key_value_heads=2, use_cache=False, **DEPTH, **WIDTH, **TOKENS)
EXPERTS = dict(experts_implementation="eager", num_experts_per_tok=2, **DECODER)
STATE_SPACE = dict(hidden_size=32, state_size=8, use_cache=False, **DEPTH, **TOKENS)
WAVES = dict(
    conv_dim=(16, 16, 16),
    conv_stride=(5, 2, 2),
    conv_kernel=(10, 3, 3),
    num_conv_pos_embeddings=16,
    num_conv_pos_embedding_groups=4,
    **DEPTH,
    **WIDTH,
)
STAGES = dict(depths=[2, 2, 2, 2], hidden_sizes=[8, 16, 24, 32])
pictures = images(lambda length: 32 + 3 * length)


def clips(seed: int, batch: int, length: int) -> Call:
    return (floats(seed, batch, 100 + 37 * length),), {}


def channels(seed: int, batch: int, length: int) -> Call:
    return (floats(seed, batch, 1, 100 + 37 * length),), {}


# The name that the classes of its model and its configuration start with, inputs, and settings.
MODELS: dict[str, tuple[Inputs, dict[str, Any]]] = {
    "MobileNetV1": (pictures, dict(depth_multiplier=0.25)),
    "MobileNetV2": (pictures, dict(depth_multiplier=0.25)),
    "ConvNext": (pictures, STAGES),
    "RegNet": (pictures, dict(embedding_size=8, groups_width=8, **STAGES)),
    "Bit": (
        pictures,
        dict(
            embedding_size=8,
            num_groups=2,
            global_padding="SAME",
            embedding_dynamic_padding=True,
            depths=[2, 2, 2, 2],
            hidden_sizes=[32, 32, 64, 64],
        ),
    ),
    "PoolFormer": (pictures, STAGES),
    "Segformer": (pictures, dict(num_attention_heads=[1, 2, 2, 4], **STAGES)),
    "Swin": (pictures, dict(embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4)),
    "Dinov2": (pictures, dict(image_size=32, patch_size=8, **DEPTH, **WIDTH)),
    "Wav2Vec2": (clips, WAVES),
    "Hubert": (clips, WAVES),
    "WavLM": (clips, WAVES),
    "Encodec": (
        channels,
        dict(
            hidden_size=16,
            num_filters=4,
            upsampling_ratios=[4, 2],
            codebook_size=16,
            target_bandwidths=[24.0],
        ),
    ),
    "Mamba": (bare_tokens, STATE_SPACE),
    "FalconMamba": (bare_tokens, STATE_SPACE),
    "Mamba2": (
        bare_tokens,
        dict(num_heads=4, head_dim=16, n_groups=1, chunk_size=8, **STATE_SPACE),
    ),
    "Qwen2Moe": (
        bare_tokens,
        dict(
            num_experts=8, moe_intermediate_size=32, shared_expert_intermediate_size=32, **EXPERTS
        ),
    ),
    "Qwen3Moe": (bare_tokens, dict(num_experts=16, moe_intermediate_size=32, **EXPERTS)),
    "Olmoe": (bare_tokens, dict(num_experts=8, **EXPERTS)),
    "GptOss": (bare_tokens, dict(num_local_experts=8, head_dim=16, **EXPERTS)),
    "GraniteMoe": (bare_tokens, dict(num_local_experts=8, **EXPERTS)),
    "JetMoe": (bare_tokens, dict(num_local_experts=4, kv_channels=16, **EXPERTS)),
    "Phimoe": (bare_tokens, dict(num_local_experts=8, **EXPERTS)),
}


def build(name: str) -> Workload:
    inputs, settings = MODELS[name]
    config = getattr(hf, name + "Config")(**settings)
    return Workload(seeded(getattr(hf, name + "Model"), config), inputs)


def call(function: Callable[..., Any], workload: Workload, number: int) -> tuple[Any, float]:
    """The result of that call, and its CPU time."""
    args, kwargs = workload.inputs(number, *SIZES[number % len(SIZES)])
    start = time.process_time()
    result = function(*args, **kwargs)
    return result, time.process_time() - start


def agree(got: Any, expected: Any) -> bool:
    pairs = zip(tree_leaves(got), tree_leaves(expected), strict=True)
    return all(torch.equal(a, b) if isinstance(b, torch.Tensor) else a == b for a, b in pairs)


def measure(name: str) -> bool:
    """Print a row, and say whether the model meets every goal."""
    workload = build(name)
    plain, fast = workload.fn, graphlift.compile(workload.fn)
    captures, is_equal = [], True
    for number in range(CALLS):
        is_equal &= agree(call(fast, workload, number)[0], call(plain, workload, number)[0])
        captures.append(graphlift.stats(fast).captures)
    times = torch.tensor(
        [
            [[call(one, workload, CALLS + size)[1] for one in (plain, fast)] for _ in range(ROUNDS)]
            for size in range(len(SIZES))
        ]
    )
    base, ratio = times[..., 0].mean().item(), (times[..., 1] / times[..., 0]).median().item()
    stats = graphlift.stats(fast)
    late = stats.captures - captures[SETTLED_BY - 1]
    print(
        f"| {name} | {stats.captures} | {captures.index(captures[-1]) + 1} | {late} "
        f"| {stats.fallbacks} | {'yes' if is_equal else 'NO'} | {base * 1e3:.2f} "
        f"| {ratio:.2f} |",
        flush=True,
    )
    return is_equal and not late and ratio <= 1


def main(names: list[str]) -> bool:
    print(
        "| model | captures | last call with one | after the 20th | fallbacks | equal "
        "| plain, ms | warm / plain |\n|---|---|---|---|---|---|---|---|"
    )
    with torch.no_grad():
        met = [measure(name) for name in names or MODELS]
    return not all(met)


if __name__ == "__main__":
    sys.exit(int(main(sys.argv[1:])))
