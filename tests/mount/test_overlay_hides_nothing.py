"""Bytes that are replaced or cut off in an overlay do not stay in its file."""

import os
import random
from pathlib import Path

import pytest

import samples
from harness import KIB, MIB, run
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
