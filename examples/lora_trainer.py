"""Fine-tune distilgpt2 with LoRA through `Trainer(torch_compile=True)`, with checkpointing.

The training code is what it would be for torch.compile. It needs transformers, accelerate and peft.

    python examples/lora_trainer.py [BACKEND]
"""

import sys
import tempfile

import peft
import torch
import transformers

import graphlift

NAME = "distilbert/distilgpt2"
TEXTS = [
    f"The number after {n} is {n + 1}, and the one before it is {n - 1}." for n in range(10, 26)
]


def fine_tune(**compiling):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    rows = [{**row, "labels": row["input_ids"]} for row in map(tokenizer, TEXTS)]
    adapters = peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(NAME), adapters)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=8,
            per_device_train_batch_size=2,
            learning_rate=2e-3,
            gradient_checkpointing=True,
            logging_steps=1,
            disable_tqdm=True,
            use_cpu=True,
            **compiling,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    return trainer.model_wrapped, losses


def main(backend="inductor"):
    _, wanted = fine_tune()
    with graphlift.replace_torch_compile():
        model, losses = fine_tune(torch_compile=True, torch_compile_backend=backend)
    stats = graphlift.stats(model)
    print("plain    ", *[f"{loss:.4f}" for loss in wanted])
    print("graphlift", *[f"{loss:.4f}" for loss in losses])
    print(stats)
    torch.testing.assert_close(losses, wanted, rtol=1e-4, atol=1e-4)
    assert (stats.graphs, stats.breaks, stats.hits) == (1, 0, len(losses) - 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
