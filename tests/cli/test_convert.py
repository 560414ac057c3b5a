"""convert, judged by the libraries of the formats that it writes."""

import hashlib
import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors
import ztensor
from safetensors.numpy import load_file, save_file

import samples
import upstream
from corpus import CORPUS, FORMATS, WITH_LOST_ARRAYS, corpus_entries, is_readable
from harness import BUILDS, GIB, KIB, MIB, PROGRAM, index_of, refusal, run, sha256, wait_until
from samples import hollow_model


def digest(data):
    return hashlib.sha256(data).hexdigest()


def bytes_in_own_format(path):
    if path.endswith(".gguf"):
        return {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(path).tensors}
    return {
        name: tensor["data"] for name, tensor in safetensors.deserialize(Path(path).read_bytes())
    }


# The corpus files that safetensors cannot hold, with the cause that the refusal names.
NOT_FOR_SAFETENSORS = {
    "hdf5/complex.h5": "complex128",
    "numpy/c128_big_endian.npy": "complex128",
    "onnx/int4.onnx": "is i4",
    "torch/dtypes.zip.pt": "complex128",
    "torch/dtypes.legacy.pt": "complex128",
    "zt1/real/v1.0-sparse.zt": "sparse_csr",
    "zt1/real/v1.1-appended-by-1.2.zt": "sparse_coo",
    "zt1/real/v1.1-sparse.zt": "sparse_coo",
    "zt1/real/v1.2-logical-types.zt": "complex128",
    "zt1/real/v1.2-sparse-quantized.zt": "sparse_csr",
    "zt2/real/all-types.zt": "complex128",
    "zt2/real/quantized.zt": "is mx",
    "zt2/real/sparse.zt": "sparse_coo",
    "zt2/valid/csr-data-valid.zt": "sparse_csr",
    "zt2/valid/csr-metadata-valid.zt": "sparse_csr",
    "zt2/valid/f4-packed-odd-count.zt": "ends within a byte",
    "onnx/sparse_initializer.onnx": "sparse_coo",
    "zt2/valid/unknown-layout-structural.zt": "x.custom/1",
    "zt2/valid/unknown-ltype-structural.zt": "x.future/1",
}


@pytest.mark.parametrize(("path", "entry"), corpus_entries(*FORMATS, where=is_readable))
def test_a_corpus_file_survives_the_way_to_zt_and_back(path, entry):
    tensors = entry["tensors"]
    file = str(path.relative_to(CORPUS))
    accepted = ["--skip-unreadable"] if file in WITH_LOST_ARRAYS else []
    run("convert", *accepted, path, "m.zt", "-o", "zt=1.2" if "" in tensors else "zt=2")
    found = upstream.read("m.zt", verify="a verify fails" not in entry.get("note", ""))
    assert sorted(found) == sorted(tensors)
    for name, tensor in tensors.items():
        assert found[name]["shape"] == tensor["shape"]
        assert {part: digest(data) for part, (_, data) in found[name]["parts"].items()} == {
            part: expected["sha256"] for part, expected in tensor["parts"].items()
        }
    assert run("diff", *accepted, path, "m.zt").stdout == ""

    back = "back.gguf" if file.startswith("gguf/") else "back.safetensors"
    if file in NOT_FOR_SAFETENSORS:
        line = refusal("convert", "m.zt", back)
        assert "cannot hold" in line and NOT_FOR_SAFETENSORS[file] in line
        assert not os.path.exists(back)
        return
    run("convert", "m.zt", back)
    assert {name: digest(data) for name, data in bytes_in_own_format(back).items()} == {
        name: tensor["parts"]["data"]["sha256"] for name, tensor in tensors.items()
    }
    assert run("diff", *accepted, path, back).stdout == ""


@pytest.mark.skipif(not CORPUS.exists(), reason=f"{CORPUS} is missing")
@pytest.mark.parametrize(
    "name", ["valid/canonical-basic.zt", "real/canonical-model.zt", "real/canonical-no-objects.zt"]
)
def test_canonical_files_are_reproduced(name):
    original = CORPUS / "zt2" / name
    run("convert", original, "packed.zt", "-o", "compress,planes")
    for source in (original, "packed.zt"):
        run("convert", "--force", source, "again.zt")
        assert Path("again.zt").read_bytes() == original.read_bytes()


