"""verify, stats and diff."""

import json
import os
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import samples
from harness import CORPUS, MIB, corpus_entries, refusal, run
from test_corpus import FORMATS, is_readable

pytestmark = pytest.mark.usefixtures("mount")

# Enough values to be shared out among threads, and not a whole number of blocks.
MANY = 9 * MIB + 13


def report(*arguments, status=0, **options):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    output = run(*arguments, "--json", status=status, **options).stdout
    return json.loads(output, parse_constant=refuse)


def by_name(result):
    return {tensor["name"]: tensor for tensor in result["tensors"]}


def bad_ones(result):
    assert not result["ok"]
    return [tensor["name"] for tensor in result["tensors"] if not tensor["ok"]]


WITH_LOST_ARRAYS = {
    "hdf5/complex.h5",
    "hdf5/links.hdf5",
    "numpy/structured.npy",
    "onnx/sparse_initializer.onnx",
}


@pytest.mark.parametrize(("path", "entry"), corpus_entries(*FORMATS))
def test_verify_judges_the_corpus(path, entry):
    is_sound = (
        "reject" not in entry
        and (is_readable(entry) or not entry["tensors"])
        and "a verify fails" not in entry.get("note", "")
    )
    accepted = ["--skip-unreadable"] if str(path.relative_to(CORPUS)) in WITH_LOST_ARRAYS else []
    if accepted:
        assert "cannot be read" in report("verify", path, status=1)["errors"][0]
    result = report("verify", path, *accepted, status=0 if is_sound else 1)
    assert result["ok"] == is_sound
    if entry.get("reject") == "open":
        assert result["tensors"] == [] and str(path) in result["errors"][0]
    elif is_sound:
        assert sorted(by_name(result)) == sorted(entry["tensors"])
    else:
        assert bad_ones(result)


def test_verify_names_each_bad_tensor(version):
    run(
        "convert",
        samples.with_names("m", ["a", "b", "c"]),
        "m.zt",
        "--align=4096",
        f"-ozt={version}",
    )
    assert run("verify", "m.zt").stdout == "m.zt: OK: 3 tensors\n"
    for offset in (4096, 3 * 4096):
        samples.flip_byte("m.zt", offset)
    result = run("verify", "m.zt", "-o", "dtype=f16", status=1)
    assert result.stdout == "m.zt: FAILED: 3 tensors, 2 bad\n"
    assert [line.split(": ")[1:3] for line in result.stderr.splitlines()] == [
        ["m.zt", "tensor 'a'"],
        ["m.zt", "tensor 'c'"],
    ]
    assert report("verify", "m.zt", status=1)["tensors"][1] == {
        "file": None,
        "name": "b",
        "ok": True,
        "has_checksum": True,
        "error": None,
    }


def test_verify_says_what_it_had_nothing_to_hold_against():
    samples.write_safetensors("m", [("w", "U8", [1], b"\2"), ("mask", "BOOL", [1], b"\2")])
    assert run("verify", "m", status=1).stdout == (
        "m: FAILED: 2 tensors, 1 bad, 1 readable but without a checksum\n"
    )


@pytest.mark.skipif(not CORPUS.exists(), reason=f"{CORPUS} is missing")
def test_verify_checks_shards_whole():
    for path in (CORPUS / "zt2/real").glob("sharded*"):
        Path(path.name).write_bytes(path.read_bytes())
    samples.flip_byte("sharded-00001.zt", 100)
    result = report("verify", "sharded.zt", status=1)
    assert len(result["errors"]) == 1 and "shard '00001'" in result["errors"][0]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_verify_checks_the_crcs_of_an_archive(save):
    noise = {name: np.frombuffer(samples.noise(100_000, i), "u1") for i, name in enumerate("ab")}
    save("m.npz", **noise, words=np.array(["no tensor"]))
    assert run("verify", "m.npz").stdout == "m.npz: OK: 2 tensors; 1 skipped\n"
    samples.flip_byte("m.npz", 150_000)
    result = report("verify", "m.npz", status=1)
    assert bad_ones(result) == ["b"] and "member 'b.npy'" in result["errors"][0]


def test_an_entry_that_is_skipped_as_damaged_is_a_failure():
    samples.write_safetensors("m", [("w", "U8", [1], b"w"), ("short", "F32", [2], b"1234")])
    result = run("verify", "m", status=1)
    assert "'short'" in result.stderr.splitlines()[-1] and "FAILED" in result.stdout
    assert "'short'" in run("convert", "m", "m.zt", status=1).stderr.splitlines()[-1]


def test_verify_goes_through_a_directory():
    os.mkdir("d")
    samples.with_names("d/a.safetensors", ["w"])
    samples.with_names("d/b.safetensors", ["w"])
    assert [t["file"] for t in report("verify", "d")["tensors"]] == [
        "a.safetensors",
        "b.safetensors",
    ]
    os.truncate("d/a.safetensors", os.path.getsize("d/a.safetensors") - 1)
    result = run("verify", "d", status=1)
    assert "a.safetensors" in result.stderr and "FAILED" in result.stdout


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


def with_unknown_type(path, data):
    part = {"dtype": "u8", "type": "posit8", "blob": [4096, len(data)]}
    tensor = {"shape": [len(data)], "layout": "dense", "parts": {"data": part}}
    return samples.write_zt2(path, {"objects": {"w": tensor}}, [data])


