"""diff --pair gguf compares a Hugging Face model with what llama.cpp's converter makes of it.

The GGUF files here take their names from the gguf package's table, which the converter uses too.
"""

import gguf
import numpy as np
import pytest

import folders
import samples
from diffs import ratios, ratios_in, write_as_llama_cpp
from harness import run
from reports import by_name, report

WIDTH, HEADS, KEY_HEADS, HEAD_SIZE, EXPERTS = 64, 4, 2, 24, 3
ARCHITECTURES = {
    "llama": "llama",
    "mistral": "llama",
    "mixtral": "llama",
    "qwen2": "qwen2",
    "qwen2_moe": "qwen2moe",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
}
PROJECTIONS = ["gate_proj", "up_proj", "down_proj"]
EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def layer_shapes(family):
    square = (WIDTH, WIDTH)
    shapes = {"input_layernorm.weight": WIDTH, "post_attention_layernorm.weight": WIDTH}
    for name, heads in [("q", HEADS), ("k", KEY_HEADS), ("v", KEY_HEADS)]:
        shapes[f"self_attn.{name}_proj.weight"] = (heads * HEAD_SIZE, WIDTH)
        shapes[f"self_attn.{name}_proj.bias"] = heads * HEAD_SIZE
    shapes["self_attn.o_proj.weight"] = (WIDTH, HEADS * HEAD_SIZE)
    if family.startswith("qwen3"):
        shapes |= {f"self_attn.{name}_norm.weight": HEAD_SIZE for name in "qk"}
    if family == "qwen2_moe":
        shapes |= {f"mlp.shared_expert.{name}.weight": square for name in PROJECTIONS}
        shapes["mlp.shared_expert_gate.weight"] = (1, WIDTH)
    if family == "mixtral":
        block, names = "block_sparse_moe", ["w1", "w2", "w3"]
    elif family.endswith("_moe"):
        block, names = "mlp", PROJECTIONS
    else:
        return shapes | {f"mlp.{name}.weight": square for name in PROJECTIONS}
    shapes[f"{block}.gate.weight"] = (EXPERTS, WIDTH)
    return shapes | {
        f"{block}.experts.{i}.{n}.weight": square for i in range(EXPERTS) for n in names
    }


def model_of(family="llama"):
    shapes = {EMBEDDINGS: (10, WIDTH), HEAD: (10, WIDTH), "model.norm.weight": WIDTH}
    for layer in range(2):
        shapes |= {f"model.layers.{layer}.{n}": shape for n, shape in layer_shapes(family).items()}
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape).astype("f2") for name, shape in shapes.items()}


def without(tensors, name):
    return {key: value for key, value in tensors.items() if key != name}


def write_folder(tensors, **config):
    return folders.write("hf", {"model.safetensors": tensors, "config.json": config})


def write_converted(tensors, architecture="llama", kind=None, heads=HEADS):
    return write_as_llama_cpp("m.gguf", tensors, architecture, kind, heads, KEY_HEADS, HEAD_SIZE)


def paired(*arguments, status=0):
    return report("diff", "--pair", "gguf", *arguments, status=status)


def trouble(*arguments):
    result = run("diff", "--pair", "gguf", *arguments, status=2)
    assert result.stdout == ""
    return result.stderr


def unequal(result):
    return {t["name"]: t["status"] for t in result["tensors"] if t["status"] != "equal"}


@pytest.mark.parametrize("family", ARCHITECTURES)
def test_a_model_equals_its_conversion(family):
    tensors = model_of(family)
    sides = (
        write_folder(tensors, model_type=family),
        write_converted(tensors, ARCHITECTURES[family]),
    )
    assert set(by_name(paired(*sides))) == set(by_name(paired(*sides[::-1]))) == set(tensors)


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_what_quantizing_lost(family):
    tensors, kind = model_of(family), gguf.GGMLQuantizationType.Q4_0
    sides = write_folder(tensors), write_converted(tensors, ARCHITECTURES[family], kind)
    # Each row is quantized by itself, so their order does not matter.
    kept = {
        name: array
        if array.ndim == 1 or name.endswith(".gate.weight")
        else gguf.dequantize(gguf.quantize(array, kind), kind)
        for name, array in tensors.items()
    }
    assert ratios_in(paired(*sides, status=1)) == {n: ratios(tensors[n], kept[n]) for n in kept}
    assert ratios_in(paired(*sides[::-1], "--b-options=dtype=f32", "-odtype=f32", status=1)) == {
        name: ratios(kept[name], tensors[name]) for name in kept
    }


