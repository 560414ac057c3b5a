"""Zarr stores that the zarr package and TensorStore write."""

import errno
import json
import os
import shutil
import struct
from pathlib import Path

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import tensorstore
import zarr
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)
from zarr.codecs import numcodecs as wrapped

from harness import MIB, fails_with, index_of, names_in, refusal, run, skipped_by, tensors_of, xattr
from samples import described, flip_byte

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ARRAY = np.random.default_rng(0).integers(-99, 99, (11, 14, 9)).astype("i4")
CHUNKS = (4, 6, 2)


def as_zarr_reads(path):
    members = zarr.open_group(path, mode="r").members(max_depth=None)
    return {
        name: described(np.asarray(node[...])) for name, node in members if hasattr(node, "dtype")
    }


def codec_name(codec):
    return type(codec).__name__


def cat(*arguments):
    return run("cat", *arguments, text=False).stdout


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_type_with_fill_values_and_missing_chunks(mount, zarr_format):
    fills = {
        "?": [True],
        "i1": [-128],
        "u2": [65535],
        ">i4": [-7],
        "i8": [-(2**63)],
        "u8": [2**64 - 1],
        "f2": [0.1, np.nan],
        ">f4": [-0.0, np.nan, -np.inf],
        "f8": [1e300, np.inf, None],
        "c8": [1 - 2j],
        ">c16": [complex(np.nan, 3)],
    }
    group = zarr.open_group("m", mode="w", zarr_format=zarr_format)
    for code, values in fills.items():
        for number, fill in enumerate(values):
            array = group.create_array(
                f"{code}/{number}", shape=(7, 9), chunks=(3, 4), dtype=code, fill_value=fill
            )
            array[2:6, 5:] = (ARRAY[:4, :4, 0] % 100).astype(code)
    group.create_array("scalar", data=np.array(2.5))
    group.create_array("empty", shape=(0, 3), dtype="f4")
    assert tensors_of(mount("m", "model")) == as_zarr_reads("m")


def test_the_codecs_of_version_2(mount):
    compressors = [None, numcodecs.Zstd(checksum=True), numcodecs.Zlib(), numcodecs.GZip()]
    compressors += [numcodecs.LZ4()]
    compressors += [
        numcodecs.Blosc(name, shuffle=number % 3)
        for number, name in enumerate(["blosclz", "lz4", "lz4hc", "zlib", "zstd"])
    ]
    filters = [
        [numcodecs.Delta("<i4"), numcodecs.Shuffle(4)],
        [numcodecs.CRC32(), numcodecs.Adler32(location="end"), numcodecs.CRC32C()],
    ]
    cases = [{"compressors": codec} for codec in compressors]
    cases += [{"filters": chain, "order": order} for chain in filters for order in "CF"]
    cases += [{"chunk_key_encoding": {"name": "v2", "separator": "/"}}]
    group = zarr.open_group("m", mode="w", zarr_format=2)
    for number, options in enumerate(cases):
        group.create_array(str(number), data=ARRAY, chunks=CHUNKS, **options)
    for name, codec in [
        ("float delta", numcodecs.Delta("<f4")),
        ("rounded", numcodecs.BitRound(5)),
        ("quantized", numcodecs.Quantize(1, "<f4")),
    ]:
        group.create_array(name, data=(ARRAY / 7).astype("f4"), chunks=CHUNKS, filters=[codec])
    expected = as_zarr_reads("m")
    assert len(expected) == len(cases) + 3
    assert tensors_of(mount("m", "model")) == expected


def test_the_codecs_and_shards_of_version_3(mount):
    turn = TransposeCodec(order=(2, 0, 1))
    big = BytesCodec(endian="big")
    cases = [
        {"compressors": None},
        {"compressors": [GzipCodec(), Crc32cCodec()]},
        {"compressors": [Crc32cCodec(), BloscCodec(), ZstdCodec()]},
        {"compressors": [wrapped.Shuffle(elementsize=4), wrapped.LZ4()]},
        {"filters": [wrapped.Delta(dtype="<i4")]},
        {"filters": [turn, TransposeCodec(order=(0, 2, 1))], "serializer": big},
        {"chunk_key_encoding": {"name": "v2"}},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"shards": (8, 12, 6)},
        {"shards": (8, 6, 10), "compressors": None, "filters": [turn]},
        {"shards": {"shape": (4, 12, 4), "index_location": "start"}},
    ]
    group = zarr.open_group("m", mode="w")
    for number, options in enumerate(cases):
        array = group.create_array(
            str(number), shape=ARRAY.shape, dtype="i4", chunks=CHUNKS, fill_value=5, **options
        )
        array[:, 6:] = ARRAY[:, 6:]
    assert tensors_of(mount("m", "model")) == as_zarr_reads("m")


