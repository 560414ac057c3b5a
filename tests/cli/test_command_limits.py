"""What the commands keep private, and what they refuse to begin."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import pickles
import samples
from harness import refusal, run


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(("mode", "directory"), [(0o600, 0o700), (0o640, 0o750), (0o666, 0o755)])
def test_what_is_made_is_no_more_readable_than_its_source(mode, directory):
    os.chmod(samples.with_names("m", ["d/w"]), mode)
    os.chmod(samples.with_names("public", ["v"]), 0o644)
    run("convert", "public", "m", "m.zt", umask=0o022)
    run("extract", "m", "out", umask=0o022)
    assert mode_of("m.zt") == mode_of("out/d/w") == mode & 0o644
    assert mode_of("out") == mode_of("out/d") == directory


def test_a_replaced_file_stays_private():
    os.chmod(samples.with_names("m", ["w"]), 0o644)
    os.mkdir("out")
    for path in ("m.zt", "out/w"):
        Path(path).touch(0o600)
    run("convert", "--force", "m", "m.zt", umask=0o022)
    run("extract", "--force", "m", "out", umask=0o022)
    assert mode_of("m.zt") == mode_of("out/w") == 0o600


def test_no_message_has_the_secrets_of_a_url():
    url = "http://me:SECRET@127.0.0.1:1/m.zt?signature=SECRET"
    samples.with_names("m", ["w"])
    for command, status in [
        (["repair", url], 1),
        (["compact", url], 1),
        (["convert", "m", url], 2),
        (["extract", "m", url], 2),
        (["cat", "m", url], 1),
        (["stats", "m", url], 1),
    ]:
        assert "SECRET" not in run(*command, status=status).stderr
    assert os.listdir() == ["m"]


def expanded(path, size):
    one = np.ones(1, np.float32)
    tensors = {"small": pickles.tensor(one), "w": pickles.tensor(one, [size, size], [0, 0])}
    Path(path).write_bytes(pickles.checkpoint(tensors))
    return path


def test_petabytes_that_are_not_stored_are_refused():
    expanded("m.pt", 2**25)
    measured = run("stats", "m.pt", status=1)
    assert "tensor 'w': it declares" in measured.stderr and "1 not measured" in measured.stdout
    assert "tensor 'w': it declares" in run("diff", "m.pt", "m.pt", status=2).stderr
    for name, options in [("o.safetensors", []), ("o.zt", []), ("o.zt", ["-ocompress"])]:
        assert "No space left" in refusal("convert", "m.pt", name, *options)
    assert "No space left" in refusal("extract", "m.pt", "out")
    assert sorted(os.listdir()) == ["m.pt", "out"] and os.listdir("out") == []
    run("stats", expanded("modest.pt", 2**10))


def sparse(path, value):
    parts = {
        "values": {"dtype": "f32", "offset": 64, "length": 4},
        "coords": {"dtype": "u64", "offset": 128, "length": 16},
    }
    tensor = {"shape": [2**25, 2**25], "format": "sparse_coo", "components": parts}
    blob = np.float32(value).tobytes().ljust(64, b"\0") + bytes(16)
    samples.write_zt12(path, {"version": "1.2.0", "objects": {"w": tensor}}, blob)
    return path


def test_a_vast_sparse_tensor_is_compared_by_what_is_stored():
    assert run("diff", sparse("a.zt", 1), sparse("b.zt", 1)).stdout == ""
    assert "it declares" in run("diff", "a.zt", sparse("b.zt", 2), status=2).stderr
    assert "it declares" in run("stats", "a.zt", status=1).stderr
