"""Dequantizing block FP8 and INT4 to bf16, beside compressed-tensors."""

import json
import math
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from inputs import Inputs
from measure import MIB, Amount, Baseline, Gauge, Race, Row, cached, run, timed

ROWS, COLUMNS = 4096, 4096

# Prints the seconds, without those of the imports. Like our reader, it keeps no weight.
WITH_COMPRESSED_TENSORS = """
import sys, time
from compressed_tensors.entrypoints import convert
from safetensors import safe_open
kind, folder = sys.argv[1:]
if kind == "fp8":
    converter = convert.FP8BlockDequantizer(targets=["re:.*"])
else:
    converter = convert.CompressedTensorsDequantizer(folder)
start = time.perf_counter()
with safe_open(folder + "/model.safetensors", "pt") as file:
    for layer in {name.rpartition(".")[0] for name in file.keys()}:
        names = [name for name in file.keys() if name.startswith(layer + ".")]
        (weight,) = converter.process({name: file.get_tensor(name) for name in names}).values()
        assert str(weight.dtype) == "torch.bfloat16"
print(time.perf_counter() - start)
"""

INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 128}
SETTINGS = {
    "fp8": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "int4": {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": INT4}},
    },
}


def one_layer(kind: str) -> dict[str, tuple[str, np.ndarray]]:
    random = np.random.default_rng(0)
    if kind == "fp8":
        codes = random.integers(0, 255, (ROWS, COLUMNS), np.uint8)
        codes[codes == 0x7F] = 0
        scales = random.random((ROWS // 128, COLUMNS // 128), np.float32)
        return {"weight_scale_inv": ("F32", scales), "weight": ("F8_E4M3", codes)}
    return {
        "weight_shape": ("I64", np.array([ROWS, COLUMNS])),
        "weight_scale": (
            "BF16",
            random.integers(0x3C00, 0x3D00, (ROWS, COLUMNS // 128), np.uint16),
        ),
        "weight_packed": ("I32", random.integers(0, 1 << 32, (ROWS, COLUMNS // 8), np.uint32)),
    }


def write_model(kind: str, size: int, path: Path) -> None:
    """As many copies of one layer as take `size` bytes."""
    layer = one_layer(kind)
    count = math.ceil(size / sum(array.nbytes for _, array in layer.values()))
    header, offset = {}, 0
    for number in range(count):
        for name, (dtype, array) in layer.items():
            ends = [offset, offset := offset + array.nbytes]
            entry = {"dtype": dtype, "shape": array.shape, "data_offsets": ends}
            header[f"layers.{number}.proj.{name}"] = entry
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.mkdir()
    (path / "config.json").write_text(json.dumps({"quantization_config": SETTINGS[kind]}))
    with (path / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _ in range(count):
            file.writelines(array.tobytes() for _, array in layer.values())


def rows(inputs: Inputs) -> Iterator[Row]:
    torch_python = inputs.mount.program.parents[1] / "torch/bin/python"

    def model(kind: str) -> Path:
        folder = inputs._kept(kind, partial(write_model, kind, inputs.scale.size))
        cached(folder / "model.safetensors")
        return folder

    def read_view(kind: str) -> tuple[float, int]:
        """The seconds, and the daemon's peak memory."""
        with inputs.mount.ours(model(kind), "model,dtype=bf16") as mount:
            view = mount.path / ".as/model.safetensors"
            seconds = timed(partial(run, "dd", f"if={view}", "bs=1M", "status=none"))
            return seconds, mount.peak_memory()

    def ours(kind: str) -> float:
        return read_view(kind)[0]

    def theirs(kind: str) -> float:
        command = [str(torch_python), "-c", WITH_COMPRESSED_TENSORS, kind, str(model(kind))]
        return float(subprocess.check_output(command))

    def memory(row: str) -> list[Amount]:
        return [
            Amount(row, f"peak memory, {kind}", read_view(kind)[1] / MIB, "MiB", 350)
            for kind in SETTINGS
        ]

    for kind in SETTINGS if torch_python.exists() else ():
        library = Baseline("compressed-tensors", partial(theirs, kind), 1.5, 4.0)
        yield Race(f"dequantize-{kind}", partial(ours, kind), [library])
    yield Gauge("dequantize-memory", memory)
