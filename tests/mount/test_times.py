"""The mtimes that a container or an overlay keeps, as make and rsync see them."""

import os
import time
from pathlib import Path

import pytest
import ztensor

import samples
import upstream
from harness import run, set_type, sh

LONG_AGO = 10**18
NAMES = [f"layer{number // 10}/w{number % 10}" for number in range(100)]
VIEWS = [".as/model.safetensors", ".meta/index.json"]


def write_base(path="base.safetensors", first=0):
    entries = [(name, "U8", [4], bytes([first + i]) * 4) for i, name in enumerate(NAMES)]
    os.utime(samples.write_safetensors(path, entries), ns=(LONG_AGO, LONG_AGO))


@pytest.fixture(params=["2", "1.2", "overlay"])
def opener(request, mount):
    """Mounts 100 tensors of one size, in a container or under an overlay, whose file is m.zt."""
    write_base()
    if request.param == "overlay":
        mount("base.safetensors", "overlay=m.zt").unmount()
        return lambda options: mount("base.safetensors", f"overlay=m.zt,{options}")
    run("convert", "base.safetensors", "m.zt", "-o", f"zt={request.param}")
    os.utime("m.zt", ns=(LONG_AGO, LONG_AGO))
    return lambda options: mount("m.zt", options)


def mtime(path):
    return os.stat(path).st_mtime_ns


def times_of(m, names=NAMES):
    return {name: mtime(m / name) for name in names}


def changed(before, after):
    return sorted(name for name in before if before[name] != after[name])


def overwrite(path, data=b"edit"):
    with open(path, "r+b") as file:
        file.write(data)


def rsync(source, target, options="-aX"):
    """The files that it copies."""
    lines = sh(f"rsync {options} --out-format='%i %n' {source}/ {target}/").stdout.splitlines()
    return [line.split()[1] for line in lines if line.startswith(">")]


def test_rsync_copies_only_the_tensor_that_was_edited(opener):
    m = opener("rw")
    assert sorted(rsync(m, "copy")) == NAMES
    assert len(rsync(m / ".as/npy", "npy", "-a")) == 100
    overwrite(m / NAMES[42])
    m.unmount()
    m = opener("ro")
    assert sh(f"rsync -aXi {m}/ copy/").stdout.split()[1::2] == [NAMES[42]]
    assert Path("copy", NAMES[42]).read_bytes() == b"edit"
    assert rsync(m / ".as/npy", "npy", "-a") == [NAMES[42] + ".npy"]


@pytest.mark.parametrize("end", ["unmount", "kill", "compact"])
def test_a_time_follows_bytes_and_type_and_outlasts_the_mount(opener, end):
    m = opener("rw")
    first, started = times_of(m), time.time_ns()
    overwrite(m / NAMES[0])
    set_type(m / NAMES[1], dtype="i8")
    set_type(m / NAMES[2], shape="2,2")
    os.utime(m / NAMES[3], ns=(0, -1_500_000_001))
    set_type(m / NAMES[4], dtype="u8", shape="-1")
    os.setxattr(m / NAMES[5], "user.note", b"no change to the file")
    os.chmod(m / NAMES[6], 0o600)
    edited, views = times_of(m), times_of(m, VIEWS)
    assert changed(first, edited) == NAMES[:4]
    assert all(started < edited[name] < time.time_ns() for name in NAMES[:3])
    assert edited[NAMES[3]] == -1_500_000_001
    m.kill() if end == "kill" else m.unmount()
    if end == "compact":
        run("compact", "m.zt")
    os.utime("m.zt")
    m = opener("ro")
    assert (times_of(m), times_of(m, VIEWS)) == (edited, views)
    assert {name: mtime(m / f".as/npy/{name}.npy") for name in NAMES} == edited
    upstream.read("m.zt")


def test_a_view_has_the_time_of_the_latest_change(opener):
    m = opener("rw")
    assert set(times_of(m, VIEWS).values()) == {LONG_AGO}
    overwrite(m / NAMES[7])
    assert set(times_of(m, VIEWS).values()) == {mtime(m / NAMES[7])}
    Path("old").write_bytes(b"old!")
    os.utime("old", (5, 5))
    for command in (
        f"rm {NAMES[0]}",
        f"mv {NAMES[7]} moved",
        "setfattr -n user.note -v 1 .",
        "setfattr -n user.note -v 1 moved",
        f"cp -p {Path('old').absolute()} moved",
    ):
        before = mtime(m / VIEWS[0])
        sh(f"cd {m}; {command}")
        views = times_of(m, VIEWS)
        assert min(views.values()) > before, command
        m.unmount()
        m = opener("rw")
        assert times_of(m, VIEWS) == views
    assert mtime(m / "layer0") > LONG_AGO


