"""-o dtype on layers whose scales are tensors of their own."""

import errno
import json
import os
import random
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

import quantized as q
from corpus import CORPUS
from gguf_files import write_gguf
from harness import MIB, fails_with, names_in, refusal, run, type_of, under_torch, wait_until
from quantized import BF16, changed

MODELS = CORPUS.parent / "models" / "quantized"
ONE = np.ones(1, "f4")


def dense(source, options="dtype=f32"):
    Path("out.safetensors").unlink(missing_ok=True)
    run("convert", source, "out.safetensors", "-o", options)
    return q.load("out.safetensors")


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        assert found[name].tobytes() == array.tobytes(), name


@pytest.mark.parametrize("case", q.LAYERS)
def test_a_layer_becomes_its_weight(case):
    layer = q.LAYERS[case]()
    others = {"l.bias": ONE, "norm.scale": ONE}
    found = dense(q.write("m", layer, others=others))
    assert_same(found, others | {"l." + layer.name: layer.weight})


def test_what_the_libraries_write_gives_what_they_read():
    under_torch("torch_quantize.py")
    cases = list(Path().iterdir())
    assert len(cases) == 25
    for case in cases:
        found, expected = dense(case / "model"), q.load(case / "expected")
        assert sorted(found) == sorted(expected), case
        # For NVFP4 the library rounds the scale and then the product to bf16.
        tolerance = 2**-7 if "NVFP4" in case.name else 4e-7 if "bnb" in case.name else 0
        for name, weight in expected.items():
            assert weight.std() > 0
            np.testing.assert_allclose(
                found[name], weight, tolerance, err_msg=f"{case}: {name}", strict=True
            )


@pytest.mark.skipif(not MODELS.exists(), reason=f"{MODELS} is missing")
@pytest.mark.parametrize("case", sorted(path.parent.name for path in MODELS.glob("*/model")))
def test_a_sample_is_served_or_refused(case):
    if "refuse" in json.loads((MODELS / "expected.json").read_text())[case]:
        assert "_proj." in refusal("ls", MODELS / case / "model", "-o", "model,dtype=f32")
        return
    found, expected = dense(MODELS / case / "model"), q.load(MODELS / case / "expected.safetensors")
    assert sorted(found) == sorted(expected)
    assert all(np.array_equal(found[name], array.astype("f4")) for name, array in expected.items())


LARGE = {
    "fp8": lambda: q.fp8((1100, 1030), (128, 128)),
    "long-rows": lambda: q.packed((9, 40_000), 5, 125, "packed"),
    "padded": lambda: q.packed((301, 1000), 3, 125, "packed", straddles=False),
    "gptq": lambda: q.gptq((1120, 1056), 3, 128, reorders=True),
    "awq": lambda: q.awq((8200, 96)),
    "gpt-oss": lambda: q.gpt_oss((3, 700, 608)),
    "bnb": lambda: q.bnb4((601, 1003), nested=256),
}


@pytest.mark.parametrize("case", LARGE)
def test_any_range_of_a_large_layer_reads_alike(mount, case):
    layer = LARGE[case]()
    path = mount(q.write("m", layer), "model,dtype=bf16,io=direct,cache=1M") / ("l." + layer.name)
    expected, draw = layer.weight.astype(BF16).tobytes(), random.Random(1)
    assert type_of(path) == ("bf16", list(layer.weight.shape))
    with open(path, "rb", buffering=0) as file:
        for _ in range(60):
            offset, size = draw.randrange(len(expected)), draw.choice([1, 7, 4096, 70_001])
            assert os.pread(file.fileno(), size, offset) == expected[offset : offset + size]
    assert path.read_bytes() == expected


