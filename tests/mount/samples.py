"""Data, and containers assembled byte by byte for what no library will write."""

import json
import struct
from pathlib import Path

import cbor2
import ml_dtypes
import numpy as np
import xxhash
import zstandard

MAGIC_2 = b"\x89ZT2\r\n\x1a\n"
MAGIC_1 = b"ZTEN1000"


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
