"""W1 to W7 of tensormount-store(5), through real mounts. Power loss and failing calls are
simulated in tests/unit."""

import errno
import itertools
import os
import random
import resource
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import cbor2
import pytest
import xxhash
import ztensor

import samples
import upstream
from harness import (
    GIB,
    KIB,
    MIB,
    PROGRAM,
    detach,
    fails_with,
    refusal,
    run,
    set_type,
    sh,
    sha256,
    wait_until,
    xattr,
)
from random_edits import edit_until_killed

DATA = samples.weights(3 * MIB)


def make_container(mount, options, path="m.zt"):
    m = mount(path, options)
    (m / "old").write_bytes(DATA)
    os.setxattr(m, "user.note", b"kept")
    m.unmount()
    return path


def test_w1_no_edit_changes_nothing_and_an_edit_only_appends(mount, create):
    before = Path(make_container(mount, create)).read_bytes()
    times = os.stat("m.zt").st_mtime_ns
    m = mount("m.zt", create)
    sh(f"cd {m}; cat old >/dev/null; : >>old; chmod 600 old; mkdir d; sync . old")
    set_type(m / "old", dtype="u8")
    m.unmount()
    assert (Path("m.zt").read_bytes(), os.stat("m.zt").st_mtime_ns) == (before, times)

    m = mount("m.zt", create)
    sh(f"cd {m}; printf more >>old; printf x | dd of=old conv=notrunc status=none")
    sh(f"cd {m}; rm old; echo >new")
    m.unmount()
    assert Path("m.zt").read_bytes().startswith(before)
    assert samples.manifest_of("m.zt")["attributes"] == {"note": "kept"}


def test_w2_w3_kill_at_random_moments(mount, create, long):
    rng = random.Random(create)
    state, changes = {}, 0
    rounds = 200 if long else 15
    # On a busy machine many kills come before the first edit, so it may take more rounds.
    for number in range(5 * rounds):
        if number >= rounds and changes > rounds / 2:
            break
        m = mount("m.zt", create, "release" if number % 2 else "asan")
        before = dict(state)
        killer = threading.Timer(rng.uniform(0.002, 0.12), m.process.kill)
        killer.start()
        under_way = edit_until_killed(m, state, rng)
        killer.join()
        m.kill()
        if "1.2" in create:
            run("repair", "m.zt")
        found = upstream.contents("m.zt")
        is_expected = found in (state, under_way)
        assert is_expected, (number, sorted(found), sorted(state))
        state = found
        changes += state != before
        if number % 10 == 9:
            run("compact", "m.zt")
    assert changes > rounds / 2


def test_w3_a_change_is_in_the_file_when_its_call_returns(mount, create):
    m = mount("m.zt", create)
    (m / "w").write_bytes(b"1234")
    assert upstream.dense("m.zt") == {"w": ("u8", [4], b"1234")}
    set_type(m / "w", dtype="i16")
    assert upstream.dense("m.zt") == {"w": ("i16", [2], b"1234")}

    # The old bytes stay until the new ones are closed.
    with open(m / "w", "wb", buffering=0) as file:
        os.close(os.dup(file.fileno()))
        file.write(DATA)
        assert samples.manifest_of("m.zt")["objects"]["w"]["shape"] == [2]
    sh(f"printf 12 | dd of={m}/x conv=fsync status=none; rm {m}/w")
    m.kill()
    assert upstream.contents("m.zt") == {"x": b"12"}


def test_w3_the_file_is_complete_right_after_fusermount(mount):
    for number in range(20):
        m = mount("m.zt", "create")
        (m / f"w{number}").write_bytes(b"1234")
        subprocess.run(["fusermount3", "-u", m], check=True, timeout=30)
        while m.process.poll() is None:
            with ztensor.open("m.zt") as source:
                assert len(source) == number + 1
        m.wait_for_exit()


def test_w3_grouped_changes_arrive_by_themselves_or_at_fsync(mount):
    empty = {"shape": [0], "layout": "dense", "parts": {"data": {"blob": [4096, 0], "dtype": "u8"}}}
    m = mount(samples.write_zt2("m.zt", {"objects": {str(i): empty for i in range(4096)}}), "-w")
    (m / "by itself").write_bytes(b"1")
    wait_until(lambda: "by itself" in run("ls", "m.zt").stdout)
    with open(m / "synced", "wb", buffering=0) as file:
        file.write(b"2")
        os.fsync(file.fileno())
    m.kill()
    assert upstream.contents("m.zt")["synced"] == b"2"


