"""-o lora, on adapters that are made by hand. test_peft.py has those that PEFT makes."""

import errno
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import adapters
import folders
import pickles
from adapters import EMBEDDING, factors, normal, plus_product, write_base
from folders import assert_equal
from harness import KIB, MIB, fails_with, names_in, refusal, run, sh, wait_until

BF16 = ml_dtypes.bfloat16
Q = "model.layers.0.q"
WEIGHT, LAYER = normal(6, 5), factors(Q, 6, 5)
MERGED = {f"{Q}.weight": plus_product(WEIGHT, LAYER)}


@pytest.fixture
def small():
    write_base({f"{Q}.weight": WEIGHT})
    adapters.write("a", LAYER)


def merged(options="lora=a", source="base"):
    shutil.rmtree("out", ignore_errors=True)
    run("convert", "-o", options, source, "out/")
    return folders.load("out")


def config_of(folder):
    return json.loads(Path(folder, "config.json").read_text())


def assert_ranges(path, expected, count=20):
    random = np.random.default_rng(0)
    with open(path, "rb", buffering=0) as file:
        for offset in random.integers(len(expected), size=count):
            size = int(2 ** random.uniform(0, 17))
            assert os.pread(file.fileno(), size, offset) == expected[offset : offset + size]


@pytest.mark.parametrize(
    "outputs, inputs, rank, dtype",
    [
        (1, 1, 1, "f4"),
        (37, 131, 3, "f2"),
        (700, 1, 2, BF16),
        (3, 70_001, 5, "f4"),
        (300, 270, 260, BF16),
    ],
    ids=["1x1", "ragged", "one column", "long rows", "several blocks"],
)
def test_the_bits_are_the_same_in_every_range(mount, outputs, inputs, rank, dtype):
    base = {
        "q.weight": normal(outputs, inputs, dtype=dtype),
        "e.weight": normal(inputs, outputs, dtype=dtype),
    }
    plain = factors("q", outputs, inputs, rank)
    embedding = factors("e", outputs, inputs, rank, seed=5, is_embedding=True)
    adapters.write("a", plain | embedding, r=rank, lora_alpha=3)
    m = mount(write_base(base), "lora=a,io=direct")
    for name, layer in [("q.weight", plain), ("e.weight", embedding)]:
        expected = plus_product(base[name], layer, 3 / rank, layer is embedding)
        assert_ranges(m / name, expected.astype(dtype).tobytes())
        assert (m / name).read_bytes() == expected.astype(dtype).tobytes()


@pytest.mark.parametrize("is_embedding", [False, True], ids=["rows", "columns"])
@pytest.mark.parametrize("inputs", [37, 70_001])
def test_dora_gives_each_output_its_magnitude(mount, inputs, is_embedding):
    weight, magnitudes = normal(5, inputs), normal(5)
    layer = factors("q", 5, inputs, is_embedding=is_embedding)
    adapters.write("a", layer | {"q.lora_magnitude_vector": magnitudes}, use_dora=True)
    m = mount(
        write_base({"q.weight": weight.T.copy() if is_embedding else weight}), "lora=a,io=direct"
    )
    whole = np.fromfile(m / "q.weight", "f4")
    summed = plus_product(weight, layer).astype("f8")
    expected = summed * (magnitudes / np.linalg.norm(summed, axis=1))[:, None]
    np.testing.assert_allclose(whole, (expected.T if is_embedding else expected).ravel(), 3e-7)
    assert_ranges(m / "q.weight", whole.tobytes())


def test_several_adapters_and_a_cast_are_rounded_once():
    weight, second = normal(60, 50, dtype=BF16), factors(Q, 60, 50, seed=9)
    first = factors(Q, 60, 50)
    write_base({f"{Q}.weight": weight})
    adapters.write("a", first)
    adapters.write("b", second)
    expected = plus_product(plus_product(weight, first), second, -1)
    for option, dtype in [("", BF16), (",dtype=f16", "f2"), (",dtype=f32", "f4")]:
        found = merged(f"lora=a,lora=b,lora_scale=-0.5{option}")
        assert_equal(found, {f"{Q}.weight": expected.astype(dtype)})


