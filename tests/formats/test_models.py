"""Real models, straight from the Hugging Face cache."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy
import ztensor
from huggingface_hub import hf_hub_download

from harness import sh, xattr

pytestmark = pytest.mark.full


@pytest.fixture(params=["distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"])
def model(request):
    return hf_hub_download(request.param, "model.safetensors")


def test_every_tensor_equals_the_librarys(mount, model):
    mounted = mount(model)
    expected = safetensors.numpy.load_file(model)
    assert sorted(os.listdir(mounted)) == sorted(expected)
    for name, array in expected.items():
        path = mounted / name
        found = np.fromfile(path, xattr(path, "tensor.numpy"))
        shape = json.loads(xattr(path, "tensor.shape"))
        np.testing.assert_array_equal(found.reshape(shape), array, strict=True)


@pytest.mark.long(when=lambda model: "distilgpt2" in model)
def test_a_copy_into_a_compressed_container_verifies_upstream(mount, model):
    target = mount("copy.zt", "create,compress")
    sh(f"cp -a {mount(model)}/. {target}")
    assert target.unmount() == ""
    assert os.path.getsize("copy.zt") < 0.95 * os.path.getsize(model)

    expected = safetensors.numpy.load_file(model)
    assert tuple(ztensor.verify("copy.zt", deep=True)) == (len(expected), 0)
    with ztensor.open("copy.zt") as copy:
        assert sorted(copy) == sorted(expected)
        for name, array in expected.items():
            dtype = f"{array.dtype.kind}{8 * array.itemsize}"
            assert (copy[name].dtype, copy[name].shape) == (dtype, list(array.shape))
            assert copy[name].tobytes() == array.tobytes()
