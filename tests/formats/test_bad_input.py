"""A bad file is refused in one line; a bad tensor costs only itself."""

import errno
import json
import os
import struct
from pathlib import Path

import cbor2
import numpy as np
import pytest
import safetensors.numpy

import samples
from harness import fails_with, refusal, run, type_of, xattr


def library_file():
    return safetensors.numpy.save({"w": np.zeros(1_225_000, "f4")})


def header_only(text):
    return struct.pack("<Q", len(text)) + text.encode()


def entry(begin, end, shape=None):
    shape = [end - begin] if shape is None else shape
    return {"dtype": "U8", "shape": shape, "data_offsets": [begin, end]}


REFUSED = {
    "lfs": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        "Git LFS pointer",
    ),
    "html": (b"\n<!DOCTYPE html><html>Sign in</html>", "HTML page"),
    "text": (b"Entry not found", "text file"),
    "json": (b'{"error":"Repository not found"}', "no 'weight_map'"),
    "empty": (b"", "empty"),
    "zeros": (bytes(5000), "zeros"),
    "noise": (samples.noise(5000), "not a tensor file"),
    "half": (library_file()[:1_200_000], "has 1.2 MB of 4.9 MB"),
    "half a header": (library_file()[:30], "cut short"),
    "longer": (library_file() + b"again", "5 bytes more"),
    "broken json": (header_only('{"w":'), "invalid JSON"),
    "overlap": (
        header_only(json.dumps({"a": entry(0, 4), "b": entry(2, 6)})) + bytes(6),
        "overlap",
    ),
    "gap": (header_only(json.dumps({"a": entry(0, 2), "b": entry(4, 6)})) + bytes(6), "gap"),
    "half a zt": (samples.MAGIC_2 + bytes(9000), "cut short"),
    "half a zt 1.2": (samples.MAGIC_1 + samples.noise(9000), "cut short"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_the_refusal_says_what_the_file_is(mount, kind):
    content, words = REFUSED[kind]
    Path("model.bin").write_bytes(content)
    os.mkdir("m")
    line = refusal("model.bin", "m")
    assert line.startswith("tensormount: model.bin: ") and words in line
    assert refusal("ls", "model.bin") == line


def test_sources_that_are_not_files(mount):
    os.mkdir("m")
    os.mkfifo("pipe")
    assert "No such file" in refusal("missing.zt", "m")
    assert "No such file" in refusal("-w", "missing.zt", "m")
    assert "not a regular file" in refusal("pipe", "m")
    assert "cannot mount there" in refusal("-o", "create", "new.zt", "nowhere")
    assert sorted(os.listdir()) == ["m", "pipe"]


def test_one_bad_safetensors_entry_costs_only_itself(mount):
    entries = [
        ("future", "F12_X", [2], b"abc"),
        ("short", "F32", [2], b"1234"),
        ("good", "U8", [2], b"ok"),
    ]
    mounted = mount(samples.write_safetensors("m", entries))
    assert sorted(os.listdir(mounted)) == ["future", "good"]
    assert (mounted / "good").read_bytes() == b"ok"
    assert (mounted / "future").read_bytes() == b"abc"
    assert type_of(mounted / "future") == ("F12_X", [2])
    [skipped] = mounted.meta("index.json")["skipped"]
    assert skipped["name"] == "short" and "4 bytes" in skipped["why"]
    assert "'short' is skipped" in mounted.log.read_text()
    assert run("ls", "m").stdout.endswith(", 1 skipped\n")


def test_unusual_cbor_and_repeated_names_in_version_1(mount):
    def tensor(offset):
        part = {"dtype": "u8", "offset": offset, "length": 2, "digest": None}
        return cbor2.dumps({"shape": [2], "format": "dense", "components": {"data": part}})

    in_chunks = b"\x7f\x61w\x61w\xff"
    objects = b"\xbf\x62ww" + tensor(64) + in_chunks + tensor(128) + b"\x61x" + tensor(65) + b"\xff"
    manifest = b"\xbf\x67version\x651.2.0\x67objects" + objects + b"\xff"
    mounted = mount(samples.write_zt12("m.zt", manifest, b"1st".ljust(64) + b"2nd"), "rw")
    [earlier] = mounted.path.glob("ww~*")
    assert ((mounted / "ww").read_bytes(), earlier.read_bytes()) == (b"2n", b"1s")
    assert "read-only: two of its tensors have the same name" in mounted.errors()
    with fails_with(errno.EIO):
        (mounted / "x").read_bytes()


@pytest.fixture
def sharded(mount):
    """As in the Hugging Face cache: links to nameless blobs."""
    os.makedirs("snapshot")
    os.makedirs("blobs")
    arrays = {name: np.full(3, i, "i4") for i, name in enumerate("abcd")}
    safetensors.numpy.save_file({n: arrays[n] for n in "ab"}, "blobs/1", metadata={"format": "pt"})
    safetensors.numpy.save_file({n: arrays[n] + (n == "b") for n in "bcd"}, "blobs/2")
    index = {"metadata": {"total_size": 48}, "weight_map": {"a": "one", "b": "one", "c": "two"}}
    Path("blobs/3").write_text(json.dumps(index))
    for name, blob in {"one": 1, "two": 2, "index.json": 3}.items():
        os.symlink(f"../blobs/{blob}", f"snapshot/{name}")
    return arrays


def test_an_index_mounts_as_one_model(mount, sharded):
    mounted = mount("snapshot/index.json")
    assert {n: (mounted / n).read_bytes() for n in os.listdir(mounted)} == {
        name: array.tobytes() for name, array in sharded.items()
    }
    assert [entry["name"] for entry in mounted.meta("index.json")["skipped"]] == ["b"]
    assert mounted.meta("index.json")["attributes"] == {"format": "pt", "total_size": 48}
    assert xattr(mounted, "tensor.format") == "safetensors"


def test_an_index_as_windows_saves_it(mount, sharded):
    text = json.dumps(json.loads(Path("blobs/3").read_text()), indent=2).replace("\n", "\r\n")
    expected = run("ls", "snapshot/index.json").stdout
    Path("blobs/3").write_text(text, encoding="utf-8-sig")
    assert run("ls", "snapshot/index.json").stdout == expected
    Path("blobs/3").write_text(text, encoding="utf-16")
    assert "UTF-16" in refusal("ls", "snapshot/index.json")


@pytest.mark.parametrize(
    ("weight_map", "words"),
    [
        ({"a": "one", "c": "three"}, "shard three: cannot open"),
        ({"a": "one", "z": "two"}, "shard two lacks the tensor 'z'"),
        ({"a": "../blobs/1"}, "beside or below"),
        ({"a": "/dev/null"}, "beside or below"),
        ({"a": "index.json"}, "shard index.json"),
        ({"a": 1}, "not mapped to a file name"),
    ],
)
def test_a_wrong_index_is_refused(sharded, weight_map, words):
    Path("blobs/3").write_text(json.dumps({"weight_map": weight_map}))
    assert words in refusal("ls", "snapshot/index.json")


@pytest.mark.parametrize("place", ["m-base.zt", "renamed.zt", "blobs/{}"])
def test_a_ztensor_shard_is_found_by_name_or_digest(place):
    shard_digest = samples.write_with_shard()
    os.renames("m-base.zt", place.format(shard_digest.replace(":", "/")))
    assert run("cat", "m.zt", "here", "there", "-o", "verify").stdout == "localshard"


@pytest.mark.parametrize("fault", ["missing", "longer", "damaged"])
def test_a_bad_ztensor_shard_costs_only_its_tensors(mount, fault):
    samples.write_with_shard()
    if fault == "missing":
        os.unlink("m-base.zt")
    elif fault == "longer":
        samples.write_zt2("m-base.zt", {"objects": {}}, [b"other", b"file"])
    else:
        samples.flip_byte("m-base.zt", 4096)
    mounted = mount("m.zt", "verify")
    assert (mounted / "here").read_bytes() == b"local"
    with fails_with(errno.EIO):
        (mounted / "there").read_bytes()
    assert "shard" in mounted.errors() and "base" in mounted.errors()
