"""Seeded random edits to a directory, and what they should leave in it."""

import errno
import os
import shutil
from pathlib import Path

import samples
from harness import KIB, MIB

NAMES = ["a", "b", "c", "d", "d/a", "d/b", "d/e", "d/e/a", "e", "e/a"]

SIZES = [0, 1, 100, 4096, 5000, 70 * KIB, 300 * KIB, MIB + 1, 5 * MIB]

POOL = samples.weights(6 * MIB) + samples.noise(6 * MIB) + bytes(6 * MIB)

WEIGHTS = {
    **dict.fromkeys(["write", "pwrite", "open", "append", "rename"], 4),
    **dict.fromkeys(["write file", "read file", "pread", "close", "mkdir", "link"], 3),
    **dict.fromkeys(["truncate", "unlink", "set attribute", "ftruncate", "close a duplicate"], 2),
    **dict.fromkeys(["rmdir", "remove attribute", "fallocate", "fsync"], 1),
}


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


def states_of(mounted):
    """The files of each state, by its name."""
    return {
        path.name: Side(path, is_model=False).files() for path in (mounted / ".history").iterdir()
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


def edit_until_killed(mounted, state, rng):
    """Keeps `state` as acknowledged, and returns what it would be after the edit under way."""
    while True:
        name, other = rng.sample("abcdef", 2)
        start = rng.randrange(MIB)
        data = POOL[start : start + rng.choice([1, 3000, 3000, 100_000, 2 * MIB])]
        edit = rng.choice(["write", "write", "append", "rename", "unlink", "link", "sync"])
        after = dict(state)
        try:
            if edit == "write" or name not in state:
                after[name] = data
                (mounted / name).write_bytes(data)
            elif edit == "append" and len(state[name]) < 2 * MIB:
                after[name] += data
                with open(mounted / name, "ab") as file:
                    file.write(data)
            elif edit == "rename":
                after[other] = after.pop(name)
                os.rename(mounted / name, mounted / other)
            elif edit == "link" and other not in state:
                after[other] = state[name]
                os.link(mounted / name, mounted / other)
            elif edit == "sync":
                with open(mounted / name, "rb") as file:
                    os.fsync(file.fileno())
            else:
                del after[name]
                os.unlink(mounted / name)
        except OSError as error:
            assert error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
            return after
        state.clear()
        state.update(after)