def test_globs_and_json_know_both_names():
    sides = write_folder(model_of()), write_converted(model_of())
    for glob in ["blk.1.attn_k.weight", "*.1.self_attn.k_proj.weight"]:
        (tensor,) = paired(*sides, glob)["tensors"]
        assert tensor["name"] == tensor["a"]["name"] == "model.layers.1.self_attn.k_proj.weight"
        assert tensor["b"]["name"] == "blk.1.attn_k.weight"
    assert "--pair gguf" in run("diff", *sides, status=1).stderr


def test_a_model_without_a_head_has_no_prefix():
    tensors = without(model_of("qwen3"), HEAD)
    write_folder({name.removeprefix("model."): array for name, array in tensors.items()})
    assert len(paired("hf", write_converted(tensors, "qwen3"))["tensors"]) == len(tensors)


@pytest.mark.parametrize("headless", ["hf", "gguf"])
def test_tied_embeddings_stand_in_for_a_head(headless):
    def compare(tensors, status, **config):
        bare = without(tensors, HEAD)
        write_folder(bare if headless == "hf" else tensors, **config)
        return paired("hf", write_converted(bare if headless == "gguf" else tensors), status=status)

    tied = model_of() | {HEAD: model_of()[EMBEDDINGS]}
    assert set(by_name(compare(tied, 0, tie_word_embeddings=True))) == set(tied)
    assert unequal(compare(model_of(), 1)) == {HEAD: "changed"}
    missing = "added" if headless == "hf" else "removed"
    assert unequal(compare(tied, 1, tie_word_embeddings=False)) == {HEAD: missing}


def test_only_rotary_tables_are_left_out_and_not_in_silence():
    table = np.ones(HEAD_SIZE // 2, "f4")
    write_folder(model_of() | {"model.layers.0.self_attn.rotary_emb.inv_freq": table})
    write_converted(model_of() | {"rope_freqs.weight": table})
    notes = run("diff", "--pair", "gguf", "hf", "m.gguf").stderr
    assert "inv_freq" in notes and "rope_freqs" in notes
    write_folder(model_of() | {"score.weight": table})
    write_converted(model_of() | {"blk.0.novel.weight": table})
    assert unequal(paired("hf", "m.gguf", status=1)) == {
        "score.weight": "removed",
        "blk.0.novel.weight": "added",
    }


@pytest.mark.parametrize("copy", ["m.zt", "m.safetensors"])
def test_a_copy_of_the_gguf_in_another_format(copy):
    run("convert", write_converted(model_of("mixtral")), copy)
    assert paired(write_folder(model_of("mixtral")), copy)["equal"]


def test_damage_in_reordered_rows_is_no_difference():
    tensors = {name: array for name, array in model_of().items() if "0.self_attn.q_proj.w" in name}
    run("convert", write_converted(tensors), "m.zt")
    (entry,) = samples.manifest_of("m.zt")["objects"].values()
    samples.flip_byte("m.zt", entry["parts"]["data"]["blob"][0] + 1000)
    assert list(unequal(paired(write_folder(tensors), "m.zt", status=2)).values()) == ["unreadable"]


def test_what_cannot_be_paired_is_refused():
    tensors = model_of()
    assert "'gemma2'" in trouble(write_folder(tensors), write_converted(tensors, "gemma2"))
    assert "head_count" in trouble("hf", write_converted(tensors, heads=0))
    assert "96 rows are not 5 heads" in trouble("hf", write_converted(tensors, heads=5))
    scaled = write_converted(tensors | {"blk.0.ffn_up.scale": np.ones(1)})
    assert "'blk.0.ffn_up.scale': it scales another tensor" in trouble("hf", scaled)
    assert "'phi3'" in trouble(write_converted(tensors), write_folder(tensors, model_type="phi3"))
    assert "'qwen2', but" in trouble(write_folder(tensors, model_type="qwen2"), "m.gguf")
    assert "both sides are GGUF" in trouble("m.gguf", "m.gguf")
    assert "neither side" in trouble("hf", "hf")
    write_folder({"layers.0.attention.wq.weight": tensors[HEAD]})
    assert "no tensor that both sides have" in trouble("hf", "m.gguf")
