"""An edit keeps what a tensor means, or says that it has not."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import samples
import upstream
from harness import fails_with, refusal, set_type, sh, type_of, wait_until, xattr
from samples import npy

SIX = np.arange(6, dtype="<f4").tobytes()


@pytest.fixture(params=["2", "1.2", "overlay"])
def remount(request, mount):
    """Mounts one model for writing, again at each call. Upstream can open m.zt."""
    if request.param == "overlay":
        base = samples.write_safetensors("base.safetensors", [("other", "U8", [1], b"x")])
        return lambda: mount(base, "overlay=m.zt")
    return lambda: mount("m.zt", "-w" if Path("m.zt").exists() else f"create,zt={request.param}")


def put(path, data, **description):
    path.write_bytes(data)
    set_type(path, **description)


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def mend(report, old, new):
    """Runs the commands that an unmount printed, on a new mount."""
    commands = [
        line[line.index("setfattr") :] for line in report.splitlines() if "setfattr" in line
    ]
    assert commands
    sh("\n".join(commands).replace(str(old), str(new)))


@pytest.mark.parametrize(
    ("description", "row"),
    [
        ({"dtype": "f32", "shape": "2,3"}, 12),
        ({"dtype": "f16", "shape": "2,3,4"}, 24),
        ({"layout": "gguf.q8_0", "shape": "2,64"}, 68),
    ],
)
def test_whole_rows_change_the_first_dimension(remount, description, row):
    m = remount()
    put(m / "w", bytes(2 * row), **description)
    dtype, [_, *rest] = type_of(m / "w")
    m.unmount()
    m = remount()
    append(m / "w", bytes(3 * row))
    assert type_of(m / "w") == (dtype, [5, *rest])
    os.truncate(m / "w", row)
    assert type_of(m / "w") == (dtype, [1, *rest])
    append(m / "w", bytes(row - 1))
    m.unmount(status=1)
    m = remount()
    append(m / "w", bytes(1))
    assert type_of(m / "w") == (dtype, [2, *rest])
    assert xattr(m / "w", "tensor.layout") == description.get("layout", "dense")
    assert m.unmount() == ""


def test_what_does_not_fit_is_saved_and_mended_by_the_printed_commands(remount):
    m = remount()
    names = ["it's $HOME", "-odd", "blocks", "renamed over", "rows"]
    put(m / names[0], SIX, dtype="f32", shape="2,4")
    put(m / "-odd", SIX, dtype="f32")
    append(m / "-odd", b"x")
    put(m / "blocks", bytes(35), layout="gguf.q8_0", shape="1,32")
    put(m / "renamed over", SIX, dtype="f32", shape="2,3")
    (m / "temporary").write_bytes(SIX[:8])
    (m / "temporary").rename(m / "renamed over")
    put(m / "rows", SIX, dtype="f32", shape="5,2")
    os.setxattr(m / "rows", "user.note", b"kept")
    report = m.unmount(status=1)
    assert "not all is saved" not in report
    assert upstream.contents("m.zt")[names[0]] == SIX

    again = remount()
    assert [xattr(again / name, "tensor.wanted") for name in names] == [
        "f32 [2,4] dense",
        "f32 [-1] dense",
        "u8 [1,32] gguf.q8_0",
        "f32 [2,3] dense",
        "f32 [5,2] dense",
    ]
    for view in ("model.safetensors", "model.gguf"):
        with fails_with(errno.EOPNOTSUPP):
            (again / ".as" / view).read_bytes()
    mend(report, m, again)
    assert [type_of(again / name) for name in names] == [
        ("f32", [6]),
        ("u8", [25]),
        ("u8", [35]),
        ("f32", [2]),
        ("f32", [3, 2]),
    ]
    assert SIX in (again / ".as/model.safetensors").read_bytes()
    assert again.unmount() == ""
    assert samples.manifest_of("m.zt")["objects"]["rows"]["attributes"] == {"note": "kept"}


def test_a_directory_keeps_its_description_while_its_parts_do_not_fit(remount):
    m = remount()
    (m / "s").mkdir()
    put(m / "s/coords", np.array([0, 1], "<u8").tobytes(), dtype="u64")
    set_type(m / "s", layout="sparse_coo", shape="2,3")
    os.setxattr(m / "s", "user.note", b"kept")
    report = m.unmount(status=1)
    assert list(upstream.contents("m.zt")) == ["s/coords"]

    again = remount()
    with fails_with(errno.EOPNOTSUPP):
        (again / ".as/model.safetensors").read_bytes()
    put(again / "s/values", SIX[4:8], dtype="f32")
    assert np.load(again / ".as/npy/s.npy").tolist() == [[0, 1, 0], [0, 0, 0]]
    assert xattr(again / "s", "note") == "kept"
    (again / "s/values").rename(again / "values")
    mend(report, m, again)
    again.unmount()
    assert all("attributes" not in t for t in samples.manifest_of("m.zt")["objects"].values())


@pytest.mark.parametrize("copy", ["cp -a", "rsync -aX"])
def test_a_copy_does_not_pass_for_whole(mount, copy):
    m, other = mount("m.zt", "create"), mount("other.zt", "create")
    put(m / "w", SIX, dtype="f32", shape="2,4")
    put(m / "good", SIX, dtype="f32", shape="2,3")
    m.unmount(status=1)
    read_only = mount("m.zt")
    with fails_with(errno.EOPNOTSUPP):
        (read_only / ".as/model.safetensors").read_bytes()
    assert "'w' does not fit" in refusal("convert", "m.zt", "out.safetensors")
    sh(f"{copy} {read_only}/. {other}")
    assert xattr(other / "w", "tensor.wanted") == "f32 [2,4] dense"
    assert type_of(other / "good") == ("f32", [2, 3])
    os.removexattr(other / "w", "user.tensor.wanted")
    assert other.unmount() == read_only.unmount() == ""


def test_unknown_and_reserved_names_are_refused(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(SIX)
    for path in (m / "w", m):
        with fails_with(errno.EINVAL):
            set_type(path, dytpe="f32")
    with fails_with(errno.EINVAL):
        os.setxattr(m / "w", "user.tensormount.wanted", b"x")


OLD, NEW = np.ones((64, 64), "f4"), np.full((32, 64), 2, "f8")


def test_a_killed_save_replaces_nothing(mount):
    m = mount("m.zt", "create")
    np.save(m / ".as/npy/w.npy", OLD)
    Path("half").write_bytes(npy(NEW)[: 128 + NEW.nbytes // 2])
    script = """import os, sys
