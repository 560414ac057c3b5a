"""Mounting with tensormount and with the filesystems that it is compared to."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from measure import KIB, run


@dataclass(frozen=True)
class Mount:
    path: Path
    seconds_to_mount: float
    daemon: Path | None  # in /proc

    def peak_memory(self) -> int:
        assert self.daemon
        lines = (self.daemon / "status").read_text().splitlines()
        return next(int(line.split()[1]) * KIB for line in lines if line.startswith("VmHWM:"))


Mounting = AbstractContextManager[Mount]


def arguments_of(process: Path) -> list[bytes]:
    with suppress(OSError):
        return (process / "cmdline").read_bytes().split(b"\0")
    return []


@dataclass(frozen=True)
class Mounter:
    program: Path
    mountpoint: Path

    @contextmanager
    def _mounted(self, *command: str | Path) -> Iterator[Mount]:
        self.mountpoint.mkdir(exist_ok=True)
        start = time.perf_counter()
        run(*command, self.mountpoint)
        try:
            self.mountpoint.stat()
            seconds = time.perf_counter() - start
            processes = Path("/proc").glob("[0-9]*")
            wanted = [os.fsencode(word) for word in (*command, self.mountpoint)]
            daemons = [each for each in processes if arguments_of(each)[:-1] == wanted]
            yield Mount(self.mountpoint, seconds, max(daemons, key=resident_pages, default=None))
        finally:
            if command[0] == self.program:
                run(self.program, "unmount", self.mountpoint)
            else:
                run("fusermount3", "-u", self.mountpoint)

    def ours(self, source: Path | str, options: str = "ro") -> Mounting:
        return self._mounted(self.program, "-o", options, source)

    def squashfuse(self, image: Path) -> Mounting:
        return self._mounted("squashfuse_ll", image)

    def fuse_zip(self, archive: Path) -> Mounting:
        return self._mounted("fuse-zip", "-r", archive)

    def ratarmount(self, archive: Path) -> Mounting:
        return self._mounted(Path(sys.executable).with_name("ratarmount"), archive)


def resident_pages(process: Path) -> int:
    with suppress(OSError):
        return int((process / "statm").read_text().split()[1])
    return 0
