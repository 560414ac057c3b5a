"""Bytes, through every way in which programs read them."""

import errno
import json
import mmap
import os
import random
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import ztensor

import samples
import upstream
from harness import KIB, MIB, fails_with, run, sh, type_of, wait_until, xattr

DATA = samples.weights(9 * MIB + 6)
SEEKABLE = "zt.zstd-seekable/1"


def write_upstream(path, tensors, encoding=None):
    with ztensor.Writer(path, canonical=False, align=4096) as writer:
        for name, data in tensors.items():
            writer.add(name, data, [len(data)], "u8", encoding=encoding)
    return path


@pytest.fixture(params=["safetensors", "raw", "seekable", "one frame"])
def stored(request, mount):
    """A container whose tensor `w` is DATA."""
    if request.param == "safetensors":
        entries = [("odd", "U8", [3], b"odd"), ("w", "U8", [len(DATA)], DATA)]
        return samples.write_safetensors("m.safetensors", entries)
    if request.param == "one frame":
        return samples.write_one_frame("m.zt", DATA)
    return write_upstream("m.zt", {"w": DATA}, SEEKABLE if request.param == "seekable" else None)


def test_every_safetensors_type_equals_the_librarys(mount):
    rng = np.random.default_rng(0)
    kinds = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "c8"]
    arrays = {kind: (rng.random((3, 5)) * 2).astype("u1").astype(kind) for kind in kinds}
    arrays |= {"scalar": np.array(1.5, "f4"), "empty": np.zeros((0, 3), "f4")}
    safetensors.numpy.save_file(arrays | {"bf": np.ones(4, ml_dtypes.bfloat16)}, "m", metadata={})
    mounted = mount("m")
    for name, array in arrays.items():
        path = mounted / name
        found = np.fromfile(path, xattr(path, "tensor.numpy")).reshape(type_of(path)[1])
        np.testing.assert_array_equal(found, array, strict=True)
    assert type_of(mounted / "bf") == ("bf16", [4])
    assert "user.tensor.numpy" not in os.listxattr(mounted / "bf")


