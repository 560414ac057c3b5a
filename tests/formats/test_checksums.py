"""Bytes that contradict their container's digest or CRC, for every format and kind of reader."""

import errno
import gzip
import hashlib
import os
import random
import signal
import struct
import subprocess
import sys
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import xxhash
import zstandard

import pickles
import samples
import servers
from harness import KIB, MIB, fails_with, refusal, run, sh
from pickles import Storage, tensor

web, private_environment = servers.web, servers.private_environment

DATA = samples.noise(3 * MIB)
ARRAY = np.frombuffer(DATA, "f4")
AT = 2 * MIB + 5
DAMAGED = DATA[:AT] + bytes([DATA[AT] ^ 0x10]) + DATA[AT + 1 :]
PIECE = 256 * KIB


def flip(path, around=DATA[AT : AT + 16]):
    samples.flip_byte(path, Path(path).read_bytes().index(around))
    return path


def zt(options, data=DATA):
    samples.write_safetensors("in.safetensors", [("w", "F32", [len(data) // 4], data)])
    run("convert", "in.safetensors", "m.zt", "-o", options)
    return "m.zt"


def torch(value, method=zipfile.ZIP_STORED):
    Path("m.pt").write_bytes(pickles.checkpoint(value, method))
    return "m.pt"


def npz(save=np.savez, array=ARRAY):
    save("m.npz", w=array)
    return "m.npz"


def hdf5(**storage):
    with h5py.File("m.h5", "w") as file:
        file.create_dataset("w", data=ARRAY, **storage)
    return "m.h5"


def keras(**storage):
    Path("m.keras").write_bytes(
        pickles.zipped({"model.weights.h5": Path(hdf5(**storage)).read_bytes()})
    )
    return "m.keras"


def write_part(part, blob):
    part = {"dtype": "f32", "blob": [4096, len(blob)]} | part
    objects = {"w": {"shape": [ARRAY.size], "layout": "dense", "parts": {"data": part}}}
    return samples.write_zt2("m.zt", {"objects": objects}, [blob + bytes(-len(blob) % 4096)])


def frames(data=DATA, checksums=False):
    """Seekable zstd whose frames are sound, under the digest of DATA."""
    compress = zstandard.ZstdCompressor(write_checksum=checksums).compress
    pieces = [compress(data[at : at + PIECE]) for at in range(0, len(data), PIECE)]
    table = b"".join(struct.pack("<II", len(piece), PIECE) for piece in pieces)
    table += struct.pack("<IBI", len(pieces), 0, 0x8F92EAB1)
    part = {
        "encoding": "zt.zstd-seekable/1",
        "decoded_length": len(data),
        "digest": "xxh3:" + xxhash.xxh3_64_hexdigest(DATA),
    }
    return write_part(part, b"".join(pieces) + struct.pack("<II", 0x184D2A5E, len(table)) + table)


def one_frame():
    frame = zstandard.compress(DATA, 1)
    part = {"dtype": "f32", "offset": 64, "length": len(frame), "encoding": "zstd"}
    part["digest"] = "sha256:" + hashlib.sha256(frame).hexdigest()
    objects = {"w": {"shape": [ARRAY.size], "format": "dense", "components": {"data": part}}}
    return samples.write_zt12("m.zt", {"version": "1.2.0", "objects": objects}, frame)


def sharded():
    shard = Path(samples.write_zt2("m-base.zt", {"objects": {}}, [DATA])).read_bytes()
    entry = {"size": len(shard), "digest": "xxh3:" + xxhash.xxh3_64_hexdigest(shard)}
    part = {"dtype": "f32", "blob": [4096, len(DATA)], "shard": "base"}
    objects = {"w": {"shape": [ARRAY.size], "layout": "dense", "parts": {"data": part}}}
    return samples.write_zt2("m.zt", {"objects": objects, "shards": {"base": entry}})


# Each writes a file whose f32 tensor `w` has DATA as it is somewhere within.
FORMATS = {
    "zt2": lambda: zt("zt=2"),
    "zt1.2": lambda: zt("zt=1.2"),
    "zt2 frames without checksums": frames,
    "zt1.2 zstd": one_frame,
    "shard": sharded,
    "npz": npz,
    "deflated npz": lambda: npz(np.savez_compressed),
    "torch": lambda: torch({"w": tensor(ARRAY)}),
    "keras": keras,
    "chunked keras": lambda: keras(chunks=(PIECE // 4,)),
}


def damaged(kind):
    path = FORMATS[kind]()
    flip("m-base.zt" if kind == "shard" else path)
    return path


def read_pieces(path, offsets):
    """The pieces that were served. Each is read through an open of its own."""
    served = {}
    for at in offsets:
        with open(path, "rb", buffering=0) as file:
            try:
                served[at] = os.pread(file.fileno(), PIECE, at)
            except OSError as error:
                assert error.errno == errno.EIO
    return served


@pytest.mark.parametrize("kind", FORMATS)
def test_no_command_succeeds_on_damage_and_noverify_salvages(kind):
    path = FORMATS[kind]()
    assert run("cat", path, "w", text=False).stdout == DATA
    samples.write_safetensors("sound.safetensors", [("w", "F32", [ARRAY.size], DATA)])
    flip("m-base.zt" if kind == "shard" else path)

    for target in ("w", ".as/npy/w.npy", ".as/model.safetensors"):
        assert b"records" in run("cat", path, target, status=1, text=False).stderr
    for command in (["verify"], ["stats"], ["extract", "out"], ["convert", "out.zt"]):
        run(command[0], path, *command[1:], status=1)
    assert not Path("out/w").exists() and not Path("out.zt").exists()
    run("diff", path, "sound.safetensors", status=2)
    run("convert", path, "out.zt", "-o", "noverify")
    assert run("cat", "out.zt", "w", text=False).stdout == DAMAGED


@pytest.mark.parametrize("kind", FORMATS)
def test_a_reader_out_of_order_gets_no_byte(mount, kind):
    with open(mount(damaged(kind)) / "w", "rb", buffering=0) as file, fails_with(errno.EIO):
        os.pread(file.fileno(), 100, MIB)


@pytest.mark.parametrize("kind", ["zt2", "deflated npz"])
@pytest.mark.parametrize("io", ["direct", "cached"])
def test_a_reader_from_the_front_fails_at_the_end_and_from_then_on(mount, kind, io):
    mounted = mount(damaged(kind), f"io={io}")
    with open(mounted / "w", "rb", buffering=0) as file:
        assert file.read(PIECE) == DATA[:PIECE]
        with fails_with(errno.EIO):
            while file.read(PIECE):
                pass
    assert read_pieces(mounted / "w", [0, MIB]) == {}
    assert "records" in mounted.errors()


def test_a_mapping_of_damage_is_a_bus_error(mount):
    script = "import mmap, sys; f = open(sys.argv[1]); bytes(mmap.mmap(f.fileno(), 0, prot=1))"
    mapper = subprocess.run(
        [sys.executable, "-c", script, mount(damaged("torch")) / "w"], timeout=60
    )
    assert mapper.returncode == -signal.SIGBUS


def test_a_cast_is_checked():
    ones = np.ones(MIB, "f4")
    ones[1000] = 1.2345
    path = flip(zt("zt=2", ones.tobytes()), ones[1000].tobytes())
    assert b"its digest" in run("cat", path, "w", "-o", "dtype=bf16", status=1, text=False).stderr


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_view_fails_with_its_whole_storage(method):
    storage = Storage(ARRAY)
    views = {
        "front": tensor(storage, [10], [1]),
        "transposed": tensor(storage, [1024, 512], [1, 1024]),
        "every other": tensor(storage, [ARRAY.size // 2], [2]),
    }
    for name, view in views.items():
        path = flip(torch({name: view, "other": tensor(np.ones(3, "f4"))}, method))
        assert b"its CRC" in run("cat", path, name, status=1, text=False).stderr
        assert run("cat", path, "other", text=False).stdout == np.ones(3, "f4").tobytes()
    run("verify", path, "-o", "only=other")


def test_sound_frames_need_no_wait_but_must_add_up_to_the_digest(mount):
    offsets = list(range(0, len(DATA), PIECE))
    random.Random(0).shuffle(offsets)
    mounted = mount(frames(DAMAGED, checksums=True), "io=direct")
    assert list(read_pieces(mounted / "w", offsets[:1])) == offsets[:1]
    assert mounted.meta("counters.json")["bytes_decoded"] == PIECE
    assert list(read_pieces(mounted / "w", offsets[1:])) == offsets[1:-1]
    assert read_pieces(mounted / "w", offsets) == {}


def test_a_chunk_is_hashed_once_and_not_for_mounting_or_a_glance(mount):
    data = samples.noise(16 * MIB)
    mounted = mount(npz(array=np.frombuffer(data, "u1")), "io=direct")
    assert read_pieces(mounted / "w", [0]) == {0: data[:PIECE]}
    assert mounted.io_count("rchar") < 4 * MIB
    offsets = range(len(data) - PIECE, 0, -2 * MIB)
    assert read_pieces(mounted / "w", offsets) == {at: data[at : at + PIECE] for at in offsets}
    assert 16 * MIB < mounted.io_count("rchar") < 24 * MIB


@pytest.mark.parametrize("kind", ["zt2", "deflated npz"])
def test_readers_side_by_side(mount, kind):
    def read(path):
        try:
            return path.read_bytes()
        except OSError as error:
            return error.errno

    for make, expected in ((FORMATS[kind], DATA), (lambda: damaged(kind), errno.EIO)):
        mounted = mount(path := make(), "io=direct", "tsan")
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(read, [mounted / "w"] * 6)) == [expected] * 6
        mounted.unmount()
        os.unlink(path)


@pytest.mark.parametrize("options", ["rw", "overlay=edits.zt"])
@pytest.mark.parametrize("edit", ["overwrite", "append", "shorten"])
def test_an_edit_does_not_copy_damage(mount, options, edit):
    mounted = mount(damaged("zt2"), options)
    with fails_with(errno.EIO), open(mounted / "w", "r+b", buffering=0) as file:
        if edit == "shorten":
            file.truncate(len(DATA) - PIECE)
        else:
            os.pwrite(file.fileno(), b"more", len(DATA) if edit == "append" else 0)
    (mounted / "w").write_bytes(DATA)
    assert (mounted / "w").read_bytes() == DATA


def test_compact_does_not_copy_damage():
    before = Path(damaged("zt2")).read_bytes()
    assert "its digest" in refusal("compact", "m.zt")
    assert Path("m.zt").read_bytes() == before


def test_a_damaged_pickle_or_header_is_not_believed():
    flip(torch({"weight": tensor(ARRAY)}), b"weight")
    assert "CRC" in refusal("ls", "m.pt")
    assert "geight" in run("ls", "m.pt", "-o", "noverify").stdout

    content = Path(npz()).read_bytes()
    Path("m.npz").write_bytes(content.replace(b"(786432,)", b"(     0,)"))
    run("extract", "m.npz", "out", status=1)


def test_a_crc_that_was_left_out_is_no_damage():
    content = Path(torch({"w": tensor(ARRAY)})).read_bytes()
    Path("m.pt").write_bytes(content.replace(struct.pack("<I", zlib.crc32(DATA)), bytes(4)))
    assert run("cat", "m.pt", "w", text=False).stdout == DATA
    run("verify", "m.pt")


def test_crcs_agree_with_zlib_at_every_length():
    np.savez("m.npz", **{f"w{size}": np.frombuffer(DATA[:size], "u1") for size in range(400)})
    assert "OK: 400 tensors" in run("verify", "m.npz").stdout


def wrapped(compress):
    samples.write_safetensors("m", [("w", "F32", [ARRAY.size], DATA)])
    Path("m").write_bytes(compress(Path("m").read_bytes()))
    return "m"


CHECKED_BY_DECODERS = {
    "gzip": lambda: wrapped(gzip.compress),
    "zstd": lambda: wrapped(zstandard.ZstdCompressor(write_checksum=True).compress),
    "frames": lambda: frames(checksums=True),
    "fletcher32": lambda: hdf5(fletcher32=True),
}


@pytest.mark.parametrize("kind", CHECKED_BY_DECODERS)
def test_checksums_of_decoders_count_unless_noverify(kind):
    path = flip(CHECKED_BY_DECODERS[kind]())
    run("cat", path, "w", status=1, text=False)
    assert run("cat", path, "w", "-o", "noverify", text=False).stdout == DAMAGED


def dd(path, at, status=0):
    """The web server runs in this process, so another one reads the mount."""
    sh(f"dd if={path} of=piece bs={PIECE} skip={at // PIECE} count=1", status)
    return Path("piece").read_bytes()


@pytest.mark.parametrize("kind", ["zt2", "torch"])
def test_a_remote_tensor_is_checked_once_it_has_all_been_read(mount, web, kind):
    url = web.put(damaged(kind))
    mounted = mount(url, "io=direct")
    web.sent()
    assert dd(mounted / "w", MIB) == DATA[MIB : MIB + PIECE]
    assert web.sent() < MIB
    assert b"records" in run("cat", url, "w", status=1, text=False).stderr
    dd(mount(url, "io=direct") / "w", MIB, status=1)


def test_a_remote_tensor_that_is_read_backwards_fails_by_its_last_piece(mount, web):
    mounted = mount(web.put(damaged("zt2")), "io=direct")
    pieces = " ".join(map(str, reversed(range(len(DATA) // PIECE))))
    script = f"for i in {pieces}; do dd if={mounted}/w of=piece bs={PIECE} skip=$i count=1; done"
    assert "Input/output error" in sh(script, status=1).stderr


def test_verify_costs_what_is_stored_whatever_is_declared():
    with h5py.File("m.h5", "w") as file:
        file.create_dataset("w", (1 << 25, 1 << 25), "f4", chunks=(64, 64))[0, 0] = 1
    assert "too large to check" in run("verify", "--json", "m.h5", status=1).stdout
    run("verify", torch({"w": tensor(np.ones(1, "f4"), [1 << 25, 1 << 25], [0, 0])}))


def test_compact_under_noverify_keeps_the_damage_known():
    damaged("zt2")
    run("compact", "m.zt", "-o", "noverify")
    assert "its digest" in run("verify", "m.zt", status=1).stderr
