"""What real programs do to a file, judged by upstream after unmounting."""

import ctypes
import errno
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xxhash
import ztensor

import samples
import upstream
from harness import KIB, MIB, fails_with, set_type, sh, type_of, wait_until, xattr

DATA = samples.weights(5 * MIB + 12)
MATRIX = np.arange(6, dtype="f4").reshape(2, 3)


def saved(mounted):
    assert mounted.unmount() == ""
    return upstream.contents(mounted.source)


def test_each_common_tool_adds_a_tensor(mount, create):
    Path("data").write_bytes(DATA)
    os.setxattr("data", "user.origin", b"here")
    m = mount("m.zt", create)
    sh(f"""
        cat data > {m}/cat
        dd if=data of={m}/dd bs=100k status=none
        cp -a data {m}/cp
        rsync -aX data {m}/rsync
        tar --xattrs -c data | tar --xattrs -C {m} -x
    """)
    np.frombuffer(DATA, "f4").tofile(m / "tofile")
    shutil.move("data", m / "moved")
    names = ["cat", "dd", "cp", "rsync", "data", "tofile", "moved"]
    for name in names:
        assert type_of(m / name) == ("u8", [len(DATA)])
        assert xattr(m / name, "tensor.encoding") == ("zstd" if "compress" in create else "raw")
        if "zt=2" in create:
            assert xattr(m / name, "tensor.digest") == "xxh3:" + xxhash.xxh3_64_hexdigest(DATA)
    assert [xattr(m / name, "origin") for name in ("cp", "rsync", "data", "moved")] == ["here"] * 4
    assert m.errors() == ""
    assert saved(m) == dict.fromkeys(names, DATA)


def test_what_shells_do(mount, create):
    m = mount("m.zt", create)
    sh(f"""cd {m}
        printf abcd >x; printf efgh >>x
        {{ /bin/echo a; /bin/echo b; }} >lines
        printf OLD >w; printf NEW >tmp; mv tmp w
        touch touched; : >empty
        printf 123456 >emptied; : >emptied
        printf 123456 >cut; truncate -s 2 cut; truncate -s 4 cut
        printf 123456 >patched; printf XY | dd of=patched bs=1 seek=2 conv=notrunc status=none
        printf hello >edited; sed -i s/l/L/ edited
        mkdir -p a/b gone; printf deep >a/b/c; mv a d; rmdir gone
    """)
    expected = {
        "x": b"abcdefgh",
        "lines": b"a\nb\n",
        "w": b"NEW",
        "touched": b"",
        "empty": b"",
        "emptied": b"",
        "cut": b"12\0\0",
        "patched": b"12XY56",
        "edited": b"heLlo",
        "d/b/c": b"deep",
    }
    assert {name: (m / name).read_bytes() for name in expected} == expected
    assert saved(m) == expected


def test_replacing_through_a_temporary_file(mount, create):
    m = mount("m.zt", create)
    (m / "w").write_bytes(b"old")
    with open(m / "w", "rb") as reader:
        fd, name = tempfile.mkstemp(dir=m)
        os.write(fd, DATA)
        os.fchmod(fd, 0o640)
        os.close(fd)
        inode = os.stat(name).st_ino
        os.replace(name, m / "w")
        assert reader.read() == b"old"
    assert ((m / "w").stat().st_ino, (m / "w").stat().st_mode & 0o777) == (inode, 0o640)
    assert saved(m) == {"w": DATA}


@pytest.mark.parametrize("io", ["auto", "cached"])
def test_memmap(mount, create, io):
    m = mount("m.zt", f"{create},io={io}")
    expected = np.frombuffer(DATA, "u4").copy()
    mapped = np.memmap(m / "w", "u4", "w+", shape=expected.shape)
    mapped[::-1] = expected[::-1]
    del mapped
    assert (m / "w").read_bytes() == DATA

    mapped = np.memmap(m / "w", "u4", "r+")
    mapped[5::1000] = expected[5::1000] = 7
    mapped.flush()
    assert upstream.contents("m.zt") == {"w": expected.tobytes()}
    mapped[-1] = expected[-1] = 9
    del mapped
    assert saved(m) == {"w": expected.tobytes()}


