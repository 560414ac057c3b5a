"""Fine-tunes distilgpt2 on this project's manual, and saves bf16 checkpoints. Needs PyTorch.

Arguments: a name from RUNS, "full" or "quick", and a new folder. "quick" trains a small model
from scratch instead.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import torch  # type: ignore[import-not-found]
from safetensors.torch import save_file
from transformers import (  # type: ignore[import-not-found]
    AutoTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
)

MODEL, TOKENS_A_STEP = "distilbert/distilgpt2", 32


@dataclass(frozen=True)
class Run:
    learning_rate: float
    checkpoints: int  # of which the first is the model before training
    steps: int  # between two of them
    frozen: float = 0  # the share of the weights, from the input's end


RUNS = {
    "frozen": Run(5e-5, 10, 2, frozen=0.5),
    # At the rates of reinforcement learning, few values move as far as their next bf16.
    "sparse": Run(4e-6, 10, 1),
    "tuned": Run(5e-5, 2, 100),
}


def load(scale: str) -> tuple[GPT2LMHeadModel, list[int]]:
    pages = sorted((Path(__file__).parents[2] / "man").glob("*.scd"))
    text = "".join(page.read_text() for page in pages)[:20_000]
    if scale == "quick":
        config = GPT2Config(vocab_size=256, n_embd=256, n_layer=4, n_head=4, initializer_range=0.1)
        return GPT2LMHeadModel(config), list(text.encode())
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    return GPT2LMHeadModel.from_pretrained(MODEL), tokens


def main() -> None:
    run, folder = RUNS[sys.argv[1]], Path(sys.argv[3])
    torch.manual_seed(0)
    model, tokens = load(sys.argv[2])
    weights = dict(model.train().named_parameters())
    to_freeze = run.frozen * sum(weight.numel() for weight in weights.values())
    for weight in weights.values():
        weight.requires_grad = to_freeze <= 0
        to_freeze -= weight.numel()
    trained = [weight for weight in weights.values() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, run.learning_rate, fused=True)
    batches = iter(torch.tensor([tokens]).split(TOKENS_A_STEP, dim=1))

    folder.mkdir()
    for number in range(run.checkpoints):
        for _ in range(run.steps if number else 0):
            batch = next(batches)
            optimizer.zero_grad()
            model(batch, labels=batch).loss.backward()
            optimizer.step()
        checkpoint = {name: weight.detach().bfloat16() for name, weight in weights.items()}
        save_file(checkpoint, folder / f"{number}.safetensors")


if __name__ == "__main__":
    main()
