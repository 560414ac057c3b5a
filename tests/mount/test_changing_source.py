"""Files that change under a mount, other than the one file that test_reading.py changes: those that
it names, those inside another, and all of them while they are read."""

import errno
import gzip
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from onnx import numpy_helper

import pickles
import samples
from gguf_files import write_gguf
from harness import KIB, MIB, fails_with, sh
from onnx_files import write_onnx
from samples import npy

OLD, NEW = (np.frombuffer(samples.noise(6 * MIB, seed), "i1").reshape(2048, -1) for seed in (1, 2))
PIECE = 500 * KIB


def write(kind, array):
    """Returns what to mount, its options, the path of the tensor, and the file with its bytes."""
    match kind:
        case "deflated":
            Path("m").write_bytes(pickles.zipped({"w.npy": npy(array)}, 8))
        case "gzip":
            Path("m").write_bytes(gzip.compress(npy(array), 0))
            return "m", "", "data", "m"
        case "transposed":
            Path("m").write_bytes(pickles.zipped({"w.npy": npy(np.asfortranarray(array))}))
        case "hdf5":
            with h5py.File("m", "w") as file:
                file.create_dataset("w", data=array, chunks=(64, 3072))
        case "shard":
            samples.write_safetensors("part", [("w", "I8", array.shape, array.tobytes())])
            Path("m").write_text(json.dumps({"weight_map": {"w": "part"}}))
            return "m", "", "w", "part"
        case "split":
            write_gguf("m.gguf", {"first": array[0], "w": array}, split_max_tensors=1)
            return "m-00001-of-00002.gguf", "", "w", "m-00002-of-00002.gguf"
        case "external":
            options = {"save_as_external_data": True, "location": "part"}
            return write_onnx([numpy_helper.from_array(array, "w")], **options), "", "w", "part"
        case "base":
            Path("m").write_bytes(npy(array))
            return "m", "overlay=edits.zt", "data", "m"
        case "directory":
            os.mkdir("d")
            Path("d/m.npy").write_bytes(npy(array))
            return "d", "", "m.npy/data", "d/m.npy"
        case "plain file":
            os.mkdir("d")
            array.tofile("d/plain")
            return "d", "nopassthrough", "plain", "d/plain"
    return "m", "", "w", "m"


def change(path, other, how):
    if how == "truncated":
        os.truncate(path, MIB)
    elif how == "overwritten":
        with open(path, "r+b") as file:
            file.write(Path(other).read_bytes())
    elif how == "replaced":
        os.replace(shutil.copy(other, "copy"), path)
    else:
        os.unlink(path)


@contextmanager
def opener_of(path, kind):
    """In a mirror, a new open gets the new file, so there one open serves for every read."""
    if kind not in MIRRORED:
        yield lambda: os.open(path, os.O_RDONLY)
        return
    with open(path, "rb") as file:
        yield lambda: os.dup(file.fileno())


def read_pieces(opener, starts):
    """How many gave the old bytes. All others gave EIO."""
    good, expected = 0, OLD.reshape(-1).data.cast("B")
    for at in starts:
        try:
            with open(opener(), "rb", buffering=0) as file:
                is_old = os.pread(file.fileno(), PIECE, at) == expected[at : at + PIECE].tobytes()
        except OSError as error:
            assert error.errno == errno.EIO
            continue
        assert is_old, at
        good += 1
    return good


KINDS = ["deflated", "gzip", "transposed", "hdf5", "shard", "split", "external", "base"]
MIRRORED = ["directory", "plain file"]


@pytest.mark.parametrize("kind", KINDS + MIRRORED)
def test_reads_during_a_change_give_the_old_bytes_or_eio(mount, monkeypatch, kind):
    os.mkdir("new")
    with monkeypatch.context() as patch:
        patch.chdir("new")
        other = os.path.abspath(write(kind, NEW)[3])
    source, options, name, changed = write(kind, OLD)
    original = shutil.copy(changed, "original")
    starts = range(0, OLD.size, PIECE)
    for how in ["truncated", "overwritten", "replaced", "deleted"]:
        shutil.copy(original, changed)
        os.utime(changed, (1, 1))
        mounted = mount(source, f"cache=1M,io=direct,{options}".strip(","))
        with opener_of(mounted / name, kind) as opener, ThreadPoolExecutor(2) as pool:
            assert read_pieces(opener, [0]) == 1
            readers = [pool.submit(read_pieces, opener, starts[half::2]) for half in (0, 1)]
            change(changed, other, how)
            during = sum(reader.result() for reader in readers)
            after = read_pieces(opener, starts)
        if how in ("truncated", "overwritten"):
            assert after < len(starts)
            assert "has changed since it was" in mounted.log.read_text()
        else:
            assert during == after == len(starts)
        mounted.unmount()


