"""A mirror gives nobody a file that they could not open themselves."""

import os
import shlex
import shutil
import stat
import struct
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import samples
from harness import NOBODY, Workspace, nobody_can, refusal, run, wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def shared_mount(monkeypatch):
    """Mounts with allow_other, in a directory that other users can reach."""
    previous = os.umask(0o022)
    with tempfile.TemporaryDirectory() as directory, Workspace(Path(directory)) as workspace:
        os.chmod(directory, 0o755)
        monkeypatch.chdir(directory)
        os.mkdir("model")
        yield lambda options="": workspace.mount("model", "allow_other," + options)
    os.umask(previous)


def stranger_reads(path):
    return nobody_can(f"cat {shlex.quote(str(path))}")


def deny_stranger_by_acl(path):
    owner, user, group, mask, others, no_id = 1, 2, 4, 0x10, 0x20, 0xFFFFFFFF
    entries = [(owner, 6, no_id), (user, 0, NOBODY), (group, 4, no_id), (mask, 4, no_id)]
    value = b"".join(struct.pack("<HHI", *entry) for entry in [*entries, (others, 4, no_id)])
    os.setxattr(path, "system.posix_acl_access", struct.pack("<I", 2) + value)


@needs_root
def test_another_user_reads_what_they_could_read_on_the_disk(shared_mount):
    os.mkdir("model/private", 0o700)
    os.mkdir("home", 0o700)
    for name in "public", "secret", "theirs", "listed", "private/notes", "../home/notes":
        Path("model", name).write_text("text")
    for name in "open.st", "closed.st", "../home/far.st":
        samples.with_names(f"model/{name}", ["w"])
    for name in "secret", "theirs", "closed.st":
        os.chmod(f"model/{name}", 0o600)
    os.chown("model/theirs", NOBODY, NOBODY)
    deny_stranger_by_acl("model/listed")
    os.symlink("private/notes", "model/shortcut")
    os.symlink("../home/notes", "model/notes")
    os.symlink("../home/far.st", "model/far.st")
    Path("model/m.index.json").write_text('{"weight_map": {"w": "closed.st"}}')

    mounted = shared_mount("outside_links")
    plain = ["public", "secret", "theirs", "listed", "private/notes", "shortcut", "notes"]
    within = ["w", ".meta/index.json", ".as/model.safetensors", ".as/npy/w.npy"]
    containers = ["m.index.json", "open.st", "closed.st", "far.st"]
    paths = plain + [f"{container}/{name}" for container in containers for name in within]
    readable = [path for path in paths if stranger_reads(mounted / path)]
    assert readable == ["public", "theirs"] + [f"open.st/{name}" for name in within]
    assert all((mounted / path).read_bytes() for path in paths)
    assert not stranger_reads(mounted / "open.st/.meta/errors")


@needs_root
def test_modes_and_owners_are_the_real_ones_and_follow_a_chmod(shared_mount):
    Path("model/run.sh").write_text("text")
    samples.with_names("model/m.safetensors", ["w"])
    os.chown("model/run.sh", 12, 34)
    os.chmod("model/run.sh", 0o775)
    mounted = shared_mount()
    status = (mounted / "run.sh").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o775, 12, 34)
    for file, path in ("run.sh", "run.sh"), ("m.safetensors", "m.safetensors/w"):
        assert stranger_reads(mounted / path)
        os.chmod(f"model/{file}", 0o600)
        wait_until(lambda path=path: not stranger_reads(mounted / path))
        assert (mounted / path).read_bytes()


@needs_root
def test_uid_gid_and_umask_apply_where_they_are_given(shared_mount):
    Path("model/notes").write_text("text")
    status = (shared_mount(f"uid={NOBODY},gid=7,umask=077") / "notes").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o600, NOBODY, 7)


def test_a_link_out_of_the_folder_is_followed_only_to_tensors(mount):
    os.makedirs("model")
    os.makedirs("elsewhere")
    Path("elsewhere/key").write_text("secret")
    samples.with_names("elsewhere/blob", ["w"])
    os.symlink("../elsewhere/key", "model/vocab.txt")
    os.symlink("../elsewhere/blob", "model/model.safetensors")
    os.symlink("../elsewhere", "model/more")
    mounted = mount("model")
    assert sorted(os.listdir(mounted)) == ["model.safetensors", "more"]
    assert os.listdir(mounted / "more") == ["blob"]
    assert "vocab.txt is left out: a link leads out of the folder" in mounted.log.read_text()
    assert run("cat", "model", "vocab.txt", "-o", "outside_links").stdout == "secret"


def test_a_file_that_is_swapped_for_a_link_after_the_listing_is_not_served(mount):
    os.mkdir("model")
    Path("key").write_text("secret")
    Path("model/notes").write_text("public")
    shutil.copystat("key", "model/notes")
    mounted = mount("model")
    assert os.listdir(mounted) == ["notes"]
    os.symlink("../key", "model/link")
    os.replace("model/link", "model/notes")
    with pytest.raises(OSError):
        (mounted / "notes").read_text()


def save_with_external_data(path):
    weight = onnx.numpy_helper.from_array(np.arange(300, dtype="u1"), "w")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [weight]))
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)


def test_external_data_outside_the_folder_needs_the_option(mount):
    os.mkdir("model")
    save_with_external_data("model/m.onnx")
    os.rename("model/data", "key")
    os.symlink("../key", "model/data")
    assert "-o outside_links" in refusal("ls", "model/m.onnx")
    found = run("cat", "model/m.onnx", "w", "-o", "outside_links", text=False).stdout
    assert found == Path("key").read_bytes()


@pytest.mark.parametrize("blobs", ["hub/models--a--b/blobs", "hub/blobs/3f"])
def test_the_blobs_of_a_hugging_face_cache_are_inside(mount, blobs):
    snapshot = Path("hub/models--a--b/snapshots/abc")
    os.makedirs(snapshot / "onnx")
    os.makedirs(blobs)
    save_with_external_data(str(snapshot / "onnx/m.onnx"))
    (snapshot / "config.json").write_text("{}")
    for number, name in enumerate(["onnx/m.onnx", "onnx/data", "config.json"]):
        blob = (snapshot / name).rename(f"{blobs}/{number}").resolve()
        (snapshot / name).symlink_to(blob)
    mounted = mount(snapshot)
    assert (mounted / "config.json").read_text() == "{}"
    assert (mounted / "onnx/m.onnx/w").read_bytes() == np.arange(300, dtype="u1").tobytes()
    assert mounted.log.read_text() == ""
