"""-o overlay: edits to any source that leave it alone."""

import errno
import os
import random
import shutil
import threading
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

import samples
import upstream
from corpus import corpus_entries, corpus_file
from gguf_files import ARRAYS, add_every_type, fields_of, write_gguf
from harness import KIB, MIB, fails_with, refusal, run, set_type, sh, sha256, tensors_of, xattr
from layouts import add_sparse
from overlays import OVERLAY, READ_ONLY, merged_by_the_manual, record, write_base
from random_edits import Side, assert_same, edit_until_killed, random_operation
from samples import all_described


def test_the_library_sees_the_edits_and_the_base_does_not(mount):
    rng = np.random.default_rng(0)
    arrays = {f"layer.{i}": rng.standard_normal((512, 1024), "f4") for i in range(12)}
    safetensors.numpy.save_file(arrays, "base.safetensors", {"note": "old", "gone": "x"})
    before = sha256("base.safetensors")
    m = mount("base.safetensors", OVERLAY)

    arrays["layer.0"] = arrays["layer.0"] * 2
    arrays["layer.0"].tofile(m / "layer.0")
    arrays["renamed"] = arrays.pop("layer.1")
    os.rename(m / "layer.1", m / "renamed")
    del arrays["layer.2"]
    os.unlink(m / "layer.2")
    arrays["linked"] = arrays["layer.3"].reshape(-1, 2)
    os.link(m / "layer.3", m / "linked")
    set_type(m / "linked", shape="-1,2")
    os.setxattr(m, "user.note", b"new")
    os.removexattr(m, "user.gone")

    def check(mounted):
        view = mounted / ".as/model.safetensors"
        assert_same(all_described(safetensors.numpy.load_file(view)), all_described(arrays))
        with safetensors.safe_open(view, "np") as opened:
            assert opened.metadata() == {"format": "pt", "note": "new"}
        assert mounted.meta("counters.json")["dead_bytes"] < 32 * KIB

    check(m)
    assert m.unmount() == ""
    assert sha256("base.safetensors") == before
    assert 2 * MIB < os.path.getsize("edits.zt") < 2 * MIB + 32 * KIB
    assert list(upstream.read("edits.zt")) == ["layer.0"]

    untouched = sha256("edits.zt")
    for options in [OVERLAY, READ_ONLY, OVERLAY + ",dtype=f32"]:
        m = mount("base.safetensors", options)
        check(m)
        assert os.access(m, os.W_OK) == (options == OVERLAY)
        m.unmount()
    assert sha256("edits.zt") == untouched
    run("compact", "edits.zt")
    assert (
        run("cat", "-o", OVERLAY, "base.safetensors", "renamed", text=False).stdout
        == arrays["renamed"].tobytes()
    )


def test_undone_edits_leave_no_note(mount):
    m = mount(write_base({"a": b"1", "b": b"2"}), OVERLAY)
    sh(f"cd {m}; mv a c; mv b a; mv a b; mv c a; echo >new; rm new")
    m.unmount()
    assert record()["tensors"] == {}


@pytest.mark.parametrize(
    "path, entry",
    corpus_entries(
        "zt1",
        "zt2",
        "safetensors",
        "gguf",
        "torch",
        "numpy",
        "onnx",
        "hdf5",
        "idx",
        where=lambda e: "reject" not in e,
    ),
)
def test_every_tensor_of_the_corpus_can_be_moved_and_rewritten(mount, path, entry):
    def readable(mounted):
        entries = mounted.meta("index.json")["tensors"]
        return {e["path"]: e for e in entries if "error" not in e}

    def state(mounted):
        entries = readable(mounted)
        files = [
            f
            for path in entries
            for f in [mounted / path, *(mounted / path).glob("*")]
            if f.is_file()
        ]
        return (
            {
                p: [e[key] for key in ["dtype", "shape", "layout", "attributes"]]
                for p, e in entries.items()
            },
            {str(f.relative_to(mounted)): (xattr(f, "tensor.dtype"), sha256(f)) for f in files},
        )

    m = mount(path, OVERLAY, "release")
    chosen = list(readable(m))[:20]
    before = state(m)
    for number, name in enumerate(chosen):
        os.rename(m / name, m / f"moved{number}")
        # One part of several, or all that there is.
        file = next((m / f"moved{number}").glob("*"), m / f"moved{number}")
        if number % 2 == 0:
            file.write_bytes(file.read_bytes())
    edited = state(m)
    assert sorted(edited[1].values()) == sorted(before[1].values())
    assert sorted(map(str, edited[0].values())) == sorted(map(str, before[0].values()))
    assert m.unmount() == ""
    # Some of the corpus breaks rules on content, and so does a copy of it.
    upstream.read("edits.zt", verify=False)
    assert state(mount(path, READ_ONLY, "release")) == edited