def write_with_tensorstore(path, driver, array, **metadata):
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": path}, "metadata": metadata}
    store = tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape).result()
    store.write(array).result()


def test_shards_within_a_transpose():
    index = [{"name": "bytes", "configuration": {"endian": "big"}}]
    inner = [{"name": "transpose", "configuration": {"order": [1, 0, 2]}}, "bytes", "zstd"]
    shards = {"chunk_shape": [2, 4, 6], "codecs": inner, "index_codecs": index}
    codecs = [
        {"name": "transpose", "configuration": {"order": [2, 0, 1]}},
        {"name": "sharding_indexed", "configuration": shards},
    ]
    grid = {"name": "regular", "configuration": {"chunk_shape": [8, 12, 6]}}
    write_with_tensorstore("m", "zarr3", ARRAY, codecs=codecs, chunk_grid=grid)
    assert cat("m", "data") == ARRAY.tobytes()


@pytest.mark.parametrize("driver", ["zarr", "zarr3"])
@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn", "int4"])
def test_the_types_of_machine_learning(driver, kind):
    array = (ARRAY[:, :, 0].reshape(-1)[:151] % 15 - 7).astype(getattr(ml_dtypes, kind))
    write_with_tensorstore("m", driver, array)
    nibbles = np.append(array.astype("i1").view("u1") & 15, np.uint8(0))
    packed = nibbles[::2] | nibbles[1::2] << 4
    assert cat("m", "data") == (packed if kind == "int4" else array).tobytes()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_attributes_and_what_is_skipped(mount, zarr_format):
    group = zarr.open_group("m", mode="w", zarr_format=zarr_format, attributes={"rate": 0.5})
    group.create_group("a/b").attrs["names"] = ["x"]
    group.create_array("a/w", data=ARRAY, attributes={"unit": "m"})
    group.create_array("text", shape=(2,), dtype=str)[:] = ["a", "b"]
    bz2 = numcodecs.BZ2() if zarr_format == 2 else wrapped.BZ2()
    group.create_array("bz2", data=ARRAY, compressors=bz2)
    for name in ["lost", "broken"]:
        group.create_array(name, data=ARRAY, chunks=CHUNKS)
    document = ".zarray" if zarr_format == 2 else "zarr.json"
    for name in {document, ".zattrs"} & set(os.listdir("m/lost")):
        os.remove(f"m/lost/{name}")
    Path("m/broken", document).write_text("{")
    mounted = mount("m", "model")
    assert tensors_of(mounted) == {"a/w": described(ARRAY)}
    assert xattr(mounted, "tensor.format") == "zarr"
    index = mounted.meta("index.json")
    assert index["attributes"] == {"rate": 0.5, "a/b/names": ["x"]}
    assert index["tensors"][0]["attributes"] == {"unit": "m"}
    skipped = skipped_by(mounted)
    assert sorted(skipped) == ["broken", "bz2", "lost", "text"]
    assert "'bz2'" in skipped["bz2"] and "has chunks" in skipped["lost"]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zip_store_in_which_keys_were_rewritten(mount, zarr_format):
    with zarr.storage.ZipStore("m.zip", mode="w") as store:
        group = zarr.open_group(store, mode="w", zarr_format=zarr_format)
        array = group.create_array("a/w", data=ARRAY + 1000, chunks=CHUNKS)
        array[:] = ARRAY + 500
    assert tensors_of(mount("m.zip")) == {"a/w": described(ARRAY + 500)}
    run("verify", "m.zip")


@pytest.mark.parametrize(
    ("options", "offset"),
    [
        ({"compressors": [Crc32cCodec()]}, 5),
        ({"compressors": [ZstdCodec(checksum=True)]}, -1),
        ({"compressors": [GzipCodec()]}, -6),
        ({"shards": (8, 12, 6), "compressors": None}, -1),
    ],
    ids=["crc32c", "zstd", "gzip", "index"],
)
def test_checksums_are_checked(mount, options, offset):
    zarr.create_array("m", data=ARRAY, chunks=CHUNKS, **options)
    run("verify", "m")
    flip_byte("m/c/1/0/1", offset % os.path.getsize("m/c/1/0/1"))
    failure = run("verify", "m", status=1)
    assert "c/1/0/1" in failure.stdout + failure.stderr
    with fails_with(errno.EIO):
        (mount("m", "model") / "data").read_bytes()
    assert len(cat("-o", "noverify", "m", "data")) == ARRAY.nbytes


