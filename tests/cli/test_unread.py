"""What a command did not read is no success."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import pickles
import samples
from harness import refusal, run

GOOD = np.arange(4, dtype=np.float32)


def with_records(path, first=1):
    """Its array `d/lost` is of a type that is not served."""
    records = np.array([(first, 2.0)], [("a", "i4"), ("b", "f8")])
    np.savez(path, **{"d/lost": records, "d/kept": GOOD, "e/w": GOOD})
    return path


def commands_on(source):
    return [
        (["verify", source], 1),
        (["stats", source], 1),
        (["extract", "--force", source, "out"], 1),
        (["convert", "--force", source, "out.safetensors"], 1),
        (["diff", source, source], 2),
    ]


@pytest.mark.parametrize("source", ["dir/m.npz", "dir"])
def test_a_skipped_array_fails_each_command_unless_it_is_accepted(source):
    os.mkdir("dir")
    with_records("dir/m.npz")
    for command, status in commands_on(source):
        assert "'d/lost' cannot be read; --skip-unreadable" in run(*command, status=status).stderr
    assert Path("out/m.npz/e/w" if source == "dir" else "out/e/w").read_bytes() == GOOD.tobytes()
    assert not os.path.exists("out.safetensors")
    for command, _ in commands_on(source):
        assert "d/lost" in run(*command, "--skip-unreadable").stderr
        assert run(*command, "-o", "except=*/lost").stderr == ""
    assert sorted(load_file("out.safetensors")) == ["d/kept", "e/w"]


def test_a_selection_accepts_only_the_loss_that_it_leaves_out():
    with_records("m.npz")
    for selection in (["e"], ["-oonly=e"], ["-osubdir=e"]):
        run("stats", "m.npz", *selection)
    for selection in (["d"], ["d/lost"], ["-oonly=d/lost"], ["-osubdir=d"], ["-oexcept=e"]):
        assert "lost' cannot be read" in run("stats", "m.npz", *selection, status=1).stderr


def test_json_and_summaries_give_no_all_clear():
    with_records("a.npz")
    with_records("b.npz", first=5)
    compared = json.loads(run("diff", "--json", "a.npz", "b.npz", status=2).stdout)
    assert compared["equal"] is False
    assert [entry["side"] for entry in compared["skipped"]] == ["a", "b"]
    assert run("diff", "a.npz", "b.npz", status=2).stdout == "2 skipped, 2 equal\n"
    verified = json.loads(run("verify", "--json", "a.npz", status=1).stdout)
    assert verified["ok"] is False and "d/lost" in verified["errors"][0]
    assert "FAILED" in run("verify", "a.npz", status=1).stdout
    assert "1 skipped" in run("stats", "a.npz", status=1).stdout


def test_a_file_with_only_skipped_arrays_counts_in_its_folder():
    os.mkdir("dir")
    samples.with_names("dir/weights.safetensors", ["w"])
    np.save("dir/extra.npy", np.zeros(2, [("a", "i4"), ("b", "f8")]))
    for command, status in commands_on("dir"):
        assert "extra.npy" in run(*command, status=status).stderr


def test_an_object_is_no_loss():
    arguments = pickles.Call("argparse.Namespace", (), {"rate": 0.1})
    Path("m.pt").write_bytes(pickles.checkpoint({"w": pickles.tensor(GOOD), "args": arguments}))
    for command, _ in commands_on("m.pt"):
        assert len(set(run(*command).stderr.splitlines())) == 1


def test_a_file_that_does_not_open_fails_its_folder():
    os.mkdir("dir")
    samples.with_names("dir/good.safetensors", ["w"])
    os.truncate(samples.with_names("dir/cut.safetensors", ["v", "w"]), 100)
    assert "cut.safetensors" in run("ls", "dir", status=1).stderr
    for command, status in commands_on("dir"):
        assert "cut.safetensors" in run(*command, "--skip-unreadable", status=status).stderr


def test_a_folder_without_tensors_says_so():
    os.mkdir("dir")
    Path("dir/config.json").write_text("{}")
    assert "no tensor file" in refusal("ls", "dir")
    for command, status in commands_on("dir"):
        assert "no tensor file" in run(*command, status=status).stderr
    Path("dir/args.pt").write_bytes(pickles.checkpoint({"rate": 0.1}))
    assert "hold no tensors" in refusal("verify", "dir")
