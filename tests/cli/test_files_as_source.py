"""Sources with a file for each tensor: a mount, one of its files, and what extract wrote."""

import gzip
import json
import os
import shutil
import subprocess
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import folders
import samples
import upstream
from gguf_files import add_every_type, fields_of, write_gguf
from harness import index_of, names_in, refusal, run, set_type, sh, wait_until
from layouts import add_sparse

ARRAYS = {
    "a.weight": np.arange(12, dtype="f4").reshape(3, 4),
    "deep/er/b": np.arange(5, dtype="i2"),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), "f2"),
    "bytes": np.arange(4, dtype="u1"),
}
# Names that a path cannot hold, and a tensor that passes for a file of another format.
ODD = {
    "line\nbreak": np.ones(2, ml_dtypes.bfloat16),
    "/twice//over": np.ones(1, "i8"),
    "x" * 300: np.ones(3, "u2"),
    "deep": np.zeros(2, "f4"),
    "looks.npy": np.frombuffer(samples.npy(np.ones(2)), "f4"),
    "zipped": np.frombuffer(gzip.compress(b"x" * 50)[:20], "i4"),
}


def saved(arrays, path="a.safetensors"):
    safetensors.numpy.save_file(arrays, path)
    return path


def entries(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


@pytest.mark.parametrize("options", [[], ["-o", "tree"], ["--npy"]], ids=str)
def test_convert_undoes_extract(options):
    source = saved(ARRAYS if "--npy" in options else ARRAYS | ODD)
    run("extract", source, "out", *options)
    run("convert", "out", "back.safetensors")
    assert entries("back.safetensors") == entries(source)
    assert run("diff", source, "out").stdout == ""


def test_tensors_of_several_parts_and_of_blocks_come_back(mount):
    mounted = mount("a.zt", "create")
    add_sparse(mounted, np.eye(3, dtype="f4"))
    (mounted / "q").write_bytes(bytes(68))
    set_type(mounted / "q", shape="2,32", layout="gguf.q8_0")
    os.setxattr(mounted / "q", "user.note", b"kept")
    assert names_in(mounted / "csr") == ["csr"]
    run("convert", mounted, "from-mount.zt")
    mounted.unmount()
    run("extract", "a.zt", "out")
    run("convert", "out", "from-folder.zt")
    for copy in "from-mount.zt", "from-folder.zt":
        assert upstream.read(copy) == upstream.read("a.zt")
        assert run("diff", "a.zt", copy).stdout == ""


def test_an_extracted_folder_may_be_edited_and_nothing_in_it_is_passed_over():
    run("extract", saved(ARRAYS), "out")
    os.rename("out/a.weight", "out/renamed")
    os.remove("out/empty")
    np.save("out/new.npy", np.ones(2))
    Path("out/config.json").write_text("{}")
    index = index_of("out")
    assert names_in("out") == ["bytes", "deep/er/b", "new", "renamed", "scalar"]
    assert [file["name"] for file in index["files"]] == ["config.json"]
    values = run("cat", "out", "deep/*", "-o", "dtype=f16", text=False).stdout
    assert values == ARRAYS["deep/er/b"].tobytes()

    shutil.copyfile("out/renamed", "out/untyped")
    os.truncate("out/renamed", 20)
    whys = {entry["name"]: entry["why"] for entry in index_of("out")["skipped"]}
    assert whys.keys() == {"renamed", "untyped"} and "user.tensor.dtype" in whys["untyped"]
    assert "--skip-unreadable" in run("convert", "out", "b.zt", status=1).stderr
    assert "xattrs" in refusal("stats", "out/renamed")


def test_a_model_stays_the_model_of_a_folder_that_also_has_extracted_tensors():
    folders.write("model", {"model.safetensors": ARRAYS})
    run("extract", saved(ODD), "model/arrays", "deep")
    assert names_in("model", "model") == names_in("model/model.safetensors")


def test_one_file_of_a_mount_is_a_tensor(mount):
    mounted = mount(saved(ARRAYS | ODD))
    (row,) = json.loads(run("stats", "--json", mounted / "a.weight").stdout)["tensors"]
    assert (row["name"], row["shape"], row["mean"]) == ("a.weight", [3, 4], 5.5)
    picked = ["a.weight", "bytes", "looks.npy", "zipped", "empty"]
    run("convert", *(mounted / name for name in picked), "some.safetensors")
    assert entries("some.safetensors") == {name: entries("a.safetensors")[name] for name in picked}


def test_a_tensors_file_is_compared_with_one_of_any_name(mount):
    weight = ARRAYS["a.weight"]
    mounted = mount(saved({"a": weight, "b": weight + 1}))
    np.save("a.npy", weight)
    assert run("diff", "a.npy", mounted / "a").stdout == ""
    found = json.loads(run("diff", "--json", mounted / "a", mounted / "b", status=1).stdout)
    assert [(row["name"], row["values"]["max"]) for row in found["tensors"]] == [("a", 1)]


def test_side_files_that_a_source_cannot_have_are_no_difference(mount):
    folders.write("model", {"model.safetensors": ARRAYS, "config.json": {}})
    run("extract", "model/model.safetensors", "out")
    for source in "out", mount("model/model.safetensors"), mount("model", "model"):
        assert run("diff", "model", source).stdout == ""


def test_a_checkpoint_that_is_stored_as_bytes_is_still_read_as_one(mount):
    mounted = mount("a.zt", "create")
    shutil.copyfile(saved(ARRAYS), mounted / "step")
    assert sorted(names_in(mounted / "step")) == sorted(ARRAYS)
    assert names_in(mounted) == ["step"]


def test_a_mount_is_read_with_its_edits_and_the_types_of_its_attributes(mount):
    write_gguf("a.gguf", {"w": ARRAYS["a.weight"], "gone": np.ones(2, "f4")}, add_every_type)
    mounted = mount("a.gguf", "overlay=edits.zt")
    (mounted / "gone").unlink()
    run("convert", mounted, "b.gguf")
    run("convert", "a.gguf", "direct.gguf", "-o", "except=gone")
    assert sorted(fields_of("b.gguf")) == sorted(fields_of("direct.gguf"))
    assert sorted(t.name for t in gguf.GGUFReader("b.gguf").tensors) == ["blocks", "w"]
    assert "gone" in run("diff", "a.gguf", mounted, status=1).stdout
    run("verify", mounted)
    appender = ["dd", f"of={mounted / 'w'}", "bs=16", "oflag=append", "conv=notrunc", "status=none"]
    with subprocess.Popen(appender, stdin=subprocess.PIPE, bufsize=0) as growing:
        growing.stdin.write(bytes(16))
        wait_until(lambda: (mounted / "w").stat().st_size == 64)
        assert "being written" in run("convert", mounted, "c.zt", status=1).stderr


def test_a_mount_keeps_its_side_files_and_says_what_it_skips(mount):
    folders.write("model", {"model.safetensors": ARRAYS | ODD, "config.json": {"a": 1}})
    np.savez("model/state.npz", w=np.ones(2), records=np.zeros(2, "f4,i4"))
    for options in "model", "":
        mounted = mount("model", options)
        run("convert", mounted, f"copy-{options}/")
        assert json.loads(Path(f"copy-{options}/config.json").read_text()) == {"a": 1}
        assert entries(f"copy-{options}/model.safetensors") == entries("model/model.safetensors")
    assert index_of(mounted).keys() == {"model.safetensors", "state.npz"}
    assert "records" in run("convert", mounted / "state.npz", "b.zt", status=1).stderr


def test_a_copy_of_a_mount_is_such_a_folder(mount):
    sh(f"cp -a {mount(saved(ARRAYS | ODD))} copy")
    assert run("diff", "a.safetensors", "copy").stdout == ""