def test_w5_a_full_disk(mount, small_disk, create):
    container = make_container(mount, create, small_disk / "m.zt")
    before = sha256(container)
    Path("large").write_bytes(samples.weights(20 * MIB))
    reader = mount(container)
    m = mount(container, create)
    for command in (
        "cat large > {}/new",
        "cp large {}/new",
        "cp large {}/old",
        "cat large >> {}/old",
    ):
        assert "No space left" in sh(command.format(m), status=1).stderr
        assert os.listdir(m) == ["old"] and not (m / "new").exists()
        assert (m / "old").stat().st_size == len(DATA) and (m / "old").read_bytes() == DATA
        assert upstream.contents(container) == {"old": DATA}
    assert "No space left" in m.errors()
    m.unmount()
    assert sha256(container) == before
    assert (reader / "old").read_bytes() == DATA

    m = mount(container, create)
    fd = os.open(m / "old", os.O_WRONLY | os.O_TRUNC)
    with fails_with(errno.ENOSPC):
        for _ in range(20):
            os.write(fd, DATA)
    for call in (lambda: os.write(fd, b"x"), lambda: os.close(os.dup(fd)), lambda: os.close(fd)):
        with fails_with(errno.ENOSPC):
            call()
    (m / "fits").write_bytes(DATA)
    m.unmount()
    assert upstream.contents(container) == {"old": DATA, "fits": DATA}


def test_w5_a_disk_without_a_free_byte_still_takes_renames_and_unmounts(mount, small_disk, create):
    m = mount(small_disk / "m.zt", create)
    (m / "a").write_bytes(DATA)
    (m / "b").write_bytes(b"b")
    sh(f"cat /dev/zero > {small_disk}/filler", status=1)
    with fails_with(errno.ENOSPC):
        (m / "c").write_bytes(samples.noise(10_000))
    sh(f"cd {m}; mv a z; rm b; sync .")
    assert m.unmount() == ""
    assert upstream.contents(m.source) == {"z": DATA}


