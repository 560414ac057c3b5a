"""The corpus: files that other people's tools wrote, and what those tools read from them."""

import json

import pytest

from harness import TOP

CORPUS = TOP.parent / "shared" / "corpus"
FORMATS = ("zt2", "zt1", "safetensors", "gguf", "torch", "numpy", "onnx", "idx", "hdf5")
WITH_LOST_ARRAYS = {
    "hdf5/links.hdf5",
    "numpy/structured.npy",
}


def corpus_file(name):
    if not CORPUS.exists():
        pytest.skip(f"{CORPUS} is missing")
    return CORPUS / name


def corpus_entries(*formats, where=lambda entry: True):
    """Parameters (path, expectation), or one that skips where there is no corpus."""
    if not CORPUS.exists():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=f"{CORPUS} is missing"))]
    return [
        pytest.param(CORPUS / name / file, entry, id=f"{name}/{file}")
        for name in formats
        for file, entry in json.loads((CORPUS / name / "expected.json").read_text()).items()
        if where(entry)
    ]


def is_readable(entry):
    parts = [
        part for tensor in entry.get("tensors", {}).values() for part in tensor["parts"].values()
    ]
    return parts and all("sha256" in part for part in parts)
