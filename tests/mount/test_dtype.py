"""-o dtype, against ml_dtypes, NumPy, the gguf package and PyTorch, bit for bit."""

import errno
import os
import pickle
import random
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest

import samples
from corpus import corpus_file
from gguf_files import write_gguf
from harness import (
    GIB,
    KIB,
    MIB,
    fails_with,
    refusal,
    run,
    tensors_of,
    type_of,
    under_torch,
    xattr,
)
from layouts import add_sparse, add_tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TARGETS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
SMALL_FLOATS = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
QUANTIZED = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4"
RNG = np.random.default_rng(5)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


def assert_serves(path, values, target, any_nan=False):
    """`any_nan` is for arithmetic on NaN, whose result's bits the processor chooses."""
    expected = values.astype(TARGETS[target])
    assert (*type_of(path), xattr(path, "tensor.layout")) == (target, list(values.shape), "dense")
    found = np.fromfile(path, expected.dtype).reshape(values.shape)
    bits = f"u{expected.itemsize}"
    same = found.view(bits) == expected.view(bits)
    if any_nan:
        same |= np.isnan(found) & np.isnan(expected)
    assert same.all(), (path.name, np.argwhere(~same)[:3], found[~same][:3], expected[~same][:3])


def overflows(values, target):
    return np.isfinite(values) & np.isinf(values.astype(TARGETS[target]))


def within_range(values, target):
    """With zeros for the finite values that are too large for the target."""
    return np.where(overflows(values, target), np.zeros_like(values), values)


def assert_any_range_reads_alike(path):
    whole, rng = path.read_bytes(), random.Random(path.name)
    with open(path, "rb", buffering=0) as file:
        for _ in range(40):
            start, size = rng.randrange(len(whole)), rng.choice([1, 3, 1025, 140 * KIB + 1])
            assert os.pread(file.fileno(), size, start) == whole[start : start + size]


