"""The delta encoding: what commit -o delta writes, and what becomes of it afterwards."""

import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import ztensor
from safetensors.numpy import load_file, save_file

import deltas
import samples
import upstream
from harness import TOP, run

PLANES = "compress,planes,delta"


def commit_all(checkpoints, options="delta"):
    for step, arrays in enumerate(checkpoints):
        save_file(arrays, "next.safetensors")
        run("commit", "-o", options, "--name", f"s{step}", "run.zt", "next.safetensors")


def parts():
    objects = samples.manifest_of("run.zt")["objects"]
    return {name: each["parts"]["data"] for name, each in objects.items()}


def read(name, *options):
    return run("cat", *options, "run.zt", name, text=False).stdout


def rewrite(manifest):
    """As a program that changes only the manifest would."""
    body = Path("run.zt").read_bytes()[4096:]
    samples.write_zt2("run.zt", manifest, [body + bytes(-len(body) % 4096)])


def test_a_reader_that_follows_the_manual_gets_the_bytes():
    kinds = [np.float64, np.float32, ml_dtypes.bfloat16, np.float16]
    first = {np.dtype(kind).name: deltas.weights(70_001, dtype=kind) for kind in kinds}
    first["bytes"] = np.frombuffer(samples.noise(140_001), np.uint8)
    steps = [first]
    for share, reach in (0.001, 30_000), (0.9, 20):
        steps.append({name: deltas.nudged(a, share, reach=reach) for name, a in steps[-1].items()})
    commit_all(steps)
    file = Path("run.zt").read_bytes()
    for name, part in parts().items():
        assert len(part[deltas.KEY]["bases"]) == 2
        assert deltas.decode_part(file, part) == steps[-1][name].tobytes() == read(name)
    run("verify", "run.zt")


@pytest.mark.long(when=lambda options: options == "compress,delta")
@pytest.mark.parametrize("options", ["delta", "compress,delta", PLANES])
def test_every_state_reads_at_any_offset(mount, options):
    steps = deltas.training(3)
    commit_all(steps, options)
    assert parts()["trained"]["blob"][1] < 0.03 * steps[0]["trained"].nbytes
    mounted = mount("run.zt")
    for step, arrays in enumerate(steps):
        expected = arrays["trained"].tobytes()
        with open(mounted / f".history/s{step}/trained", "rb", buffering=0) as file:
            for offset in 299_999, 131_071, 7, 200_001:
                assert os.pread(file.fileno(), 5000, offset) == expected[offset : offset + 5000]
            assert file.read() == expected
    assert os.getxattr(mounted / "trained", "user.tensor.encoding") == b"delta"


@pytest.mark.parametrize(("share", "count", "longest"), [(0.01, 14, 12), (0.9, 4, 1)])
def test_chains_stay_short(share, count, longest):
    lengths = []
    for arrays in deltas.training(count, share, 40_000):
        save_file(arrays, "next.safetensors")
        run("commit", "-o", PLANES, "run.zt", "next.safetensors")
        lengths.append(len(parts()["trained"].get(deltas.KEY, {"bases": []})["bases"]))
    assert 1 <= max(lengths) <= longest and lengths[-1] < count - 1
    assert read("trained") == arrays["trained"].tobytes()


