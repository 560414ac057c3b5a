"""-o follow: a read-only mount that shows each new state of a zTensor file."""

import errno
import gzip
import itertools
import json
import mmap
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import ztensor

import samples
import upstream
from harness import (
    KIB,
    MIB,
    detach,
    fails_with,
    run,
    set_type,
    tensors_of,
    type_of,
    wait_until,
    xattr,
)

# 3,000 bytes, so that rows end within pages.
WIDTH = 750
ROW = 4 * WIDTH
DATA = samples.noise(300 * KIB)


def rows(start, stop):
    """No row has a zero, and each says where it belongs."""
    return np.repeat(np.arange(start + 1, stop + 1, dtype="<f4"), WIDTH).tobytes()


def start_log(path, count=1):
    path.write_bytes(rows(0, count))
    set_type(path, dtype="f32", shape=f"[-1,{WIDTH}]")


def append(path, start, stop):
    with open(path, "ab") as log:
        log.write(rows(start, stop))


def catch_up(writer, reader, counter=itertools.count()):  # noqa: B008
    """Returns once the reader shows all that the writer has done."""
    step = str(next(counter))
    os.setxattr(writer, "user.step", step.encode())
    wait_until(lambda: "user.step" in os.listxattr(reader) and xattr(reader, "step") == step)


def whole(file):
    return os.pread(file.fileno(), 64 * MIB, 0)


def descriptors_of(mounted, name):
    links = []
    for entry in Path(f"/proc/{mounted.process.pid}/fd").iterdir():
        try:
            links.append(os.readlink(entry))
        except FileNotFoundError:
            continue
    return [link for link in links if name in link]


def write_upstream(path, append=False, **arrays):
    with ztensor.Writer(path, canonical=False, append=append) as writer:
        for name, array in arrays.items():
            writer.add(name, array.astype("<f4").tobytes(), array.shape, "f32")


@pytest.mark.parametrize("create", ["create", "create,zt=1.2,compress"])
def test_every_kind_of_change_shows(mount, create):
    writer = mount("m.zt", create)
    (writer / "dir").mkdir()
    for name in ["removed", "renamed", "retyped", "replaced", "same", "dir/a", "to_dir"]:
        (writer / name).write_bytes(name.encode() * 4096)
    reader = mount("m.zt", "follow")
    # Whatever the kernel can cache, it has.
    assert tensors_of(reader) == tensors_of(writer)
    assert not (reader / "added").exists() and not (reader / ".meta/attrs/lr").exists()
    for view in ["model.safetensors", "npy/retyped.npy", "npy/replaced.npy"]:
        (reader / ".as" / view).read_bytes()
    before = (reader / "same").stat()

    (writer / "added").write_bytes(DATA)
    (writer / "removed").unlink()
    (writer / "renamed").rename(writer / "new_name")
    set_type(writer / "retyped", dtype="f32", shape="[7,1024]")
    (writer / "replaced").write_bytes(b"REPLACED" * 4096)
    os.setxattr(writer / "replaced", "user.note", b"second")
    shutil.rmtree(writer / "dir")
    (writer / "dir").write_bytes(b"a file now")
    (writer / "to_dir").unlink()
    (writer / "to_dir").mkdir()
    (writer / "to_dir/b").write_bytes(b"b")
    (writer / ".meta/attrs/lr").write_text("0.5")
    catch_up(writer, reader)

    expected = upstream.dense("m.zt")
    assert tensors_of(reader) == {name: (t, list(s), b) for name, (t, s, b) in expected.items()}
    assert sorted(os.listdir(reader)) == sorted(os.listdir(writer))
    assert not (reader / "removed").exists() and not (reader / "renamed").exists()
    assert xattr(reader / "replaced", "note") == "second"
    assert (reader / ".meta/attrs/lr").read_text() == (writer / ".meta/attrs/lr").read_text()
    loaded = safetensors.numpy.load_file(reader / ".as/model.safetensors")
    assert {name: array.tobytes() for name, array in loaded.items()} == upstream.contents("m.zt")
    assert np.load(reader / ".as/npy/retyped.npy").shape == (7, 1024)
    assert np.load(reader / ".as/npy/replaced.npy").tobytes() == b"REPLACED" * 4096
    assert os.statvfs(reader).f_files == len(expected)
    after = (reader / "same").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert (reader / "replaced").stat().st_mtime_ns == (writer / "replaced").stat().st_mtime_ns
    os.utime(writer / "same", (5, 5))
    wait_until(lambda: (reader / "same").stat().st_mtime == 5)
    with fails_with(errno.EROFS):
        (reader / "added").write_bytes(b"")
    assert reader.errors() == ""


