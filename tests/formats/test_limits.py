"""What a file may cost: a command of the release build gets 1 second of CPU time and 256 MiB."""

import json
import os
import pickle
import struct
import subprocess
import zipfile
import zlib

import cbor2
import h5py
import numpy as np
import pytest
import zstandard

import pickles
import samples
import seeds
from harness import BUILDS, GIB, KIB, MIB
from pickles import Call, Global, tensor

TOO_MANY = 10_000_001
ONE = np.ones(1, "f4")


def capped(*arguments):
    return ["prlimit", "--cpu=1", f"--data={256 * MIB}", "--core=0", BUILDS["release"], *arguments]


def listed(status):
    result = subprocess.run(capped("ls", "m"), capture_output=True, text=True, timeout=200)
    assert result.returncode == status, result.stderr[:1000]
    return result


def write(*pieces):
    """A number stands for a hole of so many bytes."""
    with open("m", "wb") as file:
        for piece in pieces:
            file.seek(piece, os.SEEK_CUR) if isinstance(piece, int) else file.write(piece)
        file.truncate()


def nested(depth):
    return b"[" * depth + b"]" * depth


def safetensors(header):
    write(struct.pack("<Q", len(header)), header)


def gguf(tensors, keys, *rest):
    write(b"GGUF" + struct.pack("<IQQ", 3, tensors, keys), *rest)


def gguf_key(kind):
    return struct.pack("<QcI", 1, b"k", kind)


def zt1(manifest, magic=samples.MAGIC_1, hole=0):
    trailer = struct.pack("<Q", len(manifest) + hole) + samples.MAGIC_1 * (magic == samples.MAGIC_1)
    write(magic, manifest, hole, trailer)


def zt2(manifest, hole=0):
    """The hash is wrong: it cannot be checked without reading it all."""
    footer = struct.pack("<4Q", 4096, len(manifest) + hole, 0, 2) + samples.MAGIC_2
    write(samples.MAGIC_2, 4088, manifest, hole, footer)


def table_of(count):
    return b"\xba" + struct.pack(">I", count)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body=b"", more=0):
    """Protobuf bytes, of which `more` are still to come."""
    return varint(number << 3 | 2) + varint(len(body) + more) + body


def onnx(graph):
    write(b"\x08\x08", field(7, graph))


def subgraphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return graph


def npy_header(shape, descr="|u1"):
    text = repr({"descr": descr, "fortran_order": False, "shape": tuple(shape)}).encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text


