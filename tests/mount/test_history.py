"""Earlier states: .history, -o state, log, revert, and what compact keeps."""

import errno
import json
import os
import shutil
import struct
from pathlib import Path

import cbor2
import numpy as np
import pytest
import safetensors.numpy
import ztensor

import samples
import upstream
from harness import (
    KIB,
    MIB,
    TOP,
    fails_with,
    names_in,
    refusal,
    run,
    set_type,
    sh,
    sha256,
    type_of,
    xattr,
)
from overlays import write_base

A, B, C = (samples.noise(MIB, seed) for seed in range(3))
STORED = TOP / "tests/stored/history"


def log(path="m.zt"):
    return json.loads(run("log", "--json", path).stdout)


def states(path="m.zt"):
    return [state["name"] for state in log(path)["states"]]


def cat(state, name, source="m.zt", options=""):
    return run("cat", source, name, "-o", f"state={state}{options}", text=False).stdout


def put(name, data, *flags):
    run("put", "m.zt", name, "-", *flags, input=data, text=False)


def size(path="m.zt"):
    return os.stat(path).st_size


@pytest.fixture
def container(mount, version):
    """States 1 (empty), "good" and 2 (a, b), and now a replaced and b removed."""
    m = mount("m.zt", f"create,zt={version}")
    (m / "a").write_bytes(A)
    (m / "b").write_bytes(B)
    set_type(m / "b", dtype="f32", shape="512,512")
    os.setxattr(m, "user.step", b"1")
    (m / ".history/good").mkdir()
    m.unmount()
    m = mount("m.zt", "-w")
    (m / "a").write_bytes(C)
    (m / "b").unlink()
    os.setxattr(m, "user.step", b"2")
    m.unmount()
    return Path("m.zt")


def test_each_state_is_a_read_only_tree_with_its_own_views(mount, container):
    m = mount(container, "-w")
    assert os.listdir(m) == ["a"] and os.listdir(m / ".history") == ["1", "good", "2"]
    good = m / ".history/good"
    assert os.listdir(m / ".history/1") == [] and xattr(good, "step") == "1"
    assert (good / "a").read_bytes() == A and type_of(good / "b") == ("f32", [512, 512])
    assert np.load(good / ".as/npy/b.npy").tobytes() == B
    assert safetensors.numpy.load_file(good / ".as/model.safetensors")["a"].tobytes() == A
    assert len(json.loads((good / ".meta/index.json").read_text())["tensors"]) == 2
    assert not (good / ".history").exists()

    before = sha256(container)
    for change in (
        lambda: (good / "a").write_bytes(b""),
        lambda: (good / "new").touch(),
        lambda: (good / "a").unlink(),
        lambda: (good / "a").chmod(0o600),
        lambda: os.rename(good / "a", m / "moved"),
        lambda: os.rename(m / "a", good / "moved"),
        lambda: set_type(good / "a", dtype="i8"),
    ):
        with fails_with(errno.EROFS):
            change()
    for name, code in {"good": errno.EEXIST, "7": errno.EINVAL, "a\nb": errno.EINVAL}.items():
        with fails_with(code):
            (m / ".history" / name).mkdir()
    m.unmount()
    assert sha256(container) == before


def test_ln_restores_without_copying_and_cp_restores_too(mount, container):
    before = size()
    m = mount(container, "-w")
    sh(f"cd {m}; ln .history/2/b b; ln -f .history/good/a a; rmdir .history/good .history/2")
    assert (m / "a").read_bytes() == A and type_of(m / "b") == ("f32", [512, 512])
    m.unmount()
    assert size() < before + 16 * KIB
    m = mount(container, "-w")
    sh(f"cd {m}; cp .history/3/a c")
    m.unmount()
    assert upstream.contents(container) == {"a": A, "b": B, "c": C}
    assert states() == ["1", "3", "4"]


def test_a_restored_tensor_never_overlaps_one_that_grows(mount):
    m = mount("m.zt", "create")
    (m / "log").write_bytes(A)
    sh(f"cd {m}; mkdir .history/s; ln .history/s/log same; printf 1 >>log; mkdir .history/t")
    sh(f"cd {m}; printf 2 >>log; ln .history/t/log shorter; printf 3 >>log")
    m.unmount()
    expected = {"same": A, "shorter": A + b"1", "log": A + b"123"}
    assert upstream.contents("m.zt") == expected
    run("compact", "m.zt")
    assert upstream.contents("m.zt") == expected and cat("t", "log") == A + b"1"


