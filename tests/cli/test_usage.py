"""The command line: wrong usage, and what ls and cat print."""

import os
import subprocess

import pytest

import samples
from harness import BUILDS, PROGRAM, TOP, refusal, run, sh


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["model"],
        ["ls"],
        ["info", "a", "b"],
        ["cat", "a"],
        ["a", "b", "--nope"],
        ["a", "b", "-o"],
        ["a", "b", "-o", "nope"],
        ["a", "b", "-o", "cache=lots"],
        ["a", "b", "-o", "compress=99"],
        ["a", "b", "-o", "zt=3"],
        ["a", "b", "-o", "tree=yes"],
        ["a", "b", "--json"],
        ["ls", "a", "-o", "create"],
        ["ls", "a", "--json=yes"],
        ["ls", "a", "--force"],
        ["put", "a.zt"],
        ["put", "a.zt", "w", "--dtype", "float"],
        ["put", "a.zt", "w", "--shape", "-1,-1"],
        ["put", "a.zt", "w", "-o", "dtype=f32"],
        ["put", "a.zt", "w", "-o", "planes"],
        ["extract", "a"],
        ["convert", "a"],
        ["convert", "a", "b.npz"],
        ["convert", "a", "b.zt", "--align"],
        ["convert", "a", "b.zt", "--align=5000"],
        ["convert", "a", "b.zt", "--align=2048"],
        ["convert", "a", "b.gguf", "-ocompress"],
        ["convert", "a", "b", "c.zt", "-ooverlay=o.zt"],
        ["diff", "a", "b", "--atol=-1"],
        ["diff", "a", "b", "--atol=nan"],
    ],
    ids=" ".join,
)
def test_wrong_usage_gives_status_2(mount, arguments):
    result = run(*arguments, status=2)
    assert result.stdout == "" and "--help" in result.stderr
    assert os.listdir() == []


def test_cat_names_what_it_cannot_print(mount):
    samples.with_names("m", ["d/w"])
    assert refusal("cat", "m", "nope") == "tensormount: m: nope: No such file or directory"
    assert (
        refusal("cat", "m", "d")
        == "tensormount: m: d: it is a directory; name a file in it, or a glob"
    )
    assert "No space" in sh(f"{PROGRAM} cat m d/w >/dev/full", status=1).stderr


def test_ls_totals_the_parameters_of_each_type(mount):
    entries = [("w.10", "BF16", [1500, 2], bytes(6000)), ("w.9", "F32", [], bytes(4))]
    assert run("ls", samples.write_safetensors("m", entries)).stdout.splitlines() == [
        "NAME  DTYPE  SHAPE       SIZE  ENCODING",
        "w.9   f32    []           4 B  raw",
        "w.10  bf16   [1500,2]  6.0 kB  raw",
        "2 tensors, 3.0K parameters (3.0K bf16, 1 f32), 6.0 kB",
    ]


def test_messages_do_not_show_the_secrets_of_a_url(mount):
    stderr = run("https://user:secret@localhost/m?key=secret", status=2).stderr
    assert "https://localhost/m" in stderr and "secret" not in stderr


@pytest.mark.parametrize("own_file", [False, True])
def test_the_demo(mount, own_file):
    arguments = [samples.with_names("it's a model", ["d/some weight"])] if own_file else []
    environment = os.environ | {"PATH": f"{BUILDS['release'].parent}:{os.environ['PATH']}"}
    output = subprocess.run(
        [TOP / "tests/demo.sh", *arguments],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
        timeout=60,
    ).stdout
    assert ('user.tensor.shape="[1]"' if own_file else 'user.tensor.shape="[2,3]"') in output
    assert "[32,32]" in output and "2 tensors" in output


def test_slips_are_answered_with_what_to_type_instead():
    samples.with_names("a.safetensors", ["w"])
    assert "'summary' is not a command" in run("summary", "a.safetensors", status=2).stderr
    assert "did you mean 'info'" in run("inspect", "a.safetensors", status=2).stderr
    assert "is hf://owner/repo-1.5" in run("ls", "owner/repo-1.5", status=1).stderr
    os.mkdir("runs")
    for local in "runs/missing.zt", "./owner/repo", "/owner/repo", "missing.zt":
        assert "hf://" not in run("ls", local, status=1).stderr
    assert "tensormount info" in run("cat", "a.safetensors", ".meta/attrs", status=1).stderr