def awkward_model(path):
    """Its names sort differently by bytes, by length and naturally; some bytes repeat."""
    rng = np.random.default_rng(0)
    large = rng.standard_normal(300_001, dtype=np.float32)
    almost = np.append(large[:-1], np.float32(7))
    tensors = {
        "b": large,
        "aa": almost,
        "layer.10": large.view(np.int32),
        "layer.2": np.zeros((0, 3), np.float16),
        "layer.3": rng.random(65536 // 8),
        "layer.4": np.zeros(0, np.uint8),
        "mask": rng.random((3, 5)) > 0.5,
        "scalar": np.array(3, np.int64),
        "z": large,
    }
    save_file(tensors, path, metadata={"format": "np", "b": "\N{SNOWMAN}"})
    return tensors


@pytest.mark.parametrize("alignment", [None, 4096, MIB])
def test_the_bytes_are_those_of_upstream(alignment):
    awkward_model("m.safetensors")
    ztensor.convert("m.safetensors", "theirs.zt", alignment)
    run("convert", "m.safetensors", "ours.zt", *(["--align", str(alignment)] if alignment else []))
    assert Path("ours.zt").read_bytes() == Path("theirs.zt").read_bytes()


@pytest.mark.parametrize("compress", ["", ",compress", ",compress=-1"])
def test_each_version_raw_and_compressed(version, compress):
    data = {"weights": samples.weights(5 * MIB + 2), "noise": samples.noise(5 * MIB), "none": b""}
    data["twin"] = data["weights"]
    samples.write_safetensors("m", [(name, "U16", [len(d) // 2], d) for name, d in data.items()])
    run("convert", "m", "m.zt", "-o", f"zt={version}{compress}")
    assert upstream.contents("m.zt") == data
    index = index_of("m.zt")
    assert index["format"] == f"zt{version[0]}"
    packed = {tensor["name"] for tensor in index["tensors"] if tensor["encoding"] == "zstd"}
    assert "noise" not in packed and (packed == {"weights", "twin"}) == (compress == ",compress")
    assert "without a checksum" not in run("verify", "m.zt").stdout


def test_planes_are_smaller_and_read_back():
    data = samples.weights(2 * MIB)
    samples.write_safetensors("m", [("w", "BF16", [MIB], data)])
    run("convert", "m", "zstd.zt", "-o", "compress")
    run("convert", "m", "planes.zt", "-o", "compress,planes")
    assert os.path.getsize("planes.zt") < 0.9 * os.path.getsize("zstd.zt")
    assert run("cat", "planes.zt", "w", text=False).stdout == data


def test_subdir_and_dtype_are_honoured():
    weight = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
    save_file({"enc.w": weight, "enc.n": np.arange(3), "dec.w": weight}, "m")
    run("convert", "m", "half.safetensors", "-o", "tree,subdir=enc,dtype=f16")
    assert {name: samples.described(a) for name, a in load_file("half.safetensors").items()} == {
        "w": samples.described(weight.astype(np.float16)),
        "n": samples.described(np.arange(3)),
    }


def test_an_overlay_is_honoured(mount):
    mounted = mount(samples.with_names("m", ["kept", "gone"]), "overlay=edits.zt")
    (mounted / "gone").unlink()
    (mounted / "new").write_bytes(b"new")
    mounted.unmount()
    run("convert", "m", "m.zt", "-o", "overlay=edits.zt")
    assert upstream.contents("m.zt") == {"kept": bytes(4), "new": b"new"}
    changes = run("diff", "m", "m", "-o", "overlay=edits.zt", status=1).stdout
    assert changes.endswith("1 added, 1 removed, 1 equal\n")


def gguf_fields(path):
    return {
        key: (field.types, field.contents())
        for key, field in gguf.GGUFReader(path).fields.items()
        if not key.startswith("GGUF.")
    }


def test_gguf_types_survive_zt_and_merging():
    writer = gguf.GGUFWriter("m.gguf", "test")
    writer.add_uint8("small", 7)
    writer.add_int64("wide", 7)
    writer.add_float64("double", 0.5)
    writer.add_array("words", ["a", "b"])
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quants.quantize(np.linspace(-1, 1, 128, dtype=np.float32).reshape(2, 64), kind)
    writer.add_tensor("q", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    save_file({"extra": np.ones(4, np.float32)}, "extra")

    run("convert", "m.gguf", "m.zt")
    run("convert", "extra", "m.zt", "both.zt")
    run("convert", "both.zt", "back.gguf")
    assert gguf_fields("back.gguf") == gguf_fields("m.gguf")
    assert bytes_in_own_format("back.gguf") == {
        "q": blocks.tobytes(),
        "extra": np.ones(4, np.float32).tobytes(),
    }
    assert "-o dtype" in refusal("convert", "m.gguf", "q.safetensors")
    run("convert", "m.gguf", "q.safetensors", "-o", "dtype=f32")
    assert np.array_equal(load_file("q.safetensors")["q"], gguf.quants.dequantize(blocks, kind))


def test_merging_keeps_the_first_attribute_and_refuses_a_shared_name():
    save_file({"a": np.ones(1)}, "first", metadata={"same": "x", "step": "1"})
    save_file({"b": np.zeros(2)}, "second", metadata={"same": "x", "step": "2", "own": "y"})
    warnings = run("convert", "first", "second", "m.zt").stderr.splitlines()
    assert len(warnings) == 1 and "second: attribute 'step' differs" in warnings[0]
    assert samples.manifest_of("m.zt")["attributes"] == {"same": "x", "step": "1", "own": "y"}
    assert sorted(upstream.read("m.zt")) == ["a", "b"]
    assert "'b' is in both m.zt and second" in refusal("convert", "m.zt", "second", "twice.zt")
    assert not os.path.exists("twice.zt")


def test_a_directory_is_the_one_model_in_it():
    os.mkdir("model")
    for name in "ab":
        save_file({name: np.ones(2)}, f"model/{name}.safetensors")
    assert "a.safetensors, b.safetensors; name one" in refusal("convert", "model", "m.zt")
    index = {"weight_map": {name: f"{name}.safetensors" for name in "ab"}}
    Path("model/model.safetensors.index.json").write_text(json.dumps(index))
    Path("model/config.json").write_text("{}")
    run("convert", "model", "m.zt")
    assert sorted(upstream.read("m.zt")) == [".files/config.json", "a", "b"]


def with_attributes(attributes):
    return samples.write_zt12(
        "m", {"version": "1.2.0", "objects": {}, "attributes": attributes}, b""
    )


def with_csr(columns):
    arrays = {"values": [1, 2], "indices": columns, "indptr": [0, 2]}
    parts = {
        name: {"dtype": "u64", "offset": 64 * (i + 1), "length": 16}
        for i, name in enumerate(arrays)
    }
    blob = b"".join(np.array(a, "<u8").tobytes().ljust(64, b"\0") for a in arrays.values())
    tensor = {"shape": [1, 4], "format": "sparse_csr", "components": parts}
    return samples.write_zt12("m", {"version": "1.2.0", "objects": {"w": tensor}}, blob)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("make", "destination", "words"),
    [
        (lambda: samples.with_names("m", ["a", ""]), "m.zt", "tensor '': zTensor 2 holds names"),
        (lambda: samples.with_names("m", ["n" * 1025]), "m.zt", "1 to 1024 bytes"),
        (lambda: samples.with_names("m", ["w", "w"]), "m.zt", "two of its tensors are called 'w'"),
        (lambda: with_attributes({"deep": nested(31)}), "m.zt", "attribute 'deep'"),
        (lambda: with_csr([3, 1]), "m.zt", "tensor 'w': zTensor 2 cannot hold it"),
        (lambda: with_csr([1, 3]), "m.safetensors", "cannot hold tensor 'w'"),
        (lambda: samples.with_names("m", ["w"]), "m.gguf", "cannot hold tensor 'w'"),
    ],
)
def test_what_a_format_cannot_hold_is_said_before_a_byte_is_written(make, destination, words):
    def forbid_writing():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    assert words in run("convert", make(), destination, status=1, preexec_fn=forbid_writing).stderr
    assert os.listdir() == ["m"]


def test_the_versions_get_their_own_spellings():
    run("convert", with_csr([1, 3]), "two.zt")
    assert upstream.read("two.zt")["w"]["layout"] == "zt.sparse_csr/1"
    run("convert", "two.zt", "one.zt", "-o", "zt=1.2")
    assert upstream.read("one.zt")["w"]["layout"] == "sparse_csr"

    attributes = {"long key": 0.5, "b": {"yy": 1.0, "z": [1e300]}, "deep": nested(30)}
    run("convert", with_attributes(attributes), "attributes.zt")
    assert upstream.read("attributes.zt") == {}
    assert samples.manifest_of("attributes.zt")["attributes"] == attributes


def test_skipped_entries_are_named():
    np.savez("m.npz", w=np.ones(2), words=np.array(["a"]), records=np.zeros(1, "i4,f4"))
    stderr = run("convert", "--skip-unreadable", "m.npz", "m.zt").stderr
    assert "'words' is skipped" in stderr and "'records' is skipped" in stderr
    assert "m.zt lacks the 1 skipped entry" in stderr


@pytest.mark.parametrize("destination", ["out.zt", "out.safetensors"])
def test_damaged_bytes_do_not_get_a_fresh_digest(version, destination):
    run("convert", samples.with_names("m", ["w"]), "m.zt", "-o", f"zt={version}")
    samples.flip_byte("m.zt", 65536 if version == "2" else 64)
    assert "tensor 'w': its digest is" in refusal("convert", "m.zt", destination)
    assert sorted(os.listdir()) == ["m", "m.zt"]


def test_an_existing_file_is_replaced_only_by_force_and_never_under_a_writer(mount):
    samples.with_names("m", ["w"])
    mounted = mount("out.zt", "create")
    before = sha256("out.zt")
    assert "--force" in refusal("convert", "m", "out.zt")
    assert "a mount is writing it" in refusal("convert", "--force", "m", "out.zt")
    mounted.unmount()
    assert sha256("out.zt") == before
    run("convert", "--force", "m", "out.zt")
    run("convert", "--force", "out.zt", "out.zt", "-o", "zt=1.2")
    assert upstream.contents("out.zt") == {"w": bytes(4)}


@pytest.mark.parametrize("destination", ["out.zt", "out.safetensors"])
def test_a_failed_write_leaves_the_old_file(destination):
    def allow_little():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    Path(destination).write_bytes(b"old")
    source = hollow_model("m", [4 * MIB])
    result = run("convert", "--force", source, destination, status=1, preexec_fn=allow_little)
    assert result.stderr == f"tensormount: {destination}: cannot write: File too large\n"
    assert sorted(os.listdir()) == ["m", destination] and Path(destination).read_bytes() == b"old"


def bytes_read(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[1])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_a_signal_leaves_no_half(mount, how, has_unnamed_files):
    # FUSE has no O_TMPFILE here, so the new file needs a temporary name.
    folder = Path(".") if has_unnamed_files else mount("folder.zt", "create", "release").path
    command = [PROGRAM, "convert", hollow_model("m", [1024 * GIB]), folder / "out.zt", "-ocompress"]
    before = set(os.listdir(folder))
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            wait_until(lambda: bytes_read(process) > 16 * MIB)
        finally:
            process.send_signal(how)
    assert process.returncode == -how
    left = set(os.listdir(folder)) - before
    can_tidy = has_unnamed_files or how == signal.SIGINT
    assert left == (set() if can_tidy else {f".tensormount-{process.pid}-0.tmp"})


def peak_memory(*arguments):
    """A process inherits the peak of the one that forked it, so a small one measures."""
    measure = "import os, sys; pid = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]); "
    measure += "_, status, usage = os.wait4(pid, 0); print(usage.ru_maxrss); sys.exit(status != 0)"
    command = ["python3", "-ISc", measure, BUILDS["release"], *arguments]
    return int(subprocess.check_output(command, timeout=3000).split()[-1]) * KIB


@pytest.mark.full
def test_memory_does_not_grow_with_the_model(long):
    total = 10 * GIB if long else 320 * MIB
    hollow_model("m", [total // 2] + [total // 64] * 32)
    bound = 8 * MIB + 32 * MIB + 33 * KIB
    for source, destination, options in [
        ("m", "raw.zt", ""),
        ("raw.zt", "packed.zt", ",compress"),
        ("packed.zt", "back.safetensors", ""),
    ]:
        assert peak_memory("convert", source, destination, f"-ocache=8M{options}") < bound
        assert peak_memory("diff", "m", destination, "-ocache=8M") < bound
        if source != "m":
            os.unlink(source)
    assert peak_memory("verify", "back.safetensors", "-ocache=8M") < bound
    assert peak_memory("stats", "back.safetensors", "-ocache=8M") < bound
