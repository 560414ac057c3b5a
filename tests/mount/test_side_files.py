"""Side files in a zTensor file or an overlay, and editing a folder's model through .as/hf."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import ztensor

import folders
import samples
import upstream
from folders import INDEX, SIDE_FILES, assert_equal, layers
from harness import TOP, fails_with, index_of, names_in, run, sh, xattr

TENSORS = layers(8)
SHARDS = [f"model-0000{i}-of-00004.safetensors" for i in range(1, 5)]


@pytest.fixture
def original():
    return folders.read(folders.write("m", SIDE_FILES | folders.sharded(TENSORS, 4)))


def side_files_in(view):
    return {name: data for name, data in folders.read(view).items() if ".safetensors" not in name}


def test_an_overlay_remakes_only_the_shards_that_it_changes(mount, original):
    m = mount("m", "overlay=edits.zt")
    view, expected = m / ".as/hf", dict(TENSORS)
    before = (view / SHARDS[2]).stat()
    expected["layers.0.w"] = np.ones((100, 10), "f4")
    expected["layers.0.w"].tofile(m / "layers.0.w")
    for name in "layers.6.w", "layers.7.w":
        (m / name).unlink()
        del expected[name]
    sh(f"sed -i s/Tiny/Small/ {view}/config.json")
    after = (view / SHARDS[2]).stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    found = folders.read(view)
    m.unmount()

    for again in mount("m", "overlay=edits.zt,ro") / ".as/hf", Path("out"):
        if again.name == "out":
            run("convert", "m", "out/", "-o", "overlay=edits.zt")
        assert folders.read(again) == found
        assert_equal(folders.load(again), expected)
    changed = {name for name in original if found.get(name) != original[name]}
    assert changed == {SHARDS[0], SHARDS[3], INDEX, "config.json"} and SHARDS[3] not in found
    assert found["config.json"] == folders.CONFIG.replace(b"Tiny", b"Small")
    assert folders.read("m") == original


def test_a_new_tensor_leaves_the_shards_alone_and_a_rename_stays_in_its_own(mount, original):
    m = mount("m", "overlay=edits.zt")
    view = m / ".as/hf"
    np.save(m / ".as/npy/head.npy", TENSORS["layers.1.w"])
    assert [(view / name).read_bytes() for name in SHARDS] == [original[name] for name in SHARDS]
    assert_equal(folders.load(view), TENSORS | {"head": TENSORS["layers.1.w"]})
    sh(f"cd {m}; rm head; mv layers.2.w swap; mv layers.3.w layers.2.w; mv swap layers.3.w")
    swapped = {"layers.2.w": TENSORS["layers.3.w"], "layers.3.w": TENSORS["layers.2.w"]}
    assert_equal(folders.load(view), TENSORS | swapped)
    assert [name for name in SHARDS if (view / name).read_bytes() != original[name]] == SHARDS[1:2]


def test_a_removed_attribute_is_in_no_shard(mount):
    os.mkdir("m")
    safetensors.numpy.save_file(TENSORS, "m/model.safetensors", {"token": "hf_secret"})
    m = mount("m", "overlay=edits.zt")
    assert b"hf_secret" in (m / ".as/hf/model.safetensors").read_bytes()
    os.removexattr(m, "user.token")
    assert b"hf_secret" not in (m / ".as/hf/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "source, options",
    [("m", "overlay=edits.zt,tree"), ("m.zt", "rw,compress"), ("m.zt", "overlay=edits.zt")],
)
def test_side_files_are_edited_like_files_on_a_disk(mount, original, source, options):
    run("convert", "m", "m.zt")
    folders.write("disk", SIDE_FILES)
    script = """echo more >>tokenizer.model; mv config.json old.json; echo {} >config.json
        rm __init__.py; mv templates chat; mkdir -p a.b/c; seq 100000 >a.b/c/vocab.txt; touch empty
        echo new >next; rsync -I next "chat/chat one.jinja"; truncate -s 2 next"""
    m = mount(source, options)
    sh(f"cd disk; {script}; cd {m}/.as/hf; {script}")
    expected = folders.read("disk")
    assert side_files_in(m / ".as/hf") == expected
    assert [tensor["name"] for tensor in m.meta("index.json")["tensors"]] == list(TENSORS)
    assert os.listxattr(m / ".as/hf/config.json") == []
    assert m.unmount() == ""

    # The base's side files may change or go without stranding the overlay.
    os.remove("m/config.json")
    run("compact", "edits.zt" if "overlay" in options else "m.zt")
    assert side_files_in(mount(source, options) / ".as/hf") == expected


def test_weights_cannot_be_edited_as_side_files(mount, original):
    m = mount("m", "overlay=edits.zt")
    view = m / ".as/hf"
    for code, change in [
        (errno.EACCES, lambda: (view / SHARDS[0]).write_bytes(b"")),
        (errno.EPERM, lambda: (view / INDEX).unlink()),
        (errno.EPERM, lambda: (view / "config.json").rename(view / SHARDS[0])),
        (errno.EINVAL, lambda: (view / "model.safetensors").write_bytes(b"")),
        (errno.EINVAL, lambda: (view / "config.json").rename(view / "x.safetensors")),
        (errno.EXDEV, lambda: (view / "config.json").rename(m / "config")),
        (errno.EXDEV, lambda: os.link(view / "config.json", m / "config")),
        (errno.EINVAL, lambda: os.setxattr(m / "layers.0.w", "user.tensormount.file", b"1")),
    ]:
        with fails_with(code):
            change()
    assert folders.read(view) == original


def test_files_from_elsewhere_are_edited_only_through_an_overlay(mount, original):
    run("convert", "m", "m.zt")
    folders.write("other", {"config.json": b"{}"})
    m = mount("m.zt", "rw,files=other")
    with fails_with(errno.EPERM):
        (m / ".as/hf/new").write_text("x")
    assert side_files_in(m / ".as/hf") == {"config.json": b"{}"}
    m.unmount()
    m = mount("m.zt", "overlay=edits.zt,files=other")
    (m / ".as/hf/config.json").write_text("[]")
    assert side_files_in(m / ".as/hf") == {"config.json": b"[]"}


def test_a_container_gives_its_side_files_back(mount, original, version):
    said = run("convert", "m", "m.zt", "-o", f"zt={version}").stderr
    assert all(name in said for name in SIDE_FILES) and "warning" not in said
    stored = upstream.dense("m.zt")
    assert {name: stored[f".files/{name}"] for name in SIDE_FILES} == {
        name: ("u8", [len(data)], data) for name, data in SIDE_FILES.items()
    }
    run("convert", "m.zt", "back/")
    assert side_files_in("back") == SIDE_FILES
    assert_equal(folders.load("back"), TENSORS)
    assert run("diff", "m", "m.zt").stdout == run("diff", "back", "m").stdout == ""
    assert sorted(os.listdir(mount("m.zt"))) == names_in("m.zt") == list(TENSORS)
    assert (
        "8 tensors" in run("verify", "m.zt").stdout and ".files" not in run("stats", "m.zt").stdout
    )
    assert "4 side files" in run("ls", "m.zt").stdout


def test_formats_without_side_files_name_what_they_lack(original):
    assert (
        "cannot hold the side files: __init__.py, config.json"
        in run("convert", "m", "m.safetensors").stderr
    )
    assert run("diff", "m", "m.safetensors").stdout == ""
    assert run("convert", "--no-files", "m", "bare.zt").stderr == ""
    assert sorted(ztensor.open("bare.zt")) == list(TENSORS)
    assert "4 side files differ" in run("diff", "m", "bare.zt", status=1).stdout
    run("diff", "--tensors-only", "m", "bare.zt")


def test_diff_lists_the_side_files_that_differ(original):
    run("convert", "m", "m.zt")
    sh("cd m; rm __init__.py; sed -i s/Tiny/Tidy/ config.json; echo >new")
    report = json.loads(run("diff", "--json", "m.zt", "m", status=1).stdout)
    assert report["files"] == [
        {"name": "__init__.py", "status": "removed"},
        {"name": "config.json", "status": "changed"},
        {"name": "new", "status": "added"},
    ]


def test_a_damaged_side_file_is_found(mount, original):
    run("convert", "m", "m.zt")
    samples.flip_byte("m.zt", Path("m.zt").read_bytes().index(b"architectures"))
    assert "side file 'config.json'" in run("verify", "m.zt", status=1).stderr
    assert "config.json" in run("convert", "m.zt", "out/", status=1).stderr and not os.path.exists(
        "out"
    )
    with fails_with(errno.EIO):
        (mount("m.zt") / ".as/hf/config.json").read_bytes()


def with_objects(names, attributes):
    part = {"dtype": "u8", "blob": [4096, 1]}
    entry = {"shape": [1], "layout": "dense", "parts": {"data": part}}
    objects = {name: entry | {"attributes": attributes} for name in names} | {"w": entry}
    return samples.write_zt2("m.zt", {"objects": objects}, [b"x"])


@pytest.mark.parametrize(
    "name",
    [
        "../escape",
        "a/../../escape",
        "/tmp/escape",
        "a//b",
        ".git/config",
        "model.safetensors",
        "ok/below",
    ],
)
def test_a_stored_name_that_no_folder_can_hold_is_refused(mount, name):
    with_objects([f".files/{name}", ".files/ok"], {"tensormount.file": True})
    os.mkdir("parent")
    assert f"'.files/{name}' is damaged" in run("convert", "m.zt", "parent/out/", status=1).stderr
    run("convert", "--skip-unreadable", "m.zt", "parent/out/")
    assert sorted(folders.read("parent")) == ["out/model.safetensors", "out/ok"]
    assert side_files_in(mount("m.zt", "rw") / ".as/hf") == {"ok": b"x"}


def test_a_tensor_under_files_stays_a_tensor(mount):
    with_objects([".files/config.json"], {"note": "mine"})
    assert index_of("m.zt")["files"] == []
    m = mount("m.zt", "rw")
    assert xattr(m / ".files/config.json", "note") == "mine"
    with fails_with(errno.EEXIST):
        (m / ".as/hf/config.json").write_text("{}")


def test_a_private_side_file_stays_private(mount, original):
    sh("chmod -R go+rX m; chmod 600 m/tokenizer.model")
    run("convert", "m", "m.zt")
    run("convert", "m", "out/")
    views = [mount("m", options) / ".as/hf" for options in ["", "model", "overlay=edits.zt"]]
    private = [
        Path("m.zt"),
        Path("edits.zt"),
        *(top / "tokenizer.model" for top in [Path("out"), *views]),
    ]
    assert [path.stat().st_mode & 0o77 for path in private] == [0] * 6
    assert [(top / "config.json").stat().st_mode & 0o4 for top in [Path("out"), *views]] == [4] * 4


def test_the_stored_samples_open_whole(mount):
    """These files are never made again. The overlay replaces, removes and adds a side file."""
    shutil.copytree(TOP / "tests/stored/side-files", "stored")
    files = {"config.json": b'{"layers": 1}\n', "empty": b"", "sub/vocab.txt": b"a\nb\n"}
    edited = {"config.json": b'{"layers": 2}\n', "sub/vocab.txt": b"a\nb\n", "new": b"new\n"}
    for source, options, expected in [
        ("stored/2.zt", "", files),
        ("stored/1.2.zt", "", files),
        ("stored/2.zt", "overlay=stored/overlay.zt,ro", edited),
    ]:
        view = mount(source, options) / ".as/hf"
        assert side_files_in(view) == expected
        assert_equal(folders.load(view), {"w": np.arange(4, dtype="f4")})
