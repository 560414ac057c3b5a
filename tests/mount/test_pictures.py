"""The heat maps under .as/png, as Pillow reads them."""

import errno
import io
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy
import zarr
from PIL import Image

import layouts
import samples
from gguf_files import write_gguf
from harness import MIB, fails_with, refusal, run, sh
from reports import with_unknown_type

WHITE, NAN, INFINITE, DEAD = (255, 255, 255), (0, 230, 0), (255, 0, 255), (255, 215, 0)


def decode(data):
    Image.open(io.BytesIO(data)).verify()
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB")).astype(int)


def png_of(array):
    np.savez("m.npz", w=array)
    return run("cat", "m.npz", ".as/png/w.png", text=False).stdout


def picture_of(array):
    return decode(png_of(array))


def where(pixels, colour):
    return (pixels == colour).all(axis=-1)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_the_scale_is_centred_on_zero():
    array = np.linspace(-3, 3, 513)
    data = png_of(array)
    row = decode(data)[0]
    assert where(row, WHITE).tolist() == (array == 0).tolist()
    assert np.array_equal(np.sign(row[:, 0] - row[:, 2]), np.sign(array))
    lightness = row.sum(axis=1)
    assert (np.diff(lightness[:257]) >= 0).all() and (np.diff(lightness[256:]) <= 0).all()
    assert "blue -3, white 0, red 3" in Image.open(io.BytesIO(data)).text["Description"]


