"""diff pairs two folders of several models file by file."""

from pathlib import Path

import numpy as np
import pytest

import folders
import pickles
from harness import run
from reports import report


def filled(value):
    return np.full(4, value, "f4")


def checkpoint(step, **more):
    """The files of a Trainer's checkpoint."""
    state = {"state": {0: {"exp_avg": pickles.tensor(filled(step))}}, "lr": 1 / step}
    return {
        "config.json": {"model_type": "llama"},
        "model.safetensors": {"frozen": filled(1), "w": filled(step)},
        "optimizer.pt": pickles.checkpoint(state),
        "scheduler.pt": pickles.checkpoint({"last_epoch": step}),
        "trainer_state.json": {"global_step": step},
    } | more


def statuses(result, kind="tensors", key="name"):
    return [(row.get("file"), row[key], row["status"]) for row in result[kind]]


def test_checkpoints_of_a_trainer():
    a, b = (folders.write(f"run/checkpoint-{step}", checkpoint(step)) for step in (5, 10))
    result = report("diff", a, b, status=1)
    assert statuses(result) == [
        ("model.safetensors", "frozen", "equal"),
        ("model.safetensors", "w", "changed"),
        ("optimizer.pt", "state/0/exp_avg", "changed"),
    ]
    assert statuses(result, "attributes", "key") == [
        ("optimizer.pt", "lr", "changed"),
        ("scheduler.pt", "last_epoch", "changed"),
    ]
    assert result["files"] == [{"name": "trainer_state.json", "status": "changed"}]
    text = run("diff", a, b, status=1).stdout
    assert "optimizer.pt/state/0/exp_avg" in text and "scheduler.pt/last_epoch  5 -> 10" in text
    assert run("diff", a, folders.write("copy", checkpoint(5))).stdout == ""

    assert len(statuses(report("diff", a, b, "model.safetensors", status=1))) == 2
    run("diff", a, b, "frozen")
    assert statuses(report("diff", a, b, "-o", "model", status=1)) == [
        (None, "frozen", "equal"),
        (None, "w", "changed"),
    ]


def test_files_that_only_one_folder_has():
    w = {"w": filled(1)}
    folders.write("a", {"x.safetensors": w, "old.safetensors": w, "d/y.safetensors": w})
    folders.write("b", {"x.safetensors": w, "d/y.safetensors": w, "d/z.safetensors": w})
    folders.write("b", {"d/notes.txt": b"new", ".git/HEAD": b"hidden"})
    result = report("diff", "a", "b", status=1)
    assert statuses(result) == [
        ("d/y.safetensors", "w", "equal"),
        ("d/z.safetensors", "w", "added"),
        ("old.safetensors", "w", "removed"),
        ("x.safetensors", "w", "equal"),
    ]
    assert {file["name"]: file["status"] for file in result["files"]} == {
        "old.safetensors": "removed",
        "d/z.safetensors": "added",
        "d/notes.txt": "added",
    }
    assert "several models" in run("diff", "a", "a/x.safetensors", status=2).stderr


def test_shards_are_one_file_however_they_are_cut():
    for top, count in [("a", 2), ("b", 3)]:
        files = folders.sharded(folders.layers(6), count)
        folders.write(top, files | {"ema.safetensors": {"w": filled(count)}})
    result = report("diff", "a", "b", status=1)
    assert [row for row in statuses(result) if row[2] != "equal"] == [
        ("ema.safetensors", "w", "changed")
    ]
    assert (len(result["tensors"]), result["files"]) == (7, [])


@pytest.mark.parametrize("beside", ["pytorch_model.bin", "training_args.bin"])
def test_a_folder_of_one_model_stays_one(beside):
    files = {"model.safetensors": {"w": filled(1)}, beside: pickles.checkpoint({})}
    result = report("diff", folders.write("a", files), folders.write("b", files))
    assert statuses(result) == [(None, "w", "equal")]


def test_a_checkpoint_equals_its_converted_model():
    run("convert", folders.write("a", checkpoint(5)), "b/")
    assert statuses(report("diff", "a", "b")) == [(None, "frozen", "equal"), (None, "w", "equal")]


def test_a_file_that_does_not_open_is_trouble():
    for top in "ab":
        folders.write(top, checkpoint(5))
        Path(top, "optimizer.pt").write_bytes(checkpoint(5)["optimizer.pt"][:-30])
    result = run("diff", "a", "b", status=2)
    assert "optimizer.pt" in result.stderr


def test_extracted_arrays_are_one_model():
    for step in (5, 10):
        run(
            "extract",
            "--npy",
            folders.write("m", checkpoint(step)) / "model.safetensors",
            f"{step}",
        )
    result = report("diff", "5", "10", status=1)
    assert statuses(result) == [(None, "frozen", "equal"), (None, "w", "changed")]