def test_one_part_of_a_tensor_can_change(mount):
    m = mount("base.zt", "create")
    add_sparse(m, np.eye(3, dtype="f4"))
    m.unmount()
    m = mount("base.zt", OVERLAY)
    np.arange(3, dtype="f4").tofile(m / "csr/values")
    os.rename(m / "coo/values", m / "loose")
    os.unlink(m / "coo/coords")
    m.unmount(status=1)
    assert upstream.read("edits.zt")["csr"]["parts"] == {
        "values": ("f32", np.arange(3, dtype="f4").tobytes())
    }
    m = mount("base.zt", READ_ONLY + ",dtype=f32")
    assert {name: path.read_bytes() for name, path in m.paths().items()} == {
        "csr": np.diag(np.arange(3, dtype="f4")).tobytes(),
        "loose": np.ones(3, "f4").tobytes(),
    }


def test_names_that_ztensor_cannot_hold(mount):
    base = samples.with_names(
        "base.safetensors", ["twice", "twice", "twice", "", "a\0b", "x" * 2000]
    )
    m = mount(base, OVERLAY)
    paths = {np.fromfile(path, "u4").item(): path for path in m.path.iterdir()}
    with fails_with(errno.EINVAL):
        paths[4].write_bytes(b"1234")
    assert "rename it first" in m.errors()
    os.unlink(paths[0])
    os.rename(paths[2], m / "third")
    for number in [3, 4, 5]:
        os.rename(paths[number], m / f"was{number}")
    m.unmount()
    upstream.read("edits.zt")
    found = {
        name: np.fromfile(path, "u4").item() for name, path in mount(base, OVERLAY).paths().items()
    }
    assert found == {"twice": 1, "third": 2, "was3": 3, "was4": 4, "was5": 5}


def test_gguf_attributes_keep_their_types_and_places(mount):
    base = write_gguf("base.gguf", ARRAYS, add_every_type)
    m = mount(base, OVERLAY)
    edits = {
        "z.uint8": 255,
        "z.int32": 7,
        "z.int64": -1,
        "z.float32": 0.1,
        "z.float64": 2,
        "a.float32": [3, 0.1],
        "a.uint16": [9],
    }
    for key, value in edits.items():
        (m / ".meta/attrs" / key).write_text(f"{value}\n")
    for key, value in {
        "z.uint8": "256",
        "z.uint32": "-1",
        "z.int8": "1.5",
        "z.float32": "1e60",
        "a.int8": '["x"]',
    }.items():
        with fails_with(errno.EINVAL):
            os.setxattr(m, "user." + key, value.encode())
    assert "must fit the GGUF type [i8]" in m.errors()
    os.removexattr(m, "user.yes")
    os.setxattr(m, "user.new", b"5")

    def fill(writer):
        add_every_type(writer)
        for key, value in edits.items():
            writer.kv_data[0][key].value = value
        del writer.kv_data[0]["yes"]
        writer.add_string("new", "5")

    expected = fields_of(write_gguf("expected.gguf", ARRAYS, fill))
    assert fields_of(m / ".as/model.gguf") == expected
    os.rename(m / ".meta/attrs/new", m / ".meta/attrs/newer")
    os.rename(m / ".meta/attrs/newer", m / ".meta/attrs/new")
    m.unmount()
    upstream.read("edits.zt")
    assert fields_of(mount(base, READ_ONLY) / ".as/model.gguf") == expected


def test_a_vocabulary_is_not_copied_into_the_overlay(mount):
    base = corpus_file("gguf/vocab_falcon_v2.gguf")
    m = mount(base, OVERLAY)
    os.setxattr(m, "user.general.name", b"edited")
    m.unmount()
    assert os.path.getsize("edits.zt") < 16 * KIB
    view = mount(base, READ_ONLY) / ".as/model.gguf"
    assert gguf.GGUFReader(view).fields["general.name"].contents() == "edited"


@pytest.mark.parametrize("size", [KIB, 3 * MIB])
def test_another_base_is_refused_and_a_copy_is_not(mount, size):
    contents = {f"t{i}": samples.noise(size, i) for i in range(4)} | {"bias": b"1234"}
    mount(write_base(contents), OVERLAY).unmount()
    shutil.copy("base.safetensors", "elsewhere.bin")
    mount("elsewhere.bin", OVERLAY).unmount()
    others = {
        "other content": contents | {"bias": b"1235"},
        "the same size": {name.replace("t3", "t4"): data for name, data in contents.items()},
        "bytes instead of": contents | {"more": b""},
    }
    for cause, other in others.items():
        line = refusal("ls", "-o", OVERLAY, write_base(other))
        assert "edits.zt: it was made for another base" in line and cause in line


def test_what_is_no_overlay_is_refused_untouched(mount):
    base = write_base({"a": b"1"})
    os.mkdir("mnt")
    assert "No such file" in refusal("-o", READ_ONLY, base, "mnt")
    assert not os.path.exists("edits.zt")
    for options, cause in {
        "create": "a model of its own",
        "create,zt=1.2": "not a zTensor 2 file",
    }.items():
        m = mount("edits.zt", options)
        (m / "w").write_bytes(b"1")
        m.unmount()
        before = sha256("edits.zt")
        assert cause in refusal("-o", OVERLAY, base, "mnt")
        assert cause in refusal("-o", OVERLAY, "edits.zt", "mnt")
        assert sha256("edits.zt") == before
        os.unlink("edits.zt")
    assert "cannot be written" in refusal("-w", "-o", f"overlay={base}", base, "mnt")

    m = mount(base, OVERLAY)
    assert "overlay: edits.zt" in refusal("-o", OVERLAY, base, "mnt")
    assert tensors_of(mount(base, READ_ONLY)) == tensors_of(m)
    assert "would be an overlay too" in refusal("-o", "overlay=more.zt", "edits.zt", "mnt")


