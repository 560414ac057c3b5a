"""In a large model, a change is a record behind the manifest until that is next written."""

import lzma
import os
import shutil
import struct
from pathlib import Path

import cbor2
import pytest
import xxhash
import ztensor

import samples
import upstream
from harness import MIB, names_in, run, tensors_of, type_of, wait_until, xattr

STORED = Path(__file__).parent.parent / "stored"
# The samples were left by a kill. These are their tensors without and with the records.
BEFORE = {
    name: name.encode() for name in ["kept", "moved", "deleted", "rewritten", "first", "second"]
}
AFTER = {name: BEFORE[name] for name in ("kept", "first", "second")} | {
    "moved here": b"moved",
    "rewritten": b"again",
    "new": b"1234" * 3,
}


def killed(name):
    Path("m.zt").write_bytes(lzma.decompress((STORED / f"records/{name}.zt.xz").read_bytes()))
    return "m.zt"


def contents(m):
    return {name: data for name, (_, _, data) in tensors_of(m).items()}


def assert_shows_the_records(m):
    assert {name: data for name, data in contents(m).items() if name in BEFORE | AFTER} == AFTER
    assert type_of(m / "new") == ("f32", [3]) and (m / "kept").stat().st_mtime == 1e9
    assert xattr(m, "note") == "last" and not (m / ".meta/attrs/0").exists()


def large_model(version="2"):
    entries = [(f"d/t{i}", "U8", [1], b"x") for i in range(4200)]
    samples.write_safetensors("base.safetensors", entries)
    run("convert", "base.safetensors", "m.zt", "-o", f"zt={version}")
    return "m.zt"


def test_readers_see_the_records_and_upstream_the_manifest(mount, version):
    before = Path(killed(version)).read_bytes()
    assert_shows_the_records(mount("m.zt"))
    assert run("cat", "m.zt", "new").stdout == "1234" * 3
    assert run("verify", "m.zt").stderr == ""
    run("convert", "m.zt", "out.zt")
    assert upstream.contents("out.zt") == AFTER
    assert upstream.contents("m.zt") == BEFORE
    assert Path("m.zt").read_bytes() == before


@pytest.mark.parametrize("writer", ["repair", "compact", "mount", "edit"])
def test_a_writer_makes_the_records_part_of_the_manifest(mount, version, writer):
    killed(version)
    if writer == "mount":
        m = mount("m.zt", "-w")
        wait_until(lambda: "new" in samples.manifest_of("m.zt")["objects"])
        m.kill()
    elif writer == "edit":
        m = mount("m.zt", "-w")
        (m / "more").write_bytes(bytes(MIB))
        (m / "more").unlink()
        m.unmount()
        assert_shows_the_records(mount("m.zt", "state=3"))
    else:
        output = run(writer, "m.zt").stdout
        assert writer == "compact" or "now has the last 8 changes" in output
        assert Path("m.zt").stat().st_size < MIB
    assert upstream.contents("m.zt") == AFTER
    assert_shows_the_records(mount("m.zt"))


def test_the_records_of_an_overlay(mount):
    shutil.copy(STORED / "base.safetensors", ".")
    options = f"ro,overlay={killed('overlay')}"
    m = mount("base.safetensors", options)
    assert_shows_the_records(m)
    shown = contents(m)
    assert "now has the last" in run("repair", "m.zt").stdout
    assert upstream.contents("m.zt") == AFTER
    m = mount("base.safetensors", options)
    assert_shows_the_records(m)
    assert contents(m) == shown


def test_records_count_up_to_the_first_that_is_not_whole(mount, version):
    data = bytearray(Path(killed(version)).read_bytes())
    data[data.rindex(b"moved here")] ^= 1
    Path("m.zt").write_bytes(data)
    assert contents(mount("m.zt")) == BEFORE | {"new": AFTER["new"]}


def test_a_record_whose_blob_did_not_reach_the_disk_needs_repair(version):
    data = Path(killed(version)).read_bytes()
    Path("m.zt").write_bytes(data.replace(AFTER["new"], bytes(12)))
    assert "tensormount repair" in run("ls", "m.zt", status=1).stderr
    run("repair", "m.zt")
    assert upstream.contents("m.zt") == BEFORE


def test_repair_keeps_the_records_before_a_torn_end(version):
    with open(killed(version), "ab") as file:
        file.write(b"\xff" * 5000)
    assert "cut back" in run("repair", "m.zt").stdout
    assert upstream.contents("m.zt") == AFTER


def test_records_that_upstream_has_overtaken_are_reported(mount):
    with ztensor.Writer(killed("2"), canonical=False, append=True) as writer:
        writer.add("theirs", bytes(2), shape=[2], dtype="u8")
    assert "the last 8 changes of a killed mount are lost" in run("ls", "m.zt").stderr
    m = mount("m.zt", "-w")
    assert contents(m) == BEFORE | {"theirs": bytes(2)}
    (m / "ours").write_bytes(b"1")
    m.unmount()
    assert run("ls", "m.zt").stderr == ""


@pytest.mark.parametrize("keeps_journal", [False, True])
def test_a_writer_that_copies_unknown_keys_gets_no_records_replayed(keeps_journal):
    manifest = samples.manifest_of(killed("2"))
    del manifest["objects"]["first"]
    if not keeps_journal:
        del manifest["tensormount.journal"]
    encoded, size = cbor2.dumps(manifest, canonical=True), Path("m.zt").stat().st_size
    footer = struct.pack("<QQQQ", size, len(encoded), xxhash.xxh3_64_intdigest(encoded), 2)
    with open("m.zt", "ab") as file:
        file.write(encoded + footer + samples.MAGIC_2)
    assert "may be lost" in run("ls", "m.zt").stderr
    assert set(names_in("m.zt")) == set(BEFORE) - {"first"}


def test_a_follower_sees_records_that_no_manifest_follows(mount, version):
    data = Path(killed(version)).read_bytes()
    at = data.rindex(b"moved here")
    with open("m.zt", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"\0", at)
        m = mount("m.zt", "follow")
        assert (m / "moved").exists()
        os.pwrite(file.fileno(), data[at : at + 1], at)
    wait_until(lambda: (m / "moved here").exists())


@pytest.mark.parametrize("kind", ["2", "1.2", "overlay"])
def test_every_change_survives_a_kill(mount, kind):
    source, options, edit = large_model("1.2" if kind == "1.2" else "2"), "", "-w"
    names = [f"e/t{i}" for i in range(4200)]
    if kind == "overlay":
        source, options, edit = "base.safetensors", "overlay=o.zt", "rw,overlay=o.zt"
    m = mount(source, edit)
    os.rename(m / "d", m / "e")
    expected = {}
    for number in range(3):
        # The long one outgrows the room for data, so the slots move with their records.
        for name, data in [
            ("a", b"a"),
            ("long", bytes(20 * MIB) if number == 1 else b""),
            ("b", b"b"),
        ]:
            (m / f"{name}{number}").write_bytes(data)
            expected[f"{name}{number}"] = data
        (m / names.pop()).unlink()
        m.kill()
        assert set(names_in(source, options)) == {*names, *expected}
        m = mount(source, edit)
    assert {name: (m / name).read_bytes() for name in expected} == expected


def test_a_change_to_a_large_model_writes_little(mount):
    m = mount(large_model(), "-w")
    manifest_size = struct.unpack("<Q", Path("m.zt").read_bytes()[-32:-24])[0]
    (m / "first").write_bytes(b"1")
    before = m.bytes_written()
    for number in range(500):
        os.rename(m / f"d/t{number}", m / f"u{number}")
    assert m.bytes_written() - before < 50 * manifest_size
