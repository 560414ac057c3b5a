"""Real programs, unmodified, on a mount's files."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import folders
import samples
from corpus import corpus_file
from harness import MIB, TOP, sh, sha256, under_torch, xattr

pytestmark = pytest.mark.full


def test_transformers_loads_a_compressed_zt_and_a_pt(mount):
    config, weights = (
        hf_hub_download("distilbert/distilgpt2", name)
        for name in ["config.json", "model.safetensors"]
    )

    def directory_with(name, model):
        os.mkdir(name)
        shutil.copy(config, name)
        os.symlink(model, f"{name}/model.safetensors")
        return name

    original = directory_with("original", weights)
    under_torch("torch_logits.py", "save", original, "m.pt")
    m = mount("m.zt", "create,compress=1", "release")
    sh(f"cp -a {mount(weights, build='release')}/. {m}")
    assert xattr(m / "transformer.wte.weight", "tensor.encoding") == "zstd"
    m.unmount()

    views = [
        directory_with(f"from-{path}", mount(path) / ".as/model.safetensors")
        for path in ["m.zt", "m.pt"]
    ]
    under_torch("torch_logits.py", "logits", original, *views)
    expected, *found = np.load("logits.npy")
    assert expected.std() > 1 and [np.array_equal(logits, expected) for logits in found] == [
        True,
        True,
    ]


def llama(model):
    """How the story that llama.cpp tells begins, and its log."""
    command = [TOP / "build/programs/bin/llama-completion", "-m", model, "-p", "Once upon a time"]
    command += ["-n", "80", "--temp", "0", "-t", "1", "-no-cnv", "--offline", "--verbose"]
    options = {"text": True, "errors": "replace", "stdin": subprocess.DEVNULL, "timeout": 100}
    # It may exit before the thread that prints has finished.
    runs = [subprocess.run(command, capture_output=True, **options) for _ in range(5)]
    result = max(runs, key=lambda run: len(run.stdout))
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()[:100], result.stderr


def test_llama_cpp_runs_the_view_and_sees_edits(mount):
    model = corpus_file("gguf/stories260K.gguf")
    before = sha256(model)
    story, log = llama(model)
    assert len(story.split()) > 15 and "edited name" not in log
    m = mount(model, "overlay=edits.zt")
    view = m / ".as/model.gguf"
    assert llama(view)[0] == story

    os.setxattr(m, "user.general.name", b"edited name")
    same_story, log = llama(view)
    assert same_story == story and "edited name" in log

    os.setxattr(m, "user.llama.context_length", b"96")
    copy = gguf.GGUFReader(shutil.copyfile(model, "copy.gguf"), "r+")
    copy.fields["llama.context_length"].parts[-1][0] = 96
    copy.data.flush()
    story, log = llama(view)
    assert story == llama("copy.gguf")[0] and re.search(r"n_ctx_train += 96\b", log)

    norm = m / ".as/npy/output_norm.weight.npy"
    np.save(norm, -np.load(norm))
    assert llama(view)[0] != story
    assert sha256(model) == before


def test_llama_cpp_runs_a_model_of_ollama(mount, monkeypatch):
    model = corpus_file("gguf/stories260K.gguf")
    parts = [("model", Path(model).read_bytes()), ("template", b"{{ .Prompt }}")]
    folders.write_ollama("store", "registry.ollama.ai/library/stories/latest", parts)
    monkeypatch.setenv("OLLAMA_MODELS", "store")
    assert llama(mount("ollama://stories") / ".as/model.gguf")[0] == llama(model)[0]


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_llama_cpp_runs_the_view_under_dtype(mount, dtype):
    model = corpus_file("gguf/stories260K.gguf")
    story, log = llama(mount(model, f"dtype={dtype}") / ".as/model.gguf")
    assert story[:40] == llama(model)[0][:40] and re.search(rf"type +{dtype}: +\d+ tensors", log)


OPENCL = """
import sys, numpy as np, pyopencl as cl
weights = np.memmap(sys.argv[1], "<f4", "r")
context = cl.Context([p for p in cl.get_platforms() if "Portable" in p.name][0].get_devices())
queue = cl.CommandQueue(context)
source = cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=weights)
result = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, weights.nbytes)
code = "kernel void twice(global const float *x, global float *y)"
code += "{ int i = get_global_id(0); y[i] = 2 * x[i]; }"
cl.Program(context, code).build().twice(queue, weights.shape, None, source, result)
found = np.empty(weights.shape, "<f4")
cl.enqueue_copy(queue, found, result)
found.tofile("found")
"""


@pytest.mark.parametrize("options, encoding", [("", "raw"), (",compress", "zstd")])
def test_opencl_takes_a_mapping_as_its_buffer(mount, options, encoding):
    weights = (np.frombuffer(samples.weights(4 * MIB), "<u2").astype("<u4") << 16).view("<f4")
    m = mount("m.zt", "create" + options)
    weights.tofile(m / "w")
    m.unmount()
    m = mount("m.zt")
    assert xattr(m / "w", "tensor.encoding") == encoding
    environment = os.environ | {"XDG_CACHE_HOME": os.getcwd()}
    subprocess.run(
        [sys.executable, "-c", OPENCL, m / "w"], check=True, timeout=200, env=environment
    )
    assert np.array_equal(np.fromfile("found", "<f4"), 2 * weights)
