"""diff compares tensors, by their bytes or by their values."""

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import samples
from diffs import on_screen, ratios, ratios_in
from gguf_files import write_gguf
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
        "STATUS   NAME   DTYPE       SHAPE         DIFFERING  MAX  RMS  RELATIVE    COSINE",
        "changed  bent   f32         [4] -> [2,2]",
        "changed  broke  f32         [4]              1 of 4    0    0         0  1.000000"
        "  1 with NaN or infinity",
        "changed  cast   f32 -> f16  [4]              0 of 4    0    0         0  1.000000",
        "removed  gone   f32         [4]",
        "changed  moved  f32         [4]              2 of 4    4  2.5     2.500  0.288675",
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
        "values": {"count": 4, "differing": 2, "nonfinite": 0, "max": 4, "rms": 2.5}
        | ratios(ones, [1, 4, -3, 1]),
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
    } | ratios(weight, weight.astype("f2"))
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


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("kind", ["f2", "f8", "i1", "i8", "c8", ml_dtypes.bfloat16])
def test_ratios_across_types(kind):
    a = 20 * normal(20_006)
    b = (a + normal(a.size, seed=1)).astype("f4" if kind == "c8" else kind)
    save_file({"w": a.view("c8") if kind == "c8" else a}, "a")
    save_file({"w": b.view("c8") if kind == "c8" else b}, "b")
    assert ratios_in(report("diff", "a", "b", status=1)) == {"w": ratios(a, b)}
    assert ratios_in(report("diff", "b", "a", status=1)) == {"w": ratios(b, a)}


def test_ratios_between_quantized_types():
    decoded = []
    for name in ["Q8_0", "Q4_1"]:
        kind = gguf.GGMLQuantizationType[name]
        blocks = gguf.quantize(normal(70, 288), kind)
        write_gguf(name, {}, lambda w, b=blocks, k=kind: w.add_tensor("w", b, raw_dtype=k))
        decoded.append(gguf.dequantize(blocks, kind))
    assert ratios_in(report("diff", "Q8_0", "Q4_1", status=1)) == {"w": ratios(*decoded)}


def test_ratios_count_the_stretches_whose_bytes_are_equal():
    a = np.resize(np.arange(1, 100, dtype="i1"), MANY)
    b = a.copy()
    b[-1000:] = 0
    save_file({"w": a}, "a")
    save_file({"w": b}, "b")
    assert ratios_in(report("diff", "a", "b", status=1)) == {"w": ratios(a, b)}


def test_ratios_of_zeros_and_of_what_is_not_finite():
    x, y, zeros = normal(100), normal(100, seed=1), np.zeros(100, "f4")
    holed = np.concatenate([np.float32([np.nan, np.inf]), y[2:]])
    pairs = {"from": (zeros, x), "to": (x, zeros), "same": (zeros, zeros), "holed": (x, holed)}
    pairs |= {"all": (x, x * np.nan)}
    for side, path in enumerate("ab"):
        save_file({name: pair[side] for name, pair in pairs.items()}, path)
    result = report("diff", "--sort", "a", "b", status=1)
    assert list(ratios_in(result).items()) == [
        ("from", {"relative": None, "cosine": None}),
        ("holed", ratios(x[2:], y[2:])),
        ("to", {"relative": 1, "cosine": None}),
        ("same", {"relative": 0, "cosine": 1}),
        ("all", {"relative": None, "cosine": None}),
    ]


def write_drifted(count):
    """Returns the names, the one that has drifted most first."""
    names = [f"model.layers.{i}.self_attn.q_proj.weight" for i in range(count)]
    drifts = dict(zip(names, np.random.default_rng(0).permutation(count).tolist(), strict=True))
    save_file({name: normal(64, 64) for name in names} | {"gone": normal(1)}, "a")
    save_file({name: normal(64, 64) * (1.5 + drift) for name, drift in drifts.items()}, "b")
    return sorted(names, key=drifts.get, reverse=True)


def test_sort_puts_the_largest_relative_difference_first():
    expected = [*write_drifted(40), "gone"]
    rows = run("diff", "--sort", "a", "b", status=1).stdout.splitlines()[1:-1]
    assert [row.split()[1] for row in rows] == expected
    assert list(by_name(report("diff", "--sort", "a", "b", status=1))) == expected


@pytest.mark.parametrize("columns", [80, 200])
def test_sort_fits_a_screen(columns):
    expected = write_drifted(40)
    heading, *rows, more, totals = lines = on_screen(24, columns, "diff", "--sort", "a", "b")
    assert len(lines) < 24 and max(map(len, lines)) <= columns
    assert "RELATIVE" in heading and ("DIFFERING" in heading) == (columns == 200)
    assert all(name in row for name, row in zip(expected[:15], rows[:15], strict=True))
    assert more.startswith(f"and {41 - len(rows)} more")
    assert totals == "1 removed, 40 changed, 0 equal"
    unsorted = on_screen(24, columns, "diff", "a", "b")
    assert len(unsorted) == 43 and unsorted[1].split()[:2] == ["removed", "gone"]


def test_globs_choose_tensors_on_either_side():
    save_file({"l.0": normal(2), "l.1": normal(2), "old": normal(2)}, "a", {"step": "1"})
    save_file({"l.0": normal(2), "l.1": -normal(2), "new": normal(2)}, "b", {"step": "2"})
    assert run("diff", "a", "b", "l.0").stdout == ""
    result = report("diff", "a", "b", "l.*", "new", status=1)
    assert (list(by_name(result)), result["attributes"]) == (["l.0", "l.1", "new"], [])
    assert "no tensor matches 'x*'" in run("diff", "a", "b", "l.0", "x*", status=2).stderr


def test_a_skipped_array_counts_only_if_a_glob_matches_it():
    np.savez("m", lost=np.zeros(1, [("a", "i4"), ("b", "f8")]), kept=normal(2))
    run("diff", "m.npz", "m.npz", "kept")
    assert "'lost' cannot be read" in run("diff", "m.npz", "m.npz", "l*", status=2).stderr


def test_options_for_one_side():
    w = normal(8)
    save_file({"model/w": w, "optimizer/w": -w}, "a")
    save_file({"w": w.astype("f2"), "x": w, "y": w}, "b")
    for_a, for_b = "subdir=model,dtype=f16", "except=x,except=y"
    run("diff", "a", "b", "--a-options", for_a, "--b-options", for_b)
    run("diff", "b", "a", "--b-options", for_a, "--a-options", for_b)
    run("diff", "a", "b", "-o", "dtype=f16", "--a-options=subdir=model", "--b-options=only=w")
    assert "'except=z'" in run("diff", "a", "b", "--b-options", "except=z", status=2).stderr


def test_an_overlay_for_each_side(mount):
    save_file({"w": normal(2)}, "m")
    for name, value in [("one", 1), ("two", 2)]:
        edited = mount("m", f"overlay={name}.zt")
        (edited / "w").write_bytes(np.float32([value, value]).tobytes())
        edited.unmount()
    for common in ["-o", "--b-options"]:
        options = ["--a-options", "overlay=one.zt", common, "overlay=two.zt"]
        assert ratios_in(report("diff", "m", "m", *options, status=1)) == {
            "w": ratios([1, 1], [2, 2])
        }
