"""Runs the pretrained all-MiniLM-L6-v2 in ONNX Runtime, and compares it with torch.

It needs this package, torch and transformers, and downloads the model.
"""

from unittest import mock

import onnxruntime
import torch
from transformers import AutoModel, AutoTokenizer

import graphlift

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A compiled function gives the same result as the plain one.",
    "Short.",
    "The back end takes the operations that it supports, and the library runs all of the others.",
    "Both the batch and the length change from call to call.",
    "Padding is masked out of attention, and out of the mean.",
    "Is it raining?",
    "One model serves every size.",
    "Sentences that mean the same thing have embeddings that point the same way, more or less.",
]

tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()


def embed(tokens: dict[str, torch.Tensor]) -> torch.Tensor:
    hidden, mask = model(**tokens).last_hidden_state, tokens["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize((hidden * mask).sum(1) / mask.sum(1), dim=1)


def main() -> None:
    fast = graphlift.compile(embed, backend="onnxruntime", dynamic=True)
    run, doubts = onnxruntime.InferenceSession.run, []

    def watched(*args: object) -> list[object]:
        results = run(*args)
        doubts.append(bool(results[0]))
        return results

    with torch.no_grad(), mock.patch.object(onnxruntime.InferenceSession, "run", watched):
        for batch in (2, 3, 5, 8, 16, 1, 1):
            text = (SENTENCES * 2)[:batch]
            tokens = dict(tokenizer(text, padding=True, return_tensors="pt"))
            doubts.clear()
            captures = graphlift.stats(fast).captures
            error = (fast(tokens) - embed(tokens)).abs().max().item()
            is_recording = graphlift.stats(fast).captures > captures
            how = "recorded" if is_recording else f"{len(doubts)} runs of ONNX Runtime"
            print(f"{tuple(tokens['input_ids'].shape)}: {how}, largest error {error:.1e}")
            assert error < 1e-4 and (is_recording or (doubts and not any(doubts)))
    stats = graphlift.stats(fast)
    print(f"{stats.compiled_operations} of {stats.operations} operations are in ONNX Runtime")
    assert stats.captures <= 2 and stats.compiled_operations > 0.85 * stats.operations


if __name__ == "__main__":
    main()