def test_what_upstream_1_2_writes(mount):
    Path("data").write_bytes(DATA)
    upstream.in_1_2(
        "with ztensor.Writer(sys.argv[1]) as w:\n"
        "    a = np.fromfile(sys.argv[2], 'u2')\n"
        "    w.write_numpy('raw', a, checksum='crc32c')\n"
        "    w.write_numpy('packed', a, compress=True, checksum='sha256')\n",
        "m.zt",
        "data",
    )
    mounted = mount("m.zt", "verify")
    for name in ("raw", "packed"):
        assert (mounted / name).read_bytes() == DATA
        assert type_of(mounted / name) == ("u16", [len(DATA) // 2])
    # The other digest is of compressed bytes, which nobody sees.
    assert xattr(mounted / "raw", "tensor.digest").startswith("crc32c:")
    assert "user.tensor.digest" not in os.listxattr(mounted / "packed")


@pytest.mark.parametrize("io", ["auto", "direct", "cached"])
def test_reads_and_mappings_agree_in_each_io_mode(mount, stored, io):
    path = mount(stored, f"io={io}") / "w"
    for _ in range(2):
        assert np.memmap(path, "u1", "r").tobytes() == DATA
        private = np.memmap(path, "u1", "c")
        private[:10] = 0
        assert private[10:].tobytes() == DATA[10:]
        del private
        assert np.fromfile(path, "u1").tobytes() == DATA
    sh(f"dd if={path} of=small bs=4k status=none; cp {path} copied")
    assert Path("small").read_bytes() == Path("copied").read_bytes() == DATA


def test_a_program_that_read_in_small_pieces_gets_the_page_cache_in_its_next_run(mount):
    np.savez("m.npz", **{name: np.zeros(MIB, "u1") for name in "abc"})
    m = mount("m.npz")

    def served_for(*command):
        before = m.meta("counters.json")["bytes_served"]
        for _ in range(2):
            subprocess.run(command, cwd=m, check=True, capture_output=True, timeout=60)
        return m.meta("counters.json")["bytes_served"] - before

    assert served_for("dd", "if=a", "bs=4k") == 2 * MIB
    assert served_for("dd", "if=b", "bs=4k") == MIB
    assert served_for("cat", "c") == 2 * MIB


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_a_cast_that_is_computed_ahead_fails_only_where_it_overflows(mount, build):
    values = np.random.default_rng(0).normal(size=3 * MIB).astype("<f4")
    expected = values.astype("<f2").tobytes()
    values[2 * MIB + 5000] = 1e9
    np.save("w.npy", values)
    with open(mount("w.npy", "dtype=f16,io=direct", build) / "data", "rb", buffering=0) as file:
        assert b"".join(file.read(MIB) for _ in range(4)) == expected[: 4 * MIB]
        assert file.read(4096) == expected[4 * MIB :][:4096]
        with fails_with(errno.EIO):
            file.read(8192)
        assert os.pread(file.fileno(), 2 * MIB, 5 * MIB) == expected[5 * MIB :]


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_many_readers_at_random_offsets(mount, stored, build):
    def read_around(seed):
        rng = random.Random(seed)
        for _ in range(60):
            offset, length = rng.randrange(len(DATA) + 100), rng.choice([1, 4097, 70_000, MIB + 1])
            assert os.pread(fd, length, offset) == DATA[offset : offset + length]

    with open(mount(stored, "cache=1M", build) / "w", "rb") as file, ThreadPoolExecutor(6) as pool:
        fd = file.fileno()
        list(pool.map(read_around, range(6)))


def test_cat_prints_what_the_mount_has(mount, stored):
    assert run("cat", stored, "w", "./w", text=False).stdout == DATA * 2


def read_in_order(path, size, order):
    pieces = list(range(0, size, 256 * KIB))
    found = bytearray(size)
    if order == "reopening":
        for at in reversed(pieces):
            with open(path, "rb", buffering=0) as file:
                found[at : at + 256 * KIB] = os.pread(file.fileno(), 256 * KIB, at)
        return found
    with open(path, "rb", buffering=0) as file, mmap.mmap(file.fileno(), 0, prot=1) as mapped:
        for at in reversed(pieces) if "backwards" in order else pieces:
            piece = slice(at, at + 256 * KIB)
            found[piece] = (
                mapped[piece] if "map" in order else os.pread(file.fileno(), 256 * KIB, at)
            )
    return found


@pytest.mark.parametrize(
    "order", ["forwards", "backwards", "mapped", "mapped backwards", "reopening"]
)
def test_one_large_frame_takes_linear_work_and_bounded_memory(mount, order, long):
    work = {}
    for size in [64 * MIB, 256 * MIB] if long else [128 * MIB]:
        data = np.arange(size // 4, dtype="<u4").tobytes()
        mounted = mount(
            samples.write_one_frame(f"{size}.zt", data, window_log=21), "cache=32M", "release"
        )
        assert (mounted / "w").stat().st_size == size
        assert read_in_order(mounted / "w", size, order) == data
        work[size] = mounted.meta("counters.json")["bytes_decoded"] / size
        assert mounted.status("VmHWM") < (32 + 32) * MIB
    assert max(work.values()) < (1.2 if order in ("forwards", "mapped") else 3.5), work


def test_the_cache_is_bounded_and_used(mount):
    tensors = {f"w{i}": samples.weights(24 * MIB, i) for i in range(4)}
    mounted = mount(write_upstream("m.zt", tensors, SEEKABLE), "cache=16M,io=direct", "release")
    rng = random.Random(0)
    for name, data in tensors.items():
        with open(mounted / name, "rb", buffering=0) as file:
            for offset in [rng.randrange(len(data)) for _ in range(60)]:
                for _ in range(2):
                    assert os.pread(file.fileno(), 100, offset) == data[offset : offset + 100]
    counters = mounted.meta("counters.json")
    assert counters["cache_hits"] >= counters["cache_misses"] > 60
    assert counters["bytes_served"] == 4 * 60 * 2 * 100
    assert mounted.status("VmHWM") < (16 + 16) * MIB


def test_a_file_that_is_not_cached_is_read_ahead_by_a_worker(mount):
    data = samples.noise(48 * MIB)
    samples.write_safetensors("m", [("w", "U8", [len(data)], data)])
    with open("m", "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    mounted = mount("m", "io=direct", "tsan")
    with open(mounted / "w", "rb", buffering=0) as file:
        assert file.read(8 * MIB) == data[: 8 * MIB]
        if mounted.io_count("read_bytes") < 4 * MIB:
            pytest.skip("the file is not on a disk")
        wait_until(lambda: mounted.io_count("read_bytes") > 16 * MIB)
        assert file.readall() == data[8 * MIB :]


def test_verify_serves_no_byte_of_a_damaged_tensor(mount):
    write_upstream("m.zt", {"bad": DATA, "good": DATA[1:]})
    samples.flip_byte("m.zt", 4096 + len(DATA) - 1)
    mounted = mount("m.zt", "verify")
    with open(mounted / "bad", "rb", buffering=0) as file, fails_with(errno.EIO):
        file.read(1)
    assert "bad: its digest is xxh3:" in mounted.errors()
    assert (mounted / "good").read_bytes() == DATA[1:]


def change(path, how):
    if how == "truncated":
        os.truncate(path, 5000)
    elif how == "overwritten":
        samples.flip_byte(path, os.path.getsize(path) // 2)
    elif how == "copied over":
        shutil.copyfile(write_upstream("other.zt", {"w": samples.noise(10 * MIB)}), path)
    elif how == "replaced":
        os.replace(write_upstream("other.zt", {"w": b"other"}), path)
    else:
        os.unlink(path)


@pytest.mark.parametrize("how", ["truncated", "overwritten", "copied over", "replaced", "deleted"])
def test_a_source_that_changes_gives_the_old_bytes_or_an_error(mount, stored, how):
    os.utime(stored, (1, 1))
    mounted = mount(stored)
    with open(mounted / "w", "rb", buffering=0) as file:
        assert file.read(100) == DATA[:100]
        change(stored, how)
        if how in ("replaced", "deleted"):
            assert file.readall() == DATA[100:]
            return
        with fails_with(errno.EIO):
            os.pread(file.fileno(), 3 * MIB, 4 * MIB)
    assert "has changed since it was opened" in mounted.errors()


def test_an_append_by_upstream_is_no_change(mount):
    mounted = mount(write_upstream("m.zt", {"w": DATA}))
    with ztensor.Writer("m.zt", canonical=False, append=True) as writer:
        writer.add("later", b"1234", [4], "u8")
    assert (mounted / "w").read_bytes() == DATA
    assert os.listdir(mounted) == ["w"]


def bytes_served(mounted):
    # Through another program, whose reads do not count as this thread's habit.
    return json.loads(sh(f"cat {mounted}/.meta/counters.json").stdout)["bytes_served"]


@pytest.mark.parametrize("encoding", [None, SEEKABLE])
def test_a_small_file_reaches_the_page_cache_as_it_is_opened(mount, encoding):
    tensors = {"small": DATA[:10_001], "large": DATA[: 128 * KIB + 1]}
    mounted = mount(write_upstream("m.zt", tensors, encoding))
    with open(mounted / "small", "rb") as small, open(mounted / "large", "rb") as large:
        assert bytes_served(mounted) == 10_001
        assert small.read() == (mounted / "small").read_bytes() == tensors["small"]
        assert bytes_served(mounted) == 10_001
        os.posix_fadvise(small.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert (mounted / "small").read_bytes() == tensors["small"]
        assert large.read() == tensors["large"]


def test_a_damaged_small_file_opens_and_then_fails(mount):
    write_upstream("m.zt", {"w": DATA[:10_000]}, SEEKABLE)
    samples.flip_byte("m.zt", 4096 + 3000)
    with open(mount("m.zt") / "w", "rb") as file, fails_with(errno.EIO):
        file.read()


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_many_programs_open_the_same_small_files_at_once(mount, build):
    tensors = {f"w{i:03}": DATA[i : i + 1 + 300 * i] for i in range(400)}
    mounted = mount(write_upstream("m.zt", tensors), build=build)
    sh(f"for i in {{1..8}}; do LC_ALL=C bash -c 'cat {mounted}/*' >copy$i & done; wait")
    for i in range(1, 9):
        assert Path(f"copy{i}").read_bytes() == b"".join(tensors.values())


def test_a_program_that_reads_in_small_pieces_gets_the_page_cache_for_its_next_file(mount):
    mounted = mount(write_upstream("m.zt", {name: DATA[: 2 * MIB] for name in "abc"}))

    def served_for_two_passes(name, step):
        before = bytes_served(mounted)
        with open(mounted / name, "rb", buffering=0) as file:
            for at in 2 * list(range(0, 2 * MIB, step)):
                assert os.pread(file.fileno(), step, at) == DATA[at : at + step]
        return bytes_served(mounted) - before

    assert served_for_two_passes("a", MIB) == 4 * MIB
    assert served_for_two_passes("b", 4 * KIB) == 4 * MIB
    assert served_for_two_passes("c", 4 * KIB) == 2 * MIB


def test_an_idle_daemon_neither_polls_nor_wakes(mount):
    mounted = mount(write_upstream("m.zt", {"w": DATA}), build="release")
    for _ in range(1000):
        xattr(mounted / "w", "tensor.dtype")

    def activity():
        threads = Path(f"/proc/{mounted.process.pid}/task").iterdir()
        return [re.findall(r"State:.*|.*switches:.*", (t / "status").read_text()) for t in threads]

    def is_at_rest():
        before = activity()
        time.sleep(0.2)
        return activity() == before and "running" not in str(before)

    wait_until(is_at_rest, 10)
