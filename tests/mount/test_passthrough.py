"""Files that the kernel reads by itself: whole local files, and reflinks of tensors."""

import errno
import mmap
import os
import platform
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import samples
from harness import BUILDS, KIB, MIB, fails_with, free_space, run, sh, wait_until, xattr
from namespace import in_private_mounts, needs_root

pytestmark = [
    needs_root,
    pytest.mark.skipif(
        tuple(map(int, platform.release().split(".")[:2])) < (6, 9),
        reason="the kernel has no passthrough",
    ),
]

DATA = samples.noise(4 * MIB)
OTHER = samples.noise(4 * MIB, 1)


def passed(mounted, model=""):
    return mounted.meta(mounted / model / ".meta/counters.json")["passthrough_opens"]


def served(mounted, model=""):
    return mounted.meta(mounted / model / ".meta/counters.json")["bytes_served"]


def mapping_of(file):
    return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def mapped(path):
    with open(path, "rb") as file, mapping_of(file) as mapping:
        return mapping[:]


def in_small_reads(path):
    with open(path, "rb", buffering=0) as file:
        return b"".join(iter(lambda: file.read(4 * KIB), b""))


def read_every_way(path):
    with open(path, "rb") as file, open("sent", "w+b") as sent:
        while os.sendfile(sent.fileno(), file.fileno(), None, MIB):
            pass
    return {path.read_bytes(), mapped(path), in_small_reads(path), Path("sent").read_bytes()}


@pytest.fixture
def folder():
    """Its tensor file `m` is where a mirror's counters are."""
    os.mkdir("d")
    samples.with_names("d/m", ["w"])
    Path("d/plain").write_bytes(DATA + b"end")
    return "d"


@pytest.fixture
def mount_with(mount, monkeypatch, tmp_path):
    """Mounts with some C code preloaded into the daemon."""

    def start(code, source, options=""):
        Path("shim.c").write_text(code)
        sh("cc -shared -fPIC -fexceptions -o shim.so shim.c")
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(tmp_path / "shim.so"))
            return mount(source, options, "release")

    return start


def test_the_daemon_serves_no_byte_of_a_mirrors_plain_file(mount, folder):
    Path("d/empty").touch()
    m = mount(folder)
    assert read_every_way(m / "plain") == {DATA + b"end"} and (m / "empty").read_bytes() == b""
    assert (passed(m, "m"), served(m, "m")) == (5, 0)
    with fails_with(errno.EROFS):
        open(m / "plain", "r+b").close()


def test_it_behaves_as_the_file_itself(mount, folder):
    m = mount(folder)
    with open(m / "plain", "rb", buffering=0) as file, mapping_of(file) as mapping:
        with open("d/plain", "r+b") as real:
            real.write(b"new")
        os.unlink("d/plain")
        assert file.read(5) == mapping[:5] == b"new" + DATA[3:5]


def test_nopassthrough(mount, folder):
    m = mount(folder, "nopassthrough")
    assert read_every_way(m / "plain") == {DATA + b"end"}
    assert passed(m, "m") == 0 and served(m, "m") > len(DATA)


@pytest.mark.parametrize("direct_first", [False, True])
def test_a_file_that_is_opened_both_ways(mount, folder, direct_first):
    """An open with O_DIRECT is never the one to start passthrough."""
    m = mount(folder)
    with ExitStack() as files:
        for flags in [os.O_DIRECT, 0, os.O_DIRECT][0 if direct_first else 1 :]:
            file = files.enter_context(open(os.open(m / "plain", flags), "rb", buffering=0))
            assert os.pread(file.fileno(), 7, 3) == DATA[3:10]
            assert files.enter_context(mapping_of(file))[: len(DATA)] == DATA
        assert passed(m, "m") == (0 if direct_first else 2)


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_opens_of_both_kinds_race(mount, folder, build):
    m = mount(folder, build=build)

    def read(turn):
        fd = os.open(m / "plain", os.O_DIRECT if turn % 3 == 0 else 0)
        with open(fd, "rb") as file, mapping_of(file) as mapping:
            return os.pread(fd, 9, turn) == mapping[turn : turn + 9] == DATA[turn : turn + 9]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read, range(600)))


