"""The planes encoding, against a reader and a writer made from tensormount-planes(5) alone."""

import errno
import os
import re
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import xxhash
import zstandard
import ztensor

import samples
import upstream
from harness import KIB, MIB, TOP, fails_with, run, set_type, type_of, xattr

PLANES = "tensormount.planes/1"
CREATE = "create,compress,planes"


def rotate(elements, by):
    top = elements[:, -2:].copy().view("<u2")
    elements[:, -2:] = (top << by | top >> 16 - by).astype("<u2").view("u1")


def decode_frame(frame, size):
    width, rotation, checksum = struct.unpack_from("<BBQ", frame)
    count, at = size // width, 10 + 4 * width
    elements = np.empty((count, width), "u1")
    for place, length in enumerate(struct.unpack_from(f"<{width}I", frame, 10)):
        plane, at = frame[at : at + length], at + length
        assert length <= count
        if length < count:
            plane = zstandard.ZstdDecompressor().decompress(plane, count)
        elements[:, place] = np.frombuffer(plane, "u1")
    if rotation:
        rotate(elements, 15)
    decoded = elements.tobytes() + frame[at:]
    assert len(decoded) == size and xxhash.xxh3_64_intdigest(decoded) == checksum
    return decoded


def encode_frame(data, width, rotation):
    count = len(data) // width
    elements = np.frombuffer(data, "u1", count * width).reshape(count, width).copy()
    if rotation:
        rotate(elements, 1)
    planes = [min(raw, zstandard.compress(raw), key=len) for raw in map(bytes, elements.T)]
    checksum = xxhash.xxh3_64_intdigest(data)
    header = struct.pack(f"<BBQ{width}I", width, rotation, checksum, *map(len, planes))
    return header + b"".join(planes) + data[count * width :]


def frames_of(path, name):
    """[(frame, decoded size)]"""
    part = samples.manifest_of(path)["objects"][name]["parts"]["data"]
    assert part["encoding"] == PLANES
    with open(path, "rb") as file:
        blob = os.pread(file.fileno(), part["blob"][1], part["blob"][0])
    count, flags, magic = struct.unpack("<IBI", blob[-9:])
    table = len(blob) - 17 - 8 * count
    assert (flags, magic) == (0, 0x8F92EAB1)
    assert struct.unpack_from("<II", blob, table) == (0x184D2A5E, 8 * count + 9)
    frames, at = [], 0
    for stored, size in struct.iter_unpack("<II", blob[table + 8 : -9]):
        frames.append((blob[at : at + stored], size))
        at += stored
    assert at == table and sum(size for _, size in frames) == part["decoded_length"]
    return frames


def read_planes(path, name):
    return b"".join(decode_frame(*frame) for frame in frames_of(path, name))


def write_planes(path, tensors):
    """`tensors` is {name: [(frame, decoded size)]}."""
    objects, blobs = {}, b""
    for name, frames in tensors.items():
        blob = b"".join(frame for frame, _ in frames)
        blob += struct.pack("<II", 0x184D2A5E, 8 * len(frames) + 9)
        blob += b"".join(struct.pack("<II", len(frame), size) for frame, size in frames)
        blob += struct.pack("<IBI", len(frames), 0, 0x8F92EAB1)
        size = sum(size for _, size in frames)
        part = {"blob": [4096 + len(blobs), len(blob)], "dtype": "u8", "encoding": PLANES}
        parts = {"data": part | {"decoded_length": size}}
        objects[name] = {"shape": [size], "layout": "dense", "parts": parts}
        blobs += blob + bytes(-len(blob) % 4096)
    return samples.write_zt2(path, {"objects": objects}, [blobs])


def stored_share(path):
    return int(xattr(path, "tensor.stored_size")) / path.stat().st_size


NORMAL = np.random.default_rng(1).standard_normal(300_001) * 0.02
BF16 = NORMAL.astype(ml_dtypes.bfloat16)

