"""Whatever a file holds is served or named, and only arrays of numbers count as lost."""

import array
import json
import pickle
import shutil
import struct
import subprocess
import zipfile
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

import pickles
from gguf_files import write_gguf
from harness import PROGRAM, refusal, run, tensors_of
from pickles import Call, Global, tensor
from samples import MATRIX, described, noise, npy


def account(path):
    """The names that are served, those that are lost, and those that are only objects."""
    listing = json.loads(run("ls", "--json", path).stdout)
    skipped = sorted(entry["name"] for entry in listing["skipped"])

    def is_lost(name):
        others = [
            f"-oexcept={other}" for other in skipped if not f"{name}/".startswith(f"{other}/")
        ]
        return subprocess.run([PROGRAM, "verify", *others, path], capture_output=True).returncode

    lost = [name for name in skipped if is_lost(name)]
    served = sorted(entry["name"] for entry in listing["tensors"])
    return served, lost, [name for name in skipped if name not in lost]


def write(content, path="m"):
    Path(path).write_bytes(content)
    return path


def test_the_types_of_ml_dtypes_are_served_as_their_bytes(mount):
    arrays = {name: MATRIX.astype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e5m2")}
    arrays |= {"e4m3": MATRIX.astype(ml_dtypes.float8_e4m3fn), "void": np.zeros((2, 3), "V2")}
    np.savez("m.npz", **arrays)
    types = {"bfloat16": "bf16", "float8_e5m2": "f8_e5m2", "e4m3": "V1", "void": "V2"}
    assert tensors_of(mount("m.npz")) == {
        name: (types[name], [2, 3], each.tobytes()) for name, each in arrays.items()
    }


def test_arrays_saved_one_after_another(mount):
    content = npy(MATRIX, np.array(["words"]), np.array({"a": "b"}), MATRIX.T)
    assert tensors_of(mount(write(content))) == {
        "data": described(MATRIX),
        "data_3": described(MATRIX.T),
    }
    assert account(write(npy(MATRIX, MATRIX)[:-1])) == (["data"], ["data_1"], [])


def test_numpy_entries_are_lost_only_if_they_hold_numbers():
    members = {
        "ragged": np.array([np.ones(2), np.ones(3)], object),
        "weights": np.array({"w": MATRIX}),
        "settings": np.array({"rate": 0.5, "name": "a"}),
        "records": np.zeros(2, [("a", "S2"), ("b", "f4")]),
        "labels": np.zeros(2, [("a", "S2")]),
        "dates": np.zeros(2, "M8[ns]"),
    }
    files = {f"{name}.npy": npy(each) for name, each in members.items()}
    files |= {"two.npy": npy(MATRIX, MATRIX), "raw": noise(99), "note": "hi", "._two.npy": b"\0\5"}
    assert account(write(pickles.zipped(files))) == (
        ["two"],
        ["ragged", "raw", "records", "two.npy", "weights"],
        ["._two.npy", "dates", "labels", "note", "settings"],
    )


WHOLE_FILES = {
    "npy": lambda: npy(MATRIX),
    "gguf": lambda: Path(write_gguf("m.gguf", {"data": MATRIX})).read_bytes(),
    "legacy torch": lambda: pickles.legacy_checkpoint(tensor(MATRIX)),
    "torch": lambda: pickles.checkpoint(tensor(MATRIX)),
}


@pytest.mark.parametrize("kind", WHOLE_FILES)
def test_bytes_after_the_end(kind):
    content = WHOLE_FILES[kind]()
    assert account(write(content + bytes(100))) == (["data"], [], [])
    served, [lost], objects = account(write(content + noise(100)))
    assert (served, objects) == (["data"], [])
    assert lost.startswith("bytes ") and lost.endswith(f"-{len(content) + 99}")


@pytest.mark.parametrize("kind", ["gguf", "legacy torch", "torch"])
def test_two_files_in_one_are_no_success(kind):
    assert "accounts for" in run("verify", write(WHOLE_FILES[kind]() * 2), status=1).stderr


def test_bytes_after_safetensors_can_be_cut_off_as_advised():
    content = safetensors.numpy.save({"w": MATRIX})
    line = refusal("ls", write(content + b"a stamp"))
    assert f"truncate -s {len(content)}" in line and "download" not in line


def test_storages_and_members_that_no_tensor_uses():
    value = {"w": tensor(MATRIX)}
    with zipfile.ZipFile(write(pickles.checkpoint(value)), "a") as archive:
        archive.writestr("m/data/7", b"text")
        archive.writestr("m/version", "3\n")
        archive.writestr("m/extra/config.json", "{}")
        archive.writestr("other/data.pkl", pickle.dumps(MATRIX))
    assert account("m") == (["w"], ["m/data/7", "other/data.pkl"], ["m/extra/config.json"])

    hidden = Call("collections.OrderedDict", (), {"attribute": tensor(MATRIX)})
    assert account(write(pickles.legacy_checkpoint(hidden))) == ([], ["storage 0"], [])


@pytest.mark.parametrize("protocol", [2, 4])
def test_arrays_within_the_values_of_a_pickle(protocol):
    value = {
        "saved": pickles.checkpoint(tensor(MATRIX)),
        "pickled": pickle.dumps(MATRIX),
        "array": array.array("f", [1, 2]),
        "ragged": np.array([MATRIX, "word"], object),
        "words": np.array(["a"]),
        "bytes": noise(50),
        "text": "made by torch._utils._rebuild_tensor",
    }
    path = write(pickles.zipped({"m/data.pkl": pickle.dumps(value, protocol)}))
    served, lost, objects = account(path)
    assert served == ["ragged/0"]
    assert [name.removesuffix("/0") for name in lost] == ["array", "pickled", "saved"]
    assert {"ragged", "words"} <= set(objects)


def test_objects_cost_one_line_and_every_lost_tensor_is_named():
    meta = Call("torch._utils._rebuild_meta_tensor_no_storage")
    value = {f"option{i}": Call("argparse.Namespace") for i in range(40)}
    value |= {f"head{i}": meta for i in range(100)}
    stderr = run("ls", write(pickles.checkpoint(value))).stderr
    assert stderr.count("option") == 1 and "39 more" in stderr
    assert [i for i in range(100) if f"'head{i}'" not in stderr] == []


def subclass(name, state):
    arguments = (Global(name), Global("torch.float32"), (4, 3), (3, 1), 0)
    rebuild = Global("torch._utils._rebuild_wrapper_subclass")
    return Call("torch._tensor._rebuild_from_type_v2", (rebuild, Global(name), arguments, state))


def test_tensors_in_a_subclass_are_named_by_attribute():
    parts = {"qdata": tensor(MATRIX), "scale": tensor(MATRIX)}
    value = {"w": subclass("ao.Int8", parts), "empty": subclass("ao.Lazy", {"file": "a"})}
    assert account(write(pickles.checkpoint(value))) == (["w/qdata", "w/scale"], ["empty"], ["w"])


@pytest.mark.parametrize("kind", ["DTensor", "ShardedTensor"])
def test_one_ranks_shard_is_never_taken_for_the_tensor(kind):
    shard = Call("torch.distributed.Shard", (), (None, {"tensor": tensor(MATRIX)}))
    state = (None, {"_local_tensor": tensor(MATRIX)}) if kind == "DTensor" else ([shard], None)
    value = dict.fromkeys("wv", subclass(f"torch.distributed.{kind}", state))
    path = write(pickles.checkpoint(value))
    assert account(path)[:2] == (["v/_local_tensor", "w/_local_tensor"], [])
    [line] = [line for line in run("ls", path).stderr.splitlines() if "shard" in line]
    assert f"'w' is a {kind}" in line and "one rank's shard" in line


def test_tensors_in_the_attributes_of_onnx_operators(mount):
    matrix = numpy_helper.from_array(MATRIX)
    sparse = helper.make_sparse_tensor(matrix, numpy_helper.from_array(np.arange(6)), [9])
    nodes = [
        helper.make_node("Own", [], ["a"], domain="own", one=matrix, many=[matrix], strides=[1]),
        helper.make_node("Own", [], ["b"], domain="own", sparse=sparse),
        helper.make_node("LinearRegressor", [], ["c"], domain="ai.onnx.ml", coefficients=[0.5]),
        helper.make_node("Constant", [], ["text"], value_strings=["a"]),
    ]
    model = helper.make_model(helper.make_graph(nodes, "g", [], []))
    model.functions.add(name="f").attribute_proto.append(helper.make_attribute("default", matrix))
    onnx.save(model, "m.onnx")
    expected = dict.fromkeys(["a/one", "a/many/0", "f/default"], described(MATRIX))
    expected["c/coefficients"] = ("f32", [1], struct.pack("<f", 0.5))
    assert tensors_of(mount("m.onnx")) == expected
    assert account("m.onnx")[1:] == (["b/sparse"], ["text"])


def test_hdf5_entries_are_lost_only_if_they_may_hold_numbers():
    with h5py.File("m.h5", "w") as file:
        file["w"], file["x"], file["text"] = MATRIX, np.arange(2), "words"
        file["w"].dims[0].attach_scale(file["x"])
        file["w"].attrs["table"] = np.ones(2, "f4,i4")
        file["records"] = np.zeros(2, [("a", "S2"), ("b", "f4")])
        file["soft"], file["external"] = h5py.SoftLink("/w"), h5py.ExternalLink("other.h5", "/w")
    expected = (["w", "x"], ["external", "records", "w/table"], ["soft", "text"])
    assert account("m.h5") == expected

    members = {"config.json": "{}", "model.weights.h5": Path("m.h5").read_bytes()}
    archive = write(pickles.zipped(members | {"assets/table.npy": npy(MATRIX)}))
    assert account(archive)[1] == ["assets/table.npy", *expected[1]]


def test_an_hdf5_file_that_is_still_open_is_not_called_damaged():
    with h5py.File("live.h5", "w", libver=("v110", "v110")) as file:
        file["w"] = MATRIX
        file.swmr_mode = True
        shutil.copy("live.h5", "m.h5")
    assert "its writer has not closed" in refusal("ls", "m.h5")
