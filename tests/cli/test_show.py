"""The command show, against NumPy."""

import re

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import samples
from gguf_files import write_gguf
from harness import refusal, run
from reports import by_name, report, with_unknown_type
from screens import columns_of, on_screen

ESCAPE = r"\x1b\[[\d;]*m"


def show(array):
    np.save("w.npy", array)
    return run("show", "w.npy").stdout


def values_in(text):
    return re.split(r"\n+(?:min|zeros) ", text.split("\n", 1)[1])[0].rstrip("\n")


def normal(shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


ARRAYS = {
    "f32": normal((40, 50)),
    "f32-small": normal((40, 50)) * np.float32(1e-5),
    "f64-wrapped": normal((40, 50), "f8") ** 9,
    "f16": normal((40, 50), "f2"),
    "f16-powers": (2.0 ** np.arange(-7, 2)).astype("f2"),
    "f16-large": np.array([1000, 2048, 65504], "f2"),
    "vector": normal(5000),
    "column": normal((5000, 1)),
    "three-axes": normal((2, 3, 4)),
    "whole": np.array([[0, -0.0, 1], [20, 300, -4]], "f4"),
    "special": np.array([np.nan, np.inf, -np.inf, 1.5]),
    "only-nan": np.full(3, np.nan, "f4"),
    "extremes": np.array([5e-324, 1.7976931348623157e308, -1e-5, np.nan]),
    "i8": np.arange(-128, 128, dtype="i1").repeat(10).reshape(40, 64),
    "i64": np.array([-(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 1, 0]),
    "u64": np.array([2**64 - 1, 2**63 + 1, 7], "u8"),
    "bool": normal((40, 50)) > 0,
    "complex64": normal((40, 100)).view("c8"),
    "complex128": np.array([1 + 2.25j, -3.5, complex(np.nan, np.nan), complex(0, -np.inf)]),
    "scalar": np.array(0.1, "f4"),
    "true": np.array(True),
    "empty": np.zeros((0, 3)),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_values_are_printed_as_numpy_does(name):
    assert values_in(show(ARRAYS[name])) == np.array2string(ARRAYS[name])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_digits_are_those_of_numpy_at_any_magnitude(dtype, long):
    random = np.random.default_rng(1)
    most = np.log10(np.finfo(dtype).max) - 2
    for _ in range(500 if long else 8):
        scale = 10 ** random.choice([random.uniform(-most, most), random.uniform(-4, min(most, 8))])
        array = (random.uniform(-9, 9, 12).round(random.integers(1, 12)) * scale).astype(dtype)
        assert values_in(show(array)) == np.array2string(array)


def test_many_dimensions_are_shown_as_a_matrix():
    array = normal((32, 16, 3, 3))
    array[5, 6, 2, 1] = array[20, 0, 0, 0] = np.nan
    text = show(array)
    assert "as 32 x 144" in text and "NaN 2, first at [5, 6, 2, 1]" in text
    assert values_in(text) == np.array2string(array.reshape(32, 144))


def test_types_that_numpy_lacks_are_shown_as_f32():
    array = normal((40, 64))
    halves = array.astype(ml_dtypes.bfloat16)
    samples.write_safetensors("m.safetensors", [("w", "BF16", [40, 64], halves.tobytes())])
    assert values_in(run("show", "m.safetensors").stdout) == str(halves.astype("f4"))
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(array, kind)
    write_gguf("m.gguf", {}, lambda writer: writer.add_tensor("w", blocks, raw_dtype=kind))
    assert values_in(run("show", "m.gguf", "w").stdout) == str(gguf.dequantize(blocks, kind))


def test_figures_equal_those_of_numpy():
    array = normal((300, 200), "f8") + 3
    array[100, 7], array[200, 9], array[250, :3], array[299, 199] = -40, np.inf, 0, np.nan
    text, finite = show(array), array[np.isfinite(array)]
    expected = finite.min(), finite.max(), finite.mean(), finite.std()
    assert "min {:.5g}  max {:.5g}  mean {:.5g}  std {:.5g}\n".format(*expected) in text
    assert "zeros 3  NaN 1, first at [299, 199]  inf 1, first at [200, 9]\n" in text
    assert "largest at [100, 7]\n" in text


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_histogram_has_bars_where_numpy_counts_values(scale):
    # In an order that makes the range grow both ways after the first blocks.
    array = np.repeat([0.5, 0.5001, 3.1, -7.3, 20, -11], [40000, 20000, 500, 30, 1, 1]) * scale
    np.save("w.npy", array)
    lines = on_screen("show", "w.npy", NO_COLOR="1").splitlines()
    axis = next(i for i, line in enumerate(lines) if "(log scale)" in line)
    counts, _ = np.histogram(array, 72)
    assert [bar != " " for bar in lines[axis - 1][7:]] == list(counts > 0)
    assert lines[axis - 2].split()[0] == "60.0K" and lines[axis - 2][7 + counts.argmax()] == "█"


@pytest.fixture
def flawed(long):
    array = normal((50000 if long else 5000, 768))
    array[:, 300] *= 12
    array[len(array) * 5 // 8] = 0
    array[len(array) // 3, 600] = np.nan
    np.save("w.npy", array)
    return array


def test_flaws_are_visible_without_colour(flawed):
    text = on_screen("show", "w.npy", NO_COLOR="1")
    assert "\x1b" not in text and f"dead row {len(flawed) * 5 // 8}\n" in text
    cells = np.array([list(line[7:]) for line in text.splitlines()[-9:-2]])
    assert set(np.nonzero(np.isin(cells, ["@", "#"]))[1]) == {300 * 72 // 768}
    assert set(np.nonzero(cells == "_")[0]) == {7 * 5 // 8}
    assert np.argwhere(cells == "N").tolist() == [[7 // 3, 600 * 72 // 768]]


@pytest.mark.parametrize(("columns", "lines"), [(80, 24), (200, 50)])
def test_it_fits_the_screen_in_colour(flawed, columns, lines):
    text = on_screen("show", "w.npy", columns=columns, lines=lines, COLORTERM="truecolor")
    plain = re.sub(ESCAPE, "", text).splitlines()
    assert lines - 4 < len(plain) < lines and columns - 4 < max(map(columns_of, plain)) <= columns
    # Once in the map, and once in the legend.
    assert text.count(";2;0;230;0m") == 2 and text.count(";2;255;215;0m") > columns / 2


def test_a_terminal_gets_fewer_digits_and_the_c_locale_ascii():
    array = ARRAYS["f64-wrapped"]
    np.save("w.npy", array)
    text = on_screen("show", "w.npy", NO_COLOR="1", LANG="C")
    assert text.isascii()
    assert "\n".join(text.splitlines()[1:8]) == np.array2string(array, 80, precision=4)


def test_one_tensor_is_chosen():
    evil = "e\x1b[2J"
    arrays = {
        "a": np.ones(2),
        "a/b": np.ones(3),
        "c1": np.ones(4),
        "c2": np.ones(5),
        evil: np.ones(6),
    }
    safetensors.numpy.save_file(arrays, "m.safetensors")
    for name, size in [("a/b", 3), ("*2", 5), (evil, 6)]:
        text = run("show", "m.safetensors", name).stdout
        assert f"  [{size}]  " in text and "\x1b" not in text
    assert "2 tensors match; name one, such as 'c1'" in refusal("show", "m.safetensors", "c*")
    assert "5 tensors are in it" in refusal("show", "m.safetensors")
    assert "no tensor matches" in refusal("show", "m.safetensors", "x")
    assert "tensor 'w'" in refusal("show", with_unknown_type("m.zt", b"abc"))


def test_a_damaged_tensor_is_not_shown():
    np.savez("m.npz", w=normal(100000))
    samples.flip_byte("m.npz", 200000)
    result = run("show", "m.npz", status=1)
    assert result.stdout == "" and "CRC" in result.stderr


def test_stats_bad_keeps_only_tensors_that_are_not_finite():
    np.savez("m.npz", good=np.ones(3), nan=np.array([1, np.nan]), inf=np.array([-np.inf]))
    everything = by_name(report("stats", "m.npz"))
    del everything["good"]
    assert by_name(report("stats", "--bad", "m.npz")) == everything
    lines = run("stats", "--bad", "m.npz").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:-1]] == ["inf", "nan"]
    assert lines[-1] == run("stats", "m.npz").stdout.splitlines()[-1]
    assert (
        run("stats", "--bad", "m.npz", "good").stdout
        == "1 tensor, 3 values; no NaN or infinity found\n"
    )
    unknown = with_unknown_type("m.zt", b"abc")
    assert list(by_name(report("stats", "--bad", unknown, status=1))) == ["w"]