@pytest.mark.parametrize("shape", [(3072, 2048), (2, 1 << 20), (1, 4096)], ids=str)
def test_a_pixel_shows_its_value_of_the_largest_magnitude(shape):
    array = np.random.default_rng(0).uniform(-1, 1, shape).astype("f4")
    rows = min(shape[0], 1024)
    cells = array.reshape(rows, -1, 1024, shape[1] // 1024).swapaxes(1, 2).reshape(rows, 1024, -1)
    peaks = np.take_along_axis(cells, np.abs(cells).argmax(axis=2)[..., None], 2)[..., 0]
    assert np.array_equal(picture_of(array), picture_of(peaks))


def test_an_outlier_channel_a_dead_row_and_one_nan_are_visible(long):
    array = normal(50000 if long else 5000, 768)
    array[:, 300] *= 12
    array[len(array) * 5 // 8] = 0
    array[len(array) // 4, 600] = np.nan
    array[-1, 0] = -np.inf
    pixels = picture_of(array)
    assert pixels.shape == (1024, 768, 3)
    lightness = pixels.mean(axis=(0, 2))
    assert lightness[300] < 0.4 * np.median(lightness)
    assert np.nonzero(where(pixels, DEAD).mean(axis=1) > 0.9)[0].tolist() == [639, 640, 641]
    spot = np.argwhere(where(pixels, NAN))
    assert len(spot) == 121 and spot.mean(axis=0).tolist() == [256, 600]
    assert where(pixels, INFINITE)[-11:, :11].all()


def test_a_dead_column_is_marked_but_the_zeros_of_a_sparse_matrix_are_not():
    array = normal(64, 4096)
    array[:, 2048] *= 1e-4
    assert where(picture_of(array), DEAD).all(axis=0).nonzero()[0].tolist() == [511, 512, 513]
    array[:, ::3] = 0
    assert not where(picture_of(array), DEAD).any()


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((), (512, 512)),
        ((0, 5), (512, 512)),
        ((700,), (32, 700)),
        ((5000, 1), (1024, 32)),
        ((3, 4), (384, 512)),
        ((1, 1, 600, 600), (600, 600)),
        ((128, 64, 3, 3), (128, 576)),
    ],
    ids=str,
)
def test_every_shape_has_a_picture(shape, size):
    assert picture_of(normal(*shape)).shape[:2] == size


def test_every_type_is_drawn_by_its_values():
    array = np.arange(-30, 34).reshape(8, 8)
    expected = picture_of(array.astype("f8"))
    for dtype in ["i1", "i8", "f2", ">f4"]:
        assert np.array_equal(picture_of(array.astype(dtype)), expected)
    assert np.array_equal(picture_of(array > 0), picture_of((array > 0) * 1.0))
    assert np.array_equal(picture_of(array * 1j), picture_of(np.abs(array)))
    assert where(picture_of(np.array([complex(np.inf, np.nan)])), NAN).all()
    assert where(picture_of(np.zeros((300, 300))), WHITE).all()
    extremes = picture_of(np.array([np.finfo("f8").min, 5e-324]))
    assert extremes[0, 0, 2] > extremes[0, 0, 0] and extremes[0, -1, 0] > extremes[0, -1, 2]

    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(normal(40, 64), kind)
    write_gguf("m.gguf", {}, lambda writer: writer.add_tensor("w", blocks, raw_dtype=kind))
    assert run("cat", "m.gguf", ".as/png/w.png", text=False).stdout == png_of(
        gguf.dequantize(blocks, kind)
    )


def test_listing_reads_nothing_and_a_picture_reads_its_tensor_once(mount):
    array = normal(2000, 1100)
    safetensors.numpy.save_file({"a/w": array, "b": array[0]}, "m.safetensors")
    m = mount("m.safetensors", "io=direct")
    path = m / ".as/png/a/w.png"
    sh(f"ls -lR {m}/.as/png; du {m}/.as/png")
    size = path.stat().st_size
    assert sorted(os.listdir(m / ".as/png")) == ["a", "b.png"]
    assert m.meta("counters.json")["bytes_fetched"] == 0

    with ThreadPoolExecutor(4) as pool:
        copies = set(pool.map(Path.read_bytes, [path] * 4))
    sh(f"cp {path} copy.png; tar -C {path.parent} -cf all.tar w.png")
    assert m.meta("counters.json")["bytes_fetched"] == array.nbytes
    assert copies == {Path("copy.png").read_bytes()} == {png_of(array)}
    assert os.path.getsize("copy.png") == size == path.stat().st_size
    assert (m / "a/.as/png/w.png").read_bytes() in copies


def test_memory_does_not_grow_with_the_tensor(mount, long):
    samples.hollow_model("m.safetensors", [(1024 if long else 32) * MIB])
    m = mount("m.safetensors", build="release")
    before = m.status("VmRSS")
    assert where(decode((m / ".as/png/w0.png").read_bytes()), WHITE)[0].sum() == 1023
    assert m.status("VmHWM") - before < 16 * MIB


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_pictures_follow_edits(mount, build):
    m = mount("m.zt", "create", build)
    path, first, second = m / ".as/png/w.png", normal(30, 40), normal(700, 5)
    assert not path.exists()
    np.save(m / ".as/npy/w.npy", first)
    assert path.read_bytes() == png_of(first)
    with path.open("rb") as old:
        np.save(m / ".as/npy/w.npy", second)
        assert path.read_bytes() == png_of(second) and old.read() == png_of(first)
    with (m / "w").open("r+b") as file:
        file.write(np.float32("nan").tobytes())
    assert where(decode(path.read_bytes()), NAN)[0, 0]
    assert path.stat().st_mtime_ns == (m / "w").stat().st_mtime_ns

    (m / "w").chmod(0o600)
    assert path.stat().st_mode & 0o777 == 0o400
    for change in [
        path.unlink,
        lambda: path.chmod(0o444),
        lambda: path.write_bytes(b""),
        path.with_name("x.png").touch,
    ]:
        with pytest.raises(PermissionError):
            change()
    (m / "w").rename(m / "v")
    assert os.listdir(path.parent) == ["v.png"] and not path.exists()


def test_a_tensor_that_is_mostly_not_stored_is_refused_at_once(mount):
    zarr.create_array("w.zarr", shape=(1 << 20, 1 << 20), chunks=(1 << 12, 1 << 12), dtype="f4")
    assert "past the limit" in refusal("show", "w.zarr")
    with fails_with(errno.EFBIG):
        (mount("w.zarr", "model") / ".as/png/data.png").read_bytes()


def test_a_sparse_tensor_is_drawn_as_the_dense_one(mount):
    m = mount("m.zt", "create")
    dense = np.where(normal(20, 30) > 1, normal(20, 30), 0)
    layouts.add_sparse(m, dense)
    assert {path.read_bytes() for path in (m / ".as/png").iterdir()} == {png_of(dense)}


def test_what_cannot_be_drawn_says_why(mount):
    m = mount(with_unknown_type("m.zt", b"abc"))
    assert (m / ".as/png/w.png").stat().st_size == 0
    with fails_with(errno.EOPNOTSUPP):
        (m / ".as/png/w.png").read_bytes()
    assert re.search("cannot be drawn.*posit8", m.errors())

    np.savez("m.npz", w=normal(100000))
    samples.flip_byte("m.npz", 200000)
    with fails_with(errno.EIO):
        (mount("m.npz") / ".as/png/w.png").read_bytes()
