"""Layers whose scales are tensors of their own: their codes are never served as values."""

import errno
import math
import os
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import onnx
import pytest

import samples
from gguf_files import write_gguf
from harness import fails_with, names_in, refusal, run, type_of

WIDTHS = {"F8_E4M3": 1, "F8_E5M2": 1, "U8": 1, "I8": 1, "BF16": 2, "F16": 2}
CODES, SCALE = ("F8_E4M3", [2, 8]), ("F32", [1])
LAYERS = [
    ("FP8", {"weight": CODES, "weight_scale": SCALE}),
    ("FP8", {"weight": CODES, "weight_scale_inv": SCALE}),
    ("FP8", {"weight": ("F8_E5M2", [2, 8]), "scale_weight": SCALE}),
    ("FP8", {"weight": CODES, "scale": SCALE}),
    ("FP8", {"weight": CODES, "qscale_weight": SCALE}),
    ("FP8", {"gate_up_proj": CODES, "gate_up_proj_scale_inv": SCALE}),
    ("FP8", {"weight_scale_inv": SCALE}),
    ("compressed-tensors", {"weight": ("I8", [2, 8]), "weight_scale": SCALE}),
    ("compressed-tensors", {"weight_packed": ("I32", [2, 1])}),
    ("NVFP4", {"weight": ("U8", [2, 8]), "weight_scale": CODES, "weight_scale_2": SCALE}),
    ("with GPTQ,", {"qweight": ("I32", [1, 8]), "scales": ("F16", [1, 8])}),
    ("with AWQ,", {"qweight": ("I32", [8, 1]), "scales": ("F16", [1, 8])}),
    ("bitsandbytes", {"weight": ("BF16", [4, 1]), "weight.absmax": SCALE}),
    ("bitsandbytes", {"weight": ("I8", [2, 8]), "SCB": SCALE}),
    ("MXFP4", {"mlp1_weight.blocks": ("U8", [1, 16]), "mlp1_weight.scales": ("U8", [1])}),
    ("MLX", {"weight": ("U32", [2, 1]), "scales": ("F16", [2, 1])}),
    ("Quanto", {"weight._data": CODES, "weight._scale": SCALE}),
]


def write(path, tensors, prefix="l."):
    entries = [
        (prefix + name, dtype, shape, b"\x38" * (math.prod(shape) * WIDTHS.get(dtype, 4)))
        for name, (dtype, shape) in tensors.items()
    ]
    return samples.write_safetensors(path, entries)


@pytest.mark.parametrize("scheme, tensors", LAYERS)
def test_dtype_refuses_a_scheme_by_its_name(scheme, tensors):
    assert scheme in refusal("convert", write("m", tensors), "out.zt", "-o", "dtype=f32")
    assert not os.path.exists("out.zt")


def test_ordinary_tensors_called_scale_are_cast():
    matrix = ("F32", [2, 8])
    names = ["layer_scale", "logit_scale", "LayerNorm_0/scale", "scale", "scales", "s", "B"]
    tensors = dict.fromkeys([*names, "weight", "logit", "bias"], matrix)
    tensors |= {"image": ("U8", [2, 8]), "image_scale": SCALE, "unscaled.weight": CODES}
    assert len(names_in(write("m", tensors), "dtype=f16")) == len(tensors)


def test_fp8_without_a_scale_is_refused_where_the_scale_may_be_elsewhere():
    shard = write("model-00001-of-00002.safetensors", {"weight": CODES})
    assert "FP8" in refusal("ls", shard, "-o", "dtype=f32")
    os.rename(shard, "part.safetensors")
    values = run("cat", "part.safetensors", "l.weight", "-o", "dtype=f32", text=False).stdout
    assert np.frombuffer(values, "f4").tolist() == 16 * [1]
    Path("config.json").write_text('{"quantization_config": {"quant_method": "fp8"}}')
    assert "FP8" in refusal("ls", "part.safetensors", "-o", "dtype=f32")


def test_leaving_out_the_scale_does_not_let_the_codes_through():
    write("m", {"weight": CODES, "weight_scale": SCALE, "bias": SCALE})
    for selection in ["except=*_scale", "only=l.weight", "tree,subdir=l,except=*_scale"]:
        assert "FP8" in refusal("ls", "m", "-o", f"dtype=f16,{selection}")
    assert names_in("m", "dtype=f16,except=l.weight*") == ["l.bias"]


def test_npy_refuses_codes_that_it_would_have_to_convert(mount):
    tensors = {"weight": CODES, "weight_scale": SCALE, "x.qweight": ("I32", [1, 8])}
    m = mount(write("m", tensors))
    with fails_with(errno.ENOTSUP):
        np.load(m / ".as/npy/l.weight.npy")
    assert "FP8" in m.errors()
    assert (*type_of(m / "l.weight"), (m / "l.weight").read_bytes()) == (
        "f8_e4m3fn",
        [2, 8],
        16 * b"\x38",
    )
    assert np.load(m / ".as/npy/l.x.qweight.npy").dtype == "i4"
    assert "FP8" in run("extract", "--npy", "m", "out", status=1).stderr
    assert not os.path.exists("out/l.weight.npy")


def test_a_tolerance_does_not_hide_a_changed_scale():
    for path, scale in [("a", 1e-4), ("b", 2e-4)]:
        entries = [("l.weight", "F8_E4M3", [1, 1], b"\x7e")]
        entries.append(("l.weight_scale", "F32", [], np.float32(scale).tobytes()))
        samples.write_safetensors(path, entries)
    assert "l.weight_scale" in run("diff", "--atol", "0.001", "a", "b", status=1).stdout
    assert "stored codes" in run("stats", "a").stderr


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, np.int8])
def test_onnx_weights_behind_dequantize_linear(dtype):
    arrays = {"a": np.ones((2, 2), dtype), "b": np.float32(0.5), "c": np.ones(2, "f4")}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("DequantizeLinear", ["a", "b"], ["y"])],
        "g",
        [],
        [],
        [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    onnx.save(onnx.helper.make_model(graph), "m.onnx")
    assert "DequantizeLinear" in refusal("ls", "m.onnx", "-o", "dtype=f32")
    assert names_in("m.onnx", "dtype=f16,only=c") == ["c"]


def test_types_that_cannot_be_decoded_are_refused():
    kind = gguf.GGMLQuantizationType.Q8_K
    blocks = np.ones((1, 292), "u1")
    write_gguf("m", {"ids": np.arange(3)}, lambda w: w.add_tensor("odd", blocks, raw_dtype=kind))
    assert "'odd': its layout gguf.q8_k" in refusal("ls", "m", "-o", "dtype=f32")
    assert names_in("m", "dtype=f32,except=odd") == ["ids"]
    for dtype, name in [("F6_E2M3", "f6_e2m3"), ("NEW", "NEW")]:
        samples.write_safetensors("s", [("w", dtype, [4], bytes(3))])
        assert name in refusal("ls", "s", "-o", "dtype=f32")
