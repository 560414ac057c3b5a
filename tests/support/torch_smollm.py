"""Run under PyTorch, with a model's folder. Trains a small `adapter` for it with PEFT, and has
compressed-tensors write it as `fp8` and `int4`. FOLDER.npz has the libraries' own logits for each,
of the tokens that torch_logits.py uses."""

import copy
import sys
import warnings

import numpy as np
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
)
from compressed_tensors.quantization.utils import calculate_qparams
from loguru import logger
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM

TOKENS = torch.tensor([[464, 2068, 7586, 21831]])
# The model is 576 wide, so FP8's blocks are ragged at the edges.
SCHEMES = {
    "fp8": (
        QuantizationArgs(num_bits=8, type="float", strategy="block", block_structure=[128, 128]),
        (128, 128),
    ),
    "int4": (QuantizationArgs(num_bits=4, type="int", strategy="group", group_size=64), (1, 64)),
}


def train(model):
    """With steps so large that bf16 does not round the update away."""
    config = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    adapted = get_peft_model(model, config)
    optimizer = torch.optim.Adam([p for p in adapted.parameters() if p.requires_grad], 6e-3)
    for _ in range(2):
        adapted(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    adapted.save_pretrained("adapter")


def quantize(model, folder, weights, block):
    """Leaves the model as the library decompresses it."""
    groups = {"all": QuantizationScheme(targets=["Linear"], weights=weights)}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            sizes = layer.weight.abs().float()[None]
            largest = torch.nn.functional.max_pool2d(sizes, block, ceil_mode=True)[0]
            layer.weight_scale.copy_(calculate_qparams(-largest, largest, weights)[0])
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="80MB")
    compressor.update_config(folder)
    compressor.decompress_model(model)


def logits_of(model):
    return model.eval()(TOKENS).logits.numpy()


def judge(model, folder):
    dequantized = logits_of(model)
    adapted = PeftModel.from_pretrained(model, "adapter")
    unmerged = logits_of(adapted)
    merged = adapted.merge_and_unload()
    for parameter in merged.parameters():
        parameter.copy_(parameter.bfloat16())
    np.savez(folder, dequantized=dequantized, adapted=unmerged, rounded=logits_of(merged))


warnings.simplefilter("ignore")
logger.remove()
torch.manual_seed(0)
torch.set_num_threads(1)
original = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16)
train(copy.deepcopy(original).float())
with torch.no_grad():
    for name, scheme in SCHEMES.items():
        quantized, plain = copy.deepcopy(original), copy.deepcopy(original).float()
        quantize(quantized, name, *scheme)
        assert not plain.load_state_dict(quantized.state_dict(), strict=False).missing_keys
        judge(plain, name)
