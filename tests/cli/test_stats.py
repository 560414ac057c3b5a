"""stats, against NumPy."""

import os

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import samples
from corpus import CORPUS
from harness import refusal, run
from reports import MANY, by_name, report, with_unknown_type


def numpy_stats(array):
    values = np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
    values = values.astype(np.float64).ravel()
    finite = values[np.isfinite(values)]
    measures = {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std}
    return {
        "count": values.size,
        "zeros": np.count_nonzero(values == 0),
        "nans": np.count_nonzero(np.isnan(values)),
        "infinities": np.count_nonzero(np.isinf(values)),
    } | {
        name: pytest.approx(measure(finite), rel=1e-9, abs=1e-14) if finite.size else None
        for name, measure in measures.items()
    }


def assert_stats(found, arrays):
    assert sorted(by_name(found)) == sorted(arrays)
    for name, array in arrays.items():
        expected = numpy_stats(array)
        assert {key: by_name(found)[name][key] for key in expected} == expected, name


def test_stats_agree_with_numpy():
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(40_003)
    special = normal.copy()
    special[rng.integers(0, normal.size, 300)] = rng.choice([np.nan, np.inf, -np.inf, 0, -0.0], 300)
    floats = ["f2", "f4", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
    arrays = {np.dtype(kind).name: special.astype(kind) for kind in floats}
    for kind in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"):
        arrays[kind] = rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, 1001, kind)
    arrays |= {
        "bool": normal > 1,
        "complex": (normal + 1j * normal[::-1] ** 2).astype("c8"),
        "far from zero": normal + 1e6,
        "positive": np.array([3.0, 2.0, 5.0]),
        "negative": np.array([-3.0, -2.0, -5.0]),
        "scalar": np.array(2.5),
        "empty": np.zeros((2, 0)),
        "all nan": np.full(3, np.nan),
        "late start": np.append(np.full(20_000, np.nan), [4.0, 6.0]),
    }
    save_file(arrays, "m")
    assert_stats(report("stats", "m"), arrays)


@pytest.mark.full
def test_stats_of_a_large_tensor_do_not_depend_on_the_processors():
    large = np.frombuffer(samples.weights(2 * MANY), ml_dtypes.bfloat16).copy()
    large[-2:] = [np.nan, 9]
    save_file({"large": large}, "m")
    run("convert", "m", "m.zt", "-o", "compress=1")
    assert_stats(found := report("stats", "m.zt"), {"large": large})
    one = {min(os.sched_getaffinity(0))}
    assert report("stats", "m", preexec_fn=lambda: os.sched_setaffinity(0, one)) == found


@pytest.mark.skipif(not CORPUS.exists(), reason=f"{CORPUS} is missing")
def test_stats_of_quantized_tensors_are_of_their_values():
    path = CORPUS / "gguf/q8_0.gguf"
    tensors = gguf.GGUFReader(path).tensors
    arrays = {t.name: gguf.quants.dequantize(t.data, t.tensor_type) for t in tensors}
    assert_stats(report("stats", path), arrays)


def test_one_command_finds_the_layer_with_nans():
    layers = {f"layer.{i}": np.array([1, 0, 2], ml_dtypes.bfloat16) for i in (1, 2, 10)}
    layers["layer.2"][1] = np.nan
    save_file(layers, "m")
    assert run("stats", "m").stdout.splitlines() == [
        "NAME      DTYPE  SHAPE  MIN  MAX  MEAN     STD  ZEROS  NAN  INF",
        "layer.1   bf16   [3]      0    2     1  0.8165      1    0    0",
        "layer.2   bf16   [3]      1    2   1.5     0.5      0    1    0",
        "layer.10  bf16   [3]      0    2     1  0.8165      1    0    0",
        "3 tensors, 9 values; NaN or infinity in layer.2",
    ]
    assert list(by_name(report("stats", "m", "*.1*"))) == ["layer.1", "layer.10"]
    assert "no tensor matches" in refusal("stats", "m", "nope")


def test_stats_name_what_they_cannot_measure():
    (tensor,) = report("stats", with_unknown_type("m", b"ab"), status=1)["tensors"]
    assert "posit8" in tensor["error"] and tensor["count"] is tensor["nans"] is None
    assert "1 not measured" in run("stats", "m", status=1).stdout
