"""put: one tensor into a container, with no mount."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest

import samples
import upstream
from gguf_files import write_gguf
from harness import MIB, PROGRAM, index_of, refusal, run, set_type, sh, tensors_of, wait_until
from layouts import add_sparse
from samples import MATRIX, described, npy


def put(*arguments, data=b"", status=0):
    """Gives what it printed."""
    result = run("put", *arguments, input=data, text=False, status=status)
    assert result.stdout == b""
    return result.stderr.decode()


@contextmanager
def changing_nothing():
    def files():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = files()
    yield
    assert files() == before


@contextmanager
def half_way(*arguments, data):
    """A put that has been given `data` and waits for more."""
    # Tests that run in a shell's background inherit SIGINT as ignored.
    command = ["env", "--default-signal=INT", PROGRAM, "put", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdin.write(data)
            process.stdin.flush()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("options", ["", ",compress"], ids=["raw", "compress"])
def test_raw_data_is_added_and_replaced(version, options):
    large = samples.weights(3 * MIB)
    Path("large").write_bytes(large)
    start = ["m.zt", "-o", f"zt={version}{options}"]
    put(*start, "a/b/large", "large", "--dtype", "bf16", "--shape", "1536,1024")
    put(*start, "w", "--dtype=float32", "--shape=2x3", data=MATRIX.tobytes())
    put(*start, "scalar", "-", "--dtype", "i16", "--shape", "[]", data=b"\1\2")
    put(*start, "blob", data=b"abc")
    put(*start, "blob", data=b"longer")
    assert put(*start, "w", data=(MATRIX + 1).tobytes()) == ""
    assert upstream.dense("m.zt") == {
        "a/b/large": ("bf16", [1536, 1024], large),
        "w": described(MATRIX + 1),
        "scalar": ("i16", [], b"\1\2"),
        "blob": ("u8", [6], b"longer"),
    }
    put(*start, "w", "--dtype", "f16", data=MATRIX.astype("f2").tobytes())
    assert upstream.dense("m.zt")["w"] == described(MATRIX.astype("f2"))
    run("verify", "m.zt")


def test_new_tensors_are_compressed_if_asked():
    put("m.zt", "w", "-o", "compress", data=b"ab" * MIB)
    assert os.path.getsize("m.zt") < MIB // 10 and upstream.contents("m.zt") == {"w": b"ab" * MIB}


@pytest.mark.parametrize("through_pipe", [False, True])
def test_npy_input_brings_its_type(through_pipe):
    arrays = {
        "plain": MATRIX,
        "fortran": np.arange(400_000, dtype="i4").reshape(500, 800).T,
        "big": MATRIX.astype(">f8"),
        "scalar": np.array(True),
        "empty": np.zeros((0, 3), "u2"),
    }
    for name, array in arrays.items():
        np.save("in.npy", array)
        put("m.zt", name, *([] if through_pipe else ["in.npy"]), data=npy(array) * through_pipe)
    put("m.zt", "reshaped", "--shape", "3,2", "--dtype", "f32", data=npy(MATRIX))
    codes = MATRIX.astype(ml_dtypes.float8_e4m3fn)
    put("m.zt", "codes", "--dtype", "f8_e4m3fn", data=npy(codes))
    assert upstream.dense("m.zt") == samples.all_described(arrays) | {
        "reshaped": described(MATRIX.reshape(3, 2)),
        "codes": ("f8_e4m3fn", [2, 3], codes.tobytes()),
    }


def test_what_extract_wrote_needs_no_options():
    looks_like_npy = np.frombuffer(npy(MATRIX), "i1")
    blocks = np.frombuffer(samples.noise(68), "u1").reshape(2, 34)
    write_gguf(
        "m.gguf",
        {"w": MATRIX, "tricky": looks_like_npy},
        lambda writer: writer.add_tensor("q", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0),
    )
    run("extract", "m.gguf", "out")
    for name in os.listdir("out"):
        put("m.zt", name, f"out/{name}")
    assert run("diff", "--tensors-only", "m.gguf", "m.zt").stdout == ""
    put("m.zt", "q", "out/q", "--append")
    found = upstream.read("m.zt")["q"]
    assert (found["shape"], found["parts"]["data"][1]) == ([4, 32], 2 * blocks.tobytes())


@pytest.mark.parametrize("options", ["", ",compress"], ids=["raw", "compress"])
def test_rows_are_appended(version, options):
    rows = np.arange(30, dtype="f4").reshape(10, 3)
    start = ["m.zt", "--append", "-o", f"zt={version}{options}"]
    put(*start, "log", "--dtype", "f32", "--shape", "-1,3")
    put(*start, "log", data=rows[:2].tobytes())
    put("m.zt", "fixed", data=npy(rows[:4]))
    put(*start, "log", data=npy(rows[2]))
    put(*start, "log", "--dtype", "f32", "--shape", "-1,3", data=rows[3:6].tobytes())
    put(*start, "log", data=npy(np.asfortranarray(rows[6:])))
    put(*start, "log")
    put(*start, "fixed", data=rows[4:].tobytes())
    assert upstream.dense("m.zt") == {"log": described(rows), "fixed": described(rows)}


def test_a_log_stays_raw_and_grows_in_place():
    def encodings():
        return {tensor["name"]: tensor["encoding"] for tensor in index_of("m.zt")["tensors"]}

    rows = b"ab" * (MIB // 4)
    start = ["m.zt", "-o", "compress"]
    put(*start, "w", "--shape", "512,1024", data=rows)
    put(*start, "log", "--shape", "-1,1024", data=rows)
    assert encodings() == {"w": "zstd", "log": "raw"}
    for _ in range(7):
        for name in ("w", "log"):
            put(*start, name, "--append", data=rows)
    assert encodings() == {"w": "raw", "log": "raw"}
    assert upstream.dense("m.zt") == dict.fromkeys(["w", "log"], ("u8", [4096, 1024], 8 * rows))
    assert os.stat("m.zt").st_blocks * 512 <= 3 * 16 * len(rows)
    put(*start, "log", data=rows[:2048])
    put(*start, "w", "--shape", "512,1024", data=rows)
    assert encodings() == {"w": "zstd", "log": "raw"}
    assert upstream.read("m.zt")["log"]["shape"] == [2, 1024]


def test_only_the_tensor_that_is_put_gets_a_new_time(mount):
    def times():
        m = mount("m.zt")
        found = {name: path.stat().st_mtime_ns for name, path in m.paths().items()}
        m.unmount()
        return found

    for name in ("kept", "replaced", "grown"):
        put("m.zt", name, data=b"old")
    before = times()
    put("m.zt", "replaced", data=b"new")
    put("m.zt", "grown", "--append", data=b"new")
    after = times()
    assert after["kept"] == before["kept"]
    assert min(after["replaced"], after["grown"]) > max(before.values())


def test_a_tensor_keeps_its_name_and_attributes(mount):
    run("convert", samples.with_names("source", ["a//b", "tab\there"]), "m.zt")
    m = mount("m.zt", "rw")
    os.setxattr(m / "a/b", "user.note", b"kept")
    m.unmount()
    put("m.zt", "a//b", data=b"name")
    put("m.zt", "tab%09here", data=b"path")
    assert upstream.contents("m.zt") == {"a//b": b"name", "tab\there": b"path"}
    assert os.getxattr(mount("m.zt") / "a/b", "user.note") == b"kept"


REFUSALS = [
    ("new --dtype f32 --shape 2,3", bytes(20), "20 bytes do not fit f32 [2,3], which takes 24"),
    ("new --dtype f32 --shape 2,3", bytes(28), "fit"),
    ("new --dtype f32 --shape -1,3", bytes(3 * MIB + 4), "do not fit f32 [-1,3]"),
    ("new --dtype f32", bytes(7), "7 bytes do not fit f32"),
    ("new --shape 4294967296,4294967296", b"", "do not fit"),
    ("new --dtype bool", bytes(MIB) + b"\2", f"bool {MIB} is neither 0 nor 1"),
    ("new --dtype f4_e2m1 --shape 3", b"\x11\x11", "nibble"),
    ("new", npy(MATRIX)[:-1], "header declares 24"),
    ("new", npy(MATRIX.T)[:-1], "header declares 24"),
    ("new", npy(MATRIX, MATRIX), "more data than its .npy header"),
    ("new", npy(MATRIX)[:40], "before a whole .npy header"),
    ("new", npy(np.array(["text"])), "strings"),
    ("new --dtype i32", npy(MATRIX), "converts nothing"),
    ("new --append", npy(np.float32(1)), "a scalar has no rows"),
    ("new --append --shape 2,-1", bytes(4), "only its first dimension"),
    ("new --append --dtype i4 --shape -1,3", bytes(3), "not whole bytes"),
    ("new --dtype vendor.type/1 --shape -1,2", bytes(4), "-1 cannot be worked out"),
    ("new/", b"x", "empty"),
    ("../new", b"x", "'..'"),
    (".as/npy/w.npy", npy(MATRIX), "reserved"),
    (".meta", b"x", "reserved"),
    ("n" * 300, b"x", "too long"),
    ("d/w", bytes(12), "--shape gives it another shape"),
    ("d/w", b"", "0 bytes do not fit f32 [2,3]"),
    ("d/w --append", bytes(MIB), "do not fit f32 [-1,3]"),
    ("d/w --append --dtype i32", bytes(12), "cannot take rows from i32"),
    ("d/w --append --shape 2,3", bytes(12), "do not fit f32 [2,3]"),
    ("d/w --append", npy(MATRIX.T), "cannot take rows from f32 [3,2]"),
    ("d", b"x", "directory of other tensors"),
    ("d/w/below", b"x", "'w' is a tensor"),
]


@pytest.mark.parametrize(
    ("arguments", "data", "message"), REFUSALS, ids=[f"{r[0][:40]}: {r[2]}" for r in REFUSALS]
)
def test_a_refusal_leaves_the_file_as_it_was(arguments, data, message):
    put("m.zt", "d/w", data=npy(MATRIX))
    Path("in").write_bytes(data)
    with changing_nothing():
        assert message in put("m.zt", *arguments.split(), data=data, status=1)
        assert message in refusal("put", "m.zt", *arguments.split(), "in")
        if not arguments.startswith("d"):
            assert message in put("missing.zt", *arguments.split(), data=data, status=1)


def test_files_that_cannot_be_used():
    put("m.zt", "w", data=b"abc")
    samples.with_names("other", ["w"])
    Path("text.npy").write_text("this is not what its name says")
    with changing_nothing():
        assert "own input" in refusal("put", "m.zt", "w", "m.zt")
        assert "only zTensor files" in refusal("put", "other", "w", "m.zt")
        assert "another format's" in refusal("put", "new.gguf", "w", "other")
        assert "No such file" in refusal("put", "new.zt", "w", "missing")
        assert "Is a directory" in refusal("put", "new.zt", "w", ".")
        assert "not a .npy file" in refusal("put", "new.zt", "w", "text.npy")
        assert "more than the 4 bytes" in refusal("put", "m.zt", "w", "/dev/zero", "--shape=4")


def test_an_unknown_type_keeps_its_shape_only_with_its_size():
    put("m.zt", "w", "--dtype", "vendor.type/1", "--shape", "2,3", data=b"abc")
    assert "--shape gives" in put("m.zt", "w", data=b"longer", status=1)
    put("m.zt", "w", data=b"xyz")
    assert upstream.dense("m.zt") == {"w": ("vendor.type/1", [2, 3], b"xyz")}


def test_a_tensor_of_several_parts_is_not_broken_up(mount):
    m = mount("m.zt", "create")
    add_sparse(m, MATRIX)
    m.unmount()
    with changing_nothing():
        for name in ("csr", "csr/values"):
            assert "several parts" in put("m.zt", name, data=bytes(4), status=1)


def test_a_type_that_does_not_fit_is_mended_or_left(mount):
    m = mount("m.zt", "create")
    (m / "odd").write_bytes(b"abc")
    set_type(m / "odd", dtype="f32", shape=[2, 3])
    m.unmount(status=1)
    assert "odd: stored as a flat array" in put("m.zt", "other", data=b"x")
    assert "whole row" in put("m.zt", "odd", "--append", data=bytes(12), status=1)
    assert put("m.zt", "odd", data=MATRIX.tobytes()) == ""
    assert tensors_of(mount("m.zt")) == {"odd": described(MATRIX), "other": ("u8", [1], b"x")}


def test_rows_are_not_added_to_damaged_bytes():
    put("m.zt", "w", data=npy(MATRIX))
    samples.flip_byte("m.zt", Path("m.zt").read_bytes().index(MATRIX.tobytes()))
    with changing_nothing():
        assert "digest" in put("m.zt", "w", "--append", data=bytes(12), status=1)


def test_it_takes_the_writers_lock(mount):
    m = mount("m.zt", "create")
    assert "another process is writing it" in put("m.zt", "w", data=b"x", status=1)
    m.unmount()
    data = samples.noise(2 * MIB)
    with half_way("m.zt", "w", data=data) as process:
        assert "another process is writing it" in put("m.zt", "v", data=b"x", status=1)
        assert upstream.contents("m.zt") == {}
        assert process.communicate(timeout=60) == (None, b"") and process.returncode == 0
    assert upstream.contents("m.zt") == {"w": data}


def test_puts_of_files_take_turns():
    np.save("row.npy", MATRIX[:1])
    sh(f"seq 8 | xargs -P 8 -I @ {PROGRAM} put --append m.zt w row.npy")
    assert upstream.dense("m.zt") == {"w": described(np.repeat(MATRIX[:1], 8, axis=0))}


@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        ("new.zt w", signal.SIGINT),
        ("m.zt log --shape=-1", signal.SIGTERM),
        ("m.zt other -o compress", signal.SIGHUP),
        ("m.zt log --append", signal.SIGINT),
    ],
)
def test_a_signal_leaves_the_file_as_it_was(arguments, number):
    for _ in range(2):
        put("m.zt", "log", "--append", "--shape", "-1,1024", data=samples.noise(MIB))
    with changing_nothing(), half_way(*arguments.split(), data=samples.noise(3 * MIB)) as process:
        if "--append" in arguments:
            # Longer than a mount waits before it commits a log's whole rows.
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(timeout=1.5)
        process.send_signal(number)
        # The signal ends the other programs of a pipeline too.
        assert process.communicate(timeout=60)[1] == b"" and process.returncode == -number


def test_a_kill_leaves_the_old_tensors():
    put("m.zt", "w", data=b"old")
    with half_way("m.zt", "w", data=samples.noise(3 * MIB)):
        wait_until(lambda: os.path.getsize("m.zt") > MIB)
    assert upstream.contents("m.zt") == {"w": b"old"}
    put("m.zt", "v", data=b"new")
    assert upstream.contents("m.zt") == {"w": b"old", "v": b"new"}


def test_a_full_disk_leaves_the_file_as_it_was(small_disk):
    path = small_disk / "m.zt"
    data = samples.noise(13 * MIB)
    assert "No space" in put(path, "w", data=data, status=1)
    assert os.listdir(small_disk) == []
    put(path, "w", data=b"old")
    before = path.read_bytes()
    assert "No space" in put(path, "w", data=data, status=1)
    assert path.read_bytes() == before


def test_a_new_container_is_as_private_as_its_input():
    Path("secret").write_bytes(b"x")
    os.chmod("secret", 0o600)
    put("m.zt", "w", "secret")
    assert os.stat("m.zt").st_mode & 0o777 == 0o600
