"""diff compares tensors, by their bytes or by their values."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import samples
from harness import MIB, run
from reports import MANY, by_name, report, with_unknown_type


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
