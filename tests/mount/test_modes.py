"""Modes and owners on a writable mount, as another user meets them."""

import errno
import os
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

from harness import NOBODY, Workspace, fails_with, nobody_can, set_type

VIEWS = [".as/model.safetensors", ".meta/index.json", ".meta/index.tsv", ".as/npy/d/w.npy"]

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def m(request):
    """A new container that other users can reach."""
    previous = os.umask(0o022)
    with tempfile.TemporaryDirectory() as directory, Workspace(Path(directory)) as workspace:
        os.chmod(directory, 0o755)
        yield workspace.mount(f"{directory}/m.zt", "create,allow_other")
    os.umask(previous)


def stranger_can(m, script):
    return nobody_can(f"cd {m}; {script}")


def readable(m, paths):
    return [path for path in paths if stranger_can(m, f"cat {path}")]


@pytest.mark.parametrize(
    ("path", "mode", "group"),
    [("d/w", 0o600, 0), ("d", 0o700, 0), ("d/w", 0o604, NOBODY), (".as/npy/d/w.npy", 0o640, 0)],
)
def test_no_view_shows_what_a_mode_hides(m, path, mode, group):
    (m / "d").mkdir()
    np.save(m / ".as/npy/d/w.npy", np.arange(3))
    assert readable(m, ["d/w", *VIEWS]) == ["d/w", *VIEWS]
    os.chown(m / path, 0, group)
    os.chmod(m / path, mode)
    assert readable(m, ["d/w", *VIEWS]) == []
    with fails_with(errno.EPERM):
        os.chmod(m / VIEWS[0], 0o444)
    os.chmod(m / path, 0o755)
    assert readable(m, VIEWS) == VIEWS


def test_a_private_part_hides_the_dense_view(m):
    (m / "s").mkdir()
    np.save(m / ".as/npy/s/coords.npy", np.array([1], "u8"))
    np.save(m / ".as/npy/s/values.npy", np.array([1], "f4"))
    set_type(m / "s", layout="sparse_coo", shape="2")
    assert stranger_can(m, "cat .as/npy/s.npy")
    os.chmod(m / "s/values", 0o600)
    assert not stranger_can(m, "cat .as/npy/s.npy")


def test_attributes_and_saves_follow_the_root(m):
    os.setxattr(m, "user.token", b"secret")
    os.chmod(m, 0o777)
    assert stranger_can(m, "cat .meta/attrs/token && mkdir .as/npy/open")
    os.chmod(m, 0o711)
    for script in ("cat .meta/attrs/token", "cat .meta/index.json", "mkdir .as/npy/shut"):
        assert not stranger_can(m, script)


@pytest.mark.parametrize(
    "script", ["echo b >>w", ": >w", "truncate -s 5 w", "fallocate -l 9 w", "truncate -s 0 w"]
)
def test_a_change_by_another_user_clears_the_setid_bits(m, script):
    (m / "w").write_bytes(b"a")
    os.chmod(m / "w", 0o6777)
    (m / "w").write_bytes(b"root may")
    assert stat.S_IMODE((m / "w").stat().st_mode) == 0o6777
    assert stranger_can(m, script)
    assert stat.S_IMODE((m / "w").stat().st_mode) == 0o777


def test_chown_clears_the_setid_bits(m):
    (m / "w").write_bytes(b"a")
    os.chmod(m / "w", 0o6755)
    os.chown(m / "w", NOBODY, -1)
    assert stat.S_IMODE((m / "w").stat().st_mode) == 0o755


def test_a_setgid_directory_passes_on_its_group(m):
    (m / "d").mkdir()
    os.chown(m / "d", 0, 4321)
    os.chmod(m / "d", 0o2777)
    assert stranger_can(m, "mkdir d/sub && echo a >d/sub/w")
    found = [(m / path).stat() for path in ("d/sub", "d/sub/w")]
    assert [(s.st_gid, stat.S_IMODE(s.st_mode)) for s in found] == [(4321, 0o2755), (4321, 0o644)]


def test_a_hidden_tensor_hides_the_history(m):
    (m / "w").write_bytes(b"secret")
    (m / ".history/s").mkdir()
    assert stranger_can(m, "cat .history/s/w")
    (m / "w").chmod(0o600)
    assert not stranger_can(m, "cat .history/s/w")
