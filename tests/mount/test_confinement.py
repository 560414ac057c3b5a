"""What a daemon gives up."""

import ctypes
import errno
import os
import select
import signal
import socket
from pathlib import Path

import h5py
import numpy as np
import pytest

import samples
from harness import MIB, is_mounted, sh, wait_until

SYS_LANDLOCK_CREATE_RULESET = 444
LANDLOCK_VERSION = ctypes.CDLL(None).syscall(SYS_LANDLOCK_CREATE_RULESET, None, 0, 1)
CAP_SYS_ADMIN = 21

# Runs within the daemon, and tries a few calls when SIGUSR1 comes.
PROBE = r"""
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int outcome(int rc) { return rc < 0 ? errno : 0; }

static int run(void)
{
    int status;
    if (vfork() == 0)
        _exit(outcome(execl("/bin/true", "true", NULL)));
    wait(&status);
    return WEXITSTATUS(status);
}

static void probe(int number)
{
    struct sockaddr_in own = { AF_INET, htons(atoi(getenv("PORT"))), { htonl(INADDR_LOOPBACK) } };
    dprintf(2, "probed %d %d %d %d %d %d\n", outcome(open("private", O_RDONLY)),
        outcome(open("private", O_WRONLY)), outcome(mkdir("made", 0700)), run(),
        outcome(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&own, sizeof(own))),
        outcome(open(getenv("TMPDIR"), O_TMPFILE | O_RDWR, 0600)));
}

__attribute__((constructor)) static void start(void) { signal(SIGUSR1, probe); }
"""
ATTEMPTS = ["read", "write", "mkdir", "run", "connect", "temporary file"]


def status_of(task):
    return dict(line.split(":\t", 1) for line in (task / "status").read_text().splitlines())


def is_confined(task):
    status = status_of(task)
    return status["NoNewPrivs"] == "1" and not int(status["CapPrm"], 16) >> CAP_SYS_ADMIN & 1


def threads_of(mounted):
    return list(Path(f"/proc/{mounted.process.pid}/task").iterdir())


@pytest.mark.skipif(LANDLOCK_VERSION < 4, reason="the kernel has no Landlock for files and TCP")
@pytest.mark.parametrize(
    ("source", "options", "allowed"),
    [
        ("d/m.safetensors", "", ["temporary file"]),
        ("new.zt", "create", ["temporary file"]),
        ("d", "", ["read", "temporary file"]),
        ("d/m.safetensors", "unconfined", ATTEMPTS),
    ],
)
def test_what_the_daemon_can_still_do(mount, monkeypatch, tmp_path, source, options, allowed):
    Path("probe.c").write_text(PROBE)
    sh("cc -D_GNU_SOURCE -include sys/stat.h -shared -fPIC -o probe.so probe.c")
    sh("mkdir d tmp; touch private")
    samples.with_names("d/m.safetensors", ["w"])
    with socket.create_server(("127.0.0.1", 0)) as listener, monkeypatch.context() as patch:
        patch.setenv("PORT", str(listener.getsockname()[1]))
        patch.setenv("TMPDIR", str(tmp_path / "tmp"))
        patch.setenv("LD_PRELOAD", str(tmp_path / "probe.so"))
        mounted = mount(source, options, "release")
        os.listdir(mounted)
        mounted.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: "probed" in mounted.log.read_text())
    outcomes = dict(zip(ATTEMPTS, map(int, mounted.log.read_text().split()[1:]), strict=True))
    assert outcomes == {name: 0 if name in allowed else errno.EACCES for name in ATTEMPTS}


def test_threads_that_were_there_before_are_confined_too(mount):
    """Reading a header through zstd starts the workers."""
    names = [f"{i:0200}" for i in range(20_000)]
    sh(f"zstd -q {samples.with_names('m', names)}")
    assert os.path.getsize("m") > 4 * MIB
    mounted = mount("m.zst")
    assert (mounted / names[1]).read_bytes() == b"\1\0\0\0"
    wait_until(lambda: all(is_confined(thread) for thread in threads_of(mounted)))


def test_the_hdf5_helper_is_confined_and_can_be_started_again(mount):
    values = np.arange(MIB, dtype="<f4")
    with h5py.File("m.h5", "w") as file:
        for name in "ab":
            file.create_dataset(name, data=values, compression="gzip")
    mounted = mount("m.h5")
    assert (mounted / "a").read_bytes() == values.tobytes()
    assert is_confined(mounted.children()["tensormount-hdf"])


def test_the_process_that_unmounts_ends_with_the_daemon(mount):
    mounted = mount(samples.with_names("m", ["w"]))
    wait_until(lambda: "tensormount-end" in mounted.children())
    helper = os.pidfd_open(int(mounted.children()["tensormount-end"].name))
    mounted.kill()
    assert select.select([helper], [], [], 60)[0]
    os.close(helper)


def test_a_signal_to_both_processes_still_unmounts(mount):
    mounted = mount(samples.with_names("m", ["w"]))
    wait_until(lambda: "tensormount-end" in mounted.children())
    with open(mounted / "w"):
        os.kill(int(mounted.children()["tensormount-end"].name), signal.SIGTERM)
        mounted.process.terminate()
        mounted.wait_for_exit()
        assert not is_mounted(mounted.path) and mounted.log.read_text() == ""


# Reports, at the first read of a file, whether the process may still write another.
FIRST_READ = r"""
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread64(int fd, void *out, size_t len, off_t offset)
{
    static int reads;
    if (reads++ == 0)
        dprintf(2, "no new privileges %d, may write %d\n", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0),
            open("private", O_WRONLY) >= 0);
    return syscall(SYS_pread64, fd, out, len, offset);
}
"""


@pytest.mark.skipif(LANDLOCK_VERSION < 1, reason="the kernel has no Landlock")
@pytest.mark.parametrize("options", ["", "overlay=edits/new.zt"])
def test_the_daemon_is_confined_before_it_reads_a_header(mount, monkeypatch, tmp_path, options):
    Path("probe.c").write_text(FIRST_READ)
    sh("cc -shared -fPIC -o probe.so probe.c; touch private; mkdir edits")
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(tmp_path / "probe.so"))
        mounted = mount(samples.with_names("m", ["w"]), options, "release")
    assert mounted.log.read_text() == "no new privileges 1, may write 0\n"