# The bytes, the width to split them by if it matters, and the share that they must stay under.
KINDS = {
    "bf16": (BF16, 2, 0.665),
    "f16": (NORMAL.astype("f2"), 2, 0.86),
    "f32": (NORMAL.astype("f4"), 4, 0.835),
    "f64": (NORMAL, 8, 0.89),
    "bf16 as f32": (BF16.astype("f4"), 4, 0.335),
    "i8": ((NORMAL * 1000).astype("i1"), 1, 0.81),
    "tokens": ((abs(NORMAL) * 5e5).astype("i8"), 8, 0.25),
    "positions": (np.arange(300_001, dtype="i8"), 8, 0.02),
    "repeated rows": (np.tile(BF16[:1000], 300), None, 0.02),
    "zeros": (np.zeros(300_001, "f4"), 1, 0.002),
    "small": (BF16[:768], 2, 0.73),
}


def test_each_kind_of_data_is_split_by_its_own_width_without_being_told(mount):
    mounted = mount("m.zt", CREATE)
    for name, (array, _, _) in KINDS.items():
        (mounted / name).write_bytes(array.tobytes())
    mounted.unmount()
    mounted = mount("m.zt", "verify")
    for name, (array, width, share) in KINDS.items():
        assert (mounted / name).read_bytes() == read_planes("m.zt", name) == array.tobytes(), name
        assert xattr(mounted / name, "tensor.encoding") == "planes"
        assert width in (None, frames_of("m.zt", name)[0][0][0]), name
        assert stored_share(mounted / name) < share, name


def test_sizes_that_fit_no_frame_vector_or_element(mount):
    mounted = mount("m.zt", CREATE)
    tensors = {
        f"{kind}{extra}": KINDS[kind][0].tobytes()[: 128 * KIB + extra]
        for kind in ("bf16", "f32", "f64")
        for extra in (-1, 0, 1, 7, 9, 63, 4099)
    }
    for name, data in tensors.items():
        (mounted / name).write_bytes(data)
    for name, data in tensors.items():
        assert (mounted / name).read_bytes() == read_planes("m.zt", name) == data, name


def test_what_another_writer_makes_is_read(mount):
    data = (BF16[:20_000].tobytes() + bytes(9000)) * 2
    orders = [(1, 0)] + [(width, rotation) for width in (2, 4, 8) for rotation in (0, 1)]
    tensors = {"empty": []}
    for step in (3, 1021, len(data)):
        pieces = [data[at : at + step] for at in range(0, min(len(data), 50 * step), step)]
        for first in range(len(orders)):
            tensors[f"{step}.{first}"] = [
                (encode_frame(piece, *orders[(first + i) % len(orders)]), len(piece))
                for i, piece in enumerate(pieces)
            ]
    mounted = mount(write_planes("m.zt", tensors))
    for name, frames in tensors.items():
        assert (mounted / name).read_bytes() == data[: sum(size for _, size in frames)], name


def test_the_manuals_example(mount):
    block = (TOP / "man/tensormount-planes.5.scd").read_text().split("```")[1]
    frame = bytes.fromhex("".join(re.findall(r"\b[0-9a-f]{2}\b", block)))
    mounted = mount(write_planes("m.zt", {"w": [(frame, 7)]}))
    assert (mounted / "w").read_bytes() == np.array([1, -1, 0.5], BF16.dtype).tobytes() + b"*"