def test_appending_to_a_reverted_log_leaves_later_states_alone(mount):
    put("log", b"1111", "--dtype", "f32", "--shape", "-1")
    put("log", b"2222", "--append")
    run("revert", "m.zt")
    put("log", b"3333", "--append")
    assert cat("3", "log") == b"11112222" and upstream.contents("m.zt") == {"log": b"11113333"}


def test_naming_a_state_ends_filling_in_place(mount):
    m = mount("m.zt", "create")
    with open(m / "w", "wb", buffering=0) as file:
        file.truncate(2 * MIB)
        file.write(A)
        os.fsync(file.fileno())
        (m / ".history/half").mkdir()
        file.write(B)
        os.fsync(file.fileno())
    m.unmount()
    assert cat("half", "w") == A + bytes(MIB) and upstream.contents("m.zt") == {"w": A + B}


def test_log_says_what_changed_and_what_compact_frees(container):
    found = log()
    rows = [*found["states"], found["current"]]
    assert [(r["added"], r["changed"], r["removed"], r["own_bytes"]) for r in rows] == [
        (0, 0, 0, 0),
        (2, 0, 0, 2 * MIB),
        (0, 0, 0, 0),
        (0, 1, 1, MIB),
    ]
    assert (found["complete"], found["unused_bytes"]) == (True, 0)
    put("a", A)
    text, found, before = run("log", container).stdout, log(), size()
    assert [line.split()[0] for line in text.splitlines()[1:-1]] == [*states(), "(current)"]
    assert found["states"][-1]["own_bytes"] == MIB and "compact would free 2.1 MB" in text
    run("compact", container)
    assert before - size() == pytest.approx(found["reclaimable_bytes"], abs=4 * KIB)
    assert states() == ["good"] and log()["reclaimable_bytes"] == 0


def test_revert_goes_back_and_can_be_reverted(container):
    now, before = upstream.read(container), size()
    run("revert", container)
    assert upstream.contents(container) == {"a": A, "b": B}
    run("revert", container)
    assert upstream.read(container) == now and size() < before + 16 * KIB
    run("revert", container, "good")
    assert samples.manifest_of(container)["attributes"] == {"step": "1"}
    unchanged = sha256(container)
    assert "already" in run("revert", container, "good").stdout
    assert "no state 'bad'" in refusal("revert", container, "bad")
    assert sha256(container) == unchanged


def test_commands_and_mounts_read_a_state(mount, container):
    assert names_in(container, "state=good") == ["a", "b"] and cat("2", "b") == B
    run("verify", container, "-o", "state=good")
    run("convert", container, "old.zt", "-o", "state=good")
    assert upstream.contents("old.zt") == {"a": A, "b": B} and states("old.zt") == []
    assert (mount(container, "state=good") / "b").read_bytes() == B
    assert "no state '9'" in refusal("ls", container, "-o", "state=9")
    samples.with_names("other.safetensors", ["w"])
    assert "zTensor" in refusal("ls", "other.safetensors", "-o", "state=1")
    assert "zTensor" in refusal("log", "other.safetensors")
    assert "no earlier state" in refusal("revert", "old.zt")


def test_a_mirror_and_a_subdirectory_show_the_states_too(mount, container):
    os.mkdir("folder")
    shutil.copy(container, "folder")
    assert (mount("folder") / "m.zt/.history/good/b").read_bytes() == B
    put("d/w", b"1")
    m = mount(container, "rw,subdir=d")
    (m / "w").unlink()
    assert os.listdir(m / ".history/good") == [] and os.listdir(m / ".history/4") == ["w"]
    os.link(m / ".history/4/w", m / "back")
    m.unmount()
    assert upstream.contents(container) == {"a": C, "d/back": b"1"}


def test_compact_stores_equal_tensors_once_but_compares_them():
    same_digest = {"dtype": "u8", "digest": "unknown:00"}
    blobs = [A, A, B, C, C]
    parts = [same_digest] * 3 + [{"dtype": "u8"}] * 2
    objects = {
        name: {
            "shape": [MIB],
            "layout": "dense",
            "parts": {"data": part | {"blob": [4096 + number * MIB, MIB]}},
        }
        for number, (name, part) in enumerate(zip("abcde", parts, strict=True))
    }
    samples.write_zt2("m.zt", {"objects": objects}, [b"".join(blobs)])
    run("compact", "m.zt")
    assert 3 * MIB < size() < 3 * MIB + 16 * KIB
    found = upstream.read("m.zt", verify=False)
    assert [found[name]["parts"]["data"][1] for name in "abcde"] == blobs


