"""Quantized layers of random codes, packed with NumPy, each with the weight that it stands for."""

import itertools
import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
TYPES = {"F32": "f4", "F16": "f2", "BF16": BF16, "F8_E4M3": FP8, "F8_E5M2": ml_dtypes.float8_e5m2}
TYPES |= {"I64": "i8", "I32": "i4", "I8": "i1", "U8": "u1", "F8_E8M0": ml_dtypes.float8_e8m0fnu}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], "f4")
RNG = np.random.default_rng(20)


@dataclass
class Layer:
    settings: dict
    tensors: dict  # by their endings
    weight: np.ndarray
    name: str = "weight"
    config: dict = field(default_factory=dict)


def to_bytes(arrays):
    header, offset = {}, 0
    for name, array in arrays.items():
        ends = [offset, offset := offset + array.nbytes]
        header[name] = {"dtype": NAMES[array.dtype], "shape": array.shape, "data_offsets": ends}
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(a.tobytes() for a in arrays.values())


def load(path):
    """The safetensors package cannot give NumPy the 8-bit floats."""
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    return {
        name: np.frombuffer(data[start:][slice(*e["data_offsets"])], TYPES[e["dtype"]]).reshape(
            e["shape"]
        )
        for name, e in header.items()
        if name != "__metadata__"
    }


