"""Faults that other readers and filesystems have had, where no other file tries the very case."""

import argparse
import os
import pickle
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import ztensor

import pickles
import samples
import test_gguf
from harness import sh, skipped_by, tensors_of, wait_until
from pickles import Call, Global, Storage, tensor
from samples import described

MATRIX = np.arange(6, dtype="f4").reshape(2, 3)


@pytest.fixture(params=["zip", "deflated", "legacy"])
def checkpoint(request, mount):
    """Mounts a value as PyTorch would save it. test_torch.py has PyTorch itself do that."""

    def save_and_mount(value):
        method = zipfile.ZIP_DEFLATED if request.param == "deflated" else zipfile.ZIP_STORED
        is_legacy = request.param == "legacy"
        content = (
            pickles.legacy_checkpoint(value) if is_legacy else pickles.checkpoint(value, method)
        )
        Path("m.pt").write_bytes(content)
        return mount("m.pt")

    return save_and_mount


def test_a_transpose_and_a_row_of_one_storage(checkpoint):
    storage = Storage(MATRIX)
    views = {"t": tensor(storage, (3, 2), (1, 3)), "s": tensor(storage, (3,), (1,), 3)}
    assert tensors_of(checkpoint(views)) == {
        "t": ("f32", [3, 2], np.array([0, 3, 1, 4, 2, 5], "f4").tobytes()),
        "s": ("f32", [3], np.array([3, 4, 5], "f4").tobytes()),
    }


def test_parameters_nested_state_and_unknown_objects_hide_no_tensor(checkpoint):
    plain = tensor(MATRIX)
    parameter = Call("torch._utils._rebuild_parameter", (plain, True, plain.arguments[-1]))
    rebuild = (Global(plain.function), Global("torch.Tensor"), plain.arguments, {"tag": 1})
    mounted = checkpoint(
        {
            "model": {"parameter": parameter, "plain": plain},
            "epoch": 3,
            "opt": {"state": {0: {"m": plain}}},
            "tagged": Call("torch._tensor._rebuild_from_type_v2", rebuild),
            "args": Call("argparse.Namespace", (), {"held": plain}),
        }
    )
    names = ["model/parameter", "model/plain", "opt/state/0/m", "tagged", "args/held"]
    assert tensors_of(mounted) == dict.fromkeys(names, described(MATRIX))
    assert mounted.meta("index.json")["attributes"] == {"epoch": 3, "tagged/tag": 1}
    assert "'args' is skipped" in mounted.log.read_text()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_objects_in_each_pickle_protocol(mount, protocol):
    arrays = {"c": MATRIX * -100, "fortran": MATRIX.T.astype(">i2"), "scalar": np.float64(0.1)}
    value = arrays | {"args": argparse.Namespace(rate=0.5)}
    Path("m.pt").write_bytes(pickles.zipped({"m/data.pkl": pickle.dumps(value, protocol)}))
    mounted = mount("m.pt")
    assert tensors_of(mounted) == {name: described(array) for name, array in arrays.items()}
    assert list(skipped_by(mounted)) == ["args"]


def test_gguf_and_safetensors_agree_on_a_matrix(mount):
    safetensors.numpy.save_file({"w": MATRIX}, "m")
    from_gguf = tensors_of(mount(test_gguf.write("m.gguf", {"w": MATRIX})))
    assert from_gguf == tensors_of(mount("m")) == {"w": ("f32", [2, 3], MATRIX.tobytes())}


def test_the_last_array_of_a_compressed_npz_first(mount):
    arrays = {name: np.arange(200_000) * ord(name) for name in "abc"}
    np.savez_compressed("m.npz", **arrays)
    mounted = mount("m.npz")
    with np.load("m.npz") as loaded:
        for name in "cab":
            np.testing.assert_array_equal(np.fromfile(mounted / name, "i8"), loaded[name])


def test_adding_a_tensor_leaves_the_metadata_and_the_others_for_upstream(mount):
    attributes = {"name": "model", "sizes": [1, 2], "rate": 0.5}
    part = {"blob": [4096, MATRIX.nbytes], "dtype": "f32"}
    objects = {"w": {"shape": [2, 3], "layout": "dense", "parts": {"data": part}}}
    samples.write_zt2("m.zt", {"objects": objects, "attributes": attributes}, [MATRIX.tobytes()])
    mounted = mount("m.zt", "-w")
    (mounted / "added").write_bytes(b"new")
    mounted.unmount()
    with ztensor.open("m.zt") as source:
        assert source.attributes == attributes
        assert {name: found["data"].tobytes() for name, found in source.items()} == {
            "w": MATRIX.tobytes(),
            "added": b"new",
        }


def test_inode_and_time_last_through_waiting_and_renaming(mount):
    def status(name):
        """Asked of the daemon, whatever the kernel remembers."""
        return sh(f"stat --cached=never -c '%i %.9Y' {mounted}/{name}").stdout

    mounted = mount("m.zt", "create")
    (mounted / "w").write_bytes(b"1234")
    before = status("w")
    wait_until(lambda: time.time() > float(before.split()[1]) + 1.1)
    assert status("w") == before
    os.renames(mounted / "w", mounted / "d/v")
    assert status("d/v") == before
    assert sh(f"tar -C {mounted} -cf out.tar .; find {mounted} -ls").stderr == ""
