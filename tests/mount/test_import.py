""".import, where a checkpoint that is saved into a mount becomes tensors."""

import errno
import gzip
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save, save_file

import pickles
import samples
import upstream
from harness import MIB, TOP, fails_with, run, sh, tensors_of, type_of, wait_until, xattr

ARRAYS = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "layer/b": np.ones(5000, np.int64)}
CHECKPOINT = save(ARRAYS)


def below(directory, arrays=ARRAYS):
    return {f"{directory}/{name}": samples.described(array) for name, array in arrays.items()}


def test_checkpoints_become_tensors_however_they_are_saved(mount, create):
    mounted = mount("m.zt", create)
    inbox = mounted / ".import"
    Path("copied.safetensors").write_bytes(CHECKPOINT)
    assert not (mounted / "saved").exists()
    save_file(ARRAYS, inbox / "saved.safetensors")
    shutil.copy("copied.safetensors", inbox)
    np.savez(inbox / "zipped.npz", **ARRAYS)
    (inbox / "v1.5.safetensors.gz").write_bytes(gzip.compress(CHECKPOINT))
    sh(f"""cp -a copied.safetensors {inbox}/cp
           (head -c 100 copied.safetensors 2>/dev/null || true
            tail -c +101 copied.safetensors) > {inbox}/pieces.safetensors""")
    expected = {}
    for name in "saved", "copied", "zipped", "v1.5", "cp", "pieces":
        expected |= below(name)
    assert tensors_of(mounted) == expected and type_of(mounted / "saved/w") == ("f32", [2, 3])
    assert ".import" not in os.listdir(mounted)
    mounted.unmount()
    assert upstream.dense("m.zt") == expected


def test_torch_save_gives_the_tensors_that_a_mount_of_its_file_has(mount):
    mounted = mount("m.zt", "create")
    script = """if True:
        import sys, torch
        w = torch.arange(12.0).reshape(3, 4)
        state = {"model": {"w": w.bfloat16(), "t": w.t(), "csr": w.to_sparse_csr()}, "step": 7}
        for path in sys.argv[1:]:
            torch.save(state, path)"""
    command = [TOP / "build/torch/bin/python", "-c", script, "plain.pt", mounted / ".import/a.pt"]
    subprocess.run(command, check=True, timeout=200)
    expected = tensors_of(mount("plain.pt"))
    assert tensors_of(mounted) == {f"a/{name}": tensor for name, tensor in expected.items()}
    mounted.unmount()
    again = mount("m.zt", "subdir=a")
    assert tensors_of(again) == expected and xattr(again, "step") == "7"


def test_a_second_save_replaces_the_directory_and_shares_what_is_equal(mount):
    mounted = mount("m.zt", "create")
    many = {f"d{i % 3}/t{i}": np.full(2, i, np.int32) for i in range(120)}
    large = {"large": np.frombuffer(samples.noise(MIB), np.uint8)}
    save_file(many | large, mounted / ".import/last.safetensors", {"step": "1", "old": "yes"})
    save_file(large, mounted / ".import/best.safetensors", {"step": "1"})
    assert tensors_of(mounted) == below("last", many | large) | below("best", large)
    os.mkdir(mounted / ".history/first")
    with open(mounted / "last/d0/t3", "rb") as still_open:
        save_file(ARRAYS | large, mounted / ".import/last.safetensors", {"step": "2"})
        assert still_open.read() == many["d0/t3"].tobytes()
    assert sorted(os.listdir(mounted / "last")) == ["large", "layer", "w"]
    attributes = sorted(path.read_text().strip() for path in (mounted / ".meta/attrs").iterdir())
    assert attributes == ["1", "2"]
    assert (mounted / ".history/first/last/d1/t4").read_bytes() == many["d1/t4"].tobytes()
    with open(mounted / "best/large", "ab") as file:
        file.write(b"more")
    expected = tensors_of(mounted)
    assert expected["last/large"] == samples.described(large["large"])
    mounted.unmount()
    assert upstream.dense("m.zt") == expected and os.stat("m.zt").st_blocks * 512 < 2.9 * MIB
    assert samples.manifest_of("m.zt")["attributes"] == {"best/step": "1", "last/step": "2"}


def test_under_a_temporary_name_it_waits(mount):
    mounted = mount("m.zt", "create")
    names = [".a.pt.Xy12ab", "a.tmp", "a.safetensors.part", "a.pt.4711", "tmpx3_k9qzw.pt", "a_tmp"]
    for number, name in enumerate(names):
        (mounted / ".import" / name).write_bytes(CHECKPOINT)
        assert len(os.listdir(mounted)) == number
        assert (mounted / ".import" / name).read_bytes() == CHECKPOINT
        os.rename(mounted / ".import" / name, mounted / f".import/{number}.safetensors")
        assert (mounted / f"{number}/w").read_bytes() == ARRAYS["w"].tobytes()
    with open(mounted / ".import/open.tmp", "wb", buffering=0) as file:
        file.write(CHECKPOINT[:100])
        os.fsync(file.fileno())
        os.rename(mounted / ".import/open.tmp", mounted / ".import/open.safetensors")
        file.write(CHECKPOINT[100:])
        assert not (mounted / "open").exists()
    assert (mounted / "open/w").exists()
    assert (mounted / ".import/open.safetensors").stat().st_size == len(CHECKPOINT)
    with fails_with(errno.ENODATA):
        (mounted / ".import/open.safetensors").read_bytes()
    (mounted / ".import/removed.tmp").write_bytes(CHECKPOINT)
    (mounted / ".import/removed.tmp").unlink()
    (mounted / ".import/forgotten.tmp").write_bytes(CHECKPOINT)
    said = mounted.unmount(status=1)
    assert "forgotten.tmp" in said and "removed.tmp" not in said
    assert len(upstream.contents("m.zt")) == 2 * (len(names) + 1)