@pytest.mark.parametrize("io", ["cached", "direct"])
@pytest.mark.pairwise
def test_an_open_file_sees_new_rows_and_otherwise_keeps_its_bytes(mount, create, io):
    writer = mount("m.zt", create)
    for name in ["log", "rotated", "cut", "replaced", "longer", "removed", "linked"]:
        start_log(writer / name, 3)
    os.link(writer / "linked", writer / "link")
    reader = mount("m.zt", f"follow,io={io}")
    names = [*os.listdir(reader), ".as/model.safetensors", ".as/npy/log.npy"]
    files = {name: open(reader / name, "rb", buffering=0) for name in names}  # noqa: SIM115
    expected = {name: (reader / name).read_bytes() for name in names}
    mapping = mmap.mmap(files["replaced"].fileno(), 0, prot=mmap.PROT_READ)

    (writer / "rotated").rename(writer / "rotated.1")
    start_log(writer / "rotated", 9)
    os.truncate(writer / "cut", ROW)
    (writer / "replaced").write_bytes(rows(5, 8))
    (writer / "longer").write_bytes(rows(1, 9))
    (writer / "removed").unlink()
    (writer / "linked").unlink()
    catch_up(writer, reader)
    for stop in (4, 5):
        for name in ["log", "rotated.1", "link"]:
            append(writer / name, stop - 1, stop)
        append(writer / "cut", 40 + stop, 43 + stop)
        catch_up(writer, reader)
        expected |= dict.fromkeys(["log", "rotated", "link"], rows(0, stop))
        assert {name: whole(file) for name, file in files.items()} == expected
        assert type_of(files["log"].fileno()) == ("f32", [stop, WIDTH])
        assert os.fstat(files["log"].fileno()).st_size == stop * ROW
    assert mapping[:] == rows(0, 3)
    assert tensors_of(reader) == tensors_of(writer)

    writer.unmount()
    assert {name: whole(file) for name, file in files.items()} == expected
    mapping.close()
    for file in files.values():
        file.close()


@pytest.mark.parametrize("between", ["nothing", "unmount", "kill"])
def test_a_log_that_is_cut_and_regrown_between_two_states_is_another_file(mount, between):
    writer = mount("m.zt", "create")
    start_log(writer / "log")
    for count in range(1, 6):
        append(writer / "log", count, count + 1)
    reader = mount("m.zt", "follow,io=direct")
    with open(reader / "log", "rb") as log:
        assert whole(log) == rows(0, 6)
        reader.process.send_signal(signal.SIGSTOP)
        try:
            os.truncate(writer / "log", 2 * ROW)
            if between != "nothing":
                getattr(writer, between)()
                writer = mount("m.zt", "rw")
            append(writer / "log", 20, 25)
        finally:
            reader.process.send_signal(signal.SIGCONT)
        catch_up(writer, reader)
        assert whole(log) == rows(0, 6)
    assert (reader / "log").read_bytes() == rows(0, 2) + rows(20, 25)


def watch_log(path, is_done, reopens):
    """Checks all that it can read until it is done, and returns the counts of rows that it saw."""
    counts = [0]
    with open(path, "rb", buffering=0) as file:
        while not is_done(counts[-1]):
            data = path.read_bytes() if reopens else whole(file)
            count = len(data) // ROW
            assert data == rows(0, count) and count >= counts[-1]
            assert os.stat(path if reopens else file.fileno()).st_size >= len(data)
            if count > counts[-1]:
                counts.append(count)
            time.sleep(0.005)
    return counts


