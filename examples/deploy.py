"""Export a pretrained sentence encoder, and run it where transformers isn't.

It saves the program, and loads it in a process that can't import transformers. There it is called
at another batch size and length: as it is, through ONNX Runtime, and compiled by AOTInductor.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import graphlift

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXAMPLE = ["A short sentence.", "Another one."]
LATER = ["Guards check what a graph assumes.", "Hello!", "It has three rows, and many more tokens."]


def save(folder):
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(MODEL).eval(), AutoTokenizer.from_pretrained(MODEL)
    example, later = [
        dict(tokenizer(texts, padding=True, return_tensors="pt")) for texts in (EXAMPLE, LATER)
    ]
    sizes = {0: graphlift.Dim("batch", 1, 256), 1: graphlift.Dim("length", 2, 512)}
    with torch.no_grad():
        program = graphlift.export(model, (), example, dims=dict.fromkeys(example, sizes))
        torch.save((later, model(**later).last_hidden_state), folder / "expected.pt")
    graphlift.save(program, folder / "encoder.graphlift")
    print("exported at", list(example["input_ids"].shape), flush=True)


def serve(folder):
    sys.modules["transformers"] = None  # Importing it now raises ImportError.
    import onnxruntime

    inputs, expected = torch.load(folder / "expected.pt")

    def compare(how, found, tolerance):
        error = (torch.as_tensor(found) - expected).abs().max().item()
        print(f"{how} at {list(inputs['input_ids'].shape)}: differs by {error:.1e}", flush=True)
        assert error <= tolerance

    program = graphlift.load(folder / "encoder.graphlift")
    compare("loaded", program(**inputs).last_hidden_state, 0)

    converted = program.to_torch()
    compare("to_torch", converted.module()(**inputs)["last_hidden_state"], 1e-4)

    torch.onnx.export(converted, f=folder / "encoder.onnx", verbose=False)
    session = onnxruntime.InferenceSession(folder / "encoder.onnx")
    feeds = {name: tensor.numpy() for name, tensor in inputs.items()}
    compare("ONNX Runtime", session.run(None, feeds)[0], 1e-4)

    package = str(folder / "encoder.pt2")
    torch._inductor.aoti_compile_and_package(converted, package_path=package)
    compiled = torch._inductor.aoti_load_package(package)
    compare("AOTInductor", compiled(**inputs)["last_hidden_state"], 1e-4)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            save(Path(temporary))
            subprocess.run([sys.executable, __file__, temporary], check=True)
