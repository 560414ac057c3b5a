"""extract, against what a mount shows."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import samples
from corpus import corpus_entries
from harness import MIB, PROGRAM, refusal, run
from namespace import in_private_mounts, needs_root


def snapshot(top):
    """{path: (bytes or None, xattrs)} of all below a directory."""
    return {
        str(path.relative_to(top)): (
            path.read_bytes() if path.is_file() else None,
            {name: os.getxattr(path, name) for name in os.listxattr(path) if "user." in name},
        )
        for path in Path(top).rglob("*")
    }


def files_in(top):
    return sorted(path for path, (data, _) in snapshot(top).items() if data is not None)


def has_parts_or_odd_names(entry):
    tensors = entry.get("tensors", {})
    return "note" not in entry and any(
        list(tensor["parts"]) != ["data"] or ".." in name for name, tensor in tensors.items()
    )


@pytest.mark.parametrize(("path", "entry"), corpus_entries("zt2", where=has_parts_or_odd_names))
def test_the_files_are_those_of_a_mount(mount, path, entry):
    run("extract", path, "new/out")
    assert snapshot("new/out") == snapshot(mount(path))


def test_no_name_leads_outside(mount):
    names = [
        "../up",
        "/abs",
        "a/../../../up",
        "..",
        ".",
        "",
        "a",
        "a/b",
        ".meta",
        "x\0y",
        "n" * 300,
    ]
    os.makedirs("deep/er")
    run("extract", samples.with_names("m", names), "deep/er/out")
    assert len(files_in("deep")) == len(files_in("deep/er/out")) == len(names)
    assert snapshot("deep/er/out") == snapshot(mount("m"))


def test_no_link_leads_outside():
    samples.with_names("m", ["d/w", "f", "hard"])
    os.makedirs("out")
    os.makedirs("outside")
    Path("outside/precious").write_bytes(b"precious")
    os.symlink("../outside", "out/d")
    os.symlink("../outside/precious", "out/f")
    os.link("outside/precious", "out/hard")
    assert "'d' is a symbolic link" in refusal("extract", "--force", "m", "out")
    assert refusal("extract", "m", "out", "f").endswith("out/f: it exists; --force replaces it")
    run("extract", "--force", "m", "out", "f", "hard")
    assert (Path("out/f").read_bytes(), Path("out/hard").read_bytes()) == (b"\1\0\0\0", b"\2\0\0\0")
    assert snapshot("outside") == {"precious": (b"precious", {})}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["*.bias"], ["l.1.bias"]),
        (["l.?.w", "d"], ["d/x", "d/y", "l.1.w", "l.2.w"]),
        (["t[0]"], ["t[0]"]),
        (["-otree", "l/1"], ["l/1/bias", "l/1/w"]),
        (["-otree", "l.10.w"], ["l/10/w"]),
        (["-osubdir=d", "y"], ["y"]),
    ],
)
def test_patterns_match_names_and_paths(arguments, expected):
    samples.with_names("m", ["l.1.w", "l.1.bias", "l.2.w", "l.10.w", "d/x", "d/y", "t[0]"])
    run("extract", "m", "out", *arguments)
    assert files_in("out") == expected


def test_a_pattern_that_matches_nothing_is_an_error():
    assert "no tensor matches 'v*'" in refusal(
        "extract", samples.with_names("m", ["w"]), "out", "w", "v*"
    )
    assert os.listdir() == ["m"]


def test_npy_files_load_in_numpy():
    half = np.linspace(-1, 1, 6).astype(ml_dtypes.bfloat16).reshape(2, 3)
    save_file({"d/half": half, "ints": np.arange(5, dtype=np.int16)}, "m")
    run("extract", "--npy", "m", "out")
    assert files_in("out") == ["d/half.npy", "ints.npy"]
    assert samples.described(np.load("out/d/half.npy")) == samples.described(half.astype("f4"))
    assert samples.described(np.load("out/ints.npy")) == samples.described(np.arange(5, dtype="i2"))


def test_each_model_of_a_directory_gets_a_directory():
    os.makedirs("models/vae")
    samples.with_names("models/a.safetensors", ["w", "v"])
    samples.with_names("models/vae/b.safetensors", ["w"])
    run("extract", "models", "out", "w")
    assert files_in("out") == ["a.safetensors/w", "vae/b.safetensors/w"]


def test_a_damaged_tensor_costs_only_itself_and_leaves_no_half():
    data = samples.weights(2 * MIB)
    samples.write_safetensors("m", [("bad", "U8", [len(data)], data), ("good", "U8", [1], b"g")])
    run("convert", "m", "m.zt", "-o", "compress")
    samples.flip_byte("m.zt", MIB)
    stderr = run("extract", "m.zt", "out", status=1).stderr
    assert "m.zt: tensor 'bad'" in stderr and "1 of the 2 tensors" in stderr
    assert os.listdir("out") == ["good"]


def test_into_a_mount_types_and_all(mount):
    save_file({"d/w": np.ones((2, 3), np.float16)}, "m")
    mounted = mount("m.zt", "create")
    assert run("extract", "m", mounted).stderr == ""
    mounted.unmount()
    run("diff", "m", "m.zt")


@needs_root
def test_a_filesystem_without_xattrs_gets_one_warning():
    samples.with_names("m", ["a", "b"])
    os.mkdir("out")
    result = in_private_mounts(f"mount -t ramfs none out; {PROGRAM} extract m out; ls out")
    assert result.stdout.split() == ["a", "b"]
    assert result.stderr.count("extended attributes are lost") == 1 and "--npy" in result.stderr
