"""transformers, sentence-transformers and diffusers, unmodified, on .as/hf. Each must give exactly
what it gives from the plain folder. One process runs them all, since importing takes longest."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

import folders
import servers
from harness import run, sh, under_torch

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"


def test_loaders_run_the_view(mount, monkeypatch, tmp_path):
    snapshot = snapshot_download(
        REPOSITORY, allow_patterns=["*.json", "*.txt", "model.safetensors"]
    )
    under_torch("loaders.py", "make", snapshot)
    cases = []  # (kind, the plain folder, another that must give the same)

    def view(source, options=""):
        return mount(source, options, "release") / ".as/hf"

    def also_from_one_file(kind, plain, source):
        name = f"{len(cases)}.zt"
        run("convert", source, name, "-o", "compress,planes")
        cases.append((kind, plain, view(name)))

    cases += [("transformers", "sharded", view(name)) for name in ["sharded", "bin"]]
    cases.append(
        ("transformers", "sharded", view("bin/pytorch_model.bin", "files=bin,shard_size=1M"))
    )
    run("convert", "bin", "release/", "--shard-size", "1M")
    cases.append(("transformers", "sharded", "release"))

    shutil.copytree("sharded", "side-by-side")
    folders.write(
        "side-by-side",
        {
            "pytorch_model.bin": Path("bin/pytorch_model.bin").read_bytes(),
            "onnx/model.onnx": b"\x08\x07",
            "model.onnx": b"\x08\x07",
        },
    )
    cases.append(("transformers", "sharded", view("side-by-side")))

    before = folders.read("sharded")
    m = mount("sharded", "overlay=edits.zt")
    np.full(16, 2, "f4").tofile(m / "model.norm.weight")
    sh(f"""cd {m}; rm model.layers.2.*; sed -i 's/_layers": 3/_layers": 2/' .as/hf/config.json""")
    cases.append(("transformers", "edited", m / ".as/hf"))

    cases += [("diffusers", "pipeline", view(name)) for name in ["pipeline", "pipeline-bin"]]
    also_from_one_file("diffusers", "pipeline", "pipeline")
    cases.append(("sentences", "sentences", view("sentences")))
    also_from_one_file("sentences", "sentences", "sentences")

    cases.append(("transformers", snapshot, view(snapshot)))
    with monkeypatch.context() as patch:
        # So that the bytes come from the hub, and not from what was downloaded above.
        patch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        cases += [
            (kind, snapshot, view(f"hf://{REPOSITORY}")) for kind in ["transformers", "sentences"]
        ]
        also_from_one_file("transformers", snapshot, f"hf://{REPOSITORY}")

    with ExitStack() as stack:
        os.mkdir("seaweed")
        store = stack.enter_context(servers.seaweed(tmp_path / "seaweed"))
        store.upload("sharded", "public/model")
        with monkeypatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", store.url)
            patch.setenv("AWS_NO_SIGN_REQUEST", "YES")
            patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
            cases.append(("transformers", "sharded", view("s3://public/model")))
        jobs = list(dict.fromkeys(f"{kind}={path}" for kind, *paths in cases for path in paths))
        under_torch("loaders.py", "run", *jobs)

    outputs = dict(zip(jobs, np.load("outputs.npz").values(), strict=True))
    for kind, plain, other in cases:
        expected = outputs[f"{kind}={plain}"]
        assert expected.std() > 0
        np.testing.assert_array_equal(outputs[f"{kind}={other}"], expected, str(other))
    assert not np.array_equal(outputs["transformers=edited"], outputs["transformers=sharded"])
    assert folders.read("sharded") == before