# Hides the offer of passthrough in the kernel's INIT request.
OLDER_KERNEL = r"""
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t read(int fd, void *buffer, size_t size)
{
    int type;
    unsigned *words = buffer;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    long len = syscall(SYS_read, fd, buffer, size);
    pthread_setcanceltype(type, NULL);
    if (size > 1 << 20 && len >= 60 && words[1] == 26)
        words[14] &= ~(1u << 5);
    return len;
}
"""


def test_without_the_kernels_feature(mount_with, folder):
    m = mount_with(OLDER_KERNEL, folder)
    assert read_every_way(m / "plain") == {DATA + b"end"}
    assert passed(m, "m") == 0 and m.log.read_text() == ""


def test_without_the_privilege(folder):
    """The root of a user namespace may mount, but not register files."""
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode != 0:
        pytest.skip("there are no user namespaces")
    result = in_private_mounts(f"""
        mkdir mnt; timeout 60 unshare -Urm sh -ec '
            {BUILDS["release"]} d mnt -o log=log
            cmp d/plain mnt/plain; cat mnt/m/.meta/counters.json log; umount mnt'
    """)
    assert '"passthrough_opens": 0' in result.stdout and len(result.stdout.splitlines()) == 1
    assert result.stderr == ""


def test_without_the_process_that_registers(mount, folder):
    m = mount(folder)
    assert (m / "plain").read_bytes() == DATA + b"end"
    helper = m.children()["tensormount-end"]
    os.kill(int(helper.name), signal.SIGKILL)
    wait_until(lambda: "zombie" in (helper / "status").read_text())
    assert read_every_way(m / "plain") == {DATA + b"end"}
    m.unmount()


def test_a_file_that_the_kernel_refuses_is_served_as_usual(mount, folder, tmp_path):
    """As it refuses those on overlayfs, which a container's own files are."""
    sh(f"mkdir empty o; mount -t overlay none -o lowerdir={tmp_path}/d:{tmp_path}/empty o")
    try:
        m = mount("o")
        assert read_every_way(m / "plain") == {DATA + b"end"}
        assert passed(m, "m") == 0 and m.log.read_text() == ""
    finally:
        sh("umount -l o")


# Has the daemon open the mirrored file for writing too.
WRITABLE_DESCRIPTOR = r"""
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int open64(const char *path, int flags, int mode)
{
    int is_plain = strstr(path, "/plain") && !(flags & 010000000 /* O_PATH */);
    return syscall(SYS_openat, AT_FDCWD, path, is_plain ? flags | O_RDWR : flags, mode);
}
"""


def test_a_writable_descriptor_is_not_registered(mount_with, folder):
    Path("d/other").write_bytes(OTHER)
    m = mount_with(WRITABLE_DESCRIPTOR, folder, "unconfined")
    assert (m / "plain").read_bytes() == DATA + b"end" and passed(m, "m") == 0
    assert (m / "other").read_bytes() == OTHER and passed(m, "m") == 1


def write_container(path, **tensors):
    """A zTensor file with digests, whose tensors start at multiples of 64 KiB."""
    entries = [(name, "U8", [len(data)], data) for name, data in tensors.items()]
    run("convert", "--force", samples.write_safetensors("in.safetensors", entries), path)
    return path


def test_without_reflinks(mount, small_disk):
    m = mount(write_container(small_disk / "m.zt", w=DATA))
    assert read_every_way(m / "w") == {DATA}
    assert passed(m) == 0 and m.log.read_text() == ""


def reflinks_of(mounted):
    """The kernel calls a file without a name "#INODE"."""
    links = sh(f"ls -l /proc/{mounted.process.pid}/fd || true").stdout.splitlines()
    return sum("/disk/" in link and "/#" in link for link in links)


def wait_until_passed_through(mounted, name, model=""):
    """The kernel releases a file a moment after its close, and until then it stays as it was."""
    before = passed(mounted, model)
    wait_until(lambda: open(mounted / model / name).close() or passed(mounted, model) > before)


@pytest.mark.parametrize("has_tmpdir", [False, True])
def test_a_checked_tensor_is_read_from_a_reflink(mount, disk, monkeypatch, has_tmpdir):
    if has_tmpdir:
        monkeypatch.setenv("TMPDIR", str(disk))
    source = write_container(disk / "m.zt", a=OTHER, w=DATA, z=OTHER)
    m = mount(source)
    before = free_space(disk), source.stat().st_ctime_ns
    assert (m / "w").read_bytes() == DATA and passed(m) == 0
    wait_until_passed_through(m, "w")
    assert mapped(m / "w") == DATA and served(m) == len(DATA)
    assert in_small_reads(m / "w") == DATA
    with open(m / "w", "rb", buffering=0) as file:
        after_learning = served(m)
        assert os.pread(file.fileno(), MIB, len(DATA) - 5) == DATA[-5:]
        assert read_every_way(m / "w") == {DATA} and served(m) == after_learning
        assert os.listdir(disk) == ["m.zt"] and free_space(disk) > before[0] - 256 * KIB
    m.unmount()
    assert m.log.read_text() == "" and source.stat().st_ctime_ns == before[1]


