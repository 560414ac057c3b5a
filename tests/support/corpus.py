"""The corpus: files that other people's tools wrote, and what those tools read from them."""

import hashlib
import json

import numpy as np
import onnx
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


def with_sparse_initializers(path):
    """The corpus has no expectation for these, so it comes from the onnx package."""
    tensors = {}
    for sparse in onnx.load(path).graph.sparse_initializer:
        values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        coords = (
            np.array(np.unravel_index(indices, sparse.dims)) if indices.ndim == 1 else indices.T
        )
        parts = {
            name: {"size": array.nbytes, "sha256": hashlib.sha256(array.tobytes()).hexdigest()}
            for name, array in [("coords", coords), ("values", values)]
        }
        tensors[sparse.values.name] = {"layout": "sparse_coo", "shape": sparse.dims, "parts": parts}
    return {"tensors": tensors}


def expectations(folder):
    entries = json.loads((folder / "expected.json").read_text())
    if (name := "sparse_initializer.onnx") in entries:
        entries[name] = with_sparse_initializers(folder / name)
    return entries


def corpus_entries(*formats, where=lambda entry: True):
    """Parameters (path, expectation), or one that skips where there is no corpus."""
    if not CORPUS.exists():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=f"{CORPUS} is missing"))]
    return [
        pytest.param(CORPUS / name / file, entry, id=f"{name}/{file}")
        for name in formats
        for file, entry in expectations(CORPUS / name).items()
        if where(entry)
    ]


def is_readable(entry):
    parts = [
        part for tensor in entry.get("tensors", {}).values() for part in tensor["parts"].values()
    ]
    return parts and all("sha256" in part for part in parts)
