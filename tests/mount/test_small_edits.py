"""What filling, appending and overwriting cost in a container."""

import errno
import mmap
import os
import random
import threading

import numpy as np
import pytest

import samples
import upstream
from harness import KIB, MIB, fails_with, free_space, run, sh, wait_until, xattr
from overlays import OVERLAY, write_base
from random_edits import assert_same

ROWS, ROW = 24, 50_000
DATA = samples.weights(ROWS * ROW)
# Upstream 1.2 takes a second to start.
ONLY_LONG_IN_1_2 = pytest.mark.long(when=lambda version, **_: version == "1.2")


def on_disk(path="m.zt"):
    return os.stat(path).st_blocks * 512


def stored_part(name="w", path="m.zt"):
    tensor = samples.manifest_of(path)["objects"][name]
    return (tensor.get("parts") or tensor["components"])["data"]


def commit(file):
    os.close(os.dup(file.fileno()))


def write_rows(file, rows):
    for i in rows:
        os.pwrite(file.fileno(), DATA[i * ROW : (i + 1) * ROW], i * ROW)
        commit(file)


def first_rows(count):
    return DATA[: count * ROW].ljust(len(DATA), b"\0")


def start_filling(mounted):
    file = open(mounted / "w", "w+b", buffering=0)  # noqa: SIM115
    file.truncate(len(DATA))
    write_rows(file, range(3))
    assert "digest" not in stored_part()
    return file


def fill_mapping(mapped, order):
    for i in order:
        mapped[i] = np.frombuffer(DATA, "u1").reshape(ROWS, ROW)[i]
        mapped.flush()


def fill(mounted, how):
    path = mounted / "w"
    if how == "memmap":
        fill_mapping(np.memmap(path, "u1", "w+", shape=(ROWS, ROW)), range(ROWS))
    elif how == "columns":
        sh(f"truncate -s {len(DATA)} {path}")
        columns = [np.s_[:, start : start + 2500] for start in range(0, ROW, 2500)]
        fill_mapping(np.memmap(path, "u1", "r+", shape=(ROWS, ROW)), columns)
    elif how == "npy":
        path = mounted / ".as/npy/w.npy"
        fill_mapping(np.lib.format.open_memmap(path, "w+", "u1", (ROWS, ROW)), range(ROWS))
    else:
        with open(path, "w+b", buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, len(DATA))
            write_rows(file, reversed(range(ROWS)))


@pytest.mark.parametrize("how", ["memmap", "columns", "npy", "pwrite"])
@pytest.mark.long(when=lambda version, how, **_: version == "1.2" and how != "pwrite")
def test_filling_a_sized_tensor_takes_little(mount, create, how):
    m = mount("m.zt", create)
    fill(m, how)
    wait_until(lambda: "digest" in stored_part())
    # Before the unmount, which frees what is dead.
    assert on_disk() < 3 * len(DATA)
    assert (xattr(m / "w", "tensor.encoding") != "raw") == ("compress" in create)
    assert m.unmount() == ""
    assert_same(upstream.contents("m.zt"), {"w": DATA})


def test_filling_a_new_tensor_of_an_overlay_takes_little(mount):
    m = mount(write_base({"a": b"1"}), OVERLAY)
    fill(m, "memmap")
    assert on_disk("edits.zt") < 3 * len(DATA)
    m.unmount()
    assert_same(upstream.contents("edits.zt"), {"w": DATA})


@pytest.mark.parametrize("written", [b"data", bytes(4)], ids=["data", "zeros"])
def test_bytes_that_were_written_never_change_in_place(mount, written):
    m = mount("m.zt", "create")
    with start_filling(m) as file:
        os.pwrite(file.fileno(), written, 10 * ROW)
        commit(file)
        offset = stored_part()["blob"][0]
        os.pwrite(file.fileno(), b"over", 10 * ROW)
        assert upstream.contents("m.zt")["w"][10 * ROW :][:4] == written
        commit(file)
        assert stored_part()["blob"][0] != offset


def test_a_tensor_of_an_earlier_mount_is_not_filled(mount):
    m = mount("m.zt", "create")
    sh(f"truncate -s {len(DATA)} {m}/w")
    m.unmount()
    with open(mount("m.zt", "rw") / "w", "r+b", buffering=0) as file:
        write_rows(file, range(4))
        assert "digest" in stored_part()


@pytest.mark.parametrize("command", ["ln w kept", "cp w kept"])
def test_a_copy_keeps_its_bytes_while_the_fill_goes_on(mount, command):
    m = mount("m.zt", "create")
    with start_filling(m) as file:
        sh(f"cd {m}; {command}")
        write_rows(file, range(3, ROWS))
    m.unmount()
    assert "digest" in stored_part("kept")
    assert_same(upstream.contents("m.zt"), {"w": DATA, "kept": first_rows(3)})


def test_readers_outlast_a_fill(mount):
    m = mount("m.zt", "create")
    (m / "other").write_bytes(DATA)
    with start_filling(m) as file:
        reader, follower = mount("m.zt", "io=direct"), mount("m.zt", "follow")
        assert (follower / "w").read_bytes() == first_rows(3)
        write_rows(file, range(3, ROWS))
    wait_until(lambda: (follower / "w").read_bytes() == DATA)
    assert (reader / "other").read_bytes() == DATA


