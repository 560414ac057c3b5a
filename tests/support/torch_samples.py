"""Run under PyTorch: writes checkpoints into the current directory, and in expected.pickle what
PyTorch says that each holds. Takes the path of a safetensors file to save again as a checkpoint."""

import argparse
import json
import pickle
import struct
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

DTYPES = {
    "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
    "i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64,
    "u8": torch.uint8, "bool": torch.bool,
    "complex64": torch.complex64, "complex128": torch.complex128,
    "u16": torch.uint16, "u32": torch.uint32, "u64": torch.uint64,
    "f8_e4m3fn": torch.float8_e4m3fn, "f8_e5m2": torch.float8_e5m2, "f8_e8m0": torch.float8_e8m0fnu,
}  # fmt: skip
NAMES = {dtype: name for name, dtype in DTYPES.items()}
EXPECTED = {}


def described(tensor):
    plain = (
        tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
    )
    data = plain.reshape(-1).view(torch.uint8).numpy().tobytes() if plain.numel() else b""
    return NAMES[tensor.dtype], list(tensor.shape), data


def save(name, value, tensors):
    for variant, options in {
        "zip": {},
        "zip5": {"pickle_protocol": 5},
        "legacy": {"_use_new_zipfile_serialization": False},
        "legacy4": {"_use_new_zipfile_serialization": False, "pickle_protocol": 4},
    }.items():
        torch.save(value, f"{name}.{variant}.pt", **options)
        EXPECTED[f"{name}.{variant}.pt"] = {key: described(t) for key, t in tensors.items()}


def save_plain():
    tensors = {
        name: torch.arange(1, 13).reshape(3, 4).to(dtype).T for name, dtype in DTYPES.items()
    }
    save("dtypes", tensors, tensors)

    base, z = torch.randn(7, 300, 500), torch.randn(3, 4, dtype=torch.complex64)
    tensors = {
        "base": base, "tied": base, "row": base[3], "stepped": base[::2, 5::7, 1::3],
        "permuted": base.permute(2, 0, 1), "column": base[:, :, 9], "scalar": base[1, 2, 3],
        "broadcast": base[0, 0].expand(3, 2, 500), "windows": base[0, 0].unfold(0, 9, 2),
        "empty": base[:0], "conjugate": z.conj(), "negated": z.clone().conj().imag,
    }  # fmt: skip
    save("views", tensors, tensors)


def save_training_state():
    weight, tagged = torch.nn.Parameter(torch.randn(2, 3)), torch.randn(2)
    tagged.tag = 1
    array = np.asfortranarray(np.arange(-6, 6, dtype=">i4").reshape(3, 4))
    value = {
        "model": {"weight": weight, "tagged": tagged},
        "epoch": 3,
        "loss": -0.25,
        "note": "héllo",
        "opt": {"state": {0: {"m": weight.data}}, "steps": [tagged.data, 2**70]},
        "args": argparse.Namespace(rate=0.5, hidden=weight.data),
        "array": array,
        "meta": torch.empty(3, device="meta"),
    }
    value["itself"] = value
    tensors = dict.fromkeys(["model/weight", "opt/state/0/m", "args/hidden"], weight)
    tensors |= dict.fromkeys(["model/tagged", "opt/steps/0"], tagged)
    save("training", value, tensors | {"array": torch.from_numpy(array.astype("<i4"))})


def save_modules():
    inner = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    module = torch.nn.Sequential(torch.nn.Linear(4, 3, bias=False), inner)
    save("module", module, module.state_dict())
    torch.jit.script(module).save("script.pt")
    EXPECTED["script.pt"] = EXPECTED["module.zip.pt"]


def save_sparse_and_quantized():
    dense = torch.tensor([[0.0, 1, 0, 0], [2, 0, 3, 0]])
    coo, csr, bsr = dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_bsr((1, 2))
    scales, zeros = torch.tensor([0.5, 0.25], dtype=torch.float64), torch.tensor([1, 2])
    whole = torch.quantize_per_tensor(dense, 0.5, 3, torch.quint8)
    channels = torch.quantize_per_channel(dense, scales, zeros, 0, torch.qint8)
    parts = {"coo/coords": coo.indices().view(torch.uint64), "coo/values": coo.values()}
    for name, tensor in {"csr": csr, "bsr": bsr}.items():
        parts[f"{name}/indptr"] = tensor.crow_indices().view(torch.uint64)
        parts[f"{name}/indices"] = tensor.col_indices().view(torch.uint64)
        parts[f"{name}/values"] = tensor.values()
    parts |= {
        "channels/data": channels.int_repr(),
        "channels/scales": scales,
        "channels/zeros": zeros,
    }
    value = {"coo": coo, "csr": csr, "bsr": bsr, "whole": whole, "channels": channels}
    save(
        "special", value, {n: t.reshape(-1) for n, t in parts.items()} | {"whole": whole.int_repr()}
    )


def save_again(path):
    content = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    tensors = {
        name: torch.frombuffer(
            bytearray(content[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]),
            dtype=DTYPES[entry["dtype"].lower()],
        ).reshape(entry["shape"])
        for name, entry in json.loads(content[8:start]).items()
        if name != "__metadata__"
    }
    torch.save(tensors, "again.pt")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    save_plain()
    save_training_state()
    save_modules()
    save_sparse_and_quantized()
    save_again(sys.argv[1])
    Path("expected.pickle").write_bytes(pickle.dumps(EXPECTED))
