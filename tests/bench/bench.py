"""Measures tensormount against baselines. tensormount-performance(7) gives the method.

Usage: bench.py PROGRAM [ROW...]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import ml_dtypes
import numpy as np

MIB = 1 << 20
SIZE = 1024 * MIB
PAIRS = 7
FIRST_BLOB = 8192  # Behind the magic and the empty manifest of a new container.


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=600)


def timed(action: Callable[[], object]) -> float:
    # On virtual machines, memory that has not been touched lately is several times slower.
    np.ones(SIZE + 256 * MIB, np.uint8)
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def dd(source: Path, *operands: str, target: Path = Path(os.devnull)) -> float:
    return timed(
        lambda: run("dd", f"if={source}", f"of={target}", "bs=1M", "status=none", *operands)
    )


@dataclass
class Bench:
    """The inputs, each made when a row first needs it. A row times one pair: baseline, ours."""

    program: Path
    directory: Path

    @contextmanager
    def mounted(self, source: Path, options: str = "ro") -> Iterator[Path]:
        mountpoint = self.directory / "mount"
        mountpoint.mkdir(exist_ok=True)
        run(self.program, "-o", options, source, mountpoint)
        try:
            yield mountpoint
        finally:
            run(self.program, "unmount", mountpoint)

    @cached_property
    def weights(self) -> Path:
        path, rng = self.directory / "weights", np.random.default_rng(0)
        with path.open("wb") as file:
            for _ in range(SIZE // (64 * MIB)):
                values = rng.standard_normal(32 * MIB, dtype=np.float32) * 0.02
                file.write(values.astype(ml_dtypes.bfloat16).tobytes())
        return path

    def container(self, name: str, options: str) -> Path:
        path = self.directory / name
        if not path.exists():
            with self.mounted(path, options) as mount:
                shutil.copyfile(self.weights, mount / "w")
            os.sync()
        return path

    @cached_property
    def zstd_file(self) -> Path:
        run("zstd", "-q", self.weights)
        os.sync()
        return self.weights.with_suffix(".zst")

    def raw_read(self) -> tuple[float, float]:
        container = self.container("raw.zt", "create")
        baseline = dd(
            container, f"skip={FIRST_BLOB}", f"count={SIZE}", "iflag=skip_bytes,count_bytes"
        )
        with self.mounted(container) as mount:
            return baseline, dd(mount / "w")

    def raw_fromfile(self) -> tuple[float, float]:
        container = self.container("raw.zt", "create")
        baseline = timed(lambda: np.fromfile(container, np.uint8, SIZE, offset=FIRST_BLOB))
        with self.mounted(container) as mount:
            return baseline, timed(lambda: np.fromfile(mount / "w", np.uint8))

    def zstd_read(self) -> tuple[float, float]:
        container, compressed = self.container("zstd.zt", "create,compress"), self.zstd_file
        baseline = timed(lambda: run("zstd", "-dc", compressed))
        with self.mounted(container) as mount:
            return baseline, dd(mount / "w")

    def stream_write(self) -> tuple[float, float]:
        plain, container = self.directory / "plain", self.directory / "written.zt"
        baseline = dd(self.weights, target=plain)
        plain.unlink()
        with self.mounted(container, "create") as mount:
            ours = dd(self.weights, target=mount / "w")
        container.unlink()
        return baseline, ours

    def create_small(self, count: int) -> tuple[float, float]:
        def fill(directory: Path) -> None:
            for number in range(count):
                (directory / f"layer.{number}.weight").write_bytes(data)

        data = os.urandom(10_000)
        plain, container = self.directory / "files", self.directory / "small.zt"
        plain.mkdir()
        baseline = timed(lambda: fill(plain))
        shutil.rmtree(plain)
        os.sync()
        with self.mounted(container, "create") as mount:
            ours = timed(lambda: fill(mount))
        container.unlink()
        return baseline, ours


ROWS: dict[str, tuple[str, Callable[[Bench], tuple[float, float]]]] = {
    "raw-read": ("dd of the container", Bench.raw_read),
    "raw-fromfile": ("np.fromfile of it", Bench.raw_fromfile),
    "zstd-read": ("zstd -dc", Bench.zstd_read),
    "write": ("dd to a plain file", Bench.stream_write),
    "create-5000": ("plain files", lambda bench: bench.create_small(5000)),
    "create-50000": ("plain files", lambda bench: bench.create_small(50_000)),
}


def main(program: str, *names: str) -> None:
    if not set(names) <= set(ROWS):
        sys.exit(f"the rows are: {', '.join(ROWS)}")
    print(f"{'row':14}{'baseline':22}{'its time':>9}{'ours':>9}{'ratio':>7}  range")
    with tempfile.TemporaryDirectory(dir=Path(program).parent) as directory:
        bench = Bench(Path(program), Path(directory))
        for name in names or ROWS:
            baseline, measure = ROWS[name]
            pairs = [measure(bench) for _ in range(PAIRS)]
            theirs, ours = (statistics.median(times) for times in zip(*pairs, strict=True))
            ratios = [first / second for first, second in pairs]
            print(
                f"{name:14}{baseline:22}{theirs:8.3f}s{ours:8.3f}s{statistics.median(ratios):7.2f}"
                f"  {min(ratios):.2f} to {max(ratios):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
