"""32 processes read, map, list and write one mount, and check every byte."""

import mmap
import multiprocessing
import os
import random
import struct
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import samples
from harness import KIB, MIB, set_type, type_of, wait_until, xattr

CLIENTS, SHARED_NAMES, OWN_NAMES = 32, 4, 3
POOL = samples.weights(8 * MIB) + samples.noise(4 * MIB)
# Together these are larger than the cache, so that blocks come and go all the time.
FIXED = {"raw": POOL[-5 * MIB :], "zstd": POOL, "planes": POOL[2:]}
CACHE = 16 * MIB
STAMP = struct.Struct("<II")


def stamped(start, size):
    """Content that says what it should be, for files that any client may replace."""
    return STAMP.pack(start, size) + POOL[start : start + size]


class Client:
    def __init__(self, root, number):
        self.root, self.own = root, root / str(number)
        self.rng = random.Random(number)
        self.files = {}

    def some_range(self):
        size = self.rng.randrange(1, 1200 * KIB if self.rng.random() < 0.01 else 20 * KIB)
        return self.rng.randrange(len(POOL) - size), size

    def some_data(self):
        start, size = self.some_range()
        return POOL[start : start + size]

    def some_file(self):
        """Its path, and what it holds."""
        if self.files and self.rng.random() < 0.3:
            name = self.rng.choice(sorted(self.files))
            return self.own / name, self.files[name]
        name = self.rng.choice(list(FIXED))
        return self.root / name, FIXED[name]

    def read(self):
        path, expected = self.some_file()
        at, size = self.rng.randrange(len(expected)), self.rng.choice([1, 4097, 300 * KIB])
        with open(path, "rb", buffering=0) as file:
            for start in range(at, at + 3 * size, size):
                is_right = os.pread(file.fileno(), size, start) == expected[start : start + size]
                assert is_right, (path, start, size)

    def map(self):
        path, expected = self.some_file()
        at = self.rng.randrange(len(expected))
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            is_right = mapped[at : at + 100 * KIB] == expected[at : at + 100 * KIB]
            assert is_right and len(mapped) == len(expected), (path, at)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def list(self):
        assert sorted(os.listdir(self.root)) == sorted(
            [*FIXED, "shared", *map(str, range(CLIENTS))]
        )
        sizes = {entry.name: entry.stat().st_size for entry in os.scandir(self.own)}
        assert sizes == {name: len(data) for name, data in self.files.items()}
        lines = (self.root / ".meta/index.tsv").read_text().splitlines()
        listed = [line.split("\t") for line in lines if line.startswith(self.own.name + "/")]
        assert {os.path.basename(row[0]): int(row[3]) for row in listed} == sizes
        assert type_of(self.root / "planes") == ("bf16", [len(FIXED["planes"]) // 2])

    def read_shared(self):
        found = (self.root / "shared" / str(self.rng.randrange(SHARED_NAMES))).read_bytes()
        is_right = found == stamped(*STAMP.unpack_from(found))
        assert is_right

    def replace_shared(self):
        (self.own / "temporary").write_bytes(stamped(*self.some_range()))
        target = self.root / "shared" / str(self.rng.randrange(SHARED_NAMES))
        os.replace(self.own / "temporary", target)

    def write(self):
        name, data = str(self.rng.randrange(OWN_NAMES)), self.some_data()
        path, old = self.own / name, self.files.get(name)
        how = self.rng.choice(["anew", "append", "patch", "map", "unlink"])
        if old is None or how == "anew" or len(old) > 200 * KIB:
            path.write_bytes(data)
            self.files[name] = data
        elif how == "unlink":
            path.unlink()
            del self.files[name]
        else:
            at = len(old) if how == "append" else self.rng.randrange(len(old))
            data = data[: len(old) - at] if how == "map" else data
            with open(path, "r+b", buffering=0) as file:
                if how == "map":
                    with mmap.mmap(file.fileno(), 0) as mapped:
                        mapped[at : at + len(data)] = data
                else:
                    os.pwrite(file.fileno(), data, at)
                if self.rng.random() < 0.05:
                    os.fsync(file.fileno())
            self.files[name] = old[:at] + data + old[at + len(data) :]

    def work(self, steps):
        actions = [
            self.read,
            self.map,
            self.list,
            self.read_shared,
            self.replace_shared,
            self.write,
        ]
        for action in self.rng.choices(actions, [4, 3, 1, 2, 1, 3], k=steps):
            action()
        return self


def prepare(mount):
    for name, options in {"raw": "", "zstd": ",compress", "planes": ",compress,planes"}.items():
        mounted = mount("m.zt", "create" + options, "release")
        (mounted / name).write_bytes(FIXED[name])
        set_type(mounted / name, dtype="bf16")
        assert xattr(mounted / name, "tensor.encoding") == name
        mounted.unmount()


def open_files(mounted):
    """Less the pipes for splicing, of which each thread makes two when it first needs them."""
    targets = list(Path(f"/proc/{mounted.process.pid}/fd").iterdir())
    pipes = sum(target.is_fifo() for target in targets)
    return len(targets) - min(pipes, 4 * len(os.listdir(f"/proc/{mounted.process.pid}/task")) + 2)


@pytest.mark.parametrize("build", ["release", "asan", "tsan"])
def test_32_clients_leave_no_error_and_no_growth(mount, build, long):
    prepare(mount)
    mounted = mount("m.zt", f"rw,compress,cache={CACHE}", build)
    clients = [Client(mounted.path, number) for number in range(CLIENTS)]
    for directory in [mounted / "shared", *(client.own for client in clients)]:
        directory.mkdir()
    for name in range(SHARED_NAMES):
        (mounted / "shared" / str(name)).write_bytes(stamped(0, name))
    descriptors, memory = open_files(mounted), []

    steps, end = (100, time.monotonic() + 600) if long else (20 if build == "release" else 4, 0)
    with ProcessPoolExecutor(CLIENTS, multiprocessing.get_context("fork")) as pool:
        while len(memory) < 6 or time.monotonic() < end:
            clients = list(pool.map(Client.work, clients, [steps] * CLIENTS))
            wait_until(lambda: open_files(mounted) <= descriptors)
            memory.append(mounted.status("RssAnon"))
    print(
        f"{len(memory) * steps * CLIENTS} steps; MiB after each round:", [m // MIB for m in memory]
    )
    # A sanitizer's own memory hides that of the daemon, but ASan reports leaks at the end.
    if build == "release":
        assert max(memory) < CACHE + 80 * MIB
    # It takes a while until each thread has its buffers.
    if build == "release" and long:
        assert min(memory[-3:]) < max(memory[: len(memory) // 2]) + 4 * MIB

    assert mounted.errors() == ""
    assert mounted.unmount() == ""
    again = mount("m.zt", "verify", "release")
    saved = {name: path.read_bytes() for name, path in again.paths().items()}
    expected = FIXED | {f"{c.own.name}/{n}": data for c in clients for n, data in c.files.items()}
    for name in (f"shared/{number}" for number in range(SHARED_NAMES)):
        expected[name] = stamped(*STAMP.unpack_from(saved[name]))
    assert [name for name in saved | expected if saved.get(name) != expected.get(name)] == []
    os.unlink("m.zt")
