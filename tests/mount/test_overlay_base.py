"""Which bases an overlay accepts, and what telling them apart costs."""

import os
import shutil
from pathlib import Path

import pytest

import samples
from harness import MIB, TOP, refusal, run, sha256, wait_until
from overlays import OVERLAY, READ_ONLY, record, write_base

LARGE = samples.noise(9 * MIB)
TWIN = LARGE[: 3 * MIB] + b"!" + LARGE[3 * MIB + 1 :]


def cat(base, name, options=OVERLAY):
    return run("cat", "-o", options, base, name, text=False).stdout


def edit(mount, base, options=OVERLAY):
    mounted = mount(base, options)
    os.rename(mounted / "w", mounted / "v")
    assert mounted.unmount() == ""


def change_record(change):
    changed = record()
    change(changed)
    samples.write_zt2("edits.zt", {"objects": {}, "attributes": {"tensormount.overlay": changed}})


def test_a_copy_fits_and_a_near_twin_does_not(mount):
    edit(mount, write_base({"w": LARGE}))
    assert cat(shutil.copy("base.safetensors", "copy"), "v") == LARGE
    line = refusal("ls", "-o", OVERLAY, write_base({"w": TWIN}, "twin"))
    assert "made for another base" in line and "-o rebase" in line


@pytest.mark.parametrize("create", ["create", "create,zt=1.2"])
def test_a_compacted_base_fits(mount, create):
    mounted = mount("base.zt", create)
    (mounted / "dead").write_bytes(b"dead")
    (mounted / "w").write_bytes(LARGE)
    os.unlink(mounted / "dead")
    mounted.unmount()
    edit(mount, "base.zt")
    run("compact", "base.zt")
    assert cat("base.zt", "v") == LARGE


def test_a_base_is_read_once_after_a_move_and_otherwise_not_at_all(mount):
    def bytes_read(base, options):
        mounted = mount(base, options)
        count = mounted.meta("counters.json")["bytes_fetched"]
        mounted.unmount()
        return count

    edit(mount, write_base({"w": LARGE}))
    before = sha256("edits.zt")
    assert bytes_read("base.safetensors", OVERLAY) == 0
    assert sha256("edits.zt") == before
    shutil.move(shutil.copy("base.safetensors", "copy"), "moved")
    assert bytes_read("moved", OVERLAY) >= len(LARGE)
    assert bytes_read("moved", READ_ONLY) == 0


def test_without_the_hash_a_moved_base_is_refused_until_a_mount_has_made_it(mount):
    edit(mount, write_base({"w": LARGE}))
    change_record(lambda record: record["base"].pop("content"))
    shutil.copy("base.safetensors", "copy")
    assert "-o rebase" in refusal("ls", "-o", OVERLAY, "copy")
    mounted = mount("base.safetensors", OVERLAY)
    wait_until(lambda: b"content" in Path("edits.zt").read_bytes())
    mounted.unmount()
    assert cat("copy", "v") == LARGE


def test_unmounting_gives_up_on_a_hash_that_takes_long(mount):
    header = b'{"w":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (2**40, 2**40)
    with open("base", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + 2**40)
    edit(mount, "base")
    assert "content" not in record()["base"]
    assert os.listdir(mount("base", READ_ONLY)) == ["v"]


def test_rebase_moves_an_overlay_on_purpose(mount):
    edit(mount, write_base({"w": b"old"}))
    other = write_base({"w": b"new", "more": b""}, "other")
    before = sha256("edits.zt")
    assert cat(other, "v", OVERLAY + ",rebase") == b"new"
    assert sha256("edits.zt") == before

    os.mkdir("mnt")
    retyped = samples.write_safetensors("retyped", [("w", "I8", [3], b"new")])
    assert "has 'w' as i8" in refusal("-o", OVERLAY + ",rebase", retyped, "mnt")
    assert "base has no" in refusal("-o", OVERLAY + ",rebase", write_base({"x": b""}, "x"), "mnt")
    assert sha256("edits.zt") == before

    mount(other, OVERLAY + ",rebase").unmount()
    assert cat(other, "v") == b"new"
    assert "another base" in refusal("ls", "-o", OVERLAY, "base.safetensors")


def test_version_1_stays_as_it_is_until_an_edit(mount):
    base = shutil.copy(TOP / "tests/stored/base.safetensors", "base")
    before = sha256(shutil.copy(TOP / "tests/stored/overlay.zt", "edits.zt"))
    mount(base, OVERLAY).unmount()
    assert sha256("edits.zt") == before and record()["version"] == 1
    mounted = mount(base, OVERLAY)
    (mounted / "new").write_bytes(b"new")
    mounted.unmount()
    assert record()["version"] == 2
    run("convert", base, "same tensors.zt")
    assert cat("same tensors.zt", "new") == b"new"


@pytest.mark.parametrize("base_time", [10**9, 4 * 10**9])
def test_an_edit_has_a_new_time_after_a_remount(mount, base_time):
    os.utime(write_base({"w": b"0"}), (base_time, base_time))
    times = {base_time * 10**9}
    for data in [b"1", b"2"]:
        mounted = mount("base.safetensors", OVERLAY)
        (mounted / "w").write_bytes(data)
        mounted.unmount()
        times.add((mount("base.safetensors", READ_ONLY) / "w").stat().st_mtime_ns)
    assert len(times) == 3