def test_compact_keeps_the_base_of_a_delta_that_no_state_has(mount):
    values = np.frombuffer(A, "u4").copy()
    versions = []
    for number in range(3):
        values[number::100] += 1
        versions.append(values.tobytes())
        safetensors.numpy.save_file({"w": values}, "step.safetensors")
        run("commit", "m.zt", "step.safetensors", "--name", f"s{number}", "-o", "delta")
    m = mount("m.zt", "-w")
    sh(f"cd {m}; rmdir .history/s0; ln .history/s1/w earlier")
    m.unmount()
    run("compact", "m.zt")
    assert states() == ["s1", "s2"] and size() < 1.2 * MIB
    assert [cat(state, "w") for state in states()] == versions[1:]
    assert (mount("m.zt") / "earlier").read_bytes() == versions[1]


def test_compact_refuses_to_lose_a_damaged_named_state(container):
    whole = container.read_bytes()
    links = [at for at in range(len(whole) - 4, 0, -1) if whole.startswith(b"dgood", at)]
    for offset, words in {whole.index(B[:64]): "state 'good'", links[0]: "damaged"}.items():
        container.write_bytes(whole)
        samples.flip_byte(container, offset)
        before = sha256(container)
        assert words in refusal("compact", container) and sha256(container) == before
    assert "damaged" in run("log", container, status=1).stderr


def test_an_automatic_state_costs_one_manifest_and_mounting_reads_none(mount):
    samples.with_names("base.safetensors", [f"tensor {number}" for number in range(300)])
    run("convert", "base.safetensors", "m.zt")
    sizes, lengths, read = [], [], []
    for number in range(12):
        m = mount("m.zt", "-w")
        read.append(m.io_count("rchar"))
        os.setxattr(m, "user.step", b"%02d" % number)
        m.unmount()
        sizes.append(size())
        lengths.append(len(cbor2.dumps(samples.manifest_of("m.zt"))))
    assert lengths[-1] < lengths[1] + 16 and sizes[-1] - sizes[-2] <= lengths[-1] + 4 * KIB
    assert read[-1] - read[1] < lengths[-1]
    assert states() == [str(number + 1) for number in range(12)]


def test_a_mount_that_was_killed_is_a_state_too(mount, container):
    m = mount(container, "-w")
    (m / "new").write_bytes(b"new")
    (m / ".history/named").mkdir()
    m.kill()
    assert states() == ["1", "good", "2", "3", "named"]
    put("big", bytes(20 * MIB))
    assert names_in(container, "state=4") == names_in(container, "state=named") == ["a", "new"]
    assert cat("good", "b") == B


@pytest.mark.parametrize("ending", ["unmount", "reader", "kill"])
@pytest.mark.long(when=lambda create, ending, **_: create != "" and ending != "unmount")
def test_what_a_mount_drops_again_is_wiped_or_counted(mount, create, ending):
    secret = b"PRIVATE" + samples.noise(100 * KIB)
    m = mount("m.zt", create)
    for name in ("named", "in a state that goes"):
        (m / name).write_bytes(B if name == "named" else secret)
        (m / ".history" / name).mkdir()
        (m / name).unlink()
    (m / ".history/in a state that goes").rmdir()
    (m / "replaced").write_bytes(secret[:50])
    (m / "replaced").write_bytes(b"kept")
    with open("m.zt" if ending == "reader" else "/dev/null"):
        m.kill() if ending == "kill" else m.unmount()
    is_wiped = ending == "unmount"
    assert (secret[7:50] not in Path("m.zt").read_bytes()) == is_wiped
    assert (log()["unused_bytes"] >= 100 * KIB) != is_wiped
    assert cat("named", "named") == B and upstream.contents("m.zt") == {"replaced": b"kept"}
    run("compact", "m.zt")
    assert secret[7:50] not in Path("m.zt").read_bytes() and log()["unused_bytes"] == 0


def test_rows_of_a_removed_log_are_wiped_too(mount):
    put("log", b"1111", "--dtype", "f32", "--shape", "-1")
    m = mount("m.zt", "-w")
    sh(f"cd {m}; printf PRIVATE! >>log; rm log")
    m.unmount()
    assert b"PRIVATE" not in Path("m.zt").read_bytes() and cat("2", "log") == b"1111"