def last_piece(path):
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), PIECE, OLD.size - PIECE)


@pytest.mark.parametrize("kind", ["plain", "gzip", "shard", "external", "base", "directory"])
def test_a_write_is_noticed_even_if_its_time_is_put_back(mount, kind):
    source, options, name, changed = write("transposed" if kind == "plain" else kind, OLD)
    mounted = mount(source, f"cache=1M,io=direct,{options}".strip(","))
    with opener_of(mounted / name, kind) as opener:
        assert read_pieces(opener, [0]) == 1
        before = os.stat(changed)
        with open(changed, "r+b") as file:
            file.seek(5 * MIB)
            file.write(b"other bytes")
        # As cp -p does. The new mode alone would explain the new ctime.
        os.chmod(changed, 0o640)
        os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert read_pieces(opener, [OLD.size - PIECE]) == 0


def test_a_write_through_a_mapping_is_noticed_even_if_its_time_is_put_back(mount):
    Path("m").write_bytes(npy(OLD))
    os.utime("m", (1, 1))
    mounted = mount("m", "io=direct")
    np.load("m", mmap_mode="r+")[-1] = 0
    os.utime("m", (1, 1))
    with fails_with(errno.EIO):
        last_piece(mounted / "data")


@pytest.mark.parametrize("kind", ["shard", "base"])
def test_names_modes_and_links_are_no_change(mount, kind):
    source, options, name, changed = write(kind, OLD)
    mounted = mount(source, f"io=direct,{options}".strip(","))
    for command in [
        "chmod 600 {}",
        "chmod 600 {}",
        "chmod 644 {0}; chmod 600 {0}",
        "ln {} link",
        "ln {} other; rm other",
        "chown 1:1 {}",
        "mv {} moved",
        "mv moved {}",
        "echo >new; mv new {}",
        "rm link",
    ]:
        sh(command.format(changed))
        assert last_piece(mounted / name) == OLD.tobytes()[-PIECE:], command


def test_running_out_of_descriptors_is_not_remembered(mount):
    names = [f"s{number}" for number in range(40)]
    os.mkdir("d")
    for name in names:
        samples.write_safetensors(f"d/{name}", [(name, "U8", [len(name)], name.encode())])
    Path("d/m.safetensors.index.json").write_text(json.dumps({"weight_map": {n: n for n in names}}))
    mounted = mount("d", "io=direct")
    pid, (_, most) = mounted.process.pid, resource.getrlimit(resource.RLIMIT_NOFILE)
    # So few that the last shards keep no descriptor, and are opened for each read.
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (60, most))
    last = mounted / "m.safetensors.index.json" / names[-1]
    assert last.read_bytes() == b"s39"
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, most))
    with pytest.raises(OSError):
        last.read_bytes()
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (60, most))
    assert last.read_bytes() == b"s39"
    assert "Too many open files" in mounted.log.read_text()


MAPPER = """
import mmap, os, sys
with open(sys.argv[1], "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
    os.write(1, mapped[:4])
    with open(sys.argv[2], "r+b") as source:
        source.write(open(sys.argv[3], "rb").read())
    os.write(1, mapped[-4:])
"""


@pytest.mark.parametrize("io", ["auto", "direct", "cached"])
def test_a_mapping_never_shows_new_bytes(mount, io):
    Path("other").write_bytes(npy(NEW))
    Path("m").write_bytes(npy(OLD))
    os.utime("m", (1, 1))
    command = [sys.executable, "-c", MAPPER, mount("m", f"io={io}") / "data", "m", "other"]
    result = subprocess.run(command, capture_output=True, timeout=100)
    start, end = OLD.tobytes()[:4], OLD.tobytes()[-4:]
    assert (result.returncode, result.stdout) in [(-signal.SIGBUS, start), (0, start + end)]
