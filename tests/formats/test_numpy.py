"""NumPy, IDX, and any file inside gzip or zstd."""

import errno
import mmap
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import samples
from harness import KIB, MIB, fails_with, refusal, run, skipped_by, tensors_of, xattr
from samples import WRAPPERS, described, idx, npy

CODES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


def numbers(shape, code="f4"):
    values = np.random.default_rng(0).random(shape) * 100
    return np.asarray(values * (1 + 2j) if "c" in code else values).astype(code)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_type_in_both_byte_orders_and_both_layouts(mount, save):
    arrays = {
        f"{order}{code}/{layout}": np.asarray(numbers((3, 5, 7), order + code), order=layout)
        for code in CODES
        for order in "<>"
        for layout in "CF"
    }
    arrays |= {"scalar": numbers(()), "empty": np.zeros((0, 3), ">f4", order="F")}
    save("m.npz", **arrays)
    mounted = mount("m.npz")
    assert tensors_of(mounted) == {name: described(array) for name, array in arrays.items()}
    assert xattr(mounted, "tensor.format") == "npz"
    assert xattr(mounted / "scalar", "tensor.encoding") == (
        "raw" if save is np.savez else "deflate"
    )


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_npy(mount, version):
    array = numbers((4, 6)).T
    with open("m.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert tensors_of(mount("m.npy")) == {"data": described(array)}
    os.truncate("m.npy", os.path.getsize("m.npy") - 1)
    assert "cut short" in refusal("ls", "m.npy")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_nothing_in_an_npz_is_dropped_in_silence(mount):
    with zipfile.ZipFile("m.npz", "w") as archive:
        archive.writestr("twice.npy", npy(np.int8(1)))
        archive.writestr("twice.npy", npy(np.int8(2)))
        archive.writestr("latin?.npy", npy(np.int8(3)))
        archive.writestr("long double.npy", npy(np.ones(2, np.longdouble)))
        archive.writestr("text.npy", npy(np.array(["four"])))
        archive.writestr("records.npy", npy(np.zeros(2, [("a]", "i4"), ("b", [("c", "f4", 2)])])))
        archive.writestr("notes.txt", "hello")
        archive.writestr("bzip2.npy", npy(np.int8(4)), zipfile.ZIP_BZIP2)
    Path("m.npz").write_bytes(Path("m.npz").read_bytes().replace(b"latin?", b"latin\xe9"))
    mounted = mount("m.npz")
    found = {
        path.name.split("~")[0] + "~" * ("~" in path.name): path.read_bytes()
        for path in mounted.path.iterdir()
    }
    assert found == {"twice": b"\2", "twice~": b"\1", "latin%E9": b"\3"}
    assert sorted(skipped_by(mounted)) == ["bzip2", "long double", "notes.txt", "records", "text"]
    assert os.getxattr(mounted / "latin%E9", "user.tensor.name") == b"latin\xe9"


def test_a_deflated_array_with_a_wrong_crc_is_never_served(mount):
    np.savez_compressed("m.npz", w=np.frombuffer(samples.noise(MIB), "u1"))
    samples.flip_byte("m.npz", MIB // 2)
    with open(mount("m.npz") / "w", "rb", buffering=0) as file, fails_with(errno.EIO):
        file.read(1)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("order", ["forwards", "backwards", "mapped at random"])
def test_deflated_arrays_take_linear_work_and_bounded_memory(mount, layout, order, long):
    for size in [32 * MIB, 128 * MIB] if long else [64 * MIB]:
        array = (np.arange(size // 4, dtype="u4") // 64).reshape(2048, -1)
        with zipfile.ZipFile(f"{size}.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("w.npy", npy(np.asarray(array, order=layout)))
        mounted = mount(f"{size}.npz", "cache=16M", "release")
        assert mounted.meta("counters.json")["bytes_decoded"] < MIB

        pieces, expected = list(range(0, size, MIB)), array.tobytes()
        if order == "backwards":
            pieces.reverse()
        elif order != "forwards":
            random.Random(0).shuffle(pieces)
        with open(mounted / "w", "rb") as file, mmap.mmap(file.fileno(), 0, prot=1) as mapped:
            for at in pieces:
                found = (
                    mapped[at : at + MIB] if "mapped" in order else os.pread(file.fileno(), MIB, at)
                )
                assert found == expected[at : at + MIB]
        assert mounted.meta("counters.json")["bytes_decoded"] < 6 * size
        assert mounted.status("VmHWM") < (16 + 32) * MIB


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_a_transpose_of_many_blocks_at_any_offset(mount, build):
    array = np.asfortranarray(numbers((37, 1001, 53), ">f4"))
    np.save("m.npy", array)
    expected, rng = described(array)[2], random.Random(0)
    with open(mount("m.npy", "cache=4M", build) / "data", "rb") as file:
        for at in [rng.randrange(len(expected)) for _ in range(50)]:
            assert os.pread(file.fileno(), 70 * KIB + 1, at) == expected[at : at + 70 * KIB + 1]
        assert file.read() == expected


@pytest.mark.parametrize(
    ("dtype", "code"), {"u1": 8, "i1": 9, ">i2": 11, ">i4": 12, ">f4": 13, ">f8": 14}.items()
)
def test_idx(mount, dtype, code):
    array = numbers((5, 28, 28), dtype)
    Path("images").write_bytes(idx(array, code))
    assert tensors_of(mount("images")) == {"data": described(array)}
    os.truncate("images", 1000)
    assert "cut short" in refusal("ls", "images")


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("kind", ["npy", "npz", "idx", "safetensors", "zt"])
def test_any_format_inside_gzip_or_zstd(mount, wrapper, kind):
    array = np.asfortranarray(numbers((700, 900), "u1"))
    np.savez_compressed("inner.npz", data=array)
    if kind == "zt":
        array = array.ravel()
        samples.write_one_frame("inner.zt", array.tobytes())
    inner = {
        "npy": lambda: npy(array),
        "idx": lambda: idx(array, 8),
        "safetensors": lambda: safetensors.numpy.save({"data": np.ascontiguousarray(array)}),
    }.get(kind, lambda: Path(f"inner.{kind}").read_bytes())()
    wrapped = WRAPPERS[wrapper](inner)
    Path("m").write_bytes(wrapped)
    mounted = mount("m", "rw")
    assert list(tensors_of(mounted).values()) == [described(array)]
    assert "mounted read-only" in mounted.errors()
    Path("half").write_bytes(wrapped[:-9])
    assert "cut short" in refusal("ls", "half")


def test_archives_of_other_kinds_are_named(mount):
    for member, words in {
        "model.weights.h5": "HDF5",
        "w/zarr.json": "w: zarr.json: invalid JSON",
        "a.txt": "unpack",
    }.items():
        with zipfile.ZipFile("m.zip", "w") as archive:
            archive.writestr(member, "")
        assert words in refusal("ls", "m.zip")
    np.savez("m.npz")
    assert "0 tensors" in run("ls", "m.npz").stdout
    np.savez("m.npz", w=np.zeros(1000))
    os.truncate("m.npz", 4000)
    assert "cut short" in refusal("ls", "m.npz")


def test_the_last_array_of_a_compressed_npz_first(mount):
    arrays = {name: np.arange(200_000) * ord(name) for name in "abc"}
    np.savez_compressed("m.npz", **arrays)
    mounted = mount("m.npz")
    with np.load("m.npz") as loaded:
        for name in "cab":
            np.testing.assert_array_equal(np.fromfile(mounted / name, "i8"), loaded[name])
