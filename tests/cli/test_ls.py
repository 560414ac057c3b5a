"""Choosing and folding the rows of ls."""

import random
import re

import numpy as np
import pytest
import safetensors.numpy

import folders
from harness import refusal, run, sh
from reports import report
from screens import columns_of, on_screen


def save(types):
    safetensors.numpy.save_file(
        {name: np.ones(2, code) for name, code in types.items()}, "m.safetensors"
    )


def rows(*arguments):
    return [line.split() for line in run("ls", *arguments).stdout.splitlines()[1:-1]]


def expand(name):
    """By bash, once each range within a list has braces of its own."""
    nested = re.sub(r"(?<=,)\d+\.\.\d+|\d+\.\.\d+(?=,)", r"{\g<0>}", name)
    return sh(f"echo {nested}").stdout.split()


@pytest.mark.parametrize(
    ("numbers", "folded"),
    [
        (range(30), "{0..29}"),
        ([0, 1], "{0,1}"),
        ([7], "7"),
        (range(1, 12, 2), "{1..11..2}"),
        ([0, 1, 2, 5, 8, 9, 10, 11], "{0..2,5,8..11}"),
        (["08", "09", "10", "11"], "{08..11}"),
        (["1", "01", "2", "003"], "{1,01,2,003}"),
    ],
    ids=["range", "pair", "alone", "step", "gaps", "padded", "mixed"],
)
def test_layers_that_repeat_are_printed_once(numbers, folded):
    save({f"layers.{number}.w": "f4" for number in numbers})
    size = str(8 * len(numbers))
    assert rows("--fold", "m.safetensors") == [[f"layers.{folded}.w", "f32", "[2]", size, "B"]]


@pytest.mark.parametrize("seed", range(3))
def test_folded_rows_stand_for_exactly_the_tensors(seed):
    chance = random.Random(seed)
    names = [f"l.{i}.e.{j}.w{k}" for i in range(12) for j in range(4) for k in (1, 2, 3)]
    types = {
        name: "f2" if chance.random() < 0.1 else "f4" for name in names if chance.random() < 0.95
    }
    types |= {"n" + "9" * 30: "f4", "plain": "f2"}
    save(types)
    folded = rows("--fold", "m.safetensors")
    found = [(name, row[1]) for row in folded for name in expand(row[0])]
    assert sorted(found) == sorted((name, f"f{8 * int(code[1])}") for name, code in types.items())
    assert len(folded) < len(types) / 2


def test_a_tensor_with_other_types_in_some_layers_keeps_its_rows_together():
    types = {f"blk.{i}.{name}": "f4" for i in range(6) for name in "abc"}
    save(types | {"blk.3.b": "f2", "blk.4.b": "f2"})
    names = [row[0] for row in rows("--fold", "m.safetensors")]
    assert names == ["blk.{0..5}.a", "blk.{0..2,5}.b", "blk.{3,4}.b", "blk.{0..5}.c"]


def test_folded_rows_fit_the_terminal():
    save({f"層.{i * i}.weight": "f4" for i in range(19)} | {"norm": "f2"})
    lines = on_screen("ls", "--fold", "m.safetensors", NO_COLOR="1").splitlines()
    assert max(map(columns_of, lines)) <= 80
    assert " ".join(lines).split() == run("ls", "--fold", "m.safetensors").stdout.split()


def test_globs_choose_tensors():
    save({f"layers.{i}.{name}": "f4" for i in range(3) for name in ("up", "down")})
    assert [row[0] for row in rows("m.safetensors", "*.1.*", "*2.up")] == [
        "layers.1.down",
        "layers.1.up",
        "layers.2.up",
    ]
    assert run("ls", "--fold", "m.safetensors", "*up").stdout.endswith(
        "3 tensors, 6 parameters, 24 B\n"
    )
    everything = report("ls", "m.safetensors")["tensors"]
    assert report("ls", "m.safetensors", "*down")["tensors"] == everything[::2]
    assert "no tensor matches 'x*'" in refusal("ls", "m.safetensors", "*up", "x*")
    assert "--json" in run("ls", "--fold", "--json", "m.safetensors", status=2).stderr


def test_a_sharded_model_is_folded_once():
    folders.write("model", folders.sharded(folders.layers(6), 3))
    output = run("ls", "--fold", "model").stdout
    assert output.count("NAME") == 1 and "{0..5}" in output
    assert list(report("ls", "model", "*")) == ["model.safetensors.index.json"]
