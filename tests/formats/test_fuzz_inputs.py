"""The fuzz targets, without the fuzzer: over their seeds, and over all that they have found."""

import os
import subprocess

import pytest

import seeds
from harness import PROGRAM, TOP

FINDS = TOP / "tests/fuzz/finds"


def replay(target, paths, directory):
    assert paths
    result = subprocess.run(
        [PROGRAM.parent / "tests/fuzz/replay", *paths],
        env=os.environ | {"FUZZ_TARGET": target, "TMPDIR": str(directory)},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=200,
    )
    assert (result.returncode, result.stderr) == (0, "".join(f"{path}\n" for path in paths))


@pytest.mark.parametrize("target", seeds.TARGETS)
def test_the_seeds(tmp_path, target):
    seeds.write_seeds(target, tmp_path / "seeds")
    replay(target, sorted((tmp_path / "seeds").iterdir()), tmp_path)


@pytest.mark.parametrize("find", sorted(str(p.relative_to(FINDS)) for p in FINDS.glob("*/*")))
def test_what_the_fuzzer_found(tmp_path, find):
    replay(os.path.dirname(find), [FINDS / find], tmp_path)