def test_w5_unmount_fails_for_a_loss_that_nobody_heard_of(mount, small_disk):
    m = mount(small_disk / "m.zt", "create")
    sh(f"truncate -s 40M {m}/w")
    script = (
        f"import numpy as np; a = np.memmap('{m}/w', 'u1', 'r+'); a[:] = 1; import os; os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert "No space left" in m.unmount(status=1)
    # Upstream maps the file, and on tmpfs a hole that is mapped takes room.
    assert upstream.contents(shutil.copy(m.source, "copy.zt")) == {"w": bytes(40 * MIB)}


def test_w5_a_limit_on_file_size(mount):
    m = mount("m.zt", "create")
    resource.prlimit(m.process.pid, resource.RLIMIT_FSIZE, (5 * MIB, 5 * MIB))
    (m / "fits").write_bytes(DATA)
    with fails_with(errno.EFBIG):
        (m / "too large").write_bytes(DATA)
    m.unmount()
    assert upstream.contents("m.zt") == {"fits": DATA}


@pytest.mark.parametrize("interference", ["cp other m.zt", "mv other m.zt", "rm m.zt"])
def test_w5_a_file_that_others_have_taken_away_is_not_written(mount, interference):
    other = sha256(make_container(mount, "create", "other"))
    m = mount("m.zt", "create")
    (m / "w").write_bytes(b"1")
    sh(interference)
    with fails_with(errno.EIO):
        (m / "lost").write_bytes(DATA)
    assert "not all is saved" in m.unmount(status=1)
    assert not os.path.exists("m.zt") or sha256("m.zt") == other


def waste(path, alignment):
    """The share of a file that is neither its tensors, their alignment, nor its manifests."""
    manifest = samples.manifest_of(path)
    parts = [
        tensor.get("parts", tensor.get("components"))["data"]
        for tensor in manifest["objects"].values()
    ]
    sizes = [part["blob"][1] if "blob" in part else part["length"] for part in parts]
    needed = sum(-(-size // alignment) * alignment for size in sizes) + len(cbor2.dumps(manifest))
    # The last mount keeps the manifest that it started from, as a state.
    state = manifest["tensormount.history"]["states"][0]
    return os.path.getsize(path) / (needed + state["manifest"][1]) - 1


def alignment_of(create):
    return 64 if "1.2" in create else 4096


def test_w6_hundreds_of_syncs_leave_no_dead_manifests(mount, create, long):
    m = mount("m.zt", create)
    for number in range(3000 if long else 300):
        with open(m / f"step.{number}", "wb") as file:
            file.write(DATA[number : number + 5000])
            file.flush()
            os.fsync(file.fileno())
    assert m.meta("counters.json")["dead_bytes"] <= 4096
    # Also while it is mounted, and so after a kill, the disk holds just three of them.
    assert os.stat("m.zt").st_blocks * 512 < (number + 1) * (8192 + 6 * 200)
    m.kill()
    m = mount("m.zt", create)
    (m / "after the crash").write_bytes(b"1")
    m.unmount()
    assert waste("m.zt", alignment_of(create)) < 0.01


def test_w6_many_small_tensors_take_linear_work(mount, version, long):
    written = {}
    for count in (5000, 50_000 if long else 10_000):
        m = mount(f"{count}.zt", f"create,zt={version}", "release")
        for number in range(count):
            (m / f"layer.{number}").write_bytes(DATA[number : number + 10_000])
        written[count] = m.bytes_written()
        assert m.status("VmHWM") < 32 * MIB + count * KIB
        m.unmount()
        assert waste(f"{count}.zt", alignment_of(version)) < 0.01
        found = upstream.contents(f"{count}.zt")
        assert all(found[f"layer.{n}"] == DATA[n : n + 10_000] for n in range(count))
    assert (written[count] - written[5000]) / (count - 5000) < written[5000] / 5000


def test_w6_appends_take_linear_work_and_space(mount, create):
    m = mount("m.zt", create)
    for number, name in itertools.product(range(300), "ab"):
        with open(m / name, "ab") as file:
            file.write(DATA[number * 10_000 :][:10_000])
    assert m.bytes_written() < 4 * 6_000_000
    m.unmount()
    assert os.path.getsize("m.zt") < 5 * 6_000_000
    assert upstream.contents("m.zt") == dict.fromkeys("ab", DATA[:3_000_000])


def test_w6_a_large_tensor_is_written_once_in_bounded_memory(mount, create, long):
    size, piece = (8 * GIB if long else 192 * MIB), samples.weights(8 * MIB)
    m = mount("m.zt", f"{create},cache=16M", "release")
    digest = xxhash.xxh3_64()
    with open(m / "w", "wb", buffering=0) as file:
        for number in range(size // len(piece)):
            chunk = number.to_bytes(8, "big") + piece[8:]
            file.write(chunk)
            digest.update(chunk)
    stored = int(xattr(m / "w", "tensor.stored_size"))
    assert m.bytes_written() < stored + MIB
    read = xxhash.xxh3_64()
    with open(m / "w", "rb") as file:
        while chunk := file.read(8 * MIB):
            read.update(chunk)
    assert read.digest() == digest.digest()
    assert m.status("VmHWM") < (16 + 32) * MIB
    m.unmount()
    assert os.path.getsize("m.zt") < stored + 20 * KIB
    if "zt=2" in create:
        assert tuple(ztensor.verify("m.zt", deep=True)) == (1, 0)
    else:
        code = "print(ztensor.Reader(sys.argv[1]).read_numpy('w', copy=True).size)"
        assert int(upstream.in_1_2(code, "m.zt")) == size
    os.unlink("m.zt")


def test_w6_many_open_writers_stay_within_the_memory_bound(mount):
    m = mount("m.zt", "create,compress,cache=64M", "release")
    files = [open(m / f"w{number}", "wb", buffering=0) for number in range(200)]  # noqa: SIM115
    for at in range(0, 600 * KIB, 200 * KIB):
        for file in files:
            file.write(DATA[at : at + 200 * KIB])
    for file in files:
        file.close()
    assert m.status("VmHWM") < (64 + 32) * MIB
    m.unmount()
    assert set(upstream.contents("m.zt").values()) == {DATA[: 600 * KIB]}


def test_w7_a_second_writer_waits_and_is_refused(mount, tmp_path):
    first = mount("m.zt", "create")
    (first / "w").write_bytes(b"1")
    os.mkdir("second")
    for command in (["-o", "rw", "m.zt", "second"], ["compact", "m.zt"], ["repair", "m.zt"]):
        assert "another process is writing" in refusal(*command)

    waiting = subprocess.Popen([PROGRAM, "-w", "m.zt", "second"])
    try:
        time.sleep(0.3)
        subprocess.run(["fusermount3", "-u", first], check=True, timeout=30)
        assert waiting.wait(timeout=60) == 0
        assert Path("second/w").read_bytes() == b"1"
        run("unmount", "second")
    finally:
        detach(tmp_path / "second")


def test_w7_readers_keep_the_state_that_they_opened(mount, create):
    earlier = mount(make_container(mount, create), "io=direct")
    writer = mount("m.zt", create)
    (writer / "new").write_bytes(DATA[::-1])
    during = mount("m.zt", "io=direct")
    for finished in (False, True):
        if finished:
            writer.unmount()
            run("compact", "m.zt")
        else:
            sh(f"cd {writer}; printf more >>new; : >old; rm new; head -c 40M /dev/zero >large")
        assert (earlier / "old").read_bytes() == (during / "old").read_bytes() == DATA
        assert (during / "new").read_bytes() == DATA[::-1]


def test_w7_our_readers_always_get_in_beside_a_busy_writer(mount, version):
    def write():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            (m / f"w{number % 300}").write_bytes(b"busy")

    m = mount(make_container(mount, f"create,zt={version}"), "-w", "release")
    stop = threading.Event()
    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(40):
            assert run("cat", "m.zt", ".meta/attrs/note").stdout == "kept"
    finally:
        stop.set()
        writer.join()