def test_states_outlast_appends_by_upstream(mount):
    put("a", A)
    m = mount("m.zt", "-w")
    (m / ".history/good").mkdir()
    (m / "a").unlink()
    m.unmount()
    for name in ("guest", "another"):
        with ztensor.Writer("m.zt", canonical=False, append=True) as writer:
            writer.add(name, b"1", shape=[1], dtype="u8")
    assert states() == ["1", "2", "good"]
    put("b", B)
    assert names_in("m.zt", "state=3") == ["another", "guest"]
    run("compact", "m.zt")
    assert states() == ["good"] and cat("good", "a") == A


def test_states_are_said_to_be_gone_after_a_compact_that_knew_none(mount):
    """The sample was compacted by a release that copied the key of the history blindly."""
    shutil.copy(STORED / "rewritten.zt", "m.zt")
    for _ in range(2):
        assert (log()["gone"], log()["complete"]) == (["2", "second"], False)
        assert "gone: '2', 'second'" in run("log", "m.zt").stderr
        assert "is gone" in refusal("ls", "m.zt", "-o", "state=second")
        assert "gone" in refusal("revert", "m.zt", "first")
        assert "second" not in os.listdir(mount("m.zt") / ".history")
        put("new", os.urandom(8))
    assert states() == ["3", "4"] and "gone" in run("compact", "m.zt").stderr
    assert log()["complete"]


@pytest.mark.parametrize("name", ["version-2.zt", "version-1.2.zt"])
def test_stored_histories_open(name):
    path = STORED / name
    assert states(path) == ["first", "2", "second"]
    assert [cat(state, "w", path) for state in states(path)] == [b"one", b"one", b"two"]
    assert upstream.contents(path) == {"w": b"three"}


def test_the_manual_is_enough_to_find_the_states():
    content = (STORED / "version-2.zt").read_bytes()
    offset, length = struct.unpack("<QQ", content[-40:-24])
    link, found = cbor2.loads(content[offset : offset + length])["tensormount.history"], {}
    while link:
        for state in link.get("states", []):
            offset, length, _ = state["manifest"]
            found.setdefault(state["name"], cbor2.loads(content[offset : offset + length]))
        for name in link.get("removed", []):
            found.setdefault(name, None)
        offset, length, _ = link.get("earlier", [0, 0, 0])
        link = length and cbor2.loads(content[offset : offset + length])
    assert sorted(name for name in found if found[name]) == ["2", "first", "second"]
    offset, length = found["second"]["objects"]["w"]["parts"]["data"]["blob"]
    assert content[offset : offset + length] == b"two"


def test_an_overlay_has_states_even_after_its_base_has_moved(mount):
    write_base({"a": A * 9, "b": B})
    m = mount("base.safetensors", "overlay=m.zt")
    sh(f"cd {m}; mv a renamed; printf X | dd of=b conv=notrunc; mkdir .history/s; rm renamed b")
    m.unmount()
    shutil.copy("base.safetensors", "moved.safetensors")
    assert cat("s", "renamed", "moved.safetensors", ",overlay=m.zt") == A * 9
    m = mount("moved.safetensors", "overlay=m.zt")
    assert os.listdir(m / ".history") == ["1", "s"] and (m / ".history/1/b").read_bytes() == B
    sh(f"cd {m}; ln .history/s/renamed again; ln .history/s/b b; rmdir .history/s")
    assert (m / "b").read_bytes() == b"X" + B[1:]
    m.unmount()
    assert size() < 100 * KIB

    def contents():
        m = mount("moved.safetensors", "overlay=m.zt,ro")
        return {path.name: path.read_bytes() for path in m.path.iterdir()}

    assert contents() == {"again": A * 9, "b": b"X" + B[1:]}
    run("revert", "m.zt", "1")
    assert contents() == {"a": A * 9, "b": B}
    assert [log()["current"][key] for key in ("added", "changed", "removed")] == [1, 0, 2]


def test_a_state_of_an_overlay_is_not_shown_on_another_base(mount):
    write_base({"a": b"old", "b": b"1"})
    write_base({"a": b"new", "b": b"1"}, "new.safetensors")
    m = mount("base.safetensors", "overlay=m.zt")
    sh(f"cd {m}; rm b; mkdir .history/s")
    m.unmount()
    m = mount("new.safetensors", "overlay=m.zt,rebase")
    with fails_with(errno.EIO):
        os.listdir(m / ".history/s")
    m.unmount()
    assert "base" in refusal("ls", "new.safetensors", "-o", "overlay=m.zt,state=s")
    assert cat("s", "a", "base.safetensors", ",overlay=m.zt") == b"old"
