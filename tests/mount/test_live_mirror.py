"""A local mirror follows its directory, and holds on to nothing that is not in use."""

import contextlib
import errno
import os
import shutil
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy

import folders
from folders import SIDE_FILES, assert_equal, layers
from harness import fails_with, run, sh, wait_until

# What the manual promises.
DELAY = 2


def checkpoint(number):
    return safetensors.numpy.save({"w": np.full(300_000, number, "u1")})


def held_by(mounted, directory):
    """The files below `directory` that the daemon or its helpers have open."""
    found = []
    for process in [Path(f"/proc/{mounted.process.pid}"), *mounted.children().values()]:
        with contextlib.suppress(FileNotFoundError):
            for link in list((process / "fd").iterdir()):
                with contextlib.suppress(FileNotFoundError):
                    found.append(os.readlink(link))
    return [path for path in found if path.startswith(os.path.abspath(directory) + "/")]


def test_files_come_change_and_go(mount):
    folders.write(
        "run", {"last.pt": checkpoint(1), "old.pt": checkpoint(1), "log": b"1", "kind": b"file"}
    )
    m = mount("run")
    sh(f"ls -lR {m}; cat {m}/log {m}/*.pt/w; ! ls {m}/new/w.pt")
    with (m / "last.pt/w").open("rb", buffering=0) as earlier:
        folders.write("run", {"next": checkpoint(2), "new/w.pt": checkpoint(3), "log": b"22"})
        sh("cd run; mv next last.pt; rm old.pt kind; mkdir kind")
        # An open needs no wait, since it finds that the file is another.
        assert (m / "log").read_bytes() == b"22" and set((m / "last.pt/w").read_bytes()) == {2}
        time.sleep(DELAY)
        assert set(earlier.read()) == {1}
    assert not (m / "old.pt").exists() and (m / "kind").is_dir()
    assert sorted(os.listdir(m)) == ["kind", "last.pt", "log", "new"]
    assert set((m / "new/w.pt/w").read_bytes()) == {3}


def test_a_file_opens_once_it_is_whole(mount):
    whole = checkpoint(1)
    files = folders.sharded(layers(4), 2)
    late = {name: files.pop(name) for name in ["model-00002-of-00002.safetensors"]}
    m = mount(
        folders.write(
            "run",
            {"w.safetensors": whole[:1000], "tmp": b""}
            | {f"c/{name}": content for name, content in files.items()},
        )
    )
    for path in "w.safetensors/w", "c/.as/hf/x", f"c/{folders.INDEX}/layers.0.w":
        with fails_with(errno.EIO):
            (m / path).read_bytes()
    assert (m / "tmp").is_file()
    folders.write("run", {"w.safetensors": whole, "tmp": whole})
    folders.write("run/c", late)
    time.sleep(DELAY)
    assert set((m / "w.safetensors/w").read_bytes()) == set((m / "tmp/w").read_bytes()) == {1}
    assert_equal(folders.load(m / "c/.as/hf"), layers(4))
    assert len(os.listdir(m / "c" / folders.INDEX)) == 4


def test_a_folders_model_follows_its_files(mount):
    m = mount(
        folders.write(
            "run",
            {"c/config.json": b"{}", "d/model.safetensors": layers(1)}
            | {f"e/{name}": data for name, data in folders.sharded(layers(4), 2).items()},
        )
    )
    assert not (m / "c/.as").exists() and not (m / ".model").exists()
    assert len(folders.load(m / "d/.as/hf")) == 1 and len(folders.load(m / "e/.as/hf")) == 4
    sh("rm run/d/model.safetensors")
    folders.write("run/c", SIDE_FILES | {"model.safetensors": layers(2)})
    shard = "model-00002-of-00002.safetensors"
    other = folders.sharded(layers(4, seed=1), 2)[shard]
    folders.write("run/e", {shard: other})
    time.sleep(DELAY)
    assert folders.read(m / "c/.as/hf") == folders.read("run/c")
    assert not (m / "d/.model").exists() and not (m / "d/.meta").is_symlink()
    assert_equal(folders.load(m / "e/.as/hf"), layers(4) | other)


def test_what_is_not_in_use_holds_no_descriptor(mount):
    folders.write(
        "run", SIDE_FILES | {"model.safetensors": checkpoint(1), "open.pt": checkpoint(2)}
    )
    with h5py.File("run/m.h5", "w") as file:
        file.create_dataset("w", data=np.arange(100), compression="gzip")
    sh("zstd -q run/open.pt -o run/packed.pt.zst; cp run/open.pt run/kept.pt")
    m = mount("run")
    before = folders.read(m), folders.read(m / ".as/hf")
    with (m / "open.pt/w").open("rb", buffering=0) as in_use:
        os.remove("run/open.pt")
        wait_until(lambda: held_by(m, "run") == [os.path.abspath("run/open.pt (deleted)")], 10)
        assert set(in_use.read()) == {2}
    wait_until(lambda: not held_by(m, "run"), 10)
    del before[0]["open.pt/w"]
    assert (folders.read(m), folders.read(m / ".as/hf")) == before


def test_a_growing_container_shows_its_new_tensors(mount):
    os.mkdir("run")
    writer = mount("run/m.zt", "create")
    (writer / "a").write_bytes(b"1")
    m = mount("run")
    assert os.listdir(m / "m.zt") == ["a"]
    (writer / "b").write_bytes(b"2")
    time.sleep(DELAY)
    assert folders.read(m / "m.zt") == {"a": b"1", "b": b"2"}
    writer.unmount()
    run("verify", "run")


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_readers_beside_a_rotating_trainer_never_see_a_mixture(mount, build):
    folders.write("run", {"last.pt": checkpoint(0)})
    m = mount("run", build=build)
    stop, seen, failures = threading.Event(), set(), []

    def read():
        while not stop.is_set():
            for path in [
                "last.pt/w",
                *(f"{name}/.model/w" for name in os.listdir(m) if "-" in name),
            ]:
                try:
                    data = (m / path).read_bytes()
                except OSError as error:
                    failures.append(error.errno)
                else:
                    seen.add((len(data), frozenset(data[::1000])))

    readers = [threading.Thread(target=read) for _ in range(3)]
    for reader in readers:
        reader.start()
    for step in range(1, 40):
        folders.write(
            "run", {f"c-{step}/model.safetensors": checkpoint(step), "next": checkpoint(step)}
        )
        os.replace("run/next", "run/last.pt")
        shutil.rmtree(f"run/c-{step - 2}", ignore_errors=True)
        time.sleep(0.07)
    stop.set()
    for reader in readers:
        reader.join()
    assert len(seen) > 2 and {(size, len(values)) for size, values in seen} == {(300_000, 1)}
    assert set(failures) <= {errno.ENOENT, errno.EIO, errno.ESTALE}
    wait_until(lambda: not held_by(m, "run"), 10)