def test_stats_name_what_they_cannot_measure():
    (tensor,) = report("stats", with_unknown_type("m", b"ab"), status=1)["tensors"]
    assert "posit8" in tensor["error"] and tensor["count"] is tensor["nans"] is None
    assert "1 not measured" in run("stats", "m", status=1).stdout


def test_diff_tells_each_kind_of_change():
    ones = np.ones(4, np.float32)
    same = {"same": np.array([np.nan, np.inf, 0.0], np.float32)}
    save_file(same | {"gone": ones, "cast": ones, "bent": ones, "moved": ones, "broke": ones}, "a")
    np.savez(
        "b",
        same=-np.array([np.nan, -np.inf, 0.0], np.float32),
        new=ones,
        cast=ones.astype(np.float16),
        bent=ones.reshape(2, 2),
        moved=np.array([1, 4, -3, 1], np.float32),
        broke=np.array([1, np.nan, 1, 1], np.float32),
    )
    assert run("diff", "a", "b.npz", status=1).stdout.splitlines() == [
        "STATUS   NAME   DTYPE       SHAPE         DIFFERING  MAX  RMS",
        "changed  bent   f32         [4] -> [2,2]",
        "changed  broke  f32         [4]              1 of 4    0    0  1 with NaN or infinity",
        "changed  cast   f32 -> f16  [4]              0 of 4    0    0",
        "removed  gone   f32         [4]",
        "changed  moved  f32         [4]              2 of 4    4  2.5",
        "added    new    f32         [4]",
        "1 added, 1 removed, 4 changed, 1 equal",
    ]
    result = report("diff", "a", "b.npz", status=1)
    assert not result["equal"]
    assert {name: (t["status"], t["changes"]) for name, t in by_name(result).items()} == {
        "bent": ("changed", ["shape"]),
        "broke": ("changed", ["values"]),
        "cast": ("changed", ["dtype"]),
        "gone": ("removed", []),
        "moved": ("changed", ["values"]),
        "new": ("added", []),
        "same": ("equal", []),
    }
    form = {"dtype": "f32", "shape": [4], "layout": "dense"}
    assert by_name(result)["moved"] == {
        "name": "moved",
        "status": "changed",
        "changes": ["values"],
        "a": form,
        "b": form,
        "values": {"count": 4, "differing": 2, "nonfinite": 0, "max": 4, "rms": 2.5},
        "error": None,
    }


def test_a_tolerance_judges_by_values_alone():
    weight = np.random.default_rng(0).standard_normal(50_000, dtype=np.float32)
    gaps = np.abs(weight.astype("f8") - weight.astype("f2"))
    np.save("a.npy", weight)
    np.save("b.npy", weight.astype("f2"))
    result = report("diff", "a.npy", "b.npy", f"--atol={gaps.max()}")
    assert result["equal"] and result["tensors"][0]["values"] == {
        "count": weight.size,
        "differing": 0,
        "nonfinite": 0,
        "max": gaps.max(),
        "rms": pytest.approx(np.sqrt(np.mean(gaps**2)), rel=1e-9),
    }
    (tensor,) = report("diff", "a.npy", "b.npy", "--atol", "1e-4", status=1)["tensors"]
    assert tensor["values"]["differing"] == np.count_nonzero(gaps > 1e-4)


@pytest.mark.parametrize(("kind", "value"), [("i8", -(2**63)), ("i8", 2**62), ("u8", 2**64 - 2)])
def test_diff_sees_one_in_the_widest_integers(kind, value):
    np.save("a.npy", np.array([value], kind))
    np.save("b.npy", np.array([value + 1], kind))
    assert report("diff", "a.npy", "b.npy", status=1)["tensors"][0]["values"]["max"] == 1


@pytest.mark.parametrize("kind", ["f2", pytest.param("c8", marks=pytest.mark.full)])
def test_diff_misses_no_place_in_a_large_tensor(kind):
    values = np.zeros(MANY, "f4" if kind == "c8" else kind)[:-1]
    np.save("a.npy", values.view(kind))
    for place in (8 * MIB - 1, 8 * MIB, -1):
        values[place] = 2
        np.save("b.npy", values.view(kind))
        values[place] = 0
        found = report("diff", "a.npy", "b.npy", status=1)["tensors"][0]["values"]
        assert (found["count"], found["differing"], found["max"]) == (values.size, 1, 2)


def test_diff_compares_unknown_types_as_bytes():
    run("diff", with_unknown_type("a", b"ab"), with_unknown_type("b", b"ab"))
    (tensor,) = report("diff", "a", with_unknown_type("b", b"ac"), "--atol=9", status=1)["tensors"]
    assert (tensor["changes"], tensor["values"]) == (["bytes"], None)


def test_diff_has_status_2_for_trouble():
    data = samples.weights(MIB)
    samples.write_safetensors("m", [("w", "U8", [MIB], data)])
    assert "missing" in run("diff", "m", "missing", status=2).stderr
    run("convert", "m", "m.zt", "-o", "compress")
    samples.flip_byte("m.zt", MIB // 2)
    (tensor,) = report("diff", "m", "m.zt", status=2)["tensors"]
    assert tensor["status"] == "unreadable" and tensor["error"].startswith("m.zt: tensor 'w'")
