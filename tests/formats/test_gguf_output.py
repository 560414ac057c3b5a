"""The GGUF files that we write are ones that ggml can open and run."""

import errno
import os
from pathlib import Path

import gguf
import h5py
import numpy as np
import pytest

import samples
from gguf_files import write_gguf
from harness import fails_with, refusal, run

ONES = np.ones(8, "f4")


@pytest.mark.parametrize(
    "name, shape, cause",
    [
        (64 * "n", [8], "up to 63 bytes"),
        (32 * "é", [8], "up to 63 bytes"),
        ("a\0b", [8], "NUL"),
        ("w", [1, 1, 2, 2, 2], "up to 4 dimensions"),
        ("w", [0, 3], "empty tensor"),
    ],
)
def test_a_tensor_that_ggml_refuses_is_written_only_from_gguf(name, shape, cause):
    array = np.ones(shape, "f4")
    samples.write_safetensors("m", [(name, "F32", shape, array.tobytes())])
    assert cause in refusal("convert", "m", "out.gguf")
    assert cause in refusal("convert", write_gguf("plain.gguf", {"v": ONES}), "m", "out.gguf")
    assert not os.path.exists("out.gguf")
    if len(name.encode()) < 64:
        run("convert", write_gguf("m.gguf", {name: array}), "out.gguf")
        assert Path("out.gguf").read_bytes() == Path("m.gguf").read_bytes()


@pytest.mark.parametrize("alignment", [48, 0, -32, "32", 32.5, 1 << 32])
def test_a_bad_alignment_is_refused(alignment):
    with h5py.File("m.h5", "w") as file:
        file["w"], file.attrs["general.alignment"] = ONES, alignment
    assert "general.alignment" in refusal("convert", "m.h5", "m.gguf")


def test_an_edit_cannot_take_a_gguf_past_ggmls_limits(mount):
    m = mount(
        write_gguf("m.gguf", {"w": ONES}, lambda w: w.add_custom_alignment(64)), "overlay=o.zt"
    )
    view = m / ".as/model.gguf"
    os.rename(m / "w", m / (64 * "n"))
    with fails_with(errno.ENOTSUP):
        view.read_bytes()
    os.rename(m / (64 * "n"), m / (63 * "n"))
    assert [tensor.name for tensor in gguf.GGUFReader(view).tensors] == [63 * "n"]
    os.setxattr(m, "user.general.alignment", b"48")
    with fails_with(errno.ENOTSUP):
        view.read_bytes()


def test_arrays_of_arrays_are_written_as_json():
    samples.write_zt2("m.zt", {"objects": {}, "attributes": {"grid": [[1, 2], [3]]}})
    run("convert", "m.zt", "m.gguf")
    assert gguf.GGUFReader("m.gguf").fields["grid"].contents() == "[[1,2],[3]]"


@pytest.mark.parametrize("dtype, file_type", [("f32", 0), ("f16", 1), ("bf16", 32)])
def test_dtype_keeps_f32_where_ggml_needs_it(mount, dtype, file_type):
    vector = np.array([1 / 3, 1e6, 1e-9, 0], "f4")
    matrix = np.stack([vector, vector])
    kept = {
        "output_norm.weight": vector,
        "blk.0.ffn_gate_inp.weight": matrix,
        "blk.0.ssm_a": matrix,
    }
    kept["blk.0.attn_q.bias"] = np.arange(4, dtype="f2")
    arrays = kept | {"blk.0.attn_q.weight": np.ones((2, 4), "f4")}
    write_gguf("m.gguf", arrays, lambda writer: writer.add_file_type(7))
    run("convert", "m.gguf", "out.gguf", "-o", f"dtype={dtype}")
    reader = gguf.GGUFReader("out.gguf")
    assert reader.fields["general.file_type"].contents() == file_type
    found = {tensor.name: tensor for tensor in reader.tensors}
    assert found.pop("blk.0.attn_q.weight").tensor_type.name == dtype.upper()
    assert {name: samples.described(tensor.data) for name, tensor in found.items()} == {
        name: samples.described(array.astype("f4")) for name, array in kept.items()
    }
    view = mount("m.gguf", f"dtype={dtype}") / ".as/model.gguf"
    assert view.read_bytes() == Path("out.gguf").read_bytes()
