"""verify: which tensors it calls bad, and what it checks them against."""

import os
from pathlib import Path

import numpy as np
import pytest

import samples
from corpus import CORPUS, FORMATS, WITH_LOST_ARRAYS, corpus_entries, is_readable
from harness import run
from reports import by_name, report


def bad_ones(result):
    assert not result["ok"]
    return [tensor["name"] for tensor in result["tensors"] if not tensor["ok"]]


@pytest.mark.parametrize(("path", "entry"), corpus_entries(*FORMATS))
def test_verify_judges_the_corpus(path, entry):
    is_sound = (
        "reject" not in entry
        and (is_readable(entry) or not entry["tensors"])
        and "a verify fails" not in entry.get("note", "")
    )
    accepted = ["--skip-unreadable"] if str(path.relative_to(CORPUS)) in WITH_LOST_ARRAYS else []
    if accepted:
        assert "cannot be read" in report("verify", path, status=1)["errors"][0]
    result = report("verify", path, *accepted, status=0 if is_sound else 1)
    assert result["ok"] == is_sound
    if entry.get("reject") == "open":
        assert result["tensors"] == [] and str(path) in result["errors"][0]
    elif is_sound:
        assert sorted(by_name(result)) == sorted(entry["tensors"])
    else:
        assert bad_ones(result)


def test_verify_names_each_bad_tensor(version):
    run(
        "convert",
        samples.with_names("m", ["a", "b", "c"]),
        "m.zt",
        "--align=4096",
        f"-ozt={version}",
    )
    assert run("verify", "m.zt").stdout == "m.zt: OK: 3 tensors\n"
    for offset in (4096, 3 * 4096):
        samples.flip_byte("m.zt", offset)
    result = run("verify", "m.zt", "-o", "dtype=f16", status=1)
    assert result.stdout == "m.zt: FAILED: 3 tensors, 2 bad\n"
    assert [line.split(": ")[1:3] for line in result.stderr.splitlines()] == [
        ["m.zt", "tensor 'a'"],
        ["m.zt", "tensor 'c'"],
    ]
    assert report("verify", "m.zt", status=1)["tensors"][1] == {
        "file": None,
        "name": "b",
        "ok": True,
        "has_checksum": True,
        "error": None,
    }


def test_verify_says_what_it_had_nothing_to_hold_against():
    samples.write_safetensors("m", [("w", "U8", [1], b"\2"), ("mask", "BOOL", [1], b"\2")])
    assert run("verify", "m", status=1).stdout == (
        "m: FAILED: 2 tensors, 1 bad, 1 readable but without a checksum\n"
    )


@pytest.mark.skipif(not CORPUS.exists(), reason=f"{CORPUS} is missing")
def test_verify_checks_shards_whole():
    for path in (CORPUS / "zt2/real").glob("sharded*"):
        Path(path.name).write_bytes(path.read_bytes())
    samples.flip_byte("sharded-00001.zt", 100)
    result = report("verify", "sharded.zt", status=1)
    assert len(result["errors"]) == 1 and "shard '00001'" in result["errors"][0]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_verify_checks_the_crcs_of_an_archive(save):
    noise = {name: np.frombuffer(samples.noise(100_000, i), "u1") for i, name in enumerate("ab")}
    save("m.npz", **noise, words=np.array(["no tensor"]))
    assert run("verify", "m.npz").stdout == "m.npz: OK: 2 tensors; 1 skipped\n"
    samples.flip_byte("m.npz", 150_000)
    result = report("verify", "m.npz", status=1)
    assert bad_ones(result) == ["b"] and "member 'b.npy'" in result["errors"][0]


def test_an_entry_that_is_skipped_as_damaged_is_a_failure():
    samples.write_safetensors("m", [("w", "U8", [1], b"w"), ("short", "F32", [2], b"1234")])
    result = run("verify", "m", status=1)
    assert "'short'" in result.stderr.splitlines()[-1] and "FAILED" in result.stdout
    assert "'short'" in run("convert", "m", "m.zt", status=1).stderr.splitlines()[-1]


def test_verify_goes_through_a_directory():
    os.mkdir("d")
    samples.with_names("d/a.safetensors", ["w"])
    samples.with_names("d/b.safetensors", ["w"])
    assert [t["file"] for t in report("verify", "d")["tensors"]] == [
        "a.safetensors",
        "b.safetensors",
    ]
    os.truncate("d/a.safetensors", os.path.getsize("d/a.safetensors") - 1)
    result = run("verify", "d", status=1)
    assert "a.safetensors" in result.stderr and "FAILED" in result.stdout
