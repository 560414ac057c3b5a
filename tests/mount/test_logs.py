"""Logs: tensors whose shape starts with -1, and which grow by rows."""

import errno
import os
import random
import shutil
import struct
import threading
import time
from pathlib import Path

import cbor2
import pytest
import xxhash
import ztensor

import samples
import upstream
from harness import KIB, fails_with, run, set_type, sh, type_of, wait_until, xattr

WIDTH = 192
ROW = 4 * WIDTH


def rows(start, stop):
    """Each row is filled with its number."""
    return b"".join(struct.pack("<f", number) * WIDTH for number in range(start, stop))


def log_of(count):
    return ("f32", [count, WIDTH], rows(0, count))


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def make_log(path):
    path.touch()
    set_type(path, dtype="f32", shape=f"-1,{WIDTH}")
    return path


def stored_shape(path, name="log"):
    return samples.manifest_of(path)["objects"].get(name, {}).get("shape")


def place_of(path, name="log"):
    entry = samples.manifest_of(path)["objects"][name]
    part = entry.get("parts", entry.get("components"))["data"]
    return part["blob"][0] if "blob" in part else part["offset"]


def on_disk(path):
    return os.stat(path).st_blocks * 512


@pytest.fixture(
    params=["zt=2", "zt=2,compress", "zt=1.2", "zt=1.2,compress", "overlay", "overlay,compress"]
)
def writer(request, mount):
    """Mounts a container or an overlay, whose file is m.zt, for writing."""
    if request.param.startswith("zt"):
        return lambda build="asan": mount("m.zt", f"create,{request.param}", build)
    samples.write_safetensors("base.safetensors", [("frozen", "U8", [4], b"1234")])
    options = request.param.replace("overlay", "overlay=m.zt")
    return lambda build="asan": mount("base.safetensors", options, build)


# Of the tests that take seconds, these variants are left to the long run.
SLOW = pytest.mark.long(when=lambda writer: writer in ("zt=1.2", "overlay", "overlay,compress"))


@SLOW
def test_rows_that_are_each_closed_over_ten_mounts(writer):
    written = []
    for start in range(0, 10_000, 1000):
        m = writer("release")
        if start == 0:
            make_log(m / "log")
        for number in range(start, start + 1000):
            append(m / "log", rows(number, number + 1))
        written.append(m.bytes_written())
        assert type_of(m / "log") == ("f32", [start + 1000, WIDTH])
        assert xattr(m / "log", "tensor.encoding") == "raw"
        assert m.unmount() == ""
        assert on_disk("m.zt") <= 3 * (start + 1000) * ROW
    assert upstream.dense("m.zt") == {"log": log_of(10_000)}
    # Beyond the work of the first mount, there are only the moves to a larger room.
    assert sum(written) < 10 * written[0] + 1.5 * 10_000 * ROW


def test_logs_that_take_turns_stay_within_three_times_their_size(writer):
    for start in range(0, 600, 100):
        m = writer()
        for name in "abc" if start == 0 else "":
            make_log(m / name)
        for number in range(start, start + 100, 10):
            for name in "abc":
                append(m / name, rows(number, number + 10))
        m.kill() if start == 200 else m.unmount()
    assert upstream.dense("m.zt") == dict.fromkeys("abc", log_of(600))
    assert on_disk("m.zt") <= 3 * 3 * 600 * ROW


def test_a_log_grows_where_it_lies_and_a_reader_keeps_its_rows(mount, create):
    m = mount("m.zt", create)
    append(make_log(m / "log"), rows(0, 10))
    m.unmount()
    place, reader = place_of("m.zt"), mount("m.zt", "io=direct")
    # To the very end of its room, which lies just before the manifest.
    data = (rows(0, 100))[: 64 * KIB]
    m = mount("m.zt", create)
    set_type(m / "log", shape="-1")
    append(m / "log", data[10 * ROW :])
    assert (reader / "log").read_bytes() == rows(0, 10)
    m.unmount()
    assert (reader / "log").read_bytes() == rows(0, 10)
    assert upstream.dense("m.zt") == {"log": ("f32", [16 * KIB], data)}
    assert place_of("m.zt") == place