def deflated(start, repeated, size):
    """`start`, and then `size` bytes of one value. Each flush makes a piece that stands alone."""
    compressor = zlib.compressobj(9, wbits=-15)
    head = compressor.compress(start) + compressor.flush(zlib.Z_FULL_FLUSH)
    piece = compressor.compress(repeated * MIB) + compressor.flush(zlib.Z_FULL_FLUSH)
    return head + piece * (size // MIB) + compressor.flush()


def archive(name, stored, size, entries=1, claimed_entries=1):
    """A zip64 archive of one deflated member, whose CRC is left out as PyTorch may."""
    sizes = struct.pack("<HHIIIIH", 0, 8, 0, 0, len(stored), 0xFFFFFFFF, len(name))
    local = b"PK\3\4\0\0" + sizes + bytes(2) + name + stored
    entry = b"PK\1\2\0\0\0\0" + sizes + b"\x0c" + bytes(15) + name + struct.pack("<HHQ", 1, 8, size)
    end64 = (
        b"PK\6\6"
        + bytes(28)
        + struct.pack("<3Q", claimed_entries, len(entry) * entries, len(local))
    )
    locator = b"PK\6\7" + struct.pack("<IQI", 0, len(local) + len(entry) * entries, 1)
    write(local, entry * entries, end64, locator, b"PK\5\6" + bytes(18))


def pickle_that_expands(start, repeated, size=100 * MIB):
    archive(b"m/data.pkl", deflated(start, repeated, size), len(start) + size)


def checkpoint(pickled):
    write(pickles.zipped({"m/data.pkl": pickled, "m/data/0": ONE.tobytes()}))


def shared(value, doublings):
    """A checkpoint that holds one value 2 ** `doublings` times."""
    checkpoint(pickles.encode(value, []) + b"2\x86" * doublings + b".")


def hdf5_groups(depth, links):
    with h5py.File("m", "w") as file:
        group = file
        for _ in range(depth):
            inner = group.create_group("0")
            group.update({str(link): inner for link in range(1, links)})
            group = inner


RANK_65 = {"shape": [1] * 65}
DEEP = cbor2.loads(b"\x81" * 256 + b"\0")
OVER_A_LIMIT = {
    "limit of 10 million": {
        "safetensors": lambda: safetensors(b"{" + b'"":{},' * (TOO_MANY - 1) + b'"":{}}'),
        "index": lambda: write(b'{"weight_map":{' + b'"":"",' * (TOO_MANY - 1) + b'"":""}}'),
        "gguf": lambda: gguf(TOO_MANY, 0, GIB // 2),
        "zt2": lambda: zt2(b"\xa2\x66shards\xa0\x67objects" + table_of(TOO_MANY), GIB // 2),
        "zt1.2": lambda: zt1(b"\xa1\x67objects" + table_of(TOO_MANY), hole=GIB // 2),
        "zt1.2 uncounted": lambda: zt1(
            b"\xbf\x67objects\xbf" + b"\x60\xa0" * TOO_MANY + b"\xff\xff"
        ),
        "zt0.1": lambda: zt1(b"\x9a" + table_of(TOO_MANY)[1:], b"ZTEN0001", GIB // 2),
        "zip": lambda: archive(b"a.npy", b"", 0, claimed_entries=TOO_MANY),
        "onnx": lambda: onnx(field(5, b"\x10\x01") * TOO_MANY),
    },
    "limit of 1 GiB": {
        "safetensors": lambda: write(struct.pack("<Q", GIB + 1), b"{", GIB),
        "index": lambda: write(b"{", GIB),
        "gguf string": lambda: gguf(0, 1, gguf_key(8), struct.pack("<Q", GIB), GIB),
        "gguf array": lambda: gguf(0, 1, gguf_key(9), struct.pack("<IQ", 10, GIB // 8), GIB),
        "gguf keys": lambda: gguf(0, GIB // 8, 2 * GIB),
        "gguf name": lambda: gguf(1, 0, struct.pack("<Q", GIB + 1), 2 * GIB),
        "zt2": lambda: zt2(b"\xa1", GIB),
        "zt1": lambda: zt1(b"\xa1", hole=GIB),
        "torch": lambda: pickle_that_expands(b"N", b"N", GIB),
        "legacy torch": lambda: write(pickles.LEGACY_START, b"B" + struct.pack("<I", GIB), GIB),
        "onnx": lambda: write(b"\x08\x08", field(6, more=GIB + 1), GIB + 1, field(7)),
    },
    "limit of 1 MiB": {
        "npy": lambda: write(b"\x93NUMPY\2\0" + struct.pack("<I", GIB + 1), GIB + 1),
    },
    "limit of 64": {
        "safetensors": lambda: samples.write_safetensors("m", [("w", "U8", [1] * 65, b"1")]),
        "gguf": lambda: gguf(1, 0, gguf_key(65), 1000),
        "zt2": lambda: samples.write_zt2("m", {"objects": {"w": RANK_65}}),
        "zt1": lambda: zt1(cbor2.dumps({"version": "1.2.0", "objects": {"w": RANK_65}})),
        "npy": lambda: write(npy_header([1] * 65), 1),
        "npz": lambda: write(pickles.zipped({"w.npy": npy_header([1] * 65) + b"1"})),
        "torch": lambda: write(pickles.checkpoint(tensor(ONE, [1] * 65, [1] * 65))),
        "onnx": lambda: onnx(field(5, b"\x08\x01" * 65)),
        "onnx packed": lambda: write(
            b"\x08\x08", field(7, field(5, field(1, more=GIB), GIB), GIB), GIB
        ),
        "idx": lambda: write(b"\0\0\x08\x41" + b"\0\0\0\1" * 65, 1),
    },
    "limit of 256": {
        "safetensors": lambda: safetensors(b'{"a":' + nested(256) + b"}"),
        "long safetensors": lambda: write(struct.pack("<Q", GIB), b'{"a":' * 257, GIB),
        "index": lambda: write(b'{"a":' + nested(10**6) + b"}"),
        "gguf": lambda: gguf(0, 1, gguf_key(9), struct.pack("<IQ", 9, 1) * 10**6),
        "zt1": lambda: zt1(cbor2.dumps({"attributes": {"k": DEEP}})),
        "torch": lambda: checkpoint(b"N" + b"\x85" * 10**5 + b"."),
        "onnx": lambda: onnx(subgraphs(257)),
        "hdf5": lambda: hdf5_groups(257, 1),
    },
    "limit of 32": {
        "zt2": lambda: samples.write_zt2("m", {"attributes": {"k": json.loads(nested(33))}}),
    },
    "expands beyond the limit": {
        "values": lambda: pickle_that_expands(b"", b"]", 64 * MIB),
        "marks": lambda: pickle_that_expands(b"", b"(", 64 * MIB),
        "idling": lambda: pickle_that_expands(b"", b"\x80", 64 * MIB),
        "string": lambda: pickle_that_expands(b"B" + struct.pack("<I", GIB // 2), b"x", GIB // 2),
        "shared text": lambda: shared("x" * 100_000, 16),
        "shared array": lambda: checkpoint(
            pickle.dumps(np.zeros(100_000, "u1"), 3)[:-1] + b"2\x86" * 16 + b"."
        ),
        "shared tensor": lambda: shared(tensor(ONE, [2] * 60, [0] * 60), 30),
        "shared flags": lambda: shared(tensor(ONE, more=(0, 0, dict.fromkeys(range(30_000)))), 30),
    },
    "too often": {
        "shared key": lambda: shared({"k" * 100_000: None}, 30),
        "shared pairs": lambda: shared(Call("collections.OrderedDict", ([None] * 50_000,)), 30),
        "shared class": lambda: shared(Global("a." + "b" * 1000), 30),
    },
    "more paths than the limit": {"hdf5": lambda: hdf5_groups(30, 2)},
    "overlap": {
        "npz": lambda: archive(b"w.npy", deflated(b"", b"\0", 100 * MIB), 100 * MIB, 20_000),
    },
}


@pytest.mark.parametrize(
    ("words", "case"), [(words, case) for words, cases in OVER_A_LIMIT.items() for case in cases]
)
def test_input_past_a_limit_is_refused_cheaply(words, case):
    OVER_A_LIMIT[words][case]()
    [line] = listed(status=1).stderr.splitlines()
    assert words in line


AT_A_LIMIT = {
    "rank in safetensors": lambda: samples.write_safetensors("m", [("w", "U8", [1] * 64, b"1")]),
    "rank in npy": lambda: write(npy_header([1] * 64), 1),
    "rank in torch": lambda: write(pickles.checkpoint(tensor(ONE, [1] * 64, [1] * 64))),
    "rank in idx": lambda: write(b"\0\0\x08\x40" + b"\0\0\0\1" * 64, 1),
    "rank in onnx": lambda: onnx(field(5, field(1, b"\1" * 64) + b"\x10\2" + field(9, b"1"))),
    "nesting in safetensors": lambda: safetensors(b'{"__metadata__":{"a":' + nested(254) + b"}}"),
    "nesting in onnx": lambda: onnx(subgraphs(255)),
    "punctuation in a long string": lambda: safetensors(
        b'{"__metadata__":{"a":"\\"' + b":" * TOO_MANY + b'"}}' + b" " * (40 * MIB)
    ),
    "many values in a pickle": lambda: write(
        pickles.zipped({"m/data.pkl": pickle.dumps([True] * 200_000, 2)})
    ),
    "a deflated checkpoint": lambda: write(
        pickles.checkpoint([tensor(ONE) for _ in range(5000)], zipfile.ZIP_DEFLATED)
    ),
}


@pytest.mark.parametrize("case", AT_A_LIMIT)
def test_input_within_the_limits_is_taken(case):
    AT_A_LIMIT[case]()
    assert listed(status=0).stderr == ""


def zeros_in_zstd(size):
    """One frame, in blocks of 4 bytes that each stand for 128 KiB."""
    block = 128 * 1024
    header = struct.pack("<I", block << 3 | 2)
    return (
        b"\x28\xb5\x2f\xfd\0\x58"
        + header * (size // block - 1)
        + bytes([header[0] | 1])
        + header[1:]
    )


def zt1_frame(frame, size, stated=True, names=("data",)):
    part = {"dtype": "u8", "offset": 64, "length": len(frame), "encoding": "zstd"}
    entry = {
        "shape": [size],
        "format": "dense" if stated else "other",
        "components": {"data": part},
    }
    samples.write_zt12("m", {"version": "1.2.0", "objects": dict.fromkeys(names, entry)}, frame)


def seekable_zeros(size):
    count, frame = size // (16 * MIB), zstandard.compress(bytes(16 * MIB))
    stored = seeds.with_seek_table([frame] * count, [16 * MIB] * count)
    part = {"dtype": "u8", "blob": [4096, len(stored)], "decoded_length": size}
    part["encoding"] = "zt.zstd-seekable/1"
    entry = {"shape": [size], "layout": "dense", "parts": {"data": part}}
    samples.write_zt2("m", {"objects": {"data": entry}}, [stored + bytes(-len(stored) % 4096)])


def unwritten_dataset(size):
    with h5py.File("m", "w") as file:
        file.create_dataset("data", (size,), "u1", chunks=(MIB,))


HUGE = {
    "one zstd frame": lambda size: zt1_frame(zeros_in_zstd(size), size),
    "seekable zstd": seekable_zeros,
    "broadcast": lambda size: write(pickles.checkpoint(tensor(np.zeros(1, "u1"), [size], [0]))),
    "unwritten dataset": unwritten_dataset,
    "hole": lambda size: write(npy_header([size]), size),
}


@pytest.mark.parametrize("case", HUGE)
def test_a_huge_tensor_costs_only_what_is_read(case):
    HUGE[case](256 * GIB)
    assert os.stat("m").st_blocks * 512 < 10 * MIB
    assert "274.9 GB" in listed(status=0).stdout
    with subprocess.Popen(capped("cat", "m", "data"), stdout=subprocess.PIPE) as reader:
        assert reader.stdout.read(MIB) == bytes(MIB)
        reader.kill()


def npz_that_claims(size):
    header = npy_header([size])
    archive(b"data.npy", deflated(header, b"\0", MIB), len(header) + size)


FALSE_CLAIMS = {
    "zstd": lambda size: zt1_frame(zstandard.compress(b"short"), size),
    "npz": npz_that_claims,
    "npy": lambda size: write(npy_header([size]), 10),
    "idx": lambda size: write(b"\0\0\x08\2" + struct.pack(">II", size >> 20, MIB), 10),
    "safetensors": lambda size: safetensors(
        json.dumps({"data": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    ),
    "gguf": lambda size: gguf(1, 0, struct.pack("<Q4sIQIQ", 4, b"data", 1, size, 24, 0), 100),
    "onnx": lambda size: onnx(
        field(5, b"\x08" + varint(size) + b"\x10\2\x28\1" + field(8, b"data"))
    ),
    "torch": lambda size: write(pickles.checkpoint(tensor(ONE, [size], [1]))),
}


@pytest.mark.parametrize("case", FALSE_CLAIMS)
def test_a_false_claim_to_a_huge_size_fails_cheaply(case):
    FALSE_CLAIMS[case](1 << 50)
    result = subprocess.run(capped("cat", "m", "data"), capture_output=True, timeout=200)
    assert (result.returncode, result.stdout) == (1, b"")
    assert any(
        words in result.stderr for words in [b"cut short", b"decode to", b"CRC", b"reaches past"]
    )


def test_parts_that_share_a_frame_of_unknown_size_do_not_each_decode_it():
    frame = zstandard.compress(samples.weights(4 * MIB))
    zt1_frame(frame, 1, stated=False, names=[str(number) for number in range(5000)])
    assert "too many share its bytes" in listed(status=0).stderr


def test_a_constant_does_not_repeat_its_name_for_each_attribute():
    onnx(field(1, field(2, b"n" * 100_000) + field(4, b"Constant") + field(5) * 50_000))
    assert listed(status=0).stdout.endswith(", 2 skipped\n")


def test_listing_attributes_does_not_scan_them_all_for_each(mount):
    losses = [step / 4 for step in range(200_000)]
    checkpoint(pickle.dumps({"loss": losses}, 2))
    mounted = mount("m", build="release")
    subprocess.run(["prlimit", "--cpu=20", "--core=0", f"--pid={mounted.process.pid}"], check=True)
    assert len(os.listdir(mounted / ".meta/attrs")) == len(losses)
    assert (mounted / ".meta/attrs/loss%2F199999").read_text() == "49999.75"
    assert mounted.status("RssAnon") < 32 * MIB + len(losses) * KIB