def unreadable_checkpoints():
    good = pickles.tensor(np.arange(9000.0))
    unknown = pickles.tensor(pickles.Storage(np.zeros(2, "f4"), "Unknown"), [2], [1])
    damaged = bytearray(pickles.checkpoint({"a": pickles.tensor(np.ones(9000)), "z": good}))
    damaged[-20_000] ^= 1
    save_file(ARRAYS, "shard.safetensors")
    index = {"weight_map": {"w": os.path.abspath("shard.safetensors").lstrip("/")}}
    yield from [b"no checkpoint", CHECKPOINT[:-1], save({}), bytes(damaged)]
    yield pickles.checkpoint({"good": good, "bad": unknown})
    yield pickles.checkpoint({"endless": pickles.tensor(np.zeros(1), [2**40], [0])})
    yield (TOP / "tests/stored/overlay.zt").read_bytes()
    yield b"\x89HDF\r\n\x1a\n".ljust(2000, b"\0")
    yield json.dumps(index).encode()


def is_refusal(error):
    return error.errno in (errno.EINVAL, errno.EFBIG)


def test_what_cannot_be_read_fails_close_and_changes_nothing(mount):
    mounted = mount("m.zt", "create")
    (mounted / ".import/a.safetensors").write_bytes(CHECKPOINT)
    (mounted / "taken").write_bytes(b"a tensor")
    expected = tensors_of(mounted)
    for content in unreadable_checkpoints():
        with pytest.raises(OSError, check=is_refusal):
            (mounted / ".import/a.pt").write_bytes(content)
        wait_until(lambda: not (mounted / ".import/a.pt").exists())
        (mounted / ".import/a.tmp").write_bytes(content)
        with pytest.raises(OSError, check=is_refusal):
            os.rename(mounted / ".import/a.tmp", mounted / ".import/a.pt")
        assert tensors_of(mounted) == expected
    with fails_with(errno.ENOTDIR):
        (mounted / ".import/taken.safetensors").write_bytes(CHECKPOINT)
    assert "'a.pt' is not imported: it holds no tensors" in mounted.errors()
    mounted.unmount()
    assert upstream.dense("m.zt") == expected


@pytest.mark.parametrize("options", ["overlay=o.zt", "rw,tree", "rw,subdir=top"])
def test_the_next_mount_shows_the_same_paths(mount, options):
    run("convert", samples.with_names("base", ["top/a/old", "a/old", "top/b", "b"]), "m.zt")
    arrays = ARRAYS | {name: np.full(1, len(name), np.int8) for name in ["x.y", "x", "layer", "\n"]}
    mounted = mount("m.zt", options)
    save_file(arrays, mounted / ".import/a.safetensors")
    listing = "find . -type f -exec cksum {} + | sort"
    before = sh(f"cd {mounted}; {listing}").stdout
    assert before.count(" ./a/") == len(arrays) and "./a/old" not in before
    mounted.unmount()
    assert sh(f"cd {mount('m.zt', options)}; {listing}").stdout == before


def test_a_read_only_mount_has_no_such_directory(mount):
    assert not (mount(samples.with_names("m", ["w"])) / ".import").exists()


def test_a_full_disk_fails_close_and_gives_its_room_back(mount, small_disk):
    mounted = mount(small_disk / "m.zt", "create")
    arrays = {name: np.frombuffer(samples.noise(7 * MIB, ord(name)), np.uint8) for name in "ab"}
    with fails_with(errno.ENOSPC):
        (mounted / ".import/both.safetensors").write_bytes(save(arrays))
    del arrays["a"]
    (mounted / ".import/one.safetensors").write_bytes(save(arrays))
    assert tensors_of(mounted) == below("one", arrays)


SAVER = """
import itertools, sys, numpy as np
from safetensors.numpy import save
for step in itertools.count():
    with open(sys.argv[1], "wb") as file:
        file.write(save({f"t{i}": np.full(20_000, 100 * step + i) for i in range(8)}))
    print(step, flush=True)
"""


def test_a_kill_leaves_one_whole_save_and_none_that_had_returned_is_lost(mount, long):
    for attempt in range(40 if long else 3):
        mounted = mount(f"{attempt}.zt", "create")
        command = [sys.executable, "-c", SAVER, mounted / ".import/last.safetensors"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as saver:
            for _ in range(attempt + 1):
                returned = saver.stdout.readline()
            time.sleep(0.002 * attempt)
            mounted.kill()
            returned = int((returned + saver.stdout.read()).split()[-1])
        found = upstream.contents(f"{attempt}.zt")
        assert found in [
            {f"last/t{i}": np.full(20_000, 100 * step + i).tobytes() for i in range(8)}
            for step in (returned, returned + 1)
        ]