def write(folder, layer, stem="l.", others=None):
    """A model in two shards, with the first of the layer's tensors apart from the rest."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    arrays = [(stem + ending, array) for ending, array in layer.tensors.items()]
    arrays += (others or {}).items()
    places = {}
    for number, shard in enumerate(filter(None, [arrays[:1], arrays[1:]]), 1):
        name = f"model-0000{number}-of-00002.safetensors"
        (folder / name).write_bytes(to_bytes(dict(shard)))
        places |= dict.fromkeys(dict(shard), name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    config = layer.config | {"quantization_config": layer.settings}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return folder


def codes_of(bits, shape):
    return RNG.integers(0, 1 << bits, shape, "u1")


def fp8_of(shape, dtype=FP8):
    codes = codes_of(8, shape).view(dtype)
    return np.where(np.abs(codes.astype("f4")) < 500, codes, dtype(1))


def scales_of(shape, block, dtype="f4"):
    """The scales of a stack of matrices, and the one of each element."""
    grid = (*shape[:-2], *(-(-size // side) for size, side in zip(shape[-2:], block, strict=True)))
    if dtype == "u1":
        scales = RNG.integers(115, 130, grid, "u1")
        return scales, spread(np.ldexp(np.float32(1), scales.astype("i4") - 127), shape, block)
    scales = RNG.uniform(0.02, 2, grid).astype(dtype)
    return scales, spread(scales, shape, block)


def spread(grid, shape, block):
    rows, columns = (np.arange(size) // side for size, side in zip(shape[-2:], block, strict=True))
    return grid.astype("f4")[..., rows, :][..., columns]


def pack(fields, bits, word="i4", straddles=True):
    """Each row as a stream of bits, lowest first."""
    rows, width = fields.shape[:-1], 8 * np.dtype(word).itemsize
    stream = np.unpackbits(fields[..., None], -1, bits, "little").reshape(*rows, -1)
    used = width if straddles else width // bits * bits
    unpadded = [(0, 0)] * len(rows)
    words = np.pad(stream, [*unpadded, (0, -stream.shape[-1] % used)]).reshape(*rows, -1, used)
    words = np.pad(words, [*unpadded, (0, 0), (0, width - used)])
    return np.packbits(words.reshape(*rows, -1), -1, "little").copy().view(word)


def pack_down(fields, bits, **options):
    return pack(fields.swapaxes(-1, -2), bits, **options).swapaxes(-1, -2)


def fp8(shape=(70, 150), block=(32, 64), scale="f4", ending="weight_scale_inv", dtype=FP8):
    codes = fp8_of(shape, dtype)
    scales, each = scales_of(shape, block, scale)
    settings = {"quant_method": "fp8", "weight_block_size": block}
    return Layer(settings, {"weight": codes, ending: scales}, codes.astype("f4") * each)


def fp8_unblocked(shape, by_row, method="fp8", flat=False):
    layer = fp8(shape, (1 if by_row else shape[-2], shape[-1]), ending="weight_scale")
    layer.settings = {"quant_method": method}
    if flat:
        layer.tensors["weight_scale"] = layer.tensors["weight_scale"].squeeze()
    layer.tensors["input_scale"] = np.ones(1, "f4")
    return layer


def fp8_experts():
    layer = fp8((3, 40, 70), (16, 32))
    endings = ["gate_up_proj", "gate_up_proj_scale_inv", "gate_up_proj_activation_scale"]
    tensors = dict(zip(endings, [*layer.tensors.values(), np.ones(3, "f4")], strict=True))
    return Layer(layer.settings, tensors, layer.weight, "gate_up_proj")


def fp4(shape, width, scale):
    codes = codes_of(4, shape)
    scales, each = scales_of(shape, (1, width), scale)
    return pack(codes, 4, "u1"), scales, E2M1[codes], each


def fp8_with_fp4():
    codes, scales, values, each = fp4((6, 96), 32, "u1")
    tensors = {"weight": codes.view("i1"), "scale": scales.view(TYPES["F8_E8M0"])}
    return Layer(fp8().settings, tensors, values * each)


def compressed(format, **weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"0": group}}


def packed(shape=(21, 192), bits=4, group=32, zeros=None, reorders=False, straddles=True):
    """compressed-tensors' integers. `zeros` is "packed", or "plain" as in early releases."""
    codes, block = codes_of(bits, shape), (1, group or shape[-1])
    scales, _ = scales_of(shape, block, "f2")
    points = codes_of(bits, scales.shape) if zeros else np.full(scales.shape, 1 << bits - 1)
    groups = np.arange(shape[-1], dtype="i4") // block[1]
    tensors = {"weight_packed": pack(codes, bits, straddles=straddles), "weight_scale": scales}
    tensors["weight_shape"] = np.array(shape)
    if zeros == "packed":
        tensors["weight_zero_point"] = pack_down(points, bits, straddles=straddles)
    elif zeros:
        tensors["weight_zero_point"] = (points.astype("i4") - (1 << bits - 1)).astype("i1")
    if reorders:
        groups = tensors["weight_g_idx"] = RNG.permutation(groups)
    weights = {"num_bits": bits, "symmetric": not zeros, "actorder": "group" if reorders else None}
    weights |= {"strategy": "group" if group else "channel", "group_size": group}
    weight = (codes - points.astype("f4")[..., groups]) * scales.astype("f4")[..., groups]
    return Layer(compressed("pack-quantized", **weights), tensors, weight)


def compressed_nvfp4():
    codes, scales, values, each = fp4((9, 80), 16, FP8)
    whole = np.array([3.7], "f4")
    weights = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    tensors = {"weight_packed": codes, "weight_scale": scales, "weight_global_scale": whole}
    return Layer(compressed("nvfp4-pack-quantized", **weights), tensors, values * (each / whole))


def modelopt(shape=(9, 80), algorithm="NVFP4"):
    codes, scales, values, each = fp4(shape, 16, FP8)
    whole = np.array(0.37, "f4")
    tensors = {"weight": codes, "weight_scale": scales, "weight_scale_2": whole}
    settings = {"quant_method": "modelopt", "quant_algo": algorithm}
    return Layer(settings, tensors | {"input_scale": whole}, values * (each * whole))


def modelopt_fp8():
    layer = fp8_unblocked((9, 20), by_row=False, method="modelopt", flat=True)
    layer.settings["quant_algo"] = "FP8"
    return layer