@pytest.mark.parametrize("shape", ["-1,6", "-1", "1,-1,2", "2,-1"])
def test_an_inferred_dimension_is_remembered_wherever_it_is(mount, version, shape):
    m = mount("m.zt", f"create,zt={version}")
    (m / "log").write_bytes(bytes(24))
    set_type(m / "log", dtype="f32", shape=shape)
    m.unmount()
    m = mount("m.zt", "rw")
    sh(f"cd {m}; mv log moved")
    m.unmount()
    run("compact", "m.zt")
    m = mount("m.zt", "rw")
    set_type(m / "moved", dtype="i16")
    append(m / "moved", bytes(24))
    assert m.unmount() == ""
    expected = {"-1,6": [4, 6], "-1": [24], "1,-1,2": [1, 12, 2], "2,-1": [2, 12]}[shape]
    assert upstream.dense("m.zt") == {"moved": ("i16", expected, bytes(48))}


def test_a_tensor_of_the_base_becomes_a_log(mount):
    samples.write_safetensors("base.safetensors", [("log", "F32", [2, WIDTH], rows(0, 2))])
    m = mount("base.safetensors", "overlay=m.zt")
    set_type(m / "log", shape=f"-1,{WIDTH}")
    m.unmount()
    m = mount("base.safetensors", "overlay=m.zt")
    with open(m / "log", "ab", buffering=0) as file:
        file.write(rows(2, 5))
        wait_until(lambda: stored_shape("m.zt") == [5, WIDTH])
    m.unmount()
    assert upstream.dense("m.zt") == {"log": log_of(5)}