@pytest.mark.parametrize("case, most", [("fp8", 4096), ("gptq", MIB // 4)])
def test_a_small_read_fetches_little(mount, case, most):
    layer = q.fp8((2048, 1024)) if case == "fp8" else q.gptq((8192, 512))
    m = mount(q.write("m", layer), "model,dtype=f32,io=direct")
    before = m.meta("counters.json")["bytes_fetched"]
    with open(m / "l.weight", "rb", buffering=0) as file:
        found = os.pread(file.fileno(), 4096, 5 * MIB + 4096)
    assert found == layer.weight.tobytes()[5 * MIB + 4096 :][:4096]
    assert m.meta("counters.json")["bytes_fetched"] - before <= most


def two_groups(layer, targets, **weights):
    groups = layer.settings["config_groups"]
    groups["1"] = {"targets": targets, "weights": groups["0"]["weights"] | weights}
    return layer


def ragged_blocks():
    layer = q.fp8((40, 40), (32, 32), ending="weight_scale")
    weights = {"type": "float", "strategy": "block", "block_structure": [32, 32]}
    return changed(layer, q.compressed("float-quantized", **weights))


REFUSED = {
    "'l.weight_scale_inv' is missing": lambda: changed(q.fp8(), drops=["weight_scale_inv"]),
    "its codes are missing": lambda: changed(q.fp8(), drops=["weight"]),
    "need [2,3]": lambda: changed(q.fp8(), {"weight_block_size": [64, 64]}),
    "no weight_block_size": lambda: changed(q.fp8(), {"weight_block_size": None}),
    "weight_block_size of [0,1]": lambda: changed(q.fp8(), {"weight_block_size": [0, 1]}),
    "shape [1,20]": lambda: changed(
        q.fp8_unblocked((20, 20), True), weight_scale=np.ones((1, 20), "f4")
    ),
    "method 'quark'": lambda: changed(q.fp8(), {"quant_method": "quark"}),
    "config is missing": lambda: changed(q.gptq(), {"quant_method": None}),
    "with higgs": lambda: q.Layer({"quant_method": "higgs"}, {"a": np.ones((2, 2), "i4")}, ONE),
    "not stored as codes": lambda: changed(ragged_blocks(), weight=np.ones((40, 40), "f4")),
    "'l.weight_zero_point' is missing": lambda: changed(
        q.packed(zeros="packed"), drops=["weight_zero_point"]
    ),
    "weight_zero_point' is missing": lambda: two_groups(q.packed(), ["re:[kl]$"], symmetric=False),
    "'l.weight_g_idx' is missing": lambda: changed(q.packed(reorders=True), drops=["weight_g_idx"]),
    "weight_shape does not fit": lambda: changed(q.packed(), weight_shape=np.array([22, 192])),
    "need [21,25]": lambda: changed(q.packed(), weight_shape=np.array([21, 200])),
    "too short": lambda: q.packed((4, 20), 3, 10),
    "several of": lambda: two_groups(ragged_blocks(), ["Conv"], block_structure=[20, 20]),
    "rotated": lambda: changed(q.packed(), {"transform_config": {"config_groups": {"u": {}}}}),
    "sparse-24": lambda: changed(q.packed(), {"sparsity_config": {"format": "sparse-24-bitmask"}}),
    "marlin-24": lambda: changed(q.packed(), {"format": "marlin-24"}),
    "weight_global_scale' is": lambda: changed(q.compressed_nvfp4(), drops=["weight_global_scale"]),
    "bitblas": lambda: changed(q.gptq(), {"checkpoint_format": "bitblas"}),
    "both the formats": lambda: changed(q.gptq(), {"format": "gptq_v2"}),
    "bits of 5": lambda: q.gptq(bits=5),
    "need [40,64]": lambda: changed(q.gptq(), {"bits": 8}),
    "'l.g_idx' is missing": lambda: q.gptq(reorders=True, indexed=False),
    "also has 'l.weight'": lambda: changed(q.gptq(), weight=ONE),
    "its config says AWQ": lambda: changed(q.gptq(), {"quant_method": "awq"}),
    'version of "gemv"': lambda: changed(q.awq(), {"version": "gemv"}),
    "divides an activation": lambda: changed(q.awq(), **{"act.scales": ONE}),
    "pre_quant_scale": lambda: changed(q.modelopt(), pre_quant_scale=np.ones(80, "f4")),
    "W4A8_AWQ": lambda: q.modelopt(algorithm="W4A8_AWQ"),
    "not row-major": lambda: changed(q.bnb8(), weight_format=np.array(1, "u1")),
    "need 44 bytes": lambda: changed(q.bnb4(), **{"weight.absmax": ONE}),
    "quant_state cannot be read": lambda: changed(
        q.bnb4(), **{"weight.quant_state.bitsandbytes__nf4": np.zeros(3, "u1")}
    ),
    "'l.down_proj_scales' is": lambda: changed(q.gpt_oss(), drops=["down_proj_scales"]),
    "its blocks are missing": lambda: changed(q.gpt_oss(), drops=["down_proj_blocks"]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_judged_is_refused_by_layer_and_cause(cause):
    message = refusal("ls", q.write("m", REFUSED[cause]()), "-o", "model,dtype=auto")
    assert "tensor 'l." in message and cause in message


def test_a_selection_cannot_hide_a_refused_layer_unless_it_means_to():
    q.write("m", q.gptq(bits=5), others={"norm.weight": ONE})
    assert "bits of 5" in refusal("ls", "m", "-o", "model,dtype=f32,only=*.weight")
    assert names_in("m", "model,dtype=f32,except=l.*") == ["norm.weight"]


def test_a_group_index_out_of_range_is_an_error():
    q.write("m", changed(q.gptq(), g_idx=np.full(160, 3, "i4")))
    assert "group 3, but it has 3" in refusal("convert", "m", "out.zt", "-o", "dtype=f32")


def test_auto_takes_the_declared_type_and_the_folder_describes_a_dense_model(mount):
    layer = q.gptq()
    layer.config = {"text_config": {"torch_dtype": "float16"}}
    q.write("m", layer, others={"norm.weight": ONE})
    Path("m/quantize_config.json").write_text(json.dumps(layer.settings))
    m = mount("m", "dtype=auto")
    found = {}
    for shard in (m / ".as/hf").glob("*.safetensors"):
        found |= safetensors.numpy.load_file(shard)
    assert_same(found, {"l.weight": layer.weight.astype("f2"), "norm.weight": ONE})
    assert json.loads((m / ".as/hf/config.json").read_text()) == layer.config
    assert not (m / ".as/hf/quantize_config.json").exists()


def test_scales_for_activations_vanish_but_parameters_of_their_names_stay():
    kept = {"a.attn.q_scale": np.ones(8, "f4"), "norm.k_scale": ONE}
    q.write("m", q.fp8(), others=kept | {"a.attn.k_scale": ONE, "b.input_scale": ONE})
    assert sorted(names_in("m", "model,dtype=auto")) == sorted([*kept, "l.weight"])


def test_auto_without_a_declared_type_gives_bf16(mount):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(q.RNG.normal(size=(2, 64)).astype("f4"), kind)
    write_gguf("m.gguf", {"norm": ONE}, lambda w: w.add_tensor("w", blocks, raw_dtype=kind))
    expected = {"norm": ONE, "w": gguf.dequantize(blocks, kind).astype(BF16)}
    assert_same(dense("m.gguf", "dtype=auto"), expected)
    layer = q.fp8()
    m = mount(q.write("m", layer), "model,dtype=auto")
    assert np.array_equal(np.load(m / ".as/npy/l.weight.npy"), layer.weight.astype(BF16))


@pytest.mark.parametrize(
    "name, settings, make",
    [
        ("quantize_config.json", {"bits": 4, "group_size": 64}, q.gptq),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 32}, q.awq),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}, q.modelopt),
    ],
)
def test_a_librarys_own_config_file_is_enough(name, settings, make):
    layer = make()
    Path(q.write("m", layer), "config.json").write_text("{}")
    Path("m", name).write_text(json.dumps(settings))
    for source in "m", "m/model.safetensors.index.json":
        assert_same(dense(source), {"l.weight": layer.weight})


@pytest.mark.parametrize("make", [q.gptq, q.bnb4])
def test_gpt2_gets_its_transposed_matrices_back(make):
    layer = make()
    layer.config = {"model_type": "gpt2"}
    assert_same(dense(q.write("m", layer, "h.0.c_fc.")), {"h.0.c_fc.weight": layer.weight.T})


def test_each_component_of_a_pipeline_has_its_own_config():
    layers = {"unet": q.bnb4(), "text_encoder": q.fp8()}
    for name, layer in layers.items():
        q.write(f"m/{name}", layer)
    Path("m/model_index.json").write_text(json.dumps({name: ["a", "B"] for name in layers}))
    assert_same(dense("m"), {f"{name}/l.weight": layer.weight for name, layer in layers.items()})
    assert_same(dense("m", "dtype=f32,subdir=unet"), {"l.weight": layers["unet"].weight})


def test_other_options_see_the_dense_weight_of_any_source(mount):
    layer = q.gptq()
    q.write("m", layer, others={"norm": ONE})
    run("convert", "m", "m.zt", "-o", "compress")
    shutil.make_archive("m", "zip", "m")
    for source in "m.zt", "m.zip":
        found = dense(source, "dtype=f16,verify,only=*.weight,rename=s/^l/k/")
        assert_same(found, {"k.weight": layer.weight.astype("f2")})
    m = mount("m", "overlay=o.zt")
    (m / "l.scales").write_bytes((2 * layer.tensors["scales"]).tobytes())
    m.unmount()
    assert_same(dense("m", "overlay=o.zt,dtype=f32,except=norm"), {"l.weight": 2 * layer.weight})


def test_a_damaged_scale_is_never_served(mount):
    layer = q.fp8()
    run("convert", q.write("m", layer), "m.zt")
    stored, scales = Path("m.zt").read_bytes(), layer.tensors["weight_scale_inv"].tobytes()
    Path("m.zt").write_bytes(stored.replace(scales, scales[::-1]))
    with fails_with(errno.EIO):
        (mount("m.zt", "dtype=f32") / "l.weight").read_bytes()


def test_a_follower_sees_a_new_scale(mount):
    layer = q.fp8()
    run("convert", q.write("m", layer), "m.zt")
    weight = mount("m.zt", "follow,dtype=f32") / "l.weight"
    assert weight.read_bytes() == layer.weight.tobytes()
    np.save("doubled.npy", 2 * layer.tensors["weight_scale_inv"])
    run("put", "m.zt", "l.weight_scale_inv", "doubled.npy")
    wait_until(lambda: weight.read_bytes() == (2 * layer.weight).tobytes(), 10)
