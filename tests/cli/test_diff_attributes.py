"""diff compares attributes, by value whatever the format."""

import itertools
import json
import math

import gguf
import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file

import samples
from harness import run

W = np.zeros(1, np.float32)
TEMPLATE = "{% for message in messages %}" * 20 + "<|user|>" + "{% endfor %}" * 20


def differences(a, b, *options, status=1):
    return json.loads(run("diff", "--json", a, b, *options, status=status).stdout)["attributes"]


def write_llama(path, template=TEMPLATE, token="b"):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_float32("llama.epsilon", 1e-5)
    writer.add_uint64("llama.large", 2**63 + 1)
    writer.add_token_list(["a"] * 500 + [token, "c"])
    writer.add_token_scores([0.1, -math.inf])
    writer.add_chat_template(template)
    writer.add_tensor("w", W)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_zt(path, attributes, own=None):
    part = {"blob": [4096, 4], "dtype": "f32"}
    tensor = {"shape": [1], "layout": "dense", "parts": {"data": part}}
    tensor |= {"attributes": own} if own else {}
    manifest = {"attributes": attributes, "objects": {"w": tensor}}
    return samples.write_zt2(path, manifest, [W.tobytes()])


def test_a_changed_template_or_token_is_shown_briefly():
    write_llama("a.gguf")
    write_llama("b.gguf", TEMPLATE.replace("user", "human"), "B")
    lines = run("diff", "a.gguf", "b.gguf", status=1).stdout.splitlines()
    assert len(lines) == 4 and max(map(len, lines)) < 140
    assert "tokenizer.chat_template" in lines[1] and "<|user|>" in lines[1]
    assert "<|human|>" in lines[1]
    assert lines[2].endswith('[500] "b" -> "B" (1 of 502)')
    assert lines[3] == "1 equal; 2 attributes differ"
    assert run("diff", "--tensors-only", "a.gguf", "b.gguf").stdout == ""
    assert differences("a.gguf", "b.gguf", "--tensors-only", status=0) == []


def test_json_has_both_values():
    write_zt("a.zt", {"gone": 1, "same": [1], "n": 1}, {"unit": "m"})
    write_zt("b.zt", {"new": {"x": None}, "same": [1], "n": 2}, {"unit": "s"})
    assert differences("a.zt", "b.zt") == [
        {"key": "gone", "status": "removed", "a": 1, "b": None},
        {"key": "n", "status": "changed", "a": 1, "b": 2},
        {"key": "new", "status": "added", "a": None, "b": {"x": None}},
        {"key": "w/unit", "status": "changed", "a": "m", "b": "s"},
    ]


def test_values_that_only_look_alike_differ():
    pairs = {
        "bool": (True, 1),
        "format": ("v1", "v2"),
        "large": (2**63 + 1, float(2**63)),
        "length": ([1, 2], [1, 2, 3]),
        "nested": (["1"], [1]),
        "precision": (0.1, float(np.float32(0.1))),
        "version": ("1.10", "1.1"),
    }
    write_zt("a.zt", {key: a for key, (a, _) in pairs.items()})
    write_zt("b.zt", {key: b for key, (_, b) in pairs.items()})
    assert [entry["key"] for entry in differences("a.zt", "b.zt")] == list(pairs)


def test_a_value_equals_the_text_that_another_writer_made_of_it():
    attributes = {"n": 3, "x": 1e-5, "list": [1, 2.5, "a"], "map": {"b": True, "a": None}}
    metadata = {key: json.dumps(value) for key, value in attributes.items()}
    save_file({"w": W}, "m.safetensors", metadata | {"format": "np"})
    assert differences(write_zt("m.zt", attributes), "m.safetensors", status=0) == []

    save_file({"w": W}, "m.safetensors", {"llama.epsilon": "1e-05", "llama.large": str(2**63)})
    found = differences(write_llama("m.gguf"), "m.safetensors")
    assert "llama.epsilon" not in [entry["key"] for entry in found]
    assert [entry["key"] for entry in found if entry["status"] == "changed"] == ["llama.large"]


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.attrs["sizes"] = [1, 2]
        file.create_group("g").attrs["name"] = "x"
        file.create_dataset("g/w", data=W).attrs["scale_factor"] = 0.0123
    return path


def write_awkward_zt(path):
    attributes = {"bytes": b"\0\xff", "nan": math.nan, "mixed": [1, 0.5], "map": {"a": [None]}}
    return write_zt(path, attributes | {"text": "3", "negative": -(2**63)}, {"unit": [1, "m"]})


@pytest.mark.parametrize("write", [write_llama, write_hdf5, write_awkward_zt])
def test_a_model_equals_its_conversions(write):
    source = write("source")
    for first, second in itertools.permutations(["zt", "safetensors", "gguf"], 2):
        run("convert", "--force", source, f"first.{first}")
        run("convert", "--force", f"first.{first}", f"second.{second}")
        assert run("diff", source, f"first.{first}").stdout == ""
        assert run("diff", f"second.{second}", source).stdout == ""