@pytest.mark.parametrize("build", ["asan", "release"])
def test_every_value_of_the_narrow_floats(mount, target, build):
    arrays = {}
    for name, dtype in SMALL_FLOATS.items():
        width = np.dtype(dtype).itemsize
        arrays[name] = np.arange(256**width, dtype=f"u{width}").view(dtype)
        arrays[name] = arrays[name][~overflows(arrays[name].astype("f4"), target)]
    entries = [(name, name, [array.size], array.tobytes()) for name, array in arrays.items()]
    entries.append(("F4", "F4", [512], bytes(range(256))))
    nibbles = np.stack([np.arange(256) % 16, np.arange(256) // 16], 1).astype("u1").reshape(-1)
    arrays["F4"] = nibbles.view(ml_dtypes.float4_e2m1fn)
    m = mount(samples.write_safetensors("m.safetensors", entries), f"dtype={target}", build)
    for name, array in arrays.items():
        exact = array if array.dtype == TARGETS[target] else array.astype("f4")
        assert_serves(m / name, exact, target)


@pytest.mark.parametrize("build", ["asan", "release"])
def test_wide_floats_round_to_nearest_even(mount, target, build):
    # Around each half-way point of f16 and of bf16, and everywhere else.
    tops = np.arange(1 << 20, dtype="u4") << 12
    singles = np.concatenate(
        [tops, tops + 1, tops - 1, RNG.integers(1 << 32, size=9999, dtype="u4")]
    )
    singles = singles.view("f4")
    finite = tops.view("f4")[np.isfinite(tops.view("f4"))].astype("f8")
    doubles = np.concatenate(
        [np.nextafter(finite, 1e99), np.nextafter(finite, -1e99), [1e300, np.nan]]
    )
    singles, doubles = within_range(singles, target), within_range(doubles, target)
    np.savez("m.npz", singles=singles, doubles=doubles)
    m = mount("m.npz", f"dtype={target},io=direct", build)
    assert_serves(m / "singles", singles, target)
    assert_serves(m / "doubles", doubles, target)
    assert_any_range_reads_alike(m / "doubles")


@pytest.mark.parametrize("build", ["asan", "release"])
def test_gguf_blocks_of_any_bits(mount, target, build):
    expected = {}

    def fill(writer):
        for name in QUANTIZED.split():
            kind = gguf.GGMLQuantizationType[name]
            elements, size = gguf.GGML_QUANT_SIZES[kind]
            rows = RNG.integers(256, size=(151, 3 * 256 // elements * size + size), dtype="u1")
            blocks = rows.reshape(-1, size)
            blocks[overflows(gguf.dequantize(blocks, kind), target).any(axis=1)] = 0
            writer.add_tensor(name, rows, raw_dtype=kind)
            expected[name] = gguf.dequantize(rows, kind)

    m = mount(write_gguf("m.gguf", {}, fill), f"dtype={target},io=direct", build)
    for name, values in expected.items():
        assert_serves(m / name, values, target, any_nan=True)
        assert_any_range_reads_alike(m / name)
        assert "user.block_bytes" not in os.listxattr(m / name)


def test_a_read_costs_only_the_blocks_that_it_touches(mount):
    blocks = np.zeros((4096, 16 * 144), "u1")
    kind = gguf.GGMLQuantizationType.Q4_K
    m = mount(
        write_gguf("m.gguf", {}, lambda w: w.add_tensor("w", blocks, raw_dtype=kind)),
        "dtype=f32,io=direct",
    )
    before = m.meta("counters.json")["bytes_fetched"]
    with open(m / "w", "rb", buffering=0) as file:
        assert os.pread(file.fileno(), 1024, 33 * MIB + 4) == bytes(1024)
    assert m.meta("counters.json")["bytes_fetched"] - before == 2 * 144


def test_integers_stay_and_the_mount_is_read_only(mount):
    np.savez("m.npz", ids=np.arange(3), flags=np.ones(2, bool), z=np.ones(2, "c8"))
    m = mount("m.npz", "dtype=f16")
    assert tensors_of(m) == tensors_of(mount("m.npz")) and m.errors() == ""
    with fails_with(errno.EROFS):
        (m / "new").write_bytes(b"1")
    assert "cannot be written" in run("-w", "-o", "dtype=f32", "m.npz", ".", status=2).stderr


@pytest.mark.parametrize(
    "stored, value, target",
    [("f4", 65520, "f16"), ("f4", -3.4e38, "bf16"), ("f8", 1e39, "f32"), ("f8", 70000, "f16")],
)
def test_a_cast_that_overflows_is_an_error(mount, stored, value, target):
    array = np.full(1000, np.inf, stored)
    array[700] = value
    np.savez("m.npz", big=array, infinite=array[:700])
    cause = f"{float(array[700]):.9g}, element 700 of tensor 'big', is too large for {target}"
    for path in ["out.zt", "out.safetensors"]:
        assert cause in refusal("convert", "m.npz", path, "-o", f"dtype={target}")
        assert not os.path.exists(path)
    m = mount("m.npz", f"dtype={target}")
    assert_serves(m / "infinite", array[:700], target)
    for path in ["big", ".as/npy/big.npy", ".as/model.safetensors"]:
        with fails_with(errno.EIO):
            (m / path).read_bytes()
    assert cause in m.errors()


def packed(codes, bits, word, order):
    shifts = np.arange(0, 8 * np.dtype(word).itemsize, bits, dtype=word)
    rows = codes.astype(word).reshape(-1, len(shifts))
    return np.bitwise_or.reduce(rows << (shifts if order == "lsb_first" else shifts[::-1]), axis=1)


@pytest.mark.parametrize("order", ["lsb_first", "msb_first"])
def test_zt_groups(mount, order):
    shape, expected = (64, 24, 48), {}
    m = mount("m.zt", "create,compress")
    cases = [(4, "u4", 2, 16), (2, "u8", 0, 32), (8, "u2", 1, 3), (4, "u1", 0, 0), (8, "u1", 2, 48)]
    for bits, word, axis, group in cases:
        grouped = (
            [size // group if i == axis else size for i, size in enumerate(shape)]
            if group
            else (64, 1, 1)
        )
        codes, zeros = RNG.integers(1 << bits, size=shape), RNG.integers(1 << bits, size=grouped)
        scales = RNG.standard_normal(grouped).astype("f2")
        word_name = f"u{8 * np.dtype(word).itemsize}"
        forms = {
            "implied": ({"form": "implied", "value": 3}, np.full(grouped, 3), None),
            "plain": ({"form": "tensor", "packing": "plain"}, zeros, ("f32", zeros.astype("f4"))),
            "packed": (
                {"form": "tensor", "packing": "same_as_data"},
                zeros,
                (word_name, packed(zeros, bits, word, order)),
            ),
        }
        for form, (zero_point, offsets, part) in forms.items():
            name = f"{bits}-{word}-{form}"
            parts = {
                "data": (word_name, packed(codes, bits, word, order)),
                "scales": ("f16", scales),
            }
            packing = {"word": word_name, "order": order, "per_word": int(word_name[1:]) // bits}
            add_tensor(
                m / name,
                "quant_group",
                shape,
                parts | ({"zeros": part} if part else {}),
                bits=bits,
                axis=axis,
                group_size=group,
                packing=packing,
                zero_point=zero_point,
                scale_form="f16_factors",
                note="kept",
            )
            offsets, factors = (
                np.repeat(a, group or 1, axis).astype("f4") for a in (offsets, scales)
            )
            expected[name] = (codes.astype("f4") - offsets) * factors
    assert m.unmount() == ""

    m = mount("m.zt", "dtype=f32,io=direct,verify")
    for name, values in expected.items():
        assert_serves(m / name, values, "f32")
        assert_any_range_reads_alike(m / name)
    assert {str(entry["attributes"]) for entry in m.meta("index.json")["tensors"]} == {
        "{'note': 'kept'}"
    }


def test_zt_mx(mount, target):
    shape, expected = (37, 96), {}
    # The largest element is under 2**16, and 255 stands for NaN.
    exponents = RNG.integers(128 if target == "f16" else 239, size=37 * 3, dtype="u1")
    exponents[5] = 255
    scales = np.repeat(exponents.view(ml_dtypes.float8_e8m0fnu).astype("f8"), 32).reshape(shape)
    codes = RNG.integers(256, size=shape, dtype="u1")
    kinds = {
        "f8_e4m3fn": (codes, codes.view(ml_dtypes.float8_e4m3fn).astype("f8")),
        "f8_e5m2": (codes, codes.view(ml_dtypes.float8_e5m2).astype("f8")),
        "i8": (codes, codes.view("i1") / 64),
        "f4_e2m1": (
            packed(codes % 16, 4, "u1", "lsb_first"),
            (codes % 16).view(ml_dtypes.float4_e2m1fn).astype("f8"),
        ),
    }
    m = mount("m.zt", "create")
    for name, (stored, elements) in kinds.items():
        parts = {"data": (name, stored), "scales": ("f8_e8m0", exponents)}
        add_tensor(m / name, "mx", shape, parts, block_size=32, scale_form="e8m0_exponent")
        expected[name] = (elements * scales).astype("f4")
    parts = {"data": ("f8_e4m3fn", np.full(2, 0x7E, "u1")), "scales": ("f8_e8m0", np.uint8(254))}
    add_tensor(m / "huge", "mx", [2], parts, block_size=2, scale_form="e8m0_exponent")
    assert m.unmount() == ""
    m = mount("m.zt", f"dtype={target}")
    with fails_with(errno.EIO):
        (m / "huge").read_bytes()
    for name, values in expected.items():
        assert_serves(m / name, values, target, any_nan=True)


def test_upstreams_quantized_tensors(mount):
    path = corpus_file("zt2/real/quantized.zt")
    stored, m = mount(path), mount(path, "dtype=f32")
    nibbles = np.fromfile(stored / "int4_implied_zero/data", "u1")
    codes = np.stack([nibbles % 16, nibbles // 16], 1).reshape(8, 64).astype("f4")
    scales = np.repeat(np.fromfile(stored / "int4_implied_zero/scales", "f4"), 32).reshape(8, 64)
    assert_serves(m / "int4_implied_zero", (codes - 8) * scales, "f32")
    assert {type_of(path)[0] for path in m.paths().values() if path.is_file()} == {"f32"}


@pytest.mark.parametrize("shape", [(700, 901), (2, 300_001), (3, 0), (1, 1)])
def test_sparse_tensors_become_dense(mount, target, shape):
    dense = np.where(RNG.random(shape) < 0.05, RNG.standard_normal(shape), 0).astype("f4")
    m = mount("m.zt", "create")
    add_sparse(m, dense)
    m.unmount()
    m = mount("m.zt", f"dtype={target},io=direct")
    for name in ["csr", "coo"]:
        assert_serves(m / name, dense, target)
        if dense.size:
            assert_any_range_reads_alike(m / name)


def test_wide_values_pass_through_no_narrower_type(mount):
    # The first 64-bit integers lie just above a half-way point of f32, and f64 rounds onto it.
    arrays = {
        "i64": np.array([2**62 + 2**38 + 1, -(2**53) - 1], "i8"),
        "u64": np.array([2**63 + 2**39 + 1, 2**64 - 1], "u8"),
        "i32": np.array([2**24 + 1, -(2**31)], "i4"),
        "f64": np.array([0.1, 1e-300]),
    }
    m = mount("m.zt", "create")
    for name, values in arrays.items():
        parts = {"coords": ("u32", np.array([0, 2], "u4")), "values": (name, values)}
        add_tensor(m / name, "sparse_coo", [3], parts)
    parts = {"data": ("u8", np.uint8([1, 2])), "scales": ("f32", np.float32([3]))}
    add_tensor(
        m / "groups",
        "quant_group",
        [2],
        parts | {"zeros": ("f64", np.array([1 + 2**-30]))},
        bits=8,
        axis=0,
        group_size=2,
        packing={"word": "u8", "order": "lsb_first", "per_word": 1},
        zero_point={"form": "tensor", "packing": "plain"},
        scale_form="f32_factors",
    )
    assert m.unmount() == ""
    stored, m = mount("m.zt"), mount("m.zt", "dtype=f32")
    for name, values in arrays.items():
        dense = np.insert(values, 1, 0)
        assert samples.described(np.load(stored / f".as/npy/{name}.npy")) == samples.described(
            dense
        )
        assert_serves(m / name, dense, "f32")
    assert np.fromfile(m / "i64", "f4")[0] == 2**62 + 2**39
    assert_serves(m / "groups", (np.array([1, 2]) - (1 + 2**-30)) * 3, "f32")


def test_a_huge_sparse_tensor_costs_what_is_read_and_a_bad_index_is_an_error(mount):
    m = mount("m.zt", "create")
    for name, row in {"huge": 999_999, "bad": 1_000_000}.items():
        parts = {"coords": ("u32", np.array([row, 7], "u4")), "values": ("f32", np.ones(1, "f4"))}
        add_tensor(m / name, "sparse_coo", (10**6, 10**6), parts)
    m.unmount()
    m = mount("m.zt", "dtype=f32")
    with open(m / "huge", "rb") as file:
        assert file.seek(4 * (999_999 * 10**6 + 6)) > 1000 * GIB
        assert np.frombuffer(file.read(12), "f4").tolist() == [0, 1, 0]
    with fails_with(errno.EIO), open(m / "bad", "rb") as file:
        file.read(1)
    assert "index 1000000 is out of range" in m.errors()


def test_verify_still_checks_the_stored_bytes(mount):
    m = mount("m.zt", "create")
    np.save(m / ".as/npy/w.npy", np.ones(999, "f2"))
    m.unmount()
    samples.flip_byte(
        "m.zt", samples.manifest_of("m.zt")["objects"]["w"]["parts"]["data"]["blob"][0]
    )
    for options, paths in {
        "verify,dtype=f32": ["w"],
        "verify": [".as/npy/w.npy", ".as/model.gguf"],
    }.items():
        for path in paths:
            assert (
                "digest"
                in run("cat", "-o", options, "m.zt", path, status=1, errors="replace").stderr
            )


@pytest.mark.full
def test_pytorchs_quantized_and_sparse_tensors(mount):
    under_torch("torch_dense.py")
    m = mount("special.pt", "dtype=f32")
    expected = pickle.loads(Path("dense.pickle").read_bytes())
    assert sorted(m.paths()) == sorted(expected)
    for name, (shape, data) in expected.items():
        assert_serves(m / name, np.frombuffer(data, "f4").reshape(shape), "f32")
