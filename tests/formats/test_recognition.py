"""Which files of a directory are taken for tensor files, and how shard indexes may be spelled."""

import gzip
import io
import json
import math
import os
import resource
import subprocess
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy
import zstandard

import pickles
from gguf_files import write_gguf
from harness import PROGRAM, tensors_of
from samples import MATRIX, described, noise, npy

SAFETENSORS = safetensors.numpy.save({"w": MATRIX})
TORCH = pickles.checkpoint({"w": pickles.tensor(MATRIX)})
INDEX = b'{"weight_map": {"w": "weights"}}'
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def hdf5(**options):
    with h5py.File(buffer := io.BytesIO(), "w", **options) as file:
        file.create_dataset("w", data=MATRIX, compression="gzip")
    return buffer.getvalue()


def tar(content):
    with tarfile.open(mode="w", fileobj=(buffer := io.BytesIO())) as archive:
        member = tarfile.TarInfo("member")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def fill(files):
    os.mkdir("folder")
    for name, content in files.items():
        Path("folder", name).write_bytes(content)
    return "folder"


def test_content_decides_and_names_only_where_it_cannot(mount):
    weights = {
        "weights": SAFETENSORS,
        "sha256-ab": Path(write_gguf("m.gguf", {"w": MATRIX})).read_bytes(),
        "best.PTH.TAR": TORCH,
        "cut": TORCH[:200],
        "arrays.zip": pickles.zipped({"w.npy": npy(MATRIX)}),
        "matlab.mat": hdf5(userblock_size=512),
        "in gzip": gzip.compress(npy(MATRIX)),
        "in zstd": zstandard.compress(TORCH),
        "cut gzip": gzip.compress(npy(np.frombuffer(noise(3000), "u1")))[:1000],
        "empty.safetensors": b"",
        "pointer.bin": POINTER,
        "garbled.gguf": noise(100),
        "model.safetensors.index.fp16.json": INDEX,
        "shards.json": INDEX,
    }
    others = {
        "._model.safetensors": b"\0\5\x16\7" + bytes(100),
        "._model.safetensors.index.json": b"\0\5\x16\7" + bytes(100),
        "model.safetensors.index.json~": INDEX,
        "model.safetensors.index.json.bak": INDEX,
        "report.docx": pickles.zipped({"word/document.xml": "<a/>"}),
        "package.whl": pickles.zipped({"a/b.py": "", "a/data.pkl": "", "a/c.npy": npy(MATRIX)}),
        "log.gz": gzip.compress(b"a line\n"),
        "tokens.bin": np.array([5, ord("{"), 7]).tobytes(),
        "site.pth": b"/usr/lib/python\n",
        "README": b"GGUF files are below.\n",
        "pointer.png": POINTER,
        "empty": b"",
        "bundle.tar": tar(hdf5()),
    }
    mounted = mount(fill(weights | others))
    with os.scandir(mounted) as entries:
        found = {entry.name: entry.is_dir() for entry in entries}
    assert found == dict.fromkeys(weights, True) | dict.fromkeys(others, False)


def test_an_index_as_python_and_people_write_it(mount):
    metadata = {"loss": math.nan, "best": [math.inf, -math.inf], "note": 'NaN \\" Infinity'}
    places = {"w": "./weights", "v": "weights", "u": ".//weights"}
    index = json.dumps({"metadata": metadata | {"none": None}, "weight_map": places}, indent=1)
    weights = safetensors.numpy.save(dict.fromkeys(places, MATRIX))
    fill({"weights": weights, "i.json": index.replace("\n", "\r\n").encode("utf-8-sig")})
    mounted = mount("folder/i.json")
    assert tensors_of(mounted) == dict.fromkeys(places, described(MATRIX))
    found = mounted.meta("index.json")
    assert found["skipped"] == []
    shown = {"loss": "NaN", "best": ["Infinity", "-Infinity"], "none": None}
    assert found["attributes"] == metadata | shown


@pytest.mark.parametrize("wrap", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_more_hdf5_files_than_descriptors(wrap):
    fill(dict.fromkeys((f"{number}.h5" for number in range(40)), wrap(hdf5())))
    result = subprocess.run(
        [PROGRAM, "verify", "folder"],
        capture_output=True,
        text=True,
        timeout=200,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)),
    )
    assert result.returncode == 0 and "OK: 40 tensors" in result.stdout, result.stderr
