"""Data, and containers assembled byte by byte for what no library will write."""

import gzip
import io
import json
import os
import struct
from pathlib import Path

import cbor2
import ml_dtypes
import numpy as np
import xxhash
import zstandard

MAGIC_2 = b"\x89ZT2\r\n\x1a\n"
MAGIC_1 = b"ZTEN1000"
MATRIX = np.arange(6, dtype="f4").reshape(2, 3)
WRAPPERS = {
    "gzip": gzip.compress,
    "gzip in members": lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]),
    "zstd": zstandard.compress,
    "zstd in frames": lambda data: zstandard.compress(data[:999]) + zstandard.compress(data[999:]),
}


def weights(size, seed=0):
    """Bytes of normally distributed bf16, which zstd shrinks by about a fifth."""
    values = np.random.default_rng(seed).standard_normal(size // 2 + 1, dtype=np.float32)
    return (values * 0.02).astype(ml_dtypes.bfloat16).tobytes()[:size]


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def described(array):
    """(dtype, shape, bytes) of a plain NumPy array, as a mount should show it."""
    kind, bits = array.dtype.kind, 8 * array.itemsize
    dtype = {"b": "bool", "c": f"complex{bits}"}.get(kind, f"{kind}{bits}")
    return dtype, list(array.shape), array.astype(array.dtype.newbyteorder("<")).tobytes("C")


def write_safetensors(path, entries, header=None):
    """`entries` are (name, dtype, shape, bytes); names may repeat."""
    pairs, offset = [], 0
    for name, dtype, shape, data in entries:
        entry = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + len(data)]}
        pairs.append(f"{json.dumps(name)}:{json.dumps(entry)}")
        offset += len(data)
    text = (header or "{" + ",".join(pairs) + "}").encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + b"".join(e[3] for e in entries))
    return path


def with_names(path, names):
    """A safetensors file in which tensor i holds the number i."""
    entries = [(name, "U32", [1], struct.pack("<I", i)) for i, name in enumerate(names)]
    return write_safetensors(path, entries)


def write_zt2(path, manifest, blobs=()):
    """Blob i lies at 4096 * (i + 1)."""
    body = MAGIC_2.ljust(4096, b"\0") + b"".join(blob.ljust(4096, b"\0") for blob in blobs)
    encoded = cbor2.dumps(manifest, canonical=True)
    footer = struct.pack("<QQQQ", len(body), len(encoded), xxhash.xxh3_64_intdigest(encoded), 2)
    Path(path).write_bytes(body + encoded + footer + MAGIC_2)
    return path


def write_zt12(path, manifest, blob):
    """The blob lies at 64."""
    encoded = manifest if isinstance(manifest, bytes) else cbor2.dumps(manifest)
    trailer = struct.pack("<Q", len(encoded)) + MAGIC_1
    Path(path).write_bytes(MAGIC_1.ljust(64, b"\0") + blob + encoded + trailer)
    return path


def write_one_frame(path, data, **parameters):
    """A 1.2 file whose tensor `w` is one zstd frame that does not state its size."""
    settings = zstandard.ZstdCompressionParameters.from_level(1, write_content_size=0, **parameters)
    frame = zstandard.ZstdCompressor(compression_params=settings).compress(data)
    part = {"dtype": "u8", "offset": 64, "length": len(frame), "encoding": "zstd"}
    tensor = {"shape": [len(data)], "format": "dense", "components": {"data": part}}
    return write_zt12(path, {"version": "1.2.0", "objects": {"w": tensor}}, frame)


def manifest_of(path):
    with open(path, "rb") as file:
        is_version_2 = file.read(8) == MAGIC_2
        end = file.seek(-40, 2) + 40
        footer = file.read()
        offset, length = struct.unpack_from("<QQ", footer)
        if not is_version_2:
            (length,) = struct.unpack_from("<Q", footer, 24)
            offset = end - 16 - length
        file.seek(offset)
        return cbor2.loads(file.read(length))


def flip_byte(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


def npy(*arrays):
    buffer = io.BytesIO()
    for each in arrays:
        np.save(buffer, each)
    return buffer.getvalue()


def idx(array, code):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def all_described(arrays):
    return {name: described(array) for name, array in arrays.items()}


def hollow_model(path, sizes):
    """A safetensors file of u8 tensors, each of which is a hole but for its first bytes."""
    ends = np.cumsum(sizes).tolist()
    header = {
        f"w{i}": {"dtype": "U8", "shape": [size], "data_offsets": [end - size, end]}
        for i, (size, end) in enumerate(zip(sizes, ends, strict=True))
    }
    start = os.path.getsize(write_safetensors(path, [], json.dumps(header)))
    with open(path, "r+b") as file:
        for i, (size, end) in enumerate(zip(sizes, ends, strict=True)):
            file.seek(start + end - size)
            file.write(struct.pack("<Q", i + 1))
        file.truncate(start + ends[-1])
    return path


def write_with_shard():
    """Writes m.zt, whose tensor `there` lies in m-base.zt and has no digest of its own."""
    shard = Path(write_zt2("m-base.zt", {"objects": {}}, [b"shard"])).read_bytes()
    digest = "xxh3:" + xxhash.xxh3_64_hexdigest(shard)
    objects = {
        name: {
            "shape": [5],
            "layout": "dense",
            "parts": {"data": {"blob": [4096, 5], "dtype": "u8"} | where},
        }
        for name, where in {"here": {}, "there": {"shard": "base"}}.items()
    }
    shards = {"base": {"size": len(shard), "digest": digest}}
    write_zt2("m.zt", {"objects": objects, "shards": shards}, [b"local"])
    return digest
