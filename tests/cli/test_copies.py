"""The copies that compact and repair make of a container's bytes."""

import os
import tempfile
from pathlib import Path

import pytest

import samples
import upstream
from harness import MIB, run


def test_compact_keeps_holes_and_the_bytes_around_them(mount):
    data = samples.weights(MIB)
    m = mount("m.zt", "create")
    (m / "dead").write_bytes(data)
    with open(m / "sparse", "wb") as file:
        file.write(data)
        file.seek(20 * MIB)
        file.write(data)
        file.truncate(40 * MIB)
    (m / "dead").unlink()
    m.unmount()
    run("compact", "m.zt")
    assert os.stat("m.zt").st_blocks * 512 < 3 * MIB
    assert upstream.contents(Path("m.zt")) == {"sparse": 2 * (data + bytes(19 * MIB))}


def test_repair_saves_its_cut_beside_a_link_to_another_filesystem(mount):
    if os.stat("/dev/shm").st_dev == os.stat(".").st_dev:
        pytest.skip("needs two filesystems")
    m = mount("whole.zt", "create")
    (m / "w").write_bytes(b"1234")
    m.unmount()
    whole, torn = Path("whole.zt").read_bytes(), samples.weights(MIB)
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as elsewhere:
        Path(elsewhere.name).write_bytes(whole + torn)
        os.symlink(elsewhere.name, "m.zt")
        run("repair", "m.zt")
        assert (Path("m.zt").read_bytes(), Path("m.zt.cut").read_bytes()) == (whole, torn)
