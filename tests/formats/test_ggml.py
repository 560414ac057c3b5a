"""ggml's quantized types are decoded as the gguf package and llama.cpp decode them."""

import subprocess
import sys

import gguf
import numpy as np
import pytest

from corpus import corpus_file
from gguf_files import write_gguf
from harness import BUILDS, TOP, sh

PROGRAMS = TOP / "build/programs/bin"


def is_decoded_by_package(kind):
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    try:
        return elements > 1 and gguf.dequantize(np.zeros(size, "u1"), kind).size == elements
    except NotImplementedError:
        return False


KINDS = [kind for kind in gguf.GGMLQuantizationType if is_decoded_by_package(kind)]


@pytest.mark.parametrize("build", ["asan", "release"])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_random_blocks_give_the_bits_of_the_gguf_package(kind, build):
    # 32,768 runs of 8 values, which is 16 for each point of the largest grid.
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    rows = np.random.default_rng(kind).integers(256, size=(512, 512 // elements * size), dtype="u1")
    write_gguf("m.gguf", {}, lambda writer: writer.add_tensor("w", rows, raw_dtype=kind))
    sh(f"{BUILDS[build]} cat -o dtype=f32 m.gguf w >w")
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(rows, kind).ravel()
    found = np.fromfile("w", "f4")
    # Arithmetic on NaN gives whichever NaN the processor chooses.
    is_nan = np.isnan(expected)
    assert np.array_equal(np.isnan(found), is_nan) and is_nan.mean() < 0.2
    assert np.array_equal(found.view("u4")[~is_nan], expected.view("u4")[~is_nan])


def test_the_table_of_grids_is_current():
    script = subprocess.run([sys.executable, TOP / "tests/ggml_grids.py"], capture_output=True)
    assert script.stdout == (TOP / "core/stream/numeric/ggml_grids.h").read_bytes(), script.stderr


def write_wide_llama(path, width=256):
    """Random weights in rows that are whole K blocks, with a real model's vocabulary."""
    fields = gguf.GGUFReader(corpus_file("gguf/stories260K.gguf")).fields
    tokens = fields["tokenizer.ggml.tokens"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([bytes(tokens.parts[index]) for index in tokens.data])
    writer.add_token_scores(fields["tokenizer.ggml.scores"].contents())
    writer.add_token_types(fields["tokenizer.ggml.token_type"].contents())
    writer.add_context_length(128)
    writer.add_block_count(1)
    writer.add_head_count(4)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_layer_norm_rms_eps(1e-5)
    layer = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    rows = {f"blk.0.{name}": width for name in layer}
    rows |= dict.fromkeys(["token_embd", "output"], len(tokens.data))
    random = np.random.default_rng(0)
    for name, count in rows.items():
        writer.add_tensor(f"{name}.weight", random.standard_normal((count, width), "f4") / 8)
    for name in ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"]:
        writer.add_tensor(f"{name}.weight", np.ones(width, "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def logits_of(model, output):
    command = [PROGRAMS / "llama-results", "-m", model, "-p", "Once upon a time", "-o", output]
    result = subprocess.run([*command, "-t", "1"], capture_output=True, timeout=100)
    assert result.returncode == 0, result.stderr
    (logits,) = (tensor for tensor in gguf.GGUFReader(output).tensors if tensor.name == "logits")
    return logits.data


@pytest.mark.full
def test_llama_cpp_runs_a_q4_k_m_file_under_dtype(mount):
    def types_in(path):
        return {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}

    write_wide_llama("f32.gguf")
    sh(f"{PROGRAMS}/llama-quantize f32.gguf q.gguf Q4_K_M 1")
    sh(f"{PROGRAMS}/llama-quantize --allow-requantize q.gguf f16.gguf F16 1")
    view = mount("q.gguf", "dtype=f16") / ".as/model.gguf"
    assert (types_in("q.gguf"), types_in(view)) == ({"Q4_K", "Q6_K", "F32"}, {"F16", "F32"})
    expected = logits_of("f16.gguf", "expected.gguf")
    assert expected.std() > 1 and np.array_equal(logits_of(view, "found.gguf"), expected)
