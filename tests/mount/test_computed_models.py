"""A real model, quantized and adapted by the real libraries, loads without them."""

import os

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from harness import under_torch

pytestmark = pytest.mark.full


def test_transformers_loads_a_quantized_model_with_its_adapter(mount):
    for name in ["config.json", "model.safetensors"]:
        path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)
    under_torch("torch_smollm.py", os.path.dirname(path))
    views = [
        mount(folder, options, "release") / ".as/hf"
        for folder in ["fp8", "int4"]
        for options in ["model,dtype=auto", "dtype=auto,lora=adapter"]
    ]
    under_torch("torch_logits.py", "plain", *views)
    found = iter(np.load("logits.npy"))
    for folder in ["fp8", "int4"]:
        theirs, dequantized, adapted = np.load(f"{folder}.npz"), next(found), next(found)
        # The weights are the same, but the sums of two processes need not be.
        np.testing.assert_allclose(dequantized, theirs["dequantized"], rtol=0, atol=1e-3)
        # What rounding the merged weights to bf16 does to the libraries' own logits.
        rounding = np.std(theirs["rounded"] - theirs["adapted"])
        assert np.std(adapted - theirs["adapted"]) < 3 * rounding
        assert np.std(theirs["dequantized"] - theirs["adapted"]) > 10 * rounding
