"""Seeded random names and tensors, against the rules that hold for all of them."""

import itertools
import math
import os
import random
import re
from urllib.parse import unquote_to_bytes

import numpy as np
import pytest

import samples
import upstream
from harness import KIB, MIB, run, set_type, tensors_of, xattr

PIECES = [*"ab0/..%~ \0\n\x7f\x9bé😀", "/", "..", ".as", ".meta", "%0A", "%2E", "x" * 120, "é" * 70]


def random_names(rng):
    names = ["".join(rng.choices(PIECES, k=rng.randrange(6))) for _ in range(400)]
    return names + rng.choices(names, k=40)


def paths_by_number(mounted):
    paths = [path for path in mounted.path.rglob("*") if path.is_file()]
    numbered = {int.from_bytes(path.read_bytes(), "little"): path for path in paths}
    assert len(numbered) == len(paths)
    return {number: str(path.relative_to(mounted.path)) for number, path in numbered.items()}


def needs_no_cleaning(name):
    return all(
        0 < len(part.encode()) < 256 and part.isprintable() and part not in (".", "..")
        for part in name.split("/")
    ) and name.split("/")[0] not in (".as", ".meta")


@pytest.mark.parametrize("options", ["", "tree"])
@pytest.mark.parametrize("seed", range(3))
def test_every_name_has_one_path_that_leads_back_to_it(mount, seed, options):
    names = random_names(random.Random(seed))
    mounted = mount(samples.with_names("m", names), options)
    paths = paths_by_number(mounted)
    assert [xattr(mounted / paths[n], "tensor.name") for n in range(len(names))] == names
    assert paths_by_number(mount("m", options)) == paths
    index = mounted.meta("index.json")["tensors"]
    assert {e["path"]: e["name"] for e in index} == {p: names[n] for n, p in paths.items()}
    assert all(path.isprintable() for path in paths.values())
    if options:
        return

    directories = {os.path.dirname(path) + "/" for path in paths.values()}
    for number, name in enumerate(names):
        is_free = not any(directory.startswith(name + "/") for directory in directories)
        if needs_no_cleaning(name) and is_free and names.index(name) == number:
            assert paths[number] == name
        parts = [part for part in name.split("/") if part] or [""]
        for part, shown in zip(parts, paths[number].split("/"), strict=True):
            stem = re.sub("~[0-9a-f]{8}$", "", shown)
            was_cut = len(stem.encode()) > 240
            assert was_cut or unquote_to_bytes(stem) == unquote_to_bytes(part)


WIDTHS = {"u8": 1, "i16": 2, "bf16": 2, "f16": 2, "f32": 4, "u32": 4, "i64": 8, "f64": 8}
POOL = samples.weights(2 * MIB) + samples.noise(MIB) + bytes(MIB) + np.arange(MIB // 4).tobytes()


def random_tensor(rng):
    dtype = rng.choice(list(WIDTHS))
    shape = [rng.choice([0, *[1, 2, 3, 7] * 4]) for _ in range(rng.randrange(4))]
    if rng.random() < 0.4:
        shape.append(rng.randrange(2 * MIB // WIDTHS[dtype] // max(math.prod(shape), 1)))
    size = math.prod(shape) * WIDTHS[dtype]
    start = rng.randrange(len(POOL) - size)
    return dtype, shape, POOL[start : start + size]


def write_in_pieces(path, data, rng):
    cuts = sorted([0, len(data), *(rng.randint(0, len(data)) for _ in range(rng.randrange(5)))])
    pieces = list(itertools.pairwise(cuts))
    if rng.random() < 0.3:
        rng.shuffle(pieces)
    with open(path, "wb", buffering=0) as file:
        for start, end in pieces:
            os.pwrite(file.fileno(), data[start:end], start)


WAYS = ["zt=2", "zt=1.2", "compress", "zt=1.2,compress", "compress,planes", "overlay=o.zt,compress"]


@pytest.mark.parametrize("options", WAYS)
def test_what_is_written_is_read_back(mount, options):
    rng = random.Random(options)
    expected = {}
    if "overlay" in options:
        samples.write_safetensors("m", [("0", "U8", [KIB], POOL[:KIB])])
        expected["0"] = ("u8", [KIB], POOL[:KIB])
    for _ in range(2):
        mounted = mount("m", options if "overlay" in options else "create," + options)
        assert tensors_of(mounted) == expected
        for name in map(str, rng.sample(range(30), 20)):
            dtype, shape, data = expected[name] = random_tensor(rng)
            is_typed_first = rng.random() < 0.5
            (mounted / name).touch()
            if is_typed_first:
                set_type(mounted / name, dtype=dtype, shape=shape)
            write_in_pieces(mounted / name, data, rng)
            if not is_typed_first:
                set_type(mounted / name, dtype=dtype, shape=shape)
        assert tensors_of(mounted) == expected
        assert mounted.unmount() == ""

    run("compact", "o.zt" if "overlay" in options else "m")
    assert tensors_of(mount("m", options + ",ro,verify")) == expected
    if "overlay" not in options and "planes" not in options:
        assert upstream.dense("m") == expected
