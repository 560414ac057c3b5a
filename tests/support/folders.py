"""Model folders as transformers, diffusers and Ollama leave them."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

CONFIG = b'{\n  "architectures": ["Tiny"],\n  "eps": 1e-05,\n  "torch_dtype": "float32"\n}\n'
SIDE_FILES = {
    "config.json": CONFIG,
    "tokenizer.model": bytes(range(256)) * 40,
    "__init__.py": b"",
    "templates/chat one.jinja": "{{ été }}\r\n".encode(),
}
INDEX = "model.safetensors.index.json"


def write(top, files):
    """`files` maps paths to bytes, to a dict of arrays for safetensors, or to JSON."""
    for name, content in files.items():
        path = Path(top, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".safetensors") and isinstance(content, dict):
            content = safetensors.numpy.save(content, {"format": "pt"})
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return Path(top)


def read(top):
    """{path: bytes} of all files below a directory."""
    paths = [Path(above, name) for above, _, names in os.walk(top) for name in names]
    return {str(path.relative_to(top)): path.read_bytes() for path in paths}


def layers(count, size=1000, seed=0):
    random = np.random.default_rng(seed)
    return {f"layers.{i}.w": random.standard_normal((size // 10, 10), "f4") for i in range(count)}


def sharded(tensors, count):
    """The files of `count` shards and their index."""
    names = [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    place = {key: names[i * count // len(tensors)] for i, key in enumerate(tensors)}
    files = {name: {} for name in names}
    for key, name in place.items():
        files[name][key] = tensors[key]
    total = sum(array.nbytes for array in tensors.values())
    return files | {INDEX: {"metadata": {"total_size": total}, "weight_map": place}}


def load(top, stem="model"):
    """The tensors as a loader finds them, after checking that the index is right."""
    index = Path(top, f"{stem}.safetensors.index.json")
    if not index.exists():
        return safetensors.numpy.load_file(Path(top, f"{stem}.safetensors"))
    index, tensors = json.loads(index.read_text()), {}
    files = set(index["weight_map"].values())
    assert files == {name for name in os.listdir(top) if name.endswith(".safetensors")}
    for name in files:
        shard = safetensors.numpy.load_file(Path(top, name))
        assert set(shard) == {key for key, file in index["weight_map"].items() if file == name}
        tensors |= shard
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in tensors.values())
    return tensors


def assert_equal(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def mapped_by_many_threads(top):
    command = [sys.executable, Path(__file__).with_name("mapping_threads.py"), top]
    return json.loads(subprocess.check_output(command, timeout=120))


def write_hub_cache(root, repository, commit, files):
    """Gives the snapshot, whose files are links to blobs."""
    top = Path(root, "models--" + repository.replace("/", "--"))
    write(top, {"refs/main": commit.encode()})
    for name, content in files.items():
        blob = f"blobs/{hashlib.sha256(content).hexdigest()}"
        link = write(top, {blob: content}) / "snapshots" / commit / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(top / blob, link.parent))
    return top / "snapshots" / commit


def write_ollama(root, name, parts):
    """`name` is HOST/NAMESPACE/MODEL/TAG, and `parts` are (kind, bytes) or (kind, bytes, name)."""
    entries = []
    for kind, content, *own_name in parts:
        digest = hashlib.sha256(content).hexdigest()
        write(root, {f"blobs/sha256-{digest}": content})
        entry = {"mediaType": f"application/vnd.ollama.image.{kind}", "size": len(content)}
        entries.append(
            entry | {"digest": f"sha256:{digest}"} | dict(zip(["name"], own_name, strict=False))
        )
    return write(root, {f"manifests/{name}": {"schemaVersion": 2, "layers": entries}})