def test_a_view_of_a_directory_follows_only_its_own_tensors(opener):
    views = ["layer1/.as/model.bin", "layer2/.as/model.bin", "layer2/.as/hf/model.safetensors"]
    m = opener("rw")
    overwrite(m / "layer1/w0")
    expected = dict.fromkeys(views, LONG_AGO) | {views[0]: mtime(m / "layer1/w0")}
    assert times_of(m, views) == expected
    m.unmount()
    m = opener("rw")
    assert times_of(m, views) == expected
    os.utime(m / "layer1/w0", (5, 5))
    assert mtime(m / views[0]) == expected[views[0]]


def test_side_files_keep_their_times(opener):
    files = [".as/hf/README.md", ".as/hf/notes.txt"]
    m = opener("rw")
    for name in files:
        (m / name).write_text("one")
    before = times_of(m, files)
    m.unmount()
    m = opener("rw")
    (m / files[0]).write_text("two")
    after = times_of(m, files)
    assert changed(before, after) == files[:1]
    m.unmount()
    assert times_of(opener("ro"), files) == after


def test_make_rebuilds_only_what_depends_on_the_edit(opener):
    Path("Makefile").write_text(
        "all: 1.out 2.out model.out\n"
        "%.out: $(M)/layer0/w% ; @cp $< $@; echo $@\n"
        "model.out: $(M)/.as/model.safetensors ; @cp -f $< $@; echo $@\n"
    )
    m = opener("rw")
    assert sh(f"make -s M={m}").stdout.split() == ["1.out", "2.out", "model.out"]
    overwrite(m / "layer0/w2")
    m.unmount()
    m = opener("ro")
    assert sh(f"make -s M={m}").stdout.split() == ["2.out", "model.out"]
    assert sh(f"make -s M={m}").stdout == ""


def test_a_rename_keeps_a_time_unless_others_may_have_the_same(opener):
    m = opener("rw")
    overwrite(m / NAMES[0])
    own = mtime(m / NAMES[0])
    m.unmount()
    m = opener("rw")
    before = times_of(m)
    sh(f"cd {m}; ln {NAMES[0]} link; mv {NAMES[0]} t; mv t {NAMES[0]}")
    sh(f"cd {m}; mv layer1 t; mv layer2 layer1; mv t layer2")
    after = times_of(m)
    assert changed(before, after) == NAMES[10:30]
    m.unmount()
    m = opener("ro")
    assert (times_of(m), mtime(m / "link")) == (after, own)


@pytest.mark.parametrize("command", ["cp -a {}/. {}", "rsync -aX {}/ {}", "rsync -a {}/ {}"])
def test_a_copy_into_a_mount_keeps_times(mount, create, command):
    source = mount("source.zt", "create")
    target = mount("m.zt", create)
    for m, data in ((source, b"1234"), (target, b"....")):
        (m / "both").write_bytes(data)
        set_type(m / "both", dtype="f32")
    sh(f"cd {source}; printf 12 >typed; touch empty")
    for name in ("typed", "empty"):
        set_type(source / name, dtype="i16")
    expected = {"both": 1, "typed": 2 * 10**9, "empty": 3 * 10**9}
    for name, moment in expected.items():
        os.utime(source / name, ns=(0, moment))
    sh(command.format(source, target))
    target.unmount()
    assert times_of(mount("m.zt"), expected) == expected


def test_a_subdir_keeps_the_times_of_what_it_hides(opener):
    m = opener("rw,subdir=layer3")
    overwrite(m / "w0")
    m.unmount()
    assert changed(dict.fromkeys(NAMES, LONG_AGO), times_of(opener("ro"))) == ["layer3/w0"]


