"""The habits of a daemon: descriptors, secrets, options, and how it ends."""

import errno
import fcntl
import os
import select
import subprocess
from pathlib import Path

import pytest

import samples
from harness import PROGRAM, detach, is_mounted, run, sh, wait_until

# Fails the daemon's read of the device with $FAIL_WITH: in place of the ENODEV that an unmount
# brings, or in place of the first statfs request.
FAILING_READ = r"""
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <pthread.h>

ssize_t read(int fd, void *buffer, size_t size)
{
    static _Atomic int failures;
    int type;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    long len = syscall(SYS_read, fd, buffer, size);
    int cause = errno;
    pthread_setcanceltype(type, NULL);
    int is_statfs = size > 1 << 20 && len == 40 && ((unsigned *)buffer)[1] == 17;
    errno = cause;
    if (((len < 0 && cause == ENODEV) || is_statfs) && failures++ < atoi(getenv("FAILURES"))) {
        errno = atoi(getenv("FAIL_WITH"));
        return -1;
    }
    return len;
}
"""


@pytest.fixture
def mount_with_failing_read(mount, monkeypatch, tmp_path):
    def start(code, failures):
        Path("read.c").write_text(FAILING_READ)
        sh("cc -shared -fPIC -fexceptions -o read.so read.c")
        with monkeypatch.context() as patch:
            patch.setenv("FAIL_WITH", str(code))
            patch.setenv("FAILURES", str(failures))
            patch.setenv("LD_PRELOAD", str(tmp_path / "read.so"))
            mounted = mount(samples.with_names("m", ["w"]), "", "release")
        assert os.listdir(mounted) == ["w"]
        return mounted

    return start


@pytest.mark.parametrize("failures", [1, 1000])
def test_an_unmount_that_races_with_a_request_is_no_failure(mount_with_failing_read, failures):
    mounted = mount_with_failing_read(errno.ECONNABORTED, failures)
    mounted.unmount()
    assert "the connection failed" not in mounted.log.read_text()


def test_a_connection_that_really_fails_is_one(mount_with_failing_read):
    mounted = mount_with_failing_read(errno.EPROTO, 1)
    with pytest.raises(OSError):
        os.statvfs(mounted)
    mounted.wait_for_exit(1)
    assert "the connection failed: Protocol error" in mounted.log.read_text()
    assert not is_mounted(mounted.path)


@pytest.mark.parametrize("options", ["ro", "auto_unmount"])
def test_the_background_daemon_keeps_no_descriptor_of_its_caller(mount, tmp_path, options):
    os.mkdir("mnt")
    reader, writer = os.pipe()
    with open("lock", "w") as lock, open(samples.with_names("m", ["w"])) as source:
        fcntl.flock(lock, fcntl.LOCK_EX)
        passed = lock.fileno(), source.fileno(), writer
        run("-o", options, f"/dev/fd/{source.fileno()}", "mnt", pass_fds=passed)
    try:
        os.close(writer)
        assert select.select([reader], [], [], 0)[0]
        with open("lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert sh("timeout 20 ls mnt").stdout == "w\n"
    finally:
        os.close(reader)
        detach(tmp_path / "mnt")


def test_auto_unmount_removes_the_mount_of_a_killed_daemon(mount):
    mounted = mount(samples.with_names("m", ["w"]), "auto_unmount")
    assert os.listdir(mounted) == ["w"]
    mounted.process.kill()
    mounted.wait_for_exit(-9)
    wait_until(lambda: not is_mounted(mounted.path))


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("nonempty", "unknown option"),
        ("big_writes", "unknown option"),
        ("use_ino", "unknown option"),
        ("kernel_cache", "use io=cached"),
        ("auto_cache", "use io=cached"),
        ("max_read=4096", "not supported"),
        ("max_write=4096", "not supported"),
        ("max_threads=2", "not supported"),
        ("max_idle_threads=2", "not supported"),
        ("clone_fd", "not supported"),
        ("subtype=other", "not supported"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(option, words):
    assert words in run("-o", option, "m", "mnt", status=2).stderr


SECRET_URL = "https://me:SECRET@127.0.0.1:1/m.zt?signature=SECRET"


@pytest.mark.parametrize(
    "arguments",
    [
        ["mnt", SECRET_URL],
        ["unmount", SECRET_URL],
        [SECRET_URL],
        ["ls", "m", "-o", f"overlay={SECRET_URL}"],
        ["ls", "m", "-o", f"cache_dir={SECRET_URL}"],
        ["ls", "m", "-o", SECRET_URL],
        ["m", "mnt", "-o", f"log={SECRET_URL}"],
    ],
)
def test_a_url_in_the_wrong_place_is_not_repeated(mount, arguments):
    result = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, timeout=60)
    assert result.returncode in (1, 2) and result.stderr and "SECRET" not in result.stderr


def test_a_url_is_cut_in_the_command_line(mount):
    mounted = mount(samples.with_names("m", ["w"]), f"fsname={SECRET_URL}")
    for process in Path(f"/proc/{mounted.process.pid}"), mounted.children()["tensormount-end"]:
        assert (process / "cmdline").read_text().rstrip("\0").endswith("=https://127.0.0.1:1/m.zt")