PATTERNS = [
    "q",
    "0.q",
    "s.1.q",
    r"layers\.\d+\.q",
    r"^model.*[0-4]\.q$",
    "^q",
    "(?:xq|k)",
    r"[^.]{2}",
]
PATTERNS += [r"(layers\.)?1\d?\.\w+?", "", "1|xq"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_matches_as_in_python(pattern):
    modules = [Q, "model.layers.1.q", "model.layers.15.xq", "q", "model.k"]
    layers = {module: factors(module, 6, 5) for module in modules}
    write_base({f"{module}.weight": WEIGHT for module in modules})
    alphas = {pattern: 12, "k": 20}
    adapters.write(
        "a", {k: v for layer in layers.values() for k, v in layer.items()}, alpha_pattern=alphas
    )
    found = merged()
    for module, layer in layers.items():
        matches = [v for key, v in alphas.items() if re.match(rf"(.*\.)?({key})$", module)]
        expected = plus_product(WEIGHT, layer, [*matches, 8][0] / 4)
        assert np.array_equal(found[f"{module}.weight"], expected), module


@pytest.mark.parametrize(
    "module, stored",
    [
        ("transformer.h.0.q", "h.0.q"),
        ("layers.0.q", "model.layers.0.q"),
        ("layers.0.q", "unet/layers.0.q"),
        ("model.language_model.layers.0.q", "language_model.model.layers.0.q"),
        ("model.language_model.layers.0.q", "model.layers.0.q"),
        ("language_model.model.layers.0.q", "model.language_model.layers.0.q"),
    ],
)
def test_the_base_may_have_another_prefix(module, stored):
    others = {"vision.layers.0.q.weight": normal(2, 2), "xlayers.0.q.weight": WEIGHT}
    write_base({f"{stored}.weight": WEIGHT} | others)
    adapters.write("a", factors(module, 6, 5))
    assert_equal(merged(), {f"{stored}.weight": MERGED[f"{Q}.weight"]} | others)


@pytest.mark.parametrize(
    "model_type, joined, flag, is_transposed",
    [
        ("gpt2", None, False, True),
        ("other", (4, 12), False, True),
        ("other", (12, 4), True, False),
        ("other", None, False, False),
        ("other", None, True, True),
    ],
)
def test_a_square_weight_is_judged_by_its_model(model_type, joined, flag, is_transposed):
    weight, layer = normal(4, 4), factors("h.c_proj", 4, 4)
    base = {"h.c_proj.weight": weight} | ({"h.c_attn.weight": normal(*joined)} if joined else {})
    write_base(base, model_type=model_type)
    adapters.write("a", layer, fan_in_fan_out=flag)
    expected = plus_product(weight, layer, is_transposed=is_transposed)
    assert_equal(merged(), base | {"h.c_proj.weight": expected})


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"tie_word_embeddings": True},
        {"text_config": {}},
        {"text_config": {"tie_word_embeddings": True}},
    ],
    ids=["unsaid", "tied", "unsaid within", "tied within"],
)
def test_a_tied_head_keeps_the_embedding_that_it_was_trained_with(config):
    weight, layer = normal(10, 3), factors(EMBEDDING, 3, 10, is_embedding=True)
    write_base({f"{EMBEDDING}.weight": weight}, **config)
    adapters.write("a", layer)
    changed = plus_product(weight, layer, is_transposed=True)
    assert_equal(merged(), {f"{EMBEDDING}.weight": changed, "lm_head.weight": weight})
    untied = {"tie_word_embeddings": False}
    inner = {"text_config": untied} if "text_config" in config else {}
    assert config_of("out") == adapters.LLAMA | untied | inner


def test_a_model_without_a_head_gets_none():
    weight, layer = normal(10, 3), factors(EMBEDDING, 3, 10, is_embedding=True)
    write_base({f"{EMBEDDING}.weight": weight}, architectures=["LlamaModel"])
    adapters.write("a", layer)
    assert list(merged()) == [f"{EMBEDDING}.weight"] and config_of("out") == config_of("base")


