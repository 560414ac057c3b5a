"""Run under PyTorch. `save MODEL FILE` saves a model's weights with torch.save; `logits MODEL...`
loads each model with transformers, and saves what it makes of some tokens in logits.npy."""

import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM


def load(directory):
    model, report = AutoModelForCausalLM.from_pretrained(directory, output_loading_info=True)
    assert not report["missing_keys"], report
    return model.eval()


command, *arguments = sys.argv[1:]
if command == "save":
    torch.save(load(arguments[0]).state_dict(), arguments[1])
else:
    with torch.no_grad():
        tokens = torch.tensor([[464, 2068, 7586, 21831]])
        np.save("logits.npy", np.stack([load(path)(tokens).logits.numpy() for path in arguments]))