def test_sizing_first_and_writing_in_any_order(mount, create):
    m = mount("m.zt", create)
    for name, prepare in {
        "t": os.ftruncate,
        "f": lambda fd, n: os.posix_fallocate(fd, 0, n),
    }.items():
        with open(m / name, "wb", buffering=0) as file:
            prepare(file.fileno(), len(DATA) + 100)
            assert os.fstat(file.fileno()).st_size == len(DATA) + 100
            for at in np.random.default_rng(0).permutation(range(0, len(DATA), 300 * KIB)):
                os.pwrite(file.fileno(), DATA[at : at + 300 * KIB], at)
    sh(f"cp {m}/t {m}/p; fallocate --punch-hole -o 10 -l 300000 {m}/p")
    whole = DATA + bytes(100)
    assert saved(m) == {"t": whole, "f": whole, "p": whole[:10] + bytes(300_000) + whole[300_010:]}


def test_a_file_can_be_read_while_it_is_written(mount, create):
    m = mount("m.zt", create)
    with open(m / "w", "wb", buffering=0) as writer, open(m / "w", "rb", buffering=0) as reader:
        for end in range(700 * KIB, len(DATA), 700 * KIB):
            writer.write(DATA[end - 700 * KIB : end])
            assert (m / "w").stat().st_size == end
            assert os.pread(reader.fileno(), 2 * len(DATA), 0) == DATA[:end]
    assert saved(m) == {"w": DATA[:end]}


@pytest.mark.parametrize("build", ["asan", "tsan"])
@pytest.mark.pairwise
def test_several_writers_at_once(mount, create, build):
    def write_own(number):
        data = DATA[number * 1000 :]
        with open(m / f"w{number}", "wb", buffering=0) as file:
            for at in range(0, len(data), 200 * KIB):
                file.write(data[at : at + 200 * KIB])
        set_type(m / f"w{number}", dtype="f16")
        with open(m / "shared", "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), DATA[number * MIB :][:MIB], number * MIB)
        with open(m / "log", "ab", buffering=0) as file:
            file.write(bytes([number]) * 100)
            os.fsync(file.fileno())
        assert (m / f"w{number}").read_bytes() == data
        return f"w{number}", data

    m = mount("m.zt", f"{create},cache=64M", build)
    (m / "shared").touch()
    with ThreadPoolExecutor(6) as pool:
        expected = dict(pool.map(write_own, range(6)))
    found = saved(m)
    assert sorted(found.pop("log")) == sorted(list(range(6)) * 100)
    assert found == expected | {"shared": DATA}


def test_ln_shares_bytes_until_one_is_written(mount, create):
    m = mount("m.zt", create)
    (m / "a").write_bytes(DATA)
    set_type(m / "a", dtype="f32", shape="-1,1")
    before = m.bytes_written()
    os.link(m / "a", m / "b")
    os.link(m / "a", m / "c")
    os.rename(m / "c", m / "d")
    with open(m / "d", "r+b"):
        pass
    assert m.bytes_written() - before < 100 * KIB
    assert (m / "a").stat().st_ino != (m / "b").stat().st_ino
    assert type_of(m / "b") == type_of(m / "a")
    sh(f"printf more >> {m}/a; printf XXXX | dd of={m}/b conv=notrunc status=none")
    assert saved(m) == {"a": DATA + b"more", "b": b"XXXX" + DATA[4:], "d": DATA}


def test_an_unlinked_file_lives_on_and_leaves_nothing(mount, create):
    m = mount("m.zt", create)
    (m / "w").write_bytes(b"committed")
    with open(m / "w", "r+b", buffering=0) as file:
        (m / "w").unlink()
        os.pwrite(file.fileno(), DATA, 9)
        os.fsync(file.fileno())
        assert file.read() == b"committed" + DATA
        assert os.fstat(file.fileno()).st_nlink == 0
    assert saved(m) == {}
    assert os.path.getsize("m.zt") < 20 * KIB


def rename_with(flags, old, new):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(-100, os.fsencode(old), -100, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), "renameat2")


