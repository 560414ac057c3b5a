"""user.tensor.cast."""

import errno
import os

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import upstream
from gguf_files import write_gguf
from harness import fails_with, set_type, type_of, xattr
from layouts import add_sparse

TYPES = {"f64": "f8", "f32": "f4", "f16": "f2", "bf16": ml_dtypes.bfloat16}
VALUES = np.random.default_rng(21).standard_normal((700, 320), "f4")


def test_values_are_rounded_as_by_numpy_and_are_stored(mount, create):
    mounted = mount("a.zt", create)
    for name, dtype in TYPES.items():
        np.save(mounted / f".as/npy/{name}.npy", VALUES)
        os.setxattr(mounted / name, "user.note", b"kept")
        assert (mounted / name).read_bytes() == VALUES.tobytes()
        set_type(mounted / name, cast=name)
        assert (mounted / name).stat().st_size == VALUES.astype(dtype).nbytes
        assert (mounted / name).read_bytes() == VALUES.astype(dtype).tobytes()
        assert xattr(mounted / name, "note") == "kept"
    mounted.kill()
    assert upstream.dense("a.zt") == {
        name: (name, [700, 320], VALUES.astype(dtype).tobytes()) for name, dtype in TYPES.items()
    }


@pytest.mark.parametrize("io", ["cached", "direct"])
def test_an_embedding_that_was_resized_as_f32_goes_back_to_bf16(mount, io):
    embedding = VALUES.astype(ml_dtypes.bfloat16)
    safetensors.numpy.save_file({"embed": embedding}, "a.safetensors")
    mounted = mount("a.safetensors", f"overlay=edits.zt,io={io}")
    view = mounted / ".as/npy/embed.npy"
    np.save(view, np.pad(np.load(view), ((0, 8), (0, 0))))
    with open(mounted / "embed", "rb", buffering=0) as reader:
        reader.read()
        set_type(mounted / "embed", cast="torch.bfloat16")
        assert os.pread(reader.fileno(), 1 << 20, 0) == embedding.tobytes() + bytes(8 * 320 * 2)
    assert type_of(mounted / "embed") == ("bf16", [708, 320])
    assert np.array_equal(np.load(view)[:700], embedding.astype("f4"))


def test_blocks_become_dense(mount):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(VALUES, kind)
    write_gguf("a.gguf", {}, lambda writer: writer.add_tensor("q", blocks, raw_dtype=kind))
    mounted = mount("a.gguf", "overlay=edits.zt")
    set_type(mounted / "q", cast="f32")
    (tensor,) = gguf.GGUFReader(mounted / ".as/model.gguf").tensors
    assert np.array_equal(tensor.data, gguf.dequantize(blocks, kind))


def test_a_log_stays_one(mount):
    mounted = mount("a.zt", "create")
    (mounted / "log").write_bytes(VALUES[:2].tobytes())
    set_type(mounted / "log", dtype="f32", shape="-1,320", cast="f16")
    with open(mounted / "log", "ab") as log:
        log.write(VALUES[2].astype("f2").tobytes())
    mounted.unmount()
    assert upstream.dense("a.zt")["log"] == ("f16", [3, 320], VALUES[:3].astype("f2").tobytes())


def test_what_cannot_be_cast_stays_as_it_is(mount):
    mounted = mount("a.zt", "create")
    large = VALUES.copy()
    large[-1, -1] = 1e6
    np.save(mounted / ".as/npy/large.npy", large)
    np.save(mounted / ".as/npy/complex.npy", np.ones(2, "c8"))
    add_sparse(mounted, np.eye(3, dtype="f4"))
    before = upstream.read("a.zt"), (mounted / "large").stat().st_mtime_ns
    with fails_with(errno.EIO):
        set_type(mounted / "large", cast="f16")
    refused = [("large", "i8"), ("large", "half-ish"), ("complex", "f32"), ("csr", "f16")]
    for name, dtype in [*refused, ("csr/values", "f16")]:
        with fails_with(errno.EINVAL):
            set_type(mounted / name, cast=dtype)
    assert "is not f64, f32, f16 or bf16" in mounted.errors()
    assert (mounted / "large").read_bytes() == large.tobytes()
    assert (mounted / "large").stat().st_mtime_ns == before[1]
    mounted.unmount()
    assert upstream.read("a.zt") == before[0]