def test_a_damaged_frame_costs_only_itself(mount):
    data = BF16[:4096].tobytes()
    good = encode_frame(data, 2, 1)

    def changed(at, new):
        return good[:at] + new + good[at + len(new) :]

    damaged = {
        "no header": (good[:5], "cut short"),
        "no lengths": (good[:13], "cut short"),
        "width 0": (changed(0, b"\0"), "has width 0"),
        "width 3": (changed(0, b"\3"), "has width 3"),
        "width 16": (changed(0, b"\x10"), "has width 16"),
        "rotated bytes": (changed(0, b"\1"), "has width 1 and rotation 1"),
        "rotation 2": (changed(1, b"\2"), "rotation 2"),
        "not rotated": (changed(1, b"\0"), "checksum"),
        "long plane": (changed(10, struct.pack("<I", 4097)), "does not fit"),
        "cut plane": (good[:-1], "does not fit"),
        "not zstd": (changed(10, struct.pack("<I", 4095)), "zstd frame is damaged"),
        "short plane": (encode_frame(bytes(8190), 2, 0), "holds 4095 bytes instead of 4096"),
        "extra byte": (good + b"\0", "behind its planes"),
        "mantissa": (changed(99, bytes([good[99] ^ 4])), "checksum"),
    }
    tensors = {name: [(good, 8192), (frame, 8192)] for name, (frame, _) in damaged.items()}
    mounted = mount(write_planes("m.zt", tensors), "io=direct")
    for name, (_, why) in damaged.items():
        with open(mounted / name, "rb", buffering=0) as file:
            assert file.read(8192) == data
            with fails_with(errno.EIO):
                file.read(1)
        assert why in mounted.errors().splitlines()[-1], name


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_writing_in_any_order_and_reading_meanwhile(mount, build):
    data = samples.weights(6 * MIB)
    mounted = mount("m.zt", CREATE, build)
    with open(mounted / "streamed", "w+b", buffering=0) as file:
        file.write(data)
        assert os.pread(file.fileno(), len(data), 0) == data
    with open(mounted / "backwards", "wb", buffering=0) as file:
        os.pwrite(file.fileno(), data[5 * MIB :], 5 * MIB)
        os.pwrite(file.fileno(), data[: 5 * MIB], 0)
    for piece in (data[:MIB], data[MIB:]):
        with open(mounted / "appended", "ab") as file:
            file.write(piece)
    mounted.unmount()
    for name in ("streamed", "backwards", "appended"):
        assert read_planes("m.zt", name) == data


def test_upstream_reads_the_other_tensors_and_upkeep_keeps_the_planes(mount):
    data, noise = samples.weights(MIB), samples.noise(MIB)
    for options, tensors in [
        (CREATE, {"old": data, "gone": data, "noise": noise}),
        ("rw,compress", {"zstd": data}),
    ]:
        mounted = mount("m.zt", options)
        for name, content in tensors.items():
            (mounted / name).write_bytes(content)
        mounted.unmount()
    mounted = mount("m.zt", "rw")
    (mounted / "gone").unlink()
    (mounted / "old").rename(mounted / "planes")
    set_type(mounted / "planes", dtype="bf16", shape="512,-1")
    mounted.unmount()
    run("compact", "m.zt")
    assert read_planes("m.zt", "planes") == data
    assert type_of(mount("m.zt", "verify") / "planes") == ("bf16", [512, 1024])
    with ztensor.open("m.zt") as source:
        assert source["planes"].shape == [512, 1024]
        assert source["noise"]["data"].tobytes() == noise
        assert source["zstd"]["data"].tobytes() == data
        with pytest.raises(Exception, match=PLANES):
            source["planes"]["data"].tobytes()


def test_a_1_2_file_never_gets_planes(mount):
    data = samples.weights(MIB)
    mount("m.zt", "create,zt=1.2").unmount()
    mounted = mount("m.zt", "rw,compress,planes")
    (mounted / "w").write_bytes(data)
    assert xattr(mounted / "w", "tensor.encoding") == "zstd"
    mounted.unmount()
    assert upstream.contents("m.zt") == {"w": data}


@pytest.mark.full
def test_a_real_model_in_bf16_shrinks_by_a_third(mount):
    from huggingface_hub import hf_hub_download

    model = safetensors.numpy.load_file(
        hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    )
    mounted, size = mount("m.zt", CREATE, "release"), 0
    for name, array in model.items():
        # The causal masks would flatter the result.
        if not name.endswith(".attn.bias"):
            size += (mounted / name).write_bytes(array.astype(BF16.dtype).tobytes())
    mounted.unmount()
    assert Path("m.zt").stat().st_size < 0.675 * size
    name = "transformer.wte.weight"
    assert read_planes("m.zt", name) == model[name].astype(BF16.dtype).tobytes()
