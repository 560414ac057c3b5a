"""The files under .as, judged by the libraries of their formats."""

import errno
import mmap
import os
import threading
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import samples
import upstream
from corpus import corpus_entries, corpus_file
from gguf_files import ARRAYS, add_every_type, write_gguf
from harness import MIB, fails_with, refusal, run, set_type, sh, tensors_of, type_of, wait_until
from layouts import add_sparse
from samples import all_described, described, npy

MIXED = {
    "odd": np.arange(3, dtype="u1"),
    "half": np.arange(5, dtype="f2"),
    "deep/er/wide": np.arange(300_000, dtype="f8").reshape(3, -1),
    "scalar": np.array(7, "i4"),
    "empty": np.zeros((0, 3), "f4"),
    "flags": np.array([True, False]),
    "z": np.array([1 + 2j], "c8"),
}


@pytest.mark.parametrize("options", ["", "io=direct", "io=cached"])
def test_safetensors_view(mount, options):
    np.savez_compressed("m.npz", **MIXED, turned=MIXED["deep/er/wide"].T.astype(">f4"))
    m = mount("m.npz", options)
    assert ".as" not in os.listdir(m)
    assert sorted(os.listdir(m / ".as")) == [
        "hf",
        "model.bin",
        "model.gguf",
        "model.h",
        "model.safetensors",
        "npy",
        "png",
    ]
    view = m / ".as/model.safetensors"
    assert all_described(safetensors.numpy.load_file(view)) == all_described(np.load("m.npz"))
    with safetensors.safe_open(view, "np") as opened:
        assert opened.metadata() == {"format": "pt"}
    with open(view, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert mapped[:] == run("cat", "m.npz", ".as/model.safetensors", text=False).stdout


def test_more_tensors_than_stay_open_read_by_many(mount):
    arrays = {f"t{i}": np.full(i * 977, i, "i2") for i in range(150)}
    np.savez_compressed("m.npz", **arrays)
    view = mount("m.npz", "io=direct", "tsan") / ".as/model.safetensors"
    found = []
    readers = [threading.Thread(target=lambda: found.append(view.read_bytes())) for _ in range(4)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert [all_described(safetensors.numpy.load(data)) for data in found] == 4 * [
        all_described(arrays)
    ]


@pytest.mark.parametrize(
    "path, entry", corpus_entries("safetensors", where=lambda e: "reject" not in e)
)
def test_safetensors_view_of_the_corpus(mount, path, entry):
    m = mount(path)
    found = safetensors.deserialize((m / ".as/model.safetensors").read_bytes())
    assert {name: (t["shape"], bytes(t["data"])) for name, t in found} == {
        name: (shape, data) for name, (_, shape, data) in tensors_of(m).items()
    }


def test_gguf_view_of_a_gguf_is_that_file(mount):
    path = write_gguf("m.gguf", ARRAYS, add_every_type)
    assert (mount(path) / ".as/model.gguf").read_bytes() == Path(path).read_bytes()
    assert (mount(path, "overlay=o.zt") / ".as/model.gguf").read_bytes() == Path(path).read_bytes()


@pytest.mark.parametrize("name", ["stories260K", "q8_0", "q8_0_moe"])
def test_gguf_view_of_the_corpus(mount, name):
    path = corpus_file(f"gguf/{name}.gguf")
    assert (mount(path) / ".as/model.gguf").read_bytes() == path.read_bytes()


def test_gguf_view_of_a_split_is_the_unsplit_file(mount):
    m = mount(corpus_file("gguf/split_q8_0/ferrox_real_test_split-00001-of-00003.gguf"))
    assert (m / ".as/model.gguf").read_bytes() == corpus_file("gguf/q8_0.gguf").read_bytes()


def test_gguf_view_of_other_formats(mount):
    big = write_gguf("big.gguf", ARRAYS, endianess=gguf.GGUFEndian.BIG)
    assert (mount(big) / ".as/model.gguf").read_bytes() == Path(
        write_gguf("m.gguf", ARRAYS)
    ).read_bytes()

    attributes = {"n": 3, "minus": -1, "rate": 0.1, "ids": [1, 2], "map": {"a": None}, "text": "é"}
    samples.write_zt2("m.zt", {"objects": {}, "attributes": attributes})
    m = mount("m.zt", "-w")
    np.save(m / ".as/npy/w.npy", ARRAYS["f4"])
    reader = gguf.GGUFReader(m / ".as/model.gguf")
    found = {
        key: (reader.fields[key].types[-1].name, reader.fields[key].contents())
        for key in attributes
    }
    assert found == {
        "n": ("UINT32", 3),
        "minus": ("INT32", -1),
        "rate": ("FLOAT64", 0.1),
        "ids": ("INT32", [1, 2]),
        "map": ("STRING", '{"a":null}'),
        "text": ("STRING", "é"),
    }
    assert [(t.name, t.data.tolist()) for t in reader.tensors] == [("w", ARRAYS["f4"].tolist())]
    with safetensors.safe_open(m / ".as/model.safetensors", "np") as opened:
        assert (opened.metadata()["ids"], opened.metadata()["text"]) == ("[1,2]", "é")


def test_a_view_that_cannot_hold_a_tensor_says_so(mount):
    path = write_gguf("m.gguf", ARRAYS, add_every_type)
    m = mount(path)
    with fails_with(errno.ENOTSUP):
        (m / ".as/model.safetensors").read_bytes()
    assert "cannot hold tensor 'blocks', whose layout is gguf.q8_0; -o dtype" in m.errors()
    assert "blocks" in safetensors.numpy.load_file(
        mount(path, "dtype=f16") / ".as/model.safetensors"
    )

    for names, cause in [(["a", "a"], "two tensors called 'a'"), (["a"], "whose type is u32")]:
        assert cause in refusal("cat", samples.with_names("m.st", names), ".as/model.gguf")


def test_a_loader_keeps_the_model_that_it_opened(mount):
    m = mount("m.zt", "create,compress")
    view, npy = m / ".as/model.safetensors", m / ".as/npy/w.npy"
    (m / "w").write_bytes(samples.weights(2 * MIB))
    before = [(path.stat().st_ino, path.read_bytes()) for path in (view, npy)]
    assert before == [(path.stat().st_ino, path.read_bytes()) for path in (view, npy)]
    with open(view, "rb") as old_view, open(npy, "rb") as old_npy:
        (m / "w").write_bytes(b"new")
        assert safetensors.numpy.load_file(view)["w"].tobytes() == np.load(npy).tobytes() == b"new"
        assert view.stat().st_ino != before[0][0] and npy.stat().st_ino != before[1][0]
        assert [(os.fstat(f.fileno()).st_ino, f.read()) for f in (old_view, old_npy)] == before
    with fails_with(errno.EACCES):
        view.write_bytes(b"")
    with fails_with(errno.EPERM):
        view.unlink()


def test_views_of_a_container_in_a_directory(mount):
    os.mkdir("models")
    np.savez("models/m.npz", **MIXED)
    m = mount("models")
    assert (m / "m.npz/.as/npy/half.npy").read_bytes() == npy(MIXED["half"])
    assert sorted(safetensors.numpy.load_file(m / "m.npz/.as/model.safetensors")) == sorted(MIXED)


def test_npy_files_are_what_numpy_would_save(mount):
    arrays = MIXED | {f"rank{n}": np.zeros(n * (1,), "u2") for n in range(40)}
    np.savez("m.npz", **arrays)
    root = mount("m.npz") / ".as/npy"
    found = {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*.npy")}
    assert found == {f"{name}.npy": npy(array) for name, array in arrays.items()}
    assert np.load(root / "deep/er/wide.npy", mmap_mode="r")[2, 5] == 200_005
    assert run("cat", "m.npz", ".as/npy/deep/../odd.npy", text=False).stdout == found["odd.npy"]
    with fails_with(errno.EROFS):
        np.save(root / "new.npy", 1)


def test_npy_of_what_numpy_lacks(mount):
    m = mount("m.zt", "create")
    root, dense = m / ".as/npy", np.eye(3, dtype="f4")
    add_sparse(m, dense)
    for name, dtype, data in [
        ("brain", "bf16", dense.astype(ml_dtypes.bfloat16).tobytes()),
        ("nibbles", "i4", b"\x8f"),
        ("z", "complex32", b"1234"),
    ]:
        (m / name).write_bytes(data)
        set_type(m / name, dtype=dtype)
    assert sorted(os.listdir(root)) == ["brain.npy", "coo.npy", "csr.npy", "nibbles.npy", "z.npy"]
    assert (root / "csr.npy").read_bytes() == (root / "coo.npy").read_bytes() == npy(dense)
    assert (root / "brain.npy").read_bytes() == npy(dense.reshape(-1))
    assert np.load(root / "nibbles.npy").tolist() == [-1, -8]
    with fails_with(errno.ENOTSUP):
        np.load(root / "z.npy")
    with fails_with(errno.EPERM):
        np.load(root / "brain.npy", mmap_mode="r+")
    with fails_with(errno.EPERM):
        np.save(root / "csr.npy", dense)

    os.unlink(root / "csr.npy")
    os.rename(root / "coo.npy", root / "moved.npy")
    assert (
        sorted(upstream.read("m.zt")) == sorted(os.listdir(m)) == ["brain", "moved", "nibbles", "z"]
    )


def test_npy_names_that_do_not_fit(mount):
    names = ["a", "a.npy/b", "x" * 253, "x" * 254]
    root = mount(samples.with_names("m.safetensors", names)) / ".as/npy"
    files = [path for path in root.rglob("*.npy") if path.is_file()]
    assert sorted(np.load(path).item() for path in files) == [0, 1, 2, 3]


def test_np_save_creates_tensors(mount, create):
    wide = MIXED["deep/er/wide"]
    arrays = {name: MIXED[name] for name in ["odd", "half", "deep/er/wide", "scalar", "empty"]}
    arrays |= {"turned": wide.T, "big": wide.astype(">i4"), "large": np.arange(3 * MIB, dtype="f4")}
    m = mount("m.zt", create)
    root = m / ".as/npy"
    assert not any((m / name).exists() for name in ["odd", "deep"])
    os.makedirs(root / "deep/er")
    for name, array in arrays.items():
        np.save(root / name, array)
        assert (*type_of(m / name), (m / name).read_bytes()) == described(array)
        assert described(np.load(root / f"{name}.npy")) == described(array)
    assert m.unmount() == ""
    assert tensors_of(mount("m.zt")) == all_described(arrays)
    assert upstream.dense("m.zt")["turned"] == described(wide.T)


def test_np_save_writes_its_data_once(mount):
    m = mount("m.zt", "create", "release")
    np.save(m / ".as/npy/w.npy", np.ones(32 * MIB, "u1"))
    assert m.bytes_written() < 33 * MIB


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_edits_through_npy_show_at_once_under_both_paths(mount, build):
    m = mount("m.zt", "create", build)
    root = m / ".as/npy"
    for size in range(1, 30):
        np.save(root / "w.npy", np.full(size, size, "i2"))
        assert (m / "w").read_bytes() == np.full(size, size, "i2").tobytes()
        assert not (m / "v").exists()
        os.rename(root / "w.npy", root / "v.npy")
        assert not (m / "w").exists() and (m / "v").stat().st_size == 2 * size
        np.save(root / "v.npy", np.ones((1, size), "f4"))
        assert (*type_of(m / "v"), (m / "v").stat().st_size) == ("f32", [1, size], 4 * size)
        os.unlink(root / "v.npy" if size % 2 else m / "v")
        assert not (m / "v").exists() and not (root / "v.npy").exists()
    os.mkdir(root / "d")
    np.save(root / "d/t.npy", np.ones(2, "u1"))
    os.rename(root / "d", root / "e")
    assert upstream.contents("m.zt") == {"e/t": b"\1\1"}
    sh(f"rm -r {root}/e")
    assert os.listdir(m) == [] and m.unmount() == ""


def test_npy_files_can_be_mapped_copied_and_piped(mount, create):
    m = mount("m.zt", create)
    root = m / ".as/npy"
    mapped = np.lib.format.open_memmap(root / "w.npy", "w+", "f4", (300, 1000))
    mapped[7] = 1
    mapped.flush()
    del mapped
    mapped = np.load(root / "w.npy", mmap_mode="r+")
    mapped[299] += 2
    mapped.flush()
    expected = np.array(mapped)
    del mapped
    assert expected.sum() == 3000

    np.save("plain.npy", expected)
    sh(f"cp plain.npy {root}/copy.npy; dd if=plain.npy bs=7 count=30 status=none >{root}/piped.npy")
    assert "piped: stored as a flat array" in m.errors()
    sh(f"tail -c +211 plain.npy >>{root}/piped.npy; mv plain.npy {root}/moved.npy")
    assert m.unmount() == ""
    assert upstream.dense("m.zt") == dict.fromkeys(
        ["w", "copy", "piped", "moved"], described(expected)
    )


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"not an array at all", "not a .npy file"),
        (npy(np.ones(3))[:50], "before the end of its .npy header"),
        (npy(np.array(["text"])), "it holds strings"),
        (npy(np.ones((3, 4)).T)[:-1], "must be whole"),
    ],
)
def test_what_is_no_array_is_refused_and_changes_nothing(mount, content, cause):
    m = mount("m.zt", "create")
    root, old = m / ".as/npy", np.arange(3.0)
    np.save(root / "old.npy", old)
    for name in ["old.npy", "new.npy"]:
        with fails_with(errno.EINVAL):
            (root / name).write_bytes(content)
    assert cause in m.errors()
    with fails_with(errno.EINVAL):
        (root / "no-suffix").touch()
    sh(f": >{root}/old.npy; touch {root}/touched.npy")
    wait_until(lambda: os.listdir(m) == ["old"] and (root / "old.npy").stat().st_size)
    assert (root / "old.npy").read_bytes() == npy(old)
    assert m.unmount() == ""
    assert upstream.dense("m.zt") == {"old": described(old)}


def test_np_save_over_blocks_makes_a_dense_tensor(mount):
    m = mount(write_gguf("m.gguf", {}, add_every_type), "overlay=o.zt")
    values = np.load(m / ".as/npy/blocks.npy")
    np.save(m / ".as/npy/blocks.npy", values * 2)
    [entry] = m.meta("index.json")["tensors"]
    assert (entry["layout"], entry["attributes"]) == ("dense", {})
    assert gguf.GGUFReader(m / ".as/model.gguf").tensors[0].data.tolist() == (values * 2).tolist()


@pytest.mark.parametrize("name", [".meta.npy", ".as.npy", ".meta", ".as"])
def test_the_unlisted_directories_have_no_npy_files(mount, name):
    mounted = mount(samples.with_names("m", ["w"]))
    with fails_with(errno.ENOENT):
        (mounted / ".as/npy" / name).stat()
