"""Names stay text wherever they are shown."""

import json
import os

import pytest

import samples
from harness import run

REORDERING = "\u061c\u200e\u200f\u2028\u2029\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


@pytest.mark.parametrize("command", [["ls"], ["ls", "--tree"], ["stats"], ["ls", "--json"]])
def test_no_command_prints_a_direction_control(mount, command):
    output = run(*command, samples.with_names("m", [f"a{c}b" for c in REORDERING])).stdout
    assert output.count("a") >= len(REORDERING) and not set(output) & set(REORDERING)


def test_a_direction_control_is_escaped_in_the_path_and_kept_in_the_name(mount):
    mounted = mount(samples.with_names("m", ["a\u202eb"]))
    assert os.listdir(mounted) == ["a%E2%80%AEb"]
    assert json.loads(run("ls", "--json", "m").stdout)["tensors"][0]["name"] == "a\u202eb"
    assert "\u202e" not in run("cat", "m", "no\u202e", status=1).stderr


def test_columns_line_up_for_wide_and_combining_characters(mount):
    padding = {"重み層": 0, "cafe\u0301": 2, "plain": 1}
    lines = run("ls", samples.with_names("m", list(padding))).stdout.splitlines()
    for name, spaces in padding.items():
        assert any(line.startswith(name + " " * (spaces + 2) + "u32") for line in lines), lines
