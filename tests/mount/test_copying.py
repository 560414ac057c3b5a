"""copy_file_range within a mount, which cp and cat use."""

import errno
import os
import platform
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import samples
import upstream
from harness import GIB, KIB, MIB, fails_with, run, set_type, sh, type_of

DATA = samples.weights(2 * MIB)
OLD = samples.noise(100 * KIB)


@contextmanager
def pair(source, target, flags=0):
    with open(source, "rb") as reader:
        writer = os.open(target, os.O_RDWR | os.O_CREAT | flags, 0o644)
        try:
            yield reader.fileno(), writer
        finally:
            os.close(writer)


def disk_use(path):
    return os.stat(path).st_blocks * 512


def test_cp_shares_the_stored_bytes(mount, create):
    m = mount("m.zt", create)
    (m / "w").write_bytes(DATA)
    set_type(m / "w", dtype="bf16", shape=[1024, 1024])
    (m / "typed").write_bytes(bytes(len(DATA)))
    set_type(m / "typed", dtype="f32", shape=[512, 1024])
    sh(f"sync {m}")
    before = disk_use("m.zt")
    sh(f"cd {m}; timeout 60 sh -c 'cp w plain; cp -a w same; cp w typed; cp plain again; rm w'")
    assert (m / "again").read_bytes() == DATA
    m.unmount()
    assert disk_use("m.zt") < before + len(DATA) // 4
    assert upstream.dense("m.zt") == {
        "plain": ("u8", [len(DATA)], DATA),
        "again": ("u8", [len(DATA)], DATA),
        "same": ("bf16", [1024, 1024], DATA),
        "typed": ("f32", [512, 1024], DATA),
    }


def test_each_goes_its_own_way_afterwards(mount, create):
    m = mount("m.zt", create)
    (m / "a").write_bytes(DATA)
    sh(f"""cd {m}; timeout 60 sh -c '
        printf 1 >>a; cp a b; cp a c; printf 2 >>a; printf 3 >>b; truncate -s 5 c; cat a b >d'""")
    m.unmount()
    a, b = DATA + b"12", DATA + b"13"
    assert upstream.contents("m.zt") == {"a": a, "b": b, "c": DATA[:5], "d": a + b}


def test_a_log_and_its_copy_grow_apart_in_a_later_mount(mount, create):
    m = mount("m.zt", create)
    for name in "log", "other":
        (m / name).touch()
        set_type(m / name, dtype="u8", shape=[-1, 4])
    sh(f"cd {m}; printf 1111 >>log; printf 2222 >>log")
    m.unmount()
    m = mount("m.zt", "-w")
    sh(f"cd {m}; timeout 60 cp log other")
    m.unmount()
    m = mount("m.zt", "-w")
    sh(f"cd {m}; printf 3333 >>log; printf 4444 >>other")
    m.unmount()
    assert upstream.dense("m.zt") == {
        "log": ("u8", [3, 4], b"111122223333"),
        "other": ("u8", [3, 4], b"111122224444"),
    }