@SLOW
def test_whole_rows_are_committed_while_it_stays_open(writer):
    m = writer()
    data = rows(0, 400)
    with open(m / "log", "wb", buffering=0) as file:
        set_type(file.fileno(), dtype="f32", shape=f"-1,{WIDTH}")
        for end in (ROW + 5, 3 * ROW, 399 * ROW + 1):
            file.write(data[file.tell() : end])
            wait_until(lambda count=end // ROW: stored_shape("m.zt") == [count, WIDTH])
            sh("true")  # which closes the descriptor that it inherits
            assert upstream.dense("m.zt") == {"log": log_of(end // ROW)}
            assert (m / "log").read_bytes() == data[:end]
        file.write(data[file.tell() :])
    assert m.unmount() == ""
    assert upstream.dense("m.zt") == {"log": log_of(400)}


def test_other_changes_wait_for_the_close(mount):
    m = mount("m.zt", "create")
    names = ["sized", "overwritten", "emptied", "fixed", "log"]
    for name in names:
        append(make_log(m / name), rows(0, 2))
    set_type(m / "fixed", shape=f"2,{WIDTH}")
    files = {name: os.open(m / name, os.O_WRONLY) for name in names}
    os.ftruncate(files["sized"], 9 * ROW)
    os.pwrite(files["overwritten"], rows(7, 10), 0)
    os.ftruncate(files["emptied"], 0)
    os.pwrite(files["fixed"], rows(2, 3), 2 * ROW)
    # Once this one has had two commits, the others' would have come too.
    for count in (3, 4):
        os.pwrite(files["log"], rows(count - 1, count), (count - 1) * ROW)
        wait_until(lambda count=count: stored_shape("m.zt") == [count, WIDTH])
    assert upstream.dense("m.zt") == dict.fromkeys(names, log_of(2)) | {"log": log_of(4)}
    for descriptor in files.values():
        os.close(descriptor)
    m.unmount()
    assert upstream.contents("m.zt") == {
        "sized": rows(0, 2) + bytes(7 * ROW),
        "overwritten": rows(7, 10),
        "emptied": b"",
        "fixed": rows(0, 3),
        "log": rows(0, 4),
    }


class Appender(threading.Thread):
    """Writes rows in pieces of any size through one descriptor, until a write fails."""

    def __init__(self, path, rng):
        super().__init__()
        self.descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self.size, self.rng = os.fstat(self.descriptor).st_size, rng
        self.history = [(0, self.size)]
        self.start()

    def run(self):
        try:
            while True:
                first, skip = divmod(self.size, ROW)
                piece = rows(first, first + 5)[skip:][: self.rng.randrange(1, 4 * ROW)]
                self.size += os.write(self.descriptor, piece)
                self.history.append((time.monotonic(), self.size))
                time.sleep(0.001)
        except OSError:
            os.closerange(self.descriptor, self.descriptor + 1)

    def rows_before(self, moment):
        return max(size for when, size in self.history if when <= moment) // ROW


def stored_rows():
    found = upstream.dense("m.zt")["log"]
    assert found == log_of(found[1][0])
    return found[1][0]


@SLOW
def test_a_kill_costs_at_most_the_last_second(writer, long):
    rng = random.Random(1)
    for number in range(30 if long else 3):
        m = writer()
        if number == 0:
            make_log(m / "log")
        appender = Appender(m / "log", rng)
        time.sleep(rng.uniform(1.1, 1.4) if number % 3 == 1 else rng.uniform(0, 0.6))
        killed = time.monotonic()
        m.kill()
        appender.join()
        if Path("m.zt").read_bytes().startswith(b"ZTEN"):
            run("repair", "m.zt")
        # A write may have arrived whose answer did not.
        assert appender.rows_before(killed - 1) <= stored_rows() <= appender.size // ROW + 4


def test_sigterm_loses_no_whole_row(writer):
    m = writer("tsan")
    appender = Appender(make_log(m / "log"), random.Random(2))
    time.sleep(0.4)
    m.process.terminate()
    m.wait_for_exit(m.process.wait(60))
    appender.join()
    assert appender.size // ROW <= stored_rows() <= appender.size // ROW + 4


@pytest.mark.parametrize("rest", [0, 5])
def test_sigterm_reports_an_incomplete_row(mount, rest):
    m = mount("m.zt", "create")
    descriptor = os.open(make_log(m / "log"), os.O_WRONLY)
    os.write(descriptor, rows(0, 3) + bytes(rest))
    m.process.terminate()
    m.wait_for_exit(1 if rest else 0)
    os.closerange(descriptor, descriptor + 1)
    assert ("still being written" in m.log.read_text()) == bool(rest)
    assert stored_rows() == 3


def test_a_row_that_is_closed_half_way_can_be_finished_in_the_next_mount(mount, create):
    m = mount("m.zt", create)
    append(make_log(m / "log"), rows(0, 3)[:-8])
    assert "do not fit" in m.unmount(status=1)
    place = place_of("m.zt")
    m = mount("m.zt", create)
    append(m / "log", rows(0, 3)[-8:])
    assert m.unmount() == ""
    assert (stored_rows(), place_of("m.zt")) == (3, place)


def test_linked_logs_grow_apart(writer):
    m = writer()
    append(make_log(m / "log"), rows(0, 3))
    m.unmount()
    m = writer()
    os.link(m / "log", m / "link")
    m.unmount()
    m = writer()
    append(m / "link", rows(7, 8))
    append(m / "log", rows(3, 5))
    m.unmount()
    assert upstream.contents("m.zt") == {"log": rows(0, 5), "link": rows(0, 3) + rows(7, 8)}


@SLOW
def test_random_edits_of_logs_match_a_model(writer, long):
    rng, m = random.Random(3), writer()
    model = {name: b"" for name in "abc" if make_log(m / name)}
    for _ in range(3000 if long else 120):
        name, other = rng.sample(sorted(model), 2)
        data = rng.randbytes(ROW) * rng.choice([1, 2, 30, 400])
        at = rng.randrange(len(model[name]) // ROW + 1) * ROW
        action = rng.choice([*["append"] * 8, "cut", "patch", "replace", "link", "swap", "remount"])
        if action == "append":
            split = rng.randrange(len(data))
            append(m / name, data[:split])
            append(m / name, data[split:])
            model[name] += data
        elif action == "cut":
            os.truncate(m / name, at)
            model[name] = model[name][:at]
        elif action == "patch":
            with open(m / name, "r+b") as file:
                os.pwrite(file.fileno(), data, at)
            model[name] = model[name][:at] + data + model[name][at + len(data) :]
        elif action == "replace":
            (m / name).write_bytes(data)
            model[name] = data
        elif action == "link":
            os.unlink(m / other)
            os.link(m / name, m / other)
            model[other] = model[name]
        elif action == "swap":
            for old, new in ((name, "t"), (other, name), ("t", other)):
                os.rename(m / old, m / new)
            model[name], model[other] = model[other], model[name]
        else:
            times = {name: (m / name).stat().st_mtime_ns for name in model}
            rng.choice([m.kill, m.unmount])()
            if rng.random() < 0.3:
                run("compact", "m.zt")
            m = writer()
            assert {name: (m / name).stat().st_mtime_ns for name in model} == times
        assert (m / name).read_bytes() == model[name]
        assert xattr(m / name, "tensor.encoding") == "raw"
    assert m.unmount() == ""
    assert upstream.dense("m.zt") == {
        name: ("f32", [len(data) // ROW, WIDTH], data) for name, data in model.items()
    }


def test_damage_gets_no_new_digest_from_an_append(mount, create):
    m = mount("m.zt", create)
    append(make_log(m / "log"), rows(0, 500))
    m.unmount()
    samples.flip_byte("m.zt", place_of("m.zt") + 1000)
    before = Path("m.zt").read_bytes()
    m = mount("m.zt", create)
    with fails_with(errno.EIO):
        append(m / "log", rows(500, 501))
    m.unmount()
    assert Path("m.zt").read_bytes() == before


def test_a_full_disk_keeps_the_rows_that_were_committed(mount, small_disk):
    m = mount(small_disk / "m.zt", "create")
    append(make_log(m / "log"), rows(0, 6000))
    m.unmount()
    m = mount(small_disk / "m.zt", "rw")
    sh(f"head -c 5M /dev/zero > {small_disk}/filler")
    with fails_with(errno.ENOSPC):
        append(m / "log", rows(6000, 12_000))
    os.unlink(small_disk / "filler")
    count = (m / "log").stat().st_size // ROW
    append(m / "log", rows(count, 12_000))
    assert m.unmount() == ""
    shutil.copy(small_disk / "m.zt", "m.zt")
    assert stored_rows() == 12_000


def status_for(manifest, reserved):
    """A sealed status, as tensormount-store(5) defines it, that gives `log` this much room."""

    def chain(seed, *items):
        for item in items:
            data = item.encode() if isinstance(item, str) else struct.pack("<Q", item)
            seed = xxhash.xxh3_64_intdigest(data, seed)
        return seed

    offset, size = manifest["objects"]["log"]["parts"]["data"]["blob"]
    fingerprint = chain(chain(0, "data", "u8", size, offset, ""), "dense", size, "log")
    objects = cbor2.dumps(manifest["objects"], canonical=True)
    seal = xxhash.xxh3_64_intdigest(objects, xxhash.xxh3_64_intdigest(b""))
    return struct.pack("<8Q", seal, 1, 1, 1, 0, fingerprint, 7, reserved << 8 | 1)


@pytest.mark.parametrize(
    ("guest", "reserved", "is_sealed", "is_used"),
    [
        (16384, 12288, True, True),
        (16384, 12288, False, False),
        (16384, 12000, True, False),
        (8192, 12288, True, False),
        (4096, 12288, True, False),
        (None, 24576, True, False),
        (None, 2**56 - 4096, True, False),
    ],
)
def test_reserved_room_is_used_only_if_it_is_free(mount, guest, reserved, is_sealed, is_used):
    def flat(offset):
        part = {"dtype": "u8", "blob": [offset, 5]}
        return {"shape": [5], "layout": "dense", "parts": {"data": part}}

    manifest = {"objects": {"log": flat(4096)} | ({"guest": flat(guest)} if guest else {})}
    manifest["tensormount.status"] = status_for(manifest, reserved)
    if not is_sealed:
        manifest["attributes"] = {"edited": "by another program"}
    before = upstream.contents(samples.write_zt2("m.zt", manifest, [b"12345"] * 5))
    m = mount("m.zt", "rw")
    assert (m / "log").stat().st_mtime_ns == 7
    append(m / "log", rows(0, 10))
    m.unmount()
    assert upstream.contents("m.zt") == before | {"log": b"12345" + rows(0, 10)}
    assert (place_of("m.zt") == 4096) == is_used


def test_upstream_appends_beside_a_log(mount):
    m = mount("m.zt", "create")
    append(make_log(m / "log"), rows(0, 2))
    m.unmount()
    with ztensor.Writer("m.zt", canonical=False, append=True) as upstream_writer:
        upstream_writer.add("guest", b"\0\1\2", shape=[3], dtype="u8")
    m = mount("m.zt", "rw")
    append(m / "log", rows(2, 20))
    m.unmount()
    assert upstream.dense("m.zt") == {"log": log_of(20), "guest": ("u8", [3], b"\0\1\2")}


def test_convert_packs_a_log_and_records_nothing_of_it(mount):
    m = mount("m.zt", "create,compress")
    append(make_log(m / "log"), rows(0, 500))
    assert [name for name in os.listxattr(m / "log") if "user.tensor." not in name] == []
    assert os.listxattr(m) == ["user.tensor.format"]
    m.unmount()
    run("convert", "m.zt", "packed.zt", "-o", "compress")
    assert on_disk("packed.zt") < 500 * ROW / 2
    assert upstream.dense("packed.zt") == {"log": log_of(500)}

    run("convert", "m.zt", "canonical.zt")
    with ztensor.Writer("upstream.zt") as upstream_writer:
        upstream_writer.add("log", rows(0, 500), shape=[500, WIDTH], dtype="f32")
    sh("cmp canonical.zt upstream.zt")
    run("diff", "m.zt", "upstream.zt")
