"""A directory as the source."""

import errno
import gzip
import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import samples
from harness import KIB, MIB, fails_with, refusal, run, sh, wait_until, xattr


@pytest.fixture
def folder(mount):
    os.makedirs("models/sub")
    samples.with_names("blob", ["w"])
    os.symlink("../blob", "models/model.safetensors")
    Path("models/model.safetensors.index.json").write_text(
        '{"weight_map": {"w": "model.safetensors"}}'
    )
    np.save("models/sub/array.npy", np.uint8([1, 2]))
    Path("models/sub/array.npy.gz").write_bytes(
        gzip.compress(Path("models/sub/array.npy").read_bytes())
    )
    Path("models/config.json").write_text("{}")
    Path("models/notes.bin").write_bytes(samples.noise(3_000_000))
    return Path("models")


FILES = [
    "config.json",
    "model.safetensors.index.json/w",
    "model.safetensors/w",
    "notes.bin",
    "sub/array.npy.gz/data",
    "sub/array.npy/data",
]


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_tensor_files_become_directories(mount, folder, build):
    mounted = mount(folder, "", build)
    assert sorted(sh(f"find {mounted} -type f -printf '%P\n'").stdout.split()) == FILES
    assert len(set(sh(f"find {mounted} -printf '%i\n'").stdout.split())) == len(FILES) + 6
    assert (mounted / "notes.bin").read_bytes() == (folder / "notes.bin").read_bytes()
    assert (mounted / "sub/array.npy.gz/data").read_bytes() == b"\1\2"
    assert xattr(mounted / "model.safetensors", "tensor.format") == "safetensors"
    assert xattr(mounted / "model.safetensors/w", "tensor.dtype") == "u32"
    assert (mounted / "sub/array.npy/.meta/index.tsv").read_text() == "data\tu8\t[2]\t2\n"
    assert os.listxattr(mounted) == os.listxattr(mounted / "config.json") == []
    with fails_with(errno.EROFS):
        (mounted / "new").touch()


def test_a_file_may_be_closed_the_moment_it_has_been_read(mount, folder):
    """The read and the close go to different threads, and the close frees the source."""
    wanted = (folder / "notes.bin").read_bytes()
    notes = mount(folder, "io=direct", "tsan") / "notes.bin"

    def read_once(_):
        with notes.open("rb", buffering=0) as file:
            return file.read(64 * KIB)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read_once, range(500))) == {wanted[: 64 * KIB]}


def test_ls_and_cat(folder):
    listed = json.loads(run("ls", "--json", folder).stdout)
    assert sorted(f"{p}/{t['path']}" for p, i in listed.items() for t in i["tensors"]) == [
        f for f in FILES if "/" in f
    ]
    assert "\nsub/array.npy:\nNAME" in run("ls", folder).stdout
    assert run("cat", folder, "config.json", "sub/array.npy/data").stdout == "{}\1\2"


def test_a_bad_file_is_opened_only_when_entered_and_costs_only_itself(mount, folder):
    (folder / "half.safetensors").write_bytes(Path("blob").read_bytes()[:-1])
    mounted = mount(folder)
    sh(f"ls -l {mounted}")
    assert mounted.log.read_text() == ""
    with fails_with(errno.EIO):
        os.listdir(mounted / "half.safetensors")
    assert "half.safetensors: it is cut short" in mounted.log.read_text()
    assert os.listdir(mounted / "model.safetensors") == ["w"]
    assert "array.npy" in run("ls", folder, status=1).stdout


def test_nothing_leads_back_into_the_mount(mount, folder):
    assert "outside the directory" in refusal(folder, folder / "sub")
    os.symlink("../mount1/config.json", folder / "inward")
    os.symlink("..", folder / "sub/circle")
    os.symlink("nowhere", folder / "broken")
    (folder / "inward.index.json").write_text('{"weight_map": {"w": "inward"}}')
    mounted = mount(folder)
    assert sorted(sh(f"find {mounted} -type f -printf '%P\n'", status=1).stdout.split()) == FILES
    log = mounted.log.read_text()
    for words in (
        "inward is left out: it leads into the mount",
        "shard inward: it leads into",
        "in a circle",
        "broken is left out",
    ):
        assert words in log


def test_five_thousand_containers_within_1024_descriptors(mount):
    os.mkdir("many")
    for number in range(5000):
        np.save(f"many/{number}.npy", np.uint16(number))
    mounted = mount("many")
    resource.prlimit(mounted.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    for number in range(5000):
        assert (mounted / f"{number}.npy/data").read_bytes() == np.uint16(number).tobytes()
    assert len(os.listdir(f"/proc/{mounted.process.pid}/fd")) < 600

    # Descriptors that were given up later would leave room for the last file's.
    wait_until(lambda: len(os.listdir(f"/proc/{mounted.process.pid}/fd")) < 60)
    # One that keeps no descriptor must not serve what has taken its place.
    held = [os.open(mounted / f"{number}.npy/data", os.O_RDONLY) for number in range(520)]
    np.save("many/last.npy", np.zeros(MIB, "u1"))
    fd = os.open(mounted / "last.npy/data", os.O_RDONLY | os.O_DIRECT)
    np.save("many/new.npy", np.ones(MIB, "u1"))
    os.replace("many/new.npy", "many/last.npy")
    with fails_with(errno.EIO):
        os.read(fd, 2)
    for descriptor in fd, *held:
        os.close(descriptor)
    assert (mounted / "last.npy/data").read_bytes() == b"\1" * MIB


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("__0_0.distcp", "distributed"),
        ("ckpt.data-00000-of-00001", "TensorFlow"),
        ("zarr.json", "Zarr"),
    ],
)
def test_a_file_of_a_checkpoint_is_named_as_one(mount, name, words):
    Path(name).write_text("{}")
    assert words in refusal("ls", name)


@pytest.mark.parametrize("name", ["ckpt.pth.tar", "sha256-0f3a", "WEIGHTS.BAK"])
def test_a_tensor_file_is_told_by_its_content(mount, folder, name):
    np.savez("a.npz", w=np.arange(5000))
    whole = Path("a.npz").read_bytes()
    (folder / name).write_bytes(whole)
    assert run("cat", folder, f"{name}/w", text=False).stdout == np.arange(5000).tobytes()
    (folder / name).write_bytes(whole[: len(whole) // 2])
    assert name in run("verify", folder, status=1).stderr


def test_what_macos_leaves_is_a_plain_file(mount, folder):
    names = ["._model.safetensors", "._model.safetensors.index.json", ".DS_Store"]
    for name in names:
        (folder / name).write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X        ")
    run("verify", folder)
    assert all((mount(folder) / name).is_file() for name in names[:2])


@pytest.mark.parametrize(
    "script",
    [
        "ln -s nowhere models/lost.safetensors",
        "touch models/lost.safetensors",
        "printf 'GGUF\\3\\0\\0\\0' >models/lost-00002-of-00002.gguf",
    ],
)
def test_weights_that_are_not_there_fail_the_folder(folder, script):
    sh(script)
    assert "lost" in run("verify", folder, status=1).stderr


def test_a_folder_without_tensors_says_so(mount, folder):
    sh("mkdir -p docs/more; echo text >docs/more/README")
    assert "there is no tensor file in it" in mount("docs").log.read_text()
    assert mount(folder).log.read_text() == ""