def gpt_oss(shape=(3, 10, 96), transposed=True):
    codes, scales, values, each = fp4(shape, 32, "u1")
    name, dot = ("down_proj", "_") if transposed else ("mlp1_weight", ".")
    tensors = {f"{name}{dot}blocks": codes.reshape(*scales.shape, 16), f"{name}{dot}scales": scales}
    if not transposed:
        return Layer(None, tensors, values * each, name)
    return Layer({"quant_method": "mxfp4"}, tensors, (values * each).swapaxes(1, 2), name)


def bnb4(shape=(13, 51), block=64, nested=0, label="u1"):
    count = shape[0] * shape[1]
    codes, table = codes_of(4, count + count % 2), RNG.normal(size=16).astype("f4")
    scales = RNG.uniform(0.1, 2, -(-count // block)).astype("f4")
    state = {"quant_type": "nf4", "blocksize": block, "shape": shape}
    tensors = {"weight": (codes[::2] << 4 | codes[1::2]).view(label)[:, None]}
    tensors |= {"weight.absmax": scales, "weight.quant_map": table}
    if nested:
        inner, outer = RNG.normal(size=256).astype("f4"), scales[::nested]
        tensors["weight.absmax"] = numbers = codes_of(8, len(scales))
        tensors |= {"weight.nested_quant_map": inner, "weight.nested_absmax": outer}
        state |= {"nested_blocksize": nested, "nested_offset": 0.3}
        scales = inner[numbers] * outer.repeat(nested)[: len(numbers)] + np.float32(0.3)
    tensors["weight.quant_state.bitsandbytes__nf4"] = np.frombuffer(
        json.dumps(state).encode(), "u1"
    )
    weight = (table[codes[:count]] * scales.repeat(block)[:count]).reshape(shape)
    return Layer({"quant_method": "bitsandbytes"}, tensors, weight)


def bnb8():
    codes, scales = codes_of(8, (7, 33)).view("i1"), RNG.uniform(0.1, 2, 7).astype("f4")
    tensors = {"weight": codes, "SCB": scales, "weight_format": np.array(0, "u1")}
    weight = codes * scales[:, None] * np.float32(1 / 127)
    return Layer({"quant_method": "bitsandbytes"}, tensors, weight)


def gptq(shape=(64, 160), bits=4, group=64, reorders=False, version="gptq", indexed=True):
    codes, width = codes_of(bits, shape), group if group > 0 else shape[1]
    scales, _ = scales_of(shape, (1, width), "f2")
    zeros, groups = codes_of(bits, scales.shape), np.arange(shape[1], dtype="i4") // width
    groups = RNG.permutation(groups) if reorders else groups
    stored = (zeros - np.uint8(version == "gptq")) & (1 << bits) - 1
    tensors = {"qweight": pack(codes, bits).T, "qzeros": pack(stored.T, bits), "scales": scales.T}
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": reorders}
    weight = (codes - zeros.astype("f4")[:, groups]) * scales.astype("f4")[:, groups]
    tensors |= {"g_idx": groups} if indexed else {}
    return Layer(settings | {"checkpoint_format": version}, tensors, weight)


def awq(shape=(40, 96), group=32):
    def packed_across(fields):
        order = np.arange(shape[0]).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
        return pack(fields[order].T, 4)

    codes, block = codes_of(4, shape), (1, group if group > 0 else shape[1])
    scales, each = scales_of(shape, block, "f2")
    zeros = codes_of(4, scales.shape)
    tensors = {"qweight": packed_across(codes), "qzeros": packed_across(zeros), "scales": scales.T}
    settings = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"}
    return Layer(settings, tensors, (codes - spread(zeros, shape, block)) * each)


def changed(layer, settings=None, drops=(), **tensors):
    kept = {name: array for name, array in layer.tensors.items() if name not in drops}
    settings = (layer.settings or {}) | (settings or {})
    return Layer(settings, kept | tensors, layer.weight, layer.name)


LAYERS = {
    "fp8-ragged": fp8,
    "fp8-divisible": lambda: fp8((192, 192), (128, 128), BF16),
    "fp8-e5m2": lambda: fp8(dtype=ml_dtypes.float8_e5m2, ending="scale"),
    "fp8-e8m0": lambda: fp8(block=(1, 32), scale="u1"),
    "fp8-tensor": lambda: fp8_unblocked((9, 20), by_row=False, flat=True),
    "fp8-rows": lambda: fp8_unblocked((20, 20), by_row=True, flat=True),
    "fp8-tensor-experts": lambda: fp8_unblocked((3, 9, 20), by_row=False, flat=True),
    "fp8-experts": fp8_experts,
    "fp8-fp4": fp8_with_fp4,
    "fbgemm": lambda: fp8_unblocked((9, 20), by_row=True, method="fbgemm_fp8"),
    **{
        f"packed-{bits}-{'straddling' if straddles else 'padded'}": (
            lambda bits=bits, straddles=straddles: packed(
                (21, 170), bits, 17, "packed", straddles=straddles
            )
        )
        for bits, straddles in [*itertools.product(range(1, 9), [True]), (3, False), (6, False)]
    },
    "packed-channel": lambda: packed((5, 37), group=None),
    "packed-plain-zeros": lambda: packed(zeros="plain"),
    "packed-reordered": lambda: packed(zeros="packed", reorders=True),
    "packed-unset-order": lambda: changed(packed(), weight_g_idx=np.full(192, -1, "i4")),
    "packed-experts": lambda: packed((3, 11, 64), zeros="packed"),
    "compressed-nvfp4": compressed_nvfp4,
    "modelopt-nvfp4": modelopt,
    "modelopt-mixed": lambda: modelopt(algorithm="MIXED_PRECISION"),
    "modelopt-fp8": modelopt_fp8,
    "gpt-oss": gpt_oss,
    "gpt-oss-original": lambda: gpt_oss(transposed=False),
    "bnb-odd": bnb4,
    "bnb-nested": lambda: bnb4((40, 90), 32, nested=16, label=BF16),
    "bnb-int8": bnb8,
    **{f"gptq-{bits}": lambda bits=bits: gptq(bits=bits, reorders=True) for bits in (2, 3, 4, 8)},
    "gptq-v2": lambda: gptq(version="gptq_v2"),
    "gptq-one-group": lambda: gptq(group=-1, indexed=False),
    "gptq-dynamic": lambda: changed(gptq(bits=8), {"bits": 4, "dynamic": {"+:l": {"bits": 8}}}),
    "awq": awq,
    "awq-floats-in-config": lambda: changed(awq(), {"bits": 4.0, "group_size": 32.0}),
    "awq-one-group": lambda: awq(group=-1),
}


def seeds():
    """For the fuzz target, whose files are a model's folder."""
    small = [fp8((5, 6), (4, 4)), packed((9, 32), 3, 16, "packed", True), gpt_oss((2, 3, 32))]
    small += [bnb4((4, 16), 8, 2), bnb8(), gptq((32, 32), 3, 16, True), awq((8, 16), 8)]
    small += [modelopt((2, 32)), compressed_nvfp4(), fp8_with_fp4(), fp8_unblocked((2, 3), True)]
    groups = small[1].settings["config_groups"]
    groups["1"] = groups["0"] | {"targets": ["re:.*c_fc$", "h"]}
    for layer in small:
        weights = to_bytes({f"h.c_fc.{ending}": array for ending, array in layer.tensors.items()})
        end = 8 + int.from_bytes(weights[:8], "little")
        start = b"<FILE model.safetensors>" + weights[:end] + b"<SEAL>" + weights[end:]
        config = {"model_type": "gpt2", "dtype": "float16", "quantization_config": layer.settings}
        yield start + b"<FILE config.json>" + json.dumps(config).encode()
        if "qweight" in layer.tensors:
            yield start + b"<FILE quantize_config.json>" + json.dumps(layer.settings).encode()