def test_tree_and_subdir_under_an_overlay(mount):
    base = write_base({"enc.a": b"1", "enc.b": b"2", "dec.a": b"3"})
    m = mount(base, OVERLAY + ",tree,subdir=enc")
    sh(f"cd {m}; mkdir d; mv a d; printf 4 >>b")
    m.unmount()
    found = {name: data for name, (_, _, data) in tensors_of(mount(base, OVERLAY)).items()}
    assert found == {"enc.d.a": b"1", "enc.b": b"24", "dec.a": b"3"}


@pytest.mark.parametrize("options, build", [("", "asan"), (",compress", "asan"), ("", "tsan")])
def test_an_overlay_behaves_like_a_directory(mount, options, build, long):
    """Each round starts over on a new base, since edits soon leave nothing of one."""
    rng = random.Random(options + build)
    for number in range(100 if long else 6 if build == "asan" else 2):
        base = {
            name: samples.noise(rng.choice([1, 5000, MIB]), number)
            for name in ["a", "b", "d/a", "d/e/a", "e/a"]
        }
        model = Side(f"model{number}", is_model=True)
        for name, data in base.items():
            (model.root / name).parent.mkdir(parents=True, exist_ok=True)
            (model.root / name).write_bytes(data)
        Path("edits.zt").unlink(missing_ok=True)
        write_base(base)
        for _ in range(3):
            mounted = mount("base.safetensors", OVERLAY + options, build)
            tested = Side(mounted, is_model=False)
            for directory in model.directories():
                (mounted / directory).mkdir(exist_ok=True)
            assert_same(tested.files(), model.files())
            for _ in range(25):
                arguments = random_operation(rng)
                agree = tested.outcome(*arguments) == model.outcome(*arguments)
                assert agree, (arguments[:5], mounted.errors())
            tested.close_all()
            model.close_all()
            assert mounted.unmount() == ""
            assert_same(merged_by_the_manual(base), {n: f[0] for n, f in model.files().items()})


def test_kill_at_random_moments(mount, long):
    rng = random.Random(1)
    base = {name: samples.noise(3000, ord(name)) for name in "abcdef"}
    write_base(base)
    for number in range(200 if long else 20):
        if number % 2 == 0:
            Path("edits.zt").unlink(missing_ok=True)
            state = dict(base)
        m = mount("base.safetensors", OVERLAY)
        killer = threading.Timer(rng.uniform(0.001, 0.04), m.process.kill)
        killer.start()
        under_way = edit_until_killed(m, state, rng)
        killer.join()
        m.kill()
        found = merged_by_the_manual(base)
        is_expected = found in (state, under_way)
        assert is_expected, (number, sorted(found), sorted(state))
        state = found


def test_removing_many_tensors_writes_little(mount):
    names = [f"layer.{i}" for i in range(20_000)]
    m = mount(samples.with_names("base.safetensors", names), OVERLAY, "release")
    for name in names[:5000]:
        os.unlink(m / name)
    before = m.bytes_written()
    for name in names[5000:-1]:
        os.unlink(m / name)
    # A manifest for each would be 2 GB.
    assert m.bytes_written() - before < 200 * MIB
    m.unmount()
    assert os.listdir(mount("base.safetensors", READ_ONLY)) == names[-1:]


@pytest.mark.parametrize(
    "note, cause",
    [
        (
            {
                "layout": "dense",
                "shape": [2],
                "parts": {"data": {"tensor": "a", "part": "data", "dtype": "u8"}},
            },
            "has 1 bytes",
        ),
        (
            {
                "layout": "dense",
                "shape": [1],
                "parts": {"data": {"tensor": "z", "part": "data", "dtype": "u8"}},
            },
            "base has no",
        ),
        ({"layout": "dense", "shape": [1], "parts": {"data": 5}}, "not described"),
        (
            {"layout": "dense", "shape": [1], "parts": {"data": {}}, "attributes": b"\xff"},
            "not CBOR",
        ),
        ({}, "no layout"),
        (7, "unknown"),
    ],
)
def test_a_damaged_record_is_refused(mount, note, cause):
    base = write_base({"a": b"1"})
    mount(base, OVERLAY).unmount()
    damaged = record() | {"tensors": {"=b": note}}
    samples.write_zt2("edits.zt", {"objects": {}, "attributes": {"tensormount.overlay": damaged}})
    assert cause in refusal("ls", "-o", OVERLAY, base)
    samples.write_zt2(
        "edits.zt", {"objects": {}, "attributes": {"tensormount.overlay": {"version": 4}}}
    )
    assert "newer tensormount" in refusal("ls", "-o", OVERLAY, base)