out = os.open(sys.argv[1] + "/.as/npy/w.npy", os.O_WRONLY | os.O_TRUNC)
os.write(out, open("half", "rb").read())
os.fsync(out)
os.fsync(os.open(sys.argv[1] + "/w", os.O_RDONLY))
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, m], timeout=100).returncode == -9
    wait_until(lambda: "stays as it was" in m.errors())
    assert (m / ".as/npy/w.npy").read_bytes() == npy(OLD)
    m.unmount(status=1)
    assert upstream.dense("m.zt") == {"w": ("f32", [64, 64], OLD.tobytes())}


def test_a_save_may_come_in_pieces(mount):
    m = mount("m.zt", "create")
    for name in ("pieces", "mapped", "header", "long"):
        np.save(m / f".as/npy/{name}.npy", OLD)
    Path("new").write_bytes(npy(NEW))
    sh(f"{{ head -c 999 new; tail -c +1000 new; }} >{m}/.as/npy/pieces.npy")
    mapped = np.lib.format.open_memmap(m / ".as/npy/mapped.npy", "w+", NEW.dtype, NEW.shape)
    mapped[:] = NEW
    mapped.flush()
    del mapped
    (m / ".as/npy/header.npy").write_bytes(npy(NEW)[:128])
    with fails_with(errno.EINVAL):
        (m / ".as/npy/long.npy").write_bytes(npy(NEW) + bytes(512))
    assert "header.npy: only its header" in m.unmount(status=1)
    old, new = ("f32", [64, 64], OLD.tobytes()), ("f64", [32, 64], NEW.tobytes())
    assert upstream.dense("m.zt") == {"pieces": new, "mapped": new, "header": old, "long": old}


