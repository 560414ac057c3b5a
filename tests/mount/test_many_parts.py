"""A tensor of many parts, in which a change to one part leaves the others alone."""

import os
import random

import pytest

import samples
import upstream
from harness import index_of, run, set_type, tensors_of


def parts_in(index):
    """By name, since a manifest does not keep their order."""
    return {part["name"]: part for part in index["tensors"][0]["parts"]}


@pytest.mark.parametrize("kind", ["2", "1.2", "overlay"])
def test_random_changes_to_single_parts(mount, kind):
    source, options, reading = "m.zt", f"create,zt={kind}", ""
    if kind == "overlay":
        source = samples.write_zt2("base.zt", {"objects": {}})
        options, reading = "rw,overlay=m.zt", "ro,overlay=m.zt"
    m = mount(source, options)
    (m / "d").mkdir()
    set_type(m / "d", layout="my.layout/1", shape="1")
    rng, expected = random.Random(1), {}
    for step in range(400):
        name, other = rng.sample([f"p{i}" for i in range(40)] + ["data"], 2)
        action = rng.randrange(8)
        if name not in expected:
            expected[name] = ("u8", rng.randbytes(4 * action))
            (m / "d" / name).write_bytes(expected[name][1])
        elif action < 3:
            expected[name] = (expected[name][0], rng.randbytes(len(expected[name][1])))
            (m / "d" / name).write_bytes(expected[name][1])
        elif action < 5 and expected[name][1]:
            expected[name] = (rng.choice(["f32", "i16"]), expected[name][1])
            set_type(m / "d" / name, dtype=expected[name][0])
        elif action < 7:
            del expected[name]
            (m / "d" / name).unlink()
        elif other not in expected:
            expected[other] = expected.pop(name)
            (m / "d" / name).rename(m / "d" / other)
        if step == 200:
            m.unmount()
            m = mount(source, options)
    (m / "d/last").write_bytes(b"1")
    expected["last"] = ("u8", b"1")
    assert len(expected) > 20
    shown, time = tensors_of(m), os.stat(m / "d/last").st_mtime_ns
    assert parts_in(m.meta("index.json")) == parts_in(index_of(source, reading))
    m.kill()
    os.utime("m.zt", (1, 1))
    run("verify", "m.zt")
    m = mount(source, reading)
    assert tensors_of(m) == shown
    assert {name[2:]: (dtype, data) for name, (dtype, _, data) in shown.items()} == expected
    assert os.stat(m / "d/last").st_mtime_ns >= time, "the tensor's fingerprint is wrong"
    if kind != "1.2":
        assert upstream.read("m.zt")["d"]["parts"] == expected
