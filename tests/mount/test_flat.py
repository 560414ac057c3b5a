""".as/model.bin and .as/model.h, as C and C++ compilers take them."""

import errno
import json
import re
import subprocess
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import samples
import upstream
from gguf_files import write_gguf
from harness import TOP, fails_with, names_in, run, set_type
from layouts import add_sparse

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
# The strict modes turn trigraphs on, and the others warn of them.
COMPILERS = ["cc -xc -std=c99", "cc -xc -std=gnu17", "c++ -xc++ -std=c++11", "c++ -xc++ -std=c++20"]

PRINT_TABLE = r"""
#include "model.h"
#include "model.h"
#include <stdio.h>
int main(void)
{
    printf("%lld %d\n", (long long)MODEL_SIZE, MODEL_COUNT);
    for (const struct model_tensor *t = model_tensors; t->name; t++) {
        printf("[\"");
        for (size_t i = 0; i < t->name_length; i++)
            printf("%02x", (unsigned char)t->name[i]);
        printf("\", \"%s\", \"%s\", \"%s\", [", t->part, t->dtype, t->layout);
        for (size_t i = 0; i < t->rank; i++)
            printf("%s%llu", i ? "," : "", (unsigned long long)t->shape[i]);
        printf("], %llu, %llu]\n", (unsigned long long)t->offset, (unsigned long long)t->size);
    }
    return model_find("no such tensor") != NULL;
}
"""


def compiled(source, include, compiler=COMPILERS[0]):
    command = [*compiler.split(), *WARNINGS, "-I", include, "-o", "program", "-"]
    result = subprocess.run(command, input=source, text=True, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return "./program"


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, timeout=60, **options)


def entries_of(view, compiler=COMPILERS[0]):
    """(name, part, dtype, layout, shape, bytes) of each entry that a program finds in the table."""
    totals, *lines = output_of(compiled(PRINT_TABLE, view, compiler)).splitlines()
    flat = (view / "model.bin").read_bytes()
    assert totals == f"{len(flat)} {len(lines)}"
    entries, rebuilt = [], b""
    for name, *description, offset, size in map(json.loads, lines):
        assert offset == len(rebuilt)
        data = flat[offset : offset + size]
        entries.append((bytes.fromhex(name).decode(), *description, data))
        rebuilt += data + bytes(-size % 64)
    assert rebuilt == flat
    return entries