def test_exchanging_names(mount, create):
    m = mount("m.zt", create)
    sh(f"cd {m}; mkdir d; printf 1 >d/x; printf 2 >f")
    with fails_with(errno.EEXIST):
        rename_with(1, m / "f", m / "d/x")
    rename_with(2, m / "d", m / "f")
    assert saved(m) == {"f/x": b"1", "d": b"2"}


def test_renaming_while_listing_meets_each_file_once(mount):
    m = mount("m.zt", "create")
    for i in range(1500):
        (m / f"{i:0100}").touch()
    with os.scandir(m) as entries:
        for entry in entries:
            os.rename(entry.path, entry.path + "+")
    assert sorted(saved(m)) == [f"{i:0100}+" for i in range(1500)]


def test_what_is_refused(mount):
    m = mount("m.zt", "create")
    deep = m.path.joinpath(*["d" * 250] * 4)
    deep.mkdir(parents=True)
    (deep / "fits").write_bytes(b"1")
    (m / ("e" * 100)).mkdir()
    for code, attempt in [
        (errno.ENAMETOOLONG, (deep / ("n" * 21)).touch),
        (errno.ENAMETOOLONG, lambda: deep.parents[2].rename(m / ("e" * 100) / ("d" * 250))),
        (errno.EINVAL, lambda: open(os.fsencode(m) + b"/\xff", "w").close()),
        (errno.EEXIST, (m / ".as").mkdir),
        (errno.EPERM, (m / ".meta/new").touch),
        (errno.EPERM, lambda: (m / ".meta").rename(m / "other")),
        (errno.EPERM, lambda: (m / "link").symlink_to("w")),
        (errno.EPERM, lambda: os.mkfifo(m / "pipe")),
        (errno.EACCES, lambda: (m / ".meta/index.json").write_text("")),
        (errno.ENOTEMPTY, deep.rmdir),
        (errno.EFBIG, lambda: os.truncate(deep / "fits", 1 << 60)),
    ]:
        with fails_with(code):
            attempt()
    assert saved(m) == {str(deep.relative_to(m.path) / "fits"): b"1"}


def test_writing_under_tree_and_subdir(mount, version):
    m = mount("m.zt", f"create,zt={version}")
    sh(f"cd {m}; mkdir enc; printf 1 >enc/l.0.w; printf 2 >enc/l.1.w; printf 3 >top")
    m.unmount()

    m = mount("m.zt", "rw,tree")
    sh(f"cd {m}; printf 4 >enc/l/0/b; mv enc/l/1 enc/l/7; mkdir new; printf 5 >new/w; touch enc/x")
    with fails_with(errno.EEXIST):
        (m / "enc/l.0.w").write_bytes(b"would be a second enc/l.0.w")
    m.unmount()

    m = mount("m.zt", "rw,subdir=enc")
    sh(f"cd {m}; printf 6 >y; rm x")
    dead = m.meta("counters.json")["dead_bytes"]
    assert saved(m) == {
        "enc/l.0.w": b"1",
        "enc/l.7.w": b"2",
        "top": b"3",
        "enc/l.0.b": b"4",
        "new.w": b"5",
        "enc/y": b"6",
    }
    # The tensors that subdir hides are not dead.
    assert dead == mount("m.zt").meta("counters.json")["dead_bytes"]


def test_an_escaped_name_survives_edits(mount):
    def tensor(index):
        part = {"blob": [4096 * (index + 1), 1], "dtype": "u8"}
        return {"shape": [1], "layout": "dense", "parts": {"data": part}}

    names = ["/lead", "d/new\nline", "d", "../up"]
    objects = {name: tensor(i) for i, name in enumerate(names)}
    m = mount(samples.write_zt2("m.zt", {"objects": objects}, [b"0", b"1", b"2", b"3"]), "-w")
    (m / "lead").write_bytes(b"replaced")
    (m / "d").rename(m / "e")
    with fails_with(errno.EEXIST):
        (m / "d").write_bytes(b"the tensor d is still at d~...")
    assert saved(m) == {"/lead": b"replaced", "e/new\nline": b"1", "d": b"2", "../up": b"3"}


