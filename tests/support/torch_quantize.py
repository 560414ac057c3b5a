"""Run under PyTorch. Quantizes small models with the real libraries. Each gets a folder in the
current one, with the model in `model` and the library's own dense weights in `expected`."""

import copy
import json
import os
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import bitsandbytes as bnb
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

SHAPES = {"attn": (192, 256), "mlp": (40, 384), "head": (8, 16)}


def save(name, tensors, expected, settings=None):
    Path(name, "model").mkdir(parents=True)
    for path, arrays in ("model/model.safetensors", tensors), ("expected", expected):
        save_file({key: value.contiguous() for key, value in arrays.items()}, f"{name}/{path}")
    Path(name, "model/config.json").write_text(json.dumps({"quantization_config": settings}))


def calibrate(layer):
    """Any scales will do that spread the weights over the codes."""
    weights = layer.quantization_scheme.weights
    largest = (
        {4: 6, 8: 448}[weights.num_bits] if weights.type == "float" else 2**weights.num_bits / 2
    )
    scales = (torch.rand(layer.weight_scale.shape) + 0.5) * layer.weight.abs().max() / largest
    if hasattr(layer, "weight_global_scale"):
        layer.weight_global_scale.data.fill_(1234.5)
        scales = (scales * 1234.5).to(torch.float8_e4m3fn).float()
    elif weights.scale_dtype == torch.uint8:
        scales = scales.log2().round().exp2()
    layer.weight_scale.data = scales
    if not weights.symmetric:
        layer.weight_zero_point.data.random_(-2, 2)


def compress(name, *groups):
    layers = {key: torch.nn.Linear(*shape[::-1]) for key, shape in SHAPES.items()}
    model = torch.nn.ModuleDict(layers)
    schemes = {f"group_{number}": group for number, group in enumerate(groups)}
    config = QuantizationConfig(config_groups=schemes, ignore=["head"])
    apply_quantization_config(model, config)
    calibrate(model.attn)
    calibrate(model.mlp)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    tensors = copy.deepcopy(model.state_dict())
    compressor.decompress_model(model)
    dense = {f"{key}.{part}" for key in SHAPES for part in ("weight", "bias")}
    save(name, tensors, {k: v.float() for k, v in model.state_dict().items() if k in dense})
    compressor.update_config(f"{name}/model")


def integers(bits, target="Linear", **weights):
    return {"targets": [target], "weights": {"num_bits": bits, "type": "int"} | weights}


def with_compressed_tensors():
    for preset in [
        "FP8",
        "FP8_DYNAMIC",
        "FP8_BLOCK",
        "W8A8",
        "W4A16",
        "W4A16_ASYM",
        "W8A16",
        "NVFP4",
        "MXFP4",
        "MXFP8",
    ]:
        compress(f"ct-{preset}", preset_name_to_scheme(preset, ["Linear"]))
    for bits in 2, 3, 5, 7:
        compress(f"ct-{bits}-bits", integers(bits, group_size=64, symmetric=False))
    for strategy in "tensor", "channel":
        compress(f"ct-asymmetric-{strategy}", integers(4, strategy=strategy, symmetric=False))
    compress("ct-blocks", integers(4, strategy="block", block_structure=[8, 64]))
    unpacked = integers(8, strategy="channel", symmetric=False)
    compress("ct-unpacked", unpacked | {"input_activations": {"num_bits": 8}})
    compress("ct-mixed", preset_name_to_scheme("FP8", ["re:at.*"]), integers(4, group_size=32))
    compress(
        "ct-alike", integers(4, "re:ml", group_size=32, symmetric=False), integers(4, group_size=32)
    )


def with_bitsandbytes():
    settings = {"quant_method": "bitsandbytes"}
    for kind, nested, block, storage in [
        ("nf4", True, 64, torch.uint8),
        ("fp4", False, 128, torch.uint8),
        ("nf4", False, 64, torch.bfloat16),
    ]:
        codes, state = bnb.functional.quantize_4bit(
            torch.randn(150, 122), None, None, block, nested, kind, storage
        )
        tensors = {f"l.weight.{key}": value for key, value in state.as_dict(packed=True).items()}
        expected = {"l.weight": bnb.functional.dequantize_4bit(codes, state)}
        save(f"bnb-{kind}-{nested}", tensors | {"l.weight": codes}, expected, settings)
    layer = bnb.nn.Linear8bitLt(51, 20, bias=False, has_fp16_weights=False).to("cpu")
    tensors = layer.state_dict(prefix="l.")
    weight = bnb.functional.int8_vectorwise_dequant(tensors["l.weight"], tensors["l.SCB"])
    save("bnb-int8", tensors, {"l.weight": weight}, settings)


def with_transformers():
    blocks = torch.randint(256, (2, 12, 3, 16), dtype=torch.uint8)
    scales = torch.randint(110, 135, (2, 12, 3), dtype=torch.uint8)
    expected = {"down_proj": convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)}
    tensors = {"down_proj_blocks": blocks, "down_proj_scales": scales}
    save("gpt-oss", tensors, expected, {"quant_method": "mxfp4"})


torch.manual_seed(0)
torch.set_num_threads(1)
torch.set_grad_enabled(False)
with_compressed_tensors()
with_bitsandbytes()
with_transformers()
