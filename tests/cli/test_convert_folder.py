"""convert with a folder as its destination."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import folders
import samples
from folders import INDEX, SIDE_FILES, assert_equal, layers
from harness import GIB, PROGRAM, refusal, run, sh, wait_until

TENSORS = layers(12, size=10_000)


@pytest.fixture(autouse=True)
def source(own_directory):
    return folders.write("m", SIDE_FILES | folders.sharded(TENSORS, 2))


def test_without_a_shard_size_the_folder_is_copied():
    assert run("convert", "m", "out/").stderr == ""
    assert folders.read("out") == folders.read("m") and sorted(os.listdir()) == ["m", "out"]


@pytest.mark.parametrize("size, count", [("100K", 6), ("1", 12), ("1G", 1)])
def test_shards_are_cut_anew(size, count):
    run("convert", "m", "out/", "--shard-size", size)
    assert_equal(folders.load("out"), TENSORS)
    shards = list(Path("out").glob("*.safetensors"))
    assert len(shards) == count and Path("out", INDEX).exists() == (count > 1)
    assert not any(b"total_size" in shard.read_bytes() for shard in shards)
    assert size != "100K" or max(shard.stat().st_size for shard in shards) <= 100 * 1024


def test_usage():
    assert "ends in a slash" in run("convert", "m", "out.zt", "--shard-size", "1M", status=2).stderr
    assert "only for a .zt" in run("convert", "m", "out/", "-o", "compress", status=2).stderr
    assert "folder in a slash" in run("convert", "m", "out", status=2).stderr
    assert "Not a directory" in refusal("convert", "m", "m/config.json/")
    assert "No such file" in refusal("convert", "m", "missing/out/")


def test_force_replaces_the_model_and_keeps_the_rest():
    run("convert", "m", "out/", "--shard-size", "100K")
    folders.write("out", {".git/HEAD": b"ref", "notes.txt": b"mine", "config.json": b"old"})
    assert "--force" in refusal("convert", "m", "out/")
    assert "stay: notes.txt" in run("convert", "--force", "m", "out/").stderr
    assert folders.read("out") == folders.read("m") | {".git/HEAD": b"ref", "notes.txt": b"mine"}


def test_a_folder_can_be_cut_anew_in_place():
    run("convert", "--force", "m", "m/", "--shard-size", "1G")
    assert sorted(folders.read("m")) == sorted([*SIDE_FILES, "model.safetensors"])
    assert_equal(folders.load("m"), TENSORS)


def test_no_link_in_the_destination_is_followed():
    sh("mkdir out elsewhere; ln -s ../elsewhere out/templates")
    assert "not a directory" in refusal("convert", "--force", "m", "out/")
    assert os.listdir("elsewhere") == [] and os.listdir("out") == ["templates"]


def test_a_mount_point_is_filled_or_left_empty(small_disk):
    np.savez("large.npz", **layers(4, size=1_000_000))
    assert "space" in refusal("convert", "large.npz", f"{small_disk}/", "--shard-size", "5M")
    assert os.listdir(small_disk) == []
    run("convert", "m", f"{small_disk}/")
    assert folders.read(small_disk) == folders.read("m")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("exists", [False, True])
def test_an_interrupted_conversion_leaves_no_half_folder(number, exists):
    samples.hollow_model("large.safetensors", [4096, 2 * GIB])
    os.makedirs("parent/out" if exists else "parent")
    command = [
        PROGRAM,
        "convert",
        "large.safetensors",
        "parent/out/",
        "--shard-size",
        "1M",
        "-o",
        "files=m",
    ]
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_until(lambda: list(Path("parent").rglob("model-00001*")))
        process.send_signal(number)
        assert process.wait(30) == -number
    left = os.listdir("parent/out" if exists else "parent")
    assert left == [] or (number == signal.SIGKILL and [name[0] for name in left] == ["."])
    run("convert", "m", "parent/out/")
    assert folders.read("parent") == {
        f"out/{name}": data for name, data in folders.read("m").items()
    }
