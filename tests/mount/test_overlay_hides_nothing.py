"""Bytes that are replaced or cut off in an overlay do not stay in its file."""

import os
import random
from pathlib import Path

import pytest

import samples
import upstream
from harness import KIB, MIB, run, set_type, type_of, xattr
from overlays import OVERLAY, merged_by_the_manual, record, write_base
from random_edits import assert_same

BASE = "base.safetensors"
DATA = samples.noise(8 * MIB)
SECRET = b"correct horse battery staple"


class Tensor:
    """Makes each change in a commit of its own, and to `expected`."""

    def __init__(self, name, data):
        self.name, self.expected = name, bytearray(data)

    def write(self, m, offset, data):
        with open(m / self.name, "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), data, offset)
        self.expected[offset : offset + len(data)] = data

    def resize(self, m, size):
        os.truncate(m / self.name, size)
        self.expected = self.expected[:size].ljust(size, b"\0")

    def remove_secret(self, m, offset, how):
        if how == "overwritten":
            self.write(m, offset, bytes(len(SECRET)))
        else:
            self.resize(m, offset)
            self.resize(m, len(DATA))


def has_secret():
    return SECRET in Path("edits.zt").read_bytes()


def patch_count():
    return len(record()["tensors"]["=w"]["patches"]["data"]["blobs"])


@pytest.mark.parametrize("how", ["overwritten", "cut off"])
@pytest.mark.parametrize("margin", [0, 5000, MIB])
@pytest.mark.parametrize("when", ["in the same mount", "in a later mount"])
def test_what_a_patch_wrote_is_gone_once_it_is_replaced(mount, when, margin, how):
    m, w = mount(write_base({"w": DATA}), OVERLAY), Tensor("w", DATA)
    w.write(m, 6 * MIB - margin, DATA[:margin] + SECRET + DATA[:margin])
    w.write(m, 0, DATA[MIB:][:9000])
    if when == "in a later mount":
        m.unmount()
        m = mount(BASE, OVERLAY)
    assert has_secret()
    w.remove_secret(m, 6 * MIB, how)
    assert m.unmount() == ""
    if when == "in a later mount":
        assert SECRET in run("cat", "-o", OVERLAY + ",state=2", BASE, "w", text=False).stdout
        run("compact", "edits.zt")
    assert not has_secret() and patch_count() > 0
    assert_same(merged_by_the_manual({"w": DATA}), {"w": w.expected})


def test_only_the_last_bytes_of_each_place_remain(mount, long):
    rng, m, w = random.Random(0), mount(write_base({"w": DATA}), OVERLAY), Tensor("w", DATA)
    marks = []
    for _ in range(2000 if long else 100):
        new = [b"<%010d>." % (len(marks) + i) + b"..." for i in range(rng.choice([1, 9, 700]))]
        w.write(m, 16 * rng.randrange(30_000), b"".join(new))
        marks += new
    m.unmount()
    stored, shown = (
        {piece[:10] for piece in data.split(b"<")[1:]} & {mark[1:11] for mark in marks}
        for data in (Path("edits.zt").read_bytes(), bytes(w.expected))
    )
    assert stored <= shown and len(shown) < len(marks)
    assert_same(merged_by_the_manual({"w": DATA}), {"w": w.expected})


@pytest.mark.parametrize("step", [0, 4 * KIB], ids=["one place", "front to back"])
def test_edits_within_a_large_patch_do_not_each_store_it_again(mount, step):
    m, w = mount(write_base({"w": DATA}), OVERLAY), Tensor("w", DATA)
    w.write(m, 0, DATA[MIB:][: 2 * MIB])
    for i in range(100):
        w.write(m, 100 + i * step, b"%04d" % i * KIB)
    m.unmount()
    # Holes count in the file's size, so this is all that was ever written.
    assert os.path.getsize("edits.zt") < 10 * MIB and patch_count() < 64
    assert_same(merged_by_the_manual({"w": DATA}), {"w": w.expected})


def write_own(m, name="own"):
    """A tensor of the overlay's own, with the secret at 6 MiB. Its zeros make compressing pay."""
    data = (DATA[:MIB].ljust(5 * MIB, b"\0") + DATA[-MIB:] + SECRET + DATA)[: len(DATA)]
    (m / name).write_bytes(data)
    return Tensor(name, data)


@pytest.mark.parametrize("how", ["overwritten", "cut off"])
def test_unmount_removes_what_patches_replace_in_a_new_tensor(mount, how):
    m = mount(write_base({"w": b"1"}), OVERLAY)
    own = write_own(m)
    own.remove_secret(m, 6 * MIB, how)
    assert has_secret() and xattr(m / "own", "tensor.encoding") == "patched"
    mtime = (m / "own").stat().st_mtime_ns
    assert m.unmount() == ""
    assert not has_secret()
    assert_same(upstream.contents("edits.zt"), {"own": own.expected})
    assert (mount(BASE, OVERLAY) / "own").stat().st_mtime_ns == mtime


@pytest.mark.parametrize(
    "how, options", [("overwritten", ""), ("cut off", ""), ("overwritten", ",compress")]
)
def test_compact_removes_what_patches_replace_in_an_own_tensor(mount, how, options):
    m = mount(write_base({"w": DATA, "own": b"hidden", "gone": b"1"}), OVERLAY + options)
    own, w = write_own(m), Tensor("w", DATA)
    set_type(m / "own", dtype="f32", shape="2048,1024")
    encoding = xattr(m / "own", "tensor.encoding")
    os.unlink(m / "gone")
    m.unmount()
    m = mount(BASE, OVERLAY)
    own.remove_secret(m, 6 * MIB, how)
    set_type(m / "own", shape="2048,1024")
    w.write(m, 5, b"stays a patch")
    mtimes = {name: path.stat().st_mtime_ns for name, path in m.paths().items()}
    m.unmount()
    assert record()["tensors"]["=own"]["patches"]

    os.rename(BASE, "away")
    run("compact", "edits.zt")
    os.rename("away", BASE)
    assert not has_secret() and "=own" not in record()["tensors"] and patch_count() == 1
    m = mount(BASE, OVERLAY + ",verify")
    found = {name: path.read_bytes() for name, path in m.paths().items()}
    assert_same(found, {"own": own.expected, "w": w.expected})
    assert {name: path.stat().st_mtime_ns for name, path in m.paths().items()} == mtimes
    assert type_of(m / "own") == ("f32", [2048, 1024])
    assert xattr(m / "own", "tensor.encoding") == encoding


def test_compact_copies_no_original_that_a_named_state_shows(mount):
    m = mount(write_base({"w": b"1"}), OVERLAY)
    own = write_own(m)
    os.mkdir(m / ".history/before")
    m.unmount()
    m = mount(BASE, OVERLAY)
    own.remove_secret(m, 6 * MIB, "overwritten")
    m.unmount()
    run("compact", "edits.zt")
    assert has_secret() and os.path.getsize("edits.zt") < len(DATA) + MIB

    m = mount(BASE, OVERLAY)
    os.rmdir(m / ".history/before")
    m.unmount()
    run("compact", "edits.zt")
    assert not has_secret()
    assert_same(upstream.contents("edits.zt"), {"own": own.expected})


def test_compact_gives_a_damaged_original_no_new_digest(mount):
    m = mount(write_base({"w": b"1"}), OVERLAY)
    own = write_own(m)
    m.unmount()
    m = mount(BASE, OVERLAY)
    own.write(m, 0, b"1234")
    m.unmount()
    start = samples.manifest_of("edits.zt")["objects"]["own"]["parts"]["data"]["blob"][0]
    samples.flip_byte("edits.zt", start + 100)
    before = Path("edits.zt").read_bytes()
    assert "digest" in run("compact", "edits.zt", status=1).stderr
    assert_same({"file": Path("edits.zt").read_bytes()}, {"file": before})
    run("compact", "-o", "noverify", "edits.zt")
    assert "digest" in run("verify", "-o", OVERLAY, BASE, status=1).stderr