A, B = LAYER
TOKENS = {f"{EMBEDDING}.token_adapter.trainable_tokens_delta": normal(2, 3)}
REFUSALS = {
    "no tensors": ({}, {}, "it has no tensors"),
    "other layer": (
        LAYER | factors("model.layers.1.q", 6, 5),
        {},
        "layer 'model.layers.1.q': the base has no",
    ),
    "other shape": (factors(Q, 6, 4), {}, f"layer '{Q}': its factors [4,4] and [6,4] do not fit"),
    "other rank": (LAYER, {"r": 8}, f"layer '{Q}': its rank is 4, but the config says 8"),
    "other rank by pattern": (LAYER, {"rank_pattern": {"q": 2}}, "the config says 2"),
    "no B": ({A: LAYER[A]}, {}, f"layer '{Q}': its factor B is missing"),
    "empty factors": ({A: normal(0), B: normal(0)}, {}, "do not fit"),
    "integers": (LAYER | {A: LAYER[A].astype("i4")}, {}, "not a tensor of plain floats"),
    "integer base": (factors("codes", 6, 5), {}, "layer 'codes': the base's tensor is i8"),
    "no magnitudes": (LAYER, {"use_dora": True}, "it has no magnitudes"),
    "stray magnitudes": (
        LAYER | {f"{Q}.lora_magnitude_vector": normal(6)},
        {},
        "'use_dora' is not set",
    ),
    "short magnitudes": (
        LAYER | {f"{Q}.lora_magnitude_vector": normal(5)},
        {"use_dora": True},
        "do not fit its 6",
    ),
    "no bias in B": (LAYER, {"lora_bias": True}, "its factor B has no bias"),
    "no bias in the base": (
        LAYER | {f"{Q}.lora_B.bias": normal(6)},
        {"lora_bias": True},
        f"no '{Q}.bias'",
    ),
    "unknown key": (LAYER | {f"{Q}.lora_E": normal(4)}, {}, "lora_E': it belongs to a variant"),
    "ambiguous": (factors("twin", 6, 5), {}, "it matches 2 tensors"),
    "twice": (LAYER | factors("layers.0.q", 6, 5), {}, f"it matches the base's '{Q}.weight', as"),
    "square": (factors("square", 5, 5), {"fan_in_fan_out": True}, "cannot tell whether"),
    "grouped": (
        {"conv.lora_A.weight": normal(4, 4, 3), "conv.lora_B.weight": normal(4, 2, 1)},
        {},
        "grouped",
    ),
    "saved, of another shape": (
        {f"{Q}.weight": normal(7, 5)},
        {"modules_to_save": ["q"]},
        "is [7,5], but",
    ),
    "saved, of another layer": (
        {"model.1.q.weight": WEIGHT},
        {"modules_to_save": ["q"]},
        "the base has no",
    ),
    "half a vocabulary": ({f"{EMBEDDING}.weight": normal(11, 3)}, {}, "would have 11 tokens"),
    "token outside": (TOKENS, {"trainable_token_indices": [1, 10]}, "lies outside"),
    "token twice": (TOKENS, {"trainable_token_indices": [1, 1]}, "is repeated"),
    "tokens unlisted": (TOKENS, {}, "do not fit 0 'trainable_token_indices'"),
    "IA3": (LAYER, {"peft_type": "IA3"}, "only LORA"),
    "PiSSA": (LAYER, {"init_lora_weights": "pissa_niter_4"}, "trained on an altered base"),
    "new initialization": (LAYER, {"init_lora_weights": "new"}, "is new: that may have altered"),
    "aLoRA": (LAYER, {"alora_invocation_tokens": [1]}, "'alora_invocation_tokens'"),
    "new variant": (LAYER, {"use_newlora": True}, "'use_newlora'"),
    "no alpha": (LAYER, {"lora_alpha": None}, "'lora_alpha'"),
    "flag as text": (LAYER, {"use_rslora": "false"}, "'use_rslora' is neither"),
    "huge scale": (LAYER, {"lora_alpha": 1e300}, "too large"),
    "lookahead": (LAYER, {"alpha_pattern": {"(?!k)q": 1}}, "'(?!k)q' is not supported"),
    "nested repeats": (LAYER, {"alpha_pattern": {"((q+)+)+": 1}}, "is not supported"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_judged_is_refused(case):
    tensors, config, message = REFUSALS[case]
    base = {Q: WEIGHT, "a.twin": WEIGHT, "b.twin": WEIGHT, "codes": WEIGHT.astype("i1")}
    base |= {"square": normal(5, 5), "conv": normal(4, 2, 3)}
    base |= dict.fromkeys([EMBEDDING, "lm_head"], normal(10, 3))
    write_base({f"{k}.weight": v for k, v in base.items()}, tie_word_embeddings=False)
    adapters.write("a", tensors, **config)
    line = refusal("ls", "-o", "lora=a", "base")
    assert "base: lora=a: " in line and message in line


def test_settings_that_are_not_used_need_not_be_known(small):
    adapters.write("a", LAYER, use_newlora=False, new_config=None, new_list=[])
    assert_equal(merged(), MERGED)


def test_an_encoder_and_decoder_are_not_untied():
    write_base({"shared.weight": normal(10, 3)}, is_encoder_decoder=True)
    adapters.write("a", factors("lm_head", 10, 3))
    assert "layer 'lm_head': it is tied" in refusal("ls", "-o", "lora=a", "base")


def test_missing_files_are_named(small):
    assert "lora=b: " in refusal("ls", "-o", "lora=b", "base")
    assert "there is no adapter_config.json in it" in refusal("ls", "-o", "lora=base", "base")
    os.remove("a/adapter_model.safetensors")
    assert "lora=a: adapter_model.safetensors: " in refusal("ls", "-o", "lora=a", "base")


@pytest.mark.parametrize("adapter", ["a", "a/adapter_model.safetensors"])
def test_convert_does_not_put_an_adapter_beside_its_base(small, adapter):
    assert "-o lora=ADAPTER" in refusal("convert", "base", adapter, "out.safetensors")
    assert (
        "as one source" in run("convert", "-o", "lora=a", "base", "base", "out/", status=2).stderr
    )
    assert_equal(merged(f"lora={adapter}"), MERGED)


def test_an_adapter_in_the_folder_of_its_base_is_not_served_again(small):
    adapters.write("base", LAYER)
    assert_equal(merged("lora=base"), MERGED)
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors"]


def test_a_pickled_adapter_is_checked_by_its_crc(mount, small):
    os.remove("a/adapter_model.safetensors")
    keys = {
        name.replace(".weight", ".default.weight"): pickles.tensor(v) for name, v in LAYER.items()
    }
    saved = pickles.checkpoint(keys)
    Path("a/adapter_model.bin").write_bytes(saved)
    assert_equal(merged(), MERGED)
    Path("a/adapter_model.bin").write_bytes(
        saved.replace(LAYER[A].tobytes(), (-LAYER[A]).tobytes())
    )
    m = mount("base", "lora=a")
    with fails_with(errno.EIO):
        (m / f"{Q}.weight").read_bytes()


@pytest.mark.parametrize("source", ["base/model.safetensors", "m.zt", "m.zip", "m.npz"])
def test_any_source_can_be_the_base(small, source):
    run("convert", "-o", "compress", "base", "m.zt")
    np.savez("m.npz", **{f"{Q}.weight": np.asfortranarray(WEIGHT)})
    with zipfile.ZipFile("m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in Path("base").iterdir():
            archive.write(path)
    assert_equal(merged("lora=a,verify", source), MERGED)


def test_every_command_sees_the_merged_model(small):
    expected = MERGED[f"{Q}.weight"].tobytes()
    folders.write(".", {"m.safetensors": MERGED})
    assert run("cat", "-o", "lora=a", "base", "*q.weight", text=False).stdout == expected
    run("extract", "-o", "lora=a", "base", "files")
    assert Path(f"files/{Q}.weight").read_bytes() == expected
    run("verify", "-o", "lora=a", "base")
    stats = run("stats", "-o", "lora=a", "base").stdout
    assert stats == run("stats", "m.safetensors").stdout != run("stats", "base").stdout
    assert names_in("base", "lora=a,only=*.q.*,rename=s/model.layers/h/") == ["h.0.q.weight"]


def test_edits_of_an_overlay_come_first(mount, small):
    m = mount("base", "overlay=edits.zt")
    (m / f"{Q}.weight").write_bytes((-WEIGHT).tobytes())
    m.unmount()
    assert_equal(merged("overlay=edits.zt,lora=a"), {f"{Q}.weight": plus_product(-WEIGHT, LAYER)})


def test_a_followed_file_is_merged_in_every_state(mount, small):
    run("convert", "base", "m.zt")
    writer, m = mount("m.zt", "-w"), mount("m.zt", "follow,lora=a")
    assert (m / f"{Q}.weight").read_bytes() == MERGED[f"{Q}.weight"].tobytes()
    (writer / f"{Q}.weight").write_bytes((-WEIGHT).tobytes())
    wait_until(lambda: (m / f"{Q}.weight").read_bytes() == plus_product(-WEIGHT, LAYER).tobytes())


def test_a_private_adapter_makes_a_private_model(small):
    os.chmod("a/adapter_model.safetensors", 0o600)
    run("convert", "-o", "lora=a", "base", "out.safetensors")
    assert os.stat("out.safetensors").st_mode & 0o077 == 0


def test_an_adapter_that_changes_is_not_mixed_in(mount, small):
    m = mount("base", "lora=a")
    os.utime("a/adapter_model.safetensors", (1, 1))
    adapters.write("a", factors(Q, 6, 5, seed=7))
    with fails_with(errno.EIO):
        (m / f"{Q}.weight").read_bytes()


def test_a_quantized_base_needs_dtype():
    codes, layer = normal(6, 5, dtype=ml_dtypes.float8_e4m3fn), factors(Q, 6, 5)
    scales = np.float32([[0.3, 0.7], [1.1, 1.3]])
    method = {"quant_method": "fp8", "weight_block_size": [4, 4]}
    write_base({f"{Q}.weight": codes, f"{Q}.weight_scale_inv": scales}, quantization_config=method)
    adapters.write("a", layer)
    assert "a quantized base needs -o dtype" in refusal("ls", "-o", "lora=a", "base")
    weight = codes.astype("f4") * np.kron(scales, np.ones((4, 4), "f4"))[:6, :5]
    expected = plus_product(weight, layer).astype(BF16)
    assert_equal(merged("lora=a,dtype=auto"), {f"{Q}.weight": expected})
    run("verify", "-o", "lora=a,dtype=auto", "base")


def test_a_renamed_tensor_that_is_computed_stays_in_its_shard():
    base = {f"l{i}.weight": WEIGHT for i in range(3)}
    folders.write("base", folders.sharded(base, 3))
    adapters.write("a", factors("l1", 6, 5) | factors("l2", 6, 5))
    assert len(merged("lora=a,rename=s/l/h/")) == 3
    before, after = (json.loads(Path(top, folders.INDEX).read_text()) for top in ["base", "out"])
    assert after["weight_map"] == {f"h{k[1:]}": v for k, v in before["weight_map"].items()}


@pytest.fixture
def large():
    """Computed and stored tensors of many sizes, in turn. Gives the merged ones."""
    base, layers, expected = {}, {}, {}
    for i, rows in enumerate([1500, 1, 300, 700, 700, 2, 1100, 900]):
        name, layer = f"l{i}.weight", factors(f"l{i}", rows, 257, seed=i)
        base[name] = expected[name] = normal(rows, 257, seed=i)
        if i in (0, 2, 4, 5, 7):
            layers |= layer
            expected[name] = plus_product(base[name], layer)
    write_base(base)
    adapters.write("a", layers)
    return expected


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_every_view_is_computed_ahead_of_its_reader(mount, large, build):
    m = mount("base", "lora=a,io=direct", build)
    with open(m / ".as/hf/model.safetensors", "rb", buffering=0) as file:
        first = b"".join(file.read(128 * KIB) for _ in range(5))
        # A reader that stops here leaves the workers to go on by themselves.
        wait_until(lambda: m.meta("counters.json")["bytes_fetched"] > 2 * MIB)
    for view in ["hf/model.safetensors", "model.safetensors"]:
        sh(f"head -c 900K {m}/.as/{view} >/dev/null; dd if={m}/.as/{view} of=copy bs=200K")
        whole = Path("copy").read_bytes()
        assert_equal(safetensors.numpy.load(whole), large)
        assert_ranges(m / ".as" / view, whole)
    assert (m / ".as/hf/model.safetensors").read_bytes().startswith(first)
    sh(f"cp {m}/.as/model.gguf {m}/.as/model.bin .")
    assert_equal({t.name: np.array(t.data) for t in gguf.GGUFReader("model.gguf").tensors}, large)
    assert all(array.tobytes() in Path("model.bin").read_bytes() for array in large.values())


def test_commands_compute_ahead_to_the_same_bytes(large):
    assert_equal(merged(), large)
    run("convert", "-o", "lora=a", "base", "m.zt")
    assert_equal(merged("verify", "m.zt"), large)
    view = run("cat", "-o", "lora=a", "base", ".as/model.safetensors", text=False).stdout
    assert_equal(safetensors.numpy.load(view), large)


def test_a_small_read_computes_little(mount):
    write_base({"q.weight": normal(2048, 1024)})
    adapters.write("a", factors("q", 2048, 1024))
    m = mount("base", "lora=a,io=direct")
    before = m.meta("counters.json")["bytes_fetched"]
    assert before < KIB
    for path in [m / "q.weight", m / ".as/hf/model.safetensors"]:
        with open(path, "rb", buffering=0) as file:
            assert len(os.pread(file.fileno(), 4 * KIB, 5 * MIB + 4 * KIB)) == 4 * KIB
    assert m.meta("counters.json")["bytes_fetched"] - before < 80 * KIB
