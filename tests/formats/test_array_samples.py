"""Checkpoints that Zarr, Orbax, TensorFlow and Keras wrote, against what was saved in them."""

import hashlib
import json
import os

import pytest

from harness import TOP, run, tensors_of

SAMPLES = TOP.parent / "shared/models/checkpoints"
CASES = [
    "keras_sharded",
    "orbax_ocdbt",
    "orbax_plain",
    "tf_checkpoint_sliced",
    "tf_saved_model",
    "zarr2_group",
    "zarr3_group",
    "zarr3_sharded_array",
]

pytestmark = pytest.mark.skipif(not SAMPLES.exists(), reason=f"{SAMPLES} is missing")


def summary(mounted):
    return {
        name: {"dtype": dtype, "shape": shape, "sha256": hashlib.sha256(data).hexdigest()}
        for name, (dtype, shape, data) in tensors_of(mounted).items()
    }


@pytest.mark.parametrize("case", CASES)
def test_a_sample_is_served_verified_and_converted(mount, case):
    entry = json.loads((SAMPLES / "expected.json").read_text())[case]
    source = SAMPLES / entry["source"]
    assert summary(mount(source, "model" if os.path.isdir(source) else "")) == entry["tensors"]
    run("verify", source)
    run("convert", source, "m.safetensors")
    assert summary(mount("m.safetensors")) == entry["tensors"]
