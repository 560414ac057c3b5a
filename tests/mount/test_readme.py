"""The README's examples, in order and as they are written, on the model that they name."""

import re
import shlex
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, hf_hub_download

import adapters
import folders
import pickles
import upstream
from diffs import write_as_llama_cpp
from harness import BUILDS, TOP
from namespace import in_private_mounts, needs_root

pytestmark = [pytest.mark.full, needs_root]


def examples():
    """Each command or script, with the lines that it is shown to print."""
    text = (TOP / "README.md").read_text()
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if kind == "sh":
            yield block, []
        else:
            for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
                command, *printed = step.splitlines()
                yield command, [line for line in printed if line.strip() != "..."]


def has_in_order(words, row):
    """The README shows what a terminal gets, which may be fewer columns than a pipe does."""
    rest = iter(row)
    return all(word in rest for word in words)


def write_what_the_reader_brings(tensors):
    write_as_llama_cpp("smol-Q4_0.gguf", tensors, "llama", gguf.GGMLQuantizationType.Q4_0, 9, 3, 64)
    adapters.write("adapter", adapters.factors("model.layers.0.self_attn.q_proj", 576, 576))
    for step in 100, 200:
        folders.write(f"checkpoint-{step}", {"model.safetensors": folders.layers(3, seed=step)})
    weight = pickles.tensor(np.ones((2, 3), "f4"))
    state = {"model": {"module.fc.weight": weight}, "optimizer": {"exp_avg": weight}}
    Path("step-9000.pt").write_bytes(pickles.checkpoint(state))


def test_the_examples_work_and_print_what_is_shown(monkeypatch):
    weights = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    tensors = safetensors.numpy.load_file(weights)
    write_what_the_reader_brings({name: array.astype("f4") for name, array in tensors.items()})
    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    programs = [BUILDS["release"].parent, TOP / "build/torch/bin"]
    script = f"PATH={shlex.quote(':'.join(map(str, programs)))}:$PATH\n"
    steps = list(examples())
    for number, (command, _) in enumerate(steps):
        script += f"{{\n{command}\n}} >printed-{number}"
        script += " || [ $? = 1 ]\n" if command.startswith("tensormount diff") else "\n"
    in_private_mounts(script, timeout=280)

    for number, (command, shown) in enumerate(steps):
        printed = Path(f"printed-{number}").read_text().splitlines()
        for line in shown:
            assert any(has_in_order(line.split(), row.split()) for row in printed), (command, line)
    pruned = safetensors.numpy.load_file("pruned/model.safetensors")
    assert pruned["steering"].dtype == ml_dtypes.bfloat16
    assert upstream.read("plain.zt").keys() == {"fc.weight", "norms"}
    assert upstream.read("logs.zt")["acts"]["shape"] == [2, 576]
    assert folders.read("step100") == folders.read("checkpoint-100")