@pytest.fixture
def attrs(mount):
    attributes = {
        "name": "old",
        "lines": "a\nb\n",
        "count": 3,
        "ratio": 0.5,
        "on": True,
        "ids": [1],
    }
    m = mount(samples.write_zt2("m.zt", {"objects": {}, "attributes": attributes}), "-w")
    return m / ".meta/attrs"


@pytest.mark.parametrize(
    ("script", "key", "value"),
    [
        ("echo new >name", "name", "new"),
        (r"printf 'new\r\n' >name", "name", "new"),
        ("echo new >t; mv t name", "name", "new"),
        ("{ /bin/echo a; /bin/echo b; } >name", "name", "a\nb\n"),
        ("echo new >lines", "lines", "new\n"),
        ("{ printf -; printf 1; echo 2; } >count", "count", "-12"),
        ("{ printf 1e; echo 2; } >ratio", "ratio", "100.0"),
        ("{ printf tr; echo ue; } >on", "on", "true"),
        ("{ echo '[[1]'; echo ',\"]\"'; echo ']'; } >ids", "ids", '[[1],"]"]'),
        (r"{ printf '\xe2\x82'; printf '\xac'; } >name", "name", "\u20ac"),
    ],
)
def test_writing_an_attribute_from_a_shell(attrs, script, key, value):
    sh(f"cd {attrs}; {script}")
    assert (attrs / key).read_bytes().decode() == value


def test_a_value_of_the_wrong_type_fails_the_write(attrs):
    for key, text in [
        ("count", b"many"),
        ("count", b"1.5\n"),
        ("ratio", b"half"),
        ("on", b"yes"),
        ("ids", b"1"),
        ("ids", b"[1,x]\n"),
        ("name", b"\xff"),
    ]:
        before = (attrs / key).read_bytes()
        descriptor = os.open(attrs / key, os.O_WRONLY | os.O_TRUNC)
        with fails_with(errno.EINVAL):
            os.write(descriptor, text)
        with fails_with(errno.EINVAL):
            os.close(descriptor)
        assert (attrs / key).read_bytes() == before


def test_whatever_changes_gets_another_mtime(mount):
    entries = [
        (name, "F32", [6], SIX[::-1] if "b" in name else SIX) for name in ("a/w", "b/w", "c")
    ]
    os.utime(samples.write_safetensors("m.safetensors", entries), (1e9, 1e9))
    paths = ["a/w", "c", ".as/npy/a/w.npy", ".as/npy/c.npy", ".as/model.safetensors"]
    paths += [".meta/index.json", ".meta/index.tsv"]

    def look(m):
        return {path: ((m / path).stat().st_mtime_ns, (m / path).read_bytes()) for path in paths}

    def changed(before, after):
        found = [path for path in paths if before[path][1] != after[path][1]]
        assert [path for path in found if before[path][0] == after[path][0]] == []
        return len(found)

    m = mount("m.safetensors", "overlay=e.zt")
    first = look(m)
    sh(f"cd {m}; mv a t; mv b a; mv t b")
    swapped = look(m)
    assert changed(first, swapped) >= 3
    set_type(m / "c", dtype="i32")
    assert changed(swapped, look(m)) == 4
    m.unmount()
    assert changed(first, look(mount("m.safetensors", "overlay=e.zt"))) == 6


def test_views_are_made_while_the_model_changes(mount):
    m = mount("m.zt", "create", "tsan")

    def edit():
        for number in range(40):
            (m / "temporary").write_bytes(bytes([number]))
            (m / "temporary").rename(m / f"t{number % 8}")
            view = safetensors.numpy.load((m / ".as/model.safetensors").read_bytes())
            assert view[f"t{number % 8}"].tolist() == [number]

    with ThreadPoolExecutor() as pool:
        editing = pool.submit(edit)
        while not editing.done():
            sh(f"ls -l {m}/.as {m}/.meta & cat {m}/.meta/index.tsv {m}/.meta/errors; wait $!")
            assert all(tensor["size"] == 1 for tensor in m.meta("index.json")["tensors"])
        editing.result()
