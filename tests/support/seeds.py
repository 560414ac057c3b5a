"""Small inputs for the fuzz targets to start from. tests/fuzz/fuzz.h explains <FILE> and <SEAL>.

Usage: python -m seeds DIRECTORY
"""

import argparse
import collections
import gzip
import json
import os
import pickle
import re
import shutil
import struct
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import cbor2
import gguf
import numpy as np
import onnx
import xxhash
import zstandard
from onnx import TensorProto, helper, numpy_helper

import adapters
import array_seeds
import checkpoints as training
import deltas
import history_seeds
import looking_seeds
import patch_seeds
import pickles
import quantized
import record_seeds
import samples
from gguf_files import write_gguf
from harness import TOP
from onnx_files import write_onnx
from pickles import Call, Global, Storage, tensor
from samples import MATRIX

Seeds = Iterator[bytes]
VALUES = {"text": "é\0", "numbers": [0, -1, 2**40, 0.5, 1e300], "map": {"a": None, "b": True}}


def files(*names: str) -> bytes:
    return b"".join(f"<FILE {name}>".encode() + Path(name).read_bytes() for name in names)


def with_seek_table(frames: list[bytes], sizes: list[int]) -> bytes:
    table = b"".join(struct.pack("<II", len(f), n) for f, n in zip(frames, sizes, strict=True))
    table += struct.pack("<IBI", len(frames), 0, 0x8F92EAB1)
    return b"".join(frames) + struct.pack("<II", 0x184D2A5E, len(table)) + table


def seekable(data: bytes, frame: int) -> bytes:
    pieces = [data[at : at + frame] for at in range(0, len(data), frame)]
    frames = [zstandard.ZstdCompressor(write_checksum=True).compress(piece) for piece in pieces]
    return with_seek_table(frames, [len(piece) for piece in pieces])


def arrays() -> Seeds:
    for array in [MATRIX, MATRIX.T.astype(">c8"), np.bool_(1), np.zeros(2, [("a", "i4", 2)])]:
        yield samples.npy(array)
    yield samples.idx(MATRIX.astype(">i2"), 11)
    for wrap in samples.WRAPPERS.values():
        yield wrap(samples.npy(np.asfortranarray(np.zeros((40, 30), "u1"))))
    yield gzip.compress(samples.idx(MATRIX.astype("u1"), 8))
    yield from [b"version https://git-lfs", b"<!DOCTYPE html>", b"<FILE a.mlmodel>text"]


