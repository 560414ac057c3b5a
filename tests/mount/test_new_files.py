"""The names and modes of the files that tensormount makes, and where it can make them."""

import gzip
import json
import os
import stat
from pathlib import Path

import h5py
import pytest

import samples
from harness import refusal, run


def access_to(path):
    status = os.stat(path)
    return stat.S_IMODE(status.st_mode), status.st_gid


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o22)
    yield
    os.umask(before)


@pytest.mark.parametrize(
    "mode, expected", [(0o444, 0o644), (0o640, 0o640), (0o600, 0o600), (0o604, 0o600)]
)
def test_an_overlay_is_as_private_as_the_most_private_file_of_its_base(mount, mode, expected):
    samples.with_names("plain", ["w"])
    Path("shard").write_bytes(gzip.compress(Path("plain").read_bytes()))
    Path("index").write_text(json.dumps({"weight_map": {"w": "shard"}}))
    os.chmod("shard", mode)
    mount("index", "overlay=edits.zt").unmount()
    assert access_to("edits.zt") == (expected, os.getegid())


def test_compact_and_repair_keep_a_file_private(mount):
    mount("m.zt", "create").unmount()
    os.chmod("m.zt", 0o600)
    with open("m.zt", "ab") as file:
        file.write(b"torn")
    run("repair", "m.zt")
    run("compact", "m.zt")
    assert access_to("m.zt") == access_to("m.zt.cut") == (0o600, os.getegid())


@pytest.mark.parametrize("name", ["m.safetensors", "m.GGUF", "m.pt", "m.npz", "m.zt.gz"])
def test_create_refuses_the_extension_of_another_format(mount, name):
    os.mkdir("mnt")
    assert "another format's extension" in refusal("-o", "create", name, "mnt")
    assert not os.path.exists(name)


def test_a_directory_without_o_tmpfile_takes_temporary_and_new_files(mount):
    """A mount stands in for NFS."""
    nfs = mount("nfs.zt", "create")
    with h5py.File("m.h5", "w") as file:
        file["w"] = [1.0]
    Path("m.h5.gz").write_bytes(gzip.compress(Path("m.h5").read_bytes()))
    run("convert", "m.h5.gz", nfs / "m.zt", env=os.environ | {"TMPDIR": str(nfs)})
    assert os.listdir(nfs) == ["m.zt"]
    assert run("cat", nfs / "m.zt", "w", text=False).stdout == bytes.fromhex("000000000000f03f")
