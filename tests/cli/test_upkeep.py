"""repair and compact."""

import os
from pathlib import Path

import pytest
import ztensor

import samples
import upstream
from harness import MIB, refusal, run, sh, sha256

DATA = samples.weights(MIB)


@pytest.fixture
def container(mount, create):
    m = mount("m.zt", create)
    (m / "first").write_bytes(DATA)
    m.unmount()
    return Path("m.zt")


def test_repair_cuts_a_torn_append_and_keeps_it(mount, container, create):
    whole = container.read_bytes()
    # The torn tensor is itself a container, whose footer must not be taken for ours.
    m = mount("inner.zt", create)
    (m / "inner").write_bytes(b"1234")
    m.unmount()
    torn = bytes(-len(whole) % 4096) + Path("inner.zt").read_bytes() + b"and more"

    for cut in ("m.zt.cut", "m.zt.cut2"):
        container.write_bytes(whole + torn)
        assert "tensormount repair" in refusal("ls", container)
        assert "tensormount repair" in refusal("-w", container, m.path)
        assert container.read_bytes() == whole + torn
        assert cut in run("repair", container).stdout
        assert (container.read_bytes(), Path(cut).read_bytes()) == (whole, torn)
    assert "nothing to repair" in run("repair", container).stdout


@pytest.mark.parametrize("lost", ["blob", "footer"])
def test_repair_goes_back_to_the_last_sync(mount, container, lost):
    m = mount(container, "-w")
    sh(f"cd {m}; printf 1 >a; sync a; printf 2 >b; sync b; printf 3 >c; sync c; printf unsynced >d")
    m.kill()
    content = container.read_bytes()
    unsynced = content.index(b"unsynced", MIB // 2)
    samples.flip_byte(container, unsynced if lost == "blob" else len(content) - 1)
    assert "tensormount repair" in refusal("ls", container)
    run("repair", container)
    assert upstream.contents(container) == {"first": DATA, "a": b"1", "b": b"2", "c": b"3"}


def test_repair_leaves_alone_what_it_cannot_help(mount):
    Path("half.zt").write_bytes(samples.MAGIC_2 + DATA)
    samples.write_zt2("odd.zt", {"objects": {"w": {}}})
    samples.with_names("other", ["w"])
    for name, words in {
        "half.zt": "no earlier",
        "odd.zt": "not torn",
        "other": "only zTensor",
    }.items():
        before = sha256(name)
        assert words in refusal("repair", name)
        assert sha256(name) == before
    assert len(os.listdir()) == 3


def test_compact_reclaims_what_replacing_left(mount, container, create):
    small = container.stat().st_size
    m = mount(container, create)
    for number in range(50):
        (m / "first").write_bytes(DATA[number:] + DATA[:number])
    sh(f"cd {m}; ln first tied; touch empty")
    dead = m.meta("counters.json")["dead_bytes"]
    m.unmount()
    large, expected = container.stat().st_size, upstream.read(container)
    assert large < 52 * small

    container.chmod(0o640)
    os.setxattr(container, "user.of the file", b"kept")
    os.symlink(container, "link")
    run("compact", "link")
    assert upstream.read(container) == expected
    assert container.stat().st_size == pytest.approx(small, abs=8192)
    assert container.stat().st_size == pytest.approx(large - dead, abs=8192)
    assert os.path.islink("link") and container.stat().st_mode & 0o777 == 0o640
    assert os.getxattr(container, "user.of the file") == b"kept"
    assert mount(container).meta("counters.json")["dead_bytes"] == 0
    assert not list(Path().glob(".*"))


def test_compact_leaves_a_canonical_file_as_it_is(mount):
    with ztensor.Writer("m.zt") as writer:
        for name, data in {"a": DATA, "b": b"1234", "c": DATA}.items():
            writer.add(name, data, [len(data)], "u8")
    before = sha256("m.zt")
    run("compact", "m.zt")
    assert sha256("m.zt") == before
