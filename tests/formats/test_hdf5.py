"""HDF5 files that h5py writes."""

import errno
import gzip
import json
import os
import random
import signal
import zipfile
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

import samples
from harness import fails_with, refusal, run, skipped_by, tensors_of, xattr
from samples import described

STORAGE = {
    "contiguous": {},
    "chunked": {"chunks": (2, 3)},
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
}


@pytest.mark.parametrize("user_block", [0, 4096])
def test_every_type_in_every_storage(mount, user_block):
    codes = ["?", "i1", "u2", ">i4", "u8", "f2", ">f2", "f4", ">f8", "c8", ">c16"]
    expected = {}
    with h5py.File("m.h5", "w", userblock_size=user_block) as file:
        for code in codes:
            array = (np.arange(35 * 20).reshape(35, 20) % 3).astype(code)
            for storage, options in STORAGE.items():
                file.create_dataset(f"{storage}/{code}", data=array, **options)
        file.create_dataset("never written", (5,), "i2", fillvalue=7)
        file.create_dataset("scalar", data=1.5)
        file.create_dataset("empty", (0, 2), "f4")
        file.visititems(
            lambda n, d: expected.update({n: described(d[()])}) if hasattr(d, "dtype") else None
        )
    mounted = mount("m.h5")
    assert tensors_of(mounted) == expected
    assert [xattr(mounted / f"{name}/f4", "tensor.encoding") for name in STORAGE] == [
        "raw",
        "hdf5",
        "deflate",
        "lzf",
    ]


def test_filters_in_an_unusual_order(mount):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_chunk((512,))
    creation.set_fletcher32()
    creation.set_shuffle()
    creation.set_deflate(4)
    with h5py.File("m.h5", "w") as file:
        file.create_dataset("w", data=np.arange(512), dcpl=creation)
    assert tensors_of(mount("m.h5")) == {"w": described(np.arange(512))}


def test_attributes_and_what_is_skipped(mount):
    with h5py.File("m.h5", "w") as file:
        file.attrs.update(config="{}", sizes=[1, -2], rate=0.5, phase=1 - 2j)
        file.create_group("layer").attrs["names"] = ["a", "b"]
        file.create_dataset("bf", data=np.frombuffer(b"\x80\x3f", "V2")).attrs["dtype"] = "bfloat16"
        file["text"] = "words"
        file["soft"] = h5py.SoftLink("/bf")
        file["external"] = h5py.ExternalLink("other.h5", "/w")
        file.create_dataset("elsewhere", (4,), "u1", external=[("other.raw", 0, 4)])
        file.create_dataset("filter", (4,), "u1", compression=40000, allow_unknown_filter=True)
    mounted = mount("m.h5")
    assert tensors_of(mounted) == {"bf": ("bf16", [1], b"\x80\x3f")}
    assert sorted(skipped_by(mounted)) == ["elsewhere", "external", "filter", "soft", "text"]
    assert mounted.meta("index.json")["attributes"] == {
        "config": "{}",
        "sizes": [1, -2],
        "rate": 0.5,
        "phase": [1, -2],
        "layer/names": ["a", "b"],
    }


ARRAY = np.arange(3 * 701 * 503, dtype="i4").reshape(3, 701, 503)


@pytest.fixture
def large(mount):
    with h5py.File("m.h5", "w") as file:
        file.create_dataset("packed", data=ARRAY, chunks=(2, 100, 64), compression="gzip")
        file["plain"] = ARRAY
    return "m.h5"


@pytest.mark.parametrize("wrapper", ["keras", "deflated keras", "gzip"])
def test_within_an_archive(mount, large, wrapper):
    if wrapper == "gzip":
        Path("m").write_bytes(gzip.compress(Path(large).read_bytes(), 1))
    else:
        with zipfile.ZipFile(
            "m", "w", zipfile.ZIP_DEFLATED if "deflated" in wrapper else 0
        ) as archive:
            archive.writestr("config.json", "{}")
            archive.write(large, "model.weights.h5")
    assert tensors_of(mount("m")) == dict.fromkeys(["packed", "plain"], described(ARRAY))


def test_the_mount_outlives_its_helper(mount, large):
    mounted = mount(large, "io=direct")
    with open(mounted / "packed", "rb", buffering=0) as file:
        os.pread(file.fileno(), 1, ARRAY.nbytes - 1)
        os.kill(int(mounted.children()["tensormount-hdf"].name), signal.SIGKILL)
        with fails_with(errno.EIO):
            file.read(100)
        assert file.readall() == ARRAY.tobytes()
    assert "libhdf5 crashed" in mounted.errors()


def test_damage_is_an_error_and_never_a_crash(mount, large):
    content, rng = Path(large).read_bytes(), random.Random(0)
    Path("half.h5").write_bytes(content[:100_000])
    assert "cut short" in refusal("ls", "half.h5")
    samples.flip_byte(large, rng.randrange(20_000, 100_000))
    assert "cannot be decoded" in run("cat", large, "packed", status=1, text=False).stderr.decode()
    assert run("cat", large, "plain", text=False).stdout == ARRAY.tobytes()


PLUGINS = {
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(nbytes=4096),
    "blosc": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
}


def test_the_registered_filters(mount):
    noise = np.random.default_rng(0).integers(0, 256, (150, 300), "u1")
    arrays = {"smooth": ARRAY[0], "noise": noise}
    with h5py.File("m.h5", "w") as file:
        for plugin, options in PLUGINS.items():
            for name, array in arrays.items():
                file.create_dataset(f"{plugin}/{name}", data=array, chunks=(100, 64), **options)
            damaged = file.create_dataset(f"{plugin}/cut", data=noise // 64, **options)
            damaged.id.write_direct_chunk((0, 0), damaged.id.read_direct_chunk((0, 0))[1][:-9])
    mounted = mount("m.h5")
    for plugin in PLUGINS:
        assert xattr(mounted / plugin / "smooth", "tensor.encoding") == plugin
        for name, array in arrays.items():
            assert (mounted / plugin / name).read_bytes() == array.tobytes()
        with fails_with(errno.EIO):
            (mounted / plugin / "cut").read_bytes()


def test_complex_numbers_as_matlab_writes_them(mount):
    array = np.array([1 + 4j, 2 - 5j])
    with h5py.File("m.mat", "w", userblock_size=512) as file:
        file["plain"] = array.view([("real", "<f8"), ("imag", "<f8")])
        file.create_dataset("packed", data=file["plain"][()], compression="gzip")
    assert tensors_of(mount("m.mat")) == dict.fromkeys(["packed", "plain"], described(array))


def test_keras_shards_must_have_the_groups_that_their_index_lists(mount):
    for number in range(2):
        with h5py.File(f"m_{number}.weights.h5", "w") as file:
            file[f"layers/dense/vars/{number}"] = np.arange(number + 1)
    groups = {"/layers/dense/vars": ["m_0.weights.h5", "m_1.weights.h5"]}
    Path("m.weights.json").write_text(json.dumps({"weight_map": groups}))
    assert tensors_of(mount("m.weights.json")) == {
        f"layers/dense/vars/{number}": described(np.arange(number + 1)) for number in range(2)
    }
    groups["/layers/other/vars"] = ["m_1.weights.h5"]
    Path("other.weights.json").write_text(json.dumps({"weight_map": groups}))
    assert "lacks the group 'layers/other/vars'" in refusal("ls", "other.weights.json")
