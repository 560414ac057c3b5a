"""Checkpoints that PyTorch writes, and pickles that it would not."""

import argparse
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import hf_hub_download

import pickles
from harness import refusal, run, skipped_by, tensors_of, under_torch, xattr
from pickles import Call, Global, Storage, tensor
from samples import MATRIX, described

VARIANTS = ["zip", "zip5", "legacy", "legacy4"]
KINDS = ["dtypes", "views", "training", "module", "special"]


@pytest.fixture(scope="module")
def model():
    return hf_hub_download("distilbert/distilgpt2", "model.safetensors")


@pytest.fixture(scope="module")
def written(tmp_path_factory, model):
    directory = tmp_path_factory.mktemp("torch")
    under_torch("torch_samples.py", model, cwd=directory)
    yield directory
    shutil.rmtree(directory)


def assert_holds(mounted, written, *names):
    expected = {}
    for name in names:
        expected |= pickle.loads((written / "expected.pickle").read_bytes())[name]
    found = tensors_of(mounted)
    assert sorted(found) == sorted(expected)
    assert [name for name in found if found[name] != expected[name]] == []


@pytest.mark.full
@pytest.mark.parametrize("name", [f"{k}.{v}.pt" for k in KINDS for v in VARIANTS] + ["script.pt"])
def test_every_tensor_equals_pytorchs(mount, written, name):
    mounted = mount(written / name)
    assert_holds(mounted, written, name)
    assert xattr(mounted, "tensor.format") == "torch"
    if name.startswith("training"):
        attributes = mounted.meta("index.json")["attributes"]
        assert attributes == {
            "epoch": 3,
            "loss": -0.25,
            "note": "héllo",
            "args/rate": 0.5,
            "model/tagged/tag": 1,
        }
        assert sorted(skipped_by(mounted)) == ["args", "meta", "opt/steps/1"]
    else:
        assert skipped_by(mounted) == {}
    if name.startswith("special"):
        assert {n: xattr(path, "tensor.layout") for n, path in mounted.paths().items()} == {
            "coo": "sparse_coo",
            "csr": "sparse_csr",
            "bsr": "torch.sparse_bsr",
            "whole": "torch.per_tensor_affine",
            "channels": "torch.per_channel_affine",
        }
        assert (xattr(mounted / "whole", "scale"), xattr(mounted / "whole", "zero_point")) == (
            "0.5",
            "3",
        )


@pytest.mark.full
def test_a_checkpoint_that_was_zipped_again(mount, written, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    with (
        zipfile.ZipFile(written / "views.zip.pt") as old,
        zipfile.ZipFile("m.pt", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_holds(mount("m.pt", "cache=4M"), written, "views.zip.pt")


@pytest.mark.full
def test_an_index_of_checkpoints(mount, written):
    shards = {"f32": "dtypes.zip.pt", "base": "views.legacy.pt"}
    for name in shards.values():
        os.symlink(written / name, name)
    Path("pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_holds(mount("pytorch_model.bin.index.json"), written, *shards.values())


@pytest.mark.full
@pytest.mark.parametrize("variant", ["zip", "legacy"])
def test_a_download_that_was_cut_short(mount, written, variant):
    Path("m.pt").write_bytes((written / f"views.{variant}.pt").read_bytes()[:1_000_000])
    assert "cut short" in refusal("ls", "m.pt")


@pytest.mark.full
def test_a_real_model_saved_again_equals_its_safetensors(mount, written, model):
    expected, found = safetensors.numpy.load_file(model), tensors_of(mount(written / "again.pt"))
    assert sorted(found) == sorted(expected)
    assert [name for name, array in expected.items() if found[name] != described(array)] == []


def as_checkpoint(pickled):
    with zipfile.ZipFile("m.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
    return "m.pt"


class MakesAFile:
    def __reduce__(self):
        return open, ("made", "w")


def test_nothing_in_a_pickle_is_run(mount):
    result = run("ls", as_checkpoint(pickle.dumps({"trap": MakesAFile()})))
    assert "'trap' is skipped" in result.stderr and "open" in result.stderr
    assert os.listdir() == ["m.pt"]


def test_pickles_that_would_cost_too_much(mount):
    doubled = deep = [1]
    for _ in range(60):
        doubled = [doubled, doubled]
    for _ in range(300):
        deep = [deep]
    assert "too often" in refusal("ls", as_checkpoint(pickle.dumps(doubled)))
    assert "limit of 256" in refusal("ls", as_checkpoint(pickle.dumps(deep)))
    assert "damaged" in refusal("ls", as_checkpoint(b"Nr\xff\xff\xff\xff."))
    assert "cut short" in refusal("ls", as_checkpoint(b"\x8e" + bytes([255] * 8)))


@pytest.fixture(params=["zip", "deflated", "legacy"])
def checkpoint(request, mount):
    """Mounts a value as PyTorch would save it."""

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