def test_only_what_shrinks_is_compressed(mount, version):
    m = mount("m.zt", f"create,zt={version},compress=1")
    contents = {
        "noise": samples.noise(6 * MIB),
        "small noise": samples.noise(1000),
        "noise first": samples.noise(4 * MIB) + bytes(4 * MIB),
        "zeros first": bytes(MIB) + samples.noise(7 * MIB),
    }
    for name, data in contents.items():
        (m / name).write_bytes(data)
    assert [xattr(m / name, "tensor.encoding") for name in contents] == ["raw"] * 3 + ["zstd"]
    assert saved(m) == contents


def test_a_tensor_that_grows_is_compressed_at_unmount(mount, version):
    m = mount("m.zt", f"create,zt={version},compress")
    for at in range(0, len(DATA), MIB):
        with open(m / "w", "ab") as file:
            file.write(DATA[at : at + MIB])
    assert xattr(m / "w", "tensor.encoding") == "raw"
    assert saved(m) == {"w": DATA}
    assert xattr(mount("m.zt") / "w", "tensor.encoding") == "zstd"


def test_modes_owners_times_and_free_space(mount):
    m = mount("m.zt", "create")
    started = time.time() - 1
    (m / "w").write_bytes(b"1")
    assert (m / "w").stat().st_mtime > started
    os.chmod(m / "w", 0o400)
    os.utime(m / "w", (5, 6))
    status = (m / "w").stat()
    assert (status.st_mode & 0o777, status.st_atime, status.st_mtime) == (0o400, 5, 6)
    if os.geteuid() == 0:
        os.chown(m / "w", 7, 8)
        assert ((m / "w").stat().st_uid, (m / "w").stat().st_gid) == (7, 8)
    assert shutil.disk_usage(m).free == pytest.approx(shutil.disk_usage(".").free, rel=0.1)


@pytest.mark.parametrize(
    "job",
    [
        "--rw=write --bs=1M --fallocate=none",
        "--rw=randwrite --bsrange=512-200k",
        "--rw=randrw --bs=16k --fsync=100",
        "--rw=randwrite --bs=4k --ioengine=mmap",
    ],
    ids=["sequential", "random", "mixed", "mmap"],
)
@pytest.mark.pairwise
def test_fio_verifies_what_it_wrote(mount, create, job):
    m = mount("m.zt", create)
    fio = "fio --name=job --size=8M --numjobs=2 --verify=crc32c --verify_fatal=1 " + job
    sh(f"{fio} --directory={m} --buffer_compress_percentage=50")
    written = {path.name: path.read_bytes() for path in m.path.iterdir()}
    assert [len(data) for data in written.values()] == [8 * MIB] * 2
    assert saved(m) == written
    sh(f"{fio} --directory={mount('m.zt', 'rw')} --buffer_compress_percentage=50 --verify_only")


def test_adding_a_tensor_leaves_the_metadata_and_the_others_for_upstream(mount):
    attributes = {"name": "model", "sizes": [1, 2], "rate": 0.5}
    part = {"blob": [4096, MATRIX.nbytes], "dtype": "f32"}
    objects = {"w": {"shape": [2, 3], "layout": "dense", "parts": {"data": part}}}
    samples.write_zt2("m.zt", {"objects": objects, "attributes": attributes}, [MATRIX.tobytes()])
    mounted = mount("m.zt", "-w")
    (mounted / "added").write_bytes(b"new")
    mounted.unmount()
    with ztensor.open("m.zt") as source:
        assert source.attributes == attributes
        assert {name: found["data"].tobytes() for name, found in source.items()} == {
            "w": MATRIX.tobytes(),
            "added": b"new",
        }


def test_inode_and_time_last_through_waiting_and_renaming(mount):
    def status(name):
        """Asked of the daemon, whatever the kernel remembers."""
        return sh(f"stat --cached=never -c '%i %.9Y' {mounted}/{name}").stdout

    mounted = mount("m.zt", "create")
    (mounted / "w").write_bytes(b"1234")
    before = status("w")
    wait_until(lambda: time.time() > float(before.split()[1]) + 1.1)
    assert status("w") == before
    os.renames(mounted / "w", mounted / "d/v")
    assert status("d/v") == before
    assert sh(f"tar -C {mounted} -cf out.tar .; find {mounted} -ls").stderr == ""
