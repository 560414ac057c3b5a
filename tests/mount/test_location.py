"""user.tensor.source and offset, by which a program maps a tensor where it is stored."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import samples
from harness import MIB, PROGRAM, detach, fails_with, index_of, run, sh, xattr
from layouts import add_sparse

VALUES = np.arange(MIB // 4, dtype="<f4").reshape(512, -1)


def mapped(path):
    """The recipe of tensormount-performance(7)."""
    source, offset = xattr(path, "tensor.source"), int(xattr(path, "tensor.offset"))
    assert os.path.isabs(source)
    return np.memmap(source, np.uint8, "r", offset, os.path.getsize(path)).tobytes()


def assert_has_none(path):
    for name in "tensor.source", "tensor.offset":
        with fails_with(errno.ENODATA):
            xattr(path, name)


def write_model(name="m.safetensors"):
    safetensors.numpy.save_file({"w": VALUES, "b": VALUES[3], "empty": VALUES[:0]}, name)
    return name


@pytest.mark.parametrize("name", ["m.safetensors", "m.zt", "m.gguf", "m.npz"])
def test_a_raw_tensor_can_be_mapped_where_it_lies(mount, name):
    if name == "m.npz":
        np.savez(name, w=VALUES, b=VALUES[3])
    else:
        run("convert", write_model("in.safetensors"), name, "-o", "except=empty")
    m = mount(name)
    assert mapped(m / "w") == VALUES.tobytes() and mapped(m / "b") == VALUES[3].tobytes()
    assert not {"user.tensor.source", "user.tensor.offset"} & set(os.listxattr(m / "w"))
    for index in m.meta("index.json"), index_of(name):
        assert {each["name"]: (each["source"], each["offset"]) for each in index["tensors"]} == {
            key: (os.path.abspath(name), int(xattr(m / key, "tensor.offset"))) for key in "wb"
        }


def test_bytes_that_are_not_stored_as_they_are_served_have_no_place(mount):
    np.savez("m.npz", swapped=VALUES.astype(">f4"), transposed=np.asfortranarray(VALUES))
    np.savez_compressed("deflated.npz", w=VALUES)
    run("convert", write_model(), "m.zt", "-o", "compress,only=w")
    sh("zstd -q m.safetensors")
    for source, options in [
        ("m.npz", ""),
        ("deflated.npz", ""),
        ("m.zt", ""),
        ("m.safetensors.zst", ""),
        ("m.safetensors", "dtype=f16"),
        ("m.safetensors", "only=empty"),
    ]:
        m = mount(source, options)
        assert m.paths() and "offset" not in (m / ".meta/index.json").read_text()
        for path in m.paths().values():
            assert_has_none(path)


def test_shards_parts_and_overlays_name_their_own_files(mount):
    samples.write_with_shard()
    m = mount("m.zt", "overlay=edits.zt")
    (m / "new").write_bytes(b"abc")
    add_sparse(m, np.eye(4, dtype="f4"))
    assert xattr(m / "there", "tensor.source") == os.path.abspath("m-base.zt")
    assert xattr(m / "new", "tensor.source") == os.path.abspath("edits.zt")
    for tensor in m.meta("index.json")["tensors"]:
        for part in tensor.get("parts", [tensor]):
            path = m / tensor["path"] / ("" if part is tensor else part["name"])
            assert mapped(path) == path.read_bytes()
            assert part["offset"] == int(xattr(path, "tensor.offset"))


def test_it_follows_an_edit_once_that_is_committed(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(b"before")
    with open(m / "w", "r+b", buffering=0) as file:
        assert mapped(m / "w") == b"before"
        file.write(b"BE")
        assert_has_none(m / "w")
    assert mapped(m / "w") == b"BEfore"


@pytest.mark.parametrize("change", ["rm m", "cp m new; mv new m", "dd if=/dev/zero of=m count=1"])
def test_it_follows_a_rename_but_never_names_other_bytes(mount, change):
    m = mount(write_model("first"))
    os.rename("first", "m")
    assert mapped(m / "w") == VALUES.tobytes()
    sh(change)
    assert_has_none(m / "w")


def test_a_file_that_the_mount_hides_has_no_path(mount, tmp_path):
    os.mkdir("d")
    sh(f"timeout 60 {PROGRAM} {write_model('d/w')} d")
    try:
        assert Path("d/w").read_bytes() == VALUES.tobytes()
        assert_has_none("d/w")
    finally:
        detach(tmp_path / "d")
