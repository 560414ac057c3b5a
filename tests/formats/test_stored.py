"""Containers that earlier releases wrote must open whole in every later one.

So never write the files in tests/stored again: when the way of storing changes, add new ones. Each
was made through a mount, and expected.json records what was put into it, not what was read back.
"""

import hashlib
import json
import os
import shutil

import pytest

import upstream
from harness import TOP, sha256, tensors_of, xattr

STORED = TOP / "tests/stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def contents(mounted):
    return {
        name: [dtype, shape, hashlib.sha256(data).hexdigest()]
        for name, (dtype, shape, data) in tensors_of(mounted).items()
    }


def named_by(errors):
    return sorted(line.split(": ")[1] for line in errors.splitlines())


@pytest.fixture(autouse=True)
def copies(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def open_copy(mount, name, options):
    base = EXPECTED[name].get("base")
    return mount(base, f"overlay={name},{options}") if base else mount(name, options)


@pytest.mark.parametrize("name", EXPECTED)
def test_it_opens_whole(mount, name):
    expected = EXPECTED[name]
    assert sha256(STORED / name) == expected["sha256"]
    mounted = open_copy(mount, name, "ro,verify")
    index = mounted.meta("index.json")
    assert contents(mounted) == expected["files"]
    assert (index["attributes"], index["skipped"]) == (expected["attributes"], [])
    for path, values in expected["xattrs"].items():
        assert {key: xattr(mounted / path, key) for key in values} == values
    for path, mtime in expected.get("mtimes", {}).items():
        assert (mounted / path).stat().st_mtime_ns == mtime
    assert named_by(mounted.errors()) == expected.get("misfits", [])


@pytest.mark.parametrize("name", EXPECTED)
def test_it_can_still_be_added_to(mount, name):
    mounted = open_copy(mount, name, "rw")
    (mounted / "later").write_bytes(b"")
    if "misfits" in EXPECTED[name]:
        assert "do not fit its bytes" in mounted.unmount(status=1)
    else:
        assert mounted.unmount() == ""
    found = contents(open_copy(mount, name, "ro"))
    assert found == EXPECTED[name]["files"] | {"later": ["u8", [0], hashlib.sha256().hexdigest()]}


@pytest.mark.parametrize("name", [name for name in EXPECTED if "log_offset" in EXPECTED[name]])
def test_its_log_grows_in_place_without_a_close(mount, name):
    mounted = open_copy(mount, name, "rw,compress")
    data = (mounted / "log").read_bytes() + b"one more row"
    descriptor = os.open(mounted / "log", os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, b"one more row")
    mounted.process.terminate()
    mounted.wait_for_exit()
    os.closerange(descriptor, descriptor + 1)
    assert upstream.dense(name)["log"] == ("f32", [3, 3], data)
    with open(name, "rb") as file:
        assert os.pread(file.fileno(), len(data), EXPECTED[name]["log_offset"]) == data