@pytest.mark.parametrize(
    "compressors", [None, ZstdCodec(), BloscCodec(), GzipCodec()], ids=codec_name
)
def test_a_chunk_of_the_wrong_size_is_an_error(compressors):
    zarr.create_array("m", data=ARRAY, chunks=CHUNKS, compressors=compressors)
    for name, chunks in [("short", (4, 6, 1)), ("long", (4, 6, 3))]:
        zarr.create_array(name, data=ARRAY, chunks=chunks, compressors=compressors)
        shutil.copy(f"{name}/c/0/0/0", "m/c/0/0/0")
        assert "c/0/0/0" in refusal("cat", "m", "data")


def test_a_shard_whose_index_leads_outside_it():
    codec = ShardingCodec(chunk_shape=CHUNKS, index_codecs=[BytesCodec()], index_location="start")
    zarr.create_array("m", data=ARRAY, chunks=(8, 12, 6), serializer=codec, compressors=None)
    with open("m/c/0/0/0", "r+b") as shard:
        shard.write(struct.pack("<Q", 2**64 - 9))
    assert "lies outside" in refusal("cat", "m", "data")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"shape": [2**40, 2**40, 1]}, "overflows"),
        ({"shape": [1] * 33}, "limit of 32"),
        ({"shape": [3, 3]}, "no valid shape"),
        ({"codecs": ["bytes", *["crc32c"] * 9]}, "limit of 8"),
        ({"storage_transformers": [{"name": "other"}]}, "storage_transformers"),
        ({"chunk_grid": {"name": "rectilinear"}}, "regular grid"),
        ({"codecs": [{"name": "transpose", "configuration": {"order": [0, 0, 1]}}]}, "transpose"),
    ],
)
def test_an_array_that_cannot_be_served_says_why(change, why):
    zarr.open_group("m", mode="w").create_array("w", data=ARRAY, chunks=CHUNKS)
    document = Path("m/w/zarr.json")
    document.write_text(json.dumps(json.loads(document.read_text()) | change))
    [skipped] = index_of("m")["skipped"]
    assert why in skipped["why"]


def test_a_fill_value_that_its_type_cannot_hold_is_never_served():
    zarr.create_array("m", shape=(4,), dtype="u1")
    document = Path("m/zarr.json")
    document.write_text(json.dumps(json.loads(document.read_text()) | {"fill_value": 256}))
    assert names_in("m") == ["data"]
    assert "c/0" in refusal("cat", "m", "data")


@pytest.mark.parametrize(
    "compressors", [ZstdCodec(), BloscCodec(), GzipCodec(level=1)], ids=codec_name
)
def test_chunks_that_are_larger_than_the_cache(compressors):
    array = np.arange(5 * MIB, dtype="u4").reshape(2048, -1) // 1000
    zarr.create_array("m", data=array, chunks=(2048, 2100), compressors=compressors)
    assert cat("-o", "cache=8M", "m", "data") == array.tobytes()


def test_in_a_mirror_and_under_an_overlay(mount):
    zarr.open_group("top/m.zarr", mode="w").create_array("a/w", data=ARRAY, chunks=CHUNKS)
    mirror = mount("top")
    assert os.listdir(mirror / "m.zarr") == ["a"]
    assert (mirror / "m.zarr/a/w").read_bytes() == ARRAY.tobytes()
    assert (mirror / "m.zarr/zarr.json").read_text() == Path("top/m.zarr/zarr.json").read_text()
    assert names_in("top/m.zarr/zarr.json") == ["a/w"]
    edited = mount("top/m.zarr", "rw,overlay=changes.zt")
    os.rename(edited / "a/w", edited / "v")
    edited.unmount()
    assert cat("-o", "overlay=changes.zt", "top/m.zarr", "v") == ARRAY.tobytes()


def test_a_petabyte_of_missing_chunks_mounts_but_is_not_scanned(mount):
    zarr.create_array("m", shape=(2**25, 2**25), chunks=(8, 8), dtype="u1", fill_value=3)[
        -1, -1
    ] = 4
    with open(mount("m") / "data", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 9, 2**50 - 2) == b"\3\4"
    failure = run("verify", "m", status=1)
    assert "it declares" in failure.stdout + failure.stderr
    assert "it declares" in refusal("stats", "m")


@pytest.mark.parametrize("cache", ["8M", "256M"])
@pytest.mark.parametrize("compressors", [ZstdCodec(), BloscCodec()], ids=["zstd", "blosc"])
def test_a_sequential_reader_decodes_each_chunk_about_once(mount, compressors, cache):
    array = np.arange(10 * MIB, dtype="u4").reshape(2560, -1) // 1000
    zarr.create_array("m", data=array, chunks=(640, 512), compressors=compressors)
    mounted = mount("m", f"cache={cache},io=direct")
    with open(mounted / "data", "rb", buffering=0) as file:
        assert b"".join(iter(lambda: file.read(MIB // 8), b"")) == array.tobytes()
    assert array.nbytes <= mounted.meta("counters.json")["bytes_decoded"] < 2 * array.nbytes