@pytest.mark.parametrize(
    ("create", "build"), [("create,compress", "asan"), ("create,zt=1.2", "tsan")]
)
def test_readers_see_whole_rows_in_order_while_writers_come_and_go(mount, create, build, long):
    writer = mount("m.zt", create)
    start_log(writer / "log")
    writer.unmount()
    reader = mount("m.zt", "follow", build)
    chance = random.Random(create)
    count, last, deadline = 1, [], time.monotonic() + 200

    def is_done(seen):
        assert time.monotonic() < deadline
        return last == [seen]

    with ThreadPoolExecutor() as pool, open("tailed", "wb") as tailed:
        tail = subprocess.Popen(["tail", "-s0.02", "-c+1", "-f", reader / "log"], stdout=tailed)
        watchers = [pool.submit(watch_log, reader / "log", is_done, again) for again in (0, 1)]
        try:
            for ending in ["kill", "unmount", "kill", "compact"] * (10 if long else 1):
                writer = mount("m.zt", "rw" + ",compress" * ("compress" in create))
                for _ in range(12):
                    added = chance.randint(1, 20)
                    append(writer / "log", count, count + added)
                    count += added
                    (writer / "other").write_bytes(chance.randbytes(chance.randint(1, 9000)))
                    time.sleep(chance.random() / 50)
                writer.kill() if ending == "kill" else writer.unmount()
                if ending == "compact":
                    run("compact", "m.zt")
            wait_until(lambda: os.path.getsize("tailed") >= count * ROW)
        finally:
            last.append(count)
            tail.kill()
            tail.wait()
        assert all(len(watcher.result()) > 3 for watcher in watchers)
    assert Path("tailed").read_bytes() == rows(0, count) == upstream.contents("m.zt")["log"]


def test_a_writer_that_never_closes_shows_only_whole_rows(mount):
    writer = mount("m.zt", "create")
    start_log(writer / "log")
    reader = mount("m.zt", "follow")
    stop, deadline = threading.Event(), time.monotonic() + 60

    def write_in_odd_pieces():
        with open(writer / "log", "ab", buffering=0) as log:
            pending, count = b"", 1
            while not stop.wait(0.005):
                pending += rows(count, count + 1)
                count += 1
                log.write(pending[:-7])
                pending = pending[-7:]
            log.write(pending)

    seen = set()

    def has_seen_enough(count):
        seen.add(count)
        assert time.monotonic() < deadline
        return len(seen) > 3

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write_in_odd_pieces)
        try:
            watch_log(reader / "log", has_seen_enough, reopens=False)
        finally:
            stop.set()
        writing.result()