def test_a_copy_is_new_and_its_source_is_not(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(DATA)
    os.utime(m / "w", (1000, 1000))
    sh(f"cd {m}; timeout 60 sh -c 'cp w new; cp -p w old'")
    m.unmount()
    m = mount("m.zt")
    assert (m / "w").stat().st_mtime == (m / "old").stat().st_mtime == 1000
    assert (m / "new").stat().st_mtime > 1000


def test_side_files_are_copied(mount):
    os.mkdir("d")
    Path("d/config.json").write_text("{}")
    samples.with_names("d/model.safetensors", ["w"])
    m = mount("d", "overlay=edits.zt")
    sh(f"cd {m}; timeout 60 sh -c 'cp .as/hf/config.json text; cp w .as/hf/bytes'")
    m.unmount()
    m = mount("d", "overlay=edits.zt")
    assert (m / "text").read_text() == "{}" and (m / ".as/hf/bytes").read_bytes() == bytes(4)


def test_a_copy_waits_for_the_close_as_a_write_does(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(DATA)
    (m / "old").write_bytes(OLD)
    with pytest.raises(OSError), pair(m / "w", m / "old", os.O_TRUNC) as (reader, writer):
        assert os.copy_file_range(reader, writer, GIB) == len(DATA)
        assert os.pread(writer, GIB, 0) == DATA and os.fstat(writer).st_size == len(DATA)
        os.pwrite(writer, b"more", len(DATA))
        assert os.copy_file_range(reader, writer, GIB) == 0
        m.process.kill()
        m.process.wait()
    assert upstream.contents("m.zt") == {"w": DATA, "old": OLD}


@pytest.mark.parametrize(
    ("target", "count", "start", "at"),
    [
        (b"", len(DATA) - 1, 0, 0),
        (b"", len(DATA), 1, 0),
        (b"", len(DATA), 0, 1),
        (OLD, 1000, 5000, 300),
        (OLD, len(DATA), 0, 0),
        (OLD, len(DATA), 0, len(OLD)),
        (DATA[::-1] + OLD, len(DATA), 0, 0),
    ],
    ids=["short", "late", "shifted", "middle", "over shorter", "behind", "over longer"],
)
def test_any_range_is_copied_as_on_a_disk(mount, target, count, start, at):
    m = mount("m.zt", "create")
    for folder in m.path, Path():
        (folder / "w").write_bytes(DATA)
        (folder / "t").write_bytes(target)
        with pair(folder / "w", folder / "t") as fds:
            done = 0
            while step := os.copy_file_range(*fds, count - done, start + done, at + done):
                done += step
    assert (m / "t").read_bytes() == Path("t").read_bytes()
    m.unmount()
    assert upstream.contents("m.zt") == {"w": DATA, "t": Path("t").read_bytes()}


def test_views_and_bytes_that_are_not_yet_committed_are_copied(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(DATA)
    with open(m / "w", "r+b", buffering=0) as file, pair(m / "w", m / "copy") as fds:
        file.write(b"new")
        while os.copy_file_range(*fds, GIB):
            pass
    sh(f"cd {m}; timeout 60 sh -c 'cp .as/npy/w.npy .as/npy/saved.npy; cp .as/npy/w.npy npy'")
    changed, npy = b"new" + DATA[3:], (m / ".as/npy/w.npy").read_bytes()
    m.unmount()
    assert upstream.contents("m.zt") == {
        "w": changed,
        "copy": changed,
        "saved": changed,
        "npy": npy,
    }


def test_a_damaged_tensor_replaces_nothing(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(DATA)
    (m / "old").write_bytes(OLD)
    m.unmount()
    samples.flip_byte("m.zt", Path("m.zt").read_bytes().index(DATA) + MIB)
    m = mount("m.zt", "-w")
    with pair(m / "w", m / "old") as fds, fails_with(errno.EIO):
        os.copy_file_range(*fds, GIB)
    assert (m / "old").read_bytes() == OLD


@pytest.mark.parametrize("order", ["<C", ">C", "<F"])
def test_an_overlay_refers_to_the_bytes_of_its_base(mount, order):
    values = np.arange(MIB, dtype="f4").reshape(512, -1)
    np.savez("base.npz", w=values.astype(order[0] + "f4", order=order[1]), t=np.ones(MIB, "i4"))
    m = mount("base.npz", "overlay=edits.zt")
    sh(f"cd {m}; timeout 60 sh -c 'cp w new; cp w t; rm w'")
    m.unmount()
    assert disk_use("edits.zt") < MIB
    m = mount("base.npz", "overlay=edits.zt")
    assert (m / "new").read_bytes() == (m / "t").read_bytes() == values.tobytes()
    assert type_of(m / "new") == ("u8", [4 * MIB]) and type_of(m / "t") == ("i32", [MIB])


def test_a_tensor_in_a_shard_is_shared_too(mount):
    samples.write_with_shard()
    expected = run("cat", "m.zt", "there", text=False).stdout
    m = mount("m.zt", "-w")
    sh(f"timeout 60 cp {m}/there {m}/copy")
    m.unmount()
    assert run("cat", "m.zt", "copy", text=False).stdout == expected
    run("verify", "m.zt")


@pytest.mark.skipif(
    tuple(map(int, platform.release().split(".")[:2])) < (6, 18),
    reason="the kernel asks for less than 4 GiB at a time",
)
def test_a_tensor_of_more_than_4_gib(mount):
    m = mount(samples.hollow_model("base", [5 * GIB]), "overlay=edits.zt")
    with pair(m / "w0", m / "copy") as fds:
        assert os.copy_file_range(*fds, 8 * GIB) == 5 * GIB
    assert (m / "copy").stat().st_size == 5 * GIB and disk_use("edits.zt") < MIB
