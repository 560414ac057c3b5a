"""Orbax checkpoints whose arrays TensorStore writes, in shapes that the samples do not have."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import index_of, names_in, refusal, run, tensors_of, xattr
from orbax_files import write_orbax
from samples import described, flip_byte

RANDOM = np.random.default_rng(0)
ARRAYS = {("layers", str(i), "a.b"): RANDOM.random((3 + 8 * i, 9), "f4") for i in range(6)}
ARRAYS |= {("step",): np.array(7), ("haiku/linear", "w"): np.zeros(5, "i2")}
EXPECTED = {"/".join(keys): described(array) for keys, array in ARRAYS.items()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zarr3": True, "max_decoded_node_bytes": 300, "max_inline_value_bytes": 0},
        {"compression": None, "max_decoded_node_bytes": 500, "version_tree_arity_log2": 1},
        {"ocdbt": False, "zarr3": True},
    ],
    ids=["ocdbt", "deep tree", "uncompressed", "plain"],
)
def test_every_way_of_storing(mount, options):
    write_orbax("m", ARRAYS | {("run", "name"): "first", ("nothing",): None}, **options)
    mounted = mount("m", "model")
    assert tensors_of(mounted) == EXPECTED
    assert xattr(mounted, "tensor.format") == "orbax"
    index = mounted.meta("index.json")
    assert (index["attributes"], index["skipped"]) == ({"run/name": "first"}, [])


def test_a_step_is_its_items(mount):
    write_orbax("m/params", ARRAYS)
    Path("m/_CHECKPOINT_METADATA").write_text("{}")
    assert tensors_of(mount("m", "model")) == EXPECTED
    write_orbax("m/optimizer", {("count",): np.array(1)}, ocdbt=False)
    assert set(names_in("m", "model")) == {"optimizer/count", *(f"params/{n}" for n in EXPECTED)}


def test_without_metadata_arrays_keep_their_stored_names():
    write_orbax("m", ARRAYS)
    os.remove("m/_METADATA")
    Path("m/checkpoint").write_bytes(b"\x80")
    assert set(names_in("m")) == {".".join(keys) for keys in ARRAYS}
    assert [entry["name"] for entry in index_of("m")["skipped"]] == ["checkpoint"]


def test_what_is_missing_is_named_and_never_zeros():
    write_orbax("m", ARRAYS, ocdbt=False)
    os.remove("m/layers.0.a.b/0.0")
    assert "layers.0.a.b/0.0" in refusal("cat", "m", "layers/0/a.b")
    shutil.rmtree("m/step")
    assert "lacks the array 'step'" in refusal("ls", "m")


def test_a_damaged_database_is_refused():
    write_orbax("m", {("w",): RANDOM.random(999)})
    largest = max(Path("m/d").iterdir(), key=os.path.getsize)
    os.truncate(largest, 100)
    assert "cut short" in refusal("ls", "m")
    largest.unlink()
    assert largest.name in refusal("ls", "m")
    flip_byte("m/manifest.ocdbt", 20)
    assert "checksum" in refusal("ls", "m")
    os.remove("m/manifest.ocdbt")
    assert "manifest.ocdbt is missing" in refusal("ls", "m")


def test_an_unfinished_checkpoint_is_refused():
    assert "not finished" in refusal("ls", write_orbax("5.orbax-checkpoint-tmp-1", ARRAYS))
    os.rename("5.orbax-checkpoint-tmp-1", "5")
    run("verify", "5")