def test_following_a_long_log_reads_only_its_new_rows(mount):
    count = 16 * MIB // ROW
    writer = mount("m.zt", "create")
    start_log(writer / "log", count)
    reader = mount("m.zt", "follow")
    with open(reader / "log", "rb", buffering=0) as log:
        for step in range(10):
            if step == 3:
                before = reader.io_count("rchar")
            append(writer / "log", count, count + 1)
            catch_up(writer, reader)
            assert os.pread(log.fileno(), MIB, count * ROW) == rows(count, count + 1)
            count += 1
        assert reader.io_count("rchar") - before < count * ROW

        # New rows are still checked.
        append(writer / "log", count, count + 1)
        catch_up(writer, reader)
        with open("m.zt", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as stored:
            offset = stored.rfind(rows(count, count + 1))
        samples.flip_byte("m.zt", offset + 1000)
        with fails_with(errno.EIO):
            os.pread(log.fileno(), MIB, count * ROW)
    writer.kill()


def test_upstream_appends_and_other_files_take_its_place(mount):
    first, second = np.arange(5000, dtype="f4"), np.arange(9000, dtype="f4")
    write_upstream("one.zt", log=first, other=first + 1)
    os.symlink("one.zt", "m.zt")
    reader = mount("m.zt", "follow,io=direct")
    with open(reader / "log", "rb") as log, open(reader / "other", "rb") as other:
        write_upstream("one.zt", append=True, more=second)
        wait_until((reader / "more").exists)
        assert (reader / "more").read_bytes() == second.tobytes()

        os.mkdir("run2")
        write_upstream("run2/two.zt", log=second, other=first + 2)
        os.symlink("run2/two.zt", "next")
        os.rename("next", "m.zt")
        wait_until(lambda: not (reader / "more").exists())
        assert (whole(log), whole(other)) == (second.tobytes(), (first + 1).tobytes())
        assert (reader / "other").read_bytes() == (first + 2).tobytes()

        # The old bytes of `other` are gone with this, but not those of `log`.
        write_upstream("three.zt", other=second + 3, log=np.arange(9500, dtype="f4"), third=first)
        for name in ["one.zt", "run2/two.zt"]:
            shutil.copyfile("three.zt", name)
        wait_until((reader / "third").exists)
        assert whole(log) == np.arange(9500, dtype="f4").tobytes()
        with fails_with(errno.EIO):
            whole(other)
    wait_until(lambda: not descriptors_of(reader, "one.zt"))


def test_a_twin_without_digests_is_told_by_its_bytes(mount):
    def replace(**blobs):
        objects, data = {}, b""
        for name, blob in blobs.items():
            part = {"dtype": "u8", "offset": 64 + len(data), "length": len(blob)}
            objects[name] = {"shape": [len(blob)], "format": "dense", "components": {"data": part}}
            data += blob
        samples.write_zt12("next.zt", {"version": "1.2.0", "objects": objects}, data)
        os.rename("next.zt", "m.zt")

    twin = DATA[:-1] + b"!"
    replace(grows=DATA, changes=DATA, closed=DATA)
    reader = mount("m.zt", "follow")
    assert (reader / "closed").read_bytes() == DATA
    with open(reader / "grows", "rb") as grows, open(reader / "changes", "rb") as changes:
        replace(grows=DATA + twin, changes=twin + DATA, closed=twin, new=DATA)
        wait_until((reader / "new").exists)
        assert (whole(grows), whole(changes)) == (DATA + twin, DATA)
    assert (reader / "closed").read_bytes() == twin


@pytest.mark.parametrize("trouble", ["deleted", "torn", "another format"])
def test_the_last_state_stays_until_there_is_another(mount, trouble):
    array = np.arange(9, dtype="f4")
    write_upstream("m.zt", a=array)
    reader = mount("m.zt", "follow")
    if trouble == "deleted":
        os.unlink("m.zt")
    elif trouble == "torn":
        with open("m.zt", "ab") as file:
            file.write(DATA)
    else:
        safetensors.numpy.save_file({"b": array}, "next")
        os.rename("next", "m.zt")
    wait_until(lambda: "shows the last state" in reader.errors())
    assert os.listdir(reader) == ["a"] and (reader / "a").read_bytes() == array.tobytes()
    write_upstream("next.zt", c=array)
    os.rename("next.zt", "m.zt")
    wait_until(lambda: os.listdir(reader) == ["c"])
    assert reader.errors().count("shows the last state") == 1


def test_the_options_apply_to_every_state(mount):
    writer = mount("m.zt", "create")
    start_log(writer / "run.a.log")
    start_log(writer / "elsewhere.log")
    reader = mount("m.zt", "follow,tree,subdir=run,only=*log,dtype=f16,verify")

    def halves(count):
        return np.frombuffer(rows(0, count), "<f4").astype("<f2").tobytes()

    with open(reader / "a/log", "rb") as log:
        assert whole(log) == halves(1)
        append(writer / "run.a.log", 1, 4)
        start_log(writer / "run.b.log", 2)
        start_log(writer / "run.b.weights")
        wait_until(lambda: os.fstat(log.fileno()).st_size == len(halves(4)))
        wait_until(lambda: tensors_of(reader).get("b.log", ())[:1] == ("f16",))
        assert whole(log) == halves(4)
        assert os.listdir(reader / "b") == ["log"] and (reader / "b/log").read_bytes() == halves(2)

        # The same stored bytes, but other values.
        set_type(writer / "run.a.log", dtype="bf16", shape=f"[4,{2 * WIDTH}]")
        wait_until(lambda: (reader / "a/log").stat().st_size == 2 * len(halves(4)))
        assert whole(log) == halves(4)
    for name in ["run.a.log", "run.b.log"]:
        (writer / name).unlink()
    wait_until(lambda: os.listdir(reader) == [])


def test_a_tensor_that_cannot_be_read_is_named_once(mount):
    def replace(*names):
        part = {"dtype": "u8", "blob": [4096, 4], "encoding": "x.future/1", "decoded_length": 4}
        entry = {"shape": [4], "layout": "dense", "parts": {"data": part}}
        samples.write_zt2("next.zt", {"objects": dict.fromkeys(names, entry)}, [b"1234"])
        os.rename("next.zt", "m.zt")

    replace("a", "b")
    reader = mount("m.zt", "follow")
    replace("a", "b", "c")
    wait_until((reader / "c").exists)
    assert [reader.errors().count(f"'{name}'") for name in "abc"] == [1, 1, 1]


def test_a_listing_that_spans_states_has_each_lasting_name_once(mount):
    def replace(names, value):
        write_upstream("next.zt", **{name: np.full(2, value, "f4") for name in names})
        os.rename("next.zt", "m.zt")

    names = [f"{number:04}" + "x" * 100 for number in range(1000)]
    replace(names, 1)
    reader = mount("m.zt", "follow")
    with os.scandir(reader) as entries:
        seen = [next(entries).name]
        replace(["!", *names[1::2]], 2)
        wait_until((reader / "!").exists)
        seen += [entry.name for entry in entries]
    assert len(seen) == len(set(seen)) and set(seen) >= set(names[1::2])


def test_old_states_are_let_go(mount, long):
    writer = mount("m.zt", "create")
    start_log(writer / "log", 30)
    (writer / "fixed").write_bytes(DATA)
    reader = mount("m.zt", "follow")
    with open(reader / "log", "rb") as log, open(reader / "fixed", "rb") as fixed:
        for step in range(1000 if long else 20):
            append(writer / "log", 30 + step, 31 + step)
            (writer / f"d{step}").mkdir()
            (writer / f"d{step}/w").write_bytes(DATA)
            if step:
                shutil.rmtree(writer / f"d{step - 1}")
            catch_up(writer, reader)
            assert (whole(log), whole(fixed)) == (rows(0, 31 + step), DATA)
            assert (reader / f"d{step}/w").read_bytes() == DATA
            assert np.load(reader / f".as/npy/d{step}/w.npy").tobytes() == DATA
            assert len(json.loads((reader / ".meta/index.json").read_text())["tensors"]) == 3
        wait_until(lambda: len(descriptors_of(reader, "m.zt")) == 1)
        writer.unmount()
        run("compact", "m.zt")
        wait_until(lambda: descriptors_of(reader, "m.zt") == [os.path.abspath("m.zt")])


def test_a_daemon_in_the_background_follows_a_relative_path():
    write_upstream("m.zt", a=np.zeros(1))
    os.mkdir("mnt")
    try:
        run("-o", "follow", "m.zt", "mnt")
        write_upstream("next.zt", b=np.zeros(1))
        os.rename("next.zt", "m.zt")
        wait_until(lambda: os.listdir("mnt") == ["b"])
        run("unmount", "mnt")
    finally:
        detach(os.path.abspath("mnt"))


def test_what_cannot_be_followed_is_refused():
    for directory in ["mnt", "folder"]:
        os.mkdir(directory)
    for name in ["m.zt", "mnt/hidden.zt", "folder/model.zt"]:
        write_upstream(name, a=np.zeros(1))
    safetensors.numpy.save_file({"a": np.zeros(1)}, "m.safetensors")
    Path("m.zt.gz").write_bytes(gzip.compress(Path("m.zt").read_bytes()))
    for source, options, why in [
        ("m.safetensors", [], "needs a zTensor file, not safetensors"),
        ("m.zt.gz", [], "inside gzip"),
        ("folder", [], "not a directory"),
        ("folder", ["-o", "model"], "not a directory"),
        ("https://", [], "needs a local file"),
        ("missing.zt", [], "No such file"),
        ("mnt/hidden.zt", [], "leads into the mount"),
        ("m.zt", ["-w"], "cannot be written"),
        ("m.zt", ["-o", "create"], "cannot be written"),
        ("m.zt", ["-o", "overlay=edits.zt"], "'overlay'"),
        ("m.zt", ["-o", "files=folder"], "'files'"),
        ("m.zt", ["-o", "only=b"], "only=b"),
        ("m.zt", ["-o", "subdir=b"], "no directory 'b'"),
    ]:
        status = 2 if why.startswith(("cannot be", "'")) else 1
        assert why in run("-f", "-o", "follow", *options, source, "mnt", status=status).stderr
    assert not os.path.exists("edits.zt")
