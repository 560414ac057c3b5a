"""Attributes survive the flat metadata of safetensors and GGUF."""

import json
import math
from pathlib import Path

import gguf
import h5py
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

import samples
from gguf_files import fields_of, write_gguf
from harness import run, xattr

TENSORS_KEY = "tensormount.tensor_attributes"


def metadata_of(path):
    if path.endswith(".gguf"):
        return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}
    with safetensors.safe_open(path, "np") as opened:
        return opened.metadata()


@pytest.mark.parametrize("path", ["m.safetensors", "m.gguf"])
def test_a_tensors_attributes_go_into_the_metadata(mount, path):
    with h5py.File("m.h5", "w") as file:
        file["plain"] = np.ones(2)
        file.create_dataset("g/w", data=np.arange(4, dtype="i2")).attrs.update(scale=0.0123, axis=1)
    run("convert", "m.h5", path)
    assert json.loads(metadata_of(path)[TENSORS_KEY]) == {"g/w": {"scale": 0.0123, "axis": 1}}
    assert (mount("m.h5") / f".as/model{Path(path).suffix}").read_bytes() == Path(path).read_bytes()
    assert xattr(mount(path) / "g/w", "scale") == "0.0123"
    assert run("diff", "m.h5", path).stdout == ""


@pytest.mark.parametrize("path", ["m.safetensors", "m.gguf"])
def test_a_round_trip_keeps_every_kind_of_value(path):
    values = {"n": 3, "text": "3", "none": None, "bytes": b"\0\xff", "big": [-1, 2**64 - 1]}
    values |= {"limit": math.inf, "map": {"a": [[1], []]}, "grid": [[1.5]], "yes": True}
    part = {"dtype": "i8", "offset": 64, "length": 1}
    tensor = {"shape": [1], "format": "dense", "components": {"data": part}}
    manifest = {"version": "1.2.0", "objects": {"w": tensor | {"attributes": values}}}
    attributes = values | {"format": "pt"}
    samples.write_zt12("m.zt", manifest | {"attributes": attributes}, b"\1")
    run("convert", "m.zt", path)
    run("convert", path, "again" + path)
    assert Path("again" + path).read_bytes() == Path(path).read_bytes()
    run("convert", path, "back.zt")
    back = samples.manifest_of("back.zt")
    assert (back["attributes"], back["objects"]["w"]["attributes"]) == (attributes, values)


def test_gguf_metadata_keeps_its_types_through_safetensors():
    def fill(writer):
        writer.add_uint8("small", 7)
        writer.add_float32("epsilon", 1e-5)
        writer.add_array("tokens", ["a", "b"])
        writer.add_string("format", "pt")

    run("convert", write_gguf("m.gguf", {"w": np.ones(8, "f4")}, fill), "m.safetensors")
    run("convert", "m.safetensors", "back.gguf")
    assert fields_of("back.gguf") == fields_of("m.gguf")


@pytest.mark.parametrize("edited, expected", [("2.5", 2.5), ("soon", "soon")])
def test_a_value_that_another_program_changed_counts(edited, expected):
    samples.write_zt2("m.zt", {"objects": {}, "attributes": {"limit": math.inf}})
    run("convert", "m.zt", "m.safetensors")
    metadata = metadata_of("m.safetensors") | {"limit": edited}
    save_file(load_file("m.safetensors") | {"w": np.ones(1)}, "edited", metadata)
    assert json.loads(run("ls", "--json", "edited").stdout)["attributes"]["limit"] == expected


@pytest.mark.parametrize("types", ["", "[]", '{"json":3}', '{"json":{"a":"ff"},"gguf":{"a":[7]}}'])
def test_broken_notes_of_types_cost_nothing(types):
    save_file({"w": np.ones(1)}, "m", {"tensormount.types": types, "a": "x", TENSORS_KEY: "{"})
    run("convert", "m", "m.gguf")
    assert [metadata_of("m.gguf")[key] for key in ["a", TENSORS_KEY]] == ["x", "{"]
