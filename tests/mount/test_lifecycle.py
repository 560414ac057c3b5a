"""How a mount begins and ends."""

import ctypes
import errno
import os
import signal
from pathlib import Path

import pytest

import samples
import upstream
from harness import (
    MIB,
    PROGRAM,
    detach,
    fails_with,
    is_mounted,
    refusal,
    run,
    sh,
    sha256,
)
from namespace import in_private_mounts, needs_root

MNT_FORCE, MNT_DETACH = 1, 2


@pytest.fixture
def mountpoint(mount, tmp_path):
    path = tmp_path / "m"
    path.mkdir()
    yield "m"
    detach(path)


def test_a_background_mount_serves_at_once(mountpoint):
    data = samples.weights(MIB)
    samples.write_one_frame("m.zt", data)
    run("mount", "-o", "ro,nofail,_netdev,noatime,dev,suid,relatime", "m.zt", mountpoint)
    assert Path("m/w").read_bytes() == data
    flags = sh("findmnt -no SOURCE,FSTYPE,OPTIONS m").stdout.split()
    assert flags[:2] == [os.path.abspath("m.zt"), "fuse.tensormount"]
    assert {"ro", "nodev", "nosuid"} <= set(flags[2].split(","))

    run("unmount", mountpoint)


def test_a_background_mount_logs_to_its_file(mountpoint):
    samples.with_names("model", ["w"])
    run("model", mountpoint, "-olog=log")
    os.truncate("model", 0)
    with fails_with(errno.EIO):
        Path("m/w").read_bytes()
    assert "model: w: model has changed" in Path("log").read_text()


def test_owner_and_umask(mount):
    status = (mount(samples.with_names("m", ["w"]), "uid=12,gid=34,umask=002") / "w").stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (12, 34, 0o664)


def test_the_log_never_goes_into_the_container(mountpoint):
    before = sha256(samples.with_names("model", ["w"]))
    assert "log" in refusal("model", mountpoint, "-o", "log=./model")
    assert sha256("model") == before


def test_unmount_refuses_what_is_busy_or_not_ours(mount):
    mounted = mount(samples.with_names("m", ["w"]))
    assert "no tensormount" in refusal("unmount", ".")
    with open(mounted / "w"):
        assert "in use" in refusal("unmount", mounted)
    assert mounted.unmount() == ""
    assert not is_mounted(mounted.path)


def test_a_mount_point_that_is_taken_is_refused(mount):
    mounted = mount(samples.with_names("m", ["w"]))
    assert f"{os.path.abspath('m')} is mounted there" in refusal("-ocreate", "new.zt", mounted)
    assert not os.path.exists("new.zt")


def test_a_dead_mount_is_explained_and_removed(mount):
    mounted = mount("m.zt", "create")
    mounted.path.stat()
    mounted.process.kill()
    mounted.wait_for_exit(-signal.SIGKILL)
    assert "dead mount" in refusal("m.zt", mounted)
    assert "daemon had died" in refusal("unmount", mounted)
    assert not is_mounted(mounted.path)


def test_rw_falls_back_and_w_does_not(mount, mountpoint):
    samples.with_names("model", ["w"])
    assert "only zTensor" in refusal("-w", "model", mountpoint)
    mounted = mount("model", "rw")
    assert "mounted read-only" in mounted.log.read_text()
    with fails_with(errno.EROFS):
        (mounted / "new").touch()


def test_the_hugging_face_cache_is_never_written(mountpoint):
    repository = Path("hub/models--owner--name")
    (repository / "blobs").mkdir(parents=True)
    (repository / "snapshots/0a1b").mkdir(parents=True)
    link = repository / "snapshots/0a1b/model.zt"
    link.symlink_to("../../blobs/5e6f")
    before = sha256(samples.write_zt2(repository / "blobs/5e6f", {"objects": {}}))
    for command in (["-w", link, mountpoint], ["compact", link], ["repair", link]):
        line = refusal(*command)
        assert "Hugging Face cache" in line and "overlay" in line
    assert sha256(link) == before


@pytest.mark.parametrize("how", ["SIGTERM", "umount -f"])
def test_stopping_saves_what_was_closed_and_drops_what_was_not(mount, how):
    if how == "umount -f" and os.geteuid() != 0:
        pytest.skip("only root can force an unmount")
    mounted = mount("m.zt", "create")
    (mounted / "closed").write_bytes(b"whole")
    fd = os.open(mounted / "closed", os.O_WRONLY | os.O_TRUNC)
    os.write(fd, b"half")
    if how == "SIGTERM":
        mounted.process.terminate()
    else:
        # Not through a child process, which would close its copy of the descriptor.
        assert ctypes.CDLL(None).umount2(os.fsencode(mounted), MNT_FORCE | MNT_DETACH) == 0
    mounted.wait_for_exit(1)
    with pytest.raises(OSError):
        os.close(fd)
    assert not is_mounted(mounted.path)
    assert "still being written" in mounted.log.read_text()
    assert upstream.contents("m.zt") == {"closed": b"whole"}


@needs_root
def test_unmounting_names_a_bind_mount_that_keeps_the_daemon():
    script = f"""
        mkdir first second
        {PROGRAM} -o create a.zt first
        mount --bind first second
        {PROGRAM} unmount first
        echo data >second/w
        {PROGRAM} unmount second
    """
    assert in_private_mounts(script).stderr.count(f"also mounted at {os.getcwd()}/second") == 1
    assert upstream.contents("a.zt") == {"w": b"data\n"}
