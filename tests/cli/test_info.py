"""The command info."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy

import folders
from gguf_files import add_every_type, write_gguf
from harness import refusal, run
from reports import report
from screens import columns_of, on_screen

CONFIG = {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 30, "hidden_size": 576}


def write_model(config, arrays=None):
    weights = safetensors.numpy.save(arrays or {"w": np.ones((3, 4), "f4")})
    folders.write(
        "model", {"config.json": json.dumps(config).encode(), "model.safetensors": weights}
    )


def test_a_folder_is_described_by_its_headers_and_its_config():
    arrays = {"a": np.ones((30, 40), "f2"), "b": np.ones(7, "f2"), "step": np.array(3)}
    write_model(CONFIG, arrays)
    found = report("info", "model")
    assert (found["format"], found["architecture"]) == ("safetensors", "LlamaForCausalLM")
    assert found["figures"] == {"layers": 30, "width": 576} and found["quantization"] is None
    assert found["parameters"] == sum(array.size for array in arrays.values())
    assert found["size"] == found["stored_size"] == sum(array.nbytes for array in arrays.values())
    assert found["types"] == [
        {"type": "f16", "tensors": 2, "parameters": 1207, "size": 2414},
        {"type": "i64", "tensors": 1, "parameters": 1, "size": 8},
    ]
    assert [file["name"] for file in found["files"]] == ["config.json"]
    text = run("info", "model").stdout
    assert "LlamaForCausalLM, layers 30, width 576\n" in text and "1.2K in 3 tensors\n" in text


def test_gguf_metadata_has_the_types_that_its_library_reads():
    write_gguf("m.gguf", {}, add_every_type)
    names = {"UINT": "u", "INT": "i", "FLOAT": "f"}

    def name_of(kind):
        word = kind.name.rstrip("0123456789")
        return kind.name.replace(word, names.get(word, word.lower()))

    expected = {
        key: f"[{name_of(field.types[1])}]" if field.types[1:] else name_of(field.types[0])
        for key, field in gguf.GGUFReader("m.gguf").fields.items()
        if not key.startswith("GGUF.")
    }
    found = report("info", "m.gguf")
    assert {entry["key"]: entry["type"] for entry in found["attributes"]} == expected
    rows = [line.split() for line in run("info", "m.gguf").stdout.splitlines()[-len(expected) :]]
    assert {row[0]: row[1] for row in rows} == expected
    assert found["quantization"] == "gguf.q8_0, 8.50 bits per parameter"


def write_language_model():
    def fill(writer):
        writer.add_block_count(12)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_token_list([f"語{i}" for i in range(5000)])
        writer.add_chat_template("{% for m in messages %}\n" * 50)
        for i in range(25):
            writer.add_string(f"鍵.{i}", "値" * 20 * i + "x")
        writer.add_tensor("w", np.zeros((2, 144), "u1"), raw_dtype=gguf.GGMLQuantizationType.Q4_K)

    write_gguf("m.gguf", {}, fill)


def test_long_values_are_shortened():
    write_language_model()
    found = report("info", "m.gguf")
    assert found["quantization"] == "Q4_K_M, 4.50 bits per parameter"
    assert (found["architecture"], found["figures"]) == ("test", {"layers": 12})
    tokens = next(entry for entry in found["attributes"] if entry["key"].endswith("tokens"))
    assert tokens["length"] == 5000 and tokens["value"] == [f"語{i}" for i in range(64)]
    text = run("info", "m.gguf").stdout
    assert " 1e-05\n" in text and '(5000) "語0", "語1"' in text and "鍵.24" in text
    assert max(map(columns_of, text.splitlines())) == 80


@pytest.mark.parametrize("columns", [80, 200])
def test_it_fits_the_screen(columns):
    write_language_model()
    lines = on_screen("info", "m.gguf", columns=columns, lines=24, NO_COLOR="1").splitlines()
    assert len(lines) < 24 and max(map(columns_of, lines)) <= columns
    # Two panes have room for all, and one says that it has not.
    assert any("鍵.24" in line for line in lines) == (columns == 200)
    assert any("shows all" in line for line in lines) == (columns == 80)


QUANTIZED = {
    "gptq, 4 bits, groups of 128": {"quant_method": "gptq", "bits": 4, "group_size": 128},
    "fp8, e4m3, blocks of [128,128]": {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "weight_block_size": [128, 128],
    },
    "bitsandbytes, nf4, 4 bits": {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_quant_type": "nf4",
    },
    "bitsandbytes, 8 bits": {
        "quant_method": "bitsandbytes",
        "load_in_8bit": True,
        "bnb_4bit_quant_type": "fp4",
    },
    "compressed-tensors, 8 bits": {
        "quant_method": "compressed-tensors",
        "config_groups": {"group_0": {"weights": {"num_bits": 8, "group_size": None}}},
    },
}


@pytest.mark.parametrize("expected", QUANTIZED)
def test_quantization_is_read_from_the_config(expected):
    write_model({"text_config": CONFIG, "quantization_config": QUANTIZED[expected]})
    found = report("info", "model")
    assert found["quantization"] == expected and found["figures"]["layers"] == 30


def test_without_a_config_the_tensors_tell_the_scheme():
    arrays = {"l.qweight": np.ones((2, 8), "i4"), "l.scales": np.ones((1, 8), "f2")}
    safetensors.numpy.save_file(arrays, "m.safetensors")
    assert report("info", "m.safetensors")["quantization"] == "GPTQ"
    assert "24 in 2 tensors, counting codes and scales" in run("info", "m.safetensors").stdout


@pytest.mark.parametrize(
    "config",
    [[1], "x", {"architectures": [], "quantization_config": [1], "text_config": 3, "n_layer": -1}],
    ids=["list", "string", "fields"],
)
def test_a_config_of_another_shape_says_nothing(config):
    write_model(config)
    found = report("info", "model")
    assert (found["architecture"], found["figures"], found["quantization"]) == (None, {}, None)


def test_a_config_that_is_no_json_costs_a_warning():
    write_model({})
    folders.write("model", {"config.json": b"{"})
    result = run("info", "model")
    assert "config.json" in result.stderr and "12 in 1 tensor" in result.stdout


def test_what_is_skipped_is_named():
    np.savez("m.npz", w=np.ones(2), **{f"text{i}": np.array(["a"]) for i in range(5)})
    skipped = report("info", "m.npz")["skipped"]
    assert sorted(entry["name"] for entry in skipped) == [f"text{i}" for i in range(5)]
    text = run("info", "m.npz").stdout
    assert f"skipped       {skipped[0]['name']}: " in text and "and 2 more" in text


def test_no_escape_gets_to_the_terminal():
    evil = "\x1b]0;x\x07\u009b2J\u202e"
    weights = safetensors.numpy.save({"w": np.ones(1)}, {evil: evil, "list": json.dumps([evil])})
    config = {
        "architectures": [evil],
        "quantization_config": {"quant_method": evil, "bits": [evil]},
    }
    files = {
        "config.json": json.dumps(config).encode(),
        "model.safetensors": weights,
        "a" + evil: b"",
    }
    folders.write("model", files)
    text = on_screen("info", "model", NO_COLOR="1")
    assert text.count("%1B") >= 4 and text.replace("\n", "").isprintable()


def test_a_folder_of_several_models_says_what_to_name():
    weights = safetensors.numpy.save({"w": np.ones(1)})
    folders.write("run", {f"step-{i}/model.safetensors": weights for i in (1, 2)})
    assert "step-1/, step-2/; name one" in refusal("info", "run")


def test_states_are_named():
    np.save("w.npy", np.ones(3))
    for name in "abc":
        run("put", "m.zt", name, "w.npy")
    states = [state["name"] for state in report("log", "m.zt")["states"]]
    assert states and report("info", "m.zt")["states"] == states
    assert f"states        {', '.join(states)}\n" in run("info", "m.zt").stdout
