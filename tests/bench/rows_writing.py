"""Writing. Neither side syncs within the time that counts."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from inputs import SMALL_ELEMENTS, Inputs, expert_shapes, remove
from measure import KIB, Baseline, Race, Row, cached, run, timed

# Fills a directory, and returns the seconds that it took.
Writer = Callable[[Path], float]


def rows(inputs: Inputs) -> Iterator[Row]:
    def plain(write: Writer) -> float:
        directory = inputs.scratch("written")
        directory.mkdir()
        seconds = write(directory)
        remove(directory)
        os.sync()
        return seconds

    def ours(write: Writer, options: str = "create") -> float:
        container = inputs.scratch("written.zt")
        with inputs.mount.ours(container, options) as mount:
            seconds = write(mount.path)
        remove(container)
        os.sync()
        return seconds

    def stream(directory: Path) -> float:
        operands = f"if={cached(inputs.large() / 'w')}", f"of={directory / 'w'}"
        return timed(lambda: run("dd", *operands, "bs=1M", "status=none"), inputs.scale.size)

    def zstd(directory: Path) -> float:
        source = cached(inputs.large() / "w")
        return timed(lambda: run("zstd", "-qT0", source, "-o", directory / "w"), inputs.scale.size)

    def create_small(directory: Path) -> float:
        data = os.urandom(2 * SMALL_ELEMENTS)
        paths = [directory / name for name in expert_shapes(inputs.scale.small_count)]
        return timed(lambda: [path.write_bytes(data) for path in paths], len(paths) * 16 * KIB)

    yield Race(
        "write",
        partial(ours, stream),
        [Baseline("a plain file", partial(plain, stream), 0.55, 0.8)],
    )
    for name, options in [("zstd", "create,compress"), ("planes", "create,compress,planes")]:
        baseline = Baseline("zstd -T0", partial(plain, zstd))
        yield Race(f"write-{name}", partial(ours, stream, options), [baseline])
    baseline = Baseline("plain files", partial(plain, create_small), 0.25, 0.30)
    yield Race("create-small", partial(ours, create_small), [baseline])
