"""Running under a service manager, and remounting."""

import os
import socket
from pathlib import Path

import pytest

import samples
import upstream
from harness import BUILDS, is_mounted, refusal, run
from namespace import in_private_mounts, needs_root


@pytest.fixture(params=["path", "abstract"])
def manager(request, monkeypatch, tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        name = str(tmp_path_factory.mktemp("run") / "n")
        is_abstract = request.param == "abstract"
        listener.bind("\0" * is_abstract + name)
        listener.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" * is_abstract + name)
        yield listener


def test_the_manager_hears_of_serving_and_of_stopping(mount, manager):
    m = mount(samples.with_names("m", ["w"]))
    assert manager.recv(100) == b"READY=1"
    assert is_mounted(m.path) and os.listdir(m) == ["w"]
    m.process.terminate()
    assert manager.recv(100) == b"STOPPING=1"
    m.wait_for_exit()


def test_a_mount_that_fails_is_never_ready(manager):
    os.mkdir("mnt")
    assert "missing" in refusal("-f", "missing", "mnt")
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.recv(100)


def test_a_manager_that_is_not_there_costs_a_warning(mount, monkeypatch, tmp_path):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    m = mount(samples.with_names("m", ["w"]))
    assert os.listdir(m) == ["w"] and "service manager" in m.log.read_text()


@needs_root
@pytest.mark.parametrize("fstab", ["empty", "fstab"])
def test_mount_makes_it_read_only_and_writable_again(tmp_path, fstab):
    options = "create,compress,noexec,allow_other"
    Path("fstab").write_text(f"{tmp_path}/m.zt {tmp_path}/m fuse.tensormount {options} 0 0\n")
    result = in_private_mounts(f"""
        mount -t tmpfs none /run; mount -t tmpfs none /usr/local/bin
        cp {BUILDS["release"]} /usr/local/bin; mkdir m; touch empty
        timeout 60 mount -T fstab m
        printf one >m/a
        timeout 60 mount -T {fstab} -o remount,ro m; findmnt -no VFS-OPTIONS m
        touch m/no 2>&1 || cp m.zt copy.zt
        timeout 60 mount -T {fstab} -o remount,rw m; findmnt -no VFS-OPTIONS m
        cp m/a m/b; timeout 60 tensormount unmount m
    """)
    read_only, refused, writable = result.stdout.splitlines()
    assert read_only == "ro,nosuid,nodev,noexec,relatime" and "Read-only" in refused
    assert writable == "rw,nosuid,nodev,noexec,relatime"
    assert upstream.contents("copy.zt") == {"a": b"one"}
    assert upstream.contents("m.zt") == {"a": b"one", "b": b"one"}


@needs_root
def test_a_file_that_is_being_written_keeps_it_writable(mount):
    m = mount("m.zt", "create")
    with open(m / "w", "wb") as file:
        assert "open for writing" in refusal("m.zt", m, "-o", "remount,ro")
        file.write(b"whole")
    run("m.zt", m, "-o", "remount,ro")
    assert os.statvfs(m).f_flag & os.ST_RDONLY
    m.unmount()
    assert upstream.contents("m.zt") == {"w": b"whole"}


@needs_root
def test_what_was_opened_read_only_cannot_become_writable(mount):
    m = mount(samples.write_zt2("m.zt", {"objects": {}}))
    assert "mount it with -w" in refusal("m.zt", m, "-o", "remount,rw")
    run("m.zt", m, "-o", "remount,noexec")
    assert os.statvfs(m).f_flag & (os.ST_RDONLY | os.ST_NOEXEC) == os.ST_RDONLY | os.ST_NOEXEC


def test_only_a_mount_of_ours_is_remounted():
    os.mkdir("mnt")
    assert "no tensormount" in refusal("m.zt", "mnt", "-o", "remount,ro")