def test_a_tensor_of_several_parts_has_one_time(opener):
    paths = ["pair", "pair/a", "pair/b", ".as/model.gguf"]
    m = opener("rw")
    sh(f"cd {m}; mkdir pair; printf 1 >pair/a; printf 2 >pair/b")
    set_type(m / "pair", shape="1", layout="test.pair/1")
    seen = [mtime(m / "pair")]
    for edit in ("printf 3 >pair/a", "setfattr -n user.tensor.shape -v 2 pair"):
        sh(f"cd {m}; {edit}")
        seen.append(mtime(m / "pair"))
        m.unmount()
        m = opener("rw")
        assert set(times_of(m, paths).values()) == {seen[-1]}
    assert seen == sorted(set(seen))


def plain(place, digest=None):
    part = {"dtype": "u8", "blob": [4096 * place, 4]} | ({"digest": digest} if digest else {})
    return {"shape": [4], "layout": "dense", "parts": {"data": part}}


def test_a_time_counts_only_for_the_tensor_that_it_was_recorded_for(mount):
    names = ["kept", "bytes", "moved", "type", "shape"]
    objects = {name: plain(1) for name in names} | {"bytes": plain(1, "other:01")}
    os.utime(samples.write_zt2("m.zt", {"objects": objects}, [b"1234"]), ns=(0, LONG_AGO))
    m = mount("m.zt", "rw")
    os.setxattr(m, "user.note", b"1")
    before = times_of(m, names + VIEWS)
    m.unmount()

    # As a writer that copies the keys that it does not know.
    manifest = samples.manifest_of("m.zt")
    manifest["objects"] |= {"bytes": plain(2, "other:02"), "moved": plain(2)}
    manifest["objects"]["type"]["parts"]["data"]["dtype"] = "i8"
    manifest["objects"]["shape"]["shape"] = [2, 2]
    samples.write_zt2("m.zt", manifest, [b"1234", b"5678"])
    after = times_of(mount("m.zt"), names + VIEWS)
    assert after == dict.fromkeys(before, mtime("m.zt")) | {"kept": LONG_AGO}


def test_compact_keeps_the_times_of_tensors_without_digests(mount):
    objects = {"gone": plain(1), "kept": plain(2)}
    os.utime(samples.write_zt2("m.zt", {"objects": objects}, [b"1234", b"5678"]), ns=(0, LONG_AGO))
    m = mount("m.zt", "rw")
    os.unlink(m / "gone")
    m.unmount()
    run("compact", "m.zt")
    assert mtime(mount("m.zt") / "kept") == LONG_AGO


@pytest.mark.parametrize("status", [1, "text", b"", bytes(41), b"\xff" * 88, {"a": 1}])
def test_a_damaged_status_is_ignored(mount, status):
    manifest = {"objects": {"w": plain(1)}, "tensormount.status": status}
    os.utime(samples.write_zt2("m.zt", manifest, [b"1234"]), ns=(0, LONG_AGO))
    m = mount("m.zt", "rw")
    (m / "new").write_bytes(b"1")
    m.unmount()
    assert upstream.contents("m.zt") == {"w": b"1234", "new": b"1"}
    assert mtime(mount("m.zt") / "w") == LONG_AGO


def test_after_an_append_by_upstream_every_tensor_has_the_time_of_the_file(mount):
    m = mount("m.zt", "create")
    (m / "w").write_bytes(b"1")
    os.utime(m / "w", (5, 5))
    m.unmount()
    with ztensor.Writer("m.zt", canonical=False, append=True) as writer:
        writer.add("guest", b"1", shape=[1], dtype="u8")
    assert set(times_of(mount("m.zt"), ["w", "guest", *VIEWS]).values()) == {mtime("m.zt")}


def test_a_rebase_changes_the_times_of_all_that_comes_from_the_base(mount):
    write_base()
    write_base("other.safetensors", first=1)
    os.utime("other.safetensors", (5, 5))
    names = ["own", "moved", NAMES[1], *VIEWS]
    m = mount("base.safetensors", "overlay=m.zt")
    sh(f"cd {m}; printf 1 >own; mv {NAMES[0]} moved")
    before = times_of(m, names)
    m.unmount()
    m = mount("other.safetensors", "overlay=m.zt,rebase")
    after = times_of(m, names)
    assert changed(before, after) == sorted(names[1:])
    m.unmount()
    assert times_of(mount("other.safetensors", "overlay=m.zt,ro"), names) == after
