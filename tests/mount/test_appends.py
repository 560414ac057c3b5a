"""Telling an append to a zTensor file from an overwrite, for its readers and for its writer."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import samples
from harness import KIB, MIB, fails_with, sha256

DATA = samples.noise(MIB)
# No sample of the blob would find this difference.
TWIN = DATA[:300_000] + b"!" + DATA[300_001:]
VERSIONS = pytest.mark.parametrize("create", ["create", "create,zt=1.2"])


def write(mount, path, create, data):
    mounted = mount(path, create + ",io=direct")
    (mounted / "w").write_bytes(data)
    (mounted / "frozen").write_bytes(samples.noise(64 * KIB, 1))
    return mounted


def middle(mounted):
    with open(mounted / "w", "rb", buffering=0) as file:
        return os.pread(file.fileno(), KIB, 300_000)


def overwrite_in_place(path, other):
    with open(path, "r+b") as file:
        file.write(Path(other).read_bytes())


@VERSIONS
@pytest.mark.parametrize("state", ["finished", "killed", "writing"])
def test_a_near_twin_that_is_copied_over_is_no_append(mount, create, state):
    twin = write(mount, "next.zt", create, TWIN)
    twin.unmount()
    twin = mount("next.zt", "rw")
    (twin / "more").write_bytes(b"more")
    twin.unmount()
    writer = write(mount, "last.zt", create, DATA)
    {"finished": writer.unmount, "killed": writer.kill, "writing": lambda: None}[state]()
    reader = mount("last.zt", "io=direct,noverify")
    assert middle(reader) == DATA[300_000:][:KIB]
    shutil.copyfile("next.zt", "last.zt")
    with fails_with(errno.EIO):
        middle(reader)
    if state == "writing":
        writer.kill()


@VERSIONS
def test_a_reader_of_a_killed_writers_file_outlasts_the_next_writer(mount, create):
    write(mount, "m.zt", create, DATA).kill()
    reader = mount("m.zt", "io=direct")
    writer = mount("m.zt", "rw")
    (writer / "w").write_bytes(TWIN)
    writer.unmount()
    os.chmod("m.zt", 0o600)
    assert (reader / "w").read_bytes() == DATA


@VERSIONS
def test_a_reader_outlasts_logs_that_grow_between_its_blobs(mount, create):
    def grow_logs(times):
        for name in "ab" * times:
            with open(writer / name, "ab") as log:
                log.write(name.encode() * 4096)

    writer = write(mount, "m.zt", create, DATA)
    grow_logs(3)
    (writer / "step").write_bytes(b"1234")
    reader = mount("m.zt", "io=direct")
    grow_logs(20)
    assert (reader / "w").read_bytes() == DATA
    writer.unmount()
    assert (reader / "a").read_bytes() == b"a" * 3 * 4096


@VERSIONS
@pytest.mark.parametrize("how", ["same size", "in place", "before any edit"])
def test_a_writer_leaves_alone_the_file_that_overwrote_its_own(mount, create, how):
    other = write(mount, "other.zt", create, TWIN)
    other.kill() if how == "same size" else other.unmount()
    writer = write(mount, "m.zt", create, DATA)
    if how == "before any edit":
        writer.unmount()
        writer = mount("m.zt", "rw,io=direct")
    size = os.path.getsize("m.zt")
    (overwrite_in_place if how == "in place" else lambda a, b: shutil.copy2(b, a))(
        "m.zt", "other.zt"
    )
    assert os.path.getsize("m.zt") == size
    expected = sha256("m.zt")
    with fails_with(errno.EIO):
        (writer / "new").write_bytes(DATA)
    with fails_with(errno.EIO):
        os.unlink(writer / "frozen")
    with fails_with(errno.EIO):
        middle(writer)
    writer.process.terminate()
    writer.wait_for_exit(writer.process.wait(60))
    assert sha256("m.zt") == expected


@VERSIONS
def test_a_writer_goes_on_after_a_chmod_a_link_and_a_rename(mount, create):
    write(mount, "m.zt", create, DATA).unmount()
    writer = mount("m.zt", "rw")
    for number in range(2):
        os.chmod("m.zt", 0o600)
        os.link("m.zt", f"link{number}")
        os.rename("m.zt", "moved")
        os.rename("moved", "m.zt")
        (writer / f"new{number}").write_bytes(b"new")
    assert writer.unmount() == ""
    assert sorted(os.listdir(mount("m.zt"))) == ["frozen", "new0", "new1", "w"]
