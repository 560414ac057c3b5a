"""Seeded random operations go to a mount and to a plain directory, and the two must agree."""

import os
import random
import shutil
from pathlib import Path

import pytest

import samples
import upstream
from harness import KIB, MIB, run

NAMES = ["a", "b", "c", "d", "d/a", "d/b", "d/e", "d/e/a", "e", "e/a"]
SIZES = [0, 1, 100, 4096, 5000, 70 * KIB, 300 * KIB, MIB + 1, 5 * MIB]
POOL = samples.weights(6 * MIB) + samples.noise(6 * MIB) + bytes(6 * MIB)


class Side:
    """One of the two directories, with the files that are open in it."""

    def __init__(self, root, is_model):
        self.root, self.is_model = Path(root), is_model
        self.open = {}

    def apply(self, operation, name, other, slot, offset, data):
        path, fd = self.root / name, self.open.get(slot, -1)
        match operation:
            case "write file":
                path.write_bytes(data)
            case "append":
                with open(path, "ab") as file:
                    file.write(data)
            case "truncate":
                os.truncate(path, len(data))
            case "read file":
                return path.read_bytes()
            case "rename":
                os.rename(path, self.root / other)
            case "link":
                os.link(path, self.root / other)
                if self.is_model:
                    os.unlink(self.root / other)
                    shutil.copy2(path, self.root / other)
            case "unlink":
                path.unlink()
            case "mkdir":
                path.mkdir()
            case "rmdir":
                path.rmdir()
            case "set attribute" if path.is_file():
                os.setxattr(path, f"user.key{slot}", str(offset).encode())
            case "remove attribute" if path.is_file():
                os.removexattr(path, f"user.key{slot}")
            case "open" if fd < 0:
                flags = [0, os.O_TRUNC, os.O_APPEND, os.O_EXCL][offset % 4]
                self.open[slot] = os.open(path, os.O_RDWR | os.O_CREAT | flags, 0o644)
            case "write":
                return os.write(fd, data)
            case "pwrite":
                return os.pwrite(fd, data, offset)
            case "pread":
                return os.pread(fd, len(data), offset), os.fstat(fd).st_size
            case "ftruncate":
                os.ftruncate(fd, offset)
            case "fallocate":
                os.posix_fallocate(fd, offset, len(data))
            case "fsync" if fd >= 0:
                os.fsync(fd)
            case "close a duplicate":
                os.close(os.dup(fd))
            case "close" if fd >= 0:
                os.close(self.open.pop(slot))
        return None

    def outcome(self, *arguments):
        try:
            return self.apply(*arguments)
        except OSError as error:
            return os.strerror(error.errno)

    def close_all(self):
        while self.open:
            os.close(self.open.popitem()[1])

    def files(self):
        return {
            str(path.relative_to(self.root)): (
                path.read_bytes(),
                {key: os.getxattr(path, key) for key in os.listxattr(path) if "key" in key},
            )
            for path in self.root.rglob("*")
            if path.is_file()
        }

    def directories(self):
        return sorted(str(p.relative_to(self.root)) for p in self.root.rglob("*") if p.is_dir())


WEIGHTS = {
    **dict.fromkeys(["write", "pwrite", "open", "append", "rename"], 4),
    **dict.fromkeys(["write file", "read file", "pread", "close", "mkdir", "link"], 3),
    **dict.fromkeys(["truncate", "unlink", "set attribute", "ftruncate", "close a duplicate"], 2),
    **dict.fromkeys(["rmdir", "remove attribute", "fallocate", "fsync"], 1),
}


def random_operation(rng):
    [operation] = rng.choices(list(WEIGHTS), WEIGHTS.values())
    size = rng.choice(SIZES[: rng.randint(5, len(SIZES))])
    start = rng.randrange(len(POOL) - size)
    offset = rng.choice(SIZES) + rng.randrange(4)
    names = rng.choices(NAMES, k=2)
    return operation, *names, rng.randrange(3), offset, POOL[start : start + size]


def assert_same(found, expected):
    """Without showing megabytes of difference."""
    assert sorted(found) == sorted(expected)
    assert [name for name in found if found[name] != expected[name]] == []


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_a_mount_behaves_like_a_directory(mount, create, build, long):
    os.mkdir("model")
    model = Side("model", is_model=True)
    rng = random.Random(create + build)
    for _ in range(30 if long else 4 if build == "asan" else 1):
        mounted = mount("m.zt", create, build)
        tested = Side(mounted, is_model=False)
        # Empty directories last only as long as a mount.
        for directory in model.directories():
            (mounted / directory).mkdir(exist_ok=True)
        assert_same(tested.files(), model.files())

        for step in range(300):
            arguments = random_operation(rng)
            agree = tested.outcome(*arguments) == model.outcome(*arguments)
            assert agree, (step, arguments[:5], len(arguments[5]), mounted.errors())
        tested.close_all()
        model.close_all()
        assert_same(tested.files(), model.files())
        assert tested.directories() == model.directories()
        assert mounted.unmount() == ""
        if rng.random() < 0.5:
            run("compact", "m.zt")
        assert_same(upstream.contents("m.zt"), {n: f[0] for n, f in model.files().items()})