def test_a_tensor_that_is_open_the_usual_way_stays_so(mount, disk):
    m = mount(write_container(disk / "m.zt", w=DATA))
    with open(m / "w", "rb") as first:
        assert first.read() == DATA
        assert read_every_way(m / "w") == {DATA} and passed(m) == 0
        with mapping_of(first) as mapping:
            assert mapping[:] == DATA
    wait_until_passed_through(m, "w")


@pytest.mark.parametrize("options", ["", "verify", "noverify"])
def test_a_damaged_tensor_is_never_passed_through(mount, disk, options):
    source = write_container(disk / "m.zt", w=DATA)
    samples.flip_byte(source, source.read_bytes().index(DATA) + MIB)
    m = mount(source, options)
    for _ in range(3):
        sh(f"timeout 60 cat {m}/w >/dev/null", status=0 if options == "noverify" else 1)
    assert passed(m) == 0


def test_only_whole_blocks_of_a_read_only_mount_are_reflinked(mount, disk):
    source = write_container(disk / "m.zt", odd=DATA + b"1", w=DATA)
    unaligned = shutil.copy("in.safetensors", disk)
    for path, options, name, data in [
        (source, "", "odd", DATA + b"1"),
        (unaligned, "", "w", DATA),
        (source, "-w", "w", DATA),
    ]:
        m = mount(path, options)
        assert (int(xattr(m / name, "tensor.offset")) % 4096 == 0) == (path == source)
        assert read_every_way(m / name) == {data} and passed(m) == 0


def test_an_open_reflink_keeps_its_bytes_and_a_new_open_sees_the_change(mount, disk):
    source = write_container(disk / "m.zt", w=DATA, x=OTHER)
    m = mount(source, "io=cached")
    for name in "wx":
        (m / name).read_bytes()
        wait_until_passed_through(m, name)
    with open(m / "w", "rb") as file:
        source.write_bytes(bytes(source.stat().st_size))
        assert file.read() == DATA
    wait_until(lambda: reflinks_of(m) == 0)
    with open(m / "x", "rb") as file, fails_with(errno.EIO):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.read()


@pytest.mark.parametrize("end", ["unmount", "kill"])
def test_no_reflink_outlives_the_mount(mount, disk, end):
    source = write_container(disk / "m.zt", w=DATA * 4)
    before = free_space(disk)
    m = mount(source)
    (m / "w").read_bytes()
    wait_until_passed_through(m, "w")
    assert reflinks_of(m) == 1
    getattr(m, end)()
    source.unlink()
    wait_until(lambda: free_space(disk) > before + 3 * len(DATA))
    assert os.listdir(disk) == []


def test_deleting_a_mirrored_checkpoint_frees_its_space(mount, disk):
    os.mkdir(disk / "d")
    source = write_container(disk / "d/m.zt", w=DATA * 4)
    before = free_space(disk)
    m = mount(disk / "d")
    (m / "m.zt/w").read_bytes()
    wait_until_passed_through(m, "w", "m.zt")
    assert mapped(m / "m.zt/w") == DATA * 4
    source.unlink()
    wait_until(lambda: free_space(disk) > before + 3 * len(DATA))


def test_the_weights_that_as_hf_serves_as_they_are(mount):
    os.mkdir("d")
    Path("d/config.json").write_text("{}")
    weights = samples.write_safetensors("d/model.safetensors", [("w", "BF16", [2 * MIB], DATA)])
    for options, model in ("model", ""), ("", ".model"):
        m = mount("d", options)
        assert read_every_way(m / model / ".as/hf/model.safetensors") == {
            Path(weights).read_bytes()
        }
        assert (passed(m, model), served(m, model)) == (4, 0)
    for options in "model,dtype=f32", "overlay=edits.zt":
        m = mount("d", options)
        assert len(read_every_way(m / ".as/hf/model.safetensors")) == 1 and passed(m) == 0
