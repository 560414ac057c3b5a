"""Looking at a model: a heat map and show against NumPy, and the cost of listing the pictures."""

import os
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from inputs import Inputs
from measure import Baseline, Race, Row, cached, run, timed

COLUMNS = 1024


def rows(inputs: Inputs) -> Iterator[Row]:
    shape = inputs.scale.size // 4 // 4 // COLUMNS, COLUMNS

    def source() -> Path:
        def make(path: Path) -> None:
            with path.open("wb") as file:
                np.save(file, np.random.default_rng(0).standard_normal(shape, np.float32))

        return cached(inputs._kept("matrix.npy", make))

    def draw() -> float:
        with inputs.mount.ours(source()) as mount:
            return timed((mount.path / ".as/png/data.png").read_bytes)

    def shrink() -> float:
        array = np.load(source(), mmap_mode="r")

        def work() -> bytes:
            peaks = np.abs(array).reshape(1024, -1, COLUMNS).max(axis=1)
            return zlib.compress((peaks * (36 / peaks.max())).astype(np.uint8).tobytes(), 3)

        return timed(work, array.nbytes)

    def show() -> float:
        return timed(partial(run, inputs.mount.program, "show", source()))

    def measure() -> float:
        array = np.load(source(), mmap_mode="r")
        return timed(lambda: (array.mean(), array.std(), np.histogram(array, 72)), array.nbytes)

    def list_view(view: str) -> float:
        with inputs.mount.ours(inputs.small_container()) as mount:
            top = mount.path / ".as" / view
            return timed(lambda: [entry.stat() for entry in os.scandir(top)])

    yield Race("png", draw, [Baseline("numpy", shrink)])
    yield Race("show", show, [Baseline("numpy", measure, 1.0)])
    yield Race(
        "png-list", partial(list_view, "png"), [Baseline("npy", partial(list_view, "npy"), 0.8)]
    )
