"""GGUF files that the gguf package writes."""

import json
import os
import shutil
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

import samples
from gguf_files import ARRAYS, write_gguf
from harness import refusal, sh, tensors_of, xattr
from samples import MATRIX, described


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_plain_types_and_metadata_in_both_byte_orders(mount, order):
    def fill(writer):
        writer.add_custom_alignment(256)
        writer.add_int8("i8", -128)
        writer.add_int64("i64", -(2**63))
        writer.add_uint64("u64", 2**64 - 1)
        writer.add_float32("f32", 0.5)
        writer.add_float64("f64", 0.1)
        writer.add_bool("yes", True)
        writer.add_array("nested", [[1, -2], [3]])

    mounted = mount(write_gguf("m.gguf", ARRAYS, fill, endianess=order))
    assert tensors_of(mounted) == {name: described(array) for name, array in ARRAYS.items()}
    assert mounted.meta("index.json")["attributes"] == {
        "general.architecture": "test",
        "general.alignment": 256,
        "i8": -128,
        "i64": -(2**63),
        "u64": 2**64 - 1,
        "f32": 0.5,
        "f64": 0.1,
        "yes": True,
        "nested": [[1, -2], [3]],
    }


def test_every_quantized_type(mount):
    # The package's size for Q8_1 is not that of ggml.
    kinds = {
        k: size for k, size in gguf.GGML_QUANT_SIZES.items() if size[0] > 1 and k.name != "Q8_1"
    }
    blocks = {k: samples.noise(6 * size, k) for k, (_, size) in kinds.items()}

    def fill(writer):
        for kind, data in blocks.items():
            writer.add_tensor(kind.name, np.frombuffer(data, "u1").reshape(3, -1), raw_dtype=kind)

    mounted = mount(write_gguf("m.gguf", {}, fill))
    assert tensors_of(mounted) == {k.name: ("u8", [3, 2 * kinds[k][0]], blocks[k]) for k in kinds}
    for kind in kinds:
        assert xattr(mounted / kind.name, "tensor.layout") == "gguf." + kind.name.lower()


def test_an_unknown_type_costs_only_its_tensor(mount):
    arrays = {"odd": np.ones(8, "i4"), "plain": ARRAYS["f4"]}
    content = Path(write_gguf("m.gguf", arrays)).read_bytes()
    entry = b"odd" + struct.pack("<IQ", 1, 8)
    Path("m.gguf").write_bytes(content.replace(entry + b"\x1a", entry + b"\xc8"))
    assert tensors_of(mount("m.gguf")) == {
        "odd": ("ggml.200/1", [8], arrays["odd"].tobytes()),
        "plain": described(arrays["plain"]),
    }


@pytest.mark.parametrize(
    ("number", "layout", "size"),
    [(39, "mxfp4", 68), (40, "nvfp4", 72), (41, "q1_0", 18), (42, "q2_0", 36)],
)
def test_the_newest_types(mount, number, layout, size):
    data = np.frombuffer(samples.noise(128), "i1")
    content = Path(write_gguf("m.gguf", {"new": data, "plain": ARRAYS["f4"]})).read_bytes()
    entry = b"new" + struct.pack("<IQ", 1, 128)
    Path("m.gguf").write_bytes(content.replace(entry + b"\x18", entry + bytes([number])))
    mounted = mount("m.gguf")
    assert xattr(mounted / "new", "tensor.layout") == "gguf." + layout
    assert tensors_of(mounted) == {
        "new": ("u8", [128], data.tobytes()[:size]),
        "plain": described(ARRAYS["f4"]),
    }


def test_a_large_vocabulary_and_template(mount):
    tokens = [f"token {i}" for i in range(150_000)]

    def fill(writer):
        writer.add_token_list(tokens)
        writer.add_string("tokenizer.chat_template", "t" * 10_000)

    mounted = mount(write_gguf("m.gguf", ARRAYS, fill))
    assert json.loads((mounted / ".meta/attrs/tokenizer.ggml.tokens").read_text()) == tokens
    assert sh(f"getfattr --absolute-names -d {mounted}; cp -a {mounted} a").stderr == ""
    shutil.copytree(mounted, "b")
    assert xattr("b", "general.architecture") == "test"


def test_a_split_model_is_one(mount):
    write_gguf("m.gguf", ARRAYS, split_max_tensors=3)
    first, second, third = (f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3))
    assert tensors_of(mount(first)) == {name: described(array) for name, array in ARRAYS.items()}
    assert "name the first" in refusal("ls", second)
    os.truncate(third, os.path.getsize(third) - 30)
    assert f"part {third}: it is cut short" in refusal("ls", first)
    os.unlink(second)
    assert f"part {second}: cannot open" in refusal("ls", first)


def test_gguf_and_safetensors_agree_on_a_matrix(mount):
    safetensors.numpy.save_file({"w": MATRIX}, "m")
    from_gguf = tensors_of(mount(write_gguf("m.gguf", {"w": MATRIX})))
    assert from_gguf == tensors_of(mount("m")) == {"w": ("f32", [2, 3], MATRIX.tobytes())}
