"""Reading one large tensor."""

import os
import random
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import ztensor
from inputs import Inputs
from measure import KIB, MIB, Amount, Baseline, Gauge, Race, Row, Trial, cached, evict, run, timed
from mounts import Mounting


@dataclass(frozen=True)
class Extent:
    """Where the tensor's bytes are."""

    path: Path
    start: int
    size: int


Reader = Callable[[Extent], object]


def dd(extent: Extent, block: str = "1M", readers: int = 1, share: int = 1) -> None:
    """Reads one `share` of it, in a stretch for each reader."""
    step = extent.size // share // readers
    command = ["dd", f"if={extent.path}", "of=/dev/null", f"bs={block}", f"count={step}"]
    command += ["iflag=skip_bytes,count_bytes", "status=none"]
    starts = [extent.start + i * step for i in range(readers)]
    processes = [subprocess.Popen([*command, f"skip={start}"]) for start in starts]
    if any([process.wait() for process in processes]):
        raise OSError(f"dd could not read {extent.path}")


def cat(extent: Extent) -> None:
    run("cat", extent.path)


def fromfile(extent: Extent) -> object:
    return np.fromfile(extent.path, np.uint8, extent.size, offset=extent.start)


def memmap_sum(extent: Extent) -> object:
    return np.memmap(extent.path, np.uint64, "r", extent.start, extent.size // 8).sum()


def read_at_random(extent: Extent) -> None:
    pages = extent.size // (4 * KIB)
    with extent.path.open("rb", buffering=0) as file:
        for page in random.Random(0).sample(range(pages), pages // 256):
            os.pread(file.fileno(), 4 * KIB, page * 4 * KIB)


def rows(inputs: Inputs) -> Iterator[Row]:
    size, mount = inputs.scale.size, inputs.mount

    def container(is_cached: bool = True) -> Path:
        path = inputs.as_zt(inputs.large_container())
        if is_cached:
            return cached(path)
        evict(path)
        return path

    def time_reading(extent: Extent, read: Reader, again: bool = False) -> float:
        if again:
            read(extent)
        return timed(lambda: read(extent), allocates=size)

    def plain(source: Callable[[], Path], read: Reader, again: bool = False) -> Trial:
        def trial() -> float:
            with ztensor.open(str(path := source())) as opened:
                start = opened["w"].location.offset
            return time_reading(Extent(path, start, size), read, again)

        return trial

    def through(mounting: Callable[[], Mounting], read: Reader, again: bool = False) -> Trial:
        def trial() -> float:
            with mounting() as mounted:
                return time_reading(Extent(mounted.path / "w", 0, size), read, again)

        return trial

    def raw(options: str = "ro", is_cached: bool = True) -> Mounting:
        return mount.ours(container(is_cached), options)

    def packed(options: str = "compress") -> Path:
        return inputs.as_zt(inputs.large_container(), options)

    def zstd() -> Mounting:
        return mount.ours(cached(packed()))

    def planes() -> Mounting:
        return mount.ours(cached(packed("compress,planes")))

    def squashfs(read: Reader, compressed: bool, *targets: float) -> Baseline:
        def mounting() -> Mounting:
            return mount.squashfuse(cached(inputs.as_squashfs(inputs.large(), compressed)))

        return Baseline("squashfuse_ll", through(mounting, read), *targets)

    def zstd_dc() -> float:
        path = cached(inputs.large_zstd())
        return timed(lambda: run("zstd", "-dc", path))

    def stored_shares(row: str) -> list[Amount]:
        return [
            Amount(row, options, 100 * packed(options).stat().st_size / size, "% of raw", limit)
            for options, limit in [("compress", None), ("compress,planes", 68)]
        ]

    def against_container(
        name: str, read: Reader, *targets: float, is_cached: bool = True, again: bool = False
    ) -> Race:
        baseline = Baseline(
            "the container", plain(partial(container, is_cached), read, again), *targets
        )
        return Race(name, through(partial(raw, is_cached=is_cached), read, again), [baseline])

    def against_noverify(name: str, source: Callable[[], Path]) -> Race:
        unchecked = through(lambda: mount.ours(source(), "noverify"), dd)
        checked = through(lambda: mount.ours(source()), dd)
        return Race(name, checked, [Baseline("noverify", unchecked, 0.80, 0.95)])

    def unaligned() -> Path:
        return cached(inputs.large_container())

    def fuse_zip() -> Mounting:
        return mount.fuse_zip(cached(inputs.as_zip(inputs.large())))

    def ratarmount() -> Mounting:
        return mount.ratarmount(cached(inputs.as_tar(inputs.large())))

    yield against_container("raw-dd", dd)
    yield against_container("raw-fromfile", fromfile)
    yield against_container("raw-cat", cat)
    yield Race(
        "raw-dd-safetensors",
        through(lambda: mount.ours(unaligned()), dd),
        [Baseline("the container", plain(unaligned, dd))],
    )
    yield against_noverify("raw-checked", container)
    yield against_noverify("raw-checked-zip", lambda: cached(inputs.large_npz()))
    yield against_container("cold-dd", dd, is_cached=False)
    yield against_container("cold-fromfile", fromfile, is_cached=False)
    yield against_container("memmap-first", memmap_sum)
    yield against_container("memmap-again", memmap_sum, again=True)
    yield Race(
        "raw-dd-mounts",
        through(raw, dd),
        [
            squashfs(dd, False),
            Baseline("fuse-zip", through(fuse_zip, dd)),
            Baseline("ratarmount", through(ratarmount, dd)),
        ],
    )
    yield Race(
        "raw-dd-io-cached",
        through(partial(raw, "io=cached"), dd),
        [Baseline("the container", plain(container, dd))],
    )

    small_dd = partial(dd, block="4k", share=max(size // (128 * MIB), 1))
    yield Race("raw-4k", through(raw, small_dd), [squashfs(small_dd, False)])

    def after_a_glance() -> float:
        """Nothing of it is cached yet, but the daemon has seen how the file is read."""
        with raw() as mounted:
            dd(Extent(mounted.path / "w", 0, 64 * KIB), "4k")
            return time_reading(Extent(mounted.path / "w", 0, size), small_dd)

    yield Race("raw-4k-reopened", after_a_glance, [squashfs(small_dd, False)])
    yield Race(
        "raw-4k-io-cached",
        through(partial(raw, "io=cached"), small_dd),
        [squashfs(small_dd, False)],
    )

    yield Race(
        "zstd-dd",
        through(zstd, dd),
        [Baseline("zstd -dc", zstd_dc, 1.5, 1.9), squashfs(dd, True, 1.6, 2.5)],
    )
    yield Race(
        "zstd-random", through(zstd, read_at_random), [squashfs(read_at_random, True, 2.0, 8)]
    )
    yield Race("planes-dd", through(planes, dd), [Baseline("zstd -dc", zstd_dc, 3.2, 4.0)])
    yield Race("planes-random", through(planes, read_at_random), [squashfs(read_at_random, True)])
    yield Gauge("stored-size", stored_shares)

    for readers in (1, 4, 32):
        crowd = partial(dd, readers=readers, share=2)
        yield against_container(f"readers-{readers}-raw", crowd)
        yield Race(f"readers-{readers}-zstd", through(zstd, crowd), [squashfs(crowd, True)])