def test_a_delta_is_used_only_where_it_is_smaller():
    noise, count = np.frombuffer(samples.noise(800_000), np.uint16), 400_000
    # The one frame that is sampled favours a delta, and the others do not.
    misleading = np.where(np.arange(count) // 65536 == 3, noise, 0).astype(np.uint16)
    first = dict.fromkeys(["unrelated", "zeroed", "longer", "misleading"], noise)
    second = {
        "unrelated": np.frombuffer(samples.noise(800_000, 1), np.uint16),
        "zeroed": np.zeros(count, np.uint16),
        "longer": np.append(noise, noise[:1]),
        "misleading": misleading,
    }
    first["small"] = deltas.weights(2048)
    second["small"] = deltas.nudged(first["small"], 0.01)
    commit_all([first, second], "compress,delta")
    assert upstream.contents("run.zt") == {name: array.tobytes() for name, array in second.items()}


def test_bases_outlive_their_states(mount):
    steps = deltas.training(4)
    commit_all([{"dropped": deltas.weights(200_000, 9)}, *steps], PLANES)
    mounted = mount("run.zt", "-w")
    os.link(mounted / ".history/s3/trained", mounted / "restored")
    for name in "s0", "s1", "s3":
        os.rmdir(mounted / ".history" / name)
    os.rename(mounted / "trained", mounted / "moved")
    mounted.unmount()
    size = os.path.getsize("run.zt")
    for _ in range(2):
        assert read("restored") == steps[2]["trained"].tobytes()
        assert read("moved") == steps[3]["trained"].tobytes()
        assert read("trained", "-o", "state=s2") == steps[1]["trained"].tobytes()
        run("compact", "run.zt")
    assert os.path.getsize("run.zt") < size - 200_000
    run("revert", "run.zt", "s2")
    assert read("trained") == steps[1]["trained"].tobytes()
    run("commit", "-o", PLANES, "run.zt", "next.safetensors")
    assert read("trained") == steps[3]["trained"].tobytes()
    run("verify", "run.zt")


def test_a_delta_can_be_edited_in_place_and_through_an_overlay(mount):
    steps = deltas.training(2)
    commit_all(steps)
    expected = bytearray(steps[1]["trained"].tobytes())
    expected[140_000:140_004] = b"edit"
    for options in "overlay=overlay.zt", "rw":
        mounted = mount("run.zt", options)
        with open(mounted / "trained", "r+b") as file:
            os.pwrite(file.fileno(), b"edit", 140_000)
        mounted.unmount()
        assert read("trained", *(["-o", options] if options != "rw" else [])) == expected
    assert upstream.contents("run.zt")["trained"] == expected


@pytest.mark.parametrize("damaged", ["base", "delta"])
@pytest.mark.parametrize("options", [[], ["-o", "noverify"]], ids=["checked", "noverify"])
def test_damage_is_an_error(damaged, options):
    commit_all(deltas.training(2))
    part = parts()["trained"]
    offset, length = part[deltas.KEY]["bases"][0] if damaged == "base" else part["blob"]
    samples.flip_byte("run.zt", offset + length // 3)
    result = run("cat", *options, "run.zt", "trained", status=1, text=False)
    assert result.stdout == b"" and (b"its base" in result.stderr) == (damaged == "base")


def test_a_damaged_base_is_no_obstacle_to_the_next_commit():
    steps = deltas.training(2)
    commit_all(steps[:1], PLANES)
    for part in parts().values():
        samples.flip_byte("run.zt", part["blob"][0] + 1000)
    save_file(steps[1], "next.safetensors")
    run("commit", "-o", PLANES, "run.zt", "next.safetensors")
    assert {name: read(name) for name in steps[1]} == {n: a.tobytes() for n, a in steps[1].items()}


BROKEN_REFERENCES = {
    "dropped": lambda key, other: None,
    "moved": lambda key, other: key | {"at": key["at"] + 4096},
    "no bases": lambda key, other: key | {"bases": []},
    "another base": lambda key, other: key | {"bases": [other]},
    "short base": lambda key, other: key | {"bases": [[other[0], 10]]},
    "outside": lambda key, other: key | {"bases": [[2**64 - 8, other[1]]]},
    "endless": lambda key, other: key | {"bases": [[*other, deltas.ENCODING]]},
    "too long": lambda key, other: key | {"bases": [[*other, deltas.ENCODING]] * 16 + [other]},
    "unknown encoding": lambda key, other: key | {"bases": [[*other, "new/1"]]},
}


@pytest.mark.parametrize("how", BROKEN_REFERENCES)
def test_a_broken_reference_costs_only_that_tensor(how):
    steps = deltas.training(2, count=10_000)
    commit_all(steps)
    manifest = samples.manifest_of("run.zt")
    part = manifest["objects"]["trained"]["parts"]["data"]
    if key := BROKEN_REFERENCES[how](part.pop(deltas.KEY), parts()["frozen"]["blob"]):
        part[deltas.KEY] = key
    rewrite(manifest)
    assert "base" in run("cat", "run.zt", "trained", status=1).stderr
    assert read("frozen") == steps[1]["frozen"].tobytes()


def test_upstream_reads_the_other_tensors_and_its_append_gives_no_wrong_bytes():
    steps = deltas.training(2)
    commit_all(steps)
    with ztensor.open("run.zt") as source:
        assert source["frozen"]["data"].tobytes() == steps[1]["frozen"].tobytes()
    with ztensor.Writer("run.zt", canonical=False, append=True) as writer:
        writer.add("guest", b"1", shape=[1], dtype="u8")
    assert "base is gone" in run("cat", "run.zt", "trained", status=1).stderr
    run("revert", "run.zt", "s1")
    assert read("trained") == steps[1]["trained"].tobytes()


def test_the_stored_sample_reads_as_it_did():
    """Never write these files again. The safetensors files are what was committed."""
    stored = TOP / "tests/stored/delta"
    shutil.copy(stored / "run.zt", "run.zt")
    assert {len(part[deltas.KEY]["bases"]) for part in parts().values()} == {1, 2}
    for step in range(3):
        for name, array in load_file(stored / f"s{step}.safetensors").items():
            assert read(name, "-o", f"state=s{step}") == array.tobytes()