@pytest.mark.parametrize(
    ("stored", "options"), [("f4", ""), (ml_dtypes.bfloat16, "dtype=f32")], ids=["f32", "bf16"]
)
def test_the_example_computes_the_layer_that_numpy_does(mount, stored, options):
    random = np.random.default_rng(0)
    shapes = {"embedding": (7, 3), "fc.weight": (300, 1001), "fc.bias": (300,)}
    arrays = {
        name: random.normal(size=shape).round(1).astype(stored) for name, shape in shapes.items()
    }
    save_file(arrays, "m.safetensors")
    run("convert", "m.safetensors", "m.zt", "-o", "compress")
    m = mount("m.zt", options)
    assert "zstd" in [tensor["encoding"] for tensor in m.meta("index.json")["tensors"]]
    x = random.normal(size=1001)
    expected = np.maximum(arrays["fc.weight"].astype("f8") @ x + arrays["fc.bias"].astype("f8"), 0)
    for compiler in ("cc -xc", "c++ -xc++"):
        program = compiled((TOP / "tests/examples/layer.c").read_text(), m / ".as", compiler)
        y = output_of(program, m / ".as/model.bin", input=" ".join(map(str, x)))
        np.testing.assert_allclose(np.array(y.split(), "f8"), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_no_name_becomes_code(mount, compiler):
    names = ['quote"', "*/ x /*", "??/", "what??!", "back\\", "0.first", "line\n#error x", "\r"]
    names += ["a.b", "a_b", "A-B", "a.b", "a.b_size", "a.b.dim0", "", "...", "é", "\u202e", "%s%n"]
    names += ["nul\0001", "int", "model_size", "x" * 5000, "x" * 5000 + "y", "\\u0041", "a__b"]
    m = mount(samples.with_names("m", names))
    entries = entries_of(m / ".as", compiler)
    assert [entry[0] for entry in entries] == names_in("m")
    assert sorted((int.from_bytes(e[-1], "little"), e[0]) for e in entries) == list(
        enumerate(names)
    )

    header = (m / ".as/model.h").read_text("ascii")
    macros = re.findall(r"^#define (\S+)", header, re.MULTILINE)
    assert len(set(macros)) == len(macros) and not [name for name in macros if "__" in name]
    stems = [name.removesuffix("_INDEX") for name in macros if name.endswith("_INDEX")]
    assert len(stems) == len(names) and "TENSOR_0_FIRST" in stems and "TENSOR_A_B" not in stems
    checks = "".join(
        f"""{{
            const struct model_tensor *t = &model_tensors[{stem}_INDEX];
            const uint64_t shape[] = {stem}_SHAPE;
            wrong += t->offset != {stem}_OFFSET || t->size != {stem}_SIZE || t->rank != {stem}_RANK
                || t->shape[0] != {stem}_DIM0 || t->shape[0] != shape[0]
                || t->size != sizeof({stem}_TYPE) || strcmp(t->dtype, {stem}_DTYPE)
                || strcmp(t->layout, {stem}_LAYOUT) || sizeof({stem}_NAME) != t->name_length + 1
                || memcmp(t->name, {stem}_NAME, t->name_length);
        }}"""
        for stem in stems
    )
    source = f"""#include "model.h"
        int main(void) {{
            int wrong = model_find("0.first") != &model_tensors[TENSOR_0_FIRST_INDEX];
            {checks}
            return wrong + (model_find("nul") != NULL);
        }}"""
    output_of(compiled(source, m / ".as", compiler))


def test_they_follow_edits_and_hold_every_layout(mount):
    m = mount("m.zt", "create,verify")
    assert entries_of(m / ".as") == entries_of(m / ".as", COMPILERS[2]) == []
    add_sparse(m, samples.MATRIX)
    for name, array in {"l.10": np.float64(3), "l.2": np.zeros((0, 5)), "l.1": np.ones(65)}.items():
        np.save(m / f".as/npy/{name}.npy", array)
    entries = entries_of(m / ".as")
    set_type(m / "l.1", shape=[7])
    for view in ("model.bin", "model.h"):
        with fails_with(errno.EOPNOTSUPP):
            (m / ".as" / view).read_bytes()
    set_type(m / "l.1", shape=[65])
    m.unmount()
    stored = upstream.read("m.zt")
    assert list(dict.fromkeys(e[0] for e in entries)) == ["coo", "csr", "l.1", "l.2", "l.10"]
    assert {
        (name, part): (dtype, shape, data) for name, part, dtype, _, shape, data in entries
    } == {
        (name, part): (dtype, tensor["shape"], data)
        for name, tensor in stored.items()
        for part, (dtype, data) in tensor["parts"].items()
    }


def test_without_a_mount_and_with_quantized_blocks():
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(np.arange(64, dtype="f4").reshape(2, 32), kind)
    write_gguf("m.gguf", {}, lambda writer: writer.add_tensor("q", blocks, raw_dtype=kind))
    for options, expected in {
        "verify": ("u8", "gguf.q8_0", [2, 32], blocks.tobytes()),
        "dtype=f32": ("f32", "dense", [2, 32], gguf.dequantize(blocks, kind).tobytes()),
    }.items():
        for view in ("model.h", "model.bin"):
            result = run("cat", "m.gguf", f".as/{view}", "-o", options, text=False)
            Path(view).write_bytes(result.stdout)
        assert entries_of(Path()) == [("q", "data", *expected)]
        assert ("TENSOR_Q_TYPE" in Path("model.h").read_text()) == (options == "dtype=f32")


def test_damaged_bytes_are_not_served():
    np.save("w.npy", samples.MATRIX)
    run("convert", "w.npy", "m.zt")
    samples.flip_byte("m.zt", Path("m.zt").read_bytes().index(samples.MATRIX.tobytes()))
    result = run("cat", "m.zt", ".as/model.bin", status=1)
    assert result.stdout == "" and "digest" in result.stderr
