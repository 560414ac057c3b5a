"""Merging an adapter of rank 16 on every linear layer, beside PEFT."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
from inputs import Inputs, llama_shapes, remove
from measure import MIB, Amount, Baseline, Gauge, Race, Row, cached, timed

RANK = 16

# Prints the seconds, without those of the imports. Like convert, it syncs its files.
WITH_PEFT = """
import logging, os, sys, time, warnings
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
import bitsandbytes  # which PEFT would import on its way
from peft import PeftModel
from transformers import LlamaForCausalLM
start = time.perf_counter()
base = LlamaForCausalLM.from_pretrained(sys.argv[1], dtype="auto")
PeftModel.from_pretrained(base, sys.argv[2]).merge_and_unload().save_pretrained(sys.argv[3])
for entry in os.scandir(sys.argv[3]):
    with open(entry) as file:
        os.fsync(file.fileno())
print(time.perf_counter() - start)
"""


def write_adapter(inputs: Inputs) -> Path:
    path, random = inputs.scratch("adapter"), np.random.default_rng(0)
    tensors, targets = {}, set()
    for name, shape in llama_shapes(inputs.scale).items():
        if name.endswith("_proj.weight"):
            module = "base_model.model." + name.removesuffix(".weight")
            targets.add(module.rpartition(".")[2])
            for factor, size in ("A", (RANK, shape[1])), ("B", (shape[0], RANK)):
                values = random.standard_normal(size, np.float32) / 50
                tensors[f"{module}.lora_{factor}.weight"] = values
    path.mkdir()
    safetensors.numpy.save_file(tensors, path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": 32, "target_modules": sorted(targets)}
    (path / "adapter_config.json").write_text(json.dumps(config))
    return path


def rows(inputs: Inputs) -> Iterator[Row]:
    torch_python = inputs.mount.program.parents[1] / "torch/bin/python"

    def prepare() -> tuple[Path, Path, Path]:
        paths = inputs.as_folder(cached(inputs.llama())), write_adapter(inputs)
        out = inputs.scratch("merged")
        os.sync()
        return *paths, out

    def command(base: Path, adapter: Path, out: Path) -> list[str | Path]:
        return [inputs.mount.program, "convert", "-o", f"lora={adapter}", base, f"{out}/"]

    def ours() -> float:
        base, adapter, out = prepare()
        arguments, size = command(base, adapter, out), inputs.llama().stat().st_size
        seconds = timed(lambda: subprocess.run(arguments, check=True), size)
        remove(out)
        return seconds

    def theirs() -> float:
        base, adapter, out = prepare()
        printed: list[bytes] = []
        arguments: list[str | Path] = [torch_python, "-c", WITH_PEFT, base, adapter, out]
        size = inputs.llama().stat().st_size
        timed(lambda: printed.append(subprocess.check_output(arguments)), 2 * size)
        remove(out)
        return float(printed[0])

    def memory(row: str) -> list[Amount]:
        """Polls the peak, since the one that wait4() gives would include this process's own."""
        (base, adapter, out), peak = prepare(), 0
        with subprocess.Popen(command(base, adapter, out)) as process:
            status = Path(f"/proc/{process.pid}/status")
            while "VmHWM:" in (words := status.read_text().split()):
                peak = int(words[words.index("VmHWM:") + 1]) * 1024
                time.sleep(0.01)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        remove(out)
        return [Amount(row, "peak memory", peak / MIB, "MiB", 350)]

    if torch_python.exists():
        yield Race("lora-convert", ours, [Baseline("peft", theirs, 1.5, 3.0)])
    yield Gauge("lora-memory", memory)