@ONLY_LONG_IN_1_2
def test_a_kill_keeps_every_row_that_was_committed(mount, version, long):
    rng = random.Random(version)
    for _ in range(60 if long else 3):
        m, done = mount("m.zt", f"create,zt={version}"), 3
        file = start_filling(m)
        killer = threading.Timer(rng.uniform(0, 0.01), m.process.kill)
        killer.start()
        try:
            with file:
                for done in range(3, ROWS):
                    write_rows(file, [done])
        except OSError as error:
            assert error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
        killer.join()
        m.kill()
        run("repair", "m.zt")
        found = upstream.contents("m.zt")["w"]
        is_whole = found[: done * ROW] == DATA[: done * ROW] and len(found) == len(DATA)
        assert is_whole and not any(found[(done + 1) * ROW :])


@ONLY_LONG_IN_1_2
def test_random_fills_agree_with_a_model(mount, create, long):
    rng, model = random.Random(create), {}
    m = mount("m.zt", create)
    for number in range(200 if long else 6):
        data = model[name := f"t{number % 3}"] = bytearray(rng.choice([20_000, 600_000]))
        with open(m / name, "w+b", buffering=0) as file:
            file.truncate(len(data))
            for _ in range(40):
                offset = rng.randrange(len(data))
                new = rng.randbytes(rng.choice([1, 300, 5000]))
                step = rng.choice(["write", "write", "map", "commit", "commit", "rare"])
                if step == "map" and offset + len(new) <= len(data):
                    with mmap.mmap(file.fileno(), 0) as mapped:
                        mapped[offset : offset + len(new)] = data[offset : offset + len(new)] = new
                elif step == "write":
                    os.pwrite(file.fileno(), new, offset)
                    data[offset : offset + len(new)] = new
                elif step == "commit":
                    commit(file)
                elif rng.random() < 0.2:
                    os.link(m / name, m / f"link{len(model)}")
                    model[f"link{len(model)}"] = bytes(data)
                elif rng.random() < 0.3:
                    data[:] = data[: offset * 2 + 1].ljust(offset * 2 + 1, b"\0")
                    file.truncate(len(data))
    assert m.unmount() == ""
    assert all("digest" in stored_part(name) for name in model)
    assert_same(upstream.contents("m.zt"), model)


@ONLY_LONG_IN_1_2
def test_appending_over_many_mounts_takes_little(mount, create, long):
    row, expected = samples.weights(200_001), b""
    for _ in range(60 if long else 8):
        m = mount("m.zt", create)
        with open(m / "w", "ab") as file:
            file.write(row)
        m.unmount()
        expected += row
        assert on_disk() < 3 * len(expected)
    assert_same(upstream.contents("m.zt"), {"w": expected})


@pytest.mark.long(when=lambda disk, version: (disk == "xfs") == (version == "2"))
def test_an_overwritten_tensor_shares_its_blocks(mount, disk, version):
    data = bytearray(samples.noise(16 * MIB + 5))
    m = mount(disk / "m.zt", f"create,zt={version}")
    (m / "first").write_bytes(b"1" * 100)
    (m / "w").write_bytes(data)
    m.unmount()
    before = free_space(disk)
    for offset in [0, 5 * MIB, 16 * MIB]:
        m = mount(disk / "m.zt", "rw")
        with open(m / "w", "r+b") as file:
            os.pwrite(file.fileno(), b"1234", offset)
        data[offset : offset + 4] = b"1234"
        m.unmount()
    assert before - free_space(disk) < 2 * MIB
    assert_same(upstream.contents(disk / "m.zt"), {"first": b"1" * 100, "w": data})


def test_the_kernels_copy_gives_damage_no_new_digest(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(DATA)
    m.unmount()
    samples.flip_byte("m.zt", stored_part()["blob"][0] + 500 * KIB)
    with fails_with(errno.EIO), open(mount("m.zt", "rw") / "w", "r+b") as file:
        file.write(b"1234")


@pytest.mark.parametrize("is_pending", [False, True])
@ONLY_LONG_IN_1_2
def test_naming_a_state_ends_a_fill(mount, version, is_pending):
    m = mount("m.zt", f"create,zt={version}")
    with start_filling(m) as file:
        if is_pending:
            file.truncate(0)
        os.mkdir(m / ".history/early")
        assert "digest" in stored_part()
        file.truncate(len(DATA))
        write_rows(file, range(ROWS))
    m.unmount()
    found = run("cat", "-o", "state=early,verify", "m.zt", "w", text=False).stdout
    assert_same({"early": found} | upstream.contents("m.zt"), {"early": first_rows(3), "w": DATA})


def test_appends_in_place_leave_earlier_states_alone(mount):
    def append(data):
        m = mount("m.zt", "create")
        with open(m / "w", "ab") as file:
            file.write(data)
        os.mkdir(m / ".history" / data.decode())
        m.unmount()

    for data in [b"a", b"b", b"c"]:
        append(data)
    run("revert", "m.zt", "b")
    append(b"d")
    m = mount("m.zt")
    found = [(m / ".history" / name / "w").read_bytes() for name in "abcd"]
    assert found == [b"a", b"ab", b"abc", b"abd"]