def encodings() -> Seeds:
    def seed(encoding: int, size: int, stored: bytes, parameter: int = 0) -> bytes:
        return struct.pack("<BIQ", encoding, size, parameter) + stored

    for data in [b"", samples.weights(100), b"abc" * 100_000]:
        yield seed(0, len(data), seekable(data, len(data) // 3 + 1))
        yield seed(1, len(data), zstandard.compress(data[:40]) + zstandard.compress(data[40:]))
        yield seed(2, len(data), zlib.compress(data)[2:-4], 1 << 32 | zlib.crc32(data))
    for width in (1, 2, 4, 8):
        data = b"\1\2\3\4\5\6\7\0" * 70 + b"end"
        planes = [data[: len(data) // width * width][at::width] for at in range(width)]
        planes[-1] = zstandard.compress(planes[-1])
        frame = struct.pack(
            f"<BBQ{width}I", width, 0, xxhash.xxh3_64_intdigest(data), *map(len, planes)
        )
        frame += b"".join(planes) + data[len(data) // width * width :]
        yield seed(4, len(data), with_seek_table([frame], [len(data)]))
    packed = helper.make_tensor("w", TensorProto.INT64, [3], [1, -2, 300]).SerializeToString()
    yield seed(3, 24, packed, 3 << 8 | 7)
    yield seed(3, 8, b"\x25abcd\x25efgh", 4 << 8 | 4)


def ggufs() -> Seeds:
    def fill(writer: gguf.GGUFWriter) -> None:
        writer.add_custom_alignment(8)
        writer.add_int8("i8", -128)
        writer.add_float64("f64", 0.1)
        writer.add_bool("yes", True)
        writer.add_array("nested", [[1, -2], [3]])
        writer.add_token_list(["a", "b"])

    for order in gguf.GGUFEndian:
        yield Path(write_gguf("m", {"w": MATRIX}, fill, endianess=order)).read_bytes()
    for kind, (_, size) in gguf.GGML_QUANT_SIZES.items():
        block = np.frombuffer(samples.noise(size), "u1")
        write_gguf("m", {}, lambda w, b=block, k=kind: w.add_tensor("q", b, raw_dtype=k))
        yield Path("m").read_bytes()
    write_gguf("m.gguf", {"a": MATRIX, "b": MATRIX}, split_max_tensors=1)
    yield files("m-00001-of-00002.gguf", "m-00002-of-00002.gguf")


def listings() -> Seeds:
    def seed(*pieces: str) -> bytes:
        return "<ANSWER>".join(pieces).encode()

    def page(more: str) -> str:
        entry = "<Key>d/a+%41</Key><Size>5</Size><LastModified>2024-02-19T11:09:53Z</LastModified>"
        below = "<CommonPrefixes><Prefix>d/e/</Prefix></CommonPrefixes>"
        return (
            f"200\n\n<ListBucketResult><Contents>{entry}</Contents>{below}{more}</ListBucketResult>"
        )

    profile = (
        "[default]\nregion = r\naws_access_key_id = a\naws_secret_access_key = b\nservices = s\n"
    )
    profile += "[services s]\ns3 =\n  endpoint_url = http://localhost\n"
    truncated = "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>"
    moved = "301\nx-amz-bucket-region: b\n\n<Error><Code>Moved</Code><Region>c</Region></Error>"
    yield seed(profile, page(truncated), page("<EncodingType>url</EncodingType>"))
    yield seed("", moved, page(""))
    commit = "200\n\n" + json.dumps({"sha": "a" * 40, "lastModified": "2024-02-19T11:09:53Z"})
    entries = [{"type": "file", "path": "d/a", "size": 5}, {"type": "directory", "path": "d/e"}]
    yield seed("hf", commit, '200\nLink: </2>; rel="next"\n\n' + json.dumps(entries), "200\n\n[]")
    yield seed("hf", "403\nX-Error-Code: GatedRepo\nX-Error-Message: no\n\n")
    date = "Mon, 19 Feb 2024 11:09:53 GMT"
    headers = f'ETag: "1-9"\nDate: {date}\nLast-Modified: {date}\nContent-Length: 4\n'
    yield seed("", f"206\nContent-Range: bytes 5-8/9\n{headers}\n")


def onnxs() -> Seeds:
    weight = numpy_helper.from_array(MATRIX, "w")
    graph = helper.make_graph([], "b", [], [], [weight])
    attributes = {"value": weight, "value_float": 1.5, "value_ints": [1, -2], "value_floats": [1.0]}
    nodes = [helper.make_node("Constant", [], [k], **{k: v}) for k, v in attributes.items()]
    for node in [*nodes, helper.make_node("If", ["c"], ["o"], then_branch=graph)]:
        yield Path(write_onnx([weight], [node])).read_bytes()
    for kind in ["FLOAT", "DOUBLE", "INT4", "BOOL", "UINT64", "FLOAT16"]:
        typed = helper.make_tensor("t", getattr(TensorProto, kind), [3], [1, 0, 1])
        yield Path(write_onnx([typed])).read_bytes()
    indices = numpy_helper.from_array(np.arange(6), "i")
    graph.sparse_initializer.append(helper.make_sparse_tensor(weight, indices, [9]))
    function = helper.make_function("d", "f", [], [], nodes[:1], [])
    model = helper.make_model(graph, functions=[function], doc_string="d", model_version=-1)
    model.training_info.append(onnx.TrainingInfoProto(algorithm=graph))
    yield model.SerializeToString()
    write_onnx([weight], save_as_external_data=True, location="w", size_threshold=0)
    yield files("m.onnx", "w")


def checkpoints() -> Iterator[Any]:
    plain, indices = tensor(MATRIX), tensor(np.array([0, 1, 2]))
    hooks = Call("collections.OrderedDict")

    def sparse(layout: str, *data: Any) -> Call:
        layout_call = Call("torch.serialization._get_layout", ("torch.sparse_" + layout,))
        return Call("torch._utils._rebuild_sparse_tensor", (layout_call, data))

    def quantized(scheme: str, *parameters: Any) -> Call:
        more = ((Global(f"torch.per_{scheme}_affine"), *parameters), False, hooks)
        storage = Storage(MATRIX.astype("u1"), "QUInt8")
        return tensor(storage, (2, 3), (3, 1), 0, more, "_rebuild_qtensor")

    yield {"w": plain, "epoch": 3, "list": [0.5, 2**70, None], 7: Storage(MATRIX)}
    yield tensor(MATRIX, (2, 2, 9), (1, 3, 0), 1)
    yield tensor(MATRIX.astype("c8"), more=(False, hooks, {"conj": True, "neg": True}))
    for dtype in ["uint16", "float4_e2m1fn_x2", "bits16"]:
        more = (False, hooks, Global("torch." + dtype))
        yield tensor(np.zeros(8, "u1"), (2, 2), (2, 1), 0, more, "_rebuild_tensor_v3")
    parameter = Call("torch._utils._rebuild_parameter_with_state", (plain, True, hooks, {"a": 1}))
    yield Call("m.Linear", (), {"_parameters": {"w": parameter}, "_modules": hooks, "x": "y"})
    rebuild = (Global(plain.function), Global("torch.Tensor"), plain.arguments, {"tag": 1})
    yield Call("torch._tensor._rebuild_from_type_v2", rebuild)
    yield Call("collections.OrderedDict", ([["size", Call("torch.Size", ((2, 3),))]],))
    values = tensor(MATRIX[0, :2])
    yield sparse("coo", tensor(np.eye(2, dtype="i8")), values, Call("torch.Size", ((2, 2),)))
    yield sparse("csr", indices, tensor(np.array([1, 0])), values, (2, 2))
    yield quantized("tensor", 0.5, 3)
    yield quantized("channel", [0.5, 0.25], indices, 0)


def legacy_pickles() -> Seeds:
    yield from map(pickles.legacy_checkpoint, checkpoints())
    shared = [1.5, -(2**40), {2}, frozenset([3]), b"x", bytearray(2)]
    plain = collections.OrderedDict(a=shared, b=shared, c=argparse.Namespace(d=True))
    for protocol in range(1, 6):
        for value in [plain, [MATRIX.T.astype(">i2"), np.float32(1)]]:
            yield pickles.LEGACY_START + pickle.dumps(value, protocol) + b"]."


def safetensors() -> Seeds:
    def seed(header: dict[str, Any], size: int) -> bytes:
        return b"\1\0\0\0\0\0\0\0" + json.dumps(header).encode() + b"<SEAL>" + samples.noise(size)

    def entry(dtype: str, shape: list[int], *offsets: int) -> dict[str, Any]:
        return {"dtype": dtype, "shape": shape, "data_offsets": offsets}

    for dtype, size in {"F32": 16, "BF16": 8, "F4": 2, "F6_E2M3": 3, "F8_E4M3": 4, "X": 1}.items():
        yield seed({"__metadata__": VALUES, "a.0/w": entry(dtype, [2, 2], 0, size)}, size)
    names = ["", ".", "a", "a/b", "/a", ".meta", "a\0", "x" * 256]
    yield seed({name: entry("U8", [], 0, 1) for name in names}, 1)
    index = {"metadata": {"total_size": 2}, "weight_map": {"a": "one", "b": "two"}}
    shards = [seed({name: entry("BOOL", [1], 0, 1)}, 1) for name in "ab"]
    yield json.dumps(index).encode() + b"<FILE one>%b<FILE two>%b" % tuple(shards)


def savings() -> Seeds:
    for array in [MATRIX, MATRIX.T, MATRIX.astype(">c8"), np.bool_(1), np.zeros((0, 2))]:
        yield samples.npy(array)


def values() -> Seeds:
    yield from [cbor2.dumps(VALUES), cbor2.dumps(VALUES, canonical=True)]
    yield from [json.dumps(VALUES).encode(), b"\xbf\x7f\x61a\xff\x9f\xc1\xf7\x5f\x41a\xff\xff\xff"]
    yield from [b"(2, -1)", b"2x3", b"torch.bfloat16", b"<f4", b"gguf.q4_k", rb"s/(a)\./\1&/g"]


def zips() -> Seeds:
    members = {"a.npy": samples.npy(MATRIX.T), "b/": b"", "notes": b"text"}
    for method in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]:
        yield pickles.zipped(members, method)
        yield pickles.checkpoint({"w": tensor(MATRIX, (3, 2), (1, 3))}, method)
    yield pickles.zipped({"m/data.pkl": b"N.", "m/constants.pkl": b"K\1.", "m/byteorder": "big"})
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 10):
        yield pickles.zipped(members)


def ztensor(magic: bytes, manifest: Any, *blobs: bytes) -> bytes:
    """Blob i lies at 4096 * (i + 1)."""
    return b"<PAD>".join([magic, *blobs, cbor2.dumps(manifest, canonical=True)]) + b"<SEAL>"


def layouts() -> Iterator[tuple[str, dict[str, Any], dict[str, tuple[str, bytes]]]]:
    """The layout, attributes and parts of tensors with the shape [2, 2]."""
    pair, indices = ("f32", MATRIX[0, :2].tobytes()), ("u64", np.arange(3).tobytes())
    two_indices = ("u64", np.arange(2).tobytes())
    yield "dense", VALUES, {"data": ("bf16", samples.weights(8))}
    yield "sparse_csr", {}, {"values": pair, "indices": two_indices, "indptr": indices}
    yield "sparse_coo", {}, {"values": pair, "coords": ("u64", two_indices[1] * 2)}
    grouping = {"bits": 4, "group_size": 2, "axis": 1, "scale_form": "f32_factors"}
    grouping |= {"packing": {"word": "u8", "order": "lsb_first", "per_word": 2}}
    grouping |= {"zero_point": {"form": "tensor", "packing": "plain"}}
    yield "quant_group", grouping, {"data": ("u8", b"ab"), "scales": pair, "zeros": pair}
    blocks = {"block_size": 2, "axis": 1, "scale_form": "e8m0_exponent"}
    yield "mx", blocks, {"data": ("f4_e2m1", b"ab"), "scales": ("f8_e8m0", b"ab")}


def typed(name: str) -> dict[str, str]:
    return {"dtype": "u8", "type": name} if "_" in name else {"dtype": name}


def zt1s() -> Seeds:
    def seed(layout: str, attributes: Any, parts: dict[str, Any], *blobs: bytes) -> bytes:
        entry = {"shape": [2, 2], "format": layout, "attributes": attributes, "components": parts}
        return ztensor(samples.MAGIC_1, {"version": "1.2.0", "objects": {"w": entry}}, *blobs)

    for layout, attributes, parts in layouts():
        components = {
            name: typed(dtype) | {"offset": 4096 * (i + 1), "length": len(data)}
            for i, (name, (dtype, data)) in enumerate(parts.items())
        }
        yield seed(layout, attributes, components, *(data for _, data in parts.values()))
    frame = zstandard.compress(b"abcd")
    part = {"dtype": "u8", "offset": 4096, "length": len(frame), "encoding": "zstd"}
    whole = seed("other", {}, {"a": part | {"type": "bool", "digest": "crc32c:0x0"}}, frame)
    yield from [whole, whole + b"torn"]
    entry = {"shape": [4], "dtype": "uint8", "format": "dense", "components": {"data": part}}
    oldest = {"name": "w", "shape": [2], "dtype": "int16", "offset": 4096, "size": 4, "more": 1}
    for magic, manifest in {
        samples.MAGIC_1: {"version": "1.0", "tensors": {"w": entry}},
        b"ZTEN0001": [oldest | {"data_endianness": "big"}],
    }.items():
        encoded = cbor2.dumps(manifest)
        yield magic + b"<PAD>" + frame + encoded + struct.pack("<Q", len(encoded))


def zt2s() -> Seeds:
    def seed(layout: str, parts: dict[str, Any], *blobs: bytes, own: Any = None, **more: Any):
        entry = {"shape": [2, 2], "layout": layout, "parts": parts, "attributes": own or {}}
        return ztensor(samples.MAGIC_2, {"objects": {"w": entry}} | more, *blobs)

    def digest(data: bytes) -> str:
        return "xxh3:" + xxhash.xxh3_64_hexdigest(data)

    for layout, attributes, parts in layouts():
        described = {
            name: typed(dtype) | {"blob": [4096 * (i + 1), len(data)]}
            for i, (name, (dtype, data)) in enumerate(parts.items())
        }
        name = layout if layout == "dense" else f"zt.{layout}/1"
        yield seed(name, described, *(data for _, data in parts.values()), own=attributes)
    stored = seekable(b"\0\1\1\0", 3)
    part = {"dtype": "u8", "type": "bool", "blob": [4096, len(stored)], "decoded_length": 4}
    part |= {"encoding": "zt.zstd-seekable/1", "digest": digest(b"\0\1\1\0")}
    whole = seed("dense", {"data": part}, stored, attributes=VALUES)
    yield from [whole, whole + b"torn"]
    shard = Path(samples.write_zt2("shard", {"objects": {}}, [b"abcd"])).read_bytes()
    part = {"dtype": "u8", "blob": [4096, 4], "shard": "s"}
    root = seed(
        "dense", {"data": part}, shards={"s": {"size": len(shard), "digest": digest(shard)}}
    )
    yield b"<FILE m.zt>%b<FILE m-s.zt>" % root + ztensor(samples.MAGIC_2, {"objects": {}}, b"abcd")


def overlays() -> Seeds:
    pickled = {"a": tensor(MATRIX, (3, 2), (1, 3)), b"a": tensor(MATRIX), "k": 1}
    base = pickles.legacy_checkpoint(pickled | {"b": tensor(MATRIX.astype("c8"))})
    # With no ranges to hash, the base can be mutated too.
    identity = {"size": len(base), "ranges": [], "hash": "xxh3:" + xxhash.xxh3_64_hexdigest(b"")}
    part = {"dtype": "u8", "blob": [4096, 4]}
    own = {"shape": [4], "layout": "dense", "parts": {"data": part}}
    borrowed = {"tensor": "a", "part": "data", "dtype": "u8", "type": "bool"}
    renamed = {"layout": "dense", "shape": [24], "parts": {"data": borrowed}, "attributes": VALUES}
    mixed = {"layout": "x/1", "shape": [], "parts": {"more": borrowed | {"tensor": b"b"}}}
    for notes, changes in [
        ({"=a": None, "=c": renamed}, {"set": {"n": 2}, "unset": {"k": None}}),
        ({"#1:61": None, "=w": mixed | {"attributes": cbor2.dumps({"": 1})}}, {}),
    ]:
        record = {"version": 1, "base": identity, "tensors": notes} | changes
        manifest = {"objects": {"w": own}, "attributes": {"tensormount.overlay": record}}
        yield ztensor(samples.MAGIC_2, manifest, b"abcd") + b"<FILE base>" + base
    blob = patch_seeds.patch([(3, 2, 0)], 24, 24)
    record = {"version": 1, "base": identity, "tensors": {"=w": patch_seeds.patched_entry("a", 24)}}
    objects = {"w": patch_seeds.patch_object(blob)}
    manifest = {"objects": objects, "attributes": {"tensormount.overlay": record}}
    yield ztensor(samples.MAGIC_2, manifest, blob) + b"<FILE base>" + base


def mounted_indexes() -> Seeds:
    for layout, attributes, parts in layouts():
        described = [
            {"name": name.encode(), "dtype": dtype.encode(), "size": len(data)}
            for name, (dtype, data) in parts.items()
        ]
        entry = {"name": b"w", "path": b"w", "layout": layout.encode(), "shape": [2, 2]}
        index = {
            "version": 1,
            "format": b"gguf",
            "attributes": VALUES,
            "tensors": [entry | {"attributes": attributes, "parts": described}],
            "files": [b"config"],
            "skipped": [{"name": b"x", "why": b"y", "kind": 0}],
        }
        yield b"<FILE .meta/index.cbor>%b<FILE .as/hf/config>{}" % cbor2.dumps(index) + as_shown(
            parts
        )


def as_shown(parts: dict[str, tuple[str, bytes]]) -> bytes:
    """The tensor "w", as a mount shows it."""
    if parts.keys() == {"data"}:
        return b"<FILE w>" + parts["data"][1]
    return b"".join(b"<FILE w/%b>%b" % (name.encode(), data) for name, (_, data) in parts.items())


def raw_files() -> Seeds:
    for layout, attributes, parts in layouts():
        own = {"tensor.layout": layout, "tensor.shape": "2,2", "tensor.name": "w"} | attributes
        lines = [f"w\t{key}\t{value}".replace("'", '"') for key, value in own.items()]
        for name, (dtype, _) in parts.items():
            lines.append(f"{'w/' + name if len(parts) > 1 else 'w'}\ttensor.dtype\t{dtype}")
        yield "\n".join([*lines, ""]).encode() + as_shown(parts)


TARGETS = {
    "adapters": adapters.seeds,
    "arrays": arrays,
    "dcp": training.dcp_seeds,
    "deepspeed": training.zero_seeds,
    "deltas": deltas.seeds,
    "encodings": encodings,
    "gguf": ggufs,
    "history": history_seeds.seeds,
    "listings": listings,
    "looking": looking_seeds.seeds,
    "mounted": mounted_indexes,
    "onnx": onnxs,
    "orbax": array_seeds.orbaxes,
    "overlay": overlays,
    "patches": patch_seeds.patches,
    "pickle": legacy_pickles,
    "pt2": lambda: [training.pt2(training.SEED)],
    "quantized": quantized.seeds,
    "ranks": training.rank_seeds,
    "raw": raw_files,
    "records": record_seeds.seeds,
    "safetensors": safetensors,
    "saving": savings,
    "tar": training.tar_seeds,
    "tensorflow": array_seeds.tensorflows,
    "values": values,
    "zarr": array_seeds.zarrs,
    "zip": zips,
    "zt1": zt1s,
    "zt2": zt2s,
}


def write_seeds(target: str, directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    previous = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        try:
            for number, seed in enumerate(TARGETS[target]()):
                (directory / str(number)).write_bytes(seed)
        finally:
            os.chdir(previous)


def dictionary() -> str:
    """The words that core compares its input with, for libFuzzer."""
    words = {"<PAD>", "<SEAL>", "<FILE ", "<ANSWER>"}
    for layer in ["model", "format", "open", "source/remote", "store"]:
        for source in (TOP / "core" / layer).rglob("*.c"):
            words |= set(re.findall(r'(?<!include )"([\w./-]{2,40})"', source.read_text()))
    return "".join(f'"{word}"\n' for word in sorted(words))


if __name__ == "__main__":
    out = Path(os.path.abspath(sys.argv[1]))
    for name in TARGETS:
        write_seeds(name, out / name)
    (out / "words.dict").write_text(dictionary())
