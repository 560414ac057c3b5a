"""Run under PyTorch. `save MODEL FILE` saves a model's weights with torch.save; `logits MODEL...`
loads each model with transformers, and saves what it makes of some tokens in logits.npy.
`plain MODEL...` does so in f32, and without the libraries for adapters and quantized weights."""

import sys

import numpy as np
import torch

command, *arguments = sys.argv[1:]
if command == "plain":
    # An import of one of these then fails.
    sys.modules.update(dict.fromkeys(["peft", "compressed_tensors", "bitsandbytes"]))


def load(directory):
    from transformers import AutoModelForCausalLM

    options = {"dtype": torch.float32} if command == "plain" else {}
    model, report = AutoModelForCausalLM.from_pretrained(
        directory, output_loading_info=True, **options
    )
    assert not report["missing_keys"], report
    assert command != "plain" or not report["unexpected_keys"], report
    return model.eval()


if command == "save":
    torch.save(load(arguments[0]).state_dict(), arguments[1])
else:
    with torch.no_grad():
        tokens = torch.tensor([[464, 2068, 7586, 21831]])
        np.save("logits.npy", np.stack([load(path)(tokens).logits.numpy() for path in arguments]))
